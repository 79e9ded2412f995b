//! What a record says.

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread::sleep;

use rustix::process::{Pid, Signal, kill_process};
use tevring::monitor::{Kind, Snapshot};
use tevring::{Backend, Context, Interest, VirtualClock, op, task, time};
use tevring_testkit::{Setup, spawn_child};

use crate::support::{
    HOUR, handler_at, ms, nanos, run_handler, snapshot, snapshot_of, stats_folder,
};

tests! {
    on_every_setup: [
        a_loop_says_what_it_holds_and_waits_in,
        each_handler_has_its_calls_and_times,
        late_timers_are_counted,
        what_is_running_shows_while_stopped_and_after_a_kill,
        a_nested_loop_shows_in_the_frames,
    ],
    once: [
        the_ring_keeps_the_latest_calls_in_order,
        many_contexts_leave_the_record_as_it_was,
        loops_beyond_the_limit_take_the_place_of_those_at_rest,
        frames_beyond_the_limit_are_the_deepest_ones,
        a_panic_is_marked,
    ],
}

fn publishing() -> Context {
    Context::builder().allow_nesting(true).stats(true).build().unwrap()
}

fn a_loop_says_what_it_holds_and_waits_in(setup: &Setup) {
    let (_folder, ctx) = (stats_folder(), setup.builder().stats(true).build().unwrap());
    let pipes = [(); 3].map(|()| io::pipe().unwrap());
    let _watches =
        [0, 1].map(|it| ctx.watch_borrowed(&pipes[it].0, Interest::READ, |_, _| {}).unwrap());
    let _timers = [(); 3].map(|()| ctx.after(HOUR, |_| {}));
    let _tasks = [(); 4].map(|()| ctx.spawn(std::future::pending::<()>()));
    let reader = ctx.descriptor(pipes[2].0.try_clone().unwrap());
    let _read = ctx.submit(op::Read::new(&reader, vec![0]), |_, _| {});
    for _ in 0..6 {
        ctx.step().unwrap();
    }
    let snapshot = snapshot();
    let [only] = &snapshot.loops[..] else { panic!("{:?}", snapshot.loops) };
    assert_eq!(
        [only.watches, only.timers, only.tasks, only.operations, only.events],
        [2, 3, 4, 1, 4]
    );
    assert_eq!([only.asked_for, only.backend], [setup.backend(), ctx.backend()]);
    let is_refused = setup.backend() == Backend::Auto && ctx.backend() != Backend::IoUring;
    assert_eq!(only.refusal.as_ref().is_some_and(|why| why.contains("io_uring")), is_refused);
    assert!(
        snapshot.is_alive
            && snapshot.running.is_empty()
            && snapshot.program.starts_with("monitoring")
    );
}

fn each_handler_has_its_calls_and_times(setup: &Setup) {
    let (_folder, ctx) = (stats_folder(), setup.builder().stats(true).build().unwrap());
    let handler = line!() + 2;
    for pause in [1, 1, 1, 30, 1] {
        ctx.immediate(move |_| sleep(ms(pause))).detach();
    }
    let (task, _) = (line!(), ctx.spawn(task::yield_now()));
    ctx.run().unwrap();
    let snapshot = snapshot();
    let [handler, task] = [handler_at(&snapshot, handler), handler_at(&snapshot, task)];
    assert_eq!((handler.names.kind, handler.times.count), (Some(Kind::Immediate), 5));
    assert_eq!((task.names.kind, task.times.count), (Some(Kind::Task), 2));
    assert!(task.names.name.contains("yield_now"), "{task:?}");
    assert!(handler.times.total >= nanos(ms(34)) && handler.times.longest >= nanos(ms(30)));
    assert_eq!(handler.times.quantile(0.99), handler.times.longest);
    assert_eq!(snapshot.loops[0].busy, handler.times.total + task.times.total);
}

fn late_timers_are_counted(setup: &Setup) {
    let (_folder, clock) = (stats_folder(), VirtualClock::new());
    let ctx = setup.builder().clock(clock.clone()).stats(true).build().unwrap();
    ctx.after(ms(1), move |_| clock.advance(ms(5))).detach();
    ctx.after(ms(2), |_| {}).detach();
    ctx.spawn(time::sleep(ms(3)));
    // This one means "at once".
    ctx.at(std::time::UNIX_EPOCH, |_| {}).detach();
    ctx.run().unwrap();
    let lateness = &snapshot().loops[0].lateness;
    assert_eq!([lateness.count, lateness.total, lateness.longest], [3, nanos(ms(7)), nanos(ms(4))]);
}

fn running(snapshot: &Snapshot) -> Vec<Option<Kind>> {
    snapshot.running.iter().map(|frame| frame.names.as_ref()?.kind).collect()
}

