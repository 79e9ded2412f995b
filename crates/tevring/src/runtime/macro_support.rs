//! What `#[tevring::main]` and `#[tevring::test]` expand to. It is outside the stable interface.
//!
//! The function's type is its author's, and leaves only a panic for a loop that cannot run.

use super::cores::{Core, Launcher};
use crate::callback::Context;
use crate::clock::VirtualClock;
use crate::error::Error;
use crate::monitor::Origin;

#[track_caller]
fn cannot_run(name: &str, error: &Error) -> ! {
    panic!("tevring cannot run `{name}`: {error}")
}

/// Names a type, in code that never runs.
pub fn absent<T>() -> T {
    unreachable!()
}

/// Runs the function on this thread.
#[track_caller]
pub fn block_on<T>(
    name: &str,
    tokio: bool,
    virtual_clock: bool,
    body: impl Future<Output = T>,
) -> T {
    let builder = Context::builder();
    let builder = if virtual_clock { builder.clock(VirtualClock::new()) } else { builder };
    let origin = Origin::of_val(&body);
    let result = builder.build().and_then(|ctx| match tokio {
        #[cfg(feature = "tokio")]
        true => super::compat::tokio::block_on_from(&ctx, origin, body),
        _ => ctx.block_on_from(origin, body),
    });
    match result {
        Ok(output) => output,
        Err(error) => cannot_run(name, &error),
    }
}

/// Runs the function on each core.
#[track_caller]
pub fn on_cores<F: Future<Output: CoreOutput>>(
    name: &str,
    tokio: bool,
    threads: Option<usize>,
    pin: bool,
    body: impl Fn(Core) -> F + Sync,
) -> F::Output {
    let launcher = threads.into_iter().fold(Launcher::new().pin(pin), Launcher::threads);
    let launcher = match tokio {
        #[cfg(feature = "tokio")]
        true => launcher.tokio(true),
        _ => launcher,
    };
    match launcher.run(async |core| body(core).await.into_result().map_err(Failure::Own)) {
        Ok(_) => F::Output::from_result(Ok(())),
        Err(Failure::Own(error)) => F::Output::from_result(Err(error)),
        Err(Failure::Launcher(error)) => cannot_run(name, &error),
    }
}

enum Failure<E> {
    Own(E),
    Launcher(Error),
}

impl<E> From<Error> for Failure<E> {
    fn from(error: Error) -> Self {
        Self::Launcher(error)
    }
}

/// What a function that runs on each core may return.
#[diagnostic::on_unimplemented(
    message = "with `threads`, the function must return `()` or `Result<(), E>` with a `Send` error",
    note = "`io::Error` and `Box<dyn Error + Send + Sync>` are `Send`"
)]
pub trait CoreOutput {
    /// What goes back to the calling thread.
    type Error: Send;
    /// Takes it apart.
    fn into_result(self) -> Result<(), Self::Error>;
    /// Puts it together again.
    fn from_result(result: Result<(), Self::Error>) -> Self;
}

impl CoreOutput for () {
    type Error = std::convert::Infallible;

    fn into_result(self) -> Result<(), Self::Error> {
        Ok(())
    }

    fn from_result(_: Result<(), Self::Error>) {}
}

#[diagnostic::do_not_recommend]
impl<E: Send> CoreOutput for Result<(), E> {
    type Error = E;

    fn into_result(self) -> Self {
        self
    }

    fn from_result(result: Self) -> Self {
        result
    }
}
