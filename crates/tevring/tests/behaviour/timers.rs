//! P9: a timer never fires early, and a wait lasts its timeout once.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tevring::{Clock, Context, Interest, Pass, Signal, VirtualClock};
use tevring_testkit::{Setup, spawn_child};

use crate::support::fds::{pair, readable_pair, receive, send};
use crate::support::kind::Kind;
use crate::support::passes::{arm, assert_quiet, assert_reports, handle};
use crate::support::record::{Log, with};
use crate::support::{HOUR, ms, sys};

tests! {
    on_both_kinds: [
        a_timer_is_never_early,
        a_wait_lasts_its_timeout_once,
        a_timer_fires_while_watches_are_busy,
        a_timer_is_on_time_after_changes_and_dropped_contexts,
        distant_timers_neither_fire_nor_overflow,
        a_virtual_clock_stands_still_while_a_watch_is_ready,
    ],
    on_every_setup: [
        interruptions_neither_shorten_nor_restart_a_wait,
        timers_fire_by_deadline_then_by_creation,
        a_reset_timer_goes_behind_equal_deadlines,
        only_a_pending_timer_can_be_reset,
        cancelled_timers_leave_the_rest_in_order,
        deadlines_in_the_past_are_due_at_once,
        a_wall_clock_timer_is_never_early,
        a_wall_clock_timer_follows_changes_of_the_date,
        thirty_days_pass_at_once_on_a_virtual_clock,
        a_step_never_moves_a_virtual_clock,
        a_repeating_timer_stays_on_its_grid,
        a_repeating_timer_is_never_early,
    ],
}

const DAY: Duration = Duration::from_secs(24 * 3600);

fn virtual_time(setup: &Setup) -> (Context, VirtualClock) {
    let clock = VirtualClock::new();
    (setup.builder().clock(clock.clone()).build().unwrap(), clock)
}

/// Asserts that the next handler to run is that of a new timer, after its whole delay.
#[track_caller]
fn assert_not_early(ctx: &Context, delay: Duration) {
    let (start, fired) = (Instant::now(), Log::new());
    let _timer = ctx.after(delay, with!(fired => move |_| fired.push(start.elapsed())));
    handle(ctx, 1);
    let fired = fired.take()[0];
    assert!(fired >= delay, "a {delay:?} timer fired after {fired:?}");
}

fn a_timer_is_never_early<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let delays = [1, 50, 300, 999, 1001, 2500].map(Duration::from_micros);
    delays.iter().for_each(|&delay| assert_not_early(&ctx, delay));
    let (near, _far) = pair();
    let _spy = K::spy(&ctx, &near, Interest::READ);
    let waits = ctx.counters().waits;
    delays.iter().for_each(|&delay| assert_not_early(&ctx, delay));
    let waits = ctx.counters().waits - waits;
    assert!(waits <= 18, "{waits} waits: the context spun through the last fraction");
}

fn a_wait_lasts_its_timeout_once<K: Kind>(setup: &Setup) {
    const TIMEOUT: Duration = ms(20);
    let ctx = setup.context();
    let (near, _far) = pair();
    // Noise only lengthens a wait, while a doubled timeout doubles every one of them.
    let once = (0..200).any(|_| {
        let _just_submitted = K::spy(&ctx, &near, Interest::READ);
        let start = Instant::now();
        assert_eq!(ctx.run_once_timeout(TIMEOUT).unwrap(), Pass::Idle);
        let waited = start.elapsed();
        assert!(waited >= TIMEOUT, "gave up after {waited:?}");
        waited < 2 * TIMEOUT
    });
    assert!(once, "every wait lasted twice its timeout");
}

fn a_timer_fires_while_watches_are_busy<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let _busy = [(); 3].map(|()| K::spy(&ctx, &near, Interest::READ));
    let start = Instant::now();
    let timer = ctx.after(ms(3), |_| {});
    ctx.run_until(|| !timer.is_pending()).unwrap();
    assert!(start.elapsed() >= ms(3));
}

