//! Each system call that a scenario makes fails in turn, in each way that it can: once, and then
//! for a while.
//!
//! `--nocapture` shows how many faults each trial injected.

mod table;
mod tracer;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::{Duration, Instant};

use libc::c_long;
use tevring::Backend;
use tevring_testkit::{Setup, SetupTest, SingleTest, in_child, once, reset_hang_guard, skip};

use crate::audit::{Audit, PLAY_GUARD};
use crate::scenarios::{self, Scenario, test_each};
use crate::user::{Ease, Hardship, own};
use table::{Effect, LEFT_ALONE, LIBC_CHOOSES, ROWS};
use tracer::{Call, Shortening, Verdict, trace};

/// How many calls in a row a lasting fault hits, at least.
const BURST: u32 = 4;
/// More than the library waits out before it reports that the ring is short of memory.
const LONG_BURST: u32 = 12;
/// A lasting shortage goes on until two failures are this far apart: until the program waits.
const PAUSE: Duration = Duration::from_millis(1);
/// Failing this many more times than a clean play makes the call at all is a spin.
const SPARE_FAILURES: u32 = 40;
/// Falling back and trying again may take this many calls beyond twice those of a clean play.
const SPARE_CALLS: u32 = 300;

pub fn tests() -> Vec<SetupTest> {
    test_each(module_path!(), each_call_fails_in_turn).collect()
}

pub fn single_tests() -> Vec<SingleTest> {
    once![
        the_scenarios_make_every_call_in_the_table,
        a_spin_is_noticed,
        a_short_count_really_is_short,
    ]
}

/// One way for one call to fail.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
struct Fault {
    name: &'static str,
    effect: Effect,
}

impl Fault {
    fn is_shortage(self) -> bool {
        matches!(self.effect, Effect::Shortage(_))
    }

    fn all_for(call: &Call) -> impl Iterator<Item = Self> {
        let rows = ROWS.iter().filter_map(|row| {
            let &(_, name) = row.calls.iter().find(|&&(number, _)| number == call.number)?;
            (row.applies)(call)
                .then_some(row.effects.iter().map(move |&effect| Self { name, effect }))
        });
        rows.flatten()
            .filter(|fault| !matches!(fault.effect, Effect::Short(how) if !call.can_be(how)))
    }
}

impl Hardship for Fault {
    fn errors(&self) -> Vec<i32> {
        match self.effect {
            // From an operation, EAGAIN would read as "not ready".
            Effect::Shortage(errno) if self.name.starts_with("clone") => vec![errno, libc::ENOMEM],
            // It may be a thread's stack, for lack of which libc says EAGAIN.
            Effect::Shortage(errno) if self.name == "mmap" => vec![errno, libc::EAGAIN],
            Effect::Shortage(errno) => vec![errno],
            Effect::Spurious(_) | Effect::Short(_) => Vec::new(),
        }
    }

    fn call(&self) -> &str {
        match self.name {
            "eventfd2" => "eventfd",
            "ppoll" => "poll",
            // It is the last step of making a mapping.
            "madvise" => "mmap",
            name => name,
        }
    }
}

#[derive(Clone, Copy)]
struct Plan {
    fault: Fault,
    /// How many calls that could have the fault go by first.
    after: u32,
    /// How many in a row have it, at least.
    run: u32,
}

