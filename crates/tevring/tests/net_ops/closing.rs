//! P11: closing a socket or dropping a context cancels and collects first.

use std::net::Shutdown;

use libc::{EBADF, ECANCELED};
use rustix::net::{self, SocketType};
use tevring::{Context, Descriptor, Pass, op};
use tevring_testkit::Setup;

use crate::rig::jobs::{bytes, complete, recv, recv_op, settle, start, start_many};
use crate::rig::raw;
use crate::rig::sockets::{
    Net, Server, each_form, each_net_and_form, has_input, pair, put, stream, take, take_all,
};
use crate::support::fds::{open_numbers, peer_is_closed};

tests! {
    on_every_setup: [
        row_1_closing_with_a_receive_pending_gives_end_of_file,
        row_1_closing_cancels_what_is_queued_too,
        row_1_dropping_the_handles_closes_at_once,
        row_2_the_port_is_free_once_the_listener_is_closed,
        row_2_the_port_is_free_once_the_context_is_dropped,
        row_4_a_queued_shutdown_spares_the_next_socket,
        dropping_the_context_leaves_nothing_open,
        clearing_the_context_abandons_its_operations,
        a_socket_with_operations_stays_where_it_is,
        a_replaced_socket_is_closed_and_the_new_one_used,
    ],
}

const WAYS_TO_CLOSE: [fn(&Context, &Descriptor); 2] =
    [|ctx, near| ctx.close(near), |ctx, near| complete(ctx, op::Close::new(near)).unwrap()];

fn row_1_closing_with_a_receive_pending_gives_end_of_file(setup: &Setup) {
    let ctx = setup.context();
    each_net_and_form(|net, form| {
        for close in WAYS_TO_CLOSE {
            let (near, far) = stream(&ctx, net, form);
            let receive = start(&ctx, recv_op(&near));
            settle(&ctx);
            close(&ctx, &near);
            assert_eq!(take_all(&far), b"");
            assert_eq!(bytes(receive.wait(&ctx)), Err(ECANCELED));
            assert_eq!(recv(&ctx, &near), Err(EBADF));
            assert_eq!(raw(complete(&ctx, op::Close::new(&near))), Err(EBADF));
        }
    });
}

fn row_1_closing_cancels_what_is_queued_too(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(4, 4).unwrap();
    each_form(|form| {
        for close in WAYS_TO_CLOSE {
            let (near, far) = stream(&ctx, Net::Unix, form);
            let shots = start_many(&ctx, op::RecvMany::new(&near, &pool));
            let stuck = start(&ctx, op::Send::new(&near, vec![0; 1 << 20]));
            let queued = [start(&ctx, recv_op(&near)), start(&ctx, op::Send::new(&near, vec![1]))];
            settle(&ctx);
            close(&ctx, &near);
            assert!(peer_is_closed(&far));
            assert_eq!(shots.end(&ctx), Err(ECANCELED));
            assert_eq!(queued.map(|job| raw(job.wait(&ctx).0)), [Err(ECANCELED); 2]);
            assert_eq!(stuck.wait(&ctx).0.unwrap(), take_all(&far).len());
        }
    });
}

fn row_1_dropping_the_handles_closes_at_once(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let (near, far) = stream(&ctx, Net::Unix, form);
        let receive = start(&ctx, recv_op(&near));
        drop(near);
        settle(&ctx);
        assert!(!peer_is_closed(&far));
        drop(receive);
        assert!(peer_is_closed(&far));
    });
}

fn row_2_the_port_is_free_once_the_listener_is_closed(setup: &Setup) {
    let ctx = setup.context();
    each_net_and_form(|net, form| {
        for close in WAYS_TO_CLOSE {
            let server = Server::new(&ctx, net, form);
            let _accepts = start_many(&ctx, form.accept_many(&server.listener));
            settle(&ctx);
            close(&ctx, &server.listener);
            net::bind(net.socket(SocketType::STREAM), &server.name).unwrap();
        }
    });
}

