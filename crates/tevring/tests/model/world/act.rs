//! Each action, taken on the real context and on the model alike.

use std::ops::{Add, Sub};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;
use tevring::{Context, Deadline, ErrorKind, Immediate, Interest, Timer, Watch, WatchEvent};

use super::{World, duration};
use crate::action::{Action, Millis, Target, When};
use crate::model::{Call, Id};
use crate::socket::Socket;

/// Kept after its event has ended, so that stale handles are exercised too.
pub enum Handle {
    Immediate(Immediate),
    Timer(Timer),
    Watch(Watch),
}

/// The handler that is running, and what its argument lets it do to itself.
pub struct Running<'a> {
    pub call: Call,
    cancel: Option<&'a dyn Fn()>,
    set_interest: Option<&'a dyn Fn(Interest) -> tevring::Result<()>>,
}

impl World {
    pub(super) fn act(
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
