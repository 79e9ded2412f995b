//! Pending timers and deadlines: a queue for each clock.

mod queue;

use std::num::NonZeroU32;

use crate::clock::{NEVER, Nanos, TimeSource, real_time};
use crate::table::{Source, Table, Timer, TimerClock};
use crate::token::{Link, Token};
use queue::{Item, Queue};

pub(super) enum Next {
    /// This timer has left its queue, having reached this deadline.
    Due(Token, Nanos),
    /// Nothing is due for this long.
    In(Nanos),
}

#[derive(Default)]
pub(super) struct Timers {
    queues: [Queue; 3],
    arrivals: u32,
    /// A time that the monotonic clock has reached, which spares overdue timers a look at it.
    reached: Option<Nanos>,
}

#[inline(always)]
fn is_live<P>(table: &Table<P>) -> impl Fn(&Item) -> bool {
    |item| table.timer_at(item.index).is_some_and(|timer| timer.order == Some(item.order))
}

impl Timers {
    #[inline(always)]
    pub(super) fn has(&self, clock: TimerClock) -> bool {
        self.queues[clock as usize].live > 0
    }

    /// How many there are on the context's clocks.
    pub(super) fn count(&self) -> usize {
        let clocks = [TimerClock::Monotonic, TimerClock::Wall];
        clocks.iter().map(|&clock| self.queues[clock as usize].live).sum()
    }

    /// Whether there is any on the context's clocks.
    #[inline(always)]
    pub(super) fn has_any(&self) -> bool {
        self.has(TimerClock::Monotonic) || self.has(TimerClock::Wall)
    }

    #[inline(always)]
    pub(super) fn add<P: Default>(
        &mut self,
        table: &mut Table<P>,
        clock: TimerClock,
        deadline: Nanos,
        payload: P,
        request: Link,
    ) -> Token {
        let order = self.next_order(table);
        let token =
            table.insert(payload, Source::Timer(Timer { clock, order: Some(order), request }));
        self.queues[clock as usize]
            .push(Item { deadline, order, index: token.index }, is_live(table));
        token
    }

    pub(super) fn reset<P>(
        &mut self,
        table: &mut Table<P>,
        index: u32,
        clock: TimerClock,
        deadline: Nanos,
    ) {
        self.dequeue(table, index);
        let order = self.next_order(table);
        let timer = table.timer_mut(index);
        (timer.clock, timer.order) = (clock, Some(order));
        self.queues[clock as usize].push(Item { deadline, order, index }, is_live(table));
    }

    #[inline(always)]
    pub(super) fn remove<P: Default>(&mut self, table: &mut Table<P>, index: u32) -> P {
        self.dequeue(table, index);
        let (payload, timer) = table.remove(index);
        // It owns nothing, and this spares looking.
        std::mem::forget(timer);
        payload
    }

    #[inline(always)]
    fn dequeue<P>(&mut self, table: &mut Table<P>, index: u32) {
        let timer = table.timer_mut(index);
        if timer.order.take().is_some() {
            self.queues[timer.clock as usize].cancelled();
        }
    }

    #[inline(always)]
    fn next_order<P>(&mut self, table: &mut Table<P>) -> NonZeroU32 {
        if self.arrivals == u32::MAX - 1 {
            self.renumber(table);
        }
        self.arrivals += 1;
        NonZeroU32::MIN.saturating_add(self.arrivals - 1)
    }

    /// Starts counting arrivals afresh, keeping their order.
    #[cold]
    fn renumber<P>(&mut self, table: &mut Table<P>) {
        let queues = self.queues.iter_mut().filter(|queue| queue.live > 0);
        let mut all: Vec<_> =
            queues.flat_map(|queue| queue.items_to_renumber(is_live(table))).collect();
        all.sort_unstable_by_key(|item| item.order);
        self.arrivals = all.len() as u32;
        for (earlier, item) in (0..).zip(all) {
            item.order = NonZeroU32::MIN.saturating_add(earlier);
            table.timer_mut(item.index).order = Some(item.order);
        }
    }

    #[inline(always)]
    pub(super) fn first<P>(&mut self, table: &Table<P>, clock: TimerClock) -> Option<Item> {
        self.queues[clock as usize].first(is_live(table), |item| table.prefetch(item.index))
    }

    /// Whether a glance at the clock shows that no timer is due.
    #[inline(always)]
    pub(super) fn all_far_off(&self, time: &TimeSource) -> bool {
        let is_far_off = |clock: TimerClock, reached: Option<Nanos>| {
            let Queue { live, earliest: Item { deadline, .. }, .. } = self.queues[clock as usize];
            live == 0 || Some(deadline) > reached && time.is_far_from(clock.base(), deadline)
        };
        is_far_off(TimerClock::Monotonic, self.reached) && is_far_off(TimerClock::Wall, Some(0))
    }

