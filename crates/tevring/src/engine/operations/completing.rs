//! Taking in what the rings and the threads have finished.

use rustix::io::Errno;

use super::running::BARRIER;
use super::stopping::CANCEL;
use crate::engine::event::Payload;
use crate::engine::state::Core;
use crate::error::Result;
use crate::op::plan::{OpQueue, Outcome, Progress};
use crate::resource::descriptor::Kind;
use crate::sys::ring::Cqe;
use crate::table::{Record, Stage};

/// How many unasked cancels a file is allowed, before we take `ECANCELED` to be its own answer.
const MOST_ORPHANINGS: u8 = 8;

/// How many completions ahead each level of pointers is prefetched, so that the misses overlap.
const PREFETCH_DISTANCE: usize = 4;

impl Record {
    /// Whether to put an unasked cancel down to the exit of the thread that submitted the request.
    #[cold]
    fn was_orphaned(&mut self) -> bool {
        self.orphanings = self.orphanings.saturating_add(1);
        self.orphanings <= MOST_ORPHANINGS
            || self.target.as_ref().is_some_and(|fd| fd.0.kind().is_socket())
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
}

impl<P: Payload> Core<P> {
    #[inline(always)]
    pub(super) fn gather(&mut self) -> Result<()> {
        while let Some(cqe) = self.poller.next_completion() {
            self.prefetch_completions();
            self.ring_completed(cqe);
        }
        while let Some((index, result)) = self.operations.workers.next_result() {
            self.call_returned(index, result);
        }
        if self.operations.polled_in_flight > 0 { self.gather_polled() } else { Ok(()) }
    }

    #[inline(always)]
    fn prefetch_completions(&mut self) {
        let Some(soon) = self.poller.completion_after(PREFETCH_DISTANCE) else { return };
        self.table.request_at(soon).inspect(|request| request.prefetch());
        self.poller
            .completion_after(2 * PREFETCH_DISTANCE)
            .inspect(|&later| self.table.prefetch(later));
    }

    fn gather_polled(&mut self) -> Result<()> {
        self.operations.polled_ring.as_mut().map_or(Ok(()), |ring| ring.enter(0))?;
        while let Some(cqe) =
            self.operations.polled_ring.as_mut().and_then(|ring| ring.next_completion())
        {
            self.operations.polled_in_flight -= 1;
            self.call_returned(cqe.user_data as u32, cqe.outcome());
        }
        Ok(())
    }

    #[inline(always)]
    fn ring_completed(&mut self, mut cqe: Cqe) {
        let index = cqe.user_data as u32;
        if cqe.user_data & CANCEL != 0 {
            return self.cancel_completed(index, cqe.outcome());
        }
        let Some(request) = self.table.request_at(index) else { return };
        // The kernel may end a multishot request on any completion, even a good one.
        let more = cqe.flags & Cqe::MORE != 0;
        if !more {
            request.requests -= 1;
            self.poller.operation_left_ring();
        }
        if request.has_barrier {
            if cqe.user_data & BARRIER == 0 {
                request.held_result = cqe.result;
            }
            if request.requests > 0 {
                return;
            }
            (cqe.result, cqe.flags, request.has_barrier) = (request.held_result, 0, false);
        }
        let result = cqe.outcome();
        if cqe.flags & Cqe::NOTIFICATION != 0 {
            if request.stage == Stage::Lingering && request.requests == 0 {
                self.conclude(index);
            }
            return;
        }
        if more && request.facts.multishot {
            let outcome = Outcome { result, flags: cqe.flags };
            if self.ask(index, |op, env| op.on_result(outcome, env)) != Progress::Again {
                self.interrupt(index);
            }
            return;
        }
        // A worker that is told to stop gives the kernel's own "restart" codes, which start at 512.
        let taken_back = (result == Err(Errno::CANCELED) || cqe.result <= -512)
            && !request.facts.unstoppable
            && (request.cancel_sent || self.config.moves_between_threads && request.was_orphaned());
        let was_waiting = request.stage == Stage::RingWait;
        request.end_io();
        if taken_back || was_waiting && result.is_ok() {
            return self.restart(index, was_waiting);
        }
        request.orphanings = 0;
        let result = match result {
            Err(Errno::CANCELED) => Err(request.without_worker()),
            Err(Errno::AGAIN) => request.blocking_result(),
            Ok(0) if request.queues[0] == OpQueue::Input && !request.facts.multishot => {
                request.op().common_mut().note_blocking_zero();
                result
            }
            _ => result,
        };
        self.go_on(index, Outcome { result, flags: cqe.flags });
    }
}
