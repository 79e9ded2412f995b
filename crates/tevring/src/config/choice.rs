//! Choices that are made by name.

use crate::error::{Error, ErrorKind, Result};

/// Gives an enum with `ALL` and `name()` its `Display` and `FromStr`.
macro_rules! named_choice {
    ($choice:ty, $noun:literal) => {
        impl std::fmt::Display for $choice {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        /// Accepts the name in any letter case, with `-` or `_`.
        impl std::str::FromStr for $choice {
            type Err = crate::error::Error;

            fn from_str(text: &str) -> crate::error::Result<Self> {
                crate::config::choice::choose($noun, Self::ALL, Self::name, text)
            }
        }
    };
}
pub(super) use named_choice;

pub(super) fn choose<T: Copy>(
    noun: &str,
    all: &[T],
    name: fn(T) -> &'static str,
    text: &str,
) -> Result<T> {
    let wanted = text.trim().replace('-', "_");
    let found = all.iter().copied().find(|&choice| name(choice).eq_ignore_ascii_case(&wanted));
    found.ok_or_else(|| {
        let names: Vec<_> = all.iter().copied().map(name).collect();
        Error::new(ErrorKind::InvalidInput, format!("unknown {noun} {text:?}"))
            .advise(format!("the choices are {}", names.join(", ")))
    })
}
