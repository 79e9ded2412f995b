//! `libtevent.so.0` on tevring's engine: talloc objects and C callbacks, with no loop of their own.
//!
//! # Layout
//!
//! Each module imports only from those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `native` | The requests of `tevring.h` |
//! | `request` | `tevent_req`, queues and profiles |
//! | `driver` | Making, running and freeing a context; the back ends |
//! | `threads` | Immediates from other threads |
//! | `event` | Each kind of event |
//! | `context` | What events need of a context: wrappers' hooks, wake-ups and logging |
//! | `types` | Contexts and events as plain data |
//! | `support` | talloc, time, settings and the like |
//!
//! # The C contract
//!
//! Every exported function is `unsafe` on the same terms, which its blocks call "the C contract":
//! each pointer is what `tevent.h` says it is, and is live; each callback may be called with the
//! data that came with it; and one thread at a time uses a context and its objects, except
//! through threaded contexts and proxies.
//!
//! A callback that is told of an attach, a detach, a queue entry or a request's step must leave
//! alone what the call under way is working on. Any other may free nearly anything. So objects have
//! `Cell` fields, no borrow is held across a callback, and whatever is needed afterwards is either
//! counted or marked busy. A panic cannot unwind out of an `extern "C"` function; it aborts.

#![allow(unsafe_code)]

mod context;
mod driver;
mod event;
mod native;
mod request;
mod support;
mod threads;
mod types;
