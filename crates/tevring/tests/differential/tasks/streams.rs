//! `TcpStream` and `UnixStream`, by their own methods and by the `futures-io` traits.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::pin::pin;

use fastrand::Rng;
use futures_lite::future::or;
use tevring::Context;
use tevring::net::{TcpStream, UnixStream};
use tevring::task::yield_now;

use super::attempt::{Wait, complete, poll};
use crate::calls::flight::{Delay, run_until};
use crate::calls::plain::part_done;
use crate::calls::reply::{Reply, assert_agree};
use crate::calls::{Call, Op, POOL_BUFFER, pick};
use crate::fixtures::endpoints::Kind;
use crate::fixtures::fds::is_readable;
use crate::fixtures::holding::{Holding, Variant};
use crate::fixtures::link::{Link, Peer, small_len};
use crate::search::{Family, Run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// `read` or `write`.
    Once,
    /// `read_exact` or `write_all`.
    Whole,
    /// `read_buffer` or `write_all_owned`.
    Owned,
    #[cfg(feature = "futures-io")]
    Trait,
}

const METHODS: &[Method] = &[
    Method::Once,
    Method::Whole,
    Method::Owned,
    #[cfg(feature = "futures-io")]
    Method::Trait,
];

impl Method {
    fn writes_all(self) -> bool {
        matches!(self, Self::Whole | Self::Owned)
    }

    fn names(self) -> [&'static str; 2] {
        match self {
            Self::Once => ["read", "write"],
            Self::Whole => ["read_exact", "write_all"],
            Self::Owned => ["read_buffer", "write_all_owned"],
            #[cfg(feature = "futures-io")]
            Self::Trait => ["poll_read", "poll_write"],
        }
    }
}

enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

macro_rules! on_either {
    ($stream:expr, |$each:ident| $body:expr) => {
        match $stream {
            Stream::Tcp($each) => $body,
            Stream::Unix($each) => $body,
        }
    };
}

impl Stream {
    fn adopt(kind: Kind, fd: OwnedFd) -> io::Result<Self> {
        match kind {
            Kind::Tcp => TcpStream::from_std(fd.into()).map(Self::Tcp),
            _ => UnixStream::from_std(fd.into()).map(Self::Unix),
        }
    }

    async fn read(&self, method: Method, len: usize) -> Reply {
        let mut buffer = vec![0; len];
        let count = on_either!(self, |stream| match method {
            Method::Once => stream.read(&mut buffer).await,
            Method::Whole => stream.read_exact(&mut buffer).await.map(|()| len),
            Method::Owned => stream.read_buffer().await.map(|got| {
                buffer = got.as_deref().unwrap_or_default().to_vec();
                buffer.len()
            }),
            #[cfg(feature = "futures-io")]
            Method::Trait => futures_lite::AsyncReadExt::read(&mut &*stream, &mut buffer).await,
        });
        Reply::read(count, &buffer)
    }

    async fn write(&self, method: Method, bytes: &[u8]) -> Reply {
        Reply::count(on_either!(self, |stream| match method {
            Method::Once => stream.write(bytes).await,
            Method::Whole => stream.write_all(bytes).await.map(|()| bytes.len()),
            Method::Owned => stream.write_all_owned(bytes.to_vec()).await.map(|back| back.len()),
            #[cfg(feature = "futures-io")]
            Method::Trait => futures_lite::AsyncWriteExt::write(&mut &*stream, bytes).await,
        }))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Peer(Peer),
    /// A read is polled once, the peer acts, and the read is finished or dropped.
    Read(Method, Call, Option<Peer>, Wait),
    /// A read is polled once and kept, while another takes what the peer writes.
    KeepRead(Peer, Delay),
    Write(Method, Call),
    /// Writes until one has to wait, which is dropped after the delay. The peer reads later.
    Overflow(Method, Call, Delay),
    /// A `write_all` that waits for room until the peer reads or closes.
    WriteAll(Call, Peer),
    Shutdown(Shutdown),
    /// `into_std` and `from_std`.
    Convert,
}

pub struct Streams;

impl Family for Streams {
    type Kind = Kind;
    type Step = Step;

    const NAME: &str = "async_streams";
    const KINDS: &[Kind] = &[Kind::Tcp, Kind::UnixStream];
    const PROGRAMS: u64 = 12;

    fn variants(_: Kind) -> Vec<Variant> {
        Variant::of(&[Holding::Ordinary])
    }

    fn required(_: Kind) -> Vec<&'static str> {
        let situations = [
            "a dropped read",
            "a kept read",
            "into_std",
            "a close under write_all",
            "leaving with a full socket",
        ];
        METHODS.iter().flat_map(|method| method.names()).chain(situations).collect()
    }

