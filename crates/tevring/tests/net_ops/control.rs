//! Cancelling, deadlines and the hook before submission.

use std::time::{Duration, Instant};

use libc::{ECANCELED, ETIMEDOUT};
use rustix::net::{self, SocketType};
use tevring::op::{self, Operation};
use tevring::{Pass, VirtualClock};
use tevring_testkit::Setup;

use crate::rig::jobs::{bytes, recv, recv_op, settle, start};
use crate::rig::raw;
use crate::rig::sockets::{
    Form, Net, Server, address, each_form, each_net, has_input, pair, put, stream, take,
};
use crate::support::fds::becomes_readable;
use crate::support::record::{Log, with};
use crate::support::{HOUR, ms};

tests! {
    on_every_setup: [
        a_cancelled_operation_completes_once_with_its_buffer,
        a_cancel_before_submission_sends_nothing,
        a_result_may_beat_the_cancel,
        cancelling_a_queued_receive_spares_the_others,
        cancel_all_reaches_one_descriptor,
        cancelling_a_chain_cancels_the_rest,
        a_deadline_is_never_early,
        a_deadline_ends_a_connect,
        a_past_deadline_allows_one_attempt,
        a_deadline_can_be_moved_and_ends_with_its_operation,
        the_hook_runs_once_just_before_submission,
        the_hook_may_withdraw,
    ],
}

fn a_cancelled_operation_completes_once_with_its_buffer(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let server = Server::new(&ctx, Net::Ipv4, form);
        let (near, _far) = stream(&ctx, Net::Ipv4, form);
        let accept = start(&ctx, form.accept(&server.listener));
        let receive = start(&ctx, op::Recv::new(&near, Vec::with_capacity(77)));
        settle(&ctx);
        let handlers = ctx.counters().handlers;
        for _ in 0..2 {
            accept.pending.cancel();
            receive.pending.cancel();
        }
        ctx.run().unwrap();
        receive.pending.cancel();
        assert_eq!(ctx.step().unwrap(), Pass::Empty);
        assert_eq!(ctx.counters().handlers - handlers, 2);
        assert_eq!(raw(accept.wait(&ctx)).err(), Some(ECANCELED));
        let (result, buffer) = receive.wait(&ctx);
        assert_eq!((raw(result), buffer.capacity()), (Err(ECANCELED), 77));
    });
}

fn a_cancel_before_submission_sends_nothing(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let send = start(&ctx, op::Send::new(&near, "x"));
    send.pending.cancel();
    assert_eq!(raw(send.wait(&ctx).0), Err(ECANCELED));
    drop(start(&ctx, op::Send::new(&near, "y")));
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
    assert!(!has_input(&far));
}

fn a_result_may_beat_the_cancel(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let (near, far) = stream(&ctx, Net::Ipv4, form);
        let receive = start(&ctx, recv_op(&near));
        settle(&ctx);
        put(&far, b"x");
        receive.pending.cancel();
        let got = bytes(receive.wait(&ctx)).or_else(|errno| {
            assert_eq!(errno, ECANCELED);
            recv(&ctx, &near)
        });
        assert_eq!(got.unwrap(), b"x");
    });
}

fn cancelling_a_queued_receive_spares_the_others(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let [a, b, c, d] = [(); 4].map(|()| start(&ctx, op::Recv::new(&near, vec![0])));
    settle(&ctx);
    for doomed in [c, a] {
        doomed.pending.cancel();
        assert_eq!(bytes(doomed.wait(&ctx)), Err(ECANCELED));
    }
    put(&far, b"bd");
    assert_eq!([b, d].map(|job| job.wait(&ctx).1).concat(), b"bd");
}

fn cancel_all_reaches_one_descriptor(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let [(near, far), (other, _other_far)] = [(); 2].map(|()| stream(&ctx, Net::Unix, form));
        let doomed = [(); 3].map(|()| start(&ctx, recv_op(&near)));
        let spared = start(&ctx, recv_op(&other));
        settle(&ctx);
        assert_eq!(ctx.cancel_all(&near), 3);
        assert_eq!(doomed.map(|job| raw(job.wait(&ctx).0)), [Err(ECANCELED); 3]);
        assert_eq!(ctx.cancel_all(&near), 0);
        put(&far, b"x");
        assert_eq!(recv(&ctx, &near).unwrap(), b"x");
        assert!(spared.pending.is_pending());
    });
}

