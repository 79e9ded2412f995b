//! Profiles: when and where a request and its subrequests started and stopped.
//!
//! A subrequest's profile is listed in its parent's from the start, but stays the subrequest's
//! talloc child until that finishes. Either may therefore be freed first.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::ptr;

use libc::{pid_t, timeval};

use super::list::{Links, List};
use super::types::{Profile, Request, State, Timestamp};
use crate::support::process::write_out;
use crate::support::talloc::{self, Parent};
use crate::support::timeval::{ZERO, tevent_timeval_current};

impl Profile {
    fn leave_parent(&self) {
        // SAFETY: a profile lists those that point to it, and clears their pointers when it is freed.
        unsafe {
            if let Some(parent) = self.parent.replace(ptr::null_mut()).as_ref() {
                parent.subprofiles.remove(self);
            }
        }
    }
}

impl Timestamp {
    const fn unset() -> Self {
        Self { location: Cell::new(ptr::null()), time: Cell::new(ZERO) }
    }

    fn set(&self, location: *const c_char, time: timeval) {
        self.location.set(location);
        self.time.set(time);
    }

    unsafe fn write_out(&self, location_out: *mut *const c_char, time_out: *mut timeval) {
        // SAFETY: the caller vouches for both places.
        unsafe {
            write_out(location_out, self.location.get());
            write_out(time_out, self.time.get());
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_profile_create(owner: Parent) -> *mut Profile {
    let empty = Profile {
        name: Cell::new(ptr::null()),
        start: Timestamp::unset(),
        stop: Timestamp::unset(),
        pid: Cell::new(0),
        state: Cell::new(State::INIT),
        error: Cell::new(0),
        parent: Cell::new(ptr::null_mut()),
        siblings: Links::new(),
        subprofiles: List::new(),
    };
    // SAFETY: the C contract.
    unsafe {
        let profile = talloc::new(owner, empty);
        if !profile.is_null() {
            talloc::set_destructor(profile, Some(destroy));
        }
        profile
    }
}

unsafe extern "C" fn destroy(profile: *mut Profile) -> c_int {
    // SAFETY: talloc keeps an object while its destructor runs, and listed profiles are alive.
    unsafe {
        (*profile).leave_parent();
        while let Some(subprofile) = (*profile).subprofiles.first().as_ref() {
            subprofile.leave_parent();
        }
    }
    0
}

/// Lists `profile` last in `parent`, without changing who owns it.
unsafe fn join(parent: *mut Profile, profile: *mut Profile) {
    // SAFETY: the caller vouches for both, and either's destructor undoes this.
    unsafe {
        (*profile).leave_parent();
        (*profile).parent.set(parent);
        (*parent).subprofiles.push(profile);
    }
}

/// Gives `request` a profile that starts now. Null if memory is short.
pub(super) unsafe fn open(request: *mut Request) -> *mut Profile {
    // SAFETY: the caller vouches for the request.
    unsafe {
        let profile = tevent_req_profile_create(request.cast());
        if let Some(profile) = profile.as_ref() {
            profile.name.set((*request).data_type);
            profile.start.set((*request).created_at, tevent_timeval_current());
        }
        (*request).profile.set(profile);
        profile
    }
}

/// Profiles a new subrequest if its parent is profiled. False if memory is short.
#[inline]
pub(super) unsafe fn inherit(request: *mut Request, parent: &Request) -> bool {
    if parent.profile.get().is_null() {
        return true;
    }
    // SAFETY: the caller vouches for the request, and a request's profile is its child.
    unsafe {
        let profile = open(request);
        if !profile.is_null() {
            join(parent.profile.get(), profile);
        }
        !profile.is_null()
    }
}

/// Records how a profiled request ended. A subrequest hands its profile to its parent's.
#[inline]
pub(super) fn close(request: &Request) {
    // SAFETY: a request's profile is its child.
    let Some(profile) = (unsafe { request.profile.get().as_ref() }) else { return };
    profile.stop.set(request.finished_at.get(), tevent_timeval_current());
    profile.state.set(request.state.get());
    profile.error.set(request.error.get());
    let parent = profile.parent.get();
    if !parent.is_null() {
        // SAFETY: a parent that is freed clears this pointer.
        unsafe { tevent_req_move_profile(request, parent.cast()) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_req_get_profile(request: &Request) -> *const Profile {
    request.profile.get()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_move_profile(request: &Request, owner: Parent) -> *mut Profile {
    // SAFETY: the C contract.
    unsafe { talloc::take(owner, request.profile.as_ptr()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_profile_append_sub(
    parent: *mut Profile,
    subprofile: *mut *mut Profile,
) {
    // SAFETY: the C contract.
    unsafe {
        let subprofile = talloc::take(parent.cast(), subprofile);
        if !subprofile.is_null() {
            join(parent, subprofile);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_req_profile_get_subprofiles(profile: &Profile) -> *const Profile {
    profile.subprofiles.first()
}

#[unsafe(no_mangle)]
extern "C" fn tevent_req_profile_next(profile: &Profile) -> *const Profile {
    profile.siblings.next()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_profile_get_name(profile: &Profile, name: *mut *const c_char) {
    // SAFETY: the C contract.
    unsafe { write_out(name, profile.name.get()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_profile_get_start(
    profile: &Profile,
    location: *mut *const c_char,
    time: *mut timeval,
) {
    // SAFETY: the C contract.
    unsafe { profile.start.write_out(location, time) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_profile_get_stop(
    profile: &Profile,
    location: *mut *const c_char,
    time: *mut timeval,
) {
    // SAFETY: the C contract.
    unsafe { profile.stop.write_out(location, time) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_profile_get_status(
    profile: &Profile,
    pid: *mut pid_t,
    state: *mut State,
    error: *mut u64,
) {
    // SAFETY: the C contract.
    unsafe {
        write_out(pid, profile.pid.get());
        write_out(state, profile.state.get());
        write_out(error, profile.error.get());
    }
}

/// Puts a copy of `text` in `field`. Earlier copies stay, because getters have handed them out.
unsafe fn set_text(
    profile: *mut Profile,
    field: &Cell<*const c_char>,
    text: *const c_char,
) -> bool {
    // SAFETY: the caller vouches for the profile and the text.
    field.set(unsafe { talloc::talloc_strdup(profile.cast(), text) });
    !field.get().is_null()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_profile_set_name(
    profile: *mut Profile,
    name: *const c_char,
) -> bool {
    // SAFETY: the C contract.
    unsafe { set_text(profile, &(*profile).name, name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_profile_set_start(
    profile: *mut Profile,
    location: *const c_char,
    time: timeval,
) -> bool {
    // SAFETY: the C contract.
    unsafe {
        (*profile).start.time.set(time);
        set_text(profile, &(*profile).start.location, location)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_profile_set_stop(
    profile: *mut Profile,
    location: *const c_char,
    time: timeval,
) -> bool {
    // SAFETY: the C contract.
    unsafe {
        (*profile).stop.time.set(time);
        set_text(profile, &(*profile).stop.location, location)
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_req_profile_set_status(
    profile: &Profile,
    pid: pid_t,
    state: State,
    error: u64,
) {
    profile.pid.set(pid);
    profile.state.set(state);
    profile.error.set(error);
}
