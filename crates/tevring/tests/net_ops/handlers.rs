//! P1: a handler may drop anything or panic, and a handle may be forgotten.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tevring::{Context, Pass, Pending, Shot, op};
use tevring_testkit::Setup;

use crate::rig::jobs::{bytes, recv, recv_op, settle, start};
use crate::rig::raw;
use crate::rig::sockets::{
    Net, Server, each_form, finish_writing, has_input, pair, put, stream, take,
};
use crate::support::fds::peer_is_closed;
use crate::support::passes::handle;
use crate::support::record::{Log, Slot, with};

tests! {
    on_every_setup: [
        a_handler_may_drop_an_operation_that_has_finished,
        what_a_handler_drops_is_closed_before_the_pass_returns,
        a_multishot_handler_may_drop_its_own_handle,
        a_multishot_handler_may_close_its_listener,
        a_handler_may_clear_the_context,
        a_handler_may_run_the_context,
        a_panicking_handler_spares_the_next_operation,
        a_panicking_multishot_handler_loses_no_byte,
        a_panicking_hook_sends_nothing,
        a_forgotten_handle_leaves_the_operation_running,
        a_forgotten_context_writes_to_no_freed_memory,
    ],
}

/// Panics without printing anything.
fn explode<T>() -> T {
    resume_unwind(Box::new("deliberate"))
}

#[track_caller]
fn assert_run_explodes(ctx: &Context) {
    let payload = catch_unwind(AssertUnwindSafe(|| ctx.run())).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"deliberate"));
}

fn a_handler_may_drop_an_operation_that_has_finished(setup: &Setup) {
    let ctx = setup.context();
    let (pairs, handles, log) = ([pair(&ctx), pair(&ctx)], Slot::new(), Log::new());
    handles.put([0, 1].map(|index| {
        put(&pairs[index].1, b"x");
        let drop_both = with!(handles, log => move |_: &Context, _| {
            log.push(index);
            drop::<Option<[Pending; 2]>>(handles.take());
        });
        ctx.submit(recv_op(&pairs[index].0), drop_both)
    }));
    ctx.run().unwrap();
    let [winner] = log.take()[..] else { panic!("exactly one handler should have run") };
    assert_eq!(recv(&ctx, &pairs[1 - winner].0).unwrap(), b"x");
}

fn what_a_handler_drops_is_closed_before_the_pass_returns(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let (near, far) = stream(&ctx, Net::Unix, form);
        let receive = start(&ctx, recv_op(&near));
        settle(&ctx);
        let _dropper = ctx.immediate(move |_| drop((near, receive)));
        handle(&ctx, 1);
        assert!(peer_is_closed(&far));
    });
}

fn a_multishot_handler_may_drop_its_own_handle(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(16, 1).unwrap();
    let ((near, far), own) = (pair(&ctx), Slot::<Pending>::new());
    put(&far, b"ab");
    let quit = with!(own => move |_: &Context, _| drop(own.take().expect("it ran again")));
    own.put(ctx.submit_multishot(op::RecvMany::new(&near, &pool), quit));
    ctx.run().unwrap();
    assert_eq!(recv(&ctx, &near).unwrap(), b"b");
    assert_eq!(pool.available(), 16);
}

fn a_multishot_handler_may_close_its_listener(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let server = Server::new(&ctx, Net::Unix, form);
        let clients = server.dial_numbered(0..4);
        let (listener, ends) = (server.listener, Log::new());
        let accept = form.accept_many(&listener);
        let close = with!(ends => move |ctx: &Context, shot| match shot {
            Shot::End(result) => ends.push(raw(result)),
            _ => ctx.close(&listener),
        });
        let _accepts = ctx.submit_multishot(accept, close);
        ctx.run().unwrap();
        assert_eq!(ends.take(), [Err(libc::ECANCELED)]);
        assert!(clients.iter().all(peer_is_closed));
    });
}

fn a_handler_may_clear_the_context(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(16, 1).unwrap();
    let [(near, far), (idle, idle_far)] = [pair(&ctx), pair(&ctx)];
    ctx.submit(recv_op(&idle), |_, _| panic!("a cleared handler ran")).detach();
    drop(idle);
    put(&far, b"ab");
    ctx.submit_multishot(op::RecvMany::new(&near, &pool), |ctx, _| ctx.clear()).detach();
    ctx.run().unwrap();
    assert!(peer_is_closed(&idle_far));
    assert_eq!(recv(&ctx, &near).unwrap(), b"b");
}

fn a_handler_may_run_the_context(setup: &Setup) {
    let ctx = setup.builder().allow_nesting(true).build().unwrap();
    let pool = ctx.buffer_pool(16, 1).unwrap();
    let (near, far) = pair(&ctx);
    put(&far, b"abc");
    finish_writing(&far);
    let receive = op::RecvMany::new(&near, &pool);
    let _echo = ctx.submit_multishot(receive, move |ctx, shot| {
        if let Shot::Item(buffer) = shot {
            start(ctx, op::Send::new(&near, buffer)).wait(ctx).0.unwrap();
        }
    });
    ctx.run().unwrap();
    assert_eq!(take(&far, 3), b"abc");
}

fn a_panicking_handler_spares_the_next_operation(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let bomb = ctx.submit(op::Recv::new(&near, vec![0]), |_, _| explode());
    let next = start(&ctx, recv_op(&near));
    put(&far, b"ab");
    assert_run_explodes(&ctx);
    assert!(!bomb.is_pending());
    assert_eq!(bytes(next.wait(&ctx)).unwrap(), b"b");
}

fn a_panicking_multishot_handler_loses_no_byte(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(16, 1).unwrap();
    let (near, far) = pair(&ctx);
    let bomb = ctx.submit_multishot(op::RecvMany::new(&near, &pool), |_, _| explode());
    put(&far, b"ab");
    assert_run_explodes(&ctx);
    assert!(!bomb.is_pending());
    assert_eq!(recv(&ctx, &near).unwrap(), b"b");
    assert_eq!((ctx.step().unwrap(), pool.available()), (Pass::Empty, 16));
}

fn a_panicking_hook_sends_nothing(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let _bomb = ctx.submit(op::Send::new(&near, "a"), |_, _| {}).before_submit(explode);
    let _next = start(&ctx, op::Send::new(&near, "b"));
    assert_run_explodes(&ctx);
    ctx.run().unwrap();
    assert_eq!(take(&far, 1), b"b");
    assert!(!has_input(&far));
}

fn a_forgotten_handle_leaves_the_operation_running(setup: &Setup) {
    let ctx = setup.context();
    let ((near, far), log) = (pair(&ctx), Log::new());
    for _ in 0..2 {
        mem::forget(ctx.submit(recv_op(&near), with!(log => move |_, (_, got)| log.push(got))));
    }
    drop(near);
    put(&far, b"x");
    handle(&ctx, 1);
    settle(&ctx);
    drop(ctx);
    assert_eq!(log.take(), [b"x"]);
    assert!(peer_is_closed(&far));
}

fn a_forgotten_context_writes_to_no_freed_memory(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    ctx.submit(recv_op(&near), |_, _| {}).detach();
    settle(&ctx);
    mem::forget(ctx);
    drop(near);
    // The allocator would hand out the receive's buffer again, had it been freed.
    let canaries = [(); 32].map(|()| vec![0_u8; 64]);
    put(&far, &[1; 64]);
    let other = setup.context();
    let (near, far) = pair(&other);
    put(&far, b"x");
    assert_eq!(recv(&other, &near).unwrap(), b"x");
    assert!(canaries.iter().flatten().all(|&byte| byte == 0));
}
