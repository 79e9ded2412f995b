//! Turning names into addresses without holding up the loop.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};

use crate::runtime::task::{look_up, outlast_aborted};
use crate::runtime::turns::allowance;

/// Dropping an aborted task may abort others, so a bind waits for several rounds of them.
const MOST_ATTEMPTS: usize = 16;

/// What can name IP sockets: the same types as for [`std::net::ToSocketAddrs`].
///
/// A host name is looked up on another thread, and never waits behind
/// [`spawn_blocking`](crate::task::spawn_blocking)'s work.
pub trait ToSocketAddrs: Sealed {}

pub enum Query {
    Known(Vec<SocketAddr>),
    HostAndPort(String),
    Host(String, u16),
}

pub trait Sealed {
    fn query(&self) -> Query;
}

macro_rules! queries {
    ($($($name:ty),+ => |$this:ident| $query:expr;)*) => {$($(
        impl ToSocketAddrs for $name {}

        impl Sealed for $name {
            fn query(&self) -> Query {
                let $this = self;
                $query
            }
        }
    )+)*};
}

queries! {
    SocketAddr => |address| Query::Known(vec![*address]);
    SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16) => |address| SocketAddr::from(*address).query();
    [SocketAddr] => |addresses| Query::Known(addresses.to_vec());
    str, String => |text| text.parse::<SocketAddr>().map_or_else(|_| Query::HostAndPort(text.to_string()), |address| address.query());
    (&str, u16), (String, u16) => |pair| pair.0.parse::<IpAddr>().map_or_else(|_| Query::Host(pair.0.to_string(), pair.1), |ip| (ip, pair.1).query());
}

impl<T: ToSocketAddrs + ?Sized> ToSocketAddrs for &T {}

impl<T: Sealed + ?Sized> Sealed for &T {
    fn query(&self) -> Query {
        (**self).query()
    }
}

/// The addresses of a host and port, in the resolver's order.
///
/// ```
/// let mut found = tevring::block_on(tevring::net::lookup_host("localhost:80"))??;
/// assert!(found.all(|address| address.ip().is_loopback() && address.port() == 80));
/// # Ok::<(), std::io::Error>(())
/// ```
#[doc(alias = "getaddrinfo")]
pub async fn lookup_host<T: ToSocketAddrs>(
    host: T,
) -> io::Result<impl Iterator<Item = SocketAddr>> {
    addresses(host).await
}

pub(super) fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the name has no address")
}

/// Looks `name` up, if it has to be.
pub(super) async fn addresses(
    name: impl ToSocketAddrs,
) -> io::Result<std::vec::IntoIter<SocketAddr>> {
    use std::net::ToSocketAddrs as _;
    allowance().await;
    match name.query() {
        Query::Known(addresses) => Ok(addresses.into_iter()),
        Query::HostAndPort(text) => look_up(move || text.to_socket_addrs()).await?,
        Query::Host(host, port) => look_up(move || (host, port).to_socket_addrs()).await?,
    }
}

/// Tries each address in turn, and gives the first success or the last failure.
pub(in crate::runtime) async fn each<T, F: Future<Output = io::Result<T>>>(
    name: impl ToSocketAddrs,
    attempt: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let mut failure = no_address();
    for address in addresses(name).await? {
        for _ in 0..MOST_ATTEMPTS {
            match attempt(address).await {
                Ok(success) => return Ok(success),
                Err(error) => failure = error,
            }
            // A task that was aborted just now may still hold the address.
            if failure.kind() != io::ErrorKind::AddrInUse || !outlast_aborted().await {
                break;
            }
        }
    }
    Err(failure)
}
