//! Reads and writes with no offset use and move the file's position as the system calls do.

use std::fs::{self, File};
use std::io::{Read as _, Seek, Write as _};
use std::path::Path;

use libc::{ESPIPE, O_APPEND, O_DIRECT, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY};
use rustix::event::{EventfdFlags, eventfd};
use tevring::op::{Install, Read, Splice, Write};
use tevring::{Buffer, Context};
use tevring_testkit::Setup;

use crate::drive::{bytes, code, errno, finish, finish_unseen, short_read, start};
use crate::files::{Held, Scratch, numbered, open};

tests! {
    on_every_setup: [
        unbuffered_writes_and_reads_move_the_position,
        an_unbuffered_append_leaves_the_position_at_the_end,
        reads_and_writes_share_the_position_in_order,
        splices_take_their_turns_at_the_position,
        a_dropped_read_leaves_the_position_and_keeps_no_old_data,
        an_installed_descriptor_shares_the_position,
        writes_through_a_shared_position_overwrite_nothing,
        a_file_with_o_nonblock_is_read_and_written,
        an_eventfd_takes_no_offset,
    ],
}

const PAGE: usize = 4096;

fn page_of(ctx: &Context, byte: u8) -> Buffer {
    let mut page = ctx.register_buffers(1, PAGE).unwrap().remove(0);
    page.set_len(PAGE);
    page.fill(byte);
    page
}

fn pages(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().flat_map(|&byte| [byte; PAGE]).collect()
}

/// A directory in which `O_DIRECT` works.
fn unbuffered_scratch() -> Scratch {
    let dir = Scratch::on_disk();
    match open(&dir.file("probe", ""), O_RDWR | O_DIRECT) {
        Ok(_) => dir,
        Err(error) => dir.skip(format_args!("no O_DIRECT here: {error}")),
    }
}

/// Writes that overwrite what is on the disk are the ones that the kernel queues.
fn flush(path: &Path) {
    File::open(path).unwrap().sync_all().unwrap();
}

fn unbuffered_writes_and_reads_move_the_position(setup: &Setup) {
    let (ctx, dir) = (setup.context(), unbuffered_scratch());
    for held in Held::ALL {
        let path = dir.file("file", pages(b"..."));
        flush(&path);
        let file = held.open(&ctx, &path, O_RDWR | O_DIRECT);
        for &byte in b"xyz" {
            assert_eq!(code(finish(&ctx, Write::new(&file, page_of(&ctx, byte))).0), Ok(PAGE));
        }
        assert!(fs::read(&path).unwrap() == pages(b"xyz"), "{held:?}");
        let file = held.open(&ctx, &path, O_RDONLY | O_DIRECT);
        let read = |_| bytes(finish(&ctx, Read::new(&file, page_of(&ctx, 0)))).unwrap();
        assert!(Vec::from_iter((0..4).flat_map(read)) == pages(b"xyz"), "{held:?}");
    }
}

fn an_unbuffered_append_leaves_the_position_at_the_end(setup: &Setup) {
    let (ctx, dir) = (setup.context(), unbuffered_scratch());
    for held in Held::ALL {
        let path = dir.file("file", pages(b"a"));
        let file = held.open(&ctx, &path, O_RDWR | O_DIRECT | O_APPEND);
        finish(&ctx, Write::new(&file, page_of(&ctx, b'b'))).0.unwrap();
        assert_eq!(code(finish(&ctx, Read::new(&file, page_of(&ctx, 0))).0), Ok(0), "{held:?}");
        assert!(fs::read(&path).unwrap() == pages(b"ab"), "{held:?}");
    }
}

fn reads_and_writes_share_the_position_in_order(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::on_disk());
    for held in Held::ALL {
        let path = dir.file("file", "0123456789");
        let file = held.open(&ctx, &path, O_RDWR);
        let pair = |_| {
            ctx.submit(Write::new(&file, "-"), |_, _| {}).detach();
            start(&ctx, Read::new(&file, Vec::with_capacity(1)))
        };
        let reads: Vec<_> = (0..5).map(pair).collect();
        let got: Vec<_> = reads.iter().flat_map(|read| bytes(read.wait(&ctx)).unwrap()).collect();
        assert_eq!(got, b"13579", "{held:?}");
        assert_eq!(fs::read(&path).unwrap(), b"-1-3-5-7-9", "{held:?}");
    }
}

fn a_dropped_read_leaves_the_position_and_keeps_no_old_data(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::on_disk());
    for held in Held::ALL {
        let path = dir.file("file", "old text");
        let file = held.open(&ctx, &path, O_RDWR);
        drop(finish_unseen(&ctx, short_read(&file)));
        finish(&ctx, Write::new(&file, "new")).0.unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new text", "{held:?}");
        drop(finish_unseen(&ctx, short_read(&file)));
        fs::write(&path, "1234").unwrap();
        assert_eq!(bytes(finish(&ctx, short_read(&file))).unwrap(), b"4", "{held:?}");
    }
}

