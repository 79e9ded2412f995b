//! [`Signals`] under tokio's names.
//!
//! ```
//! use tevring::signal::unix::{SignalKind, signal};
//!
//! tevring::block_on(async {
//!     let mut children = signal(SignalKind::child())?;
//!     std::process::Command::new("true").status()?;
//!     assert_eq!(children.recv().await, Some(()));
//!     std::io::Result::Ok(())
//! })??;
//! # Ok::<(), std::io::Error>(())
//! ```

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use super::signals::Signals;
use crate::engine::SignalReader;

/// A signal number.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct SignalKind(i32);

macro_rules! kinds {
    ($($name:ident: $number:ident,)*) => {$(
        #[doc = concat!("`", stringify!($number), "`.")]
        pub const fn $name() -> Self {
            Self(libc::$number)
        }
    )*};
}

impl SignalKind {
    /// The signal with this number. [`signal`] checks it.
    pub const fn from_raw(number: i32) -> Self {
        Self(number)
    }

    /// The number.
    pub const fn as_raw_value(&self) -> i32 {
        self.0
    }

    kinds! {
        alarm: SIGALRM,
        child: SIGCHLD,
        hangup: SIGHUP,
        interrupt: SIGINT,
        io: SIGIO,
        pipe: SIGPIPE,
        quit: SIGQUIT,
        terminate: SIGTERM,
        user_defined1: SIGUSR1,
        user_defined2: SIGUSR2,
        window_change: SIGWINCH,
    }
}

impl From<i32> for SignalKind {
    fn from(number: i32) -> Self {
        Self(number)
    }
}

impl From<SignalKind> for i32 {
    fn from(kind: SignalKind) -> Self {
        kind.0
    }
}

/// Listens for a signal from now on. As in tokio, it stays caught after the listener is dropped.
///
/// Fails outside a task, and for a signal that cannot be caught or that reports a fault.
pub fn signal(kind: SignalKind) -> io::Result<Signal> {
    let arrivals = Signals::new(crate::callback::Signal::from_raw(kind.0))?;
    SignalReader::permanent(kind.0)?;
    Ok(Signal(arrivals))
}

/// A listener from [`signal`].
#[derive(Debug)]
pub struct Signal(Signals);

impl Signal {
    /// Waits until the signal has come once or more. It is never `None`, and dropping it loses nothing.
    ///
    /// # Panics
    ///
    /// Where [`Signals::recv`] does.
    pub async fn recv(&mut self) -> Option<()> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// [`recv`](Self::recv), for a future that is written by hand.
    pub fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<()>> {
        self.0.poll_recv(cx).map(|_| Some(()))
    }
}
