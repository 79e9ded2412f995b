//! The watches, and the queue in which ready ones take turns.

use std::collections::VecDeque;
use std::os::fd::RawFd;

use crate::arena::{Arena, Key};
use crate::interest::{Condition, Interest};

/// Who may close a watch's descriptor.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ownership {
    /// It stays open until the watch is removed, so the ring may hold it.
    Owned,
    /// Other code may close it at any time, so nothing may hold it.
    Borrowed,
    /// A notice of the engine's own, which keeps no loop running and is gone in a forked child.
    Internal,
    /// Owned, and waited for by operations, which a stale report cannot harm.
    Operation,
}

/// Where a watch is waited for.
pub(super) enum Place {
    /// In the descriptor set, on a list of the watches that share a number.
    Set {
        descriptor: u32,
        next: Option<u32>,
    },
    Ring(RingPoll),
    /// It is being moved, or its descriptor was closed.
    Nowhere,
}

#[derive(Default)]
pub(super) struct RingPoll {
    /// The request that the kernel has. There is never more than one.
    pub(super) armed: Option<Armed>,
    /// On the list to be armed at the next wait.
    pub(super) listed: bool,
}

pub(super) struct Armed {
    pub(super) interest: Interest,
    pub(super) pass: u64,
    pub(super) changed: bool,
    pub(super) cancelled: bool,
}

/// How far a report can be trusted.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Age {
    /// Made during this pass.
    Fresh,
    /// Good enough for batched readiness.
    Old,
    /// May predate a change, so it must be confirmed in either mode.
    Suspect,
}

#[derive(Clone, Copy)]
pub(super) struct Report {
    pub(super) condition: Condition,
    pub(super) age: Age,
    pass: u64,
}

pub(super) struct Watch {
    pub(super) owner: Key,
    pub(super) fd: RawFd,
    pub(super) ownership: Ownership,
    pub(super) interest: Interest,
    pub(super) paused: bool,
    pub(super) ended: bool,
    pub(super) place: Place,
    /// Present while the watch is in the ready queue.
    report: Option<Report>,
}

impl Watch {
    #[inline]
    pub(super) fn is_queued(&self) -> bool {
        self.report.is_some()
    }

    #[inline]
    pub(super) fn wanted(&self) -> Interest {
        if self.paused || self.ended { Interest::NONE } else { self.interest }
    }
}

#[derive(Default)]
pub(super) struct Watches {
    pub(super) all: Arena<Watch>,
    /// Counts passes. Only a report made in this one is fresh.
    pub(super) pass: u64,
    /// Watches whose descriptors turned out to be closed.
    pub(super) ended: VecDeque<Key>,
    /// A wait comes only when this is empty, so each ready watch gets one turn in a round.
    ready: VecDeque<Key>,
    /// How many at the front of the queue have been fetched ahead.
    warmed: usize,
    /// How many watches of each ownership want something.
    wanting: [usize; 4],
}

impl Watches {
    pub(super) fn insert(
        &mut self,
        owner: Key,
        fd: RawFd,
        ownership: Ownership,
        interest: Interest,
    ) -> Key {
        self.wanting[ownership as usize] += usize::from(!interest.is_empty());
        let place = Place::Nowhere;
        self.all.insert(Watch {
            owner,
            fd,
            ownership,
            interest,
            paused: false,
            ended: false,
            place,
            report: None,
        })
    }

    pub(super) fn remove(&mut self, key: Key) {
        self.change(key.index(), |watch| watch.ended = true);
        self.all.remove(key);
    }

    pub(super) fn clear(&mut self) {
        self.all.take_all().for_each(drop);
        self.ended.clear();
        self.ready.clear();
        self.wanting = [0; 4];
    }

    /// Applies `edit`, and returns whether it changed what the watch wants.
    ///
    /// A changed watch keeps its turn, or a neighbour that keeps changing it could starve it.
    pub(super) fn change(&mut self, index: u32, edit: impl FnOnce(&mut Watch)) -> bool {
        let watch = &mut self.all[index];
        let before = watch.wanted();
        edit(watch);
        let after = watch.wanted();
        let wanting = &mut self.wanting[watch.ownership as usize];
        *wanting = *wanting + usize::from(!after.is_empty()) - usize::from(!before.is_empty());
        if let Some(report) = watch.report.as_mut().filter(|_| before != after) {
            report.age = Age::Suspect;
        }
        before != after
    }

    /// Ends a watch whose descriptor is gone. It stays until its owner removes it.
    pub(super) fn end(&mut self, index: u32) {
        self.change(index, |watch| (watch.ended, watch.place) = (true, Place::Nowhere));
        // A context that never runs must not collect the keys of removed watches for ever.
        if self.ended.len() > 2 * self.all.len() + 16 {
            self.ended.retain(|&key| self.all.get(key).is_some());
        }
        self.ended.extend(self.all.key_at(index));
    }

    pub(super) fn wanting(&self, ownership: Ownership) -> usize {
        self.wanting[ownership as usize]
    }

    /// Queues the watch if `condition` is of interest to it.
    #[inline(always)]
    pub(super) fn report(&mut self, index: u32, condition: Condition, age: Age) {
        let watch = &mut self.all[index];
        if condition.ready_for(watch.wanted()).is_empty() {
            return;
        }
        if watch.report.replace(Report { condition, age, pass: self.pass }).is_none()
            && let Some(key) = self.all.key_at(index)
        {
            self.ready.push_back(key);
        }
    }

    #[inline]
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty() || !self.ended.is_empty()
    }

    /// How many ready watches there are, if the next has not been fetched ahead.
    #[inline(always)]
    pub(super) fn cold(&self) -> usize {
        if self.warmed == 0 { self.ready.len() } else { 0 }
    }

    /// Fetches the first `most` ready watches, and gives their owners.
    pub(super) fn warm(&mut self, most: usize) -> impl Iterator<Item = (Key, Ownership)> + Clone {
        self.warmed = most.min(self.ready.len());
        let (all, coming) = (&self.all, self.ready.iter().take(most));
        coming.clone().for_each(|key| all.prefetch(key.index()));
        coming.filter_map(|&key| all.get(key)).map(|watch| (watch.owner, watch.ownership))
    }

    #[inline(always)]
    pub(super) fn pop_ready(&mut self) -> Option<(u32, Report)> {
        while let Some(key) = self.ready.pop_front() {
            self.warmed = self.warmed.saturating_sub(1);
            let Some(mut report) = self.all.get_mut(key).and_then(|watch| watch.report.take())
            else {
                continue;
            };
            if report.age == Age::Fresh && report.pass != self.pass {
                report.age = Age::Old;
            }
            return Some((key.index(), report));
        }
        None
    }

    /// Forgets every report. Whatever is still ready will be reported again.
    pub(super) fn discard_reports(&mut self) {
        while self.pop_ready().is_some() {}
    }
}
