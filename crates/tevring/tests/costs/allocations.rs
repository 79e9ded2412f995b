//! Once its tables have grown to fit, the loop allocates nothing per event.

use std::cell::Cell;
use std::hint::black_box;
use std::io::{Read, Write, pipe};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{getpid, kill_process};
use tevring::{Context, Deadline, Interest, Pass, Signal, VirtualClock, Watch};
use tevring_testkit::Setup;

use crate::counting_allocator::allocations_in;

const WARM_UP_PASSES: usize = 300;
/// How many times longer the measured run is, so that a list that only grows has to reallocate.
const MEASURED_FACTOR: usize = 10;
const TICK: Duration = Duration::from_millis(1);
pub const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
fn assert_steady(context: &Context, prepare: impl FnMut(usize)) {
    assert_steady_after(WARM_UP_PASSES, context, prepare);
}

/// Each pass must run a handler. `prepare` comes before it, and is measured too.
#[track_caller]
pub fn assert_steady_after(warm_up: usize, context: &Context, prepare: impl FnMut(usize)) {
    let measured = warm_up * MEASURED_FACTOR;
    assert_eq!(allocations_after(warm_up, context, prepare), 0, "allocations in {measured} passes");
}

pub fn allocations_after(
    warm_up: usize,
    context: &Context,
    mut prepare: impl FnMut(usize),
) -> usize {
    let mut run = |passes| {
        for pass in 0..passes {
            prepare(pass);
            assert_eq!(context.run_once().unwrap(), Pass::Handled);
        }
    };
    run(warm_up);
    allocations_in(|| run(warm_up * MEASURED_FACTOR))
}

fn on_virtual_clock(setup: &Setup) -> Context {
    setup.builder().clock(VirtualClock::new()).build().unwrap()
}

/// Two watches that pass a byte round a pipe, one of each kind.
fn busy_pipe(context: &Context) -> [Watch; 2] {
    let (reader, writer) = pipe().unwrap();
    let (writer, in_flight) = (Rc::new(writer), Rc::new(Cell::new(false)));
    let (kept_open, arrived) = (writer.clone(), in_flight.clone());
    let reading = context.watch(reader, Interest::READ, move |_, event| {
        event.source().read_exact(&mut [0]).unwrap();
        arrived.set(false);
    });
    let writing = context.watch_borrowed(&*writer, Interest::WRITE, move |_, _| {
        if !in_flight.replace(true) {
            (&*kept_open).write_all(b"x").unwrap();
        }
    });
    [reading.unwrap(), writing.unwrap()]
}

pub fn none_for_ready_watches(setup: &Setup) {
    let context = setup.context();
    let _watches: Vec<_> = (0..10).map(|_| busy_pipe(&context)).collect();
    let _far_off = context.after(HOUR, |_| unreachable!());
    assert_steady(&context, |_| {});
}

pub fn none_for_interest_changes(setup: &Setup) {
    let context = setup.context();
    let (socket, _peer) = UnixStream::pair().unwrap();
    let socket = Rc::new(socket);
    let owned = || context.watch(socket.clone(), Interest::NONE, |_, _| {});
    let borrowed = || context.watch_borrowed(&*socket, Interest::NONE, |_, _| {});
    let watches = [owned(), owned(), borrowed(), borrowed()].map(Result::unwrap);
    // The socket is writable and never readable, so two of these are ready.
    let interests =
        [Interest::NONE, Interest::WRITE, Interest::READ, Interest::READ | Interest::WRITE];
    assert_steady(&context, |pass| {
        for (watch, &interest) in watches.iter().zip(interests.iter().cycle().skip(pass % 4)) {
            watch.set_interest(interest).unwrap();
        }
    });
}

pub fn none_for_repeating_timers(setup: &Setup) {
    let context = on_virtual_clock(setup);
    let every = |ticks| context.every(TICK * ticks, |_, _| {});
    let _timers: Vec<_> = (1..20).map(every).collect();
    assert_steady(&context, |_| {});
}

/// The idle time-out of a busy connection: always put off, never due.
pub fn none_for_timer_resets(setup: &Setup) {
    let context = setup.context();
    let _watches = busy_pipe(&context);
    let time_out = context.after(HOUR, |_| unreachable!());
    assert_steady(&context, |_| assert!(time_out.reset(HOUR)));
}

/// The most that a closure may capture and still be stored in place.
fn with_four_words<F: FnOnce(&Context)>(handler: F) -> F {
    assert_eq!(size_of::<F>(), 4 * size_of::<usize>());
    handler
}

pub fn none_for_chains_of_timers(setup: &Setup) {
    fn link(context: &Context, deadline: fn(&Context) -> Deadline, state: [usize; 3]) {
        let next = with_four_words(move |context| link(context, deadline, black_box(state)));
        context.at(deadline(context), next).detach();
    }
    let context = on_virtual_clock(setup);
    link(&context, |_| TICK.into(), [0; 3]);
    link(&context, |c| (c.now() + TICK).into(), [0; 3]);
    link(&context, |c| (c.wall_now() + TICK).into(), [0; 3]);
    assert_steady(&context, |_| context.after(HOUR, |_| {}).cancel());
}

pub fn none_for_chains_of_immediates(setup: &Setup) {
    fn link(context: &Context, state: [usize; 4]) {
        let next = with_four_words(move |context| link(context, black_box(state)));
        context.immediate(next).detach();
    }
    let context = setup.context();
    link(&context, [0; 4]);
    link(&context, [1; 4]);
    assert_steady(&context, |_| context.immediate(|_| {}).cancel());
}

pub fn none_for_signals(setup: &Setup) {
    let context = setup.context();
    let _counted = context.signal(Signal::USR1, |_, _| {}).unwrap();
    let _with_info = context.signal_with_info(Signal::USR2, |_, _| {}).unwrap();
    let signals = [rustix::process::Signal::USR1, rustix::process::Signal::USR2];
    assert_steady(&context, |pass| {
        kill_process(getpid(), signals[pass % 2]).unwrap();
    });
}
