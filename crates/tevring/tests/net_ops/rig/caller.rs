//! Makes the same calls as operations or as plain system calls, and records what they gave.

use std::cell::RefCell;
use std::fmt::Debug;
use std::io::{self, IoSliceMut};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::{self, RecvFlags, ReturnFlags, SendFlags, SocketAddrAny, SocketType};
use tevring::{Context, Descriptor, op};

use super::jobs::{bytes, complete};
use super::raw;
use super::sockets::{Form, Net, address, each_form, each_net, twin};

pub struct Caller<'a> {
    pub net: Net,
    /// `None` for plain system calls.
    library: Option<(&'a Context, Form)>,
    transcript: RefCell<Vec<String>>,
}

/// Asserts that `scenario` goes the same way with operations as with system calls.
pub fn assert_equivalent(ctx: &Context, scenario: fn(&Caller)) {
    each_net(|net| {
        let transcript = |library| {
            let caller = Caller { net, library, transcript: RefCell::default() };
            scenario(&caller);
            caller.transcript.into_inner()
        };
        let expected = transcript(None);
        each_form(|form| assert_eq!(transcript(Some((ctx, form))), expected));
    });
}

impl Caller<'_> {
    pub fn socket(&self, sort: SocketType) -> Socket<'_> {
        let held = match self.library {
            Some((ctx, form)) => Held::Library(ctx, form.socket(ctx, self.net, sort)),
            None => Held::System(self.net.socket(sort).into()),
        };
        Socket { caller: self, held }
    }

    /// A descriptor that is no socket at all.
    pub fn impostor(&self) -> Socket<'_> {
        let held = match self.library {
            Some((ctx, form)) => {
                let open = op::Open::new("/dev/null", libc::O_RDWR);
                let open = if form == Form::Direct { open.direct() } else { open };
                Held::Library(ctx, form.finish(ctx, complete(ctx, open).unwrap()))
            }
            None => Held::System(std::fs::File::open("/dev/null").unwrap().into()),
        };
        Socket { caller: self, held }
    }

    pub fn note(&self, what: &str, seen: impl Debug) {
        self.transcript.borrow_mut().push(format!("{what}: {seen:?}"));
    }
}

enum Held<'a> {
    System(OwnedFd),
    Library(&'a Context, Descriptor),
}

pub struct Socket<'a> {
    caller: &'a Caller<'a>,
    held: Held<'a>,
}

fn plain<T>(result: rustix::io::Result<T>) -> Result<T, i32> {
    raw(result.map_err(io::Error::from))
}

/// The family of a peer's address, and whether it is the internet address `expected`.
type Peer = (i32, bool);

fn peer_by_system(name: Option<SocketAddrAny>, expected: Option<SocketAddr>) -> Option<Peer> {
    name.map(|name| {
        (name.address_family().as_raw().into(), SocketAddr::try_from(name).ok() == expected)
    })
}

fn peer_by_library(from: &op::Address, expected: Option<SocketAddr>) -> Option<Peer> {
    (from.family() != libc::AF_UNSPEC).then(|| (from.family(), from.as_inet() == expected))
}

fn inet(name: &SocketAddrAny) -> Option<SocketAddr> {
    name.clone().try_into().ok()
}

impl<'a> Socket<'a> {
    pub fn fd(&self) -> OwnedFd {
        match &self.held {
            Held::System(fd) => fd.try_clone().unwrap(),
            Held::Library(ctx, near) => twin(ctx, near),
        }
    }

    pub fn connect(&self, to: &SocketAddrAny) {
        let result = match &self.held {
            Held::System(fd) => plain(net::connect(fd, to)),
            Held::Library(ctx, near) => raw(complete(ctx, op::Connect::new(near, address(to)))),
        };
        self.caller.note("connect", result);
    }

