//! What the loop must do, said with lists and linear searches.

use std::collections::{BTreeMap, VecDeque};

use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;
use tevring::{Interest, Pass, Readiness};

use crate::action::{Millis, When};

/// Events are numbered in order of creation.
pub type Id = usize;

/// A ready watch may be passed over this often for each other watch: in the round that it just
/// missed, and in its own.
const TURNS_PER_RIVAL: usize = 2;

/// A handler call, as the handler saw it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Immediate(Id),
    Timer { id: Id, missed: u64 },
    Watch { id: Id, ready: Interest },
}

impl Call {
    pub fn id(self) -> Id {
        match self {
            Self::Immediate(id) | Self::Timer { id, .. } | Self::Watch { id, .. } => id,
        }
    }
}

struct Timer {
    on_wall_clock: bool,
    /// Negative once it is overdue.
    remaining: Millis,
    period: Option<Millis>,
    /// Breaks ties between equal deadlines.
    /// It is `None` while the timer's handler runs, unless that resets it.
    queued: Option<u64>,
    /// Ticks skipped since the last one that ran.
    missed: u64,
}

impl Timer {
    /// Moves to the first tick still to come, and counts the ticks passed.
    fn pass_ticks(&mut self, period: Millis) -> u64 {
        let mut passed = 0;
        while self.remaining <= 0 {
            self.remaining += period;
            passed += 1;
        }
        passed
    }
}

pub struct Watch {
    /// `None` once the descriptor has been closed under the watch.
    pub socket: Option<usize>,
    pub owned: bool,
    pub interest: Interest,
    ready: Interest,
    /// The bits that were ready at some time since it last ran or was changed:
    /// all that a batch can hold for it.
    once_ready: Interest,
    /// While it is ready, how many more times other watches may run before it.
    patience: Option<usize>,
}

pub struct Model {
    readiness: Readiness,
    immediates: VecDeque<Id>,
    timers: BTreeMap<Id, Timer>,
    timers_queued: u64,
    pub watches: BTreeMap<Id, Watch>,
}

impl Model {
    pub fn new(readiness: Readiness) -> Self {
        Self {
            readiness,
            immediates: VecDeque::new(),
            timers: BTreeMap::new(),
            timers_queued: 0,
            watches: BTreeMap::new(),
        }
    }

    pub fn add_immediate(&mut self, id: Id) {
        self.immediates.push_back(id);
    }

    pub fn add_timer(&mut self, id: Id, when: When, period: Option<Millis>) {
        let (When::After(remaining) | When::Monotonic(remaining) | When::Wall(remaining)) = when;
        self.timers_queued += 1;
        let timer = Timer {
            on_wall_clock: matches!(when, When::Wall(_)),
            remaining,
            period,
            queued: Some(self.timers_queued),
            missed: self.timers.get(&id).map_or(0, |before_reset| before_reset.missed),
        };
        self.timers.insert(id, timer);
    }

    /// Tells whether the timer was still there to be reset.
    pub fn reset_timer(&mut self, id: Id, when: When) -> bool {
        let period = self.timers.get(&id).map(|timer| timer.period);
        period.is_some_and(|period| {
            self.add_timer(id, when, period);
            true
        })
    }

    pub fn add_watch(&mut self, id: Id, socket: usize, owned: bool, interest: Interest) {
        for watch in self.watches.values_mut() {
            watch.patience = watch.patience.map(|turns| turns + TURNS_PER_RIVAL);
        }
        let watch = Watch {
            socket: Some(socket),
            owned,
            interest,
            ready: Interest::NONE,
            once_ready: Interest::NONE,
            patience: None,
        };
        self.watches.insert(id, watch);
    }

    pub fn set_interest(&mut self, id: Id, interest: Interest) {
        let watch = self.watches.get_mut(&id).expect("the watch is live");
        if watch.interest != interest {
            watch.interest = interest;
            watch.once_ready = Interest::NONE;
            watch.patience = None;
        }
    }

    pub fn remove(&mut self, id: Id) {
        self.immediates.retain(|&other| other != id);
        self.timers.remove(&id);
        self.watches.remove(&id);
    }

    pub fn is_pending(&self, id: Id) -> bool {
        self.immediates.contains(&id) || self.timers.contains_key(&id)
    }

    pub fn move_clocks(&mut self, monotonic: Millis, wall: Millis) {
        for timer in self.timers.values_mut() {
            timer.remaining -= if timer.on_wall_clock { wall } else { monotonic };
        }
    }

