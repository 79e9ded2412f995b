//! Timing one turn.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::contract::Problem;

/// Work done, and the CPU time it took.
#[derive(Clone, Copy)]
pub struct Sample {
    pub count: u64,
    pub cpu_time: Duration,
}

impl Sample {
    /// Units of work per second of CPU time.
    pub fn rate(self) -> f64 {
        self.count as f64 / self.cpu_time.as_secs_f64()
    }
}

/// Warms up for a quarter of `length`, then times `work` for about `length`.
///
/// `work(n)` does at least `n` units and says how many it did. The sample holds this thread's
/// CPU time, which leaves out the time that other processes had the CPU.
pub fn time_for(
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
        Ok(count)
    };

    work_for(length / 4)?;
    let start = thread_cpu_time();
    let count = work_for(length)?;
    let cpu_time = thread_cpu_time().saturating_sub(start);
    if cpu_time.is_zero() {
        return Err(Problem::Unavailable {
            reason: "the thread's CPU clock did not move during a turn".into(),
            advice: Some("give a longer --round-length".into()),
        });
    }
    Ok(Sample { count, cpu_time })
}

fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
