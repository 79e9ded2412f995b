//! P10 and P11: an operation runs once and leaks nothing, through drops, floods and forks.

use std::fs;
use std::io::{Write as _, pipe};
use std::path::Path;

use libc::{EBADF, ECANCELED, ECHILD, O_APPEND, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY};
use tevring::Context;
use tevring::op::{ListXattr, Mkdir, Open, Operation, Read, Write};
use tevring_testkit::{Setup, in_child};

use crate::drive::{bytes, code, finish, short_read, start};
use crate::files::{Held, Scratch, free_slots, numbered};
use crate::support::fds::open_numbers;
use crate::support::ms;
use crate::support::passes::assert_quiet;
use crate::support::record::{Log, with};

tests! {
    on_every_setup: [
        row_5_a_dropped_open_leaks_nothing,
        row_5_a_cancelled_open_is_delivered_or_undone,
        row_5_a_dropped_context_closes_what_was_being_opened,
        row_8_ten_thousand_operations_from_one_handler,
        a_child_does_not_repeat_queued_operations,
        a_child_does_not_take_over_a_waiting_read,
        a_child_may_start_operations_of_its_own,
    ],
}

fn descriptors_of(path: &Path) -> usize {
    let links = fs::read_dir("/proc/self/fd").unwrap().map(|fd| fs::read_link(fd.unwrap().path()));
    links.flatten().filter(|target| target == path).count()
}

/// Every mixture of direct and ordinary, and of inline in the ring and on a worker.
fn opens(path: &Path) -> impl Iterator<Item = Open> {
    [O_NONBLOCK, O_RDONLY]
        .into_iter()
        .flat_map(move |f| [Open::new(path, f), Open::new(path, f).direct()])
}

fn row_5_a_dropped_open_leaks_nothing(setup: &Setup) {
    let (ctx, dir) = (setup.builder().file_table(4, 0).build().unwrap(), Scratch::new());
    let path = dir.file("file", "");
    for round in 0..40 {
        let started: Vec<_> = opens(&path).map(|open| start(&ctx, open)).collect();
        for _ in 0..round % 5 {
            ctx.step().unwrap();
        }
        match round % 2 {
            0 => drop(started),
            _ => ctx.immediate(move |_| drop(started)).detach(),
        }
        ctx.run().unwrap();
        // Nothing waits for an open that a worker has begun. A later pass closes its file.
        let began = ctx.now();
        while (free_slots(&ctx), descriptors_of(&path)) != (4, 0) {
            assert!(ctx.now() < began + ms(10_000), "round {round} leaked");
        }
    }
}

fn row_5_a_cancelled_open_is_delivered_or_undone(setup: &Setup) {
    let (ctx, dir) = (setup.builder().file_table(2, 0).build().unwrap(), Scratch::new());
    let path = dir.file("file", "text");
    for steps in (0..4).cycle().take(20) {
        let started: Vec<_> = opens(&path).map(|open| start(&ctx, open)).collect();
        for _ in 0..steps {
            ctx.step().unwrap();
        }
        started.iter().for_each(|open| open.pending.cancel());
        for open in started {
            match code(open.wait(&ctx)) {
                Ok(file) => assert_eq!(bytes(finish(&ctx, short_read(&file))).unwrap(), b"text"),
                Err(error) => assert_eq!(error, ECANCELED),
            }
        }
        assert_eq!((descriptors_of(&path), free_slots(&ctx)), (0, 2));
    }
}

fn row_5_a_dropped_context_closes_what_was_being_opened(setup: &Setup) {
    let dir = Scratch::new();
    let (path, before) = (dir.file("file", ""), open_numbers());
    for steps in 0..4 {
        let ctx = setup.context();
        opens(&path).for_each(|open| ctx.submit(open, |_, _| {}).detach());
        for _ in 0..steps {
            ctx.step().unwrap();
        }
        drop(ctx);
        assert_eq!(open_numbers(), before, "after {steps} steps");
    }
}

