//! Waking a context and posting work to it from other threads.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use tevring::task::yield_now;
use tevring::{Context, ErrorKind, EventKind, Interest, Pass, PostError, Remote, Trace};
use tevring_testkit::Setup;

use crate::support::fds::{pair, readable_pair};
use crate::support::kind::Kind;
use crate::support::ms;
use crate::support::passes::{arm, assert_quiet, handle};

tests! {
    on_both_kinds: [a_wake_ends_a_blocked_pass, a_post_gets_past_busy_watches],
    on_every_setup: [
        a_wake_before_the_pass_is_kept,
        posts_run_in_order_as_immediates,
        posts_from_many_threads_all_run_in_each_threads_order,
        a_flood_of_posts_takes_turns_with_timers_watches_and_tasks,
        posts_that_wait_for_a_turn_are_not_slept_on,
        endless_immediates_do_not_starve_posts,
        no_wake_up_is_lost_between_passes,
        a_full_queue_hands_the_work_back,
        a_live_remote_keeps_the_loop_running,
        a_remote_is_closed_once_its_context_is_dropped_or_cleared,
    ],
}

fn post(remote: &Remote, work: impl FnOnce(&Context) + Send + 'static) {
    assert!(remote.post(work).is_ok());
}

fn a_wake_ends_a_blocked_pass<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = pair();
    let _spy = K::spy(&ctx, &near, Interest::READ);
    let remote = ctx.remote().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(ms(10));
            remote.wake().unwrap();
        });
        assert_eq!(ctx.run_once().unwrap(), Pass::Woken);
    });
    assert_quiet(&ctx);
}

fn a_post_gets_past_busy_watches<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let spies = [(); 5].map(|()| K::spy(&ctx, &near, Interest::READ));
    let remote = ctx.remote().unwrap();
    handle(&ctx, 2);
    post(&remote, Context::stop);
    ctx.run().unwrap();
    assert_eq!(spies.iter().map(|spy| spy.seen.len()).sum::<usize>(), 2);
}

fn a_wake_before_the_pass_is_kept(setup: &Setup) {
    let ctx = setup.context();
    let remote = ctx.remote().unwrap();
    (0..3).for_each(|_| remote.wake().unwrap());
    assert_eq!(ctx.run_once().unwrap(), Pass::Woken);
    assert_quiet(&ctx);
}

fn posts_run_in_order_as_immediates(setup: &Setup) {
    let ctx = setup.context();
    let (ran, order) = mpsc::channel();
    let note = |number: i32| {
        let ran = ran.clone();
        move |_: &Context| ran.send(number).unwrap()
    };
    let remote = ctx.remote().unwrap();
    let _timer = ctx.after(Duration::ZERO, note(3));
    (0..3).for_each(|number| post(&remote, note(number)));
    for number in 0..4 {
        handle(&ctx, 1);
        assert_eq!(Vec::from_iter(order.try_iter()), [number]);
    }
}

fn posts_from_many_threads_all_run_in_each_threads_order(setup: &Setup) {
    let ctx = setup.builder().post_capacity(16).build().unwrap();
    let orders = [(); 3].map(|()| {
        let (ran, order) = mpsc::channel();
        let remote = ctx.remote().unwrap();
        thread::spawn(move || {
            for number in 0..200 {
                let ran = ran.clone();
                let mut work = move |_: &Context| ran.send(number).unwrap();
                while let Err(PostError::Full(returned)) = remote.post(work) {
                    work = returned;
                    thread::sleep(Duration::from_micros(50));
                }
            }
        });
        order
    });
    ctx.run().unwrap();
    for order in orders {
        assert_eq!(Vec::from_iter(order.try_iter()), Vec::from_iter(0..200));
    }
}

/// Keeps one post waiting for ever: each makes the next.
fn flood(remote: Remote) {
    post(&remote.clone(), move |_| flood(remote));
}

