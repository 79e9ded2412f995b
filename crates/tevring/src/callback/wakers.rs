//! The wakers of the tasks that wait for one event.

use std::task::Waker;
use std::time::{Duration, Instant};

use crate::engine::prefetch_lines;

const SMALLEST_CROWD: usize = 64;
/// A crowd that fills up again this soon is taken to be made of tasks that still wait.
const QUICK_RETURN: Duration = Duration::from_secs(1);

/// Usually one.
#[derive(Default)]
pub(crate) struct Wakers {
    first: Option<Waker>,
    others: Option<Box<Crowd>>,
}

/// Nothing says when a waker's future is gone. So a full crowd is woken, and those that still wait
/// come back.
struct Crowd {
    wakers: Vec<Waker>,
    room: usize,
    emptied: Option<Instant>,
}

/// Wakers that have made room for others.
#[must_use]
pub(crate) struct Evicted(Vec<Waker>);

impl Evicted {
    #[inline]
    pub(crate) fn wake(self) {
        self.0.into_iter().for_each(Waker::wake);
    }
}

impl Wakers {
    #[inline(always)]
    pub(crate) fn add(&mut self, waker: &Waker) -> Evicted {
        match &self.first {
            None => self.first = Some(waker.clone()),
            Some(first) if first.will_wake(waker) => {}
            Some(_) => return self.others.get_or_insert_with(Crowd::new).add(waker, Instant::now),
        }
        Evicted(Vec::new())
    }

    /// A task's waker points to its state, which its future follows.
    #[inline(always)]
    pub(super) fn warm(&self) {
        self.first.iter().for_each(|waker| prefetch_lines(waker.data(), 6));
    }

    #[inline(always)]
    pub(crate) fn wake(self) {
        self.first.into_iter().for_each(Waker::wake);
        self.others.into_iter().for_each(|crowd| Evicted(crowd.wakers).wake());
    }
}

impl Crowd {
    fn new() -> Box<Self> {
        Box::new(Self { wakers: Vec::new(), room: SMALLEST_CROWD, emptied: None })
    }

    #[cold]
    fn add(&mut self, waker: &Waker, now: impl FnOnce() -> Instant) -> Evicted {
        let mut evicted = Vec::new();
        if !self.wakers.last().is_some_and(|last| last.will_wake(waker)) {
            if self.wakers.len() == self.room {
                let now = now();
                let quick = self.emptied.replace(now).is_some_and(|then| now < then + QUICK_RETURN);
                self.room = if quick { self.room * 2 } else { SMALLEST_CROWD.max(self.room / 2) };
                evicted = std::mem::take(&mut self.wakers);
            }
            self.wakers.push(waker.clone());
        }
        Evicted(evicted)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::sync::Arc;
    use std::task::Wake;

    use super::*;

    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    #[test]
    fn wakers_whose_tasks_are_gone_do_not_pile_up() {
        let (mut crowd, start) = (Crowd::new(), Instant::now());
        for millisecond in 0..100_000 {
            let now = || start + Duration::from_millis(millisecond);
            crowd.add(&Arc::new(Task).into(), now).wake();
            assert!(crowd.wakers.len() <= 2000, "more than two seconds' worth are kept");
        }
    }

    #[test]
    fn tasks_that_still_wait_soon_come_to_rest() {
        let (mut crowd, now) = (Crowd::new(), Instant::now());
        let mut runnable: VecDeque<Waker> = (0..1000).map(|_| Arc::new(Task).into()).collect();
        let mut polls = 0;
        while let Some(waker) = runnable.pop_front() {
            runnable.extend(crowd.add(&waker, || now).0);
            polls += 1;
            assert!(polls <= 3000);
        }
        assert_eq!(crowd.wakers.len(), 1000);
    }
}
