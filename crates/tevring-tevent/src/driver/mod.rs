//! Making, running and freeing a context: the part that knows every kind of event.

mod backends;
mod lifecycle;
pub(crate) mod run;
mod wait;
