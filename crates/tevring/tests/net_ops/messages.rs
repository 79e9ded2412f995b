//! On a socket of messages, a count of 0 is either an empty message or the end, and neither is
//! taken for the other.

use std::fs::File;
use std::io::{Read, Write, pipe};
use std::net::{Shutdown, UdpSocket};
use std::rc::Rc;

use libc::{ECONNRESET, EINVAL, EOPNOTSUPP, ESPIPE};
use rustix::net::{self, SendFlags, SocketType};
use tevring::op::{self, Operation, Splice};
use tevring::{Context, Descriptor, Trace};
use tevring_testkit::{Setup, seccomp};

use crate::rig::jobs::{complete, recv, recv_op, settle, start, start_many};
use crate::rig::raw;
use crate::rig::sockets::{
    Form, Net, address, datagrams, each_form, each_net_and_form, finish_writing, pair,
};
use crate::support::ms;

tests! {
    on_every_setup: [
        dropped_reads_keep_empty_datagrams_after_a_shutdown,
        a_dropped_end_leaves_no_datagram,
        the_end_is_known_on_sockets_that_refuse_nowait,
        a_multishot_gives_empty_datagrams_after_a_shutdown,
        a_multishot_goes_on_after_an_empty_packet,
        a_dropped_end_does_not_hide_a_reset,
        a_refused_splice_takes_nothing_that_was_kept,
        a_splice_to_a_full_pipe_waits_after_a_shutdown,
    ],
}

fn send_each(far: &File, messages: &[&[u8]]) {
    for message in messages {
        net::send(far, message, SendFlags::empty()).unwrap();
    }
    // Linux 6.1 may leave loopback packets to a kernel thread. Once a later one is in, so are they.
    let marker = UdpSocket::bind("127.0.0.1:0").unwrap();
    marker.send_to(b"x", marker.local_addr().unwrap()).unwrap();
    marker.recv(&mut [0]).unwrap();
}

fn shut_input(ctx: &Context, near: &Descriptor) {
    complete(ctx, op::Shutdown::new(near, Shutdown::Read)).unwrap();
}

/// A seqpacket connection whose near end was connected, and one whose near end was accepted.
fn packets(ctx: &Context, form: Form) -> [(Descriptor, File); 2] {
    let (listener, name) = Net::Unix.bound(SocketType::SEQPACKET);
    net::listen(&listener, 2).unwrap();
    let near = form.socket(ctx, Net::Unix, SocketType::SEQPACKET);
    complete(ctx, op::Connect::new(&near, address(&name))).unwrap();
    let connected = (near, net::accept(&listener).unwrap().into());
    let far = Net::Unix.socket(SocketType::SEQPACKET);
    net::connect(&far, &name).unwrap();
    let (near, _) = complete(ctx, form.accept(&ctx.descriptor(listener))).unwrap();
    [connected, (form.finish(ctx, near), far)]
}

/// A link that never ends holds the result back.
fn drop_ended(ctx: &Context, read: impl Operation) {
    let (silent, _far) = pair(ctx);
    let doomed = start(ctx, read.then_always(recv_op(&silent)));
    settle(ctx);
    ctx.run_once_timeout(ms(1)).unwrap();
    drop(doomed);
    settle(ctx);
}

/// Each drops one sort of read, once that has had time to end.
const DROPS: [fn(&Context, &Descriptor); 5] = [
    |ctx, near| drop_ended(ctx, recv_op(near)),
    |ctx, near| drop_ended(ctx, op::Read::new(near, vec![0; 8])),
    |ctx, near| drop_ended(ctx, op::ReadVectored::new(near, vec![vec![0; 8]; 2])),
    |ctx, near| drop_ended(ctx, op::RecvMsg::new(near, vec![0; 8])),
    |ctx, near| {
        let shots = start_many(ctx, op::RecvMany::new(near, &ctx.buffer_pool(16, 8).unwrap()));
        let pending = Rc::new(shots.pending);
        let held = pending.clone();
        ctx.set_trace(move |point| {
            if point == Trace::AfterWait {
                held.pause();
            }
        });
        ctx.step().unwrap();
        ctx.clear_trace();
    },
];

/// All that a multishot receive gives before its clean end.
fn rest(ctx: &Context, near: &Descriptor) -> Vec<Vec<u8>> {
    let (pool, mut got) = (ctx.buffer_pool(16, 8).unwrap(), Vec::new());
    let shots = start_many(ctx, op::RecvMany::new(near, &pool));
    assert_eq!(shots.finish(ctx, |buffer| got.push(buffer.to_vec())), Ok(()));
    got
}

