//! The engine: it picks the next ready event and hands back its token.
//!
//! This module is the seam between the loop and the layers built on it in this workspace. It is
//! not part of the crate's stable interface.
//!
//! The engine never runs a handler and never drops a payload, and it holds no borrow between
//! calls, so a handler may call anything here. A layer's pass goes:
//!
//! 1. [`Engine::begin_pass`] gives an event that is ready without waiting, if there is one.
//! 2. If not, [`Engine::wait`], and then [`Engine::after_wait`].

mod event;
mod events;
mod immediates;
mod notices;
mod operations;
mod picking;
mod settings;
mod signals;
mod state;
mod timers;
mod waiting;

pub use event::{Event, Liveness, Payload, WaitPoint};
pub(crate) use operations::api::{Polled, Status};
pub use state::Engine;

pub use crate::clock::{NEVER, Nanos, TimeBase};
pub use crate::config::{Config, FeatureSet, environment};
pub use crate::interest::Condition;
pub use crate::op::recv_flagged::RecvFlagged;
pub use crate::resource::Host;
pub use crate::resource::unread::Received;
pub use crate::sys::fork::{ForkSafe, Generation, generation};
pub use crate::sys::heap::keep_room_for_buffers;
pub use crate::sys::mailbox::Mailbox;
pub use crate::sys::notifier::Notifier;
pub use crate::sys::ring::spare_rings;
pub use crate::sys::signal::{Delivery, INFO_BACKLOG, RawInfo, Reader as SignalReader, deliveries};
pub use crate::table::{Ownership, Request as Finished};
pub use crate::token::Token;
