//! What the rows that submit operations share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tevring::op::Operation;
use tevring::{Backend, Builder, Context, Feature, Readiness};

use super::contract::{Contender, Setting};
use super::problem::Problem;
use super::timing::{Sample, time_for};

/// A builder that the environment's choice of back end and readiness does not reach.
pub fn builder_for(backend: Backend) -> Builder {
    Context::builder().backend(backend).readiness(Readiness::Batched)
}

/// The library emulates a missing feature, which would make a row's name untrue.
pub fn require(context: &Context, features: &[Feature]) -> Result<(), Problem> {
    let missing = features.iter().find(|&&feature| !context.uses(feature));
    missing.map_or(Ok(()), |&feature| Err(Problem::lacks(feature)))
}

/// An operation to run again and again in each of several *slots*, which have a buffer each.
pub trait Repeated: 'static {
    type Operation: Operation;
    type Buffer: 'static;

    fn start(&self, slot: usize, buffer: Self::Buffer) -> Self::Operation;
    /// Checks the result, and gives the buffer back.
    fn finish(
        &self,
        output: <Self::Operation as Operation>::Output,
    ) -> Result<Self::Buffer, Problem>;
}

/// Keeps one operation in flight in every slot during a turn, and none between turns.
pub struct Repeater<J: Repeated> {
    context: Context,
    slots: Rc<Slots<J>>,
}

struct Slots<J: Repeated> {
    job: J,
    idle: RefCell<Vec<J::Buffer>>,
    repeating: Cell<bool>,
    completed: Cell<u64>,
    problem: Cell<Option<Problem>>,
}

impl<J: Repeated> Repeater<J> {
    pub fn new(context: Context, job: J, buffers: Vec<J::Buffer>) -> Self {
        let slots = Slots {
            job,
            idle: RefCell::new(buffers),
            repeating: Cell::new(false),
            completed: Cell::new(0),
            problem: Cell::new(None),
        };
        Self { context, slots: Rc::new(slots) }
    }

    /// Keeps the slots busy during `turn`, which is lent a way to wait for so many completions.
    pub fn running<T>(
        &self,
        turn: impl FnOnce(&dyn Fn(u64) -> Result<u64, Problem>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.slots.repeating.set(true);
        for (slot, buffer) in self.slots.idle.take().into_iter().enumerate() {
            Rc::clone(&self.slots).submit(&self.context, slot, buffer);
        }
        let outcome = turn(&|count| self.complete(count));
        self.slots.repeating.set(false);
        self.context.run().map_err(Problem::failed)?;
        self.slots.problem.take().map_or(outcome, Err)
    }

    fn complete(&self, count: u64) -> Result<u64, Problem> {
        let slots = &*self.slots;
        let before = slots.completed.get();
        let done = || slots.completed.get() - before >= count || !slots.repeating.get();
        self.context.run_until(done).map_err(Problem::failed)?;
        slots.problem.take().map_or(Ok(slots.completed.get() - before), Err)
    }
}

impl<J: Repeated> Slots<J> {
    fn submit(self: Rc<Self>, ctx: &Context, slot: usize, buffer: J::Buffer) {
        let operation = self.job.start(slot, buffer);
        let pending = ctx.submit(operation, move |ctx, output| match self.job.finish(output) {
            Ok(buffer) if self.repeating.get() => {
                self.completed.set(self.completed.get() + 1);
                self.submit(ctx, slot, buffer);
            }
            Ok(buffer) => self.idle.borrow_mut().push(buffer),
            Err(problem) => {
                self.repeating.set(false);
                self.problem.set(Some(problem));
            }
        });
        pending.detach();
    }
}

impl<J: Repeated> Contender for Repeater<J> {
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem> {
        self.running(|complete| time_for(length, complete))
    }

    fn setting(&self) -> Option<Setting> {
        Some(Setting::of(&self.context))
    }
}
