//! Carrying out plans, and taking in what comes of them.

use rustix::io::Errno;

use super::workers::Job;
use super::{Operations, Record, Stage};
use crate::arena::Key;
use crate::backend::Poller;
use crate::engine::warming;
use crate::op::Fallback;
use crate::op::describe::{Lane, Outcome, Plan, Progress, Wait};
use crate::op::env::Env;
use crate::op::open::SHORTEST_PAUSE;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::SysResult;
use crate::sys::ring::{Cqe, OPERATION, Ring, Sqe};

/// Marks the completion of a cancel, rather than of its target.
pub(super) const CANCEL: u64 = 1 << 32;

/// Marks the completion of a no-op that is linked behind a request.
///
/// A worker of the kernel's posts its result before it lets go of the file. So a close that follows
/// may not be the last, and the file's locks and `ETXTBSY` outlive it. What is linked behind the
/// request starts only when the file has been let go of.
pub(super) const BARRIER: u64 = 1 << 36;

/// How many unasked cancels a file is allowed, before we take `ECANCELED` to be its own answer.
const MOST_ORPHANINGS: u8 = 8;

impl Record {
    /// Whether to put an unasked cancel down to the exit of the thread that submitted the request.
    #[cold]
    fn was_orphaned(&mut self) -> bool {
        self.orphanings = self.orphanings.saturating_add(1);
        self.orphanings <= MOST_ORPHANINGS
            || self.target.as_ref().is_some_and(|fd| fd.0.kind().is_socket())
    }

    /// Whether its descriptor has no number, so that only the ring can use it.
    fn is_on_a_slot(&self) -> bool {
        self.target.as_ref().is_some_and(|fd| fd.0.notes().slot.get().is_some() && fd.0.raw() < 0)
    }

    /// Whether the ring may give its request, and so its file, to a worker.
    #[inline(always)]
    fn may_lend_file_to_worker(&self) -> bool {
        let Some(fd) = &self.target else { return false };
        match self.facts.fallback {
            Fallback::Readiness => false,
            _ if self.facts.refuses_direct || self.facts.unstoppable => false,
            Fallback::ReadinessOrPool => fd.0.kind() == Kind::File,
            Fallback::Pool | Fallback::Inline => true,
        }
    }

    /// What to make of an `ECANCELED` that nobody asked for, which is how the kernel says that it
    /// could not start a worker.
    #[cold]
    fn without_worker(&self) -> Errno {
        // A timerfd gives this answer itself, and a close knows what to make of it.
        let is_own_answer = self.facts.unstoppable
            || self.target.as_ref().is_some_and(|fd| fd.0.kind() == Kind::Anonymous);
        if is_own_answer { Errno::CANCELED } else { Errno::NOMEM }
    }

    /// What to make of an `EAGAIN` that came although the descriptor may be ready.
    fn blocking_result(&self) -> SysResult<usize> {
        let source = self.target.as_ref().filter(|_| self.seats[0].lane == Lane::Input);
        source.map_or(Err(Errno::AGAIN), |fd| fd.0.blocking_result())
    }

    /// The step that it must take whatever it would plan, if there is one.
    #[inline(always)]
    fn forced_step(&self, index: u32) -> Option<Plan> {
        let is_closer =
            |fd: &Descriptor| fd.0.closer.get().is_some_and(|closer| closer.index() == index);
        let unusable = |fd: &Descriptor| fd.is_closed() && !is_closer(fd);
        if let Some(errno) = self.stop {
            Some(Plan::Fail(errno))
        } else if !self.listed
            || self
                .target
                .as_ref()
                .is_some_and(|fd| unusable(fd) || fd.is_direct() && self.facts.refuses_direct)
            || self.second.as_ref().is_some_and(unusable)
        {
            Some(Plan::Fail(Errno::BADF))
        } else {
            (self.pauses != 0).then_some(Plan::Park)
        }
    }

    /// Keeps the operation's descriptors from closing, so that their numbers stay theirs.
    #[inline(always)]
    fn take_off(&mut self, stage: Stage) {
        (self.stage, self.cancel_sent) = (stage, false);
        self.target.iter().for_each(|fd| fd.0.take_off());
        self.second.iter().for_each(|fd| fd.0.take_off());
    }

