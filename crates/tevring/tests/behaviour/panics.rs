//! A panic in a handler unwinds out of the loop, cancels that event and harms nothing else.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tevring::{Context, ErrorKind, Interest, Pass, Signal};
use tevring_testkit::Setup;

use crate::support::fds::{peer_is_closed, readable_pair};
use crate::support::kind::{Kind, Owned};
use crate::support::passes::{assert_reports, assert_works, handle};
use crate::support::{ms, sys};

tests! {
    on_both_kinds: [
        a_panicking_watch_is_cancelled_and_its_neighbours_go_on,
        a_panic_unwinds_through_nested_loops,
    ],
    on_every_setup: [
        every_other_sort_of_handler_may_panic,
        a_panicking_owned_watch_closes_its_descriptor,
        a_panicking_condition_leaves_the_context_usable,
        a_panic_in_another_context_does_not_end_the_running_handler,
    ],
}

struct Deliberate;

/// Panics without printing anything.
fn explode() {
    resume_unwind(Box::new(Deliberate));
}

#[track_caller]
fn assert_explodes<T>(run: impl FnOnce() -> T) {
    let payload = catch_unwind(AssertUnwindSafe(run)).err();
    assert!(payload.is_some_and(|payload| payload.is::<Deliberate>()));
}

fn a_panicking_watch_is_cancelled_and_its_neighbours_go_on<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let watch = K::watch(&ctx, &near, Interest::READ, |_, _| explode());
    let neighbour = K::spy(&ctx, &near, Interest::READ);
    assert_explodes(|| ctx.run());
    assert!(!watch.is_active());
    neighbour.seen.take();
    (0..3).for_each(|_| assert_reports(&ctx, &neighbour, Interest::READ));
}

fn a_panic_unwinds_through_nested_loops<K: Kind>(setup: &Setup) {
    let ctx = setup.builder().allow_nesting(true).build().unwrap();
    let (near, _far) = readable_pair();
    let outer = K::watch(&ctx, &near, Interest::READ, |ctx, _| {
        let _inner = ctx.immediate(|_| explode());
        handle(ctx, 1);
    });
    assert_explodes(|| ctx.run());
    assert!(!outer.is_active());
    assert_works::<K>(&ctx);
}

fn every_other_sort_of_handler_may_panic(setup: &Setup) {
    let ctx = setup.context();
    let _signal = ctx.signal(Signal::USR1, |_, _| explode()).unwrap();
    let _immediate = ctx.immediate(|_| explode());
    let _timers = (ctx.after(ms(0), |_| explode()), ctx.every(ms(1), |_, _| explode()));
    ctx.remote().unwrap().post(|_| explode()).unwrap();
    sys::raise(Signal::USR1);
    (0..5).for_each(|_| assert_explodes(|| ctx.run()));
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
    assert_eq!(sys::disposition(Signal::USR1), libc::SIG_DFL);
    assert_works::<Owned>(&ctx);
}

fn a_panicking_owned_watch_closes_its_descriptor(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = readable_pair();
    let _watch = ctx.watch(near, Interest::READ, |_, _| explode()).unwrap();
    assert_explodes(|| ctx.run());
    assert!(peer_is_closed(&far));
}

fn a_panicking_condition_leaves_the_context_usable(setup: &Setup) {
    let ctx = setup.context();
    assert_explodes(|| ctx.run_until(|| resume_unwind(Box::new(Deliberate))));
    assert_works::<Owned>(&ctx);
}

fn a_panic_in_another_context_does_not_end_the_running_handler(setup: &Setup) {
    let (outer, inner) = (setup.context(), setup.context());
    let _handler = outer.immediate(move |outer: &Context| {
        let _bomb = inner.immediate(|_| explode());
        assert_explodes(|| inner.run());
        assert_eq!(outer.step().unwrap_err().kind(), ErrorKind::Nested);
    });
    handle(&outer, 1);
    assert_works::<Owned>(&outer);
}
