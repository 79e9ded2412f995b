//! Driving a context from another loop, through a descriptor and a timeout.

use std::thread;
use std::time::{Duration, Instant};

use tevring::{Backend, Context, Embedding, Interest, Pass, Signal, op};
use tevring_testkit::{Setup, in_child};

use crate::support::fds::{becomes_readable, pair, readable_pair, receive, send, share};
use crate::support::kind::{Borrowed, Kind};
use crate::support::passes::{arm, assert_reports};
use crate::support::{HOUR, ms, sys};

tests! {
    on_both_kinds: [
        the_descriptor_wakes_the_outer_loop_for_a_watch,
        watches_made_before_embedding_carry_over,
        the_outer_loop_never_sleeps_on_ready_work,
        a_regular_file_keeps_the_outer_loop_awake,
        one_context_can_be_embedded_in_another,
        a_forked_child_does_not_wake_the_parents_outer_loop,
    ],
    on_every_setup: [
        the_timeout_is_that_of_the_next_event,
        the_outer_loop_hears_of_an_arrival_at_once,
        a_socket_that_has_left_wakes_the_outer_loop_no_more,
        the_descriptor_wakes_the_outer_loop_for_signals_and_posts,
    ],
    once: [a_poll_context_moves_to_epoll],
}

/// Plays the outer loop until one handler has run.
#[track_caller]
fn drive(ctx: &Context, embedding: &Embedding) {
    for _ in 0..10 {
        becomes_readable(embedding, embedding.prepare().unwrap());
        if ctx.step().unwrap() == Pass::Handled {
            return;
        }
    }
    panic!("the outer loop keeps waking for nothing");
}

/// Asserts that the outer loop would soon sleep for ever.
#[track_caller]
fn assert_outer_loop_rests(ctx: &Context, embedding: &Embedding) {
    for _ in 0..4 {
        if embedding.prepare().unwrap().is_none() && !becomes_readable(embedding, Some(ms(2))) {
            return;
        }
        arm(ctx);
    }
    panic!("the outer loop never rests");
}

fn the_descriptor_wakes_the_outer_loop_for_a_watch<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    for _ in 0..3 {
        assert_outer_loop_rests(&ctx, &embedding);
        send(&far);
        assert!(becomes_readable(&embedding, None));
        assert_eq!(ctx.step().unwrap(), Pass::Handled);
        receive(&near);
    }
    assert_eq!(spy.seen.len(), 3);
}

fn watches_made_before_embedding_carry_over<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    arm(&ctx);
    let embedding = ctx.embed().unwrap();
    assert_outer_loop_rests(&ctx, &embedding);
    send(&far);
    assert!(becomes_readable(&embedding, None));
    drop(embedding);
    assert_reports(&ctx, &spy, Interest::READ);
}

fn the_outer_loop_never_sleeps_on_ready_work<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    let pairs = [(); 12].map(|()| readable_pair());
    let spies = pairs.each_ref().map(|(near, _)| K::spy(&ctx, near, Interest::READ));
    (0..36).for_each(|_| drive(&ctx, &embedding));
    assert!(spies.iter().all(|spy| spy.seen.len() >= 2));
}

fn a_regular_file_keeps_the_outer_loop_awake<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    let file = share(std::fs::File::open(std::env::current_exe().unwrap()).unwrap());
    let spy = K::spy(&ctx, &file, Interest::READ);
    (0..3).for_each(|_| drive(&ctx, &embedding));
    assert_eq!(spy.seen.len(), 3);
}

fn one_context_can_be_embedded_in_another<K: Kind>(setup: &Setup) {
    let (outer, inner) = (setup.context(), setup.context());
    let embedding = inner.embed().unwrap();
    let descriptor = share(rustix::io::dup(&embedding).unwrap());
    let _link = K::spy(&outer, &descriptor, Interest::READ);
    let (near, far) = pair();
    let spy = Borrowed::spy(&inner, &near, Interest::READ);
    assert_outer_loop_rests(&inner, &embedding);
    arm(&outer);
    send(&far);
    assert_eq!(outer.run_once().unwrap(), Pass::Handled);
    assert_eq!(inner.step().unwrap(), Pass::Handled);
    assert_eq!(spy.seen.len(), 1);
}

