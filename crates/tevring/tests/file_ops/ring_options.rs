//! `IOPOLL` and `SQPOLL` change no result, and a refusal says what was refused.

use std::fs;
use std::io::{ErrorKind, Write as _, pipe};

use libc::{ECANCELED, O_DIRECT, O_RDWR};
use tevring::op::{Fsync, Operation, Read, Write};
use tevring::{Backend, Context, Feature};
use tevring_testkit::Setup;

use crate::drive::{bytes, code, finish, short_read, start};
use crate::files::{Held, Scratch, numbered, open};
use crate::support::ms;

tests! {
    on_every_setup: [
        polled_io_works_or_says_that_it_was_refused,
        io_poll_leaves_other_operations_alone,
        sq_poll_gives_the_same_results,
    ],
}

fn has_ring(setup: &Setup, ctx: &Context) -> bool {
    matches!(setup.backend(), Backend::Auto | Backend::IoUring) && ctx.uses(Feature::IoUring)
}

fn polled_io_works_or_says_that_it_was_refused(setup: &Setup) {
    let (ctx, dir) = (setup.builder().io_poll(true).build().unwrap(), Scratch::on_disk());
    let path = dir.file("file", numbered(8192));
    if let Err(error) = open(&path, O_RDWR | O_DIRECT) {
        dir.skip(format_args!("the disk refuses O_DIRECT: {error}"));
    }
    for held in Held::ALL {
        let file = held.open(&ctx, &path, O_RDWR | O_DIRECT);
        let aligned = ctx.register_buffers(1, 4096).unwrap().remove(0);
        let (count, block) = finish(&ctx, Read::new(&file, aligned).at(0));
        if let Err(refusal) = count {
            assert!(has_ring(setup, &ctx), "{refusal}");
            assert_eq!(refusal.kind(), ErrorKind::Unsupported, "{refusal}");
            assert!(refusal.to_string().to_lowercase().contains("poll"), "{refusal}");
        } else {
            assert_eq!(*block, numbered(4096));
            // The first meets cached pages, and would block. The second need not.
            let (first, block) = finish(&ctx, Write::new(&file, block).at(4096));
            let (second, _) = finish(&ctx, Write::new(&file, block).at(4096));
            assert_eq!([code(first), code(second)], [Ok(4096); 2]);
            assert_eq!(fs::read(&path).unwrap(), numbered(4096).repeat(2));
        }
        finish(&ctx, Fsync::new(&file)).unwrap();
    }
}

fn assert_files_and_pipes_work(ctx: &Context) {
    let dir = Scratch::new();
    for held in Held::ALL {
        let file = held.open(ctx, &dir.file("file", ""), O_RDWR);
        let (_, read) = finish(ctx, Write::new(&file, "text").at(1).then(short_read(&file).at(0)));
        assert_eq!(bytes(read).unwrap(), b"\0text");

        let (reader, mut writer) = pipe().unwrap();
        let reader = held.adopt(ctx, reader);
        let [cancelled, served] = [(); 2].map(|()| start(ctx, short_read(&reader)));
        // Long enough for a polling thread to fall asleep.
        ctx.run_once_timeout(ms(15)).unwrap();
        cancelled.pending.cancel();
        assert_eq!(bytes(cancelled.wait(ctx)), Err(ECANCELED));
        writer.write_all(b"x").unwrap();
        assert_eq!(bytes(served.wait(ctx)).unwrap(), b"x");
    }
    let file = Held::Plain.open(ctx, &dir.path("file"), O_RDWR);
    let burst = [(); 50].map(|()| start(ctx, short_read(&file).at(1)));
    assert!(burst.iter().all(|read| bytes(read.wait(ctx)).unwrap() == b"text"));
}

fn io_poll_leaves_other_operations_alone(setup: &Setup) {
    assert_files_and_pipes_work(&setup.builder().io_poll(true).build().unwrap());
}

fn sq_poll_gives_the_same_results(setup: &Setup) {
    let ctx = setup.builder().sq_poll(ms(1)).build().unwrap();
    assert_files_and_pipes_work(&ctx);
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let mut names = tasks.flat_map(|task| fs::read_to_string(task.unwrap().path().join("comm")));
    assert_eq!(names.any(|name| name.starts_with("iou-sqp")), has_ring(setup, &ctx));
}
