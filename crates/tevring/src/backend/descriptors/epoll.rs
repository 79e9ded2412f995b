//! Moving descriptors into and out of epoll.

use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

use rustix::io::Errno;

use super::{Descriptor, DescriptorSet, Seat};
use crate::arena::Key;
use crate::backend::watches::{Age, Watches};
use crate::error::{Error, Result};
use crate::sys::SysResult;
use crate::sys::epoll::{Change, Epoll, EpollEvent, control};
use crate::sys::poll::FileId;

impl DescriptorSet {
    /// Applies the mask. False if the number is closed or means another file.
    pub(super) fn modify(&self, descriptor: u32) -> SysResult<bool> {
        let (Some(epoll), Some(key)) = (&self.epoll, self.all.key_at(descriptor)) else {
            return Err(Errno::BADF);
        };
        let Descriptor { fd, mask, .. } = self.all[descriptor];
        match control(epoll.as_fd(), Change::Modify, fd, mask, key.to_tag()) {
            Ok(()) => Ok(true),
            Err(Errno::NOENT | Errno::BADF | Errno::INVAL) => Ok(false),
            Err(Errno::PERM) if is_usable(epoll) => Ok(false),
            Err(errno) => Err(errno),
        }
    }

    /// Adds a descriptor to epoll. False if it is not open, or is a file that is always ready.
    pub(super) fn enter_epoll(&mut self, key: Key) -> Result<bool> {
        let epoll = match &self.epoll {
            Some(epoll) => epoll,
            None => {
                let fd = self.all[key.index()].fd;
                let epoll = Epoll::new(self.may_use_pwait2)
                    .map_err(|errno| Error::os("epoll_create1", errno))?;
                if epoll.as_fd().as_raw_fd() == fd {
                    // The number was free, so the descriptor is not open.
                    return Ok(false);
                }
                self.epoll.insert(Rc::new(epoll))
            }
        };
        let Descriptor { fd, mask, .. } = self.all[key.index()];
        let apply = |change| control(epoll.as_fd(), change, fd, mask, key.to_tag());
        // An orphan under the same number and file is as good as a new member.
        match apply(Change::Add)
            .or_else(|errno| if errno == Errno::EXIST { apply(Change::Modify) } else { Err(errno) })
        {
            Ok(()) => Ok(true),
            Err(Errno::BADF) => Ok(false),
            Err(Errno::PERM) if is_usable(epoll) => Ok(false),
            Err(errno @ Errno::NOSPC) => {
                Err(Error::os("epoll_ctl", errno)
                    .advise("raise the sysctl fs.epoll.max_user_watches"))
            }
            Err(errno) => Err(Error::os("epoll_ctl", errno)),
        }
    }

    /// Moves into epoll whatever should be there.
    #[inline]
    pub(in crate::backend) fn settle(&mut self, watches: &mut Watches) -> Result<()> {
        while let Some(&key) = self.unseated.last() {
            if self.uses_epoll && self.all.get(key).is_some() && self.verify(watches, key.index()) {
                match self.enter_epoll(key) {
                    Ok(true) => self.reseat(key.index(), Seat::Epoll),
                    Ok(false) => {}
                    Err(error) => return self.give_up_epoll(watches, error),
                }
            }
            self.unseated.pop();
        }
        Ok(())
    }

    /// Moves to poll for good, where that is allowed.
    #[cold]
    pub(in crate::backend) fn give_up_epoll(
        &mut self,
        watches: &mut Watches,
        error: Error,
    ) -> Result<()> {
        if !self.may_fall_back {
            return Err(error);
        }
        self.rebuild(watches);
        self.unseated.clear();
        #[cfg(feature = "tracing")]
        tracing::warn!(%error, "moving from epoll to poll");
        self.uses_epoll = false;
        self.epoll_refusal = Some(error.within("epoll is unavailable"));
        Ok(())
    }

    /// Moves from poll to epoll for good.
    pub(in crate::backend) fn require_epoll(&mut self) {
        self.may_fall_back = false;
        if !std::mem::replace(&mut self.uses_epoll, true) {
            self.unseated = self.all.keys();
            self.unseated.reverse();
        }
    }

    /// Starts a new epoll set, leaving out members that the old one knows to be closed.
    #[cold]
    fn rebuild(&mut self, watches: &mut Watches) {
        for key in self.all.keys() {
            if matches!(self.all[key.index()].seat, Seat::Epoll)
                && self.modify(key.index()) == Ok(false)
            {
                self.end(watches, key.index());
            }
        }
        self.dissolve_epoll(watches);
    }

    /// Lets go of the epoll set without touching it. The next wait makes another.
    #[cold]
    pub(in crate::backend) fn dissolve_epoll(&mut self, watches: &mut Watches) {
        for key in self.all.keys().into_iter().rev() {
            if let Descriptor { seat: Seat::Epoll, fd, .. } = self.all[key.index()] {
                match FileId::of(fd) {
                    Some(file) => self.reseat(key.index(), Seat::Polled(file)),
                    None => self.end(watches, key.index()),
                }
                self.unseated.push(key);
            }
        }
        (self.epoll, self.may_have_orphans) = (None, false);
    }

    #[inline(always)]
    pub(in crate::backend) fn report_epoll(
        &mut self,
        watches: &mut Watches,
        events: &[EpollEvent],
        age: Age,
    ) {
        if events.len() > 2 {
            self.warm(watches, events);
        }
        for event in events {
            match self.all.key_of_tag(event.tag()) {
                Some(key) => self.report(watches, key.index(), event.condition(), age),
                // An orphan cannot be removed, and would be reported for ever.
                None if self.may_have_orphans => return self.rebuild(watches),
                None => {}
            }
        }
    }

    /// Fetches what reporting these will touch, so that the cache misses overlap.
    #[inline(never)]
    fn warm(&self, watches: &Watches, events: &[EpollEvent]) {
        let members = events.iter().map(|event| event.tag() as u32);
        members.clone().for_each(|index| self.all.prefetch(index));
        let firsts = members.filter_map(|index| self.all.at(index)?.first_watch);
        firsts.for_each(|index| watches.all.prefetch(index));
    }

    /// At once: after the caller closes the number, a duplicate would pin the member.
    pub(super) fn leave_epoll(&mut self, descriptor: u32) {
        if let (Seat::Epoll, Some(epoll)) = (self.all[descriptor].seat, &self.epoll) {
            let removed = control(epoll.as_fd(), Change::Delete, self.all[descriptor].fd, 0, 0);
            self.may_have_orphans |= removed.is_err();
        }
    }
}

/// Tells a filter's `EPERM` from the one that epoll gives for a regular file.
fn is_usable(epoll: &Epoll) -> bool {
    control(epoll.as_fd(), Change::Add, -1, 0, 0) == Err(Errno::BADF)
}
