//! Random programs of calls, cancels, drops and peer actions, run on tevring and on a twin that
//! makes plain system calls. Bytes, positions, sizes, locks and errors must agree.
//!
//! A trial is named `family::kind::setup`, and its seeds are fixed unless one of these is set:
//!
//! | Variable | Effect |
//! |---|---|
//! | `DIFFERENTIAL_SEED` | Replays one program. A failure prints the whole command. |
//! | `DIFFERENTIAL_SECONDS` | Runs fresh seeds, so that the whole suite takes about that long. |

mod calls;
mod fixtures;
mod ops;
mod search;
mod tasks;

use std::collections::BTreeSet;

use search::Suite;
use tevring_testkit::{once, run};

fn suite() -> Suite {
    let mut suite = Suite::default();
    suite.add::<ops::files::Files>();
    suite.add::<ops::channels::Channels>();
    suite.add::<ops::eventfd::Eventfds>();
    suite.add::<ops::connections::Connections>();
    suite.add::<ops::paths::Paths>();
    suite.add::<tasks::files::Files>();
    suite.add::<tasks::streams::Streams>();
    suite.add::<tasks::datagrams::Datagrams>();
    suite
}

fn main() {
    fixtures::data::prepare();
    run(suite().into_tests(), once![every_supported_operation_is_required_somewhere])
}

fn every_supported_operation_is_required_somewhere() {
    let supported: BTreeSet<_> = tevring::op::SUPPORT.iter().map(|facts| facts.name()).collect();
    let missing = &supported - suite().required();
    assert!(missing.is_empty(), "no family generates {missing:?}");
}
