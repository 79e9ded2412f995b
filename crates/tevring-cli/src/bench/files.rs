//! `tevring bench files`: what registering a file saves when threads share it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{io, thread};

use rustix::event::{EventfdFlags, eventfd};
use tevring::op::Read;
use tevring::{Backend, Descriptor, Feature};

use super::harness::{
    Benchmark, Comparison, Contender, Named, Problem, Repeated, Repeater, Sample, Setting,
    builder_for, move_to_second_cpu, require, reserve_descriptors, second_cpu, time_for,
};

pub const NOTES: &str = "\
A read by descriptor number takes and drops a reference to the file, and two CPUs
contend for that count. A registered file needs no reference. Each thread has a ring
with 32 reads in flight, the eventfd never runs out, and the rate is that of one thread.

Examples:
  tevring bench files
  tevring bench files --workloads two-threads --rows registered --json";

/// Reads on one descriptor run one at a time, so each slot has a duplicate of its own.
const SLOTS: usize = 32;
/// What every read of a semaphore gives.
const ONE: [u8; 8] = 1u64.to_ne_bytes();

pub struct Files;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    SharedTable,
    Registered,
    SystemCall,
}

pub struct Fixture {
    counter: Arc<OwnedFd>,
    contended: bool,
}

impl Benchmark for Files {
    /// Whether a second thread reads too.
    type Workload = Named<bool>;
    type Row = Named<Access>;
    type Fixture = Fixture;

    const NAME: &str = "files";
    const WORKLOADS: &[Named<bool>] = &[
        Named::new("one-thread", false, "One thread reading an eventfd"),
        Named::new("two-threads", true, "Two threads reading one eventfd, on a CPU each"),
    ];
    const ROWS: &[Named<Access>] = &[
        Named::new("shared-table", Access::SharedTable, "Ring reads through the descriptor table"),
        Named::new("registered", Access::Registered, "Ring reads of a registered file"),
        Named::new("system-call", Access::SystemCall, "Plain read, with no loop"),
    ];
    const UNIT: &str = "reads";
    const BASELINE: &str = "shared-table";
    const COMPARISONS: &[Comparison] = &[Comparison::new(
        "registered-vs-shared-table",
        ["registered", "shared-table"],
        "a registered file against the descriptor table",
    )];
    const USES_SECOND_CPU: bool = true;

    fn fixture(&self, workload: &Named<bool>) -> Result<Fixture, Problem> {
        if workload.spec && second_cpu().is_none() {
            return Err(Problem::unavailable("it needs two CPUs, and this process may use one"));
        }
        // Two rows, on two threads.
        reserve_descriptors(4 * SLOTS as u64)?;
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE;
        let counter = eventfd(0, flags).map_err(Problem::cannot("make an eventfd"))?;
        rustix::io::write(&counter, &(u64::MAX - 1).to_ne_bytes())
            .map_err(Problem::cannot("fill the eventfd"))?;
        Ok(Fixture { counter: Arc::new(counter), contended: workload.spec })
    }

    fn contender(
        &self,
        fixture: &Fixture,
        row: &Named<Access>,
    ) -> Result<Box<dyn Contender>, Problem> {
        let reader = Reader::new(row.spec, &fixture.counter)?;
        let rival = fixture.contended.then(|| Rival::start(row.spec, Arc::clone(&fixture.counter)));
        Ok(Box::new(Readers { reader, rival: rival.transpose()? }))
    }
}

struct Readers {
    reader: Reader,
    rival: Option<Rival>,
}

impl Contender for Readers {
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem> {
        let turn = || self.reader.running(|read| time_for(length, read));
        match &self.rival {
            Some(rival) => rival.during(turn),
            None => turn(),
        }
    }

    fn setting(&self) -> Option<Setting> {
        match &self.reader {
            Reader::Ring(repeater) => repeater.setting(),
            Reader::SystemCall(_) => None,
        }
    }
}

/// One thread's way to the eventfd.
enum Reader {
    Ring(Repeater<RingReads>),
    SystemCall(Arc<OwnedFd>),
}

