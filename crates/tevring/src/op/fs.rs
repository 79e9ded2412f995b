//! Operations on files and names that move no data through the program.

use std::io;
use std::path::Path;

use rustix::io::Errno;

use super::Fallback::Pool;
use super::describe::{
    Common, Describe, Lane, Name, Plan, Wait, described_by, name_address, without_output,
};
use super::env::Env;
use super::{Facts, Operation, SystemCall};
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::call::address;
use crate::sys::ring::Sqe;

pub(super) const FSYNC: Facts = Facts::new("Fsync", 3, "5.11", Pool);
pub(super) const FALLOCATE: Facts = Facts::new("Fallocate", 17, "5.11", Pool);
pub(super) const SPLICE: Facts = Facts::new("Splice", 30, "5.11", Pool);
pub(super) const RENAME: Facts = Facts::new("Rename", 35, "5.11", Pool).refusing_direct();
pub(super) const UNLINK: Facts = Facts::new("Unlink", 36, "5.11", Pool).refusing_direct();
pub(super) const MKDIR: Facts = Facts::new("Mkdir", 37, "5.15", Pool).refusing_direct();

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
unsafe impl Describe for Fsync {
    described_by!(FSYNC);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let call = SystemCall::new(
            if self.data_only { libc::SYS_fdatasync } else { libc::SYS_fsync },
            [self.common.raw()],
        );
        env.either(
            &FSYNC,
            &self.common,
            Sqe { op_flags: self.data_only.into(), ..Sqe::default() },
            call,
        )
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
unsafe impl Describe for Fallocate {
    described_by!(FALLOCATE);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let request =
            Sqe { off: self.offset, addr: self.len, len: self.mode as u32, ..Sqe::default() };
        let call = [self.common.raw(), self.mode as usize, self.offset as usize, self.len as usize];
        env.either(&FALLOCATE, &self.common, request, SystemCall::new(libc::SYS_fallocate, call))
    }
}

/// Moves bytes between a pipe and another descriptor, as `splice(2)` does. The count may be short.
///
/// It takes its turn among the writes to its target. It does not see bytes that an abandoned read
/// left on its source.
pub struct Splice {
    common: Common,
    from: Option<Descriptor>,
    len: u32,
    /// In the source, and in the target.
    offsets: [Option<u64>; 2],
    waited_for_source: bool,
}

impl Splice {
    /// Moves up to `len` bytes.
    pub fn new(from: &Descriptor, to: &Descriptor, len: u32) -> Self {
        Self {
            common: Common::on(to),
            from: Some(from.clone()),
            len,
            offsets: [None; 2],
            waited_for_source: false,
        }
    }

    /// Reads the source at `offset`, leaving its position alone.
    pub fn from_offset(mut self, offset: u64) -> Self {
        self.offsets[0] = Some(offset);
        self
    }

    /// Writes the target at `offset`, leaving its position alone.
    pub fn to_offset(mut self, offset: u64) -> Self {
        self.offsets[1] = Some(offset);
        self
    }
}

// SAFETY: the plans point only to the offsets, which are in the operation.
unsafe impl Describe for Splice {
    described_by!(SPLICE);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        const SOURCE_IS_A_SLOT: u32 = 1 << 31;
        if self.offsets.iter().flatten().any(|&offset| offset > i64::MAX as u64) {
            return Plan::Fail(Errno::INVAL);
        }
        let Some(from) = &self.from else { return Plan::Fail(Errno::BADF) };
        // No thread may sleep on a peer: there are only a few.
        for fd in self
            .common
            .fd
            .iter()
            .chain([from])
            .filter(|fd| !matches!(fd.0.kind(), Kind::File | Kind::Pipe))
        {
            fd.0.make_nonblocking();
        }
        let (source, flags) = (from.0.raw(), libc::SPLICE_F_NONBLOCK);
        let (file_index, op_flags) = from
            .0
            .notes()
            .slot
            .get()
            .map_or((source as u32, flags), |slot| (slot, flags | SOURCE_IS_A_SLOT));
        let [addr, off] = self.offsets.map(|offset| offset.unwrap_or(u64::MAX));
        let request = Sqe { addr, off, len: self.len, op_flags, file_index, ..Sqe::default() };
        let [from, to] = self
            .offsets
            .each_mut()
            .map(|offset| offset.as_mut().map_or(0, |offset| address(&raw mut *offset)));
        let call =
            [source as usize, from, self.common.raw(), to, self.len as usize, flags as usize];
        env.either(&SPLICE, &self.common, request, SystemCall::new(libc::SYS_splice, call))
    }

    fn lane(&self) -> Lane {
        if self.offsets[1].is_some() { Lane::Free } else { Lane::Output }
    }

    fn second(&self) -> Option<&Descriptor> {
        self.from.as_ref()
    }

    fn release_descriptors(&mut self) {
        (self.common.fd, self.from) = (None, None);
    }

    /// `EAGAIN` does not say which end, so we wait for each in turn.
    fn blocked_on(&mut self) -> Option<Wait> {
        self.waited_for_source = !self.waited_for_source;
        Some(if self.waited_for_source {
            Wait { on_second: true, ..Wait::READ }
        } else {
            Wait::WRITE
        })
    }
}

impl Operation for Splice {
    type Output = io::Result<usize>;

    fn into_output(self) -> Self::Output {
        self.common.count()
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
unsafe impl Describe for Rename {
    described_by!(RENAME);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (folder, from, to) =
            (self.common.raw(), name_address!(self.from), name_address!(self.to));
        let request = Sqe {
            addr: from as u64,
            off: to as u64,
            len: folder as u32,
            op_flags: self.flags,
            ..Sqe::default()
        };
        let call =
            SystemCall::new(libc::SYS_renameat2, [folder, from, folder, to, self.flags as usize]);
        env.either(&RENAME, &self.common, request, call)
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
unsafe impl Describe for Unlink {
    described_by!(UNLINK);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let path = name_address!(self.path);
        let call =
            SystemCall::new(libc::SYS_unlinkat, [self.common.raw(), path, self.flags as usize]);
        env.either(
            &UNLINK,
            &self.common,
            Sqe { addr: path as u64, op_flags: self.flags, ..Sqe::default() },
            call,
        )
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
unsafe impl Describe for Mkdir {
    described_by!(MKDIR);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let path = name_address!(self.path);
        let call =
            SystemCall::new(libc::SYS_mkdirat, [self.common.raw(), path, self.mode as usize]);
        env.either(
            &MKDIR,
            &self.common,
            Sqe { addr: path as u64, len: self.mode, ..Sqe::default() },
            call,
        )
    }
}
