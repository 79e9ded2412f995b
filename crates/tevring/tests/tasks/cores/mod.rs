//! A context on each core.

pub mod handing;
pub mod launching;
#[cfg(feature = "axum")]
pub mod with_tokio;

use tevring::cores::Launcher;
use tevring_testkit::Setup;

type Failure = Box<dyn std::error::Error + Send + Sync>;

fn launcher(setup: &Setup, threads: usize) -> Launcher {
    Launcher::new().threads(threads).context(setup.builder()).grace_period(crate::support::HOUR)
}

/// Ends a core's `main`, and gives `?` its type.
fn done<T>(output: T) -> Result<T, Failure> {
    Ok(output)
}
