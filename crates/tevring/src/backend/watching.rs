//! Adding, changing and removing watches, and handing out those that are ready.

use super::poller::{PollEvent, Poller};
use super::ring_driver::{RingDriver, RingWatches, Targets};
use crate::config::Readiness;
use crate::error::Result;
use crate::sys::fork::Process;
use crate::sys::poll::poll_one;
use crate::table::{Age, Ownership, Place, RingPoll, Table, Watch};
use crate::token::Token;

impl Poller {
    #[inline(always)]
    pub(crate) fn notice_fork<P>(&mut self, table: &mut Table<P>) {
        if !self.process.is_current() {
            self.restart_in_child(table);
        }
    }

    #[cold]
    fn restart_in_child<P>(&mut self, table: &mut Table<P>) {
        if std::mem::replace(&mut self.process, Process::current()).is_none() {
            return;
        }
        (self.cq_eventfd, self.wake_set) = (None, None);
        self.drop_ring(table);
        // Whatever is still ready will be reported again.
        while table.pop_ready().is_some() {}
        let internal =
            table.watches_from(0).filter(|(_, watch)| watch.ownership == Ownership::Internal);
        for index in internal.map(|(token, _)| token.index).collect::<Vec<_>>() {
            match table.watch(index).place {
                Place::Epoll | Place::PollList => self.set.end(table, index),
                Place::Ring { .. } | Place::Nowhere => table.end_watch(index),
                Place::Ended => {}
            }
        }
        self.set.dissolve_epoll(table);
    }

    /// Starts waiting for a watch, whose payload is the default.
    pub(crate) fn add<P: Default>(&mut self, table: &mut Table<P>, watch: Watch) -> Result<Token> {
        self.notice_fork(table);
        let token = table.insert_watch(watch);
        if matches!(watch.ownership, Ownership::Owned | Ownership::Internal)
            && self.waits_in_ring()
            && self.ring_takes_watches
        {
            self.in_ring.add(table, token.index);
        } else if let Err(error) = self.set.add(table, token.index) {
            table.remove_watch(token.index);
            return Err(error);
        }
        Ok(token)
    }

    pub(crate) fn remove<P: Default>(&mut self, table: &mut Table<P>, index: u32) -> P {
        self.notice_fork(table);
        if table.watch(index).poll != RingPoll::Unarmed {
            self.cancel_in_ring(table, |driver, targets| driver.disarm(targets, index));
        }
        match table.watch(index).place {
            Place::Epoll | Place::PollList => self.set.remove(table, index),
            Place::Ring { .. } => self.in_ring.remove(table, index),
            Place::Nowhere | Place::Ended => {}
        }
        table.remove_watch(index)
    }

    /// Closes every kernel object, before the table is cleared.
    pub(crate) fn clear<P>(&mut self, table: &mut Table<P>) {
        if !self.is_in_use() {
            return;
        }
        if self.process.is_current() {
            self.cancel_in_ring(table, |driver, targets| driver.disarm_all(targets));
            if let Some(driver) = self.driver.take() {
                driver.retire();
            }
        } else {
            (self.process, self.cq_eventfd, self.wake_set) = (Process::current(), None, None);
        }
        (self.driver, self.ring_is_pinned) = (None, false);
        self.in_ring = RingWatches::default();
        self.set.clear();
    }

    /// Changes what a watch wants. False if it has ended.
    pub(crate) fn change<P>(
        &mut self,
        table: &mut Table<P>,
        index: u32,
        edit: impl FnOnce(&mut Watch),
    ) -> bool {
        self.notice_fork(table);
        if table.change_watch(index, edit) {
            let watch = table.watch_mut(index);
            if watch.is_in_set() {
                self.set.refresh(table, index);
            } else {
                if watch.poll == RingPoll::Armed {
                    watch.poll = RingPoll::Outdated;
                }
                self.in_ring.list(table, index);
            }
        }
        table.watch(index).place != Place::Ended
    }

    /// Asks the kernel whether the watch's descriptor is still open. If not, the watch ends.
    pub(crate) fn verify<P>(&mut self, table: &mut Table<P>, index: u32) -> bool {
        self.notice_fork(table);
        match table.watch(index) {
            it if it.ownership == Ownership::Borrowed && it.is_in_set() => {
                self.set.verify(table, index)
            }
            it => it.place != Place::Ended,
        }
    }

    /// Ends closed borrowed watches until it meets one that is open and wants something.
    pub(crate) fn end_closed<P>(&mut self, table: &mut Table<P>) {
        let mut from = 0;
        while let Some(index) = next_wanting_borrowed(table, from)
            && !self.verify(table, index)
        {
            from = index + 1;
        }
    }

    /// The next watch whose turn it is.
    #[inline(always)]
    pub(crate) fn next<P>(&mut self, table: &mut Table<P>) -> Option<PollEvent> {
        self.notice_fork(table);
        loop {
            if let Some(token) = table.pop_ended() {
                match table.find_watch(token).map(|watch| (watch.ownership, watch.interest)) {
                    Some((Ownership::Operation, all)) => {
                        return Some(PollEvent::Unblocked(token, all));
                    }
                    Some((Ownership::Internal, _)) | None => continue,
                    Some(_) => return Some(PollEvent::Ended(token)),
                }
            }
            let (token, &watch, age) = table.pop_ready()?;
            let wanted = watch.wanted();
            let trusted = age == Age::Fresh
                || age == Age::Old && self.config.readiness == Readiness::Batched
                || !matches!(watch.ownership, Ownership::Owned | Ownership::Borrowed);
            let condition = match trusted || wanted.is_empty() {
                true => watch.condition,
                false => poll_one(watch.fd, wanted),
            };
            let ready = condition.ready_for(wanted);
            // Only epoll's own report proves that the number still means the same file.
            let is_same_file = trusted && watch.place == Place::Epoll || !watch.is_in_set();
            match watch.ownership {
                Ownership::Operation => return Some(PollEvent::Unblocked(token, ready)),
                _ if ready.is_empty() => {}
                Ownership::Internal => return Some(PollEvent::Notice(token)),
                _ if is_same_file || self.verify(table, token.index) => {
                    return Some(PollEvent::Ready(token, ready, condition));
                }
                _ => {}
            }
        }
    }

    /// Cancels requests. If the ring fails us, closing it cancels them instead.
    pub(super) fn cancel_in_ring<P>(
        &mut self,
        table: &mut Table<P>,
        cancel: impl FnOnce(&mut RingDriver, &mut Targets<'_, P>) -> Result<()>,
    ) {
        if let Some((driver, mut targets)) = self.ring_parts(table)
            && let Err(error) = cancel(driver, &mut targets)
        {
            self.give_up_ring(table, error).ok();
        }
    }
}

fn next_wanting_borrowed<P>(table: &Table<P>, from: u32) -> Option<u32> {
    let is_wanting =
        |watch: &Watch| watch.ownership == Ownership::Borrowed && !watch.wanted().is_empty();
    table.watches_from(from).find(|(_, watch)| is_wanting(watch)).map(|(token, _)| token.index)
}
