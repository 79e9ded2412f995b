//! Making, connecting and accepting sockets.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use fastrand::Rng;
use rustix::io::{Errno, write};
use rustix::net::{self, SocketAddrAny, SocketAddrUnix, sockopt};
use tevring::op::{self, Address, Operation};
use tevring::{Context, Descriptor};

use crate::calls::flight::{Delay, Fate, finish, meet_fates};
use crate::calls::plain::{expected, first_byte};
use crate::calls::reply::{Reply, assert_agree};
use crate::calls::submit::{counted, submit, submit_all};
use crate::calls::{Call, Op, pick};
use crate::fixtures::endpoints::Kind;
use crate::fixtures::holding::duplicate;
use crate::search::{Family, Run};

#[derive(Clone, Debug)]
pub enum Step {
    /// Clients connect, and each sends its number.
    Dial(u8),
    /// Accepts that are submitted together, and how many clients come between the delays.
    Accepts(Vec<(Call, Fate)>, Delay, u8, Delay),
    /// A new socket connects, and sends a byte, in one chain.
    Connect { to_listener: bool, always: bool },
}

pub struct Connections;

impl Family for Connections {
    type Kind = Kind;
    type Step = Step;

    const NAME: &str = "connections";
    const KINDS: &[Kind] =
        &[Kind::Tcp, Kind::Udp, Kind::UnixStream, Kind::UnixDatagram, Kind::UnixSeqpacket];
    const PROGRAMS: u64 = 2;

    fn required(kind: Kind) -> Vec<&'static str> {
        let accepts = ["Accept", "AcceptMany", "a dropped accept", "a refusal"];
        [&["Socket", "Connect", "Close"][..], if kind.is_datagram() { &[] } else { &accepts[..] }]
            .concat()
    }

    fn generate(kind: Kind, rng: &mut Rng) -> Vec<Step> {
        let step = |_| match rng.u8(..if kind.is_datagram() { 1 } else { 5 }) {
            0 => Step::Connect { to_listener: rng.bool(), always: rng.bool() },
            1 => Step::Dial(rng.u8(1..4)),
            _ => {
                let ops: &[Op] = pick(rng, &[&[Op::Accept], &[Op::Accept; 2], &[Op::AcceptMany]]);
                let calls = ops.iter().map(|&op| (Call::new(op, 0, rng), Fate::any(rng))).collect();
                Step::Accepts(calls, Delay::any(rng), rng.u8(..3), Delay::any(rng))
            }
        };
        (0..if kind.is_datagram() { 3 } else { 12 }).map(step).collect()
    }

    fn play(kind: Kind, run: &Run, program: &[Step]) {
        let ctx = &run.setup.context();
        let (ours, twin) = (run.variant.socket(ctx, kind.socket_type().unwrap()), kind.socket());
        let addresses = [listen(kind, &duplicate(ctx, &ours)), listen(kind, &twin)];
        let mut player =
            Player { run, ctx, kind, ours, twin, addresses, clients: Vec::new(), waiting: 0 };
        run.each(program, |step| player.play(step));
        player.close();
    }
}

fn listen(kind: Kind, socket: &OwnedFd) -> SocketAddrAny {
    let address = kind.bind(socket);
    if !kind.is_datagram() {
        net::listen(socket, 64).unwrap();
    }
    address
}

/// Over TCP it closes with a reset, which leaves no port in `TIME_WAIT`.
fn client(kind: Kind) -> OwnedFd {
    let socket = kind.socket();
    sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
    socket
}

fn address(name: &SocketAddrAny) -> Address {
    SocketAddr::try_from(name.clone()).map(Address::from).unwrap_or_else(|_| {
        let unix = SocketAddrUnix::try_from(name.clone()).unwrap();
        Address::unix_abstract(unix.abstract_name().unwrap()).unwrap()
    })
}

struct Player<'a> {
    run: &'a Run<'a>,
    ctx: &'a Context,
    kind: Kind,
    ours: Descriptor,
    twin: OwnedFd,
    /// Of our listener, and of the twin.
    addresses: [SocketAddrAny; 2],
    clients: Vec<OwnedFd>,
    /// How many clients the twin has yet to accept.
    waiting: usize,
}

