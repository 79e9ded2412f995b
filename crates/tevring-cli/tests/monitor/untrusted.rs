//! Records that are hostile, damaged or somebody else's.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, Uid, getrlimit, setrlimit};
use serde_json::Value;
use tevring_testkit::skip;

use crate::command::{assert_fields, exits_with, items, json, names, tevring, text};
use crate::once::{pids, top};
use crate::prometheus;
use crate::publishers::{
    DEPTH, Folder, Handlers, PROCESS, PROGRAM, Publisher, THREAD_NAME, VERSION, patch, plant,
    publishing, reassign, run_handler,
};
use crate::trace::Trace;

const NOBODY: u32 = 65_534;
const HOSTILE: &str = "a\x1b[2J\n\"}\\\u{9b}\u{202e}\x7fz";
pub const ESCAPED: &str = r#"a\u{1b}[2J\n"}\\u{9b}\u{202e}\u{7f}z"#;

/// Every text in its record is hostile, and two handlers' names differ only in bytes that are no UTF-8.
pub fn hostile(folder: &Folder) -> Publisher {
    let child = Publisher::start(|ready| {
        let handlers = Handlers::new();
        [b"\xfe", b"\xff"].into_iter().for_each(|name| drop(handlers.enter(name, b"a.c:1")));
        let _call = handlers.enter(HOSTILE.as_bytes(), HOSTILE.as_bytes());
        ready.hang();
    });
    for at in [THREAD_NAME, PROGRAM] {
        patch(&folder.record_of(child.pid), at, &[HOSTILE.as_bytes(), b"\0"].concat()[..16]);
    }
    patch(&folder.record_of(child.pid), PROGRAM + 16, b"\0");
    child
}

#[track_caller]
fn assert_plain(text: &str) {
    let is_plain = |letter| matches!(letter, ' '..='~' | '\n' | '\u{fffd}');
    assert!(text.chars().all(is_plain) && !text.contains("\n\"}"), "{text:?}");
}

