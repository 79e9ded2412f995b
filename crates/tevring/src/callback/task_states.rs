//! Whether a context's tasks have ended or been aborted, in a form that any thread may read.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const ABORTED: u64 = 1;
const FIRST_CHUNK_BITS: u32 = 4;

/// One task among all that a context ever has.
#[derive(Clone, Copy, Debug)]
pub(super) struct TaskKey {
    pub(super) index: u32,
    /// Twice the number of tasks that had this index before.
    generation: u64,
}

/// A word for each index. The chunks double in size and never move, so no access needs a lock.
#[derive(Default)]
pub(super) struct TaskStates([OnceLock<Box<[AtomicU64]>>; (33 - FIRST_CHUNK_BITS) as usize]);

impl TaskStates {
    #[inline]
    fn word(&self, index: u32) -> &AtomicU64 {
        let position = index as usize + (1 << FIRST_CHUNK_BITS);
        let bits = position.ilog2();
        let allocate = || (0..1_usize << bits).map(|_| AtomicU64::new(0)).collect();
        &self.0[(bits - FIRST_CHUNK_BITS) as usize].get_or_init(allocate)[position - (1 << bits)]
    }

    /// For the context's thread, as is [`TaskStates::end`].
    #[inline]
    pub(super) fn begin(&self, index: u32) -> TaskKey {
        TaskKey { index, generation: self.word(index).load(Relaxed) }
    }

    #[inline]
    pub(super) fn end(&self, index: u32) {
        let word = self.word(index);
        word.store((word.load(Relaxed) | ABORTED) + 1, Release);
    }

    pub(super) fn has_ended(&self, task: TaskKey) -> bool {
        self.word(task.index).load(Acquire) & !ABORTED != task.generation
    }

    /// True only for the first call, and only if the task has not ended.
    pub(super) fn claim_abort(&self, TaskKey { index, generation }: TaskKey) -> bool {
        self.word(index).compare_exchange(generation, generation | ABORTED, AcqRel, Acquire).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_index_has_a_word_of_its_own_and_an_old_key_reaches_no_later_task() {
        let states = TaskStates::default();
        for index in 0..1000 {
            let first = states.begin(index);
            assert_eq!(first.generation, 0);
            assert!(states.claim_abort(first) && !states.claim_abort(first));
            assert!(!states.has_ended(first));
            states.end(index);
            let second = states.begin(index);
            assert!(states.has_ended(first) && !states.claim_abort(first));
            assert!(!states.has_ended(second));
        }
    }
}
