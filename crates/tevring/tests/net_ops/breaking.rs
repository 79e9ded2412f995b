//! A socket gives its error once, and a broken connection never passes for a clean end.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use libc::{ECONNREFUSED, ECONNRESET, EPIPE, ETIMEDOUT};
use rustix::net::SocketType;
use tevring::op::{self, Done};
use tevring::{Context, Descriptor};
use tevring_testkit::Setup;

use crate::rig::jobs::{bytes, complete, drop_unseen, recv, recv_op, settle, start, start_many};
use crate::rig::raw;
use crate::rig::sockets::{Form, Net, each_form, put, stream};
use crate::support::ms;

tests! {
    on_every_setup: [
        a_reset_after_a_short_count_goes_to_the_next_call,
        a_reset_after_a_short_count_goes_to_a_waiting_receive,
        data_that_came_before_a_reset_is_read_first,
        a_dropped_send_leaves_the_reset,
        a_dropped_receive_leaves_the_reset_to_a_send,
        a_dropped_connect_leaves_its_refusal,
        a_dropped_datagram_leaves_the_refusal,
        a_deadline_is_not_taken_for_the_socket_s_error,
    ],
}

/// More than a socket holds.
const LONG: usize = 16 << 20;

fn long() -> Vec<u8> {
    vec![0; LONG]
}

/// A connection whose peer sends `reply` and resets it during a long send.
fn broken_during<O: op::Operation<Output = Done<B>>, B>(
    ctx: &Context,
    form: Form,
    reply: &[u8],
    send: impl Fn(&Descriptor) -> O,
) -> Descriptor {
    let (near, far) = stream(ctx, Net::Ipv4, form);
    let sending = start(ctx, send(&near));
    settle(ctx);
    put(&far, reply);
    drop(far);
    let count = raw(sending.wait(ctx).0).unwrap();
    assert!((1..LONG).contains(&count));
    near
}

fn a_reset_after_a_short_count_goes_to_the_next_call(setup: &Setup) {
    let ctx = &setup.context();
    let send = |near: &Descriptor| raw(complete(ctx, op::Send::new(near, "x")).0);
    each_form(|form| {
        let near = broken_during(ctx, form, b"", |near| op::Send::new(near, long()));
        assert_eq!((recv(ctx, &near), recv(ctx, &near)), (Err(ECONNRESET), Ok(Vec::new())));

        let near = broken_during(ctx, form, b"", |near| op::SendMsg::new(near, long()));
        assert_eq!((send(&near), send(&near)), (Err(ECONNRESET), Err(EPIPE)));

        let near = broken_during(ctx, form, b"", |near| op::Write::new(near, long()));
        let receiving = start_many(ctx, op::RecvMany::new(&near, &ctx.buffer_pool(4, 64).unwrap()));
        assert_eq!(receiving.end(ctx), Err(ECONNRESET));

        let near = broken_during(ctx, form, b"", |near| op::WriteVectored::new(near, vec![long()]));
        assert_eq!(raw(complete(ctx, op::RecvMsg::new(&near, vec![0])).0).err(), Some(ECONNRESET));
    });
}

fn a_reset_after_a_short_count_goes_to_a_waiting_receive(setup: &Setup) {
    let ctx = &setup.context();
    each_form(|form| {
        let (near, far) = stream(ctx, Net::Ipv4, form);
        let (sending, receiving) =
            (start(ctx, op::Send::new(&near, long())), start(ctx, recv_op(&near)));
        settle(ctx);
        drop(far);
        assert!(sending.wait(ctx).0.is_ok());
        assert_eq!(bytes(receiving.wait(ctx)), Err(ECONNRESET));
    });
}

fn data_that_came_before_a_reset_is_read_first(setup: &Setup) {
    let ctx = &setup.context();
    each_form(|form| {
        let near = broken_during(ctx, form, b"too large", |near| op::Send::new(near, long()));
        assert_eq!(recv(ctx, &near).unwrap(), b"too large");
        assert_eq!(recv(ctx, &near), Err(ECONNRESET));
    });
}

fn a_dropped_send_leaves_the_reset(setup: &Setup) {
    let ctx = &setup.context();
    each_form(|form| {
        let (near, far) = stream(ctx, Net::Ipv4, form);
        drop(far);
        drop_unseen(ctx, op::Send::new(&near, "x"), || {});
        assert_eq!(recv(ctx, &near), Err(ECONNRESET));
    });
}

fn a_dropped_receive_leaves_the_reset_to_a_send(setup: &Setup) {
    let ctx = &setup.context();
    each_form(|form| {
        let (near, far) = stream(ctx, Net::Ipv4, form);
        drop(far);
        drop_unseen(ctx, recv_op(&near), || {});
        assert_eq!(raw(complete(ctx, op::Send::new(&near, "x")).0), Err(ECONNRESET));
    });
}

/// An address of this trial's own, so that no other takes the port.
fn nobody() -> SocketAddr {
    let host = Ipv4Addr::from_bits(0x7f80_0000 | std::process::id());
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap()
}

fn a_dropped_connect_leaves_its_refusal(setup: &Setup) {
    let ctx = &setup.context();
    each_form(|form| {
        let near = form.socket(ctx, Net::Ipv4, SocketType::STREAM);
        drop_unseen(ctx, op::Connect::new(&near, nobody()), || {});
        assert_eq!(recv(ctx, &near), Err(ECONNREFUSED));
    });
}

fn a_dropped_datagram_leaves_the_refusal(setup: &Setup) {
    let ctx = &setup.context();
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket.connect(nobody()).unwrap();
    socket.send(b"refused").unwrap();
    let near = ctx.descriptor(socket);
    drop_unseen(ctx, op::Send::new(&near, "x"), || {});
    assert_eq!(recv(ctx, &near), Err(ECONNREFUSED));
}

fn a_deadline_is_not_taken_for_the_socket_s_error(setup: &Setup) {
    let ctx = &setup.context();
    let (near, far) = stream(ctx, Net::Ipv4, Form::Plain);
    let sending = start(ctx, op::Send::new(&near, long())).with(|it| it.deadline(ms(2)));
    assert!(raw(sending.wait(ctx).0).is_ok_and(|count| count < LONG));
    let receiving = start(ctx, recv_op(&near)).with(|it| it.deadline(ms(1)));
    assert_eq!(bytes(receiving.wait(ctx)), Err(ETIMEDOUT));
    crate::rig::sockets::finish_writing(&far);
    assert_eq!(recv(ctx, &near), Ok(Vec::new()));
}
