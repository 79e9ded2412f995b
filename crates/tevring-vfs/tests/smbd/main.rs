//! vfs_tevring in a real smbd, on every back end. `make test-vfs` builds what this needs.
//!
//! Each server shares one folder twice: as `ours`, with the module, and as `plain`, without. What
//! `plain` answers is the right value.

// SPDX-License-Identifier: GPL-3.0-or-later

mod in_flight;
mod results;
mod server;
mod slow_disk;
mod stacking;

use tevring_testkit::{Setup, run};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Lists a module's `fn(&Setup) -> Outcome` tests.
#[macro_export]
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub fn all() -> Vec<tevring_testkit::SetupTest> {
            vec![$(tevring_testkit::SetupTest::new(
                concat!(module_path!(), "::", stringify!($test)),
                |setup| $test(setup).unwrap(),
            )),*]
        }
    };
}

fn main() {
    let all = [results::all(), in_flight::all(), stacking::all()].into_iter().flatten();
    run(all.map(|test| test.only_on(Setup::is_main)).collect(), Vec::new())
}