fn row_2_the_port_is_free_once_the_context_is_dropped(setup: &Setup) {
    each_form(|form| {
        let ctx = setup.context();
        let servers = [Net::Ipv4; 2].map(|net| Server::new(&ctx, net, form));
        ctx.submit(form.accept(&servers[0].listener), |_, _| {}).detach();
        ctx.submit_multishot(form.accept_many(&servers[1].listener), |_, _| {}).detach();
        settle(&ctx);
        let names = servers.map(|server| server.name);
        drop(ctx);
        for name in names {
            net::bind(Net::Ipv4.socket(SocketType::STREAM), &name).unwrap();
        }
    });
}

fn row_4_a_queued_shutdown_spares_the_next_socket(setup: &Setup) {
    let ctx = setup.builder().file_table(2, 2).build().unwrap();
    each_form(|form| {
        for closed in [false, true] {
            let (old, old_far) = stream(&ctx, Net::Unix, form);
            let shutdown = start(&ctx, op::Shutdown::new(&old, Shutdown::Both));
            if closed {
                ctx.close(&old);
            }
            drop(old);
            let (new, far) = stream(&ctx, Net::Unix, form);
            assert_eq!(raw(shutdown.wait(&ctx)), if closed { Err(ECANCELED) } else { Ok(()) });
            assert!(peer_is_closed(&old_far) && !has_input(&far));
            complete(&ctx, op::Send::new(&new, "x")).0.unwrap();
            assert_eq!(take(&far, 1), b"x");
        }
    });
}

fn dropping_the_context_leaves_nothing_open(setup: &Setup) {
    let before = open_numbers();
    each_form(|form| {
        let ctx = setup.context();
        let pool = ctx.buffer_pool(4, 4).unwrap();
        let (near, far) = stream(&ctx, Net::Unix, form);
        let shots = start_many(&ctx, op::RecvMany::new(&near, &pool).share(2));
        let send = start(&ctx, op::Send::new(&near, vec![0; 1 << 20]));
        put(&far, b"held");
        let buffer = shots.item(&ctx);
        drop((near, ctx));
        assert!(peer_is_closed(&far));
        assert!(!shots.pending.is_pending() && !send.pending.is_pending());
        send.pending.cancel();
        drop(pool);
        assert_eq!(*buffer, *b"held");
    });
    assert_eq!(open_numbers(), before);
}

fn clearing_the_context_abandons_its_operations(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let pending = ctx.submit(recv_op(&near), |_, _| panic!("a cleared handler ran"));
    settle(&ctx);
    put(&far, b"x");
    ctx.clear();
    assert!(!pending.is_pending());
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
    assert_eq!(recv(&ctx, &near).unwrap(), b"x");
}

fn a_socket_with_operations_stays_where_it_is(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let receive = start(&ctx, recv_op(&near));
    settle(&ctx);
    assert!(ctx.register(&near).is_err());
    assert!(ctx.replace(&near, far.try_clone().unwrap()).is_err());
    let near = near.into_fd().unwrap_err();
    drop(receive);
    put(&near.into_fd().unwrap().into(), b"x");
    assert_eq!(take_all(&far), b"x");
}

fn a_replaced_socket_is_closed_and_the_new_one_used(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let (near, old_far) = stream(&ctx, Net::Unix, form);
        let (new, far) = pair(&ctx);
        let waiting = start(&ctx, recv_op(&near));
        settle(&ctx);
        drop(waiting);
        let replaced = ctx.replace(&near, new.into_fd().unwrap());
        assert_eq!(replaced.is_err(), near.is_direct());
        if near.is_direct() {
            return;
        }
        assert!(peer_is_closed(&old_far));
        let receive = start(&ctx, recv_op(&near));
        settle(&ctx);
        put(&far, b"new");
        assert_eq!(bytes(receive.wait(&ctx)).unwrap(), b"new");
    });
}
