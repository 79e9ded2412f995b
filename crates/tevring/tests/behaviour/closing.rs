//! P4: closing a watched descriptor ends the watch and really closes the file.

use std::net::TcpListener;
use std::os::fd::AsRawFd;

use rustix::fs::{FlockOperation, MemfdFlags, flock, memfd_create};
use tevring::{Context, ErrorKind, Interest, Pass};
use tevring_testkit::Setup;

use crate::support::fds::{Fd, pair, peer_is_closed, readable_pair, renumber, send, share};
use crate::support::kind::{Borrowed, Kind, Spy};
use crate::support::passes::{arm, assert_quiet, assert_reports, assert_works, handle};
use crate::support::record::{Slot, with};

tests! {
    on_both_kinds: [
        the_peer_sees_the_close_though_the_context_never_ran,
        the_peer_sees_the_close_though_the_context_never_runs_again,
        the_peer_sees_the_close_just_after_the_handler_ran,
        the_peer_sees_the_close_just_after_a_change_of_interest,
        the_peer_sees_a_close_made_in_another_handler,
        the_peer_sees_the_close_of_a_parked_watch,
        many_closes_in_a_row_all_take_effect,
        a_closed_descriptor_is_not_reported_again,
        a_new_watch_on_a_reused_number_gets_only_its_own_events,
        dropping_a_parked_watch_leaves_the_next_user_of_its_number_alone,
        a_dropped_watch_is_silent_while_a_duplicate_stays_open,
        a_port_is_free_as_soon_as_the_context_is_dropped,
        a_lock_is_free_as_soon_as_the_context_is_dropped,
    ],
    on_every_setup: [
        a_watch_does_not_follow_its_number_to_another_file,
        a_handler_may_close_its_own_borrowed_descriptor,
        changing_a_watch_on_a_closed_descriptor_ends_it,
        a_borrowed_watch_leaves_its_descriptor_open,
    ],
}

/// Watches a socket, lets `before` act, closes the socket and never runs the context again.
fn assert_close_reaches_peer<K: Kind>(setup: &Setup, before: impl FnOnce(&Context, &Spy, &Fd)) {
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    before(&ctx, &spy, &far);
    assert!(!peer_is_closed(&far));
    let _left = K::close(spy.watch, near);
    assert!(peer_is_closed(&far));
}

fn the_peer_sees_the_close_though_the_context_never_ran<K: Kind>(setup: &Setup) {
    assert_close_reaches_peer::<K>(setup, |_, _, _| {});
}

fn the_peer_sees_the_close_though_the_context_never_runs_again<K: Kind>(setup: &Setup) {
    assert_close_reaches_peer::<K>(setup, |ctx, _, _| assert_quiet(ctx));
}

fn the_peer_sees_the_close_just_after_the_handler_ran<K: Kind>(setup: &Setup) {
    assert_close_reaches_peer::<K>(setup, |ctx, spy, far| {
        arm(ctx);
        send(far);
        assert_reports(ctx, spy, Interest::READ);
    });
}

fn the_peer_sees_the_close_just_after_a_change_of_interest<K: Kind>(setup: &Setup) {
    assert_close_reaches_peer::<K>(setup, |ctx, spy, _| {
        arm(ctx);
        spy.watch.set_interest(Interest::ERROR).unwrap();
    });
}

fn the_peer_sees_the_close_of_a_parked_watch<K: Kind>(setup: &Setup) {
    assert_close_reaches_peer::<K>(setup, |ctx, spy, _| {
        arm(ctx);
        spy.watch.set_interest(Interest::NONE).unwrap();
    });
}

fn the_peer_sees_a_close_made_in_another_handler<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    arm(&ctx);
    let _closer = ctx.immediate(move |_| {
        let _left = K::close(spy.watch, near);
        assert!(peer_is_closed(&far));
    });
    handle(&ctx, 1);
}

fn many_closes_in_a_row_all_take_effect<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let watched = [(); 50].map(|()| {
        let (near, far) = pair();
        (K::spy(&ctx, &near, Interest::READ), near, far)
    });
    arm(&ctx);
    let _left = watched.map(|(spy, near, far)| {
        let left = K::close(spy.watch, near);
        assert!(peer_is_closed(&far));
        left
    });
    assert_quiet(&ctx);
}

fn a_closed_descriptor_is_not_reported_again<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    assert_reports(&ctx, &spy, Interest::READ);
    let _left = K::close(spy.watch, near);
    assert_quiet(&ctx);
    assert_works::<K>(&ctx);
}