    #[inline(always)]
    pub(super) fn land(&mut self) {
        self.stage = Stage::Parked;
        self.target.iter().for_each(|fd| fd.0.land());
        self.second.iter().for_each(|fd| fd.0.land());
    }

    #[inline(always)]
    pub(super) fn send_to_ring(
        &mut self,
        index: u32,
        poller: &mut Poller,
        request: &mut Sqe,
        stage: Stage,
    ) {
        request.user_data = OPERATION | u64::from(index);
        // Some opcodes refuse one, and a chain has it for all its links.
        if self.personality != 0 && self.op.needs_identity() {
            request.personality = self.personality;
        }
        let has_barrier = stage == Stage::InRing && self.may_lend_file_to_worker();
        if has_barrier {
            request.flags |= Sqe::HARD_LINK;
        }
        // SAFETY: the operation vouches for its plan, and we keep it until its last completion.
        unsafe { poller.queue_operation(request) };
        self.requests += 1;
        if has_barrier {
            // SAFETY: a no-op points to no memory.
            unsafe { poller.queue_operation(&Sqe::nop(request.user_data | BARRIER)) };
            (self.requests, self.has_barrier) = (self.requests + 1, true);
        }
        self.take_off(stage);
    }
}

impl Operations {
    /// Calls one of an operation's methods, and gives a turn for each item that it queued.
    #[inline(always)]
    fn ask<T>(
        &mut self,
        key: Key,
        poller: &mut Poller,
        call: impl FnOnce(&mut Record, &mut Env<'_>) -> T,
    ) -> (T, &mut Record) {
        let record = &mut self.records[key.index()];
        // One that is being stopped needs no ring, and must not set one up.
        let ring =
            if record.stop.is_some() { poller.pinned_ring() } else { poller.operation_ring() };
        let mut env = Env {
            ring: ring.map(|ring| &*ring),
            hub: &self.hub,
            config: &self.config,
            registry: &mut self.registry,
            key,
            bypasses_ring: record.has_identity
                && record.personality == 0
                && record.op.needs_identity(),
            woken: false,
            shots: 0,
        };
        let answer = call(record, &mut env);
        if env.shots > 0 {
            record.shots += env.shots;
            if record.owner.is_some() {
                (0..env.shots).for_each(|_| self.upcoming.push_back(key));
            }
        }
        (answer, record)
    }

    /// Takes an operation as far as it can go without waiting, starting with `outcome` if it has one.
    #[inline(never)]
    pub(super) fn run(
        &mut self,
        index: u32,
        poller: &mut Poller,
        outcome: Option<Outcome>,
        woken: bool,
    ) {
        let Some(key) = self.records.key_at(index) else { return };
        match outcome {
            Some(outcome) => self.go_on(key, poller, outcome),
            None => self.start(key, poller, woken),
        }
    }

    /// Plans an operation's next step. The usual one, a request for the ring, takes the short way.
    #[inline(always)]
    pub(super) fn start(&mut self, key: Key, poller: &mut Poller, woken: bool) {
        match self.plan(key, poller, woken) {
            (Plan::Ring(ref mut request), record) => {
                record.send_to_ring(key.index(), poller, request, Stage::InRing)
            }
            (plan, _) => self.follow(key, poller, plan, woken),
        }
    }

    /// Takes in what came of a step, which is usually the last.
    #[inline(always)]
    fn go_on(&mut self, key: Key, poller: &mut Poller, outcome: Outcome) {
        match self.digest(key, poller, outcome) {
            Plan::Done => self.conclude(key, poller),
            plan => self.follow(key, poller, plan, false),
        }
    }

    /// Carries out `plan` and those that follow it, until the operation has to wait or is done.
    #[inline(never)]
    fn follow(&mut self, key: Key, poller: &mut Poller, mut plan: Plan, mut woken: bool) {
        let index = key.index();
        loop {
            let was_woken = std::mem::take(&mut woken);
            let stopping = self.records[index].stop.is_some();
            let result = match plan {
                Plan::Done => return self.conclude(key, poller),
                Plan::Again if self.change_lane(index) || stopping => None,
                Plan::Again => return self.records[index].stage = Stage::Behind,
                Plan::Fail(errno) => {
                    self.records[index].op.common_mut().was_stopped = stopping;
                    Some(Err(errno))
                }
                Plan::Ring(ref mut request) => {
                    return self.records[index].send_to_ring(index, poller, request, Stage::InRing);
                }
                Plan::RingUntilShut(ref mut request) => {
                    // Without the watch it merely fails to end by itself.
                    let _ = self.await_readiness(key, poller, Wait::SHUT);
                    return self.records[index].send_to_ring(index, poller, request, Stage::InRing);
                }
                // SAFETY: the operation vouches for its plan, and its descriptor is open.
                Plan::Inline(call, care) => Some(match unsafe { call.make_with(care) } {
                    Err(Errno::AGAIN) if was_woken => self.records[index].blocking_result(),
                    result => result,
                }),
                Plan::Wait(_) | Plan::WaitAtMost(..) | Plan::Sleep(_) if stopping => None,
                Plan::Drain if self.drain(index, poller) => None,
                Plan::Park | Plan::Drain => return self.records[index].stage = Stage::Parked,
                Plan::Sleep(span) => {
                    self.records[index].stage = Stage::Parked;
                    return self.sleep(index, span);
                }
                Plan::Wait(wait) => match self.await_readiness(key, poller, wait) {
                    Ok(()) => return,
                    Err(errno) => Some(Err(errno)),
                },
                Plan::WaitAtMost(wait, span) => {
                    if self.await_readiness(key, poller, wait).is_err() {
                        self.records[index].stage = Stage::Parked;
                    }
                    return self.sleep(index, span);
                }
                Plan::Polled(request) => match self.send_to_polled_ring(index, request) {
                    Ok(()) => return,
                    Err(errno) => Some(Err(errno)),
                },
                Plan::Pool(call) | Plan::PoolUntilReader(call) => {
                    let record = &mut self.records[index];
                    let pause = matches!(plan, Plan::PoolUntilReader(_)).then_some(SHORTEST_PAUSE);
                    let as_requester = record.has_identity && record.op.needs_identity();
                    match record.identity.clone().filter(|_| as_requester) {
                        identity
                            if as_requester && (identity.is_none() || record.is_on_a_slot()) =>
                        {
                            Some(Err(record.identity_failure))
                        }
                        identity => {
                            let must_run = record.facts.unstoppable;
                            self.workers.stage(Job { index, call, identity, must_run, pause });
                            return record.take_off(Stage::InPool);
                        }
                    }
                }
            };
            plan = match result {
                Some(result) => self.digest(key, poller, result.into()),
                None => self.plan(key, poller, false).0,
            };
        }
    }

    #[inline(always)]
    fn plan(&mut self, key: Key, poller: &mut Poller, woken: bool) -> (Plan, &mut Record) {
        // A slot's close must be ahead of any request that counts on that slot.
        self.release_remains(poller);
        let record = &mut self.records[key.index()];
        record.facts = record.op.facts();
        if let Some(plan) = record.forced_step(key.index()).or_else(|| self.await_abandoned(key)) {
            return (plan, &mut self.records[key.index()]);
        }
        self.ask(key, poller, |record, env| {
            env.woken = woken;
            record.op.plan(env)
        })
    }

    #[inline(always)]
    fn digest(&mut self, key: Key, poller: &mut Poller, outcome: Outcome) -> Plan {
        match outcome.result {
            Err(Errno::INTR) if !self.records[key.index()].facts.unstoppable => {
                return Plan::Again;
            }
            Err(Errno::AGAIN) => {
                let record = &mut self.records[key.index()];
                if let Some(wait) = record.op.blocked_on() {
                    return record.plan_wait(wait);
                }
            }
            _ => {}
        }
        let absorb = |record: &mut Record, env: &mut Env<'_>| {
            record.blockings = 0;
            record.op.absorb(outcome, env)
        };
        match self.ask(key, poller, absorb).0 {
            Progress::Done => Plan::Done,
            _ => Plan::Again,
        }
    }

