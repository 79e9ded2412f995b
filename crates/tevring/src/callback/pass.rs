//! Running a context.

use std::time::Duration;

use super::context::{Context, Shared};
use super::current;
use super::in_tokio::blocking_in_tokio;
use super::operation::run_hooks;
use super::trace::Trace;
use crate::clock::span_nanos;
use crate::engine::{Host, Liveness, NEVER, Nanos, TimeBase, WaitPoint};
use crate::error::{Error, ErrorKind, Result};

/// How a pass ended.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Pass {
    /// One handler ran.
    Handled,
    /// [`Remote::wake`](crate::Remote::wake) was called.
    Woken,
    /// Nothing became ready in the time allowed.
    Idle,
    /// Nothing is left that could become ready.
    Empty,
}

/// Every way of running fails with [`ErrorKind::Nested`] inside one of the context's own handlers,
/// unless [nesting is allowed](crate::Builder::allow_nesting), and if the kernel refuses the
/// wait. No event is lost by that.
impl Context {
    /// Runs until nothing is left, or until [`Context::stop`] is called.
    ///
    /// Every event counts but a watch with no interest, and so do tasks and a live
    /// [`Remote`](crate::Remote).
    #[doc(alias = "tevent_loop_wait")]
    pub fn run(&self) -> Result<()> {
        self.check_nesting()?;
        let _flush = FlushOnExit(&self.shared);
        if !self.shared.stopping.take() {
            self.many_passes(&mut |pass| pass == Pass::Empty || self.shared.stopping.take())?;
        }
        Ok(())
    }

    /// Makes [`Context::run`] return before its next pass. All events stay as they are.
    ///
    /// ```
    /// let ctx = tevring::Context::new()?;
    /// let _tick = ctx.every(std::time::Duration::from_millis(1), |ctx, _| ctx.stop());
    /// ctx.run()?;
    /// # Ok::<(), tevring::Error>(())
    /// ```
    pub fn stop(&self) {
        self.shared.stopping.set(true);
    }

    /// Runs until `done` returns true. It is asked before each pass.
    ///
    /// Fails with [`ErrorKind::NothingLeft`] rather than wait for ever on an empty context.
    ///
    /// ```
    /// let ctx = tevring::Context::new()?;
    /// let timer = ctx.after(std::time::Duration::from_millis(1), |_| {});
    /// ctx.run_until(|| !timer.is_pending())?;
    /// # Ok::<(), tevring::Error>(())
    /// ```
    #[doc(alias = "tevent_loop_until")]
    pub fn run_until(&self, mut done: impl FnMut() -> bool) -> Result<()> {
        let _flush = FlushOnExit(&self.shared);
        let mut holds = done();
        if !holds {
            self.many_passes(&mut |pass| {
                holds = done();
                holds || pass == Pass::Empty
            })?;
        }
        let what = "no event is left, and the condition does not hold";
        holds.then_some(()).ok_or_else(|| Error::new(ErrorKind::NothingLeft, what))
    }

    /// Runs one handler, waiting as long as that takes.
    #[doc(alias = "tevent_loop_once")]
    pub fn run_once(&self) -> Result<Pass> {
        self.single_pass(NEVER)
    }

    /// Runs one handler, waiting at most `timeout` on the context's clock.
    pub fn run_once_timeout(&self, timeout: Duration) -> Result<Pass> {
        self.single_pass(span_nanos(timeout))
    }

    /// Runs one handler if one is ready, and never waits.
    ///
    /// ```
    /// use tevring::{Context, Pass};
    ///
    /// let ctx = Context::new()?;
    /// let _later = ctx.after(std::time::Duration::from_secs(60), |_| {});
    /// let _now = ctx.immediate(|_| {});
    /// assert_eq!([ctx.step()?, ctx.step()?], [Pass::Handled, Pass::Idle]);
    /// # Ok::<(), tevring::Error>(())
    /// ```
    pub fn step(&self) -> Result<Pass> {
        self.single_pass(0)
    }

