//! Sleeps, timeouts and intervals, mostly on the virtual clock.

use std::future::pending;
use std::io;
use std::time::{Duration, Instant};

use tevring::task::{spawn, with_context};
use tevring::time::{interval, now, sleep, sleep_until, timeout};
use tevring::{Context, Pass, VirtualClock};
use tevring_testkit::Setup;

use crate::support::{Count, HOUR, Outcome, abandon, ms, run, settle};

tests! {
    tasks: [a_real_sleep_is_never_short, a_sleep_wakes_the_task_that_polled_it_last],
    on_every_setup: [
        sleepers_wake_in_order_and_on_time,
        a_timeout_gives_the_result_or_drops_the_future,
        an_interval_keeps_its_beat_and_skips_missed_ticks,
    ],
}

/// Runs `test` in virtual time, and checks that it leaves no timer behind.
pub fn in_virtual_time(setup: &Setup, test: impl AsyncFnOnce(&VirtualClock, Instant) -> Outcome) {
    let clock = VirtualClock::new();
    let ctx = setup.builder().clock(clock.clone()).build().unwrap();
    run(&ctx, test(&clock, ctx.now()));
    settle(&ctx);
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
}

async fn a_real_sleep_is_never_short() -> Outcome {
    for span in [0, 1, 300, 1500].map(Duration::from_micros) {
        let start = Instant::now();
        sleep(span).await;
        assert!(start.elapsed() >= span);
        assert!(timeout(span, pending::<()>()).await.is_err());
        assert!(start.elapsed() >= 2 * span);
    }
    Ok(())
}

async fn a_sleep_wakes_the_task_that_polled_it_last() -> Outcome {
    let mut moved = Box::pin(sleep(ms(10)));
    if futures_lite::future::poll_once(&mut moved).await.is_none() {
        spawn(moved).await?;
    }
    Ok(())
}

fn sleepers_wake_in_order_and_on_time(setup: &Setup) {
    in_virtual_time(setup, async |_, start| {
        let sleepers = [3, 1, 2].map(|hours| {
            spawn(async move {
                sleep(hours * HOUR).await;
                now() - start
            })
        });
        for (sleeper, hours) in sleepers.into_iter().zip([3, 1, 2]) {
            assert_eq!(sleeper.await?, hours * HOUR);
        }
        sleep_until(start).await;
        assert_eq!(now() - start, 3 * HOUR);
        sleep_until(start + 5 * HOUR).await;
        sleep_until(with_context(Context::wall_now).unwrap() + HOUR).await;
        assert_eq!(now() - start, 6 * HOUR);
        abandon(sleep(Duration::MAX)).await;
        Ok(())
    });
}

fn a_timeout_gives_the_result_or_drops_the_future(setup: &Setup) {
    in_virtual_time(setup, async |_, start| {
        assert_eq!(timeout(Duration::ZERO, async { 1 }).await?, 1);
        timeout(Duration::MAX, sleep(HOUR)).await?;
        assert_eq!(now() - start, HOUR);

        let drops = Count::default();
        let elapsed = timeout(HOUR, timeout(2 * HOUR, drops.parked())).await.unwrap_err();
        assert_eq!((now() - start, drops.get()), (2 * HOUR, 1));
        assert_eq!(io::Error::from(elapsed).kind(), io::ErrorKind::TimedOut);
        Ok(())
    });
}

fn an_interval_keeps_its_beat_and_skips_missed_ticks(setup: &Setup) {
    in_virtual_time(setup, async |clock, start| {
        let mut ticks = interval(HOUR);
        assert_eq!(ticks.tick().await - start, HOUR);
        abandon(ticks.tick()).await;
        assert_eq!(ticks.tick().await - start, 2 * HOUR);
        clock.advance(3 * HOUR + ms(5));
        ticks.tick().await;
        assert_eq!(now() - start, 5 * HOUR + ms(5), "an overdue tick comes at once");
        assert_eq!(ticks.tick().await - start, 6 * HOUR);
        assert_eq!(now() - start, 6 * HOUR);
        Ok(())
    });
}
