//! A forked child may go on with its tasks or start afresh, and disturbs no task of its parent.

use std::io::{Read, Write};
use std::thread;

use tevring::Context;
use tevring::task::{spawn, spawn_blocking};
use tevring::time::sleep;
use tevring_testkit::{Setup, exit_child, fork, in_child};

use crate::support::transport::{Tcp, Transport, assert_echoes, echo};
use crate::support::{Outcome, ms, pause, run, settle};

tests! {
    tasks: [a_task_may_fork_and_go_on_in_both],
    on_every_setup: [
        a_child_may_drop_the_context,
        a_child_may_clear_and_start_afresh,
        a_child_may_make_a_context_of_its_own,
        a_thread_of_the_child_may_wake_an_inherited_task,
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
