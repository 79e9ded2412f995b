//! The file table: registered files, and direct descriptors.

use std::fs::File;
use std::io::{Read as _, Write as _, pipe};

use libc::{EBADF, EMFILE, ENFILE, ENOENT, O_CREAT, O_RDONLY, O_WRONLY};
use rustix::process::Resource;
use tevring::op::{Close, Install, Open, Write};
use tevring::{Context, Descriptor};
use tevring_testkit::Setup;

use crate::drive::{bytes, errno, finish, short_read, start};
use crate::files::{Held, Scratch, free_slots};
use crate::support::fds::{becomes_readable, open_numbers};
use crate::support::{ms, sys};

tests! {
    on_every_setup: [
        a_file_can_be_registered_and_unregistered,
        replacing_swaps_the_file_and_closes_the_old_one,
        a_busy_descriptor_cannot_be_changed,
        every_way_to_let_go_closes_the_file,
        install_gives_an_ordinary_descriptor_for_the_same_file,
        install_reports_the_descriptor_limit,
        row_11_registering_in_a_full_table_fails_and_takes_no_slot,
        row_11_a_direct_open_in_a_full_table_fails_and_creates_nothing,
        row_11_racing_opens_share_the_last_slots,
        row_11_the_table_is_clamped_to_the_descriptor_limit,
    ],
}

fn with_table(setup: &Setup, direct: u32, registered: u32) -> Context {
    setup.builder().file_table(direct, registered).build().unwrap()
}

fn contents(ctx: &Context, file: &Descriptor) -> String {
    String::from_utf8(bytes(finish(ctx, short_read(file).at(0))).unwrap()).unwrap()
}

fn a_file_can_be_registered_and_unregistered(setup: &Setup) {
    let (ctx, dir) = (with_table(setup, 2, 3), Scratch::new());
    let open = |name| File::open(dir.file(name, name)).unwrap();
    let set = ctx.register_files(["a", "b", "c"].map(open)).unwrap();
    assert!(set.iter().all(|file| file.is_registered() && !file.is_direct()));
    ctx.unregister(&set[1]).unwrap();
    let late = ctx.descriptor(open("d"));
    ctx.register(&late).unwrap();
    assert_eq!([set[1].is_registered(), late.is_registered()], [false, true]);
    let files = [&set[0], &set[1], &set[2], &late];
    assert_eq!(files.map(|file| contents(&ctx, file)), ["a", "b", "c", "d"]);
    assert!(files.iter().all(|file| file.with_fd(|_| ()).is_some()));
}

fn replacing_swaps_the_file_and_closes_the_old_one(setup: &Setup) {
    let (ctx, dir) = (with_table(setup, 1, 1), Scratch::new());
    for held in [Held::Plain, Held::Registered] {
        let (mut reader, writer) = pipe().unwrap();
        let file = held.adopt(&ctx, writer);
        finish(&ctx, Write::new(&file, "old")).0.unwrap();
        ctx.replace(&file, File::open(dir.file("file", "new")).unwrap()).unwrap();
        assert_eq!(contents(&ctx, &file), "new", "{held:?}");
        assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), 3);
    }
    let direct = Held::Direct.open(&ctx, &dir.path("file"), O_RDONLY);
    assert!(ctx.replace(&direct, File::open("/dev/null").unwrap()).is_err());
}

fn a_busy_descriptor_cannot_be_changed(setup: &Setup) {
    let ctx = setup.context();
    for held in [Held::Plain, Held::Registered] {
        let (reader, mut writer) = pipe().unwrap();
        let reader = held.adopt(&ctx, reader);
        let read = start(&ctx, short_read(&reader));
        ctx.step().unwrap();
        let change = if held == Held::Plain { Context::register } else { Context::unregister };
        assert!(change(&ctx, &reader).is_err());
        assert!(ctx.replace(&reader, File::open("/dev/null").unwrap()).is_err());
        writer.write_all(b"x").unwrap();
        assert_eq!(bytes(read.wait(&ctx)).unwrap(), b"x");
        change(&ctx, &reader).unwrap();
    }
}

/// The table holds a reference of its own, which would keep the pipe open.
fn every_way_to_let_go_closes_the_file(setup: &Setup) {
    let ways: [fn(&Context, Descriptor) -> Option<Descriptor>; 4] = [
        |_, _| None,
        |_, file| file.into_fd().ok().and(None),
        |ctx, file| Some(file).inspect(|file| ctx.close(file)),
        |ctx, file| Some(file).inspect(|file| finish(ctx, Close::new(file)).unwrap()),
    ];
    let ctx = with_table(setup, 1, 1);
    for held in Held::ALL {
        for (way, let_go) in ways.iter().enumerate() {
            let (reader, writer) = pipe().unwrap();
            let _closed = let_go(&ctx, held.adopt(&ctx, writer));
            assert!(becomes_readable(&reader, Some(ms(0))), "{held:?}, way {way}");
        }
    }
}