impl Reader {
    fn new(access: Access, counter: &Arc<OwnedFd>) -> Result<Self, Problem> {
        if access == Access::SystemCall {
            return Ok(Self::SystemCall(Arc::clone(counter)));
        }
        let context = builder_for(Backend::IoUring).build().map_err(Problem::refused)?;
        let copies: io::Result<Vec<_>> = (0..SLOTS).map(|_| counter.try_clone()).collect();
        let copies = copies.map_err(Problem::cannot("duplicate the eventfd"))?;
        let descriptors = if access == Access::Registered {
            require(&context, &[Feature::RegisteredFiles])?;
            context.register_files(copies).map_err(Problem::refused)?
        } else {
            copies.into_iter().map(|copy| context.descriptor(copy)).collect()
        };
        Ok(Self::Ring(Repeater::new(context, RingReads(descriptors), vec![ONE.to_vec(); SLOTS])))
    }

    /// Lends `turn` a way to make so many reads.
    fn running<T>(
        &self,
        turn: impl FnOnce(&dyn Fn(u64) -> Result<u64, Problem>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        match self {
            Self::Ring(repeater) => repeater.running(turn),
            Self::SystemCall(counter) => turn(&|reads| {
                for _ in 0..reads {
                    let mut value = [0; 8];
                    check(rustix::io::read(counter, &mut value).map_err(Into::into), &value)?;
                }
                Ok(reads)
            }),
        }
    }
}

struct RingReads(Vec<Descriptor>);

impl Repeated for RingReads {
    type Operation = Read<Vec<u8>>;
    type Buffer = Vec<u8>;

    fn start(&self, slot: usize, mut buffer: Vec<u8>) -> Self::Operation {
        buffer.fill(0);
        Read::new(&self.0[slot], buffer)
    }

    fn finish(&self, (result, value): (io::Result<usize>, Vec<u8>)) -> Result<Vec<u8>, Problem> {
        check(result, &value).map(|()| value)
    }
}

fn check(result: io::Result<usize>, value: &[u8]) -> Result<(), Problem> {
    match result {
        Ok(8) if value == ONE => Ok(()),
        other => Err(Problem::Failed(format!("reading the eventfd gave {other:?} and {value:?}"))),
    }
}

/// The second thread. It keeps its ring for all rounds, and sleeps between its row's turns.
struct Rival {
    turns: SyncSender<()>,
    /// One when it has begun to read, and one when it has finished.
    reports: Receiver<Result<(), Problem>>,
    stop: Arc<AtomicBool>,
}

impl Rival {
    fn start(access: Access, counter: Arc<OwnedFd>) -> Result<Self, Problem> {
        let (turns, called) = mpsc::sync_channel(1);
        let (report, reports) = mpsc::sync_channel(2);
        let stop = Arc::new(AtomicBool::new(false));
        let (stopped, last_report) = (Arc::clone(&stop), report.clone());
        let compete = move || {
            let reader = Reader::new(access, &counter)?;
            called.iter().try_for_each(|()| {
                reader.running(|read| {
                    let _ = report.send(Ok(()));
                    while !stopped.load(Relaxed) {
                        read(SLOTS as u64)?;
                    }
                    Ok(())
                })?;
                let _ = report.send(Ok(()));
                Ok(())
            })
        };
        let body = move || {
            move_to_second_cpu();
            if let Err(problem) = compete() {
                let _ = last_report.send(Err(problem));
            }
        };
        thread::Builder::new().spawn(body).map_err(Problem::cannot("start a second thread"))?;
        Ok(Self { turns, reports, stop })
    }

    /// Reads for as long as `turn` lasts.
    fn during(&self, turn: impl FnOnce() -> Result<Sample, Problem>) -> Result<Sample, Problem> {
        let hear = || self.reports.recv().map_err(|_| Problem::failed("the second thread died"))?;
        self.stop.store(false, Relaxed);
        // If the thread has ended, its report says why.
        let _ = self.turns.send(());
        hear()?;
        let sample = turn();
        self.stop.store(true, Relaxed);
        hear().and(sample)
    }
}
