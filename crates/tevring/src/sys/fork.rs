//! Noticing a fork without a system call, and keeping our descriptors out of the child.

use std::cell::Cell;
use std::mem::ManuallyDrop;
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

/// The process that something belongs to. The default is none.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct Process(Generation);

impl Default for Process {
    #[inline(always)]
    fn default() -> Self {
        Self(Generation::MAX)
    }
}

impl Process {
    pub(crate) fn current() -> Self {
        Self(generation())
    }

    /// It never makes a system call, as finding the generation for the first time does.
    #[inline(always)]
    pub(crate) fn is_current(self) -> bool {
        self.0 == word().load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self == Self::default()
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

/// What the fork handlers see to.
pub(crate) struct Registry {
    /// The descriptors that a child must close before it can reuse their numbers.
    fds: Vec<(Generation, RawFd)>,
    /// Every [`ForkLock`]'s mutex. They are reused but never freed, so a guard can be `'static`.
    locks: Vec<&'static PaddedMutex>,
    spare_locks: Vec<&'static PaddedMutex>,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { fds: Vec::new(), locks: Vec::new(), spare_locks: Vec::new() });

type Guards = (MutexGuard<'static, Registry>, Vec<MutexGuard<'static, ()>>);

thread_local! {
    // ManuallyDrop spares the thread a destructor, so that it can still fork while exiting.
    static HELD_OVER_FORK: Cell<Option<ManuallyDrop<Guards>>> = const { Cell::new(None) };
}

/// Holds off `fork`, so that no child inherits process-wide state half changed.
pub(crate) fn exclude_forks() -> MutexGuard<'static, Registry> {
    generation();
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take_held_guards() -> Option<Guards> {
    HELD_OVER_FORK.take().map(ManuallyDrop::into_inner)
}

extern "C" fn before_fork() {
    let mut registry = exclude_forks();
    // What came through a raw clone may have been closed and reused since.
    registry.fds.retain(|&(owner, _)| owner == generation());
    FORKED_FROM.store(generation(), Ordering::Relaxed);
    let locks = registry.locks.iter().map(|mutex| mutex.lock()).collect();
    HELD_OVER_FORK.set(Some(ManuallyDrop::new((registry, locks))));
}

extern "C" fn in_parent() {
    take_held_guards();
}

extern "C" fn in_child() {
    // A signal may have come already, and been counted in the generation that it began.
    let parent = FORKED_FROM.load(Ordering::Relaxed);
    let _ = word().compare_exchange(parent, 0, Ordering::Relaxed, Ordering::Relaxed);
    if let Some((mut registry, _locks)) = take_held_guards() {
        for (_, fd) in registry.fds.drain(..) {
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
        exclude_forks().fds.push((private.generation, private.fd));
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
        if let Some(at) = guard.fds.iter().rposition(|&entry| entry == (self.generation, self.fd)) {
            guard.fds.swap_remove(at);
        }
        drop(guard);
        // SAFETY: we own the number, and nothing uses it after this.
        unsafe { rustix::io::close(self.fd) };
    }
}

/// On a cache line of its own, so that loops on different cores do not slow each other.
#[derive(Default)]
#[repr(align(64))]
struct PaddedMutex(Mutex<()>);

impl PaddedMutex {
    fn lock(&self) -> MutexGuard<'_, ()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Holds off `fork` as [`exclude_forks`] does, but holds up only those who use the same one.
pub(crate) struct ForkLock(&'static PaddedMutex);

impl ForkLock {
    pub(crate) fn new() -> Self {
        let mut registry = exclude_forks();
        Self(registry.spare_locks.pop().unwrap_or_else(|| {
            let mutex = Box::leak(Box::default());
            registry.locks.push(mutex);
            mutex
        }))
    }

    /// The holder must not call [`exclude_forks`], which a fork takes first.
    pub(crate) fn lock(&self) -> MutexGuard<'_, ()> {
        self.0.lock()
    }
}

impl Drop for ForkLock {
    fn drop(&mut self) {
        exclude_forks().spare_locks.push(self.0);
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
