//! A busy loop's way round the preparations for a wait.
//!
//! While events keep coming there is no timeout to work out and no bell to arm, so we just look.
//! After a look that finds nothing, the next few passes go straight to a proper wait.

use super::watches::{Age, Ownership};
use super::{News, Poller};
use crate::config::Backend;
use crate::sys::epoll::EpollEvent;
use crate::sys::fork;

impl Poller {
    /// Asks the kernel what is ready, if that is likely to pay. The queue must be empty.
    ///
    /// What it does not return it queues. Anything unusual, errors included, is left to the wait.
    #[inline(always)]
    pub(crate) fn look(&mut self) -> Option<News> {
        if self.set.has_polled()
            || self.generation != fork::generation()
            || !self.epoll_buffer.look_first.is_due(1)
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
            self.epoll_buffer.look_first.found_nothing();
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
