//! The callback API: closures on top of the engine.

mod awaited;
mod builder;
mod closure;
mod context;
pub(crate) mod current;
mod dispatch;
mod embedding;
#[cfg(feature = "tokio")]
mod guest;
mod handle;
mod handler;
mod immediate;
pub(crate) mod in_tokio;
mod inbox;
mod monitoring;
mod operation;
mod pass;
mod remote;
mod resources;
pub(crate) mod scheduler;
mod signal;
mod status;
mod task_states;
mod timer;
mod trace;
mod wakers;
mod watch;

pub(crate) use awaited::Awaited;
pub use builder::Builder;
pub use context::Context;
pub use embedding::Embedding;
pub use immediate::Immediate;
pub use operation::{Pending, Requester};
pub use pass::Pass;
pub use remote::{PostError, Remote};
pub(crate) use scheduler::SWEEPS_PER_WAIT;
pub use signal::{Signal, SignalEvent, SignalInfo, SignalWatch};
pub use timer::{Deadline, Tick, Timer};
pub use trace::{Counters, EventKind, Trace};
pub use watch::{Watch, WatchEvent};
