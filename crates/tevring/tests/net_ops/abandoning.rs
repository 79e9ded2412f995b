//! P11: what beats the cancel of a dropped operation is kept for the next one.

use std::thread;
use std::time::Duration;

use libc::{ECONNRESET, ETIMEDOUT};
use tevring::op::{self, Operation};
use tevring::{Backend, Context, Pass};
use tevring_testkit::Setup;

use crate::rig::jobs::{bytes, complete, recv, recv_op, settle, start, start_many};
use crate::rig::numbered;
use crate::rig::sockets::{
    Form, Net, Server, datagrams, each_form, each_net, each_net_and_form, finish_writing, pair,
    put, stream, take, take_all,
};
use crate::support::fds::{open_numbers, peer_is_closed};
use crate::transfer::parcels;

tests! {
    on_every_setup: [
        row_5_a_connection_that_beats_the_drop_goes_to_the_next_accept,
        row_5_a_kept_connection_closes_with_its_listener,
        row_5_an_unwanted_socket_is_closed,
        row_6_short_deadlines_and_drops_lose_no_byte,
        kept_bytes_serve_every_sort_of_read,
        kept_datagrams_keep_their_bounds_and_sender,
        a_kept_error_is_reported,
        passed_descriptors_are_kept,
        a_dropped_multishot_leaves_its_bytes_and_frees_its_buffers,
        a_dropped_multishot_leaves_its_clients,
    ],
}

/// Linux 6.1 runs deferred completions newest first.
fn serves_newest_first(ctx: &Context) -> bool {
    let pairs = [pair(ctx), pair(ctx)];
    let [older, newer] = pairs.each_ref().map(|(near, _)| start(ctx, recv_op(near)));
    settle(ctx);
    pairs.iter().for_each(|(_, far)| put(far, b"x"));
    ctx.run_until(|| !(older.pending.is_pending() && newer.pending.is_pending())).unwrap();
    older.pending.is_pending()
}

/// Drops `operation` once `arrive` has let it succeed, but before its handler has run.
fn abandon_too_late<T>(ctx: &Context, operation: impl Operation, arrive: impl FnOnce() -> T) -> T {
    let (bell, ringer) = pair(ctx);
    if ctx.backend() == Backend::Poll {
        // Poll does not report in order of arrival, so a link that never ends holds the result back.
        let _doomed = start(ctx, operation.then_always(recv_op(&bell)));
        settle(ctx);
        let arrived = arrive();
        settle(ctx);
        return arrived;
    }
    let ring_last = serves_newest_first(ctx);
    let rival = start(ctx, recv_op(&bell));
    let doomed = ctx.submit(operation, |_, _| panic!("the handler of a dropped operation ran"));
    settle(ctx);
    if !ring_last {
        put(&ringer, b"x");
    }
    let arrived = arrive();
    if ring_last {
        put(&ringer, b"x");
    }
    // A single wait finds both, and the rival is served first.
    rival.wait(ctx).0.unwrap();
    drop(doomed);
    arrived
}

fn row_5_a_connection_that_beats_the_drop_goes_to_the_next_accept(setup: &Setup) {
    let ctx = setup.context();
    each_net_and_form(|net, form| {
        let server = Server::new(&ctx, net, form);
        for next in [Form::Plain, Form::Direct] {
            let accept = form.accept(&server.listener);
            let clients = abandon_too_late(&ctx, accept, || server.dial_numbered(0..2));
            for (number, client) in (0..).zip(&clients) {
                let (near, from) = complete(&ctx, next.accept(&server.listener)).unwrap();
                assert_eq!(recv(&ctx, &near), Ok(vec![number]));
                assert_eq!(
                    from.as_inet(),
                    rustix::net::getsockname(client).unwrap().try_into().ok()
                );
            }
        }
    });
}

fn row_5_a_kept_connection_closes_with_its_listener(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let server = Server::new(&ctx, Net::Unix, form);
        let client = abandon_too_late(&ctx, form.accept(&server.listener), || server.dial());
        assert!(!peer_is_closed(&client));
        drop(server);
        assert!(peer_is_closed(&client));
    });
}

fn row_5_an_unwanted_socket_is_closed(setup: &Setup) {
    let ctx = setup.builder().file_table(4, 0).build().unwrap();
    let make = || op::Socket::new(libc::AF_UNIX, libc::SOCK_STREAM, 0);
    let round = || {
        let jobs = [make(), make(), make().direct(), make().direct()].map(|op| start(&ctx, op));
        assert_eq!(ctx.run_once().unwrap(), Pass::Handled);
        drop(jobs);
    };
    round();
    let before = open_numbers();
    (0..8).for_each(|_| round());
    assert_eq!(open_numbers(), before);
    let _every_slot = [(); 4].map(|()| complete(&ctx, make().direct()).unwrap());
}

