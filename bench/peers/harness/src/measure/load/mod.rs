//! The clients: a closed loop, with one message outstanding on each connection.
//!
//! Their sockets live only in the ring's file table, so that eight servers' worth of them fit under
//! the descriptor limit. The load spins instead of sleeping, so that no server pays for waking it.
#![allow(unsafe_code)]

mod messages;

use std::net::{SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{hint, io, slice};

use anyhow::{Context, Result, bail, ensure};
use io_uring::squeue::Flags;
use io_uring::types::{CancelBuilder, DestinationSlot, Fixed};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use kit::buffer_ring::{BufferRing, GROUP};
use kit::echo::Buffers;
use kit::serving::FREE_PORT;
use rustix::net::sockopt::{self, Timeout};

use self::messages::Exchange;

const OLD_KERNEL: &str = "the load needs the io_uring of Linux 6.7 or later";
const PATIENCE: Duration = Duration::from_secs(10);
/// The user data of the requests that complete only if they fail. A receive's is its connection.
const SILENT: u64 = u64::MAX;
/// With this `TCP_LINGER2`, a closed client sends its FIN as usual, but answers the server's with a
/// reset. That leaves nothing in TIME_WAIT to use up the ports.
static NO_FIN_WAIT: libc::c_int = -1;
const LARGEST_BUFFER: usize = 64 * 1024;
pub const DATAGRAM: usize = 1200;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Echo,
    /// Each message has a connection of its own.
    EchoOnce,
    /// The load is also the proxy's upstream, which checks each whole message and sends it back.
    /// The upstream's sockets follow the clients' in the file table.
    Proxied,
    /// A message goes as datagrams of [`DATAGRAM`] bytes, back to back.
    Udp,
    /// The body that is served at `/`.
    HttpGreeting(&'static [u8]),
    HttpFiles,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: u32,
    /// Of a message, or of an HTTP body.
    pub size: usize,
    pub protocol: Protocol,
}

impl Shape {
    fn reconnects(self) -> bool {
        self.protocol == Protocol::EchoOnce
    }

    fn sockets(self) -> u32 {
        self.connections * if self.protocol == Protocol::Proxied { 2 } else { 1 }
    }

    fn buffers(self) -> Buffers {
        // The spare room is for a head, or to notice that a datagram is too long.
        let (size, each) = match self.protocol {
            Protocol::Echo | Protocol::EchoOnce | Protocol::Proxied => (self.size, 1),
            Protocol::HttpGreeting(_) | Protocol::HttpFiles => (self.size + 512, 1),
            Protocol::Udp => (DATAGRAM + 512, (self.size / DATAGRAM) as u32),
        };
        let count = (2 * each * self.sockets()).next_power_of_two().clamp(16, 1024) as u16;
        Buffers { size: size.min(LARGEST_BUFFER), count }
    }
}

pub struct Run {
    pub round_trips: usize,
    pub elapsed: Duration,
    pub p99: Duration,
}

impl Run {
    pub fn rate(&self) -> f64 {
        self.round_trips as f64 / self.elapsed.as_secs_f64()
    }
}

pub struct Load {
    ring: IoUring,
    buffers: BufferRing,
    shape: Shape,
    server: SocketAddrV4,
    raw_server: Box<libc::sockaddr_in>,
    upstream: Option<TcpListener>,
    /// One for each socket.
    exchanges: Vec<Exchange>,
    connected: u32,
}

impl Load {
    pub fn new(server: SocketAddrV4, shape: Shape) -> Result<Self> {
        ensure!(server.ip().is_loopback(), "{server} is not a loopback address");
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag().setup_submit_all();
        let ring = builder.setup_cqsize(16_384).build(256).context(OLD_KERNEL)?;
        // Socket options cannot be probed for, but came in the same release as this.
        let mut probe = io_uring::Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        ensure!(probe.is_supported(opcode::WaitId::CODE), OLD_KERNEL);
        let slots = ring.submitter().register_files_sparse(shape.sockets());
        slots.context("cannot make the load's file table; raise `ulimit -Hn`")?;
        // SAFETY: the two are dropped together.
        let buffers = unsafe { BufferRing::register(&ring.submitter(), shape.buffers())? };
        let raw_server = Box::new(libc::sockaddr_in {
            sin_family: libc::AF_INET as libc::sa_family_t,
            sin_port: server.port().to_be(),
            sin_addr: libc::in_addr { s_addr: server.ip().to_bits().to_be() },
            sin_zero: [0; 8],
        });
        let exchanges = (0..shape.sockets()).map(Exchange::new).collect();
        Ok(Self {
            ring,
            buffers,
            shape,
            server,
            raw_server,
            upstream: None,
            exchanges,
            connected: 0,
        })
    }

    /// Gives the listener that a proxy connects to.
    pub fn with_upstream(mut self, listener: TcpListener) -> Result<Self> {
        sockopt::set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE))?;
        self.upstream = Some(listener);
        Ok(self)
    }

    pub fn connections(&self) -> u32 {
        self.connected
    }

    /// Opens up to `count` more of the connections.
    pub fn connect(&mut self, count: u32) -> Result<()> {
        for slot in (self.connected..self.shape.connections).take(count as usize) {
            self.connected += 1;
            match self.shape.protocol {
                Protocol::EchoOnce => {}
                Protocol::Udp => {
                    let socket = UdpSocket::bind(FREE_PORT)?;
                    socket.connect(self.server)?;
                    self.adopt(slot, socket.into())?;
                }
                _ => self.adopt_stream(
                    slot,
                    TcpStream::connect(self.server).context("cannot connect")?,
                )?,
            }
            if let Some(upstream) = &self.upstream {
                let (stream, _) = upstream.accept().context("the proxy did not connect")?;
                self.adopt_stream(self.shape.connections + slot, stream)?;
            }
        }
        Ok(self.enter()?)
    }

    fn adopt_stream(&mut self, slot: u32, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
        self.adopt(slot, stream.into())
    }

    fn adopt(&mut self, slot: u32, socket: OwnedFd) -> io::Result<()> {
        self.ring.submitter().register_files_update(slot, &[socket.as_raw_fd()])?;
        self.push(&[self.receive(slot)])
    }

    /// Sends for `length`, and at least `laps` messages for each connection; then awaits the rest.
    pub fn run(&mut self, length: Duration, laps: usize) -> Result<Run> {
        let (start, mut sent) = (Instant::now(), self.connected as usize);
        (0..sent as u32).try_for_each(|slot| self.send(slot, Instant::now()))?;
        let (mut latencies, mut batch) = (Vec::with_capacity(1 << 16), Vec::new());
        while latencies.len() < sent {
            self.collect(&mut batch)?;
            let now = Instant::now();
            for completion in batch.drain(..) {
                let Some(slot) = self.complete(&completion)? else { continue };
                latencies.push(now - self.exchanges[slot as usize].sent_at);
                if now - start < length || sent < laps * self.connected as usize {
                    self.send(slot, now)?;
                    sent += 1;
                }
            }
        }
        self.enter()?;
        let elapsed = start.elapsed();
        Ok(Run {
            round_trips: sent,
            elapsed,
            p99: *latencies.select_nth_unstable(sent * 99 / 100).1,
        })
    }

    fn send(&mut self, slot: u32, now: Instant) -> io::Result<()> {
        let (exchange, size) = (&mut self.exchanges[slot as usize], self.shape.size);
        exchange.sent_at = now;
        let message = match self.shape.protocol {
            Protocol::HttpGreeting(body) => exchange.get_greeting(body),
            Protocol::HttpFiles => exchange.get_file(size),
            _ => exchange.next_message(size),
        };
        if self.upstream.is_some() {
            self.exchanges[(self.shape.connections + slot) as usize].expect(message);
        }
        if self.shape.protocol == Protocol::Udp {
            return message.chunks(DATAGRAM).try_for_each(|one| self.push(&[sending(slot, one)]));
        }
        let send = sending(slot, message);
        if !self.shape.reconnects() {
            return self.push(&[send]);
        }
        let socket = opcode::Socket::new(libc::AF_INET, libc::SOCK_STREAM, 0)
            .file_index(DestinationSlot::try_from_slot_target(slot).ok());
        let (level, name) = (libc::IPPROTO_TCP as u32, libc::TCP_LINGER2 as u32);
        let (value, length) = ((&raw const NO_FIN_WAIT).cast(), size_of::<libc::c_int>() as u32);
        let linger = opcode::SetSockOpt::new(Fixed(slot), level, name, value, length);
        let (address, length) =
            (&raw const *self.raw_server, size_of::<libc::sockaddr_in>() as u32);
        let connect = opcode::Connect::new(Fixed(slot), address.cast(), length);
        let steps = [socket.build(), linger.build(), connect.build(), send];
        let [socket, linger, connect, send] = steps.map(|step| silent(step).flags(Flags::IO_LINK));
        self.push(&[socket, linger, connect, send, self.receive(slot)])
    }

    fn receive(&self, slot: u32) -> squeue::Entry {
        let receive = if self.shape.reconnects() {
            let once = opcode::Recv::new(Fixed(slot), std::ptr::null_mut(), 0);
            once.buf_group(GROUP).build().flags(Flags::BUFFER_SELECT)
        } else {
            opcode::RecvMulti::new(Fixed(slot), GROUP).build()
        };
        receive.user_data(slot.into())
    }

    /// Checks what arrived, and gives its connection if that finished a round trip.
    fn complete(&mut self, completion: &cqueue::Entry) -> Result<Option<u32>> {
        let (slot, result) = (completion.user_data() as u32, completion.result());
        let finished = match cqueue::buffer_select(completion.flags()) {
            _ if completion.user_data() == SILENT && result >= 0 => bail!("a send was cut short"),
            Some(id) if result > 0 => {
                // SAFETY: the kernel filled this much, and the buffer is ours until given back.
                let bytes =
                    unsafe { slice::from_raw_parts(self.buffers.address(id), result as usize) };
                let finished = self.exchanges[slot as usize].receive(bytes)?;
                let in_one_piece = self.shape.protocol != Protocol::Udp || bytes.len() == DATAGRAM;
                ensure!(in_one_piece, "a datagram came back with {result} bytes");
                self.buffers.give_back(id);
                finished
            }
            _ if completion.user_data() != SILENT && result == -libc::ENOBUFS => false,
            _ if result == 0 => bail!("the server closed a connection"),
            _ => return Err(io::Error::from_raw_os_error(-result).into()),
        };
        if finished && self.shape.reconnects() {
            self.push(&[silent(opcode::Close::new(Fixed(slot)).build())])?;
        } else if !cqueue::more(completion.flags()) {
            self.push(&[self.receive(slot)])?;
        }
        if finished && let Some(client) = slot.checked_sub(self.shape.connections) {
            let message = self.exchanges[client as usize].last_message(self.shape.size);
            self.push(&[sending(slot, message)])?;
            return Ok(None);
        }
        Ok(finished.then_some(slot))
    }

    fn push(&mut self, requests: &[squeue::Entry]) -> io::Result<()> {
        // SAFETY: requests point only to statics, and to the address, which outlives the ring.
        while unsafe { self.ring.submission().push_multiple(requests) }.is_err() {
            self.enter()?;
        }
        Ok(())
    }

    /// Submits, and has the kernel post what is ready, without waiting.
    fn enter(&mut self) -> io::Result<()> {
        self.buffers.publish();
        let (queued, flags) = (self.ring.submission().len() as u32, EnterFlags::GETEVENTS.bits());
        // SAFETY: it takes no argument.
        unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, 0, flags, None) }.map(drop)
    }

    fn collect(&mut self, batch: &mut Vec<cqueue::Entry>) -> Result<()> {
        let start = Instant::now();
        self.enter()?;
        while self.ring.completion().is_empty() {
            ensure!(start.elapsed() < PATIENCE, "no answer came for {PATIENCE:?}");
            if self.ring.submission().taskrun() {
                self.enter()?;
            }
            hint::spin_loop();
        }
        batch.extend(self.ring.completion());
        Ok(())
    }
}

