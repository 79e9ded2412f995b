//! Families of programs for `tevring::op`.

pub mod channels;
pub mod connections;
pub mod eventfd;
pub mod files;
pub mod paths;
