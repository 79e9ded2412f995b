//! Child processes and pipes.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once, zip};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tevring::io;
use tevring::process::{Child, ChildStdout, Command};
use tevring_testkit::{Setup, in_child, seccomp, skip};

use crate::families::FAMILIES;
use crate::support::impatience::Impatience;
use crate::support::{
    Outcome, abandon, assert_fails_alike, assert_same_bytes, fear_sigpipe, ms, numbered,
    open_descriptors, pause, run,
};

tests! {
    tasks: [
        a_command_does_as_with_std,
        both_outputs_may_be_large,
        a_child_is_fed_and_read_through_either_family,
        children_make_a_pipeline,
        a_dropped_wait_loses_nothing,
        a_child_is_waited_for_and_killed_without_pidfds,
        a_write_to_a_closed_pipe_is_an_error,
        dropped_calls_on_a_pipe_lose_and_add_nothing,
        a_pipe_belongs_to_the_thread_that_first_uses_it,
        a_forked_child_leaves_its_parents_child_alone,
        the_next_process_with_its_id_is_left_alone,
    ],
    on_every_setup: [
        a_dropped_child_leaves_no_zombie,
        a_child_is_killed_with_its_context_if_asked,
    ],
    once: [a_child_that_was_dropped_without_threads_is_reaped_by_the_next_spawn],
}

