//! One context's slot, buffer group or buffer index means something else in another's ring.

use std::fs::File;
use std::io::Write;

use tevring::op::{self, Operation};
use tevring::{Context, Descriptor};
use tevring_testkit::Setup;

use crate::rig::jobs::{bytes, complete, recv, recv_op, start_many};
use crate::rig::raw;
use crate::rig::sockets::{Form, Net, has_input, pair, put, stream};

tests! {
    on_every_setup: [
        a_foreign_slot_reaches_no_file,
        a_foreign_or_stale_pinned_buffer_is_used_as_a_plain_one,
        a_foreign_pool_is_refused,
        a_slot_from_before_a_clear_reaches_no_file,
    ],
}

/// A direct descriptor in a context's first slots, with a byte waiting.
fn direct(ctx: &Context) -> (Descriptor, File) {
    let (near, far) = stream(ctx, Net::Unix, Form::Direct);
    put(&far, b"x");
    (near, far)
}

fn a_foreign_slot_reaches_no_file(setup: &Setup) {
    let (ctx, other) = (setup.context(), setup.context());
    let ((own, own_far), (foreign, _foreign_far)) = (direct(&ctx), direct(&other));
    let (_reader, writer) = std::io::pipe().unwrap();
    let writer = ctx.descriptor(writer);
    assert_eq!(recv(&ctx, &foreign), Err(libc::EBADF));
    assert_eq!(raw(complete(&ctx, op::Splice::new(&foreign, &writer, 1))), Err(libc::EBADF));
    assert_eq!(raw(complete(&ctx, op::Install::new(&foreign))).unwrap_err(), libc::EBADF);
    assert_eq!(raw(complete(&ctx, op::Close::new(&foreign))), Err(libc::EBADF));
    let chain = op::Write::new(&writer, "x").then(op::Send::new(&foreign, "x"));
    assert_eq!(raw(complete(&ctx, chain).1.0), Err(libc::EBADF));
    ctx.close(&foreign);
    assert!(!has_input(&own_far));
    assert_eq!(recv(&ctx, &own).unwrap(), b"x");
    assert_eq!(recv(&other, &foreign).unwrap(), b"x");
}

fn a_foreign_or_stale_pinned_buffer_is_used_as_a_plain_one(setup: &Setup) {
    let (ctx, other) = (setup.context(), setup.context());
    let pin = |ctx: &Context| ctx.register_buffers(1, 8).unwrap().remove(0);
    let (foreign, stale) = (pin(&other), pin(&ctx));
    ctx.clear();
    let own = pin(&ctx);
    let (reader, mut writer) = std::io::pipe().unwrap();
    let reader = ctx.descriptor(reader);
    // Dropping the first two must not release the index that the third has too.
    for (buffer, byte) in [foreign, stale, own].into_iter().zip(1..) {
        writer.write_all(&[byte]).unwrap();
        let (result, buffer) = complete(&ctx, op::Read::new(&reader, buffer));
        assert_eq!((raw(result), &buffer[..]), (Ok(1), &[byte][..]));
    }
}

fn a_foreign_pool_is_refused(setup: &Setup) {
    let (ctx, other) = (setup.context(), setup.context());
    let pools = [&ctx, &other].map(|ctx| {
        let (pool, (near, far)) = (ctx.buffer_pool(2, 8).unwrap(), pair(ctx));
        put(&far, b"x");
        start_many(ctx, op::RecvMany::new(&near, &pool)).item(ctx);
        pool
    });
    let (near, far) = pair(&ctx);
    put(&far, b"x");
    assert_eq!(start_many(&ctx, op::RecvMany::new(&near, &pools[1])).end(&ctx), Err(libc::EINVAL));
    assert_eq!(pools.map(|pool| pool.available()), [2, 2]);
    assert_eq!(recv(&ctx, &near).unwrap(), b"x");
}

fn a_slot_from_before_a_clear_reaches_no_file(setup: &Setup) {
    let ctx = setup.context();
    let ((stale, _), unused) = (direct(&ctx), direct(&ctx));
    let made_before = recv_op(&stale);
    ctx.clear();
    let fresh = [direct(&ctx), direct(&ctx)];
    assert_eq!(bytes(complete(&ctx, made_before)), Err(libc::EBADF));
    drop((stale, unused));
    fresh.iter().for_each(|(near, _)| assert_eq!(recv(&ctx, near).unwrap(), b"x"));
}
