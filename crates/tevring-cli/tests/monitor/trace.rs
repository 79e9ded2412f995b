//! `tevring trace`.

use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use tevring::monitor::now;
use tevring_testkit::Setup;

use crate::command::{exits_with, items, tevring};
use crate::once::two_threads;
use crate::publishers::{Folder, Handlers, Publisher, publishing, reassign, run_handler};

pub struct Trace {
    events: Vec<Value>,
    pub stderr: String,
}

impl Trace {
    #[track_caller]
    pub fn of(arguments: impl std::fmt::Display) -> Self {
        let (stdout, stderr) = exits_with(0, &mut tevring(&format!("trace {arguments}")));
        let document: Value = serde_json::from_str(&stdout).unwrap();
        Self { events: items(&document["traceEvents"]).into(), stderr }
    }

    fn phase(&self, phase: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["ph"] == phase).collect()
    }

    pub fn names(&self, phase: &str) -> Vec<&str> {
        self.phase(phase).iter().map(|event| event["name"].as_str().unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_says(&self, phrase: &str) {
        assert!(self.stderr.contains(phrase), "no {phrase} in: {}", self.stderr);
    }
}

pub fn what_is_running_is_unfinished_before_and_after_a_kill(setup: &Setup) {
    /// The recorder's clock may be this far from the real one, in nanoseconds.
    const SLACK: u64 = 1_000_000;
    let (_folder, before, line) = (Folder::new(), now() - SLACK, line!() + 4);
    let child = Publisher::start(|ready| {
        let ctx = setup.builder().stats(true).build().unwrap();
        run_handler(&ctx, |_| sleep(Duration::from_millis(5)));
        let _hang = ctx.after(Duration::ZERO, move |_| ready.hang());
        ctx.run().unwrap();
    });
    let (pid, after, location) = (child.pid, now() + SLACK, format!("{}:{line}", file!()));
    let check = |state: &str, activity: &str| {
        let trace = Trace::of(pid);
        assert_eq!(trace.stderr.lines().count(), 1);
        trace.assert_says(&format!("{state}: timer "));
        trace.assert_says(&format!("at {location} {activity}"));
        assert_eq!(trace.names("M"), ["process_name", "thread_name"]);
        assert!(trace.events[0]["args"]["name"].as_str().unwrap().starts_with("monitor"));
        assert!(trace.events.iter().all(|it| it["pid"] == pid && it["tid"] == pid));
        let ([ended], [running]) = (&trace.phase("X")[..], &trace.phase("B")[..]) else {
            panic!("{:?}", trace.events)
        };
        assert_eq!([&ended["args"]["kind"], &running["args"]["kind"]], ["immediate", "timer"]);
        assert_eq!(running["args"]["location"], location);
        assert!(ended["args"]["loop"].is_u64() && running["args"]["unfinished"] == true);
        let nanos = |value: &Value| (value.as_f64().unwrap() * 1e3) as u64;
        let [began, duration] = [&ended["ts"], &ended["dur"]].map(nanos);
        let times =
            [before, began, began + 3 * SLACK, began + duration, nanos(&running["ts"]), after];
        assert!(times.is_sorted(), "{times:?}");
    };
    check("is alive", "has been running for ");
    child.stop();
    check("is stopped", "has been running for ");
    child.kill();
    check("has ended", "was running");
}

pub fn inner_calls_lie_within_outer_ones() {
    let _folder = Folder::new();
    let child = Publisher::start(|ready| {
        let handlers = Handlers::new();
        let enter = |name: &str| handlers.enter(name.as_bytes(), b"a.c:1");
        let _first = enter("first");
        let outer = enter("outer");
        ["one", "two"].into_iter().for_each(|name| drop(enter(name)));
        drop(outer);
        let _last = enter("last");
        ready.hang();
    });
    let trace = Trace::of(child.kill());
    let order: Vec<_> = trace.events[2..].iter().map(|event| &event["name"]).collect();
    assert_eq!(order, ["first", "outer", "one", "two", "last"]);
    assert_eq!(trace.names("B"), ["first", "last"]);
    let start = |index: usize| trace.events[2 + index]["ts"].as_f64().unwrap();
    let end = |index: usize| start(index) + trace.events[2 + index]["dur"].as_f64().unwrap();
    assert!([start(0), start(1), start(2), end(2), start(3), end(3), end(1), start(4)].is_sorted());
    trace.assert_says("watch last at a.c:1 was running, inside watch first at a.c:1");
}

pub fn a_panic_is_named() {
    let (_folder, line) = (Folder::new(), line!() + 4);
    let child = Publisher::start(|ready| {
        ready.tell();
        run_handler(&publishing(), |ctx| {
            run_handler(ctx, |_| std::panic::resume_unwind(Box::new(())));
        });
    });
    let trace = Trace::of(child.wait());
    trace.assert_says(&format!("{}:{line} panicked", file!()));
    assert_eq!(trace.phase("X")[1]["args"]["panicked"], true);
}

pub fn every_thread_is_there_and_the_hung_one_is_named() {
    let (_folder, child) = (Folder::new(), two_threads());
    for trace in [Trace::of(child.pid), Trace::of(child.kill())] {
        assert_eq!(trace.names("M"), ["process_name", "thread_name", "thread_name"]);
        let worker = trace.phase("M").into_iter().find(|it| it["args"]["name"] == "worker");
        let tid = &worker.unwrap()["tid"];
        assert!(trace.phase("B")[0]["tid"] == *tid && trace.phase("X")[0]["tid"] != *tid);
        trace.assert_says(&format!("in thread {tid} (worker), immediate "));
    }
}

pub fn a_reused_id_gives_the_latest_process() {
    let folder = Folder::new();
    let earlier = folder.record_of(Publisher::hung_in("earlier").kill());
    // The kernel gives a process's start in hundredths of a second.
    sleep(Duration::from_millis(30));
    let silent = Publisher::start(|ready| ready.hang());
    let earlier = reassign(&earlier, silent.pid);
    Trace::of(silent.pid).assert_says("has ended, and another process has its id now");

    let later = Publisher::hung_in("later");
    reassign(&earlier, later.pid);
    for trace in [Trace::of(later.pid), Trace::of(later.kill())] {
        assert_eq!(trace.names("B"), ["later"]);
        trace.assert_says("left out 1 record of an earlier process");
    }
}