fn a_forked_child_does_not_wake_the_parents_outer_loop<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    let (near, _far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    assert_outer_loop_rests(&ctx, &embedding);
    in_child(|| {
        spy.watch.set_interest(Interest::WRITE).unwrap();
        drive(&ctx, &ctx.embed().unwrap());
    });
    assert!(!becomes_readable(&embedding, Some(Duration::ZERO)));
}

fn the_timeout_is_that_of_the_next_event(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    assert_eq!(embedding.prepare().unwrap(), None);
    let timer = ctx.after(HOUR, |_| {});
    let timeout = embedding.prepare().unwrap().unwrap();
    assert!(HOUR / 2 < timeout && timeout <= HOUR, "{timeout:?}");
    let _immediate = ctx.immediate(|_| {});
    assert_eq!(embedding.prepare().unwrap(), Some(Duration::ZERO));
    drive(&ctx, &embedding);

    let start = Instant::now();
    timer.reset(ms(3));
    drive(&ctx, &embedding);
    assert!(!timer.is_pending() && start.elapsed() >= ms(3));
}

fn the_descriptor_wakes_the_outer_loop_for_signals_and_posts(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    let _signal = ctx.signal(Signal::USR1, |_, _| {}).unwrap();
    let remote = ctx.remote().unwrap();
    let causes: [&(dyn Fn() + Sync); 2] =
        [&|| sys::raise(Signal::USR1), &|| remote.post(|_| {}).unwrap()];
    for cause in causes.repeat(2) {
        assert_outer_loop_rests(&ctx, &embedding);
        thread::scope(|scope| drop(scope.spawn(cause)));
        assert!(becomes_readable(&embedding, None));
        assert_eq!(ctx.step().unwrap(), Pass::Handled);
    }
}

fn a_poll_context_moves_to_epoll() {
    let ctx = Context::builder().backend(Backend::Poll).build().unwrap();
    let _embedding = ctx.embed().unwrap();
    assert_eq!(ctx.backend(), Backend::Epoll);
}

/// The kernel may hold back a ring's own word of it for many milliseconds.
fn the_outer_loop_hears_of_an_arrival_at_once(setup: &Setup) {
    for embeds_first in [true, false] {
        let ((ctx, (near, far)), (watched, other)) = ((setup.context(), pair()), pair());
        let early = embeds_first.then(|| ctx.embed().unwrap());
        let near = ctx.descriptor(std::rc::Rc::into_inner(near).unwrap());
        let _receiving = ctx.submit(op::Recv::new(&near, vec![0]), |_, _| {});
        let _watch = ctx.watch(watched, Interest::READ, |_, event| event.cancel()).unwrap();
        ctx.step().unwrap();
        let embedding = early.unwrap_or_else(|| ctx.embed().unwrap());
        for peer in [far, other] {
            assert_outer_loop_rests(&ctx, &embedding);
            send(&peer);
            assert!(becomes_readable(&embedding, Some(Duration::ZERO)));
            drive(&ctx, &embedding);
        }
    }
}

fn a_socket_that_has_left_wakes_the_outer_loop_no_more(setup: &Setup) {
    let (ctx, (near, far)) = (setup.context(), pair());
    let (embedding, near) =
        (ctx.embed().unwrap(), ctx.descriptor(std::rc::Rc::into_inner(near).unwrap()));
    let receiving = ctx.submit(op::Recv::new(&near, vec![0]), |_, _| {});
    assert_outer_loop_rests(&ctx, &embedding);
    drop(receiving);
    let _near = near.into_fd().unwrap();
    // Long enough for a signal that the kernel has put off.
    thread::sleep(ms(100));
    assert_outer_loop_rests(&ctx, &embedding);
    send(&far);
    assert!(!becomes_readable(&embedding, Some(Duration::ZERO)));
}
