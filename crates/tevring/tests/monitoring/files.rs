//! Where records are, who can read them, and what is left of them.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown, symlink};
use std::panic::resume_unwind;
use std::thread;

use rustix::process::{self, DumpableBehavior, Resource, Rlimit, Signal, Uid, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_thread_res_uid};
use tevring::Context;
use tevring::monitor::Snapshot;
use tevring_testkit::{Setup, in_child, seccomp, usage};

use crate::support::{
    NOBODY, all_records, files_in, need_root, own_folder, run_handler, set_variable, snapshot,
    stats_folder,
};

tests! {
    on_every_setup: [a_forked_child_has_a_record_of_its_own],
    once: [
        nothing_is_published_unless_asked_for,
        a_record_is_private_and_costs_no_descriptor,
        a_record_goes_with_its_thread_unless_that_panicked,
        left_over_records_are_bounded_and_a_crash_is_kept_longest,
        a_process_that_acts_as_a_user_keeps_its_record_from_them,
        publishing_leaves_the_threads_credentials_as_they_were,
        a_folder_that_came_out_as_another_users_is_not_left,
        a_strict_umask_does_not_shut_the_owner_out,
        records_from_before_a_reboot_go_first,
        a_privileged_program_does_not_let_its_caller_choose_the_folder,
        nothing_that_another_user_planted_is_used,
        a_missing_or_full_folder_only_turns_the_figures_off,
        a_damaged_record_gives_an_error_or_sound_figures,
    ],
}

fn publish() {
    run_handler(&Context::builder().stats(true).build().unwrap(), |_| {});
}

fn a_forked_child_has_a_record_of_its_own(setup: &Setup) {
    let (_folder, ctx) =
        (stats_folder(), setup.builder().allow_nesting(true).stats(true).build().unwrap());
    run_handler(&ctx, |ctx| {
        in_child(|| {
            ctx.clear();
            (0..3).for_each(|_| run_handler(ctx, |_| {}));
            assert_eq!((snapshot().events.len(), snapshot().running.len()), (3, 0));
        });
    });
    assert!(snapshot().is_alive && snapshot().events.len() == 1);
}

fn nothing_is_published_unless_asked_for() {
    let folder = stats_folder();
    run_handler(&Context::new().unwrap(), |_| {});
    set_variable("TEVRING_STATS", " ON ");
    let only_stalls = Context::builder().stall(std::time::Duration::MAX).stats(false);
    run_handler(&only_stalls.build().unwrap(), |_| {});
    let ctx = Context::new().unwrap();
    assert!(files_in(folder.path()).is_empty());
    run_handler(&ctx, |_| {});
    assert_eq!(snapshot().events.len(), 1);
}

fn a_record_is_private_and_costs_no_descriptor() {
    let (folder, before) = (stats_folder(), usage::descriptors());
    process::umask(rustix::fs::Mode::empty());
    publish();
    let modes =
        [own_folder(&folder), all_records().remove(0).path].map(|it| it.metadata().unwrap().mode());
    assert_eq!((modes.map(|mode| mode & 0o777), usage::descriptors()), ([0o700, 0o600], before));
}

fn a_record_goes_with_its_thread_unless_that_panicked() {
    let _folder = stats_folder();
    thread::spawn(publish).join().unwrap();
    assert!(all_records().is_empty());
    let ctx = || Context::builder().stats(true).build().unwrap();
    thread::spawn(move || run_handler(&ctx(), |_| resume_unwind(Box::new(())))).join().unwrap_err();
    assert!(!snapshot().is_alive && snapshot().events[0].has_panicked);
}

fn left_over_records_are_bounded_and_a_crash_is_kept_longest() {
    let folder = stats_folder();
    publish();
    let ctx = Context::builder().stats(true).build().unwrap();
    in_child(|| run_handler(&ctx, |_| tevring_testkit::exit_child()));
    (0..75).for_each(|_| in_child(publish));
    assert_eq!(files_in(&own_folder(&folder)).len(), 1 + 64);
    let all: Vec<_> = all_records().into_iter().map(|found| found.snapshot.unwrap()).collect();
    assert!(all.iter().any(|it| it.is_alive) && all.iter().any(|it| !it.running.is_empty()));
}

