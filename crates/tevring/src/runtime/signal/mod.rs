//! Signals for tasks.
//!
//! | To wait for | Use | The signal is caught |
//! |---|---|---|
//! | Any signal, with a count | [`Signals`] | While that lives |
//! | `SIGINT` | [`ctrl_c`] | Until the process ends |
//! | Any signal, as in tokio | [`unix::signal`] | Until the process ends |

mod ctrl_c;
mod signals;
pub mod unix;

#[cfg(feature = "tokio")]
pub(super) use ctrl_c::PlacesScope;
pub use ctrl_c::ctrl_c;
pub use signals::Signals;

#[doc(no_inline)]
pub use crate::Signal;
