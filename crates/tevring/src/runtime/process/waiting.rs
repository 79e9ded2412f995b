//! Waiting for a child process to exit.

use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::process::{Child, ExitStatus};

use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::callback::Signal;
use crate::runtime::context_is_gone;
use crate::runtime::io::readable;
use crate::runtime::signal::Signals;
use crate::runtime::turns::allowance;

/// Waits for a child of std's to exit, as [`Child::wait`] does, closing its standard input first.
///
/// Dropping this leaves the child running, and it can be waited for again. So it can after
/// [`Closed`](crate::ErrorKind::Closed), which says that the context was cleared or dropped meanwhile.
///
/// ```
/// let mut child = std::process::Command::new("sh").args(["-c", "exit 3"]).spawn()?;
/// let status = tevring::block_on(tevring::process::wait(&mut child))??;
/// assert_eq!(status.code(), Some(3));
/// # Ok::<(), std::io::Error>(())
/// ```
pub async fn wait(child: &mut Child) -> io::Result<ExitStatus> {
    child.stdin = None;
    allowance().await;
    // Once it has been reaped, its id may be another process's.
    if let Some(status) = child.try_wait()? {
        return Ok(status);
    }
    let pidfd = pidfd_open(Pid::from_child(child), PidfdFlags::empty()).ok();
    wait_until_reaped(pidfd, || child.try_wait()).await
}

/// Calls `try_wait` whenever the child may have exited.
pub(super) async fn wait_until_reaped(
    pidfd: Option<impl AsFd>,
    mut try_wait: impl FnMut() -> io::Result<Option<ExitStatus>>,
) -> io::Result<ExitStatus> {
    if let Some(pidfd) = pidfd {
        readable(pidfd).await?;
        if let Some(status) = try_wait()? {
            return Ok(status);
        }
    }
    // Before Linux 5.3, and in some sandboxes, there are no pidfds.
    let children = Signals::new(Signal::CHLD)?;
    loop {
        if let Some(status) = try_wait()? {
            return Ok(status);
        }
        poll_fn(|cx| children.poll_while_watched(cx)).await?.ok_or_else(context_is_gone)?;
    }
}
