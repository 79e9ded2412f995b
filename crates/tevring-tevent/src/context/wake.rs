//! What cuts a wait short.
//!
//! The timeout is fixed before the trace callback runs, because that may let go of the program's
//! lock. So what the callback adds, or on `poll_mt` another thread, notifies the engine.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering;

use tevring::Backend;
use tevring::engine::{Host, Nanos};

use crate::support::settings::BackendKind;
use crate::types::Core;
use crate::types::waiting::ActiveWait;

impl Core {
    #[inline(always)]
    fn wake_if(&self, is_needed: impl FnOnce(&ActiveWait) -> bool) {
        if let Some(sleep) = &*self.waiting.in_progress.borrow()
            && !self.waiting.is_over.load(Ordering::Relaxed)
            && is_needed(sleep)
        {
            sleep.notifier.notify();
        }
    }

    /// Makes a thread that waits in `poll_mt` take in a change of any kind.
    #[inline]
    pub(crate) fn changed(&self) {
        self.wake_if(|_| self.backend_kind.get() == BackendKind::PollMt);
    }

    /// Ends the wait that is under way, because there is work.
    #[inline]
    pub(crate) fn wake(&self) {
        self.wake_if(|_| true);
    }

    /// Not for a later timer, or a callback that puts one off before each wait would spin.
    #[inline]
    pub(crate) fn wake_for_timer(&self, deadline: Nanos) {
        self.wake_if(|sleep| deadline < sleep.first_timer);
    }

    /// A wait on epoll sees new interest by itself, unless the file is one that epoll refuses.
    #[inline]
    pub(crate) fn wake_for_watch(&self, fd: c_int, flags: u16) {
        self.wake_if(|_| {
            flags != 0 && (self.engine.backend() == Backend::Poll || !suits_epoll(fd))
        });
    }
}

impl Host for Core {
    fn flush_releases(&self) {
        self.engine.flush_releases(true);
        self.wake();
    }
}

#[cold]
fn suits_epoll(fd: c_int) -> bool {
    /// What an eventfd and its like have.
    const NO_TYPE: libc::mode_t = 0;
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: there is room for the answer, which is read only after a success.
    let status =
        unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) };
    let kind = status.map(|status| status.st_mode & libc::S_IFMT);
    matches!(kind, Some(libc::S_IFSOCK | libc::S_IFIFO | NO_TYPE))
}
