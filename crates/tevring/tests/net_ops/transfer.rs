//! Moving bytes and descriptors: in order, in full, and without blocking or a signal.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::thread;

use rustix::io::{FdFlags, fcntl_getfd, ioctl_fionbio};
use rustix::net::sockopt::set_socket_send_buffer_size;
use rustix::process::Resource;
use tevring::op::{self, Operation};
use tevring::{Context, Descriptor, Signal};
use tevring_testkit::Setup;

use crate::rig::jobs::{bytes, complete, recv, recv_op, settle, start};
use crate::rig::sockets::{
    Form, Net, Server, datagrams, each_form, each_net, each_net_and_form, has_input, pair, put,
    stream, take, take_all, twin,
};
use crate::rig::{numbered, raw};
use crate::support::fds::{self, Fd, peer_is_closed};
use crate::support::passes::assert_quiet;
use crate::support::sys;

tests! {
    on_every_setup: [
        row_14_large_sends_to_a_slow_reader_keep_their_order,
        row_14_a_send_that_is_cut_short_gives_its_count,
        row_15_an_empty_socket_is_waited_for,
        row_16_zero_copy_gives_the_buffer_back_when_it_may_be_changed,
        row_16_zero_copy_needs_no_lockable_memory,
        receives_are_served_in_order_beside_a_stuck_send,
        a_datagram_waits_for_room,
        registered_buffers_work_on_sockets,
        a_receive_needs_room,
        no_operation_raises_sigpipe,
        descriptors_are_passed,
        descriptors_go_once_with_a_long_message,
        descriptors_that_do_not_fit_are_closed,
        a_chain_stops_at_a_failure_unless_it_is_hard,
    ],
}

/// More than fits between the ends of a [`narrow`] stream.
const LARGE: usize = 300_000;

fn narrow(ctx: &Context, net: Net, form: Form) -> (Descriptor, File) {
    let (near, far) = stream(ctx, net, form);
    set_socket_send_buffer_size(twin(ctx, &near), 65_536).unwrap();
    (near, far)
}

fn row_14_large_sends_to_a_slow_reader_keep_their_order(setup: &Setup) {
    let ctx = setup.context();
    let data = numbered(4 * LARGE);
    let part = |index| data[index * LARGE..][..LARGE].to_vec();
    for (net, form) in [(Net::Unix, Form::Registered), (Net::Ipv4, Form::Direct)] {
        let (near, far) = narrow(&ctx, net, form);
        let sends = [
            start(&ctx, op::Send::new(&near, part(0))),
            start(&ctx, op::SendMsg::new(&near, part(1))),
            start(&ctx, op::Send::new(&near, part(2)).zero_copy()),
            start(&ctx, op::Write::new(&near, part(3))),
        ];
        let shutdown = start(&ctx, op::Shutdown::new(&near, std::net::Shutdown::Write));
        settle(&ctx);
        let reader = thread::spawn(move || take_all(&far));
        for send in sends {
            assert_eq!(raw(send.wait(&ctx).0), Ok(LARGE), "{net:?}");
        }
        shutdown.wait(&ctx).unwrap();
        assert!(reader.join().unwrap() == data, "{net:?}");
    }
}

fn row_14_a_send_that_is_cut_short_gives_its_count(setup: &Setup) {
    let ctx = setup.context();
    let data: Rc<[u8]> = numbered(4 * LARGE).into();
    each_net(|net| {
        let (near, far) = narrow(&ctx, net, Form::Plain);
        let send = start(&ctx, op::Send::new(&near, data.clone()));
        settle(&ctx);
        send.pending.cancel();
        let sent = send.wait(&ctx).0.unwrap();
        ctx.close(&near);
        assert!(0 < sent && sent < data.len());
        assert!(take_all(&far) == data[..sent]);

        let (near, far) = narrow(&ctx, net, Form::Direct);
        let send = start(&ctx, op::Send::new(&near, data.clone()));
        settle(&ctx);
        drop(far);
        assert!((1..data.len()).contains(&send.wait(&ctx).0.unwrap()));
    });
}

