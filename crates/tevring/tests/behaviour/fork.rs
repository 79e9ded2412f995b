//! P10: nothing a forked child does disturbs its parent, and the child may carry on or restart.

use tevring::{Context, ErrorKind, Interest, Pass, PostError, Readiness, Signal};
use tevring_testkit::{Setup, exit_child, fork, in_child, spawn_child};

use crate::support::fds::{self, Fd, becomes_readable, open_numbers, pair, receive, send};
use crate::support::kind::{Kind, Spy};
use crate::support::passes::{arm, assert_quiet, assert_reports, assert_works, handle};
use crate::support::record::{Log, with};
use crate::support::{ms, sys};

tests! {
    on_both_kinds: [
        a_child_may_drop_the_watch_first,
        a_child_may_drop_the_context_first,
        a_child_may_change_and_add_watches,
        a_child_may_keep_its_watches,
        a_grandchild_may_keep_its_watches,
        a_child_may_clear_and_start_afresh,
        a_child_may_make_a_context_of_its_own,
        a_child_may_close_every_descriptor,
        a_child_may_close_and_replace_the_standard_streams,
        changes_made_just_before_a_fork_hold_on_both_sides,
        the_parent_may_drop_what_the_child_keeps,
        parent_and_child_run_side_by_side,
        a_child_may_clear_and_run_inside_a_handler,
        a_child_may_return_from_the_handler_that_forked,
    ],
    on_every_setup: [
        signals_stay_with_the_process_they_were_sent_to,
        a_signal_sent_to_a_newborn_child_is_served,
        a_child_of_a_flooded_parent_gets_its_own_signals,
        a_child_keeps_its_timers_and_immediates,
        a_remote_is_dead_in_the_child,
    ],
}

/// A context whose kernel objects all exist, waiting on one socket.
struct Running {
    spy: Spy,
    ctx: Context,
    near: Fd,
    far: Fd,
}

impl Running {
    fn new<K: Kind>(setup: &Setup) -> Self {
        let ctx = setup.context();
        let (near, far) = pair();
        let spy = K::spy(&ctx, &near, Interest::READ);
        ctx.signal(Signal::USR1, |_, _| {}).unwrap().detach();
        assert_works::<K>(&ctx);
        arm(&ctx);
        Self { spy, ctx, near, far }
    }

    #[track_caller]
    fn assert_undisturbed(&self) {
        assert_quiet(&self.ctx);
        send(&self.far);
        assert_reports(&self.ctx, &self.spy, Interest::READ);
        receive(&self.near);
        arm(&self.ctx);
    }

    /// Batching allows one stale report of a byte that another process sent and took back.
    fn allow_for_a_shared_byte(&self) {
        if self.ctx.readiness() == Readiness::Batched {
            self.ctx.step().unwrap();
            self.spy.seen.take();
        }
    }
}

/// Gives a child its copy of a running context, then checks the parent's.
fn assert_parent_survives<K: Kind>(setup: &Setup, child: impl FnOnce(Running)) {
    let mut running = Some(Running::new::<K>(setup));
    in_child(|| child(running.take().unwrap()));
    let running = running.unwrap();
    running.allow_for_a_shared_byte();
    running.assert_undisturbed();
    assert_works::<K>(&running.ctx);
}

fn a_child_may_drop_the_watch_first<K: Kind>(setup: &Setup) {
    assert_parent_survives::<K>(setup, |child| drop((child.spy, child.ctx)));
}

fn a_child_may_drop_the_context_first<K: Kind>(setup: &Setup) {
    assert_parent_survives::<K>(setup, |child| drop((child.ctx, child.spy)));
}

fn a_child_may_change_and_add_watches<K: Kind>(setup: &Setup) {
    assert_parent_survives::<K>(setup, |child| {
        child.spy.watch.set_interest(Interest::WRITE).unwrap();
        assert_reports(&child.ctx, &child.spy, Interest::WRITE);
        child.spy.watch.set_interest(Interest::NONE).unwrap();
        let added = K::spy(&child.ctx, &child.far, Interest::WRITE);
        assert_reports(&child.ctx, &added, Interest::WRITE);
        std::mem::forget((child, added));
    });
}

