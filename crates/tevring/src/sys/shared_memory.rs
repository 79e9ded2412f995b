//! A structure that lives in a file, where other processes can read it.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::ptr::{self, NonNull};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use rustix::process::{
    DumpableBehavior, dumpable_behavior, parent_process_death_signal, set_dumpable_behavior,
    set_parent_process_death_signal,
};
use rustix::thread::set_capabilities;

use super::fork::Process;
use super::identity::capabilities;
use super::{SysResult, check};

/// # Safety
///
/// Any bytes must be a valid value, even while another process changes them.
pub(crate) unsafe trait AnyBytes {}

/// Starts as zeros. A forked child has none of it, and must not look.
pub(crate) struct Mapped<T: AnyBytes> {
    start: NonNull<T>,
    process: Process,
}

fn whole_file(kind: i32) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 }
}

impl<T: AnyBytes> Mapped<T> {
    const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

    pub(crate) fn anonymous() -> SysResult<Self> {
        // SAFETY: the kernel chooses the place.
        Self::adopt(unsafe {
            mmap_anonymous(ptr::null_mut(), size_of::<T>(), Self::ACCESS, MapFlags::PRIVATE)
        }?)
    }

    /// Maps a new file, which [is locked](is_mapped) until the mapping goes, with no descriptor open.
    pub(crate) fn in_file(file: File) -> SysResult<Self> {
        // SAFETY: the kernel only reads the lock's description.
        check(unsafe {
            libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &whole_file(libc::F_WRLCK))
        })?;
        // A write to a hole would raise SIGBUS once the disk is full, and so would SIGXFSZ kill here.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        if limit.is_some_and(|limit| limit < size_of::<T>() as u64) {
            return Err(rustix::io::Errno::FBIG);
        }
        rustix::io::retry_on_intr(|| {
            fallocate(&file, FallocateFlags::empty(), 0, size_of::<T>() as u64)
        })?;
        // SAFETY: as above.
        Self::adopt(unsafe {
            mmap(ptr::null_mut(), size_of::<T>(), Self::ACCESS, MapFlags::SHARED, &file, 0)
        }?)
    }

    fn adopt(start: *mut std::ffi::c_void) -> SysResult<Self> {
        let start = NonNull::new(start.cast()).ok_or(rustix::io::Errno::NOMEM)?;
        let mapped = Self { start, process: Process::current() };
        // SAFETY: it is our mapping, and every use of it asks `is_ours` after a fork.
        unsafe { madvise(start.as_ptr().cast(), size_of::<T>(), Advice::LinuxDontFork) }?;
        Ok(mapped)
    }

    /// False in a forked child.
    #[inline(always)]
    pub(crate) fn is_ours(&self) -> bool {
        self.process.is_current()
    }
}

impl<T: AnyBytes> Deref for Mapped<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        debug_assert!(self.is_ours());
        // SAFETY: it is mapped for as long as this lives, and any bytes will do.
        unsafe { self.start.as_ref() }
    }
}

impl<T: AnyBytes> Drop for Mapped<T> {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: nothing borrows it any more.
            let _ = unsafe { munmap(self.start.as_ptr().cast(), size_of::<T>()) };
        }
    }
}

/// Whether a process still has the file [mapped](Mapped::in_file). Unlike its id, this is never reused.
pub(crate) fn is_mapped(file: &File) -> io::Result<bool> {
    let mut lock = whole_file(libc::F_RDLCK);
    // SAFETY: the kernel only fills the description in.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &raw mut lock) })?;
    Ok(i32::from(lock.l_type) != libc::F_UNLCK)
}

/// Copies the start of a file. It is not mapped, since its owner could cut it short.
pub(crate) fn read_copy<T: AnyBytes>(file: &File) -> io::Result<Box<T>> {
    let mut copy = Box::<T>::new_uninit();
    // SAFETY: the box has that many bytes, which are set before they are read, and any will do.
    unsafe {
        copy.as_mut_ptr().write_bytes(0, 1);
        file.read_exact_at(
            std::slice::from_raw_parts_mut(copy.as_mut_ptr().cast(), size_of::<T>()),
            0,
        )?;
        Ok(copy.assume_init())
    }
}

/// The user that the process belongs to, whichever one it is acting as: its saved user id.
pub(crate) fn owner() -> u32 {
    let [mut real, mut effective, mut saved] = [u32::MAX; 3];
    // SAFETY: the call only fills the three in.
    unsafe { libc::getresuid(&mut real, &mut effective, &mut saved) };
    saved
}

/// Has this thread use files as `user` during `work`, if it may.
pub(crate) fn as_file_user<T>(user: u32, work: impl FnOnce() -> T) -> T {
    // SAFETY: the call takes a number, changes only this thread, and gives the one from before.
    let switch = |user: u32| unsafe { libc::setfsuid(user) as u32 };
    // A sandbox may kill for that call, so it is made only where it is needed.
    if rustix::process::geteuid().as_raw() == user {
        return work();
    }
    // The kernel resets these three at a change of user.
    let (held, dumpable) = (capabilities(), dumpable_behavior());
    let death_signal = parent_process_death_signal();
    let before = switch(user);
    let outcome = work();
    switch(before);
    if let Ok(held) = held
        && capabilities() != Ok(held)
    {
        let _ = set_capabilities(None, held);
    }
    if dumpable == Ok(DumpableBehavior::Dumpable) {
        let _ = set_dumpable_behavior(DumpableBehavior::Dumpable);
    }
    if let Ok(signal @ Some(_)) = death_signal {
        let _ = set_parent_process_death_signal(signal);
    }
    outcome
}

/// Whether this process made the pair of sockets. rustix cannot say that the maker is out of sight.
pub(crate) fn is_own_pair(socket: BorrowedFd<'_>) -> bool {
    let mut maker = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (place, mut size) = ((&raw mut maker).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the kernel fills in at most `size` bytes.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size)
    };
    maker.pid as u32 == std::process::id()
}

/// Runs `work`, and leaves `errno` as a C program's handler had it.
#[inline(always)]
pub(crate) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the place is this thread's own, and lasts as long as it does.
    unsafe {
        let (place, errno) = (libc::__errno_location(), *libc::__errno_location());
        let outcome = work();
        *place = errno;
        outcome
    }
}
