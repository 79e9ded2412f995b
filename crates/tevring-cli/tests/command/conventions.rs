//! What every subcommand does alike.

use std::fs::File;
use std::io;

use crate::support::{exits_with, quick_bench, says, tevring, text};

fn every_help() -> impl Iterator<Item = String> {
    let benchmarks =
        ["", "pipe", "accept", "files", "randread", "xattr"].map(|name| format!("bench {name}"));
    let others = ["", "probe", "echo", "run", "top", "trace", "generate"].map(String::from);
    others.into_iter().chain(benchmarks).map(|name| text(tevring(&name).arg("--help")))
}

pub fn help_has_examples() {
    for help in every_help() {
        assert!(help.contains("Examples:\n  tevring ") && help.contains("--json"), "{help}");
    }
}

pub fn the_man_page_and_completions_have_every_option() {
    let helps: String = every_help().collect();
    let lines = helps.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
    let options: Vec<_> =
        lines.filter_map(|line| line.split_once("--")?.1.split(' ').next()).collect();
    assert!(options.contains(&"round-length"), "{options:?}");
    for (document, mark) in [("man", "--"), ("bash", "--"), ("zsh", "--"), ("fish", "-l ")] {
        let generated = text(tevring("generate").arg(document)).replace("\\-", "-");
        for option in &options {
            assert!(generated.contains(&format!("{mark}{option}")), "{document} lacks {option}");
        }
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
        ("generate csh", "man, bash, zsh, fish"),
        ("generate man --json", "does not take --json"),
        ("run", "<PROGRAM>"),
        ("run --backend kqueue -- true", "auto, io_uring, epoll, poll, standard, poll_mt"),
        ("run --readiness stale -- true", "fresh, batched"),
        ("run --stall soon -- true", "as in 100ms, 0.1s or 100"),
        ("top smbd", "[PID]"),
        ("top 0", "[PID]"),
        ("top --sort size", "calls, total, median, p99, longest, name"),
        ("top --interval 0", "between 10ms and 60min"),
        ("top --prometheus --json", "does not go with --json"),
        ("--json top --prometheus", "does not go with --json"),
        ("trace", "<PID>"),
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
        tevring("generate bash"),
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
