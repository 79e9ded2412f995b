//! Trace hooks and counters.

use tevring::Trace::{AfterHandler, AfterPass, AfterWait, BeforeHandler, BeforePass, BeforeWait};
use tevring::{Context, EventKind, Interest, Signal, Trace};
use tevring_testkit::Setup;

use crate::support::fds::{pair, readable_pair};
use crate::support::kind::Kind;
use crate::support::passes::{assert_quiet, assert_works, handle};
use crate::support::record::{Log, with};
use crate::support::{ms, sys};

tests! {
    on_both_kinds: [
        a_watch_is_traced_after_its_wait,
        hooks_pair_up_and_agree_with_the_counters,
        a_hook_may_change_a_watch_just_before_the_wait,
    ],
    on_every_setup: [handlers_that_need_no_wait_are_traced_without_one, a_cleared_hook_is_silent],
}

fn traced(setup: &Setup) -> (Context, Log<Trace>) {
    let (ctx, log) = (setup.context(), Log::new());
    ctx.set_trace(with!(log => move |point| log.push(point)));
    (ctx, log)
}

fn a_watch_is_traced_after_its_wait<K: Kind>(setup: &Setup) {
    let (ctx, log) = traced(setup);
    let (near, _far) = readable_pair();
    let _watch = K::watch(
        &ctx,
        &near,
        Interest::READ,
        with!(log => move |_, _| {
            let before = log.take();
            assert!(before.starts_with(&[BeforePass, BeforeWait]), "{before:?}");
            assert!(before.ends_with(&[AfterWait, BeforeHandler(EventKind::Watch)]), "{before:?}");
        }),
    );
    handle(&ctx, 1);
    assert_eq!(log.take(), [AfterHandler(EventKind::Watch), AfterPass]);
}

fn handlers_that_need_no_wait_are_traced_without_one(setup: &Setup) {
    let (ctx, log) = traced(setup);
    let _signal = ctx.signal(Signal::USR1, |_, _| {}).unwrap();
    let _events = (ctx.immediate(|_| {}), ctx.after(ms(0), |_| {}));
    sys::raise(Signal::USR1);
    for kind in [EventKind::Signal, EventKind::Immediate, EventKind::Timer] {
        handle(&ctx, 1);
        assert_eq!(log.take(), [BeforePass, BeforeHandler(kind), AfterHandler(kind), AfterPass]);
    }
    let counters = ctx.counters();
    assert_eq!((counters.passes, counters.waits, counters.handlers), (3, 0, 3));
}

fn hooks_pair_up_and_agree_with_the_counters<K: Kind>(setup: &Setup) {
    let (ctx, log) = traced(setup);
    assert_works::<K>(&ctx);
    assert_quiet(&ctx);
    let (mut open, mut counts) = (Vec::new(), [0; 3]);
    for point in log.take() {
        let (counter, closer) = match point {
            BeforePass => (0, AfterPass),
            BeforeWait => (1, AfterWait),
            BeforeHandler(kind) => (2, AfterHandler(kind)),
            closer => {
                assert_eq!(open.pop(), Some(closer));
                continue;
            }
        };
        counts[counter] += 1;
        open.push(closer);
    }
    assert_eq!(open, []);
    let counters = ctx.counters();
    assert_eq!([counters.passes, counters.waits, counters.handlers], counts);
    assert_eq!(counters.handlers, 4);
}

fn a_hook_may_change_a_watch_just_before_the_wait<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    let seen = spy.seen.clone();
    ctx.set_trace(move |point| {
        if point == BeforeWait {
            spy.watch.set_interest(Interest::WRITE).unwrap();
        }
    });
    let _hang_guard = ctx.after(ms(5000), |_| panic!("the wait missed the change"));
    handle(&ctx, 1);
    assert_eq!(seen.take(), [Interest::WRITE]);
}

fn a_cleared_hook_is_silent(setup: &Setup) {
    let (ctx, log) = traced(setup);
    let _events = (ctx.immediate(Context::clear_trace), ctx.after(ms(1), |_| {}));
    handle(&ctx, 1);
    assert!(log.take().starts_with(&[BeforePass]));
    handle(&ctx, 1);
    assert_eq!((log.len(), ctx.counters().handlers), (0, 2));
}
