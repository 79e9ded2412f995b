//! Multishot accept and receive: they re-arm, hold back, and hand over what had arrived.

use std::time::Duration;

use libc::{ECANCELED, ECONNRESET, EINVAL, ENOBUFS, ETIMEDOUT};
use rustix::net::SocketType;
use tevring::{Context, Shot, op};
use tevring_testkit::Setup;

use crate::rig::jobs::{Shots, complete, recv, settle, start_many};
use crate::rig::numbered;
use crate::rig::sockets::{
    Form, Net, Server, datagrams, each_form, each_net, each_net_and_form, finish_writing, pair,
    put, stream,
};
use crate::support::ms;
use crate::support::passes::assert_quiet;
use crate::support::record::Log;

tests! {
    on_every_setup: [
        every_client_is_accepted_in_order,
        a_stream_is_received_to_its_end,
        datagrams_are_received_one_to_a_buffer,
        an_error_ends_it,
        a_shutdown_ends_it,
        row_7_a_burst_outlasts_a_tiny_completion_queue,
        row_9_an_empty_pool_is_reported_once_and_waited_out,
        one_buffer_serves_many_starved_receivers,
        a_burst_has_the_whole_pool_without_a_stall,
        a_stalled_consumer_takes_only_its_share,
        a_cancelled_receive_loses_no_byte,
        a_cancelled_accept_loses_no_client,
        a_paused_operation_delivers_nothing_until_resumed,
        a_deadline_ends_it,
    ],
}

/// The next `len` bytes, in buffers that go straight back. The pool may run dry on the way.
#[track_caller]
fn gather(ctx: &Context, shots: &Shots<tevring::Buffer>, len: usize) -> Vec<u8> {
    let mut got = Vec::new();
    while got.len() < len {
        match shots.next(ctx) {
            Shot::Item(buffer) => got.extend_from_slice(&buffer),
            Shot::Stalled(error) => assert_eq!(error.raw_os_error(), Some(ENOBUFS)),
            _ => panic!("the stream ended after {} bytes", got.len()),
        }
    }
    got
}

fn every_client_is_accepted_in_order(setup: &Setup) {
    let ctx = setup.context();
    each_net_and_form(|net, form| {
        let server = Server::new(&ctx, net, form);
        let accepts = start_many(&ctx, form.accept_many(&server.listener));
        for numbers in [0..2, 2..3] {
            let _clients = server.dial_numbered(numbers.clone());
            for number in numbers {
                assert_eq!(recv(&ctx, &form.finish(&ctx, accepts.item(&ctx))), Ok(vec![number]));
            }
        }
        ctx.close(&server.listener);
        assert_eq!(accepts.end(&ctx), Err(ECANCELED));
    });
}

fn a_stream_is_received_to_its_end(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(64, 100).unwrap();
    each_net_and_form(|net, form| {
        let (near, far) = stream(&ctx, net, form);
        let shots = start_many(&ctx, op::RecvMany::new(&near, &pool));
        put(&far, b"first");
        assert_eq!(*shots.item(&ctx), *b"first");
        put(&far, &numbered(1234));
        finish_writing(&far);
        let mut got = Vec::new();
        assert_eq!(shots.finish(&ctx, |buffer| got.extend_from_slice(&buffer)), Ok(()));
        assert_eq!(got, numbered(1234));
        assert_eq!(pool.available(), 64);
    });
}

fn datagrams_are_received_one_to_a_buffer(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(16, 4).unwrap();
    each_net_and_form(|net, form| {
        let (near, far) = datagrams(&ctx, net, form);
        let shots = start_many(&ctx, op::RecvMany::new(&near, &pool));
        ["a", "bc", "too long", "d"].iter().for_each(|datagram| put(&far, datagram.as_bytes()));
        for expected in ["a", "bc", "too ", "d"] {
            assert_eq!(*shots.item(&ctx), *expected.as_bytes());
        }
    });
}

fn an_error_ends_it(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(8, 8).unwrap();
    each_net_and_form(|net, form| {
        let idle = form.socket(&ctx, net, SocketType::STREAM);
        assert_eq!(start_many(&ctx, form.accept_many(&idle)).end(&ctx), Err(EINVAL));
        let (near, far) = stream(&ctx, net, form);
        let shots = start_many(&ctx, op::RecvMany::new(&near, &pool));
        complete(&ctx, op::Send::new(&near, "never read")).0.unwrap();
        drop(far);
        assert_eq!(shots.end(&ctx), Err(ECONNRESET));
        assert_eq!(pool.available(), 8);
    });
}