fn a_timer_is_on_time_after_changes_and_dropped_contexts<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = pair();
    let spies = [(); 20].map(|()| K::spy(&ctx, &near, Interest::READ));
    arm(&ctx);
    for spy in &spies {
        spy.watch.set_interest(Interest::ERROR).unwrap();
    }
    let other = setup.context();
    K::spy(&other, &near, Interest::READ).watch.detach();
    arm(&other);
    drop(other);
    assert_not_early(&ctx, ms(30));
}

fn distant_timers_neither_fire_nor_overflow<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    // Just past 2^32 ms, a truncated timeout is over almost at once.
    for delay in [30 * DAY, ms((1 << 32) + 1), Duration::from_secs(1 << 62), Duration::MAX] {
        let single = ctx.after(delay, |_| {});
        let repeating = ctx.every(delay, |_, _| {});
        let waits = ctx.counters().waits;
        let far = &*far;
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(ms(5));
                send(far);
            });
            assert_eq!(ctx.run_once_timeout(delay).unwrap(), Pass::Handled);
        });
        assert_eq!(spy.seen.take(), [Interest::READ], "with timers of {delay:?}");
        assert!(ctx.counters().waits - waits <= 3, "spun with timers of {delay:?}");
        assert!(single.reset(delay) && repeating.is_pending());
        receive(&near);
    }
    let _date = ctx.at(SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 62), |_| {});
    assert_quiet(&ctx);
}

fn a_virtual_clock_stands_still_while_a_watch_is_ready<K: Kind>(setup: &Setup) {
    let (ctx, clock) = virtual_time(setup);
    let start = clock.now();
    let (near, _far) = readable_pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    let timer = ctx.after(HOUR, |_| {});
    (0..3).for_each(|_| assert_reports(&ctx, &spy, Interest::READ));
    assert_eq!(clock.now(), start);
    receive(&near);
    handle(&ctx, 1);
    assert!(!timer.is_pending());
}

fn interruptions_neither_shorten_nor_restart_a_wait(setup: &Setup) {
    let ctx = setup.context();
    sys::catch_outside_the_loop(Signal::ALRM);
    let parent = std::process::id();
    // The signals never stop, so a wait that began anew after each would never end.
    let _dies_with_the_trial = spawn_child(|| {
        loop {
            sys::kill(parent, Signal::ALRM);
            thread::sleep(ms(1));
        }
    });
    assert_not_early(&ctx, ms(40));
}

fn timers_fire_by_deadline_then_by_creation(setup: &Setup) {
    let ((ctx, _clock), log) = (virtual_time(setup), Log::new());
    let mut timers: Vec<_> = (0..500_u64).map(|index| (index * 7919 % 13, index)).collect();
    for &timer in &timers {
        ctx.at(ctx.now() + ms(timer.0), log.note(timer)).detach();
    }
    ctx.run().unwrap();
    timers.sort_unstable();
    assert_eq!(log.take(), timers);
}

fn a_reset_timer_goes_behind_equal_deadlines(setup: &Setup) {
    let ((ctx, _clock), log) = (virtual_time(setup), Log::new());
    let timers = [0, 1, 2, 3].map(|index| ctx.after(HOUR, log.note(index)));
    assert!(timers[0].reset(HOUR));
    assert!(timers[1].reset(DAY));
    assert!(timers[3].reset(ms(1)));
    ctx.run().unwrap();
    assert_eq!(log.take(), [3, 2, 0, 1]);
}

fn only_a_pending_timer_can_be_reset(setup: &Setup) {
    let ctx = setup.context();
    let timer = ctx.after(HOUR, |_| {});
    assert!(timer.is_pending() && timer.reset(Duration::ZERO));
    handle(&ctx, 1);
    assert!(!timer.is_pending() && !timer.reset(Duration::ZERO));
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
}

