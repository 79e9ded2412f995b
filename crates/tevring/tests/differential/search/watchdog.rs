//! Names the step that blocks its thread, which the testkit's hang guard cannot do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use tevring_testkit::reset_hang_guard;

/// How long anything that must happen may take.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// A program's description, and how many of its steps are done.
type Watched = (String, Arc<AtomicUsize>);

pub struct Watchdog(Sender<Watched>);

impl Watchdog {
    pub fn start() -> Self {
        let (sender, receiver) = channel();
        std::thread::spawn(move || {
            let mut running = Watched::default();
            loop {
                match receiver.recv_timeout(PATIENCE * 3) {
                    Ok(next) => running = next,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        let (description, step) = (running.0, running.1.load(Ordering::Relaxed));
                        eprintln!("the loop's thread is blocked in step {step}\n{description}");
                        std::process::exit(1);
                    }
                }
            }
        });
        Self(sender)
    }

    /// Prints `description` and fails the trial, unless another program starts in time.
    pub fn expect_end_of(&self, description: String, steps_done: Arc<AtomicUsize>) {
        reset_hang_guard(PATIENCE * 4);
        self.0.send((description, steps_done)).unwrap();
    }
}
