//! Running a context inside another loop.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::context::{Context, Shared};
use crate::backend::EmbedFd;
use crate::engine::NEVER;
use crate::error::{Error, ErrorKind, Result};

/// A descriptor and a timeout through which another loop can wait for a context.
///
/// The outer loop calls [`Embedding::prepare`], waits that long for the descriptor to be readable,
/// calls [`Context::step`], and repeats. The descriptor keeps its number for as long as this lives.
///
/// ```
/// use std::{rc::Rc, time::Duration};
/// use tevring::{Context, Interest};
///
/// let (outer, inner) = (Context::new()?, Context::new()?);
/// let timer = inner.after(Duration::from_millis(2), |_| println!("inner"));
/// let embedding = Rc::new(inner.embed()?);
/// let _watch = outer.watch(embedding.clone(), Interest::READ, |_, _| {})?;
/// while timer.is_pending() {
///     outer.run_once_timeout(embedding.prepare()?.unwrap_or(Duration::MAX))?;
///     inner.step()?;
/// }
/// # Ok::<(), tevring::Error>(())
/// ```
pub struct Embedding {
    shared: Weak<Shared>,
    pub(super) embed_fd: EmbedFd,
}

impl Embedding {
    /// Gets the descriptor ready, and returns how long the outer loop may wait; `None` is for ever.
    ///
    /// Call it before every wait, after any change to the context's events. Fails with
    /// [`ErrorKind::Closed`] if the context is gone, and in a forked child.
    pub fn prepare(&self) -> Result<Option<Duration>> {
        let shared = self
            .shared
            .upgrade()
            .ok_or_else(|| Error::new(ErrorKind::Closed, "the context is gone"))?;
        let _monitored = shared.monitor_wait();
        let limit = || shared.prepare_to_wait(true);
        let timeout = shared
            .engine
            .prepare_embed_fd(&self.embed_fd, limit, |point| shared.at_wait_point(point))?;
        Ok(match timeout {
            _ if shared.inbox.has_news() => Some(Duration::ZERO),
            NEVER => None,
            timeout => Some(Duration::from_nanos(timeout as u64)),
        })
    }
}

impl AsFd for Embedding {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.embed_fd.as_fd()
    }
}

impl AsRawFd for Embedding {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Embedding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedding").field("fd", &self.as_raw_fd()).finish()
    }
}

impl Context {
    /// Makes it possible for another loop to wait for this context.
    ///
    /// A context on poll moves to epoll, which alone can fold many descriptors into one.
    pub fn embed(&self) -> Result<Embedding> {
        Ok(Embedding {
            shared: Rc::downgrade(&self.shared),
            embed_fd: self.engine().open_embed_fd()?,
        })
    }
}