    #[inline]
    pub(super) fn check_nesting(&self) -> Result<()> {
        if self.shared.in_pass.get() && !self.shared.allow_nesting {
            let error = Error::new(ErrorKind::Nested, "a handler tried to run its own context");
            return Err(
                error.advise("build the context with allow_nesting(true) if that is intended")
            );
        }
        Ok(())
    }

    /// Runs passes until `step`, which is asked before each, gives something.
    pub(crate) fn drive<T>(&self, mut step: impl FnMut() -> Option<T>) -> Result<T> {
        self.check_nesting()?;
        let _flush = FlushOnExit(&self.shared);
        blocking_in_tokio(true, || {
            let mut output = step();
            loop {
                if let Some(output) = output {
                    return Ok(output);
                }
                self.passes(NEVER, &mut |_| step().map(|done| output = Some(done)).is_some())?;
            }
        })
    }

    fn many_passes(&self, the_last: &mut dyn FnMut(Pass) -> bool) -> Result<Pass> {
        blocking_in_tokio(self.shared.scheduler.has_tasks(), || self.passes(NEVER, the_last))
    }

    /// Hands the kernel what has been queued, in case the context is dropped before its next wait.
    pub(crate) fn submit_queued(&self) {
        let _in_pass = InPass::enter(&self.shared);
        // The next wait meets the same error, if there is one.
        let _ = self.engine().wait(0, |point| self.shared.at_wait_point(point));
    }

    /// Runs `poll` as if it were a task's.
    pub(crate) fn as_task<T>(&self, poll: impl FnOnce() -> T) -> T {
        #[cfg(feature = "tracing")]
        let _span = tracing::trace_span!("block_on").entered();
        let _in_pass = InPass::enter(&self.shared);
        current::enter(self, poll)
    }

    fn single_pass(&self, timeout: Nanos) -> Result<Pass> {
        let _flush = FlushOnExit(&self.shared);
        self.passes(timeout, &mut |_| true)
    }

    /// Runs passes until one is `the_last`. After a system call each return is mispredicted, so
    /// the loop is in here, and calls out.
    fn passes(&self, timeout: Nanos, the_last: &mut dyn FnMut(Pass) -> bool) -> Result<Pass> {
        current::activate(self, || {
            loop {
                let pass = self.pass(timeout)?;
                if the_last(pass) {
                    return Ok(pass);
                }
            }
        })
    }

    #[inline(always)]
    fn pass(&self, timeout: Nanos) -> Result<Pass> {
        self.check_nesting()?;
        let _in_pass = InPass::enter(&self.shared);
        self.shared.tracer.note(Trace::BeforePass);
        let pass = self.find_and_run(timeout);
        self.shared.tracer.note(Trace::AfterPass);
        pass
    }

    #[inline(always)]
    fn find_and_run(&self, timeout: Nanos) -> Result<Pass> {
        let Shared { engine, inbox, .. } = &*self.shared;
        let mut budget = Budget { timeout, deadline: None };
        // Whether the last wait found nothing, and whether it was the last that there was time for.
        let (mut quiet, mut spent) = (false, false);
        self.deliver_posts();
        let mut event = engine.begin_pass();
        // Tasks and a pending wake come before a wait, and a hook must be told of one.
        if event.is_none()
            && !(self.shared.tracer.is_hooked()
                || self.shared.scheduler.has_tasks()
                || inbox.has_news())
        {
            event = engine.poll_now();
            if event.is_some() {
                self.shared.tracer.note(Trace::BeforeWait);
            }
        }
        loop {
            if let Some(found) = event {
                if self.dispatch(found) {
                    return Ok(Pass::Handled);
                }
                self.deliver_posts();
                event = engine.begin_pass();
                continue;
            }
            if let Some(task) = self.shared.scheduler.next() {
                self.poll_task(task);
                return Ok(Pass::Handled);
            }
            let liveness = self.liveness();
            if inbox.take_wake() {
                return Ok(Pass::Woken);
            }
            if liveness == Liveness::OnlyBorrowed && quiet {
                // epoll says nothing of a closed descriptor, so ask before sleeping on it for ever.
                engine.end_closed_watches();
                if engine.liveness() == Liveness::Empty {
                    event = engine.after_wait();
                    continue;
                }
            }
            let left = match liveness {
                Liveness::Empty => return Ok(Pass::Empty),
                _ if quiet && spent => return Ok(Pass::Idle),
                _ => budget.left(self),
            };
            let limit = if liveness == Liveness::OnlyBorrowed && !quiet { 0 } else { left };
            (quiet, spent) = (!self.wait(limit)?, left == 0);
            inbox.begin_turn();
            self.deliver_posts();
            event = engine.after_wait();
        }
    }

