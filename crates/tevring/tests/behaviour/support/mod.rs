//! What the topics share.

pub mod fds;
pub mod kind;
pub mod passes;
pub mod record;
pub mod sys;

use std::time::Duration;

use tevring_testkit::{SetupTest, SingleTest};

pub const HOUR: Duration = Duration::from_secs(3600);

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub type Tests = (Vec<SetupTest>, Vec<SingleTest>);

/// Lists a module's tests. Those under `on_both_kinds` run on every setup twice: with owned
/// watches and with borrowed ones. A test left off the list is reported as dead code.
macro_rules! tests {
    (
        $(on_both_kinds: [$($generic:ident),* $(,)?],)?
        $(on_every_setup: [$($plain:ident),* $(,)?],)?
        $(once: [$($single:ident),* $(,)?],)?
    ) => {
        pub fn tests() -> $crate::support::Tests {
            #[allow(unused_imports)]
            use $crate::support::kind::{Borrowed, Owned};
            (
                tevring_testkit::on_every_setup![
                    $($($generic::<Owned>, $generic::<Borrowed>,)*)?
                    $($($plain,)*)?
                ],
                tevring_testkit::once![$($($single),*)?],
            )
        }
    };
}
