//! `libtevent.so.0` on tevring's engine: talloc objects and C callbacks, with no loop of their own.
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

mod backends;
mod context;
mod diagnostics;
mod event;
mod native;
mod process;
mod request;
mod talloc;
mod threads;
mod timeval;
