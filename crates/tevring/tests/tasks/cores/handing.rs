//! Handing work and connections to another core.

use std::cell::RefCell;
use std::future::pending;
use std::io::{ErrorKind, Write};
use std::net::Shutdown;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::sync::Barrier;
use std::thread;

use futures_lite::future::poll_once;
use tevring::cores::{Core, HandOverError, Movable};
use tevring::task::spawn;
use tevring_testkit::{Setup, in_child};

use super::{Failure, done, launcher};
use crate::support::transport::{Tcp, Transport, Unix};
use crate::support::{abandon, assert_same_bytes, ms, numbered, pause};

tests! {
    on_every_setup: [
        work_runs_on_its_core_and_gives_its_result,
        work_that_panics_or_has_no_core_is_an_error,
        a_full_queue_keeps_its_order_and_a_dropped_call_leaves_it,
        work_is_cancelled_when_its_core_fails,
        a_forked_child_has_no_cores,
        a_connection_moves_with_what_was_read_ahead::<Tcp>,
        a_connection_moves_with_what_was_read_ahead::<Unix>,
        a_dropped_write_is_finished_before_the_move,
        a_reset_moves_too_and_comes_after_the_bytes,
        a_full_queue_gives_a_connection_back_or_keeps_it_waiting,
        a_core_that_fails_gives_its_waiting_connections_back,
        a_stream_of_another_core_is_refused,
    ],
}

/// Runs `test` on core 0, beside a core 1 that only serves.
fn with_a_server(setup: &Setup, test: impl AsyncFn(Core) -> Result<(), Failure> + Sync) {
    let main = async |core: Core| if core.index() == 0 { test(core).await } else { done(()) };
    launcher(setup, 2).run(main).unwrap();
}

/// Runs `test` on core 0. Core 1 has room for one job, and is stuck until `test` waits on the
/// barrier; then it serves, or `fails`.
fn with_a_stuck_core(
    setup: &Setup,
    fails: bool,
    test: impl AsyncFn(Core, &Barrier) -> Result<(), Failure> + Sync,
) {
    let release = Barrier::new(2);
    let cores = launcher(setup, 2).queue_capacity(1).run(async |core| {
        if core.index() == 0 {
            test(core, &release).await.unwrap();
            return done(());
        }
        release.wait();
        if fails { Err("as planned".into()) } else { done(()) }
    });
    assert_eq!(cores.is_err(), fails);
}

fn is_send<T: Send>(value: T) -> T {
    value
}

fn work_runs_on_its_core_and_gives_its_result(setup: &Setup) {
    let cores = launcher(setup, 3).queue_capacity(1).run(async |core| {
        let mut threads = Vec::new();
        for index in 0..3 {
            threads.push(
                is_send(core.run_on(index, async || {
                    let local = Rc::new(thread::current().id());
                    pause(ms(1)).await;
                    *local
                }))
                .await?,
            );
        }
        assert_eq!(threads[core.index()], thread::current().id());
        done(threads)
    });
    let cores = cores.unwrap();
    assert_eq!(cores, vec![cores[0].clone(); 3]);
}

fn work_that_panics_or_has_no_core_is_an_error(setup: &Setup) {
    with_a_server(setup, async |core| {
        let in_future = core.run_on(1, async || resume_unwind(Box::new("late"))).await;
        assert_eq!(in_future.unwrap_err().to_string(), "the task panicked: late");
        let in_call = || -> std::future::Ready<()> { resume_unwind(Box::new("early")) };
        assert!(core.run_on(1, in_call).await.unwrap_err().is_panic());
        let error = core.run_on(2, async || ()).await.unwrap_err();
        assert!(error.is_cancelled() && error.to_string().contains("core 2"), "{error}");
        done(core.run_on(1, async || ()).await?)
    });
}

fn a_full_queue_keeps_its_order_and_a_dropped_call_leaves_it(setup: &Setup) {
    thread_local!(static SEEN: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) });
    with_a_stuck_core(setup, false, async |core, release| {
        let note = |n| core.run_on(1, async move || SEEN.with_borrow_mut(|seen| seen.push(n)));
        let mut calls = Vec::from_iter((0..40).map(|n| Box::pin(note(n))));
        for call in &mut calls {
            assert!(poll_once(call).await.is_none());
        }
        // The first has found room, and so runs although it is dropped.
        calls.drain(..3);
        release.wait();
        calls.pop().unwrap().await?;
        let seen = core.run_on(1, async || SEEN.take()).await?;
        assert_eq!(seen, Vec::from_iter([0].into_iter().chain(3..40)));
        done(())
    });
}

fn work_is_cancelled_when_its_core_fails(setup: &Setup) {
    let (begin, begun) = async_channel::bounded(1);
    let cores = launcher(setup, 2).run(async |core| {
        if core.index() == 1 {
            begun.recv().await?;
            return Err("as planned".into());
        }
        let begin = begin.clone();
        let work = async move || {
            begin.send(()).await.unwrap();
            pending::<()>().await
        };
        assert!(core.run_on(1, work).await.unwrap_err().is_cancelled());
        assert!(core.run_on(1, async || ()).await.unwrap_err().is_cancelled());
        done(())
    });
    assert_eq!(cores.unwrap_err().to_string(), "as planned");
}

