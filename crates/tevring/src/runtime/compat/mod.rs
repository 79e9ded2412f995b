//! Other crates' traits, each behind the feature of that crate's name.

#[cfg(feature = "futures-io")]
mod futures;
#[cfg(feature = "hyper")]
pub mod hyper;