/// As smbd does, it keeps root as its saved user.
fn a_process_that_acts_as_a_user_keeps_its_record_from_them() {
    need_root();
    let (folder, nobody) = (stats_folder(), Uid::from_raw(NOBODY));
    set_thread_res_uid(nobody, nobody, Uid::ROOT).unwrap();
    publish();
    assert!(all_records().is_empty() && fs::read_dir(folder.path().join("tevring-0")).is_err());
    assert_eq!(File::create(folder.path().join("own")).unwrap().metadata().unwrap().uid(), NOBODY);
    set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT).unwrap();
    assert_eq!((all_records()[0].owner, snapshot().events.len()), (0, 1));
}

fn publishing_leaves_the_threads_credentials_as_they_were() {
    need_root();
    let (folder, nobody) = (stats_folder(), Uid::from_raw(NOBODY));
    in_child(|| {
        set_thread_res_uid(nobody, nobody, Uid::ROOT).unwrap();
        let mut held = capabilities(None).unwrap();
        held.effective = held.permitted & CapabilitySet::CHOWN;
        set_capabilities(None, held).unwrap();
        process::set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
        process::set_parent_process_death_signal(Some(Signal::TERM)).unwrap();
        publish();
        assert_eq!(capabilities(None), Ok(held));
        assert_eq!(process::dumpable_behavior(), Ok(DumpableBehavior::Dumpable));
        assert_eq!(process::parent_process_death_signal(), Ok(Some(Signal::TERM)));
    });
    assert_eq!(files_in(&own_folder(&folder)).len(), 1);
}

fn a_folder_that_came_out_as_another_users_is_not_left() {
    need_root();
    let (_folder, nobody) = (stats_folder(), Uid::from_raw(NOBODY));
    in_child(|| {
        seccomp::refuse(&[libc::SYS_setfsuid], libc::EPERM);
        set_thread_res_uid(nobody, nobody, Uid::ROOT).unwrap();
        publish();
    });
    publish();
    assert_eq!(snapshot().events.len(), 1);
}

fn a_strict_umask_does_not_shut_the_owner_out() {
    let (_folder, nobody) = (stats_folder(), Uid::from_raw(NOBODY));
    in_child(|| {
        // No mode would stop root.
        if process::geteuid().is_root() {
            set_thread_res_uid(nobody, nobody, nobody).unwrap();
        }
        process::umask(0o177.into());
        publish();
        assert_eq!(snapshot().events.len(), 1);
    });
}

fn records_from_before_a_reboot_go_first() {
    /// Where the header says when the thread was last active.
    const LAST_ACTIVE: u64 = 15 * 8;
    let folder = stats_folder();
    (0..64).for_each(|_| in_child(publish));
    let far_ahead = u64::MAX / 4;
    for path in files_in(&own_folder(&folder)) {
        let file = File::options().write(true).open(path).unwrap();
        file.write_all_at(&far_ahead.to_ne_bytes(), LAST_ACTIVE).unwrap();
    }
    (0..5).for_each(|_| in_child(publish));
    let is_recent = |it: &Snapshot| it.last_active != far_ahead;
    assert_eq!(all_records().into_iter().flat_map(|it| it.snapshot).filter(is_recent).count(), 5);
}

/// The kernel treats a program that starts with two different users as it does a set-uid one.
fn a_privileged_program_does_not_let_its_caller_choose_the_folder() {
    need_root();
    if !process::getuid().is_root() {
        assert!(std::env::var_os("TEVRING_STATS_DIR").is_some());
        assert_eq!(tevring::monitor::stats_folder(), std::path::Path::new("/dev/shm"));
        return;
    }
    let folder = stats_folder();
    assert_eq!(tevring::monitor::stats_folder(), folder.path());
    in_child(|| {
        set_thread_res_uid(Uid::from_raw(NOBODY), Uid::ROOT, Uid::ROOT).unwrap();
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("a_privileged_program").output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && said.contains(" 1 passed"), "{output:?}");
    });
}

