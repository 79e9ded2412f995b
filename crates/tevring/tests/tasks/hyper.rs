//! The `hyper` feature keeps the conventions of hyper's traits.

use futures_lite::future::{self, poll_once};
use hyper::rt::{Executor as _, Timer as _};
use tevring::hyper::{Executor, Timer};
use tevring::time::now;
use tevring::{Context, VirtualClock};
use tevring_testkit::Setup;

use crate::support::{Count, HOUR, assert_needs_a_task, run, settle};

tests! {
    on_every_setup: [
        a_sleep_outlasts_its_context,
        a_sleep_with_no_context_left_panics,
        the_executor_works_in_a_handler,
    ],
    once: [the_timer_and_the_executor_panic_outside_a_task],
}

fn the_timer_and_the_executor_panic_outside_a_task() {
    assert_needs_a_task(|| future::block_on(Timer::new().sleep(HOUR)));
    assert_needs_a_task(|| future::block_on(Timer::new().sleep_until(now() + HOUR)));
    assert_needs_a_task(|| Executor::new().execute(async {}));
}

fn a_sleep_outlasts_its_context(setup: &Setup) {
    let clock = VirtualClock::new();
    let build = || setup.builder().clock(clock.clone()).build().unwrap();
    let (first, mut sleep) = (build(), Timer::new().sleep(3 * HOUR));
    let start = first.now();
    for _ in 0..2 {
        first.clear();
        assert!(first.block_on(poll_once(&mut sleep)).unwrap().is_none());
        clock.advance(HOUR);
    }
    drop(first);
    run(&build(), async {
        (&mut sleep).await;
        assert_eq!(now() - start, 3 * HOUR);
        assert!(poll_once(&mut sleep).await.is_some(), "it stays over");
        Ok(())
    });
}

fn a_sleep_with_no_context_left_panics(setup: &Setup) {
    let (ctx, mut sleep) = (setup.context(), Timer::new().sleep(HOUR));
    assert!(ctx.block_on(poll_once(&mut sleep)).unwrap().is_none());
    settle(&ctx);
    drop(ctx);
    assert_needs_a_task(|| future::block_on(sleep));
}

fn the_executor_works_in_a_handler(setup: &Setup) {
    let (ctx, ran) = (setup.context(), Count::default());
    let counted = ran.clone();
    ctx.immediate(|_: &Context| Executor::new().execute(async move { counted.add() })).detach();
    ctx.run().unwrap();
    assert_eq!(ran.get(), 1);
}