fn row_6_short_deadlines_and_drops_lose_no_byte(setup: &Setup) {
    const LEN: usize = 400;
    let ctx = setup.context();
    for (net, form) in [(Net::Unix, Form::Plain), (Net::Ipv4, Form::Direct)] {
        let (near, far) = stream(&ctx, net, form);
        let writer = thread::spawn(move || {
            for chunk in numbered(LEN).chunks(5) {
                put(&far, chunk);
                thread::sleep(Duration::from_micros(20));
            }
            finish_writing(&far);
            far
        });
        let mut got = Vec::new();
        for round in 0_u64.. {
            let receive = start(&ctx, op::Recv::new(&near, vec![0; 1 + round as usize % 7]));
            let patience = Duration::from_micros(round % 5 * 20);
            if round % 2 == 0 {
                receive.pending.set_deadline(patience);
            } else if ctx.run_once_timeout(patience).unwrap() != Pass::Handled {
                continue;
            }
            match bytes(receive.wait(&ctx)) {
                Ok(chunk) if chunk.is_empty() => break,
                Ok(chunk) => got.extend(chunk),
                Err(errno) => assert_eq!(errno, ETIMEDOUT),
            }
        }
        assert_eq!(got, numbered(LEN));
        writer.join().unwrap();
    }
}

fn kept_bytes_serve_every_sort_of_read(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(8, 2).unwrap();
    each_net_and_form(|net, form| {
        let (near, far) = stream(&ctx, net, form);
        abandon_too_late(&ctx, recv_op(&near), || put(&far, b"aabbccddeeff"));
        put(&far, b"gg");
        finish_writing(&far);
        let mut got = complete(&ctx, op::Recv::new(&near, vec![0; 2])).1;
        got.extend(complete(&ctx, op::Read::new(&near, vec![0; 2])).1);
        got.extend(complete(&ctx, op::RecvMsg::new(&near, vec![0; 2])).1);
        got.extend(complete(&ctx, op::ReadVectored::new(&near, vec![vec![0]; 2])).1.concat());
        let rest = start_many(&ctx, op::RecvMany::new(&near, &pool));
        assert_eq!(rest.finish(&ctx, |buffer| got.extend_from_slice(&buffer)), Ok(()));
        assert_eq!(got, b"aabbccddeeffgg");
    });
}

fn kept_datagrams_keep_their_bounds_and_sender(setup: &Setup) {
    let ctx = setup.context();
    each_net_and_form(|net, form| {
        let (near, far) = datagrams(&ctx, net, form);
        let message = |room| op::RecvMsg::new(&near, vec![0; room]);
        abandon_too_late(&ctx, message(64), || [&b"first"[..], b"second"].map(|d| put(&far, d)));
        let (first, start) = complete(&ctx, message(2));
        let first = first.unwrap();
        assert_eq!((&start[..], first.truncated), (&b"fi"[..], true));
        assert_eq!(recv(&ctx, &near).unwrap(), b"second");
        complete(&ctx, op::SendMsg::new(&near, "reply").to(first.from)).0.unwrap();
        assert_eq!(take(&far, 5), b"reply");

        abandon_too_late(&ctx, recv_op(&near), || [&b"third"[..], b"last"].map(|d| put(&far, d)));
        assert_eq!(complete(&ctx, op::Recv::new(&near, vec![0; 2])).1, b"th");
        assert_eq!(recv(&ctx, &near).unwrap(), b"last");
    });
}

fn a_kept_error_is_reported(setup: &Setup) {
    let ctx = setup.context();
    each_net(|net| {
        let (near, far) = stream(&ctx, net, Form::Plain);
        complete(&ctx, op::Send::new(&near, "never read")).0.unwrap();
        abandon_too_late(&ctx, recv_op(&near), || drop(far));
        assert_eq!([recv(&ctx, &near), recv(&ctx, &near)], [Err(ECONNRESET), Ok(vec![])]);
    });
}

fn passed_descriptors_are_kept(setup: &Setup) {
    let (ctx, sender) = (setup.context(), setup.context());
    each_form(|form| {
        let (near, far) = stream(&ctx, Net::Unix, form);
        let (far, (fds, peers)) = (sender.descriptor(far), parcels(1));
        let receive = || op::RecvMsg::new(&near, vec![0; 8]).max_fds(1);
        let send = op::SendMsg::new(&far, "x").with_fds(fds);
        abandon_too_late(&ctx, receive(), || complete(&sender, send).0.unwrap());
        let mut message = complete(&ctx, receive()).0.unwrap();
        put(&message.fds.pop().unwrap().into(), b"kept");
        assert_eq!(take_all(&peers[0]), b"kept");
    });
}

fn a_dropped_multishot_leaves_its_bytes_and_frees_its_buffers(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(32, 4).unwrap();
    each_net_and_form(|net, form| {
        let (near, far) = stream(&ctx, net, form);
        put(&far, &numbered(60));
        let mut got = Vec::new();
        for _ in 0..15 {
            got.extend_from_slice(&start_many(&ctx, op::RecvMany::new(&near, &pool)).item(&ctx));
        }
        assert_eq!(got, numbered(60));
        assert_eq!(pool.available(), 32);
    });
}

fn a_dropped_multishot_leaves_its_clients(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let server = Server::new(&ctx, Net::Ipv4, form);
        let _clients = server.dial_numbered(0..6);
        for number in 0..6 {
            let near = match number % 2 {
                0 => start_many(&ctx, form.accept_many(&server.listener)).item(&ctx),
                _ => {
                    let (near, from) = complete(&ctx, form.accept(&server.listener)).unwrap();
                    assert_eq!(from.family(), libc::AF_INET);
                    near
                }
            };
            assert_eq!(recv(&ctx, &near), Ok(vec![number]));
        }
    });
}
