//! The functions of `c/tevring_vfs.h`, which has the terms that make each call sound.

#![allow(unsafe_code)]
#![expect(clippy::redundant_allocation, reason = "C holds a shared back-off by a box")]

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use tevring::op::GetXattr;
use tevring::{Backend, Buffer, Context, Feature, Readiness};

use crate::back_off::BackOff;
use crate::file::{File, Started, Transfer};
use crate::runner::{Answer, Job, RETRY, Report, Runner};

type Log = unsafe extern "C" fn(level: c_int, message: *const c_char);
type Done = unsafe extern "C" fn(request: *mut c_void, result: isize, value: *const u8);

const ERROR: c_int = 0;
const NOTICE: c_int = 3;

/// `struct tevring_vfs`.
struct Module {
    runner: Runner,
    log: Log,
    done: Done,
    /// The last run failed, and the log has been told.
    is_failing: Cell<bool>,
}

/// `struct tevring_vfs_job`. Once it has been freed, its request must hear nothing.
struct Handle {
    job: Rc<Job>,
    request: Request,
}

type Request = Rc<Cell<*mut c_void>>;

fn say(log: Log, level: c_int, message: String) {
    // SAFETY: the header's terms.
    unsafe { log(level, CString::new(message).unwrap_or_default().as_ptr()) };
}

fn tell(done: Done, request: *mut c_void, result: io::Result<Answer>) {
    let (result, value) = match &result {
        Ok(Answer::Count(count)) => (*count as isize, ptr::null()),
        Ok(Answer::Value(value)) => (value.len() as isize, value.as_ptr()),
        Err(error) => (-(error.raw_os_error().unwrap_or(libc::EIO) as isize), ptr::null()),
    };
    if !request.is_null() {
        // SAFETY: the header's terms.
        unsafe { done(request, result, value) };
    }
}

impl Module {
    /// `start` makes a report only if it hands the request off.
    fn start(
        &self,
        request: *mut c_void,
        start: impl FnOnce(&mut dyn FnMut() -> Report) -> Started,
    ) -> Option<Box<Handle>> {
        let (mut shared, done) = (None, self.done);
        let started = start(&mut || {
            let request = shared.insert(Rc::new(Cell::new(request))).clone();
            Box::new(move |result| tell(done, request.get(), result))
        });
        match started {
            Started::HandedOff(job) => shared.map(|request| Box::new(Handle { job, request })),
            Started::AtOnce(result) => {
                tell(done, request, result.map(Answer::Count));
                None
            }
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevring_vfs_new(most_threads: c_int, log: Log, done: Done) -> Option<Box<Module>> {
    let builder = Context::builder().max_workers(most_threads.clamp(1, 1024) as u32);
    // Its handlers run inside one of smbd's, which the drop-in watches.
    let builder = builder.stall(std::time::Duration::ZERO).stats(false);
    let runner = Runner::new(&builder).or_else(|error| {
        say(log, ERROR, format!("trying the default settings instead: {error}"));
        Runner::new(&builder.backend(Backend::Auto).readiness(Readiness::Fresh))
    });
    let complain = |error: &_| say(log, ERROR, format!("leaving all to the next module: {error}"));
    let runner = runner.inspect_err(complain).ok()?;
    Some(Box::new(Module { runner, log, done, is_failing: Cell::new(false) }))
}

#[unsafe(no_mangle)]
extern "C" fn tevring_vfs_describe(module: &Module) {
    let ctx = &module.runner.ctx;
    let message = match ctx.fallback_reason() {
        _ if ctx.uses(Feature::IoUring) => "what may wait goes to io_uring".into(),
        Some(reason) => format!("what may wait goes to threads: {reason}"),
        None => "what may wait goes to threads".into(),
    };
    say(module.log, NOTICE, message);
}

#[unsafe(no_mangle)]
extern "C" fn tevring_vfs_descriptor(module: &Module) -> c_int {
    if module.runner.is_usable() { module.runner.descriptor() } else { -1 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_vfs_set_user(
    module: &Module,
    uid: u32,
    gid: u32,
    groups: *const u32,
    count: usize,
) {
    let groups = match count {
        0 => &[],
        // SAFETY: there are that many.
        _ => unsafe { std::slice::from_raw_parts(groups, count) },
    };
    module.runner.set_user(uid, gid, groups);
}

#[unsafe(no_mangle)]
extern "C" fn tevring_vfs_run(module: &Module) -> i64 {
    let timeout = module.runner.run();
    let was_failing = module.is_failing.replace(timeout.is_err());
    if let (Err(error), false) = (&timeout, was_failing) {
        say(module.log, ERROR, format!("requests are held up: {error}"));
    }
    timeout.unwrap_or(Some(RETRY)).map_or(-1, |timeout| timeout.as_micros() as i64 + 1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_vfs_file_new(module: &'static Module, fd: c_int) -> Box<File> {
    // SAFETY: the number stays open until the file is freed, and the descriptor never closes it.
    let (number, fd) = unsafe { (BorrowedFd::borrow_raw(fd), OwnedFd::from_raw_fd(fd)) };
    let fd = module.runner.ctx.descriptor(fd);
    fd.keep_open();
    Box::new(File::new(&module.runner, number, fd))
}

#[unsafe(no_mangle)]
extern "C" fn tevring_vfs_file_free(_: Option<Box<File>>) {}

#[unsafe(no_mangle)]
extern "C" fn tevring_vfs_back_off_new() -> Box<Rc<BackOff>> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn tevring_vfs_back_off_free(_: Option<Box<Rc<BackOff>>>) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_vfs_read(
    module: &Module,
    request: *mut c_void,
    file: &File,
    data: NonNull<u8>,
    size: usize,
    offset: u64,
) -> Option<Box<Handle>> {
    // SAFETY: the memory lasts until the job is freed, which waits for its operations.
    let rest = unsafe { Buffer::lent(data, 0, size) };
    module.start(request, |report| file.read(Transfer { rest, offset, done: 0 }, report))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_vfs_write(
    module: &Module,
    request: *mut c_void,
    file: &File,
    data: NonNull<u8>,
    size: usize,
    offset: u64,
    back_off: Option<&Rc<BackOff>>,
) -> Option<Box<Handle>> {
    // SAFETY: as for a read.
    let rest = unsafe { Buffer::lent(data, size, size) };
    module.start(request, |report| file.write(Transfer { rest, offset, done: 0 }, back_off, report))
}

#[unsafe(no_mangle)]
extern "C" fn tevring_vfs_fsync(
    module: &Module,
    request: *mut c_void,
    file: &File,
) -> Option<Box<Handle>> {
    module.start(request, |report| Started::HandedOff(file.flush(report())))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_vfs_getxattr(
    module: &Module,
    request: *mut c_void,
    fd: c_int,
    name: *const c_char,
) -> Option<Box<Handle>> {
    // SAFETY: it is a C string.
    let name = OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes());
    // `fgetxattr` refuses a path-only descriptor, and the name could have become a symbolic link.
    let get = GetXattr::path(format!("/proc/self/fd/{fd}"), name);
    module.start(request, |report| {
        let job = module.runner.new_job(None, report());
        job.submit(&module.runner.ctx, get, |job, _, value| job.finish(value.map(Answer::Value)));
        Started::HandedOff(job)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tevring_vfs_job_free(module: &Module, handle: Option<Box<Handle>>) {
    if let Some(handle) = handle {
        handle.request.set(ptr::null_mut());
        module.runner.stop(&handle.job);
    }
}
