//! The back ends, behind one type.
//!
//! Whichever one is in use, a [`Poller`] keeps this contract:
//!
//! - A wait queues the watches that are ready, and [`Poller::next`] hands them out one at a time.
//!   There is no wait until the queue is empty, so every ready watch gets a turn in each round.
//! - A report that is too old for the readiness mode is confirmed with the kernel first.
//! - Nothing holds a borrowed descriptor's file open. Once `remove` returns, nothing holds an
//!   owned one's either.
//! - No watch leaves a request in a ring that would interrupt a handler's blocking calls for it.
//! - Kernel objects are made on first need. Every entry point looks for a fork before it touches
//!   one, and a child makes its own.

mod batching;
mod descriptor_set;
mod embed_fd;
mod operations;
mod poller;
mod ring_driver;
mod selection;
mod sleep;
mod thread_ring;
mod waiting;
mod watching;

pub(crate) use embed_fd::EmbedFd;
pub(crate) use poller::{PollEvent, Poller};
pub(crate) use sleep::Sleep;
