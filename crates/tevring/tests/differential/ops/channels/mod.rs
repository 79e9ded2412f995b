//! Operations on pipes, FIFOs, terminals and connected sockets.

mod program;

use fastrand::Rng;
use rustix::io::Errno;
use tevring::{Context, Descriptor, op};

use crate::calls::flight::{Delay, Fate, Flight, finish, meet_fates, run_until};
use crate::calls::plain::part_done;
use crate::calls::reply::{Reply, assert_agree};
use crate::calls::submit::{submit, submit_all, submit_chain};
use crate::calls::{Call, Chain, Op, POOL_BUFFER};
use crate::fixtures::endpoints::Kind;
use crate::fixtures::fds::is_readable;
use crate::fixtures::holding::duplicate;
use crate::fixtures::link::{Link, Peer};
use crate::search::{Family, Run};
use program::{Relief, Step};

/// The peer reads after this many writes, so that a small one never has to wait.
const MOST_UNDRAINED: usize = 5;

pub struct Channels;

impl Family for Channels {
    type Kind = Kind;
    type Step = Step;

    const NAME: &str = "channels";
    const KINDS: &[Kind] = Kind::ALL;
    const PROGRAMS: u64 = 3;

    fn required(kind: Kind) -> Vec<&'static str> {
        let overflows = kind.can_write() && kind != Kind::Udp;
        let situations = [
            ("Close", true),
            ("a chain", true),
            ("a dropped read", kind.can_read()),
            ("a dropped write", kind.can_write()),
            ("a write without room", overflows),
            ("a close under a write", overflows && !kind.has_messages()),
        ];
        let situations = situations.into_iter().filter_map(|(name, arises)| arises.then_some(name));
        Op::all_names().into_iter().chain(situations).collect()
    }

    fn generate(kind: Kind, rng: &mut Rng) -> Vec<Step> {
        program::generate(kind, rng)
    }

    fn play(kind: Kind, run: &Run, program: &[Step]) {
        let ctx = &run.setup.context();
        let (ours, far) = kind.held_pair(ctx, run.variant);
        let link = Link::new(kind, run.variant.holding, duplicate(ctx, &ours), far);
        let rng = Rng::with_seed(0);
        let mut player = Player { run, ctx, ours, link, is_clogged: false, rng };
        run.each(program, |step| player.play(step));
        player.close();
    }
}

struct Player<'a> {
    run: &'a Run<'a>,
    ctx: &'a Context,
    ours: Descriptor,
    link: Link,
    /// Whether every write would wait for ever.
    is_clogged: bool,
    /// For the calls that the player adds.
    rng: Rng,
}

