//! Drives a real context and a simple model with the same random sequences.
//!
//! Each setup has a fixed seed of its own. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore further.

mod action;
mod model;
mod socket;
mod world;

use proptest::test_runner::{
    Config, RngAlgorithm, RngSeed, TestError, TestRunner, contextualize_config,
};
use tevring_testkit::{Setup, on_every_setup, once, run};

use crate::action::Move;
use crate::world::World;

fn main() {
    run(on_every_setup![random_sequences_match_the_model], once![])
}

fn random_sequences_match_the_model(setup: &Setup) {
    let seed = setup.name().bytes().fold(0u64, |seed, byte| seed.rotate_left(7) ^ u64::from(byte));
    let config = contextualize_config(Config {
        cases: 200,
        max_shrink_iters: 4096,
        rng_seed: RngSeed::Fixed(seed),
        // Several times quicker than the default in an unoptimised build.
        rng_algorithm: RngAlgorithm::XorShift,
        failure_persistence: None,
        ..Config::default()
    });
    match TestRunner::new(config).run(&action::moves(), |moves| World::play(setup, &moves)) {
        Ok(()) => {}
        Err(TestError::Fail(story, moves)) => {
            let moves = without_idle_moves(setup, moves);
            let replayed = World::play(setup, &moves).err().map(|fault| fault.to_string());
            let story = replayed.unwrap_or_else(|| format!("not on every run: {story}"));
            panic!("{story}\nshrunk input: {moves:?}");
        }
        Err(TestError::Abort(reason)) => panic!("the search was given up: {reason}"),
    }
}

/// Proptest deletes moves before it simplifies them, which leaves some that no longer matter.
fn without_idle_moves(setup: &Setup, moves: Vec<Move>) -> Vec<Move> {
    let runs = (1..=2).flat_map(|length| moves.windows(length).enumerate());
    let mut shorter = runs.map(|(at, run)| [&moves[..at], &moves[at + run.len()..]].concat());
    match shorter.find(|shorter| World::play(setup, shorter).is_err()) {
        Some(shorter) => without_idle_moves(setup, shorter),
        None => moves,
    }
}
