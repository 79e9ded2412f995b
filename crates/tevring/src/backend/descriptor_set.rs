//! The descriptor set: watches grouped by number, in epoll or on a list for `ppoll`.
//!
//! Neither holds a file open, which is why a plain `close()` really closes it. The price is that
//! a number may come to mean another file, so every change first proves that it has not.
//!
//! The watches on one number form a circle. The first stands for them all: it holds what the kernel
//! has been asked for, and its token is the tag of the epoll member.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, Hasher};
use std::os::fd::{AsFd, RawFd};
use std::rc::Rc;

use rustix::io::Errno;

use super::sleep::PollList;
use crate::config::{Backend, Config, Feature};
use crate::error::{Error, Result};
use crate::interest::{Condition, Interest};
use crate::sys::SysResult;
use crate::sys::epoll::{Change, Epoll, EpollEvent, control};
use crate::sys::poll::FileId;
use crate::table::{Age, Ownership, Place, Table};
use crate::token::Token;

/// The kernel chooses the numbers, so they need no keyed hash, whose keys would take a system call.
#[derive(Default)]
struct NumberHasher(u64);

impl Hasher for NumberHasher {
    fn write(&mut self, bytes: &[u8]) {
        let number = bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
        self.0 = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Samba makes a context with an end time for each call, and those must not open an alarm.
const TIMED_WAITS_BEFORE_ALARM: u8 = 64;

pub(super) struct DescriptorSet {
    /// The first watch on each number.
    firsts: HashMap<RawFd, u32, BuildHasherDefault<NumberHasher>>,
    /// The numbers that are on the poll list, and the file that each meant.
    polled: BTreeMap<RawFd, FileId>,
    epoll: Option<Rc<Epoll>>,
    /// Polled numbers to move into epoll before the next wait.
    to_register: Vec<RawFd>,
    poll_list_is_stale: bool,
    /// A member was closed before we removed it. A duplicate would keep it in the epoll set.
    may_have_orphans: bool,
    may_use_pwait2: bool,
    /// How many more timed waits an epoll set makes before it opens its alarm. Zero is never.
    waits_until_alarm: u8,
    uses_alarm: bool,
    pub(super) may_fall_back: bool,
    pub(super) uses_epoll: bool,
    pub(super) epoll_refusal: Option<Error>,
}

/// The watches that share a number with `first`, starting with it.
fn circle<P>(table: &Table<P>, first: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(first), move |&index| {
        Some(table.watch(index).next).filter(|&next| next != first)
    })
}

/// The same, for `visit` that changes them.
#[inline(always)]
fn for_each_in_circle<P>(
    table: &mut Table<P>,
    first: u32,
    mut visit: impl FnMut(&mut Table<P>, u32),
) {
    let mut index = first;
    loop {
        let next = table.watch(index).next;
        visit(table, index);
        if next == first {
            return;
        }
        index = next;
    }
}

/// The first watch of the member with this tag, if it is still there.
#[inline(always)]
pub(super) fn member<P>(table: &mut Table<P>, tag: u64) -> Option<Token> {
    Token::from_tag(tag)
        .filter(|&token| table.find_watch(token).is_some_and(|it| it.place == Place::Epoll))
}

impl DescriptorSet {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            firsts: HashMap::default(),
            polled: BTreeMap::new(),
            epoll: None,
            to_register: Vec::new(),
            poll_list_is_stale: false,
            may_have_orphans: false,
            may_use_pwait2: config.allows(Feature::EpollPwait2),
            waits_until_alarm: 0,
            uses_alarm: config.uses_alarm,
            may_fall_back: config.may_fall_back(),
            uses_epoll: config.backend != Backend::Poll,
            epoll_refusal: None,
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.firsts.len()
    }

    #[inline(always)]
    pub(super) fn epoll(&self) -> Option<&Rc<Epoll>> {
        self.epoll.as_ref()
    }

    #[inline(always)]
    pub(super) fn has_polled(&self) -> bool {
        !self.polled.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.firsts.clear();
        self.polled.clear();
        self.to_register.clear();
        (self.epoll, self.poll_list_is_stale) = (None, true);
    }

    /// The first watch on each number, in the order of the numbers.
    fn all_firsts(&self) -> Vec<(RawFd, u32)> {
        let mut all: Vec<_> = self.firsts.iter().map(|(&fd, &first)| (fd, first)).collect();
        all.sort_unstable();
        all
    }

