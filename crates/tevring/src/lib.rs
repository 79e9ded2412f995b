//! A Linux event loop that keeps the promises of Samba's tevent on io_uring, epoll and poll.
//!
//! ```
//! use std::io::{Read, Write};
//! use std::time::Duration;
//! use tevring::{Context, Interest};
//!
//! fn main() -> std::io::Result<()> {
//!     let ctx = Context::new()?;
//!     let (reader, mut writer) = std::io::pipe()?;
//!     let _timer = ctx.after(Duration::from_millis(10), move |_| {
//!         writer.write_all(b"hello").expect("the pipe has room");
//!     });
//!     let _watch = ctx.watch(reader, Interest::READ, |_, event| {
//!         let mut buffer = [0; 64];
//!         match event.source().read(&mut buffer) {
//!             Ok(0) | Err(_) => event.cancel(),
//!             Ok(n) => println!("{}", buffer[..n].escape_ascii()),
//!         }
//!     })?;
//!     Ok(ctx.run()?) // until nothing is left
//! }
//! ```
//!
//! Start at [`Context`]. Each event has a handle that cancels it when dropped, unless detached.
//!
//! | Event | Added with | Handle |
//! |---|---|---|
//! | Descriptor | [`Context::watch`], [`Context::watch_borrowed`] | [`Watch`] |
//! | Timer | [`Context::after`], [`Context::at`], [`Context::every`] | [`Timer`] |
//! | Immediate | [`Context::immediate`] | [`Immediate`] |
//! | Signal | [`Context::signal`], [`Context::signal_with_info`] | [`SignalWatch`] |
//! | Completed [operation](op) | [`Context::submit`], [`Context::submit_multishot`] | [`Pending`] |
//! | Work from another thread | [`Context::remote`] | [`Remote`] |
//!
//! For async Rust, start at [`block_on`], and see [`task`], [`time`], [`net`] and [`fs`]. Tasks and
//! callbacks mix freely on one context, and [`cores`] gives each core one. The cargo features
//! `futures-io`, `hyper`, `tokio`, `axum`, `tonic` and `tracing` connect it to those crates, and
//! `macros` adds `#[tevring::main]` and `#[tevring::test]`.
//!
//! On every [`Backend`]:
//!
//! - A pass runs at most one handler, so a handler may drop any event.
//! - Watches are level-triggered, and ready ones take turns.
//! - Readiness is [fresh](Readiness): the kernel reported it after the previous handler returned.
//! - A plain `close()` of a watched descriptor ends the watch and really closes the file.
//! - An operation completes exactly once, and dropping it loses nothing.
//! - A timer never fires early.
//! - Nothing that a forked child does disturbs its parent.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("tevring runs on 64-bit Linux only");

#[cfg(feature = "macros")]
mod attributes;
mod backend;
mod callback;
mod clock;
mod config;
#[doc(hidden)]
pub mod engine;
mod error;
mod fifo;
mod interest;
#[cfg(doctest)]
mod misuse;
#[doc(hidden)]
pub mod monitor;
pub mod op;
mod probe;
mod resource;
mod runtime;
mod sys;
mod table;
mod token;

#[cfg(feature = "macros")]
pub use attributes::{main, test};
#[doc(hidden)]
pub use callback::Requester;
pub use callback::{
    Builder, Context, Counters, Deadline, Embedding, EventKind, Immediate, Pass, Pending,
    PostError, Remote, Signal, SignalEvent, SignalInfo, SignalWatch, Tick, Timer, Trace, Watch,
    WatchEvent,
};
pub use clock::{Clock, VirtualClock};
pub use config::{Backend, Feature, Readiness};
pub use error::{Error, ErrorKind, Result};
pub use interest::Interest;
pub use op::Shot;
pub use probe::{Probe, Support, probe};
pub use resource::buffer::Buffer;
pub use resource::descriptor::Descriptor;
pub use resource::pool::BufferPool;
#[cfg(feature = "hyper")]
pub use runtime::compat::hyper;
#[cfg(feature = "tokio")]
pub use runtime::compat::tokio;
#[cfg(feature = "macros")]
#[doc(hidden)]
pub use runtime::macro_support as __macros;
pub use runtime::task::{block_on, spawn};
pub use runtime::{cores, fs, io, net, process, signal, task, time};

/// Runs the README's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// And the guide's.
#[cfg(all(doctest, feature = "futures-io", feature = "macros"))]
#[doc = include_str!("../guide.md")]
struct Guide;

/// And those of the page on operations.
#[cfg(doctest)]
#[doc = include_str!("../operations.md")]
struct Operations;
