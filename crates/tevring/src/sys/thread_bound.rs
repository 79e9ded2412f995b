//! Values that any thread may hold, and only the one that made them, their *home*, may use.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::task::Waker;
use std::time::Duration;
use std::{fmt, io};

use super::fork::ForkSafe;
use crate::error::{Error, ErrorKind};

/// Names a thread for good: a serial number above the kernel's id, which is reused.
type HomeId = u64;
/// The kernel's ids have at most this many bits.
const ID_BITS: u32 = 22;

/// A value that was dropped elsewhere, on its way home.
struct Stray(#[expect(dead_code, reason = "it is only dropped")] Box<dyn std::any::Any>);

// SAFETY: a stray is only moved about. Its home drops it, or `drop_after_exit` does.
unsafe impl Send for Stray {}

#[derive(Default)]
struct Home {
    strays: Vec<Stray>,
    /// Each makes one of the thread's loops call [`drop_strays`].
    loops: Vec<Waker>,
}

/// A thread stays here until it exits, and beyond that if a context of its own does.
static HOMES: ForkSafe<BTreeMap<HomeId, Home>> = ForkSafe::new(BTreeMap::new());

thread_local! {
    /// 0 until it is needed.
    static HERE: Cell<HomeId> = const { Cell::new(0) };
    static CONTEXTS: Cell<usize> = const { Cell::new(0) };
    static ON_EXIT: OnExit = const { OnExit };
}

#[inline(always)]
fn here() -> HomeId {
    match HERE.get() {
        0 => register_thread(),
        id => id,
    }
}

fn kernel_id() -> HomeId {
    rustix::thread::gettid().as_raw_nonzero().get() as HomeId
}

#[cold]
fn register_thread() -> HomeId {
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    let id = SERIAL.fetch_add(1, Ordering::Relaxed) << ID_BITS | kernel_id();
    HERE.set(id);
    HOMES.with(|homes| homes.insert(id, Home::default()));
    let _ = ON_EXIT.try_with(|_| {});
    id
}

struct OnExit;

impl Drop for OnExit {
    fn drop(&mut self) {
        drop_strays();
        // After a fork, the id no longer tells when the thread has gone.
        if CONTEXTS.get() == 0 && HERE.get() % (1 << ID_BITS) == kernel_id() {
            drop(HOMES.with(|homes| homes.remove(&HERE.get())));
        }
    }
}

/// Counts a context as living on this thread. While one does, what refers to it must not be
/// dropped by any other.
pub(crate) struct ContextCount(std::marker::PhantomData<*const ()>);

impl ContextCount {
    pub(crate) fn new() -> Self {
        CONTEXTS.set(CONTEXTS.get() + 1);
        Self(std::marker::PhantomData)
    }
}

impl Drop for ContextCount {
    fn drop(&mut self) {
        CONTEXTS.set(CONTEXTS.get() - 1);
    }
}

/// Has `waker` woken whenever this thread has strays to drop, until the result is dropped.
pub(crate) fn listen_for_strays(waker: Waker) -> StrayListener {
    let id = here();
    let has_strays = HOMES.with(|homes| {
        let home = homes.get_mut(&id)?;
        home.loops.push(waker.clone());
        Some(!home.strays.is_empty())
    });
    if has_strays == Some(true) {
        waker.wake_by_ref();
    }
    StrayListener(id, waker)
}

pub(crate) struct StrayListener(HomeId, Waker);

impl Drop for StrayListener {
    fn drop(&mut self) {
        let is_other = |waker: &Waker| waker.data() != self.1.data();
        HOMES.with(|homes| homes.get_mut(&self.0).map(|home| home.loops.retain(is_other)));
    }
}

/// Drops this thread's values that other threads have let go of.
pub(crate) fn drop_strays() {
    drop(HOMES.with(|homes| Some(std::mem::take(&mut homes.get_mut(&HERE.get())?.strays))));
}

#[cold]
fn send_home(id: HomeId, stray: Stray) {
    let sent = HOMES.with(|homes| {
        let Some(home) = homes.get_mut(&id) else { return Err(stray) };
        home.strays.push(stray);
        Ok(if home.strays.len() == 1 { home.loops.clone() } else { Vec::new() })
    });
    match sent {
        Ok(loops) => loops.into_iter().for_each(Waker::wake),
        Err(stray) => drop_after_exit(id, stray),
    }
}

/// Stands in for a thread that has left no context behind. Its values may share reference counts
/// with each other and with its thread-locals, hence the lock and the wait for the last of those.
fn drop_after_exit(id: HomeId, stray: Stray) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (process, thread) = (std::process::id() as HomeId, id % (1 << ID_BITS));
    let has_gone = || {
        // SAFETY: signal 0 only asks whether the thread exists.
        let is_there = unsafe { libc::syscall(libc::SYS_tgkill, process, thread, 0) } == 0;
        !is_there && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    };
    let pauses = std::iter::repeat_n(Duration::from_millis(1), 100);
    if !(has_gone() || pauses.map(std::thread::sleep).any(|()| has_gone())) {
        return std::mem::forget(stray);
    }
    let _lock = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let own = HERE.replace(id);
    drop(stray);
    HERE.set(own);
}

