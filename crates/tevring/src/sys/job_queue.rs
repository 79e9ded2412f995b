//! A first-in, first-out queue from which a job can be withdrawn in O(log n).

use std::collections::VecDeque;

/// Names a job. A queue never gives the same one twice.
pub(crate) type JobId = u64;

pub(crate) struct JobQueue<J> {
    /// In order of id. A withdrawn job leaves a gap, so that the others need not move.
    entries: VecDeque<(JobId, Option<J>)>,
    len: usize,
    last_id: JobId,
}

impl<J> Default for JobQueue<J> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), len: 0, last_id: 0 }
    }
}

impl<J> JobQueue<J> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push(&mut self, job: J) -> JobId {
        self.last_id += 1;
        self.len += 1;
        self.entries.push_back((self.last_id, Some(job)));
        self.last_id
    }

    pub(crate) fn pop(&mut self) -> Option<(JobId, J)> {
        loop {
            if let (id, Some(job)) = self.entries.pop_front()? {
                self.len -= 1;
                return Some((id, job));
            }
        }
    }

    pub(crate) fn remove(&mut self, id: JobId) -> Option<J> {
        let at = self.entries.binary_search_by_key(&id, |entry| entry.0).ok()?;
        let job = self.entries[at].1.take()?;
        self.len -= 1;
        // Gaps must not pile up while every thread is stuck.
        if self.entries.len() > 2 * self.len {
            self.entries.retain(|entry| entry.1.is_some());
        }
        Some(job)
    }
}
