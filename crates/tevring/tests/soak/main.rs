//! A seeded mix of connections, cancels, forks, timers and file operations on one long-lived
//! context, which must account for every byte and hold no more at the end than at the start.
//!
//! `cargo test` runs a few rounds on every setup. With `SOAK_SECONDS` set, as by `make soak`, the
//! main setups run side by side for that long. `SOAK_SEED` picks another mix.

mod clients;
mod files;
mod gauge;
mod servers;
mod stage;
mod tally;
mod upsets;
mod world;

use std::time::{Duration, Instant};
use std::{env, thread};

use tevring::{Backend, Readiness};
use tevring_testkit::usage::WeighedHeap;
use tevring_testkit::{Setup, on_every_setup, once, reset_hang_guard, run, spawn_child};

use gauge::{Gauge, Reading};
use world::World;

#[global_allocator]
static HEAP: WeighedHeap = WeighedHeap;

const SHORT_ROUNDS: u32 = 12;
const ROUND_GUARD: Duration = Duration::from_secs(60);
/// For each setup. A closed connection keeps its port for a minute, and loopback has about 28,000.
const CONNECTIONS_PER_SECOND: u64 = 60;
const PROGRESS_LINES: u32 = 10;

fn main() {
    let seed = setting("SOAK_SEED").unwrap_or(1);
    match setting("SOAK_SECONDS") {
        Some(seconds) => soak_side_by_side(Duration::from_secs(seconds), seed),
        None => run(on_every_setup![a_short_soak], once![gauge::growth_is_noticed]),
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|error| panic!("{name}={text}: {error}")))
}

fn a_short_soak(setup: &Setup) {
    soak(setup, setting("SOAK_SEED").unwrap_or(1), |world, _| world.rounds() < SHORT_ROUNDS);
}

/// Plays rounds while `goes_on` says so, and returns a summary.
fn soak(setup: &Setup, seed: u64, mut goes_on: impl FnMut(&World, Reading) -> bool) -> String {
    let before = Reading::take();
    let mut world = World::new(setup, seed);
    let mut gauge = Gauge::default();
    loop {
        reset_hang_guard(ROUND_GUARD);
        world.play_round();
        let reading = Reading::take();
        gauge.note(reading);
        if !goes_on(&world, reading) {
            break;
        }
    }
    let summary = format!("{} rounds: {}\n    {gauge}", world.rounds(), world.tally());
    world.end();
    gauge.assert_flat();
    gauge::assert_back_to(before);
    summary
}

fn soak_side_by_side(length: Duration, seed: u64) {
    let batched_auto = |setup: &Setup| {
        (setup.backend(), setup.readiness()) == (Backend::Auto, Readiness::Batched)
            && !setup.ring_refused()
    };
    let mut setups = Setup::all();
    setups.retain(|setup| setup.is_main() || batched_auto(setup));
    println!("soaking {} setups for {} s with seed {seed}", setups.len(), length.as_secs());
    let start = |setup| (setup, spawn_child(|| soak_for(setup, length, seed)));
    let children: Vec<_> = setups.iter().map(start).collect();
    let endings = children.into_iter().map(|(setup, child)| (setup.name(), child.wait()));
    let failures: Vec<_> = endings.filter(|(_, status)| !status.success()).collect();
    assert!(failures.is_empty(), "failed: {failures:?}");
    println!("passed");
}

fn soak_for(setup: &Setup, length: Duration, seed: u64) {
    let name = setup.name();
    setup.enter();
    if let Err(error) = setup.builder().build() {
        assert_eq!(setup.backend(), Backend::IoUring, "{error}");
        return println!("{name}: skipped: {error}");
    }
    let (began, mut lines) = (Instant::now(), 1);
    let summary = soak(setup, seed, |world, reading| {
        let connections = world.tally().connections.get();
        let due = Duration::from_millis(connections * 1000 / CONNECTIONS_PER_SECOND);
        thread::sleep(due.saturating_sub(began.elapsed()));
        if lines < PROGRESS_LINES && began.elapsed() >= length * lines / PROGRESS_LINES {
            let seconds = began.elapsed().as_secs();
            println!("{seconds:4} s {name:26} {connections:6} connections, {reading}");
            lines += 1;
        }
        began.elapsed() < length || world.rounds() < SHORT_ROUNDS
    });
    println!("{name}: {summary}");
}
