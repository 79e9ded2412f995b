//! What all native requests share: being made, ending, being stopped and being received.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::rc::Rc;

use tevring::engine::Token;
use tevring::monitor::Kind;
use tevring::op;

use super::buffer::Reservation;
use crate::event::operation::{Handler, Operation, Progress, host};
use crate::request::finish::{
    _tevent_req_done, _tevent_req_error, _tevent_req_notify_callback, tevent_req_post,
};
use crate::request::naming::name_handler_after;
use crate::request::own::create_own;
use crate::request::tevent_req_received;
use crate::request::types::{CleanupFn, Request, State};
use crate::support::process::{Outcome, errno_in, fail};
use crate::support::talloc::{self, Object, Parent};
use crate::types::{Context, Core, Event, Scope};

/// A kind of native request.
pub(super) trait Family: Sized {
    /// The talloc name of its state, which no other kind has.
    const STATE: &CStr;
    /// What a success leaves for the `_recv` function.
    type Value;
}

/// Whose memory an operation works on: the library's, or the caller's.
pub(super) enum Own {}
pub(super) enum Lent {}

/// An operation with one result.
pub(super) trait Single<Memory = Own>: op::Operation {
    /// Itself, unless several operations serve one kind of request.
    type Family: Family;

    /// Whether the caller must learn how far it had come at its end time. That means waiting for
    /// the kernel, so it is not for anything that a disk could hold up.
    const REPORTS_PROGRESS: bool = false;

    fn value(output: Self::Output) -> std::io::Result<Value<Self, Memory>>;
}

pub(super) type Value<O, Memory = Own> = <<O as Single<Memory>>::Family as Family>::Value;

/// A native request's state.
pub(super) struct RequestState<F: Family> {
    request: *mut Request,
    pub(super) core: Rc<Core>,
    /// A talloc child, or null if there has been no operation.
    operation: Cell<*const Operation>,
    value: Cell<Option<F::Value>>,
    /// The error that got in just before its end time. A socket reports that only once.
    failure: Cell<Option<c_int>>,
}

impl<F: Family> RequestState<F> {
    /// The state of a request, if it is of this kind and has not been received.
    pub(super) unsafe fn of<'a>(request: *mut Request) -> Option<&'a Self> {
        // SAFETY: the caller vouches for the request, and the name tells the type.
        unsafe { request.as_ref()?.data_named(F::STATE).cast::<Self>().as_ref() }
    }

    /// Holds a success until it is received.
    pub(super) fn keep(&self, value: F::Value) {
        self.value.set(Some(value));
    }

    fn has_value(&self) -> bool {
        let value = self.value.take();
        let has_value = value.is_some();
        self.value.set(value);
        has_value
    }

    pub(super) fn operation(&self) -> Option<&Operation> {
        // SAFETY: it is null, or a child that is freed only with us.
        unsafe { self.operation.get().as_ref() }
    }
}

/// Makes a request and calls `begin`. Unless that starts an operation, its outcome is posted.
pub(super) unsafe fn create<F: Family>(
    parent: Parent,
    ev: *mut Context,
    name: &'static CStr,
    begin: impl FnOnce(&RequestState<F>, &Scope) -> Outcome<()>,
) -> *mut Request {
    const { assert!(align_of::<RequestState<F>>() <= 16) };
    // SAFETY: the C contract. The state has this size, and is written before it is read. A new
    // request has no callback that could free it.
    unsafe {
        let scope = Scope::new(ev);
        if scope.main().is_none() {
            return fail(libc::EINVAL, ptr::null_mut());
        }
        let request = create_own(parent, size_of::<RequestState<F>>(), F::STATE, name);
        let Some(made) = request.as_ref() else { return fail(libc::ENOMEM, request) };
        let work = made.data_named(F::STATE).cast::<RequestState<F>>();
        let (core, operation) = (scope.core.clone(), Cell::new(ptr::null()));
        work.write(RequestState {
            request,
            core,
            operation,
            value: Cell::new(None),
            failure: Cell::new(None),
        });
        talloc::drop_when_freed(work);
        match begin(&*work, &scope) {
            Ok(()) if (*work).operation().is_some() => return request,
            Ok(()) => _tevent_req_done(request, name.as_ptr()),
            Err(errno) => _ = _tevent_req_error(request, errno as u64, name.as_ptr()),
        }
        tevent_req_post(request, ev)
    }
}

/// Makes a request that runs the operation that `describe` gives.
pub(super) unsafe fn send<O: Single>(
    parent: Parent,
    ev: *mut Context,
    name: &'static CStr,
    describe: impl FnOnce() -> Outcome<O>,
) -> *mut Request {
    let add =
        |core: &Rc<Core>, event| Ok(core.engine.add_operation(host(core), describe()?, event));
    // SAFETY: the C contract.
    unsafe { start::<O::Family>(parent, ev, name, complete::<O, Own>, clean_up::<O, Own>, add) }
}

/// Like [`send`], for an operation on the caller's memory. However it is stopped, that waits until
/// the kernel has let go.
pub(super) unsafe fn send_lent<O: Single<Lent>>(
    parent: Parent,
    ev: *mut Context,
    name: &'static CStr,
    describe: impl FnOnce() -> Outcome<O>,
) -> *mut Request {
    let add = |core: &Rc<Core>, event| {
        let token = core.engine.add_operation(host(core), describe()?, event);
        core.engine.note_lent_memory(token);
        Ok(token)
    };
    // SAFETY: the C contract.
    unsafe { start::<O::Family>(parent, ev, name, complete::<O, Lent>, clean_up::<O, Lent>, add) }
}

