//! A storm of signals whose handler, which is not the library's, lacks `SA_RESTART`.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use libc::c_int;
use rustix::process::{Pid, getpid, kill_process};
use tevring::{Interest, Pass, Signal, op};
use tevring_testkit::{Child, Setup, SetupTest, on_every_setup, spawn_child};

use crate::audit::Audit;
use crate::scenarios;
use crate::user::{Hardship, complete, start};

const GUST: c_int = libc::SIGUSR2;
const LULL: Duration = Duration::from_micros(50);
/// Far longer than any wait below, so a wait that each signal began anew would see the storm end.
const LONGEST_STORM: Duration = Duration::from_secs(15);

static GUSTS: AtomicU32 = AtomicU32::new(0);

pub fn tests() -> Vec<SetupTest> {
    let scenarios = on_every_setup![no_scenario_notices].into_iter();
    let others = on_every_setup![waits_last_their_time_once, every_queued_signal_is_counted];
    scenarios.map(|test| test.only_on(Setup::is_main)).chain(others).collect()
}

/// A child that signals this process, until it is dropped.
struct Storm {
    sender: Option<Child>,
    began: Instant,
}

impl Storm {
    fn begin() -> Self {
        extern "C" fn count(_: c_int) {
            GUSTS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: all zeroes is a valid `sigaction`, and the handler touches only an atomic.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = count as extern "C" fn(c_int) as libc::sighandler_t;
            assert_eq!(libc::sigaction(GUST, &action, ptr::null_mut()), 0);
        }
        let (target, began) = (getpid(), Instant::now());
        let sender = spawn_child(|| {
            while began.elapsed() < LONGEST_STORM {
                kill_process(target, rustix::process::Signal::USR2).unwrap();
                thread::sleep(LULL);
            }
        });
        while GUSTS.load(Ordering::Relaxed) == 0 {
            thread::sleep(LULL);
        }
        Self { sender: Some(sender), began }
    }
}

impl Drop for Storm {
    fn drop(&mut self) {
        let sender = self.sender.take().expect("only the drop takes it");
        kill_process(Pid::from_raw(sender.pid()).unwrap(), rustix::process::Signal::KILL).unwrap();
        sender.wait();
    }
}

impl Hardship for Storm {
    fn impose(&self, on: bool) {
        let how = if on { libc::SIG_UNBLOCK } else { libc::SIG_BLOCK };
        // SAFETY: all zeroes is an empty set, and it outlives the calls.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigaddset(&mut set, GUST);
            libc::pthread_sigmask(how, &set, ptr::null_mut());
        }
    }
}

fn no_scenario_notices(setup: &Setup) {
    for &scenario in scenarios::ALL {
        let audit = Audit::new(scenario, setup);
        for _ in 0..3 {
            audit.apart("in a storm", || audit.play(Rc::new(Storm::begin())) > 0);
        }
    }
}

fn waits_last_their_time_once(setup: &Setup) {
    const WAIT: Duration = Duration::from_millis(40);
    let (ctx, (near, far)) = (setup.context(), UnixStream::pair().unwrap());
    let _watch = ctx.watch(far, Interest::READ, |_, _| panic!("nothing was sent")).unwrap();
    let near = ctx.descriptor(near);
    let storm = Storm::begin();
    let timed = |what: &str, wait: &dyn Fn()| {
        let began = Instant::now();
        wait();
        assert!(began.elapsed() >= WAIT, "{what} ended early");
        assert!(storm.began.elapsed() < LONGEST_STORM, "{what} waited for the storm to end");
    };
    timed("a timer", &|| {
        let timer = ctx.after(WAIT, |_| {});
        assert_eq!((ctx.run_once().unwrap(), timer.is_pending()), (Pass::Handled, false));
    });
    timed("a pass", &|| assert_eq!(ctx.run_once_timeout(WAIT).unwrap(), Pass::Idle));
    timed("a sleep", &|| ctx.block_on(async { tevring::time::sleep(WAIT).await }).unwrap());
    timed("a deadline", &|| {
        let receive = start(&ctx, op::Recv::new(&near, Vec::with_capacity(1)));
        receive.handle.set_deadline(WAIT);
        assert_eq!(receive.finish(&ctx).0.unwrap_err().raw_os_error(), Some(libc::ETIMEDOUT));
    });
}

/// Real-time signals are not merged, so the library's count must be exact.
fn every_queued_signal_is_counted(setup: &Setup) {
    const SENT: u64 = 500;
    let (ctx, seen, signal) = (setup.context(), Rc::new(Cell::new(0)), Signal::realtime(1));
    let total = seen.clone();
    let _watch =
        ctx.signal(signal, move |_, event| total.set(total.get() + event.count())).unwrap();
    let (near, far) = UnixStream::pair().unwrap();
    let (near, far) = (ctx.descriptor(near), ctx.descriptor(far));
    let (_storm, target) = (Storm::begin(), getpid().as_raw_nonzero().get());
    let sender = spawn_child(|| {
        for _ in 0..SENT {
            let value = libc::sigval { sival_ptr: ptr::null_mut() };
            // SAFETY: the pointer is only carried. It fails while the user's queue is full.
            while unsafe { libc::sigqueue(target, signal.as_raw(), value) } != 0 {
                thread::sleep(LULL);
            }
        }
    });
    for round in 0..50_u8 {
        let receive = start(&ctx, op::Recv::new(&near, Vec::with_capacity(8)));
        assert_eq!(complete(&ctx, op::Send::new(&far, vec![round])).0.unwrap(), 1);
        assert_eq!(receive.finish(&ctx).1, [round]);
    }
    ctx.run_until(|| seen.get() >= SENT).unwrap();
    sender.join();
    assert_eq!((ctx.step().unwrap(), seen.get()), (Pass::Idle, SENT));
}
