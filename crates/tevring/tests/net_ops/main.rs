//! Operations on sockets, checked on every back end.
//!
//! A test named `row_N_...` covers that row of the list of ways in which event loops fail.

#[macro_use]
#[allow(dead_code, reason = "the behavioural tests use the rest")]
#[path = "../behaviour/support/mod.rs"]
mod support;

mod rig;

mod abandoning;
mod breaking;
mod closing;
mod control;
mod datagrams;
mod equivalence;
mod handlers;
mod limits;
mod messages;
mod multishot;
mod process;
mod scheduling;
mod splicing;
mod transfer;
mod waiting;

fn main() {
    let (on_every_setup, once): (Vec<_>, Vec<_>) = [
        abandoning::tests(),
        breaking::tests(),
        closing::tests(),
        control::tests(),
        datagrams::tests(),
        equivalence::tests(),
        handlers::tests(),
        limits::tests(),
        messages::tests(),
        multishot::tests(),
        process::tests(),
        scheduling::tests(),
        splicing::tests(),
        transfer::tests(),
        waiting::tests(),
    ]
    .into_iter()
    .unzip();
    tevring_testkit::run(
        on_every_setup.into_iter().flatten().collect(),
        once.into_iter().flatten().collect(),
    );
}
