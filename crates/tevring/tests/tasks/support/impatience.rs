//! Seeded ways of dropping a future before it ends.

use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::{or, poll_once};
use tevring::task::yield_now;
use tevring::time::{sleep, timeout};

pub struct Impatience {
    pub rng: Rng,
    /// How many futures were dropped unfinished.
    pub dropped: usize,
}

impl Impatience {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), dropped: 0 }
    }

    /// Gives `future` a few microseconds or passes, under a timeout or in a select.
    pub async fn attempt<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        let patience = Duration::from_micros(self.rng.u64(0..60));
        let passes = self.rng.u8(1..4);
        let future = async { Some(future.await) };
        let turns = async {
            for _ in 0..passes {
                yield_now().await;
            }
            None
        };
        let alarm = async {
            sleep(patience).await;
            None
        };
        // A rival that is polled first wins even when the future's result has arrived.
        let result = match self.rng.u8(0..5) {
            0 | 1 => timeout(patience, future).await.ok().flatten(),
            2 => or(alarm, future).await,
            3 => or(turns, future).await,
            _ => poll_once(future).await.flatten(),
        };
        self.dropped += usize::from(result.is_none());
        result
    }

    /// Repeats a call until one attempt gets to its end.
    pub async fn insist<T>(&mut self, mut call: impl AsyncFnMut() -> T) -> T {
        loop {
            if let Some(result) = self.attempt(call()).await {
                return result;
            }
        }
    }

    /// Lets an impatient peer run out of patience now and then.
    pub async fn dawdle(&mut self) {
        match self.rng.u8(0..4) {
            0 => sleep(Duration::from_micros(self.rng.u64(0..200))).await,
            1 => {}
            _ => yield_now().await,
        }
    }

    #[track_caller]
    pub fn assert_dropped(&self, least: usize) {
        assert!(self.dropped >= least, "only {} futures were dropped", self.dropped);
    }
}
