//! P10 with operations in flight, and what idle sockets cost the process.

use std::{fs, thread};

use libc::{EBADF, ECHILD};
use tevring::{Backend, Context, Feature, op};
use tevring_testkit::{Setup, in_child, skip};

use crate::rig::jobs::{bytes, complete, recv, recv_op, settle, start, start_many};
use crate::rig::raw;
use crate::rig::sockets::{Form, Net, Server, each_form, has_input, pair, put, stream, take};
use crate::support::ms;
use crate::support::record::Slot;

tests! {
    on_every_setup: [
        the_parents_operations_end_in_the_child_and_run_once,
        a_child_may_drop_or_close_everything,
        a_child_may_use_inherited_sockets_and_pools,
        row_20_idle_sockets_start_no_thread,
        row_20_an_idle_listener_is_not_charged_as_iowait,
    ],
}

fn the_parents_operations_end_in_the_child_and_run_once(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let server = Server::new(&ctx, Net::Unix, form);
        let (near, far) = stream(&ctx, Net::Unix, form);
        let accepts = start_many(&ctx, form.accept_many(&server.listener));
        let receive = start(&ctx, recv_op(&near));
        settle(&ctx);
        let jobs = Slot::new();
        jobs.put((accepts, receive, start(&ctx, op::Send::new(&near, "once"))));
        put(&far, b"x");
        let _client = server.dial();
        in_child(|| {
            let (accepts, receive, unsubmitted) = jobs.take().unwrap();
            assert_eq!(accepts.end(&ctx), Err(ECHILD));
            assert_eq!(bytes(receive.wait(&ctx)), Err(ECHILD));
            assert_eq!(raw(unsubmitted.wait(&ctx).0), Err(ECHILD));
        });
        let (accepts, receive, send) = jobs.take().unwrap();
        accepts.item(&ctx);
        assert_eq!(bytes(receive.wait(&ctx)).unwrap(), b"x");
        assert_eq!(raw(send.wait(&ctx).0), Ok(4));
        assert_eq!(take(&far, 4), b"once");
        assert!(!has_input(&far));
    });
}

fn a_child_may_drop_or_close_everything(setup: &Setup) {
    each_form(|form| {
        let ctx = setup.context();
        let pool = ctx.buffer_pool(8, 1).unwrap();
        let (near, far) = stream(&ctx, Net::Unix, form);
        let shots = start_many(&ctx, op::RecvMany::new(&near, &pool));
        put(&far, b"a");
        let all = Slot::new();
        all.put((shots.item(&ctx), shots, near, pool, ctx));
        in_child(|| drop(all.take()));
        in_child(|| drop(all.take().unwrap().4));
        in_child(|| drop(all.take().inspect(|(_, _, near, _, ctx)| ctx.close(near))));
        let (held, shots, _near, _pool, ctx) = all.take().unwrap();
        for byte in 0..20 {
            put(&far, &[byte]);
            assert_eq!(*shots.item(&ctx), [byte]);
        }
        assert_eq!(*held, *b"a");
    });
}

fn a_child_may_use_inherited_sockets_and_pools(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(8, 8).unwrap();
    each_form(|form| {
        let (near, far) = stream(&ctx, Net::Unix, form);
        let exchange = |near, far, text: &'static str| {
            put(far, text.as_bytes());
            let buffer = start_many(&ctx, op::RecvMany::new(near, &pool)).item(&ctx);
            complete(&ctx, op::Send::new(near, buffer)).0.unwrap();
            assert_eq!(take(far, text.len()), text.as_bytes());
        };
        exchange(&near, &far, "before");
        in_child(|| {
            let (own, own_far) = stream(&ctx, Net::Unix, form);
            put(&own_far, b"own");
            assert_eq!(recv(&ctx, &own).unwrap(), b"own");
            match form {
                Form::Direct => assert_eq!(recv(&ctx, &near), Err(EBADF)),
                _ => exchange(&near, &far, "child"),
            }
        });
        exchange(&near, &far, "after");
    });
}

fn row_20_idle_sockets_start_no_thread(setup: &Setup) {
    let ctx = setup.context();
    let pairs = [(); 20].map(|()| pair(&ctx));
    let _receives = pairs.each_ref().map(|(near, _)| start(&ctx, recv_op(near)));
    let _stuck = start(&ctx, op::Send::new(&pairs[0].0, vec![0; 1 << 20]));
    let server = Server::new(&ctx, Net::Ipv4, Form::Plain);
    let _accepts = start_many(&ctx, op::AcceptMany::new(&server.listener));
    settle(&ctx);
    assert_eq!(fs::read_dir("/proc/self/task").unwrap().count(), 1);
}

/// The accounts are the whole machine's, so this looks at what the sleeping call asked for.
fn row_20_an_idle_listener_is_not_charged_as_iowait(setup: &Setup) {
    const IORING_ENTER_NO_IOWAIT: u64 = 1 << 7;
    let ctx: Context = setup.context();
    let server = Server::new(&ctx, Net::Unix, Form::Plain);
    let accepts = start_many(&ctx, op::AcceptMany::new(&server.listener));
    settle(&ctx);
    let in_ring = ctx.backend() == Backend::IoUring;
    let may_choose = in_ring && ctx.uses(Feature::NoIowait);
    let name = server.name.clone();
    let observer = thread::spawn(move || {
        let call = loop {
            thread::sleep(ms(1));
            match fs::read_to_string("/proc/self/syscall") {
                Ok(call) if call.starts_with("running") || waits_for_a_lock(&call) => {}
                call => break call,
            }
        };
        rustix::net::connect(Net::Unix.socket(rustix::net::SocketType::STREAM), &name).unwrap();
        call
    });
    accepts.item(&ctx);
    let call = observer.join().unwrap().unwrap_or_else(|error| skip(error));
    let words: Vec<_> = call.split(' ').collect();
    assert_eq!(words[0] == libc::SYS_io_uring_enter.to_string(), in_ring, "{call}");
    if in_ring {
        let flags = u64::from_str_radix(words[4].trim_start_matches("0x"), 16).unwrap();
        assert_eq!(flags & IORING_ENTER_NO_IOWAIT != 0, may_choose, "{call}");
    }
}

/// Whether the thread sleeps in something other than a wait for events.
fn waits_for_a_lock(call: &str) -> bool {
    let number = call.split(' ').next().and_then(|word| word.parse().ok());
    number.is_none_or(|number| [-1, libc::SYS_futex, libc::SYS_mmap].contains(&number))
}
