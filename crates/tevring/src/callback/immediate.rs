//! Immediates run as soon as the present handler is done, oldest first.

use super::closure::Closure;
use super::context::{Context, Handler};
use super::handle::{Registration, handle_methods};
use crate::monitor::Origin;

/// The handle of an immediate. Dropping it cancels the immediate.
#[derive(Debug)]
#[must_use = "dropping the handle cancels the immediate; call detach() to let it run"]
#[doc(alias = "tevent_immediate")]
pub struct Immediate(Registration);

handle_methods!(Immediate);

impl Immediate {
    /// Whether it has yet to run.
    pub fn is_pending(&self) -> bool {
        self.0.exists()
    }
}

impl Context {
    /// Runs `handler` in a coming pass, ahead of timers and watches.
    ///
    /// An endless chain of immediates therefore starves them. A closure of up to four words is
    /// stored without allocating.
    ///
    /// ```
    /// let ctx = tevring::Context::new()?;
    /// let soon = ctx.immediate(|_| println!("later"));
    /// assert!(soon.is_pending());
    /// ctx.run()?;
    /// assert!(!soon.is_pending());
    /// # Ok::<(), tevring::Error>(())
    /// ```
    #[doc(alias = "tevent_schedule_immediate")]
    #[track_caller]
    pub fn immediate(&self, handler: impl FnOnce(&Context) + 'static) -> Immediate {
        Immediate(Registration::of_handler(
            self,
            Origin::of_val(&handler),
            self.engine().add_immediate(Handler::Closure(Closure::once(|ctx, _| handler(ctx)))),
        ))
    }
}
