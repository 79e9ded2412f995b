//! Other crates' traits, each behind the feature of that crate's name.

#[cfg(feature = "futures-io")]
mod futures;
#[cfg(feature = "hyper")]
pub mod hyper;

/// A trait's way to close. The peer may leave at any moment, and as in tokio that is no error here.
#[cfg(any(feature = "futures-io", feature = "hyper"))]
fn closed(shutdown: std::io::Result<()>) -> std::io::Result<()> {
    match shutdown {
        Err(error) if error.kind() == std::io::ErrorKind::NotConnected => Ok(()),
        result => result,
    }
}
