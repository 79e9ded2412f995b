//! Operations whose results the test collects.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use tevring::op::{self, Multishot, Operation};
use tevring::{Context, Descriptor, Pass, Pending, Shot, Trace};

use super::raw;
use crate::support::record::{Slot, with};

/// An operation under way.
pub struct Job<T> {
    pub pending: Pending,
    output: Slot<T>,
}

impl<T> Job<T> {
    #[track_caller]
    pub fn wait(self, ctx: &Context) -> T {
        ctx.run_until(|| !self.pending.is_pending()).unwrap();
        self.output.take().expect("the handler should have run")
    }

    pub fn with(self, change: impl FnOnce(Pending) -> Pending) -> Self {
        Self { pending: change(self.pending), ..self }
    }
}

pub fn start<O: Operation>(ctx: &Context, operation: O) -> Job<O::Output> {
    let output = Slot::new();
    let pending = ctx.submit(operation, with!(output => move |_, done| output.put(done)));
    Job { pending, output }
}

#[track_caller]
pub fn complete<O: Operation>(ctx: &Context, operation: O) -> O::Output {
    start(ctx, operation).wait(ctx)
}

/// Starts an operation and runs `meanwhile`; lets the operation end, and drops it unseen.
pub fn drop_unseen<O: Operation>(ctx: &Context, operation: O, meanwhile: impl FnOnce()) {
    let pending = Rc::new(ctx.submit(operation, |_, _| panic!("its handler should be held back")));
    let held = pending.clone();
    ctx.set_trace(move |point| {
        if point == Trace::AfterWait {
            held.pause();
        }
    });
    ctx.step().unwrap();
    ctx.clear_trace();
    meanwhile();
    ctx.run_once_timeout(std::time::Duration::from_millis(3)).unwrap();
}

/// A receive of up to 64 bytes.
pub fn recv_op(from: &Descriptor) -> op::Recv<Vec<u8>> {
    op::Recv::new(from, Vec::with_capacity(64))
}

/// What a receive gave.
#[track_caller]
pub fn bytes((result, buffer): op::Done<Vec<u8>>) -> Result<Vec<u8>, i32> {
    let len = raw(result)?;
    assert_eq!(buffer.len(), len);
    Ok(buffer)
}

#[track_caller]
pub fn recv(ctx: &Context, from: &Descriptor) -> Result<Vec<u8>, i32> {
    bytes(complete(ctx, recv_op(from)))
}

/// Hands everything to the kernel and runs the handlers that are due.
pub fn settle(ctx: &Context) {
    while ctx.step().unwrap() == Pass::Handled {}
}

/// A multishot operation under way, whose consumer holds what it is given.
pub struct Shots<T> {
    pub pending: Pending,
    seen: Rc<RefCell<VecDeque<Shot<T>>>>,
}

pub fn start_many<M: Multishot>(ctx: &Context, operation: M) -> Shots<M::Item> {
    let seen = Rc::new(RefCell::new(VecDeque::new()));
    let note = with!(seen => move |_: &Context, shot| seen.borrow_mut().push_back(shot));
    Shots { pending: ctx.submit_multishot(operation, note), seen }
}

impl<T> Shots<T> {
    /// How many shots the test has yet to take.
    pub fn held(&self) -> usize {
        self.seen.borrow().len()
    }

    #[track_caller]
    pub fn next(&self, ctx: &Context) -> Shot<T> {
        ctx.run_until(|| self.held() > 0).unwrap();
        self.seen.borrow_mut().pop_front().unwrap()
    }

    #[track_caller]
    pub fn item(&self, ctx: &Context) -> T {
        match self.next(ctx) {
            Shot::Item(item) => item,
            other => unexpected(other),
        }
    }

    /// The reason for the stall that must come next.
    #[track_caller]
    pub fn stall(&self, ctx: &Context) -> i32 {
        match self.next(ctx) {
            Shot::Stalled(error) => error.raw_os_error().unwrap(),
            other => unexpected(other),
        }
    }

    /// Passes on the remaining items, and returns how the operation ended.
    #[track_caller]
    pub fn finish(self, ctx: &Context, mut each: impl FnMut(T)) -> Result<(), i32> {
        loop {
            match self.next(ctx) {
                Shot::Item(item) => each(item),
                Shot::End(result) => {
                    assert!(!self.pending.is_pending());
                    return raw(result);
                }
                other => unexpected(other),
            }
        }
    }

    /// The end that must come next.
    #[track_caller]
    pub fn end(self, ctx: &Context) -> Result<(), i32> {
        self.finish(ctx, |_| panic!("an item came before the end"))
    }
}

#[track_caller]
fn unexpected<T>(shot: Shot<T>) -> ! {
    match shot {
        Shot::Stalled(error) => panic!("an unexpected stall: {error}"),
        Shot::End(result) => panic!("an unexpected end: {result:?}"),
        _ => panic!("an unexpected item"),
    }
}
