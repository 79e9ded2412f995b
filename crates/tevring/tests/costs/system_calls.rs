//! Short-lived contexts are common, so one that never waits stays out of the kernel.

use std::cell::Cell;
use std::hint::black_box;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use tevring::Context;
use tevring_testkit::{Setup, in_child, seccomp, spawn_child};

/// Enough that a leak would make the allocator ask the kernel for memory.
const LIVES: u32 = 2000;

pub fn none_for_a_context_that_runs_a_due_timer(setup: &Setup) {
    assert_no_system_calls(|| setup.context());
}

pub fn none_for_the_default_context() {
    assert_no_system_calls(|| Context::new().unwrap());
}

fn assert_no_system_calls(new_context: impl Fn() -> Context) {
    let allowed: &[_] = if clocks_need_the_kernel() { &[libc::SYS_clock_gettime] } else { &[] };
    in_child(|| {
        let fired = Rc::new(Cell::new(0));
        let one_life = || {
            let (context, fired) = (new_context(), fired.clone());
            let _timer = context.after(Duration::ZERO, move |_| fired.set(fired.get() + 1));
            context.run().unwrap();
        };
        one_life();
        seccomp::allow_only(allowed);
        (0..LIVES).for_each(|_| one_life());
        assert_eq!(fired.get(), 1 + LIVES);
    });
}

/// True where there is no vDSO, or it cannot read this machine's clock source.
fn clocks_need_the_kernel() -> bool {
    let reader = spawn_child(|| {
        seccomp::kill_on(&[libc::SYS_clock_gettime]);
        black_box((Instant::now(), SystemTime::now()));
    });
    !reader.wait().success()
}
