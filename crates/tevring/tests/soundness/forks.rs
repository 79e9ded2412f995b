//! A child must touch neither the parent's ring nor the memory that the parent's kernel fills.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use tevring::{Context, Feature, Pass, op};
use tevring_testkit::{Setup, exit_child, fork, in_child};

use crate::quarantine;
use crate::rig::jobs::{bytes, complete, recv_op, settle, start, start_many};
use crate::rig::sockets::{pair, put};
use crate::support::fds::{self, open_numbers};
use crate::support::ms;
use crate::support::record::{Slot, with};

tests! {
    on_every_setup: [
        a_childs_first_operation_runs,
        a_childs_first_operation_may_be_dropped,
        a_childs_first_registration_is_in_its_own_ring,
        a_child_may_overwrite_and_free_pinned_buffers,
        a_hook_may_fork,
        a_child_of_a_busy_pool_closes_only_its_own,
    ],
}

/// A context that has its ring, if it may have one, but has never seen an operation.
fn with_an_unused_ring(setup: &Setup) -> Context {
    let ctx = setup.context();
    ctx.uses(Feature::IoUring);
    ctx
}

fn a_childs_first_operation_runs(setup: &Setup) {
    let ctx = with_an_unused_ring(setup);
    in_child(|| {
        let (near, far) = pair(&ctx);
        put(&far, b"x");
        let receive = start(&ctx, recv_op(&near));
        assert_eq!(ctx.run_once_timeout(ms(1000)).unwrap(), Pass::Handled);
        assert_eq!(bytes(receive.wait(&ctx)).unwrap(), b"x");
    });
}

fn a_childs_first_operation_may_be_dropped(setup: &Setup) {
    let ctx = with_an_unused_ring(setup);
    in_child(|| {
        let (near, far) = pair(&ctx);
        let receive = start(&ctx, recv_op(&near));
        settle(&ctx);
        drop((receive, near));
        assert!(fds::peer_is_closed(&far));
    });
}

fn a_childs_first_registration_is_in_its_own_ring(setup: &Setup) {
    let pins = setup.context().register_buffers(1, 64).unwrap()[0].is_registered();
    let ctx = with_an_unused_ring(setup);
    in_child(|| {
        let buffer = ctx.register_buffers(1, 64).unwrap().remove(0);
        assert_eq!(buffer.is_registered(), pins);
        let zeroes = ctx.register_files([File::open("/dev/zero").unwrap()]).unwrap();
        assert_eq!(complete(&ctx, op::Read::new(&zeroes[0], buffer)).0.unwrap(), 64);
    });
}

/// Copy-on-write must leave the parent with the pages that its kernel has pinned.
fn a_child_may_overwrite_and_free_pinned_buffers(setup: &Setup) {
    quarantine::begin();
    let ctx = setup.context();
    let ((near, far), (reader, writer)) = (pair(&ctx), std::io::pipe().unwrap());
    let (pool, reader) = (ctx.buffer_pool(2, 8).unwrap(), ctx.descriptor(reader));
    let receiving = start_many(&ctx, op::RecvMany::new(&near, &pool).share(2));
    put(&far, b"held");
    let mut held = Some(receiving.item(&ctx));
    let mut pinned = ctx.register_buffers(2, 8).unwrap();
    let reading = start(&ctx, op::Read::new(&reader, pinned.remove(0)));
    settle(&ctx);

    let (hold, release) = std::io::pipe().unwrap();
    let Some(child) = fork() else {
        held.take().unwrap().fill(b'!');
        drop((pinned, release));
        ctx.clear();
        fds::becomes_readable(hold, None);
        quarantine::assert_untouched();
        exit_child()
    };
    // These writes break the sharing from the parent's side.
    pinned[0].set_len(8);
    pinned[0].fill(b'?');
    (&writer).write_all(b"pinned").unwrap();
    assert_eq!(&reading.wait(&ctx).1[..], b"pinned");
    for round in 0..4 {
        put(&far, &[round]);
        assert_eq!(receiving.item(&ctx)[..], [round]);
    }
    drop(release);
    child.join();
    assert_eq!(&held.unwrap()[..], b"held");
    quarantine::assert_untouched();
}

/// A hook runs when earlier requests are queued for the ring, but not yet submitted.
fn a_hook_may_fork(setup: &Setup) {
    quarantine::begin();
    let ctx = setup.context();
    let ((near, far), (other, _other_far), forked) = (pair(&ctx), pair(&ctx), Slot::new());
    put(&far, b"x");
    let receive = start(&ctx, recv_op(&near));
    let hook = with!(forked => move || {
        forked.put(fork());
        true
    });
    let send = start(&ctx, op::Send::new(&other, "once")).with(|send| send.before_submit(hook));
    let (sent, received) = (send.wait(&ctx).0, bytes(receive.wait(&ctx)));
    let Some(child) = forked.take().unwrap() else {
        assert_eq!(sent.unwrap_err().raw_os_error(), Some(libc::ECHILD));
        assert_eq!(received, Err(libc::ECHILD));
        drop(ctx);
        quarantine::assert_untouched();
        exit_child()
    };
    child.join();
    assert_eq!((sent.unwrap(), &received.unwrap()[..]), (4, &b"x"[..]));
}

fn a_child_of_a_busy_pool_closes_only_its_own(setup: &Setup) {
    quarantine::begin();
    let folder = tempfile::tempdir().unwrap();
    let leased = folder.path().join("leased");
    let lease = tevring_testkit::Lease::on_new_file(&leased);
    let ctx = setup.context();
    let stuck = start(&ctx, op::Open::new(&leased, libc::O_RDONLY));
    settle(&ctx);
    in_child(|| {
        // These take the numbers of the ring, the epoll set and the notifier.
        let own = [(); 8].map(|()| File::open("/dev/null").unwrap());
        ctx.clear();
        let open = open_numbers();
        assert!(own.iter().all(|file| open.contains(&file.as_raw_fd())));
        quarantine::assert_untouched();
    });
    drop(lease);
    stuck.wait(&ctx).unwrap();
    quarantine::assert_untouched();
}
