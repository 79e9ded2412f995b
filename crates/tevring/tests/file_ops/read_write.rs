//! P12: operations on a file's contents give what the system calls give.

use std::fs::{self, File};
use std::io::{IoSlice, IoSliceMut};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use libc::{EBADF, EFBIG, EINVAL, O_APPEND, O_RDONLY, O_RDWR, O_WRONLY};
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate, fdatasync, fsync};
use rustix::io::{pread, preadv, pwrite, pwritev, read, readv, write, writev};
use rustix::process::Resource;
use tevring::op::{Close, Fallocate, Fsync, Read, ReadVectored, Write, WriteVectored};
use tevring::{Context, Descriptor, Signal};
use tevring_testkit::Setup;

use crate::drive::{bytes, code, errno, finish, short_read, start};
use crate::files::{Held, Scratch, numbered, open};
use crate::support::sys;

tests! {
    on_every_setup: [
        reads_match_the_system_call,
        writes_match_the_system_call,
        fsync_and_fallocate_match_the_system_call,
        directories_and_devices_match_the_system_call,
        a_read_needs_room,
        every_kind_of_buffer_can_be_written,
        registered_buffers_are_read_and_written,
        a_write_that_fails_part_way_gives_its_count,
        a_write_after_one_that_failed_part_way_overwrites_nothing,
        queued_reads_and_writes_move_the_position_in_order,
        a_closed_descriptor_refuses_operations,
        row_14_a_partly_cached_file_is_read_whole,
    ],
}

/// `None` is the file position. The last two are negative to the kernel, and the very last is
/// how a ring request asks for the file position.
const OFFSETS: [Option<u64>; 9] =
    [None, Some(0), Some(7), None, Some(95), Some(5000), None, Some(1 << 63), Some(u64::MAX)];

/// Gives `check` a descriptor and an equal twin, in each mode, and then compares the files.
fn on_twins(setup: &Setup, check: impl Fn(&Context, &Descriptor, &File, &str)) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for held in Held::ALL {
        for flags in [O_RDWR, O_RDONLY, O_WRONLY, O_RDWR | O_APPEND] {
            let [ours, twin] = ["ours", "twin"].map(|name| dir.file(name, numbered(100)));
            let case = format!("{held:?}, flags {flags:#o}");
            check(&ctx, &held.open(&ctx, &ours, flags), &open(&twin, flags).unwrap(), &case);
            let state = |path| (fs::read(path).unwrap(), fs::metadata(path).unwrap().blocks());
            assert_eq!(state(&ours), state(&twin), "{case}");
        }
    }
}

/// Applies `.at(offset)` if there is one.
macro_rules! placed {
    ($operation:expr, $offset:expr) => {
        match $offset {
            Some(offset) => $operation.at(offset),
            None => $operation,
        }
    };
}

fn compare_reads(ctx: &Context, ours: &Descriptor, twin: &File, case: &str) {
    for offset in OFFSETS {
        let mut plain = [0; 20];
        let count = match offset {
            Some(offset) => pread(twin, &mut plain, offset),
            None => read(twin, &mut plain),
        };
        let got = bytes(finish(ctx, placed!(Read::new(ours, vec![9; 20]), offset)));
        assert_eq!(got, code(count).map(|n| plain[..n].to_vec()), "{case}, {offset:?}");

        let (head, tail) = plain.split_at_mut(3);
        let mut slices = [IoSliceMut::new(head), IoSliceMut::new(tail)];
        let count = code(match offset {
            Some(offset) => preadv(twin, &mut slices, offset),
            None => readv(twin, &mut slices),
        });
        let parts = vec![vec![9; 3], Vec::with_capacity(17)];
        let (got, parts) = finish(ctx, placed!(ReadVectored::new(ours, parts), offset));
        assert_eq!(code(got), count, "vectored, {case}, {offset:?}");
        if let Ok(count) = count {
            assert_eq!(parts, [&plain[..count.min(3)], &plain[count.min(3)..count]]);
        }
    }
}