    fn generate(kind: Kind, rng: &mut Rng) -> Vec<Step> {
        let mut program: Vec<_> = (0..14).map(|_| step(kind, rng)).collect();
        let long = Call::new(Op::Send, kind.overflow(), rng);
        let ending = match rng.u8(..8) {
            0 => Step::Shutdown(pick(rng, &[Shutdown::Read, Shutdown::Write, Shutdown::Both])),
            1 => Step::Peer(Peer::leave(rng)),
            2 | 3 => Step::Read(
                Method::Once,
                Call::new(Op::Read, 64, rng),
                Some(Peer::leave(rng)),
                Wait::any(rng),
            ),
            4 | 5 => Step::WriteAll(long, Peer::Close),
            _ => return [program, vec![overflow(rng)]].concat(),
        };
        program.insert(rng.usize(9..=program.len()), ending);
        program
    }

    fn play(kind: Kind, run: &Run, program: &[Step]) {
        let ctx = run.setup.context();
        let (near, far) = kind.pair();
        rustix::io::ioctl_fionbio(&near, run.variant.nonblocking).unwrap();
        let link = Link::new(kind, Holding::Ordinary, near.try_clone().unwrap(), far);
        let ours = complete(&ctx, "from_std", async { Stream::adopt(kind, near) }).unwrap();
        let player = Player { run, ctx, ours, link, is_full: false, rng: Rng::with_seed(0) };
        run.fold(program, player, |player, &step| player.play(step)).leave();
    }
}

fn step(kind: Kind, rng: &mut Rng) -> Step {
    let (method, peer) = (pick(rng, METHODS), Peer::write(kind, rng));
    match rng.u8(..20) {
        0 | 1 => Step::Peer(peer),
        2 => Step::Peer(Peer::Drain),
        3..=10 => {
            let read = Call::new(Op::Read, pick(rng, &[1, 5, 64, POOL_BUFFER]), rng);
            Step::Read(method, read, (rng.u8(..4) > 0).then_some(peer), Wait::any(rng))
        }
        11 => Step::KeepRead(peer, Delay::any(rng)),
        12 => overflow(rng),
        14 => Step::Convert,
        13 if rng.bool() => Step::WriteAll(Call::new(Op::Send, kind.overflow(), rng), Peer::Drain),
        _ => Step::Write(method, Call::new(Op::Send, small_len(kind, rng), rng)),
    }
}

fn overflow(rng: &mut Rng) -> Step {
    let slice = Call::new(Op::Send, pick(rng, &[70_000, 200_000, 300_000]), rng);
    Step::Overflow(pick(rng, METHODS), slice, Delay::any(rng))
}

struct Player<'a> {
    run: &'a Run<'a>,
    ctx: Context,
    ours: Stream,
    link: Link,
    /// Whether our socket was left without room. The twin's never is.
    is_full: bool,
    /// For the calls that the player adds.
    rng: Rng,
}