    /// A polling ring can do nothing else, not even wait, so it is a second one.
    fn send_to_polled_ring(&mut self, index: u32, request: Sqe) -> SysResult<()> {
        let ring = match &mut self.polled_ring {
            Some(ring) => ring,
            none => none.insert(Ring::polling(&self.config).map_err(|error| error.errno())?),
        };
        // SAFETY: as in `send_to_ring`.
        unsafe { ring.queue(Sqe { user_data: index.into(), ..request }) };
        self.polled_in_flight += 1;
        self.records[index].take_off(Stage::InPolledRing);
        Ok(())
    }

    /// Takes in whatever the rings and the pool have finished.
    #[inline(always)]
    pub(super) fn gather(&mut self, poller: &mut Poller) -> crate::Result<()> {
        if let Some(completions) = poller.completions().filter(|all| all.len() >= warming::FEWEST) {
            self.warm(completions.iter().take(warming::MOST).map(|cqe| cqe.user_data as u32));
        }
        while let Some(cqe) = poller.next_completion() {
            self.ring_completed(cqe, poller);
        }
        while let Some((index, result)) = self.workers.next_result() {
            self.records[index].land();
            self.run(index, poller, Some(result.into()), false);
        }
        if self.polled_in_flight > 0 { self.gather_polled(poller) } else { Ok(()) }
    }

