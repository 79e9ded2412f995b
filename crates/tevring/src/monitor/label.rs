//! What a handler is called, and where it was set up.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::panic::Location;

use crate::sys::memory::is_read_only;

/// What a handler is run for. The numbers are part of the record's format.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[allow(missing_docs)]
pub enum Kind {
    Signal = 1,
    Immediate,
    Timer,
    Watch,
    Completion,
    Task,
}

impl Kind {
    pub(super) fn from_number(number: u64) -> Option<Self> {
        let all =
            [Self::Signal, Self::Immediate, Self::Timer, Self::Watch, Self::Completion, Self::Task];
        all.into_iter().find(|&kind| kind as u64 == number)
    }

    /// In lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Signal => "signal",
            Self::Immediate => "immediate",
            Self::Timer => "timer",
            Self::Watch => "watch",
            Self::Completion => "completion",
            Self::Task => "task",
        }
    }
}

/// A handler's name and location.
#[derive(Clone, Copy)]
pub struct Label<'a>(Source, PhantomData<&'a CStr>);

#[derive(Clone, Copy)]
enum Source {
    Rust(Origin),
    C { name: *const c_char, location: *const c_char },
}

/// The same for a closure or a future, in two words.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    name: fn() -> &'static str,
    location: &'static Location<'static>,
}

impl Origin {
    #[track_caller]
    #[inline(always)]
    pub(crate) fn of<F>() -> Self {
        Self { name: std::any::type_name::<F>, location: Location::caller() }
    }

    #[track_caller]
    #[inline(always)]
    pub(crate) fn of_val<F>(_: &F) -> Self {
        Self::of::<F>()
    }

    #[inline(always)]
    pub(crate) fn label(self) -> Label<'static> {
        Label(Source::Rust(self), PhantomData)
    }
}

impl Label<'_> {
    /// # Safety
    ///
    /// Each is null, or a string that lasts as long as the label.
    #[inline(always)]
    pub unsafe fn of_c(name: *const c_char, location: *const c_char) -> Self {
        let or_unknown =
            |text: *const c_char| if text.is_null() { c"(unknown)".as_ptr() } else { text };
        Self(Source::C { name: or_unknown(name), location: or_unknown(location) }, PhantomData)
    }

    /// Labels with the same addresses nearly always have the same text.
    #[inline(always)]
    pub(super) fn addresses(self) -> [usize; 2] {
        match self.0 {
            Source::Rust(Origin { name, location }) => {
                [name as usize, std::ptr::from_ref(location).addr()]
            }
            Source::C { name, location } => [name.addr(), location.addr()],
        }
    }

    /// Whether its addresses will always mean the same text.
    pub(super) fn is_constant(self) -> bool {
        match self.0 {
            Source::Rust(_) => true,
            Source::C { name, location } => {
                is_read_only(name.addr()) && is_read_only(location.addr())
            }
        }
    }

    /// Whether it is still `known`, of which `most` bytes count. C may reuse a string's memory.
    pub(super) fn is_named(self, known: &CStr, most: usize) -> bool {
        let Source::C { name, .. } = self.0 else { return true };
        // SAFETY: both are strings.
        unsafe { libc::strncmp(name, known.as_ptr(), most) == 0 }
    }

    pub(super) fn texts(self) -> [Vec<u8>; 2] {
        match self.0 {
            Source::Rust(Origin { name, location }) => {
                [name().into(), format!("{}:{}", location.file(), location.line()).into()]
            }
            Source::C { name, location } => {
                // SAFETY: its maker vouched for them.
                [name, location].map(|text| unsafe { CStr::from_ptr(text) }.to_bytes().into())
            }
        }
    }
}
