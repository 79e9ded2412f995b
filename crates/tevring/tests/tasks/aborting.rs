//! Aborts that can be awaited, and what a `JoinError` says.

use std::cell::Cell;
use std::future::pending;
use std::io::{ErrorKind, Read};
use std::panic::resume_unwind;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;

use tevring::net::{TcpListener, UdpSocket};
use tevring::task::{self, AbortHandle, JoinHandle, JoinSet, spawn, spawn_blocking, yield_now};
use tevring_testkit::Setup;

use crate::support::transport::Transport;
use crate::support::{Count, OnDrop, Outcome, ms, pause, private_loopback, settle};

tests! {
    on_both_transports: [an_aborted_tasks_stream_is_closed_when_its_handle_says_so],
    tasks: [
        an_aborted_tasks_port_is_free_when_its_handle_says_so,
        a_bind_waits_for_the_aborted_task_that_holds_its_address,
        a_bind_waits_for_tasks_that_an_abort_aborts,
        a_bind_of_an_address_in_use_fails_amid_endless_aborts,
        a_task_that_has_finished_keeps_its_result,
        an_old_abort_handle_reaches_no_later_task,
        a_task_that_aborts_itself_ends_at_its_next_wait,
        a_detached_task_can_be_aborted,
        a_destructors_panic_leaves_an_abort_a_cancellation,
        only_blocking_work_that_has_not_begun_is_aborted,
        an_error_has_the_panics_message_on_one_line,
    ],
    on_every_setup: [
        any_thread_may_get_and_use_an_abort_handle,
        an_abort_handle_reaches_nothing_after_a_clear,
    ],
}

async fn an_aborted_tasks_stream_is_closed_when_its_handle_says_so<T: Transport>() -> Outcome {
    let (stream, mut peer) = T::with_std_peer();
    let reader = spawn(async move { stream.read(&mut [0; 8]).await });
    pause(ms(1)).await;
    reader.abort_handle().abort();
    assert!(reader.await.unwrap_err().is_cancelled());
    // This waits without running the loop, which therefore must have done its part.
    assert_eq!(peer.read(&mut [0; 8])?, 0);
    Ok(())
}

async fn accepting() -> std::io::Result<(JoinHandle<()>, std::net::SocketAddr)> {
    let listener = TcpListener::bind(private_loopback()).await?;
    let address = listener.local_addr()?;
    let server = spawn(async move { drop(listener.accept().await) });
    pause(ms(1)).await;
    Ok((server, address))
}

async fn an_aborted_tasks_port_is_free_when_its_handle_says_so() -> Outcome {
    let (server, address) = accepting().await?;
    let abort = server.abort_handle();
    abort.abort();
    abort.abort();
    assert!(!abort.is_finished() && !server.is_finished());
    let error = server.await.unwrap_err();
    std::net::TcpListener::bind(address)?;
    assert!(abort.is_finished() && error.is_cancelled());
    assert_eq!(error.try_into_panic().unwrap_err().to_string(), "the task was aborted");
    Ok(())
}

async fn a_bind_waits_for_the_aborted_task_that_holds_its_address() -> Outcome {
    let aborts: [fn(JoinHandle<()>); 4] = [
        JoinHandle::abort,
        |server| server.abort_handle().abort(),
        |server| thread::spawn(|| server.abort()).join().unwrap(),
        |server| thread::spawn(move || server.abort_handle().abort()).join().unwrap(),
    ];
    for abort in aborts {
        let (server, address) = accepting().await?;
        abort(server);
        TcpListener::bind(address).await?;

        let socket = UdpSocket::bind(private_loopback()).await?;
        let address = socket.local_addr()?;
        let server = spawn(async move { drop(socket.recv(&mut [0; 8]).await) });
        pause(ms(1)).await;
        abort(server);
        UdpSocket::bind(address).await?;
    }
    Ok(())
}

async fn a_bind_waits_for_tasks_that_an_abort_aborts() -> Outcome {
    let (mut server, address) = accepting().await?;
    for _ in 0..5 {
        let mut inner = Some(server);
        let guard = OnDrop(move || inner.take().unwrap().abort());
        server = spawn(async move {
            let _guard = guard;
            pending().await
        });
    }
    yield_now().await;
    server.abort();
    TcpListener::bind(address).await?;
    Ok(())
}

async fn a_bind_of_an_address_in_use_fails_amid_endless_aborts() -> Outcome {
    let (_server, address) = accepting().await?;
    let _endless = JoinSet::from_iter([async {
        loop {
            spawn(async {}).abort();
            yield_now().await;
        }
    }]);
    yield_now().await;
    assert_eq!(TcpListener::bind(address).await.unwrap_err().kind(), ErrorKind::AddrInUse);
    Ok(())
}