    /// The timer that is soonest, or longest overdue, and how far off it is.
    #[inline(always)]
    fn nearest<P>(&mut self, table: &Table<P>, time: &TimeSource) -> Option<(Nanos, Item)> {
        let (monotonic, wall) =
            (self.first(table, TimerClock::Monotonic), self.first(table, TimerClock::Wall));
        // With one clock in use there is nothing to compare, so it is enough to know that it is due.
        let monotonic = monotonic.map(|item| match item.deadline {
            NEVER => (NEVER, item),
            deadline if wall.is_none() && Some(deadline) <= self.reached => (0, item),
            deadline => {
                let now = *self.reached.insert(time.read(TimerClock::Monotonic.base()));
                (deadline.saturating_sub(now), item)
            }
        });
        let wall = wall.map(|item| match item.deadline {
            NEVER => (NEVER, item),
            // The wall clock is past its origin; C programs use that deadline for "at once".
            0 if time.0.is_none() => (Nanos::MIN, item),
            deadline if monotonic.is_none() && time.wall_has_passed(deadline) => (0, item),
            deadline => (deadline.saturating_sub(time.read(TimerClock::Wall.base())), item),
        });
        match (monotonic, wall) {
            (Some(a), Some(b)) => Some(if (a.0, a.1.order) < (b.0, b.1.order) { a } else { b }),
            (a, b) => a.or(b),
        }
    }

    /// How long until a timer is due.
    pub(super) fn gap<P>(&mut self, table: &Table<P>, time: &TimeSource) -> Nanos {
        self.nearest(table, time).map_or(NEVER, |(gap, _)| gap.max(0))
    }

    #[inline(always)]
    pub(super) fn next<P>(&mut self, table: &mut Table<P>, time: &TimeSource) -> Next {
        let nearest = self.nearest(table, time);
        self.take_if_due(table, nearest)
    }

    /// The same for the engine's own sleeps.
    pub(super) fn next_sleep<P>(&mut self, table: &mut Table<P>) -> Next {
        let first = self.first(table, TimerClock::System);
        self.take_if_due(table, first.map(|item| (item.deadline.saturating_sub(real_time()), item)))
    }

    #[inline(always)]
    fn take_if_due<P>(&mut self, table: &mut Table<P>, nearest: Option<(Nanos, Item)>) -> Next {
        match nearest {
            None => Next::In(NEVER),
            Some((gap, _)) if gap > 0 => Next::In(gap),
            Some((_, Item { index, deadline, .. })) => {
                self.dequeue(table, index);
                Next::Due(table.token_at(index), deadline)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds, cancels and fires at random, beside a sorted list.
    fn agrees_with_a_list(first_arrival: u32, deadline: fn(i64, &mut fastrand::Rng) -> Nanos) {
        let mut timers = Timers { arrivals: first_arrival, ..Timers::default() };
        let (mut random, mut list) = (fastrand::Rng::with_seed(1), Vec::<(Nanos, u32)>::new());
        let table = &mut Table::default();
        for step in 0..40_000 {
            let is_shrinking = step % 10_000 > 7000;
            match random.u8(..if is_shrinking { 5 } else { 12 }) {
                0 | 1 if !list.is_empty() => {
                    timers.remove(table, list.remove(random.usize(..list.len())).1)
                }
                2 | 3 if !list.is_empty() => {
                    let Next::Due(token, due) = timers.next(table, &TimeSource::default()) else {
                        panic!("nothing is due at step {step}");
                    };
                    assert_eq!((due, token.index), list.remove(0));
                    timers.remove(table, token.index);
                }
                _ => {
                    let due = deadline(step, &mut random);
                    let token = timers.add(table, TimerClock::Wall, due, (), Link::NONE);
                    list.insert(list.partition_point(|it| it.0 <= due), (due, token.index));
                }
            }
            if random.bool() {
                let first = timers.first(table, TimerClock::Wall).map(|item| item.index);
                assert_eq!(first, list.first().map(|it| it.1));
            }
        }
    }

    #[test]
    fn timers_come_out_by_deadline_then_arrival_after_any_changes() {
        agrees_with_a_list(0, |_, random| random.i64(1..40));
        agrees_with_a_list(0, |step, random| step + random.i64(1..1000));
        agrees_with_a_list(0, |step, _| 100_000 - step);
    }

    #[test]
    fn the_order_survives_running_out_of_arrival_numbers() {
        agrees_with_a_list(u32::MAX - 3000, |_, random| random.i64(1..40));
    }
}
