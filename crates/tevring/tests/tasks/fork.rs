//! A forked child may go on with its tasks or start afresh, and disturbs no task of its parent.

use std::future::poll_fn;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::task::{Poll, Waker};
use std::thread;

use tevring::Context;
use tevring::task::{JoinHandle, spawn, spawn_blocking};
use tevring::time::sleep;
use tevring_testkit::{Setup, exit_child, fork, in_child};

use crate::support::transport::{Tcp, Transport, assert_echoes, echo};
use crate::support::{Outcome, ms, pause, run, settle};

tests! {
    tasks: [a_task_may_fork_and_go_on_in_both],
    on_every_setup: [
        a_child_may_drop_the_context,
        a_read_that_waits_at_the_fork_is_the_parents,
        a_child_may_clear_and_start_afresh,
        a_child_may_make_a_context_of_its_own,
        a_thread_of_the_child_may_wake_an_inherited_task,
        a_child_keeps_the_wakes_that_came_before_the_fork,
        a_fork_amid_wakes_from_other_threads_leaves_no_lock_held,
    ],
}

async fn use_sockets_timers_and_workers() -> Outcome {
    let (near, far) = Tcp::connected();
    let server = spawn(echo(far));
    assert_echoes(&near).await;
    drop(near);
    pause(ms(1)).await;
    assert_eq!(spawn_blocking(|| 1).await?, 1);
    Ok(server.await?)
}

/// Gives a child its copy of a context in which a task is reading, then checks the parent's.
fn assert_parent_survives(setup: &Setup, child: impl FnOnce(Context)) {
    let (ctx, (near, mut far)) = (setup.context(), Tcp::std_pair());
    let server = ctx.spawn(async {
        let stream = Tcp::adopt(near);
        stream.write_all(&stream.take::<4>().await?).await
    });
    run(&ctx, use_sockets_timers_and_workers());
    far.write_all(b"pi").unwrap();
    let mut ctx = Some(ctx);
    in_child(|| child(ctx.take().unwrap()));
    let ctx = ctx.unwrap();
    far.write_all(b"ng").unwrap();
    run(&ctx, async { Ok(server.await??) });
    let mut reply = String::new();
    far.read_to_string(&mut reply).unwrap();
    assert_eq!(reply, "ping");
    run(&ctx, use_sockets_timers_and_workers());
}

fn a_child_may_drop_the_context(setup: &Setup) {
    assert_parent_survives(setup, drop);
}

fn a_read_that_waits_at_the_fork_is_the_parents(setup: &Setup) {
    let (ctx, (near, mut far)) = (setup.context(), Tcp::std_pair());
    let mut reader = ctx.spawn(async { Tcp::adopt(near).take::<1>().await });
    settle(&ctx);
    in_child(|| {
        far.write_all(b"x").unwrap();
        let read = ctx.block_on(&mut reader).unwrap().unwrap();
        assert_eq!(read.unwrap_err().raw_os_error(), Some(libc::ECHILD));
    });
    assert_eq!(&ctx.block_on(reader).unwrap().unwrap().unwrap(), b"x");
}

fn a_child_may_clear_and_start_afresh(setup: &Setup) {
    assert_parent_survives(setup, |ctx| {
        ctx.clear();
        run(&ctx, use_sockets_timers_and_workers());
    });
}

fn a_child_may_make_a_context_of_its_own(setup: &Setup) {
    assert_parent_survives(setup, |_kept| run(&setup.context(), use_sockets_timers_and_workers()));
}

async fn a_task_may_fork_and_go_on_in_both() -> Outcome {
    use_sockets_timers_and_workers().await?;
    let inherited = spawn(sleep(ms(1)));
    let child = fork();
    use_sockets_timers_and_workers().await?;
    inherited.await?;
    child.unwrap_or_else(|| exit_child()).join();
    Ok(())
}

fn a_thread_of_the_child_may_wake_an_inherited_task(setup: &Setup) {
    let ctx = setup.context();
    let (sender, receiver) = async_channel::bounded(1);
    let task = ctx.spawn(async move { receiver.recv().await.unwrap() });
    settle(&ctx);
    let wake_and_run = || {
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(ms(5));
                sender.send_blocking(()).unwrap();
            });
            ctx.run().unwrap();
        });
        assert!(task.is_finished());
    };
    in_child(wake_and_run);
    assert!(!task.is_finished());
    wake_and_run();
}

/// A task that has been polled once, and ends at its first poll with `done` set.
fn waiting_task(ctx: &Context, done: &'static AtomicBool) -> (JoinHandle<()>, Waker) {
    let (sender, wakers) = mpsc::channel();
    let task = ctx.spawn(poll_fn(move |cx| {
        let _ = sender.send(cx.waker().clone());
        if done.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending }
    }));
    settle(ctx);
    (task, wakers.recv().unwrap())
}

fn a_child_keeps_the_wakes_that_came_before_the_fork(setup: &Setup) {
    static DONE: AtomicBool = AtomicBool::new(false);
    let ctx = setup.context();
    let (task, waker) = waiting_task(&ctx, &DONE);
    DONE.store(true, Relaxed);
    thread::spawn(|| waker.wake()).join().unwrap();
    in_child(|| {
        ctx.run().unwrap();
        assert!(task.is_finished());
    });
}

fn a_fork_amid_wakes_from_other_threads_leaves_no_lock_held(setup: &Setup) {
    static DONE: AtomicBool = AtomicBool::new(false);
    let ctx = setup.context();
    let busy: Vec<_> = (0..200).map(|_| waiting_task(&ctx, &DONE).1).collect();
    let (task, waker) = waiting_task(&ctx, &DONE);
    let waking = thread::spawn(move || {
        while !DONE.load(Relaxed) {
            busy.iter().for_each(Waker::wake_by_ref);
            thread::yield_now();
        }
    });
    for _ in 0..10 {
        (0..200).for_each(|_| _ = ctx.step().unwrap());
        in_child(|| {
            DONE.store(true, Relaxed);
            thread::scope(|scope| _ = scope.spawn(|| waker.wake_by_ref()));
            ctx.run_until(|| task.is_finished()).unwrap();
        });
    }
    DONE.store(true, Relaxed);
    waking.join().unwrap();
}
