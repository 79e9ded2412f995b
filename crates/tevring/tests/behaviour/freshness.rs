//! P8: readiness is fresh unless batching was asked for, and a batch never outlives a change.

use std::time::Duration;

use tevring::{Context, Interest, Readiness, Watch};
use tevring_testkit::Setup;

use crate::support::fds::{Fd, blocking_pair, fill, pair, readable_pair, receive, send};
use crate::support::kind::{Kind, Owned};
use crate::support::passes::{arm, assert_quiet, handle};
use crate::support::record::{Log, Slot, with};

tests! {
    on_both_kinds: [
        a_descriptor_drained_by_another_handler_is_not_dispatched,
        a_descriptor_drained_by_its_other_watch_is_not_dispatched,
        a_descriptor_drained_by_a_timer_is_not_dispatched,
        a_buffer_filled_by_another_handler_is_not_dispatched,
        a_descriptor_closed_by_another_handler_is_not_dispatched,
        a_removed_watch_is_not_dispatched_from_an_old_batch,
        a_parked_watch_is_not_dispatched_from_an_old_batch,
        a_changed_watch_is_not_dispatched_from_an_old_batch,
        a_new_watch_does_not_inherit_a_place_in_an_old_batch,
    ],
    on_every_setup: [batching_serves_many_watches_from_one_wait],
}

fn fresh(setup: &Setup) -> Context {
    setup.builder().readiness(Readiness::Fresh).build().unwrap()
}

/// Watches every descriptor. Whichever handler runs first calls `spoil` with all the watches,
/// after which no handler may run.
fn assert_only_the_first_runs<K: Kind>(
    ctx: &Context,
    fds: &[Fd],
    interest: Interest,
    spoil: impl FnOnce(&Context, &mut Vec<Watch>) + 'static,
) {
    let (watches, spoiler) = (Slot::new(), Slot::new());
    spoiler.put(spoil);
    let watch = |fd| {
        K::watch(
            ctx,
            fd,
            interest,
            with!(watches, spoiler => move |ctx, _| {
                let spoil = spoiler.take().expect("dispatched on stale readiness");
                let mut all = watches.take().unwrap();
                spoil(ctx, &mut all);
                watches.put(all);
            }),
        )
    };
    watches.put(fds.iter().map(watch).collect());
    handle(ctx, 1);
    assert_quiet(ctx);
    watches.take();
}

/// Sockets with a byte waiting at each, and their peers.
fn readable(make: fn() -> (Fd, Fd)) -> (Vec<Fd>, Vec<Fd>) {
    (0..12).map(|_| make()).inspect(|(_, far)| send(far)).unzip()
}

fn a_descriptor_drained_by_another_handler_is_not_dispatched<K: Kind>(setup: &Setup) {
    let (near, _far) = readable(blocking_pair);
    let drain_all = with!(near => move |_: &_, _: &mut _| near.iter().for_each(|fd| receive(fd)));
    assert_only_the_first_runs::<K>(&fresh(setup), &near, Interest::READ, drain_all);
}

fn a_descriptor_drained_by_its_other_watch_is_not_dispatched<K: Kind>(setup: &Setup) {
    let (near, _far) = readable_pair();
    let twice = [near.clone(), near.clone()];
    assert_only_the_first_runs::<K>(&fresh(setup), &twice, Interest::READ, move |_, _| {
        receive(&near)
    });
}

fn a_descriptor_drained_by_a_timer_is_not_dispatched<K: Kind>(setup: &Setup) {
    let ctx = fresh(setup);
    let (near, far) = blocking_pair();
    let _spy = K::spy(&ctx, &near, Interest::READ);
    arm(&ctx);
    send(&far);
    let _timer = ctx.after(Duration::ZERO, with!(near => move |_| receive(&near)));
    handle(&ctx, 1);
    assert_quiet(&ctx);
}

fn a_buffer_filled_by_another_handler_is_not_dispatched<K: Kind>(setup: &Setup) {
    let (near, _far): (Vec<_>, Vec<_>) = (0..3).map(|_| pair()).unzip();
    let fill_all = with!(near => move |_: &_, _: &mut _| near.iter().for_each(|fd| fill(fd)));
    assert_only_the_first_runs::<K>(&fresh(setup), &near, Interest::WRITE, fill_all);
}

fn a_descriptor_closed_by_another_handler_is_not_dispatched<K: Kind>(setup: &Setup) {
    let (ctx, calls) = (fresh(setup), Log::new());
    let (near, _far) = readable(pair);
    let (open, left) = (Slot::<Vec<(Watch, Fd)>>::new(), Slot::<Vec<_>>::new());
    let watch = |fd: Fd| {
        let watch = K::watch(
            &ctx,
            &fd,
            Interest::READ,
            with!(calls, open, left => move |_, _| {
                calls.push(());
                let open = open.take().into_iter().flatten();
                left.put(open.map(|(watch, fd)| K::close(watch, fd)).collect());
            }),
        );
        (watch, fd)
    };
    open.put(near.into_iter().map(watch).collect());
    handle(&ctx, 1);
    assert_quiet(&ctx);
    assert_eq!(calls.len(), 1);
}

fn a_removed_watch_is_not_dispatched_from_an_old_batch<K: Kind>(setup: &Setup) {
    let (near, _far) = readable(pair);
    assert_only_the_first_runs::<K>(&setup.context(), &near, Interest::READ, |_, all| all.clear());
}

fn a_parked_watch_is_not_dispatched_from_an_old_batch<K: Kind>(setup: &Setup) {
    let (near, _far) = readable(pair);
    assert_only_the_first_runs::<K>(&setup.context(), &near, Interest::READ, |_, all| {
        all.iter().for_each(|watch| watch.set_interest(Interest::NONE).unwrap());
    });
}

fn a_changed_watch_is_not_dispatched_from_an_old_batch<K: Kind>(setup: &Setup) {
    let (near, _far) = readable(pair);
    let drained = near.clone();
    assert_only_the_first_runs::<K>(&setup.context(), &near, Interest::READ, move |_, all| {
        drained.iter().for_each(|fd| receive(fd));
        for watch in all {
            watch.set_interest(Interest::READ | Interest::ERROR).unwrap();
        }
    });
}

fn a_new_watch_does_not_inherit_a_place_in_an_old_batch<K: Kind>(setup: &Setup) {
    let (near, _far) = readable(pair);
    let same = near.clone();
    assert_only_the_first_runs::<K>(&setup.context(), &near, Interest::READ, move |ctx, all| {
        all.clear();
        for fd in &same {
            receive(fd);
            all.push(K::watch(ctx, fd, Interest::READ, |_, _| panic!("inherited readiness")));
        }
    });
}

fn batching_serves_many_watches_from_one_wait(setup: &Setup) {
    let ctx = setup.builder().readiness(Readiness::Batched).build().unwrap();
    let (near, _far) = readable(pair);
    let spy = |fd| Owned::spy(&ctx, fd, Interest::READ);
    let _spies: Vec<_> = near.iter().map(spy).collect();
    handle(&ctx, 120);
    let waits = ctx.counters().waits;
    assert!(waits <= 40, "{waits} waits for 120 handlers");
}
