//! The calls in a record that have not returned.

use std::fmt::{self, Display};

use serde::Serialize;
use tevring::monitor::{Frame, Kind, Names, Snapshot};

use super::text::Span;

/// Which handler. The field names, here and below, are those of the JSON output.
#[derive(Clone, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Label {
    pub name: String,
    pub location: String,
    pub kind: &'static str,
}

impl Label {
    /// Stands for all the handlers for which there is no room.
    pub fn others() -> Self {
        Self { name: "(others)".into(), location: String::new(), kind: "other" }
    }
}

impl From<&Names> for Label {
    fn from(Names { name, location, kind }: &Names) -> Self {
        let label = |kind| Self { name: name.clone(), location: location.clone(), kind };
        kind.map(Kind::name).map_or_else(Self::others, label)
    }
}

impl Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {} at {}", self.kind, self.name, self.location)
    }
}

#[derive(Serialize)]
pub struct Call {
    #[serde(flatten)]
    pub label: Label,
    #[serde(rename = "loop")]
    pub loop_id: u32,
    /// Without inner handlers and nested waits, as in the stall log.
    #[serde(rename = "seconds")]
    pub own: Span,
    #[serde(rename = "elapsed_seconds")]
    pub elapsed: Span,
    /// False while it runs its own loop, which then serves others.
    #[serde(skip)]
    pub blocks_its_loop: bool,
}

/// A thread's unfinished calls.
#[derive(Serialize)]
pub struct Calls {
    /// The innermost, unless that is waiting in a nested loop.
    pub running: Option<Call>,
    /// The others, from the outermost.
    pub inside: Vec<Call>,
}

impl Calls {
    pub fn of(snapshot: &Snapshot) -> Self {
        let call = |(frame, inner): (&Frame, Option<&Frame>)| {
            let own_until = inner.map_or(snapshot.taken, |inner| inner.began);
            Some(Call {
                label: frame.names.as_ref()?.into(),
                loop_id: frame.loop_id,
                own: Span(own_until.saturating_sub(frame.began).saturating_sub(frame.nested)),
                elapsed: Span(snapshot.taken.saturating_sub(frame.began)),
                blocks_its_loop: inner.is_none_or(|inner| inner.loop_id != frame.loop_id),
            })
        };
        let mut calls: Vec<_> = with_inner(snapshot).map(call).collect();
        Self { running: calls.pop().flatten(), inside: calls.into_iter().flatten().collect() }
    }

    pub fn all(&self) -> impl Iterator<Item = &Call> {
        self.inside.iter().chain(&self.running)
    }

    /// The outermost call of another loop's, which the running one holds up too.
    pub fn blocked(&self) -> Option<&Call> {
        self.inside.iter().find(|call| call.blocks_its_loop)
    }

    /// For how long a loop has been held up. `None` if nothing is running.
    pub fn stall(&self) -> Option<Span> {
        let own = self.running.as_ref()?.own;
        Some(self.blocked().map_or(own, |outer| outer.elapsed.max(own)))
    }
}

fn with_inner(snapshot: &Snapshot) -> impl Iterator<Item = (&Frame, Option<&Frame>)> {
    let frames = &snapshot.running;
    frames.iter().enumerate().map(|(depth, frame)| (frame, frames.get(depth + 1)))
}

/// What the unfinished calls will add to a loop's busy time, if they return now.
pub fn unfinished_busy_time(snapshot: &Snapshot, loop_id: u32) -> u64 {
    let frames = with_inner(snapshot).enumerate();
    let ours = frames.filter(|(_, (frame, _))| frame.loop_id == loop_id && frame.names.is_some());
    let times = ours.map(|(depth, (frame, inner))| {
        let inner = inner.filter(|inner| inner.loop_id == loop_id);
        let time = inner.map_or(snapshot.taken, |inner| inner.began).saturating_sub(frame.began);
        if has_run_only_other_loops(snapshot, depth, frame) {
            time
        } else {
            time.saturating_sub(frame.nested)
        }
    });
    times.fold(0, u64::saturating_add)
}

/// A frame does not say whose its nested time is, but the latest events do.
fn has_run_only_other_loops(snapshot: &Snapshot, depth: usize, frame: &Frame) -> bool {
    let since = snapshot.events.iter().rev().take_while(|event| event.began >= frame.began);
    let mut inner = since.filter(|event| usize::from(event.depth) == depth + 1).peekable();
    inner.peek().is_some() && inner.all(|event| event.loop_id != frame.loop_id)
}
