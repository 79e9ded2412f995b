//! P11: operations are cancelled, timed out, paused and dropped at random, and nothing is lost.
//!
//! Each setup has a fixed seed of its own. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore further.

mod ledgers;
mod moves;
mod world;

use std::fs;

use proptest::test_runner::{
    Config, RngAlgorithm, RngSeed, TestError, TestRunner, contextualize_config,
};
use tevring::Builder;
use tevring_testkit::{Setup, on_every_setup, once, run};

fn main() {
    run(on_every_setup![nothing_is_lost, nothing_is_lost_on_a_tiny_ring], once![])
}

fn nothing_is_lost(setup: &Setup) {
    explore(setup.name(), &setup.builder());
}

fn nothing_is_lost_on_a_tiny_ring(setup: &Setup) {
    let tiny = setup.builder().ring_entries(8).completion_entries(8).max_workers(1);
    explore(&format!("{}-tiny", setup.name()), &tiny);
}

fn explore(seed: &str, builder: &Builder) {
    let config = contextualize_config(Config {
        cases: 30,
        max_shrink_iters: 2000,
        max_shrink_time: 10_000,
        rng_seed: RngSeed::Fixed(
            seed.bytes().fold(0, |sum, byte| sum * 31 % (1 << 56) + u64::from(byte)),
        ),
        rng_algorithm: RngAlgorithm::XorShift,
        failure_persistence: None,
        ..Config::default()
    });
    let open_descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let outcome = TestRunner::new(config).run(&moves::script(), |script| {
        let before = open_descriptors();
        world::play(builder, &script);
        assert_eq!(open_descriptors(), before, "open descriptors");
        Ok(())
    });
    match outcome {
        Ok(()) => {}
        Err(TestError::Fail(fault, script)) => panic!("{fault}\nshrunk script: {script:?}"),
        Err(TestError::Abort(reason)) => panic!("the search was given up: {reason}"),
    }
}