    #[inline(always)]
    pub(super) fn wait(&self, limit: Nanos) -> Result<bool> {
        let Shared { engine, tracer, .. } = &*self.shared;
        // The hook goes first, so that the wait takes in whatever it changes.
        let hooked = tracer.is_hooked();
        tracer.note(Trace::BeforeWait);
        #[cfg(feature = "tracing")]
        let _span = tracing::trace_span!("wait").entered();
        let _monitored = self.shared.monitor_wait();
        let limit = || match self.shared.prepare_to_wait(false) {
            _ if self.shared.inbox.has_news() => 0,
            _ if hooked && self.liveness() == Liveness::Empty => 0,
            for_tasks => for_tasks.min(limit),
        };
        let news = engine.wait_within(limit, |point| self.shared.at_wait_point(point));
        tracer.note(Trace::AfterWait);
        news
    }

    #[inline]
    fn liveness(&self) -> Liveness {
        match self.engine().liveness() {
            Liveness::Busy => Liveness::Busy,
            _ if self.shared.inbox.is_expecting() || self.shared.scheduler.has_tasks() => {
                Liveness::Busy
            }
            liveness => liveness,
        }
    }
}

impl Shared {
    /// How long the coming wait may last for the tasks' sake. It may be an `outer` loop's.
    #[inline(always)]
    pub(super) fn prepare_to_wait(&self, outer: bool) -> Nanos {
        self.follow_up();
        let limit = self.scheduler.prepare_to_wait(outer, || self.engine.notifier());
        if self.follow_ups.borrow().is_empty() { limit } else { 0 }
    }

    #[inline(always)]
    pub(super) fn at_wait_point(&self, point: WaitPoint) {
        if let WaitPoint::Submit(token) = point {
            run_hooks(&self.engine, token);
        }
    }
}

/// Sees to what handlers dropped, since no further wait may come to do it.
struct FlushOnExit<'a>(&'a Shared);

impl Drop for FlushOnExit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.flush_releases();
    }
}

/// The time that a pass has left. The clock is read only if there is a wait to limit.
struct Budget {
    timeout: Nanos,
    deadline: Option<Nanos>,
}

impl Budget {
    #[inline]
    fn left(&mut self, ctx: &Context) -> Nanos {
        if self.timeout == 0 || self.timeout == NEVER {
            return self.timeout;
        }
        let now = ctx.engine().now(TimeBase::Monotonic);
        match *self.deadline.get_or_insert(now.saturating_add(self.timeout)) {
            NEVER => NEVER,
            deadline => deadline.saturating_sub(now).max(0),
        }
    }
}

/// Marks a pass as under way, also across a panic.
struct InPass<'a> {
    shared: &'a Shared,
    nested: bool,
}

impl<'a> InPass<'a> {
    #[inline]
    fn enter(shared: &'a Shared) -> Self {
        // The running handler cannot be entered again, and its event would make us spin.
        if let Some((token, false)) = shared.running.get() {
            shared.engine.set_paused(token, true);
            shared.running.set(Some((token, true)));
        }
        Self { shared, nested: shared.in_pass.replace(true) }
    }
}

impl Drop for InPass<'_> {
    #[inline]
    fn drop(&mut self) {
        self.shared.in_pass.set(self.nested);
    }
}