    /// Adds a watch, or says why it cannot be.
    pub(super) fn add<P>(&mut self, table: &mut Table<P>, index: u32) -> Result<()> {
        if self.join_existing(table, index) {
            return Ok(());
        }
        let watch = table.watch_mut(index);
        (watch.previous, watch.next, watch.registered) = (index, index, watch.wanted());
        let fd = watch.fd;
        match if self.uses_epoll { self.enter_epoll(table, index) } else { Ok(false) } {
            Ok(true) => table.watch_mut(index).place = Place::Epoll,
            refused => {
                refused.map(drop).or_else(|error| self.give_up_epoll(table, error))?;
                let what = || Error::os(format!("cannot watch descriptor {fd}"), Errno::BADF);
                self.move_to(table, index, Some(FileId::of(fd).ok_or_else(what)?));
            }
        }
        self.firsts.insert(fd, index);
        Ok(())
    }

    /// Takes over a watch from the ring. Any failure shows at the next wait.
    pub(super) fn adopt<P>(&mut self, table: &mut Table<P>, index: u32) {
        if self.join_existing(table, index) {
            return;
        }
        let watch = table.watch_mut(index);
        (watch.previous, watch.next, watch.registered) = (index, index, watch.wanted());
        let fd = watch.fd;
        let Some(file) = FileId::of(fd) else { return table.end_watch(index) };
        self.move_to(table, index, Some(file));
        self.firsts.insert(fd, index);
        self.to_register.push(fd);
    }

    /// Joins the watches that this number has, if they are on the same file. If not, ends them.
    fn join_existing<P>(&mut self, table: &mut Table<P>, index: u32) -> bool {
        let new = *table.watch(index);
        let Some(&first) = self.firsts.get(&new.fd) else { return false };
        if new.ownership == Ownership::Internal {
            self.end(table, index);
            return false;
        }
        if !self.register(table, first, table.watch(first).registered | new.wanted()) {
            return false;
        }
        let place = table.watch(first).place;
        let last = std::mem::replace(&mut table.watch_mut(first).previous, index);
        table.watch_mut(last).next = index;
        let watch = table.watch_mut(index);
        (watch.place, watch.previous, watch.next) = (place, last, first);
        true
    }

    pub(super) fn remove<P>(&mut self, table: &mut Table<P>, index: u32) {
        let watch = *table.watch(index);
        if watch.next == index {
            // At once: after the caller closes the number, a duplicate would pin the member.
            if let (Place::Epoll, Some(epoll)) = (watch.place, &self.epoll) {
                let removed = control(epoll.as_fd(), Change::Delete, watch.fd, 0, 0);
                self.may_have_orphans |= removed.is_err();
            }
            return self.forget(watch.fd);
        }
        table.watch_mut(watch.previous).next = watch.next;
        table.watch_mut(watch.next).previous = watch.previous;
        if self.firsts[&watch.fd] == index {
            self.firsts.insert(watch.fd, watch.next);
            self.poll_list_is_stale |= watch.place == Place::PollList;
            let wanted = wanted_by_all(table, watch.next, watch.registered);
            self.register(table, watch.next, wanted);
        } else {
            self.refresh(table, watch.next);
        }
    }

    /// Follows a change in what the watch at `index`, or one that has left its number, wants.
    pub(super) fn refresh<P>(&mut self, table: &mut Table<P>, index: u32) {
        let watch = table.watch(index);
        let first = if watch.next == index { index } else { self.firsts[&watch.fd] };
        let registered = table.watch(first).registered;
        let wanted = wanted_by_all(table, first, registered | watch.wanted());
        if wanted != registered {
            self.register(table, first, wanted);
        }
    }

    /// Whether a watch's number still means the file that was watched. If not, its watches end.
    pub(super) fn verify<P>(&mut self, table: &mut Table<P>, index: u32) -> bool {
        let first = self.firsts[&table.watch(index).fd];
        self.register(table, first, table.watch(first).registered)
    }

    /// Asks the kernel for `interest`. False if the number's watches have ended instead.
    fn register<P>(&mut self, table: &mut Table<P>, first: u32, interest: Interest) -> bool {
        let watch = table.watch_mut(first);
        let changed = std::mem::replace(&mut watch.registered, interest) != interest;
        let same_file = if watch.place == Place::PollList {
            self.poll_list_is_stale |= changed;
            self.polled[&watch.fd].is_behind(watch.fd)
        } else if let Ok(same_file) = self.modify(table, first) {
            same_file
        } else {
            self.dissolve_epoll(table);
            return table.watch(first).is_in_set();
        };
        if !same_file {
            self.end(table, first);
        }
        same_file
    }

