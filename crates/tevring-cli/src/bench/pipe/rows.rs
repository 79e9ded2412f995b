//! The ways of waiting that the pipe benchmark compares.

use tevring::Backend::{self, Auto, Epoll, IoUring, Poll};
use tevring::Feature::{self, CoopTaskrun, DeferTaskrun, SingleIssuer};
use tevring::Readiness::{self, Batched, Fresh};

use self::WatchKind::{Borrowed, Owned};
use crate::bench::harness::{Comparison, Label, Labelled};

pub struct Row {
    label: Label,
    pub method: Method,
}

impl Labelled for Row {
    fn label(&self) -> Label {
        self.label
    }
}

/// What calls the handlers.
#[derive(Clone, Copy)]
pub enum Method {
    Loop(LoopSpec),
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

const fn row(name: &'static str, method: Method, description: &'static str) -> Row {
    Row { label: Label { name, description }, method }
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row("poll-fresh", tuned(Poll, Fresh, Owned), "poll, asked again after each handler"),
    row("poll-batched", tuned(Poll, Batched, Owned), "poll, many events from each wait"),
    row("epoll-fresh", tuned(Epoll, Fresh, Owned), "epoll, asked again after each handler"),
    row("epoll-batched", tuned(Epoll, Batched, Owned), "epoll, many events from each wait"),
    row("auto-fresh", tuned(Auto, Fresh, Owned), "The default back end, fresh"),
    row("auto-batched", tuned(Auto, Batched, Owned), "The default back end, batched"),
    row("io_uring-owned-fresh", tuned(IoUring, Fresh, Owned), "Ring polls on owned descriptors, fresh"),
    row("io_uring-owned-batched", tuned(IoUring, Batched, Owned), "Ring polls on owned descriptors, batched"),
    row("io_uring-borrowed-fresh", tuned(IoUring, Fresh, Borrowed), "The ring waiting on an epoll set, fresh"),
    row("io_uring-borrowed-batched", tuned(IoUring, Batched, Borrowed), "The ring waiting on an epoll set, batched"),
    row("flags-none", ring_with(&[]), "io_uring, owned, batched, with no optional feature"),
    row("flags-coop_taskrun", ring_with(&[CoopTaskrun]), "flags-none plus COOP_TASKRUN"),
    row("flags-single_issuer", ring_with(&[CoopTaskrun, SingleIssuer]), "flags-coop_taskrun plus SINGLE_ISSUER"),
    row("flags-defer_taskrun", ring_with(&[CoopTaskrun, SingleIssuer, DeferTaskrun]), "flags-single_issuer plus DEFER_TASKRUN"),
    row("handlers-alone", Method::HandlersAlone, "The reads and writes with no loop: the limit"),
];

pub const COMPARISONS: &[Comparison] = &[
    Comparison {
        label: Label {
            name: "defer_taskrun-vs-no-flags",
            description: "DEFER_TASKRUN against no flags",
        },
        row: "flags-defer_taskrun",
        against: "flags-none",
    },
    Comparison {
        label: Label { name: "auto-vs-epoll-fresh", description: "auto against epoll, both fresh" },
        row: "auto-fresh",
        against: "epoll-fresh",
    },
    Comparison {
        label: Label {
            name: "auto-vs-epoll-batched",
            description: "auto against epoll, both batched",
        },
        row: "auto-batched",
        against: "epoll-batched",
    },
];