fn row_8_ten_thousand_operations_from_one_handler(setup: &Setup) {
    const COUNT: usize = 10_000;
    let ctx = setup.builder().ring_entries(8).completion_entries(16).build().unwrap();
    let (dir, log) = (Scratch::new(), Log::new());
    let file = Held::Plain.open(&ctx, &dir.file("file", numbered(COUNT)), O_RDONLY);
    let flood = with!(log => move |ctx: &Context| {
        for offset in 0..COUNT {
            let read = Read::new(&file, vec![0]).at(offset as u64);
            ctx.submit(read, with!(log => move |_, got| log.push((offset, bytes(got))))).detach();
        }
    });
    ctx.immediate(flood).detach();
    ctx.run().unwrap();
    let mut got = log.take();
    got.sort();
    assert!(got.into_iter().eq(numbered(COUNT).into_iter().map(|byte| Ok(vec![byte])).enumerate()));
}

fn a_child_does_not_repeat_queued_operations(setup: &Setup) {
    let ctx = setup.context();
    for held in Held::ALL {
        let dir = Scratch::new();
        let file = held.open(&ctx, &dir.file("file", ""), O_WRONLY | O_APPEND);
        let writes = ["a", "b"].map(|text| start(&ctx, Write::new(&file, text)));
        let chain = Mkdir::new(dir.path("new"), 0o700).then_always(Write::new(&file, "c"));
        let chain = start(&ctx, chain);
        in_child(|| {
            assert_eq!(writes.each_ref().map(|write| code(write.wait(&ctx).0)), [Err(ECHILD); 2]);
            assert_eq!(code(chain.wait(&ctx).0), Err(ECHILD));
            ctx.run().unwrap();
        });
        assert_eq!(writes.map(|write| code(write.wait(&ctx).0)), [Ok(1); 2]);
        assert_eq!(code(chain.wait(&ctx).0), Ok(()));
        let mut written = fs::read(dir.path("file")).unwrap();
        written.sort();
        assert_eq!(written, b"abc");
    }
}

fn a_child_does_not_take_over_a_waiting_read(setup: &Setup) {
    let ctx = setup.context();
    for held in Held::ALL {
        let (reader, mut writer) = pipe().unwrap();
        let reader = held.adopt(&ctx, reader);
        let read = start(&ctx, short_read(&reader));
        assert_quiet(&ctx);
        in_child(|| {
            writer.write_all(b"for the parent").unwrap();
            assert_eq!(bytes(read.wait(&ctx)), Err(ECHILD));
            ctx.close(&reader);
        });
        assert_eq!(bytes(read.wait(&ctx)).unwrap(), b"for the parent");
        writer.write_all(b"still open").unwrap();
        assert_eq!(bytes(finish(&ctx, short_read(&reader))).unwrap(), b"still open");
    }
}

fn a_child_may_start_operations_of_its_own(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let path = dir.file("file", "text");
    let files = Held::ALL.map(|held| held.open(&ctx, &path, O_RDWR));
    let read_all = || files.each_ref().map(|file| bytes(finish(&ctx, short_read(file).at(0))));
    let text = || Ok(b"text".to_vec());
    let mut buffers = ctx.register_buffers(1, 64).unwrap();
    // The pool's threads exist, and the child has none of them.
    finish(&ctx, ListXattr::path(&path)).unwrap();
    in_child(|| {
        let own = Held::Direct.open(&ctx, &path, O_RDONLY);
        assert_eq!(read_all(), [text(), text(), Err(EBADF)]);
        assert_eq!(bytes(finish(&ctx, Read::new(&own, buffers.remove(0)))), text());
        finish(&ctx, ListXattr::path(&path)).unwrap();
        ctx.unregister(&files[1]).unwrap();
    });
    assert_eq!(read_all(), [text(), text(), text()]);
    assert_eq!(bytes(finish(&ctx, Read::new(&files[2], buffers.remove(0)))), text());
}