fn sending(slot: u32, message: &'static [u8]) -> squeue::Entry {
    let send = opcode::Send::new(Fixed(slot), message.as_ptr(), message.len() as u32);
    silent(send.flags(libc::MSG_WAITALL | libc::MSG_NOSIGNAL).build())
}

fn silent(request: squeue::Entry) -> squeue::Entry {
    request.flags(Flags::SKIP_SUCCESS).user_data(SILENT)
}

impl Drop for Load {
    /// A closed ring would let go of its sockets in the background, during someone's turn.
    fn drop(&mut self) {
        // One by one, since cancelling all at once takes the kernel quadratic time.
        for slot in 0..self.exchanges.len() as u64 {
            let _ =
                self.ring.submitter().register_sync_cancel(None, CancelBuilder::user_data(slot));
            let _ = self.enter();
        }
        let _ = self.ring.submitter().unregister_files();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::SocketAddr;
    use std::thread;

    use super::*;

    /// Runs five round trips against a server that lets `meddle` change its third answer.
    fn run_against(protocol: Protocol, meddle: fn(&mut [u8; 128], &[u8; 128])) -> Result<Run> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let SocketAddr::V4(address) = listener.local_addr()? else { unreachable!() };
        thread::spawn(move || {
            let (mut message, mut previous, mut count) = ([0; 128], [0; 128], 0);
            for mut client in listener.incoming().flatten() {
                while client.read_exact(&mut message).is_ok() {
                    count += 1;
                    if count == 3 {
                        meddle(&mut message, &previous);
                    }
                    previous = message;
                    // In two pieces, which the load must put together.
                    message.chunks(100).for_each(|piece| drop(client.write_all(piece)));
                }
            }
        });
        let mut load = Load::new(address, Shape { connections: 1, size: 128, protocol })?;
        load.connect(1)?;
        load.run(Duration::ZERO, 5)
    }

    #[test]
    fn the_load_notices_a_changed_bit_and_a_stale_answer() {
        for protocol in [Protocol::Echo, Protocol::EchoOnce] {
            let honest = run_against(protocol, |_, _| ());
            if honest.as_ref().is_err_and(|error| error.to_string() == OLD_KERNEL) {
                // Unlike `eprintln!`, this is shown for a test that does not fail.
                return writeln!(io::stderr(), "skipped: {OLD_KERNEL}").unwrap();
            }
            assert_eq!(honest.unwrap().round_trips, 5);
            let flipped = run_against(protocol, |message, _| message[127] ^= 1);
            let stale = run_against(protocol, |message, previous| *message = *previous);
            for outcome in [flipped, stale] {
                let error = outcome.err().expect("it went unnoticed");
                assert_eq!(error.to_string(), "the answer differs from what was expected");
            }
        }
    }
}
