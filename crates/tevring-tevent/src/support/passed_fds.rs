//! The duplicates that keep passed descriptors open until they have been sent.
//!
//! Closing any descriptor of a file releases all of the process's `F_SETLK` locks on it. So the
//! duplicate of a locked file is put aside, and closed once the locks are gone.

use std::cell::RefCell;
use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, mem};

use tevring::engine::{Generation, generation};

use super::process::{Outcome, errno_in};

/// How many threads have deferred a close, so that a wait need not look for its own.
static THREADS_WITH_DEFERRED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Another thread could close one just as this thread takes the lock again.
    static DEFERRED: RefCell<Vec<DeferredFd>> = const { RefCell::new(Vec::new()) };
}

/// A duplicate that has been put aside. Only [`DeferredFd::into_fd`] leads to its close.
struct DeferredFd {
    number: RawFd,
    generation: Generation,
}

impl DeferredFd {
    /// A forked child may have reused the number.
    fn is_ours(&self) -> bool {
        self.generation == generation()
    }

    fn into_fd(self) -> Option<OwnedFd> {
        // SAFETY: it came from an `OwnedFd` of this process.
        self.is_ours().then(|| unsafe { OwnedFd::from_raw_fd(self.number) })
    }
}

/// `None` if the thread is ending.
fn with_deferred<T>(work: impl FnOnce(&mut Vec<DeferredFd>) -> T) -> Option<T> {
    let counted = |list: &RefCell<Vec<DeferredFd>>| {
        let list = &mut *list.borrow_mut();
        let (had_none, answer) = (list.is_empty(), work(list));
        match (had_none, list.is_empty()) {
            (true, false) => _ = THREADS_WITH_DEFERRED.fetch_add(1, Ordering::Relaxed),
            (false, true) => _ = THREADS_WITH_DEFERRED.fetch_sub(1, Ordering::Relaxed),
            _ => {}
        }
        answer
    };
    DEFERRED.try_with(counted).ok()
}

/// Closes this thread's deferred descriptors whose locks are gone.
#[inline(always)]
pub(crate) fn close_unlocked_fds() {
    // Out of line, or every wait would pay to find the thread-local.
    #[cold]
    #[inline(never)]
    fn sweep() {
        let is_spent = |fd: &mut DeferredFd| !fd.is_ours() || !is_locked_by_us(fd.number);
        with_deferred(|list| list.extract_if(.., is_spent).for_each(|fd| drop(fd.into_fd())));
    }
    if THREADS_WITH_DEFERRED.load(Ordering::Relaxed) > 0 {
        sweep();
    }
}

/// The descriptors of one message.
pub(crate) struct Duplicates(Vec<OwnedFd>);

impl Duplicates {
    pub(crate) fn of(numbers: &[RawFd]) -> Outcome<Self> {
        let mut copies = Self(Vec::new());
        for &number in numbers {
            copies.0.push(reuse_deferred(number).map_or_else(|| duplicate(number), Ok)?);
        }
        // A copy can have a number only if the program did not.
        if copies.0.iter().any(|copy| numbers.contains(&copy.as_raw_fd())) {
            return Err(libc::EBADF);
        }
        Ok(copies)
    }

    pub(crate) fn numbers(&self) -> Vec<RawFd> {
        self.0.iter().map(AsRawFd::as_raw_fd).collect()
    }
}

impl Drop for Duplicates {
    fn drop(&mut self) {
        for copy in self.0.drain(..).filter(|copy| is_locked_by_us(copy.as_raw_fd())) {
            let deferred = DeferredFd { number: copy.into_raw_fd(), generation: generation() };
            with_deferred(|list| list.push(deferred));
        }
    }
}

fn duplicate(number: RawFd) -> Outcome<OwnedFd> {
    // SAFETY: the call touches no memory, and a success is a descriptor that nothing else owns.
    unsafe {
        match libc::fcntl(number, libc::F_DUPFD_CLOEXEC, libc::STDERR_FILENO + 1) {
            ..0 => Err(errno_in(io::Error::last_os_error())),
            copy => Ok(OwnedFd::from_raw_fd(copy)),
        }
    }
}

/// Without this, each send of a file that stays locked would cost a descriptor.
fn reuse_deferred(number: RawFd) -> Option<OwnedFd> {
    let fits = |deferred: &DeferredFd| deferred.is_ours() && is_duplicate(deferred.number, number);
    with_deferred(|list| list.iter().position(fits).map(|at| list.swap_remove(at)))??.into_fd()
}

fn is_duplicate(first: RawFd, second: RawFd) -> bool {
    /// From Linux 6.10.
    const F_DUPFD_QUERY: c_int = 1027;
    const KCMP_FILE: usize = 0;
    let (process, first_index, second_index) =
        (std::process::id(), first as usize, second as usize);
    // SAFETY: neither call touches memory.
    unsafe {
        match libc::fcntl(first, F_DUPFD_QUERY, second) {
            ..0 => {
                libc::syscall(
                    libc::SYS_kcmp,
                    process,
                    process,
                    KCMP_FILE,
                    first_index,
                    second_index,
                ) == 0
            }
            answer => answer == 1,
        }
    }
}

/// Whether this process has an `F_SETLK` lock on the file, through any descriptor.
fn is_locked_by_us(number: RawFd) -> bool {
    // SAFETY: all zeroes is a range that covers the file, and the call writes only to it.
    let (asked, lock) = unsafe {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as _, ..mem::zeroed() };
        // Unlike `F_GETLK`, this reports our own locks too.
        (libc::fcntl(number, libc::F_OFD_GETLK, &raw mut lock), lock)
    };
    asked == 0
        && c_int::from(lock.l_type) != libc::F_UNLCK
        && (lock.l_pid as u32 == std::process::id() || is_lock_listed(number) == Some(true))
}

/// Another's lock can hide ours. `/proc` lists each under the descriptor through which we took it.
fn is_lock_listed(number: RawFd) -> Option<bool> {
    let inode = format!(":{}", fs::metadata(format!("/proc/self/fd/{number}")).ok()?.ino());
    let is_on_file =
        |line: &str| line.contains(" POSIX ") && line.split(' ').any(|word| word.ends_with(&inode));
    let lists_it =
        |path: PathBuf| fs::read_to_string(path).is_ok_and(|text| text.lines().any(is_on_file));
    let likeliest = PathBuf::from(format!("/proc/self/fdinfo/{number}"));
    Some(
        lists_it(likeliest)
            || fs::read_dir("/proc/self/fdinfo").ok()?.flatten().any(|fd| lists_it(fd.path())),
    )
}
