//! Turns lists of tests into trials, and reports them as `cargo test` does.

use std::sync::{Arc, Mutex};
use std::thread::available_parallelism;

use libtest_mimic::{Arguments, Completion, Trial};

use crate::pool::{Job, Outcome, Pool};
use crate::process::clear_settings;
use crate::setup::Setup;

/// Most trials spend their time asleep.
const TRIALS_PER_CORE: usize = 4;

/// A test that runs on every [`Setup`]. [`on_every_setup!`](crate::on_every_setup) makes these.
pub struct SetupTest {
    name: String,
    body: Arc<dyn Fn(&Setup) + Send + Sync>,
    runs_on: fn(&Setup) -> bool,
}

impl SetupTest {
    /// Names `body` by `path`, less the crate name that it starts with.
    pub fn new(path: &str, body: impl Fn(&Setup) + Send + Sync + 'static) -> Self {
        Self { name: without_crate(path), body: Arc::new(body), runs_on: |_| true }
    }

    /// Leaves out the setups that `runs_on` rejects, for a test too costly to run on all.
    pub fn only_on(self, runs_on: fn(&Setup) -> bool) -> Self {
        Self { runs_on, ..self }
    }
}

/// A test that runs once. [`once!`](crate::once) makes these.
pub struct SingleTest {
    name: String,
    body: fn(),
}

impl SingleTest {
    /// Names `body` by `path`, less the crate name that it starts with.
    pub fn new(path: &str, body: fn()) -> Self {
        let name = without_crate(path);
        Self { name, body }
    }
}

/// Lists `fn(&Setup)` tests for [`run`].
#[macro_export]
macro_rules! on_every_setup {
    ($($test:path),* $(,)?) => {
        vec![$($crate::SetupTest::new(concat!(module_path!(), "::", stringify!($test)), $test)),*]
    };
}

/// Lists `fn()` tests for [`run`].
#[macro_export]
macro_rules! once {
    ($($test:path),* $(,)?) => {
        vec![$($crate::SingleTest::new(concat!(module_path!(), "::", stringify!($test)), $test)),*]
    };
}

/// Runs the trials that the command line selects, and exits. Call it before starting any thread.
///
/// `--test-threads` sets how many trials run at a time.
pub fn run(on_every_setup: Vec<SetupTest>, once: Vec<SingleTest>) -> ! {
    clear_settings();
    let mut arguments = Arguments::from_args();
    // The pool supplies the parallelism, and must fork from the only thread.
    let width = arguments
        .test_threads
        .replace(1)
        .unwrap_or_else(|| TRIALS_PER_CORE * available_parallelism().map_or(1, usize::from));
    let pool = Arc::new(Mutex::new(Pool::new(width, !arguments.nocapture)));

    let mut trials = Vec::new();
    for (name, job) in jobs(on_every_setup, once) {
        let trial = awaiting(name.clone(), pool.clone());
        if !arguments.is_filtered_out(&trial) && !arguments.is_ignored(&trial) {
            pool.lock().unwrap().add(name, job);
        }
        trials.push(trial);
    }
    libtest_mimic::run(&arguments, trials).exit()
}

fn jobs(on_every_setup: Vec<SetupTest>, once: Vec<SingleTest>) -> Vec<(String, Job)> {
    let setups: Vec<_> =
        Setup::all().into_iter().map(|setup| (why_unavailable(&setup), setup)).collect();
    let mut jobs: Vec<(String, Job)> = Vec::new();
    for SetupTest { name, body, runs_on } in on_every_setup {
        for (unavailable, setup) in setups.iter().filter(|(_, setup)| runs_on(setup)).cloned() {
            let (name, body) = (format!("{name}::{}", setup.name()), body.clone());
            let job = move || {
                if let Some(reason) = unavailable {
                    crate::skip(reason);
                }
                setup.enter();
                body(&setup);
            };
            jobs.push((name, Box::new(job)));
        }
    }
    for SingleTest { name, body } in once {
        jobs.push((name, Box::new(body)));
    }
    jobs
}

/// Asks in a child, so that trials inherit no state of the library's.
fn why_unavailable(setup: &Setup) -> Option<String> {
    let mut pool = Pool::new(1, true);
    let tried = setup.clone();
    pool.add(setup.name().into(), Box::new(move || tried.skip_if_unavailable()));
    match pool.outcome(setup.name()) {
        Outcome::Skipped(reason) => Some(reason),
        Outcome::Passed | Outcome::Failed(_) => None,
    }
}

fn awaiting(name: String, pool: Arc<Mutex<Pool>>) -> Trial {
    Trial::ignorable_test(name.clone(), move || match pool.lock().unwrap().outcome(&name) {
        Outcome::Passed => Ok(Completion::Completed),
        Outcome::Skipped(reason) => Ok(Completion::ignored_with(reason)),
        Outcome::Failed(report) => Err(report.into()),
    })
}

fn without_crate(path: &str) -> String {
    let name = path.split_once("::").map_or(path, |(_, name)| name);
    name.replace(' ', "")
}
