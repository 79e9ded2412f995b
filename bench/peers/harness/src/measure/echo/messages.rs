//! What the load sends, and the check of what comes back.

use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Result, ensure};

const WINDOWS: usize = 65_521;
const LONGEST: usize = 1 << 16;

/// Each message is a window on these bytes, so that making one costs nothing.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; WINDOWS + LONGEST];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
});

/// One connection's messages. They differ from each other, and from those of other connections.
pub struct Exchange {
    window: usize,
    /// What has been sent and has yet to come back.
    awaited: &'static [u8],
    pub sent_at: Instant,
}

impl Exchange {
    pub fn new(connection: u32) -> Self {
        Self { window: connection as usize % WINDOWS, awaited: &[], sent_at: Instant::now() }
    }

    pub fn next_message(&mut self, size: usize, now: Instant) -> &'static [u8] {
        self.window = (self.window + 40_499) % WINDOWS;
        (self.awaited, self.sent_at) = (&NOISE[self.window..][..size], now);
        self.awaited
    }

    /// Says whether `bytes` finish the message.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<bool> {
        ensure!(self.awaited.starts_with(bytes), "the echo differs from what was sent");
        self.awaited = &self.awaited[bytes.len()..];
        Ok(self.awaited.is_empty())
    }
}
