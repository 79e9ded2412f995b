//! Signals: one process-wide tally for each, and any number of readers with their own places in it.
//!
//! We use `sigaction`, since signalfd needs the signal blocked in every thread and hides it from
//! code that chains handlers.

mod disposition;
mod info;
mod listeners;
mod tally;

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

pub use info::RawInfo;
pub use listeners::Listener;
pub use tally::{INFO_BACKLOG, deliveries};

use crate::error::{Error, ErrorKind, Result};
use tally::{Detail, Tally};

/// One or more arrivals of a signal.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    /// How many arrivals this stands for.
    pub count: u64,
    /// The details, which come with single arrivals only.
    pub info: Option<RawInfo>,
}

/// Sees each arrival of one signal from now on. The signal is caught while any reader exists.
pub struct Reader {
    number: i32,
    tally: &'static Tally,
    with_info: bool,
    read: u64,
    throttles_seen: AtomicU32,
}

impl Reader {
    /// `flags` are those of `sigaction`; a signal's first reader decides all but `SA_SIGINFO`.
    pub fn open(number: i32, flags: i32) -> Result<Self> {
        let refused = |errno| {
            Error::new(ErrorKind::InvalidInput, format!("signal {number} cannot be caught"))
                .caused_by(errno)
        };
        let tally = Tally::of(number).ok_or_else(|| refused(rustix::io::Errno::INVAL))?;
        let with_info = flags & libc::SA_SIGINFO != 0;
        if with_info {
            let _no_forks = super::fork::exclude_forks();
            tally.keep_details();
        }
        // Take our place first, so that whatever the handler catches comes after it.
        let (read, throttles_seen) = (tally.arrived(), tally.lifted.load(SeqCst).into());
        disposition::catch(number, flags).map_err(refused)?;
        if with_info {
            tally.served.fetch_max(read, SeqCst);
            tally.info_readers.fetch_add(1, SeqCst);
        }
        Ok(Self { number, tally, with_info, read, throttles_seen })
    }

    /// A reader that is never dropped, so the signal stays caught. An earlier handler still runs.
    pub(crate) fn permanent(number: i32) -> Result<&'static Self> {
        static READERS: [OnceLock<Reader>; 128] = [const { OnceLock::new() }; 128];
        // This also checks the number.
        let reader = Self::open(number, libc::SA_RESTART)?;
        disposition::pass_on(number).map_err(|errno| Error::os("sigaction", errno))?;
        Ok(READERS[number as usize - 1].get_or_init(|| reader))
    }

    /// The latest arrival's place in the count, if that is after both `place` and this reader's own.
    pub(crate) fn latest_after(&self, place: u64) -> Option<u64> {
        Some(self.tally.arrived()).filter(|&it| it > tally::in_this_process(place.max(self.read)))
    }

    /// Whether [`Reader::take`] has something.
    pub fn has_pending(&self) -> bool {
        let read = tally::in_this_process(self.read);
        if self.with_info && self.tally.arrived() == read {
            // A new reader, or one in a forked child, starts out past the backlog that blocked it.
            self.lift_throttle();
        }
        self.tally.arrived() > read
            && !(self.with_info && matches!(self.tally.detail(read + 1), Detail::NotYetWritten))
    }

    /// The next arrival, or all of them as one if this reader wants no details.
    pub fn take(&mut self) -> Option<Delivery> {
        if !self.has_pending() {
            return None;
        }
        let read = tally::in_this_process(self.read);
        let waiting = self.tally.arrived() - read;
        let (count, info) = match self.with_info.then(|| self.tally.detail(read + 1)) {
            None => (waiting, None),
            Some(Detail::NotYetWritten) => return None,
            Some(Detail::Kept(info)) => (1, info),
            Some(Detail::Overwritten) => (waiting.saturating_sub(INFO_BACKLOG as u64).max(1), None),
        };
        self.read = read + count;
        if self.with_info {
            self.tally.served.fetch_max(self.read, SeqCst);
            if self.read == self.tally.arrived() {
                self.lift_throttle();
            }
        }
        Some(Delivery { count, info })
    }

    fn lift_throttle(&self) {
        let throttles = self.tally.throttles.load(SeqCst);
        if self.throttles_seen.swap(throttles, SeqCst) != throttles {
            self.tally.lifted.store(throttles, SeqCst);
            disposition::unblock(self.number);
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // What the kernel held back must reach our handler, not the restored disposition.
        if self.with_info && self.tally.info_readers.fetch_sub(1, SeqCst) == 1 {
            self.lift_throttle();
        }
        disposition::release(self.number);
    }
}