fn compare_writes(ctx: &Context, ours: &Descriptor, twin: &File, case: &str) {
    // POSIX defines an empty write only for regular files.
    let least = if twin.metadata().unwrap().is_file() { "" } else { "x" };
    for (offset, text) in OFFSETS.into_iter().flat_map(|at| [(at, "some text"), (at, least)]) {
        let count = match offset {
            Some(offset) => pwrite(twin, text.as_bytes(), offset),
            None => write(twin, text.as_bytes()),
        };
        let (got, back) = finish(ctx, placed!(Write::new(ours, text), offset));
        assert_eq!((code(got), back), (code(count), text), "{case}, {offset:?}");

        let parts = vec!["AB", "", text];
        let slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part.as_bytes())).collect();
        let count = match offset {
            Some(offset) => pwritev(twin, &slices, offset),
            None => writev(twin, &slices),
        };
        let (got, back) = finish(ctx, placed!(WriteVectored::new(ours, parts.clone()), offset));
        assert_eq!((code(got), back), (code(count), parts), "vectored, {case}, {offset:?}");
    }
}

fn compare_syncs(ctx: &Context, ours: &Descriptor, twin: &File, case: &str) {
    assert_eq!(code(finish(ctx, Fsync::new(ours))), code(fsync(twin)), "{case}");
    assert_eq!(code(finish(ctx, Fsync::new(ours).data_only())), code(fdatasync(twin)), "{case}");
    let (keep, punch) = (libc::FALLOC_FL_KEEP_SIZE, libc::FALLOC_FL_PUNCH_HOLE);
    let calls = [(0, 0, 9000), (keep, 20000, 10), (keep | punch, 10, 20), (punch, 0, 1), (0, 5, 0)];
    for (mode, offset, length) in calls {
        let flags = FallocateFlags::from_bits_retain(mode.cast_unsigned());
        let got = finish(ctx, Fallocate::new(ours, offset, length).mode(mode));
        assert_eq!(code(got), code(fallocate(twin, flags, offset, length)), "{case}, mode {mode}");
    }
}

fn reads_match_the_system_call(setup: &Setup) {
    on_twins(setup, compare_reads);
}

fn writes_match_the_system_call(setup: &Setup) {
    on_twins(setup, compare_writes);
}

fn fsync_and_fallocate_match_the_system_call(setup: &Setup) {
    on_twins(setup, compare_syncs);
}

fn directories_and_devices_match_the_system_call(setup: &Setup) {
    let ctx = setup.context();
    let files = [("/dev", O_RDONLY), ("/dev/null", O_RDWR), ("/dev/full", O_RDWR)];
    for (held, (path, flags)) in Held::ALL.into_iter().flat_map(|h| files.map(|file| (h, file))) {
        let ours = held.open(&ctx, Path::new(path), flags);
        let twin = open(Path::new(path), flags).unwrap();
        for compare in [compare_reads, compare_writes, compare_syncs] {
            compare(&ctx, &ours, &twin, &format!("{held:?} {path}"));
        }
    }
}

/// A count of 0 would pass for the end of the file.
fn a_read_needs_room(setup: &Setup) {
    let ctx = setup.context();
    let zeroes = Held::Plain.open(&ctx, Path::new("/dev/zero"), O_RDONLY);
    assert_eq!(bytes(finish(&ctx, Read::new(&zeroes, Vec::new()))), Err(EINVAL));
}

fn every_kind_of_buffer_can_be_written(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let path = dir.file("file", "");
    let file = Held::Plain.open(&ctx, &path, O_WRONLY);
    let counts = [
        finish(&ctx, Write::new(&file, b"a".to_vec())).0,
        finish(&ctx, Write::new(&file, Box::<[u8]>::from(*b"b"))).0,
        finish(&ctx, Write::new(&file, String::from("c"))).0,
        finish(&ctx, Write::new(&file, &b"d"[..])).0,
        finish(&ctx, Write::new(&file, Rc::<[u8]>::from(*b"e"))).0,
        finish(&ctx, Write::new(&file, Arc::<[u8]>::from(*b"f"))).0,
    ];
    assert_eq!(counts.map(code), [Ok(1); 6]);
    assert_eq!(fs::read(path).unwrap(), b"abcdef");
}

fn registered_buffers_are_read_and_written(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    // Each round registers a further set, while the first is still in use.
    let mut first = ctx.register_buffers(1, 64).unwrap().remove(0);
    for held in Held::ALL {
        let path = dir.file("file", "");
        let file = held.open(&ctx, &path, O_RDWR);
        let mut buffers = ctx.register_buffers(3, 4096).unwrap();
        let mut source = buffers.pop().unwrap();
        assert_eq!(source.capacity(), 4096);
        source.set_len(3000);
        source.copy_from_slice(&numbered(3000));
        let (count, source) = finish(&ctx, Write::new(&file, source));
        assert_eq!(code(count), Ok(3000));
        let (count, _) = finish(&ctx, WriteVectored::new(&file, vec![source]).at(3000));
        assert_eq!(code(count), Ok(3000));
        let written = numbered(3000).repeat(2);
        assert_eq!(fs::read(&path).unwrap(), written);

        let (count, mut buffers) = finish(&ctx, ReadVectored::new(&file, buffers).at(0));
        assert_eq!((code(count), [&buffers[0][..], &buffers[1]].concat()), (Ok(6000), written));
        let tail = finish(&ctx, Read::new(&file, buffers.remove(1)));
        assert_eq!(bytes(tail), Ok(numbered(3000)));
        (_, first) = finish(&ctx, Read::new(&file, first).at(0));
        assert_eq!(*first, numbered(64));
    }
    drop(ctx);
    assert_eq!(*first, numbered(64), "a buffer outlives its context");
}

