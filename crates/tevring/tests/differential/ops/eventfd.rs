//! Operations on an eventfd, whose reads and writes are sums rather than bytes.

use std::os::fd::OwnedFd;

use fastrand::Rng;
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Errno, write};
use tevring::{Context, Descriptor, op};

use crate::calls::flight::{Delay, Fate, finish};
use crate::calls::plain::expected;
use crate::calls::reply::{Reply, assert_agree};
use crate::calls::submit::submit_all;
use crate::calls::{Call, Op, pick};
use crate::fixtures::fds::is_readable;
use crate::fixtures::holding::{Holding, Variant};
use crate::search::{Family, Run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Counter,
    Semaphore,
}

/// A call, and what another holder adds while it is under way.
#[derive(Clone, Debug)]
pub struct Step(Call, Fate, Delay, Option<u64>, Delay);

pub struct Eventfds;

impl Family for Eventfds {
    type Kind = Kind;
    type Step = Step;

    const NAME: &str = "eventfd";
    const KINDS: &[Kind] = &[Kind::Counter, Kind::Semaphore];
    const PROGRAMS: u64 = 2;

    /// No operation makes a direct one.
    fn variants(_: Kind) -> Vec<Variant> {
        Variant::of(&[Holding::Ordinary, Holding::Registered])
    }

    fn required(_: Kind) -> Vec<&'static str> {
        [Op::all_names(), vec!["Close", "a dropped read", "an offset"]].concat()
    }

    fn generate(_: Kind, rng: &mut Rng) -> Vec<Step> {
        let mut ops = Op::all(rng);
        ops.extend([Op::Read, Op::Read, Op::ReadVectored, Op::Write].repeat(4));
        rng.shuffle(&mut ops);
        let step = |op: Op| {
            // A longer write goes on with its rest, which the kernel's does not.
            let lens = if op.writes() { [4, 8, 8, 8, 8] } else { [4, 8, 8, 16, 64] };
            let call = Call::new(op, pick(rng, &lens), rng);
            let call = if rng.u8(..5) == 0 { call.at(0) } else { call };
            let fate = Fate::any(rng);
            let fate =
                if matches!(op, Op::Read | Op::ReadVectored) { fate } else { fate.reported() };
            Step(call, fate, Delay::any(rng), rng.bool().then(|| rng.u64(1..4)), Delay::any(rng))
        };
        ops.into_iter().map(step).collect()
    }

    fn play(kind: Kind, run: &Run, program: &[Step]) {
        let flags =
            if kind == Kind::Semaphore { EventfdFlags::SEMAPHORE } else { EventfdFlags::empty() };
        let [other, twin] =
            [flags, flags | EventfdFlags::NONBLOCK].map(|flags| eventfd(0, flags).unwrap());
        let ctx = &run.setup.context();
        let ours = run.variant.adopt(ctx, other.try_clone().unwrap());
        let player = Player { run, ctx, ours, other, twin };
        run.each(program, |step| player.play(step));
        assert_agree("the count", &count(&player.other), &count(&player.twin));
        finish(ctx, op::Close::new(&player.ours)).unwrap();
        run.cover("Close");
    }
}

fn count(fd: &OwnedFd) -> String {
    let path = format!("/proc/self/fdinfo/{}", std::os::fd::AsRawFd::as_raw_fd(fd));
    let info = std::fs::read_to_string(path).unwrap();
    info.lines().find(|line| line.starts_with("eventfd-count")).unwrap().into()
}

struct Player<'a> {
    run: &'a Run<'a>,
    ctx: &'a Context,
    ours: Descriptor,
    other: OwnedFd,
    twin: OwnedFd,
}

impl Player<'_> {
    fn play(&self, &Step(call, fate, before, added, after): &Step) {
        // A sum must not depend on who wins a race, so only a read that waits sees the addition come.
        let is_late = call.op.reads() && !is_readable(&self.twin);
        self.add(added.filter(|_| !is_late));
        let mut flight = submit_all(self.ctx, &self.ours, &[(call, fate)]).remove(0);
        before.pass(self.ctx);
        self.add(added.filter(|_| is_late));
        after.pass(self.ctx);
        flight.meet(fate);
        if flight.was_dropped() {
            self.run.cover("a dropped read");
            let read = Call::new(Op::Read, 8, &mut Rng::with_seed(0));
            return self.play(&Step(read, Fate::Finish, before, None, after));
        }
        let twin = || expected(call, &self.twin, self.run.variant.holding);
        let (got, twin) = if flight.was_stopped() {
            let got = flight.wait(self.ctx, call);
            if flight.obeyed(&got) {
                return;
            }
            (got, twin())
        } else {
            let mut twin = twin();
            if twin == Reply::Failed(Errno::AGAIN) {
                flight.meet(Fate::Cancel);
                twin = Reply::Failed(Errno::CANCELED);
            }
            (flight.wait(self.ctx, call), twin)
        };
        assert_agree(call, &got, &twin);
        self.run.cover(if call.at.is_some() { "an offset" } else { call.op.name() });
    }

    fn add(&self, value: Option<u64>) {
        let Some(bytes) = value.map(u64::to_ne_bytes) else { return };
        if write(&self.twin, &bytes).is_ok() {
            write(&self.other, &bytes).unwrap();
        }
    }
}
