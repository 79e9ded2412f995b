//! The descriptor set: watches grouped by number, in epoll or on a list for `ppoll`.
//!
//! Neither holds a file open, which is why a plain `close()` really closes it. The price is that
//! a number may come to mean another file, so every change first proves that it has not.

mod epoll;

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::os::fd::RawFd;
use std::rc::Rc;

use rustix::io::Errno;

use super::sleep::PollList;
use super::watches::{Age, Ownership, Place, Watches};
use crate::arena::{Arena, Key};
use crate::config::{Backend, Config, Feature};
use crate::error::{Error, Result};
use crate::interest::{Condition, Interest};
use crate::sys::epoll::Epoll;
use crate::sys::poll::FileId;

#[derive(Clone, Copy)]
enum Seat {
    /// epoll keys its members by number and file, so it can tell when the file has changed.
    Epoll,
    /// On the poll back end; or a regular file, which epoll refuses; or on its way into epoll.
    Polled(FileId),
}

struct Descriptor {
    fd: RawFd,
    first_watch: Option<u32>,
    mask: u32,
    seat: Seat,
}

pub(super) struct DescriptorSet {
    all: Arena<Descriptor>,
    // The default hasher would ask the kernel for random keys.
    by_number: HashMap<RawFd, u32, BuildHasherDefault<DefaultHasher>>,
    epoll: Option<Rc<Epoll>>,
    /// Polled descriptors to move into epoll before the next wait.
    unseated: Vec<Key>,
    polled: usize,
    poll_list_is_stale: bool,
    /// A member was closed before we removed it. A duplicate would keep it in the epoll set.
    may_have_orphans: bool,
    may_use_pwait2: bool,
    pub(super) may_fall_back: bool,
    pub(super) uses_epoll: bool,
    pub(super) epoll_refusal: Option<Error>,
}

impl DescriptorSet {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            all: Arena::default(),
            by_number: HashMap::default(),
            epoll: None,
            unseated: Vec::new(),
            polled: 0,
            poll_list_is_stale: false,
            may_have_orphans: false,
            may_use_pwait2: config.allows(Feature::EpollPwait2),
            may_fall_back: config.may_fall_back(),
            uses_epoll: config.backend != Backend::Poll,
            epoll_refusal: None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn epoll(&self) -> Option<&Rc<Epoll>> {
        self.epoll.as_ref()
    }

    pub(super) fn has_polled(&self) -> bool {
        self.polled > 0
    }

    pub(super) fn clear(&mut self) {
        self.all.take_all().for_each(drop);
        self.by_number.clear();
        self.unseated.clear();
        (self.epoll, self.polled, self.poll_list_is_stale) = (None, 0, true);
    }

    /// Adds a watch, or says why it cannot be.
    pub(super) fn add(&mut self, watches: &mut Watches, index: u32) -> Result<()> {
        if self.join_existing(watches, index) {
            return Ok(());
        }
        let fd = watches.all[index].fd;
        let key = self.insert(watches, index, Seat::Epoll);
        let seated = match self.uses_epoll {
            true => self.enter_epoll(key),
            false => Ok(false),
        };
        if let Ok(true) = seated {
            return Ok(());
        }
        self.discard(key.index());
        watches.all[index].place = Place::Nowhere;
        if let Err(error) = seated {
            self.give_up_epoll(watches, error)?;
        }
        let file = FileId::of(fd).ok_or_else(|| not_open(fd))?;
        self.insert(watches, index, Seat::Polled(file));
        Ok(())
    }

    /// Takes over a watch from the ring. Any failure shows at the next wait.
    pub(super) fn adopt(&mut self, watches: &mut Watches, index: u32) {
        if !self.join_existing(watches, index) {
            let Some(file) = FileId::of(watches.all[index].fd) else { return watches.end(index) };
            let key = self.insert(watches, index, Seat::Polled(file));
            self.unseated.push(key);
        }
    }

    fn insert(&mut self, watches: &mut Watches, index: u32, seat: Seat) -> Key {
        let watch = &mut watches.all[index];
        let (fd, mask) = (watch.fd, watch.wanted().to_mask());
        let key =
            self.all.insert(Descriptor { fd, first_watch: Some(index), mask, seat: Seat::Epoll });
        watch.place = Place::Set { descriptor: key.index(), next: None };
        self.by_number.insert(fd, key.index());
        self.reseat(key.index(), seat);
        key
    }

    /// Joins the watches that this number has, if they are on the same file. If not, ends them.
    fn join_existing(&mut self, watches: &mut Watches, index: u32) -> bool {
        let watch = &watches.all[index];
        let Some(&descriptor) = self.by_number.get(&watch.fd) else { return false };
        let mask = self.all[descriptor].mask | watch.wanted().to_mask();
        if watch.ownership == Ownership::Internal {
            self.end(watches, descriptor);
            return false;
        }
        if !self.set_mask(watches, descriptor, mask) {
            return false;
        }
        watches.all[index].place = Place::Set { descriptor, next: None };
        let last = self.watches_on(watches, descriptor).last();
        self.link(watches, descriptor, last, Some(index));
        true
    }

    pub(super) fn remove(&mut self, watches: &mut Watches, index: u32) {
        let place = &watches.all[index].place;
        let &Place::Set { descriptor, next } = place else { return };
        let previous =
            self.watches_on(watches, descriptor).take_while(|&other| other != index).last();
        self.link(watches, descriptor, previous, next);
        if self.all[descriptor].first_watch.is_some() {
            return self.refresh(watches, descriptor);
        }
        self.leave_epoll(descriptor);
        self.discard(descriptor);
    }

