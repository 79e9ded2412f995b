//! A running child, and its pipes.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::process::{ExitStatus, Output};
use std::task::Poll;

use super::reaping::{Tracked, reap_later};
use super::waiting::wait_until_reaped;
use crate::runtime::io::methods::{file_of, read_to_end, reader_methods, writer_methods};
use crate::runtime::io::pipe::{PipeEnd, pipe_conversions};
use crate::runtime::turns::allowance;

/// A process that a [`Command`](super::Command) has started. It can be waited for in any context.
///
/// Dropping it leaves the process running, unless [`kill_on_drop`](super::Command::kill_on_drop) was
/// set. Either way no zombie stays: a thread reaps it within a second of its exit.
///
/// If the program reaps it by other means, or ignores `SIGCHLD`, its methods give `ECHILD`, and leave
/// alone the process that has its id next. So they do in a forked child.
///
/// ```
/// use std::os::unix::process::ExitStatusExt;
///
/// tevring::block_on(async {
///     let mut child = tevring::process::Command::new("sleep").arg("60").spawn()?;
///     assert!(child.try_wait()?.is_none());
///     child.kill().await?;
///     assert_eq!((child.wait().await?.signal(), child.id()), (Some(9), None));
///     std::io::Result::Ok(())
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Child {
    /// Its standard input, if that is piped.
    pub stdin: Option<ChildStdin>,
    /// Its standard output, if that is piped.
    pub stdout: Option<ChildStdout>,
    /// Its standard error, if that is piped.
    pub stderr: Option<ChildStderr>,
    process: Guard,
}

/// Apart from `Child`, so that the pipes can be moved out of that.
#[derive(Debug)]
struct Guard {
    /// `None` only while it is dropped.
    tracked: Option<Tracked>,
    kills_on_drop: bool,
}

impl Guard {
    fn get(&mut self) -> io::Result<&mut Tracked> {
        self.tracked.as_mut().ok_or_else(|| rustix::io::Errno::CHILD.into())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let Some(mut tracked) = self.tracked.take().filter(|it| it.id().is_some()) else { return };
        if self.kills_on_drop {
            let _ = tracked.kill();
        }
        reap_later(Some(tracked));
    }
}

impl Child {
    pub(super) fn new(mut child: std::process::Child, kills_on_drop: bool) -> Self {
        Self {
            stdin: child.stdin.take().map(|end| ChildStdin(PipeEnd::Unused(end.into()))),
            stdout: child.stdout.take().map(|end| ChildStdout(PipeEnd::Unused(end.into()))),
            stderr: child.stderr.take().map(|end| ChildStderr(PipeEnd::Unused(end.into()))),
            process: Guard { tracked: Some(Tracked::new(child)), kills_on_drop },
        }
    }

    /// Its process id, or `None` once it has been reaped and that may be another's.
    pub fn id(&self) -> Option<u32> {
        self.process.tracked.as_ref()?.id()
    }

    /// Its exit status, if it has exited. It never waits, and leaves [`stdin`](Self::stdin) open.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.process.get()?.try_wait()
    }

    /// Closes [`stdin`](Self::stdin), and waits for it to exit. Later calls give the same status.
    ///
    /// Dropping this loses nothing.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        allowance().await;
        let tracked = self.process.get()?;
        match tracked.try_wait()? {
            Some(status) => Ok(status),
            None => wait_until_reaped(tracked.pidfd(), || tracked.try_wait()).await,
        }
    }

    /// Sends it `SIGKILL`, unless it has exited.
    pub fn start_kill(&mut self) -> io::Result<()> {
        self.process.get()?.kill()
    }

    /// Sends it `SIGKILL`, unless it has exited, and waits for it.
    pub async fn kill(&mut self) -> io::Result<()> {
        let killed = self.start_kill();
        allowance().await;
        killed?;
        self.wait().await.map(drop)
    }

    /// Closes [`stdin`](Self::stdin), reads both piped outputs to their ends, and waits for it to exit.
    pub async fn wait_with_output(mut self) -> io::Result<Output> {
        async fn read_all(end: Option<PipeEnd>) -> io::Result<Vec<u8>> {
            let mut bytes = Vec::new();
            if let Some(mut end) = end {
                read_to_end(file_of(&mut end).await?, &mut bytes).await?;
            }
            Ok(bytes)
        }
        self.stdin = None;
        let stdout = pin!(read_all(self.stdout.take().map(|end| end.0)));
        let stderr = pin!(read_all(self.stderr.take().map(|end| end.0)));
        // Both at once, or the child could fill the one that is not being read.
        let mut reads = [(stdout, None), (stderr, None)];
        poll_fn(|cx| {
            for (read, bytes) in reads.iter_mut().filter(|(_, bytes)| bytes.is_none()) {
                if let Poll::Ready(all) = read.as_mut().poll(cx)? {
                    *bytes = Some(all);
                }
            }
            match reads.iter().all(|(_, bytes)| bytes.is_some()) {
                true => Poll::Ready(io::Result::Ok(())),
                false => Poll::Pending,
            }
        })
        .await?;
        let [stdout, stderr] = reads.map(|(_, bytes)| bytes.unwrap_or_default());
        Ok(Output { status: self.wait().await?, stdout, stderr })
    }
}

/// The [pipe](crate::io::pipe) to a child's standard input. Dropping it, or shutting it down, closes it.
#[derive(Debug)]
pub struct ChildStdin(pub(in crate::runtime) PipeEnd);

/// The [pipe](crate::io::pipe) from a child's standard output.
#[derive(Debug)]
pub struct ChildStdout(pub(in crate::runtime) PipeEnd);

/// The [pipe](crate::io::pipe) from a child's standard error.
#[derive(Debug)]
pub struct ChildStderr(pub(in crate::runtime) PipeEnd);

pipe_conversions! {
    ChildStdin: std::process::ChildStdin,
    ChildStdout: std::process::ChildStdout,
    ChildStderr: std::process::ChildStderr
}
reader_methods!(ChildStdout, ChildStderr);
writer_methods!(ChildStdin);
