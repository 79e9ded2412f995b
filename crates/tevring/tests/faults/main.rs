//! When the system fails the library, nothing is lost or leaked, nothing spins, and each error
//! names its cause.
//!
//! The [`scenarios`] are small programs written as a careful [`user`] would. The other modules
//! each play all of them under one kind of hardship.

mod audit;
mod exit;
#[cfg(target_arch = "x86_64")]
mod inject;
mod limits;
mod refusal;
mod scenarios;
mod storm;
mod user;

#[cfg(not(target_arch = "x86_64"))]
mod inject {
    use tevring_testkit::{SetupTest, SingleTest, once, skip};

    pub fn tests() -> Vec<SetupTest> {
        Vec::new()
    }

    pub fn single_tests() -> Vec<SingleTest> {
        fn each_call_fails_in_turn() {
            skip("the tracer knows only x86-64's registers");
        }
        once![each_call_fails_in_turn]
    }
}

use tevring_testkit::usage::WeighedHeap;

#[global_allocator]
static HEAP: WeighedHeap = WeighedHeap;

fn main() {
    let tests = [inject::tests(), refusal::tests(), limits::tests(), storm::tests(), exit::tests()];
    let single_tests = [inject::single_tests(), audit::single_tests()];
    tevring_testkit::run(
        tests.into_iter().flatten().collect(),
        single_tests.into_iter().flatten().collect(),
    )
}
