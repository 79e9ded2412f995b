//! Results in a form that can be compared.

use std::ffi::OsString;
use std::io;

use rustix::io::Errno;

use crate::fixtures::data::Bytes;

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Done,
    Count(usize),
    Data(Bytes),
    Message {
        data: Bytes,
        truncated: bool,
        has_sender: bool,
    },
    Stat {
        len: u64,
        mode: u32,
        links: u64,
    },
    Names(Vec<OsString>),
    /// A multishot operation met the end of its stream.
    End,
    Failed(Errno),
    /// An error that did not come from the kernel.
    Refused(io::ErrorKind),
}

impl Reply {
    pub fn of<T>(result: Result<T, impl Into<io::Error>>, reply: impl FnOnce(T) -> Self) -> Self {
        result.map_err(Into::into).map_or_else(
            |error| Errno::from_io_error(&error).map_or(Self::Refused(error.kind()), Self::Failed),
            reply,
        )
    }

    pub fn done<T>(result: Result<T, impl Into<io::Error>>) -> Self {
        Self::of(result, |_| Self::Done)
    }

    pub fn count(result: Result<usize, impl Into<io::Error>>) -> Self {
        Self::of(result, Self::Count)
    }

    pub fn data(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Data(Bytes(bytes.into()))
    }

    /// What a read put at the start of `buffer`.
    pub fn read(result: Result<usize, impl Into<io::Error>>, buffer: &[u8]) -> Self {
        Self::of(result, |count| Self::data(&buffer[..count]))
    }

    pub fn names(mut names: Vec<OsString>) -> Self {
        names.sort();
        Self::Names(names)
    }

    /// From the kernel's list, in which each name ends with a zero.
    pub fn name_list(list: &[u8]) -> Self {
        Self::names(String::from_utf8_lossy(list).split_terminator('\0').map(Into::into).collect())
    }

    pub fn metadata(found: tevring::op::Metadata) -> Self {
        Self::Stat { len: found.len(), mode: found.mode(), links: found.nlink() }
    }

    #[allow(clippy::useless_conversion, reason = "the field's width depends on the architecture")]
    pub fn stat(found: rustix::fs::Stat) -> Self {
        Self::Stat { len: found.st_size as u64, mode: found.st_mode, links: found.st_nlink.into() }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Data(data) | Self::Message { data, .. } => Some(&data.0),
            _ => None,
        }
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Refused(_))
    }
}

#[track_caller]
pub fn assert_agree<T: PartialEq + std::fmt::Debug>(what: impl std::fmt::Debug, got: &T, twin: &T) {
    assert!(got == twin, "{what:?} differs\n     got: {got:?}\nexpected: {twin:?}");
}
