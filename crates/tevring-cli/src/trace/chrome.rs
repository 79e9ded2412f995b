//! Records in the Trace Event Format, which Perfetto and chrome://tracing open.

use std::io::{self, Write};

use serde_json::{Value, json};
use tevring::monitor::Snapshot;

use crate::records::calls::Label;
use crate::records::read::Record;

/// One event to a line. The list comes first, since some readers stop at a field they do not know.
pub fn write(records: &[Record], out: &mut dyn Write) -> io::Result<()> {
    let Some(first) = records.first() else { return Ok(()) };
    let process = name("process_name", &first.snapshot, &first.snapshot.program);
    write!(out, "{{\"traceEvents\":[\n{process}")?;
    for Record { snapshot, .. } in records {
        write!(out, ",\n{}", name("thread_name", snapshot, &snapshot.thread_name))?;
        for mut event in events(snapshot) {
            event["pid"] = snapshot.process.into();
            event["tid"] = snapshot.thread.into();
            write!(out, ",\n{event}")?;
        }
    }
    let about = json!({ "tevring_version": env!("CARGO_PKG_VERSION"), "user": first.owner });
    writeln!(out, "\n],\"displayTimeUnit\":\"ns\",\"otherData\":{about}}}")
}

fn name(of: &str, snapshot: &Snapshot, name: &str) -> Value {
    let (pid, tid) = (snapshot.process, snapshot.thread);
    json!({ "ph": "M", "name": of, "pid": pid, "tid": tid, "args": { "name": name } })
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1e3
}

fn call(phase: &str, Label { name, location, kind }: Label, loop_id: u32, began: u64) -> Value {
    let args = json!({ "location": location, "kind": kind, "loop": loop_id });
    json!({ "ph": phase, "name": name, "cat": kind, "ts": micros(began), "args": args })
}

/// In the order in which they began, an outer call before an inner one: that is how readers nest them.
fn events(snapshot: &Snapshot) -> impl Iterator<Item = Value> {
    let mut events = Vec::new();
    for ended in &snapshot.events {
        let Some(handler) = snapshot.handlers.get(ended.handler) else { continue };
        let mut event = call("X", (&handler.names).into(), ended.loop_id, ended.began);
        event["dur"] = micros(ended.duration).into();
        if ended.has_panicked {
            event["args"]["panicked"] = true.into();
        }
        events.push(((ended.began, usize::from(ended.depth)), event));
    }
    for (depth, frame) in snapshot.running.iter().enumerate() {
        // A call that is just returning is in both lists.
        if events.iter().any(|&(start, _)| start == (frame.began, depth)) {
            continue;
        }
        let waiting = || Label { name: "(waiting)".into(), location: String::new(), kind: "wait" };
        let label = frame.names.as_ref().map_or_else(waiting, Label::from);
        let mut event = call("B", label, frame.loop_id, frame.began);
        event["args"]["unfinished"] = true.into();
        events.push(((frame.began, depth), event));
    }
    if snapshot.is_alive {
        // A viewer draws an unfinished call up to the last event.
        let now = json!({ "ph": "i", "s": "t", "name": "(now)", "ts": micros(snapshot.taken) });
        events.push(((snapshot.taken, usize::MAX), now));
    }
    events.sort_by_key(|&(start, _)| start);
    events.into_iter().map(|(_, event)| event)
}
