//! What the topics share.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tevring::Context;
use tevring::monitor::{Found, Handler, Snapshot, records};
use tevring_testkit::{SetupTest, SingleTest, skip};

pub type Tests = (Vec<SetupTest>, Vec<SingleTest>);

macro_rules! tests {
    (on_every_setup: [$($test:path),* $(,)?], once: [$($single:ident),* $(,)?],) => {
        pub fn tests() -> $crate::support::Tests {
            (tevring_testkit::on_every_setup![$($test),*], tevring_testkit::once![$($single),*])
        }
    };
}

pub const HOUR: Duration = Duration::from_secs(3600);
pub const NOBODY: u32 = 65_534;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn nanos(span: Duration) -> u64 {
    span.as_nanos() as u64
}

#[allow(unsafe_code)]
pub fn set_variable(name: &str, value: impl AsRef<std::ffi::OsStr>) {
    // SAFETY: each trial is a process, and has one thread by now.
    unsafe { std::env::set_var(name, value) };
}

/// A folder like `/dev/shm`, for this trial's records.
pub fn stats_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o1777)).unwrap();
    set_variable("TEVRING_STATS_DIR", folder.path());
    folder
}

pub fn own_folder(parent: &TempDir) -> PathBuf {
    parent.path().join(format!("tevring-{}", rustix::process::getuid().as_raw()))
}

pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

pub fn all_records() -> Vec<Found> {
    let mut all = Vec::new();
    records(|_| true, |found| all.push(found)).unwrap();
    all
}

pub fn snapshot_of(process: u32) -> Snapshot {
    let mut all = all_records().into_iter().filter(|found| found.process == Some(process));
    let snapshot = all.next().expect("it should have a record").snapshot.unwrap();
    assert!(all.next().is_none(), "it should have only one");
    snapshot
}

pub fn snapshot() -> Snapshot {
    snapshot_of(std::process::id())
}

/// The handler that was set up on a line of the caller's file.
#[track_caller]
pub fn handler_at(snapshot: &Snapshot, line: u32) -> &Handler {
    let location = format!("{}:{line}", std::panic::Location::caller().file());
    let found = snapshot.handlers.iter().find(|handler| handler.names.location == location);
    found.unwrap_or_else(|| panic!("nothing is at {location}: {:#?}", snapshot.handlers))
}

#[track_caller]
pub fn run_handler(ctx: &Context, handler: impl FnOnce(&Context) + 'static) {
    let immediate = ctx.immediate(handler);
    ctx.run_once().unwrap();
    drop(immediate);
}

pub fn need_root() {
    if !rustix::process::geteuid().is_root() {
        skip("it needs root");
    }
}

/// The lines that `work` writes to standard error.
pub fn lines_of(work: impl FnOnce()) -> Vec<String> {
    let (mut file, mut text): (File, _) = (tempfile::tempfile().unwrap(), String::new());
    with_stderr(&file, work);
    file.rewind().unwrap();
    file.read_to_string(&mut text).unwrap();
    text.lines().map(String::from).collect()
}

pub fn with_stderr(other: impl std::os::fd::AsFd, work: impl FnOnce()) {
    let usual = rustix::io::dup(std::io::stderr()).unwrap();
    rustix::stdio::dup2_stderr(other).unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    rustix::stdio::dup2_stderr(usual).unwrap();
    outcome.unwrap();
}
