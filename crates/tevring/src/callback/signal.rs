//! Signal handlers run from the loop, like any other. Each sees every arrival after it was added.

use std::fmt;

use super::closure::Closure;
use super::context::{Context, Handler};
use super::handle::{Registration, handle_methods};
use crate::engine::{Event, RawInfo, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Origin;

/// A signal number.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Signal(i32);

impl Signal {
    /// `SIGHUP`: the terminal went away or, by custom, reload the configuration.
    pub const HUP: Self = Self(libc::SIGHUP);
    /// `SIGINT`: Ctrl-C.
    pub const INT: Self = Self(libc::SIGINT);
    /// `SIGQUIT`: Ctrl-\\.
    pub const QUIT: Self = Self(libc::SIGQUIT);
    /// `SIGTERM`: please exit.
    pub const TERM: Self = Self(libc::SIGTERM);
    /// `SIGUSR1`.
    pub const USR1: Self = Self(libc::SIGUSR1);
    /// `SIGUSR2`.
    pub const USR2: Self = Self(libc::SIGUSR2);
    /// `SIGCHLD`: a child process changed state.
    pub const CHLD: Self = Self(libc::SIGCHLD);
    /// `SIGPIPE`: a write found no reader.
    pub const PIPE: Self = Self(libc::SIGPIPE);
    /// `SIGALRM`.
    pub const ALRM: Self = Self(libc::SIGALRM);
    /// `SIGWINCH`: the terminal was resized.
    pub const WINCH: Self = Self(libc::SIGWINCH);

    /// The signal with this number. It is checked when a handler is added.
    pub const fn from_raw(number: i32) -> Self {
        Self(number)
    }

    /// `SIGRTMIN + offset`. The kernel queues these, where it merges the others.
    pub fn realtime(offset: u8) -> Self {
        Self(libc::SIGRTMIN() + i32::from(offset))
    }

    /// The number.
    pub const fn as_raw(self) -> i32 {
        self.0
    }

    pub(super) fn catch(self, ctx: &Context, flags: i32, handler: Handler) -> Result<Registration> {
        if [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL].contains(&self.0) {
            let what = format!("signal {} reports a fault, which cannot wait for the loop", self.0);
            return Err(Error::new(ErrorKind::InvalidInput, what));
        }
        Ok(Registration::new(ctx, ctx.engine().add_signal(self.0, flags, handler)?))
    }
}

/// The details of one arrival: a `siginfo_t`. [`code`](Self::code) says which of them apply.
#[derive(Clone, Copy)]
pub struct SignalInfo(RawInfo);

impl SignalInfo {
    /// Why it was sent: `si_code`, such as `SI_USER`, `SI_QUEUE` or `CLD_EXITED`.
    pub fn code(&self) -> i32 {
        self.0.code()
    }

    /// The sending process or, for `SIGCHLD`, the child.
    pub fn pid(&self) -> u32 {
        self.0.fields().0 as u32
    }

    /// That process's real user.
    pub fn uid(&self) -> u32 {
        self.0.fields().1
    }

    /// The value given to `sigqueue`.
    pub fn value(&self) -> usize {
        self.0.fields().2
    }

    /// For `SIGCHLD`, the exit status or the signal that changed the child's state.
    pub fn status(&self) -> i32 {
        self.0.fields().3
    }
}

impl fmt::Debug for SignalInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignalInfo")
            .field("code", &self.code())
            .field("pid", &self.pid())
            .finish_non_exhaustive()
    }
}

/// One or more arrivals of a signal.
#[derive(Debug)]
pub struct SignalEvent<'a> {
    ctx: &'a Context,
    token: Token,
    signal: Signal,
    count: u64,
    info: Option<SignalInfo>,
}

impl SignalEvent<'_> {
    /// Which signal arrived.
    pub fn signal(&self) -> Signal {
        self.signal
    }

    /// How many arrivals this call stands for.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The details, for a handler added with [`Context::signal_with_info`].
    pub fn info(&self) -> Option<&SignalInfo> {
        self.info.as_ref()
    }

    /// Makes this call of the handler the last.
    pub fn cancel(&self) {
        self.ctx.engine().remove(self.token);
    }
}

/// The handle of a signal handler. Dropping a signal's last one restores its earlier disposition.
#[derive(Debug)]
#[must_use = "dropping the handle removes the handler; call detach() to keep it"]
#[doc(alias = "tevent_signal")]
pub struct SignalWatch(Registration);

handle_methods!(SignalWatch);

impl Context {
    /// Runs `handler` when `signal` has arrived, once for all arrivals since its last call.
    ///
    /// A signal may have any number of handlers, in any contexts and threads. It is caught with
    /// `SA_RESTART`. Fails with [`ErrorKind::InvalidInput`] for one that cannot be caught, and for
    /// `SIGSEGV`, `SIGBUS`, `SIGFPE` and `SIGILL`, which cannot wait for the loop.
    ///
    /// ```
    /// use std::process::{Command, id};
    /// use tevring::{Context, Signal};
    ///
    /// let ctx = Context::new()?;
    /// let _term = ctx.signal(Signal::TERM, |ctx, _| ctx.stop())?;
    /// Command::new("sh").arg("-c").arg(format!("kill {}", id())).status()?;
    /// ctx.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[doc(alias = "tevent_add_signal")]
    #[track_caller]
    pub fn signal(
        &self,
        signal: Signal,
        handler: impl FnMut(&Context, &SignalEvent<'_>) + 'static,
    ) -> Result<SignalWatch> {
        self.add_signal(signal, libc::SA_RESTART, handler)
    }

    /// Like [`Context::signal`], but runs `handler` for each arrival in turn, with its details.
    ///
    /// When 256 arrivals are unserved, the receiving thread blocks the signal until they have
    /// been, and the kernel keeps the rest. A context that falls 512 behind another gets the
    /// oldest ones as a count without details.
    ///
    /// ```
    /// use tevring::{Context, Signal};
    ///
    /// let ctx = Context::new()?;
    /// let _child = ctx.signal_with_info(Signal::CHLD, |_, event| {
    ///     assert_eq!(event.info().map(|info| info.status()), Some(3));
    ///     event.cancel();
    /// })?;
    /// std::process::Command::new("sh").args(["-c", "exit 3"]).status()?;
    /// ctx.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn signal_with_info(
        &self,
        signal: Signal,
        handler: impl FnMut(&Context, &SignalEvent<'_>) + 'static,
    ) -> Result<SignalWatch> {
        self.add_signal(signal, libc::SA_RESTART | libc::SA_SIGINFO, handler)
    }

    #[track_caller]
    fn add_signal(
        &self,
        signal: Signal,
        flags: i32,
        mut handler: impl FnMut(&Context, &SignalEvent<'_>) + 'static,
    ) -> Result<SignalWatch> {
        let origin = Origin::of_val(&handler);
        let handler = Closure::recurring(move |ctx: &Context, event| {
            let Event::Signal(token) = event else { return };
            let Some(delivery) = ctx.engine().take_signal(token) else { return };
            let (count, info) = (delivery.count, delivery.info.map(SignalInfo));
            handler(ctx, &SignalEvent { ctx, token, signal, count, info });
        });
        let registration = signal.catch(self, flags, Handler::Closure(handler))?;
        self.shared.note_origin(registration.token, origin);
        Ok(SignalWatch(registration))
    }
}
