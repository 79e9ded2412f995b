//! P12: the kernel's work for a ring does not cut the program's own blocking calls short.

use std::io::{self, Read, Write};
use std::thread;

use rustix::pipe::fcntl_getpipe_size;
use tevring::{Backend, Context, Feature, Interest, op};
use tevring_testkit::{Setup, skip, usage};

use crate::support::fds::{pair, receive, send};
use crate::support::kind::Kind;
use crate::support::ms;
use crate::support::passes::{arm, assert_quiet, assert_reports, handle};

tests! {
    on_both_kinds: [a_watch_that_becomes_ready_cuts_no_write_short],
    on_every_setup: [
        a_post_cuts_no_write_short,
        a_completion_cuts_no_write_short,
        a_dropped_context_cuts_no_write_short,
        more_contexts_than_a_thread_keeps_rings_for_cut_no_write_short,
        a_context_for_each_call_needs_one_ring,
    ],
}

/// Runs `meanwhile` on another thread, while this one is blocked partway through a write.
#[track_caller]
fn assert_write_outlasts(meanwhile: impl FnOnce() + Send) {
    let (mut reader, mut writer) = io::pipe().unwrap();
    let data = vec![0; 64 * fcntl_getpipe_size(&writer).unwrap()];
    thread::scope(|scope| {
        scope.spawn(move || {
            reader.read_exact(&mut [0]).unwrap();
            meanwhile();
            io::copy(&mut reader, &mut io::sink()).unwrap();
        });
        let written = writer.write(&data);
        drop(writer);
        assert_eq!(written.unwrap(), data.len());
    });
}

/// A teardown comes some 15 ms after the close.
fn let_teardowns_happen() {
    thread::sleep(ms(150));
}

/// Runs an operation, and so makes a ring if the setup has one.
fn used_context(setup: &Setup) -> Context {
    let ctx = setup.context();
    let (near, _far) = std::os::unix::net::UnixStream::pair().unwrap();
    let socket = ctx.descriptor(near);
    let _sending = ctx.submit(op::Send::new(&socket, "x"), |_, (sent, _)| _ = sent.unwrap());
    handle(&ctx, 1);
    ctx
}

fn skip_unless_rings_are_kept(setup: &Setup) {
    if setup.disabled().contains(&Feature::RegisteredRing) {
        skip("without a registered index, a ring is closed with its context");
    }
}

fn a_watch_that_becomes_ready_cuts_no_write_short<K: Kind>(setup: &Setup) {
    // The harness has made a context to try the setup.
    let_teardowns_happen();
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    for wait in [arm, assert_quiet] {
        wait(&ctx);
        let far = &*far;
        assert_write_outlasts(|| send(far));
        assert_reports(&ctx, &spy, Interest::READ);
        receive(&near);
    }
}

fn a_post_cuts_no_write_short(setup: &Setup) {
    let_teardowns_happen();
    let ctx = setup.context();
    let remote = ctx.remote().unwrap();
    let embedding = ctx.embed().unwrap();
    // From here on a post writes to the descriptor that wakes the loop.
    embedding.prepare().unwrap();
    assert_write_outlasts(|| assert!(remote.post(|_| {}).is_ok()));
    handle(&ctx, 1);
}

fn a_completion_cuts_no_write_short(setup: &Setup) {
    let ctx = setup.context();
    if ctx.uses(Feature::IoUring) && !ctx.uses(Feature::DeferTaskrun) {
        skip("without deferred task work, a completion interrupts the thread");
    }
    let_teardowns_happen();
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    let request = op::Recv::new(&ctx.descriptor(near), Vec::with_capacity(8));
    let _receiving = ctx.submit(request, |_, (_, buffer)| assert_eq!(buffer, b"x"));
    arm(&ctx);
    assert_write_outlasts(|| far.write_all(b"x").unwrap());
    handle(&ctx, 1);
}

fn a_dropped_context_cuts_no_write_short(setup: &Setup) {
    skip_unless_rings_are_kept(setup);
    let ctx = used_context(setup);
    ctx.clear();
    assert_quiet(&ctx);
    drop((ctx, used_context(setup)));
    assert_write_outlasts(let_teardowns_happen);
}

fn more_contexts_than_a_thread_keeps_rings_for_cut_no_write_short(setup: &Setup) {
    skip_unless_rings_are_kept(setup);
    let descriptors = usage::descriptors();
    drop([(); 18].map(|()| used_context(setup)));
    assert_eq!(usage::descriptors(), descriptors);
    assert_write_outlasts(let_teardowns_happen);

    // A ring of another size takes the place of one that was kept.
    let other = setup.builder().ring_entries(32).build().unwrap();
    if setup.backend() == Backend::IoUring && setup.context().uses(Feature::RegisteredRing) {
        assert!(other.uses(Feature::RegisteredRing));
    }
    assert_write_outlasts(let_teardowns_happen);
}

fn a_context_for_each_call_needs_one_ring(setup: &Setup) {
    drop(used_context(setup));
    let mappings = usage::mappings("io_uring");
    assert!(mappings <= 2);
    let has_ring = setup.context().uses(Feature::IoUring);
    for _ in 0..20 {
        // A ring takes only one embedding's descriptor, so the last one's must be gone.
        let ctx = used_context(setup);
        let _embedding = ctx.embed().unwrap();
        assert_eq!(ctx.uses(Feature::IoUring), has_ring);
    }
    assert_eq!(usage::mappings("io_uring"), mappings);
}