fn what_is_running_shows_while_stopped_and_after_a_kill(setup: &Setup) {
    let (_folder, (mut hears, mut tells)) = (stats_folder(), io::pipe().unwrap());
    let child = spawn_child(|| {
        let ctx = setup.builder().stats(true).build().unwrap();
        run_handler(&ctx, |_| {});
        let hang = move |_: &_| tells.write_all(b"x").map(|()| sleep(HOUR)).unwrap();
        ctx.after(ms(1), hang).detach();
        ctx.run().unwrap();
    });
    hears.read_exact(&mut [0]).unwrap();
    let (id, pid) = (child.pid() as u32, Pid::from_raw(child.pid()).unwrap());
    kill_process(pid, Signal::STOP).unwrap();
    sleep(ms(20));
    let stopped = snapshot_of(id);
    assert!(stopped.is_alive && stopped.taken - stopped.running[0].began >= nanos(ms(20)));
    kill_process(pid, Signal::KILL).unwrap();
    child.wait();
    let killed = snapshot_of(id);
    assert!(!killed.is_alive && killed.events.len() == 1);
    assert_eq!([running(&stopped), running(&killed)], [[Some(Kind::Timer)]; 2]);
}

fn a_nested_loop_shows_in_the_frames(setup: &Setup) {
    let (_folder, ctx) =
        (stats_folder(), setup.builder().allow_nesting(true).stats(true).build().unwrap());
    run_handler(&ctx, |ctx| {
        let remote = ctx.remote().unwrap();
        let reader = std::thread::spawn(move || {
            while running(&snapshot()) != [Some(Kind::Immediate), None] {
                sleep(ms(1));
            }
            let inner = |_: &_| assert_eq!(running(&snapshot()), [Some(Kind::Immediate); 2]);
            remote.post(inner).unwrap();
        });
        ctx.run().unwrap();
        reader.join().unwrap();
    });
    let snapshot = snapshot();
    let [inner, outer] = snapshot.events[..] else { panic!("{:?}", snapshot.events) };
    assert_eq!([inner.depth, outer.depth], [1, 0]);
    assert!(snapshot.handlers[outer.handler].times.total < outer.duration - inner.duration);
}

fn the_ring_keeps_the_latest_calls_in_order() {
    let (_folder, ctx) = (stats_folder(), publishing());
    (0..3000).for_each(|_| run_handler(&ctx, |_| {}));
    ctx.after(ms(0), |_| {}).detach();
    ctx.run().unwrap();
    let Snapshot { events, handlers, .. } = snapshot();
    assert_eq!(
        (events.len(), handlers[events[1022].handler].names.kind),
        (1023, Some(Kind::Timer))
    );
    assert!(events.windows(2).all(|pair| pair[0].began + pair[0].duration <= pair[1].began));
}

fn many_contexts_leave_the_record_as_it_was() {
    let (_folder, ctx) = (stats_folder(), publishing());
    run_handler(&ctx, |_| (0..1000).for_each(|_| run_handler(&publishing(), |_| {})));
    let snapshot = snapshot();
    assert_eq!((snapshot.loops.len(), snapshot.loops[0].events), (1, 1));
    let counts: Vec<_> = snapshot.handlers.iter().map(|handler| handler.times.count).collect();
    assert_eq!(counts, [1, 1000]);
}

fn loops_beyond_the_limit_take_the_place_of_those_at_rest() {
    let (_folder, all) = (stats_folder(), [(); 20].map(|()| publishing()));
    all.iter().for_each(|ctx| run_handler(ctx, |_| {}));
    let mut ids: Vec<_> = snapshot().loops.iter().map(|it| it.id).collect();
    ids.sort();
    assert_eq!(ids, Vec::from_iter(5..=20));
}

fn frames_beyond_the_limit_are_the_deepest_ones() {
    fn descend(ctx: &Context, left: u32) {
        match left {
            0 => assert_eq!(snapshot().running.len(), 16),
            _ => run_handler(ctx, move |ctx| descend(ctx, left - 1)),
        }
    }
    let _folder = stats_folder();
    descend(&publishing(), 20);
    assert_eq!((snapshot().running.len(), snapshot().events.len()), (0, 16));
}

fn a_panic_is_marked() {
    let (_folder, ctx) = (stats_folder(), publishing());
    catch_unwind(AssertUnwindSafe(|| run_handler(&ctx, |_| resume_unwind(Box::new(())))))
        .unwrap_err();
    run_handler(&ctx, |_| {});
    let marks: Vec<_> = snapshot().events.iter().map(|event| event.has_panicked).collect();
    assert_eq!((marks, snapshot().running.len()), (vec![true, false], 0));
}
