//! `tevring top --once`, as a table and as JSON.

use std::io;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tevring::{Backend, Interest, op};
use tevring_testkit::Setup;

use crate::command::{assert_fields, exits_with, items, json, named, names, says, tevring, text};
use crate::publishers::{Folder, HOUR, Publisher, eventually, publishing, run_handler};

pub fn top(arguments: &str) -> Command {
    tevring(&format!("top --interval 10ms {arguments}"))
}

pub fn pids(list: &Value) -> Vec<u32> {
    items(list).iter().map(|it| it["pid"].as_u64().unwrap() as u32).collect()
}

fn first_thread(report: &Value) -> &Value {
    &report["processes"][0]["threads"][0]
}

#[track_caller]
fn assert_always_busy(figures: &Value) {
    assert_eq!([&figures["busy_share"], &figures["events_per_second"]], [1.0, 0.0], "{figures}");
}

pub fn a_loop_and_its_hung_handler_are_reported(setup: &Setup) {
    let (_folder, line) = (Folder::new(), line!() + 11);
    let child = Publisher::start(|ready| {
        let (ctx, pipe) = (setup.builder().stats(true).build().unwrap(), io::pipe().unwrap());
        let others = [(); 2].map(|()| io::pipe().unwrap());
        let watch = |pipe: &(io::PipeReader, _)| pipe.0.try_clone().unwrap();
        let _watches = others.each_ref().map(|it| ctx.watch(watch(it), Interest::READ, |_, _| {}));
        let _timers = [(); 3].map(|()| ctx.after(HOUR, |_| {}));
        let _tasks = [(); 4].map(|()| ctx.spawn(std::future::pending::<()>()));
        let reader = ctx.descriptor(pipe.0);
        let _read = ctx.submit(op::Read::new(&reader, vec![0]), |_, _| {});
        (0..6).for_each(|_| _ = ctx.step().unwrap());
        let _hang = ctx.after(Duration::ZERO, move |_| ready.hang());
        ctx.run().unwrap();
    });
    let location = format!("{}:{line}", file!());
    for (is_stopped, state) in [(false, "running"), (true, "stopped")] {
        if is_stopped {
            child.stop();
        }
        let report = json(&mut top("--once"));
        let (process, thread) = (&report["processes"][0], first_thread(&report));
        assert_eq!(pids(&report["processes"]), [child.pid]);
        assert_eq!(process["stopped"], is_stopped);
        let (running, only) = (&thread["running"], &thread["loops"][0]);
        assert_eq!([&running["kind"], &running["location"]], ["timer", &location]);
        assert!(running["seconds"].as_f64().unwrap() >= 0.01, "{running}");
        [&report["total"], process, only].into_iter().for_each(assert_always_busy);
        assert_eq!(["watches", "tasks", "operations"].map(|it| &only[it]), [2, 4, 1]);
        // The counts may be from just before the last timer was set, or ran.
        assert!(only["timers"] == 3 || only["timers"] == 4, "{only}");
        assert_eq!(only["lateness"]["calls"], 1);
        let has_ring = || setup.builder().backend(Backend::IoUring).build().is_ok();
        let (backend, why) = match setup.backend() {
            Backend::Auto if has_ring() => (Backend::IoUring, "best for operations"),
            Backend::Auto => (Backend::Epoll, only["fallback_reason"].as_str().unwrap()),
            backend => (backend, "asked for"),
        };
        assert_eq!(only["backend"], backend.name());

        // Without a terminal, `--once` is implied.
        let table = text(&mut top(""));
        let row = table.lines().skip(1).find(|row| row.contains(state)).expect(&table);
        assert!(row.contains(&child.pid.to_string()) && row.ends_with(&location), "{table}");
        assert!(says(&table, &format!("{backend} 100.0% 0")) && table.contains(why), "{table}");
    }
}

pub fn a_nested_wait_is_no_stall(setup: &Setup) {
    let _folder = Folder::new();
    let _child = Publisher::start(|ready| {
        let ctx = setup.builder().allow_nesting(true).stats(true).build().unwrap();
        run_handler(&ctx, move |ctx| {
            let _timer = ctx.after(HOUR, |_| {});
            ready.tell();
            ctx.run().unwrap();
        });
    });
    eventually(|| first_thread(&json(&mut top("")))["running"].is_null().then_some(()));
    let report = json(&mut top(""));
    let thread = first_thread(&report);
    assert_eq!(thread["inside"][0]["kind"], "immediate");
    assert_eq!([&report["total"]["busy_share"], &thread["loops"][0]["busy_share"]], [0.0; 2]);
    assert!(text(&mut top("")).contains("No handler is running."));
}

