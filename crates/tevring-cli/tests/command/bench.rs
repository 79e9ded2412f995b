//! `tevring bench pipe`.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use serde_json::{Value, json};
use tevring::Feature;
use tevring_testkit::{seccomp, skip};

use crate::support::{
    assert_fields, exits_with, items, json, named, names, quick_bench, refuse_io_uring, says,
    skip_without, text,
};

const SUMMARY: &str = "median lower_quartile upper_quartile";

fn first_workload(command: &mut Command) -> Value {
    json(command)["workloads"][0].take()
}

fn skip_without_room_for_1000_pipes() {
    if getrlimit(Resource::Nofile).maximum.is_some_and(|hard| hard < 2048) {
        skip("the hard descriptor limit is below 2048");
    }
}

pub fn json_keeps_its_fields() {
    skip_without_room_for_1000_pipes();
    let report = json(&mut quick_bench(""));
    assert_fields(
        &report,
        "schema_version tevring_version benchmark unit clock baseline round_length_seconds \
         parameters host workloads",
    );
    assert_fields(
        &report["host"],
        "kernel cpu_model pinned_cpu second_cpu debug_build disabled_features",
    );
    assert_eq!(names(&report["workloads"]), ["one-pipe", "tokens-1", "tokens-100"]);
    for workload in items(&report["workloads"]) {
        assert_fields(workload, "name description rounds rows comparisons");
        assert_fields(&workload["comparisons"][0], "name description row against ratio");
        assert_fields(&workload["comparisons"][0]["ratio"], SUMMARY);
        assert_eq!(workload["rounds"], 3);
        assert_eq!(items(&workload["rows"]).len(), 16);
        for row in items(&workload["rows"]) {
            assert_fields(
                row,
                "name description status reason advice context rate ratio_to_baseline rate_by_round \
                 count hold_up_seconds",
            );
            if row["status"] == "measured" {
                assert_fields(&row["rate"], SUMMARY);
                assert_fields(&row["ratio_to_baseline"], SUMMARY);
                assert_eq!(items(&row["rate_by_round"]).len(), 3);
            }
        }
        let baseline = named(&workload["rows"], "epoll-fresh");
        assert_fields(&baseline["context"], "waits_in readiness ring_features");
        assert_eq!(baseline["ratio_to_baseline"]["median"], 1.0);
    }
}

pub fn ratios_are_paired_by_round() {
    let workload =
        first_workload(&mut quick_bench("--workloads one-pipe --rows auto-batched,epoll"));
    let rates = |name| items(&named(&workload["rows"], name)["rate_by_round"]);
    let check = |reported: &Value, against| {
        let pairs = rates("auto-batched").iter().zip(rates(against));
        let mut ratios: Vec<_> =
            pairs.map(|(a, b)| a.as_f64().unwrap() / b.as_f64().unwrap()).collect();
        ratios.sort_by(f64::total_cmp);
        assert!(
            (reported["median"].as_f64().unwrap() / ratios[1] - 1.0).abs() < 1e-9,
            "{workload}"
        );
    };
    assert_eq!(names(&workload["comparisons"]), ["auto-vs-epoll-batched"]);
    check(&workload["comparisons"][0]["ratio"], "epoll-batched");
    check(&named(&workload["rows"], "auto-batched")["ratio_to_baseline"], "epoll-fresh");
}

pub fn rows_run_what_they_claim_whatever_the_environment() {
    skip_without(Feature::DeferTaskrun);
    let environment = [("TEVRING_BACKEND", "poll"), ("TEVRING_READINESS", "batched")];
    let workload = first_workload(quick_bench("--workloads one-pipe").envs(environment));
    let context = |name: &str| &named(&workload["rows"], name)["context"];
    for (row, backend) in [
        ("poll", "poll"),
        ("epoll", "epoll"),
        ("auto", "epoll"),
        ("io_uring-owned", "io_uring"),
        ("io_uring-borrowed", "io_uring"),
    ] {
        for readiness in ["fresh", "batched"] {
            let context = context(&format!("{row}-{readiness}"));
            assert_eq!(context["waits_in"], backend, "{row}");
            assert_eq!(context["readiness"], readiness, "{row}");
        }
    }
    let ladder = ["coop_taskrun", "single_issuer", "defer_taskrun"];
    for (rung, name) in ["none"].iter().chain(&ladder).enumerate() {
        assert_eq!(context(&format!("flags-{name}"))["ring_features"], json!(ladder[..rung]));
    }
    assert_eq!(
        named(&workload["comparisons"], "defer_taskrun-vs-no-flags")["against"],
        "flags-none"
    );
}

