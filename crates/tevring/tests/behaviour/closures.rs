//! A closure of any size or alignment runs as often as it should, and is dropped once.

use std::cell::Cell;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use tevring::{Interest, op};
use tevring_testkit::Setup;

use crate::support::fds::readable_pair;
use crate::support::ms;

tests! {
    on_every_setup: [
        small_closures_run_and_are_dropped_once,
        large_closures_run_and_are_dropped_once,
        over_aligned_closures_run_and_are_dropped_once,
    ],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Runs,
    Panics,
    IsCancelled,
    IsCleared,
}

struct Tally {
    fate: Fate,
    runs: Cell<u32>,
    drops: Cell<u32>,
}

/// What a closure captures: one word, and `T`.
struct Captured<T: PartialEq + Copy + 'static>(Rc<Tally>, T);

impl<T: PartialEq + Copy> Captured<T> {
    fn run(&self, expected: T) {
        assert!(std::hint::black_box(&raw const self.1).is_aligned() && self.1 == expected);
        self.0.runs.set(self.0.runs.get() + 1);
        if self.0.fate == Fate::Panics {
            resume_unwind(Box::new(()));
        }
    }
}

impl<T: PartialEq + Copy> Drop for Captured<T> {
    fn drop(&mut self) {
        self.0.drops.set(self.0.drops.get() + 1);
    }
}

/// `make` captures nothing, and so adds nothing to a closure's size.
fn check<T: PartialEq + Copy + 'static>(setup: &Setup, make: impl Fn() -> T + Copy + 'static) {
    for fate in [Fate::Runs, Fate::Panics, Fate::IsCancelled, Fate::IsCleared] {
        let ctx = setup.context();
        let tally = Rc::new(Tally { fate, runs: Cell::new(0), drops: Cell::new(0) });
        let [a, b, c, d] = [(); 4].map(|()| Captured(tally.clone(), make()));
        let (watched, _far) = readable_pair();
        let (sender, _receiver) = UnixStream::pair().unwrap();
        let watch = ctx.watch(watched, Interest::READ, move |_, event| {
            d.run(make());
            event.cancel();
        });
        let handles = (
            ctx.immediate(move |_| a.run(make())),
            ctx.after(ms(0), move |_| b.run(make())),
            ctx.submit(op::Send::new(&ctx.descriptor(sender), "x"), move |_, _| c.run(make())),
            watch.unwrap(),
        );
        let _handles = (fate != Fate::IsCancelled).then_some(handles);
        if fate == Fate::IsCleared {
            ctx.clear();
        }
        let mut panics = 0;
        while catch_unwind(AssertUnwindSafe(|| ctx.run().unwrap())).is_err() {
            panics += 1;
        }
        let runs = if matches!(fate, Fate::Runs | Fate::Panics) { 4 } else { 0 };
        assert_eq!(panics, if fate == Fate::Panics { 4 } else { 0 }, "{fate:?}");
        assert_eq!((tally.runs.get(), tally.drops.get()), (runs, 4), "{fate:?}");
        drop(ctx);
        assert_eq!((tally.drops.get(), Rc::strong_count(&tally)), (4, 1), "{fate:?}");
    }
}

fn small_closures_run_and_are_dropped_once(setup: &Setup) {
    check(setup, || ());
    check(setup, || [1_usize, 2, 3]);
}

fn large_closures_run_and_are_dropped_once(setup: &Setup) {
    check(setup, || [1_usize, 2, 3, 4]);
    check(setup, || [7_u8; 5000]);
}

fn over_aligned_closures_run_and_are_dropped_once(setup: &Setup) {
    #[derive(Clone, Copy, PartialEq)]
    #[repr(align(16))]
    struct Short(u8);
    #[derive(Clone, Copy, PartialEq)]
    #[repr(align(256))]
    struct Long(u8);
    check(setup, || Short(7));
    check(setup, || Long(7));
}
