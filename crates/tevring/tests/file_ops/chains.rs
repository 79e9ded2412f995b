//! A chain runs its operations in order. A soft link stops at a failure, and a hard one goes on.

use std::fs;
use std::io::{Write as _, pipe};

use libc::{EBADF, ECANCELED, ENOENT, ETIMEDOUT, O_CREAT, O_RDONLY, O_RDWR};
use tevring::op::{Close, Fsync, ListXattr, Mkdir, Open, Operation, Rename, Statx, Unlink, Write};
use tevring_testkit::Setup;

use crate::drive::{bytes, code, errno, finish, short_read, start};
use crate::files::{Held, Scratch, free_slots};
use crate::support::ms;
use crate::support::passes::assert_quiet;

tests! {
    on_every_setup: [
        each_link_sees_what_the_last_one_did,
        a_soft_link_stops_at_a_failure,
        a_hard_link_goes_on_after_a_failure,
        a_link_waits_for_the_one_before,
        a_cancel_or_a_deadline_ends_the_whole_chain,
        a_withdrawn_chain_does_nothing,
        a_dropped_chain_closes_what_it_opened,
    ],
}

fn each_link_sees_what_the_last_one_did(setup: &Setup) {
    let ctx = setup.context();
    for held in Held::ALL {
        let dir = Scratch::new();
        let file = held.open(&ctx, &dir.file("draft", ""), O_RDWR);
        // The read is short, which would break a link of the kernel's. Listing has no ring form.
        let chain = Write::new(&file, "text")
            .then(Fsync::new(&file))
            .then(short_read(&file).at(0))
            .then(Close::new(&file))
            .then(Mkdir::new(dir.path("new"), 0o700).then(ListXattr::path(dir.path("new"))))
            .then(Rename::new(dir.path("draft"), dir.path("new/final")))
            .then(Statx::path(dir.path("new/final")));
        let ((((((written, synced), read), closed), (made, listed)), renamed), metadata) =
            finish(&ctx, chain);
        assert_eq!((code(written.0), bytes(read)), (Ok(4), Ok(b"text".to_vec())));
        assert_eq!([synced, closed, made, listed.map(drop), renamed].map(code), [Ok(()); 5]);
        assert_eq!(metadata.unwrap().len(), 4);
    }
}

fn a_soft_link_stops_at_a_failure(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let path = dir.file("file", "");
    let file = Held::Plain.open(&ctx, &path, O_RDWR);
    // The kernel does not break its own links when an unlink fails.
    let chain =
        Unlink::new(dir.path("missing")).then(Write::new(&file, "x")).then(Close::new(&file));
    let ((unlinked, (written, buffer)), closed) = finish(&ctx, chain);
    let errors = [errno(unlinked), errno(written), errno(closed)];
    assert_eq!((errors, buffer), ([ENOENT, ECANCELED, ECANCELED].map(Some), "x"));
    assert!(fs::read(path).unwrap().is_empty() && !file.is_closed());
}

fn a_hard_link_goes_on_after_a_failure(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for held in Held::ALL {
        let file = held.open(&ctx, &dir.file("file", ""), O_RDONLY);
        let chain = Write::new(&file, "x").then(Fsync::new(&file)).then_always(Close::new(&file));
        let (((written, _), synced), closed) = finish(&ctx, chain);
        let errors = [errno(written), errno(synced), errno(closed)];
        assert_eq!(errors, [Some(EBADF), Some(ECANCELED), None]);
        assert!(file.is_closed());
    }
}

fn a_link_waits_for_the_one_before(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let (reader, mut writer) = pipe().unwrap();
    let chain = short_read(&ctx.descriptor(reader)).then(Mkdir::new(dir.path("new"), 0o700));
    let chain = start(&ctx, chain);
    assert_quiet(&ctx);
    assert!(!dir.path("new").exists());
    writer.write_all(b"x").unwrap();
    chain.wait(&ctx).1.unwrap();
    assert!(dir.path("new").exists());
}

fn a_cancel_or_a_deadline_ends_the_whole_chain(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let (reader, _writer) = pipe().unwrap();
    let reader = ctx.descriptor(reader);
    for reason in [ECANCELED, ETIMEDOUT] {
        let chain = start(&ctx, short_read(&reader).then(Mkdir::new(dir.path("new"), 0o700)));
        ctx.step().unwrap();
        match reason {
            ECANCELED => chain.pending.cancel(),
            _ => chain.pending.set_deadline(ms(1)),
        }
        let (read, made) = chain.wait(&ctx);
        assert_eq!((bytes(read), code(made)), (Err(reason), Err(ECANCELED)));
        assert!(!dir.path("new").exists());
    }
}

fn a_withdrawn_chain_does_nothing(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for go_ahead in [false, true] {
        let chain = Mkdir::new(dir.path("a"), 0o700).then(Mkdir::new(dir.path("b"), 0o700));
        let mut chain = start(&ctx, chain);
        chain.pending = chain.pending.before_submit(move || go_ahead);
        let expected = (!go_ahead).then_some(ECANCELED);
        assert_eq!(<[_; 2]>::from(chain.wait(&ctx)).map(errno), [expected; 2]);
        assert_eq!(["a", "b"].map(|name| dir.path(name).exists()), [go_ahead; 2]);
    }
}

fn a_dropped_chain_closes_what_it_opened(setup: &Setup) {
    let (ctx, dir) = (setup.builder().file_table(1, 0).build().unwrap(), Scratch::new());
    let (reader, _writer) = pipe().unwrap();
    let open = Open::new(dir.path("file"), O_CREAT).direct();
    let chain = start(&ctx, open.then(short_read(&ctx.descriptor(reader))));
    while !dir.path("file").exists() {
        ctx.run_once_timeout(ms(1)).unwrap();
    }
    assert_quiet(&ctx);
    drop(chain);
    assert_eq!(free_slots(&ctx), 1);
}
