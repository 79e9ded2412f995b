//! Socket options that several types have. Each type must have a `with_fd`.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::net::sockopt;

use crate::sys::SysResult;

/// A getter and a setter for each option, from the two calls that do the work.
macro_rules! options {
    ($(
        $(#[$doc:meta])*
        $name:literal, $get:ident, $set:ident($value:ident: $kind:ty) = $getter:path, $setter:path;
    )*) => {$(
        $(#[$doc])*
        #[doc(alias = $name)]
        pub fn $set(&self, $value: $kind) -> std::io::Result<()> {
            Ok(self.with_fd(|fd| $setter(fd, $value))??)
        }

        #[doc = concat!("The value of `", $name, "`: see [`", stringify!($set), "`](Self::", stringify!($set), ").")]
        pub fn $get(&self) -> std::io::Result<$kind> {
            Ok(self.with_fd(|fd| $getter(fd))??)
        }
    )*};
}
pub(super) use options;

macro_rules! ttl_options {
    () => {
        crate::runtime::net::options::options! {
            /// Sets how many hops its IPv4 packets may take.
            "IP_TTL", ttl, set_ttl(ttl: u32) =
                rustix::net::sockopt::ip_ttl, rustix::net::sockopt::set_ip_ttl;
        }
    };
}
pub(super) use ttl_options;

macro_rules! tcp_options {
    () => {
        crate::runtime::net::options::options! {
            /// Sets `TCP_NODELAY`, which sends small writes without waiting to join them.
            "TCP_NODELAY", nodelay, set_nodelay(nodelay: bool) =
                rustix::net::sockopt::tcp_nodelay, rustix::net::sockopt::set_tcp_nodelay;
            /// Sets how many whole seconds a close waits for the peer to take what was written.
            ///
            /// That wait holds up the loop's thread, so any time but zero is best avoided.
            "SO_LINGER", linger, set_linger(linger: Option<std::time::Duration>) =
                rustix::net::sockopt::socket_linger, crate::runtime::net::options::set_linger;
        }

        /// Makes a close reset the connection, and discard what has not been sent.
        pub fn set_zero_linger(&self) -> std::io::Result<()> {
            self.set_linger(Some(std::time::Duration::ZERO))
        }
    };
}
pub(super) use tcp_options;

/// The kernel takes an int, and has lower limits of its own.
pub(super) fn as_int(value: impl TryInto<i32>) -> i32 {
    value.try_into().unwrap_or(i32::MAX)
}

pub(super) fn set_linger(socket: BorrowedFd<'_>, linger: Option<Duration>) -> SysResult<()> {
    let whole_seconds = |span: Duration| Duration::from_secs(as_int(span.as_secs()) as u64);
    sockopt::set_socket_linger(socket, linger.map(whole_seconds))
}
