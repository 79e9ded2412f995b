//! Drives the pipes' handlers from an event loop, or from nothing.

use std::rc::Rc;
use std::time::Duration;

use tevring::{Context, Feature, Timer, Watch};

use super::rows::{LoopSpec, Method, WatchKind};
use super::traffic::{Job, Traffic};
use crate::bench::harness::{Contender, Problem, Sample, Setting, time_for};

pub fn for_method(method: Method, traffic: Rc<Traffic>) -> Result<Box<dyn Contender>, Problem> {
    Ok(match method {
        Method::Loop(spec) => Box::new(Loop::new(spec, traffic)?),
        Method::HandlersAlone => Box::new(HandlersAlone(traffic)),
    })
}

struct HandlersAlone(Rc<Traffic>);

impl Contender for HandlersAlone {
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem> {
        let traffic = &self.0;
        traffic.audited(|| {
            time_for(length, |bytes| {
                (0..bytes).for_each(|_| traffic.handle_next());
                traffic.check().map(|()| bytes)
            })
        })
    }

    fn setting(&self) -> Option<Setting> {
        None
    }
}

/// The watches last one turn, as any left on a pipe would slow the other rows' writes. The
/// context lasts all rounds, as the kernel would tear a ring down during another row's turn.
struct Loop {
    spec: LoopSpec,
    context: Context,
    traffic: Rc<Traffic>,
}

impl Loop {
    fn new(spec: LoopSpec, traffic: Rc<Traffic>) -> Result<Self, Problem> {
        let mut builder = Context::builder().backend(spec.backend).readiness(spec.readiness);
        if let Some(wanted) = spec.only_features {
            let unwanted =
                Setting::optional_ring_features().filter(|feature| !wanted.contains(feature));
            builder = unwanted.fold(builder, tevring::Builder::disable);
        }
        let context = builder.build().map_err(Problem::refused)?;
        Ok(Self { spec, context, traffic })
    }

    fn watch(&self, job: Job) -> tevring::Result<Watch> {
        let (end, interest) = self.traffic.trigger(job);
        let traffic = Rc::clone(&self.traffic);
        match self.spec.watches {
            WatchKind::Owned => {
                self.context.watch(Rc::clone(end), interest, move |_, _| traffic.handle(job))
            }
            WatchKind::Borrowed => {
                self.context.watch_borrowed(end, interest, move |_, _| traffic.handle(job))
            }
        }
    }

    /// The timer that every wait has to allow for. It also ends a turn that has stalled.
    fn far_off_timer(&self) -> Timer {
        const PERIOD: Duration = Duration::from_secs(30);
        let traffic = Rc::clone(&self.traffic);
        let mut seen = 0;
        self.context.every(PERIOD, move |_, _| {
            if std::mem::replace(&mut seen, traffic.bytes_read()) == seen {
                traffic.fail(format!("no byte was read for {PERIOD:?}"));
            }
        })
    }

    fn time_watched(&self, length: Duration) -> Result<Sample, Problem> {
        let traffic = &*self.traffic;
        let watches = traffic.jobs().into_iter().map(|job| self.watch(job));
        let _watches = watches.collect::<Result<Vec<_>, _>>().map_err(Problem::refused)?;
        // Kernel objects are made on first need, so a refusal may come only now.
        self.context.step().map_err(Problem::refused)?;
        self.check_features()?;
        time_for(length, |bytes| {
            let before = traffic.bytes_read();
            let done = || traffic.bytes_read() - before >= bytes || traffic.has_failed();
            self.context.run_until(done).map_err(failed)?;
            traffic.check().map(|()| traffic.bytes_read() - before)
        })
    }

    /// A ring steps down where the kernel lacks a flag, which would make the row's name untrue.
    fn check_features(&self) -> Result<(), Problem> {
        let Some(wanted) = self.spec.only_features else {
            return Ok(());
        };
        let differs = |feature: &Feature| self.context.uses(*feature) != wanted.contains(feature);
        match Setting::optional_ring_features().find(differs) {
            None => Ok(()),
            Some(feature) if wanted.contains(&feature) => Err(Problem::unavailable(format!(
                "{feature} is absent or disabled (it needs Linux {})",
                feature.first_kernel()
            ))),
            Some(feature) => {
                Err(Problem::Failed(format!("the ring uses {feature}, which was disabled")))
            }
        }
    }
}

impl Contender for Loop {
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem> {
        self.traffic.audited(|| {
            let _timer = self.far_off_timer();
            let sample = self.time_watched(length)?;
            // One more pass hands the kernel any cancellation that is still queued.
            self.context.step().map_err(failed)?;
            if self.traffic.is_held() {
                return Err(Problem::Failed("a dropped watch still holds its pipe".into()));
            }
            Ok(sample)
        })
    }

    fn setting(&self) -> Option<Setting> {
        Some(Setting::of(&self.context))
    }
}

fn failed(error: tevring::Error) -> Problem {
    Problem::Failed(error.to_string())
}
