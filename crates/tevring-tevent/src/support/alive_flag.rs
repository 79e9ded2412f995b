//! A flag that outlives its object.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Tells any thread whether an object has been freed.
#[derive(Clone)]
pub(crate) struct Presence(Arc<AtomicBool>);

impl Presence {
    pub(crate) fn new() -> Self {
        Self(Arc::new(AtomicBool::new(true)))
    }

    pub(crate) fn holds(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Returns whether it held until now.
    pub(crate) fn withdraw(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}
