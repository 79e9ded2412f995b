//! What keeps a row from being measured.

use std::fmt::Display;

use tevring::Feature;

/// Why a row has no figure.
#[derive(Clone, Debug)]
pub enum Problem {
    /// It cannot run on this machine, which is no fault of the command.
    Unavailable { reason: String, advice: Option<String> },
    /// It ran and went wrong.
    Failed(String),
}

impl Problem {
    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::Unavailable { reason: reason.into(), advice: None }
    }

    pub fn lacks(feature: Feature) -> Self {
        let kernel = feature.first_kernel();
        Self::unavailable(format!("{feature} is absent or disabled (it needs Linux {kernel})"))
    }

    pub fn failed(error: impl Display) -> Self {
        Self::Failed(error.to_string())
    }

    /// For a system call that fails during set-up, as in `map_err(Problem::cannot("listen"))`.
    pub fn cannot<E: Display>(action: &str) -> impl Fn(E) -> Self {
        move |error| Self::unavailable(format!("cannot {action}: {error}"))
    }

    /// For an error during set-up.
    pub fn refused(error: tevring::Error) -> Self {
        Self::Unavailable {
            reason: format!("{error:#}"),
            advice: error.advice().map(str::to_owned),
        }
    }
}
