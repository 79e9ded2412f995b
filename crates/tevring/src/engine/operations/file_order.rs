//! Keeps a change to a file that was abandoned too late to be stopped ahead of later calls.
//!
//! Nobody can wait for such a change, so without this a dropped write could land after the
//! truncation, or the new contents, that followed it.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustix::fs::FileType;

use super::stopping::PATIENCE;
use super::{Operations, Record, Stage};
use crate::arena::Key;
use crate::clock::{Nanos, real_time, span_nanos};
use crate::op::Fallback;
use crate::op::describe::{Lane, Plan};
use crate::resource::descriptor::{Descriptor, Inner, Kind};
use crate::sys::file::{Inode, identify};

#[derive(Default)]
pub(super) struct AbandonedChanges {
    /// By the index of the operation.
    changes: BTreeMap<u32, Change>,
    /// The same indexes, under each subject and its class.
    by_subject: BTreeMap<(Subject, Order), u32>,
}

/// The serial numbers of the first operation submitted after it was abandoned, and of its own.
type Order = (u64, u64);

struct Change {
    subjects: Vec<Subject>,
    order: Order,
    /// When those that only might be on the same file stop waiting for it. Otherwise one disk that
    /// does not answer would hold up every call by name.
    patience_ends: Nanos,
    waiters: Vec<Key>,
}

/// What an operation acts on.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Subject {
    File(Inode),
    /// A direct descriptor, which cannot be asked for its file.
    Slot(*const Inner),
    /// Whatever a path leads to, and the class of the slots too.
    Unknown,
    /// The class of all `File`s.
    Known,
}

impl Subject {
    fn of(fd: &Descriptor) -> Self {
        match fd.0.lend(identify) {
            None => Self::Slot(Rc::as_ptr(&fd.0)),
            Some(Ok((FileType::Directory, _)) | Err(_)) => Self::Unknown,
            Some(Ok((_, id))) => Self::File(id),
        }
    }

    fn with_class(self) -> [Self; 2] {
        [self, if matches!(self, Self::File(_)) { Self::Known } else { Self::Unknown }]
    }

    /// The classes of which there is no telling whether they are the same file.
    fn doubts(self) -> &'static [Self] {
        if matches!(self, Self::File(_)) { &[Self::Unknown] } else { &[Self::Unknown, Self::Known] }
    }
}

impl AbandonedChanges {
    /// The last change to `subject` that was abandoned before `key` was submitted.
    fn last_before(&self, subject: Subject, key: Key) -> Option<u32> {
        let earlier = (subject, (0, 0))..=(subject, (key.serial(), u64::MAX));
        self.by_subject.range(earlier).next_back().map(|(_, &index)| index)
    }
}

impl Record {
    /// The files that its present step acts on.
    fn subjects(&self) -> Vec<Subject> {
        let is_on_disk = matches!(self.facts.fallback, Fallback::Pool | Fallback::ReadinessOrPool);
        match &self.target {
            // A close waits for its own descriptor's operations, and changes nothing.
            _ if !is_on_disk || self.facts.unstoppable => Vec::new(),
            None => vec![Subject::Unknown],
            Some(target) => {
                let files = self.second.iter().chain([target]);
                files.filter(|fd| fd.0.kind() == Kind::File).map(Subject::of).collect()
            }
        }
    }
}

impl Operations {
    /// To be called when the operation at `index` has been abandoned and cancelled.
    pub(super) fn note_abandoned_change(&mut self, index: u32) {
        let Some((key, record)) = self.records.entry_at(index) else { return };
        let is_changing = record.facts.changes_files && record.stage.is_in_flight();
        let subjects = if is_changing { record.subjects() } else { Vec::new() };
        let AbandonedChanges { changes, by_subject } = &mut self.abandoned_changes;
        if subjects.is_empty() || changes.contains_key(&index) {
            return;
        }
        let order = (self.records.next_key().serial(), key.serial());
        let subjects = Vec::from_iter(subjects.into_iter().flat_map(Subject::with_class));
        by_subject.extend(subjects.iter().map(|&subject| ((subject, order), index)));
        let patience_ends = real_time().saturating_add(span_nanos(PATIENCE));
        changes.insert(index, Change { subjects, order, patience_ends, waiters: Vec::new() });
    }

    #[inline]
    pub(super) fn change_has_ended(&mut self, index: u32) {
        let Some(change) = self.abandoned_changes.changes.remove(&index) else { return };
        for subject in change.subjects {
            self.abandoned_changes.by_subject.remove(&(subject, change.order));
        }
        for waiter in change.waiters {
            if self.records.get(waiter).is_some_and(|record| record.stage == Stage::Parked) {
                self.cut_sleep(waiter.index());
                self.queue(waiter.index());
            }
        }
    }

    /// How to wait, if an abandoned operation must end before this one's next step.
    #[inline(always)]
    pub(super) fn await_abandoned(&mut self, key: Key) -> Option<Plan> {
        if self.records.len() == self.wanted {
            return None;
        }
        self.await_source(key).or_else(|| self.await_change(key))
    }

    /// A splice does not queue behind a stream's reads, where one may yet put bytes back.
    fn await_source(&self, key: Key) -> Option<Plan> {
        const BRIEFLY: Nanos = 100_000;
        let source = &self.records[key.index()].second.as_ref()?.0;
        let (first, _) = source.lanes[Lane::Input as usize].get()?;
        self.records[first].owner.is_none().then_some(Plan::Sleep(BRIEFLY))
    }

    fn await_change(&mut self, key: Key) -> Option<Plan> {
        let all = &mut self.abandoned_changes;
        if all.changes.is_empty() {
            return None;
        }
        let (subjects, now) = (self.records[key.index()].subjects(), real_time());
        let mut certain = subjects.iter().filter(|&&subject| subject != Subject::Unknown);
        let mut doubtful = subjects.iter().flat_map(|subject| subject.doubts());
        let patience = |index| {
            let left = all.changes[&index].patience_ends - now;
            (left > 0).then_some((index, Plan::Sleep(left)))
        };
        let (index, plan) = certain
            .find_map(|&subject| Some((all.last_before(subject, key)?, Plan::Park)))
            .or_else(|| doubtful.find_map(|&class| patience(all.last_before(class, key)?)))?;
        all.changes.get_mut(&index)?.waiters.push(key);
        Some(plan)
    }
}
