//! What `top` and `trace` share: reading records, and believing no more of them than is safe.

pub mod advice;
pub mod calls;
pub mod read;
pub mod system;
pub mod text;
