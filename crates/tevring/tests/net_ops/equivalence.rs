//! P12: an operation gives what the plain, blocking system call gives.

use std::fs::File;
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{FdFlags, fcntl_getfd};
use rustix::net::{self, AddressFamily, Protocol, SocketAddrAny, SocketType, sockopt};
use tevring::op::{self, Address};
use tevring_testkit::Setup;

use crate::rig::caller::{Caller, Socket, assert_equivalent};
use crate::rig::jobs::{complete, start};
use crate::rig::raw;
use crate::rig::sockets::{
    Form, Net, Server, address, each_form, finish_writing, put, take, take_all,
};
use crate::support::fds::becomes_readable;
use crate::support::passes::assert_quiet;

tests! {
    on_every_setup: [
        a_stream_from_connect_to_close,
        a_stream_that_was_accepted,
        a_stream_that_is_not_connected,
        a_stream_that_the_peer_resets,
        datagrams,
        datagrams_that_are_refused,
        datagrams_after_a_shutdown,
        a_descriptor_that_is_no_socket,
        sockets_that_cannot_be_made,
        new_sockets_block_and_close_on_exec,
        a_unix_socket_with_a_path,
        connect_waits_for_room_in_the_backlog,
    ],
}

fn connected<'a>(caller: &'a Caller) -> (Socket<'a>, File, SocketAddrAny) {
    let (listener, name) = caller.net.bound(SocketType::STREAM);
    net::listen(&listener, 1).unwrap();
    let near = caller.socket(SocketType::STREAM);
    near.connect(&name);
    let far = File::from(net::accept(&listener).unwrap());
    near.connect(&name);
    sockopt::set_socket_linger(&far, Some(Duration::ZERO)).unwrap();
    (near, far, name)
}

fn a_stream_from_connect_to_close(setup: &Setup) {
    assert_equivalent(&setup.context(), |caller| {
        let (near, far, name) = connected(caller);
        near.send_every_way(b"");
        near.send_every_way(b"ping");
        put(&far, b"one two three");
        near.recv(4);
        near.recv_msg(4, &name);
        near.shutdown(Shutdown::Write);
        caller.note("the peer got", take_all(&far));
        near.send_every_way(b"late");
        near.recv(64);
        near.shutdown(Shutdown::Read);
        near.recv(64);
        near.recv_msg(64, &name);
        drop(far);
        near.close();
    });
}

fn a_stream_that_was_accepted(setup: &Setup) {
    assert_equivalent(&setup.context(), |caller| {
        let listener = caller.socket(SocketType::STREAM);
        let name = caller.net.bind(listener.fd());
        net::listen(listener.fd(), 1).unwrap();
        let (far, client) = caller.net.bound(SocketType::STREAM);
        net::connect(&far, &name).unwrap();
        let near = listener.accept(&client).unwrap();
        listener.recv(8);
        listener.send(b"x");
        put(&far, b"ping");
        finish_writing(&far);
        near.recv(8);
        near.recv(8);
        near.send(b"pong");
        near.close();
        caller.note("the peer got", take_all(&far));
        listener.shutdown(Shutdown::Both);
        listener.accept(&client);
    });
}

fn try_everything(near: &Socket, name: &SocketAddrAny) {
    near.recv(8);
    near.recv_msg(8, name);
    near.send_every_way(b"x");
    near.accept(name);
    near.connect(name);
    near.shutdown(Shutdown::Both);
}

fn a_stream_that_is_not_connected(setup: &Setup) {
    assert_equivalent(&setup.context(), |caller| {
        let (_not_listening, name) = caller.net.bound(SocketType::STREAM);
        try_everything(&caller.socket(SocketType::STREAM), &name);
        let other_net = if caller.net == Net::Unix { Net::Ipv4 } else { Net::Unix };
        let (_other, foreign) = other_net.bound(SocketType::STREAM);
        caller.socket(SocketType::STREAM).connect(&foreign);
    });
}

fn a_descriptor_that_is_no_socket(setup: &Setup) {
    assert_equivalent(&setup.context(), |caller| {
        let (_unused, name) = caller.net.bound(SocketType::STREAM);
        try_everything(&caller.impostor(), &name);
    });
}

fn a_stream_that_the_peer_resets(setup: &Setup) {
    assert_equivalent(&setup.context(), |caller| {
        let (near, far, _) = connected(caller);
        near.send(b"never read");
        becomes_readable(&far, None);
        drop(far);
        near.recv(8);
        near.recv(8);
        near.send_every_way(b"x");
        near.shutdown(Shutdown::Both);
    });
}

