//! Asking every core to finish.

use std::fmt;
use std::sync::Arc;

use super::latch::Latch;

/// The one shutdown that a launcher's cores share. Any thread may request it or wait for it.
///
/// ```
/// use tevring::cores::Launcher;
///
/// let launcher = Launcher::new();
/// let shutdown = launcher.shutdown_handle();
/// std::thread::spawn(move || shutdown.request());
/// launcher.run(async |core| {
///     core.shutdown_handle().requested().await;
///     tevring::Result::<()>::Ok(())
/// })?;
/// # Ok::<(), tevring::Error>(())
/// ```
#[derive(Clone)]
pub struct ShutdownHandle(pub(super) Arc<Latch>);

impl ShutdownHandle {
    /// Asks the cores to finish, and starts their [grace period](super::Launcher::grace_period).
    /// It does not wait, and later calls change nothing.
    pub fn request(&self) {
        self.0.set();
    }

    /// Whether anyone has asked, or a core has failed, or all have finished.
    pub fn is_requested(&self) -> bool {
        self.0.is_set()
    }

    /// Waits until [that is so](Self::is_requested). It borrows nothing and works on any executor,
    /// so it can be given to axum's `with_graceful_shutdown`.
    pub fn requested(&self) -> impl Future<Output = ()> + Send + Sync + Unpin + use<> {
        self.0.wait()
    }
}

impl fmt::Debug for ShutdownHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownHandle").field("requested", &self.is_requested()).finish()
    }
}
