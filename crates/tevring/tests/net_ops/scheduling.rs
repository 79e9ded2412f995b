//! P3 between watches and completions, and where the context waits for them.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tevring::{Backend, Context, Descriptor, EventKind, Feature, Interest, Pass, Shot, Trace, op};
use tevring_testkit::{Setup, seccomp};

use crate::rig::jobs::{bytes, recv_op, settle, start, start_many};
use crate::rig::sockets::{Form, Net, Server, each_form, pair, put, stream, take, take_all};
use crate::support::fds::{self, becomes_readable};
use crate::support::kind::Kind;
use crate::support::ms;
use crate::support::passes::{assert_quiet, assert_reports, handle};
use crate::support::record::{Log, with};

tests! {
    on_both_kinds: [
        watches_and_completions_take_turns,
        row_12_a_flood_starves_nothing,
        watches_work_as_operations_come_and_go,
    ],
    on_every_setup: [
        row_12_ready_watches_starve_no_completion,
        a_pass_runs_one_completion,
        it_waits_in_the_ring_only_while_an_operation_is_there,
        an_outer_loop_can_drive_operations,
        a_released_buffer_wakes_the_outer_loop,
        operations_work_with_a_polling_thread,
        a_wait_that_holds_out_for_a_batch_settles_for_less,
    ],
    once: [epoll_and_poll_make_no_io_uring_call],
}

/// Keeps an operation that succeeds at once going for ever, and counts its completions.
fn churn(ctx: &Context, near: Descriptor, count: Rc<Cell<usize>>) {
    let send = op::Send::new(&near, "");
    let again = move |ctx: &Context, _| {
        count.set(count.get() + 1);
        churn(ctx, near, count);
    };
    ctx.submit(send, again).detach();
}

fn watches_and_completions_take_turns<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let watched = [(); 3].map(|()| fds::readable_pair());
    let spies = watched.each_ref().map(|(near, _)| K::spy(&ctx, near, Interest::READ));
    let churners = [(); 3].map(|()| {
        let ((near, far), count) = (pair(&ctx), Rc::new(Cell::new(0)));
        churn(&ctx, near, count.clone());
        (far, count)
    });
    handle(&ctx, 300);
    let turns = [spies.map(|spy| spy.seen.len()), churners.map(|(_, count)| count.get())];
    assert!(turns.as_flattened().iter().all(|&turns| turns >= 15), "{turns:?}");
}

fn row_12_a_flood_starves_nothing<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(64, 1).unwrap();
    for _ in 0..4 {
        let (near, far) = pair(&ctx);
        put(&far, &[0; 100]);
        let refill = move |_: &Context, shot| {
            if let Shot::Item(_) = shot {
                put(&far, &[0]);
            }
        };
        ctx.submit_multishot(op::RecvMany::new(&near, &pool), refill).detach();
    }
    let ((quiet, far), (watched, bell)) = (pair(&ctx), fds::pair());
    let receive = start_many(&ctx, op::RecvMany::new(&quiet, &pool));
    let spy = K::spy(&ctx, &watched, Interest::READ);
    handle(&ctx, 100);
    put(&far, b"x");
    fds::send(&bell);
    handle(&ctx, 400);
    assert!(spy.seen.len() > 0, "the watch starved");
    let served = (0..receive.held()).any(|_| matches!(receive.next(&ctx), Shot::Item(_)));
    assert!(served, "the quiet connection starved");
    let timer = ctx.after(ms(1), |_| {});
    ctx.run_until(|| !timer.is_pending()).unwrap();
}

fn row_12_ready_watches_starve_no_completion(setup: &Setup) {
    let ctx = setup.context();
    let (busy, _far) = fds::readable_pair();
    let _watch = ctx.watch(busy, Interest::READ, |_, _| {}).unwrap();
    let (near, far) = pair(&ctx);
    let receive = start(&ctx, recv_op(&near));
    handle(&ctx, 10);
    put(&far, b"x");
    handle(&ctx, 10);
    assert!(!receive.pending.is_pending());
}

fn watches_work_as_operations_come_and_go<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = fds::pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    let same_socket = ctx.descriptor(near.try_clone().unwrap());
    let (idle, _idle_far) = pair(&ctx);
    for in_flight in [true, false, true, false] {
        let _receive = in_flight.then(|| start(&ctx, recv_op(&idle)));
        settle(&ctx);
        fds::send(&far);
        assert_reports(&ctx, &spy, Interest::READ);
        assert_eq!(bytes(start(&ctx, recv_op(&same_socket)).wait(&ctx)).unwrap(), b"x");
        settle(&ctx);
        spy.seen.take();
    }
}

fn a_pass_runs_one_completion(setup: &Setup) {
    let ctx = setup.context();
    let (pairs, log) = ([(); 3].map(|()| pair(&ctx)), Log::new());
    let _sends = pairs.each_ref().map(|(near, _)| start(&ctx, op::Send::new(near, "x")));
    let _earlier = (ctx.after(Duration::ZERO, |_| {}), ctx.immediate(|_| {}));
    ctx.set_trace(with!(log => move |point| {
        if let Trace::BeforeHandler(kind) = point {
            log.push(kind);
        }
    }));
    for kind in
        [&[EventKind::Immediate, EventKind::Timer][..], &[EventKind::Completion; 3]].concat()
    {
        handle(&ctx, 1);
        assert_eq!(log.take(), [kind]);
    }
    assert_eq!(ctx.run_once().unwrap(), Pass::Empty);
}

