//! Other crates' traits, each behind the feature of that crate's name.

#[cfg(feature = "axum")]
mod axum;
#[cfg(feature = "futures-io")]
mod futures;
#[cfg(any(feature = "futures-io", feature = "tokio"))]
mod halves;
#[cfg(feature = "hyper")]
pub mod hyper;
#[cfg(any(feature = "futures-io", feature = "tokio"))]
mod pipes;
#[cfg(feature = "tokio")]
pub mod tokio;
#[cfg(feature = "tokio")]
mod tokio_io;
#[cfg(feature = "tonic")]
mod tonic;
