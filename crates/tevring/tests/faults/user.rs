//! A careful user of the library, who examines each error, waits a little and tries again.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{io, thread};

use tevring::op::Operation;
use tevring::{Context, Pending};

/// The pause after an error, so that whatever spins is not the user.
const BREATH: Duration = Duration::from_millis(2);
const MOST_REPORTS: u32 = 200;

/// Not zero while the main thread does the test's own work. A tracer reads it.
pub static OWN_WORK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HARDSHIP: RefCell<Rc<dyn Hardship>> = RefCell::new(Rc::new(Ease));
    static REPORTS: Cell<u32> = const { Cell::new(0) };
}

/// What a scenario has to live with.
pub trait Hardship {
    /// The error numbers that the library may report.
    fn errors(&self) -> Vec<i32> {
        Vec::new()
    }

    /// What a [`tevring::Error`] must mention.
    fn call(&self) -> &str {
        ""
    }

    /// Begins the hardship, or suspends it for the test's own work.
    fn impose(&self, _on: bool) {}

    /// Follows each error that is reported, during a suspension. It may [`give_up`].
    fn relieve(&self, _error: &dyn Error) {}

    /// The bytes and the rings that the library cannot take back from the kernel, at most.
    fn stranded(&self) -> (usize, usize) {
        (0, 0)
    }

    /// Precedes each pass of the loop, and each attempt at a call.
    fn step(&self) {}
}

/// No hardship at all, so that any error fails the test.
pub struct Ease;

impl Hardship for Ease {}

/// Runs `body` under `hardship`, and returns how many errors were reported.
pub fn endure(hardship: Rc<dyn Hardship>, body: impl FnOnce()) -> u32 {
    let earlier = HARDSHIP.replace(hardship.clone());
    REPORTS.set(0);
    OWN_WORK.store(0, Ordering::SeqCst);
    hardship.impose(true);
    until_given_up(body);
    OWN_WORK.store(1, Ordering::SeqCst);
    hardship.impose(false);
    HARDSHIP.set(earlier);
    REPORTS.get()
}

fn hardship() -> Rc<dyn Hardship> {
    HARDSHIP.with_borrow(Rc::clone)
}

/// Does work that is the test's and not the library's, and so is spared the hardship.
pub fn own<T>(work: impl FnOnce() -> T) -> T {
    if OWN_WORK.swap(1, Ordering::SeqCst) != 0 {
        return work();
    }
    hardship().impose(false);
    let result = work();
    hardship().impose(true);
    OWN_WORK.store(0, Ordering::SeqCst);
    result
}

/// Checks that `error` names the hardship, and waits for that to pass.
#[track_caller]
pub fn report(error: &(dyn Error + 'static)) {
    let hardship = hardship();
    let (errno, detailed) = cause(error);
    assert!(
        errno.is_some_and(|errno| hardship.errors().contains(&errno)),
        "the error {error:?} does not carry one of the numbers {:?}",
        hardship.errors()
    );
    let call = hardship.call();
    assert!(!detailed || error.to_string().contains(call), "{error:?} does not name {call}");
    REPORTS.set(REPORTS.get() + 1);
    assert!(REPORTS.get() <= MOST_REPORTS, "the error outlasted its cause: {error:?}");
    own(|| {
        hardship.relieve(error);
        thread::sleep(BREATH);
    });
}

struct GaveUp;

/// Leaves the scenario, dropping all that it has.
pub fn give_up() -> ! {
    resume_unwind(Box::new(GaveUp))
}

/// Runs `body` until it ends or the user gives up.
pub fn until_given_up(body: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(body))
        && !panic.is::<GaveUp>()
    {
        resume_unwind(panic);
    }
}

/// The error number, and whether it came with the library's own words. An operation's is bare.
fn cause(error: &(dyn Error + 'static)) -> (Option<i32>, bool) {
    if let Some(error) = error.downcast_ref::<tevring::Error>() {
        return (error.raw_os_error(), true);
    }
    match error.downcast_ref::<io::Error>().map(|error| (error.raw_os_error(), error.get_ref())) {
        Some((_, Some(inner))) => cause(inner),
        Some((errno, None)) => (errno, false),
        None => error.source().map_or((None, false), cause),
    }
}

/// The value, or `None` once the error has been reported.
#[track_caller]
pub fn checked<T, E: Error + 'static>(result: Result<T, E>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(error) => {
            report(&error);
            None
        }
    }
}

#[track_caller]
pub fn retry<T, E: Error + 'static>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    loop {
        hardship().step();
        if let Some(value) = checked(attempt()) {
            return value;
        }
    }
}

pub async fn retry_async<T, E: Error + 'static>(
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    loop {
        hardship().step();
        if let Some(value) = checked(attempt().await) {
            return value;
        }
    }
}

#[track_caller]
pub fn run_until(ctx: &Context, mut done: impl FnMut() -> bool) {
    retry(|| {
        ctx.run_until(|| {
            hardship().step();
            done()
        })
    });
}

/// A failure of the loop does not cost the future its progress.
#[track_caller]
pub fn block_on<T>(ctx: &Context, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    retry(|| ctx.block_on(future.as_mut()))
}

/// An operation under way.
pub struct Started<T> {
    pub handle: Pending,
    output: Rc<RefCell<Option<T>>>,
}

impl<T> Started<T> {
    #[track_caller]
    pub fn finish(self, ctx: &Context) -> T {
        run_until(ctx, || self.output.borrow().is_some());
        assert!(!self.handle.is_pending(), "an operation outlived its result");
        self.output.take().expect("the loop ran until it came")
    }
}

pub fn start<O: Operation<Output: 'static>>(ctx: &Context, operation: O) -> Started<O::Output> {
    let output = Rc::new(RefCell::new(None));
    let slot = output.clone();
    Started {
        handle: ctx.submit(operation, move |_, result| drop(slot.replace(Some(result)))),
        output,
    }
}

#[track_caller]
pub fn complete<O: Operation<Output: 'static>>(ctx: &Context, operation: O) -> O::Output {
    start(ctx, operation).finish(ctx)
}

/// Submits the operation that `make` gives, until one succeeds.
#[track_caller]
pub fn achieve<T: 'static, O: Operation<Output = io::Result<T>>>(
    ctx: &Context,
    make: impl Fn() -> O,
) -> T {
    retry(|| complete(ctx, make()))
}
