//! Plays a sequence on a real context, and holds each pass up to the model.

mod act;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};
use std::{array, mem};

use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;
use tevring::{Context, Interest, Pass, VirtualClock};
use tevring_testkit::Setup;

use self::act::{Handle, Running};
use crate::action::{Action, Millis, Move, SOCKETS};
use crate::model::{Id, Model};
use crate::socket::{Socket, drain_to_end};

pub struct World {
    this: Weak<RefCell<World>>,
    model: Model,
    clock: VirtualClock,
    /// The time that the model has been told of.
    now: Instant,
    sockets: [Option<Socket>; SOCKETS],
    /// The far ends of sockets just closed, which must see end of file.
    bereft_peers: Vec<UnixStream>,
    handles: BTreeMap<Id, Handle>,
    next_id: Id,
    /// What the next handler is to do.
    script: Vec<Action>,
    /// How long the present pass should wait, if it waits.
    expected_wait: Millis,
    /// The verdict on each handler call of the present pass.
    verdicts: Vec<TestCaseResult>,
    story: Vec<String>,
}

impl World {
    /// A failure tells all that happened up to it, one line each.
    pub fn play(setup: &Setup, moves: &[Move]) -> TestCaseResult {
        let clock = VirtualClock::new();
        let context = setup.builder().clock(clock.clone()).build()?;
        let world = Rc::new_cyclic(|this| {
            RefCell::new(Self {
                this: this.clone(),
                model: Model::new(setup.readiness()),
                clock,
                now: context.now(),
                sockets: array::from_fn(|_| Some(Socket::open())),
                bereft_peers: Vec::new(),
                handles: BTreeMap::new(),
                next_id: 0,
                script: Vec::new(),
                expected_wait: 0,
                verdicts: Vec::new(),
                story: Vec::new(),
            })
        });
        let make = |next: &Move| Self::make(&world, &context, next);
        let outcome = moves.iter().try_for_each(make).and_then(|()| {
            let passes = world.borrow().model.passes_to_serve_all();
            make(&Move::Steps(passes))
        });
        outcome.map_err(|fault| {
            let story = world.borrow().story.join("\n");
            TestCaseError::fail(format!("{story}\n{fault}"))
        })
    }

    fn make(world: &RefCell<Self>, context: &Context, next: &Move) -> TestCaseResult {
        let pass = |timeout, script: &[Action]| Self::pass(world, context, timeout, script);
        match next {
            Move::Do(action) => world.borrow_mut().take(context, *action, None)?,
            Move::Step(script) => pass(None, script)?,
            Move::Wait(timeout, script) => pass(Some(*timeout), script)?,
            Move::Steps(count) => (0..*count).try_for_each(|_| pass(None, &[]))?,
        }
        for peer in world.borrow_mut().bereft_peers.drain(..) {
            prop_assert!(drain_to_end(&peer), "a closed socket is still held open");
        }
        Ok(())
    }

    fn pass(
        world: &RefCell<Self>,
        context: &Context,
        timeout: Option<Millis>,
        script: &[Action],
    ) -> TestCaseResult {
        world.borrow_mut().before_pass(timeout, script);
        let pass = match timeout {
            Some(timeout) => context.run_once_timeout(duration(timeout))?,
            None => context.step()?,
        };
        let timeout = timeout.unwrap_or(0);
        world.borrow_mut().after_pass(context, timeout, pass)
    }

    fn before_pass(&mut self, timeout: Option<Millis>, script: &[Action]) {
        let line = timeout.map_or("step".into(), |ms| format!("wait up to {ms} ms"));
        self.story.push(line);
        self.script = script.to_vec();
        self.expected_wait = self.model.wait_within(timeout.unwrap_or(0));
    }

    fn after_pass(&mut self, context: &Context, timeout: Millis, pass: Pass) -> TestCaseResult {
        let verdicts = mem::take(&mut self.verdicts);
        let calls = verdicts.len();
        verdicts.into_iter().collect::<TestCaseResult>()?;
        prop_assert_eq!(calls, usize::from(pass == Pass::Handled), "{:?}", pass);
        if pass == Pass::Handled {
            return Ok(());
        }
        self.tell(format!("-> {pass:?}"));
        let waited = self.catch_up_with_clock(context)?;
        if pass == Pass::Idle {
            prop_assert_eq!(waited, timeout, "a wait lasts its timeout, once");
        }
        self.model.accept_rest(pass)
    }

    /// The body of every handler.
    fn handle(this: &Weak<RefCell<Self>>, context: &Context, running: &Running<'_>) {
        let world = this.upgrade().expect("handlers run only during a play");
        let mut world = world.borrow_mut();
        let verdict = world.judge_and_act(context, running);
        world.verdicts.push(verdict);
    }

    fn judge_and_act(&mut self, context: &Context, running: &Running<'_>) -> TestCaseResult {
        self.tell(format!("-> {:?}", running.call));
        self.catch_up_with_clock(context)?;
        self.model.accept(running.call)?;
        self.observe();
        for action in mem::take(&mut self.script) {
            self.take(context, action, Some(running))?;
        }
        self.model.handler_returned(running.call.id());
        Ok(())
    }

    fn take(
        &mut self,
        context: &Context,
        action: Action,
        running: Option<&Running<'_>>,
    ) -> TestCaseResult {
        let indent = if running.is_some() { "    " } else { "" };
        self.story.push(format!("{indent}{action:?}"));
        self.act(context, action, running)?;
        self.observe();
        Ok(())
    }

    /// Tells the model how long the pass waited, and returns that.
    fn catch_up_with_clock(&mut self, context: &Context) -> Result<Millis, TestCaseError> {
        let waited = context.now() - mem::replace(&mut self.now, context.now());
        if waited.is_zero() {
            return Ok(0);
        }
        prop_assert_eq!(waited, duration(self.expected_wait), "the clock jumped");
        self.model.move_clocks(self.expected_wait, self.expected_wait);
        Ok(self.expected_wait)
    }

    fn observe(&mut self) {
        let sockets = &self.sockets;
        self.model.observe(|at| sockets[at].as_ref().map_or(Interest::NONE, Socket::ready));
    }

    /// Adds to the last line of the story.
    fn tell(&mut self, words: String) {
        let line = self.story.last_mut().expect("a move has begun");
        line.push(' ');
        line.push_str(&words);
    }
}

fn duration(millis: Millis) -> Duration {
    Duration::from_millis(millis.unsigned_abs())
}