fn a_child_may_keep_its_watches<K: Kind>(setup: &Setup) {
    assert_parent_survives::<K>(setup, |child| child.assert_undisturbed());
}

fn a_grandchild_may_keep_its_watches<K: Kind>(setup: &Setup) {
    assert_parent_survives::<K>(setup, |child| {
        for _before_and_after_the_child_ran in 0..2 {
            in_child(|| child.assert_undisturbed());
            child.allow_for_a_shared_byte();
            child.assert_undisturbed();
        }
    });
}

fn a_child_may_clear_and_start_afresh<K: Kind>(setup: &Setup) {
    assert_parent_survives::<K>(setup, |child| {
        child.ctx.clear();
        assert_eq!(child.ctx.step().unwrap(), Pass::Empty);
        assert_works::<K>(&child.ctx);
    });
}

fn a_child_may_make_a_context_of_its_own<K: Kind>(setup: &Setup) {
    assert_parent_survives::<K>(setup, |_inherited| assert_works::<K>(&setup.context()));
}

fn a_child_may_close_every_descriptor<K: Kind>(setup: &Setup) {
    let before = open_numbers();
    assert_parent_survives::<K>(setup, |child| {
        let numbers = &open_numbers() - &before;
        // These owners must not close their numbers a second time.
        std::mem::forget((child.near, child.far));
        sys::close_all(numbers.iter().copied());
        let successors: Vec<_> = numbers.iter().map(|_| pair()).collect();

        child.ctx.clear();
        assert_works::<K>(&child.ctx);
        drop((child.spy, child.ctx));
        for (one, other) in &successors {
            for (from, to) in [(one, other), (other, one)] {
                assert!(!becomes_readable(to, Some(ms(0))), "{to:?} was written to or closed");
                send(from);
                receive(to);
            }
        }
    });
}

fn a_child_may_close_and_replace_the_standard_streams<K: Kind>(setup: &Setup) {
    assert_parent_survives::<K>(setup, |child| {
        let null = std::fs::File::open("/dev/null").unwrap();
        let report = rustix::io::dup(std::io::stderr()).unwrap();
        sys::close_all(0..3);
        child.assert_undisturbed();
        let taken = open_numbers().range(0..3).count();
        rustix::stdio::dup2_stdin(&null).unwrap();
        rustix::stdio::dup2_stdout(&null).unwrap();
        rustix::stdio::dup2_stderr(&report).unwrap();
        assert_eq!(taken, 0, "the context took the number of a standard stream");
        child.assert_undisturbed();
        assert_works::<K>(&child.ctx);
    });
}

fn changes_made_just_before_a_fork_hold_on_both_sides<K: Kind>(setup: &Setup) {
    let running = Running::new::<K>(setup);
    running.spy.watch.set_interest(Interest::WRITE).unwrap();
    let added = K::spy(&running.ctx, &running.far, Interest::WRITE);
    let both_run = || {
        handle(&running.ctx, 6);
        assert!(running.spy.seen.len() >= 2 && added.seen.len() >= 2);
    };
    in_child(both_run);
    both_run();
}

fn the_parent_may_drop_what_the_child_keeps<K: Kind>(setup: &Setup) {
    let running = Running::new::<K>(setup);
    let (dropped, announce) = fds::blocking_pair();
    let child = spawn_child(|| {
        receive(&dropped);
        running.assert_undisturbed();
    });
    drop(running);
    send(&announce);
    child.join();
}

fn parent_and_child_run_side_by_side<K: Kind>(setup: &Setup) {
    let Running { spy, ctx, near, far } = Running::new::<K>(setup);
    let far_spy = K::spy(&ctx, &far, Interest::READ);
    arm(&ctx);
    let echo = |own: &Spy, fd: &Fd, other: &Spy| {
        other.watch.set_interest(Interest::NONE).unwrap();
        for _ in 0..50 {
            assert_reports(&ctx, own, Interest::READ);
            receive(fd);
            send(fd);
        }
    };
    let child = spawn_child(|| echo(&far_spy, &far, &spy));
    send(&near);
    echo(&spy, &near, &far_spy);
    child.join();
}