fn a_forked_child_has_no_cores(setup: &Setup) {
    let cores = launcher(setup, 1).run(async |core| {
        in_child(|| {
            let result = futures_lite::future::block_on(core.run_on(0, async || ()));
            assert!(result.unwrap_err().is_cancelled());
        });
        done(())
    });
    cores.unwrap();
}

/// A stream that has taken `bytes` from the kernel, and whose peer has finished.
async fn read_ahead<T: Transport>(bytes: &[u8]) -> Result<T, Failure> {
    let (client, server) = T::connected();
    client.write_all(bytes).await?;
    abandon(server.read_exact(&mut vec![0; bytes.len() + 1])).await;
    client.shutdown(Shutdown::Write).await?;
    Ok(server)
}

async fn rest<T: Transport>(stream: T) -> Vec<u8> {
    stream.rest().await.unwrap()
}

fn a_connection_moves_with_what_was_read_ahead<T: Transport + Movable + Send + Sync>(
    setup: &Setup,
) {
    with_a_server(setup, async |core| {
        let ((client, server), bytes) = (T::connected(), numbered(1 << 20));
        let sent = bytes.clone();
        spawn(async move { client.write_all(&sent).await });
        assert_eq!(server.take::<3>().await?, bytes[..3]);
        pause(ms(1)).await;
        let (home, other) = (thread::current().id(), core.clone());
        let there_and_back = async move |server: T| {
            assert_ne!(thread::current().id(), home);
            let start = server.take::<5>().await.unwrap();
            [&start, &*other.hand_over(0, server, rest).await.unwrap().await.unwrap()].concat()
        };
        assert_same_bytes(&core.hand_over(1, server, there_and_back).await?.await?, &bytes[3..]);
        done(())
    });
}

fn a_dropped_write_is_finished_before_the_move(setup: &Setup) {
    with_a_server(setup, async |core| {
        let ((client, server), bytes) = (Unix::connected(), numbered(2 << 20));
        abandon(server.write_all_owned(bytes.clone())).await;
        let received = spawn(rest(client));
        let finish = async |server: Unix| server.write_all(b"end").await;
        is_send(core.hand_over(1, server, finish)).await?.await??;
        assert_same_bytes(&received.await?, &[&bytes, &b"end"[..]].concat());
        done(())
    });
}

fn a_reset_moves_too_and_comes_after_the_bytes(setup: &Setup) {
    with_a_server(setup, async |core| {
        let (server, mut client) = Tcp::with_std_peer();
        client.write_all(b"last words")?;
        assert_eq!(&server.take::<5>().await?, b"last ");
        rustix::net::sockopt::set_socket_linger(&client, Some(ms(0)))?;
        drop(client);
        pause(ms(2)).await;
        let serve = async |server: Tcp| (server.take::<5>().await, server.rest().await);
        let (words, end) = core.hand_over(1, server, serve).await?.await?;
        assert_eq!((&words?, end.unwrap_err().kind()), (b"words", ErrorKind::ConnectionReset));
        done(())
    });
}

fn a_full_queue_gives_a_connection_back_or_keeps_it_waiting(setup: &Setup) {
    with_a_stuck_core(setup, false, async |core, release| {
        abandon(core.run_on(1, async || ())).await;
        let refusal = core.try_hand_over(1, read_ahead::<Tcp>(b"one").await?, rest).await;
        let Err(HandOverError::Full(stream, serve)) = refusal else { panic!("{refusal:?}") };
        assert_eq!(serve(stream).await, b"one");

        let (report, reported) = async_channel::bounded(1);
        let serve = async move |stream| report.send(rest(stream).await).await;
        abandon(core.hand_over(1, read_ahead::<Tcp>(b"two").await?, serve)).await;
        release.wait();
        assert_eq!(reported.recv().await?, b"two");
        let third = core.try_hand_over(1, read_ahead::<Tcp>(b"three").await?, rest).await?;
        assert_eq!(third.await?, b"three");
        done(())
    });
}

fn a_core_that_fails_gives_its_waiting_connections_back(setup: &Setup) {
    with_a_stuck_core(setup, true, async |core, release| {
        let mut moves = Vec::new();
        for bytes in ["queued", "waiting for room"] {
            let stream = read_ahead::<Unix>(bytes.as_bytes()).await?;
            let mut moving = Box::pin(core.hand_over(1, stream, rest));
            abandon(&mut moving).await;
            moves.push((bytes, moving));
        }
        release.wait();
        core.shutdown_handle().requested().await;
        let stream = read_ahead::<Unix>(b"too late").await?;
        moves.push(("too late", Box::pin(core.hand_over(1, stream, rest))));
        for (bytes, moving) in moves {
            let Err(HandOverError::Closed(stream, serve)) = moving.await else { panic!("{bytes}") };
            assert_eq!(serve(stream).await, bytes.as_bytes());
        }
        done(())
    });
}

fn a_stream_of_another_core_is_refused(setup: &Setup) {
    with_a_server(setup, async |core| {
        let foreign = core.run_on(1, async || Unix::connected().0).await?;
        let error = core.hand_over(1, foreign, rest).await.unwrap_err().into_inner().err().unwrap();
        assert!(error.to_string().contains("another thread"), "{error}");
        done(())
    });
}
