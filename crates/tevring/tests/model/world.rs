//! Plays a sequence on a real context, and holds each pass up to the model.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::{Add, Sub};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};
use std::{array, mem};

use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;
use tevring::{
    Context, Deadline, ErrorKind, Immediate, Interest, Pass, Timer, VirtualClock, Watch, WatchEvent,
};
use tevring_testkit::Setup;

use crate::action::{Action, Millis, Move, SOCKETS, Target, When};
use crate::model::{Call, Id, Model};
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

/// Kept after its event has ended, so that stale handles are exercised too.
enum Handle {
    Immediate(Immediate),
    Timer(Timer),
    Watch(Watch),
}

/// The handler that is running, and what its argument lets it do to itself.
struct Running<'a> {
    call: Call,
    cancel: Option<&'a dyn Fn()>,
    set_interest: Option<&'a dyn Fn(Interest) -> tevring::Result<()>>,
}

/// Each action, taken on the real context and on the model alike.
impl World {
    fn act(
        &mut self,
        context: &Context,
        action: Action,
        running: Option<&Running<'_>>,
    ) -> TestCaseResult {
        match action {
            Action::WatchOwned(at, interest) => self.watch(context, at, true, interest)?,
            Action::WatchBorrowed(at, interest) => self.watch(context, at, false, interest)?,
            Action::Timer(when) => {
                let id = self.next_id;
                let handler = self.one_shot(Call::Timer { id, missed: 0 });
                self.keep(Handle::Timer(context.at(deadline(context, when), handler)));
                self.model.add_timer(id, when, None);
            }
            Action::Every(period) => self.every(context, period),
            Action::Immediate => {
                let id = self.next_id;
                let handler = self.one_shot(Call::Immediate(id));
                self.keep(Handle::Immediate(context.immediate(handler)));
                self.model.add_immediate(id);
            }
            Action::SetInterest(target, interest) => {
                self.set_interest(target, interest, running)?;
            }
            Action::Reset(target, when) => {
                let id = self.find(target, running, |handle| matches!(handle, Handle::Timer(_)));
                if let Some((id, Handle::Timer(timer))) = id.map(|id| (id, &self.handles[&id])) {
                    let was_pending = timer.reset(deadline(context, when));
                    prop_assert_eq!(was_pending, self.model.reset_timer(id, when));
                }
            }
            Action::Cancel(target) => self.cancel(target, running),
            Action::Inspect => self.inspect(running.is_some())?,
            Action::Socket(at, traffic) => {
                if let Some(socket) = &mut self.sockets[at] {
                    socket.apply(traffic);
                }
            }
            Action::Close(at) => self.close(at),
            Action::Reopen(at) => {
                self.close(at);
                self.sockets[at] = Some(Socket::open());
            }
            Action::Advance(millis) => {
                self.clock.advance(duration(millis));
                self.now += duration(millis);
                self.model.move_clocks(millis, millis);
            }
            Action::StepWallClock(millis) => {
                self.clock.set_wall(shift(context.wall_now(), millis));
                self.model.move_clocks(0, millis);
            }
        }
        Ok(())
    }

    fn keep(&mut self, handle: Handle) {
        self.tell(format!("is event {}", self.next_id));
        self.handles.insert(self.next_id, handle);
        self.next_id += 1;
    }

    fn find(
        &mut self,
        target: Target,
        running: Option<&Running<'_>>,
        applies: fn(&Handle) -> bool,
    ) -> Option<Id> {
        let suitable = self.handles.iter().filter(|(_, handle)| applies(handle));
        let mut ids = suitable.map(|(&id, _)| id);
        let id = match target {
            Target::Nth(index) => ids.cycle().nth(index)?,
            Target::Running => {
                running.and_then(|running| ids.find(|&id| id == running.call.id()))?
            }
        };
        self.tell(format!("on event {id}"));
        Some(id)
    }

    fn one_shot(&self, call: Call) -> impl FnOnce(&Context) + use<> {
        let this = self.this.clone();
        move |context| {
            let running = Running { call, cancel: None, set_interest: None };
            Self::handle(&this, context, &running);
        }
    }

    fn every(&mut self, context: &Context, period: Millis) {
        let (id, this) = (self.next_id, self.this.clone());
        let timer = context.every(duration(period), move |context, tick| {
            let missed = tick.missed();
            let running = Running {
                call: Call::Timer { id, missed },
                cancel: Some(&|| tick.cancel()),
                set_interest: None,
            };
            Self::handle(&this, context, &running);
        });
        self.keep(Handle::Timer(timer));
        self.model.add_timer(id, When::After(period), Some(period));
    }

