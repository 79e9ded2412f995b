//! P2, P3 and P5: watches are level-triggered, take turns, and may share a descriptor.

use std::os::fd::AsRawFd;
use std::thread;

use rustix::process::{Resource, getrlimit};
use tevring::{Context, ErrorKind, Interest, Pass};
use tevring_testkit::{Setup, skip};

use crate::support::fds::{drain, fill, pair, readable_pair, receive, send};
use crate::support::kind::{Borrowed, Kind, Owned, Spy};
use crate::support::passes::{arm, assert_quiet, assert_reports, handle};
use crate::support::record::{Log, with};
use crate::support::{ms, sys};

tests! {
    on_both_kinds: [
        a_handler_runs_for_as_long_as_its_descriptor_is_ready,
        a_half_read_descriptor_fires_again,
        a_write_watch_follows_the_room_in_the_buffer,
        a_sleeping_context_wakes_when_data_arrives,
        ready_watches_take_turns,
        watches_on_one_descriptor_take_turns,
        a_newly_ready_watch_gets_a_turn_among_busy_ones,
        a_watch_that_changes_its_interest_does_not_jump_the_queue,
        over_a_thousand_watches_are_all_served,
        reading_and_writing_are_watched_apart,
        one_watch_reports_only_what_it_asked_for,
        interest_can_change_while_the_kernel_is_waiting,
        a_handler_may_change_its_own_interest,
        only_the_last_of_many_changes_counts,
        dropping_one_watch_leaves_the_others_on_its_descriptor,
        an_ended_watch_refuses_changes,
    ],
    on_every_setup: [
        owned_and_borrowed_watches_take_turns,
        an_owned_watch_lends_its_source_to_the_handler,
    ],
}

fn both() -> Interest {
    Interest::READ | Interest::WRITE
}

/// Runs `rounds` passes for each spy, and asserts that each got its share.
#[track_caller]
fn assert_take_turns(ctx: &Context, spies: &[Spy], rounds: usize) {
    handle(ctx, rounds * spies.len());
    let turns: Vec<_> = spies.iter().map(|spy| spy.seen.take().len()).collect();
    assert!(turns.iter().all(|count| count.abs_diff(rounds) <= 1), "turns: {turns:?}");
}

fn a_handler_runs_for_as_long_as_its_descriptor_is_ready<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    for _ in 0..50 {
        assert_eq!(ctx.step().unwrap(), Pass::Handled);
    }
    assert_eq!(spy.seen.take(), [Interest::READ; 50]);
    receive(&near);
    assert_quiet(&ctx);
}

fn a_half_read_descriptor_fires_again<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let _watch = K::watch(&ctx, &near, Interest::READ, with!(near => move |_, _| receive(&near)));
    for bytes in [1, 5, 2] {
        (0..bytes).for_each(|_| send(&far));
        handle(&ctx, bytes);
        arm(&ctx);
    }
}

fn a_write_watch_follows_the_room_in_the_buffer<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::WRITE);
    assert_reports(&ctx, &spy, Interest::WRITE);
    fill(&near);
    assert_quiet(&ctx);
    drain(&far);
    assert_reports(&ctx, &spy, Interest::WRITE);
}

fn a_sleeping_context_wakes_when_data_arrives<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    let far = &*far;
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(ms(10));
            send(far);
        });
        assert_reports(&ctx, &spy, Interest::READ);
    });
}

fn ready_watches_take_turns<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let pairs = [(); 20].map(|()| readable_pair());
    let spies = pairs.each_ref().map(|(near, _)| K::spy(&ctx, near, Interest::READ));
    assert_take_turns(&ctx, &spies, 10);
}

fn watches_on_one_descriptor_take_turns<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let interests = [Interest::READ, Interest::WRITE, both(), Interest::READ, Interest::WRITE];
    assert_take_turns(&ctx, &interests.map(|interest| K::spy(&ctx, &near, interest)), 10);
}

fn owned_and_borrowed_watches_take_turns(setup: &Setup) {
    let ctx = setup.context();
    let pairs = [(); 8].map(|()| readable_pair());
    // The middle descriptors have a watch of each kind.
    let owned = pairs[..5].iter().map(|(near, _)| Owned::spy(&ctx, near, Interest::READ));
    let borrowed = pairs[3..].iter().map(|(near, _)| Borrowed::spy(&ctx, near, Interest::READ));
    let spies: Vec<_> = owned.chain(borrowed).collect();
    handle(&ctx, 200);
    let turns: Vec<_> = spies.iter().map(|spy| spy.seen.len()).collect();
    assert!(turns.iter().all(|&count| count >= 5), "a watch starved: {turns:?}");
}

fn a_newly_ready_watch_gets_a_turn_among_busy_ones<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let quiet = K::spy(&ctx, &near, Interest::READ);
    let busy = [(); 10].map(|()| readable_pair());
    let _busy = busy.each_ref().map(|(near, _)| K::spy(&ctx, near, Interest::READ));
    handle(&ctx, 25);
    send(&far);
    handle(&ctx, 2 * (busy.len() + 1));
    assert_ne!(quiet.seen.len(), 0);
}