fn an_installed_descriptor_shares_the_position(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let file = Held::Direct.open(&ctx, &dir.file("file", "0123456789"), O_RDWR);
    let read_two = || bytes(finish(&ctx, Read::new(&file, Vec::with_capacity(2)))).unwrap();
    assert_eq!(read_two(), b"01");
    let mut installed = File::from(finish(&ctx, Install::new(&file)).unwrap());
    let mut two = [0; 2];
    installed.read_exact(&mut two).unwrap();
    assert_eq!((&two, &read_two()[..]), (b"23", &b"45"[..]));
    finish(&ctx, Write::new(&file, "x")).0.unwrap();
    assert_eq!(installed.stream_position().unwrap(), 7);
}

/// As when a program and its child both have a log file for their output.
fn writes_through_a_shared_position_overwrite_nothing(setup: &Setup) {
    const WRITES: usize = 300;
    let (ctx, dir) = (setup.context(), Scratch::on_disk());
    let path = dir.file("log", "");
    let mut theirs = open(&path, O_WRONLY).unwrap();
    let ours = ctx.descriptor(theirs.try_clone().unwrap());
    let (done, is_done) = std::sync::mpsc::channel::<()>();
    let other = std::thread::spawn(move || {
        let mut count = 0;
        while count < 100_000 && is_done.try_recv().is_err() {
            count += theirs.write(b"b").unwrap();
        }
        count
    });
    (0..WRITES).for_each(|_| assert_eq!(code(finish(&ctx, Write::new(&ours, "a")).0), Ok(1)));
    let _ = done.send(());
    let (others, log) = (other.join().unwrap(), fs::read(&path).unwrap());
    let count = |byte| log.iter().filter(|&&found| found == byte).count();
    assert_eq!((count(b'a'), count(b'b')), (WRITES, others));
}

/// The flag means nothing to a file, but the ring takes it to forbid its workers.
fn a_file_with_o_nonblock_is_read_and_written(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for held in Held::ALL {
        let file = held.open(&ctx, &dir.file("file", numbered(64)), O_RDWR | O_NONBLOCK);
        assert_eq!(bytes(finish(&ctx, short_read(&file))), Ok(numbered(64)), "{held:?}");
        assert_eq!(code(finish(&ctx, Write::new(&file, "ab")).0), Ok(2), "{held:?}");
        assert_eq!(code(finish(&ctx, Write::new(&file, "c").at(66)).0), Ok(1), "{held:?}");
        assert_eq!(bytes(finish(&ctx, short_read(&file).at(64))).unwrap(), b"abc", "{held:?}");
    }
}

fn an_eventfd_takes_no_offset(setup: &Setup) {
    let ctx = setup.context();
    for held in [Held::Plain, Held::Registered] {
        let counter = held.adopt(&ctx, eventfd(1, EventfdFlags::empty()).unwrap());
        assert_eq!(errno(finish(&ctx, short_read(&counter).at(0)).0), Some(ESPIPE));
        assert_eq!(errno(finish(&ctx, Write::new(&counter, &[1; 8]).at(0)).0), Some(ESPIPE));
        assert_eq!(bytes(finish(&ctx, short_read(&counter))).unwrap(), 1_u64.to_ne_bytes());
    }
}

fn splices_take_their_turns_at_the_position(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for held in Held::ALL {
        let file = held.open(&ctx, &dir.file("file", "AABBCCDDEE"), O_RDONLY);
        let pipes = [(); 2].map(|()| std::io::pipe().unwrap());
        let [first, second] = pipes.map(|(reader, writer)| (reader, ctx.descriptor(writer)));
        let splice = |to| start(&ctx, Splice::new(&file, to, 2));
        let read = || start(&ctx, Read::new(&file, Vec::with_capacity(2)));
        let (a, b, c, d) = (splice(&first.1), read(), splice(&second.1), splice(&first.1));
        let (mark, e) = (start(&ctx, Write::new(&first.1, "!")), read());
        assert_eq!([a, c, d].map(|splice| code(splice.wait(&ctx))), [Ok(2); 3], "{held:?}");
        assert_eq!([b, e].map(|read| bytes(read.wait(&ctx)).unwrap()), [b"BB", b"EE"], "{held:?}");
        mark.wait(&ctx).0.unwrap();
        for ((mut reader, _writer), expected) in [(first, "AADD!"), (second, "CC")] {
            let mut got = [0; 16];
            let count = reader.read(&mut got).unwrap();
            assert_eq!(&got[..count], expected.as_bytes(), "{held:?}");
        }
    }
}