fn a_new_watch_on_a_reused_number_gets_only_its_own_events<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let ((old, _old_far), (new, far)) = (pair(), pair());
    let number = old.as_raw_fd();
    let stale = Borrowed::spy(&ctx, &old, Interest::READ);
    arm(&ctx);
    drop(old);
    let new = renumber(new, number);
    let spy = K::spy(&ctx, &new, Interest::READ);
    send(&far);
    for _ in 0..3 {
        assert_reports(&ctx, &spy, Interest::READ);
    }
    assert!(!stale.watch.is_active());
    drop(stale);
    assert_reports(&ctx, &spy, Interest::READ);
}

fn dropping_a_parked_watch_leaves_the_next_user_of_its_number_alone<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let ((old, _old_far), (new, far)) = (pair(), pair());
    let number = old.as_raw_fd();
    let parked = Borrowed::spy(&ctx, &old, Interest::READ);
    arm(&ctx);
    parked.watch.set_interest(Interest::NONE).unwrap();
    drop(old);
    let new = renumber(new, number);
    let spy = K::spy(&ctx, &new, Interest::READ);
    arm(&ctx);
    drop(parked);
    send(&far);
    assert_reports(&ctx, &spy, Interest::READ);
}

fn a_dropped_watch_is_silent_while_a_duplicate_stays_open<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let ((near, far), (other, _other_far)) = (pair(), pair());
    let _duplicate = near.try_clone().unwrap();
    let _keeps_the_poller_in_use = K::spy(&ctx, &other, Interest::READ);
    let spy = K::spy(&ctx, &near, Interest::READ);
    arm(&ctx);
    drop((spy, near));
    send(&far);
    assert_quiet(&ctx);
}

/// Leaves `fd` to a detached watch that the kernel is waiting on, then drops the context.
fn drop_context_that_holds<K: Kind>(setup: &Setup, fd: Fd) {
    let ctx = setup.context();
    K::watch(&ctx, &fd, Interest::ERROR, with!(fd => move |_, _| panic!("{fd:?} failed"))).detach();
    drop(fd);
    arm(&ctx);
}

fn a_port_is_free_as_soon_as_the_context_is_dropped<K: Kind>(setup: &Setup) {
    // An address of this process's own, so that no other trial can take the port meanwhile.
    let [_, a, b, c] = std::process::id().to_be_bytes();
    let listener = TcpListener::bind((std::net::Ipv4Addr::new(127, a | 0x40, b, c), 0)).unwrap();
    let address = listener.local_addr().unwrap();
    drop_context_that_holds::<K>(setup, share(listener));
    TcpListener::bind(address).unwrap();
}

fn a_lock_is_free_as_soon_as_the_context_is_dropped<K: Kind>(setup: &Setup) {
    let file = share(memfd_create("locked", MemfdFlags::CLOEXEC).unwrap());
    let rival = std::fs::File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
    flock(&file, FlockOperation::LockExclusive).unwrap();
    flock(&rival, FlockOperation::NonBlockingLockExclusive).unwrap_err();
    drop_context_that_holds::<K>(setup, file);
    flock(&rival, FlockOperation::NonBlockingLockExclusive).unwrap();
}

fn a_watch_does_not_follow_its_number_to_another_file(setup: &Setup) {
    let ctx = setup.context();
    let ((old, _old_far), (new, _far)) = (pair(), readable_pair());
    let number = old.as_raw_fd();
    let _stale = Borrowed::spy(&ctx, &old, Interest::READ);
    arm(&ctx);
    drop(old);
    let _new = renumber(new, number);
    assert_quiet(&ctx);
}

fn a_handler_may_close_its_own_borrowed_descriptor(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = readable_pair();
    let owner = Slot::new();
    let _watch = Borrowed::watch(
        &ctx,
        &near,
        Interest::READ,
        with!(owner => move |_, _| {
            drop(owner.take().expect("the handler ran after the close"));
        }),
    );
    owner.put(near);
    handle(&ctx, 1);
    assert!(peer_is_closed(&far));
    assert_quiet(&ctx);
}

fn changing_a_watch_on_a_closed_descriptor_ends_it(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = pair();
    let spy = Borrowed::spy(&ctx, &near, Interest::READ);
    arm(&ctx);
    drop(near);
    assert!(!spy.watch.is_active());
    let error = spy.watch.set_interest(Interest::WRITE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Closed);
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
}

fn a_borrowed_watch_leaves_its_descriptor_open(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let [dropped, _outlives] = [(); 2].map(|()| Borrowed::spy(&ctx, &near, Interest::READ));
    arm(&ctx);
    drop((dropped, ctx));
    assert!(!peer_is_closed(&far));
}
