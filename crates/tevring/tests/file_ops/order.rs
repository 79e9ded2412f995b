//! What is dropped on a file ends before later calls on it, and a closed file is really released.

use std::fs;

use libc::{EIO, O_RDWR, O_TRUNC, O_WRONLY};
use rustix::fs::{FlockOperation, flock};
use tevring::op::{Close, Fallocate, Fsync, Install, Open, SetXattr, Statx, Write};
use tevring::{Context, Descriptor, Feature};
use tevring_testkit::{Lease, Setup, seccomp};

use crate::drive::{code, errno, finish, finish_unseen, short_read, start_unseen};
use crate::files::{Held, Scratch, open};

tests! {
    on_every_setup: [
        a_dropped_write_ends_before_a_later_read,
        a_dropped_write_ends_before_its_file_is_examined_or_emptied,
        a_dropped_change_that_never_ends_holds_up_other_files_only_for_a_time,
        a_closed_file_is_released_at_once,
        a_dropped_flush_leaves_its_failure_to_the_next,
    ],
}

const LONG: usize = 8 << 20;

/// Drops a long write as soon as it has begun, if it does in reasonable time.
fn drop_midway(ctx: &Context, file: &Descriptor, path: &std::path::Path) {
    let write = start_unseen(ctx, Write::new(file, vec![b'-'; LONG]).at(0));
    (0..100_000).find(|_| fs::metadata(path).unwrap().len() > 0);
    drop(write);
}

fn a_dropped_write_ends_before_a_later_read(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for (held, by_another) in Held::ALL.into_iter().zip([true, false, true]) {
        let path = dir.file("file", "");
        let file = held.open(&ctx, &path, O_RDWR);
        let later = if by_another { held.open(&ctx, &path, O_RDWR) } else { file.clone() };
        drop_midway(&ctx, &file, &path);
        let last = LONG as u64 - 1;
        let before = bytes_at(&ctx, &later, last);
        finish(&ctx, Close::new(&file)).unwrap();
        let after = fs::read(&path).unwrap().get(last as usize).copied();
        assert_eq!(before, after, "{held:?}");
    }
}

fn bytes_at(ctx: &Context, file: &Descriptor, offset: u64) -> Option<u8> {
    finish(ctx, short_read(file).at(offset)).1.first().copied()
}

fn a_dropped_write_ends_before_its_file_is_examined_or_emptied(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for held in Held::ALL {
        let path = dir.file("file", "");
        let file = held.open(&ctx, &path, O_RDWR);
        drop_midway(&ctx, &file, &path);
        let seen = finish(&ctx, Statx::path(&path)).unwrap().len();
        finish(&ctx, Close::new(&file)).unwrap();
        assert_eq!(seen, fs::metadata(&path).unwrap().len(), "{held:?}");

        let file = held.open(&ctx, &dir.file("file", ""), O_RDWR);
        drop(start_unseen(&ctx, Write::new(&file, vec![b'-'; 100_000]).at(0)));
        finish(&ctx, Open::new(&path, O_WRONLY | O_TRUNC)).unwrap();
        finish(&ctx, Close::new(&file)).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().len(), 0, "{held:?}");
    }
}

/// The wait is a real one, which a virtual clock neither shortens nor sees.
fn a_dropped_change_that_never_ends_holds_up_other_files_only_for_a_time(setup: &Setup) {
    if !setup.is_main() {
        return;
    }
    let ctx = setup.builder().clock(tevring::VirtualClock::new()).build().unwrap();
    let dir = Scratch::new();
    let lease = Lease::on_new_file(&dir.path("leased"));
    drop(finish_unseen(&ctx, Open::new(dir.path("leased"), O_WRONLY | O_TRUNC)));
    let before = ctx.now();
    let file = finish(&ctx, Open::new(dir.file("other", ""), O_RDWR)).unwrap();
    assert_eq!(ctx.now(), before);
    assert_eq!(code(finish(&ctx, Write::new(&file, "text")).0), Ok(4));
    drop(lease);
}

/// An `flock` ends with the file's last reference, as `ETXTBSY` does. A worker of the ring's that
/// is slow to let go shows only now and then, and mostly on a busy machine.
fn a_closed_file_is_released_at_once(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let path = dir.file("script", "");
    let rounds = if setup.is_main() { 1500 } else { 60 };
    for (round, held) in Held::ALL.into_iter().cycle().take(rounds).enumerate() {
        let file = held.open(&ctx, &path, O_RDWR);
        let locker = finish(&ctx, Install::new(&file)).unwrap();
        assert_eq!(flock(locker, FlockOperation::NonBlockingLockExclusive), Ok(()), "{round}");
        match round / 3 % 5 {
            0 => drop(finish(&ctx, Write::new(&file, "#!/bin/sh").at(0))),
            1 => drop(finish(&ctx, short_read(&file))),
            2 => drop(finish(&ctx, Fsync::new(&file))),
            3 => drop(finish(&ctx, Fallocate::new(&file, 0, 1))),
            _ => drop(finish(&ctx, SetXattr::of(&file, "user.a", "1"))),
        }
        if round % 2 == 0 {
            finish(&ctx, Close::new(&file)).unwrap();
        }
        drop(file);
        let other = open(&path, O_RDWR).unwrap();
        assert_eq!(flock(other, FlockOperation::NonBlockingLockExclusive), Ok(()), "{round}");
    }
}

/// The filter stands in for a disk that has lost a write. It does not bind the ring.
fn a_dropped_flush_leaves_its_failure_to_the_next(setup: &Setup) {
    let builder = setup.builder();
    let builder = match setup.backend() {
        tevring::Backend::IoUring => builder.backend(tevring::Backend::Auto),
        _ => builder,
    };
    let (ctx, dir) =
        (builder.disable(Feature::IoUring).max_workers(1).build().unwrap(), Scratch::new());
    seccomp::refuse(&[libc::SYS_fdatasync], EIO);
    let file = Held::Plain.open(&ctx, &dir.file("file", "text"), O_RDWR);
    let failed = start_unseen(&ctx, Fsync::new(&file).data_only());
    // With one worker, this ends after the flush.
    finish(&ctx, Statx::path("/")).unwrap();
    drop(failed);
    assert_eq!(errno(finish(&ctx, Fsync::new(&file))), Some(EIO));
    assert_eq!(errno(finish(&ctx, Fsync::new(&file))), None);
    let failed = start_unseen(&ctx, Fsync::new(&file).data_only());
    finish(&ctx, Statx::path("/")).unwrap();
    drop(failed);
    assert_eq!(errno(finish(&ctx, Close::new(&file))), Some(EIO));
}
