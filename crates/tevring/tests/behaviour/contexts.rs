//! P6: a process may hold many contexts, whatever they watch and however long they live.

use std::thread;

use tevring::{ErrorKind, Interest, Signal};
use tevring_testkit::Setup;

use crate::support::fds::{open_numbers, pair, peer_is_closed, readable_pair, receive, send};
use crate::support::kind::Kind;
use crate::support::passes::{arm, assert_quiet, assert_reports, assert_works, handle};
use crate::support::record::with;
use crate::support::{HOUR, sys};

tests! {
    on_both_kinds: [
        every_context_sees_a_shared_descriptor_ready,
        a_context_runs_only_its_own_handlers,
        an_idle_context_does_not_act_on_old_news,
        short_lived_contexts_leave_a_long_lived_one_alone,
        a_handler_may_run_another_context,
        each_thread_may_have_contexts_of_its_own,
        handles_may_outlive_their_context,
    ],
}

fn every_context_sees_a_shared_descriptor_ready<K: Kind>(setup: &Setup) {
    let (near, far) = pair();
    let contexts = [(); 20].map(|()| setup.context());
    let spies = contexts.each_ref().map(|ctx| K::spy(ctx, &near, Interest::READ));
    contexts.iter().for_each(arm);
    send(&far);
    for (ctx, spy) in contexts.iter().zip(&spies).cycle().take(40) {
        assert_reports(ctx, spy, Interest::READ);
    }
}

fn a_context_runs_only_its_own_handlers<K: Kind>(setup: &Setup) {
    let (busy, quiet) = (setup.context(), setup.context());
    let ((near, far), (other, _other_far)) = (pair(), pair());
    let spy = K::spy(&busy, &near, Interest::READ);
    let _other = K::spy(&quiet, &other, Interest::READ);
    arm(&busy);
    send(&far);
    assert_quiet(&quiet);
    assert_eq!(spy.seen.len(), 0);
    assert_reports(&busy, &spy, Interest::READ);
}

fn an_idle_context_does_not_act_on_old_news<K: Kind>(setup: &Setup) {
    let (idle, busy) = (setup.context(), setup.context());
    let (near, far) = pair();
    let spy = K::spy(&idle, &near, Interest::READ);
    arm(&idle);
    let _reader = K::watch(&busy, &near, Interest::READ, with!(near => move |_, _| receive(&near)));
    for _ in 0..100 {
        send(&far);
        handle(&busy, 1);
    }
    if setup.readiness() == tevring::Readiness::Fresh {
        assert_quiet(&idle);
    }
    send(&far);
    assert_reports(&idle, &spy, Interest::READ);
}

fn short_lived_contexts_leave_a_long_lived_one_alone<K: Kind>(setup: &Setup) {
    let lasting = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&lasting, &near, Interest::READ);
    arm(&lasting);
    let briefly = || {
        let ctx = setup.context();
        K::spy(&ctx, &near, Interest::READ).watch.detach();
        assert_reports(&ctx, &K::spy(&ctx, &near, Interest::WRITE), Interest::WRITE);
    };
    briefly();
    let open = open_numbers();
    (0..100).for_each(|_| briefly());
    assert_eq!(open_numbers(), open);
    send(&far);
    assert_reports(&lasting, &spy, Interest::READ);
}

fn a_handler_may_run_another_context<K: Kind>(setup: &Setup) {
    let outer = setup.context();
    let (near, _far) = readable_pair();
    let _watch = K::watch(
        &outer,
        &near,
        Interest::READ,
        with!(setup => move |_, _| {
            assert_works::<K>(&setup.context());
        }),
    );
    handle(&outer, 2);
}

fn each_thread_may_have_contexts_of_its_own<K: Kind>(setup: &Setup) {
    let (near, far) = pair();
    let shared = &*near;
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let ctx = setup.context();
                let copy = shared.try_clone().unwrap().into();
                let spy = K::spy(&ctx, &copy, Interest::READ);
                (0..20).for_each(|_| assert_reports(&ctx, &spy, Interest::READ));
            });
        }
        send(&far);
    });
}

fn handles_may_outlive_their_context<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let watch = K::spy(&ctx, &near, Interest::READ).watch;
    let timer = ctx.after(HOUR, |_| {});
    let signal = ctx.signal(Signal::USR1, |_, _| {}).unwrap();
    arm(&ctx);
    let immediate = ctx.immediate(|_| {});
    drop((ctx, near));

    assert!(peer_is_closed(&far));
    assert_eq!(sys::disposition(Signal::USR1), libc::SIG_DFL);
    assert!(!watch.is_active() && !timer.is_pending() && !immediate.is_pending());
    assert!(!timer.reset(HOUR));
    let error = watch.set_interest(Interest::WRITE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Closed);
    let next = setup.context();
    drop((watch, timer, signal, immediate));
    assert_works::<K>(&next);
}