fn dropped_reads_keep_empty_datagrams_after_a_shutdown(setup: &Setup) {
    let ctx = &setup.context();
    each_net_and_form(|net, form| {
        for drop_read in DROPS {
            let (near, far) = datagrams(ctx, net, form);
            let messages: &[&[u8]] = &[b"", b"", b"data", b""];
            send_each(&far, messages);
            shut_input(ctx, &near);
            for message in &messages[..3] {
                drop_read(ctx, &near);
                assert_eq!(recv(ctx, &near).unwrap(), *message);
            }
            drop_read(ctx, &near);
            assert_eq!(rest(ctx, &near), [b""]);
        }
    });
}

fn a_dropped_end_leaves_no_datagram(setup: &Setup) {
    let ctx = &setup.context();
    each_net_and_form(|net, form| {
        let (near, _far) = datagrams(ctx, net, form);
        let waiting = start(ctx, recv_op(&near));
        settle(ctx);
        shut_input(ctx, &near);
        drop(waiting);
        DROPS.iter().for_each(|drop_read| drop_read(ctx, &near));
        assert!(rest(ctx, &near).is_empty());
    });
}

/// As they do before Linux 6.4.
fn the_end_is_known_on_sockets_that_refuse_nowait(setup: &Setup) {
    seccomp::refuse(&[libc::SYS_preadv2], EOPNOTSUPP);
    dropped_reads_keep_empty_datagrams_after_a_shutdown(setup);
    a_dropped_end_leaves_no_datagram(setup);
}

fn a_multishot_gives_empty_datagrams_after_a_shutdown(setup: &Setup) {
    let ctx = &setup.context();
    each_net_and_form(|net, form| {
        let (near, far) = datagrams(ctx, net, form);
        let messages: &[&[u8]] = &[b"", b"data", b"", b""];
        send_each(&far, messages);
        shut_input(ctx, &near);
        assert_eq!(rest(ctx, &near), messages);
    });
}

fn a_multishot_goes_on_after_an_empty_packet(setup: &Setup) {
    let ctx = &setup.context();
    each_form(|form| {
        for (near, far) in packets(ctx, form) {
            let messages: &[&[u8]] = &[b"", b"", b"data"];
            send_each(&far, messages);
            finish_writing(&far);
            DROPS.iter().for_each(|drop_read| drop_read(ctx, &near));
            assert_eq!(rest(ctx, &near), messages);
        }
    });
}

fn a_dropped_end_does_not_hide_a_reset(setup: &Setup) {
    let ctx = &setup.context();
    each_form(|form| {
        for (near, far) in DROPS.iter().flat_map(|drop_read| {
            packets(ctx, form).map(|(near, far)| {
                finish_writing(&far);
                drop_read(ctx, &near);
                (near, far)
            })
        }) {
            complete(ctx, op::Send::new(&near, "never read")).0.unwrap();
            drop(far);
            assert_eq!([recv(ctx, &near), recv(ctx, &near)], [Err(ECONNRESET), Ok(vec![])]);
        }
    });
}

fn a_refused_splice_takes_nothing_that_was_kept(setup: &Setup) {
    let ctx = &setup.context();
    each_form(|form| {
        let [(near, far), _] = packets(ctx, form);
        let (reader, mut writer) = pipe().unwrap();
        let reader = ctx.descriptor(reader);
        complete(ctx, op::Send::new(&near, "never read")).0.unwrap();
        drop(far);
        drop_ended(ctx, recv_op(&near));
        let read = || op::Read::new(&reader, vec![0; 8]);
        writer.write_all(b"kept").unwrap();
        drop_ended(ctx, read());
        let writer = ctx.descriptor(writer);
        assert_eq!(raw(complete(ctx, Splice::new(&reader, &near, 8).to_offset(0))), Err(EINVAL));
        assert_eq!(raw(complete(ctx, Splice::new(&near, &writer, 8).to_offset(0))), Err(ESPIPE));
        assert_eq!(recv(ctx, &near), Err(ECONNRESET));
        assert_eq!(complete(ctx, read()).1, b"kept");
    });
}

fn a_splice_to_a_full_pipe_waits_after_a_shutdown(setup: &Setup) {
    let ctx = &setup.context();
    each_form(|form| {
        let ((near, far), (mut reader, mut writer)) =
            (datagrams(ctx, Net::Unix, form), pipe().unwrap());
        let mut filling = vec![0; rustix::pipe::fcntl_getpipe_size(&writer).unwrap()];
        writer.write_all(&filling).unwrap();
        send_each(&far, &[b"data"]);
        shut_input(ctx, &near);
        let splicing = start(ctx, Splice::new(&near, &ctx.descriptor(writer), 64));
        (0..3).for_each(|_| _ = ctx.run_once_timeout(ms(2)).unwrap());
        reader.read_exact(&mut filling).unwrap();
        // Before Linux 6.5, a datagram socket cannot be spliced from.
        assert!(matches!(raw(splicing.wait(ctx)), Ok(4) | Err(EINVAL)));
    });
}
