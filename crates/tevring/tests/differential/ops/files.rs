//! Operations on regular files.

use std::fs::File;

use fastrand::Rng;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use tevring::{Context, Descriptor, op};

use crate::calls::flight::{Delay, Fate, Flight, finish, meet_fates};
use crate::calls::plain::{expected, part_done};
use crate::calls::reply::{Reply, assert_agree};
use crate::calls::submit::{examined, submit, submit_all, submit_chain};
use crate::calls::{Call, Chain, Op, pick};
use crate::fixtures::data::PAGE;
use crate::fixtures::fds::open;
use crate::fixtures::file::{Kind, Lock, Outcome, Twins, position};
use crate::fixtures::holding::{Holding, with_fd};
use crate::search::{Family, Run};

const TRANSFERS: [Op; 4] = [Op::Read, Op::ReadVectored, Op::Write, Op::WriteVectored];

#[derive(Clone, Debug)]
pub enum Step {
    /// Calls that are submitted together, and meet their fates after the delay. If one was dropped,
    /// the follower comes next.
    Calls(Vec<(Call, Fate)>, Delay, Follower),
    Chain(Chain, Fate, Delay, Follower),
    Seek(u64),
    Lock(Lock),
}

/// A call that a dropped write must not land after.
#[derive(Clone, Copy, Debug)]
pub enum Follower {
    SameDescriptor(Call),
    OtherDescriptor(Call),
    TruncateByPath,
    StatxByPath,
}

pub struct Files;

impl Family for Files {
    type Kind = Kind;
    type Step = Step;

    const NAME: &str = "files";
    const KINDS: &[Kind] = Kind::ALL;
    const PROGRAMS: u64 = 2;

    fn required(_: Kind) -> Vec<&'static str> {
        [
            Op::all_names(),
            vec!["Close", "a chain", "a dropped chain", "a dropped read", "a dropped write"],
        ]
        .concat()
    }

    fn generate(kind: Kind, rng: &mut Rng) -> Vec<Step> {
        let singles = Op::all(rng).into_iter().map(Some);
        let mut deck: Vec<_> = singles.chain([None; 20]).collect();
        rng.shuffle(&mut deck);
        deck.into_iter().map(|op| step(kind, op, rng)).collect()
    }

    fn play(kind: Kind, run: &Run, program: &[Step]) {
        let files = Twins::new(kind);
        let ctx = run.setup.context();
        let player = Player {
            run,
            ctx: &ctx,
            files: &files,
            ours: run.variant.adopt(&ctx, files.ours.open(kind.flags()).into()),
            our_other: ctx.descriptor(files.ours.open(libc::O_RDWR)),
            twin: files.twin.open(kind.flags()),
            twin_other: files.twin.open(libc::O_RDWR),
        };
        // It lasts as long as the open file, so it shows a late release.
        player.play(&Step::Lock(Lock::Flock));
        run.each(program, |step| player.play(step));
        player.close();
        drop(ctx);
        files.assert_same("after its context has gone");
    }
}

fn call(kind: Kind, op: Op, rng: &mut Rng) -> Call {
    let mut call = Call::new(op, kind.size(rng), rng);
    call.aligned |= kind.needs_alignment();
    call
}

fn call_anywhere(kind: Kind, op: Op, rng: &mut Rng) -> Call {
    let call = call(kind, op, rng);
    if rng.bool() { call.at(kind.size(rng) as u64) } else { call }
}

fn step(kind: Kind, single: Option<Op>, rng: &mut Rng) -> Step {
    let follower = follower(kind, rng);
    let calls = match (single, rng.u8(..10)) {
        (Some(op), _) => {
            let fate = if rng.u8(..4) == 0 { Fate::any(rng).reported() } else { Fate::Finish };
            vec![(call_anywhere(kind, op, rng), fate)]
        }
        (None, 0) => return Step::Seek(kind.size(rng) as u64),
        (None, 1) => return Step::Lock(Lock::Posix),
        (None, 2 | 3) => {
            let links =
                [Op::Read, Op::Read, Op::Write, Op::Write, Op::Write, Op::Fdatasync, Op::Statx];
            let [first, next] = [(); 2].map(|()| call_anywhere(kind, pick(rng, &links), rng));
            let [first, next] = [first, next].map(|link| link.with_len(link.len.max(1)));
            let chain = Chain { first, next, always: rng.bool() };
            // A later read may overtake what a dropped chain puts back.
            let reads = first.op.reads() || next.op.reads();
            let fate = if reads { Fate::any(rng).reported() } else { Fate::any(rng) };
            return Step::Chain(chain, fate, Delay::any(rng), follower);
        }
        // A call with an offset has no order among others, so it goes alone.
        (None, 4 | 5) => {
            let fate = pick(rng, &[Fate::Drop, Fate::Drop, Fate::PauseAndDrop]);
            vec![(call_anywhere(kind, pick(rng, &TRANSFERS), rng), fate)]
        }
        (None, _) => batch(kind, rng),
    };
    Step::Calls(calls, Delay::any(rng), follower)
}

