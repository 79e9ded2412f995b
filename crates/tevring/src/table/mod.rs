//! The one table of events. An entry is a cache line: the layer's payload, and the kind's own part.

mod entries;
mod ready;
mod request;
mod watch;

pub(crate) use entries::{Source, Table, Timer, TimerClock};
pub use request::Request;
pub(crate) use request::{Pause, QueueLink, Record, Stage};
pub use watch::Ownership;
pub(crate) use watch::{Age, Place, RingPoll, Watch};
