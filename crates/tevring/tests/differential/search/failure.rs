//! Catches a difference, shrinks its program and describes it.

use std::fmt::{Debug, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const SHRINKING_TIME: Duration = Duration::from_secs(3);
/// A shorter program may need several runs to lose the same race.
const TRIES: usize = 3;

pub struct Failure {
    pub message: String,
    /// The program's length if the closing checks failed.
    pub step: usize,
}

impl Failure {
    pub fn describe(&self, program: &[impl Debug]) -> String {
        format!("{}\n{}", self.message, list(program, Some(self.step)))
    }
}

/// The program up to the step that failed, which is marked.
pub fn list(program: &[impl Debug], failed: Option<usize>) -> String {
    let mut text = String::new();
    let steps = program.iter().map(|step| format!("{step:?}")).chain(["(the end)".into()]);
    for (index, step) in steps.enumerate().take(failed.unwrap_or(program.len()) + 1) {
        let mark = if failed == Some(index) { '>' } else { ' ' };
        writeln!(text, "{mark} {index:2} {step}").unwrap();
    }
    text
}

/// Returns the first panic's place and message, without printing them.
pub fn catch(body: impl FnOnce()) -> Result<(), String> {
    let message = Arc::new(Mutex::new(None));
    let (kept, usual) = (message.clone(), panic::take_hook());
    panic::set_hook(Box::new(move |info| {
        kept.lock().unwrap().get_or_insert_with(|| info.to_string());
    }));
    let _ = panic::catch_unwind(AssertUnwindSafe(body));
    panic::set_hook(usual);
    message.lock().unwrap().take().map_or(Ok(()), Err)
}

/// Deletes each step that the program still fails without.
pub fn shrink<S: Clone>(
    mut program: Vec<S>,
    mut failure: Failure,
    attempt: impl Fn(&[S]) -> Option<Failure>,
) -> (Vec<S>, Failure) {
    let end = Instant::now() + SHRINKING_TIME;
    program.truncate(failure.step + 1);
    for index in (0..program.len()).rev().take_while(|_| Instant::now() < end) {
        let mut shorter = program.clone();
        shorter.remove(index);
        if let Some(again) = (0..TRIES).find_map(|_| attempt(&shorter)) {
            (program, failure) = (shorter, again);
        }
    }
    (program, failure)
}
