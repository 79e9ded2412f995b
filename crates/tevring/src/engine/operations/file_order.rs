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

/// By the index of the operation.
pub(super) type AbandonedChanges = BTreeMap<u32, Change>;

pub(super) struct Change {
    subjects: Vec<Subject>,
    /// The key of the first operation that was submitted after it was abandoned.
    next_key: Key,
    /// When those that only might be on the same file stop waiting for it. Otherwise one disk that
    /// does not answer would hold up every call by name.
    patience_ends: Nanos,
    waiters: Vec<Key>,
}

/// What an operation acts on.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    File(Inode),
    /// A direct descriptor, which cannot be asked for its file.
    Slot(*const Inner),
    /// Whatever a path leads to.
    Name,
}

impl Subject {
    fn of(fd: &Descriptor) -> Self {
        match fd.0.lend(identify) {
            None => Self::Slot(Rc::as_ptr(&fd.0)),
            Some(Ok((FileType::Directory, _)) | Err(_)) => Self::Name,
            Some(Ok((_, id))) => Self::File(id),
        }
    }

    /// `None` if there is no telling.
    fn is_same_as(self, other: Self) -> Option<bool> {
        match (self, other) {
            (Self::File(_), Self::File(_)) => Some(self == other),
            (Self::Slot(_), Self::Slot(_)) if self == other => Some(true),
            _ => None,
        }
    }
}

impl Record {
    /// The files that its present step acts on.
    fn subjects(&self) -> Vec<Subject> {
        let is_on_disk = matches!(self.facts.fallback, Fallback::Pool | Fallback::ReadinessOrPool);
        match &self.target {
            // A close waits for its own descriptor's operations, and changes nothing.
            _ if !is_on_disk || self.facts.unstoppable => Vec::new(),
            None => vec![Subject::Name],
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
        let is_changing =
            |record: &&Record| record.facts.changes_files && record.stage.is_in_flight();
        let Some(subjects) = self.records.at(index).filter(is_changing).map(Record::subjects)
        else {
            return;
        };
        if !subjects.is_empty() {
            let now = real_time();
            self.abandoned_changes.entry(index).or_insert(Change {
                subjects,
                next_key: self.records.next_key(),
                patience_ends: now.saturating_add(span_nanos(PATIENCE)),
                waiters: Vec::new(),
            });
        }
    }

    #[inline]
    pub(super) fn change_has_ended(&mut self, index: u32) {
        let Some(change) = self.abandoned_changes.remove(&index) else { return };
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
        if self.abandoned_changes.is_empty() {
            return None;
        }
        let subjects = self.records[key.index()].subjects();
        let now = real_time();
        let earlier = |change: &&mut Change| !key.is_older_than(change.next_key);
        self.abandoned_changes.values_mut().rev().filter(earlier).find_map(|change| {
            let mut verdicts = subjects
                .iter()
                .flat_map(|ours| change.subjects.iter().map(|theirs| ours.is_same_as(*theirs)));
            let plan = if verdicts.clone().any(|same| same == Some(true)) {
                Plan::Park
            } else if verdicts.any(|same| same.is_none()) && now < change.patience_ends {
                Plan::Sleep(change.patience_ends - now)
            } else {
                return None;
            };
            change.waiters.push(key);
            Some(plan)
        })
    }
}