impl Player<'_> {
    fn play(mut self, step: Step) -> Self {
        if std::mem::take(&mut self.is_full) {
            // Once this has arrived, so has all that ever will of a dropped write.
            let marker = Call::new(Op::Send, 16, &mut self.rng);
            self.write_all_while_peer_reads(marker);
        }
        match step {
            Step::Peer(action) => self.link.peer(action),
            Step::Read(method, call, peer, wait) => self.read(method, call, peer, wait),
            Step::KeepRead(peer, delay) => self.keep_read(peer, delay),
            Step::Write(method, call) => {
                let got = complete(&self.ctx, call, self.ours.write(method, call.bytes()));
                self.link
                    .check(if method.writes_all() { call } else { part_done(call, &got) }, &got);
                self.run.cover(method.names()[1]);
            }
            Step::Overflow(..) | Step::WriteAll(..) if !self.link.takes_writes() => {}
            Step::Overflow(method, slice, delay) => self.overflow(method, slice, delay),
            Step::WriteAll(call, Peer::Close) => self.close_under_write_all(call),
            Step::WriteAll(call, _) => self.write_all_while_peer_reads(call),
            // It is documented to fail if the connection has.
            Step::Convert if self.link.has_ended() => {}
            Step::Convert => return self.convert(),
            Step::Shutdown(how) => {
                let shutdown =
                    async { on_either!(&self.ours, |stream| stream.shutdown(how).await) };
                let got = Reply::done(complete(&self.ctx, "shutdown", shutdown));
                self.link.check(Call::new(Op::Shutdown(how), 0, &mut self.rng), &got);
            }
        }
        self
    }

    fn convert(mut self) -> Self {
        let (ours, ahead) = complete(&self.ctx, "into_std", async {
            let (fd, ahead) = on_either!(self.ours, |stream| {
                stream.into_std().await.map(|(socket, ahead)| (socket.into(), ahead)).unwrap()
            });
            (Stream::adopt(self.link.kind, fd).unwrap(), ahead)
        });
        if !ahead.is_empty() {
            self.link.check(Call::new(Op::Read, ahead.len(), &mut self.rng), &Reply::data(ahead));
        }
        self.run.cover("into_std");
        Self { ours, ..self }
    }

    fn read(&mut self, method: Method, call: Call, peer: Option<Peer>, wait: Wait) {
        let (ctx, link) = (&self.ctx, &mut self.link);
        // std's `read_exact` loses what it had gathered when it fails, so ours gets no end to meet.
        let method = match method {
            Method::Whole if link.has_ended() => Method::Once,
            method => method,
        };
        let mut read = pin!(self.ours.read(method, call.len));
        let early = poll(ctx, &mut read);
        let check = |link: &mut Link, got: Reply| {
            // `read_buffer` chooses its own length.
            let len = got.bytes().filter(|_| method == Method::Owned).map_or(0, <[u8]>::len);
            link.check(if len > 0 { call.with_len(len) } else { call }, &got);
            self.run.cover(method.names()[0]);
        };
        if let Some(got) = early {
            return check(link, got);
        }
        peer.into_iter().for_each(|action| link.peer(action));
        let can_end =
            if method == Method::Whole { link.unread_len() >= call.len } else { link.has_input() };
        match wait {
            Wait::Finish if can_end => check(link, complete(ctx, call, read)),
            Wait::Finish => assert_agree("a read that should wait", &poll(ctx, &mut read), &None),
            Wait::Drop(delay) => {
                delay.pass(ctx);
                self.run.cover("a dropped read");
            }
        }
    }

    fn keep_read(&mut self, peer: Peer, delay: Delay) {
        let call = Call::new(Op::Read, 64, &mut self.rng);
        let mut kept = pin!(self.ours.read(Method::Once, call.len));
        if let Some(got) = poll(&self.ctx, &mut kept) {
            return self.link.check(call, &got);
        }
        self.link.peer(peer);
        delay.pass(&self.ctx);
        if self.link.has_input() {
            let got = complete(&self.ctx, call, self.ours.read(Method::Once, call.len));
            self.link.check(call, &got);
            self.run.cover("a kept read");
        }
    }

    fn overflow(&mut self, method: Method, slice: Call, delay: Delay) {
        let ledger = &mut self.link.our_far.ledger;
        // The first wait may be for a turn, and not for room.
        for _ in 0..2 {
            loop {
                let call = Call::new(Op::Send, slice.len, &mut self.rng);
                let Some(got) =
                    Wait::Drop(delay).on(&self.ctx, call, self.ours.write(method, call.bytes()))
                else {
                    // A pending `poll_write` has taken nothing.
                    if matches!(method, Method::Once | Method::Whole | Method::Owned) {
                        ledger.dropped(call.bytes());
                    }
                    break;
                };
                let done = if method.writes_all() { call } else { part_done(call, &got) };
                assert_agree(call, &got, &Reply::Count(done.len));
                ledger.written(done.bytes());
            }
        }
        self.is_full = true;
    }

    fn write_all_while_peer_reads(&mut self, call: Call) {
        let far = &mut self.link.our_far;
        let reading = async {
            loop {
                far.receive();
                yield_now().await;
            }
        };
        let got =
            complete(&self.ctx, call, or(self.ours.write(Method::Whole, call.bytes()), reading));
        assert_agree(call, &got, &Reply::Count(call.len));
        self.link.our_far.ledger.written(call.bytes());
        self.link.peer(Peer::Drain);
    }

    fn close_under_write_all(&mut self, call: Call) {
        let (ctx, link) = (&self.ctx, &mut self.link);
        let mut write = pin!(self.ours.write(Method::Whole, call.bytes()));
        run_until(ctx, "the write to begin", || {
            assert_agree("a write_all that should wait", &poll(ctx, &mut write), &None);
            is_readable(link.our_far.fd()).then_some(())
        });
        link.fill_twin();
        link.peer(Peer::Close);
        // std's goes on after its short count, and reports what that second call gives.
        link.check(call.with_len(1), &complete(ctx, call, write));
        self.run.cover("a close under write_all");
    }

    /// The stream and its context go before the peer reads what is left.
    fn leave(mut self) {
        let call = Call::new(Op::Read, POOL_BUFFER, &mut self.rng);
        // Input that was read ahead cannot make the close a reset, and an error must still be there.
        while self.link.has_input() {
            let got = complete(&self.ctx, call, self.ours.read(Method::Once, call.len));
            self.link.check(call, &got);
            if got.bytes().is_none_or(<[u8]>::is_empty) {
                break;
            }
        }
        if self.is_full {
            self.run.cover("leaving with a full socket");
        }
        self.link.close(|| drop((self.ours, self.ctx)));
    }
}
