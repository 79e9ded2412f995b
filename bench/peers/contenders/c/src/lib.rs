//! The Rust side of `bridge.h`.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::time::Duration;

use anyhow::Result;
use kit::Task;
use kit::timers::{self, Timers};
use kit::watches::{self, FAR_OFF, Traffic};

#[repr(C)]
struct EchoEntry {
    serve: extern "C" fn(c_int, usize),
}

#[repr(C)]
struct WatchesEntry {
    open: extern "C" fn(usize, u64),
    add: extern "C" fn(usize, c_int, bool),
    run: extern "C" fn(),
}

#[repr(C)]
struct TimersEntry {
    open: extern "C" fn(usize),
    start: extern "C" fn(),
    add: extern "C" fn(usize, u64),
    cancel: extern "C" fn(usize),
    fire: extern "C" fn(),
}

thread_local! {
    static TRAFFIC: Cell<Option<&'static Traffic>> = const { Cell::new(None) };
}

/// # Safety
///
/// `argc` and `argv` must be those of `main`.
#[unsafe(no_mangle)]
unsafe extern "C" fn compete(
    argc: c_int,
    argv: *const *const c_char,
    echo: Option<&EchoEntry>,
    watches: Option<&WatchesEntry>,
    timers: Option<&TimersEntry>,
) -> c_int {
    // SAFETY: `argv` holds `argc` strings.
    let words = (1..argc as usize).map(|index| unsafe { CStr::from_ptr(*argv.add(index)) });
    let words: Vec<String> = words.map(|word| word.to_string_lossy().into()).collect();
    let outcome = Task::parse(&words).and_then(|task| match (task, echo, watches, timers) {
        (Task::Echo(buffers), Some(entry), _, _) => {
            (entry.serve)(kit::echo::listen()?.into_raw_fd(), buffers.size);
            Ok(())
        }
        (Task::Watches(pattern), _, Some(entry), _) => {
            watches::compete(pattern, |traffic| Ok(entry.watch(traffic)))
        }
        (Task::Timers(count), _, _, Some(entry)) => timers::compete(count, || {
            (entry.open)(count);
            Ok(entry)
        }),
        _ => kit::not_entered(),
    });
    outcome.inspect_err(|error| eprintln!("Error: {error:#}")).is_err().into()
}

#[unsafe(no_mangle)]
extern "C" fn handle_watch(index: usize) -> bool {
    let traffic = TRAFFIC.get().expect("watches are added after the traffic is opened");
    traffic.handle(index);
    traffic.is_done()
}

#[unsafe(no_mangle)]
extern "C" fn handle_timer(index: usize) {
    timers::fired(index);
}

impl WatchesEntry {
    fn watch(&self, traffic: &'static Traffic) -> impl FnMut() -> Result<()> {
        TRAFFIC.set(Some(traffic));
        (self.open)(traffic.watches().count(), FAR_OFF.as_secs());
        for (index, watched) in traffic.watches().enumerate() {
            (self.add)(index, watched.fd.as_raw_fd(), watched.for_writing);
        }
        || {
            (self.run)();
            Ok(())
        }
    }
}

impl Timers for &TimersEntry {
    fn start(&mut self) {
        (self.start)();
    }

    fn add(&mut self, index: usize, delay: Duration) {
        (self.add)(index, delay.as_micros() as u64);
    }

    fn cancel(&mut self, index: usize) {
        (self.cancel)(index);
    }

    fn fire(&mut self, _: usize) -> Result<()> {
        (self.fire)();
        Ok(())
    }
}
