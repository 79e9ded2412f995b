//! Runs operations to their end, and puts their results in a form that can be compared.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use tevring::op::{Operation, Read};
use tevring::{Context, Descriptor, Pending, Trace};

/// A submitted operation, and its output once the handler has run.
pub struct Started<T> {
    pub pending: Pending,
    output: Rc<RefCell<Option<T>>>,
}

impl<T> Started<T> {
    pub fn is_done(&self) -> bool {
        self.output.borrow().is_some()
    }

    #[track_caller]
    pub fn wait(&self, ctx: &Context) -> T {
        ctx.run_until(|| self.is_done()).unwrap();
        self.output.take().unwrap()
    }
}

pub fn start<O: Operation>(ctx: &Context, operation: O) -> Started<O::Output> {
    let output = Rc::new(RefCell::new(None));
    let kept = output.clone();
    let pending = ctx.submit(operation, move |_, result| *kept.borrow_mut() = Some(result));
    Started { pending, output }
}

#[track_caller]
pub fn finish<O: Operation>(ctx: &Context, operation: O) -> O::Output {
    start(ctx, operation).wait(ctx)
}

/// Starts an operation, and holds its handler back for good.
pub fn start_unseen<O: Operation>(ctx: &Context, operation: O) -> Pending {
    let pending = Rc::new(ctx.submit(operation, |_, _| panic!("its handler should be held back")));
    let held = pending.clone();
    ctx.set_trace(move |point| {
        if point == Trace::AfterWait {
            held.pause();
        }
    });
    ctx.step().unwrap();
    ctx.clear_trace();
    Rc::into_inner(pending).unwrap()
}

/// The same, and gives a quick one time to end.
pub fn finish_unseen<O: Operation>(ctx: &Context, operation: O) -> Pending {
    let pending = start_unseen(ctx, operation);
    ctx.run_once_timeout(std::time::Duration::from_millis(3)).unwrap();
    pending
}

/// The value, or the error's number.
#[track_caller]
pub fn code<T>(result: Result<T, impl Into<io::Error>>) -> Result<T, i32> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(value),
        Err(error) => match error.raw_os_error() {
            Some(number) => Err(number),
            None => panic!("no error number in: {error}"),
        },
    }
}

/// The error's number, if there was an error.
#[track_caller]
pub fn errno<T>(result: Result<T, impl Into<io::Error>>) -> Option<i32> {
    code(result).err()
}

/// What a read gave, checked against the count that it reported.
#[track_caller]
pub fn bytes(
    (count, buffer): (io::Result<usize>, impl std::ops::Deref<Target = [u8]>),
) -> Result<Vec<u8>, i32> {
    assert_eq!(code(count)?, buffer.len());
    Ok(buffer.to_vec())
}

/// A read of up to 64 bytes.
pub fn short_read(from: &Descriptor) -> Read<Vec<u8>> {
    Read::new(from, Vec::with_capacity(64))
}
