//! Asking operations for their plans, and carrying those out.

use rustix::io::Errno;

use crate::backend::Poller;
use crate::clock::Nanos;
use crate::engine::event::Payload;
use crate::engine::state::Core;
use crate::interest::Interest;
use crate::op::Fallback;
use crate::op::env::Env;
use crate::op::op_impl::OpImpl;
use crate::op::plan::{OpQueue, Outcome, Plan, Progress, Wait};
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::SysResult;
use crate::sys::ring::{OPERATION, Ring, Sqe};
use crate::table::{Record, Request, Stage};

/// Marks the completion of a no-op that is linked behind a request.
///
/// A worker of the kernel's posts its result before it lets go of the file. So a close that follows
/// may not be the last, and the file's locks and `ETXTBSY` outlive it. What is linked behind the
/// request starts only when the file has been let go of.
pub(super) const BARRIER: u64 = 1 << 36;

impl Record {
    /// Whether the ring may give its request, and so its file, to a worker.
    #[inline(always)]
    fn may_lend_file_to_worker(&self, request: &Sqe) -> bool {
        let Some(fd) = &self.target else { return false };
        match self.facts.fallback {
            Fallback::Readiness => false,
            _ if self.facts.refuses_direct || self.facts.unstoppable => false,
            Fallback::ReadinessOrPool => {
                fd.0.kind() == Kind::File && request.op_flags != libc::RWF_NOWAIT as u32
            }
            Fallback::Pool | Fallback::Inline => true,
        }
    }

    /// Has an outer loop woken by what its request in the ring may be polling for.
    #[inline(never)]
    pub(in crate::engine) fn wake_outer_loop(&self, poller: &mut Poller) {
        let may_poll = |fd: &Descriptor| match self.facts.fallback {
            _ if self.stage == Stage::RingWait => true,
            Fallback::Readiness => true,
            Fallback::ReadinessOrPool => !self.facts.unstoppable && fd.0.kind() != Kind::File,
            Fallback::Pool | Fallback::Inline => false,
        };
        let of_target = match self.queues[0] {
            OpQueue::Input => Interest::READ,
            OpQueue::Output => Interest::WRITE,
            OpQueue::Free => Interest::READ | Interest::WRITE,
        };
        for (fd, interest) in [(&self.target, of_target), (&self.second, Interest::READ)] {
            if let Some(fd) = fd.as_ref().filter(|fd| fd.0.raw() >= 0 && may_poll(fd))
                && let Some(set) = poller.wake_set()
            {
                set.add(fd.0.raw(), &fd.0.in_wake_set, interest);
            }
        }
    }

