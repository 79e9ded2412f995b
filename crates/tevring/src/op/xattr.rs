//! Extended attributes, by path or on an open file.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::Pool;
use super::env::{Env, made};
use super::op_impl::{Name, OpImpl, name_address, op_fields};
use super::operation::without_output;
use super::plan::{Common, Outcome, Plan, Progress};
use super::read::on_bytes_read;
use super::{Done, Facts, Operation, Source, SystemCall};
use crate::config::Feature::XattrOps;
use crate::resource::buffer::Room;
use crate::resource::descriptor::Descriptor;
use crate::sys::call::address;
use crate::sys::ring::Sqe;

pub(super) const GET_OF_PATH: Facts =
    Facts::new("GetXattr::path", IoringOp::Getxattr, "5.19", Pool).needing(XattrOps);
pub(super) const GET_OF_FILE: Facts =
    Facts::new("GetXattr::of", IoringOp::Fgetxattr, "5.19", Pool).needing(XattrOps);
pub(super) const SET_OF_PATH: Facts =
    Facts::new("SetXattr::path", IoringOp::Setxattr, "5.19", Pool)
        .needing(XattrOps)
        .changing_files();
pub(super) const SET_OF_FILE: Facts = Facts::new("SetXattr::of", IoringOp::Fsetxattr, "5.19", Pool)
    .needing(XattrOps)
    .changing_files();
pub(super) const LIST: Facts = Facts::without_opcode("ListXattr", Pool).refusing_direct();
pub(super) const REMOVE: Facts =
    Facts::without_opcode("RemoveXattr", Pool).refusing_direct().changing_files();

const FIRST_GUESS: usize = 256;
/// The kernel's limit on a value, and on a list of names.
const LARGEST: usize = 64 << 10;

/// The path, for the calls that take one in place of a descriptor.
struct Target(Option<Name>);

impl Target {
    fn path(path: &Path) -> (Common, Self) {
        (Common::new(None), Self(Some(Name::new(path))))
    }

    fn file(file: &Descriptor) -> (Common, Self) {
        (Common::on(file), Self(None))
    }

    fn pick<T>(&self, of_path: T, of_file: T) -> T {
        if self.0.is_some() { of_path } else { of_file }
    }

    /// The plan for the call that takes the target and then `rest`.
    fn plan(
        &self,
        env: &Env<'_>,
        facts: &Facts,
        common: &Common,
        number: libc::c_long,
        rest: [usize; 4],
    ) -> Plan {
        let path = match &self.0 {
            Some(path) => name_address!(path),
            None => 0,
        };
        let [name, value, len, flags] = rest;
        let request =
            Sqe { addr3: path as u64, op_flags: flags as u32, ..Sqe::of(name, len, value) };
        let arguments = [self.pick(path, common.raw()), name, value, len, flags];
        env.either(facts, common, request, SystemCall::new(number, arguments))
    }
}

/// Gives `buffer` some room, and returns its address and size.
fn room_in(buffer: &mut Vec<u8>) -> (usize, usize) {
    if buffer.capacity() == 0 {
        buffer.reserve_exact(FIRST_GUESS);
    }
    let (start, room) = buffer.room();
    (address(start), room.min(LARGEST))
}

/// A size that we asked for could change before we read. The largest possible one cannot.
///
/// # Safety
///
/// A success must be the count that the kernel wrote into `buffer`.
unsafe fn finish_or_grow(common: &mut Common, buffer: &mut Vec<u8>, outcome: Outcome) -> Progress {
    if outcome.result == Err(Errno::RANGE) && buffer.capacity() < LARGEST {
        *buffer = Vec::with_capacity(LARGEST);
        return Progress::Again;
    }
    // SAFETY: the caller vouches for the count.
    unsafe { on_bytes_read(common, std::slice::from_mut(buffer), outcome) }
}

/// Reads an attribute's whole value, whatever its size. A missing one gives `ENODATA`.
///
/// ```
/// use tevring::op::GetXattr;
///
/// let ctx = tevring::Context::new()?;
/// let _pending = ctx.submit(GetXattr::path("/", "user.no-such-thing"), |_, value| assert!(value.is_err()));
/// ctx.run()?;
/// # Ok::<(), tevring::Error>(())
/// ```
#[doc(alias("getxattr", "fgetxattr"))]
pub struct GetXattr {
    common: Common,
    target: Target,
    name: Name,
    value: Vec<u8>,
}

impl GetXattr {
    fn new((common, target): (Common, Target), name: &OsStr) -> Self {
        Self { common, target, name: Name::new(name), value: Vec::new() }
    }

    /// Reads `name` of the file at `path`.
    pub fn path(path: impl AsRef<Path>, name: impl AsRef<OsStr>) -> Self {
        Self::new(Target::path(path.as_ref()), name.as_ref())
    }

    /// Reads `name` of an open file.
    pub fn of(file: &Descriptor, name: impl AsRef<OsStr>) -> Self {
        Self::new(Target::file(file), name.as_ref())
    }

    /// Reads into `buffer` if the value fits, in place of a new one of 256 bytes.
    pub fn reusing(mut self, buffer: Vec<u8>) -> Self {
        self.value = buffer;
        self
    }
}

