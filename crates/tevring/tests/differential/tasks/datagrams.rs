//! `UdpSocket` and `UnixDatagram`.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;

use fastrand::Rng;
use tevring::Context;
use tevring::net::{UdpSocket, UnixDatagram};

use super::attempt::{Wait, complete, poll};
use crate::calls::flight::Delay;
use crate::calls::reply::{Reply, assert_agree};
use crate::calls::{Call, Op, POOL_BUFFER, pick};
use crate::fixtures::endpoints::Kind;
use crate::fixtures::holding::{Holding, Variant};
use crate::fixtures::link::{Link, Peer, small_len};
use crate::search::{Family, Run};

enum Socket {
    Udp(UdpSocket),
    Unix(UnixDatagram),
}

impl Socket {
    fn adopt(kind: Kind, fd: OwnedFd) -> io::Result<Self> {
        match kind {
            Kind::Udp => UdpSocket::from_std(fd.into()).map(Self::Udp),
            _ => UnixDatagram::from_std(fd.into()).map(Self::Unix),
        }
    }

    async fn call(&self, call: Call) -> Reply {
        let mut buffer = vec![0; call.len];
        match (self, call.op) {
            (Self::Udp(socket), Op::Send) => Reply::count(socket.send(call.bytes()).await),
            (Self::Unix(socket), Op::Send) => Reply::count(socket.send(call.bytes()).await),
            (Self::Udp(socket), _) => Reply::read(socket.recv(&mut buffer).await, &buffer),
            (Self::Unix(socket), _) => Reply::read(socket.recv(&mut buffer).await, &buffer),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Peer(Peer),
    /// A receive is polled once, the peer sends, and the receive is finished or dropped.
    Recv(Call, Option<Peer>, Wait),
    Send(Call, Wait),
    /// A call is polled once and kept while the same call is made again.
    Keep(Call, Delay),
}

pub struct Datagrams;

impl Family for Datagrams {
    type Kind = Kind;
    type Step = Step;

    const NAME: &str = "async_datagrams";
    const KINDS: &[Kind] = &[Kind::Udp, Kind::UnixDatagram];
    const PROGRAMS: u64 = 8;

    fn variants(_: Kind) -> Vec<Variant> {
        Variant::of(&[Holding::Ordinary])
    }

    fn required(_: Kind) -> Vec<&'static str> {
        vec!["recv", "send", "a dropped recv", "a kept recv", "a kept send", "a refusal"]
    }

    fn generate(kind: Kind, rng: &mut Rng) -> Vec<Step> {
        let step = |_| {
            let recv = Call::new(Op::Recv, pick(rng, &[1, 64, POOL_BUFFER]), rng);
            let (send, peer) =
                (Call::new(Op::Send, small_len(kind, rng), rng), Peer::write(kind, rng));
            match rng.u8(..10) {
                0 => Step::Peer(peer),
                1 => Step::Keep(pick(rng, &[recv, send]), Delay::any(rng)),
                2..=5 => Step::Recv(recv, rng.bool().then_some(peer), Wait::any(rng)),
                _ => Step::Send(send, Wait::any(rng)),
            }
        };
        let mut program: Vec<_> = (0..24).map(step).collect();
        program.insert(rng.usize(12..24), Step::Peer(Peer::Close));
        program
    }

    fn play(kind: Kind, run: &Run, program: &[Step]) {
        let ctx = run.setup.context();
        let (near, far) = kind.pair();
        rustix::io::ioctl_fionbio(&near, run.variant.nonblocking).unwrap();
        let link = Link::new(kind, Holding::Ordinary, near.try_clone().unwrap(), far);
        let ours = complete(&ctx, "from_std", async { Socket::adopt(kind, near) }).unwrap();
        let mut player = Player { run, ctx, ours, link, rng: Rng::with_seed(0) };
        run.each(program, |&step| player.play(step));
        while player.link.has_input() {
            player.call(Op::Recv, POOL_BUFFER);
        }
        player.link.close(|| drop((player.ours, player.ctx)));
    }
}

struct Player<'a> {
    run: &'a Run<'a>,
    ctx: Context,
    ours: Socket,
    link: Link,
    /// For the calls that the player adds.
    rng: Rng,
}

impl Player<'_> {
    fn play(&mut self, step: Step) {
        match step {
            Step::Peer(action) => {
                // An error would overtake the input in the kernel, but not what was taken out of it.
                while action.closes() && self.link.has_unread() {
                    self.call(Op::Recv, POOL_BUFFER);
                }
                self.link.peer(action);
            }
            Step::Recv(call, peer, wait) => self.recv(call, peer, wait),
            Step::Send(call, wait) => self.send(call, wait),
            Step::Keep(..) if self.link.peer_has_closed => {}
            Step::Keep(call, delay) => self.keep(call, delay),
        }
        self.link.peer(Peer::Drain);
    }

    /// Makes a call of the player's own, which must not wait.
    fn call(&mut self, op: Op, len: usize) {
        let call = Call::new(op, len, &mut self.rng);
        self.link.check(call, &complete(&self.ctx, call, self.ours.call(call)));
    }

    fn recv(&mut self, call: Call, peer: Option<Peer>, wait: Wait) {
        let (ctx, link) = (&self.ctx, &mut self.link);
        let mut recv = pin!(self.ours.call(call));
        if let Some(got) = poll(ctx, &mut recv) {
            return link.check(call, &got);
        }
        peer.into_iter().for_each(|action| link.peer(action));
        match wait {
            Wait::Finish if link.has_input() => {
                link.check(call, &complete(ctx, call, recv));
                self.run.cover("recv");
            }
            Wait::Finish => assert_agree("a recv that should wait", &poll(ctx, &mut recv), &None),
            Wait::Drop(delay) => {
                delay.pass(ctx);
                self.run.cover("a dropped recv");
            }
        }
    }

    fn send(&mut self, call: Call, wait: Wait) {
        let wait = if self.link.can_account_for_dropped_write() { wait } else { Wait::Finish };
        match wait.on(&self.ctx, call, self.ours.call(call)) {
            Some(got) => {
                self.link.check(call, &got);
                self.run.cover(if got.is_failure() { "a refusal" } else { "send" });
            }
            None if self.link.peer_has_closed => {}
            None => {
                self.link.our_far.ledger.dropped(call.bytes());
                // Once this has arrived, so has the dropped one if it ever will.
                self.call(Op::Send, 16);
            }
        }
    }

    /// The two calls are alike, and so are their datagrams, so either may come first.
    fn keep(&mut self, call: Call, delay: Delay) {
        while call.op == Op::Recv && self.link.has_unread() {
            self.call(Op::Recv, POOL_BUFFER);
        }
        let (ctx, link) = (&self.ctx, &mut self.link);
        let mut kept = pin!(self.ours.call(call));
        let early = poll(ctx, &mut kept);
        if call.op == Op::Recv {
            [Peer::write(link.kind, &mut self.rng); 2]
                .into_iter()
                .for_each(|write| link.peer(write));
        }
        delay.pass(ctx);
        link.check(call, &complete(ctx, "the call after a kept one", self.ours.call(call)));
        link.check(call, &early.unwrap_or_else(|| complete(ctx, "the kept call", kept)));
        self.run.cover(if call.op == Op::Recv { "a kept recv" } else { "a kept send" });
    }
}