impl Player<'_> {
    fn play(&mut self, step: &Step) {
        match *step {
            Step::Dial(count) => self.dial(count),
            Step::Accepts(ref calls, before, count, after) => {
                self.accepts(calls, before, count, after)
            }
            Step::Connect { to_listener, always } => self.connect(to_listener, always),
        }
    }

    fn dial(&mut self, count: u8) {
        for _ in 0..count {
            let number = (self.clients.len() / 2) as u8;
            for address in &self.addresses {
                let client = client(self.kind);
                net::connect(&client, address).unwrap();
                write(&client, &[number]).unwrap();
                self.clients.push(client);
            }
            self.waiting += 1;
        }
    }

    fn accepts(&mut self, calls: &[(Call, Fate)], before: Delay, clients: u8, after: Delay) {
        let mut flights = submit_all(self.ctx, &self.ours, calls);
        before.pass(self.ctx);
        self.dial(clients);
        meet_fates(self.ctx, &mut flights, calls, after);
        for (flight, &(call, _)) in flights.iter_mut().zip(calls) {
            while !flight.is_over() {
                if self.waiting == 0 && !flight.was_stopped() {
                    flight.meet(Fate::Cancel);
                }
                let got = flight.wait(self.ctx, call);
                if !flight.obeyed(&got) {
                    self.check_accepted(call, &got);
                }
            }
            if flight.was_dropped() {
                self.run.cover("a dropped accept");
            }
        }
    }

    fn check_accepted(&mut self, call: Call, got: &Reply) {
        assert!(self.waiting > 0, "{call:?} gave {got:?}, and should wait");
        assert_agree(call, got, &expected(call, &self.twin, self.run.variant.holding));
        self.waiting -= 1;
        self.run.cover(call.op.name());
    }

    fn connect(&self, to_listener: bool, always: bool) {
        let kind = self.kind;
        // A socket that is bound but does not listen refuses, and keeps its address from strangers.
        let target = || {
            let socket = kind.socket();
            let address = if to_listener { listen(kind, &socket) } else { kind.bind(&socket) };
            (socket, address)
        };
        let arrival = |socket: OwnedFd, sent: &Reply| match sent {
            Reply::Count(_) if kind.is_datagram() => first_byte(socket),
            Reply::Count(_) => first_byte(net::accept(socket).unwrap()),
            _ => Reply::Done,
        };

        let (ours, (socket, name)) =
            (self.run.variant.socket(self.ctx, kind.socket_type().unwrap()), target());
        let (connect, send) = (op::Connect::new(&ours, address(&name)), op::Send::new(&ours, b"x"));
        let chain = if always { connect.then_always(send) } else { connect.then(send) };
        let (connected, sent) = finish(self.ctx, chain);
        let sent = counted(sent);
        let got = [Reply::done(connected), arrival(socket, &sent), sent];

        let (twin, (socket, name)) = (client(kind), target());
        let connected = Reply::done(net::connect(&twin, &name));
        let sent = match always || !connected.is_failure() {
            true => Reply::count(net::send(&twin, b"x", net::SendFlags::NOSIGNAL)),
            false => Reply::Failed(Errno::CANCELED),
        };
        self.run.cover("Socket");
        self.run.cover(if connected.is_failure() { "a refusal" } else { "Connect" });
        assert_agree(
            "Connect, what arrived and Send",
            &got,
            &[connected, arrival(socket, &sent), sent],
        );
    }

    fn close(mut self) {
        // No dropped accept may have lost a client.
        let accept = Call::new(Op::Accept, 0, &mut Rng::with_seed(0));
        while self.waiting > 0 {
            self.check_accepted(
                accept,
                &submit(self.ctx, &self.ours, accept).wait(self.ctx, accept),
            );
        }
        // Without `SO_REUSEADDR`, an accepted connection would hold the port too.
        self.clients.clear();
        finish(self.ctx, op::Close::new(&self.ours)).unwrap();
        drop(self.twin);
        let [ours, twin] = self.addresses.map(|address| net::bind(self.kind.socket(), &address));
        assert_agree("binding after Close", &ours, &twin);
        self.run.cover("Close");
    }
}
