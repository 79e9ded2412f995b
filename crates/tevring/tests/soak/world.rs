//! One context with its servers, and the rounds of work that are played on it.

use std::pin::Pin;
use std::rc::Rc;

use fastrand::Rng;
use tevring::{Context, Signal};
use tevring_testkit::Setup;

use crate::stage::Stage;
use crate::tally::Tally;
use crate::{clients, files, servers, upsets};

pub const WORKERS: u32 = 4;

type Job = fn(Rc<Stage>, Rng) -> Pin<Box<dyn Future<Output = ()>>>;

macro_rules! jobs {
    ($($job:path => $most:expr),* $(,)?) => {
        &[$((|stage, rng| Box::pin($job(stage, rng)), $most)),*]
    };
}

/// Each kind of work, and how many of it a round may have at once.
const JOBS: &[(Job, u32)] = jobs![
    clients::impatient_stream => 5,
    clients::impatient_operations => 5,
    files::by_operations => 2,
    files::by_async_file => 2,
    files::abandoned_open => 2,
    upsets::timers => 3,
    upsets::nudges => 2,
];

pub struct World {
    ctx: Context,
    stage: Rc<Stage>,
    setup: Setup,
    rng: Rng,
    rounds: u32,
}

impl World {
    pub fn new(setup: &Setup, seed: u64) -> Self {
        let ctx = setup.builder().max_workers(WORKERS).build().unwrap();
        let mut rng = Rng::with_seed(seed);
        let tally = Rc::new(Tally::default());
        let seen = tally.clone();
        let signals = ctx.signal(Signal::realtime(0), move |_, event| {
            seen.nudges_seen.add(event.count() as usize);
        });
        signals.unwrap().detach();
        let servers = servers::start(&ctx, &tally);
        let stage = Rc::new(Stage::new(tally, servers, &mut rng));
        Self { ctx, stage, setup: setup.clone(), rng, rounds: 0 }
    }

    pub fn rounds(&self) -> u32 {
        self.rounds
    }

    pub fn tally(&self) -> &Tally {
        &self.stage.tally
    }

    /// Starts some of every kind of work at once, and runs until all of it is accounted for.
    pub fn play_round(&mut self) {
        let mut jobs = Vec::new();
        for &(job, most) in JOBS {
            jobs.extend(std::iter::repeat_n(job, self.rng.u32(1..=most) as usize));
        }
        self.rng.shuffle(&mut jobs);
        let start = |job: Job| self.ctx.spawn(job(self.stage.clone(), self.rng.fork()));
        let tasks: Vec<_> = jobs.into_iter().map(start).collect();
        if self.rounds.is_multiple_of(3) {
            for _ in 0..self.rng.u32(..200) {
                self.ctx.step().unwrap();
            }
            upsets::fork(&self.ctx, &self.setup, &mut self.rng);
            self.tally().forks.add(1);
        }
        for task in tasks {
            self.ctx.block_on(task).unwrap().unwrap();
        }
        self.ctx.run_until(|| self.tally().is_at_rest()).unwrap();
        self.ctx.block_on(files::flush_spare_buffers()).unwrap();
        self.tally().assert_balanced();
        self.rounds += 1;
    }

    pub fn end(self) {
        self.tally().assert_all_kinds_happened();
        drop(self.ctx);
        assert_eq!(self.stage.folder.path().read_dir().unwrap().count(), 0, "files were left");
    }
}
