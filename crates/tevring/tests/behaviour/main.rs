//! What a user of tevring may rely on, checked on every back end.
//!
//! A module covers one topic, and its first line names the promises that it checks.

#[macro_use]
mod support;

mod blocking_calls;
mod closing;
mod closures;
mod contexts;
mod dispatch;
mod embedding;
mod fallback;
mod fork;
mod freshness;
mod hang_up;
mod misuse;
mod nesting;
mod panics;
mod remote;
mod resources;
mod running;
mod settings;
mod signals;
mod timers;
mod trace;
mod watchable;
mod watches;

fn main() {
    settings::print_choices_if_asked();
    let (on_every_setup, once): (Vec<_>, Vec<_>) = [
        blocking_calls::tests(),
        closing::tests(),
        closures::tests(),
        contexts::tests(),
        dispatch::tests(),
        embedding::tests(),
        fallback::tests(),
        fork::tests(),
        freshness::tests(),
        hang_up::tests(),
        misuse::tests(),
        nesting::tests(),
        panics::tests(),
        remote::tests(),
        resources::tests(),
        running::tests(),
        settings::tests(),
        signals::tests(),
        timers::tests(),
        trace::tests(),
        watchable::tests(),
        watches::tests(),
    ]
    .into_iter()
    .unzip();
    tevring_testkit::run(
        on_every_setup.into_iter().flatten().collect(),
        once.into_iter().flatten().collect(),
    );
}
