//! `tevring echo`, on loopback.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::net::sockopt;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Deserializer, Value};
use tevring::Feature;
use tevring_testkit::{Setup, seccomp, skip};

use crate::support::{assert_fields, exits_with, refuse_io_uring, says, skip_without, tevring};

const HANG_GUARD: Duration = Duration::from_secs(20);

/// A running server, which a failed test does not leave behind.
struct Server {
    child: Child,
    announcement: Value,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut server = Self::spawn(command.arg("--json"));
        let stdout = server.child.stdout.as_mut().unwrap();
        let announcement = Deserializer::from_reader(stdout).into_iter().next();
        server.announcement = announcement.expect("the server should start").unwrap();
        server
    }

    fn spawn(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { child, announcement: Value::Null }
    }

    fn on(setup: &Setup, arguments: &str) -> Self {
        let disabled: Vec<_> = setup.disabled().iter().map(|feature| feature.name()).collect();
        let mut command = echo(&format!("--backend {} {arguments}", setup.backend()));
        Self::start(command.env("TEVRING_DISABLE", disabled.join(",")))
    }

    fn address(&self) -> SocketAddr {
        self.announcement["address"].as_str().unwrap().parse().unwrap()
    }

    fn connect(&self) -> TcpStream {
        connect(self.address())
    }

    fn resident_bytes(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    }

    /// Gives what it wrote to standard error. It must exit with 0.
    fn stop_with(mut self, signal: Signal) -> String {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        let mut stderr = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(0), "{stderr}");
        stderr
    }

    fn stop(self) {
        assert_eq!(self.stop_with(Signal::TERM), "");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if let Some(mut stderr) = self.child.stderr.take() {
            let _ = std::io::copy(&mut stderr, &mut std::io::stderr());
        }
    }
}

fn echo(arguments: &str) -> Command {
    tevring(&format!("echo --listen 127.0.0.1:0 {arguments}"))
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(HANG_GUARD)).unwrap();
    stream.set_write_timeout(Some(HANG_GUARD)).unwrap();
    stream
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[track_caller]
fn expect(mut stream: &TcpStream, bytes: &[u8]) {
    let mut echoed = vec![0; bytes.len()];
    stream.read_exact(&mut echoed).unwrap();
    assert!(echoed == bytes, "the echo of {} bytes differs", bytes.len());
}

#[track_caller]
fn round_trip(mut stream: &TcpStream) {
    stream.write_all(b"hello").unwrap();
    expect(stream, b"hello");
}

#[track_caller]
fn expect_end(mut stream: &TcpStream) {
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}