    /// Follows a change in what the descriptor's watches want.
    pub(super) fn refresh(&mut self, watches: &mut Watches, descriptor: u32) {
        let wanted = self.watches_on(watches, descriptor).map(|index| watches.all[index].wanted());
        let mask = wanted.fold(Interest::NONE, |all, one| all | one).to_mask();
        if mask != self.all[descriptor].mask {
            self.set_mask(watches, descriptor, mask);
        }
    }

    /// Whether the number still means the file that was watched. If not, its watches end.
    pub(super) fn verify(&mut self, watches: &mut Watches, descriptor: u32) -> bool {
        self.set_mask(watches, descriptor, self.all[descriptor].mask)
    }

    /// The watch on the member with this tag, if it has just one.
    #[inline(always)]
    pub(super) fn sole_watch(&self, watches: &Watches, tag: u64) -> Option<u32> {
        let first = self.all[self.all.key_of_tag(tag)?.index()].first_watch?;
        next_on_descriptor(watches, first).is_none().then_some(first)
    }

    /// Whether a report from this descriptor proves that it is still the same file.
    #[inline]
    pub(super) fn reports_prove_identity(&self, descriptor: u32) -> bool {
        self.polled == 0 || matches!(self.all[descriptor].seat, Seat::Epoll)
    }

    fn set_mask(&mut self, watches: &mut Watches, descriptor: u32, mask: u32) -> bool {
        let entry = &mut self.all[descriptor];
        let changed = std::mem::replace(&mut entry.mask, mask) != mask;
        let same_file = match entry.seat {
            Seat::Polled(file) => {
                self.poll_list_is_stale |= changed;
                file.is_behind(entry.fd)
            }
            Seat::Epoll => match self.modify(descriptor) {
                Ok(same_file) => same_file,
                Err(_) => {
                    self.dissolve_epoll(watches);
                    return self.all.key_at(descriptor).is_some();
                }
            },
        };
        if !same_file {
            self.end(watches, descriptor);
        }
        same_file
    }

    /// Ends every watch on a descriptor that is gone.
    pub(super) fn end(&mut self, watches: &mut Watches, descriptor: u32) {
        let mut next = self.all[descriptor].first_watch;
        while let Some(index) = next {
            next = next_on_descriptor(watches, index);
            watches.end(index);
        }
        self.may_have_orphans |= matches!(self.all[descriptor].seat, Seat::Epoll);
        self.discard(descriptor);
    }

    fn discard(&mut self, descriptor: u32) {
        self.reseat(descriptor, Seat::Epoll);
        self.by_number.remove(&self.all[descriptor].fd);
        self.all.key_at(descriptor).and_then(|key| self.all.remove(key));
    }

    fn reseat(&mut self, descriptor: u32, seat: Seat) {
        let polled = |seat| usize::from(matches!(seat, Seat::Polled(_)));
        let (before, after) =
            (polled(std::mem::replace(&mut self.all[descriptor].seat, seat)), polled(seat));
        self.polled = self.polled + after - before;
        self.poll_list_is_stale |= before + after > 0;
    }

    pub(super) fn update_poll_list(&mut self, list: &mut PollList) {
        if std::mem::take(&mut self.poll_list_is_stale) {
            let polled = self.all.iter().filter(|(_, entry)| matches!(entry.seat, Seat::Polled(_)));
            list.refill(
                polled
                    .filter(|(_, entry)| entry.mask != 0)
                    .map(|(key, entry)| (key, entry.fd, entry.mask)),
            );
        }
    }

    pub(super) fn report_polled(&mut self, watches: &mut Watches, list: &PollList, count: usize) {
        for (key, condition) in list.news().take(count) {
            match (self.all.get(key), condition) {
                (None, _) => {}
                (Some(_), None) => self.end(watches, key.index()),
                (Some(_), Some(condition)) => {
                    self.report(watches, key.index(), condition, Age::Fresh)
                }
            }
        }
    }

    #[inline(always)]
    fn report(&self, watches: &mut Watches, descriptor: u32, condition: Condition, age: Age) {
        let mut next = self.all[descriptor].first_watch;
        while let Some(index) = next {
            next = next_on_descriptor(watches, index);
            watches.report(index, condition, age);
        }
    }

    fn watches_on<'a>(
        &self,
        watches: &'a Watches,
        descriptor: u32,
    ) -> impl Iterator<Item = u32> + use<'a> {
        std::iter::successors(self.all[descriptor].first_watch, |&index| {
            next_on_descriptor(watches, index)
        })
    }

    /// Makes `target` follow `previous`, or head the list.
    fn link(
        &mut self,
        watches: &mut Watches,
        descriptor: u32,
        previous: Option<u32>,
        target: Option<u32>,
    ) {
        match previous {
            Some(previous) => watches.all[previous].place = Place::Set { descriptor, next: target },
            None => self.all[descriptor].first_watch = target,
        }
    }
}

#[inline]
fn next_on_descriptor(watches: &Watches, index: u32) -> Option<u32> {
    match watches.all[index].place {
        Place::Set { next, .. } => next,
        _ => None,
    }
}

fn not_open(fd: RawFd) -> Error {
    Error::os(format!("cannot watch descriptor {fd}"), Errno::BADF)
}
