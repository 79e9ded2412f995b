//! An idle loop sleeps through its whole wait.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use tevring::{Context, Interest, Pass, Signal};
use tevring_testkit::Setup;

/// Long enough to expose a housekeeping tick of one second.
const IDLE: Duration = Duration::from_millis(1100);
/// The kernel may put a process to sleep for reasons of its own, such as a page
/// fault. A loop that wakes itself does so on every attempt.
const ATTEMPTS: usize = 3;

pub fn none_while_idle(setup: &Setup) {
    let context = setup.context();
    let (owned, borrowed) = UnixStream::pair().unwrap();
    // The kernel reports a hang-up whatever the interest, which must not wake the loop.
    let hung_up = || UnixStream::pair().unwrap().0;
    let paused = hung_up();
    let _watches = [
        context.watch(owned, Interest::READ, |_, _| {}),
        context.watch_borrowed(&borrowed, Interest::READ | Interest::ERROR, |_, _| {}),
        context.watch(hung_up(), Interest::NONE, |_, _| {}),
        context.watch_borrowed(&paused, Interest::NONE, |_, _| {}),
    ]
    .map(Result::unwrap);
    let _signal = context.signal(Signal::USR1, |_, _| {}).unwrap();
    let _timer = context.at(context.wall_now() + Duration::from_secs(3600), |_| {});
    let remote = context.remote().unwrap();

    // A wake-up that has been served must leave nothing ready behind it.
    remote.wake().unwrap();
    assert_eq!(context.run_once().unwrap(), Pass::Woken);
    let warm_up = context.run_once_timeout(Duration::from_millis(5));
    assert_eq!(warm_up.unwrap(), Pass::Idle);

    let mut sleeps = Vec::new();
    while sleeps.last() != Some(&1) {
        assert!(sleeps.len() < ATTEMPTS, "sleeps in each wait: {sleeps:?}");
        sleeps.push(sleeps_in_one_wait(&context));
    }
}

fn sleeps_in_one_wait(context: &Context) -> u64 {
    let (before, switches_before) = (context.counters(), voluntary_switches());
    assert_eq!(context.run_once_timeout(IDLE).unwrap(), Pass::Idle);
    let (switches_after, after) = (voluntary_switches(), context.counters());
    assert_eq!(after.passes - before.passes, 1, "passes");
    let waits = after.waits - before.waits;
    assert!((1..=2).contains(&waits), "{waits} waits, for one look and one sleep");
    assert_eq!(after.handlers, before.handlers, "handlers");
    switches_after - switches_before
}

fn voluntary_switches() -> u64 {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let mut lines = status.lines();
    let count = lines.find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}