pub fn a_wait_in_another_loop_is_a_stall() {
    let _folder = Folder::new();
    let _child = Publisher::start(|ready| {
        run_handler(&publishing(), move |_| {
            run_handler(&publishing(), |_| std::thread::sleep(Duration::from_millis(100)));
            run_handler(&publishing(), move |_| ready.hang());
        });
    });
    let report = json(&mut top(""));
    let thread = first_thread(&report);
    let (outer, outer_loop) = (&thread["inside"][0], &thread["loops"][0]);
    // The inner loops' time is the outer loop's too, but the thread's only once.
    assert_eq!(outer_loop["busy_seconds"], outer["elapsed_seconds"]);
    [outer_loop, &thread["loops"][1], &report["total"]].into_iter().for_each(assert_always_busy);
    let table = text(&mut top(""));
    assert!(table.contains(&format!("{} for ", outer["name"].as_str().unwrap())), "{table}");
}

pub fn a_loop_at_work_has_a_rate() {
    let _folder = Folder::new();
    let _child = Publisher::start(|ready| {
        let ctx = publishing();
        run_handler(&ctx, move |_| ready.tell());
        loop {
            run_handler(&ctx, |_| std::thread::sleep(Duration::from_millis(1)));
        }
    });
    eventually(|| {
        let report = json(&mut top(""));
        let rates = [&report["total"], &first_thread(&report)["loops"][0]];
        rates.iter().all(|it| it["events_per_second"].as_f64().unwrap() > 1.0).then_some(())
    });
}

pub fn json_keeps_its_fields() {
    const ACTIVITY: &str = "busy_share events_per_second lateness watches timers tasks operations";
    const TIMES: &str = "calls total_seconds median_seconds p99_seconds longest_seconds";
    let _folder = Folder::new();
    let _child = Publisher::hung_in("alive");
    Publisher::hung_in("dead").kill();
    let report = json(&mut top("--once"));
    let (process, thread) = (&report["processes"][0], first_thread(&report));
    let lists = "processes handlers ended problems problem_count";
    assert_fields(&report, &format!("schema_version tevring_version total {lists}"));
    assert_fields(&report["total"], ACTIVITY);
    assert_fields(&report["total"]["lateness"], TIMES);
    assert_fields(process, &format!("pid parent user program stopped threads {ACTIVITY}"));
    assert_fields(thread, "tid name running inside loops handlers");
    assert_fields(&thread["running"], "name location kind loop seconds elapsed_seconds");
    let own = "id backend requested_backend fallback_reason events busy_seconds";
    assert_fields(&thread["loops"][0], &format!("{own} {ACTIVITY}"));
    assert_fields(&thread["handlers"][0], &format!("name location kind {TIMES}"));
    assert_eq!(report["handlers"], thread["handlers"]);
    assert_fields(&report["ended"][0], "pid tid user program running");
    let running = json!({ "name": "dead", "location": "hung.c:7", "kind": "watch" });
    assert_eq!(report["ended"][0]["running"], running);
}

pub fn a_pid_brings_its_descendants_each_and_summed() {
    let _folder = Folder::new();
    let stranger = Publisher::idle_after(&["shared", "strange"]);
    // Only its child and its grandchild publish.
    let parent = Publisher::start(|ready| {
        let _child = Publisher::idle_after(&["shared", "own"]);
        let _silent = Publisher::start(|ready| {
            let _grandchild = Publisher::idle_after(&["shared"]);
            ready.hang();
        });
        ready.hang();
    });
    let family = json(&mut top(&format!("--sort calls {}", parent.pid)));
    assert_eq!(items(&family["processes"]).len(), 2);
    assert_eq!(names(&family["handlers"]), ["shared", "own"]);
    assert_eq!(family["handlers"][0]["calls"], 2);
    for process in items(&family["processes"]) {
        assert_eq!(named(&process["threads"][0]["handlers"], "shared")["calls"], 1);
    }
    let counts = ["watches", "timers", "tasks", "operations"];
    assert_eq!(counts.map(|it| &family["total"][it]), [2, 4, 6, 8]);
    assert_eq!(pids(&json(&mut top(&stranger.pid.to_string()))["processes"]), [stranger.pid]);
    for arguments in [String::new(), format!("{0} {1} {0}", parent.pid, stranger.pid)] {
        let table = text(&mut top(&arguments));
        assert!(table.starts_with("3 processes, 3 loops, 0.0% busy"), "{table}");
        assert!(says(&table, "all 0.0% 0 - - 3 6 9 12"), "{table}");
    }
}

