//! Moving a sleep's deadline, timeouts at a deadline, and what an interval does about missed ticks.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::io::Write as _;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use futures_lite::future::poll_once;
use tevring::task::{spawn, with_context, yield_now};
use tevring::time::{
    Duration, Instant, Interval, MissedTickBehavior, error, interval, interval_at, now, sleep,
    sleep_until, timeout, timeout_at,
};
use tevring::{Context, VirtualClock};
use tevring_testkit::Setup;

use crate::support::transport::{Transport, Unix};
use crate::support::{HOUR, Outcome, abandon, ms, pause};
use crate::time::in_virtual_time;

tests! {
    tasks: [
        a_reset_on_another_thread_wakes_the_waiting_task,
        an_interval_that_never_catches_up_starves_no_stream,
    ],
    on_every_setup: [
        a_waiting_task_wakes_at_the_deadline_that_another_has_set,
        a_sleep_that_has_ended_can_be_reset,
        a_sleep_knows_its_deadline_on_either_clock,
        a_timeout_at_a_deadline_is_shared_by_its_calls,
        missed_ticks_follow_the_chosen_behaviour,
        a_slightly_late_tick_delays_nothing,
        an_interval_counts_from_its_reset,
        a_reset_reaches_the_task_that_waits_for_a_tick,
        extreme_periods_and_starts_do_not_panic,
    ],
    once: [a_sleep_outside_a_task_knows_its_deadline],
}

/// Never called: it only has to compile.
#[expect(dead_code)]
fn everything_is_send(mut ticks: Interval) {
    fn is_send(_: impl Send) {}
    is_send((timeout_at(now(), yield_now()), interval_at(now(), HOUR), ticks.tick()));
}

fn a_waiting_task_wakes_at_the_deadline_that_another_has_set(setup: &Setup) {
    in_virtual_time(setup, async |_, _| {
        for resets in [&[9][..], &[2], &[5], &[9, 7], &[9, 3], &[2, 9], &[6, 7, 8]] {
            let (start, shared) = (now(), Rc::new(RefCell::new(sleep(5 * HOUR))));
            let polled = shared.clone();
            let waiter = spawn(poll_fn(move |cx| Pin::new(&mut *polled.borrow_mut()).poll(cx)));
            for &hours in resets {
                sleep(ms(1)).await;
                Pin::new(&mut *shared.borrow_mut()).reset(start + hours * HOUR);
            }
            timeout(24 * HOUR, waiter).await??;
            assert_eq!(now() - start, resets[resets.len() - 1] * HOUR, "{resets:?}");
        }
        Ok(())
    });
}

async fn a_reset_on_another_thread_wakes_the_waiting_task() -> Outcome {
    let shared = Arc::new(Mutex::new(sleep(HOUR)));
    let polled = shared.clone();
    let waiter = spawn(poll_fn(move |cx| Pin::new(&mut *polled.lock().unwrap()).poll(cx)));
    pause(ms(1)).await;
    let reset = move || Pin::new(&mut *shared.lock().unwrap()).reset(Instant::now());
    std::thread::spawn(reset).join().unwrap();
    Ok(waiter.await?)
}

fn a_sleep_that_has_ended_can_be_reset(setup: &Setup) {
    in_virtual_time(setup, async |_, start| {
        let mut idle = pin!(sleep(HOUR));
        for hours in 1..4 {
            assert!(!idle.is_elapsed());
            idle.as_mut().await;
            assert_eq!((now() - start, idle.is_elapsed()), (hours * HOUR, true));
            idle.as_mut().reset(now() + HOUR);
        }
        assert!(poll_once(idle.as_mut()).await.is_none());
        idle.as_mut().reset(start);
        idle.await;
        assert_eq!(now() - start, 3 * HOUR);
        Ok(())
    });
}

fn a_sleep_knows_its_deadline_on_either_clock(setup: &Setup) {
    in_virtual_time(setup, async |clock, start| {
        let wall = with_context(Context::wall_now).unwrap();
        let (span, mut on_wall) = (sleep(HOUR), pin!(sleep_until(wall + 3 * HOUR)));
        clock.advance(ms(7));
        assert_eq!((span.deadline(), on_wall.deadline()), (start + HOUR, start + 3 * HOUR));
        assert_eq!(sleep_until(start - ms(900)).deadline(), start - ms(900));
        assert!(sleep(Duration::MAX).deadline() > start + 1_000_000 * HOUR);

        assert!(poll_once(on_wall.as_mut()).await.is_none());
        on_wall.as_mut().reset(start + 4 * HOUR);
        clock.set_wall(wall - 24 * HOUR);
        on_wall.await;
        assert_eq!(now() - start, 4 * HOUR, "a reset leaves the wall clock");
        Ok(())
    });
}

fn a_sleep_outside_a_task_knows_its_deadline() {
    let (before, mut idle) = (Instant::now(), pin!(sleep(HOUR)));
    assert!(idle.deadline() >= before + HOUR && !idle.is_elapsed());
    idle.as_mut().reset(before);
    assert!(idle.deadline() == before && idle.is_elapsed());
}

