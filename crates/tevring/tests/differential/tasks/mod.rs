//! Families of programs for the async layer.

mod attempt;
pub mod datagrams;
pub mod files;
pub mod streams;
