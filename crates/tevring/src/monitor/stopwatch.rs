//! `CLOCK_MONOTONIC` at a third of the price, for two readings around every handler.
//!
//! The clock itself is read about once a millisecond, and the processor's counter fills in between.
//! So a counter that jumps, as on another processor, is wrong by no more than that.

use crate::clock::uptime;

/// For how many nanoseconds the counter is trusted.
const STRETCH: u64 = 1_000_000;
/// A reading of the clock that took more ticks than this was interrupted.
const LONGEST_READING: u64 = 5000;

/// It never moves where there is none, and then the clock is always read.
#[inline(always)]
fn counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: it only reads the counter, as the C library's clock does.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[derive(Default)]
pub(super) struct Stopwatch {
    /// The counter and the clock at one moment.
    anchor: (u64, u64),
    /// How many ticks beyond the anchor may be converted.
    trusted: u64,
    /// Nanoseconds for each tick, with 32 bits of fraction.
    rate: u64,
    latest: u64,
}

impl Stopwatch {
    /// It never goes back.
    #[inline(always)]
    pub(super) fn now(&mut self) -> u64 {
        let ticks = counter().wrapping_sub(self.anchor.0);
        let now = if ticks < self.trusted {
            self.anchor.1 + ((ticks * self.rate) >> 32)
        } else {
            self.read_clock()
        };
        self.latest = self.latest.max(now);
        self.latest
    }

    #[inline(never)]
    fn read_clock(&mut self) -> u64 {
        let (before, now, after) = (counter(), uptime() as u64, counter());
        let (ticks, nanos) = (after.wrapping_sub(self.anchor.0), now.saturating_sub(self.anchor.1));
        if nanos >= STRETCH / 2 && after.wrapping_sub(before) < LONGEST_READING {
            let rate = (u128::from(nanos) << 32).checked_div(ticks.into());
            let rate = rate.and_then(|rate| u64::try_from(rate).ok()).unwrap_or(0);
            // Two measurements in a row must agree, which rules out a jump between anchors.
            let is_steady = rate.abs_diff(self.rate) < rate / 256;
            self.trusted = if is_steady { (STRETCH << 32) / rate } else { 0 };
            (self.anchor, self.rate) = ((after, now), rate);
        }
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_with_the_clock_also_when_the_counter_jumps() {
        let (mut stopwatch, start, mut earlier) = (Stopwatch::default(), uptime() as u64, 0);
        for round in 0..200_000_u64 {
            if round % 50_000 == 49_999 {
                stopwatch.anchor.0 = stopwatch.anchor.0.wrapping_add(round << 20);
            }
            let (before, now, after) = (uptime() as u64, stopwatch.now(), uptime() as u64);
            assert!(earlier <= now && before < now + 20_000 && now < after + 20_000, "{round}");
            earlier = now;
        }
        assert!(earlier > start);
    }
}