impl Plan {
    /// A single fault at every call, where a call's several shortages take turns. A lasting fault
    /// covers later calls too, so it needs fewer starts.
    fn all(fault: Fault, clean: &Record) -> impl Iterator<Item = Self> + use<> {
        let is_rival = |other: &&Fault| other.name == fault.name && other.is_shortage();
        let rivals: Vec<_> = clean.chances.keys().filter(is_rival).collect();
        let turn = rivals.iter().position(|&&other| other == fault);
        let (turn, turns) = turn.map_or((0, 1), |turn| (turn, rivals.len()));
        let calls = 0..clean.chances[&fault];
        let singles = calls.clone().skip(turn).step_by(turns);
        let singles = singles.map(move |after| Self { fault, after, run: 1 });
        let starts = calls.step_by(BURST as usize).take(if fault.is_shortage() && turn == 0 {
            4
        } else {
            1
        });
        let outlasts_retries =
            (fault.name, fault.effect) == ("io_uring_enter", Effect::Shortage(libc::EAGAIN));
        let long = outlasts_retries.then_some(Self { fault, after: 0, run: LONG_BURST });
        singles.chain(starts.map(move |after| Self { fault, after, run: BURST })).chain(long)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fault: Fault { name, effect }, after, run } = self;
        write!(f, "{name} #{} with {effect:?}, {run} in a row", after + 1)
    }
}

/// What the tracer saw of one play.
#[derive(Default)]
struct Record {
    calls: u32,
    chances: BTreeMap<Fault, u32>,
    injected: u32,
    last_injected: Option<Instant>,
    complaint: Option<String>,
}

impl Record {
    fn judge(&mut self, call: &Call, plan: Option<Plan>, clean: &Self) -> Verdict {
        self.calls += 1;
        let mut verdict = Verdict::Allow;
        for fault in Fault::all_for(call) {
            let chances = self.chances.entry(fault).or_default();
            *chances += 1;
            if let Some(plan) = plan.filter(|plan| plan.fault == fault && *chances > plan.after) {
                verdict = self.inject(plan);
            }
        }
        let spins = plan.is_some_and(|plan| {
            self.calls > 2 * clean.calls + SPARE_CALLS
                || self.injected > clean.chances[&plan.fault] + SPARE_FAILURES
        });
        let complaint = if !table::is_known(call) {
            format!("system call {} is not in the table", call.number)
        } else if spins {
            format!("it spins: {} calls, of which {} were failed", self.calls, self.injected)
        } else {
            return verdict;
        };
        self.complaint.get_or_insert(complaint);
        Verdict::Kill
    }

    fn inject(&mut self, plan: Plan) -> Verdict {
        let paused = self.last_injected.is_some_and(|last| last.elapsed() >= PAUSE);
        let lasts = plan.run > 1 && plan.fault.is_shortage();
        let goes_on = self.injected < plan.run || lasts && !paused;
        self.last_injected = if goes_on { Some(Instant::now()) } else { self.last_injected };
        self.injected += u32::from(goes_on);
        match plan.fault.effect {
            _ if !goes_on => Verdict::Allow,
            Effect::Spurious(errno) | Effect::Shortage(errno) => Verdict::Fail(errno),
            Effect::Short(how) => Verdict::Shorten(how),
        }
    }
}

fn play(audit: &Audit<'_>, plan: Option<Plan>, clean: &Record) -> (Record, ExitStatus) {
    reset_hang_guard(2 * PLAY_GUARD);
    let untraced: Vec<c_long> = LEFT_ALONE.concat().iter().map(|&(number, _)| number).collect();
    let hardship = plan.map_or(Rc::new(Ease) as Rc<dyn Hardship>, |plan| Rc::new(plan.fault));
    let mut record = Record::default();
    let judge = |call: &Call| record.judge(call, plan, clean);
    let status = trace(&untraced, || _ = audit.play(hardship), judge);
    tevring_testkit::skip_if_child_did(status);
    (record, status)
}

fn play_clean(audit: &Audit<'_>) -> Record {
    let (record, status) = play(audit, None, &Record::default());
    let name = audit.scenario.name;
    assert!(status.success(), "{name} with no fault: {status}, {:?}", record.complaint);
    record
}

/// A stop and its answer are several times cheaper on one core.
fn keep_to_one_core() {
    let mut cores = rustix::thread::CpuSet::new();
    cores.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &cores).ok();
}

