//! What has been done, counted apart by whoever sent and whoever received.

use std::cell::Cell;
use std::fmt;

#[derive(Default)]
pub struct Count(Cell<u64>);

impl Count {
    pub fn add(&self, amount: usize) {
        self.0.set(self.0.get() + amount as u64);
    }

    pub fn get(&self) -> u64 {
        self.0.get()
    }
}

#[derive(Default)]
pub struct Tally {
    pub connections: Count,
    pub accepted: Count,
    /// Connections whose server has seen the end and closed.
    pub served: Count,
    pub bytes_sent: Count,
    pub bytes_echoed: Count,
    pub bytes_received: Count,
    pub file_bytes_written: Count,
    pub file_bytes_read: Count,
    /// Operations and futures that were cancelled, timed out or dropped.
    pub cancels: Count,
    pub timers_set: Count,
    pub timers_fired: Count,
    pub timers_dropped: Count,
    pub forks: Count,
    /// Signals sent and work posted.
    pub nudges_sent: Count,
    pub nudges_seen: Count,
}

impl Tally {
    /// Whether all that was begun has ended.
    pub fn is_at_rest(&self) -> bool {
        self.served.get() >= self.connections.get()
            && self.timers_fired.get() + self.timers_dropped.get() >= self.timers_set.get()
            && self.nudges_seen.get() >= self.nudges_sent.get()
    }

    pub fn assert_balanced(&self) {
        assert_eq!([self.accepted.get(), self.served.get()], [self.connections.get(); 2]);
        assert_eq!(
            [self.bytes_echoed.get(), self.bytes_received.get()],
            [self.bytes_sent.get(); 2]
        );
        assert_eq!(self.file_bytes_read.get(), self.file_bytes_written.get());
        assert_eq!(self.timers_fired.get() + self.timers_dropped.get(), self.timers_set.get());
        assert_eq!(self.nudges_seen.get(), self.nudges_sent.get());
    }

    pub fn assert_all_kinds_happened(&self) {
        let idle: Vec<_> =
            self.totals().into_iter().filter(|(count, _)| count.get() == 0).collect();
        assert!(idle.is_empty(), "the mix had no {}", idle[0].1);
    }

    fn totals(&self) -> [(&Count, &str); 8] {
        [
            (&self.connections, "connections"),
            (&self.bytes_received, "bytes echoed"),
            (&self.file_bytes_read, "bytes through files"),
            (&self.cancels, "cancels"),
            (&self.timers_fired, "timers fired"),
            (&self.timers_dropped, "timers dropped"),
            (&self.forks, "forks"),
            (&self.nudges_seen, "signals and posts"),
        ]
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self.totals().map(|(count, what)| format!("{} {what}", count.get())).join(", "),
        )
    }
}