pub fn a_missing_flag_is_a_row_that_says_why() {
    skip_without(Feature::CoopTaskrun);
    let mut command = quick_bench("--workloads one-pipe --rows flags");
    let workload = first_workload(command.env("TEVRING_DISABLE", "single_issuer"));
    assert_eq!(named(&workload["rows"], "flags-coop_taskrun")["status"], "measured");
    for name in ["flags-single_issuer", "flags-defer_taskrun"] {
        let row = named(&workload["rows"], name);
        assert_eq!(row["status"], "unavailable");
        assert!(row["reason"].as_str().unwrap().contains("single_issuer"), "{row}");
    }
    assert_eq!(workload["comparisons"], json!([]));
}

pub fn a_refused_ring_is_rows_that_say_why() {
    skip_without(Feature::IoUring);
    refuse_io_uring();
    let printed = text(&mut quick_bench("--workloads one-pipe"));
    let workload = first_workload(&mut quick_bench("--workloads one-pipe"));
    for name in names(&workload["rows"]) {
        let row = named(&workload["rows"], name);
        if name.starts_with("io_uring") || name.starts_with("flags") {
            assert_eq!(row["status"], "unavailable");
            assert_eq!(row["rate"], Value::Null);
            assert!(says(&printed, &format!("{name} cannot run:")), "{printed}");
            for field in ["reason", "advice"] {
                assert!(says(&printed, row[field].as_str().unwrap()), "{printed}");
            }
        } else {
            assert_eq!(row["status"], "measured", "{row}");
        }
    }
}

pub fn chosen_rows_make_no_call_for_the_others() {
    seccomp::kill_on(seccomp::IO_URING);
    let workload = first_workload(&mut quick_bench("--workloads one-pipe --rows poll,auto-fresh"));
    assert_eq!(
        names(&workload["rows"]),
        ["poll-fresh", "poll-batched", "epoll-fresh", "auto-fresh"]
    );
}

pub fn the_soft_descriptor_limit_is_raised() {
    skip_without_room_for_1000_pipes();
    setrlimit(Resource::Nofile, Rlimit { current: Some(256), maximum: Some(2048) }).unwrap();
    let workload = first_workload(&mut quick_bench("--workloads tokens-100 --rows epoll-fresh"));
    assert_eq!(workload["rows"][0]["status"], "measured");
}

pub fn a_low_hard_descriptor_limit_is_explained() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(256), maximum: Some(256) }).unwrap();
    let printed = text(&mut quick_bench("--rows epoll-fresh"));
    assert!(says(&printed, "the hard limit is 256") && says(&printed, "ulimit -Hn"), "{printed}");

    let (_, stderr) = exits_with(1, &mut quick_bench("--workloads tokens-1"));
    assert!(says(&stderr, "the hard limit is 256"), "{stderr}");
}

pub fn a_refusal_to_pin_is_reported() {
    seccomp::refuse(&[libc::SYS_sched_setaffinity], libc::EPERM);
    let report = json(&mut quick_bench("--workloads one-pipe --rows epoll-fresh"));
    assert_eq!(report["host"]["pinned_cpu"], Value::Null);
}

/// What `command` writes to a terminal of `columns`, which `attach` connects it to.
fn on_terminal(columns: u16, mut command: Command, attach: fn(&mut Command, File)) -> String {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let controller =
        openpt(flags).unwrap_or_else(|error| skip(format_args!("no terminals here: {error}")));
    unlockpt(&controller).unwrap();
    tcsetwinsize(&controller, Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
        .unwrap();
    attach(&mut command, ioctl_tiocgptpeer(&controller, flags).unwrap().into());
    let mut child = command.env("TERM", "xterm").env("LC_ALL", "C.UTF-8").spawn().unwrap();
    drop(command);

    let mut shown = Vec::new();
    let hang_up = File::from(controller).read_to_end(&mut shown).unwrap_err();
    assert_eq!(hang_up.raw_os_error(), Some(libc::EIO));
    assert!(child.wait().unwrap().success());
    String::from_utf8(shown).unwrap()
}

pub fn the_table_fits_the_terminal() {
    for columns in [64, 72, 100] {
        let shown =
            on_terminal(columns, quick_bench("--workloads one-pipe"), |command, terminal| {
                command.stdout(terminal);
            });
        let widest = shown.lines().map(|line| line.chars().count()).max().unwrap();
        assert!((columns - 4..=columns).contains(&(widest as u16)), "{shown}");
        assert_eq!(shown.contains('█'), columns >= 72, "{shown}");
    }
}

/// Every other test checks that standard error stays empty when it is not a terminal.
pub fn progress_shows_on_a_terminal() {
    let shown = on_terminal(80, quick_bench("--workloads one-pipe --json"), |command, terminal| {
        command.stderr(terminal);
    });
    assert!(shown.contains("measuring one-pipe ["), "{shown:?}");
}
