//! What a request and its profile hold.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_uint, c_void};
use std::ptr;

use libc::{pid_t, timeval};

use super::list::{Links, List, Member};
use crate::support::talloc::{self, Object, Parent};
use crate::types::{Event, Immediate, Scope, Timer};

/// `enum tevent_req_state`. Not a Rust enum, because programs pass values in.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
#[repr(transparent)]
pub(crate) struct State(pub(super) c_uint);

impl State {
    pub(super) const INIT: Self = Self(0);
    pub(super) const IN_PROGRESS: Self = Self(1);
    pub(super) const DONE: Self = Self(2);
    pub(super) const USER_ERROR: Self = Self(3);
    pub(crate) const TIMED_OUT: Self = Self(4);
    pub(super) const NO_MEMORY: Self = Self(5);
    pub(super) const RECEIVED: Self = Self(6);
}

pub(super) type CallbackFn = unsafe extern "C" fn(*mut Request);

pub(super) type CancelFn = unsafe extern "C" fn(*mut Request) -> bool;

pub(crate) type CleanupFn = unsafe extern "C" fn(*mut Request, State);

pub(super) type PrintFn = unsafe extern "C" fn(*mut Request, Parent) -> *mut c_char;

/// One of the program's functions, with the name that call-depth tracking reports.
#[derive(Clone, Copy)]
pub(super) struct Named<F> {
    pub(super) function: Option<F>,
    pub(super) name: *const c_char,
}

impl<F> Named<F> {
    pub(super) const NONE: Self = Self { function: None, name: ptr::null() };
}

pub(crate) struct Request {
    pub(super) state: Cell<State>,
    pub(super) error: Cell<u64>,
    /// The program's own state, a child of the request. Null once received.
    pub(super) data: Cell<*mut c_void>,
    pub(super) data_type: *const c_char,
    pub(super) created_at: *const c_char,
    /// Made by the library, so those two name nothing of the program's.
    pub(super) is_own: Cell<bool>,
    pub(super) finished_at: Cell<*const c_char>,
    pub(super) depth: usize,

    pub(super) callback: Cell<Named<CallbackFn>>,
    pub(super) callback_data: Cell<*mut c_void>,
    pub(super) cancel: Cell<Named<CancelFn>>,
    pub(super) print: Cell<Option<PrintFn>>,
    pub(super) cleanup: Cell<Named<CleanupFn>>,
    /// The state when the cleanup function was installed or last called.
    pub(super) cleaned_up_to: Cell<State>,

    /// Made with the request, so that running out of memory can be posted. Null once received.
    pub(super) post: Cell<*mut Immediate>,
    /// Where the next notification is posted instead of being made at once.
    pub(super) defer_to: Cell<Option<Scope>>,
    pub(super) end_time: Cell<*mut Timer>,
    /// For a native request, the event below its state that will finish it. Otherwise null.
    pub(super) operation: Cell<*const Event>,
    pub(super) profile: Cell<*mut Profile>,
    /// The flag of the innermost [`survives`] in progress, or null.
    pub(super) alive: Cell<*const Cell<bool>>,
}

impl Request {
    #[inline]
    pub(crate) fn is_in_progress(&self) -> bool {
        self.state.get() == State::IN_PROGRESS
    }

    /// Whether it is in progress, and those events went with a context or a wrapper.
    pub(super) fn is_orphaned(&self) -> bool {
        // SAFETY: each is null or a child that stays while the request is in progress.
        unsafe {
            self.is_in_progress()
                && self.operation.get().as_ref().is_some_and(|event| !event.is_attached())
                && !self.end_time.get().cast::<Event>().as_ref().is_some_and(Event::is_attached)
        }
    }
}

/// A static, so that its address alone tells a request from any other talloc object.
pub(super) static TYPE_NAME: &CStr = c"struct tevent_req";

/// The request of which `owner` is a direct child, normally as its state.
#[inline]
pub(super) unsafe fn parent_request<'a>(owner: Parent) -> Option<&'a Request> {
    // SAFETY: the caller vouches for the owner, and only requests bear this very name.
    unsafe {
        let parent = talloc::talloc_parent(owner);
        let is_request = !parent.is_null() && talloc::talloc_get_name(parent) == TYPE_NAME.as_ptr();
        is_request.then(|| &*parent.cast())
    }
}

/// Runs `action`, and says whether the request is still allocated afterwards.
#[inline]
pub(super) unsafe fn survives(request: *mut Request, action: impl FnOnce()) -> bool {
    let alive = Cell::new(true);
    // SAFETY: the request is touched again only if its destructor has not cleared the flag, and an
    // outer flag lives in a frame that is waiting for this one.
    unsafe {
        let outer = (*request).alive.replace(&alive);
        action();
        if alive.get() {
            (*request).alive.set(outer);
        } else if let Some(outer) = outer.as_ref() {
            outer.set(false);
        }
    }
    alive.get()
}

/// Frees the event in `place`, if there is one, which cancels it.
#[inline]
pub(super) unsafe fn free_event<T>(place: &Cell<*mut T>) {
    let event = place.replace(ptr::null_mut());
    if !event.is_null() {
        // SAFETY: the caller vouches for the event.
        unsafe { talloc::free(event) };
    }
}

pub(super) struct Profile {
    pub(super) name: Cell<*const c_char>,
    pub(super) start: Timestamp,
    pub(super) stop: Timestamp,
    pub(super) pid: Cell<pid_t>,
    pub(super) state: Cell<State>,
    pub(super) error: Cell<u64>,
    pub(super) parent: Cell<*mut Profile>,
    pub(super) siblings: Links<Profile>,
    pub(super) subprofiles: List<Profile>,
}

impl Object for Profile {
    const NAME: &CStr = c"struct tevent_req_profile";
}

impl Member for Profile {
    fn links(&self) -> &Links<Self> {
        &self.siblings
    }
}

pub(super) struct Timestamp {
    pub(super) location: Cell<*const c_char>,
    pub(super) time: Cell<timeval>,
}