/// Writes `block` over and over, without reading, until the server takes no more on any stream.
/// Gives the number of bytes written to each.
fn stall(streams: &[TcpStream], block: &[u8]) -> Vec<usize> {
    const ENDLESS: usize = 64 << 20;
    let mut totals = vec![0; streams.len()];
    for stream in streams {
        sockopt::set_socket_send_buffer_size(stream, 32 * 1024).unwrap();
        stream.set_nonblocking(true).unwrap();
    }
    let mut idle_rounds = 0;
    while idle_rounds < 20 {
        idle_rounds += 1;
        for (mut stream, total) in streams.iter().zip(&mut totals) {
            match stream.write(&block[*total % block.len()..]) {
                Ok(count) => (*total, idle_rounds) = (*total + count, 0),
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
            assert!(*total < ENDLESS, "the server reads on from a client that does not");
        }
        thread::sleep(Duration::from_millis(idle_rounds));
    }
    streams.iter().for_each(|stream| stream.set_nonblocking(false).unwrap());
    totals
}

pub fn clients_get_their_own_bytes_back(setup: &Setup) {
    let server = Server::on(setup, "--threads 3");
    let clients: Vec<_> =
        (0..40).map(|seed| (server.connect(), noise(seed, 1 + 500 * seed as usize))).collect();
    for _ in 0..3 {
        for (stream, message) in &clients {
            (&*stream).write_all(message).unwrap();
        }
        clients.iter().for_each(|(stream, message)| expect(stream, message));
    }
    server.stop();
}

pub fn a_half_close_gets_the_rest_and_then_end_of_file(setup: &Setup) {
    let server = Server::on(setup, "");
    for length in [0, 1, 2 << 20] {
        let (stream, message) = (server.connect(), noise(1, length));
        thread::scope(|scope| {
            scope.spawn(|| {
                (&stream).write_all(&message).unwrap();
                stream.shutdown(Shutdown::Write).unwrap();
            });
            expect(&stream, &message);
        });
        expect_end(&stream);
    }
    server.stop();
}

/// With room for one connection, each client is served only if the one before was let go.
pub fn resets_free_their_connections(setup: &Setup) {
    let server = Server::on(setup, "--connections 1 --buffers 4 --buffer-size 65536");
    let before_reset: [fn(&TcpStream); 3] = [
        |_| (),
        |mut stream| stream.write_all(b"unread").unwrap(),
        |stream| drop(stall(std::slice::from_ref(stream), &[0; 65_536])),
    ];
    for action in before_reset {
        let stream = server.connect();
        round_trip(&stream);
        action(&stream);
        sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    }
    round_trip(&server.connect());
    server.stop_with(Signal::TERM);
}

/// There are more of them than buffers.
pub fn stalled_readers_starve_nobody_and_lose_nothing(setup: &Setup) {
    let server = Server::on(setup, "--buffers 1 --buffer-size 65536");
    let bystander = server.connect();
    round_trip(&bystander);
    let resident = server.resident_bytes();

    let block = noise(2, 100_003);
    let stalled: Vec<_> = (0..6).map(|_| server.connect()).collect();
    let totals = stall(&stalled, &block);
    round_trip(&bystander);
    round_trip(&server.connect());
    let growth = server.resident_bytes().saturating_sub(resident);
    assert!(growth < 8 << 20, "the server grew by {growth} bytes");

    for (stream, total) in stalled.iter().zip(totals) {
        stream.shutdown(Shutdown::Write).unwrap();
        (0..total / block.len()).for_each(|_| expect(stream, &block));
        expect(stream, &block[..total % block.len()]);
        expect_end(stream);
    }
    server.stop();
}

pub fn clients_beyond_the_limit_wait_their_turn(setup: &Setup) {
    let server = Server::on(setup, "--connections 2");
    let clients: Vec<_> = (0..10).map(|_| server.connect()).collect();
    clients[..2].iter().for_each(round_trip);
    clients.into_iter().for_each(|stream| round_trip(&stream));
    let stderr = server.stop_with(Signal::TERM);
    assert_eq!(stderr.matches("raise --connections").count(), 1, "{stderr}");
}

pub fn a_signal_closes_the_connections_and_the_port(setup: &Setup) {
    for (signal, threads) in [(Signal::TERM, 1), (Signal::INT, 1), (Signal::TERM, 3)] {
        let server = Server::on(setup, &format!("--threads {threads}"));
        let address = server.address();
        let clients: Vec<_> = (0..8).map(|_| server.connect()).collect();
        clients.iter().for_each(round_trip);
        assert_eq!(server.stop_with(signal), "");
        TcpListener::bind(address).unwrap();
        clients.iter().for_each(expect_end);
    }
}

pub fn the_address_is_announced() {
    let server = Server::start(&mut echo("--backend poll --threads 2"));
    let said = &server.announcement;
    assert_fields(
        said,
        "schema_version tevring_version address port backend fallback_reason threads",
    );
    assert_eq!(said["port"], server.address().port());
    assert!(said["backend"] == "poll" && said["threads"] == 2, "{said}");
    server.stop();

    let mut server = Server::spawn(echo("").env("TEVRING_BACKEND", "epoll"));
    let line =
        BufReader::new(server.child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let address = line.strip_prefix("listening on ").unwrap().strip_suffix(" (epoll, 1 thread)");
    round_trip(&connect(address.unwrap().parse().unwrap()));
    server.stop();
}

pub fn ipv6_is_served() {
    if let Err(error) = TcpListener::bind("[::1]:0") {
        skip(format_args!("no IPv6 loopback here: {error}"));
    }
    let server = Server::start(&mut tevring("echo --listen [::1]:0 --threads 2"));
    round_trip(&server.connect());
    server.stop();
}

/// `SO_REUSEPORT` must not let a second server take a share of the first one's clients.
pub fn a_port_in_use_exits_with_1() {
    let server = Server::start(&mut echo("--threads 2"));
    let address = server.address();
    for threads in [1, 2] {
        let mut second = tevring(&format!("echo --listen {address} --threads {threads}"));
        let (_, stderr) = exits_with(1, &mut second);
        assert!(says(&stderr, &format!("cannot listen on {address}: Address")), "{stderr}");
    }
    server.stop();
}

pub fn a_refused_ring_is_explained() {
    skip_without(Feature::IoUring);
    assert_eq!(Server::start(&mut echo("")).announcement["backend"], "io_uring");

    refuse_io_uring();
    let said = &Server::start(&mut echo("")).announcement;
    assert_eq!(said["backend"], "epoll");
    assert!(said["fallback_reason"].as_str().unwrap().contains("io_uring"), "{said}");
    let (_, stderr) = exits_with(1, &mut echo("--backend io_uring --threads 2"));
    assert!(stderr.contains("choose another back end"), "{stderr}");
}

pub fn epoll_makes_no_io_uring_call() {
    seccomp::kill_on(seccomp::IO_URING);
    let server = Server::start(&mut echo("--backend epoll"));
    round_trip(&server.connect());
    server.stop();
}