// SAFETY: the plans point only to the names and the buffer, which the operation owns.
unsafe impl OpImpl for GetXattr {
    op_fields!(|this| this.target.pick(&GET_OF_PATH, &GET_OF_FILE));

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (name, (value, room)) = (name_address!(self.name), room_in(&mut self.value));
        let number = self.target.pick(libc::SYS_getxattr, libc::SYS_fgetxattr);
        self.target.plan(env, self.facts(), &self.common, number, [name, value, room, 0])
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        // SAFETY: the buffer was not empty, so a success is the count that the kernel wrote.
        unsafe { finish_or_grow(&mut self.common, &mut self.value, outcome) }
    }
}

impl Operation for GetXattr {
    type Output = io::Result<Vec<u8>>;

    fn into_output(self) -> Self::Output {
        made(&self.common, Some(self.value))
    }
}

/// Sets an attribute to a value of up to 64 KiB. Its count is the value's length.
#[doc(alias("setxattr", "fsetxattr"))]
pub struct SetXattr<B> {
    common: Common,
    target: Target,
    name: Name,
    value: B,
    flags: i32,
}

impl<B: Source> SetXattr<B> {
    fn new((common, target): (Common, Target), name: &OsStr, value: B) -> Self {
        Self { common, target, name: Name::new(name), value, flags: 0 }
    }

    /// Sets `name` of the file at `path`.
    pub fn path(path: impl AsRef<Path>, name: impl AsRef<OsStr>, value: B) -> Self {
        Self::new(Target::path(path.as_ref()), name.as_ref(), value)
    }

    /// Sets `name` of an open file.
    pub fn of(file: &Descriptor, name: impl AsRef<OsStr>, value: B) -> Self {
        Self::new(Target::file(file), name.as_ref(), value)
    }

    /// Fails with `EEXIST` if the attribute is there already.
    pub fn create(mut self) -> Self {
        self.flags = libc::XATTR_CREATE;
        self
    }

    /// Fails with `ENODATA` if the attribute is not there yet.
    pub fn replace(mut self) -> Self {
        self.flags = libc::XATTR_REPLACE;
        self
    }
}

// SAFETY: the plans point only to the names and the value, which the operation owns.
unsafe impl<B: Source> OpImpl for SetXattr<B> {
    op_fields!(|this| this.target.pick(&SET_OF_PATH, &SET_OF_FILE));

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (name, value) = (name_address!(self.name), self.value.bytes());
        // One byte over the limit is refused like any more, and fits the request's field.
        let rest = [name, address(value), value.len().min(LARGEST + 1), self.flags as usize];
        let number = self.target.pick(libc::SYS_setxattr, libc::SYS_fsetxattr);
        self.target.plan(env, self.facts(), &self.common, number, rest)
    }
}

impl<B: Source> Operation for SetXattr<B> {
    type Output = Done<B>;

    fn into_output(self) -> Done<B> {
        (self.common.count().map(|_| self.value.bytes().len()), self.value)
    }
}

/// Lists the names of a file's attributes.
#[doc(alias("listxattr", "flistxattr"))]
pub struct ListXattr {
    common: Common,
    target: Target,
    names: Vec<u8>,
}

impl ListXattr {
    /// Lists those of the file at `path`.
    pub fn path(path: impl AsRef<Path>) -> Self {
        let (common, target) = Target::path(path.as_ref());
        Self { common, target, names: Vec::new() }
    }

    /// Lists those of an open file. A direct descriptor gives `EBADF`.
    pub fn of(file: &Descriptor) -> Self {
        let (common, target) = Target::file(file);
        Self { common, target, names: Vec::new() }
    }
}

// SAFETY: the plans point only to the path and the buffer, which the operation owns.
unsafe impl OpImpl for ListXattr {
    op_fields!(LIST);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (names, room) = room_in(&mut self.names);
        let number = self.target.pick(libc::SYS_listxattr, libc::SYS_flistxattr);
        self.target.plan(env, &LIST, &self.common, number, [names, room, 0, 0])
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        // SAFETY: the buffer was not empty, so a success is the count that the kernel wrote.
        unsafe { finish_or_grow(&mut self.common, &mut self.names, outcome) }
    }
}

impl Operation for ListXattr {
    type Output = io::Result<Vec<OsString>>;

    fn into_output(self) -> Self::Output {
        let names = self.names.split(|&byte| byte == 0).filter(|name| !name.is_empty());
        self.common.count().map(|_| names.map(|name| OsStr::from_bytes(name).to_owned()).collect())
    }
}

/// Removes an attribute. A missing one gives `ENODATA`.
#[doc(alias("removexattr", "fremovexattr"))]
pub struct RemoveXattr {
    common: Common,
    target: Target,
    name: Name,
}

impl RemoveXattr {
    /// Removes `name` from the file at `path`.
    pub fn path(path: impl AsRef<Path>, name: impl AsRef<OsStr>) -> Self {
        let (common, target) = Target::path(path.as_ref());
        Self { common, target, name: Name::new(name) }
    }

    /// Removes `name` from an open file. A direct descriptor gives `EBADF`.
    pub fn of(file: &Descriptor, name: impl AsRef<OsStr>) -> Self {
        let (common, target) = Target::file(file);
        Self { common, target, name: Name::new(name) }
    }
}

// SAFETY: the plans point only to the names, which the operation owns.
unsafe impl OpImpl for RemoveXattr {
    op_fields!(REMOVE);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let rest = [name_address!(self.name), 0, 0, 0];
        let number = self.target.pick(libc::SYS_removexattr, libc::SYS_fremovexattr);
        self.target.plan(env, &REMOVE, &self.common, number, rest)
    }
}

without_output!(RemoveXattr);
