//! What the topics share.

// SPDX-License-Identifier: GPL-3.0-or-later

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Lists a module's `fn(&Setup) -> Outcome` tests.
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
pub(crate) use tests;
