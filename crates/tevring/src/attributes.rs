//! The attribute macros, with their documentation.

/// Runs an `async fn` on a new context, as [`block_on`](crate::block_on) does.
///
/// ```
/// #[tevring::main]
/// async fn main() -> std::io::Result<()> {
///     assert!(!tevring::fs::read("/proc/self/stat").await?.is_empty());
///     Ok(())
/// }
/// ```
///
/// | Option | Effect |
/// |---|---|
/// | `tokio` | Runs tokio on the same thread. It needs the `tokio` feature. |
/// | `virtual_clock` | Time jumps ahead whenever the loop would sleep: see [`VirtualClock`](crate::VirtualClock). tokio's timers keep to real time. |
/// | `threads = 4`, `threads = "all"` | Runs the function once on each core of a [`Launcher`](crate::cores::Launcher). |
/// | `pin` | With `threads`, keeps each on one CPU. |
/// | `crate = "path"` | Names tevring, if you have renamed it. |
///
/// tokio's `flavor = "current_thread"` and `worker_threads = 1` change nothing, and
/// `start_paused = true` is `virtual_clock`. Its options for several threads are refused, because
/// they run the function once and move its tasks about, and tevring does neither.
///
/// With `threads` the function takes its [`Core`](crate::cores::Core), and returns `()` or a
/// `Result<(), E>` whose error is `Send`. The first error or panic is the whole call's.
///
/// ```
/// #[tevring::main(threads = "all", pin)]
/// async fn main(core: tevring::cores::Core) -> std::io::Result<()> {
///     let listener = core.bind("127.0.0.1:0").await?;
///     println!("core {} listens on {}", core.index(), listener.local_addr()?);
///     Ok(())
/// }
/// ```
///
/// ```compile_fail
/// #[tevring::main(worker_threads = 4)] // write `threads = 4`, and take a `Core`
/// async fn main() {}
/// ```
///
/// # Panics
///
/// With the reason, if the loop cannot be started or run, or a core outlasts the launcher's grace
/// period of 10 s. To get those as errors, call `block_on` or the launcher yourself.
///
pub use tevring_macros::main;
/// Makes a test of an `async fn`, with a context of its own. The options are those of [`main`].
///
/// ```
/// #[tevring::test(virtual_clock)]
/// async fn a_day_passes_at_once() {
///     tevring::time::sleep(std::time::Duration::from_secs(24 * 3600)).await;
/// }
/// ```
///
pub use tevring_macros::test;
