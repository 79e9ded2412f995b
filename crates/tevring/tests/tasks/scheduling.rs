//! Tasks take turns with each other, with I/O and with callbacks.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{Read, Write};
use std::rc::Rc;
use std::task::Poll;

use tevring::signal::Signals;
use tevring::task::{spawn, spawn_blocking, with_context, yield_now};
use tevring::time::sleep;
use tevring::{Interest, Pass, Signal};
use tevring_testkit::Setup;

use crate::support::transport::{Tcp, Transport, Unix, assert_echoes, echo};
use crate::support::{Count, Outcome, ms, raise_usr1, run};

tests! {
    tasks: [
        a_task_that_wakes_itself_for_ever_starves_nothing,
        tasks_that_spawn_for_ever_starve_nothing,
        a_task_whose_socket_is_always_ready_starves_nothing,
        a_task_that_reads_a_flood_starves_nothing,
        a_task_that_writes_to_ever_new_streams_starves_nothing,
        a_watch_that_is_always_ready_starves_no_task,
    ],
    on_every_setup: [
        each_poll_is_a_pass_and_tasks_take_turns,
        a_spinning_block_on_starves_nothing,
        tasks_and_callbacks_start_each_other,
        a_task_uses_its_own_context_while_another_runs_inside_it,
    ],
}

async fn spin() {
    poll_fn(|cx| {
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// Ends only if every sort of event gets its turn.
async fn use_every_source() -> Outcome {
    sleep(ms(1)).await;
    let (near, far) = Tcp::connected();
    let server = spawn(echo(far));
    assert_echoes(&near).await;
    drop(near);
    server.await?;

    let signals = Signals::new(Signal::USR1)?;
    raise_usr1();
    assert_eq!(signals.recv().await, 1);
    assert_eq!(spawn_blocking(|| 3).await?, 3);

    let (reader, _writer) = Unix::std_pair();
    let (sender, receiver) = async_channel::bounded(1);
    let _watch = with_context(|ctx| {
        ctx.watch(reader, Interest::WRITE, move |_, event| {
            sender.try_send(()).unwrap();
            event.cancel();
        })
    })
    .unwrap()?;
    Ok(receiver.recv().await?)
}

async fn a_task_that_wakes_itself_for_ever_starves_nothing() -> Outcome {
    let _spinners = [spawn(spin()), spawn(spin())];
    use_every_source().await
}

async fn tasks_that_spawn_for_ever_starve_nothing() -> Outcome {
    fn beget() {
        drop(spawn(async { beget() }));
    }
    beget();
    use_every_source().await
}

async fn a_task_whose_socket_is_always_ready_starves_nothing() -> Outcome {
    let (near, far) = Unix::connected();
    let _busy = spawn(async move {
        loop {
            near.write_all(b"x").await.unwrap();
            far.take::<1>().await.unwrap();
        }
    });
    use_every_source().await
}

async fn a_task_that_writes_to_ever_new_streams_starves_nothing() -> Outcome {
    let _busy = spawn(async move {
        loop {
            let (near, _far) = Unix::connected();
            near.write_all(&[0; 5000]).await.unwrap();
        }
    });
    use_every_source().await
}

async fn a_task_that_reads_a_flood_starves_nothing() -> Outcome {
    let (near, mut far) = Unix::with_std_peer();
    let flood = std::thread::spawn(move || while far.write_all(&[0; 20_000]).is_ok() {});
    near.take::<1>().await?;
    let reader = spawn(async move { while near.take::<1000>().await.is_ok() {} });
    use_every_source().await?;
    assert!(!reader.is_finished() && !flood.is_finished());
    Ok(())
}

async fn a_watch_that_is_always_ready_starves_no_task() -> Outcome {
    let (near, _far) = Unix::std_pair();
    let _busy = with_context(|ctx| ctx.watch(near, Interest::WRITE, |_, _| {})).unwrap()?;
    use_every_source().await
}

fn a_spinning_block_on_starves_nothing(setup: &Setup) {
    run(&setup.context(), async {
        let task = spawn(use_every_source());
        while !task.is_finished() {
            yield_now().await;
        }
        task.await?
    });
}

fn each_poll_is_a_pass_and_tasks_take_turns(setup: &Setup) {
    let (ctx, log) = (setup.context(), Rc::new(RefCell::new(String::new())));
    for name in ['a', 'b', 'c'] {
        let log = log.clone();
        drop(ctx.spawn(async move {
            for _ in 0..3 {
                log.borrow_mut().push(name);
                yield_now().await;
            }
        }));
    }
    for passes in 1..=9 {
        assert_eq!(ctx.step().unwrap(), Pass::Handled);
        assert_eq!(log.borrow().len(), passes);
    }
    assert_eq!(*log.borrow(), "abcabcabc");
}

fn tasks_and_callbacks_start_each_other(setup: &Setup) {
    let (ctx, ended) = (setup.context(), Count::default());
    let (near, mut far) = Unix::std_pair();
    let mut near = Some(near);
    let counted = ended.clone();
    far.write_all(b"ping").unwrap();
    let watched = near.as_ref().unwrap().try_clone().unwrap();
    let _watch = ctx.watch(watched, Interest::READ, move |ctx, event| {
        event.cancel();
        let (near, counted) = (near.take().unwrap(), counted.clone());
        drop(ctx.spawn(async move {
            let stream = Unix::adopt(near);
            stream.write_all(&stream.take::<4>().await.unwrap()).await.unwrap();
            with_context(|ctx| ctx.after(ms(1), move |_| counted.add()).detach()).unwrap();
        }));
    });
    ctx.run().unwrap();
    let mut reply = String::new();
    far.read_to_string(&mut reply).unwrap();
    assert_eq!((reply.as_str(), ended.get()), ("ping", 1));
}

fn a_task_uses_its_own_context_while_another_runs_inside_it(setup: &Setup) {
    let (outer, inner) = (setup.context(), setup.context());
    run(&outer, async {
        let waiting = spawn(async {});
        run(&inner, use_every_source());
        assert!(!waiting.is_finished(), "the inner context ran the outer one's task");
        let passes = inner.counters().handlers;
        use_every_source().await?;
        assert_eq!(inner.counters().handlers, passes);
        Ok(waiting.await?)
    });
}