    fn gather_polled(&mut self, poller: &mut Poller) -> crate::Result<()> {
        self.polled_ring.as_mut().map_or(Ok(()), |ring| ring.enter(0))?;
        while let Some(cqe) = self.polled_ring.as_mut().and_then(Ring::next_completion) {
            self.polled_in_flight -= 1;
            self.records[cqe.user_data as u32].land();
            self.run(cqe.user_data as u32, poller, Some(cqe.outcome().into()), false);
        }
        Ok(())
    }

    #[inline(always)]
    fn ring_completed(&mut self, mut cqe: Cqe, poller: &mut Poller) {
        let index = cqe.user_data as u32;
        if cqe.user_data & CANCEL != 0 {
            return self.cancel_completed(index, cqe.outcome());
        }
        let Some((key, record)) = self.records.entry_at(index) else { return };
        // The kernel may end a multishot request on any completion, even a good one.
        let more = cqe.flags & Cqe::MORE != 0;
        if !more {
            record.requests -= 1;
            poller.operation_left_ring();
        }
        if record.has_barrier {
            if cqe.user_data & BARRIER == 0 {
                record.held_result = cqe.result;
            }
            if record.requests > 0 {
                return;
            }
            (cqe.result, cqe.flags, record.has_barrier) = (record.held_result, 0, false);
        }
        let result = cqe.outcome();
        if cqe.flags & Cqe::NOTIFICATION != 0 {
            if record.stage == Stage::Lingering && record.requests == 0 {
                self.conclude(key, poller);
            }
            return;
        }
        let result = if result == Err(Errno::AGAIN) { record.blocking_result() } else { result };
        let outcome = Outcome { result, flags: cqe.flags };
        if more && record.facts.multishot {
            if self.ask(key, poller, |record, env| record.op.absorb(outcome, env)).0
                != Progress::Again
            {
                self.interrupt(index, poller);
            }
            return;
        }
        // A worker that is told to stop gives the kernel's own "restart" codes, which start at 512.
        let taken_back = (result == Err(Errno::CANCELED) || cqe.result <= -512)
            && !record.facts.unstoppable
            && (record.cancel_sent || self.config.moves_between_threads && record.was_orphaned());
        let was_waiting = record.stage == Stage::RingWait;
        record.land();
        if taken_back || was_waiting && result.is_ok() {
            self.run(index, poller, None, was_waiting);
        } else if result == Err(Errno::CANCELED) {
            let outcome = Err(record.without_worker()).into();
            record.orphanings = 0;
            self.run(index, poller, Some(outcome), false);
        } else {
            record.orphanings = 0;
            self.go_on(key, poller, outcome);
        }
    }
}