    /// The step that it must take whatever it would plan, if there is one.
    #[inline(always)]
    fn forced_step(&self, index: u32) -> Option<Plan> {
        let is_closer =
            |fd: &Descriptor| fd.0.closer.get().is_some_and(|closer| closer.index == index);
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
    pub(super) fn begin_io(&mut self, stage: Stage) {
        (self.stage, self.cancel_sent) = (stage, false);
        self.target.iter().for_each(|fd| fd.0.begin_io());
        self.second.iter().for_each(|fd| fd.0.begin_io());
    }

    #[inline(always)]
    pub(super) fn end_io(&mut self) {
        self.stage = Stage::Parked;
        self.target.iter().for_each(|fd| fd.0.end_io());
        self.second.iter().for_each(|fd| fd.0.end_io());
    }
}

impl Request {
    /// What to make of an `EAGAIN` that came although the descriptor may be ready.
    #[cold]
    pub(super) fn blocking_result(&mut self) -> SysResult<usize> {
        let source = self.target.as_ref().filter(|_| self.queues[0] == OpQueue::Input);
        let result = source.map_or(Err(Errno::AGAIN), |fd| fd.0.blocking_result());
        self.op().common_mut().is_end = result.is_ok();
        result
    }
}

impl<P: Payload> Core<P> {
    /// Calls one of an operation's methods, and gives a turn for each item that it queued.
    #[inline(always)]
    pub(super) fn ask<T>(
        &mut self,
        index: u32,
        call: impl FnOnce(&mut dyn OpImpl, &mut Env<'_>) -> T,
    ) -> T {
        let Self { poller, table, operations, config, .. } = self;
        // One that is being stopped needs no ring, and must not set one up.
        if poller.may_pin_ring() && table.request(index).stop.is_none() {
            poller.operation_ring(table);
        }
        let token = table.token_at(index);
        let (record, op) = table.request_mut(index).parts();
        let mut env = Env {
            ring: poller.pinned_ring().map(|ring| &*ring),
            releases: &operations.releases,
            config,
            registry: &mut operations.registry,
            key: token,
            bypasses_ring: record.has_identity && record.personality == 0 && op.needs_identity(),
            requester: record.identity.as_deref(),
            woken: false,
            shots: 0,
        };
        let answer = call(op, &mut env);
        if env.shots > 0 {
            record.shots += env.shots;
            for _ in 0..if record.is_wanted { env.shots } else { 0 } {
                operations.results.push(token);
            }
        }
        answer
    }

    /// Plans an operation's next step. The usual one, a request for the ring, takes the short way.
    #[inline(always)]
    pub(super) fn start(&mut self, index: u32, woken: bool) {
        match self.plan(index, woken) {
            Plan::Ring(ref mut request) => self.send_to_ring(index, request, Stage::InRing),
            plan => self.follow(index, plan, woken),
        }
    }

    /// [`Core::start`], out of line for the rare cases.
    #[inline(never)]
    pub(super) fn restart(&mut self, index: u32, woken: bool) {
        self.start(index, woken);
    }

    /// Takes in what came of a step, which is usually the last.
    #[inline(always)]
    pub(super) fn go_on(&mut self, index: u32, outcome: Outcome) {
        match self.take_result(index, outcome) {
            Plan::Done => self.conclude(index),
            plan => self.follow(index, plan, false),
        }
    }

    /// Carries out `plan` and those that follow it, until the operation has to wait or is done.
    #[inline(never)]
    fn follow(&mut self, index: u32, mut plan: Plan, mut woken: bool) {
        loop {
            let was_woken = std::mem::take(&mut woken);
            let stopping = self.table.request(index).stop.is_some();
            let result = match plan {
                Plan::Done => return self.conclude(index),
                Plan::Again if self.change_queues(index) || stopping => None,
                Plan::Again => return self.table.request_mut(index).stage = Stage::Behind,
                Plan::Fail(errno) => {
                    self.table.request_mut(index).op().common_mut().was_stopped = stopping;
                    Some(Err(errno))
                }
                Plan::Ring(ref mut request) => {
                    return self.send_to_ring(index, request, Stage::InRing);
                }
                Plan::RingUntilShut(ref mut request) => {
                    // Without the watch it merely fails to end by itself.
                    let _ = self.await_readiness(index, Wait::SHUT);
                    return self.send_to_ring(index, request, Stage::InRing);
                }
                // SAFETY: the operation vouches for its plan, and its descriptor is open.
                Plan::Inline(call) => Some(match unsafe { call.make() } {
                    Err(Errno::AGAIN) if was_woken => {
                        self.table.request_mut(index).blocking_result()
                    }
                    result => result,
                }),
                Plan::Wait(_) | Plan::WaitAtMost(..) | Plan::Sleep(_) if stopping => None,
                Plan::Drain if self.drain(index) => None,
                Plan::Park | Plan::Drain => {
                    return self.table.request_mut(index).stage = Stage::Parked;
                }
                Plan::Sleep(span) => {
                    self.table.request_mut(index).stage = Stage::Parked;
                    return self.sleep(index, span);
                }
                Plan::Wait(wait) => match self.await_readiness(index, wait) {
                    Ok(()) => return,
                    Err(errno) => Some(Err(errno)),
                },
                Plan::WaitAtMost(wait, span) => {
                    if self.await_readiness(index, wait).is_err() {
                        self.table.request_mut(index).stage = Stage::Parked;
                    }
                    return self.sleep(index, span);
                }
                Plan::Polled(request) => match self.send_to_polled_ring(index, request) {
                    Ok(()) => return,
                    Err(errno) => Some(Err(errno)),
                },
                Plan::Succeed(count) => Some(Ok(count)),
                Plan::Thread(_) | Plan::ThreadUntilReader(_) | Plan::Function(_) => {
                    match self.send_to_thread(index, plan) {
                        Ok(()) => return,
                        Err(errno) => Some(Err(errno)),
                    }
                }
            };
            plan = match result {
                Some(result) => self.take_result(index, result.into()),
                None => self.plan(index, false),
            };
        }
    }

    #[inline(always)]
    fn plan(&mut self, index: u32, woken: bool) -> Plan {
        // A slot's close must be ahead of any request that counts on that slot.
        self.flush_releases();
        self.stop_waiting(index);
        let (record, op) = self.table.request_mut(index).parts();
        record.facts = op.facts();
        if let Some(plan) = record.forced_step(index) {
            return plan;
        }
        if self.operations.count > self.operations.wanted
            && let Some(plan) = self.await_abandoned(index)
        {
            return plan;
        }
        self.ask(index, |op, env| {
            env.woken = woken;
            op.plan(env)
        })
    }

    /// How to wait, if an abandoned operation must end before this one's next step.
    #[inline(never)]
    fn await_abandoned(&mut self, index: u32) -> Option<Plan> {
        const BRIEFLY: Nanos = 100_000;
        let request = self.table.request(index);
        // A splice does not queue behind a stream's reads, where one may yet put bytes back.
        let reader = request.second.as_ref().and_then(|fd| fd.0.first_in(OpQueue::Input as usize));
        if reader.is_some_and(|reader| !self.table.request(reader).is_wanted) {
            return Some(Plan::Sleep(BRIEFLY));
        }
        self.operations.abandoned_changes.plan_wait(self.table.token_at(index), request)
    }

    #[inline(always)]
    pub(super) fn take_result(&mut self, index: u32, outcome: Outcome) -> Plan {
        let (record, op) = self.table.request_mut(index).parts();
        match outcome.result {
            Err(Errno::INTR) if !record.facts.unstoppable => return Plan::Again,
            Err(Errno::AGAIN) => {
                if let Some(wait) = op.blocked_on() {
                    return record.plan_wait(wait);
                }
            }
            _ => {}
        }
        record.blockings = 0;
        match self.ask(index, |op, env| op.on_result(outcome, env)) {
            Progress::Done => Plan::Done,
            _ => Plan::Again,
        }
    }

    #[inline(always)]
    pub(super) fn send_to_ring(&mut self, index: u32, request: &mut Sqe, stage: Stage) {
        let (record, op) = self.table.request_mut(index).parts();
        request.user_data = OPERATION | u64::from(index);
        // Some opcodes refuse one, and a chain has it for all its links.
        if record.personality != 0 && op.needs_identity() {
            request.personality = record.personality;
        }
        let has_barrier = stage == Stage::InRing && record.may_lend_file_to_worker(request);
        if has_barrier {
            request.flags |= Sqe::HARD_LINK;
        }
        // SAFETY: the operation vouches for its plan, and we keep it until its last completion.
        unsafe { self.poller.queue_operation(request) };
        record.requests += 1;
        if has_barrier {
            // SAFETY: a no-op points to no memory.
            unsafe { self.poller.queue_operation(&Sqe::nop(request.user_data | BARRIER)) };
            (record.requests, record.has_barrier) = (record.requests + 1, true);
        }
        record.begin_io(stage);
        if self.poller.is_embedded() {
            record.wake_outer_loop(&mut self.poller);
        }
    }

    /// A polling ring can do nothing else, not even wait, so it is a second one.
    fn send_to_polled_ring(&mut self, index: u32, request: Sqe) -> SysResult<()> {
        let ring = match &mut self.operations.polled_ring {
            Some(ring) => ring,
            none => {
                none.insert(Box::new(Ring::polling(&self.config).map_err(|error| error.errno())?))
            }
        };
        // SAFETY: as in `send_to_ring`.
        unsafe { ring.queue(Sqe { user_data: index.into(), ..request }) };
        self.operations.polled_in_flight += 1;
        self.table.request_mut(index).begin_io(Stage::InPolledRing);
        Ok(())
    }
}
