//! Noticing a fork without a system call, and keeping our descriptors out of the child.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::SysResult;

/// Tells a process from its ancestors: a child's is always greater.
pub type Generation = u32;

static NOT_SET_UP: AtomicU32 = AtomicU32::new(0);
/// Holds the generation, and reads zero in a new child.
static WORD: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::from_ref(&NOT_SET_UP).cast_mut());
static LATEST: AtomicU32 = AtomicU32::new(0);
/// The generation of the process that last began a `fork`.
static FORKED_FROM: AtomicU32 = AtomicU32::new(0);

#[inline]
fn word() -> &'static AtomicU32 {
    // SAFETY: WORD points to a static, or to a page that is never unmapped.
    unsafe { &*WORD.load(Ordering::Acquire) }
}

/// This process's generation. After the first call it is safe in a signal handler.
#[inline]
pub fn generation() -> Generation {
    match word().load(Ordering::Relaxed) {
        0 => begin_generation(),
        current => current,
    }
}

#[cold]
fn begin_generation() -> Generation {
    if ptr::eq(word(), &NOT_SET_UP) {
        set_up();
    }
    let next = LATEST.fetch_add(1, Ordering::Relaxed) + 1;
    match word().compare_exchange(0, next, Ordering::Relaxed, Ordering::Relaxed) {
        Ok(_) => next,
        Err(winner) => winner,
    }
}

/// The kernel wipes the page even on a raw `clone`; the handlers cover kernels that cannot.
fn set_up() {
    static WITHOUT_PAGE: AtomicU32 = AtomicU32::new(0);
    let size = size_of::<AtomicU32>();
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new anonymous mapping overlaps nothing, and the advice applies to it alone.
    let page = unsafe {
        mm::mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE).inspect(|&page| {
            let _ = mm::madvise(page, size, Advice::LinuxWipeOnFork);
        })
    };
    let new = page.map_or(ptr::from_ref(&WITHOUT_PAGE).cast_mut(), |page| page.cast());
    let unset = ptr::from_ref(&NOT_SET_UP).cast_mut();
    if WORD.compare_exchange(unset, new, Ordering::AcqRel, Ordering::Acquire).is_ok() {
        // SAFETY: the handlers are functions of this library, which libc forgets on unloading it.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    } else if let Ok(page) = page {
        // SAFETY: another thread won, so nothing refers to this page.
        let _ = unsafe { mm::munmap(page, size) };
    }
}

/// The descriptors that a child must close before it can reuse their numbers.
pub(crate) struct PrivateFds(Vec<(Generation, RawFd)>);

static PRIVATE_FDS: Mutex<PrivateFds> = Mutex::new(PrivateFds(Vec::new()));

thread_local! {
    // ManuallyDrop spares the thread a destructor, so that it can still fork while exiting.
    static HELD_OVER_FORK: Cell<Option<std::mem::ManuallyDrop<ForkGuard>>> = const { Cell::new(None) };
}

pub(crate) type ForkGuard = MutexGuard<'static, PrivateFds>;

/// Holds off `fork`, so that no child inherits process-wide state half changed.
pub(crate) fn exclude_forks() -> ForkGuard {
    generation();
    PRIVATE_FDS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take_held_guard() -> Option<ForkGuard> {
    HELD_OVER_FORK.take().map(std::mem::ManuallyDrop::into_inner)
}

extern "C" fn before_fork() {
    let mut guard = exclude_forks();
    // What came through a raw clone may have been closed and reused since.
    guard.0.retain(|&(owner, _)| owner == generation());
    FORKED_FROM.store(generation(), Ordering::Relaxed);
    HELD_OVER_FORK.set(Some(std::mem::ManuallyDrop::new(guard)));
}

extern "C" fn in_parent() {
    take_held_guard();
}

extern "C" fn in_child() {
    // A signal may have come already, and been counted in the generation that it began.
    let parent = FORKED_FROM.load(Ordering::Relaxed);
    let _ = word().compare_exchange(parent, 0, Ordering::Relaxed, Ordering::Relaxed);
    if let Some(mut guard) = take_held_guard() {
        for (_, fd) in guard.0.drain(..) {
            // SAFETY: the number was ours at the fork, and its owner will not close it here.
            unsafe { rustix::io::close(fd) };
        }
    }
}

/// Moves `fd` out of the way of a daemon that has closed 0 to 2 and will `dup2` over them.
pub(crate) fn above_stdio(fd: OwnedFd) -> SysResult<OwnedFd> {
    if fd.as_raw_fd() > libc::STDERR_FILENO {
        return Ok(fd);
    }
    rustix::io::fcntl_dupfd_cloexec(&fd, libc::STDERR_FILENO + 1)
}

/// An internal descriptor: above 2, close-on-exec, and closed in a forked child at birth.
///
/// Its holder checks [`PrivateFd::is_ours`], or the generation, before using it.
#[derive(Debug)]
pub(crate) struct PrivateFd {
    fd: RawFd,
    generation: Generation,
}

impl PrivateFd {
    /// Takes over `fd`, which must be close-on-exec already.
    pub(crate) fn new(fd: OwnedFd) -> SysResult<Self> {
        let private = Self { fd: above_stdio(fd)?.into_raw_fd(), generation: generation() };
        exclude_forks().0.push((private.generation, private.fd));
        Ok(private)
    }

    #[inline]
    pub(crate) fn is_ours(&self) -> bool {
        self.generation == generation()
    }
}

impl AsFd for PrivateFd {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: open until dropped, in the process that made it; holders check for that.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl AsRawFd for PrivateFd {
    #[inline]
    fn as_raw_fd(&self) -> RawFd {
        self.fd
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if !self.is_ours() {
            return;
        }
        let mut guard = exclude_forks();
        if let Some(at) = guard.0.iter().rposition(|&entry| entry == (self.generation, self.fd)) {
            guard.0.swap_remove(at);
        }
        drop(guard);
        // SAFETY: we own the number, and nothing uses it after this.
        unsafe { rustix::io::close(self.fd) };
    }
}

/// Process-wide state that a forked child finds whole and unlocked.
pub struct ForkSafe<T>(Mutex<T>);

impl<T> ForkSafe<T> {
    /// Wraps `value`.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Locks it. `work` must not use another of these, an engine or a signal reader's drop.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _no_forks = exclude_forks();
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
