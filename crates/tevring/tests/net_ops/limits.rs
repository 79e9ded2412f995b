//! P11: a full queue, table or descriptor limit loses nothing and causes no spin.

use std::os::fd::AsRawFd;

use libc::{ECANCELED, EMFILE, ENFILE};
use rustix::process::Resource;
use tevring::{Context, Pass, op};
use tevring_testkit::Setup;

use crate::rig::jobs::{complete, recv, recv_op, settle, start, start_many};
use crate::rig::sockets::{Form, Net, Server, has_input, pair, put, stream};
use crate::rig::{numbered, raw};
use crate::support::ms;
use crate::support::passes::assert_quiet;
use crate::support::record::{Log, with};
use crate::support::sys::set_limit;

tests! {
    on_every_setup: [
        row_8_ten_thousand_operations_pass_through_eight_entries,
        row_8_a_full_queue_delays_no_cancel_for_good,
        row_10_the_descriptor_limit_is_reported_and_waited_out,
        row_10_a_single_accept_at_the_limit_leaves_the_client_waiting,
        row_11_the_table_is_clamped_to_the_descriptor_limit,
        row_11_a_full_table_drops_no_client,
        row_11_listeners_share_the_last_slots,
    ],
}

fn row_8_ten_thousand_operations_pass_through_eight_entries(setup: &Setup) {
    let ctx = setup.builder().ring_entries(8).build().unwrap();
    let log = Log::new();
    let flood = with!(log => move |ctx: &Context| {
        for _ in 0..100 {
            let (near, far) = pair(ctx);
            let far = ctx.descriptor(far);
            for number in 0..50 {
                let note = with!(log => move |_: &Context, (result, got): op::Done<Vec<u8>>| {
                    log.push(raw(result) == Ok(1) && got == [number]);
                });
                ctx.submit(op::Recv::new(&near, vec![u8::MAX]), note.clone()).detach();
                ctx.submit(op::Send::new(&far, vec![number]), note).detach();
            }
        }
    });
    ctx.immediate(flood).detach();
    ctx.run().unwrap();
    assert_eq!(log.take(), [true; 10_000]);
}

fn row_8_a_full_queue_delays_no_cancel_for_good(setup: &Setup) {
    let ctx = setup.builder().ring_entries(8).build().unwrap();
    let pairs = [(); 100].map(|()| pair(&ctx));
    let receives = pairs.each_ref().map(|(near, _)| start(&ctx, recv_op(near)));
    settle(&ctx);
    receives.iter().for_each(|receive| receive.pending.cancel());
    assert_eq!(receives.map(|receive| raw(receive.wait(&ctx).0)), [Err(ECANCELED); 100]);
}

/// Lowers the limit so that no descriptor can be made, and returns the old one.
fn exhaust_descriptors() -> Option<u64> {
    let lowest_free = std::fs::File::open("/dev/null").unwrap().as_raw_fd();
    set_limit(Resource::Nofile, Some(lowest_free as u64))
}

fn row_10_the_descriptor_limit_is_reported_and_waited_out(setup: &Setup) {
    let ctx = setup.context();
    let server = Server::new(&ctx, Net::Ipv4, Form::Plain);
    let warm_up = start(&ctx, op::Accept::new(&server.listener));
    assert_quiet(&ctx);
    drop(warm_up);
    let _clients = server.dial_numbered(0..4);
    let spare = std::fs::File::open("/dev/null").unwrap();
    let limit = exhaust_descriptors();
    let accepts = start_many(&ctx, op::AcceptMany::new(&server.listener));
    assert_eq!(accepts.stall(&ctx), EMFILE);
    let waits = ctx.counters().waits;
    assert_eq!(ctx.run_once_timeout(ms(20)).unwrap(), Pass::Idle);
    assert!(ctx.counters().waits - waits < 30, "the retries do not back off");

    drop(spare);
    let first = accepts.item(&ctx);
    assert_eq!(accepts.stall(&ctx), EMFILE);
    set_limit(Resource::Nofile, limit);
    let accepted = [first, accepts.item(&ctx), accepts.item(&ctx), accepts.item(&ctx)];
    assert_eq!(accepted.map(|near| recv(&ctx, &near).unwrap()).concat(), numbered(4));
}

