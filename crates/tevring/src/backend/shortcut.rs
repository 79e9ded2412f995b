//! A busy loop's way round the preparations for a wait.
//!
//! While events keep coming there is no timeout to work out and no notifier to arm, so we just look.
//! After a look that finds nothing, the next few passes go straight to a proper wait.

use super::watches::{Age, Ownership};
use super::{News, Poller};
use crate::clock::{NEVER, Nanos};
use crate::config::Backend;
use crate::sys::epoll::EpollEvent;
use crate::sys::fork;

/// Decides when to look without waiting. The kernel prepares a timeout even when events are ready,
/// so that pays in a busy loop, and costs a system call in an idle one.
#[derive(Default)]
pub(super) struct LookFirst {
    waits_to_skip: u8,
}

impl LookFirst {
    #[inline(always)]
    pub(super) fn is_on(&self) -> bool {
        self.waits_to_skip == 0
    }

    #[inline(always)]
    pub(super) fn count_wait(&mut self) {
        self.waits_to_skip = self.waits_to_skip.saturating_sub(1);
    }

    pub(super) fn found_nothing(&mut self) {
        self.waits_to_skip = 32;
    }
}

#[inline(always)]
pub(super) fn is_timed(timeout: Nanos) -> bool {
    timeout != 0 && timeout != NEVER
}

impl Poller {
    /// Submits operations without waiting, if that is likely to complete some. Returns whether it did.
    #[inline(always)]
    pub(crate) fn look_for_completions(&mut self) -> bool {
        let batches = self.driver.as_ref().is_some_and(|it| it.batching.is_on(it.operations));
        if batches || !(self.has_unsent() && self.look_first.is_on() && !self.set.has_polled()) {
            return false;
        }
        let found = matches!(self.wait_in_ring(0), Ok(true));
        if !found {
            self.look_first.found_nothing();
        }
        found
    }

    /// Asks the kernel what is ready, if that is likely to pay. The queue must be empty.
    ///
    /// What it does not return it queues. Anything unusual, errors included, is left to the wait.
    #[inline(always)]
    pub(crate) fn look(&mut self) -> Option<News> {
        if self.set.has_polled()
            || self.generation != fork::generation()
            || !self.look_first.is_on()
        {
            return None;
        }
        let found = if self.config.backend == Backend::IoUring {
            self.look_in_ring()
        } else if self.batch_size() == 1 {
            let mut event = [EpollEvent::EMPTY];
            let found = self.set.epoll()?.wait(&mut event, 0) == Ok(1);
            if found {
                if let Some(news) = self.news_of_sole_watch(event[0]) {
                    return Some(news);
                }
                self.set.report_epoll(&mut self.watches, &event, Age::Fresh);
            }
            found
        } else {
            let (most, epoll) = (self.batch_size(), self.set.epoll()?);
            let count = self.epoll_buffer.wait(epoll, most, 0).unwrap_or(0);
            self.set.report_epoll(&mut self.watches, self.epoll_buffer.events(count), Age::Fresh);
            count > 0
        };
        if !found {
            self.look_first.found_nothing();
        }
        None
    }

    #[inline(always)]
    fn look_in_ring(&mut self) -> bool {
        let (most, in_use) = (self.batch_size(), self.waits_in_ring());
        let ring = self.ring_parts().filter(|_| in_use);
        let Some((driver, mut targets)) = ring else { return false };
        matches!(driver.wait(&mut targets, most, 0), Ok(true))
    }

    /// One report for one watch needs no queue.
    #[inline(always)]
    fn news_of_sole_watch(&self, event: EpollEvent) -> Option<News> {
        let watch = &self.watches.all[self.set.sole_watch(&self.watches, event.tag())?];
        let ready = event.condition().ready_for(watch.wanted());
        let is_users = matches!(watch.ownership, Ownership::Owned | Ownership::Borrowed);
        (is_users && !ready.is_empty()).then_some(News::Ready(
            watch.owner,
            ready,
            event.condition(),
        ))
    }
}
