//! Slow file work goes to a bounded number of threads, and the loop carries on.

use std::fs;
use std::io::{IoSliceMut, Write as _, pipe};

use libc::{ECANCELED, O_RDONLY, O_RDWR};
use rustix::io::{Errno, ReadWriteFlags, preadv2};
use tevring::op::{Fsync, GetXattr, ListXattr, Mkdir, Open, Write};
use tevring::{Backend, Context, Feature, Signal};
use tevring_testkit::{Lease, Setup};

use crate::drive::{bytes, code, finish, short_read, start};
use crate::files::{Held, Scratch, numbered};
use crate::support::kind::Owned;
use crate::support::ms;
use crate::support::passes::{assert_quiet, assert_works, handle};

tests! {
    on_every_setup: [
        the_pool_starts_on_first_need_and_ends_with_its_context,
        the_loop_goes_on_while_every_worker_is_stuck,
        work_that_waits_for_a_worker_can_be_cancelled,
        cancelling_most_of_a_long_queue_leaves_the_rest_to_run,
        workers_take_no_signals,
        without_threads_the_ring_writes_at_the_position,
        row_20_stuck_workers_stay_under_the_cap,
        row_20_busy_workers_stay_under_the_cap,
    ],
}

/// The `/proc` status of each thread but the loop's: the pool's, and the kernel's.
fn workers() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let others = tasks.filter(|task| !task.ends_with(std::process::id().to_string()));
    others.flat_map(|task| fs::read_to_string(task.join("status"))).collect()
}

fn with_workers(setup: &Setup, cap: u32) -> Context {
    setup.builder().max_workers(cap).build().unwrap()
}

/// Holds a worker until the lease is given up.
fn stuck(dir: &Scratch) -> Open {
    Open::new(dir.path("leased"), O_RDONLY)
}

fn await_workers(ctx: &Context, count: usize) {
    while workers().len() < count {
        ctx.run_once_timeout(ms(1)).unwrap();
    }
}

fn the_pool_starts_on_first_need_and_ends_with_its_context(setup: &Setup) {
    let ctx = setup.context();
    let (reader, writer) = pipe().unwrap();
    // Where a pipe cannot be asked not to wait, the ring reads it on a worker of the kernel's.
    let mut byte = [0];
    let buffers = &mut [IoSliceMut::new(&mut byte)];
    let excused =
        preadv2(&reader, buffers, u64::MAX, ReadWriteFlags::NOWAIT) == Err(Errno::OPNOTSUPP);
    let threads = || workers().iter().filter(|w| !(excused && w.contains("iou-wrk"))).count();
    let read = start(&ctx, short_read(&ctx.descriptor(reader)));
    assert_quiet(&ctx);
    finish(&ctx, Write::new(&ctx.descriptor(writer), "x")).0.unwrap();
    assert_eq!(bytes(read.wait(&ctx)).unwrap(), b"x");
    assert_eq!(threads(), 0, "pipes need no thread");
    finish(&ctx, ListXattr::path("/")).unwrap();
    assert_eq!(threads(), 1);
    drop(ctx);
    while threads() > 0 {
        std::thread::sleep(ms(1));
    }
}

fn the_loop_goes_on_while_every_worker_is_stuck(setup: &Setup) {
    let (ctx, dir) = (with_workers(setup, 1), Scratch::new());
    let lease = Lease::on_new_file(&dir.path("leased"));
    let opens = [(); 3].map(|()| start(&ctx, stuck(&dir)));
    await_workers(&ctx, 1);
    assert_works::<Owned>(&ctx);
    let (reader, writer) = pipe().unwrap();
    finish(&ctx, Write::new(&ctx.descriptor(writer), "x")).0.unwrap();
    assert_eq!(bytes(finish(&ctx, short_read(&ctx.descriptor(reader)))).unwrap(), b"x");
    assert_quiet(&ctx);
    drop(lease);
    assert!(opens.iter().all(|open| open.wait(&ctx).is_ok()));
}

fn work_that_waits_for_a_worker_can_be_cancelled(setup: &Setup) {
    let (ctx, dir) = (with_workers(setup, 1), Scratch::new());
    let lease = Lease::on_new_file(&dir.path("leased"));
    let first = start(&ctx, stuck(&dir));
    await_workers(&ctx, 1);
    let [cancelled, dropped] =
        ["a", "b"].map(|name| start(&ctx, Mkdir::new(dir.path(name), 0o700)));
    assert_quiet(&ctx);
    drop(dropped);
    cancelled.pending.cancel();
    assert_eq!(code(cancelled.wait(&ctx)), Err(ECANCELED));
    drop(lease);
    first.wait(&ctx).unwrap();
    ctx.run().unwrap();
    assert!(!dir.path("a").exists() && !dir.path("b").exists());
}