fn cancelling_a_chain_cancels_the_rest(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let chain = start(&ctx, recv_op(&near).then(op::Send::new(&near, "x")));
    settle(&ctx);
    chain.pending.cancel();
    let ((received, _), (sent, _)) = chain.wait(&ctx);
    assert_eq!([received, sent].map(raw), [Err(ECANCELED); 2]);
    assert!(!has_input(&far));
}

fn a_deadline_is_never_early(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let (near, _far) = stream(&ctx, Net::Unix, form);
        let begun = Instant::now();
        let running = start(&ctx, recv_op(&near)).with(|pending| pending.deadline(ms(4)));
        let queued = start(&ctx, recv_op(&near)).with(|pending| pending.deadline(begun + ms(2)));
        for (job, span) in [(queued, ms(2)), (running, ms(4))] {
            assert_eq!(bytes(job.wait(&ctx)), Err(ETIMEDOUT));
            assert!(begun.elapsed() >= span);
        }
    });
}

fn a_deadline_ends_a_connect(setup: &Setup) {
    let ctx = setup.context();
    each_net(|net| {
        let (full, name) = net.bound(SocketType::STREAM);
        net::listen(&full, 0).unwrap();
        let first = net.socket(SocketType::STREAM);
        net::connect(&first, &name).unwrap();
        becomes_readable(&full, None);
        let near = Form::Plain.socket(&ctx, net, SocketType::STREAM);
        let connect = start(&ctx, op::Connect::new(&near, address(&name)));
        connect.pending.set_deadline(ms(3));
        assert_eq!(raw(connect.wait(&ctx)), Err(ETIMEDOUT));
    });
}

fn a_past_deadline_allows_one_attempt(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    put(&far, b"x");
    for expected in [Ok(b"x".to_vec()), Err(ETIMEDOUT)] {
        let receive = start(&ctx, recv_op(&near)).with(|pending| pending.deadline(Duration::ZERO));
        assert_eq!(bytes(receive.wait(&ctx)), expected);
    }
}

fn a_deadline_can_be_moved_and_ends_with_its_operation(setup: &Setup) {
    let clock = VirtualClock::new();
    let ctx = setup.builder().clock(clock.clone()).build().unwrap();
    let (near, far) = pair(&ctx);
    let receive = start(&ctx, recv_op(&near)).with(|pending| pending.deadline(HOUR));
    settle(&ctx);
    receive.pending.set_deadline(Duration::MAX);
    clock.advance(2 * HOUR);
    settle(&ctx);
    receive.pending.set_deadline(HOUR);
    put(&far, b"x");
    settle(&ctx);
    assert_eq!(bytes(receive.wait(&ctx)).unwrap(), b"x");
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
}

fn the_hook_runs_once_just_before_submission(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let log = Log::new();
    let hook = |name| {
        with!(log => move || {
            log.push(name);
            true
        })
    };
    let [first, second] = ["first", "second"]
        .map(|name| start(&ctx, recv_op(&near)).with(|pending| pending.before_submit(hook(name))));
    assert_eq!(log.len(), 0);
    settle(&ctx);
    assert_eq!(log.take(), ["first"]);
    for job in [first, second] {
        put(&far, b"x");
        job.wait(&ctx).0.unwrap();
    }
    assert_eq!(log.take(), ["second"]);
}

fn the_hook_may_withdraw(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let sends = [("a", true), ("b", false), ("c", true)].map(|(text, wanted)| {
        start(&ctx, op::Send::new(&near, text)).with(|send| send.before_submit(move || wanted))
    });
    assert_eq!(sends.map(|send| raw(send.wait(&ctx).0)), [Ok(1), Err(ECANCELED), Ok(1)]);
    assert_eq!(take(&far, 2), b"ac");
}
