//! A context that a task of tokio's runs, while tokio's other tasks use it as their own.

use std::task::Waker;

use super::context::Context;
use super::current;
use super::embedding::Embedding;
use super::trace::Trace;
use crate::engine::Event;
use crate::error::Result;

/// Sets a cell back when it is dropped.
struct Restore<'a, T: Copy>(&'a std::cell::Cell<T>, T);

impl<'a, T: Copy> Restore<'a, T> {
    fn set(cell: &'a std::cell::Cell<T>, value: T) -> Self {
        Self(cell, cell.replace(value))
    }
}

impl<T: Copy> Drop for Restore<'_, T> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

impl Context {
    /// An embedding for a loop that hears of each arrival once.
    pub(crate) fn embed_edge_triggered(&self) -> Result<Embedding> {
        let mut embedding = self.embed()?;
        embedding.embed_fd.is_edge_triggered = true;
        Ok(embedding)
    }

    /// Has all that `run` does count as a task's.
    pub(crate) fn as_guest<T>(&self, run: impl FnOnce() -> T) -> Result<T> {
        self.check_nesting()?;
        let _spender = Restore::set(&self.shared.last_spender, Some(None));
        let _guest = Restore::set(&self.shared.is_guest, true);
        let output = current::activate(self, || self.as_task(run));
        self.submit_queued();
        Ok(output)
    }

    pub(crate) fn is_guest(&self) -> bool {
        self.shared.is_guest.get()
    }

    /// For the end of [`Context::as_guest`], when no wait is to come: closes the sockets that have
    /// been dropped, and has each later one closed as it is dropped.
    pub(crate) fn release_at_once(&self) {
        self.shared.in_pass.set(false);
        self.collect_abandoned();
    }

    /// Has `driver` woken by the next change to the context's events or tasks.
    pub(crate) fn set_driver(&self, driver: Option<&Waker>) {
        self.shared.has_waiting_driver.set(driver.is_some());
        self.shared.driver.replace(driver.cloned());
        self.shared.scheduler.set_outer_loop(driver.cloned());
        self.shared.spent_in_poll.set(0);
    }

    /// Runs what is ready while `may_go_on`, and asks the kernel only if it has had no news. The
    /// tasks that the news wakes must run before it asks again, or a watch would be reported twice.
    pub(crate) fn take_turn(&self, mut may_go_on: impl FnMut() -> bool) -> Result<()> {
        let shared = &*self.shared;
        let _spender = Restore::set(&shared.last_spender, None);
        // Clearing the context unsets this, and ours is one long pass.
        shared.in_pass.set(true);
        let mut has_had_news = false;
        shared.inbox.take_wake();
        shared.inbox.begin_turn();
        loop {
            self.deliver_posts();
            shared.tracer.note(Trace::BeforePass);
            let has_run = if let Some(event) = shared.engine.begin_pass() {
                has_had_news |=
                    matches!(event, Event::Watch(..) | Event::Shot(_) | Event::Completion(_));
                self.dispatch(event)
            } else if let Some(task) = shared.scheduler.next() {
                self.poll_task(task);
                true
            } else if std::mem::replace(&mut has_had_news, true) {
                shared.tracer.note(Trace::AfterPass);
                return Ok(());
            } else {
                self.wait(0)?;
                false
            };
            shared.tracer.note(Trace::AfterPass);
            if has_run && !may_go_on() {
                // Tasks that are always ready must not keep I/O from its look.
                return if has_had_news { Ok(()) } else { self.wait(0).map(drop) };
            }
        }
    }

    /// Offers a replaced clock the time until the next timer. True if it has skipped that.
    pub(crate) fn skip_time(&self) -> bool {
        self.engine().skip_time()
    }

    pub(crate) fn has_replaced_clock(&self) -> bool {
        self.shared.engine.has_replaced_clock()
    }
}