pub fn names_stay_text() {
    let folder = Folder::new();
    let child = hostile(&folder);
    let report = json(&mut top("--sort name"));
    assert_eq!(names(&report["handlers"]), [ESCAPED, "\u{fffd}"]);
    assert_eq!(
        [&report["handlers"][0]["location"], &report["processes"][0]["program"]],
        [ESCAPED; 2]
    );
    let series = prometheus::parse(&text(&mut top("--prometheus")));
    let running = series.iter().find(|it| it.name.contains("running")).unwrap();
    assert_eq!(["handler", "location", "program"].map(|it| &running.labels[it]), [ESCAPED; 3]);
    assert_eq!(Trace::of(child.pid).names("B"), [ESCAPED]);

    // A path reaches the output through a warning, and through the advice.
    fs::write(folder.record_of(child.pid).with_file_name(format!("{}.1.1", child.pid)), "")
        .unwrap();
    let (link, pid) = (folder.0.path().join(HOSTILE), child.pid);
    std::os::unix::fs::symlink(".", &link).unwrap();
    let check = || {
        for mode in ["top", "top --json", "top --prometheus", "trace"] {
            let mut command = tevring(&format!("{mode} {pid}"));
            let output = command.env("TEVRING_STATS_DIR", &link).output().unwrap();
            let [stdout, stderr] =
                [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
            assert!(stderr.contains(ESCAPED), "{stderr}");
            assert_plain(&(stdout + &stderr));
        }
    };
    check();
    child.kill();
    check();
}

pub fn damaged_records_do_not_hide_good_ones() {
    let (folder, good) = (Folder::new(), Publisher::hung_in("good"));
    let word = |at, number: u64| move |path: &_| patch(path, at, &number.to_ne_bytes());
    let cut = |size| {
        move |path: &_| File::options().write(true).open(path).unwrap().set_len(size).unwrap()
    };
    type Damage<'a> = &'a dyn Fn(&std::path::Path);
    let damages: [(Damage<'_>, _); 6] = [
        (&cut(0), "truncated: it has 0 bytes"),
        (&cut(5000), "truncated: it has 5000 bytes"),
        (&word(0, 7), "damaged: it does not begin as one"),
        (&word(VERSION, 99), "format version 99"),
        (&word(DEPTH, 17), "damaged: the depth"),
        (&word(PROCESS, 1), "damaged: its name gives another process"),
    ];
    for (damage, complaint) in damages {
        let pid = Publisher::hung_in("bad").kill();
        let path = folder.record_of(pid);
        damage(&path);
        let (stdout, stderr) = exits_with(0, &mut top("--json"));
        let report: Value = serde_json::from_str(&stdout).unwrap();
        assert_eq!(pids(&report["processes"]), [good.pid]);
        assert_fields(&report["problems"][0], "path pid error");
        assert_eq!(report["problems"][0]["path"], path.to_str().unwrap());
        assert!(stderr.contains(complaint) && stderr.contains(path.to_str().unwrap()), "{stderr}");
        for command in ["top", "trace"] {
            let (stdout, stderr) = exits_with(1, &mut tevring(&format!("{command} {pid}")));
            assert!(stdout.is_empty() && stderr.contains(complaint), "{stderr}");
        }
        // Only those who ask for its process hear of it.
        text(&mut top(&good.pid.to_string()));

        let beside = path.with_file_name(format!("{}.1.1", good.pid));
        fs::rename(path, &beside).unwrap();
        let trace = Trace::of(good.pid);
        assert_eq!(trace.names("B"), ["good"]);
        trace.assert_says(complaint);
        fs::remove_file(beside).unwrap();
    }
}

/// The command is built with overflow checks, as the tests are.
pub fn no_number_causes_a_panic() {
    let folder = Folder::new();
    let child = Publisher::start(|ready| {
        let ctx = publishing();
        let _timer = ctx.after(std::time::Duration::ZERO, move |ctx| {
            run_handler(ctx, |_| {});
            run_handler(&publishing(), move |_| ready.hang());
        });
        ctx.run().unwrap();
    });
    let path = folder.record_of(child.pid);
    let bytes = fs::read(&path).unwrap();
    let used: Vec<_> =
        (0..bytes.len()).step_by(8).filter(|&at| bytes[at..at + 8] != [0; 8]).collect();
    for number in [0, 1, 2, u32::MAX.into(), i64::MAX as u64, u64::MAX] {
        // Each copy has this number in another place, and all of them are summed.
        let copy = |&at: &usize| {
            let mut bytes = bytes.clone();
            bytes[at..at + 8].copy_from_slice(&number.to_ne_bytes());
            plant(&path.with_file_name(format!("{}.1.{at}", child.pid)), &bytes)
        };
        let _copies: Vec<_> = used.iter().map(copy).collect();
        exits_with(0, &mut top(""));
        let report: Value = serde_json::from_str(&exits_with(0, &mut top("--json")).0).unwrap();
        assert!(items(&report["processes"][0]["threads"]).len() > used.len() / 2);
        assert!(report["total"]["busy_share"].is_f64() && items(&report["problems"]).len() <= 20);
        prometheus::parse(&exits_with(0, &mut top("--prometheus")).0);
        Trace::of(child.pid);
    }
}

pub fn thousands_of_records_take_little_memory() {
    const COPIES: usize = 2000;
    let most = getrlimit(Resource::Nofile).maximum;
    if most.is_some_and(|most| most < 2 * COPIES as u64) {
        skip("it needs more descriptors");
    }
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let folder = Folder::new();
    let child = Publisher::idle_after(&["often"; 1024]);
    let path = folder.record_of(child.pid);
    let bytes = fs::read(&path).unwrap();
    let copy = |number| plant(&path.with_file_name(format!("{}.1.{number}", child.pid)), &bytes);
    let _copies: Vec<_> = (1..COPIES).map(copy).collect();
    // Their events alone would take twice this.
    let room = Some(32 << 20);
    setrlimit(Resource::Data, Rlimit { current: room, maximum: room }).unwrap();
    assert_eq!(json(&mut top(""))["handlers"][0]["calls"], 1024 * COPIES);
}

fn need_root() {
    if !rustix::process::geteuid().is_root() {
        skip("it needs root");
    }
}

fn become_nobody() {
    rustix::thread::set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
    // A change of user clears this.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL)).unwrap();
}

pub fn another_users_claim_is_not_believed() {
    need_root();
    let folder = Folder::new();
    let (real, silent) = (Publisher::hung_in("real"), Publisher::start(|ready| ready.hang()));
    let theirs = folder.0.path().join(format!("tevring-{NOBODY}"));
    fs::create_dir(&theirs).unwrap();
    fs::set_permissions(&theirs, PermissionsExt::from_mode(0o700)).unwrap();
    chown(&theirs, Some(NOBODY), None).unwrap();
    let _claims = [real.pid, silent.pid].map(|pid| {
        let model = reassign(&folder.record_of(Publisher::hung_in("forged").kill()), pid);
        let path = theirs.join(model.file_name().unwrap());
        let file = plant(&path, &fs::read(&model).unwrap());
        chown(path, Some(NOBODY), None).unwrap();
        fs::remove_file(model).unwrap();
        file
    });

    let (table, stderr) = exits_with(0, &mut top(""));
    assert!(table.starts_with("1 process, 1 loop,") && !table.contains("forged"), "{table}");
    assert!(stderr.contains(&format!("user {NOBODY}'s, but process {} is user 0's", real.pid)));
    for command in ["top", "trace"] {
        let (stdout, stderr) = exits_with(1, &mut tevring(&format!("{command} {}", silent.pid)));
        assert!(stdout.is_empty() && stderr.contains(&format!("user {NOBODY}'s")), "{stderr}");
    }
    let asked_for = Trace::of(format!("{} --user {NOBODY}", real.pid));
    assert_eq!(asked_for.names("B"), ["forged"]);
    for trace in [Trace::of(real.pid), Trace::of(real.kill())] {
        assert_eq!(trace.names("B"), ["real"]);
        trace.assert_says(&format!("--user {NOBODY}"));
    }
    // With no process to compare it with, the only record is taken, and its owner is named.
    for trace in [asked_for, Trace::of(silent.kill())] {
        trace.assert_says(&format!("by a record of user {NOBODY}'s"));
    }
}

pub fn a_process_that_gave_root_up_keeps_its_record() {
    need_root();
    let _folder = Folder::new();
    // One publishes as root, and one as the user that it has become.
    for is_late in [true, false] {
        let child = Publisher::start(|ready| {
            let handlers = Handlers::new();
            let _early = is_late.then(|| handlers.enter(b"early", b"a.c:1"));
            become_nobody();
            let _call = handlers.enter(b"hung", b"a.c:2");
            ready.hang();
        });
        assert_eq!(json(&mut top(&child.pid.to_string()))["processes"][0]["user"], NOBODY);
        Trace::of(child.pid).assert_says("is alive: watch hung");
    }
}

pub fn another_users_process_is_explained() {
    need_root();
    let (folder, child) = (Folder::new(), Publisher::hung_in("secret"));
    // The build tree may be closed to others.
    let copy = folder.0.path().join("command");
    fs::copy(env!("CARGO_BIN_EXE_tevring"), &copy).unwrap();
    for subcommand in ["top", "trace"] {
        let mut command = Command::new(&copy);
        command.args([subcommand, &child.pid.to_string()]).uid(NOBODY);
        let (stdout, stderr) = exits_with(1, &mut command);
        assert!(
            stdout.is_empty() && stderr.contains("user 0's: only that user and root"),
            "{stderr}"
        );
    }
}
