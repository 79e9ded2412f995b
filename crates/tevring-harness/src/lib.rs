//! The method of every tevring benchmark: `tevring bench` runs its rows through this, and
//! `bench/peers` its Rust and C programs.
//!
//! A *round* gives every contender one short *turn*, so that a change in the machine's speed hits
//! them alike. Ratios are taken within a round before they are summarised.

pub mod rounds;
mod stats;
mod table;

pub use stats::Summary;
pub use table::{Table, amount, decimals_for_three_digits, short_amount};
