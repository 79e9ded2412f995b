//! A way to keep a thread waiting on a file, as a slow disk would.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use crate::process::skip;

/// While this lives, a blocking `open` of its file waits, for up to 45 s.
pub struct Lease(File);

impl Lease {
    /// Makes an empty file at `path` and takes a lease on it, or skips the trial.
    pub fn on_new_file(path: &Path) -> Self {
        let lease = Self(File::create_new(path).expect("the file should be new"));
        // SAFETY: neither call points to any memory. With no owner, a break raises no signal.
        let taken = unsafe {
            libc::fcntl(lease.0.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) == 0
                && libc::fcntl(lease.0.as_raw_fd(), libc::F_SETOWN, 0) == 0
        };
        if !taken {
            skip(format_args!("no leases here: {}", std::io::Error::last_os_error()));
        }
        lease
    }
}
