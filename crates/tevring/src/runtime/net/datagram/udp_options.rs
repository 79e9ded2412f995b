//! A UDP socket's options for broadcast and multicast.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use rustix::net::sockopt;

use super::UdpSocket;
use crate::runtime::net::options::{options, ttl_options};

impl UdpSocket {
    ttl_options!();

    options! {
        /// Lets it send to a broadcast address.
        "SO_BROADCAST", broadcast, set_broadcast(on: bool) =
            sockopt::socket_broadcast, sockopt::set_socket_broadcast;
        /// Sets whether this machine's members of an IPv4 group get what it sends. By default they do.
        "IP_MULTICAST_LOOP", multicast_loop_v4, set_multicast_loop_v4(on: bool) =
            sockopt::ip_multicast_loop, sockopt::set_ip_multicast_loop;
        /// Sets whether this machine's members of an IPv6 group get what it sends. By default they do.
        "IPV6_MULTICAST_LOOP", multicast_loop_v6, set_multicast_loop_v6(on: bool) =
            sockopt::ipv6_multicast_loop, sockopt::set_ipv6_multicast_loop;
        /// Sets how many hops a datagram for an IPv4 group may take. By default that is 1.
        "IP_MULTICAST_TTL", multicast_ttl_v4, set_multicast_ttl_v4(ttl: u32) =
            sockopt::ip_multicast_ttl, sockopt::set_ip_multicast_ttl;
    }

    /// Joins a group on the interface that has this address. `UNSPECIFIED` lets the kernel choose.
    ///
    /// ```
    /// use std::net::Ipv4Addr;
    ///
    /// tevring::block_on(async {
    ///     let socket = tevring::net::UdpSocket::bind("239.1.2.3:0").await?;
    ///     socket.join_multicast_v4(Ipv4Addr::new(239, 1, 2, 3), Ipv4Addr::LOCALHOST)
    /// })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[doc(alias = "IP_ADD_MEMBERSHIP")]
    pub fn join_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        Ok(self.with_fd(|fd| sockopt::set_ip_add_membership(fd, &group, &interface))??)
    }

    /// Undoes [`join_multicast_v4`](Self::join_multicast_v4).
    pub fn leave_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        Ok(self.with_fd(|fd| sockopt::set_ip_drop_membership(fd, &group, &interface))??)
    }

    /// Joins a group on the interface that has this index. 0 lets the kernel choose.
    #[doc(alias = "IPV6_ADD_MEMBERSHIP")]
    pub fn join_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> io::Result<()> {
        Ok(self.with_fd(|fd| sockopt::set_ipv6_add_membership(fd, group, interface))??)
    }

    /// Undoes [`join_multicast_v6`](Self::join_multicast_v6).
    pub fn leave_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> io::Result<()> {
        Ok(self.with_fd(|fd| sockopt::set_ipv6_drop_membership(fd, group, interface))??)
    }
}
