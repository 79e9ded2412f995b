//! tokio's timer wheel at its cheapest: no task or allocation for a timer, and a waker that is
//! the handler.
#![allow(unsafe_code)]

use std::pin::Pin;
use std::ptr;
use std::task::{Context, RawWaker, RawWakerVTable, Waker};
use std::time::Duration;

use anyhow::Result;
use kit::timers::{self, Timers};
use tokio::runtime::Runtime;
use tokio::task::yield_now;
use tokio::time::{Instant, Sleep, sleep_until};

/// A waker's data is its timer's index.
static HANDLER: RawWakerVTable = RawWakerVTable::new(
    |index| RawWaker::new(index, &HANDLER),
    |index| timers::fired(index.addr()),
    |index| timers::fired(index.addr()),
    |_| (),
);

struct Wheel<'a> {
    runtime: &'a Runtime,
    start: Instant,
    /// Pinned: it never grows, and its items are dropped in place.
    sleeps: Vec<Option<Sleep>>,
}

pub fn compete(count: usize, runtime: &Runtime) -> Result<()> {
    let _entered = runtime.enter();
    timers::compete(count, || {
        Ok(Wheel { runtime, start: Instant::now(), sleeps: Vec::with_capacity(count) })
    })
}

impl Timers for Wheel<'_> {
    fn start(&mut self) {
        // The wheel learns the time only when its driver runs.
        self.runtime.block_on(yield_now());
        self.start = Instant::now();
    }

    fn add(&mut self, index: usize, delay: Duration) {
        assert!(self.sleeps.len() < self.sleeps.capacity());
        self.sleeps.push(None);
        let sleep = self.sleeps[index].insert(sleep_until(self.start + delay));
        // SAFETY: nothing in `sleeps` is ever moved.
        let sleep = unsafe { Pin::new_unchecked(sleep) };
        // SAFETY: the waker's functions never follow its pointer, and suit any thread.
        let waker = unsafe { Waker::new(ptr::without_provenance(index), &HANDLER) };
        assert!(sleep.poll(&mut Context::from_waker(&waker)).is_pending());
    }

    fn cancel(&mut self, index: usize) {
        self.sleeps[index] = None;
    }

    fn fire(&mut self, count: usize) -> Result<()> {
        // All are due, so one run of the driver should do. The tally shows if it did not.
        for _ in (0..100).take_while(|_| timers::fired_count() < count) {
            self.runtime.block_on(yield_now());
        }
        self.sleeps.clear();
        Ok(())
    }
}
