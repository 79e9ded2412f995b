//! An operation's way through the engine: submitted, started, concluded, announced and taken.

use std::rc::Weak;

use rustix::io::Errno;

use super::queues::Places;
use crate::clock::{NEVER, Nanos, real_time};
use crate::engine::event::{Event, Payload};
use crate::engine::state::Core;
use crate::engine::timers::Next;
use crate::op::op_impl::OpImpl;
use crate::resource::Host;
use crate::sys::fork;
use crate::table::{Request, Source, Stage, TimerClock};
use crate::token::{Link, Token};

impl<P: Payload> Core<P> {
    /// Whether there have ever been any. If so, they are brought up to date with a fork.
    #[inline(always)]
    pub(in crate::engine) fn has_operations(&mut self) -> bool {
        if self.operations.process.is_current() {
            return true;
        }
        let has_any = !self.operations.process.is_none();
        if has_any {
            self.restart_in_child();
        }
        has_any
    }

    /// `host` is asked for the first time.
    #[inline(always)]
    pub(super) fn use_operations(&mut self, host: impl FnOnce() -> Weak<dyn Host>) {
        if !self.has_operations() {
            // A ring that a child has inherited must not pass for its own.
            self.poller.notice_fork(&mut self.table);
            self.operations.process = fork::Process::current();
            self.operations.releases.host.get_or_init(host);
        }
    }

    /// The operation with this token, unless it has been abandoned.
    #[inline(always)]
    pub(in crate::engine) fn wanted_request(&mut self, token: Token) -> Option<&mut Request> {
        self.has_operations();
        self.table.find_request(token).filter(|request| request.is_wanted)
    }

    #[inline(always)]
    pub(super) fn submit(&mut self, op: impl OpImpl, payload: P) -> Token {
        let needs_identity = op.any_step_needs_identity();
        let token = self.queue_new(op, payload);
        if needs_identity {
            self.capture_identity(token.index);
        }
        token
    }

    #[inline(always)]
    pub(super) fn queue_new(&mut self, op: impl OpImpl, payload: P) -> Token {
        let places = Places::of(&op, &self.operations.releases);
        let request = Request::new(op, self.operations.abandoned_changes.count);
        let token = self.table.insert(payload, Source::Operation(request));
        self.operations.count += 1;
        self.operations.wanted += 1;
        if self.join_queues(token.index, places) {
            self.schedule(token.index);
        }
        token
    }

    /// Has the next wait plan the operation.
    #[inline(always)]
    pub(super) fn schedule(&mut self, index: u32) {
        self.table.request_mut(index).stage = Stage::Queued;
        self.operations.to_start.push(self.table.token_at(index));
    }

    pub(super) fn unpark(&mut self, token: Token) {
        if self.table.find_request(token).is_some_and(|request| request.stage == Stage::Parked) {
            self.schedule(token.index);
        }
    }

    /// Does what a wait that ends at once would do, if that is simple and likely to pay.
    #[inline(always)]
    pub(in crate::engine) fn poll_operations(&mut self) {
        self.pass_unclaimed();
        // The wait meets any error again.
        if !self.operations.to_start.is_empty()
            && self.operations.expired.is_empty()
            && self.operations.uncollected.is_empty()
            && !self.timers.has(TimerClock::System)
            && self.start_queued().is_none()
            && !self.operations.workers.has_staged()
            && self.poller.poll_completions(&mut self.table)
            && self.gather().is_ok()
        {
            self.operations.closes_queued &= self.poller.has_unsent();
            self.operations.begin_round();
        }
    }

    /// Starts what is queued. It stops at an operation whose hook must run first, and names it.
    #[inline(always)]
    pub(super) fn start_queued(&mut self) -> Option<Token> {
        loop {
            let Some(token) = self.operations.to_start.get(0) else {
                if self.operations.releases.unparked.borrow().is_empty() {
                    return None;
                }
                self.schedule_unparked();
                continue;
            };
            let request = self.table.find_request(token).filter(|it| it.stage == Stage::Queued);
            if request.as_ref().is_some_and(|request| request.hooked && request.is_wanted) {
                return Some(token);
            }
            self.operations.to_start.pop();
            if request.is_some() {
                self.start(token.index, false);
            }
        }
    }

    #[inline(never)]
    fn schedule_unparked(&mut self) {
        let releases = self.operations.releases.clone();
        releases.unparked.borrow_mut().drain(..).for_each(|token| self.unpark(token));
    }

    /// Acts on deadlines and sleeps that are over, and returns how long the coming wait may last
    /// by the context's clock.
    #[inline(always)]
    pub(super) fn expire(&mut self) -> Nanos {
        if self.timers.has(TimerClock::System) || !self.operations.expired.is_empty() {
            self.expire_each();
        }
        self.flush_releases();
        if self.operations.has_news() || self.operations.polled_in_flight > 0 { 0 } else { NEVER }
    }

