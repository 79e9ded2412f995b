//! Runs the `line_echo` example as a process, and talks to it over loopback.
//!
//! The example is compiled into this binary, which starts itself again as the
//! server. Cargo builds no examples for `--test line_echo`, so a separate
//! binary could be stale or missing.

#[path = "../examples/line_echo.rs"]
mod example;

use std::env;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use tevring_testkit::{Setup, on_every_setup, once, run};

const BE_THE_SERVER: &str = "LINE_ECHO_TEST_SERVER";
const MAX_LINE: usize = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    if env::var_os(BE_THE_SERVER).is_some() {
        process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        return example::main();
    }
    run(
        on_every_setup![
            a_split_line_is_echoed_once_whole,
            many_clients_get_their_own_lines,
            a_stalled_reader_is_slowed_down_and_loses_nothing,
            a_half_closed_client_gets_every_reply,
            an_over_long_line_is_refused,
            a_reset_connection_is_survived,
            accepting_pauses_while_descriptors_are_short,
            sigint_and_sigterm_stop_it,
        ],
        once![a_bad_command_line_is_explained],
    )
}

fn example_command() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(BE_THE_SERVER, "1");
    command
}

struct Server {
    process: Child,
    address: SocketAddr,
}

impl Server {
    /// Where the setup refuses io_uring, the server inherits the filter.
    fn start(setup: &Setup) -> Self {
        let disabled: Vec<_> = setup.disabled().iter().map(|f| f.name()).collect();
        let mut process = example_command()
            .arg("127.0.0.1:0")
            .env("TEVRING_BACKEND", setup.backend().name())
            .env("TEVRING_READINESS", setup.readiness().name())
            .env("TEVRING_DISABLE", disabled.join(","))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut banner = String::new();
        let mut stdout = BufReader::new(process.stdout.take().unwrap());
        stdout.read_line(&mut banner).unwrap();
        let Some(address) = banner.strip_prefix("listening on ") else {
            panic!("no address: {:?}", process.wait_with_output());
        };
        let address = address.trim().parse().unwrap();
        Self { process, address }
    }

