//! Bytes that have been reported as written before the kernel has them. Whichever thread comes first
//! writes them, once; if none does, the process's exit does.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::io::Errno;

use super::SysResult;
use super::call::{SystemCall, address};
use super::fork::{ForkSafe, Process};

/// Those that have an owner, by address.
static ALL: ForkSafe<BTreeMap<usize, Arc<Shared>>> = ForkSafe::new(BTreeMap::new());

/// Dropping it [finishes](Self::finish) it.
pub(crate) struct BufferedWrite(Arc<Shared>);

struct Shared {
    fd: RawFd,
    process: Process,
    state: Mutex<State>,
}

enum State {
    /// The bytes are those from `start` on.
    Due {
        memory: Vec<u8>,
        start: usize,
    },
    Made(SysResult<()>),
}

impl BufferedWrite {
    /// Copies `bytes`, for `fd`, which must stay the same file until this is finished.
    pub(crate) fn new(fd: RawFd, bytes: &[u8], alignment: usize) -> SysResult<Self> {
        finish_all_at_exit()?;
        let mut memory = Vec::<u8>::new();
        memory.try_reserve_exact(alignment - 1 + bytes.len()).map_err(|_| Errno::NOMEM)?;
        let start = memory.as_ptr().align_offset(alignment);
        memory.resize(start, 0);
        memory.extend_from_slice(bytes);
        let state = Mutex::new(State::Due { memory, start });
        let shared = Arc::new(Shared { fd, process: Process::current(), state });
        ALL.with(|all| all.insert(Arc::as_ptr(&shared).addr(), shared.clone()));
        Ok(Self(shared))
    }

    /// Makes the write, or waits for the thread that is making it, and gives its result.
    pub(crate) fn finish(&self) -> SysResult<()> {
        self.0.finish()
    }

    /// [`Self::finish`], for another thread.
    pub(crate) fn job(&self) -> impl FnOnce() -> SysResult<()> + Send + use<> {
        let shared = self.0.clone();
        move || shared.finish()
    }
}

impl Drop for BufferedWrite {
    fn drop(&mut self) {
        let _ = self.finish();
        ALL.with(|all| all.remove(&Arc::as_ptr(&self.0).addr()));
    }
}

impl Shared {
    fn finish(&self) -> SysResult<()> {
        // The write is the parent's, and so may the lock be.
        if !self.process.is_current() {
            return Ok(());
        }
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let result = match &*state {
            State::Due { memory, start } => write_all(self.fd, &memory[*start..]),
            State::Made(result) => *result,
        };
        *state = State::Made(result);
        result
    }
}

fn write_all(fd: RawFd, mut bytes: &[u8]) -> SysResult<()> {
    while !bytes.is_empty() {
        let call = SystemCall::new(libc::SYS_write, [fd as usize, address(bytes), bytes.len()]);
        // SAFETY: the call only reads `bytes`.
        match unsafe { call.hiding_sigpipe().make() } {
            Ok(0) => return Err(Errno::IO),
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

fn finish_all_at_exit() -> SysResult<()> {
    static IS_ARRANGED: AtomicBool = AtomicBool::new(false);
    extern "C" fn finish_all() {
        let all = ALL.with(|all| Vec::from_iter(all.values().cloned()));
        all.iter().for_each(|write| _ = write.finish());
    }
    // If two threads both get past this, the second handler finds nothing to do.
    if !IS_ARRANGED.load(Ordering::Acquire) {
        // SAFETY: the handler is a function of this library, which libc runs before unloading it.
        if unsafe { libc::atexit(finish_all) } != 0 {
            return Err(Errno::NOMEM);
        }
        IS_ARRANGED.store(true, Ordering::Release);
    }
    Ok(())
}