    #[inline(never)]
    fn expire_each(&mut self) {
        while let Next::Due(timer, _) = self.timers.next_sleep(&mut self.table) {
            self.table.timer(timer.index).request.get().inspect(|&index| self.sleep_is_over(index));
        }
        for timer in std::mem::take(&mut self.operations.expired) {
            let index = self.table.find_timer(timer).and_then(|timer| timer.request.get());
            index.inspect(|&index| self.cancel(index, Errno::TIMEDOUT));
        }
    }

    pub(super) fn set_deadline(&mut self, index: u32, clock: TimerClock, deadline: Nanos) {
        self.clear_deadline(index);
        let timer =
            self.timers.add(&mut self.table, clock, deadline, P::default(), Link::to(index));
        (self.table.request_mut(index).deadline, self.timer_gap) = (Link::to(timer.index), None);
    }

    pub(super) fn clear_deadline(&mut self, index: u32) {
        let timer = std::mem::take(&mut self.table.request_mut(index).deadline);
        timer.get().map(|timer| self.timers.remove(&mut self.table, timer));
    }

    pub(super) fn sleep(&mut self, index: u32, span: Nanos) {
        self.cut_sleep(index);
        let end = real_time().saturating_add(span);
        let timer = self.timers.add(
            &mut self.table,
            TimerClock::System,
            end,
            P::default(),
            Link::to(index),
        );
        self.table.request_mut(index).sleep = Link::to(timer.index);
    }

    pub(super) fn cut_sleep(&mut self, index: u32) {
        let timer = std::mem::take(&mut self.table.request_mut(index).sleep);
        timer.get().map(|timer| self.timers.remove(&mut self.table, timer));
    }

    /// The operation has its result.
    #[inline(always)]
    pub(super) fn conclude(&mut self, index: u32) {
        let request = self.table.request(index);
        if [request.deadline, request.sleep, request.watch] != [Link::NONE; 3]
            || request.personality != 0 && !request.has_requester
        {
            self.end_attachments(index);
        }
        let request = self.table.request_mut(index);
        if request.requests > 0 {
            request.stage = Stage::Lingering;
            return self.leave_queues(index);
        }
        request.stage = Stage::Done;
        match request.is_wanted {
            true => self.operations.results.push(self.table.token_at(index)),
            false => self.discard(index),
        }
    }

    #[inline(never)]
    pub(super) fn end_attachments(&mut self, index: u32) {
        self.clear_deadline(index);
        self.cut_sleep(index);
        self.stop_waiting(index);
        let record = self.table.request_mut(index);
        let personality = std::mem::take(&mut record.personality);
        if !record.has_requester {
            self.forget_personality(personality);
        }
    }

    /// Removes a finished operation that nobody wants.
    pub(super) fn discard(&mut self, index: u32) {
        self.table.request_mut(index).op().put_back();
        self.take(index);
        for waiter in self.operations.abandoned_changes.end(index) {
            if self.table.find_request(waiter).is_some_and(|it| it.stage == Stage::Parked) {
                self.cut_sleep(waiter.index);
                self.schedule(waiter.index);
            }
        }
    }

    /// Removes a finished operation. The next in its queue waits for this, since a result that has
    /// not been handed over could yet be put back; but see [`Core::pass_unclaimed`].
    #[inline(always)]
    pub(super) fn take(&mut self, index: u32) -> (P, Request) {
        self.leave_queues(index);
        let (payload, request) = self.table.remove_request(index);
        self.operations.count -= 1;
        self.operations.wanted -= usize::from(request.is_wanted);
        (payload, request)
    }

    #[inline(always)]
    pub(in crate::engine) fn next_completion(&mut self) -> Option<Event> {
        while self.operations.left_in_round > 0 {
            if !self.operations.process.is_current() {
                self.restart_in_child();
                return None;
            }
            self.operations.left_in_round -= 1;
            let token = self.operations.results.pop()?;
            // What the next handler needs can come into the cache during this one.
            self.operations
                .results
                .get(0)
                .inspect(|next| self.table.at(next.index).payload.prefetch());
            let Some(request) = self.table.find_request(token).filter(|it| it.is_wanted) else {
                continue;
            };
            if request.pauses != 0 {
                request.turns_owed += 1;
            } else if request.shots > 0 {
                request.shots -= 1;
                return Some(Event::Shot(token));
            } else if request.stage == Stage::Done {
                request.was_offered = true;
                if request.holds_up_others() {
                    self.operations.unclaimed.push(token);
                }
                return Some(Event::Completion(token));
            }
        }
        None
    }
}
