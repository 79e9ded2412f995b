//! The `TEVRING_*` variables. An empty one counts as unset.

use super::{Backend, FeatureSet, Readiness};
use crate::error::Result;
use crate::sys;

/// `TEVRING_BACKEND`, or the default. One setting serves C programs too, so it takes tevent's names.
pub fn backend() -> Result<Backend> {
    read("TEVRING_BACKEND", |name| match name.trim().to_ascii_lowercase().as_str() {
        "standard" => Ok(Backend::Auto),
        "poll_mt" | "poll-mt" => Ok(Backend::Poll),
        _ => name.parse(),
    })
}

/// `TEVRING_READINESS`, or the default.
pub fn readiness() -> Result<Readiness> {
    read("TEVRING_READINESS", str::parse)
}

/// The features that `TEVRING_DISABLE` lists.
pub fn disabled() -> Result<FeatureSet> {
    read("TEVRING_DISABLE", |list| {
        let mut set = FeatureSet::default();
        for name in list.split(',').filter(|name| !name.trim().is_empty()) {
            set.insert(name.parse()?);
        }
        Ok(set)
    })
}

pub(crate) fn read<T: Default>(variable: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    match std::env::var_os(variable) {
        Some(value) if !value.is_empty() && !sys::is_privileged_program() => {
            parse(&value.to_string_lossy()).map_err(|error| error.within(variable))
        }
        _ => Ok(T::default()),
    }
}