fn row_15_an_empty_socket_is_waited_for(setup: &Setup) {
    let ctx = setup.context();
    for non_blocking in [false, true] {
        each_form(|form| {
            let server = Server::new(&ctx, Net::Ipv4, form);
            let ends = [
                stream(&ctx, Net::Unix, form),
                stream(&ctx, Net::Ipv4, form),
                datagrams(&ctx, Net::Ipv4, form),
            ];
            for near in ends.iter().map(|(near, _)| near).chain([&server.listener]) {
                ioctl_fionbio(twin(&ctx, near), non_blocking).unwrap();
            }
            let accept = start(&ctx, form.accept(&server.listener));
            let read = start(&ctx, op::Read::new(&ends[0].0, vec![0; 8]));
            let receive = start(&ctx, recv_op(&ends[1].0));
            let message = start(&ctx, op::RecvMsg::new(&ends[2].0, vec![0; 8]));
            assert_quiet(&ctx);
            let _client = server.dial();
            ends.iter().for_each(|(_, far)| put(far, b"x"));
            accept.wait(&ctx).unwrap();
            assert_eq!(bytes(read.wait(&ctx)).unwrap(), b"x");
            assert_eq!(bytes(receive.wait(&ctx)).unwrap(), b"x");
            assert_eq!(message.wait(&ctx).0.unwrap().len, 1);
        });
    }
}

fn assert_zero_copy_works(ctx: &Context, net: Net, form: Form) {
    let (near, far) = stream(ctx, net, form);
    let reader = thread::spawn(move || take(&far, LARGE));
    let (sent, mut buffer) = complete(ctx, op::Send::new(&near, numbered(LARGE)).zero_copy());
    buffer.fill(0);
    assert_eq!(raw(sent), Ok(LARGE));
    assert!(reader.join().unwrap() == numbered(LARGE));
}

fn row_16_zero_copy_gives_the_buffer_back_when_it_may_be_changed(setup: &Setup) {
    let ctx = setup.context();
    each_net_and_form(|net, form| assert_zero_copy_works(&ctx, net, form));
}

fn row_16_zero_copy_needs_no_lockable_memory(setup: &Setup) {
    let ctx = setup.context();
    assert_zero_copy_works(&ctx, Net::Ipv4, Form::Plain);
    // The limit does not bind root.
    sys::set_users(sys::NOBODY, sys::NOBODY);
    sys::set_limit(Resource::Memlock, Some(4096));
    assert_zero_copy_works(&ctx, Net::Ipv4, Form::Plain);
}

fn receives_are_served_in_order_beside_a_stuck_send(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let (near, far) = narrow(&ctx, Net::Unix, form);
        let stuck = start(&ctx, op::Send::new(&near, vec![0; LARGE]));
        let receives = [(); 20].map(|()| start(&ctx, op::Recv::new(&near, vec![0])));
        settle(&ctx);
        put(&far, &numbered(20));
        assert_eq!(receives.map(|job| bytes(job.wait(&ctx)).unwrap()).concat(), numbered(20));
        assert!(stuck.pending.is_pending());
    });
}

fn a_datagram_waits_for_room(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = datagrams(&ctx, Net::Unix, Form::Plain);
    set_socket_send_buffer_size(twin(&ctx, &near), 4096).unwrap();
    let sends: Vec<_> = (0..40).map(|n| start(&ctx, op::Send::new(&near, vec![n]))).collect();
    settle(&ctx);
    assert_quiet(&ctx);
    assert!(sends[39].pending.is_pending());
    let reader = thread::spawn(move || take(&far, 40));
    sends.into_iter().for_each(|send| assert_eq!(raw(send.wait(&ctx).0), Ok(1)));
    assert_eq!(reader.join().unwrap(), numbered(40));
}

fn registered_buffers_work_on_sockets(setup: &Setup) {
    let ctx = setup.context();
    let mut buffers = ctx.register_buffers(2, 4096).unwrap();
    each_net_and_form(|net, form| {
        let (near, far) = stream(&ctx, net, form);
        put(&far, b"echo");
        let (_, buffer) = complete(&ctx, op::Recv::new(&near, buffers.pop().unwrap()));
        let (_, buffer) = complete(&ctx, op::Send::new(&near, buffer));
        let (_, buffer) = complete(&ctx, op::Write::new(&near, buffer));
        let send = start(&ctx, op::Send::new(&near, buffer).zero_copy());
        let (sent, buffer) = send.wait(&ctx);
        assert_eq!(raw(sent), Ok(4));
        assert_eq!(take(&far, 12), b"echoechoecho");
        buffers.push(buffer);
    });
}

fn a_receive_needs_room(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = datagrams(&ctx, Net::Unix, Form::Plain);
    put(&far, b"x");
    assert_eq!(bytes(complete(&ctx, op::Recv::new(&near, Vec::new()))), Err(libc::EINVAL));
    assert_eq!(recv(&ctx, &near).unwrap(), b"x");
}

