//! Signals: counts, siginfo, several listeners, and the earlier disposition.

use std::sync::{Barrier, mpsc};
use std::{process, thread};

use tevring::{Context, ErrorKind, Interest, Pass, Signal, SignalWatch};
use tevring_testkit::{Setup, spawn_child};

use crate::support::fds::{pair, readable_pair};
use crate::support::kind::Kind;
use crate::support::passes::{arm, assert_quiet, handle};
use crate::support::record::{Log, with};
use crate::support::{ms, sys};

tests! {
    on_both_kinds: [a_signal_wakes_a_sleeping_context, a_signal_gets_past_busy_watches],
    on_every_setup: [
        deliveries_merge_into_a_count,
        a_signal_raised_in_its_own_handler_is_served_next,
        a_handler_sees_only_its_signal_and_only_later_deliveries,
        every_handler_in_every_context_sees_a_delivery,
        contexts_in_other_threads_are_woken,
        no_wake_up_is_lost_between_passes,
        siginfo_names_the_sender,
        siginfo_gives_a_childs_exit_status,
        a_thousand_real_time_signals_arrive_in_order,
        dropping_a_flooded_handler_unblocks_its_signal,
        a_handler_that_replaces_a_flooded_one_gets_the_rest,
        the_last_handler_restores_the_earlier_disposition,
        a_handler_may_cancel_itself,
    ],
    once: [signals_that_cannot_be_handled_are_refused],
}

/// A handler for `signal`, and the count at each of its calls.
fn counting(ctx: &Context, signal: Signal) -> (SignalWatch, Log<u64>) {
    let log = Log::new();
    let watch = ctx.signal(
        signal,
        with!(log => move |_, event| {
            assert_eq!(event.signal(), signal);
            assert!(event.info().is_none());
            log.push(event.count());
        }),
    );
    (watch.unwrap(), log)
}

fn a_signal_wakes_a_sleeping_context<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = pair();
    let _spy = K::spy(&ctx, &near, Interest::READ);
    let (_watch, counts) = counting(&ctx, Signal::TERM);
    let parent = process::id();
    let sender = spawn_child(|| {
        thread::sleep(ms(10));
        sys::kill(parent, Signal::TERM);
    });
    handle(&ctx, 1);
    sender.join();
    assert_eq!(counts.take(), [1]);
    assert_quiet(&ctx);
}

fn a_signal_gets_past_busy_watches<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let _busy = [(); 5].map(|()| K::spy(&ctx, &near, Interest::READ));
    let (_watch, counts) = counting(&ctx, Signal::HUP);
    handle(&ctx, 2);
    sys::raise(Signal::HUP);
    handle(&ctx, 1);
    assert_eq!(counts.take(), [1]);
}

fn deliveries_merge_into_a_count(setup: &Setup) {
    let ctx = setup.context();
    let (_watch, counts) = counting(&ctx, Signal::USR1);
    for deliveries in [1, 3, 1000] {
        (0..deliveries).for_each(|_| sys::raise(Signal::USR1));
        handle(&ctx, 1);
        assert_eq!(counts.take(), [deliveries]);
        arm(&ctx);
    }
}

fn a_signal_raised_in_its_own_handler_is_served_next(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let _watch = ctx.signal(
        Signal::USR1,
        with!(log => move |_, event| {
            log.push(event.count());
            if log.len() < 3 {
                sys::raise(Signal::USR1);
            }
        }),
    );
    sys::raise(Signal::USR1);
    handle(&ctx, 3);
    assert_eq!(log.take(), [1; 3]);
}

fn a_handler_sees_only_its_signal_and_only_later_deliveries(setup: &Setup) {
    let ctx = setup.context();
    let other = counting(&ctx, Signal::USR2);
    let early = counting(&ctx, Signal::USR1);
    sys::raise(Signal::USR1);
    let late = counting(&ctx, Signal::USR1);
    sys::raise(Signal::USR1);
    handle(&ctx, 2);
    arm(&ctx);
    assert_eq!([early.1.take(), late.1.take(), other.1.take()], [vec![2], vec![1], vec![]]);
}

fn every_handler_in_every_context_sees_a_delivery(setup: &Setup) {
    let contexts = [(); 3].map(|()| setup.context());
    let handlers = contexts.each_ref().map(|ctx| [(); 2].map(|()| counting(ctx, Signal::WINCH)));
    contexts.iter().for_each(arm);
    sys::raise(Signal::WINCH);
    for (ctx, handlers) in contexts.iter().zip(&handlers) {
        handle(ctx, 2);
        assert!(handlers.iter().all(|(_, counts)| counts.take() == [1]));
        assert_quiet(ctx);
    }
}

fn contexts_in_other_threads_are_woken(setup: &Setup) {
    let listening = Barrier::new(4);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let ctx = setup.context();
                let (_watch, counts) = counting(&ctx, Signal::USR1);
                listening.wait();
                handle(&ctx, 1);
                assert_eq!(counts.take(), [1]);
            });
        }
        listening.wait();
        thread::sleep(ms(5));
        sys::raise(Signal::USR1);
    });
}

