//! A flag that outlives its object.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Tells any thread whether an object has been freed.
#[derive(Clone)]
pub(crate) struct AliveFlag(Arc<AtomicBool>);

impl AliveFlag {
    pub(crate) fn new() -> Self {
        Self(Arc::new(AtomicBool::new(true)))
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Returns whether it was set until now.
    pub(crate) fn clear(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}
