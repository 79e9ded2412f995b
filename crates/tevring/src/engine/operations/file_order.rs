//! Keeps a change to a file that was abandoned too late to be stopped ahead of later calls.
//!
//! Nobody can wait for such a change, so without this a dropped write could land after the
//! truncation, or the new contents, that followed it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use rustix::fs::FileType;

use crate::clock::{Nanos, real_time, span_nanos};
use crate::op::Fallback;
use crate::op::plan::Plan;
use crate::resource::descriptor::{Descriptor, Inner, Kind};
use crate::sys::file::{Inode, identify};
use crate::table::Record;
use crate::token::Token;

/// How long a disk that does not answer is waited for.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct AbandonedChanges {
    /// How many there have been, which numbers them.
    pub(super) count: u64,
    /// By the index of the operation.
    changes: BTreeMap<u32, Change>,
    /// The same indexes, under each subject and its class, and then by number.
    by_subject: BTreeMap<(Subject, u64), u32>,
}

struct Change {
    subjects: Vec<Subject>,
    number: u64,
    /// When those that only might be on the same file stop waiting for it. Otherwise one disk that
    /// does not answer would hold up every call by name.
    patience_ends: Nanos,
    waiters: Vec<Token>,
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

impl AbandonedChanges {
    /// To be called when the operation at `index` has been abandoned and cancelled.
    pub(super) fn note(&mut self, index: u32, record: &Record) {
        if !(record.facts.changes_files && record.stage.is_in_flight()) {
            return;
        }
        let subjects = Vec::from_iter(record.subjects().into_iter().flat_map(Subject::with_class));
        let (number, patience_ends) =
            (self.count, real_time().saturating_add(span_nanos(PATIENCE)));
        self.count += 1;
        self.by_subject.extend(subjects.iter().map(|&subject| ((subject, number), index)));
        self.changes.insert(index, Change { subjects, number, patience_ends, waiters: Vec::new() });
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_subject.is_empty()
    }

    /// Gives the operations that were waiting for the one at `index`.
    pub(super) fn end(&mut self, index: u32) -> Vec<Token> {
        let Some(change) = self.changes.remove(&index) else { return Vec::new() };
        for subject in change.subjects {
            self.by_subject.remove(&(subject, change.number));
        }
        change.waiters
    }

    /// How to wait, if a change must end before this operation's next step.
    pub(super) fn plan_wait(&mut self, token: Token, record: &Record) -> Option<Plan> {
        if self.is_empty() {
            return None;
        }
        let (subjects, now) = (record.subjects(), real_time());
        let last_change_to = |subject| {
            let earlier = self.by_subject.range((subject, 0)..(subject, record.changes_before));
            earlier.map(|(_, &index)| index).next_back()
        };
        let mut certain = subjects.iter().filter(|&&subject| subject != Subject::Unknown);
        let mut doubtful = subjects.iter().flat_map(|subject| subject.doubts());
        let patience = |index| {
            let left = self.changes[&index].patience_ends - now;
            (left > 0).then_some((index, Plan::Sleep(left)))
        };
        let (index, plan) = certain
            .find_map(|&subject| Some((last_change_to(subject)?, Plan::Park)))
            .or_else(|| doubtful.find_map(|&class| patience(last_change_to(class)?)))?;
        self.changes.get_mut(&index)?.waiters.push(token);
        Some(plan)
    }
}