fn nothing_that_another_user_planted_is_used() {
    need_root();
    let (folder, target) = (stats_folder(), tempfile::tempdir().unwrap());
    let (own, private) = (own_folder(&folder), Permissions::from_mode(0o700));
    fs::set_permissions(&target, private.clone()).unwrap();
    let assert_unused = || {
        in_child(publish);
        assert!(files_in(&own).is_empty());
        assert!(all_records()[0].snapshot.is_err());
    };
    symlink(target.path(), &own).unwrap();
    assert_unused();
    fs::remove_file(&own).unwrap();
    fs::create_dir(&own).unwrap();
    fs::set_permissions(&own, Permissions::from_mode(0o777)).unwrap();
    assert_unused();
    fs::set_permissions(&own, private).unwrap();
    chown(&own, Some(NOBODY), None).unwrap();
    assert_unused();

    // Root reads that user's folder, where a link leads to root's own record.
    let theirs = folder.path().join(format!("tevring-{NOBODY}"));
    fs::rename(&own, &theirs).unwrap();
    publish();
    symlink(&files_in(&own)[0], theirs.join("1.1.1")).unwrap();
    fs::hard_link(&files_in(&own)[0], theirs.join("2.2.2")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, theirs.join("3.3.3"), 0o600.into()).unwrap();
    let planted: Vec<_> = all_records().into_iter().filter(|found| found.owner == NOBODY).collect();
    assert!(planted.len() == 3 && planted.iter().all(|found| found.snapshot.is_err()));
}

fn a_missing_or_full_folder_only_turns_the_figures_off() {
    let folder = stats_folder();
    let obstacles: [&dyn Fn(); 3] = [
        &|| set_variable("TEVRING_STATS_DIR", folder.path().join("missing")),
        &|| seccomp::refuse(&[libc::SYS_fallocate], libc::ENOSPC),
        &|| setrlimit(Resource::Fsize, Rlimit { current: Some(4096), maximum: None }).unwrap(),
    ];
    for obstacle in obstacles {
        in_child(|| {
            obstacle();
            publish();
            publish();
        });
        assert!(all_records().is_empty());
    }
}

fn a_damaged_record_gives_an_error_or_sound_figures() {
    let (folder, ctx) = (stats_folder(), Context::builder().stats(true).build().unwrap());
    (0..1500).for_each(|_| run_handler(&ctx, |_| {}));
    let whole = fs::read(all_records().remove(0).path).unwrap();
    let read = |bytes: &[u8]| {
        fs::write(folder.path().join("copy"), bytes).unwrap();
        Snapshot::read(&File::open(folder.path().join("copy")).unwrap())
            .map_err(|error| error.to_string())
    };
    assert_eq!(read(&whole).unwrap().events.len(), 1023);
    for len in [0, 15, 16, whole.len() - 1] {
        assert!(read(&whole[..len]).unwrap_err().contains("truncated"));
    }
    let with_word = |index: usize, word: u64| {
        let mut bytes = whole.clone();
        bytes[8 * index..][..8].copy_from_slice(&word.to_ne_bytes());
        read(&bytes)
    };
    assert!(with_word(0, 1).unwrap_err().contains("damaged"));
    assert!(with_word(1, 2).unwrap_err().contains("format version 2"));
    let mut random = fastrand::Rng::with_seed(14);
    let indices: Vec<_> = (2..100).chain((0..300).map(|_| random.usize(100..5300))).collect();
    for index in indices {
        match with_word(index, random.u64(..) >> (random.u32(..3) * 28)) {
            Ok(it) => assert!(it.events.iter().all(|event| event.handler < it.handlers.len())),
            Err(message) => assert!(message.contains("damaged"), "{message}"),
        }
    }
}
