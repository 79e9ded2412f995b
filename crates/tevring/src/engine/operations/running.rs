//! Carrying out plans, and taking in what comes of them.

use rustix::io::Errno;

use super::workers::Job;
use super::{Operations, Record, Stage};
use crate::backend::Poller;
use crate::op::describe::{Describe, Lane, Outcome, Plan, Progress};
use crate::op::env::Env;
use crate::resource::descriptor::Descriptor;
use crate::sys::SysResult;
use crate::sys::ring::{Cqe, OPERATION, Ring, Sqe};

/// Marks the completion of a cancel, rather than of its target.
pub(super) const CANCEL: u64 = 1 << 32;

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

    /// What to make of an `EAGAIN` that came although the descriptor may be ready.
    fn blocking_result(&self) -> SysResult<usize> {
        let source = self.target.as_ref().filter(|_| self.lane == Lane::Input);
        source.map_or(Err(Errno::AGAIN), |fd| fd.0.blocking_result())
    }
}

impl Operations {
    /// Calls one of an operation's methods, and gives a turn for each item that it queued.
    #[inline(always)]
    fn ask<T>(
        &mut self,
        index: u32,
        poller: &mut Poller,
        woken: bool,
        call: impl FnOnce(&mut dyn Describe, &mut Env<'_>) -> T,
    ) -> Option<T> {
        let key = self.records.key_at(index)?;
        let record = &mut self.records[index];
        let mut env = Env {
            // One that is being stopped needs no ring, and must not set one up.
            ring: if record.stop.is_some() {
                poller.pinned_ring()
            } else {
                poller.operation_ring()
            }
            .map(|ring| &*ring),
            hub: &self.hub,
            config: &self.config,
            registry: &mut self.registry,
            key,
            ring_lacks_identity: record.has_identity
                && record.personality == 0
                && record.op.needs_identity(),
            woken,
            shots: 0,
        };
        let answer = call(&mut *record.op, &mut env);
        record.shots += env.shots;
        if record.owner.is_some() {
            (0..env.shots).for_each(|_| self.upcoming.push_back(key));
        }
        Some(answer)
    }

    /// Takes an operation as far as it can go without waiting, starting with `outcome` if it has one.
    pub(super) fn run(
        &mut self,
        index: u32,
        poller: &mut Poller,
        mut outcome: Option<Outcome>,
        mut woken: bool,
    ) {
        loop {
            let was_woken = woken;
            let plan = match outcome.take() {
                Some(outcome) => self.digest(index, poller, outcome),
                None => self.plan(index, poller, std::mem::take(&mut woken)),
            };
            let stopping = self.records[index].stop.is_some();
            let result = match plan {
                Plan::Done => return self.conclude(index, poller),
                Plan::Again if self.change_lane(index) || stopping => continue,
                Plan::Again => return self.records[index].stage = Stage::Behind,
                Plan::Fail(errno) => Err(errno),
                Plan::Ring(request) => {
                    return self.send_to_ring(index, poller, request, Stage::InRing);
                }
                // SAFETY: the operation vouches for its plan, and its descriptor is open.
                Plan::Inline(call, care) => match unsafe { call.make_with(care) } {
                    Err(Errno::AGAIN) if was_woken => self.records[index].blocking_result(),
                    result => result,
                },
                Plan::Wait(_) if stopping => continue,
                Plan::Drain if self.drain(index, poller) => continue,
                Plan::Park | Plan::Drain => return self.records[index].stage = Stage::Parked,
                Plan::Sleep(span) => {
                    self.records[index].stage = Stage::Parked;
                    return self.sleep(index, span);
                }
                Plan::Wait(wait) => match self.await_readiness(index, poller, wait) {
                    Ok(()) => return,
                    Err(errno) => Err(errno),
                },
                Plan::Polled(request) => match self.send_to_polled_ring(index, request) {
                    Ok(()) => return,
                    Err(errno) => Err(errno),
                },
                Plan::Pool(call) => {
                    let record = &self.records[index];
                    let as_requester = record.has_identity && record.op.needs_identity();
                    match record.identity.clone().filter(|_| as_requester) {
                        None if as_requester => Err(Errno::PERM),
                        identity => {
                            self.workers.stage(Job { index, call, identity });
                            return self.take_off(index, Stage::InPool);
                        }
                    }
                }
            };
            outcome = Some(result.into());
        }
    }

    #[inline(always)]
    fn plan(&mut self, index: u32, poller: &mut Poller, woken: bool) -> Plan {
        // A slot's close must be ahead of any request that counts on that slot.
        self.release_remains(poller);
        let record = &self.records[index];
        let is_closer =
            |fd: &Descriptor| fd.0.closer.get().is_some_and(|closer| closer.index() == index);
        let unusable = |fd: &Descriptor| fd.is_closed() && !is_closer(fd);
        if let Some(errno) = record.stop {
            Plan::Fail(errno)
        } else if !record.listed
            || record.target.as_ref().is_some_and(|fd| {
                unusable(fd) || fd.is_direct() && record.op.facts().refuses_direct
            })
            || record.second.as_ref().is_some_and(unusable)
        {
            Plan::Fail(Errno::BADF)
        } else if record.pauses != 0 {
            Plan::Park
        } else {
            self.ask(index, poller, woken, |op, env| op.plan(env)).unwrap_or(Plan::Park)
        }
    }

    #[inline(always)]
    fn digest(&mut self, index: u32, poller: &mut Poller, outcome: Outcome) -> Plan {
        match outcome.result {
            Err(Errno::INTR) => return Plan::Again,
            Err(Errno::AGAIN) => {
                if let Some(wait) = self.records[index].op.blocked_on() {
                    return Plan::Wait(wait);
                }
            }
            _ => {}
        }
        match self.ask(index, poller, false, |op, env| op.absorb(outcome, env)) {
            Some(Progress::Done) => Plan::Done,
            _ => Plan::Again,
        }
    }

    /// Keeps the operation's descriptors from closing, so that their numbers stay theirs.
    #[inline(always)]
    fn take_off(&mut self, index: u32, stage: Stage) {
        let record = &mut self.records[index];
        (record.stage, record.cancel_sent) = (stage, false);
        record.target.iter().chain(&record.second).for_each(|fd| fd.0.take_off());
    }

    #[inline(always)]
    pub(super) fn land(&mut self, index: u32) {
        let record = &mut self.records[index];
        record.stage = Stage::Parked;
        record.target.iter().chain(&record.second).for_each(|fd| fd.0.land());
    }

    #[inline(always)]
    pub(super) fn send_to_ring(
        &mut self,
        index: u32,
        poller: &mut Poller,
        request: Sqe,
        stage: Stage,
    ) {
        let record = &mut self.records[index];
        let request = Sqe {
            user_data: OPERATION | u64::from(index),
            personality: record.personality,
            ..request
        };
        // SAFETY: the operation vouches for its plan, and we keep it until its last completion.
        unsafe { poller.queue_operation(request) };
        record.requests += 1;
        self.take_off(index, stage);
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
        self.take_off(index, Stage::InPolledRing);
        Ok(())
    }

    /// Takes in whatever the rings and the pool have finished.
    #[inline(always)]
    pub(super) fn gather(&mut self, poller: &mut Poller) -> crate::Result<()> {
        while let Some(cqe) = poller.next_completion() {
            self.ring_completed(cqe, poller);
        }
        while let Some((index, result)) = self.workers.next_result() {
            self.land(index);
            self.run(index, poller, Some(result.into()), false);
        }
        if self.polled_in_flight > 0 { self.gather_polled(poller) } else { Ok(()) }
    }

    fn gather_polled(&mut self, poller: &mut Poller) -> crate::Result<()> {
        self.polled_ring.as_mut().map_or(Ok(()), |ring| ring.enter(0))?;
        while let Some(cqe) = self.polled_ring.as_mut().and_then(Ring::next_completion) {
            self.polled_in_flight -= 1;
            self.land(cqe.user_data as u32);
            self.run(cqe.user_data as u32, poller, Some(cqe.outcome().into()), false);
        }
        Ok(())
    }

    #[inline(always)]
    fn ring_completed(&mut self, cqe: Cqe, poller: &mut Poller) {
        let (index, result) = (cqe.user_data as u32, cqe.outcome());
        if cqe.user_data & CANCEL != 0 {
            return self.cancel_completed(index, result);
        }
        let record = &mut self.records[index];
        // The kernel may end a multishot request on any completion, even a good one.
        let more = cqe.flags & Cqe::MORE != 0;
        if !more {
            record.requests -= 1;
            poller.operation_left_ring();
        }
        if cqe.flags & Cqe::NOTIFICATION != 0 {
            if record.stage == Stage::Lingering && record.requests == 0 {
                self.conclude(index, poller);
            }
            return;
        }
        let result = if result == Err(Errno::AGAIN) { record.blocking_result() } else { result };
        let outcome = Outcome { result, flags: cqe.flags };
        if more && record.op.facts().multishot {
            if self.ask(index, poller, false, |op, env| op.absorb(outcome, env))
                != Some(Progress::Again)
            {
                self.interrupt(index, poller);
            }
            return;
        }
        // A worker that is told to stop gives the kernel's own "restart" codes, which start at 512.
        let taken_back = (result == Err(Errno::CANCELED) || cqe.result <= -512)
            && (record.cancel_sent || self.config.moves_between_threads && record.was_orphaned());
        let was_waiting = record.stage == Stage::RingWait;
        self.land(index);
        let has_outcome = !(taken_back || was_waiting && result.is_ok());
        self.run(index, poller, has_outcome.then_some(outcome), was_waiting);
    }
}
