//! `ctrl_c`, and signals under tokio's names.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Barrier;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::thread;

use futures_lite::future::{self, poll_once};
use tevring::signal::ctrl_c;
use tevring::signal::unix::{Signal, SignalKind, signal};
use tevring::task::spawn;
use tevring_testkit::Setup;

use crate::support::{Outcome, abandon, ms, pause, run};

tests! {
    tasks: [
        a_call_that_is_never_polled_keeps_the_process_alive,
        every_waiting_task_hears_each_interrupt_once,
        a_task_between_calls_hears_what_another_has_reported,
        a_call_that_is_dropped_after_the_signal_loses_nothing,
        a_new_task_does_not_hear_what_has_been_reported,
        a_listener_hears_its_own_signal_which_stays_caught,
        a_signal_that_cannot_be_caught_is_refused,
        a_handler_that_was_there_first_still_runs,
    ],
    on_every_setup: [
        every_thread_hears_an_interrupt_whether_waiting_or_between_calls,
        a_call_goes_on_in_the_next_context,
    ],
    once: [a_call_outside_a_task_fails],
}

/// Never called: it only has to compile.
#[expect(dead_code)]
fn everything_is_send(mut listener: Signal) {
    fn is_send(_: impl Send) {}
    is_send((ctrl_c(), listener.recv()));
    is_send(&listener);
}

/// The handler has run by the time that this returns.
#[allow(unsafe_code)]
fn raise(kind: SignalKind) {
    // SAFETY: it takes no memory.
    assert_eq!(unsafe { libc::raise(kind.into()) }, 0);
}

fn interrupt() {
    raise(SignalKind::interrupt());
}

async fn assert_interrupted_once() {
    poll_once(ctrl_c()).await.expect("the signal should be kept").unwrap();
    abandon(ctrl_c()).await;
}

async fn a_call_that_is_never_polled_keeps_the_process_alive() -> Outcome {
    drop(ctrl_c());
    interrupt();
    assert_interrupted_once().await;
    Ok(())
}

/// tokio's is such a one, and its listeners would wait for ever.
#[allow(unsafe_code)]
async fn a_handler_that_was_there_first_still_runs() -> Outcome {
    static SUM: AtomicI32 = AtomicI32::new(0);
    extern "C" fn plain(number: i32) {
        SUM.fetch_add(number, Relaxed);
    }
    extern "C" fn detailed(_: i32, info: &libc::siginfo_t, _: *mut libc::c_void) {
        plain(info.si_signo);
    }
    // SAFETY: all zeroes is a valid action, and each handler has the signature that its flags say.
    unsafe {
        let (sa_sigaction, sa_flags) = (detailed as *const () as usize, libc::SA_SIGINFO);
        let action = libc::sigaction { sa_sigaction, sa_flags, ..std::mem::zeroed() };
        libc::sigaction(libc::SIGINT, &action, std::ptr::null_mut());
        libc::signal(libc::SIGTERM, plain as *const () as usize);
    }
    let (interrupted, mut terminated) = (ctrl_c(), signal(SignalKind::terminate())?);
    interrupt();
    raise(SignalKind::terminate());
    interrupted.await?;
    terminated.recv().await;
    assert_eq!(SUM.load(Relaxed), libc::SIGINT + libc::SIGTERM);
    Ok(())
}

async fn every_waiting_task_hears_each_interrupt_once() -> Outcome {
    let twice = || async { ctrl_c().await.and(ctrl_c().await) };
    let waiters = Vec::from_iter((0..300).map(|_| spawn(twice())));
    for _ in 0..2 {
        pause(ms(5)).await;
        assert!(waiters.iter().all(|waiter| !waiter.is_finished()));
        interrupt();
    }
    for waiter in waiters {
        waiter.await??;
    }
    Ok(())
}

async fn a_task_between_calls_hears_what_another_has_reported() -> Outcome {
    abandon(ctrl_c()).await;
    for _ in 0..2 {
        let other = spawn(ctrl_c());
        interrupt();
        other.await??;
        poll_once(ctrl_c()).await.ok_or("the signal should be kept")??;
    }
    abandon(ctrl_c()).await;
    Ok(())
}

async fn a_call_that_is_dropped_after_the_signal_loses_nothing() -> Outcome {
    let (mut passed_over, other) = (ctrl_c(), spawn(ctrl_c()));
    assert!(poll_once(&mut passed_over).await.is_none());
    interrupt();
    other.await??;
    drop(passed_over);
    assert_interrupted_once().await;
    Ok(())
}

async fn a_new_task_does_not_hear_what_has_been_reported() -> Outcome {
    // A task that has ended leaves its place behind, and a later one must not take it.
    let give_up = || spawn(async { abandon(ctrl_c()).await });
    give_up().await?;
    interrupt();
    ctrl_c().await?;
    for _ in 0..4 {
        give_up().await?;
    }
    Ok(())
}

fn every_thread_hears_an_interrupt_whether_waiting_or_between_calls(setup: &Setup) {
    let (started, reported) = (Barrier::new(5), Barrier::new(4));
    let waiting = async || {
        let mut call = pin!(ctrl_c());
        assert!(poll_once(&mut call).await.is_none());
        started.wait();
        call.await?;
        reported.wait();
        Ok(())
    };
    let busy = async || {
        abandon(ctrl_c()).await;
        started.wait();
        reported.wait();
        assert_interrupted_once().await;
        Ok(())
    };
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| run(&setup.context(), waiting()));
            scope.spawn(|| run(&setup.context(), busy()));
        }
        started.wait();
        interrupt();
    });
}

fn a_call_goes_on_in_the_next_context(setup: &Setup) {
    let mut call = ctrl_c();
    for _ in 0..2 {
        assert!(setup.context().block_on(poll_once(&mut call)).unwrap().is_none());
    }
    run(&setup.context(), async {
        spawn(async { interrupt() });
        Ok(call.await?)
    });
}

fn a_call_outside_a_task_fails() {
    for error in [future::block_on(ctrl_c()).err(), signal(SignalKind::hangup()).err()] {
        assert!(error.unwrap().to_string().contains("needs a tevring task"));
    }
}

async fn a_listener_hears_its_own_signal_which_stays_caught() -> Outcome {
    let (mut hangups, mut ends) = (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
    raise(SignalKind::terminate());
    raise(SignalKind::terminate());
    assert_eq!(ends.recv().await, Some(()));
    abandon(ends.recv()).await;
    abandon(hangups.recv()).await;
    drop(ends);
    raise(SignalKind::terminate());
    abandon(signal(SignalKind::terminate())?.recv()).await;
    Ok(())
}

async fn a_signal_that_cannot_be_caught_is_refused() -> Outcome {
    for number in [i32::MIN, -1, 0, libc::SIGKILL, libc::SIGSEGV, 128, 129, i32::MAX] {
        assert_eq!(signal(number.into()).unwrap_err().kind(), ErrorKind::InvalidInput, "{number}");
    }
    Ok(())
}
