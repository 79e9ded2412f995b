//! What the signal handler records. Everything it touches is an atomic.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::info::RawInfo;
use super::listeners;
use crate::sys::fork;

/// With this many details unserved, the receiving thread blocks the signal until they are.
pub const INFO_BACKLOG: usize = 256;

/// Twice the backlog leaves room for other threads' arrivals, and for a slightly slower reader.
const DETAILS_KEPT: usize = 2 * INFO_BACKLOG;

/// Counts carry the generation in their high bits, so a child starts with nothing pending.
const COUNT_BITS: u32 = 44;

pub(super) fn in_this_process(count: u64) -> u64 {
    count.max(u64::from(fork::generation()) << COUNT_BITS)
}

static DELIVERIES: AtomicU64 = AtomicU64::new(0);

/// Changes whenever any caught signal arrives.
#[inline]
pub fn deliveries() -> u64 {
    DELIVERIES.load(SeqCst)
}

pub(super) enum Detail {
    /// Empty if other code put our plain handler back in place of the detailed one.
    Kept(Option<RawInfo>),
    /// The handler is still running on another thread.
    NotYetWritten,
    Overwritten,
}

#[derive(Default)]
struct DetailCell {
    arrival: AtomicU64,
    filled: AtomicBool,
    words: [AtomicU64; 16],
}

pub(super) struct Tally {
    arrived: AtomicU64,
    /// The place of the fastest reader of details: an idle context must not hold up the others.
    pub(super) served: AtomicU64,
    pub(super) info_readers: AtomicU32,
    pub(super) throttles: AtomicU32,
    /// What `throttles` was when a reader last unblocked the signal.
    pub(super) lifted: AtomicU32,
    details: OnceLock<Box<[DetailCell]>>,
}

impl Tally {
    pub(super) fn of(number: i32) -> Option<&'static Self> {
        static TALLIES: [Tally; 128] = [const {
            Tally {
                arrived: AtomicU64::new(0),
                served: AtomicU64::new(0),
                info_readers: AtomicU32::new(0),
                throttles: AtomicU32::new(0),
                lifted: AtomicU32::new(0),
                details: OnceLock::new(),
            }
        }; 128];
        TALLIES.get(usize::try_from(number).ok()?.checked_sub(1)?)
    }

    pub(super) fn arrived(&self) -> u64 {
        in_this_process(self.arrived.load(SeqCst))
    }

    pub(super) fn keep_details(&self) {
        self.details.get_or_init(|| (0..DETAILS_KEPT).map(|_| DetailCell::default()).collect());
    }

    fn cell(&self, arrival: u64) -> Option<&DetailCell> {
        self.details.get()?.get(arrival as usize % DETAILS_KEPT)
    }

    pub(super) fn detail(&self, arrival: u64) -> Detail {
        let Some(cell) = self.cell(arrival) else { return Detail::Kept(None) };
        let written = cell.arrival.load(SeqCst) == arrival;
        let words = cell.words.each_ref().map(|word| word.load(SeqCst));
        let info = cell.filled.load(SeqCst).then_some(RawInfo(words));
        // Checked last: a writer counts its arrival before it touches the cell.
        if self.arrived().saturating_sub(arrival) >= DETAILS_KEPT as u64 {
            Detail::Overwritten
        } else if written {
            Detail::Kept(info)
        } else {
            Detail::NotYetWritten
        }
    }

    /// Records one arrival, and returns whether the receiving thread should block the signal.
    pub(super) fn record(&self, info: Option<&RawInfo>) -> bool {
        self.arrived.fetch_max(in_this_process(0), SeqCst);
        let arrival = self.arrived.fetch_add(1, SeqCst) + 1;
        let unserved = arrival.saturating_sub(in_this_process(self.served.load(SeqCst)));
        let throttle =
            info.is_some() && self.info_readers.load(SeqCst) > 0 && unserved >= INFO_BACKLOG as u64;
        self.throttles.fetch_add(throttle.into(), SeqCst);
        if let Some(cell) = self.cell(arrival) {
            for (word, value) in cell.words.iter().zip(info.iter().flat_map(|info| info.0)) {
                word.store(value, SeqCst);
            }
            cell.filled.store(info.is_some(), SeqCst);
            cell.arrival.store(arrival, SeqCst);
        }
        DELIVERIES.fetch_add(1, SeqCst);
        listeners::notify_all();
        throttle
    }
}
