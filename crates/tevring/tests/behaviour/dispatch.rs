//! P1: one handler to a pass, in a fixed order, and a handler may do anything to any event.

use std::rc::Rc;
use std::time::Duration;

use tevring::{Context, Interest, Pass, Signal, Timer, Watch};
use tevring_testkit::Setup;

use crate::support::fds::{pair, peer_is_closed, readable_pair, receive};
use crate::support::kind::{Event, Kind};
use crate::support::passes::{assert_quiet, handle};
use crate::support::record::{Log, Slot, with};
use crate::support::{HOUR, sys};

tests! {
    on_both_kinds: [
        each_pass_runs_one_handler_in_order_of_source,
        new_events_go_ahead_of_watches_already_ready,
        a_handler_may_drop_every_other_event,
        a_handler_may_clear_the_context,
        a_watch_may_drop_its_own_handle,
        a_watch_may_cancel_itself,
        a_watch_may_replace_itself,
        a_handler_may_add_many_events,
        dropping_a_handler_may_drop_other_handles,
    ],
    on_every_setup: [
        immediates_run_in_order_of_creation,
        a_cancelled_immediate_never_runs,
        a_spent_handle_does_not_cancel_a_newer_event,
        a_handler_may_move_another_timer,
        timers_and_signals_may_drop_their_own_handles,
    ],
}

/// One event of each source, all ready, made in the reverse of the order they are served in.
fn one_of_each<K: Kind>(ctx: &Context, log: &Log<&'static str>) -> impl Sized + use<K> {
    let (near, far) = readable_pair();
    let watch = K::watch(ctx, &near, Interest::READ, with!(log => move |_, _| log.push("watch")));
    let timer = ctx.after(Duration::ZERO, log.note("timer"));
    let immediate = ctx.immediate(log.note("immediate"));
    let signal = ctx.signal(Signal::USR1, with!(log => move |_, _| log.push("signal")));
    sys::raise(Signal::USR1);
    (watch, timer, immediate, signal.unwrap(), near, far)
}

fn each_pass_runs_one_handler_in_order_of_source<K: Kind>(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let _events = one_of_each::<K>(&ctx, &log);
    for source in ["signal", "immediate", "timer", "watch"] {
        assert_eq!(ctx.step().unwrap(), Pass::Handled);
        assert_eq!(log.take(), [source]);
    }
}

fn new_events_go_ahead_of_watches_already_ready<K: Kind>(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let (near, _far) = pair();
    let _writers = [(); 4].map(|()| K::spy(&ctx, &near, Interest::WRITE));
    handle(&ctx, 1);
    let _events = one_of_each::<K>(&ctx, &log);
    handle(&ctx, 3);
    assert_eq!(log.take(), ["signal", "immediate", "timer"]);
}

fn a_handler_may_drop_every_other_event<K: Kind>(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let (near, _far) = readable_pair();
    let events = Slot::new();
    let _first = ctx.signal(Signal::USR2, with!(events => move |_, _| drop(events.take())));
    sys::raise(Signal::USR2);
    events.put((
        ctx.immediate(log.note("immediate")),
        ctx.after(Duration::ZERO, log.note("timer")),
        K::spy(&ctx, &near, Interest::READ),
    ));
    handle(&ctx, 1);
    assert_quiet(&ctx);
    assert_eq!(log.len(), 0);
}

fn a_handler_may_clear_the_context<K: Kind>(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let (near, _far) = readable_pair();
    let others = Slot::new();
    let watch = K::watch(
        &ctx,
        &near,
        Interest::READ,
        with!(log, others => move |ctx, _| {
            others.put(one_of_each::<K>(ctx, &log));
            ctx.clear();
            ctx.immediate(log.note("afresh")).detach();
        }),
    );
    ctx.run().unwrap();
    assert_eq!(log.take(), ["afresh"]);
    assert!(!watch.is_active());
}

fn a_watch_may_drop_its_own_handle<K: Kind>(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let (near, far) = readable_pair();
    let own = Slot::new();
    own.put(K::watch(
        &ctx,
        &near,
        Interest::READ,
        with!(log, own, near, far => move |_, _| {
            drop(own.take());
            receive(&near);
            log.push(peer_is_closed(&far));
        }),
    ));
    drop(near);
    ctx.run().unwrap();
    assert_eq!(log.take(), [false], "the handler's captures outlive its call");
    assert!(peer_is_closed(&far), "and are dropped after it");
}

