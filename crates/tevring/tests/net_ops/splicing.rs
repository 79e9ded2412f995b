//! Splices with a socket at one end wait without a worker, and keep the stream's order.

use std::io::{Read, Write, pipe};

use tevring::op::{self, Splice};
use tevring_testkit::Setup;

use crate::rig::jobs::{complete, drop_unseen, recv_op, settle, start};
use crate::rig::raw;
use crate::rig::sockets::{Net, each_form, put, stream};
use crate::support::ms;

tests! {
    on_every_setup: [
        splices_from_idle_sockets_hold_no_worker,
        splices_to_full_sockets_hold_no_worker,
        what_a_dropped_receive_took_is_spliced_first,
    ],
}

fn splices_from_idle_sockets_hold_no_worker(setup: &Setup) {
    let ctx = &setup.builder().max_workers(2).build().unwrap();
    each_form(|form| {
        let splice = |_| {
            let ((near, far), (reader, writer)) = (stream(ctx, Net::Ipv4, form), pipe().unwrap());
            (start(ctx, Splice::new(&near, &ctx.descriptor(writer), 64)), far, reader)
        };
        let mut all: Vec<_> = (0..5).map(splice).collect();
        ctx.run_once_timeout(ms(2)).unwrap();
        while let Some((splicing, far, _reader)) = all.pop() {
            put(&far, b"data");
            assert_eq!(raw(splicing.wait(ctx)), Ok(4));
        }
    });
}

fn splices_to_full_sockets_hold_no_worker(setup: &Setup) {
    let ctx = &setup.builder().max_workers(1).build().unwrap();
    each_form(|form| {
        let ((near, _far), (reader, mut writer)) = (stream(ctx, Net::Unix, form), pipe().unwrap());
        let filling = start(ctx, op::Send::new(&near, vec![0; 4 << 20]));
        settle(ctx);
        filling.pending.cancel();
        filling.wait(ctx).0.unwrap();
        writer.write_all(&[0; 4096]).unwrap();
        let _stuck = start(ctx, Splice::new(&ctx.descriptor(reader), &near, 4096));
        ctx.run_once_timeout(ms(2)).unwrap();

        let ((near, far), (_reader, writer)) = (stream(ctx, Net::Unix, form), pipe().unwrap());
        put(&far, b"data");
        assert_eq!(raw(complete(ctx, Splice::new(&near, &ctx.descriptor(writer), 64))), Ok(4));
    });
}

fn what_a_dropped_receive_took_is_spliced_first(setup: &Setup) {
    let ctx = &setup.context();
    each_form(|form| {
        let ((near, far), (mut reader, writer)) = (stream(ctx, Net::Unix, form), pipe().unwrap());
        put(&far, b"first ");
        drop_unseen(ctx, recv_op(&near), || {});
        put(&far, b"second");
        drop(far);
        let writer = ctx.descriptor(writer);
        while raw(complete(ctx, Splice::new(&near, &writer, 4))).unwrap() > 0 {}
        drop(writer);
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert_eq!(text, "first second");
    });
}