pub fn handlers_are_sorted_and_filtered() {
    let (_folder, _child) = (Folder::new(), Publisher::with_three_handlers());
    for (arguments, expected) in [
        ("--sort calls", &["many", "zero", "slow"][..]),
        ("--sort NAME", &["many", "slow", "zero"]),
        ("--filter DISK.c", &["slow", "zero"]),
        ("--filter an", &["many"]),
        ("--filter watch --sort name", &["many", "slow", "zero"]),
        ("--filter timer", &[]),
    ] {
        let report = json(&mut top(arguments));
        assert_eq!(names(&report["handlers"]), expected, "{arguments}");
        assert_eq!(names(&first_thread(&report)["handlers"]), expected, "{arguments}");
        let table = text(&mut top(arguments));
        let shown = table.split_whitespace().filter(|it| ["many", "slow", "zero"].contains(it));
        assert_eq!(shown.collect::<Vec<_>>(), expected, "{table}");
    }
    for column in ["total", "median", "p99", "longest"] {
        let handlers = &json(&mut top(&format!("--sort {column}")))["handlers"];
        let times = items(handlers).iter().map(|it| it[format!("{column}_seconds")].as_f64());
        assert!(times.rev().is_sorted() && handlers[0]["name"] == "slow", "{handlers}");
    }
}

/// A process with an idle first thread, and one called `worker` that hangs.
pub fn two_threads() -> Publisher {
    Publisher::start(|ready| {
        let ctx = publishing();
        run_handler(&ctx, |_| {});
        let work = || run_handler(&publishing(), move |_| ready.hang());
        std::thread::Builder::new().name("worker".into()).spawn(work).unwrap().join().unwrap();
    })
}

pub fn each_thread_has_its_loops() {
    let (_folder, _child) = (Folder::new(), two_threads());
    let report = json(&mut top(""));
    let threads = &report["processes"][0]["threads"];
    assert_eq!([items(&report["processes"]).len(), items(threads).len()], [1, 2]);
    let worker = named(threads, "worker");
    assert_always_busy(&worker["loops"][0]);
    let table = text(&mut top(""));
    assert!(table.starts_with("1 process, 2 loops") && says(&table, "worker 2"), "{table}");
    let (_, stderr) = exits_with(1, &mut top(&worker["tid"].to_string()));
    assert!(stderr.contains("is a thread of process"), "{stderr}");
}

pub fn a_process_without_figures_is_explained() {
    let folder = Folder::new();
    let (silent, gone) =
        (Publisher::start(|it| it.hang()), Publisher::start(|it| it.hang()).kill());
    let check = |mut command: Command, complaint: &str| {
        let (stdout, stderr) = exits_with(1, &mut command);
        let place = folder.0.path().to_str().unwrap();
        for phrase in [complaint, "TEVRING_STATS=on", "run --stats", "missing or full", place] {
            assert!(stderr.contains(phrase), "no {phrase} in: {stderr}");
        }
        stdout
    };
    assert_eq!(check(top(""), "no process that you can read publishes"), "");
    for command in ["top", "top --json", "top --prometheus", "trace"] {
        check(tevring(&format!("{command} {}", silent.pid)), "publishes nothing");
        check(tevring(&format!("{command} {gone}")), "does not exist");
    }
    let mut elsewhere = top("");
    elsewhere.env("TEVRING_STATS_DIR", folder.0.path().join("missing"));
    check(elsewhere, "no process");

    let good = Publisher::hung_in("still_shown");
    let table = check(top(&format!("{} {}", good.pid, silent.pid)), "publishes nothing");
    assert!(table.contains("still_shown"), "{table}");
}

pub fn a_dead_child_is_mentioned_with_its_parent() {
    let _folder = Folder::new();
    let (alive, dead) = (Publisher::hung_in("alive"), Publisher::hung_in("last_words").kill());
    let pointer = format!("ended in last_words: see `tevring trace {dead}`");
    for arguments in [String::new(), std::process::id().to_string()] {
        let report = json(&mut top(&arguments));
        assert_eq!([pids(&report["processes"]), pids(&report["ended"])], [[alive.pid], [dead]]);
        assert_eq!(names(&report["handlers"]), ["alive"]);
        assert!(text(&mut top(&arguments)).contains(&pointer));
    }
    let (_, stderr) = exits_with(1, &mut top(&dead.to_string()));
    assert!(stderr.contains(&pointer) && !stderr.contains("TEVRING_STATS"), "{stderr}");
}

pub fn a_closed_pipe_ends_quietly() {
    let (_folder, child) = (Folder::new(), Publisher::hung_in("hung"));
    let trace = tevring(&format!("trace {}", child.pid));
    for mut command in [top(""), top("--json"), top("--prometheus"), trace] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        exits_with(0, command.stdout(writer.try_clone().unwrap()).stderr(writer));
    }
}