/// Like [`send`], for an operation whose items each notify the caller.
pub(super) unsafe fn send_multishot<M: Family + op::Multishot>(
    parent: Parent,
    ev: *mut Context,
    name: &'static CStr,
    describe: impl FnOnce() -> Outcome<M>,
) -> *mut Request {
    let add =
        |core: &Rc<Core>, event| Ok(core.engine.add_operation(host(core), describe()?, event));
    // SAFETY: the C contract.
    unsafe { start::<M>(parent, ev, name, notify::<M>, abandon::<M>, add) }
}

/// Makes a request with an event, for which `add` gives the engine an operation.
unsafe fn start<F: Family>(
    parent: Parent,
    ev: *mut Context,
    name: &'static CStr,
    handler: Handler,
    cleanup: CleanupFn,
    add: impl FnOnce(&Rc<Core>, *const Event) -> Outcome<Token>,
) -> *mut Request {
    // SAFETY: the C contract. The state is a talloc object, and the event is checked for null.
    unsafe {
        create(parent, ev, name, |work: &RequestState<F>, scope| {
            let event = Operation::new(ptr::from_ref(work).cast(), handler, name.as_ptr());
            work.operation.set(event);
            (*work.request).set_cancel_and_cleanup(cancel::<F>, cleanup, name);
            (*work.request).depend_on(event.cast());
            event.as_ref().ok_or(libc::ENOMEM)?.attach(scope, add(&scope.core, event.cast())?);
            Ok(())
        })
    }
}

/// The result of an operation, if it has ended.
fn collect<O: Single<M>, M>(work: &RequestState<O::Family>) -> Option<Outcome<()>> {
    let operation = work.operation()?.finish()?.into_inner::<O>()?;
    Some(O::value(operation.into_output()).map(|value| work.keep(value)).map_err(errno_in))
}

unsafe fn complete<O: Single<M>, M>(work: *mut c_void, _: Progress) {
    // SAFETY: `start` passed the state. The callback, which may free it, comes last.
    unsafe {
        let work = &*work.cast::<RequestState<O::Family>>();
        let (request, location) = (work.request, O::Family::STATE.as_ptr());
        name_handler_after(&*request, &work.core, Kind::Completion);
        // It has ended already only if the program replaced our cleanup function.
        if (*request).is_in_progress() {
            match collect::<O, M>(work).unwrap_or(Err(libc::EIO)) {
                Ok(()) => _tevent_req_done(request, location),
                Err(errno) => _ = _tevent_req_error(request, errno as u64, location),
            }
        }
    }
}

unsafe fn notify<F: Family>(work: *mut c_void, progress: Progress) {
    // SAFETY: as in `complete`.
    unsafe {
        let work = &*work.cast::<RequestState<F>>();
        let (request, location) = (work.request, F::STATE.as_ptr());
        name_handler_after(&*request, &work.core, Kind::Completion);
        match progress {
            _ if !(*request).is_in_progress() => {}
            Progress::Item => _tevent_req_notify_callback(request, location),
            Progress::End => {
                let errno = work.operation().and_then(Operation::error).unwrap_or(libc::ECANCELED);
                _tevent_req_error(request, errno as u64, location);
            }
        }
    }
}

unsafe extern "C" fn cancel<F: Family>(request: *mut Request) -> bool {
    // SAFETY: the C contract.
    unsafe { RequestState::<F>::of(request) }
        .and_then(RequestState::operation)
        .is_some_and(Operation::cancel)
}

unsafe extern "C" fn abandon<F: Family>(request: *mut Request, _: State) {
    // SAFETY: the C contract.
    unsafe { RequestState::<F>::of(request) }
        .and_then(RequestState::operation)
        .inspect(|event| event.abandon());
}

unsafe extern "C" fn clean_up<O: Single<M>, M>(request: *mut Request, state: State) {
    // SAFETY: the C contract.
    unsafe {
        if O::REPORTS_PROGRESS
            && state == State::TIMED_OUT
            && let Some(work) = RequestState::<O::Family>::of(request)
        {
            work.operation().inspect(|operation| operation.cancel_and_wait());
            let failure = collect::<O, M>(work).and_then(Result::err);
            work.failure.set(failure.filter(|&errno| errno != libc::ECANCELED));
        }
        abandon::<O::Family>(request, state);
    }
}

/// The body of a `_recv` function: `deliver` hands a success over.
pub(super) unsafe fn receive<F: Family>(
    request: *mut Request,
    deliver: impl FnOnce(F::Value, &Rc<Core>),
) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        let Some(work) = RequestState::<F>::of(request) else { return libc::EINVAL };
        let errno = match work.value.take() {
            Some(value) => {
                deliver(value, &work.core);
                0
            }
            None if (*request).is_in_progress() => return libc::EINPROGRESS,
            None => work.failure.get().unwrap_or_else(|| (*request).errno()),
        };
        tevent_req_received(request);
        errno
    }
}

/// Like [`receive`], for a result that becomes a child of `parent`. If memory is short for that,
/// the request keeps it.
pub(super) unsafe fn receive_object<F: Family, T: Object>(
    request: *mut Request,
    parent: Parent,
    place: *mut *mut T,
    make: impl FnOnce(F::Value, &Rc<Core>) -> T,
) -> c_int {
    // SAFETY: the C contract. There is an object to fill only if there is a value to fill it with.
    unsafe {
        let has_value = RequestState::<F>::of(request).is_some_and(RequestState::has_value);
        match Reservation::reserve(parent, if has_value { place } else { ptr::null_mut() }) {
            Ok(reservation) => {
                receive::<F>(request, |value, core| reservation.fill(make(value, core)))
            }
            Err(errno) => errno,
        }
    }
}
