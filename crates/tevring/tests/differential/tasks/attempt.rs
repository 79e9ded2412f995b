//! Polls futures from outside the loop, so that a program decides when each is polled or dropped.

use std::fmt::Debug;
use std::pin::pin;

use fastrand::Rng;
use futures_lite::future::{or, poll_once};
use tevring::Context;
use tevring::time::sleep;

use crate::calls::flight::Delay;
use crate::search::PATIENCE;

/// How long a program waits for a future.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    Finish,
    /// It is polled once, and dropped after the delay.
    Drop(Delay),
}

impl Wait {
    pub fn any(rng: &mut Rng) -> Self {
        if rng.u8(..3) == 0 { Self::Drop(Delay::any(rng)) } else { Self::Finish }
    }

    /// The future's output, unless it was dropped.
    #[track_caller]
    pub fn on<T>(
        self,
        ctx: &Context,
        what: impl Debug,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let mut future = pin!(future);
        match self {
            Self::Finish => Some(complete(ctx, what, future)),
            Self::Drop(delay) => poll(ctx, &mut future).or_else(|| {
                delay.pass(ctx);
                None
            }),
        }
    }
}

pub fn poll<F: Future + Unpin>(ctx: &Context, future: &mut F) -> Option<F::Output> {
    ctx.block_on(poll_once(future)).unwrap()
}

/// The alarm is polled first, so that it cannot make up for a lost wake-up.
#[track_caller]
pub fn complete<T>(ctx: &Context, what: impl Debug, future: impl Future<Output = T>) -> T {
    let alarm = async {
        sleep(PATIENCE).await;
        None
    };
    let output = ctx.block_on(or(alarm, async { Some(future.await) })).unwrap();
    let Some(output) = output else { panic!("waited in vain for {what:?}") };
    output
}
