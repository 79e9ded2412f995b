//! `struct tevring_file`: making, opening, registering and closing one.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::rc::Rc;
use std::{io, ptr};

use tevring::Descriptor;
use tevring::engine::Host;
use tevring::op::Open;

use super::arguments::{array, text};
use super::buffer::Reservation;
use super::request::{Family, RequestState, Single, create, receive, receive_object, send};
use crate::event::operation::host;
use crate::request::types::Request;
use crate::support::process::{Outcome, errno_of, fail};
use crate::support::talloc::{Object, Parent};
use crate::types::{Context, Core};

pub(super) struct File {
    core: Rc<Core>,
    /// `None` once it has been given back.
    descriptor: RefCell<Option<Descriptor>>,
}

impl Object for File {
    const NAME: &CStr = c"struct tevring_file";
}

impl File {
    pub(super) fn new(core: &Rc<Core>, descriptor: Descriptor) -> Self {
        Self { core: core.clone(), descriptor: RefCell::new(Some(descriptor)) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if let Some(descriptor) = self.descriptor.take() {
            self.core.engine.close_descriptor(host(&self.core), &descriptor);
            self.core.wake();
        }
    }
}

pub(super) fn descriptor_of(file: Option<&File>) -> Outcome<Descriptor> {
    file.and_then(|file| file.descriptor.borrow().clone()).ok_or(libc::EBADF)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_file_new(parent: Parent, ev: &Context, fd: c_int) -> *mut File {
    let (core, mut file) = (&ev.scope.core, ptr::null_mut());
    if ev.scope.main().is_none() {
        return fail(libc::EINVAL, file);
    }
    // SAFETY: the C contract, by which an open `fd` is ours once nothing more can fail.
    unsafe {
        if libc::fcntl(fd, libc::F_GETFD) < 0 {
            return fail(libc::EBADF, file);
        }
        let Ok(reservation) = Reservation::reserve(parent, &raw mut file) else {
            return fail(libc::ENOMEM, file);
        };
        reservation.fill(File::new(
            core,
            core.engine.adopt_descriptor(host(core), OwnedFd::from_raw_fd(fd)),
        ));
    }
    file
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_file_borrow(parent: Parent, ev: &Context, fd: c_int) -> *mut File {
    // SAFETY: the C contract. Nothing can close `fd` before it is marked.
    unsafe {
        let file = tevring_file_new(parent, ev, fd);
        descriptor_of(file.as_ref()).iter().for_each(Descriptor::keep_open);
        file
    }
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn tevring_file_fd(file: Option<&File>) -> c_int {
    descriptor_of(file).ok().and_then(|fd| fd.with_fd(|fd| fd.as_raw_fd())).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn tevring_file_take_fd(file: Option<&File>) -> c_int {
    let Some((file, descriptor)) = file.and_then(|file| Some((file, file.descriptor.take()?)))
    else {
        return fail(libc::EBADF, -1);
    };
    // What went with a wrapper may not have been collected yet.
    file.core.flush_releases();
    match descriptor.into_fd() {
        Ok(fd) => fd.into_raw_fd(),
        Err(descriptor) => {
            file.descriptor.replace(Some(descriptor));
            fail(libc::EBUSY, -1)
        }
    }
}

struct Registering;

impl Family for Registering {
    const STATE: &CStr = c"struct tevring_register_files_state";
    type Value = ();
}

fn register_all(core: &Rc<Core>, files: &[Option<&File>]) -> Outcome<()> {
    let set = |fd: &Descriptor, registered| core.engine.set_registered(host(core), fd, registered);
    let mut added = Vec::new();
    let outcome = files.iter().try_for_each(|&file| {
        let descriptor = descriptor_of(file)?;
        let is_new = !descriptor.is_registered();
        set(&descriptor, true).map_err(|error| errno_of(&error))?;
        added.extend(is_new.then_some(descriptor));
        Ok(())
    });
    outcome.inspect_err(|_| added.iter().for_each(|descriptor| drop(set(descriptor, false))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_register_files_send(
    parent: Parent,
    ev: *mut Context,
    files: *const Option<&File>,
    count: usize,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        create(parent, ev, c"tevring_register_files_send", |work: &RequestState<Registering>, _| {
            register_all(&work.core, array(files, count)?).map(|()| work.keep(()))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_register_files_recv(request: *mut Request) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive::<Registering>(request, |(), _| ()) }
}

impl Family for Open {
    const STATE: &CStr = c"struct tevring_openat_state";
    type Value = Descriptor;
}

impl Single for Open {
    type Family = Self;

    fn value(file: Self::Output) -> io::Result<Descriptor> {
        file
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_openat_send(
    parent: Parent,
    ev: *mut Context,
    folder: Option<&File>,
    path: *const c_char,
    flags: c_int,
    mode: libc::mode_t,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        send(parent, ev, c"tevring_openat_send", || {
            let open = Open::new(text(path)?, flags).mode(mode);
            Ok(if folder.is_some() { open.relative_to(&descriptor_of(folder)?) } else { open })
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_openat_recv(
    request: *mut Request,
    parent: Parent,
    file: *mut *mut File,
) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive_object::<Open, _>(request, parent, file, |fd, core| File::new(core, fd)) }
}
