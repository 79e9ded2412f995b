//! A file's metadata.

use std::io;
use std::path::Path;

use rustix::fs::StatxFlags;
use rustix::io_uring::IoringOp;

use super::Fallback::Pool;
use super::env::{Env, made};
use super::fs::relative_to;
use super::metadata::Metadata;
use super::op_impl::{Name, OpImpl, name_address, op_fields};
use super::plan::{Common, Plan};
use super::{Facts, Operation, SystemCall};
use crate::resource::descriptor::Descriptor;
use crate::sys::call::address;
use crate::sys::ring::Sqe;

pub(super) const STATX: Facts =
    Facts::new("Statx", IoringOp::Statx, "5.11", Pool).refusing_direct();

/// Gets a file's [`Metadata`], as `statx(2)` does.
///
/// ```
/// let ctx = tevring::Context::new()?;
/// let _pending = ctx.submit(tevring::op::Statx::path("/"), |_, root| assert!(root.unwrap().is_dir()));
/// ctx.run()?;
/// # Ok::<(), tevring::Error>(())
/// ```
pub struct Statx {
    common: Common,
    path: Name,
    flags: i32,
    metadata: Metadata,
}

impl Statx {
    /// Examines the file at `path`.
    pub fn path(path: impl AsRef<Path>) -> Self {
        // SAFETY: the record is all integers, for which zero is valid.
        let metadata = Metadata(unsafe { std::mem::zeroed() });
        Self { common: Common::new(None), path: Name::new(path.as_ref()), flags: 0, metadata }
    }

    /// Examines an open file. A direct descriptor gives `EBADF`.
    pub fn of(file: &Descriptor) -> Self {
        Self { common: Common::on(file), flags: libc::AT_EMPTY_PATH, ..Self::path("") }
    }

    /// Examines a symbolic link itself.
    pub fn no_follow(mut self) -> Self {
        self.flags |= libc::AT_SYMLINK_NOFOLLOW;
        self
    }
}

relative_to!(Statx);

// SAFETY: the plans point only to the record and the path, which the operation owns.
unsafe impl OpImpl for Statx {
    op_fields!(STATX);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (path, wanted) =
            (name_address!(self.path), StatxFlags::BASIC_STATS | StatxFlags::BTIME);
        let open_file = self.common.fd.as_ref().filter(|_| self.flags & libc::AT_EMPTY_PATH != 0);
        if let Some(metadata) = open_file.and_then(Metadata::of_local) {
            self.metadata = metadata;
            return Plan::Succeed(0);
        }
        plan_statx(env, &self.common, path, self.flags, wanted, &mut self.metadata.0)
    }
}

/// `record` and the C string at `path` must stay in place until the plan's outcome.
pub(super) fn plan_statx(
    env: &Env<'_>,
    common: &Common,
    path: usize,
    flags: i32,
    wanted: StatxFlags,
    record: &mut rustix::fs::Statx,
) -> Plan {
    let (record, mask) = (address(&raw mut *record), wanted.bits());
    let request = Sqe::of(path, mask as usize, record).with_op_flags(flags as u32);
    let call = [common.raw(), path, flags as usize, mask as usize, record];
    env.either(&STATX, common, request, SystemCall::new(libc::SYS_statx, call))
}

impl Operation for Statx {
    type Output = io::Result<Metadata>;

    fn into_output(self) -> Self::Output {
        made(&self.common, Some(self.metadata))
    }
}