    pub fn accept(&self, client: &SocketAddrAny) -> Option<Socket<'a>> {
        let result = match &self.held {
            Held::System(fd) => plain(net::acceptfrom(fd))
                .map(|(fd, from)| (Held::System(fd), peer_by_system(from, inet(client)))),
            Held::Library(ctx, near) => {
                let (_, form) = self.caller.library.unwrap();
                raw(complete(ctx, form.accept(near))).map(|(made, from)| {
                    (
                        Held::Library(ctx, form.finish(ctx, made)),
                        peer_by_library(&from, inet(client)),
                    )
                })
            }
        };
        self.caller.note("accept", result.as_ref().map(|(_, peer)| peer));
        result.ok().map(|(held, _)| Socket { caller: self.caller, held })
    }

    pub fn send(&self, data: &[u8]) {
        self.send_with("send", data, |ctx, near| complete(ctx, op::Send::new(near, data.to_vec())));
    }

    pub fn send_zero_copy(&self, data: &[u8]) {
        self.send_with("zero-copy send", data, |ctx, near| {
            complete(ctx, op::Send::new(near, data.to_vec()).zero_copy())
        });
    }

    pub fn send_msg(&self, data: &[u8]) {
        self.send_with("sendmsg", data, |ctx, near| {
            complete(ctx, op::SendMsg::new(near, data.to_vec()))
        });
    }

    /// Sends `data` once with each operation that can.
    pub fn send_every_way(&self, data: &[u8]) {
        self.send(data);
        self.send_zero_copy(data);
        self.send_msg(data);
    }

    fn send_with(
        &self,
        what: &str,
        data: &[u8],
        operate: impl Fn(&Context, &Descriptor) -> op::Done<Vec<u8>>,
    ) {
        let result = match &self.held {
            Held::System(fd) => plain(net::send(fd, data, SendFlags::NOSIGNAL)),
            Held::Library(ctx, near) => {
                let (result, buffer) = operate(ctx, near);
                assert_eq!(buffer, data, "{what} should give the buffer back");
                raw(result)
            }
        };
        self.caller.note(what, result);
    }

    pub fn send_to(&self, data: &[u8], to: &SocketAddrAny) {
        let result = match &self.held {
            Held::System(fd) => plain(net::sendto(fd, data, SendFlags::NOSIGNAL, to)),
            Held::Library(ctx, near) => {
                raw(complete(ctx, op::SendMsg::new(near, data.to_vec()).to(address(to))).0)
            }
        };
        self.caller.note("sendto", result);
    }

    pub fn recv(&self, capacity: usize) {
        let mut buffer = vec![0; capacity];
        let result = match &self.held {
            Held::System(fd) => plain(net::recv(fd, &mut buffer[..], RecvFlags::empty()))
                .map(|(len, _)| buffer[..len].to_vec()),
            Held::Library(ctx, near) => bytes(complete(ctx, op::Recv::new(near, buffer))),
        };
        self.caller.note("recv", result);
    }

    pub fn recv_msg(&self, capacity: usize, sender: &SocketAddrAny) {
        let mut buffer = vec![0; capacity];
        let result = match &self.held {
            Held::System(fd) => {
                let parts = &mut [IoSliceMut::new(&mut buffer)];
                let result = net::recvmsg(fd, parts, &mut Default::default(), RecvFlags::empty());
                plain(result).map(|got| {
                    let truncated = got.flags.contains(ReturnFlags::TRUNC);
                    let peer = peer_by_system(got.address, inet(sender));
                    (buffer[..got.bytes].to_vec(), truncated, peer)
                })
            }
            Held::Library(ctx, near) => {
                let (result, buffer) = complete(ctx, op::RecvMsg::new(near, buffer));
                raw(result).map(|got| {
                    assert_eq!(got.len, buffer.len());
                    (buffer, got.truncated, peer_by_library(&got.from, inet(sender)))
                })
            }
        };
        self.caller.note("recvmsg", result);
    }

    pub fn shutdown(&self, how: Shutdown) {
        let result = match &self.held {
            Held::System(fd) => plain(net::shutdown(
                fd,
                match how {
                    Shutdown::Read => net::Shutdown::Read,
                    Shutdown::Write => net::Shutdown::Write,
                    Shutdown::Both => net::Shutdown::Both,
                },
            )),
            Held::Library(ctx, near) => raw(complete(ctx, op::Shutdown::new(near, how))),
        };
        self.caller.note("shutdown", result);
    }

    pub fn close(self) {
        if let Held::Library(ctx, near) = &self.held {
            complete(ctx, op::Close::new(near)).unwrap();
            assert!(near.is_closed());
        }
    }
}
