//! Loopback and Unix sockets. The library has the near end, and plain blocking calls the far one.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketType, sockopt};
use tevring::op::{self, Address};
use tevring::{Context, Descriptor};
use tevring_testkit::skip;

use super::jobs::complete;
use crate::support::fds::becomes_readable;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Net {
    Unix,
    Ipv4,
    Ipv6,
}

/// How the library holds a descriptor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Plain,
    Registered,
    Direct,
}

/// Runs `case` with each form. A failure's output ends with the form that failed.
pub fn each_form(mut case: impl FnMut(Form)) {
    for form in [Form::Plain, Form::Registered, Form::Direct] {
        eprint!("{form:?} ");
        case(form);
    }
}

/// Runs `case` on each net, IPv6 last: where that is missing, the trial ends as skipped.
pub fn each_net(mut case: impl FnMut(Net)) {
    for net in [Net::Unix, Net::Ipv4, Net::Ipv6] {
        if net == Net::Ipv6 && UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
            skip("no IPv6 loopback here; Unix and IPv4 passed");
        }
        eprint!("\n{net:?}: ");
        case(net);
    }
}

pub fn each_net_and_form(mut case: impl FnMut(Net, Form)) {
    each_net(|net| each_form(|form| case(net, form)));
}

impl Net {
    pub fn family(self) -> i32 {
        match self {
            Self::Unix => libc::AF_UNIX,
            Self::Ipv4 => libc::AF_INET,
            Self::Ipv6 => libc::AF_INET6,
        }
    }

    pub fn socket(self, sort: SocketType) -> File {
        net::socket(AddressFamily::from_raw(self.family() as _), sort, None).unwrap().into()
    }

    /// Binds `socket` to a local address of the kernel's choice.
    pub fn bind(self, socket: impl AsFd) -> SocketAddrAny {
        let any: SocketAddrAny = match self {
            Self::Unix => SocketAddrUnix::new_unnamed().into(),
            Self::Ipv4 => SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into(),
            Self::Ipv6 => SocketAddr::from((Ipv6Addr::LOCALHOST, 0)).into(),
        };
        net::bind(&socket, &any).unwrap();
        net::getsockname(&socket).unwrap()
    }

    pub fn bound(self, sort: SocketType) -> (File, SocketAddrAny) {
        let socket = self.socket(sort);
        let name = self.bind(&socket);
        (socket, name)
    }
}

impl Form {
    /// A new socket.
    pub fn socket(self, ctx: &Context, net: Net, sort: SocketType) -> Descriptor {
        let make = op::Socket::new(net.family(), sort.as_raw() as i32, 0);
        let make = if self == Self::Direct { make.direct() } else { make };
        self.finish(ctx, complete(ctx, make).unwrap())
    }

    pub fn accept(self, listener: &Descriptor) -> op::Accept {
        let accept = op::Accept::new(listener);
        if self == Self::Direct { accept.direct() } else { accept }
    }

    pub fn accept_many(self, listener: &Descriptor) -> op::AcceptMany {
        let accept = op::AcceptMany::new(listener);
        if self == Self::Direct { accept.direct() } else { accept }
    }

    /// Registers what an operation made, if this form calls for it.
    pub fn finish(self, ctx: &Context, made: Descriptor) -> Descriptor {
        if self == Self::Registered {
            ctx.register(&made).unwrap();
            assert!(made.is_registered());
        }
        assert_eq!(made.is_direct(), self == Self::Direct);
        made
    }
}

/// An ordinary descriptor for the same socket.
pub fn twin(ctx: &Context, of: &Descriptor) -> OwnedFd {
    of.with_fd(|fd| fd.try_clone_to_owned())
        .unwrap_or_else(|| complete(ctx, op::Install::new(of)))
        .unwrap()
}

pub fn address(name: &SocketAddrAny) -> Address {
    if let Ok(inet) = SocketAddr::try_from(name.clone()) {
        return inet.into();
    }
    let unix = SocketAddrUnix::try_from(name.clone()).unwrap();
    Address::unix_abstract(unix.abstract_name().unwrap()).unwrap()
}

/// A listener in the library's hands.
pub struct Server {
    pub listener: Descriptor,
    pub name: SocketAddrAny,
    net: Net,
}

impl Server {
    pub fn new(ctx: &Context, net: Net, form: Form) -> Self {
        let listener = form.socket(ctx, net, SocketType::STREAM);
        let fd = twin(ctx, &listener);
        let name = net.bind(&fd);
        net::listen(&fd, 128).unwrap();
        Self { listener, name, net }
    }

    /// A new client. Over TCP it closes with a reset, which leaves no port in `TIME_WAIT`.
    pub fn dial(&self) -> File {
        let client = self.net.socket(SocketType::STREAM);
        if self.net != Net::Unix {
            sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
            sockopt::set_tcp_nodelay(&client, true).unwrap();
        }
        net::connect(&client, &self.name).unwrap();
        client
    }

    /// Clients that have each sent their own number.
    pub fn dial_numbered(&self, numbers: std::ops::Range<u8>) -> Vec<File> {
        let dial = |number| {
            let client = self.dial();
            put(&client, &[number]);
            client
        };
        numbers.map(dial).collect()
    }
}

/// Both ends of a stream.
pub fn stream(ctx: &Context, net: Net, form: Form) -> (Descriptor, File) {
    let server = Server::new(ctx, net, Form::Plain);
    let far = server.dial();
    let (near, _) = complete(ctx, form.accept(&server.listener)).unwrap();
    (form.finish(ctx, near), far)
}

/// Both ends of a Unix stream, made without running the context.
pub fn pair(ctx: &Context) -> (Descriptor, File) {
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    (ctx.descriptor(near), OwnedFd::from(far).into())
}

/// Datagram sockets that are connected to each other.
pub fn datagrams(ctx: &Context, net: Net, form: Form) -> (Descriptor, File) {
    let near = form.socket(ctx, net, SocketType::DGRAM);
    let (far, name) = net.bound(SocketType::DGRAM);
    net::connect(&far, &net.bind(twin(ctx, &near))).unwrap();
    complete(ctx, op::Connect::new(&near, address(&name))).unwrap();
    (near, far)
}

#[track_caller]
pub fn put(mut far: &File, bytes: &[u8]) {
    far.write_all(bytes).unwrap();
}

#[track_caller]
pub fn take(mut far: &File, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    far.read_exact(&mut bytes).unwrap();
    bytes
}

pub fn take_all(mut far: &File) -> Vec<u8> {
    let mut bytes = Vec::new();
    far.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Sends end of file.
pub fn finish_writing(far: &File) {
    net::shutdown(far, net::Shutdown::Write).unwrap();
}

/// Whether data or end of file is there already.
pub fn has_input(far: impl AsFd) -> bool {
    becomes_readable(far, Some(Duration::ZERO))
}
