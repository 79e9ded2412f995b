//! Ways to drive a context and check what it did.

use tevring::{Context, Interest, Pass, Signal};

use super::fds::{pair, receive, send};
use super::kind::{Kind, Spy};
use super::record::{Log, with};
use super::{HOUR, ms, sys};

/// Blocks until `count` handlers have run, one to a pass.
#[track_caller]
pub fn handle(ctx: &Context, count: usize) {
    for _ in 0..count {
        assert_eq!(ctx.run_once().unwrap(), Pass::Handled);
    }
}

/// Asserts that the next handler to run is the spy's, with exactly `ready`.
#[track_caller]
pub fn assert_reports(ctx: &Context, spy: &Spy, ready: Interest) {
    handle(ctx, 1);
    assert_eq!(spy.seen.take(), [ready]);
}

/// Makes the context hand its watches to the kernel, and asserts that none is ready.
#[track_caller]
pub fn arm(ctx: &Context) {
    assert_eq!(ctx.step().unwrap(), Pass::Idle);
}

/// Asserts that no handler runs, and that the context sleeps instead of spinning.
#[track_caller]
pub fn assert_quiet(ctx: &Context) {
    let _keeps_it_waiting = ctx.after(HOUR, |_| {});
    // On a busy machine a short timeout can pass before the thread gets to sleep.
    for _ in 0..100 {
        let (waits, sleeps) = (ctx.counters().waits, sys::sleeps());
        assert_eq!(ctx.run_once_timeout(ms(5)).unwrap(), Pass::Idle);
        let waits = ctx.counters().waits - waits;
        assert!(waits <= 8, "the context spun: {waits} waits for nothing");
        if sys::sleeps() > sleeps {
            return;
        }
    }
    panic!("the context never slept");
}

/// Asserts that a new event of each sort is served, in an otherwise quiet context.
#[track_caller]
pub fn assert_works<K: Kind>(ctx: &Context) {
    let log = Log::new();
    let (near, far) = pair();
    let _signal = ctx.signal(Signal::USR2, with!(log => move |_, _| log.push("signal"))).unwrap();
    let _watch = K::watch(
        ctx,
        &near,
        Interest::READ,
        with!(log, near => move |_, _| {
            receive(&near);
            log.push("watch");
        }),
    );
    let _immediate = ctx.immediate(log.note("immediate"));
    let _timer = ctx.after(
        ms(1),
        with!(log, far => move |_| {
            send(&far);
            log.push("timer");
        }),
    );
    handle(ctx, 3);
    sys::raise(Signal::USR2);
    handle(ctx, 1);
    assert_eq!(log.take(), ["immediate", "timer", "watch", "signal"]);
}
