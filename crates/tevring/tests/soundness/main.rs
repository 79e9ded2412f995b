//! Misuse from safe code, checked on every back end, under an allocator that never reuses memory.

#[macro_use]
#[allow(dead_code, reason = "the behavioural tests use the rest")]
#[path = "../behaviour/support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the socket tests use the rest")]
#[path = "../net_ops/rig/mod.rs"]
mod rig;

mod quarantine;

mod descriptors;
mod forks;
mod hostile;
mod lifetimes;
mod strangers;
mod threads;
mod waiters;

fn main() {
    let (on_every_setup, once): (Vec<_>, Vec<_>) = [
        descriptors::tests(),
        forks::tests(),
        hostile::tests(),
        lifetimes::tests(),
        quarantine::tests(),
        strangers::tests(),
        threads::tests(),
        waiters::tests(),
    ]
    .into_iter()
    .unzip();
    tevring_testkit::run(
        on_every_setup.into_iter().flatten().collect(),
        once.into_iter().flatten().collect(),
    );
}