/// Never called: it only has to compile.
#[expect(dead_code)]
fn everything_is_send(
    mut command: Command,
    mut child: Child,
    (mut reader, mut writer): (io::PipeReader, io::PipeWriter),
) {
    fn is_send(_: impl Send) {}
    fn can_be_spawned(_: impl Send + 'static) {}
    macro_rules! all_are_send {
        ($($reader:expr),*; $($writer:expr),*) => {
            $(is_send(&$reader); is_send($reader.read(&mut [])); is_send($reader.read_to_end(&mut Vec::new()));)*
            $(is_send(&$writer); is_send($writer.write(&[])); is_send($writer.write_all(&[]));
              is_send($writer.flush()); is_send($writer.shutdown());)*
        };
    }
    all_are_send! {
        reader, child.stdout.take().unwrap(), child.stderr.take().unwrap(), io::stdin();
        writer, child.stdin.take().unwrap(), io::stdout(), io::stderr()
    }
    can_be_spawned((command.status(), command.output()));
    is_send((&command, &child));
    is_send(child.wait());
    is_send(child.kill());
    can_be_spawned(child.wait_with_output());
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

/// It runs until its input is closed.
fn cat() -> Command {
    let mut command = Command::new("cat");
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().unwrap() as i32).unwrap()
}

/// The letter that `ps` would show, or `None` once it has been reaped.
fn state_of(pid: Pid) -> Option<char> {
    let status = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    status.rsplit_once(") ")?.1.chars().next()
}

/// The harness ends a trial in which this never comes.
fn await_state(pid: Pid, state: Option<char>) {
    while state_of(pid) != state {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[allow(unsafe_code)]
async fn a_command_does_as_with_std() -> Outcome {
    use std::os::unix::process::CommandExt;
    macro_rules! configured {
        ($command:ty) => {{
            let script = "echo $0 $A $B $C $HOME; pwd; umask; read -r _ _ _ _ group _ </proc/$$/stat; echo $((group - $$)) >&2; exit 3";
            let mut command = <$command>::new("/bin/sh");
            command.arg0("name").arg("-c").args([script]).env_clear().env("A", "a").envs([("B", "b"), ("C", "c")]);
            command.env_remove("C").current_dir("/dev").process_group(0).stdin(Stdio::null());
            let mask = || Ok(_ = rustix::process::umask(rustix::fs::Mode::RWXO));
            // SAFETY: it makes one system call.
            unsafe { command.pre_exec(mask) };
            command
        }};
    }
    let expected = configured!(std::process::Command).output()?;
    assert_eq!(
        (&expected.stdout[..], &expected.stderr[..]),
        (&b"name a b\n/dev\n0007\n"[..], &b"0\n"[..])
    );
    assert_eq!(configured!(Command).output().await?, expected);
    let mut converted = Command::from(configured!(std::process::Command));
    assert_eq!(converted.output().await?, expected);
    assert_eq!(converted.as_std().get_program(), "/bin/sh");
    assert_eq!(converted.into_std().output()?, expected);
    assert_fails_alike(
        Command::new("/no/such").status().await,
        std::process::Command::new("/no/such").status(),
    );
    // Pipes that nobody can reach must not hold it up.
    let flood = shell("cat; exec yes").stdin(Stdio::piped()).stdout(Stdio::piped()).status();
    assert_eq!(flood.await?.signal(), Some(libc::SIGPIPE));
    Ok(())
}

async fn both_outputs_may_be_large() -> Outcome {
    let script =
        "cat; for i in 1 2; do head -c 300000 /dev/zero >&2; head -c 400000 /dev/zero; done";
    let output = shell(script).stdin(Stdio::piped()).output().await?;
    assert_eq!(
        (output.stdout.len(), output.stderr.len(), output.status.code()),
        (800_000, 600_000, Some(0))
    );
    assert_eq!(open_descriptors("anon_inode:[pidfd]") + open_descriptors("pidfd"), 0);
    Ok(())
}

async fn a_child_is_fed_and_read_through_either_family() -> Outcome {
    let bytes = numbered(1 << 20);
    for family in FAMILIES {
        let mut child = shell("cat; echo done >&2")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let (stdin, stdout) = (child.stdin.as_mut().unwrap(), child.stdout.as_mut().unwrap());
        let feed =
            async { family.write_all(stdin, &bytes).await.and(family.shutdown(stdin).await) };
        let (fed, got) = zip(feed, family.rest(stdout)).await;
        assert_same_bytes(&fed.and(got)?, &bytes);
        assert_eq!(family.write(stdin, b"x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
        family.flush(stdin).await.and(family.shutdown(stdin).await)?;
        assert_eq!(family.rest(child.stderr.as_mut().unwrap()).await?, b"done\n");
        assert!(child.wait().await?.success());
    }
    Ok(())
}

async fn children_make_a_pipeline() -> Outcome {
    let (mut first, (mut reader, writer)) = (cat().spawn()?, io::pipe()?);
    let (mut stdin, mut stdout) = (first.stdin.take().unwrap(), first.stdout.take().unwrap());
    stdin.write_all(b"a").await?;
    assert_eq!(stdout.read(&mut [0; 9]).await?, 1);
    abandon(FAMILIES[0].read(&mut stdout, &mut [0; 9])).await;
    let fd = stdout.into_owned_fd()?;
    assert!(!fcntl_getfl(&fd)?.contains(OFlags::NONBLOCK));
    let stdout: Stdio = ChildStdout::from_std(fd.into())?.try_into()?;
    let last = Command::new("tr")
        .args(["a-z", "A-Z"])
        .stdin(stdout)
        .stdout(Stdio::try_from(writer)?)
        .status();
    let source = shell("echo bc").stdout(Stdio::try_from(stdin)?).status();
    let mut got = Vec::new();
    reader.read_to_end(&mut got).await?;
    assert_eq!(got, b"BC\n");
    assert!(source.await?.success() && first.wait().await?.success() && last.await?.success());
    Ok(())
}

async fn a_dropped_wait_loses_nothing() -> Outcome {
    let mut child = shell("cat; exit 4").stdin(Stdio::piped()).spawn()?;
    let (stdin, pid) = (child.stdin.take(), pid_of(&child));
    abandon(child.wait()).await;
    assert_eq!(child.try_wait()?, None);
    drop(stdin);
    await_state(pid, Some('Z'));
    child.start_kill()?;
    assert_eq!([child.wait().await?.code(), child.wait().await?.code()], [Some(4); 2]);
    assert_eq!((child.id(), state_of(pid)), (None, None));
    Ok(child.kill().await?)
}

async fn a_child_is_waited_for_and_killed_without_pidfds() -> Outcome {
    seccomp::refuse(&[libc::SYS_pidfd_open], libc::ENOSYS);
    assert!(cat().spawn()?.wait().await?.success());
    let mut child = cat().spawn()?;
    let _stdin = child.stdin.take();
    abandon(child.wait()).await;
    child.kill().await?;
    assert_eq!(child.try_wait()?.and_then(|status| status.signal()), Some(libc::SIGKILL));
    Ok(())
}

async fn a_write_to_a_closed_pipe_is_an_error() -> Outcome {
    fear_sigpipe();
    let mut child = shell("head -c 1 >/dev/null").stdin(Stdio::piped()).spawn()?;
    let (mut stdin, lots) = (child.stdin.take().unwrap(), vec![0; 1 << 20]);
    assert_eq!(stdin.write_all(&lots).await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    for family in FAMILIES {
        assert_eq!(family.write(&mut stdin, b"x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    }
    stdin.shutdown().await?;
    assert!(child.wait().await?.success());
    Ok(())
}

async fn dropped_calls_on_a_pipe_lose_and_add_nothing() -> Outcome {
    let ((mut reader, mut writer), source) = (io::pipe()?, numbered(200_000));
    let writing = async {
        let (mut impatience, mut reported) = (Impatience::new(1), Vec::new());
        while reported.len() < 2 << 20 {
            let bytes = &source[impatience.rng.usize(..source.len())..];
            let count = match impatience.rng.usize(..3) {
                2 => impatience.attempt(writer.write(bytes)).await,
                family => impatience.attempt(FAMILIES[family].write(&mut writer, bytes)).await,
            };
            reported.extend_from_slice(&bytes[..count.unwrap_or(Ok(0))?]);
        }
        impatience.assert_dropped(1);
        writer.shutdown().await.map(|()| reported)
    };
    let reading = async {
        let (mut impatience, mut got, mut buffer) = (Impatience::new(2), Vec::new(), [0; 30_000]);
        loop {
            impatience.dawdle().await;
            let count = match impatience.rng.usize(..3) {
                2 => impatience.attempt(reader.read(&mut buffer)).await,
                family => impatience.attempt(FAMILIES[family].read(&mut reader, &mut buffer)).await,
            };
            match count.transpose()? {
                Some(0) => return std::io::Result::Ok(got),
                count => got.extend_from_slice(&buffer[..count.unwrap_or(0)]),
            }
        }
    };
    let (reported, got) = zip(writing, reading).await;
    assert_same_bytes(&got?, &reported?);
    Ok(())
}

async fn a_pipe_belongs_to_the_thread_that_first_uses_it() -> Outcome {
    let ((mut reader, mut writer), mut byte) = (io::pipe()?, [0]);
    assert!(poll_once(reader.read(&mut byte)).await.is_none());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert!(block_on(writer.write(b"x")).is_err(), "there is no task");
            tevring::block_on(writer.write_all(b"y")).unwrap().unwrap();
            let error = tevring::block_on(reader.read(&mut byte)).unwrap().unwrap_err();
            assert_eq!(
                error.downcast::<tevring::Error>().unwrap().kind(),
                tevring::ErrorKind::WrongThread
            );
        });
    });
    assert_eq!((reader.read(&mut byte).await?, &byte), (1, b"y"));
    Ok(())
}

async fn a_forked_child_leaves_its_parents_child_alone() -> Outcome {
    let mut child = Some(cat().kill_on_drop(true).spawn()?);
    in_child(|| {
        let error = child.as_mut().unwrap().start_kill().unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ECHILD));
        drop(child.take());
    });
    assert!(child.unwrap().wait().await?.success());
    Ok(())
}

#[allow(unsafe_code)]
async fn the_next_process_with_its_id_is_left_alone() -> Outcome {
    // In a namespace of its own, so that choosing the next id affects nobody else.
    // SAFETY: it takes no memory.
    if unsafe { libc::unshare(libc::CLONE_NEWPID) } != 0 {
        skip(format_args!("no PID namespace: {}", io::Error::last_os_error()));
    }
    in_child(|| {
        for is_dropped in [false, true] {
            let mut child = cat().kill_on_drop(true).spawn().unwrap();
            let pid = pid_of(&child);
            if rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).is_err() {
                skip("there are no pidfds");
            }
            kill_process(pid, Signal::KILL).unwrap();
            waitpid(Some(pid), WaitOptions::empty()).unwrap();
            let last = (pid.as_raw_nonzero().get() - 1).to_string();
            std::fs::write("/proc/sys/kernel/ns_last_pid", last)
                .unwrap_or_else(|why| skip(format_args!("cannot choose the next id: {why}")));
            let mut next = cat().into_std().spawn().unwrap();
            assert_eq!(Pid::from_child(&next), pid);
            if !is_dropped {
                assert_eq!(child.start_kill().unwrap_err().raw_os_error(), Some(libc::ECHILD));
                assert_eq!(block_on(child.wait()).unwrap_err().raw_os_error(), Some(libc::ECHILD));
            }
            drop(child);
            assert!(next.wait().unwrap().success());
        }
    });
    Ok(())
}

fn a_dropped_child_leaves_no_zombie(setup: &Setup) {
    let mut bystander = std::process::Command::new("true").spawn().unwrap();
    let mut running = Vec::new();
    run(&setup.context(), async {
        for _ in 0..3 {
            let mut child = cat().spawn()?;
            running.push((child.stdin.take(), pid_of(&child)));
            abandon(child.wait()).await;
        }
        let exited = shell("").spawn()?;
        let pid = pid_of(&exited);
        await_state(pid, Some('Z'));
        drop(exited);
        assert_eq!(state_of(pid), None);
        Ok(())
    });
    // Those that run on must not hold up the last.
    for (stdin, pid) in running.into_iter().rev() {
        assert!(state_of(pid).is_some_and(|state| state != 'Z'), "it should still be running");
        drop(stdin);
        await_state(pid, None);
    }
    assert!(bystander.wait().unwrap().success());
}

fn a_child_is_killed_with_its_context_if_asked(setup: &Setup) {
    let (ctx, mut child) = (setup.context(), cat().kill_on_drop(true).spawn().unwrap());
    let (_stdin, pid) = (child.stdin.take(), pid_of(&child));
    drop(ctx.spawn(child.wait_with_output()));
    ctx.block_on(pause(ms(1))).unwrap();
    assert!(state_of(pid).is_some_and(|state| state != 'Z'));
    drop(ctx);
    await_state(pid, None);
}

fn a_child_that_was_dropped_without_threads_is_reaped_by_the_next_spawn() {
    let mut child = cat().spawn().unwrap();
    let (stdin, pid) = (child.stdin.take(), pid_of(&child));
    seccomp::refuse(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN);
    drop((child, stdin));
    await_state(pid, Some('Z'));
    assert_eq!(cat().spawn().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(state_of(pid), None);
}