fn a_timeout_at_a_deadline_is_shared_by_its_calls(setup: &Setup) {
    in_virtual_time(setup, async |_, start| {
        let deadline = start + 3 * HOUR;
        timeout_at(deadline, sleep(2 * HOUR)).await?;
        let _: error::Elapsed = timeout_at(deadline, sleep(2 * HOUR)).await.unwrap_err();
        assert_eq!(timeout_at(start, async { 1 }).await?, 1);
        assert!(timeout_at(start, pending::<()>()).await.is_err());
        assert_eq!(now(), deadline);
        Ok(())
    });
}

/// When the next three ticks are due and when they come, in milliseconds, after the one for 100
/// has been taken at `taken`.
async fn after_a_late_tick(
    clock: &VirtualClock,
    behavior: MissedTickBehavior,
    taken: u64,
) -> Vec<(u128, u128)> {
    let (start, mut seen) = (now(), Vec::new());
    let mut ticks = interval_at(start + ms(100), ms(100));
    ticks.set_missed_tick_behavior(behavior);
    assert_eq!((ticks.missed_tick_behavior(), ticks.period()), (behavior, ms(100)));
    clock.advance(ms(taken));
    assert_eq!(ticks.tick().await, start + ms(100));
    for _ in 0..3 {
        seen.push(((ticks.tick().await - start).as_millis(), (now() - start).as_millis()));
    }
    seen
}

fn missed_ticks_follow_the_chosen_behaviour(setup: &Setup) {
    use MissedTickBehavior::{Burst, Delay, Skip};
    in_virtual_time(setup, async |clock, start| {
        assert_eq!(interval(HOUR).missed_tick_behavior(), Skip);
        assert_eq!(interval_at(start, HOUR).missed_tick_behavior(), Burst);
        for (behavior, expected) in [
            (Burst, [(200, 350), (300, 350), (400, 400)]),
            (Delay, [(450, 450), (550, 550), (650, 650)]),
            (Skip, [(400, 400), (500, 500), (600, 600)]),
        ] {
            assert_eq!(after_a_late_tick(clock, behavior, 350).await, expected, "{behavior:?}");
        }
        Ok(())
    });
}

fn a_slightly_late_tick_delays_nothing(setup: &Setup) {
    in_virtual_time(setup, async |clock, _| {
        assert_eq!(after_a_late_tick(clock, MissedTickBehavior::Delay, 105).await[0], (200, 200));
        assert_eq!(after_a_late_tick(clock, MissedTickBehavior::Delay, 106).await[0], (206, 206));
        Ok(())
    });
}

fn an_interval_counts_from_its_reset(setup: &Setup) {
    type Reset = fn(&mut Interval);
    let ways: [(Reset, u32); 4] = [
        (Interval::reset, 4),
        (Interval::reset_immediately, 0),
        (|ticks| ticks.reset_after(HOUR), 1),
        (|ticks| ticks.reset_at(now() + 9 * HOUR), 9),
    ];
    in_virtual_time(setup, async |_, _| {
        for (reset, hours) in ways {
            let mut ticks = interval(4 * HOUR);
            assert!(timeout(HOUR, ticks.tick()).await.is_err());
            let start = now();
            reset(&mut ticks);
            for due in [start + hours * HOUR, start + (hours + 4) * HOUR] {
                assert_eq!((ticks.tick().await, now()), (due, due));
            }
        }
        Ok(())
    });
}

fn a_reset_reaches_the_task_that_waits_for_a_tick(setup: &Setup) {
    in_virtual_time(setup, async |_, start| {
        let ticks = Rc::new(RefCell::new(interval(9 * HOUR)));
        let polled = ticks.clone();
        let waiter = spawn(poll_fn(move |cx| polled.borrow_mut().poll_tick(cx)));
        sleep(HOUR).await;
        ticks.borrow_mut().reset_after(HOUR);
        assert_eq!((waiter.await?, now()), (start + 2 * HOUR, start + 2 * HOUR));
        Ok(())
    });
}

fn extreme_periods_and_starts_do_not_panic(setup: &Setup) {
    in_virtual_time(setup, async |_, start| {
        let mut fastest = interval_at(start, Duration::ZERO);
        assert!(fastest.tick().await < fastest.tick().await);
        let mut slowest = interval_at(start, Duration::MAX);
        assert_eq!(slowest.tick().await, start);
        abandon(slowest.tick()).await;
        slowest.reset_after(Duration::MAX);
        abandon(slowest.tick()).await;
        abandon(interval_at(start + Duration::from_secs(1 << 62), Duration::MAX).tick()).await;
        Ok(())
    });
}

async fn an_interval_that_never_catches_up_starves_no_stream() -> Outcome {
    let (near, mut far) = Unix::with_std_peer();
    let reader = spawn(async move { near.take::<1>().await });
    pause(ms(1)).await;
    far.write_all(b"x")?;
    let mut ticks = interval_at(now() - ms(1000), Duration::from_nanos(1));
    for _ in 0..1000 {
        ticks.tick().await;
    }
    assert!(reader.is_finished());
    Ok(())
}