impl Player<'_> {
    fn play(&mut self, step: &Step) {
        if self.link.our_far.ledger.len() > MOST_UNDRAINED {
            self.link.peer(Peer::Drain);
        }
        match *step {
            Step::Peer(action) => self.peer(action),
            Step::Reads(ref calls, before, peer, after) => self.reads(calls, before, peer, after),
            Step::Writes(..) | Step::Chain(..) if self.is_clogged => {}
            Step::Writes(ref calls, delay) => self.writes(calls, delay),
            Step::Overflow(ref calls, delay, relief) => self.overflow(calls, delay, relief),
            Step::Other(call, fate, delay) => {
                let flight = &self.launch(&[(call, fate)], delay)[0];
                self.check(call, flight, &flight.wait(self.ctx, call));
            }
            Step::Chain(chain, fate, delay) => self.chain(chain, fate, delay),
        }
    }

    /// Submits the calls, and has them meet their fates.
    fn launch(&self, calls: &[(Call, Fate)], delay: Delay) -> Vec<Flight> {
        let mut flights = submit_all(self.ctx, &self.ours, calls);
        meet_fates(self.ctx, &mut flights, calls, delay);
        flights
    }

    fn check(&mut self, call: Call, flight: &Flight, got: &Reply) {
        if !flight.obeyed(got) {
            self.link.check(if flight.was_stopped() { part_done(call, got) } else { call }, got);
            self.run.cover(call.op.name());
        }
    }

    /// Makes a call of the player's own, which must not wait.
    fn call(&mut self, op: Op, len: usize) -> Reply {
        let call = Call::new(op, len, &mut self.rng);
        let got = submit(self.ctx, &self.ours, call).wait(self.ctx, call);
        self.link.check(call, &got);
        got
    }

    /// Reads the input, for a step that would treat it differently in the kernel and out of it.
    fn read_unread(&mut self) {
        while self.link.has_unread() {
            self.call(Op::Read, POOL_BUFFER);
        }
    }

    fn peer(&mut self, action: Peer) {
        // These discard their input, or put an error ahead of it.
        if action.closes() && (self.link.kind.has_messages() || self.link.kind.is_terminal()) {
            self.read_unread();
        }
        self.link.peer(action);
    }

    fn reads(&mut self, calls: &[(Call, Fate)], before: Delay, peer: Option<Peer>, after: Delay) {
        // A terminal's waiting read races its hang-up, and gives either 0 or `EIO`.
        let hangs_up = self.link.kind.is_terminal() && peer.is_some_and(Peer::closes);
        let (early, late) =
            if self.link.has_input() || hangs_up { (peer, None) } else { (None, peer) };
        early.into_iter().for_each(|action| self.peer(action));
        let mut flights = submit_all(self.ctx, &self.ours, calls);
        before.pass(self.ctx);
        late.into_iter().for_each(|action| self.link.peer(action));
        meet_fates(self.ctx, &mut flights, calls, after);
        for (mut flight, &(call, _)) in flights.into_iter().zip(calls) {
            // A multishot operation may have replied before it was dropped.
            while flight.has_reply() || !flight.is_over() {
                self.next_read(call, &mut flight);
            }
            if flight.was_dropped() {
                self.link.dropped_reads.push(call);
                self.run.cover("a dropped read");
            }
        }
    }

    fn next_read(&mut self, call: Call, flight: &mut Flight) {
        let waits = || !self.link.has_input() && self.link.try_read(call).is_none();
        if !flight.has_reply() && !flight.was_stopped() && waits() {
            flight.meet(Fate::Cancel);
        }
        self.check(call, flight, &flight.wait(self.ctx, call));
    }

    fn writes(&mut self, calls: &[(Call, Fate)], delay: Delay) {
        let may_drop = self.link.can_account_for_dropped_write();
        let allowed = |&(call, fate): &(Call, Fate)| {
            let follows_error = self.link.peer_has_closed && calls.len() > 1;
            (call, if may_drop && !follows_error { fate } else { fate.reported() })
        };
        let calls: Vec<_> = calls.iter().map(allowed).collect();
        let flights = self.launch(&calls, delay);
        for (flight, &(call, _)) in flights.iter().zip(&calls) {
            if flight.was_dropped() {
                self.link.our_far.ledger.dropped(call.bytes());
            } else {
                self.check(call, flight, &flight.wait(self.ctx, call));
            }
        }
        if flights.iter().any(Flight::was_dropped) && !self.link.peer_has_closed {
            self.run.cover("a dropped write");
            // Once this has arrived, so has all that ever will of the dropped writes.
            self.call(Op::Write, 16);
        }
    }

    fn overflow(&mut self, calls: &[Call], delay: Delay, relief: Relief) {
        // UDP discards what has no room, and a datagram socket's shutdown does not show.
        if self.link.kind == Kind::Udp
            || !self.link.takes_writes()
            || self.call(Op::Write, 1).is_failure()
        {
            return;
        }
        self.link.peer(Peer::Drain);
        let Relief::Drain(fate) = relief else { return self.close_under(calls[0], delay, relief) };
        let mut calls: Vec<_> = calls.iter().map(|&call| (call, fate)).collect();
        calls.push((Call::new(Op::Write, 16, &mut self.rng), Fate::Finish));
        let flights = self.launch(&calls, delay);
        let far = &mut self.link.our_far;
        for (flight, &(call, _)) in flights.iter().zip(&calls) {
            if flight.was_dropped() {
                far.ledger.dropped(call.bytes());
                continue;
            }
            run_until(self.ctx, call, || {
                far.receive();
                flight.has_reply().then_some(())
            });
            let got = flight.wait(self.ctx, call);
            if !flight.obeyed(&got) {
                let done = if flight.was_stopped() { part_done(call, &got) } else { call };
                assert_agree(call, &got, &Reply::Count(done.len));
                far.ledger.written(done.bytes());
            }
        }
        self.link.peer(Peer::Drain);
        self.run.cover("a write without room");
    }

    /// The peer closes while a write waits for room. The calls that follow must report that.
    fn close_under(&mut self, call: Call, delay: Delay, relief: Relief) {
        if self.link.kind.is_terminal() {
            self.read_unread();
        }
        let mut flight = submit(self.ctx, &self.ours, call);
        let begun = || is_readable(self.link.our_far.fd()).then_some(());
        run_until(self.ctx, "the write to begin", begun);
        delay.pass(self.ctx);
        self.link.fill_twin();
        self.link.peer(Peer::Close);
        if let Relief::PeerClosesThenDrop(delay) = relief {
            delay.pass(self.ctx);
            flight.meet(Fate::Drop);
        }
        // A master waits for its slave to be opened again.
        self.is_clogged = self.link.kind == Kind::PtyMaster;
        if self.is_clogged {
            delay.pass(self.ctx);
            flight.meet(Fate::Cancel);
        }
        if !flight.was_dropped() {
            let got = flight.wait(self.ctx, call);
            assert!(
                part_done(call, &got).len < call.len,
                "{call:?} gave {got:?}, not a short count"
            );
            self.run.cover("a close under a write");
        }
    }

    fn chain(&mut self, chain: Chain, fate: Fate, delay: Delay) {
        if self.link.kind.can_read() && (chain.first.op.reads() || chain.next.op.reads()) {
            self.link.peer(Peer::write(self.link.kind, &mut self.rng));
            if !self.link.has_unread() {
                return;
            }
        }
        let mut flight = submit_chain(self.ctx, &self.ours, chain);
        delay.pass(self.ctx);
        flight.meet(fate);
        let [first, next] = [(); 2].map(|()| flight.wait(self.ctx, chain));
        self.check(chain.first, &flight, &first);
        if chain.goes_on_after(&first) {
            self.check(chain.next, &flight, &next);
            self.run.cover("a chain");
        } else if !flight.obeyed(&next) {
            assert_agree("the link after a failure", &next, &Reply::Failed(Errno::CANCELED));
        }
    }

    fn close(mut self) {
        self.read_unread();
        // An error that no step has asked for must still be there.
        if self.link.has_input() {
            self.call(Op::Read, POOL_BUFFER);
        }
        let read = Call::new(Op::Read, 1, &mut self.rng);
        let waits = !self.link.has_input() && self.link.try_read(read).is_none();
        let waiting = waits.then(|| submit(self.ctx, &self.ours, read));
        self.ctx.step().unwrap();
        self.link.close(|| finish(self.ctx, op::Close::new(&self.ours)).unwrap());
        if let Some(flight) = waiting {
            assert_agree(
                "a read under Close",
                &flight.wait(self.ctx, read),
                &Reply::Failed(Errno::CANCELED),
            );
        }
        self.run.cover("Close");
    }
}
