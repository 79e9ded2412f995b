//! Timing one turn.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

use super::problem::Problem;

const MOST_RETAKES: usize = 1000;

/// The time that a benchmark's rates are divided by.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// The measured thread's CPU time, which leaves out the time that others had the CPU.
    ThreadCpu,
    /// For work that is done by a device or by other threads.
    Elapsed,
}

/// Work done, and the time it took.
#[derive(Clone, Copy)]
pub struct Sample {
    pub count: u64,
    pub cpu_time: Duration,
    pub elapsed: Duration,
    /// How much of the time a loop could have done nothing else, if the benchmark reports that.
    pub hold_up: Option<Duration>,
}

impl Sample {
    /// Units of work per second.
    pub fn rate(self, clock: Clock) -> f64 {
        let time = match clock {
            Clock::ThreadCpu => self.cpu_time,
            Clock::Elapsed => self.elapsed,
        };
        self.count as f64 / time.as_secs_f64()
    }

    /// Seconds for each unit of work.
    pub fn hold_up_each(self) -> Option<f64> {
        Some(self.hold_up?.as_secs_f64() / self.count as f64)
    }
}

/// Like [`time_for`], for `work` that does one unit.
pub fn time_each(
    length: Duration,
    mut work: impl FnMut() -> Result<(), Problem>,
) -> Result<Sample, Problem> {
    time_for(length, |units| (0..units).try_for_each(|_| work()).map(|()| units))
}

/// Warms up for a quarter of `length`, then times `work` for about `length`.
///
/// `work(n)` does at least `n` units and says how many it did.
pub fn time_for(
    length: Duration,
    work: impl FnMut(u64) -> Result<u64, Problem>,
) -> Result<Sample, Problem> {
    time_by(thread_cpu_time, length, work)
}

fn time_by(
    mut cpu_clock: impl FnMut() -> Duration,
    length: Duration,
    mut work: impl FnMut(u64) -> Result<u64, Problem>,
) -> Result<Sample, Problem> {
    // The chunk grows until reading the clock once for each is negligible.
    let mut chunk = 1;
    let mut work_for = |span: Duration| {
        let start = Instant::now();
        let (mut count, mut elapsed) = (0, Duration::ZERO);
        while count == 0 || elapsed < span {
            count += work(chunk)?;
            let before = std::mem::replace(&mut elapsed, start.elapsed());
            if elapsed - before < length / 32 {
                chunk *= 2;
            }
        }
        Ok((count, elapsed))
    };

    work_for(length / 4)?;
    // A virtual machine stops the CPU clock now and then, to make up for time that its host took.
    for _ in 0..MOST_RETAKES {
        let start = cpu_clock();
        let (count, elapsed) = work_for(length)?;
        let cpu_time = cpu_clock().saturating_sub(start);
        if !cpu_time.is_zero() {
            return Ok(Sample { count, cpu_time, elapsed, hold_up: None });
        }
    }
    Err(Problem::Unavailable {
        reason: "the thread's CPU clock did not move during a turn".into(),
        advice: Some("give a longer --round-length".into()),
    })
}

fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_is_taken_again_while_the_cpu_clock_stands_still() {
        let mut readings = [0, 0, 0, 0, 0, 7].map(Duration::from_micros).into_iter();
        let sample = time_by(|| readings.next().unwrap(), Duration::ZERO, Ok);
        assert_eq!(sample.ok().map(|sample| sample.cpu_time), Some(Duration::from_micros(7)));
        assert!(time_by(|| Duration::ZERO, Duration::ZERO, Ok).is_err());
    }
}
