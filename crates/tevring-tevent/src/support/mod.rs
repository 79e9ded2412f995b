//! What knows nothing of contexts, events or requests.

pub(crate) mod alive_flag;
pub(crate) mod call_depth;
pub(crate) mod log;
pub(crate) mod passed_fds;
pub(crate) mod process;
pub(crate) mod rc_cell;
pub(crate) mod settings;
pub(crate) mod talloc;
pub(crate) mod timeval;