async fn a_task_that_has_finished_keeps_its_result() -> Outcome {
    let task = task::spawn_local(async { 7 });
    yield_now().await;
    assert!(task.abort_handle().is_finished());
    task.abort_handle().abort();
    assert_eq!(task.await?, 7);
    Ok(())
}

async fn an_old_abort_handle_reaches_no_later_task() -> Outcome {
    let first = tevring::spawn(async {});
    let (old, late) = (first.abort_handle(), first.abort_handle());
    // This one arrives when the task has ended, and its place has been taken.
    thread::spawn(move || late.abort()).join().unwrap();
    let second = spawn(async { spawn(pause(ms(1))).await });
    let _ = first.await;
    old.abort();
    Ok(second.await??)
}

async fn a_task_that_aborts_itself_ends_at_its_next_wait() -> Outcome {
    let (own, steps) = (Rc::new(Cell::new(None::<AbortHandle>)), Count::default());
    let (inner, counter) = (own.clone(), steps.clone());
    let task = spawn(async move {
        inner.take().unwrap().abort();
        counter.add();
        yield_now().await;
        counter.add();
    });
    own.set(Some(task.abort_handle()));
    assert!(task.await.unwrap_err().is_cancelled());
    assert_eq!(steps.get(), 1);
    Ok(())
}

async fn a_detached_task_can_be_aborted() -> Outcome {
    let drops = Count::default();
    let abort = spawn(drops.parked()).abort_handle();
    drop(abort.clone());
    yield_now().await;
    assert!(drops.get() == 0 && !abort.is_finished());
    abort.abort();
    yield_now().await;
    assert!(drops.get() == 1 && abort.is_finished());
    Ok(())
}

async fn a_destructors_panic_leaves_an_abort_a_cancellation() -> Outcome {
    let guard = OnDrop(|| resume_unwind(Box::new(())));
    let task = spawn(async move { drop(guard) });
    task.abort_handle().abort();
    assert!(task.await.unwrap_err().is_cancelled());
    Ok(())
}

async fn only_blocking_work_that_has_not_begun_is_aborted() -> Outcome {
    task::set_max_blocking_threads(1)?;
    let ((begin, begun), (release, released)) = (mpsc::channel(), mpsc::channel());
    let running = spawn_blocking(move || begin.send(()).map(|()| released.recv().unwrap()));
    let waiting = spawn_blocking(|| 2);
    begun.recv()?;
    let aborts = [running.abort_handle(), waiting.abort_handle()];
    aborts.iter().for_each(AbortHandle::abort);
    assert!(!aborts[0].is_finished());
    release.send(1)?;
    assert_eq!(running.await??, 1);
    assert!(waiting.await.unwrap_err().is_cancelled());
    assert!(aborts.iter().all(AbortHandle::is_finished));
    Ok(())
}

async fn an_error_has_the_panics_message_on_one_line() -> Outcome {
    let cases: [(Box<dyn std::any::Any + Send>, _); 3] = [
        (Box::new("it's \"naïve\""), "the task panicked: it's \"naïve\""),
        (Box::new("a\n\x1b[2J\u{202e}".to_owned()), r"the task panicked: a\n\u{1b}[2J\u{202e}"),
        (Box::new(7), "the task panicked"),
    ];
    for (payload, text) in cases {
        let error = spawn(async { resume_unwind(payload) }).await.unwrap_err();
        assert_eq!(error.to_string(), text);
        assert_eq!(format!("{error:?}"), format!("JoinError({text})"));
        assert!(error.try_into_panic().is_ok());
    }
    Ok(())
}

fn any_thread_may_get_and_use_an_abort_handle(setup: &Setup) {
    let (ctx, drops) = (setup.context(), Count::default());
    let task = ctx.spawn(drops.parked());
    settle(&ctx);
    let other = thread::spawn(move || {
        let abort = task.abort_handle();
        assert!(!abort.is_finished());
        abort.abort();
        futures_lite::future::block_on(task).unwrap_err().is_cancelled() && abort.is_finished()
    });
    ctx.run().unwrap();
    assert!(other.join().unwrap());
    assert_eq!(drops.get(), 1);
}

fn an_abort_handle_reaches_nothing_after_a_clear(setup: &Setup) {
    let ctx = setup.context();
    let (old, aborted) = (ctx.spawn(pending::<()>()), ctx.spawn(pending::<()>()));
    let abort = old.abort_handle();
    aborted.abort_handle().abort();
    ctx.clear();
    assert!(abort.is_finished() && old.abort_handle().is_finished());
    let new = [ctx.spawn(yield_now()), ctx.spawn(yield_now())];
    abort.abort();
    old.abort_handle().abort();
    new.into_iter().for_each(|task| ctx.block_on(task).unwrap().unwrap());
}