fn a_watch_may_cancel_itself<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let watch = K::watch(&ctx, &near, Interest::READ, |_, event| event.cancel());
    handle(&ctx, 1);
    assert!(!watch.is_active());
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
}

fn a_watch_may_replace_itself<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let (own, successor) = (Slot::<Watch>::new(), Slot::new());
    own.put(K::watch(
        &ctx,
        &near,
        Interest::READ,
        with!(own, successor, near => move |ctx, _| {
            drop(own.take().expect("the old handler ran again"));
            successor.put(K::spy(ctx, &near, Interest::WRITE));
        }),
    ));
    handle(&ctx, 3);
    assert_eq!(successor.take().unwrap().seen.take(), [Interest::WRITE; 2]);
}

fn a_handler_may_add_many_events<K: Kind>(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let (near, _far) = readable_pair();
    let _adder = K::watch(
        &ctx,
        &near,
        Interest::READ,
        with!(log, near => move |ctx, event| {
            for index in 0..100 {
                ctx.immediate(log.note(index)).detach();
                ctx.after(Duration::ZERO, log.note(100 + index)).detach();
                let handler = with!(log => move |_: &Context, event: &dyn Event| {
                    log.push(200 + index);
                    event.cancel();
                });
                K::watch(ctx, &near, Interest::READ, handler).detach();
            }
            event.cancel();
        }),
    );
    ctx.run().unwrap();
    let mut ran = log.take();
    ran[200..].sort_unstable();
    assert_eq!(ran, Vec::from_iter(0..300));
}

fn dropping_a_handler_may_drop_other_handles<K: Kind>(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let (near, _far) = pair();
    let chain = |ctx: &Context| {
        let events = one_of_each::<K>(ctx, &log);
        let timer = ctx.after(HOUR, move |_| drop(events));
        let immediate = ctx.immediate(move |_| drop(timer));
        K::watch(ctx, &near, Interest::READ, move |_, _| assert!(immediate.is_pending()))
    };
    drop(chain(&ctx));
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
    chain(&ctx).detach();
    ctx.clear();
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
    chain(&ctx).detach();
    drop(ctx);
    assert_eq!((log.len(), Rc::strong_count(&near)), (0, 1));
}

fn immediates_run_in_order_of_creation(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let _first = ctx.immediate(with!(log => move |ctx| {
        log.push(1);
        ctx.immediate(log.note(4)).detach();
    }));
    let _others = [2, 3].map(|number| ctx.immediate(log.note(number)));
    ctx.run().unwrap();
    assert_eq!(log.take(), [1, 2, 3, 4]);
}

fn a_cancelled_immediate_never_runs(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let [a, kept, b, detached] = [1, 2, 3, 4].map(|number| ctx.immediate(log.note(number)));
    a.cancel();
    drop(b);
    detached.detach();
    assert!(kept.is_pending());
    ctx.run().unwrap();
    assert_eq!(log.take(), [2, 4]);
    assert!(!kept.is_pending());
}

fn a_spent_handle_does_not_cancel_a_newer_event(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let both = || (ctx.immediate(log.note(1)), ctx.after(Duration::ZERO, log.note(2)));
    let spent = both();
    ctx.run().unwrap();
    let cleared = both();
    ctx.clear();
    let _newer = both();
    drop((spent, cleared));
    ctx.run().unwrap();
    assert_eq!(log.take(), [1, 2, 1, 2]);
}

fn a_handler_may_move_another_timer(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let due = Rc::new(ctx.after(Duration::ZERO, log.note("was due")));
    let distant = Rc::new(ctx.after(HOUR, log.note("was distant")));
    let _mover = ctx.immediate(with!(due, distant => move |_| {
        assert!(due.reset(HOUR) && distant.reset(Duration::ZERO));
    }));
    handle(&ctx, 2);
    assert_quiet(&ctx);
    assert_eq!(log.take(), ["was distant"]);
}

fn timers_and_signals_may_drop_their_own_handles(setup: &Setup) {
    let ctx = setup.context();
    let (single, repeating, signal) = (Slot::<Timer>::new(), Slot::new(), Slot::new());
    single.put(ctx.after(Duration::ZERO, with!(single => move |_| drop(single.take()))));
    let period = Duration::from_micros(1);
    repeating.put(ctx.every(period, with!(repeating => move |_, _| drop(repeating.take()))));
    signal.put(ctx.signal(Signal::USR1, with!(signal => move |_, _| drop(signal.take()))));
    sys::raise(Signal::USR1);
    handle(&ctx, 3);
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
}