fn follower(kind: Kind, rng: &mut Rng) -> Follower {
    let followers = [Op::Read, Op::Write, Op::Write, Op::Fallocate(libc::FALLOC_FL_ZERO_RANGE)];
    let next = call_anywhere(kind, pick(rng, &followers), rng);
    match rng.u8(..6) {
        0 => Follower::TruncateByPath,
        1 => Follower::StatxByPath,
        2 | 3 => Follower::OtherDescriptor(next.at(kind.size(rng) as u64)),
        _ => Follower::SameDescriptor(next),
    }
}

/// Calls at the position. At most one write is dropped, to bound the search for its prefix.
fn batch(kind: Kind, rng: &mut Rng) -> Vec<(Call, Fate)> {
    let mut drops_a_write = false;
    let count = rng.usize(2..5);
    let next = || {
        let (call, fate) = (call(kind, pick(rng, &TRANSFERS), rng), Fate::any(rng));
        let is_second =
            call.op.writes() && fate.drops() && std::mem::replace(&mut drops_a_write, true);
        (call, if is_second { fate.reported() } else { fate })
    };
    std::iter::repeat_with(next).take(count).collect()
}

fn size(link: Call) -> usize {
    if link.op.writes() { link.len } else { 0 }
}

/// What the twin has to do for one call of ours.
enum Effect {
    Reported(Call),
    DroppedWrite(Call),
    DroppedChain(Chain),
    Follower(Follower),
}

#[derive(Default)]
struct Record {
    effects: Vec<Effect>,
    replies: Vec<Reply>,
    dropped_lens: Vec<usize>,
}

struct Player<'a> {
    run: &'a Run<'a>,
    ctx: &'a Context,
    files: &'a Twins,
    ours: Descriptor,
    our_other: Descriptor,
    twin: File,
    twin_other: File,
}

