//! Runs each of tevring's behavioural tests on every back end.
//!
//! A test binary sets `harness = false` and hands its tests to [`run`]:
//!
//! ```no_run
//! use tevring_testkit::{Setup, on_every_setup, once, run};
//!
//! fn an_empty_loop_ends(setup: &Setup) {
//!     setup.context().run().unwrap();
//! }
//!
//! fn the_default_context_builds() {
//!     tevring::Context::new().unwrap();
//! }
//!
//! run(on_every_setup![an_empty_loop_ends], once![the_default_context_builds]);
//! ```
//!
//! Each trial, one test on one [`Setup`], has a single-threaded process to itself, so it may
//! raise signals, fork, lower limits and install [`seccomp`] filters. Trials are named
//! `module::test::setup`, and the usual test filters select among them.

mod harness;
mod lease;
mod pool;
mod process;
pub mod seccomp;
mod setup;
pub mod usage;

pub use harness::{SetupTest, SingleTest, run};
pub use lease::Lease;
pub use process::{
    Child, exit_child, fork, in_child, reset_hang_guard, skip, skip_if_child_did, spawn_child,
};
pub use setup::Setup;