fn a_watch_that_changes_its_interest_does_not_jump_the_queue<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let pairs = [(); 4].map(|()| readable_pair());
    let spies = pairs.each_ref().map(|(near, _)| {
        let seen = Log::new();
        let watch = K::watch(
            &ctx,
            near,
            Interest::READ,
            with!(seen => move |_, event| {
                seen.push(event.ready());
                event.set_interest(both() - event.interest());
            }),
        );
        Spy { watch, seen }
    });
    assert_take_turns(&ctx, &spies, 10);
}

fn over_a_thousand_watches_are_all_served<K: Kind>(setup: &Setup) {
    const PAIRS: usize = 550;
    let most = getrlimit(Resource::Nofile).maximum;
    if most.is_some_and(|most| most < 1200) {
        skip("needs 1,200 descriptors");
    }
    sys::set_limit(Resource::Nofile, most);
    let (ctx, log) = (setup.context(), Log::new());
    let ends: Vec<_> = (0..PAIRS).flat_map(|_| <[_; 2]>::from(pair())).collect();
    let watches: Vec<_> = (ends.iter().enumerate())
        .map(|(index, end)| {
            K::watch(
                &ctx,
                end,
                Interest::READ,
                with!(log, end => move |_, _| {
                    receive(&end);
                    log.push(index);
                }),
            )
        })
        .collect();
    arm(&ctx);
    ends.iter().for_each(|end| send(end));
    handle(&ctx, ends.len());
    arm(&ctx);
    let mut served = log.take();
    served.sort_unstable();
    assert_eq!(served, Vec::from_iter(0..ends.len()));
    drop(watches);
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
}

fn reading_and_writing_are_watched_apart<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let reader = K::spy(&ctx, &near, Interest::READ);
    let writer = K::spy(&ctx, &near, Interest::WRITE);
    for _ in 0..3 {
        assert_reports(&ctx, &writer, Interest::WRITE);
    }
    fill(&near);
    send(&far);
    for _ in 0..3 {
        assert_reports(&ctx, &reader, Interest::READ);
    }
}

fn one_watch_reports_only_what_it_asked_for<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, both());
    assert_reports(&ctx, &spy, Interest::WRITE);
    send(&far);
    assert_reports(&ctx, &spy, both());
    for interest in [Interest::READ, Interest::WRITE] {
        spy.watch.set_interest(interest).unwrap();
        assert_eq!(spy.watch.interest(), interest);
        assert_reports(&ctx, &spy, interest);
    }
}

fn interest_can_change_while_the_kernel_is_waiting<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    arm(&ctx);
    spy.watch.set_interest(Interest::WRITE).unwrap();
    assert_reports(&ctx, &spy, Interest::WRITE);
    spy.watch.set_interest(Interest::READ).unwrap();
    arm(&ctx);
    spy.watch.set_interest(Interest::NONE).unwrap();
    send(&far);
    assert_quiet(&ctx);
    spy.watch.set_interest(Interest::READ).unwrap();
    assert_reports(&ctx, &spy, Interest::READ);
}

fn a_handler_may_change_its_own_interest<K: Kind>(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let (near, _far) = readable_pair();
    let mut next = [Interest::WRITE, both(), Interest::NONE].into_iter();
    let watch = K::watch(
        &ctx,
        &near,
        Interest::READ,
        with!(log => move |_, event| {
            log.push(event.ready());
            let interest = next.next().unwrap();
            event.set_interest(interest);
            assert_eq!(event.interest(), interest);
        }),
    );
    ctx.run().unwrap();
    assert_eq!(log.take(), [Interest::READ, Interest::WRITE, both()]);
    assert!(watch.is_active() && watch.interest().is_empty());
}

fn only_the_last_of_many_changes_counts<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let spy = K::spy(&ctx, &near, Interest::READ);
    arm(&ctx);
    for interest in [Interest::WRITE, Interest::NONE, both(), Interest::READ].repeat(50) {
        spy.watch.set_interest(interest).unwrap();
    }
    assert_quiet(&ctx);
    send(&far);
    assert_reports(&ctx, &spy, Interest::READ);
    receive(&near);
    arm(&ctx);
}

fn dropping_one_watch_leaves_the_others_on_its_descriptor<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    let [first, kept, last] = [(); 3].map(|()| K::spy(&ctx, &near, Interest::READ));
    arm(&ctx);
    let writer = K::spy(&ctx, &near, Interest::WRITE);
    assert_reports(&ctx, &writer, Interest::WRITE);
    drop((first, last, writer));
    assert_quiet(&ctx);
    send(&far);
    assert_reports(&ctx, &kept, Interest::READ);
}

fn an_ended_watch_refuses_changes<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let watch = K::watch(&ctx, &near, Interest::READ, |_, event| event.cancel());
    handle(&ctx, 1);
    let newer = K::spy(&ctx, &near, Interest::READ);
    let error = watch.set_interest(Interest::WRITE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Closed);
    drop(watch);
    assert_reports(&ctx, &newer, Interest::READ);
}

fn an_owned_watch_lends_its_source_to_the_handler(setup: &Setup) {
    let (ctx, log) = (setup.context(), Log::new());
    let (near, _far) = readable_pair();
    let number = near.as_raw_fd();
    let _watch = ctx.watch(
        near,
        Interest::READ,
        with!(log => move |_, event| {
            event.cancel();
            receive(event.source());
            log.push(event.source().as_raw_fd());
        }),
    );
    ctx.run().unwrap();
    assert_eq!(log.take(), [number]);
}
