//! Operations on files and names that move no data through the program.

use std::path::Path;

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::Pool;
use super::env::Env;
use super::op_impl::{Name, OpImpl, name_address, op_fields};
use super::operation::without_output;
use super::plan::{Common, Outcome, Plan, Progress};
use super::{Facts, SystemCall};
use crate::resource::descriptor::Descriptor;
use crate::sys::ring::Sqe;

pub(super) const FSYNC: Facts = Facts::new("Fsync", IoringOp::Fsync, "5.11", Pool);
pub(super) const FALLOCATE: Facts =
    Facts::new("Fallocate", IoringOp::Fallocate, "5.11", Pool).changing_files();
pub(super) const RENAME: Facts =
    Facts::new("Rename", IoringOp::Renameat, "5.11", Pool).refusing_direct().changing_files();
pub(super) const UNLINK: Facts =
    Facts::new("Unlink", IoringOp::Unlinkat, "5.11", Pool).refusing_direct().changing_files();
pub(super) const MKDIR: Facts =
    Facts::new("Mkdir", IoringOp::Mkdirat, "5.15", Pool).refusing_direct().changing_files();

macro_rules! relative_to {
    ($($operation:ty),*) => {$(
        impl $operation {
            /// Starts relative paths at `folder`, which must not be a direct descriptor.
            pub fn relative_to(mut self, folder: &Descriptor) -> Self {
                self.common = Common::on(folder);
                self
            }
        }
    )*};
}
pub(super) use relative_to;

relative_to!(Rename, Unlink, Mkdir);
without_output!(Fsync, Fallocate, Rename, Unlink, Mkdir);

/// Flushes a file to its disk, as `fsync(2)` does. It covers the writes that have completed.
pub struct Fsync {
    common: Common,
    data_only: bool,
}

impl Fsync {
    /// Flushes `file`.
    pub fn new(file: &Descriptor) -> Self {
        Self { common: Common::on(file), data_only: false }
    }

    /// Leaves out metadata that reading the data back does not need, as `fdatasync(2)` does.
    pub fn data_only(mut self) -> Self {
        self.data_only = true;
        self
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for Fsync {
    op_fields!(FSYNC);

    /// With a kept error, it fails although its call succeeds.
    fn expected_result(&self) -> Option<usize> {
        self.common.fd.as_ref()?.0.unread.is_empty().then_some(0)
    }

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let number = if self.data_only { libc::SYS_fdatasync } else { libc::SYS_fsync };
        let request = Sqe::default().with_op_flags(self.data_only.into());
        env.either(&FSYNC, &self.common, request, SystemCall::new(number, [self.common.raw()]))
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        let file = self.common.fd.as_ref().filter(|_| outcome.result.is_ok());
        let earlier = file.and_then(|file| file.0.unread.take_error());
        self.common.result = earlier.map_or(outcome.result, Err);
        Progress::Done
    }

    /// The kernel reports a failure to write back only once, and the next flush must not hide it.
    fn put_back(&mut self) {
        if let Some((file, errno @ (Errno::IO | Errno::NOSPC | Errno::DQUOT))) =
            self.common.unreported_error()
        {
            file.0.unread.put_back_error(errno);
        }
    }
}

/// Allocates or frees a range of a file, as `fallocate(2)` does.
pub struct Fallocate {
    common: Common,
    offset: u64,
    len: u64,
    mode: i32,
}

impl Fallocate {
    /// Allocates `len` bytes at `offset`.
    pub fn new(file: &Descriptor, offset: u64, len: u64) -> Self {
        Self { common: Common::on(file), offset, len, mode: 0 }
    }

    /// Sets `FALLOC_FL_*` flags.
    pub fn mode(mut self, mode: i32) -> Self {
        self.mode = mode;
        self
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for Fallocate {
    op_fields!(FALLOCATE);

    fn expected_result(&self) -> Option<usize> {
        Some(0)
    }

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (mode, offset, len) = (self.mode as usize, self.offset as usize, self.len as usize);
        let call = SystemCall::new(libc::SYS_fallocate, [self.common.raw(), mode, offset, len]);
        env.either(&FALLOCATE, &self.common, Sqe::of(len, mode, offset), call)
    }
}

/// Renames a file, as `renameat2(2)` does.
pub struct Rename {
    common: Common,
    from: Name,
    to: Name,
    flags: u32,
}

impl Rename {
    /// Renames `from` to `to`, replacing what is there.
    pub fn new(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Self {
        Self {
            common: Common::new(None),
            from: Name::new(from.as_ref()),
            to: Name::new(to.as_ref()),
            flags: 0,
        }
    }

    /// Sets `RENAME_*` flags.
    pub fn flags(mut self, flags: u32) -> Self {
        self.flags = flags;
        self
    }
}

// SAFETY: the plans point only to the paths, which the operation owns.
unsafe impl OpImpl for Rename {
    op_fields!(RENAME);

    fn expected_result(&self) -> Option<usize> {
        Some(0)
    }

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (from, to) = (name_address!(self.from), name_address!(self.to));
        let (folder, flags) = (self.common.raw(), self.flags);
        let call = SystemCall::new(libc::SYS_renameat2, [folder, from, folder, to, flags as usize]);
        env.either(&RENAME, &self.common, Sqe::of(from, folder, to).with_op_flags(flags), call)
    }
}

/// Removes a name, as `unlinkat(2)` does.
pub struct Unlink {
    common: Common,
    path: Name,
    flags: u32,
}

impl Unlink {
    /// Removes the file at `path`.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self { common: Common::new(None), path: Name::new(path.as_ref()), flags: 0 }
    }

    /// Removes an empty directory instead.
    #[doc(alias = "rmdir")]
    pub fn directory(mut self) -> Self {
        self.flags = libc::AT_REMOVEDIR as u32;
        self
    }
}

// SAFETY: the plans point only to the path, which the operation owns.
unsafe impl OpImpl for Unlink {
    op_fields!(UNLINK);

    fn expected_result(&self) -> Option<usize> {
        Some(0)
    }

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (path, flags) = (name_address!(self.path), self.flags);
        let call = SystemCall::new(libc::SYS_unlinkat, [self.common.raw(), path, flags as usize]);
        env.either(&UNLINK, &self.common, Sqe::of(path, 0, 0).with_op_flags(flags), call)
    }
}

/// Makes a directory, as `mkdirat(2)` does.
pub struct Mkdir {
    common: Common,
    path: Name,
    mode: u32,
}

impl Mkdir {
    /// Makes `path` with these permissions, less the umask.
    pub fn new(path: impl AsRef<Path>, mode: u32) -> Self {
        Self { common: Common::new(None), path: Name::new(path.as_ref()), mode }
    }
}

// SAFETY: the plans point only to the path, which the operation owns.
unsafe impl OpImpl for Mkdir {
    op_fields!(MKDIR);

    fn expected_result(&self) -> Option<usize> {
        Some(0)
    }

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (path, mode) = (name_address!(self.path), self.mode as usize);
        let call = SystemCall::new(libc::SYS_mkdirat, [self.common.raw(), path, mode]);
        env.either(&MKDIR, &self.common, Sqe::of(path, mode, 0), call)
    }
}