    /// To be called after every change, with the true readiness of each socket.
    pub fn observe(&mut self, ready_on: impl Fn(usize) -> Interest) {
        let full_patience = TURNS_PER_RIVAL * self.watches.len().saturating_sub(1);
        for watch in self.watches.values_mut() {
            watch.ready = watch.socket.map_or(Interest::NONE, &ready_on) & watch.interest;
            watch.once_ready |= watch.ready;
            let patience = watch.patience.unwrap_or(full_patience);
            watch.patience = (!watch.ready.is_empty()).then_some(patience);
        }
    }

    /// Enough passes for everything that is due or ready to have had its turn.
    pub fn passes_to_serve_all(&self) -> usize {
        let most_patience = self.watches.values().filter_map(|w| w.patience).max();
        self.immediates.len() + self.timers.len() + most_patience.unwrap_or(0) + 1
    }

    /// How far a pass with this timeout moves the virtual clock, if it waits.
    pub fn wait_within(&self, timeout: Millis) -> Millis {
        if self.due().is_some() || self.ready_watch().is_some() {
            return 0;
        }
        let deadlines = self.timers.values().map(|timer| timer.remaining);
        deadlines.fold(timeout, Millis::min)
    }

    /// Checks that this is a call the loop may make now, and records it.
    pub fn accept(&mut self, call: Call) -> TestCaseResult {
        match (self.due(), call) {
            (None, Call::Watch { id, ready }) => return self.accept_watch(id, ready),
            (due, _) => prop_assert_eq!(due, Some(call), "left is what had to run"),
        }
        match self.timers.get_mut(&call.id()) {
            Some(timer @ &mut Timer { period: Some(period), .. }) => {
                timer.pass_ticks(period);
                (timer.queued, timer.missed) = (None, 0);
            }
            _ => self.remove(call.id()),
        }
        Ok(())
    }

    /// A repeating timer is queued again now, past any tick that its handler overran.
    pub fn handler_returned(&mut self, id: Id) {
        if let Some(timer @ &mut Timer { period: Some(period), queued: None, .. }) =
            self.timers.get_mut(&id)
        {
            self.timers_queued += 1;
            timer.queued = Some(self.timers_queued);
            timer.missed = timer.pass_ticks(period);
        }
    }

    /// Checks a pass that ran no handler.
    pub fn accept_rest(&self, pass: Pass) -> TestCaseResult {
        prop_assert_eq!(self.due(), None, "this was due");
        prop_assert_eq!(self.ready_watch(), None, "this watch was ready");
        let mut counting = self.watches.values().filter(|w| !w.interest.is_empty());
        if !self.timers.is_empty() || counting.clone().any(|watch| watch.socket.is_some()) {
            prop_assert_eq!(pass, Pass::Idle, "events are left");
        } else if counting.next().is_none() {
            prop_assert_eq!(pass, Pass::Empty, "nothing is left");
        } else {
            // The loop need not have noticed yet that a descriptor was closed.
            prop_assert!(matches!(pass, Pass::Idle | Pass::Empty));
        }
        Ok(())
    }

    /// The immediate or timer that must run next.
    fn due(&self) -> Option<Call> {
        if let Some(&id) = self.immediates.front() {
            return Some(Call::Immediate(id));
        }
        let overdue = self.timers.iter().filter(|(_, t)| t.remaining <= 0);
        let (&id, timer) = overdue.min_by_key(|(_, t)| (t.remaining, t.queued))?;
        let periods_late = timer.period.map_or(0, |period| timer.remaining / period);
        Some(Call::Timer { id, missed: timer.missed + periods_late.unsigned_abs() })
    }

    fn ready_watch(&self) -> Option<Id> {
        let ready = self.watches.iter().find(|(_, w)| !w.ready.is_empty());
        ready.map(|(&id, _)| id)
    }

    fn accept_watch(&mut self, id: Id, ready: Interest) -> TestCaseResult {
        let Some(watch) = self.watches.get_mut(&id) else {
            return Err(TestCaseError::fail("that watch had ended"));
        };
        prop_assert!(!ready.is_empty(), "a watch ran with no bit ready");
        if self.readiness == Readiness::Fresh {
            prop_assert_eq!(watch.ready, ready, "left is what was truly ready");
        } else {
            prop_assert!(
                watch.once_ready.contains(ready),
                "only {:?} was ready since it last ran or was changed",
                watch.once_ready
            );
        }
        watch.once_ready = Interest::NONE;
        watch.patience = None;
        for (other, watch) in &mut self.watches {
            prop_assert_ne!(watch.patience, Some(0), "watch {} is starved", other);
            watch.patience = watch.patience.map(|turns| turns - 1);
        }
        Ok(())
    }
}
