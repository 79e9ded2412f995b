//! Chooses the seeds for each trial, and checks that its programs covered what they should.

mod failure;
mod watchdog;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tevring_testkit::{Setup, SetupTest};

use crate::fixtures::holding::Variant;
pub use watchdog::PATIENCE;
use watchdog::Watchdog;

/// A seed fixes the program but not its races, so a replay runs it this often.
const REPLAYS: usize = 200;
/// A variant that is not covered after this many programs never will be.
const MOST_PROGRAMS: u64 = 200;
/// How much longer the long mode runs on a main setup than on another.
const MAIN_WEIGHT: u32 = 8;

/// A sort of program, and the kinds of descriptor that it runs on.
pub trait Family: 'static {
    type Kind: Copy + Debug + Send + Sync;
    type Step: Clone + Debug;

    const NAME: &str;
    const KINDS: &[Self::Kind];
    /// The least number of programs for each variant, on a main setup.
    const PROGRAMS: u64;

    fn variants(_kind: Self::Kind) -> Vec<Variant> {
        Variant::all()
    }

    /// What each variant's programs must [cover](Run::cover) between them.
    fn required(kind: Self::Kind) -> Vec<&'static str>;

    fn generate(kind: Self::Kind, rng: &mut Rng) -> Vec<Self::Step>;

    /// Panics at the first difference. Shrinking needs any subsequence of a program to be valid.
    fn play(kind: Self::Kind, run: &Run, program: &[Self::Step]);
}

/// One run of one program.
pub struct Run<'a> {
    pub setup: &'a Setup,
    pub variant: Variant,
    steps_done: Arc<AtomicUsize>,
    covered: RefCell<BTreeSet<&'static str>>,
}

impl<'a> Run<'a> {
    fn new(setup: &'a Setup, variant: Variant) -> Self {
        Self { setup, variant, steps_done: Arc::default(), covered: RefCell::default() }
    }

    /// Plays each step, keeping count for the report.
    pub fn each<S>(&self, program: &[S], mut play: impl FnMut(&S)) {
        self.fold(program, (), |(), step| play(step));
    }

    /// Like [`Run::each`], for a player that some steps consume.
    pub fn fold<S, P>(&self, program: &[S], player: P, mut play: impl FnMut(P, &S) -> P) -> P {
        program.iter().fold(player, |player, step| {
            let player = play(player, step);
            self.steps_done.fetch_add(1, Ordering::Relaxed);
            player
        })
    }

    /// Notes that an operation's result was compared, or that a situation arose.
    pub fn cover(&self, what: &'static str) {
        self.covered.borrow_mut().insert(what);
    }
}

#[derive(Default)]
pub struct Suite {
    searches: Vec<(String, Search)>,
    required: BTreeSet<&'static str>,
}

/// Takes a trial's name, its setup, and its time in the long mode.
type Search = Box<dyn Fn(&str, &Setup, Option<Duration>) + Send + Sync>;

impl Suite {
    pub fn add<F: Family>(&mut self) {
        for &kind in F::KINDS {
            self.required.extend(F::required(kind));
            let search = move |name: &str, setup: &Setup, time| {
                Trial::<F> { name, kind, setup, watchdog: Watchdog::start() }.search(time);
            };
            self.searches.push((format!("{}::{kind:?}", F::NAME), Box::new(search)));
        }
    }

    pub fn required(&self) -> &BTreeSet<&'static str> {
        &self.required
    }

    pub fn into_tests(self) -> Vec<SetupTest> {
        let weight = |setup: &Setup| if setup.is_main() { MAIN_WEIGHT } else { 1 };
        let shares = Setup::all().iter().map(weight).sum::<u32>() * self.searches.len() as u32;
        // The testkit runs four trials on each core.
        let width = 4 * std::thread::available_parallelism().map_or(1, usize::from) as u32;
        let share = setting("DIFFERENTIAL_SECONDS")
            .map(|seconds| Duration::from_secs(seconds) * width / shares);
        let test = |(name, search): (String, Search)| {
            SetupTest::new(&format!("differential::{name}"), move |setup| {
                let name = format!("{name}::{}", setup.name());
                search(&name, setup, share.map(|share| share * weight(setup)));
            })
        };
        self.searches.into_iter().map(test).collect()
    }
}

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} should be a number, not {value:?}")))
}

struct Trial<'a, F: Family> {
    name: &'a str,
    kind: F::Kind,
    setup: &'a Setup,
    watchdog: Watchdog,
}

impl<F: Family> Trial<'_, F> {
    fn search(&self, time: Option<Duration>) {
        let fixed = self.name.bytes().fold(0_u32, |sum, byte| sum.wrapping_mul(31) ^ byte as u32);
        if let Some(seed) = setting("DIFFERENTIAL_SEED") {
            (0..REPLAYS).for_each(|_| drop(self.check(seed)));
        } else if let Some(time) = time {
            let end = Instant::now() + time;
            while Instant::now() < end {
                self.check(fastrand::u64(..) >> 16);
            }
        } else if self.setup.is_main() {
            self.cover_every_variant(fixed.into());
        } else {
            // Consecutive seeds have different holdings.
            (0..3).for_each(|index| drop(self.check(u64::from(fixed) + index)));
        }
    }

    fn cover_every_variant(&self, first_seed: u64) {
        let variants = F::variants(self.kind).len() as u64;
        for first in first_seed..first_seed + variants {
            let mut missing = BTreeSet::from_iter(F::required(self.kind));
            let mut programs = 0;
            while programs < F::PROGRAMS || !missing.is_empty() {
                let variant = self.variant(first);
                assert!(programs < MOST_PROGRAMS, "{variant:?} never covered {missing:?}");
                missing = &missing - &self.check(first + programs * variants);
                programs += 1;
            }
        }
    }

    fn variant(&self, seed: u64) -> Variant {
        let variants = F::variants(self.kind);
        variants[seed as usize % variants.len()]
    }

    /// Runs a seed's program, and returns what it covered.
    fn check(&self, seed: u64) -> BTreeSet<&'static str> {
        let variant = self.variant(seed);
        let program = F::generate(self.kind, &mut Rng::with_seed(seed));
        let heading = format!(
            "seed {seed}, {variant:?}\nreplay: DIFFERENTIAL_SEED={seed} cargo test -p tevring \
             --all-features --test differential -- --exact {}",
            self.name
        );
        let attempt = |program: &[F::Step]| {
            let run = Run::new(self.setup, variant);
            let description = format!("{heading}\n{}", failure::list(program, None));
            self.watchdog.expect_end_of(description, run.steps_done.clone());
            match failure::catch(|| F::play(self.kind, &run, program)) {
                Ok(()) => Ok(run.covered.take()),
                Err(message) => {
                    Err(failure::Failure { message, step: run.steps_done.load(Ordering::Relaxed) })
                }
            }
        };
        attempt(&program).unwrap_or_else(|first| {
            eprintln!("{heading}\n{}", first.describe(&program));
            let (short, last) = failure::shrink(program, first, |program| attempt(program).err());
            panic!("shrunk: {}", last.describe(&short));
        })
    }
}