fn a_child_may_clear_and_run_inside_a_handler<K: Kind>(setup: &Setup) {
    let running = Running::new::<K>(setup);
    let (listener, _client) = fds::readable_pair();
    let _accept = K::watch(
        &running.ctx,
        &listener,
        Interest::READ,
        with!(listener => move |ctx, _| {
            receive(&listener);
            in_child(|| {
                ctx.clear();
                assert_works::<K>(ctx);
                assert_eq!(ctx.run_once().unwrap(), Pass::Empty);
            });
        }),
    );
    handle(&running.ctx, 1);
    running.assert_undisturbed();
}

fn a_child_may_return_from_the_handler_that_forked<K: Kind>(setup: &Setup) {
    let running = Running::new::<K>(setup);
    let in_the_child = Log::new();
    let forker = K::watch(
        &running.ctx,
        &running.far,
        Interest::WRITE,
        with!(in_the_child => move |_, _| {
            let is_child = in_the_child.len() == 0 && fork().map(|child| child.join()).is_none();
            in_the_child.push(is_child);
        }),
    );
    handle(&running.ctx, 3);
    drop(forker);
    running.allow_for_a_shared_byte();
    running.assert_undisturbed();
    if in_the_child.take()[0] {
        exit_child();
    }
}

fn signals_stay_with_the_process_they_were_sent_to(setup: &Setup) {
    let (ctx, counts) = (setup.context(), Log::new());
    let _watch =
        ctx.signal(Signal::USR1, with!(counts => move |_, event| counts.push(event.count())));
    arm(&ctx);
    sys::raise(Signal::USR1);
    in_child(|| assert_quiet(&ctx));
    in_child(|| {
        (0..2).for_each(|_| sys::raise(Signal::USR1));
        handle(&ctx, 1);
        assert_eq!(counts.take(), [2]);
    });
    handle(&ctx, 1);
    assert_eq!(counts.take(), [1]);
    assert_quiet(&ctx);
}

fn a_child_keeps_its_timers_and_immediates(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let _events = (ctx.after(ms(2), log.note("timer")), ctx.immediate(log.note("immediate")));
    let both_run = || {
        ctx.run().unwrap();
        assert_eq!(log.take(), ["immediate", "timer"]);
    };
    in_child(both_run);
    both_run();
}

fn a_remote_is_dead_in_the_child(setup: &Setup) {
    let ctx = setup.context();
    let remote = ctx.remote().unwrap();
    arm(&ctx);
    in_child(|| {
        assert_eq!(remote.wake().unwrap_err().kind(), ErrorKind::Closed);
        assert!(matches!(remote.post(|_| {}), Err(PostError::Closed(_))));
        assert_eq!(ctx.step().unwrap(), Pass::Empty);
        ctx.remote().unwrap().post(|_| {}).unwrap();
        handle(&ctx, 1);
    });
    assert_quiet(&ctx);
    remote.post(|_| {}).unwrap();
    handle(&ctx, 1);
}

/// The signal usually arrives before `fork` has returned in the child.
fn a_signal_sent_to_a_newborn_child_is_served(setup: &Setup) {
    let ctx = setup.context();
    let _watch = ctx.signal(Signal::USR1, |_, _| {}).unwrap();
    for _ in 0..10 {
        let child = spawn_child(|| handle(&ctx, 1));
        sys::kill(child.pid() as u32, Signal::USR1);
        child.join();
    }
}

fn a_child_of_a_flooded_parent_gets_its_own_signals(setup: &Setup) {
    let (ctx, signal) = (setup.context(), Signal::realtime(1));
    let _watch = ctx.signal_with_info(signal, |_, _| {}).unwrap();
    (0..300).for_each(|value| sys::queue(signal, value));
    assert!(sys::is_blocked(signal));
    in_child(|| {
        arm(&ctx);
        assert!(!sys::is_blocked(signal));
        sys::queue(signal, 0);
        handle(&ctx, 1);
    });
    handle(&ctx, 300);
}
