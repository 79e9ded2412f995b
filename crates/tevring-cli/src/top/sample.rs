//! Turning the records into a report. Each is cut down as it is read, since there may be thousands.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use tevring::monitor::{self, Distribution, Snapshot};

use super::rates::{Counters, Rates, Source};
use super::report::{Activity, Ended, Handler, Loop, Process, Report, Thread};
use crate::failure::Failure;
use crate::records::calls::{Calls, Label, unfinished_busy_time};
use crate::records::read::{self, Problem, Record};
use crate::records::system::{Status, descends_from};
use crate::records::text::Span;

/// Any more different handlers are summed as one.
const MOST_HANDLERS: usize = 4096;
const MOST_PROBLEMS: usize = 20;
const MOST_ENDED: usize = 1024;

/// Which handlers' figures a report keeps.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Sum,
    /// The sum of one process's threads.
    SumOf(u32),
    SumAndEachThread,
}

pub struct Sampler {
    /// With their descendants. Empty for all.
    pids: Vec<u32>,
    rates: Rates,
}

impl Sampler {
    pub fn new(pids: &[u32]) -> Self {
        Self { pids: pids.into(), rates: Rates::default() }
    }

    pub fn sample(&mut self, detail: Detail) -> Result<Report, Failure> {
        self.rates.begin_sample();
        let pids = &self.pids;
        let is_chosen = |pid| pids.is_empty() || descends_from(pid, pids);
        let mut sample = Sample {
            rates: &mut self.rates,
            detail,
            report: Report::default(),
            processes: BTreeMap::new(),
            handlers: HashMap::new(),
        };
        // Whose child a dead process was is not known, so its program decides below.
        let wanted = |pid| is_chosen(pid) || Status::of(pid).is_none();
        read::each(wanted, |found| match found {
            Ok(record) if !record.snapshot.is_alive => sample.add_ended(record),
            Ok(record) if is_chosen(record.snapshot.process) => sample.add_live(record),
            Err(problem) if problem.pid.is_none_or(is_chosen) => sample.add_problem(problem),
            _ => {}
        })?;
        let mut report = sample.finish();
        if !pids.is_empty() {
            let programs: HashSet<_> = report.processes.iter().map(|it| &it.program).collect();
            report.ended.retain(|it| is_chosen(it.pid) || programs.contains(&it.program));
        }
        Ok(report)
    }
}

struct Sample<'a> {
    rates: &'a mut Rates,
    detail: Detail,
    report: Report,
    /// Each with the lateness of its timers.
    processes: BTreeMap<u32, (Process, Distribution)>,
    handlers: HashMap<Rc<Label>, Distribution>,
}