    fn connect(&self) -> TcpStream {
        let client = TcpStream::connect(self.address).unwrap();
        client.set_nodelay(true).unwrap();
        client
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    fn stop_with(&mut self, signal: Signal) {
        process::kill_process(self.pid(), signal).unwrap();
        let status = self.process.wait().unwrap();
        assert!(status.success(), "the server ended with {status}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn send(mut client: &TcpStream, text: &str) {
    client.write_all(text.as_bytes()).unwrap();
}

#[track_caller]
fn expect(mut client: &TcpStream, text: &str) {
    let mut reply = vec![0; text.len()];
    client.read_exact(&mut reply).unwrap();
    assert_eq!(String::from_utf8_lossy(&reply), text);
}

#[track_caller]
fn round_trip(client: &TcpStream) {
    send(client, "ping\n");
    expect(client, "ping\n");
}

fn read_to_end(client: &TcpStream) -> String {
    std::io::read_to_string(client).unwrap()
}

fn a_split_line_is_echoed_once_whole(setup: &Setup) {
    let server = Server::start(setup);
    let (client, other) = (server.connect(), server.connect());
    round_trip(&client);
    for piece in ["sp", "lit ", "li"] {
        send(&client, piece);
        // Clients take turns, so this gives the piece time to be read alone.
        round_trip(&other);
    }
    client.set_nonblocking(true).unwrap();
    let early = client.peek(&mut [0]).map_err(|error| error.kind());
    assert_eq!(early, Err(ErrorKind::WouldBlock), "half a line came back");
    client.set_nonblocking(false).unwrap();

    send(&client, "ne\n\nthird\nfou");
    expect(&client, "split line\n\nthird\n");
    send(&client, "rth\n");
    expect(&client, "fourth\n");
}

fn many_clients_get_their_own_lines(setup: &Setup) {
    let server = Server::start(setup);
    let clients: Vec<_> = (0..100).map(|_| server.connect()).collect();
    for round in 0..3 {
        let line = |number| format!("client {number}, round {round}\n");
        for (number, client) in clients.iter().enumerate() {
            send(client, &line(number));
        }
        for (number, client) in clients.iter().enumerate().rev() {
            expect(client, &line(number));
        }
    }
}

/// Sends numbered lines, and reads nothing, until the server takes no more.
fn send_until_stalled(mut client: &TcpStream) -> String {
    const MORE_THAN_THE_KERNEL_BUFFERS: usize = 128 << 20;
    let stalled = Duration::from_millis(200);
    client.set_write_timeout(Some(stalled)).unwrap();
    let (mut sent, padding) = (String::new(), ".".repeat(4000));
    while sent.len() < MORE_THAN_THE_KERNEL_BUFFERS {
        let line = format!("{}{padding}\n", sent.len());
        let count = match client.write(line.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            other => other.unwrap(),
        };
        sent.push_str(&line[..count]);
        if count < line.len() {
            return sent;
        }
    }
    panic!("the server took {} bytes without replying", sent.len());
}

fn a_stalled_reader_is_slowed_down_and_loses_nothing(setup: &Setup) {
    let server = Server::start(setup);
    let stalled = server.connect();
    let sent = send_until_stalled(&stalled);
    round_trip(&server.connect());

    stalled.shutdown(Shutdown::Write).unwrap();
    let received = read_to_end(&stalled);
    assert_eq!(received.len(), sent.len());
    assert!(received == sent, "the replies differ from the lines sent");
}

fn a_half_closed_client_gets_every_reply(setup: &Setup) {
    let server = Server::start(setup);
    for text in ["", "one\ntwo\n", "one\nno newline"] {
        let client = server.connect();
        send(&client, text);
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_to_end(&client), text);
    }
}

fn an_over_long_line_is_refused(setup: &Setup) {
    let server = Server::start(setup);
    let client = server.connect();
    let line_of = |length: usize| "x".repeat(length - 1) + "\n";
    send(&client, &line_of(MAX_LINE));
    expect(&client, &line_of(MAX_LINE));
    for length in [MAX_LINE + 1, 50 * MAX_LINE] {
        send(&client, &(line_of(length) + "next\n"));
        expect(&client, "error: line too long\nnext\n");
    }
}

fn a_reset_connection_is_survived(setup: &Setup) {
    let server = Server::start(setup);
    let (rude, polite) = (server.connect(), server.connect());
    send(&rude, "never read\n");
    // Closing with a reply unread resets the connection.
    rude.peek(&mut [0]).unwrap();
    let open_files = || {
        let listing = std::fs::read_dir(format!("/proc/{}/fd", server.process.id()));
        listing.unwrap().count()
    };
    round_trip(&polite);
    let before = open_files();
    drop(rude);
    while open_files() >= before {
        round_trip(&polite);
    }
    round_trip(&polite);
}

fn accepting_pauses_while_descriptors_are_short(setup: &Setup) {
    const DESCRIPTORS: u64 = 24;
    let mut server = Server::start(setup);
    let limit = Rlimit { current: Some(DESCRIPTORS), maximum: Some(DESCRIPTORS) };
    let first = server.connect();
    round_trip(&first);
    process::prlimit(Some(server.pid()), Resource::Nofile, limit).unwrap();

    let started = Instant::now();
    let crowd: Vec<_> = (0..DESCRIPTORS).map(|_| server.connect()).collect();
    let latecomer = server.connect();
    let mut complaints = BufReader::new(server.process.stderr.take().unwrap()).lines();
    let complaint = complaints.next().unwrap().unwrap();
    let cause = std::io::Error::from_raw_os_error(libc::EMFILE).to_string();
    assert!(complaint.contains(&cause), "{complaint}");
    sleep(ACCEPT_PAUSE * 2);
    round_trip(&first);

    drop(crowd);
    round_trip(&latecomer);
    server.stop_with(Signal::TERM);
    let retries = u32::try_from(complaints.count()).unwrap();
    let pauses_took = ACCEPT_PAUSE * retries;
    assert!(pauses_took <= started.elapsed(), "{retries} retries");
}

fn sigint_and_sigterm_stop_it(setup: &Setup) {
    for signal in [Signal::INT, Signal::TERM] {
        let mut server = Server::start(setup);
        let client = server.connect();
        round_trip(&client);
        server.stop_with(signal);
        assert_eq!(read_to_end(&client), "");
    }
}

fn a_bad_command_line_is_explained() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = listener.local_addr().unwrap().to_string();
    let cases: [(&[&str], _, _); 3] = [
        (&[], 2, "usage: line_echo ADDRESS:PORT"),
        (&["127.0.0.1"], 1, "127.0.0.1: invalid socket address"),
        (&[&taken], 1, "in use"),
    ];
    for (arguments, code, words) in cases {
        let output = example_command().args(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{message}");
        assert!(message.contains(words), "{message}");
    }
}
