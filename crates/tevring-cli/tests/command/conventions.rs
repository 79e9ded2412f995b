//! What every subcommand does alike.

use std::fs::File;
use std::io;

use crate::support::{exits_with, quick_bench, says, tevring, text};

pub fn help_has_examples() {
    let benchmarks =
        ["", "pipe", "accept", "files", "randread", "xattr"].map(|name| format!("bench {name}"));
    for subcommand in ["", "probe", "echo", "run"].map(String::from).iter().chain(&benchmarks) {
        let help = text(tevring(subcommand).arg("--help"));
        assert!(help.contains("Examples:\n  tevring ") && help.contains("--json"), "{help}");
    }
}

pub fn bad_arguments_exit_with_2() {
    for (arguments, complaint) in [
        ("", "Usage"),
        ("bench", "pipe"),
        ("prob", "probe"),
        ("bench pipe --rows kqueue", "unknown row 'kqueue'; the choices are: poll-fresh"),
        ("bench pipe --workloads all --json", "unknown workload 'all'; the choices are: one-pipe"),
        ("bench pipe --rounds 0", "--rounds"),
        ("bench pipe --round-length 10", "a number and a unit"),
        ("bench pipe --round-length 0ms", "between 100us and 10s"),
        ("bench randread", "<FILE>"),
        ("bench randread file --depth 0", "--depth"),
        ("bench accept --rows kqueue", "the choices are: single-shot"),
        ("echo", "--listen"),
        ("echo --listen 7000", "--listen"),
        ("echo --listen 127.0.0.1:0 --threads 0", "--threads"),
        ("echo --listen 127.0.0.1:0 --backend kqueue", "auto, io_uring, epoll, poll"),
        ("run", "<PROGRAM>"),
        ("run --backend kqueue -- true", "auto, io_uring, epoll, poll, standard, poll_mt"),
        ("run --readiness stale -- true", "fresh, batched"),
        ("run --backnd epoll -- true", "--backend"),
    ] {
        let (stdout, stderr) = exits_with(2, &mut tevring(arguments));
        assert_eq!(stdout, "");
        assert!(says(&stderr, complaint), "{arguments}: {stderr}");
    }
}

pub fn bad_variables_exit_with_2() {
    for (mut command, variable, choice) in [
        (tevring("probe"), "TEVRING_BACKEND", "epoll"),
        (tevring("probe"), "TEVRING_READINESS", "batched"),
        (tevring("probe --json"), "TEVRING_DISABLE", "defer_taskrun"),
        (tevring("echo --listen 127.0.0.1:0"), "TEVRING_BACKEND", "epoll"),
        (quick_bench(""), "TEVRING_DISABLE", "defer_taskrun"),
    ] {
        let (stdout, stderr) = exits_with(2, command.env(variable, "bogus"));
        assert_eq!(stdout, "");
        for expected in [variable, "bogus", choice] {
            assert!(stderr.contains(expected), "no {expected} in: {stderr}");
        }
    }
}

pub fn a_closed_pipe_ends_quietly() {
    for mut command in [
        tevring("probe"),
        tevring("probe --json"),
        tevring("bench pipe --help"),
        quick_bench(""),
        quick_bench("--workloads one-pipe --json"),
    ] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        assert_eq!(exits_with(0, command.stdout(writer)).1, "");
    }
}

pub fn a_full_disk_exits_with_1() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    let (_, stderr) = exits_with(1, tevring("probe").stdout(full));
    assert!(stderr.contains("cannot write to standard output"), "{stderr}");
}