fn cancelling_most_of_a_long_queue_leaves_the_rest_to_run(setup: &Setup) {
    let builder = setup.builder().disable(Feature::IoUring).backend(Backend::Epoll);
    let (ctx, dir) = (builder.max_workers(1).build().unwrap(), Scratch::new());
    let lease = Lease::on_new_file(&dir.path("leased"));
    let _first = start(&ctx, stuck(&dir));
    let path = |number: usize| dir.path(&number.to_string());
    let mut queue = Vec::from_iter((0..200).map(|n| Some(start(&ctx, Mkdir::new(path(n), 0o700)))));
    assert_quiet(&ctx);
    for number in (0..200).map(|n| n * 77 % 200).filter(|n| n % 10 != 0) {
        queue[number] = None;
    }
    drop(lease);
    ctx.run().unwrap();
    assert!((0..200).all(|number| path(number).exists() == (number % 10 == 0)));
}

/// A program that blocks a signal in its own threads expects it to stay pending.
fn workers_take_no_signals(setup: &Setup) {
    let ctx = setup.context();
    finish(&ctx, ListXattr::path("/")).unwrap();
    let status = workers().remove(0);
    let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
    let mask = u128::from_str_radix(mask, 16).unwrap();
    for signal in [Signal::TERM, Signal::USR1, Signal::realtime(0)] {
        assert_eq!(mask >> (signal.as_raw() - 1) & 1, 1, "{signal:?}");
    }
}

fn row_20_stuck_workers_stay_under_the_cap(setup: &Setup) {
    let (ctx, dir) = (with_workers(setup, 3), Scratch::new());
    let lease = Lease::on_new_file(&dir.path("leased"));
    let opens = [(); 20].map(|()| start(&ctx, stuck(&dir)));
    await_workers(&ctx, 3);
    assert_quiet(&ctx);
    assert_eq!(workers().len(), 3);
    drop(lease);
    assert!(opens.iter().all(|open| open.wait(&ctx).is_ok()));
}

/// The cap holds for the pool and for the ring, each by itself.
fn row_20_busy_workers_stay_under_the_cap(setup: &Setup) {
    let (ctx, dir) = (with_workers(setup, 2), Scratch::new());
    for n in 0..50 {
        let file = Held::Plain.open(&ctx, &dir.file(&n.to_string(), ""), O_RDWR);
        ctx.submit(Write::new(&file, numbered(8192)), |_, done| assert_eq!(code(done.0), Ok(8192)))
            .detach();
        ctx.submit(Fsync::new(&file), |_, synced| synced.unwrap()).detach();
        ctx.submit(GetXattr::of(&file, "user.none"), |_, got| assert!(got.is_err())).detach();
    }
    let mut most = 0;
    for _ in 0..15 {
        handle(&ctx, 10);
        // A thread of either sort has its parent's name for a moment, and is counted next time.
        let named = |name| workers().iter().filter(|status| status.contains(name)).count();
        // The kernel has two kinds of worker, each under the cap, and does not say which is which.
        most = most.max(named("iou-wrk").div_ceil(2)).max(named("tevring-worker"));
    }
    assert!((1..=2).contains(&most), "{most} workers");
}

fn without_threads_the_ring_writes_at_the_position(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let has_ring =
        matches!(setup.backend(), Backend::Auto | Backend::IoUring) && ctx.uses(Feature::IoUring);
    if has_ring && !ctx.uses(Feature::Personality) {
        // A ring that cannot be told who writes is not used by a process that can change user.
        return;
    }
    tevring_testkit::seccomp::refuse(&[libc::SYS_clone, libc::SYS_clone3], libc::EPERM);
    for (flags, expected) in [(O_RDWR, "abc!4"), (O_RDWR | libc::O_APPEND, "01234abc!")] {
        let mut theirs = crate::files::open(&dir.file("file", "01234"), flags).unwrap();
        let ours = ctx.descriptor(theirs.try_clone().unwrap());
        let counts = ["ab", "c"].map(|text| code(finish(&ctx, Write::new(&ours, text)).0));
        assert!(ctx.fallback_reason().is_some());
        if !has_ring {
            return assert_eq!(counts, [Err(libc::ENOMEM); 2]);
        }
        assert_eq!(counts, [Ok(2), Ok(1)]);
        theirs.write_all(b"!").unwrap();
        assert_eq!(fs::read_to_string(dir.path("file")).unwrap(), expected);
    }
    let file = Held::Plain.open(&ctx, &dir.file("file", "text"), O_RDONLY);
    assert_eq!(code(finish(&ctx, Write::new(&file, "ab")).0), Err(libc::EBADF));
    assert_eq!(bytes(finish(&ctx, short_read(&file))).unwrap(), b"text");
}