impl Player<'_> {
    fn play(&self, step: &Step) {
        self.files.prepare_step();
        let mut record = Record::default();
        match *step {
            Step::Calls(ref calls, delay, follower) => {
                self.calls(calls, delay, follower, &mut record)
            }
            Step::Chain(chain, fate, delay, follower) => {
                self.chain(chain, fate, delay, follower, &mut record)
            }
            Step::Seek(offset) => {
                with_fd(self.ctx, &self.ours, |fd| seek(fd, SeekFrom::Start(offset)).unwrap());
                seek(&self.twin, SeekFrom::Start(offset)).unwrap();
            }
            // It would go with the duplicate that takes it.
            Step::Lock(Lock::Posix) if self.ours.is_direct() => {}
            Step::Lock(lock) => {
                with_fd(self.ctx, &self.ours, |fd| lock.take(fd));
                lock.take(&self.twin);
            }
        }
        let position = with_fd(self.ctx, &self.ours, |fd| position(fd));
        let got = Outcome { replies: record.replies, position, state: self.files.ours.state() };
        self.files.assert_explained(&got, &self.twin, &record.dropped_lens, |prefix| {
            record.effects.iter().filter_map(|effect| self.replay(effect, prefix)).collect()
        });
    }

    fn calls(&self, calls: &[(Call, Fate)], delay: Delay, follower: Follower, record: &mut Record) {
        let mut flights = submit_all(self.ctx, &self.ours, calls);
        meet_fates(self.ctx, &mut flights, calls, delay);
        for (flight, &(call, _)) in flights.iter().zip(calls) {
            if !flight.was_dropped() {
                self.note(call, flight, flight.wait(self.ctx, call), record);
            } else if call.op.writes() {
                self.run.cover("a dropped write");
                record.effects.push(Effect::DroppedWrite(call));
                record.dropped_lens = vec![call.len];
            } else {
                self.run.cover("a dropped read");
            }
        }
        if flights.iter().any(Flight::was_dropped) {
            self.after_drop(follower, record);
        }
    }

    fn after_drop(&self, follower: Follower, record: &mut Record) {
        // Only a call at the position has to wait for a dropped read to give the position back.
        let mut read = Call::new(Op::Read, PAGE, &mut Rng::with_seed(0));
        read.aligned = true;
        for follower in [follower, Follower::SameDescriptor(read)] {
            record.replies.push(self.follow(follower));
            record.effects.push(Effect::Follower(follower));
        }
    }

    fn chain(
        &self,
        chain: Chain,
        fate: Fate,
        delay: Delay,
        follower: Follower,
        record: &mut Record,
    ) {
        let mut flight = submit_chain(self.ctx, &self.ours, chain);
        delay.pass(self.ctx);
        flight.meet(fate);
        if flight.was_dropped() {
            self.run.cover("a dropped chain");
            record.effects.push(Effect::DroppedChain(chain));
            record.dropped_lens = vec![size(chain.first), size(chain.next)];
            return self.after_drop(follower, record);
        }
        let [first, next] = [(); 2].map(|()| flight.wait(self.ctx, chain));
        let goes_on = chain.goes_on_after(&first);
        self.note(chain.first, &flight, first, record);
        if goes_on {
            self.run.cover("a chain");
            self.note(chain.next, &flight, next, record);
        } else if !flight.obeyed(&next) {
            assert_agree("the link after a failure", &next, &Reply::Failed(Errno::CANCELED));
        }
    }

    fn note(&self, call: Call, flight: &Flight, reply: Reply, record: &mut Record) {
        if !flight.obeyed(&reply) {
            self.run.cover(call.op.name());
            let done = if flight.was_stopped() { part_done(call, &reply) } else { call };
            record.effects.push(Effect::Reported(done));
            record.replies.push(reply);
        }
    }

    fn follow(&self, follower: Follower) -> Reply {
        let (ctx, path) = (self.ctx, &self.files.ours.path);
        match follower {
            Follower::SameDescriptor(call) => submit(ctx, &self.ours, call).wait(ctx, call),
            Follower::OtherDescriptor(call) => submit(ctx, &self.our_other, call).wait(ctx, call),
            Follower::TruncateByPath => {
                Reply::done(finish(ctx, op::Open::new(path, libc::O_WRONLY | libc::O_TRUNC)))
            }
            Follower::StatxByPath => examined(finish(ctx, op::Statx::path(path))),
        }
    }

    fn replay(&self, effect: &Effect, prefix: usize) -> Option<Reply> {
        let (holding, path) = (self.run.variant.holding, &self.files.twin.path);
        Some(match *effect {
            Effect::DroppedWrite(_) | Effect::DroppedChain(_) if prefix == 0 => return None,
            Effect::DroppedChain(chain) => {
                let part = |link: Call, len| expected(link.with_len(len), &self.twin, holding);
                let first_len = prefix.min(size(chain.first));
                if chain.goes_on_after(&part(chain.first, first_len)) && prefix > first_len {
                    part(chain.next, prefix - first_len);
                }
                return None;
            }
            Effect::DroppedWrite(call) => {
                expected(call.with_len(prefix), &self.twin, holding);
                return None;
            }
            Effect::Reported(call) | Effect::Follower(Follower::SameDescriptor(call)) => {
                if call.op == Op::Install {
                    // Closing what was installed drops POSIX locks.
                    drop(self.twin.try_clone());
                }
                expected(call, &self.twin, holding)
            }
            Effect::Follower(Follower::OtherDescriptor(call)) => {
                expected(call, &self.twin_other, Holding::Ordinary)
            }
            Effect::Follower(Follower::TruncateByPath) => {
                Reply::done(open(path, libc::O_WRONLY | libc::O_TRUNC))
            }
            Effect::Follower(Follower::StatxByPath) => {
                Reply::of(rustix::fs::stat(path), Reply::stat)
            }
        })
    }

    fn close(self) {
        finish(self.ctx, op::Close::new(&self.ours)).unwrap();
        drop(self.twin);
        self.files.assert_same("after Close");
        self.run.cover("Close");
    }
}
