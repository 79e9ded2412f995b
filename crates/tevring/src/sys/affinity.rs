//! Keeping a thread on one CPU.

use std::cell::Cell;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::SysResult;

thread_local! {
    /// The mask that this thread had before it was pinned.
    static UNPINNED: Cell<Option<CpuSet>> = const { Cell::new(None) };
}

/// The CPUs in the calling thread's mask, in order.
pub(crate) fn allowed_cpus() -> SysResult<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect())
}

/// Keeps the calling thread on one CPU until this is dropped.
pub(crate) struct Pinned {
    mask: CpuSet,
    outer: Option<CpuSet>,
}

impl Pinned {
    /// `cpu` must be one of [`allowed_cpus`].
    pub(crate) fn to(cpu: usize) -> SysResult<Self> {
        let (mask, mut single, outer) = (sched_getaffinity(None)?, CpuSet::new(), UNPINNED.get());
        single.set(cpu);
        sched_setaffinity(None, &single)?;
        UNPINNED.set(outer.or(Some(mask)));
        Ok(Self { mask, outer })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        UNPINNED.set(self.outer);
        // This fails only if all those CPUs have been taken away, and the kernel has moved us.
        let _ = sched_setaffinity(None, &self.mask);
    }
}

/// What a thread that this one starts must run, if it is not to inherit the pinning.
pub(super) fn unpinning() -> impl FnOnce() + Send {
    let mask = UNPINNED.get();
    move || _ = mask.map(|mask| sched_setaffinity(None, &mask))
}