fn row_10_a_single_accept_at_the_limit_leaves_the_client_waiting(setup: &Setup) {
    let ctx = setup.context();
    let server = Server::new(&ctx, Net::Ipv4, Form::Plain);
    let _clients = server.dial_numbered(0..2);
    let accept = || raw(complete(&ctx, op::Accept::new(&server.listener)));
    let _first = accept().unwrap();
    let limit = exhaust_descriptors();
    assert_eq!(accept().err(), Some(EMFILE));
    let socket = op::Socket::new(libc::AF_UNIX, libc::SOCK_STREAM, 0);
    assert_eq!(raw(complete(&ctx, socket)).err(), Some(EMFILE));
    set_limit(Resource::Nofile, limit);
    assert_eq!(recv(&ctx, &accept().unwrap().0), Ok(vec![1]));
}

fn row_11_the_table_is_clamped_to_the_descriptor_limit(setup: &Setup) {
    set_limit(Resource::Nofile, Some(64));
    let ctx = setup.builder().file_table(u32::MAX, 1024).build().unwrap();
    assert!((1..=64).contains(&ctx.direct_slots()), "{}", ctx.direct_slots());
    let (near, far) = stream(&ctx, Net::Unix, Form::Direct);
    put(&far, b"x");
    assert_eq!(recv(&ctx, &near).unwrap(), b"x");
}

fn row_11_a_full_table_drops_no_client(setup: &Setup) {
    let ctx = setup.builder().file_table(3, 0).build().unwrap();
    let server = Server::new(&ctx, Net::Ipv4, Form::Plain);
    let accepts = start_many(&ctx, op::AcceptMany::new(&server.listener).direct());
    settle(&ctx);
    let clients = server.dial_numbered(0..8);
    let mut held: Vec<_> = (0..3).map(|_| accepts.item(&ctx)).collect();
    for number in 0..4 {
        assert_eq!(accepts.stall(&ctx), ENFILE);
        assert_quiet(&ctx);
        assert_eq!(recv(&ctx, &held.remove(0)), Ok(vec![number]));
        held.push(accepts.item(&ctx));
    }
    drop(accepts);
    let accept = || raw(complete(&ctx, op::Accept::new(&server.listener).direct()));
    assert_eq!(accept().err(), Some(ENFILE));
    let socket = op::Socket::new(libc::AF_UNIX, libc::SOCK_STREAM, 0).direct();
    assert_eq!(raw(complete(&ctx, socket)).err(), Some(ENFILE));
    assert!(!has_input(&clients[7]));
    held.clear();
    assert_eq!(recv(&ctx, &accept().unwrap().0), Ok(vec![7]));
}

fn row_11_listeners_share_the_last_slots(setup: &Setup) {
    let ctx = setup.builder().file_table(40, 0).build().unwrap();
    let servers = [Net::Unix; 2].map(|net| Server::new(&ctx, net, Form::Plain));
    let log = Log::new();
    let _accepts = servers.each_ref().map(|server| {
        let greet = with!(log => move |ctx: &Context, shot| {
            if let tevring::Shot::Item(near) = shot {
                let note = with!(log => move |_: &Context, done: op::Done<Vec<u8>>| {
                    log.push(done.1[0]);
                });
                ctx.submit(recv_op(&near), note).detach();
            }
        });
        ctx.submit_multishot(op::AcceptMany::new(&server.listener).direct(), greet)
    });
    settle(&ctx);
    let clients: Vec<_> = (0..120).map(|number| servers[number % 2].dial()).collect();
    settle(&ctx);
    (0..).zip(&clients).for_each(|(number, client)| put(client, &[number]));
    ctx.run_until(|| log.len() == clients.len()).unwrap();
    let mut greeted = log.take();
    greeted.sort_unstable();
    assert_eq!(greeted, numbered(120));
}
