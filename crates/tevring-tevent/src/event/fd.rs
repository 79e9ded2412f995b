//! Descriptor events. The program may close the descriptor at any time.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use tevring::Interest;
use tevring::engine::{Condition, Ownership};

use super::common;
use crate::context::wrapper::HandlerArgs;
use crate::support::log::ERROR;
use crate::support::process::{errno_of, fail};
use crate::support::talloc::{self, Parent};
use crate::types::tracers::Kind;
use crate::types::{Call, CloseFn, Context, Core, Event, Fd, FdHandler};

const READ: u16 = 1;
const WRITE: u16 = 2;
const FAILURE: u16 = 4;
const FLAGS: [(u16, Interest); 3] =
    [(READ, Interest::READ), (WRITE, Interest::WRITE), (FAILURE, Interest::ERROR)];

fn to_interest(flags: u16) -> Interest {
    FLAGS
        .iter()
        .filter(|(flag, _)| flags & flag != 0)
        .fold(Interest::NONE, |all, (_, one)| all | *one)
}

#[inline]
fn to_flags(interest: Interest) -> u16 {
    FLAGS.iter().filter(|(_, one)| interest.contains(*one)).fold(0, |all, (flag, _)| all | flag)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_add_fd(
    ev: *mut Context,
    parent: Parent,
    fd: c_int,
    flags: u16,
    handler: Option<FdHandler>,
    data: *mut c_void,
    name: *const c_char,
    location: *const c_char,
) -> *mut Fd {
    // SAFETY: the C contract.
    unsafe {
        common::add_through(ev, |core, main| {
            (core.ops.add_fd)(main, parent, fd, flags, handler, data, name, location)
        })
    }
}

/// Our back ends' `add_fd`.
pub(crate) unsafe extern "C" fn add(
    ev: *mut Context,
    parent: Parent,
    fd: c_int,
    flags: u16,
    handler: Option<FdHandler>,
    data: *mut c_void,
    name: *const c_char,
    location: *const c_char,
) -> *mut Fd {
    unsafe extern "C" fn ignore(_: *mut Context, _: *mut Fd, _: u16, _: *mut c_void) {}
    if fd < 0 {
        return fail(libc::EBADF, ptr::null_mut());
    }
    let event = Event::new(Kind::Fd, Call { data, name, location });
    let fde = Fd {
        event,
        fd,
        flags: Cell::new(flags),
        handler: handler.unwrap_or(ignore),
        close_fn: Cell::new(None),
    };
    // SAFETY: the C contract.
    unsafe {
        let Some(fde) = common::allocate(ev, parent, fde, destroy) else { return ptr::null_mut() };
        let scope = &(*ev).scope;
        match scope.core.engine.add_watch(fd, Ownership::Borrowed, to_interest(flags), fde.cast()) {
            Ok(token) => {
                scope.core.wake_for_watch(fd, flags);
                (*fde).event.attach(scope, Some(token));
            }
            Err(error) if errno_of(&error) == libc::EBADF => {
                (*fde).event.attach(scope, None);
                closed(&*fde, &scope.core);
            }
            Err(error) => {
                scope.core.logger.log(ERROR, || error.to_string());
                talloc::free(fde);
                return fail(errno_of(&error), ptr::null_mut());
            }
        }
        fde
    }
}

unsafe extern "C" fn destroy(this: *mut Fd) -> c_int {
    // SAFETY: talloc calls this with the event still whole; the C contract.
    unsafe {
        let fde = &*this;
        let core = fde.event.core();
        fde.event.detach();
        if let Some(close) = fde.close_fn.take() {
            close(
                core.map_or(ptr::null_mut(), |core| core.ev.get()),
                this,
                fde.fd,
                fde.event.call.get().data,
            );
        }
        fde.event.release("tevent_fd")
    }
}

/// Detaches an event whose descriptor has been closed behind its back.
#[cold]
pub(super) fn closed(fde: &Fd, core: &Core) {
    let fd = fde.fd;
    fde.event.detach();
    core.logger.log(ERROR, || format!("descriptor {fd} is closed, so its event is detached"));
}

/// Returns whether the handler ran.
#[inline(always)]
pub(super) unsafe fn ready(
    this: *const Fd,
    core: &Core,
    ready: Interest,
    condition: Condition,
) -> bool {
    // SAFETY: the caller vouches for the event; the C contract.
    unsafe {
        let wanted = (*this).flags.get();
        let mut flags = wanted & to_flags(ready);
        if condition.is_broken() {
            // tevent tells a mere writer nothing of a hang-up, and its callers count on that.
            if wanted & (READ | FAILURE) == 0 {
                set_flags(this.cast_mut(), wanted & !WRITE);
                return false;
            }
            flags = wanted & (READ | FAILURE | to_flags(condition.named()));
        }
        if flags != 0 {
            let handler = move |ev, data| ((*this).handler)(ev, this.cast_mut(), flags, data);
            common::run(this.cast(), core, HandlerArgs::Fd { flags }, handler, || false);
        }
        flags != 0
    }
}

/// Calls the back end's function for an event that is not null or detached.
#[inline]
unsafe fn if_attached<T: Default>(fde: *mut Fd, call: impl FnOnce(&Core) -> T) -> T {
    // SAFETY: the caller vouches that the event is null or live.
    unsafe { fde.as_ref() }
        .and_then(|fde| fde.event.core())
        .map(|core| call(&core))
        .unwrap_or_default()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_fd_get_flags(fde: *mut Fd) -> u16 {
    // SAFETY: the C contract.
    unsafe { if_attached(fde, |core| (core.ops.get_fd_flags)(fde)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_fd_set_flags(fde: *mut Fd, flags: u16) {
    // SAFETY: the C contract.
    unsafe { if_attached(fde, |core| (core.ops.set_fd_flags)(fde, flags)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_fd_set_close_fn(fde: *mut Fd, close: Option<CloseFn>) {
    // SAFETY: the C contract.
    unsafe { if_attached(fde, |core| (core.ops.set_fd_close_fn)(fde, close)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_fd_set_auto_close(fde: *mut Fd) {
    unsafe extern "C" fn close(_: *mut Context, _: *mut Fd, fd: c_int, _: *mut c_void) {
        // SAFETY: the program gave us the descriptor. It goes through libc, which tests may wrap.
        unsafe { libc::close(fd) };
    }
    // SAFETY: the C contract.
    unsafe { tevent_fd_set_close_fn(fde, Some(close)) }
}

/// Our back ends' `get_fd_flags`.
pub(crate) unsafe extern "C" fn flags(fde: *mut Fd) -> u16 {
    // SAFETY: the C contract.
    unsafe { &*fde }.flags.get()
}

/// Our back ends' `set_fd_flags`.
pub(crate) unsafe extern "C" fn set_flags(fde: *mut Fd, flags: u16) {
    // SAFETY: the C contract.
    let fde = unsafe { &*fde };
    if fde.flags.replace(flags) != flags
        && let (Some(core), Some(token)) = (fde.event.core(), fde.event.token.get())
    {
        core.changed();
        core.wake_for_watch(fde.fd, flags);
        if !core.engine.set_interest(token, to_interest(flags)) {
            closed(fde, &core);
        }
    }
}

/// Our back ends' `set_fd_close_fn`.
pub(crate) unsafe extern "C" fn set_close_fn(fde: *mut Fd, close: Option<CloseFn>) {
    // SAFETY: the C contract.
    unsafe { &*fde }.close_fn.set(close);
}
