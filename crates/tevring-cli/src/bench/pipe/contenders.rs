//! Drives the pipes' handlers from an event loop, or from nothing.

use std::rc::Rc;
use std::time::Duration;

use tevring::{Context, Feature, Watch};

use super::operations::Operations;
use super::rows::{LoopSpec, Method, WatchKind};
use super::traffic::{Job, Traffic};
use crate::bench::harness::{Contender, Problem, Sample, Setting, time_for};

pub fn for_method(method: Method, traffic: Rc<Traffic>) -> Result<Box<dyn Contender>, Problem> {
    Ok(match method {
        Method::Loop(spec) => Box::new(Loop::new(spec, traffic)?),
        Method::Operations => Box::new(Operations::new(traffic)?),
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

    fn time_watched(&self, length: Duration) -> Result<Sample, Problem> {
        let traffic = &*self.traffic;
        let watches = traffic.jobs().into_iter().map(|job| self.watch(job));
        let _watches = watches.collect::<Result<Vec<_>, _>>().map_err(Problem::refused)?;
        // Kernel objects are made on first need, so a refusal may come only now.
        self.context.step().map_err(Problem::refused)?;
        self.check_features()?;
        traffic.time_on(&self.context, length)
    }

    /// A ring steps down where the kernel lacks a flag, which would make the row's name untrue.
    fn check_features(&self) -> Result<(), Problem> {
        let Some(wanted) = self.spec.only_features else {
            return Ok(());
        };
        let differs = |feature: &Feature| self.context.uses(*feature) != wanted.contains(feature);
        match Setting::optional_ring_features().find(differs) {
            None => Ok(()),
            Some(feature) if wanted.contains(&feature) => Err(Problem::lacks(feature)),
            Some(feature) => {
                Err(Problem::Failed(format!("the ring uses {feature}, which was disabled")))
            }
        }
    }
}

impl Contender for Loop {
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem> {
        self.traffic.audited(|| {
            let _timer = self.traffic.far_off_timer(&self.context);
            let sample = self.time_watched(length)?;
            // One more pass hands the kernel any cancellation that is still queued.
            self.context.step().map_err(Problem::failed)?;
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
