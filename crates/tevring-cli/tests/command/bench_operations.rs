//! The benchmarks of completion operations.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{self, Command};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{CWD, Mode, XattrFlags, fsetxattr, mkfifoat};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use serde_json::Value;
use tevring::Feature;
use tevring_testkit::skip;

use crate::support::{
    exits_with, items, json, named, quick, refuse_io_uring, says, skip_without, tevring, text,
};

/// Rows that depend on the device or the file system.
const NEED_A_DEVICE: [&str; 4] = ["direct-pread", "direct-ring", "direct-pool", "polled-ring"];

/// A folder of the test's own, with a file `data` of 64 blocks and a bit.
struct Folder(PathBuf);

impl Folder {
    fn new() -> Self {
        let name = format!("bench-{}", process::id());
        let folder = Self(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name));
        fs::create_dir_all(&folder.0).unwrap();
        fs::write(folder.0.join("data"), Self::data()).unwrap();
        folder
    }

    fn with_attributes() -> Self {
        let folder = Self::new();
        let file = File::open(folder.0.join("data")).unwrap();
        if let Err(error) = fsetxattr(file, "user.test", b"", XattrFlags::empty()) {
            drop(folder);
            skip(format_args!("no user attributes in the build folder: {error}"));
        }
        folder
    }

    fn data() -> Vec<u8> {
        (0..64 * 4096 + 100).map(|index| (index % 251) as u8).collect()
    }

    /// A tiny run of `benchmark`, in this folder.
    fn bench(&self, benchmark: &str, arguments: &str) -> Command {
        let mut command = quick(benchmark, arguments);
        command.current_dir(&self.0).env("TMPDIR", &self.0);
        command
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}

/// Each benchmark, with its rows that need the ring and a feature that each needs.
const RING_ROWS: [(&str, &[(&str, Feature)]); 5] = [
    (
        "accept",
        &[
            ("single-shot", Feature::IoUring),
            ("multishot", Feature::MultishotAccept),
            ("multishot-direct", Feature::DirectDescriptors),
        ],
    ),
    ("files", &[("shared-table", Feature::IoUring), ("registered", Feature::RegisteredFiles)]),
    ("randread data --rows cached", &[("cached-ring", Feature::IoUring)]),
    ("xattr", &[("ring", Feature::XattrOps)]),
    ("pipe --rows io_uring-operations", &[("io_uring-operations", Feature::RegisteredFiles)]),
];

fn rows(report: &Value) -> impl Iterator<Item = &Value> {
    items(&report["workloads"]).iter().flat_map(|workload| items(&workload["rows"]))
}

fn skip_without_a_full_machine() {
    let rows = RING_ROWS.iter().flat_map(|(_, rows)| *rows);
    rows.for_each(|&(_, feature)| skip_without(feature));
    if sched_getaffinity(None).unwrap().count() < 2 {
        skip("this process may use only one CPU");
    }
    if setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(4096) }).is_err() {
        skip("the hard descriptor limit is below 4096");
    }
}

#[track_caller]
fn assert_unavailable(row: &Value, reason: &str) {
    assert_eq!(row["status"], "unavailable", "{row}");
    assert!(row["reason"].as_str().unwrap().contains(reason), "{row}");
}

/// The soft descriptor limit is too low for most of them, so they must raise it.
pub fn every_row_runs_on_a_full_kernel() {
    skip_without_a_full_machine();
    let folder = Folder::with_attributes();
    for (benchmark, ring_rows) in RING_ROWS {
        let report = json(folder.bench(benchmark, "").env("TEVRING_BACKEND", "poll"));
        for row in rows(&report) {
            assert_eq!(row["status"], "measured", "{benchmark}: {row}");
            assert_eq!(items(&row["rate_by_round"]).len(), 3);
            let on_ring = ring_rows.iter().any(|(name, _)| row["name"] == *name);
            assert_eq!(row["context"]["waits_in"] == "io_uring", on_ring, "{row}");
        }
    }
}

pub fn a_refused_ring_is_rows_that_say_why() {
    skip_without_a_full_machine();
    let folder = Folder::with_attributes();
    refuse_io_uring();
    for (benchmark, ring_rows) in RING_ROWS {
        for row in rows(&json(&mut folder.bench(benchmark, ""))) {
            if ring_rows.iter().any(|(name, _)| row["name"] == *name) {
                assert_unavailable(row, "io_uring");
            } else {
                assert_eq!(row["status"], "measured", "{benchmark}: {row}");
            }
        }
    }
}

