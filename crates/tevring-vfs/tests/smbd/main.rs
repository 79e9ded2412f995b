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
mod support;

use tevring_testkit::{Setup, run};

fn main() {
    let all = [results::all(), in_flight::all(), stacking::all()].into_iter().flatten();
    run(all.map(|test| test.only_on(Setup::is_main)).collect(), Vec::new())
}