    /// Ends every watch in the set on the number of the one at `index`.
    pub(super) fn end<P>(&mut self, table: &mut Table<P>, index: u32) {
        let fd = table.watch(index).fd;
        let first = self.firsts[&fd];
        self.may_have_orphans |= table.watch(first).place == Place::Epoll;
        for_each_in_circle(table, first, Table::end_watch);
        self.forget(fd);
    }

    fn forget(&mut self, fd: RawFd) {
        self.firsts.remove(&fd);
        self.poll_list_is_stale |= self.polled.remove(&fd).is_some();
    }

    /// Notes that a number is on the poll list, as `file`, or else in epoll.
    fn move_to<P>(&mut self, table: &mut Table<P>, first: u32, file: Option<FileId>) {
        let fd = table.watch(first).fd;
        let place = if file.is_some() { Place::PollList } else { Place::Epoll };
        match file {
            Some(file) => self.polled.insert(fd, file),
            None => self.polled.remove(&fd),
        };
        self.poll_list_is_stale = true;
        for_each_in_circle(table, first, |table, index| table.watch_mut(index).place = place);
    }

    pub(super) fn update_poll_list<P>(&mut self, table: &Table<P>, list: &mut PollList) {
        if std::mem::take(&mut self.poll_list_is_stale) {
            let firsts = self.polled.keys().map(|fd| self.firsts[fd]);
            let entries = firsts.map(|first| (table.token_at(first), table.watch(first)));
            let wanting = entries.filter(|(_, watch)| !watch.registered.is_empty());
            list.refill(wanting.map(|(token, it)| (token, it.fd, it.registered.to_mask())));
        }
    }

    pub(super) fn report_polled<P>(&mut self, table: &mut Table<P>, list: &PollList, count: usize) {
        for (first, condition) in list.news().take(count) {
            match (table.find_watch(first).is_some_and(|watch| watch.is_in_set()), condition) {
                (false, _) => {}
                (true, None) => self.end(table, first.index),
                (true, Some(condition)) => report(table, first.index, condition, Age::Fresh),
            }
        }
    }
}

/// What all of a number's watches want, which is known to be no more than `most`.
fn wanted_by_all<P>(table: &Table<P>, first: u32, most: Interest) -> Interest {
    let mut wanted = Interest::NONE;
    circle(table, first).find(|&index| {
        wanted |= table.watch(index).wanted();
        wanted == most
    });
    wanted
}

#[inline(always)]
fn report<P>(table: &mut Table<P>, first: u32, condition: Condition, age: Age) {
    for_each_in_circle(
        table,
        first,
        #[inline(always)]
        |table, index| table.report(index, condition, age),
    );
}

/// Moving descriptors into and out of epoll.
impl DescriptorSet {
    fn control<P>(epoll: &Epoll, change: Change, table: &Table<P>, first: u32) -> SysResult<()> {
        let (watch, tag) = (table.watch(first), table.token_at(first).to_tag());
        control(epoll.as_fd(), change, watch.fd, watch.registered.to_mask(), tag)
    }

    /// Applies the mask and the tag. False if the number is closed or means another file.
    fn modify<P>(&self, table: &Table<P>, first: u32) -> SysResult<bool> {
        let epoll = self.epoll.as_ref().ok_or(Errno::BADF)?;
        match Self::control(epoll, Change::Modify, table, first) {
            Ok(()) => Ok(true),
            Err(Errno::NOENT | Errno::BADF | Errno::INVAL) => Ok(false),
            Err(Errno::PERM) if is_usable(epoll) => Ok(false),
            Err(errno) => Err(errno),
        }
    }