impl Sample<'_> {
    fn add_problem(&mut self, problem: Problem) {
        self.report.problem_count += 1;
        if self.report.problems.len() < MOST_PROBLEMS {
            self.report.problems.push(problem);
        }
    }

    fn add_ended(&mut self, Record { owner, snapshot, .. }: Record) {
        if self.report.ended.len() == 2 * MOST_ENDED {
            keep_latest(&mut self.report.ended);
        }
        self.report.ended.push(Ended {
            pid: snapshot.process,
            tid: snapshot.thread,
            user: owner,
            running: Calls::of(&snapshot).running.map(|call| call.label),
            program: snapshot.program,
            last_active: snapshot.last_active,
        });
    }

    fn add_live(&mut self, record: Record) {
        let pid = record.snapshot.process;
        match Status::of(pid).filter(|status| status.pid == pid) {
            Some(status) if status.accepts(record.owner) => {
                self.add_thread(status, record.snapshot)
            }
            Some(status) => self.add_problem(record.into_false_claim(status.user)),
            // It has ended since it was read.
            None if !std::path::Path::new(&record.path).exists() => {}
            None => {
                let error = format!("the record is in use, but there is no process {pid} here");
                self.add_problem(Problem { path: record.path, pid: Some(pid), error });
            }
        }
    }

    fn add_thread(&mut self, status: Status, mut snapshot: Snapshot) {
        snapshot.loops.sort_by_key(|it| it.id);
        snapshot.loops.dedup_by_key(|it| it.id);
        let thread = Thread {
            tid: snapshot.thread,
            name: snapshot.thread_name.clone(),
            began: snapshot.began,
            calls: Calls::of(&snapshot),
            loops: snapshot.loops.iter().map(|it| self.measure_loop(&snapshot, it)).collect(),
            handlers: self.add_handlers(&snapshot),
        };
        let mut activity = Activity::default();
        thread.loops.iter().for_each(|it| activity.add(&it.activity));
        (activity.busy_share, activity.events_per_second) =
            self.measure_thread(&snapshot, &thread.calls);

        let (process, lateness) = self.processes.entry(status.pid).or_insert_with(|| {
            let process = Process {
                pid: status.pid,
                parent: status.parent,
                user: status.user,
                program: snapshot.program,
                stopped: status.is_stopped,
                activity: Activity::default(),
                threads: Vec::with_capacity(1),
            };
            (process, Distribution::default())
        });
        snapshot.loops.iter().for_each(|it| lateness.merge(&it.lateness));
        process.activity.add(&activity);
        process.threads.push(thread);
    }

    /// By its handlers: the sum of its loops would count a nested one twice, and miss a brief one.
    fn measure_thread(&mut self, snapshot: &Snapshot, calls: &Calls) -> (f64, f64) {
        let ended = snapshot.handlers.iter().map(|it| (it.times.total, it.times.count));
        let mut counters = Counters { taken: snapshot.taken, busy: 0, events: 0 };
        for (busy, events) in ended.chain(calls.all().map(|call| (call.own.0, 1))) {
            counters.busy = counters.busy.saturating_add(busy);
            counters.events = counters.events.saturating_add(events);
        }
        self.rates.measure(source(snapshot), counters)
    }

    fn measure_loop(&mut self, snapshot: &Snapshot, figures: &monitor::Loop) -> Loop {
        let monitor::Loop { id, began, events, watches, timers, tasks, operations, .. } = *figures;
        let busy = figures.busy.saturating_add(unfinished_busy_time(snapshot, id));
        let (busy_share, events_per_second) = self.rates.measure(
            Source { loop_id: Some(id), began, ..source(snapshot) },
            Counters { taken: snapshot.taken, busy, events },
        );
        Loop {
            id,
            backend: figures.backend.name(),
            requested_backend: figures.asked_for.name(),
            fallback_reason: figures.refusal.clone(),
            events,
            busy: Span(busy),
            activity: Activity {
                busy_share,
                events_per_second,
                lateness: (&figures.lateness).into(),
                watches,
                timers,
                tasks,
                operations,
            },
        }
    }

    /// Adds them to the sum, and returns those that the thread is to keep.
    fn add_handlers(&mut self, snapshot: &Snapshot) -> Vec<Handler> {
        if matches!(self.detail, Detail::SumOf(pid) if pid != snapshot.process) {
            return Vec::new();
        }
        // Different bytes can give the same text, and a series must not appear twice.
        let mut own = HashMap::<_, Distribution>::new();
        for handler in &snapshot.handlers {
            let label = self.shared(Label::from(&handler.names));
            if self.detail == Detail::SumAndEachThread {
                own.entry(label.clone()).or_default().merge(&handler.times);
            }
            self.handlers.entry(label).or_default().merge(&handler.times);
        }
        summarize(own)
    }

    fn shared(&self, label: Label) -> Rc<Label> {
        match self.handlers.get_key_value(&label) {
            Some((known, _)) => known.clone(),
            None if self.handlers.len() < MOST_HANDLERS => label.into(),
            None => Label::others().into(),
        }
    }

    fn finish(self) -> Report {
        let (mut report, mut all_lateness) = (self.report, Distribution::default());
        for (mut process, lateness) in self.processes.into_values() {
            process.threads.sort_by_key(|thread| (thread.tid, thread.began));
            process.activity.lateness = (&lateness).into();
            all_lateness.merge(&lateness);
            report.total.add(&process.activity);
            report.processes.push(process);
        }
        report.total.lateness = (&all_lateness).into();
        report.handlers = summarize(self.handlers);
        keep_latest(&mut report.ended);
        report
    }
}

fn source(snapshot: &Snapshot) -> Source {
    Source { pid: snapshot.process, tid: snapshot.thread, loop_id: None, began: snapshot.began }
}

fn summarize(handlers: HashMap<Rc<Label>, Distribution>) -> Vec<Handler> {
    handlers.into_iter().map(|(label, times)| Handler { label, times: (&times).into() }).collect()
}

fn keep_latest(ended: &mut Vec<Ended>) {
    ended.sort_by_key(|it| Reverse((it.running.is_some(), it.last_active)));
    ended.truncate(MOST_ENDED);
}