/// Writes until the file reaches its size limit.
fn filled_part_way(ctx: &Context, dir: &Scratch, held: Held) -> Descriptor {
    sys::catch_outside_the_loop(Signal::from_raw(libc::SIGXFSZ));
    sys::set_limit(Resource::Fsize, Some(5000));
    let file = held.open(ctx, &dir.file("file", ""), O_WRONLY);
    assert_eq!(code(finish(ctx, Write::new(&file, numbered(9000))).0), Ok(5000), "{held:?}");
    assert!(fs::read(dir.path("file")).unwrap() == numbered(5000), "{held:?}");
    file
}

fn a_write_that_fails_part_way_gives_its_count(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for held in Held::ALL {
        let file = filled_part_way(&ctx, &dir, held);
        assert_eq!(code(finish(&ctx, Write::new(&file, numbered(99)).at(4990)).0), Ok(10));
    }
}

fn a_write_after_one_that_failed_part_way_overwrites_nothing(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for held in Held::ALL {
        let file = filled_part_way(&ctx, &dir, held);
        assert_eq!(code(finish(&ctx, Write::new(&file, "more")).0), Err(EFBIG), "{held:?}");
    }
}

fn queued_reads_and_writes_move_the_position_in_order(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::on_disk());
    let contents = numbered(64 * 30);
    for held in Held::ALL {
        let path = dir.file(&format!("{held:?}"), "");
        let file = held.open(&ctx, &path, O_WRONLY);
        for part in contents.chunks(64) {
            ctx.submit(Write::new(&file, part.to_vec()), |_, _| {}).detach();
        }
        ctx.run().unwrap();
        assert_eq!(fs::read(&path).unwrap(), contents);
        let file = held.open(&ctx, &path, O_RDONLY);
        let reads: Vec<_> = (0..31).map(|_| start(&ctx, short_read(&file))).collect();
        let got: Vec<_> = reads.iter().flat_map(|read| bytes(read.wait(&ctx)).unwrap()).collect();
        assert_eq!(got, contents);
    }
}

fn a_closed_descriptor_refuses_operations(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for held in Held::ALL {
        let file = held.open(&ctx, &dir.file("file", "text"), O_RDWR);
        finish(&ctx, Close::new(&file)).unwrap();
        assert!(file.is_closed());
        let _takes_its_number = held.open(&ctx, &dir.path("file"), O_RDWR);
        let errors = [
            errno(finish(&ctx, short_read(&file)).0),
            errno(finish(&ctx, Write::new(&file, "x").at(0)).0),
            errno(finish(&ctx, Fsync::new(&file))),
            errno(finish(&ctx, Close::new(&file))),
        ];
        assert_eq!(errors, [Some(EBADF); 4], "{held:?}");
    }
}

fn row_14_a_partly_cached_file_is_read_whole(setup: &Setup) {
    const LENGTH: usize = 256 << 10;
    let (ctx, dir) = (setup.context(), Scratch::on_disk());
    let path = dir.file("file", numbered(LENGTH));
    let cache = open(&path, O_RDONLY).unwrap();
    fdatasync(&cache).unwrap();
    fadvise(&cache, 0, None, Advice::Random).unwrap();
    for (held, offset) in Held::ALL.into_iter().zip([None, Some(0), None]) {
        let file = held.open(&ctx, &path, O_RDONLY);
        fadvise(&cache, 0, None, Advice::DontNeed).unwrap();
        pread(&cache, &mut [0; 8192], 0).unwrap();
        let whole = placed!(Read::new(&file, Vec::with_capacity(LENGTH + 1)), offset);
        let got = bytes(finish(&ctx, whole)).unwrap();
        assert!(got == numbered(LENGTH), "{held:?} gave {} bytes", got.len());
    }
}