fn each_call_fails_in_turn(scenario: Scenario, setup: &Setup) {
    keep_to_one_core();
    let audit = Audit::new(scenario, setup);
    let clean = play_clean(&audit);
    let plans = clean.chances.keys().flat_map(|&fault| Plan::all(fault, &clean));
    let (mut planned, mut hit, mut injected) = (0, 0, 0);
    let mut findings = BTreeSet::new();
    for plan in plans {
        if findings.contains(plan.fault.name) {
            continue;
        }
        let (record, status) = play(&audit, Some(plan), &clean);
        planned += 1;
        hit += u32::from(record.injected > 0);
        injected += record.injected;
        if !status.success() {
            let hung = (status.signal() == Some(libc::SIGKILL)).then(|| "it hangs".into());
            let what = record.complaint.or(hung).unwrap_or_else(|| status.to_string());
            eprintln!("FOUND {plan}: {what}");
            findings.insert(plan.fault.name);
        }
    }
    assert!(findings.is_empty(), "faults in {findings:?} were not survived");
    // How often a play waits depends on timing, so a late call may not come again.
    assert!(hit > planned / 2, "only {hit} of {planned} plays met their fault");
    println!("{} on {}: {injected} faults in {hit} plays", scenario.name, setup.name());
}

/// The converse, that each call made is in the table, is checked in every play.
fn the_scenarios_make_every_call_in_the_table() {
    keep_to_one_core();
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    for setup in Setup::all().iter().filter(|setup| setup.is_main()) {
        reset_hang_guard(Duration::from_secs(300));
        in_child(|| {
            setup.enter();
            if let Err(error) = setup.builder().build() {
                assert_eq!(setup.backend(), Backend::IoUring);
                skip(error);
            }
            let audits = scenarios::ALL.iter().map(|&scenario| Audit::new(scenario, setup));
            let faults = audits.flat_map(|audit| play_clean(&audit).chances.into_keys());
            let names: BTreeSet<_> = faults.map(|fault| fault.name).collect();
            names.iter().for_each(|name| writeln!(writer, "{name}").unwrap());
        });
    }
    drop(writer);
    let mut seen = String::new();
    reader.read_to_string(&mut seen).unwrap();
    let listed = ROWS.iter().flat_map(|row| row.calls).map(|&(_, name)| name);
    let seen: Vec<_> = seen.lines().chain(LIBC_CHOOSES.iter().copied()).collect();
    let unseen: BTreeSet<_> = listed.filter(|name| !seen.contains(name)).collect();
    assert!(unseen.is_empty(), "no scenario makes {unseen:?}");
}

/// Plays `body` in place of a scenario, with every plan for `effect` on the call `name`.
fn try_the_tracer(
    name: &'static str,
    effect: Effect,
    body: fn(&Setup),
) -> Vec<(Record, ExitStatus)> {
    let setup = &Setup::all()[0];
    let audit = Audit::new(Scenario { name, play: body }, setup);
    let (clean, fault) = (play_clean(&audit), Fault { name, effect });
    Plan::all(fault, &clean).map(|plan| play(&audit, Some(plan), &clean)).collect()
}

fn a_spin_is_noticed() {
    let spins = || {
        let plays = try_the_tracer("pipe2", Effect::Shortage(libc::EMFILE), |_| {
            while std::io::pipe().is_err() {}
        });
        plays
            .iter()
            .any(|(record, _)| record.complaint.as_ref().is_some_and(|it| it.contains("spins")))
    };
    // Losing the processor looks like waiting.
    assert!((0..200).any(|_| spins()));
}

fn a_short_count_really_is_short() {
    let plays = try_the_tracer("sendto", Effect::Short(Shortening::Count(2)), |_| {
        let (near, _far) = own(|| std::os::unix::net::UnixStream::pair().unwrap());
        let sent = rustix::net::send(near, &[0; 10], rustix::net::SendFlags::empty()).unwrap();
        if sent < 10 {
            own(|| std::process::exit(sent as i32));
        }
    });
    let ends = plays.into_iter().map(|(record, status)| (status.code(), record.complaint));
    assert_eq!(ends.collect::<Vec<_>>(), [(Some(5), None), (Some(5), None)]);
}
