//! Reading or writing a whole regular file in one trip to a worker thread.

use std::ffi::CStr;
use std::io::{self, Read, Write};
use std::os::fd::IntoRawFd;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, fcntl_setfl, openat, stat};
use rustix::io::Errno;

use super::Fallback::Pool;
use super::env::Env;
use super::op_impl::{Name, OpImpl, op_fields};
use super::plan::{Common, Function, Plan};
use super::{Facts, Operation};
use crate::sys::call::address;
use crate::sys::{SysResult, check};

const READ_FILE: Facts = Facts::without_opcode("ReadFile", Pool);
const WRITE_FILE: Facts = Facts::without_opcode("WriteFile", Pool).changing_files();

/// A trip cannot be cancelled, and for a larger file more of them cost little.
pub(crate) const LARGEST: usize = 4 << 20;

/// Its output is `None` for a file that needs the separate steps, which it has left as it was.
pub(crate) struct WholeFile {
    common: Common,
    path: Name,
    writes: bool,
    contents: Vec<u8>,
    /// The outcome is the file's own, rather than a reason to take the separate steps.
    was_tried: bool,
}

impl WholeFile {
    pub(crate) fn read(path: &Path) -> Self {
        let (common, path) = (Common::new(None), Name::new(path));
        Self { common, path, writes: false, contents: Vec::new(), was_tried: false }
    }

    pub(crate) fn write(path: &Path, contents: &[u8]) -> Self {
        Self { writes: true, contents: contents.to_vec(), ..Self::read(path) }
    }

    /// `None` if the open might wait for a peer or a lease, or the file is large.
    fn open(path: &CStr, writes: bool) -> Option<SysResult<std::fs::File>> {
        let suits = |status: rustix::fs::Stat| {
            FileType::from_raw_mode(status.st_mode).is_file()
                && (writes || status.st_size as usize <= LARGEST)
        };
        stat(path).map_or(true, suits).then_some(())?;
        let access =
            if writes { OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC } else { OFlags::RDONLY };
        match openat(CWD, path, access | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::from(0o666)) {
            Err(Errno::AGAIN | Errno::NXIO | Errno::INTR) => None,
            opened => {
                Some(opened.and_then(|fd| fcntl_setfl(&fd, OFlags::empty()).map(|()| fd.into())))
            }
        }
    }

    fn transfer(&mut self) -> SysResult<usize> {
        let opened = self.path.as_c_str().and_then(|path| Self::open(path, self.writes));
        self.was_tried = opened.is_some();
        let mut file = opened.unwrap_or(Err(Errno::CANCELED))?;
        let moved = match self.writes {
            true => file.write_all(&self.contents),
            false => file.read_to_end(&mut self.contents).map(drop),
        };
        moved.map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => Errno::NOMEM,
            _ => Errno::from_io_error(&error).unwrap_or(Errno::IO),
        })?;
        // SAFETY: the number is ours, and is not used again.
        let closed = check(unsafe { libc::close(file.into_raw_fd()) });
        if self.writes && closed != Err(Errno::INTR) { closed } else { Ok(0) }
    }
}

// SAFETY: the plan points to the operation itself, whose fields may go to another thread: it has
// no descriptor.
unsafe impl OpImpl for WholeFile {
    op_fields!(|this| if this.writes { &WRITE_FILE } else { &READ_FILE });

    fn plan(&mut self, _: &mut Env<'_>) -> Plan {
        // SAFETY: the engine leaves the operation alone until the outcome.
        let transfer =
            |this| unsafe { (*std::ptr::with_exposed_provenance_mut::<Self>(this)).transfer() };
        Plan::Function(Function(transfer, address(&raw mut *self)))
    }

    fn force_error(&mut self, errno: Errno) {
        // In a forked child, the worker may have been in the middle of growing it.
        std::mem::forget(std::mem::take(&mut self.contents));
        (self.common.result, self.was_tried) = (Err(errno), true);
    }
}

impl Operation for WholeFile {
    type Output = Option<io::Result<Vec<u8>>>;

    fn into_output(self) -> Self::Output {
        self.was_tried.then(|| self.common.count().map(|_| self.contents))
    }
}
