//! The rings that a thread has finished with.
//!
//! Some milliseconds after a ring is closed, the kernel interrupts each thread that used it, and a
//! blocking call of the program's own then comes back short. So a thread keeps its rings for later
//! contexts. A spare has no descriptor: its memory and its registered index hold it open.

use std::cell::RefCell;
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;
use rustix::io_uring::IoringFeatureFlags as Features;
use rustix::pipe::{PipeFlags, pipe_with};

use super::{Ring, Shape};
use crate::clock::{Nanos, real_time};
use crate::config::Feature;
use crate::sys::SysResult;
use crate::sys::poll::{PollEntry, poll};

/// How many rings the kernel lets a thread register.
const PLACES: usize = 16;

/// A teardown takes an RCU grace period, unless a child that has yet to exec holds the ring.
const TEARDOWN_PATIENCE: Nanos = 1_000_000_000;

struct Spares([Option<Ring>; PLACES]);

impl Drop for Spares {
    fn drop(&mut self) {
        // The thread may still have work to do, such as a process's exit handlers.
        self.0.iter_mut().flatten().for_each(Ring::stay_until_thread_ends);
    }
}

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares([const { None }; PLACES])) };
}

/// Gives `None` if the thread is ending.
fn with_spares<T>(work: impl FnOnce(&mut [Option<Ring>]) -> Option<T>) -> Option<T> {
    let in_this_process = |spares: &RefCell<Spares>| {
        let places = &mut spares.borrow_mut().0;
        places.iter_mut().for_each(|place| drop(place.take_if(|ring| !ring.process.is_current())));
        work(places)
    };
    SPARES.try_with(in_this_process).ok().flatten()
}

/// How many rings this thread keeps for later contexts. Each has two memory mappings.
pub fn spare_rings() -> usize {
    with_spares(|places| Some(places.iter().flatten().count())).unwrap_or(0)
}

/// Takes a spare of this shape, if there is one and a new ring would be allowed.
pub(super) fn take(shape: Shape) -> Option<Ring> {
    with_spares(|places| {
        let fits = |ring: &Ring| ring.shape == Some(shape);
        let place = places.iter_mut().find(|place| place.as_ref().is_some_and(fits))?;
        place.take_if(|_| may_set_up())
    })
}

/// A filter or a sysctl answers before the kernel looks at the arguments.
fn may_set_up() -> bool {
    // SAFETY: the call fails at the null address.
    unsafe { crate::sys::syscall(libc::SYS_io_uring_setup, [0; 6]) == Err(Errno::FAULT) }
}

/// Frees one of the thread's registered indexes, if a spare has any.
pub(super) fn make_room() -> bool {
    let spare = with_spares(|places| places.iter_mut().find_map(Option::take));
    spare.map(Ring::close_and_await_teardown).is_some()
}

impl Ring {
    /// Gives up a ring that has no request outstanding, so that the thread hears no more of it.
    pub(crate) fn retire(mut self) {
        if self.shape.is_none() || self.empty_out().is_err() {
            return;
        }
        let needs_no_descriptor = self.has(Feature::RegisteredRing)
            && self.kernel_offers.contains(Features::REG_REG_RING);
        let mut ring = Some(self);
        if needs_no_descriptor {
            with_spares(|places| {
                let place = places.iter_mut().find(|place| place.is_none())?;
                *place = ring.take();
                place.as_mut()?.fd.take()
            });
        }
        if let Some(ring) = ring {
            ring.close_and_await_teardown();
        }
    }

    /// Makes it as it was when it was new.
    fn empty_out(&mut self) -> SysResult<()> {
        (self.backlog, self.submitted, self.shortages) = (Vec::new(), 0, 0);
        while self.next_completion().is_some() {}
        if self.is_holding_completions() {
            return Err(Errno::BUSY);
        }
        self.free_epoll_events();
        self.unregister_all()
    }

    /// The kernel lets go of a ring's files only after it has interrupted the ring's threads. So the
    /// ring is left holding a pipe open, and we take the interruption while we wait for its end.
    fn close_and_await_teardown(self) {
        let Ok((reader, writer)) = pipe_with(PipeFlags::CLOEXEC) else { return };
        let is_held = self.hold_file(writer.as_fd()).is_ok();
        drop((writer, self));
        let deadline = real_time() + TEARDOWN_PATIENCE;
        let mut hang_up = [PollEntry::new(reader.as_raw_fd(), 0)];
        while is_held && poll(&mut hang_up, (deadline - real_time()).max(0)) == Err(Errno::INTR) {}
    }
}
