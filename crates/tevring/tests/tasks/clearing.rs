//! A future whose event ends under it fails or goes on, and never sleeps for ever.

use std::io::{self, PipeReader, Write, pipe};
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::{Pin, pin};
use std::process::{Command, Stdio};

use futures_lite::future::{poll_once, zip};
use tevring::io::{readable, writable};
use tevring::net::{TcpListener, UdpSocket};
use tevring::signal::Signals;
use tevring::task::{with_context, yield_now};
use tevring::time::{now, sleep};
use tevring::{Context, ErrorKind, Signal, VirtualClock, process};
use tevring_testkit::{Setup, in_child, seccomp};

use crate::support::transport::{Transport, Unix};
use crate::support::{
    HOUR, LOOPBACK, Outcome, abandon, assert_needs_a_task, ms, pause, raise_usr1, run, settle,
};

tests! {
    tasks: [
        the_future_of_block_on_goes_on_after_clearing_its_context,
        signals_stay_caught_and_counted_across_a_clear,
        a_wait_ends_when_its_descriptor_is_found_replaced,
    ],
    on_every_setup: [
        waits_for_readiness_end,
        waits_on_sockets_end,
        a_wait_for_a_child_ends,
        a_wait_for_a_child_ends_without_pidfds,
        sleeps_and_signals_move_to_the_waiting_context,
        a_signal_cannot_be_awaited_with_no_context_left,
        a_forked_child_may_keep_or_clear_a_wait,
    ],
}

#[track_caller]
fn assert_closed<T>(result: io::Result<T>) {
    let error = result.err().expect("the wait should fail");
    let ours = error.get_ref().and_then(|inner| inner.downcast_ref::<tevring::Error>());
    assert_eq!(ours.map(tevring::Error::kind), Some(ErrorKind::Closed), "{error}");
}

/// Polls `future` on `ctx` until it has come to its wait.
fn start(ctx: &Context, mut future: Pin<&mut impl Future>) {
    run(ctx, async {
        for _ in 0..2 {
            abandon(&mut future).await;
        }
        Ok(())
    });
}

/// Finishes `future` on `ctx`, where only its own waker can have it polled after `interrupt`.
fn finish<T>(
    ctx: &Context,
    future: impl Future<Output = T>,
    interrupt: impl FnOnce(&Context) + 'static,
) -> T {
    let mut future = pin!(future);
    ctx.block_on(async {
        assert!(poll_once(&mut future).await.is_none());
        ctx.immediate(interrupt).detach();
        future.await
    })
    .unwrap()
}

/// Checks a wait whose context is cleared, seen from there and from another, or is dropped.
fn assert_ends<T>(setup: &Setup, wait: impl AsyncFn() -> io::Result<T>) {
    let interruptions: [Option<fn(Context)>; 3] = [
        None,
        Some(|ctx| {
            ctx.clear();
            std::mem::forget(ctx);
        }),
        Some(drop),
    ];
    for interruption in interruptions {
        let (ctx, mut waiting) = (setup.context(), pin!(wait()));
        start(&ctx, waiting.as_mut());
        assert_closed(match interruption {
            None => finish(&ctx, waiting, Context::clear),
            Some(end) => finish(&setup.context(), waiting, move |_| end(ctx)),
        });
    }
}

fn waits_for_readiness_end(setup: &Setup) {
    let (mut near, _far) = Unix::std_pair();
    near.set_nonblocking(true).unwrap();
    while near.write(&[0; 4096]).is_ok() {}
    assert_ends(setup, async || readable(&near).await);
    assert_ends(setup, async || writable(&near).await);
}

fn waits_on_sockets_end(setup: &Setup) {
    assert_ends(setup, async || TcpListener::bind(LOOPBACK).await?.accept().await);
    assert_ends(setup, async || UdpSocket::bind(LOOPBACK).await?.recv(&mut [0]).await);
    assert_ends(setup, async || {
        let (near, _far) = Unix::with_std_peer();
        near.read(&mut [0]).await
    });
    assert_ends(setup, async || {
        let (near, _far) = Unix::with_std_peer();
        near.write_all(&vec![0; 4 << 20]).await
    });
}