fn a_flood_of_posts_takes_turns_with_timers_watches_and_tasks(setup: &Setup) {
    for waiting in [1, 5000] {
        let ctx = setup.context();
        (0..waiting).for_each(|_| flood(ctx.remote().unwrap()));
        handle(&ctx, 100);

        let (near, _far) = readable_pair();
        let reports = Rc::new(Cell::new(0));
        let count = reports.clone();
        let _watch =
            ctx.watch(near, Interest::READ, move |_, _| count.set(count.get() + 1)).unwrap();
        let timer = ctx.after(Duration::ZERO, |_| {});
        let task = ctx.spawn(async {
            for _ in 0..10 {
                yield_now().await;
            }
        });
        handle(&ctx, 200);
        assert!(!timer.is_pending() && task.is_finished() && reports.get() > 1);
    }
}

fn posts_that_wait_for_a_turn_are_not_slept_on(setup: &Setup) {
    let ctx = setup.context();
    let (remote, (ran, order)) = (ctx.remote().unwrap(), mpsc::channel());
    let immediates = Rc::new(Cell::new(0));
    let count = immediates.clone();
    ctx.set_trace(move |point| {
        count.set(count.get() + u32::from(point == Trace::BeforeHandler(EventKind::Immediate)));
    });
    for number in 0..500 {
        let ran = ran.clone();
        post(&remote, move |_| ran.send(number).unwrap());
    }
    for number in 0..500 {
        let pass = if number < 250 { ctx.run_once() } else { ctx.step() };
        assert_eq!(pass.unwrap(), Pass::Handled);
        assert_eq!(Vec::from_iter(order.try_iter()), [number]);
    }
    assert_eq!(immediates.get(), 500);
}

fn endless_immediates_do_not_starve_posts(setup: &Setup) {
    fn again(ctx: &Context) {
        ctx.immediate(again).detach();
    }
    let ctx = setup.context();
    let (remote, (ran, done)) = (ctx.remote().unwrap(), mpsc::channel());
    again(&ctx);
    (0..100).for_each(|_| post(&remote, |_| {}));
    post(&remote, move |_| ran.send(()).unwrap());
    handle(&ctx, 1000);
    assert!(done.try_recv().is_ok());
}

fn no_wake_up_is_lost_between_passes(setup: &Setup) {
    let ctx = setup.context();
    let remote = ctx.remote().unwrap();
    let poster = thread::spawn(move || {
        for _ in 0..200 {
            let (ran, done) = mpsc::channel();
            post(&remote, move |_| ran.send(()).unwrap());
            done.recv().unwrap();
        }
    });
    ctx.run().unwrap();
    poster.join().unwrap();
    assert_eq!(ctx.counters().handlers, 200);
}

fn a_full_queue_hands_the_work_back(setup: &Setup) {
    let ctx = setup.builder().post_capacity(2).build().unwrap();
    let remote = ctx.remote().unwrap();
    (0..2).for_each(|_| post(&remote, |_| {}));
    let refused = remote.post(|_| {}).unwrap_err();
    assert!(matches!(refused, PostError::Full(_)));
    handle(&ctx, 2);
    arm(&ctx);
    post(&remote, refused.into_inner());
    handle(&ctx, 1);
}

fn a_live_remote_keeps_the_loop_running(setup: &Setup) {
    let ctx = setup.context();
    let remote = ctx.remote().unwrap().clone();
    let poster = thread::spawn(move || {
        thread::sleep(ms(5));
        remote.wake().unwrap();
        thread::sleep(ms(5));
        post(&remote, |_| {});
        // The context is asleep again when the last remote goes.
        thread::sleep(ms(5));
    });
    ctx.run().unwrap();
    assert_eq!(ctx.counters().handlers, 1);
    poster.join().unwrap();
}

fn a_remote_is_closed_once_its_context_is_dropped_or_cleared(setup: &Setup) {
    for drops in [true, false] {
        let ctx = setup.context();
        let (remote, captured) = (ctx.remote().unwrap(), Arc::new(()));
        let unrun = captured.clone();
        post(&remote, move |_| panic!("{unrun:?} ran"));
        let cleared = (!drops).then_some(ctx).inspect(Context::clear);

        assert_eq!(Arc::strong_count(&captured), 1, "unrun work is dropped");
        assert_eq!(remote.wake().unwrap_err().kind(), ErrorKind::Closed);
        assert!(matches!(remote.post(|_| {}), Err(PostError::Closed(_))));
        if let Some(ctx) = cleared {
            assert_eq!(ctx.step().unwrap(), Pass::Empty);
            post(&ctx.remote().unwrap(), |_| {});
            handle(&ctx, 1);
        }
    }
}
