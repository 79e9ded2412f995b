//! When each way of running a context returns, and what it says.

use std::time::Duration;

use tevring::{Context, ErrorKind, Interest, Pass, Signal};
use tevring_testkit::Setup;

use crate::support::HOUR;
use crate::support::fds::{pair, readable_pair};
use crate::support::kind::Kind;
use crate::support::passes::{arm, assert_works};
use crate::support::record::Log;

tests! {
    on_both_kinds: [
        a_parked_watch_does_not_keep_the_loop_running,
        a_step_does_not_block,
        a_zero_timeout_still_serves_a_ready_watch,
        run_until_stops_as_soon_as_the_condition_holds,
        a_cleared_context_is_as_good_as_new,
    ],
    on_every_setup: [
        an_empty_context_returns_at_once,
        run_until_fails_when_the_condition_can_never_hold,
        stop_ends_one_run_and_keeps_the_events,
    ],
}

fn an_empty_context_returns_at_once(setup: &Setup) {
    let ctx = setup.context();
    ctx.run().unwrap();
    for pass in [ctx.run_once(), ctx.step(), ctx.run_once_timeout(HOUR)] {
        assert_eq!(pass.unwrap(), Pass::Empty);
    }
}

fn a_parked_watch_does_not_keep_the_loop_running<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let spy = K::spy(&ctx, &near, Interest::NONE);
    ctx.run().unwrap();
    assert!(spy.watch.is_active() && spy.seen.len() == 0);
}

fn a_step_does_not_block<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = pair();
    let _timer = ctx.after(HOUR, |_| {});
    arm(&ctx);
    let _signal = ctx.signal(Signal::USR1, |_, _| {}).unwrap();
    arm(&ctx);
    let _spy = K::spy(&ctx, &near, Interest::READ);
    arm(&ctx);
}

fn a_zero_timeout_still_serves_a_ready_watch<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let _spy = K::spy(&ctx, &near, Interest::READ);
    assert_eq!(ctx.run_once_timeout(Duration::ZERO).unwrap(), Pass::Handled);
}

fn run_until_stops_as_soon_as_the_condition_holds<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    for calls in [0, 5, 5] {
        ctx.run_until(|| spy.seen.len() >= calls).unwrap();
        assert_eq!(spy.seen.len(), calls);
    }
}

fn run_until_fails_when_the_condition_can_never_hold(setup: &Setup) {
    let ctx = setup.context();
    let last = ctx.immediate(|_| {});
    ctx.run_until(|| !last.is_pending()).unwrap();
    assert_eq!(ctx.run_until(|| false).unwrap_err().kind(), ErrorKind::NothingLeft);
}

fn stop_ends_one_run_and_keeps_the_events(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let _events =
        (ctx.immediate(log.note(1)), ctx.immediate(Context::stop), ctx.immediate(log.note(2)));
    for ran in [1, 2] {
        ctx.run().unwrap();
        assert_eq!(log.take(), [ran]);
    }
}

fn a_cleared_context_is_as_good_as_new<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    let timer = ctx.after(HOUR, |_| {});
    arm(&ctx);
    ctx.clear();
    assert!(!spy.watch.is_active() && !timer.is_pending());
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
    drop(far);
    assert_works::<K>(&ctx);
}