    /// Adds a descriptor to epoll. False if it is not open, or is a file that is always ready.
    fn enter_epoll<P>(&mut self, table: &Table<P>, first: u32) -> Result<bool> {
        let epoll = match &self.epoll {
            Some(epoll) if epoll.owns(table.watch(first).fd) => return Ok(false),
            Some(epoll) => epoll,
            None => {
                let epoll = Epoll::new(self.may_use_pwait2)
                    .map_err(|errno| Error::os("epoll_create1", errno))?;
                if epoll.owns(table.watch(first).fd) {
                    // The number was free, so the descriptor is not open.
                    return Ok(false);
                }
                self.waits_until_alarm = if self.uses_alarm { TIMED_WAITS_BEFORE_ALARM } else { 0 };
                self.epoll.insert(Rc::new(epoll))
            }
        };
        let apply = |change| Self::control(epoll, change, table, first);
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
    pub(super) fn settle<P>(&mut self, table: &mut Table<P>) -> Result<()> {
        while let Some(&fd) = self.to_register.last() {
            let first = self.firsts.get(&fd).copied().filter(|_| self.polled.contains_key(&fd));
            if let Some(first) = first.filter(|&first| self.uses_epoll && self.verify(table, first))
            {
                match self.enter_epoll(table, first) {
                    Ok(true) => self.move_to(table, first, None),
                    Ok(false) => {}
                    Err(error) => return self.give_up_epoll(table, error),
                }
            }
            self.to_register.pop();
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn count_timed_wait<P>(&mut self, table: &mut Table<P>) {
        if self.waits_until_alarm > 0 {
            self.waits_until_alarm -= 1;
            if self.waits_until_alarm == 0 {
                self.open_alarm(table);
            }
        }
    }

    /// If that fails, waits keep their own timeouts.
    #[cold]
    fn open_alarm<P>(&mut self, table: &mut Table<P>) {
        let number = self.epoll.as_ref().and_then(|epoll| epoll.open_alarm().ok());
        // The number was free, so these watches' descriptor is closed.
        if let Some(&first) = number.and_then(|number| self.firsts.get(&number)) {
            self.end(table, first);
        }
    }

    /// Moves to poll for good, where that is allowed.
    #[cold]
    pub(super) fn give_up_epoll<P>(&mut self, table: &mut Table<P>, error: Error) -> Result<()> {
        if !self.may_fall_back {
            return Err(error);
        }
        self.rebuild(table);
        self.to_register.clear();
        #[cfg(feature = "tracing")]
        tracing::warn!(%error, "moving from epoll to poll");
        self.uses_epoll = false;
        self.epoll_refusal = Some(error.within("epoll is unavailable"));
        Ok(())
    }

    /// Moves from poll to epoll for good.
    pub(super) fn require_epoll(&mut self) {
        self.may_fall_back = false;
        if !std::mem::replace(&mut self.uses_epoll, true) {
            self.to_register = self.polled.keys().rev().copied().collect();
        }
    }

    /// Starts a new epoll set, leaving out members that the old one knows to be closed.
    #[cold]
    fn rebuild<P>(&mut self, table: &mut Table<P>) {
        for (_, first) in self.all_firsts() {
            if table.watch(first).place == Place::Epoll && self.modify(table, first) == Ok(false) {
                self.end(table, first);
            }
        }
        self.dissolve_epoll(table);
    }

    /// Lets go of the epoll set without touching it. The next wait makes another.
    #[cold]
    pub(super) fn dissolve_epoll<P>(&mut self, table: &mut Table<P>) {
        for (fd, first) in self.all_firsts().into_iter().rev() {
            if table.watch(first).place == Place::Epoll {
                match FileId::of(fd) {
                    Some(file) => self.move_to(table, first, Some(file)),
                    None => self.end(table, first),
                }
                self.to_register.push(fd);
            }
        }
        (self.epoll, self.may_have_orphans) = (None, false);
    }

    #[inline(always)]
    pub(super) fn report_epoll<P>(
        &mut self,
        table: &mut Table<P>,
        events: &[EpollEvent],
        age: Age,
    ) {
        // The kernel's work has pushed them out of the cache, and this lets the misses overlap.
        events.iter().skip(1).for_each(|event| table.prefetch(event.tag() as u32));
        for event in events {
            match member(table, event.tag()) {
                Some(first) => report(table, first.index, event.condition(), age),
                // An orphan cannot be removed, and would be reported for ever.
                None if self.may_have_orphans => return self.rebuild(table),
                None => {}
            }
        }
    }
}

/// Tells a filter's `EPERM` from the one that epoll gives for a regular file.
fn is_usable(epoll: &Epoll) -> bool {
    control(epoll.as_fd(), Change::Add, -1, 0, 0) == Err(Errno::BADF)
}
