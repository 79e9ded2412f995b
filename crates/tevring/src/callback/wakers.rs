//! The tasks that wait for one event, in order.
//!
//! News wakes only the first. Nothing says whether that task still wants it, or used all of it. So
//! before each wait the next is woken too, until one of them finds that it has to wait again.

use std::collections::{BTreeSet, VecDeque};
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::engine::Event;
use crate::interest::Interest;
use crate::sys::memory::prefetch_lines;

const FEWEST_EXTRA: usize = 64;
/// A queue that fills up again this soon is taken to be made of tasks that still wait.
const QUICK_RETURN: Duration = Duration::from_secs(1);

/// Usually one.
#[derive(Default)]
pub(super) struct Wakers {
    first: Option<Waker>,
    others: Option<Box<ExtraWakers>>,
    /// Whether there has been news since a task last had to wait.
    has_news: bool,
    /// What a watch was last ready for, until a task takes that.
    pub(super) ready: Interest,
    /// Whether a watch has been paused, because it was ready with nobody waiting.
    pub(super) is_paused: bool,
}

/// Nothing says when a waker's future is gone. So a full queue is woken, and those that still wait
/// come back.
struct ExtraWakers {
    wakers: VecDeque<Waker>,
    room: usize,
    emptied: Option<Instant>,
    /// The task that was last woken in case there was more. It keeps its place if there was not.
    followed_up: *const (),
    /// A follow-up is to come. Waking others meanwhile would mix up their order.
    is_following: bool,
}

/// The task whose turn it is, to be woken outside the engine.
#[must_use]
pub(super) struct Woken {
    waker: Option<Waker>,
    has_others: bool,
    /// Whether nobody was waiting.
    pub(super) is_nobody: bool,
}

impl Woken {
    #[inline(always)]
    pub(super) fn wake(self, ask_for_follow_up: impl FnOnce()) {
        self.has_others.then(ask_for_follow_up);
        if let Some(self_waker) = self.waker {
            Waker::wake(self_waker)
        }
    }
}

/// Wakers that have made room for others.
#[must_use]
#[derive(Default)]
pub(super) struct Evicted(Option<Box<[Waker]>>);

impl Evicted {
    #[inline(always)]
    pub(super) fn wake(self) {
        self.0.into_iter().for_each(|all| all.into_iter().for_each(Waker::wake));
    }
}

impl Wakers {
    #[inline(always)]
    pub(super) fn add(&mut self, waker: &Waker) -> Evicted {
        self.has_news = false;
        match (&self.first, &mut self.others) {
            (Some(first), _) if first.will_wake(waker) => {}
            (_, Some(others)) if !others.wakers.is_empty() => {
                return others.add(waker, Instant::now);
            }
            (None, _) => self.first = Some(waker.clone()),
            (_, others) => {
                return others.get_or_insert_with(ExtraWakers::new).add(waker, Instant::now);
            }
        }
        Evicted::default()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none() && self.others.as_ref().is_none_or(|others| others.wakers.is_empty())
    }

    /// Notes the engine's news.
    #[inline(always)]
    pub(super) fn fire(&mut self, event: Event) -> Woken {
        let woken = self.notify();
        if let Event::Watch(_, ready, _) = event {
            (self.ready, self.is_paused) = (ready, woken.is_nobody);
        }
        woken
    }

    #[inline(always)]
    pub(super) fn notify(&mut self) -> Woken {
        self.has_news = true;
        match &mut self.others {
            None => Woken {
                is_nobody: self.first.is_none(),
                waker: self.first.take(),
                has_others: false,
            },
            Some(others) if others.is_following => {
                Woken { waker: None, has_others: false, is_nobody: false }
            }
            Some(others) => {
                let waker = self.first.take().or_else(|| others.wakers.pop_front());
                (others.is_following, others.followed_up) =
                    (!others.wakers.is_empty(), std::ptr::null());
                Woken { is_nobody: waker.is_none(), waker, has_others: others.is_following }
            }
        }
    }

    pub(super) fn follow_up(&mut self) -> Option<Woken> {
        self.others.as_mut()?.is_following = false;
        let woken = self.has_news.then(|| self.notify())?;
        self.others.as_mut()?.followed_up =
            woken.waker.as_ref().map_or(std::ptr::null(), Waker::data);
        Some(woken)
    }

    /// Takes the waiting tasks, for another event.
    pub(super) fn take_waiting(&mut self) -> Self {
        self.others.iter_mut().for_each(|others| others.is_following = false);
        Self { first: self.first.take(), others: self.others.take(), ..Self::default() }
    }

    /// A task's waker points to its state, which its future follows.
    #[inline(always)]
    pub(super) fn prefetch(&self) {
        self.first.iter().for_each(|waker| prefetch_lines(waker.data(), 6));
    }

    #[inline(always)]
    pub(super) fn wake_all(&mut self) {
        if let Some(a) = self.first.take() {
            Waker::wake(a)
        }
        if let Some(others) = self.others.take() {
            others.wakers.into_iter().for_each(Waker::wake)
        }
    }
}

impl ExtraWakers {
    fn new() -> Box<Self> {
        let (wakers, followed_up) = (VecDeque::new(), std::ptr::null());
        Box::new(Self {
            wakers,
            room: FEWEST_EXTRA,
            emptied: None,
            followed_up,
            is_following: false,
        })
    }

    #[cold]
    fn add(&mut self, waker: &Waker, now: impl FnOnce() -> Instant) -> Evicted {
        let mut evicted = Evicted::default();
        if self.wakers.back().is_some_and(|last| last.will_wake(waker)) {
            return evicted;
        }
        if self.wakers.len() >= self.room && !self.drop_repeats() {
            let now = now();
            let quick = self.emptied.replace(now).is_some_and(|then| now < then + QUICK_RETURN);
            self.room = if quick { self.room * 2 } else { FEWEST_EXTRA.max(self.room / 2) };
            evicted = Evicted(Some(self.wakers.drain(..).collect()));
        }
        match std::mem::take(&mut self.followed_up) == waker.data() {
            true => self.wakers.push_front(waker.clone()),
            false => self.wakers.push_back(waker.clone()),
        }
        evicted
    }

    /// A task that is polled again is added again. Returns whether that was most of them.
    fn drop_repeats(&mut self) -> bool {
        let mut seen = BTreeSet::new();
        self.wakers.retain(|waker| seen.insert((waker.data(), std::ptr::from_ref(waker.vtable()))));
        self.wakers.len() <= self.room / 2
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::Wake;

    use super::*;

    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    #[test]
    fn wakers_whose_tasks_are_gone_do_not_pile_up() {
        let (mut extra, start) = (ExtraWakers::new(), Instant::now());
        for millisecond in 0..100_000 {
            let now = || start + Duration::from_millis(millisecond);
            extra.add(&Arc::new(Task).into(), now).wake();
            assert!(extra.wakers.len() <= 2000, "more than two seconds' worth are kept");
        }
    }

    #[test]
    fn tasks_that_still_wait_soon_come_to_rest() {
        let (mut extra, now) = (ExtraWakers::new(), Instant::now());
        let mut runnable: VecDeque<Waker> = (0..1000).map(|_| Arc::new(Task).into()).collect();
        let mut polls = 0;
        while let Some(waker) = runnable.pop_front() {
            runnable.extend(extra.add(&waker, || now).0.unwrap_or_default());
            polls += 1;
            assert!(polls <= 3000);
        }
        assert_eq!(extra.wakers.len(), 1000);
    }
}