fn it_waits_in_the_ring_only_while_an_operation_is_there(setup: &Setup) {
    let ctx = setup.context();
    let (at_rest, busy) = match setup.backend() {
        Backend::Auto if ctx.uses(Feature::IoUring) => (Backend::Epoll, Backend::IoUring),
        Backend::Auto => (Backend::Epoll, Backend::Epoll),
        chosen => (chosen, chosen),
    };
    let (near, far) = pair(&ctx);
    for completes in [true, false] {
        assert_eq!(ctx.backend(), at_rest);
        let receive = start(&ctx, recv_op(&near));
        assert_quiet(&ctx);
        assert_eq!(ctx.backend(), busy);
        if completes {
            put(&far, b"x");
            receive.wait(&ctx).0.unwrap();
        }
    }
    assert_eq!(ctx.backend(), at_rest);
    if at_rest != Backend::IoUring {
        seccomp::kill_on(seccomp::IO_URING);
        assert_quiet(&ctx);
        // Taking the ring down may need such calls.
        std::mem::forget((near, ctx));
    }
}

/// Serves a client with multishot operations and a zero-copy send, running `ctx` with `turn`.
fn echo(ctx: &Context, form: Form, turn: impl Fn()) {
    let pool = ctx.buffer_pool(8, 8).unwrap();
    let server = Server::new(ctx, Net::Ipv4, form);
    let until = |done: &dyn Fn() -> bool| {
        while !done() {
            turn();
        }
    };
    let accepts = start_many(ctx, form.accept_many(&server.listener));
    let far = server.dial();
    until(&|| accepts.held() > 0);
    let near = form.finish(ctx, accepts.item(ctx));
    let shots = start_many(ctx, op::RecvMany::new(&near, &pool));
    for _ in 0..3 {
        put(&far, b"ping");
        until(&|| shots.held() > 0);
        let send = start(ctx, op::Send::new(&near, shots.item(ctx)).zero_copy());
        until(&|| !send.pending.is_pending());
        assert_eq!(take(&far, 4), b"ping");
    }
    shots.pending.set_deadline(ms(1));
    until(&|| shots.held() > 0);
    assert_eq!(shots.end(ctx), Err(libc::ETIMEDOUT));
    ctx.close(&near);
    assert_eq!(take_all(&far), b"");
}

fn epoll_and_poll_make_no_io_uring_call() {
    seccomp::kill_on(seccomp::IO_URING);
    for backend in [Backend::Epoll, Backend::Poll] {
        let ctx = Context::builder().backend(backend).sq_poll(ms(1)).build().unwrap();
        ctx.register_buffers(1, 4096).unwrap();
        each_form(|form| echo(&ctx, form, || handle(&ctx, 1)));
    }
}

fn operations_work_with_a_polling_thread(setup: &Setup) {
    let ctx = setup.builder().sq_poll(ms(1)).build().unwrap();
    each_form(|form| {
        echo(&ctx, form, || handle(&ctx, 1));
        let (near, far) = stream(&ctx, Net::Unix, form);
        let receive = start(&ctx, recv_op(&near));
        // Long enough for the thread to fall asleep.
        assert_quiet(&ctx);
        drop((near, receive));
        assert_eq!(take_all(&far), b"");
    });
}

fn an_outer_loop_can_drive_operations(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    let turn = || {
        becomes_readable(&embedding, embedding.prepare().unwrap());
        ctx.step().unwrap();
    };
    each_form(|form| echo(&ctx, form, turn));

    let (near, far) = pair(&ctx);
    let receive = start(&ctx, recv_op(&near));
    let rests = (0..4).any(|_| {
        let rests =
            embedding.prepare().unwrap().is_none() && !becomes_readable(&embedding, Some(ms(2)));
        rests || ctx.step().unwrap() != Pass::Idle
    });
    assert!(rests && receive.pending.is_pending(), "the outer loop never rests");
    put(&far, b"x");
    assert!(becomes_readable(&embedding, None));
    assert_eq!(ctx.step().unwrap(), Pass::Handled);
}

fn a_released_buffer_wakes_the_outer_loop(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    let pool = ctx.buffer_pool(4, 1).unwrap();
    let (near, far) = pair(&ctx);
    let shots = start_many(&ctx, op::RecvMany::new(&near, &pool));
    put(&far, b"abcdefgh");
    for &byte in b"abcdefgh" {
        while shots.held() == 0 {
            becomes_readable(&embedding, embedding.prepare().unwrap());
            ctx.step().unwrap();
        }
        settle(&ctx);
        assert_eq!(*shots.item(&ctx), [byte]);
    }
}

fn a_wait_that_holds_out_for_a_batch_settles_for_less(setup: &Setup) {
    let ctx = setup.builder().batch_completions(ms(20)).build().unwrap();
    let pairs = [(); 40].map(|()| pair(&ctx));
    let receives = pairs.each_ref().map(|(near, _)| start(&ctx, recv_op(near)));
    settle(&ctx);

    let (near, far) = &pairs[0];
    let (begun, holds_out) = (Instant::now(), ctx.uses(Feature::MinTimeout));
    assert_eq!(start(&ctx, op::Send::new(near, "alone")).wait(&ctx).0.unwrap(), 5);
    assert!(!holds_out || begun.elapsed() >= ms(20), "it did not hold out");
    assert_eq!(take(far, 5), b"alone");

    (0..).zip(&pairs).for_each(|(number, (_, far))| put(far, &[number]));
    for (number, receive) in (0..).zip(receives) {
        assert_eq!(bytes(receive.wait(&ctx)), Ok(vec![number]));
    }
}