fn a_shutdown_ends_it(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(8, 8).unwrap();
    each_net_and_form(|net, form| {
        let server = Server::new(&ctx, net, form);
        let (near, _far) = datagrams(&ctx, net, form);
        let accepts = start_many(&ctx, form.accept_many(&server.listener));
        let shots = start_many(&ctx, op::RecvMany::new(&near, &pool));
        settle(&ctx);
        for socket in [&server.listener, &near] {
            complete(&ctx, op::Shutdown::new(socket, std::net::Shutdown::Read)).unwrap();
        }
        assert_eq!([accepts.end(&ctx), shots.end(&ctx)], [Err(EINVAL), Ok(())]);
    });
}

fn row_7_a_burst_outlasts_a_tiny_completion_queue(setup: &Setup) {
    let ctx = setup.builder().ring_entries(4).completion_entries(8).build().unwrap();
    let pool = ctx.buffer_pool(256, 4).unwrap();
    each_form(|form| {
        let server = Server::new(&ctx, Net::Unix, form);
        let accepts = start_many(&ctx, form.accept_many(&server.listener));
        settle(&ctx);
        let clients = server.dial_numbered(0..60);
        let accepted: Vec<_> = clients.iter().map(|_| accepts.item(&ctx)).collect();
        for (number, near) in (0..).zip(&accepted) {
            assert_eq!(recv(&ctx, near), Ok(vec![number]));
        }
        let shots = start_many(&ctx, op::RecvMany::new(&accepted[0], &pool).share(256));
        settle(&ctx);
        put(&clients[0], &numbered(800));
        let got: Vec<_> = (0..200).flat_map(|_| shots.item(&ctx).to_vec()).collect();
        assert_eq!(got, numbered(800));
    });
}

fn row_9_an_empty_pool_is_reported_once_and_waited_out(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(2, 1).unwrap();
    let [(hog, feeder), (near, far)] = [pair(&ctx), pair(&ctx)];
    put(&feeder, b"ab");
    let hoard = start_many(&ctx, op::RecvMany::new(&hog, &pool).share(2));
    let (mut held, _kept) = (hoard.item(&ctx), hoard.item(&ctx));
    drop(hoard);
    let shots = start_many(&ctx, op::RecvMany::new(&near, &pool).share(2));
    for byte in 0..2 {
        assert_eq!(pool.available(), 0);
        put(&far, &[byte]);
        assert_eq!(shots.stall(&ctx), ENOBUFS);
        assert_quiet(&ctx);
        drop(held);
        held = shots.item(&ctx);
        assert_eq!(*held, [byte]);
    }
}

fn one_buffer_serves_many_starved_receivers(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(1, 4).unwrap();
    let logs = [(); 8].map(|()| Log::new());
    for (index, log) in logs.iter().cloned().enumerate() {
        let (near, far) = pair(&ctx);
        put(&far, &numbered(index * 10));
        let consume = move |_: &Context, shot: Shot<tevring::Buffer>| {
            if let Shot::Item(buffer) = shot {
                buffer.iter().for_each(|&byte| log.push(byte));
            }
        };
        ctx.submit_multishot(op::RecvMany::new(&near, &pool), consume).detach();
    }
    ctx.run().unwrap();
    for (index, log) in logs.iter().enumerate() {
        assert_eq!(log.take(), numbered(index * 10));
    }
}

fn a_stalled_consumer_takes_only_its_share(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(16, 8).unwrap();
    each_net(|net| {
        let [(flooded, flooder), (near, far)] = [(); 2].map(|()| stream(&ctx, net, Form::Plain));
        let flood = numbered(2000);
        put(&flooder, &flood[..1000]);
        let stalled = start_many(&ctx, op::RecvMany::new(&flooded, &pool));
        ctx.run_until(|| stalled.held() >= 4).unwrap();
        settle(&ctx);
        put(&flooder, &flood[1000..]);
        assert_quiet(&ctx);
        // The kernel may deliver more before it is stopped, but that is copied out of the pool.
        let held = stalled.held();
        assert!(held <= 17 && pool.available() == 12, "{held} held, {pool:?}");
        let lively = start_many(&ctx, op::RecvMany::new(&near, &pool));
        put(&far, &numbered(100));
        assert_eq!(gather(&ctx, &lively, 100), numbered(100));
        assert_eq!(stalled.held(), held);
        assert_eq!(gather(&ctx, &stalled, 2000), flood);
    });
}

