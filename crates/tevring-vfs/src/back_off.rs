//! When writes may be made at once. Nothing says beforehand whether a buffered write will wait, so
//! this goes by how long the earlier ones took.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Longer than a busy processor keeps a thread waiting, and shorter than a throttled write.
const SLOW: Duration = Duration::from_millis(10);
const SLOW_FOR_EACH_MIB: Duration = Duration::from_millis(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);

#[derive(Default)]
pub(crate) struct BackOff {
    /// When the last slow write ended, and for how long after it writes are handed off.
    pause: Cell<Option<(Instant, Duration)>>,
    /// How many handed-off writes are under way, and since when none of them has ended.
    under_way: Cell<Option<(usize, Instant)>>,
}

fn is_slow(len: usize, took: Duration) -> bool {
    took > SLOW + SLOW_FOR_EACH_MIB * (len >> 20) as u32
}

impl BackOff {
    pub(crate) fn allows(&self, now: Instant) -> bool {
        self.pause.get().is_none_or(|(since, pause)| now >= since + pause)
            && self.under_way.get().is_none_or(|(_, since)| now <= since + SLOW)
    }

    /// Each slow write that held up the loop doubles the pause, unless the last was long ago.
    pub(crate) fn note_at_once(&self, len: usize, start: Instant, end: Instant) {
        if is_slow(len, end - start) {
            let recent = self.pause.get().filter(|&(since, pause)| start < since + 4 * pause);
            let pause = recent.map_or(SHORTEST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(2 * pause));
            self.pause.set(Some((end, pause)));
        }
    }

    pub(crate) fn note_handing_off(&self, now: Instant) {
        let (count, since) = self.under_way.get().unwrap_or((0, now));
        self.under_way.set(Some((count + 1, since)));
    }

    /// While the disk stays slow, the pause starts afresh.
    pub(crate) fn note_handed_off(&self, len: usize, start: Instant, end: Instant) {
        let others = self.under_way.get().map_or(0, |(count, _)| count - 1);
        self.under_way.set((others > 0).then_some((others, end)));
        if is_slow(len, end - start) {
            self.pause.set(self.pause.get().map(|(_, pause)| (end, pause)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |ms| start + Duration::from_millis(ms)
    }

    #[test]
    fn a_large_write_may_take_longer() {
        let (back_off, at) = (BackOff::default(), clock());
        back_off.note_at_once(4096, at(0), at(10));
        back_off.note_at_once(8 << 20, at(10), at(36));
        assert!(back_off.allows(at(36)));
        back_off.note_at_once(4096, at(36), at(47));
        assert!(!back_off.allows(at(47)));
    }

    #[test]
    fn the_pause_doubles_up_to_its_limit_and_is_forgotten() {
        let (back_off, at, mut now) = (BackOff::default(), clock(), 0);
        let pauses = [250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 32_000];
        for (quiet, pause) in pauses.map(|pause| (0, pause)).into_iter().chain([(96_000, 250)]) {
            back_off.note_at_once(1, at(now + quiet), at(now + quiet + 50));
            now += quiet + 50 + pause;
            assert_eq!([now - 1, now].map(|time| back_off.allows(at(time))), [false, true]);
        }
    }

    #[test]
    fn it_lasts_while_handed_off_writes_are_slow() {
        let (back_off, at) = (BackOff::default(), clock());
        back_off.note_at_once(1, at(0), at(50));
        back_off.note_handing_off(at(50));
        assert!(!back_off.allows(at(999)), "that one has not ended");
        back_off.note_handed_off(1, at(50), at(1000));
        back_off.note_handing_off(at(1100));
        back_off.note_handed_off(1, at(1100), at(1101));
        assert_eq!([1249, 1250].map(|time| back_off.allows(at(time))), [false, true]);
    }
}
