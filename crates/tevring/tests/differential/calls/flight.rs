//! A submitted operation, and the ways to stop it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::io::Errno;
use tevring::op::{Multishot, Operation};
use tevring::{Context, Pending, Shot};

use super::reply::Reply;
use super::{Call, pick};
use crate::search::PATIENCE;

/// What a program does with an operation that it has submitted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Finish,
    Cancel,
    Deadline,
    Drop,
    /// It is paused once it has started, so that it may finish unseen before the drop.
    PauseAndDrop,
}

impl Fate {
    pub fn any(rng: &mut Rng) -> Self {
        let stop = pick(rng, &[Self::Cancel, Self::Deadline, Self::Drop, Self::PauseAndDrop]);
        if rng.bool() { Self::Finish } else { stop }
    }

    pub fn drops(self) -> bool {
        matches!(self, Self::Drop | Self::PauseAndDrop)
    }

    /// For a call whose effect could not be told afterwards if it were dropped.
    pub fn reported(self) -> Self {
        if self.drops() { Self::Cancel } else { self }
    }
}

/// How far the loop and the kernel get before a program's next action.
#[derive(Clone, Copy)]
pub struct Delay {
    pub passes: u8,
    micros: u64,
}

impl Delay {
    pub fn any(rng: &mut Rng) -> Self {
        Self { passes: pick(rng, &[0, 1, 1, 1, 2, 3, 5]), micros: pick(rng, &[0, 0, 0, 30, 200]) }
    }

    pub fn pass(self, ctx: &Context) {
        for _ in 0..self.passes {
            ctx.step().unwrap();
        }
        self.sleep();
    }

    pub fn sleep(self) {
        std::thread::sleep(Duration::from_micros(self.micros));
    }
}

impl fmt::Debug for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passes + {} us", self.passes, self.micros)
    }
}

/// Runs the loop until `check` gives something.
#[track_caller]
pub fn run_until<T>(
    ctx: &Context,
    what: impl fmt::Debug,
    mut check: impl FnMut() -> Option<T>,
) -> T {
    let end = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < end, "waited in vain for {what:?}");
        // `check` may wait for something that is no event of the loop's.
        ctx.run_once_timeout(Duration::from_millis(1)).unwrap();
    }
}

#[track_caller]
pub fn finish<O: Operation>(ctx: &Context, operation: O) -> O::Output {
    let output = Rc::new(RefCell::new(None));
    let kept = output.clone();
    let _pending = ctx.submit(operation, move |_, result| drop(kept.replace(Some(result))));
    run_until(ctx, std::any::type_name::<O>(), || output.take())
}

/// Some replies need the loop to be made, so a handler only queues the means.
type Queued = Box<dyn FnOnce(&Context) -> Reply>;

pub struct Flight {
    pending: Option<Pending>,
    replies: Rc<RefCell<VecDeque<Queued>>>,
    /// The error that it may end with, now that it has been told to stop.
    stop: Option<Errno>,
}

impl Flight {
    pub fn single<O: Operation>(
        ctx: &Context,
        operation: O,
        reply: impl FnOnce(&Context, O::Output) -> Reply + 'static,
    ) -> Self {
        Self::with(|queue| {
            ctx.submit(operation, move |_, output| queue(Box::new(|ctx| reply(ctx, output))))
        })
    }

    pub fn chain<A: Operation, B: Operation>(
        ctx: &Context,
        (first, first_reply): (A, fn(A::Output) -> Reply),
        (next, next_reply): (B, fn(B::Output) -> Reply),
        always: bool,
    ) -> Self {
        let chain = if always { first.then_always(next) } else { first.then(next) };
        Self::with(|queue| {
            ctx.submit(chain, move |_, (first, next)| {
                queue(ready(first_reply(first)));
                queue(ready(next_reply(next)));
            })
        })
    }

    pub fn multishot<M: Multishot>(
        ctx: &Context,
        operation: M,
        item: fn(M::Item) -> Queued,
    ) -> Self {
        Self::with(|queue| {
            ctx.submit_multishot(operation, move |_, shot| match shot {
                Shot::Item(found) => queue(item(found)),
                Shot::End(end) => queue(ready(Reply::of(end, |()| Reply::End))),
                _ => {}
            })
        })
    }

    fn with(submit: impl FnOnce(Box<dyn Fn(Queued)>) -> Pending) -> Self {
        let replies = Rc::new(RefCell::new(VecDeque::new()));
        let kept = replies.clone();
        let pending = submit(Box::new(move |reply| kept.borrow_mut().push_back(reply)));
        Self { pending: Some(pending), replies, stop: None }
    }

    pub fn pause(&self) {
        self.pending.iter().for_each(Pending::pause);
    }

    pub fn meet(&mut self, fate: Fate) {
        let Some(pending) = self.pending.as_ref().filter(|pending| pending.is_pending()) else {
            return;
        };
        match fate {
            Fate::Finish => {}
            Fate::Cancel => {
                pending.cancel();
                self.stop = Some(Errno::CANCELED);
            }
            Fate::Deadline => {
                pending.set_deadline(Duration::ZERO);
                self.stop = Some(Errno::TIMEDOUT);
            }
            Fate::Drop | Fate::PauseAndDrop => self.pending = None,
        }
    }

    pub fn was_dropped(&self) -> bool {
        self.pending.is_none()
    }

    pub fn was_stopped(&self) -> bool {
        self.stop.is_some()
    }

    /// Whether `reply` says that the operation stopped as it was told to, and so had no effect.
    pub fn obeyed(&self, reply: &Reply) -> bool {
        self.stop.is_some_and(|errno| *reply == Reply::Failed(errno))
    }

    pub fn has_reply(&self) -> bool {
        !self.replies.borrow().is_empty()
    }

    /// Whether every reply has been taken.
    pub fn is_over(&self) -> bool {
        !self.has_reply() && !self.pending.as_ref().is_some_and(Pending::is_pending)
    }

    #[track_caller]
    pub fn wait(&self, ctx: &Context, what: impl fmt::Debug) -> Reply {
        run_until(ctx, what, || self.replies.borrow_mut().pop_front())(ctx)
    }
}

/// Lets the delay pass, and then has each call's flight meet its fate.
pub fn meet_fates(ctx: &Context, flights: &mut [Flight], calls: &[(Call, Fate)], delay: Delay) {
    delay.pass(ctx);
    flights.iter_mut().zip(calls).for_each(|(flight, &(_, fate))| flight.meet(fate));
}

pub fn ready(reply: Reply) -> Queued {
    Box::new(|_| reply)
}
