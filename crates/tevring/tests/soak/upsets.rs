//! What breaks in on the traffic: timers, signals, posts from other threads, and forks.

use std::io::Write;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{getpid, kill_process};
use tevring::task::with_context;
use tevring::{Context, Interest, Signal, op, time};
use tevring_testkit::{Setup, in_child};

use crate::stage::Stage;

pub async fn timers(stage: Rc<Stage>, mut rng: Rng) {
    let set = |_| {
        let tally = stage.tally.clone();
        // The distant ones must not pile up once they are dropped.
        let delay = if rng.bool() { rng.u64(..3000) } else { 1 << 40 };
        let deadline = Instant::now() + Duration::from_micros(delay);
        tally.timers_set.add(1);
        let fire = move |_: &Context| {
            assert!(Instant::now() >= deadline, "a timer fired early");
            tally.timers_fired.add(1);
        };
        with_context(|ctx| ctx.at(deadline, fire)).expect("this is a task")
    };
    let timers: Vec<_> = (0..20).map(set).collect();
    time::sleep(Duration::from_micros(rng.u64(..3000))).await;
    stage.tally.timers_dropped.add(timers.iter().filter(|timer| timer.is_pending()).count());
}

pub async fn nudges(stage: Rc<Stage>, mut rng: Rng) {
    let signals = rng.usize(..4);
    stage.tally.nudges_sent.add(signals + 1);
    let remote = with_context(Context::remote).expect("this is a task").unwrap();
    let (sender, posted) = async_channel::bounded(1);
    let other = thread::spawn(move || {
        (0..signals).for_each(|_| send_signal());
        remote.post(move |_| sender.try_send(()).unwrap()).unwrap();
    });
    posted.recv().await.unwrap();
    stage.tally.nudges_seen.add(1);
    other.join().unwrap();
}

#[allow(unsafe_code)]
fn send_signal() {
    // SAFETY: the number is that of a real-time signal which libc does not keep for itself.
    let signal =
        unsafe { rustix::process::Signal::from_raw_unchecked(Signal::realtime(0).as_raw()) };
    kill_process(getpid(), signal).unwrap();
}

/// Forks with everything in flight. The child starts afresh, on the old context or a new one.
pub fn fork(ctx: &Context, setup: &Setup, rng: &mut Rng) {
    match rng.u8(..3) {
        0 => in_child(|| {}),
        1 => in_child(|| work_alone(&setup.context())),
        _ => in_child(|| {
            ctx.clear();
            work_alone(ctx);
        }),
    }
}

fn work_alone(ctx: &Context) {
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    let receive = op::Recv::new(&ctx.descriptor(near), Vec::with_capacity(8));
    far.write_all(b"child").unwrap();
    let (count, bytes) = ctx.block_on(tevring::task::submit(receive)).unwrap();
    assert_eq!((count.unwrap(), &bytes[..]), (5, &b"child"[..]));
    let watch = ctx.watch(far, Interest::WRITE, |_, event| event.cancel()).unwrap();
    ctx.run_until(|| !watch.is_active()).unwrap();
}
