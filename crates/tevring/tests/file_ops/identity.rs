//! A file operation runs as the user who asked for it, whoever runs the loop afterwards.
#![allow(unsafe_code)]

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use libc::{EACCES, ENODATA, O_CREAT, O_RDONLY, c_long};
use rustix::process::geteuid;
use tevring::op::{GetXattr, Mkdir, Open, Operation, RemoveXattr, Statx};
use tevring_testkit::{Setup, skip};

use crate::drive::{errno, start};
use crate::support::sys::NOBODY;
use crate::xattr::file_that_takes;

tests! {
    on_every_setup: [
        row_18_rights_follow_a_switch_of_one_thread,
        row_18_rights_follow_a_switch_of_the_process,
        row_18_owners_follow_a_switch_of_one_thread,
        row_18_owners_follow_a_switch_of_the_process,
        row_18_supplementary_groups_count,
    ],
}

const ROOT: u32 = 0;
const UNCHANGED: c_long = -1;

/// Takes `id` as the effective user and group.
type Switch = fn(id: u32);

/// As Samba does it, unknown to the C library.
fn switch_thread(id: u32) {
    for (call, id) in
        [(libc::SYS_setresuid, ROOT), (libc::SYS_setresgid, id), (libc::SYS_setresuid, id)]
    {
        // SAFETY: takes no pointers.
        assert_eq!(unsafe { libc::syscall(call, UNCHANGED, c_long::from(id), UNCHANGED) }, 0);
    }
}

/// The C library repeats each call in every thread, and aborts if their results differ.
fn switch_process(id: u32) {
    // SAFETY: these take no pointers.
    assert_eq!(unsafe { [libc::seteuid(ROOT), libc::setegid(id), libc::seteuid(id)] }, [0; 3]);
}

fn set_thread_groups(groups: &[libc::gid_t]) {
    // SAFETY: the pointer and length are a live slice's.
    assert_eq!(unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) }, 0);
}

fn require_root() {
    if !geteuid().is_root() {
        skip("only root can change its user");
    }
}

fn rights_follow(setup: &Setup, switch: Switch) {
    require_root();
    let (dir, _) = file_that_takes(1);
    fs::create_dir(dir.path("private")).unwrap();
    fs::set_permissions(dir.path("private"), Permissions::from_mode(0o700)).unwrap();
    let secret = dir.file("private/file", "");
    // Workers inherit from whoever starts them, so each user gets to go first.
    for users in [[NOBODY, ROOT], [ROOT, NOBODY]] {
        let ctx = setup.context();
        for (asker, runner) in [users.into(), (users[1], users[0]), users.into()] {
            switch(asker);
            let open = start(&ctx, Open::new(&secret, O_RDONLY));
            let get = start(&ctx, GetXattr::path(&secret, "user.none"));
            let on_the_pool = start(&ctx, RemoveXattr::path(&secret, "user.none"));
            let chain = start(&ctx, Statx::path("/").then(Open::new(&secret, O_CREAT).direct()));
            switch(runner);
            let errors = [
                errno(open.wait(&ctx)),
                errno(get.wait(&ctx)),
                errno(on_the_pool.wait(&ctx)),
                errno(chain.wait(&ctx).1),
            ];
            assert_eq!(geteuid().as_raw(), runner, "the loop keeps its own user");
            switch(ROOT);
            let as_root = [None, Some(ENODATA), Some(ENODATA), None];
            assert_eq!(errors, if asker == ROOT { as_root } else { [Some(EACCES); 4] });
        }
    }
}

/// Many users have operations queued or running while the loop goes on switching.
fn owners_follow(setup: &Setup, switch: Switch) {
    require_root();
    let (ctx, (dir, _)) = (setup.context(), file_that_takes(1));
    let user = |n: u32| [ROOT, NOBODY, 1000 + n][n as usize % 3];
    let paths = |n| [dir.path(&format!("{n}")), dir.path(&format!("{n}/file"))];
    let ask = |n| {
        switch(user(n));
        let [outer, inner] = paths(n);
        let chain = start(&ctx, Mkdir::new(outer, 0o700).then(Open::new(inner, O_CREAT)));
        if n % 4 == 3 {
            ctx.step().unwrap();
        }
        chain
    };
    let chains: Vec<_> = (0..24).map(ask).collect();
    switch(ROOT);
    for (n, chain) in (0..).zip(chains) {
        let (made, opened) = chain.wait(&ctx);
        assert_eq!([errno(made), errno(opened)], [None; 2], "chain {n}");
        let owners = paths(n).map(|path| fs::metadata(path).map(|m| (m.uid(), m.gid())).unwrap());
        assert_eq!(owners, [(user(n), user(n)); 2], "chain {n}");
    }
}

fn row_18_rights_follow_a_switch_of_one_thread(setup: &Setup) {
    rights_follow(setup, switch_thread);
}

fn row_18_rights_follow_a_switch_of_the_process(setup: &Setup) {
    rights_follow(setup, switch_process);
}

fn row_18_owners_follow_a_switch_of_one_thread(setup: &Setup) {
    owners_follow(setup, switch_thread);
}

fn row_18_owners_follow_a_switch_of_the_process(setup: &Setup) {
    owners_follow(setup, switch_process);
}

fn row_18_supplementary_groups_count(setup: &Setup) {
    const STAFF: u32 = 4242;
    require_root();
    let (ctx, (_dir, path)) = (setup.context(), file_that_takes(1));
    chown(&path, None, Some(STAFF)).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o660)).unwrap();
    let asked = [STAFF, STAFF + 1, STAFF].map(|group| {
        set_thread_groups(&[group]);
        switch_thread(NOBODY);
        let both = Open::new(&path, O_RDONLY).then_always(RemoveXattr::path(&path, "user.none"));
        let both = start(&ctx, both);
        switch_thread(ROOT);
        both
    });
    let errors =
        asked.map(|both| both.wait(&ctx)).map(|(open, remove)| [errno(open), errno(remove)]);
    assert_eq!(errors, [[None, Some(ENODATA)], [Some(EACCES); 2], [None, Some(ENODATA)]]);
}
