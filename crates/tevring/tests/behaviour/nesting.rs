//! Running a context from one of its own handlers.

use tevring::{Context, ErrorKind, Interest, Signal};
use tevring_testkit::Setup;

use crate::support::fds::readable_pair;
use crate::support::kind::Kind;
use crate::support::passes::{assert_quiet, assert_works, handle};
use crate::support::record::{Log, Slot, with};
use crate::support::{ms, sys};

tests! {
    on_both_kinds: [
        a_nested_loop_serves_other_events,
        a_nested_loop_neither_reenters_nor_spins_on_the_running_watch,
        a_nested_loop_serves_another_watch_on_the_same_descriptor,
        a_nested_handler_may_drop_the_running_watch,
    ],
    on_every_setup: [
        nesting_is_refused_by_default,
        a_running_signal_handler_is_not_reentered,
        a_running_repeating_timer_is_not_reentered,
    ],
}

fn nestable(setup: &Setup) -> Context {
    setup.builder().allow_nesting(true).build().unwrap()
}

fn nesting_is_refused_by_default(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let _nester = ctx.immediate(with!(log => move |ctx| {
        let errors = [
            ctx.run().unwrap_err(),
            ctx.run_until(|| false).unwrap_err(),
            ctx.run_once().unwrap_err(),
            ctx.run_once_timeout(ms(1)).unwrap_err(),
            ctx.step().unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.kind()), [ErrorKind::Nested; 5]);
        log.push("refused");
    }));
    let _next = ctx.immediate(log.note("next"));
    ctx.run().unwrap();
    assert_eq!(log.take(), ["refused", "next"]);
}

fn a_nested_loop_serves_other_events<K: Kind>(setup: &Setup) {
    fn nest<K: Kind>(ctx: &Context, depth: u32) {
        if depth > 0 {
            let _deeper = ctx.immediate(move |ctx| nest::<K>(ctx, depth - 1));
            handle(ctx, 1);
        }
        assert_works::<K>(ctx);
    }
    nest::<K>(&nestable(setup), 3);
}

fn a_nested_loop_neither_reenters_nor_spins_on_the_running_watch<K: Kind>(setup: &Setup) {
    let ctx = nestable(setup);
    let (near, _far) = readable_pair();
    let _watch = K::watch(&ctx, &near, Interest::READ, |ctx, _| assert_quiet(ctx));
    handle(&ctx, 3);
}

fn a_nested_loop_serves_another_watch_on_the_same_descriptor<K: Kind>(setup: &Setup) {
    let ctx = nestable(setup);
    let (near, _far) = readable_pair();
    let _watch = K::watch(
        &ctx,
        &near,
        Interest::READ,
        with!(near => move |ctx, _| {
            let inner = K::spy(ctx, &near, Interest::READ);
            handle(ctx, 3);
            assert_eq!(inner.seen.len(), 3);
        }),
    );
    handle(&ctx, 2);
}

fn a_nested_handler_may_drop_the_running_watch<K: Kind>(setup: &Setup) {
    let ctx = nestable(setup);
    let (near, _far) = readable_pair();
    let own = Slot::new();
    own.put(K::watch(
        &ctx,
        &near,
        Interest::READ,
        with!(own => move |ctx, _| {
            let _dropper = ctx.immediate(with!(own => move |_| drop(own.take())));
            handle(ctx, 1);
            assert_works::<K>(ctx);
        }),
    ));
    handle(&ctx, 1);
    assert_quiet(&ctx);
}

fn a_running_signal_handler_is_not_reentered(setup: &Setup) {
    let (ctx, log) = (nestable(setup), Log::new());
    let _watch = ctx.signal(
        Signal::USR1,
        with!(log => move |ctx, event| {
            log.push(event.count());
            if log.len() == 1 {
                (0..2).for_each(|_| sys::raise(Signal::USR1));
                assert_quiet(ctx);
            }
        }),
    );
    sys::raise(Signal::USR1);
    handle(&ctx, 2);
    assert_eq!(log.take(), [1, 2]);
}

fn a_running_repeating_timer_is_not_reentered(setup: &Setup) {
    let ctx = nestable(setup);
    let _timer = ctx.every(ms(1), |ctx, _| assert_quiet(ctx));
    handle(&ctx, 2);
}