fn a_wait_for_a_child_ends(setup: &Setup) {
    assert_ends(setup, async || {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn()?;
        let keeps_it_waiting = child.stdin.take();
        let result = process::wait(&mut child).await;
        drop(keeps_it_waiting);
        assert!(process::wait(&mut child).await.unwrap().success());
        result
    });
}

fn a_wait_for_a_child_ends_without_pidfds(setup: &Setup) {
    seccomp::refuse(&[libc::SYS_pidfd_open], libc::ENOSYS);
    a_wait_for_a_child_ends(setup);
}

async fn the_future_of_block_on_goes_on_after_clearing_its_context() -> Outcome {
    with_context(Context::clear);
    let _keeps_the_loop_waiting = with_context(|ctx| ctx.after(HOUR, |_| {}));
    yield_now().await;
    Ok(())
}

async fn signals_stay_caught_and_counted_across_a_clear() -> Outcome {
    let signals = Signals::new(Signal::USR1)?;
    raise_usr1();
    with_context(Context::clear);
    raise_usr1();
    assert_eq!(signals.recv().await, 2);
    let later = async {
        pause(ms(1)).await;
        with_context(|ctx| ctx.immediate(|_| raise_usr1()).detach());
    };
    assert_eq!(zip(signals.recv(), later).await.0, 1);
    Ok(())
}

fn sleeps_and_signals_move_to_the_waiting_context(setup: &Setup) {
    let (first, mut waiting) =
        (setup.context(), pin!(async { Signals::new(Signal::USR1).unwrap().recv().await }));
    start(&first, waiting.as_mut());
    let count = finish(&setup.context(), waiting, |ctx| {
        drop(first);
        ctx.after(ms(2), |_| raise_usr1()).detach();
    });
    assert_eq!(count, 1);

    let clock = VirtualClock::new();
    let build = || setup.builder().clock(clock.clone()).build().unwrap();
    let first = build();
    let mut waiting = pin!(async {
        let start = now();
        sleep(HOUR).await;
        now() - start
    });
    start(&first, waiting.as_mut());
    assert_eq!(finish(&build(), waiting, |_| drop(first)), HOUR);
}

fn a_signal_cannot_be_awaited_with_no_context_left(setup: &Setup) {
    let signals = setup.context().block_on(async { Signals::new(Signal::USR1) }).unwrap().unwrap();
    assert_needs_a_task(|| futures_lite::future::block_on(poll_once(signals.recv())));
}

/// Makes the number of `reader` mean another pipe, which is at its end.
#[allow(unsafe_code)]
fn replace(reader: &PipeReader) {
    let other = OwnedFd::from(pipe().unwrap().0);
    // SAFETY: the number stays open, and its owner is ours.
    assert!(unsafe { libc::dup2(other.as_raw_fd(), reader.as_raw_fd()) } >= 0);
}

async fn a_wait_ends_when_its_descriptor_is_found_replaced() -> Outcome {
    let (reader, _writer) = pipe()?;
    let second = async {
        yield_now().await;
        replace(&reader);
        readable(&reader).await
    };
    let (first, second) = zip(readable(&reader), second).await;
    assert_closed(first);
    Ok(second?)
}

fn a_forked_child_may_keep_or_clear_a_wait(setup: &Setup) {
    let (ctx, (reader, mut writer)) = (setup.context(), pipe().unwrap());
    let mut waiting = pin!(readable(&reader));
    start(&ctx, waiting.as_mut());
    settle(&ctx);
    in_child(|| assert_closed(finish(&ctx, &mut waiting, Context::clear)));
    in_child(|| {
        writer.write_all(b"x").unwrap();
        ctx.block_on(&mut waiting).unwrap().unwrap();
    });
    ctx.block_on(waiting).unwrap().unwrap();
}