fn no_wake_up_is_lost_between_passes(setup: &Setup) {
    let ctx = setup.context();
    let (served, next) = mpsc::channel();
    let _watch = ctx.signal(Signal::USR1, move |_, event| served.send(event.count()).unwrap());
    let sender = thread::spawn(move || {
        for _ in 0..200 {
            sys::raise(Signal::USR1);
            assert_eq!(next.recv(), Ok(1));
        }
    });
    handle(&ctx, 200);
    sender.join().unwrap();
}

fn siginfo_names_the_sender(setup: &Setup) {
    let ctx = setup.context();
    let _watch = ctx.signal_with_info(Signal::USR1, |_, event| {
        let info = event.info().unwrap();
        assert_eq!((event.count(), info.code(), info.value()), (1, libc::SI_QUEUE, 42));
        assert_eq!(i64::from(info.pid()), i64::from(process::id()));
        assert_eq!(info.uid(), rustix::process::getuid().as_raw());
    });
    sys::queue(Signal::USR1, 42);
    handle(&ctx, 1);
}

fn siginfo_gives_a_childs_exit_status(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let _watch = ctx.signal_with_info(
        Signal::CHLD,
        with!(log => move |_, event| {
            let info = event.info().unwrap();
            log.push((i64::from(info.pid()), info.code(), info.status()));
        }),
    );
    let child = spawn_child(|| process::exit(7));
    handle(&ctx, 1);
    assert_eq!(log.take(), [(child.pid().into(), libc::CLD_EXITED, 7)]);
    assert_eq!(child.wait().code(), Some(7));
}

fn a_thousand_real_time_signals_arrive_in_order(setup: &Setup) {
    let (ctx, signal) = (setup.context(), Signal::realtime(1));
    let logs = [(); 2].map(|()| Log::new());
    let _watches = logs.clone().map(|log| {
        ctx.signal_with_info(signal, move |_, event| log.push(event.info().unwrap().value()))
            .unwrap()
    });
    let (_plain, counts) = counting(&ctx, signal);
    (0..1000).for_each(|value| sys::queue(signal, value));
    while ctx.step().unwrap() == Pass::Handled {}
    for log in logs {
        assert_eq!(log.take(), Vec::from_iter(0..1000));
    }
    assert_eq!(counts.take().iter().sum::<u64>(), 1000);
    assert!(!sys::is_blocked(signal));
}

fn dropping_a_flooded_handler_unblocks_its_signal(setup: &Setup) {
    let (ctx, signal) = (setup.context(), Signal::realtime(2));
    let (_plain, counts) = counting(&ctx, signal);
    let flooded = ctx.signal_with_info(signal, |_, _| {}).unwrap();
    (0..400).for_each(|value| sys::queue(signal, value));
    assert!(sys::is_blocked(signal));
    drop(flooded);
    while ctx.step().unwrap() == Pass::Handled {}
    assert_eq!(counts.take().iter().sum::<u64>(), 400);
    assert!(!sys::is_blocked(signal));
}

fn the_last_handler_restores_the_earlier_disposition(setup: &Setup) {
    let custom = sys::catch_outside_the_loop(Signal::USR1);
    // Every Rust program starts by ignoring SIGPIPE.
    let earlier =
        [(Signal::USR1, custom), (Signal::USR2, libc::SIG_DFL), (Signal::PIPE, libc::SIG_IGN)];
    for (signal, disposition) in earlier {
        let (one, other) = (setup.context(), setup.context());
        let (first, last) = (counting(&one, signal), counting(&other, signal));
        drop(first);
        assert_ne!(sys::disposition(signal), disposition);
        sys::raise(signal);
        handle(&other, 1);
        drop(last);
        assert_eq!(sys::disposition(signal), disposition);
    }
}

fn a_handler_may_cancel_itself(setup: &Setup) {
    let ctx = setup.context();
    let watch = ctx.signal_with_info(Signal::USR1, |_, event| event.cancel());
    watch.unwrap().detach();
    sys::raise(Signal::USR1);
    sys::raise(Signal::USR1);
    handle(&ctx, 1);
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
    assert_eq!(sys::disposition(Signal::USR1), libc::SIG_DFL);
}

fn signals_that_cannot_be_handled_are_refused() {
    let ctx = Context::new().unwrap();
    let fatal =
        [libc::SIGKILL, libc::SIGSTOP, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];
    let numbers = fatal.into_iter().chain([0, -1, libc::SIGRTMAX() + 1, i32::MAX, i32::MIN]);
    for signal in numbers.map(Signal::from_raw).chain([Signal::realtime(u8::MAX)]) {
        let error = ctx.signal(signal, |_, _| {}).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{signal:?}: {error}");
    }
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
}

fn a_handler_that_replaces_a_flooded_one_gets_the_rest(setup: &Setup) {
    let (ctx, signal, log) = (setup.context(), Signal::realtime(2), Log::new());
    let flooded = ctx.signal_with_info(signal, |_, _| {}).unwrap();
    (0..300).for_each(|value| sys::queue(signal, value));
    let note = with!(log => move |_: &Context, event: &tevring::SignalEvent<'_>| {
        log.push(event.info().unwrap().value());
    });
    let _successor = ctx.signal_with_info(signal, note).unwrap();
    drop(flooded);
    while ctx.step().unwrap() == Pass::Handled {}
    assert_eq!(log.take(), Vec::from_iter(256..300));
    assert!(!sys::is_blocked(signal));
}
