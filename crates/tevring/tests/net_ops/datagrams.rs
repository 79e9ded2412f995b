//! Multishot `recvmsg` gives what single calls would, and hands over what had arrived.

use std::net::Shutdown;

use libc::{ECONNREFUSED, EINVAL};
use rustix::net::{SocketType, connect, getsockname};
use tevring::op::{self, RecvMsgMany};
use tevring_testkit::Setup;

use crate::rig::jobs::{complete, settle, start_many};
use crate::rig::sockets::{
    Form, Net, address, datagrams, each_form, each_net_and_form, pair, put, twin,
};

tests! {
    on_every_setup: [
        each_comes_with_its_sender_until_a_shutdown,
        a_dropped_receive_loses_none,
        a_consumer_that_holds_them_loses_none,
        a_refusal_ends_it,
        streams_and_tiny_buffers_are_refused,
    ],
}

/// What each buffer sets aside.
const SENDER: usize = 128;

fn each_comes_with_its_sender_until_a_shutdown(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(16, SENDER + 4).unwrap();
    each_net_and_form(|net, form| {
        let near = form.socket(&ctx, net, SocketType::DGRAM);
        let name = net.bind(twin(&ctx, &near));
        let senders = [(); 2].map(|()| net.bound(SocketType::DGRAM));
        senders.iter().for_each(|(far, _)| connect(far, &name).unwrap());
        let shots = start_many(&ctx, RecvMsgMany::new(&near, &pool));
        settle(&ctx);
        let plan = ["a", "", "", "four", "too long", "b"].into_iter().zip(senders.iter().cycle());
        for (word, (far, _)) in plan.clone() {
            rustix::io::write(far, word.as_bytes()).unwrap();
        }
        for (word, (_, sender)) in plan {
            let got = shots.item(&ctx);
            assert_eq!(*got.bytes, word.as_bytes()[..word.len().min(4)]);
            assert_eq!((got.from, got.truncated), (address(sender), word.len() > 4));
        }
        // An unconnected UDP socket shuts down although it reports an error.
        connect(twin(&ctx, &near), &senders[0].1).unwrap();
        complete(&ctx, op::Shutdown::new(&near, Shutdown::Read)).unwrap();
        assert_eq!(shots.end(&ctx), Ok(()));
    });
}

fn a_dropped_receive_loses_none(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(64, SENDER + 1).unwrap();
    each_net_and_form(|net, form| {
        let (near, far) = datagrams(&ctx, net, form);
        let sender = address(&getsockname(&far).unwrap());
        (0..8).for_each(|number| put(&far, &[number]));
        for number in (0..8).step_by(2) {
            let shots = start_many(&ctx, RecvMsgMany::new(&near, &pool));
            let got = shots.item(&ctx);
            assert_eq!((&*got.bytes, got.from), (&[number][..], sender));
            drop(shots);
            let (message, bytes) = complete(&ctx, op::RecvMsg::new(&near, vec![0]));
            assert_eq!((bytes, message.unwrap().from), (vec![number + 1], sender));
        }
        assert_eq!(pool.available(), 64);
    });
}

fn a_consumer_that_holds_them_loses_none(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(1, SENDER + 1).unwrap();
    each_form(|form| {
        let pairs = [(); 2].map(|()| datagrams(&ctx, Net::Ipv4, form));
        let all = pairs.each_ref().map(|(near, _)| start_many(&ctx, RecvMsgMany::new(near, &pool)));
        pairs.iter().for_each(|(_, far)| (0..50).for_each(|number| put(far, &[number])));
        for shots in all {
            settle(&ctx);
            assert!(shots.held() < 50, "it did not pause");
            (0..50).for_each(|number| assert_eq!(*shots.item(&ctx).bytes, [number]));
        }
    });
}

fn a_refusal_ends_it(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = datagrams(&ctx, Net::Ipv4, Form::Plain);
    let shots = start_many(&ctx, RecvMsgMany::new(&near, &ctx.buffer_pool(8, 256).unwrap()));
    settle(&ctx);
    // A socket that is connected to itself refuses everyone else.
    connect(&far, &getsockname(&far).unwrap()).unwrap();
    complete(&ctx, op::Send::new(&near, "x")).0.unwrap();
    assert_eq!(shots.end(&ctx), Err(ECONNREFUSED));
}

fn streams_and_tiny_buffers_are_refused(setup: &Setup) {
    let ctx = setup.context();
    for (sockets, size) in [(pair(&ctx), 256), (datagrams(&ctx, Net::Unix, Form::Plain), SENDER)] {
        let receive = RecvMsgMany::new(&sockets.0, &ctx.buffer_pool(8, size).unwrap());
        assert_eq!(start_many(&ctx, receive).end(&ctx), Err(EINVAL));
    }
}