fn a_cancelled_receive_loses_no_byte(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(64, 4).unwrap();
    each_net_and_form(|net, form| {
        let (near, far) = stream(&ctx, net, form);
        let shots = start_many(&ctx, op::RecvMany::new(&near, &pool));
        settle(&ctx);
        put(&far, &numbered(100));
        finish_writing(&far);
        let mut got = shots.item(&ctx).to_vec();
        shots.pending.cancel();
        let end = shots.finish(&ctx, |buffer| got.extend_from_slice(&buffer));
        assert!(end == Err(ECANCELED) || end == Ok(()) && got.len() == 100, "{end:?}");
        while got.len() < 100 {
            got.extend(Some(recv(&ctx, &near).unwrap()).filter(|got| !got.is_empty()).unwrap());
        }
        assert_eq!(got, numbered(100));
        assert_eq!(pool.available(), 64);
    });
}

fn a_cancelled_accept_loses_no_client(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let server = Server::new(&ctx, Net::Unix, form);
        let accepts = start_many(&ctx, form.accept_many(&server.listener));
        settle(&ctx);
        let _clients = server.dial_numbered(0..10);
        let mut accepted = vec![accepts.item(&ctx)];
        accepts.pending.cancel();
        assert_eq!(accepts.finish(&ctx, |near| accepted.push(near)), Err(ECANCELED));
        accepted.resize_with(10, || complete(&ctx, form.accept(&server.listener)).unwrap().0);
        let got: Vec<_> = accepted.iter().flat_map(|near| recv(&ctx, near).unwrap()).collect();
        assert_eq!(got, numbered(10));
    });
}

fn a_paused_operation_delivers_nothing_until_resumed(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(64, 4).unwrap();
    let server = Server::new(&ctx, Net::Ipv4, Form::Plain);
    let (near, far) = pair(&ctx);
    let accepts = start_many(&ctx, op::AcceptMany::new(&server.listener));
    let shots = start_many(&ctx, op::RecvMany::new(&near, &pool));
    // First before they are submitted, then while they are armed.
    for _ in 0..2 {
        accepts.pending.pause();
        shots.pending.pause();
        let _client = server.dial();
        put(&far, &numbered(10));
        assert_quiet(&ctx);
        accepts.pending.resume();
        shots.pending.resume();
        accepts.item(&ctx);
        assert_eq!(gather(&ctx, &shots, 10), numbered(10));
    }
    shots.pending.pause();
    settle(&ctx);
    shots.pending.cancel();
    assert_eq!(shots.end(&ctx), Err(ECANCELED));
}

fn a_deadline_ends_it(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(8, 4).unwrap();
    let server = Server::new(&ctx, Net::Unix, Form::Plain);
    let accepts = start_many(&ctx, op::AcceptMany::new(&server.listener));
    accepts.pending.set_deadline(ms(2));
    assert_eq!(accepts.end(&ctx), Err(ETIMEDOUT));
    let (near, far) = pair(&ctx);
    put(&far, b"x");
    let shots = start_many(&ctx, op::RecvMany::new(&near, &pool));
    shots.pending.set_deadline(Duration::ZERO);
    assert_eq!(*shots.item(&ctx), *b"x");
    assert_eq!(shots.end(&ctx), Err(ETIMEDOUT));
}

/// The kernel is offered only some of the buffers at first.
fn a_burst_has_the_whole_pool_without_a_stall(setup: &Setup) {
    const RECEIVERS: u8 = 250;
    let ctx = setup.context();
    let pool = ctx.buffer_pool(u16::from(RECEIVERS) + 1, 16).unwrap();
    let receive = |number| {
        let (near, far) = pair(&ctx);
        put(&far, &[number]);
        (start_many(&ctx, op::RecvMany::new(&near, &pool)), far)
    };
    let receivers: Vec<_> = (0..RECEIVERS).map(receive).collect();
    let held: Vec<_> = receivers.iter().map(|(shots, _)| shots.item(&ctx)).collect();
    assert!(held.iter().map(|buffer| buffer[0]).eq(0..RECEIVERS));
    assert_eq!(pool.available(), 1);
}
