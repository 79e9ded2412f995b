//! Carrying operations from submission to their handlers, whatever they are.
//!
//! An operation starts by the first wait after it reaches the head of its descriptor's queue. Its
//! results take their turns after that wait, in the same rounds as watches.

#![allow(unsafe_code)]

pub(super) mod api;
mod completing;
mod file_order;
mod identities;
mod life_cycle;
mod loans;
mod queues;
mod readiness;
mod registering;
mod running;
pub(super) mod state;
mod stopping;
mod stranding;
mod threads;
mod workers;