fn install_gives_an_ordinary_descriptor_for_the_same_file(setup: &Setup) {
    let (ctx, dir) = (with_table(setup, 1, 0), Scratch::new());
    let direct = Held::Direct.open(&ctx, &dir.file("file", ""), O_WRONLY);
    assert!(direct.with_fd(|_| ()).is_none());
    finish(&ctx, Write::new(&direct, "one ")).0.unwrap();
    let mut ordinary = File::from(finish(&ctx, Install::new(&direct)).unwrap());
    ordinary.write_all(b"two ").unwrap();
    finish(&ctx, Write::new(&direct, "three ")).0.unwrap();
    ctx.close(&direct);
    ordinary.write_all(b"four").unwrap();
    assert_eq!(std::fs::read(dir.path("file")).unwrap(), b"one two three four");
    assert_eq!(errno(finish(&ctx, Install::new(&direct))), Some(EBADF));
    assert_eq!(free_slots(&ctx), 1);
}

fn install_reports_the_descriptor_limit(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let direct = Held::Direct.open(&ctx, &dir.file("file", "text"), O_RDONLY);
    sys::set_limit(Resource::Nofile, Some(64));
    let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    assert_eq!(errno(finish(&ctx, Install::new(&direct))), Some(EMFILE));
    assert_eq!(errno(finish(&ctx, Open::new("/dev/null", O_RDONLY))), Some(EMFILE));
    drop(hoard);
    finish(&ctx, Install::new(&direct)).unwrap();
}

fn row_11_registering_in_a_full_table_fails_and_takes_no_slot(setup: &Setup) {
    let ctx = with_table(setup, 2, 2);
    let nulls = |count| (0..count).map(|_| File::open("/dev/null").unwrap());
    let first = ctx.register_files(nulls(1)).unwrap();
    let before = open_numbers();
    let error = ctx.register_files(nulls(2)).unwrap_err();
    assert!(error.to_string().contains("table"), "{error}");
    assert_eq!(open_numbers(), before);
    let _second = ctx.register_files(nulls(1)).unwrap();
    let third = ctx.descriptor(File::open("/dev/null").unwrap());
    assert!(ctx.register(&third).is_err() && !third.is_registered());
    assert_eq!(free_slots(&ctx), 2, "direct descriptors have slots of their own");
    drop(first);
    ctx.register(&third).unwrap();
}

fn row_11_a_direct_open_in_a_full_table_fails_and_creates_nothing(setup: &Setup) {
    let (ctx, dir) = (with_table(setup, 1, 0), Scratch::new());
    let open = |name, flags| finish(&ctx, Open::new(dir.path(name), flags).direct());
    assert_eq!(errno(open("missing", O_RDONLY)), Some(ENOENT));
    let first = open("first", O_CREAT).unwrap();
    assert_eq!(errno(open("second", O_CREAT)), Some(ENFILE));
    assert!(!dir.path("second").exists());
    drop(first);
    open("second", O_CREAT).unwrap();
    assert_eq!(free_slots(&with_table(setup, 0, 0)), 0);
}

fn row_11_racing_opens_share_the_last_slots(setup: &Setup) {
    let (ctx, dir) = (with_table(setup, 4, 0), Scratch::new());
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let opens = names.map(|name| start(&ctx, Open::new(dir.file(name, name), O_RDONLY).direct()));
    let results = opens.map(|open| open.wait(&ctx));
    assert_eq!(results.iter().flatten().count(), 4);
    for (name, result) in names.into_iter().zip(results) {
        match result {
            Ok(file) => assert_eq!(contents(&ctx, &file), name),
            Err(error) => assert_eq!(error.raw_os_error(), Some(ENFILE)),
        }
    }
}

fn row_11_the_table_is_clamped_to_the_descriptor_limit(setup: &Setup) {
    assert_eq!(with_table(setup, 5, 5).direct_slots(), 5);
    sys::set_limit(Resource::Nofile, Some(64));
    for ctx in [setup.context(), with_table(setup, u32::MAX, u32::MAX)] {
        let registered = ctx.register_files([File::open("/dev/null").unwrap()]).unwrap();
        assert_eq!(contents(&ctx, &registered[0]), "");
        let slots = ctx.direct_slots();
        assert!((1..=64).contains(&slots), "{slots} slots");
        // Emulated slots take ordinary descriptors.
        sys::set_limit(Resource::Nofile, Some(256));
        assert_eq!(free_slots(&ctx), slots as usize);
        sys::set_limit(Resource::Nofile, Some(64));
    }
}