pub fn a_missing_feature_is_a_row_that_says_why() {
    skip_without_a_full_machine();
    let folder = Folder::with_attributes();
    for (benchmark, ring_rows) in RING_ROWS {
        for (name, feature) in ring_rows {
            let report = json(folder.bench(benchmark, "").env("TEVRING_DISABLE", feature.name()));
            assert_unavailable(named(&report["workloads"][0]["rows"], name), feature.name());
        }
    }
}

pub fn accept_serves_10000_clients_unless_told_otherwise() {
    let arguments = "bench accept --workloads burst --rows epoll --round-length 2ms";
    let report = json(tevring(arguments).env("TEVRING_DISABLE", "io_uring"));
    let row = named(&report["workloads"][0]["rows"], "epoll");
    assert!(row["count"].as_u64().unwrap() >= 10_000, "{}", row["count"]);
}

pub fn one_cpu_is_reported() {
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).unwrap();
    let printed = text(&mut quick("accept", "--rows epoll"));
    assert!(says(&printed, "no other CPU for the second thread"), "{printed}");
    let printed = text(&mut quick("files", ""));
    assert!(says(&printed, "two-threads: cannot run: it needs two CPUs"), "{printed}");
}

pub fn a_low_hard_descriptor_limit_is_explained() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(40), maximum: Some(40) }).unwrap();
    for benchmark in ["accept", "files"] {
        let (_, stderr) = exits_with(1, &mut quick(benchmark, ""));
        assert!(says(&stderr, "the hard limit is 40"), "{stderr}");
    }
}

pub fn randread_leaves_its_file_alone() {
    let folder = Folder::new();
    let path = folder.0.join("data");
    // CLOSE_WRITE comes for any file that was opened for writing, even if nothing was written.
    let changes = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    let any_change = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
    inotify::add_watch(&changes, &path, any_change).unwrap();

    for depth in [1, 300] {
        let report = json(&mut folder.bench("randread data", &format!("--depth {depth}")));
        assert_eq!(report["clock"], "elapsed");
        assert_eq!(report["parameters"]["depth"], depth);
        assert_eq!(report["parameters"]["blocks"], 64);
        let rows = &report["workloads"][0]["rows"];
        assert_eq!(named(rows, "cached-pool")["status"], "measured");
        for row in NEED_A_DEVICE.map(|name| named(rows, name)) {
            assert!(row["status"] == "measured" || row["reason"].is_string(), "{row}");
        }
    }
    assert_eq!(rustix::io::read(&changes, &mut [0; 256]), Err(Errno::AGAIN));
    assert!(fs::read(&path).unwrap() == Folder::data());
}

pub fn randread_explains_a_file_it_cannot_use() {
    let folder = Folder::new();
    fs::write(folder.0.join("small"), [0; 4095]).unwrap();
    mkfifoat(CWD, folder.0.join("fifo"), Mode::RUSR | Mode::WUSR).unwrap();
    for (file, cause) in [
        ("missing", "No such file"),
        ("small", "it is smaller than one block"),
        ("fifo", "it is not a regular file"),
        (".", "it is not a regular file"),
    ] {
        let (stdout, stderr) = exits_with(1, &mut folder.bench("randread", file));
        assert_eq!(stdout, "");
        assert!(says(&stderr, &format!("cannot read {file}: {cause}")), "{stderr}");
    }
    assert!(!folder.0.join("missing").exists());
}

pub fn xattr_reports_hold_up_and_leaves_no_file() {
    let folder = Folder::with_attributes();
    let report = json(&mut folder.bench("xattr", "--rows pool --directory ."));
    assert_eq!(rows(&report).count(), 4);
    for row in rows(&report) {
        assert!(row["hold_up_seconds"]["median"].as_f64().unwrap() > 0.0, "{row}");
    }
    assert!(says(&text(&mut folder.bench("xattr", "")), "calls/s spread hold-up ratio"));
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
}

pub fn xattr_explains_a_directory_it_cannot_use() {
    let (stdout, stderr) = exits_with(1, &mut Folder::new().bench("xattr", "--directory missing"));
    assert!(says(&stdout, "give a --directory"), "{stdout}");
    assert!(says(&stderr, "in missing: No such file"), "{stderr}");
}