#[cold]
fn wrong_thread() -> io::Error {
    let what = "this belongs to the tevring context of another thread";
    let advice = "use it on the thread that made it, or move it with into_std and from_std";
    Error::new(ErrorKind::WrongThread, what).advise(advice).into()
}

/// The thread that a [`ThreadBound`] belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Owner(HomeId);

impl Owner {
    /// Runs `work` now if this is that thread, or else has its loop do so.
    pub(crate) fn run(self, work: impl FnOnce() + Send + 'static) {
        struct OnDrop<F: FnOnce()>(Option<F>);
        impl<F: FnOnce()> Drop for OnDrop<F> {
            fn drop(&mut self) {
                self.0.take().into_iter().for_each(|work| work());
            }
        }
        if self.0 == HERE.get() {
            work();
        } else {
            send_home(self.0, Stray(Box::new(OnDrop(Some(work)))));
        }
    }
}

type Deferred<T> = Mutex<Vec<Box<dyn FnOnce(&T) + Send>>>;

/// Makes a value `Send` and `Sync`. Other threads get an error in place of it, and if one of them
/// drops it, its home's loop does that.
///
/// It must not hold a context, or a value of the user's that only its own thread may drop.
pub struct ThreadBound<T: 'static> {
    value: ManuallyDrop<T>,
    home: HomeId,
    deferred: OnceLock<Box<Deferred<T>>>,
}

// SAFETY: every way to the value checks that the thread is its home, and so does the drop.
unsafe impl<T> Send for ThreadBound<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for ThreadBound<T> {}

impl<T> ThreadBound<T> {
    #[inline(always)]
    pub(crate) fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), home: here(), deferred: OnceLock::new() }
    }

    #[inline(always)]
    fn is_home(&self) -> bool {
        self.home == HERE.get()
    }

    pub(crate) fn owner(&self) -> Owner {
        Owner(self.home)
    }

    /// The value. An async function must ask again after each `await`, or it is not `Send`.
    #[inline(always)]
    pub(crate) fn get(&self) -> io::Result<&T> {
        if !self.is_home() {
            return Err(wrong_thread());
        }
        if let Some(deferred) = self.deferred.get() {
            self.catch_up(deferred);
        }
        Ok(&self.value)
    }

    #[inline]
    pub(crate) fn into_inner(self) -> io::Result<T> {
        self.get()?;
        let mut this = ManuallyDrop::new(self);
        this.deferred.take();
        // SAFETY: this is its home, and the wrapper is neither used nor dropped after this.
        Ok(unsafe { ManuallyDrop::take(&mut this.value) })
    }

    /// For a destructor: runs `work` now if this is the value's home, or else before its next use.
    #[inline(always)]
    pub(crate) fn at_home(&self, work: impl FnOnce(&T) + Send + 'static) {
        match self.get() {
            Ok(value) => work(value),
            Err(_) => self.defer(Box::new(work)),
        }
    }

    #[cold]
    fn defer(&self, work: Box<dyn FnOnce(&T) + Send>) {
        let deferred = self.deferred.get_or_init(Box::default);
        deferred.lock().unwrap_or_else(PoisonError::into_inner).push(work);
    }

    #[cold]
    fn catch_up(&self, deferred: &Deferred<T>) {
        let all = std::mem::take(&mut *deferred.lock().unwrap_or_else(PoisonError::into_inner));
        all.into_iter().for_each(|work| work(&self.value));
    }
}

impl<T> Drop for ThreadBound<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_home() {
            // SAFETY: this is the last use of the field.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        } else {
            // SAFETY: as above, and the value is only moved.
            send_home(self.home, Stray(Box::new(unsafe { ManuallyDrop::take(&mut self.value) })));
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for ThreadBound<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            Ok(value) => value.fmt(f),
            Err(_) => f.write_str("<another thread's>"),
        }
    }
}