fn no_operation_raises_sigpipe(setup: &Setup) {
    let ctx = setup.context();
    let _alarm = ctx.signal(Signal::PIPE, |_, _| panic!("SIGPIPE was raised")).unwrap();
    let (pipe, into_pipe) = std::io::pipe().unwrap();
    put(&OwnedFd::from(into_pipe).into(), b"x");
    let pipe = ctx.descriptor(pipe);
    each_net_and_form(|net, form| {
        let (near, _far) = stream(&ctx, net, form);
        complete(&ctx, op::Shutdown::new(&near, std::net::Shutdown::Write)).unwrap();
        let results = [
            complete(&ctx, op::Send::new(&near, "x")).0,
            complete(&ctx, op::Send::new(&near, "x").zero_copy()).0,
            complete(&ctx, op::SendMsg::new(&near, "x")).0,
            complete(&ctx, op::Write::new(&near, "x")).0,
            complete(&ctx, op::WriteVectored::new(&near, vec!["x", "y"])).0,
            complete(&ctx, op::Splice::new(&pipe, &near, 1)),
        ];
        assert_eq!(results.map(raw), [Err(libc::EPIPE); 6]);
        settle(&ctx);
    });
}

/// Descriptors to pass, and their peers.
pub fn parcels(count: usize) -> (Vec<OwnedFd>, Vec<Fd>) {
    let parcel = |_| {
        let (parcel, peer) = fds::blocking_pair();
        (OwnedFd::from(Rc::into_inner(parcel).unwrap()), peer)
    };
    (0..count).map(parcel).unzip()
}

fn descriptors_are_passed(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        for (near, far) in [stream(&ctx, Net::Unix, form), datagrams(&ctx, Net::Unix, form)] {
            let far = ctx.descriptor(far);
            let (mut fds, peers) = parcels(3);
            for (from, to) in [(&near, &far), (&far, &near)] {
                let receive = start(&ctx, op::RecvMsg::new(to, vec![0; 8]).max_fds(3));
                complete(&ctx, op::SendMsg::new(from, "fds").with_fds(fds)).0.unwrap();
                let message = receive.wait(&ctx).0.unwrap();
                assert_eq!((message.len, message.fds.len(), message.fds_truncated), (3, 3, false));
                fds = message.fds;
            }
            for (fd, peer) in fds.into_iter().zip(peers) {
                assert_eq!(fcntl_getfd(&fd), Ok(FdFlags::CLOEXEC));
                put(&fd.into(), b"x");
                assert_eq!(take_all(&peer), b"x");
            }
        }
    });
}

fn descriptors_go_once_with_a_long_message(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = narrow(&ctx, Net::Unix, Form::Plain);
    let (far, (fds, _peers)) = (ctx.descriptor(far), parcels(1));
    let send = start(&ctx, op::SendMsg::new(&near, vec![0; LARGE]).with_fds(fds));
    let (mut len, mut passed) = (0, 0);
    while len < LARGE {
        let message = complete(&ctx, op::RecvMsg::new(&far, vec![0; 65_536]).max_fds(4)).0.unwrap();
        len += message.len;
        passed += message.fds.len();
    }
    assert_eq!((raw(send.wait(&ctx).0), passed), (Ok(LARGE), 1));
}

fn descriptors_that_do_not_fit_are_closed(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let far = ctx.descriptor(far);
    for room in 0..4 {
        let (fds, peers) = parcels(room + 1);
        complete(&ctx, op::SendMsg::new(&far, "x").with_fds(fds)).0.unwrap();
        let message = complete(&ctx, op::RecvMsg::new(&near, vec![0]).max_fds(room)).0.unwrap();
        assert_eq!((message.fds.len(), message.fds_truncated), (room, true));
        assert!(peer_is_closed(&peers[room]));
    }
    let (fds, peers) = parcels(254);
    let (sent, _) = complete(&ctx, op::SendMsg::new(&far, "x").with_fds(fds));
    assert_eq!(raw(sent), Err(libc::EINVAL));
    assert!(peers.iter().all(|peer| peer_is_closed(peer)));
}

fn a_chain_stops_at_a_failure_unless_it_is_hard(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let (near, far) = stream(&ctx, Net::Ipv4, form);
        let echo = start(&ctx, recv_op(&near).then(op::Send::new(&near, "1")));
        settle(&ctx);
        assert!(!has_input(&far));
        put(&far, b"x");
        let (received, (sent, _)) = echo.wait(&ctx);
        assert_eq!((bytes(received), raw(sent)), (Ok(b"x".to_vec()), Ok(1)));
        let failing = || op::Accept::new(&near);
        let (_, (soft, _)) = complete(&ctx, failing().then(op::Send::new(&near, "2")));
        let (_, (hard, _)) = complete(&ctx, failing().then_always(op::Send::new(&near, "3")));
        assert_eq!([soft, hard].map(raw), [Err(libc::ECANCELED), Ok(1)]);
        complete(&ctx, op::Send::new(&near, "4").then(op::Close::new(&near))).1.unwrap();
        assert_eq!(take_all(&far), b"134");
    });
}
