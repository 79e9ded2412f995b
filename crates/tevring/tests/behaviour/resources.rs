//! The descriptors that a context uses for itself, and running out of them.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::RawFd;
use std::thread;

use rustix::process::{Resource, geteuid};
use tevring::{Context, Error, Interest, Signal};
use tevring_testkit::{Setup, skip};

use crate::support::fds::{Fd, open_numbers, pair, readable_pair};
use crate::support::kind::{Borrowed, Kind, Owned};
use crate::support::passes::{arm, assert_quiet, assert_works};
use crate::support::{HOUR, sys};

tests! {
    on_both_kinds: [
        internal_descriptors_are_above_two_and_close_on_exec,
        contexts_leak_no_descriptors,
        a_finished_thread_leaves_no_descriptors,
        running_out_of_descriptors_is_a_clear_and_passing_error,
    ],
    on_every_setup: [a_context_survives_a_change_of_user],
}

/// Makes a context need every descriptor that it can, and returns the flags of all then open.
fn open_at_full_stretch<K: Kind>(setup: &Setup, fd: &Fd) -> BTreeMap<RawFd, i32> {
    let ctx = setup.context();
    let _spy = K::spy(&ctx, fd, Interest::READ);
    let _signal = ctx.signal(Signal::USR1, |_, _| {}).unwrap();
    let _remote = ctx.remote().unwrap();
    let _timer = ctx.at(ctx.wall_now() + HOUR, |_| {});
    ctx.fallback_reason();
    assert_quiet(&ctx);
    let embedding = ctx.embed().unwrap();
    embedding.prepare().unwrap();
    arm(&ctx);
    let flags = |number| (number, sys::descriptor_flags(number).unwrap());
    open_numbers().into_iter().map(flags).collect()
}

fn internal_descriptors_are_above_two_and_close_on_exec<K: Kind>(setup: &Setup) {
    let (near, _far) = pair();
    let report = rustix::io::dup(std::io::stderr()).unwrap();
    sys::close_all(0..3);
    let ours = open_numbers();
    let mut internal = open_at_full_stretch::<K>(setup, &near);
    internal.retain(|number, _| !ours.contains(number));
    rustix::stdio::dup2_stderr(&report).unwrap();
    assert!(!internal.is_empty());
    for (number, flags) in internal {
        assert!(number > 2 && flags == libc::FD_CLOEXEC, "descriptor {number} has flags {flags}");
    }
}

fn contexts_leak_no_descriptors<K: Kind>(setup: &Setup) {
    let (near, _far) = pair();
    // The first context may leave the thread something that later ones share.
    let peak = open_at_full_stretch::<K>(setup, &near).len();
    let rest = open_numbers().len();
    for _ in 0..5 {
        assert!(open_at_full_stretch::<K>(setup, &near).len() <= peak);
        assert_eq!(open_numbers().len(), rest);
    }
}

fn a_finished_thread_leaves_no_descriptors<K: Kind>(setup: &Setup) {
    let in_a_thread = || {
        let setup = setup.clone();
        thread::spawn(move || assert_works::<K>(&setup.context())).join().unwrap();
        open_numbers()
    };
    assert_eq!(in_a_thread(), in_a_thread());
}

/// Uses everything that needs a descriptor, and stops at the first error.
fn try_everything<K: Kind>(
    setup: &Setup,
    ctx: &mut Option<Context>,
    ready: &Fd,
) -> Result<(), Error> {
    let ctx = match ctx {
        Some(ctx) => ctx,
        None => ctx.insert(setup.builder().build()?),
    };
    let _watch = K::try_watch(ctx, ready, Interest::READ, |_, _| {})?;
    let _signal = ctx.signal(Signal::USR1, |_, _| {})?;
    let _remote = ctx.remote()?;
    ctx.run_once()?;
    ctx.embed()?.prepare()?;
    Ok(())
}

fn running_out_of_descriptors_is_a_clear_and_passing_error<K: Kind>(setup: &Setup) {
    let (near, _far) = readable_pair();
    let limit = sys::set_limit(Resource::Nofile, Some(64));
    let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    let (mut ctx, mut failures) = (None, 0);
    while let Err(error) = try_everything::<K>(setup, &mut ctx, &near) {
        assert_eq!(error.raw_os_error(), Some(libc::EMFILE), "{error}");
        assert!(error.to_string().contains("open files"), "{error}");
        assert_eq!(sys::disposition(Signal::USR1), libc::SIG_DFL);
        hoard.pop().expect("the error outlasted its cause");
        failures += 1;
    }
    assert_ne!(failures, 0);
    sys::set_limit(Resource::Nofile, limit);
    assert_works::<K>(&ctx.unwrap());
}

fn a_context_survives_a_change_of_user(setup: &Setup) {
    let ctx = setup.context();
    if !geteuid().is_root() || !sys::set_users(0, sys::NOBODY) {
        skip("needs root to change user");
    }
    assert_works::<Borrowed>(&ctx);
    assert!(sys::set_users(0, 0));
    assert_works::<Owned>(&ctx);
}