fn cancelled_timers_leave_the_rest_in_order(setup: &Setup) {
    let ((ctx, _clock), log) = (virtual_time(setup), Log::new());
    let delays = (0..300).map(|index| index * 7 % 300);
    let mut timers: Vec<_> =
        delays.map(|delay| (delay, ctx.after(ms(delay), log.note(delay)))).collect();
    timers.retain(|(delay, _)| delay % 3 == 0);
    ctx.run().unwrap();
    assert_eq!(log.take(), Vec::from_iter((0..300).step_by(3)));
}

fn deadlines_in_the_past_are_due_at_once(setup: &Setup) {
    let before = Instant::now();
    let ctx = setup.context();
    let _timers = [
        ctx.at(before, |_| {}),
        ctx.at(SystemTime::UNIX_EPOCH, |_| {}),
        ctx.at(SystemTime::UNIX_EPOCH - DAY, |_| {}),
    ];
    let passes = [(); 4].map(|()| ctx.step().unwrap());
    assert_eq!(passes, [Pass::Handled, Pass::Handled, Pass::Handled, Pass::Empty]);
}

fn a_wall_clock_timer_is_never_early(setup: &Setup) {
    let ctx = setup.context();
    let date = SystemTime::now() + ms(5);
    let _timer = ctx.at(date, move |_| assert!(SystemTime::now() >= date));
    handle(&ctx, 1);
}

fn a_wall_clock_timer_follows_changes_of_the_date(setup: &Setup) {
    let ((ctx, clock), log) = (virtual_time(setup), Log::new());
    let date = ctx.wall_now() + HOUR;
    let _wall = ctx.at(date, log.note("wall"));
    let _monotonic = [HOUR, 2 * HOUR].map(|delay| ctx.after(delay, log.note("monotonic")));

    clock.set_wall(date - DAY);
    clock.advance(HOUR);
    handle(&ctx, 1);
    arm(&ctx);
    assert_eq!(log.take(), ["monotonic"]);

    clock.set_wall(date);
    assert_eq!(ctx.step().unwrap(), Pass::Handled);
    arm(&ctx);
    assert_eq!(log.take(), ["wall"]);
}

fn thirty_days_pass_at_once_on_a_virtual_clock(setup: &Setup) {
    let (ctx, clock) = virtual_time(setup);
    let (start, date) = (ctx.now(), ctx.wall_now());
    let timer = ctx.after(30 * DAY, |_| {});
    assert_eq!(ctx.run_once_timeout(29 * DAY).unwrap(), Pass::Idle);
    assert_eq!(clock.now(), start + 29 * DAY);
    ctx.run().unwrap();
    assert!(!timer.is_pending());
    assert_eq!((ctx.now(), ctx.wall_now()), (start + 30 * DAY, date + 30 * DAY));
}

fn a_step_never_moves_a_virtual_clock(setup: &Setup) {
    let (ctx, clock) = virtual_time(setup);
    let _timer = ctx.after(HOUR, |_| {});
    let tick = Duration::from_nanos(1);
    clock.advance(HOUR - tick);
    arm(&ctx);
    arm(&ctx);
    clock.advance(tick);
    assert_eq!(ctx.step().unwrap(), Pass::Handled);
}

fn a_repeating_timer_stays_on_its_grid(setup: &Setup) {
    let ((ctx, clock), log) = (virtual_time(setup), Log::new());
    let start = ctx.now();
    let _timer = ctx
        .every(ms(10), with!(log => move |ctx, tick| log.push((ctx.now() - start, tick.missed()))));
    handle(&ctx, 2);
    clock.advance(ms(35));
    handle(&ctx, 2);
    assert_eq!(log.take(), [(ms(10), 0), (ms(20), 0), (ms(55), 2), (ms(60), 0)]);
}

fn a_repeating_timer_is_never_early(setup: &Setup) {
    let (ctx, start) = (setup.context(), Instant::now());
    let mut ticks = 0;
    let timer = ctx.every(ms(1), move |_, tick| {
        ticks += 1 + tick.missed();
        assert!(start.elapsed() >= ms(ticks));
        if ticks >= 5 {
            tick.cancel();
        }
    });
    ctx.run().unwrap();
    assert!(!timer.is_pending() && start.elapsed() >= ms(5));
}
