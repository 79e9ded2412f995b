//! Asking the kernel what is ready.
//!
//! While events keep coming there is no timeout to work out and no notifier to arm, so a busy loop
//! just polls. After a poll that finds nothing, the next few passes go straight to a proper wait.

use super::descriptor_set::member;
use super::poller::{PollEvent, Poller};
use super::sleep::{Sleep, event_count, is_timed};
use crate::clock::Nanos;
use crate::config::{Backend, Readiness};
use crate::error::Result;
use crate::sys::SysResult;
use crate::sys::epoll::EpollEvent;
use crate::table::{Age, Ownership, Table};

/// The most events fetched from epoll at once. It rotates its members, so more only take longer.
const LARGEST_BATCH: usize = 1024;

impl Poller {
    /// Gets ready to wait. If there is news by then, the wait must not block.
    #[inline(always)]
    pub(crate) fn begin_wait<P>(&mut self, table: &mut Table<P>, timeout: Nanos) -> Result<Sleep> {
        if !self.is_in_use() && (timeout == 0 || self.config.backend != Backend::IoUring) {
            return Ok(Sleep::Poll(Default::default()));
        }
        self.notice_fork(table);
        self.poll_first.count_wait();
        self.set.settle(table)?;
        // This goes first, because stepping down from the ring can add files to the set.
        let in_ring = self.wants_ring() && self.keep_ring(table)? || self.ring_is_busy();
        if self.set.uses_epoll && self.set.has_polled() {
            self.poll_files(table)?;
        }
        if in_ring {
            // An alarm that cannot be stopped would end every wait.
            if self.set.epoll().is_some_and(|epoll| epoll.stop_alarm().is_err()) {
                self.set.dissolve_epoll(table);
                self.set.settle(table)?;
            }
            return Ok(Sleep::Ring);
        }
        if is_timed(timeout) {
            self.set.count_timed_wait(table);
        }
        Ok(match self.set.epoll() {
            Some(epoll) => {
                let (epoll, most) = (epoll.clone(), self.batch_size(table));
                let buffer = std::mem::take(&mut self.epoll_buffer);
                Sleep::Epoll { epoll, buffer, most, poll_first: self.poll_first.is_on() }
            }
            None => {
                self.set.update_poll_list(table, &mut self.poll_list);
                Sleep::Poll(std::mem::take(&mut self.poll_list))
            }
        })
    }

    /// Whether epoll's descriptor alone shows all that a wait would find.
    pub(crate) fn needs_no_look<P>(&mut self, table: &mut Table<P>) -> Result<bool> {
        self.notice_fork(table);
        self.set.settle(table)?;
        let uses_ring = self.wants_ring() || self.ring_is_busy();
        Ok(self.set.uses_epoll && !self.set.has_polled() && !uses_ring && !table.has_ready())
    }

    /// Regular files never block, so they need no place in the wait itself.
    fn poll_files<P>(&mut self, table: &mut Table<P>) -> Result<()> {
        self.set.update_poll_list(table, &mut self.poll_list);
        let count = event_count("poll", self.poll_list.poll(0))?;
        self.set.report_polled(table, &self.poll_list, count);
        Ok(())
    }

    /// One event at a time is fresh for free, and fair as long as epoll has all the watches.
    #[inline(always)]
    fn batch_size<P>(&self, table: &Table<P>) -> usize {
        let one_at_a_time = self.config.readiness == Readiness::Fresh
            && self.in_ring.is_empty()
            && !self.set.has_polled()
            && table.wanting(Ownership::Operation) + table.wanting(Ownership::Task) == 0
            && !self.ring_is_busy();
        if one_at_a_time { 1 } else { self.set.len().clamp(1, LARGEST_BATCH) }
    }

    /// The whole of a [`Sleep::Ring`]. Returns whether anything completed.
    #[inline(always)]
    pub(crate) fn wait_in_ring<P>(&mut self, table: &mut Table<P>, timeout: Nanos) -> Result<bool> {
        self.notice_fork(table);
        let most = self.batch_size(table);
        self.drive(table, most, timeout)
            .unwrap_or(Ok(true))
            .or_else(|error| self.give_up_ring(table, error).map(|()| true))
    }

    /// Takes in what a wait found. Returns whether the kernel had anything to say.
    #[inline(always)]
    pub(crate) fn end_wait<P>(
        &mut self,
        table: &mut Table<P>,
        sleep: Sleep,
        outcome: SysResult<usize>,
    ) -> Result<bool> {
        match sleep {
            Sleep::Poll(list) => {
                let count = event_count("ppoll", outcome);
                self.set.report_polled(table, &list, *count.as_ref().unwrap_or(&0));
                self.poll_list = list;
                Ok(count? > 0)
            }
            Sleep::Epoll { buffer, poll_first, .. } => {
                if self.poll_first.is_on() && !poll_first {
                    self.poll_first.found_nothing();
                }
                self.epoll_buffer = buffer;
                match event_count("epoll_wait", outcome) {
                    Ok(count) => {
                        self.set.report_epoll(table, self.epoll_buffer.events(count), Age::Fresh);
                        Ok(count > 0)
                    }
                    Err(error) => self.set.give_up_epoll(table, error).map(|()| true),
                }
            }
            Sleep::Ring => Ok(false),
        }
    }

    /// Submits operations without waiting, if that is likely to complete some. Returns whether it did.
    #[inline(always)]
    pub(crate) fn poll_completions<P>(&mut self, table: &mut Table<P>) -> bool {
        let batches = self.driver.as_ref().is_some_and(|it| it.batching.is_on(it.operations));
        if batches || !(self.has_unsent() && self.poll_first.is_on() && !self.set.has_polled()) {
            return false;
        }
        let found = matches!(self.wait_in_ring(table, 0), Ok(true));
        if !found {
            self.poll_first.found_nothing();
        }
        found
    }

    /// Asks the kernel what is ready, if that is likely to pay. The queue must be empty.
    ///
    /// What it does not return it queues. Anything unusual, errors included, is left to the wait.
    #[inline(always)]
    pub(crate) fn poll_now<P>(&mut self, table: &mut Table<P>) -> Option<PollEvent> {
        if !self.process.is_current() || self.set.has_polled() || !self.poll_first.is_on() {
            return None;
        }
        let most = self.batch_size(table);
        let found = if self.config.backend == Backend::IoUring {
            self.waits_in_ring() && matches!(self.drive(table, most, 0), Some(Ok(true)))
        } else if most == 1 {
            let mut event = [EpollEvent::EMPTY];
            let found = self.set.epoll()?.wait(&mut event, 0) == Ok(1);
            if found {
                if let Some(event) = event_of_sole_watch(table, event[0]) {
                    return Some(event);
                }
                self.set.report_epoll(table, &event, Age::Fresh);
            }
            found
        } else {
            let count = self.epoll_buffer.wait(self.set.epoll()?, most, 0).unwrap_or(0);
            self.set.report_epoll(table, self.epoll_buffer.events(count), Age::Fresh);
            count > 0
        };
        if !found {
            self.poll_first.found_nothing();
        }
        None
    }
}

/// One report for one watch needs no queue.
#[inline(always)]
fn event_of_sole_watch<P>(table: &mut Table<P>, event: EpollEvent) -> Option<PollEvent> {
    let token = member(table, event.tag())?;
    let watch = table.watch(token.index);
    let ready = event.condition().ready_for(watch.wanted());
    (watch.next == token.index && watch.ownership.has_payload() && !ready.is_empty())
        .then_some(PollEvent::Ready(token, ready, event.condition()))
}
