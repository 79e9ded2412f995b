//! File calls that std or rustix makes on a worker thread. As operations, they run as whoever asked,
//! and keep their order with abandoned changes.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};

use rustix::io::Errno;

use super::Fallback::Pool;
use super::env::Env;
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Common, Function, Plan};
use super::{Facts, Operation};
use crate::resource::descriptor::Descriptor;
use crate::sys::call::address;

const EXAMINE: Facts = Facts::without_opcode("Examine", Pool);
const CHANGE: Facts = Facts::without_opcode("Change", Pool).refusing_direct().changing_files();

/// Work that cannot be stopped once begun, on a small stack. So it must be short, and not recurse.
pub(crate) struct OnThread<T> {
    common: Common,
    source: Option<Descriptor>,
    facts: &'static Facts,
    call: Call<T>,
}

/// It is given the numbers of the target and the source.
type Work<T> = Box<dyn FnOnce([RawFd; 2]) -> io::Result<T> + Send>;

/// The part that the worker thread uses.
struct Call<T> {
    work: Option<Work<T>>,
    numbers: [RawFd; 2],
    output: Option<io::Result<T>>,
}

/// # Safety
///
/// `number` must stay open for as long as the result is used.
unsafe fn borrow_file(number: RawFd) -> ManuallyDrop<File> {
    // SAFETY: the caller vouches for the number, and it is never closed through this.
    ManuallyDrop::new(unsafe { File::from_raw_fd(number) })
}

impl<T: Send + 'static> OnThread<T> {
    fn new(facts: &'static Facts, files: [Option<&Descriptor>; 2], work: Work<T>) -> Self {
        let call = Call { work: Some(work), numbers: [-1; 2], output: None };
        Self { common: Common::new(files[0]), source: files[1].cloned(), facts, call }
    }

    /// For work that changes no file.
    pub(crate) fn examining(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Self {
        Self::new(&EXAMINE, [None; 2], Box::new(|_| work()))
    }

    /// For work that may change any file.
    pub(crate) fn changing(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Self {
        Self::new(&CHANGE, [None; 2], Box::new(|_| work()))
    }

    pub(crate) fn changing_file(
        file: &Descriptor,
        work: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> Self {
        // SAFETY: the engine keeps an operation's descriptor open while a thread has its step.
        let work = |[file, _]: [RawFd; 2]| work(&*unsafe { borrow_file(file) });
        Self::new(&CHANGE, [Some(file), None], Box::new(work))
    }

    /// `work` is given the source and the target, neither of which may be direct.
    pub(crate) fn copying(
        source: &Descriptor,
        target: &Descriptor,
        work: impl FnOnce(&File, &File) -> io::Result<T> + Send + 'static,
    ) -> Self {
        let work = |[target, source]: [RawFd; 2]| {
            // SAFETY: the engine keeps both descriptors open while a thread has the step.
            let (source, target) = unsafe { (borrow_file(source), borrow_file(target)) };
            work(&source, &target)
        };
        Self::new(&CHANGE, [Some(target), Some(source)], Box::new(work))
    }
}

// SAFETY: the plan points to `call`, all of which may go to another thread.
unsafe impl<T: Send + 'static> OpImpl for OnThread<T> {
    op_fields!(|this| this.facts);

    fn plan(&mut self, _: &mut Env<'_>) -> Plan {
        let number = |file: &Option<Descriptor>| file.as_ref().map_or(-1, |file| file.0.raw());
        self.call.numbers = [number(&self.common.fd), number(&self.source)];
        let run = |call| {
            // SAFETY: the engine leaves the operation alone until the outcome.
            let call = unsafe { &mut *std::ptr::with_exposed_provenance_mut::<Call<T>>(call) };
            call.output = call.work.take().map(|work| work(call.numbers));
            Ok(0)
        };
        Plan::Function(Function(run, address(&raw mut self.call)))
    }

    fn second(&self) -> Option<&Descriptor> {
        self.source.as_ref()
    }

    fn release_descriptors(&mut self) {
        (self.common.fd, self.source) = (None, None);
    }

    fn force_error(&mut self, errno: Errno) {
        // In a forked child, the worker may have been in the middle of changing it.
        // SAFETY: the place is ours, and its old value is neither read nor dropped.
        unsafe { (&raw mut self.call).write(Call { work: None, numbers: [-1; 2], output: None }) };
        self.common.result = Err(errno);
    }
}

impl<T: Send + 'static> Operation for OnThread<T> {
    type Output = io::Result<T>;

    fn into_output(self) -> Self::Output {
        self.common.count()?;
        self.call.output.unwrap_or_else(|| Err(Errno::CANCELED.into()))
    }
}
