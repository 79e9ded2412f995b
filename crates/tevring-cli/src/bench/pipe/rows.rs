//! The ways of waiting that the pipe benchmark compares.

use tevring::Backend::{self, Auto, Epoll, IoUring, Poll};
use tevring::Feature::{self, CoopTaskrun, DeferTaskrun, SingleIssuer};
use tevring::Readiness::{self, Batched, Fresh};

use self::WatchKind::{Borrowed, Owned};
use crate::bench::harness::{Comparison, Named};

pub type Row = Named<Method>;

/// What calls the handlers.
#[derive(Clone, Copy)]
pub enum Method {
    Loop(LoopSpec),
    /// No handler makes a system call: the ring reads and writes.
    Operations,
    /// Nothing waits: the limit for any loop that reports readiness.
    HandlersAlone,
}

#[derive(Clone, Copy)]
pub struct LoopSpec {
    pub backend: Backend,
    pub readiness: Readiness,
    pub watches: WatchKind,
    /// The ring must use exactly these optional features. `None` takes all there are.
    pub only_features: Option<&'static [Feature]>,
}

#[derive(Clone, Copy)]
pub enum WatchKind {
    Owned,
    Borrowed,
}

const fn tuned(backend: Backend, readiness: Readiness, watches: WatchKind) -> Method {
    Method::Loop(LoopSpec { backend, readiness, watches, only_features: None })
}

const fn ring_with(features: &'static [Feature]) -> Method {
    Method::Loop(LoopSpec {
        backend: IoUring,
        readiness: Batched,
        watches: Owned,
        only_features: Some(features),
    })
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    Row::new("poll-fresh", tuned(Poll, Fresh, Owned), "poll, asked again after each handler"),
    Row::new("poll-batched", tuned(Poll, Batched, Owned), "poll, many events from each wait"),
    Row::new("epoll-fresh", tuned(Epoll, Fresh, Owned), "epoll, asked again after each handler"),
    Row::new("epoll-batched", tuned(Epoll, Batched, Owned), "epoll, many events from each wait"),
    Row::new("auto-fresh", tuned(Auto, Fresh, Owned), "The default back end, fresh"),
    Row::new("auto-batched", tuned(Auto, Batched, Owned), "The default back end, batched"),
    Row::new("io_uring-owned-fresh", tuned(IoUring, Fresh, Owned), "Ring polls on owned descriptors, fresh"),
    Row::new("io_uring-owned-batched", tuned(IoUring, Batched, Owned), "Ring polls on owned descriptors, batched"),
    Row::new("io_uring-borrowed-fresh", tuned(IoUring, Fresh, Borrowed), "The ring waiting on an epoll set, fresh"),
    Row::new("io_uring-borrowed-batched", tuned(IoUring, Batched, Borrowed), "The ring waiting on an epoll set, batched"),
    Row::new("flags-none", ring_with(&[]), "io_uring, owned, batched, with no optional feature"),
    Row::new("flags-coop_taskrun", ring_with(&[CoopTaskrun]), "flags-none plus COOP_TASKRUN"),
    Row::new("flags-single_issuer", ring_with(&[CoopTaskrun, SingleIssuer]), "flags-coop_taskrun plus SINGLE_ISSUER"),
    Row::new("flags-defer_taskrun", ring_with(&[CoopTaskrun, SingleIssuer, DeferTaskrun]), "flags-single_issuer plus DEFER_TASKRUN"),
    Row::new("io_uring-operations", Method::Operations, "Reads and writes as operations on registered files"),
    Row::new("handlers-alone", Method::HandlersAlone, "The reads and writes with no loop: the limit"),
];

#[rustfmt::skip]
pub const COMPARISONS: &[Comparison] = &[
    Comparison::new("defer_taskrun-vs-no-flags", ["flags-defer_taskrun", "flags-none"], "DEFER_TASKRUN against no flags"),
    Comparison::new("auto-vs-epoll-fresh", ["auto-fresh", "epoll-fresh"], "auto against epoll, both fresh"),
    Comparison::new("auto-vs-epoll-batched", ["auto-batched", "epoll-batched"], "auto against epoll, both batched"),
    Comparison::new("operations-vs-epoll-fresh", ["io_uring-operations", "epoll-fresh"], "operations against fresh epoll"),
];
