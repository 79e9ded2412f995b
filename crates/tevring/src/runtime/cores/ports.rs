//! Listeners that share a port.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Mutex, PoisonError};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

/// The addresses that a launcher's cores have bound.
pub(super) struct Ports {
    cores: usize,
    groups: Mutex<Vec<Group>>,
}

struct Group {
    asked_for: SocketAddr,
    bound: SocketAddr,
    /// The cores that may join. Each that asks for port 0 again means another port.
    is_open_to: Vec<bool>,
}

impl Ports {
    pub(super) fn new(cores: usize) -> Self {
        Self { cores, groups: Mutex::default() }
    }

    pub(super) fn listen(&self, core: usize, address: SocketAddr) -> io::Result<TcpListener> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let socket = TcpListener::from(socket);
        sockopt::set_socket_reuseaddr(&socket, true)?;

        let mut groups = self.groups.lock().unwrap_or_else(PoisonError::into_inner);
        let found = groups.iter().position(|it| it.asked_for == address && it.is_open_to[core]);
        if let Some(at) = found {
            sockopt::set_socket_reuseport(&socket, true)?;
            net::bind(&socket, &groups[at].bound)?;
        } else {
            // Binding before SO_REUSEPORT is set fails on a port in use, instead of joining its server.
            net::bind(&socket, &address)?;
            if self.cores > 1 {
                sockopt::set_socket_reuseport(&socket, true)?;
            }
        }
        net::listen(&socket, i32::MAX)?;
        if self.cores == 1 {
            return Ok(socket);
        }

        let at = found.unwrap_or(groups.len());
        if found.is_none() {
            let (bound, is_open_to) = (socket.local_addr()?, vec![true; self.cores]);
            groups.push(Group { asked_for: address, bound, is_open_to });
        }
        groups[at].is_open_to[core] = address.port() != 0;
        if !groups[at].is_open_to.contains(&true) {
            groups.remove(at);
        }
        Ok(socket)
    }
}