    fn watch_handler<T>(&self, id: Id) -> impl FnMut(&Context, &WatchEvent<'_, T>) + use<T> {
        let this = self.this.clone();
        move |context, event| {
            let ready = event.ready();
            let running = Running {
                call: Call::Watch { id, ready },
                cancel: Some(&|| event.cancel()),
                set_interest: Some(&|interest| event.set_interest(interest)),
            };
            Self::handle(&this, context, &running);
        }
    }

    fn watch(
        &mut self,
        context: &Context,
        at: usize,
        owned: bool,
        interest: Interest,
    ) -> TestCaseResult {
        let Some(socket) = &self.sockets[at] else {
            return Ok(());
        };
        let (id, stream) = (self.next_id, Rc::clone(&socket.watched));
        self.tell(format!("on descriptor {}", stream.as_raw_fd()));
        let watch = if owned {
            context.watch(stream, interest, self.watch_handler(id))?
        } else {
            context.watch_borrowed(&*stream, interest, self.watch_handler(id))?
        };
        self.keep(Handle::Watch(watch));
        self.model.add_watch(id, at, owned, interest);
        Ok(())
    }

    fn set_interest(
        &mut self,
        target: Target,
        interest: Interest,
        running: Option<&Running<'_>>,
    ) -> TestCaseResult {
        let id = self.find(target, running, |handle| matches!(handle, Handle::Watch(_)));
        let Some((id, Handle::Watch(watch))) = id.map(|id| (id, &self.handles[&id])) else {
            return Ok(());
        };
        let outcome = match (target, running.and_then(|running| running.set_interest)) {
            (Target::Running, Some(set_own_interest)) => set_own_interest(interest),
            _ => watch.set_interest(interest),
        };
        let modelled = self.model.watches.get(&id);
        match outcome {
            // It may also succeed on a closed descriptor that the loop has yet to notice.
            Ok(()) => {
                prop_assert!(modelled.is_some(), "an ended watch took a new interest");
                self.model.set_interest(id, interest);
            }
            Err(error) => {
                let ended = modelled.is_none_or(|watch| watch.socket.is_none());
                prop_assert!(ended && error.kind() == ErrorKind::Closed, "{}", error);
                self.model.remove(id);
            }
        }
        Ok(())
    }

    fn cancel(&mut self, target: Target, running: Option<&Running<'_>>) {
        let Some(id) = self.find(target, running, |_| true) else {
            return;
        };
        match (target, running.and_then(|running| running.cancel)) {
            (Target::Running, Some(cancel_itself)) => cancel_itself(),
            _ => drop(self.handles.remove(&id)),
        }
        self.model.remove(id);
    }

    fn inspect(&self, in_handler: bool) -> TestCaseResult {
        for (&id, handle) in &self.handles {
            let pending = self.model.is_pending(id);
            let (live, expected) = match (handle, self.model.watches.get(&id)) {
                (Handle::Immediate(immediate), _) => (immediate.is_pending(), pending),
                (Handle::Timer(timer), _) => (timer.is_pending(), pending),
                (Handle::Watch(watch), Some(modelled)) if modelled.socket.is_some() => {
                    prop_assert_eq!(watch.interest(), modelled.interest, "event {}", id);
                    (watch.is_active(), true)
                }
                // A running owned watch keeps its socket open until it returns.
                (Handle::Watch(_), Some(_)) if in_handler => continue,
                (Handle::Watch(watch), _) => (watch.is_active(), false),
            };
            prop_assert_eq!(live, expected, "whether event {} is live", id);
        }
        Ok(())
    }

    fn close(&mut self, at: usize) {
        self.model.watches.retain(|id, watch| {
            let on_this_socket = watch.socket.take_if(|socket| *socket == at).is_some();
            let dropped = on_this_socket && watch.owned;
            if dropped {
                self.handles.remove(id);
            }
            !dropped
        });
        let peer = self.sockets[at].take().and_then(Socket::close);
        self.bereft_peers.extend(peer);
    }
}

fn deadline(context: &Context, when: When) -> Deadline {
    match when {
        When::After(millis) => duration(millis).into(),
        When::Monotonic(millis) => shift(context.now(), millis).into(),
        When::Wall(millis) => shift(context.wall_now(), millis).into(),
    }
}

fn shift<T: Add<Duration, Output = T> + Sub<Duration, Output = T>>(time: T, millis: Millis) -> T {
    if millis < 0 { time - duration(millis) } else { time + duration(millis) }
}