fn datagrams(setup: &Setup) {
    assert_equivalent(&setup.context(), |caller| {
        let near = caller.socket(SocketType::DGRAM);
        let (far, name) = caller.net.bound(SocketType::DGRAM);
        net::connect(&far, &caller.net.bind(near.fd())).unwrap();
        near.send_every_way(b"to nobody");
        near.accept(&name);
        near.send_to(b"ping", &name);
        caller.note("the peer got", take(&far, 4));
        for datagram in [&b"whole"[..], b"far too long", b""].repeat(2) {
            net::send(&far, datagram, net::SendFlags::empty()).unwrap();
        }
        (0..3).for_each(|_| near.recv(8));
        (0..3).for_each(|_| near.recv_msg(8, &name));
        near.connect(&name);
        near.send_every_way(b"");
        near.send_every_way(b"pong");
        for _ in 0..6 {
            caller.note("the peer got", rustix::io::read(&far, &mut [0; 16]));
        }
        sockopt::set_socket_send_buffer_size(near.fd(), 4096).unwrap();
        near.send_every_way(&[0; 70_000]);
    });
}

fn datagrams_that_are_refused(setup: &Setup) {
    assert_equivalent(&setup.context(), |caller| {
        // A socket that is connected to itself takes nothing from others.
        let (deaf, name) = caller.net.bound(SocketType::DGRAM);
        net::connect(&deaf, &name).unwrap();
        let near = caller.socket(SocketType::DGRAM);
        near.connect(&name);
        near.send(b"x");
        if caller.net != Net::Unix {
            near.recv(8);
        }
    });
}

fn datagrams_after_a_shutdown(setup: &Setup) {
    assert_equivalent(&setup.context(), |caller| {
        let (_far, name) = caller.net.bound(SocketType::DGRAM);
        let near = caller.socket(SocketType::DGRAM);
        near.connect(&name);
        near.shutdown(Shutdown::Both);
        near.recv(8);
        near.send(b"x");
    });
}

fn sockets_that_cannot_be_made(setup: &Setup) {
    let ctx = setup.context();
    for (family, sort, protocol) in [
        (9999, libc::SOCK_STREAM, 0),
        (libc::AF_INET, 15, 0),
        (libc::AF_INET, libc::SOCK_STREAM | 1 << 28, 0),
        (libc::AF_INET, libc::SOCK_STREAM, libc::IPPROTO_UDP),
        (libc::AF_UNIX, libc::SOCK_STREAM, libc::IPPROTO_TCP),
    ] {
        let expected = net::socket(
            AddressFamily::from_raw(family as _),
            SocketType::from_raw(sort as _),
            (protocol as u32).try_into().ok().map(Protocol::from_raw),
        );
        let expected = expected.unwrap_err().raw_os_error();
        let make = || op::Socket::new(family, sort, protocol);
        for make in [make(), make().direct()] {
            assert_eq!(raw(complete(&ctx, make)).err(), Some(expected), "{family} {sort}");
        }
    }
}

fn new_sockets_block_and_close_on_exec(setup: &Setup) {
    let ctx = setup.context();
    let server = Server::new(&ctx, Net::Ipv4, Form::Plain);
    let _client = server.dial();
    let (accepted, _) = complete(&ctx, op::Accept::new(&server.listener)).unwrap();
    let direct = Form::Direct.socket(&ctx, Net::Unix, SocketType::STREAM);
    let installed = ctx.descriptor(complete(&ctx, op::Install::new(&direct)).unwrap());
    for made in [server.listener, accepted, installed] {
        let fd = made.into_fd().unwrap();
        assert_eq!(fcntl_getfd(&fd), Ok(FdFlags::CLOEXEC));
        assert!(!fcntl_getfl(&fd).unwrap().contains(OFlags::NONBLOCK));
    }
}

fn a_unix_socket_with_a_path(setup: &Setup) {
    let ctx = setup.context();
    let path = std::env::temp_dir().join(format!("tevring-net-ops-{}", std::process::id()));
    let connect = |form: Form| {
        let near = form.socket(&ctx, Net::Unix, SocketType::STREAM);
        raw(complete(&ctx, op::Connect::new(&near, Address::unix(&path).unwrap()))).map(|()| near)
    };
    let listener = UnixListener::bind(&path).unwrap();
    each_form(|form| {
        let near = connect(form).unwrap();
        put(&net::accept(&listener).unwrap().into(), b"x");
        let (message, _) = complete(&ctx, op::RecvMsg::new(&near, vec![0]));
        assert_eq!(message.unwrap().from.as_path(), Some(&*path));
    });
    std::fs::remove_file(&path).unwrap();
    each_form(|form| assert_eq!(connect(form).err(), Some(libc::ENOENT)));
    assert!(Address::unix("x".repeat(200)).is_err());
    assert!(Address::unix_abstract(&[1; 200]).is_err());
}

fn connect_waits_for_room_in_the_backlog(setup: &Setup) {
    let ctx = setup.context();
    let (listener, name) = Net::Unix.bound(SocketType::STREAM);
    net::listen(&listener, 0).unwrap();
    net::connect(Net::Unix.socket(SocketType::STREAM), &name).unwrap();
    each_form(|form| {
        let near = form.socket(&ctx, Net::Unix, SocketType::STREAM);
        let connect = start(&ctx, op::Connect::new(&near, address(&name)));
        assert_quiet(&ctx);
        net::accept(&listener).unwrap();
        connect.wait(&ctx).unwrap();
    });
}
