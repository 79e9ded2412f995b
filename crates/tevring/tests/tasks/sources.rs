//! Awaiting signals, readiness, child processes and bare operations.

use std::io::{Read, Write, pipe};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use futures_lite::future::zip;
use tevring::io::{readable, ready, writable};
use tevring::signal::Signals;
use tevring::task::{submit, with_context, yield_now};
use tevring::{Interest, Signal, op, process};

use tevring_testkit::{Setup, seccomp};

use crate::support::transport::{Transport, Unix};
use crate::support::{Outcome, abandon, raise_usr1, run};

tests! {
    tasks: [
        signals_are_counted_until_received,
        a_signal_that_cannot_be_caught_is_refused,
        readiness_is_level_triggered,
        a_descriptor_may_have_several_waiters,
        a_hang_up_and_a_regular_file_are_readable,
        a_childs_exit_status_is_reported,
        a_dropped_wait_leaves_the_child_to_the_next,
        a_submitted_operation_gives_its_output,
    ],
    on_every_setup: [a_child_is_awaited_without_pidfds],
    once: [what_needs_a_task_says_so_outside_one],
}

async fn signals_are_counted_until_received() -> Outcome {
    let (first, second) = (Signals::new(Signal::USR1)?, Signals::new(Signal::USR1)?);
    abandon(first.recv()).await;
    for _ in 0..3 {
        raise_usr1();
        yield_now().await;
    }
    assert_eq!((first.recv().await, second.recv().await), (3, 3));
    abandon(first.recv()).await;
    assert_eq!(zip(first.recv(), async { raise_usr1() }).await.0, 1);
    Ok(())
}

async fn a_signal_that_cannot_be_caught_is_refused() -> Outcome {
    let error = Signals::new(Signal::from_raw(libc::SIGKILL)).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput, "{error}");
    Ok(())
}

async fn readiness_is_level_triggered() -> Outcome {
    let (mut near, mut far) = Unix::std_pair();
    let both = Interest::READ | Interest::WRITE;
    abandon(readable(&near)).await;
    assert_eq!(ready(&near, both).await?, Interest::WRITE);
    far.write_all(b"x")?;
    readable(&near).await?;
    assert_eq!(ready(&near, both).await?, both);
    near.read_exact(&mut [0])?;
    abandon(readable(&near)).await;
    Ok(())
}

async fn a_descriptor_may_have_several_waiters() -> Outcome {
    let (near, mut far) = Unix::std_pair();
    let write = async { writable(&near).await.and_then(|_| far.write_all(b"x")) };
    let ((first, second), wrote) = zip(zip(readable(&near), readable(&near)), write).await;
    Ok(first.and(second).and(wrote)?)
}

async fn a_hang_up_and_a_regular_file_are_readable() -> Outcome {
    let (reader, writer) = pipe()?;
    zip(readable(&reader), async { drop(writer) }).await.0?;
    readable(&tempfile::tempfile()?).await?;
    Ok(())
}

async fn a_childs_exit_status_is_reported() -> Outcome {
    let mut child = Command::new("sh").args(["-c", "exit 3"]).spawn()?;
    for _before_and_after_it_is_reaped in 0..2 {
        assert_eq!(process::wait(&mut child).await?.code(), Some(3));
    }
    assert_eq!(child.wait()?.code(), Some(3));
    Ok(())
}

async fn a_dropped_wait_leaves_the_child_to_the_next() -> Outcome {
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn()?;
    let _keeps_it_waiting = child.stdin.take();
    abandon(process::wait(&mut child)).await;
    child.kill()?;
    assert_eq!(process::wait(&mut child).await?.signal(), Some(libc::SIGKILL));
    Ok(())
}

async fn a_submitted_operation_gives_its_output() -> Outcome {
    let (reader, mut writer) = pipe()?;
    let reader = with_context(|ctx| ctx.descriptor(reader)).unwrap();
    let read = || submit(op::Read::new(&reader, Vec::with_capacity(16)));
    abandon(read()).await;
    writer.write_all(b"kept")?;
    let (count, bytes) = read().await;
    assert_eq!((count?, &bytes[..]), (4, &b"kept"[..]));
    Ok(())
}

fn a_child_is_awaited_without_pidfds(setup: &Setup) {
    seccomp::refuse(&[libc::SYS_pidfd_open], libc::ENOSYS);
    run(&setup.context(), a_dropped_wait_leaves_the_child_to_the_next());
    run(&setup.context(), async {
        // It ends when `wait` closes its input.
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn()?;
        assert!(process::wait(&mut child).await?.success());
        Ok(())
    });
}

fn what_needs_a_task_says_so_outside_one() {
    for error in [Signals::new(Signal::USR1).unwrap_err(), Unix::pair().unwrap_err()] {
        assert!(error.to_string().contains("block_on"), "{error}");
    }
}
