//! `tevring echo`: a TCP echo server on completion operations.

pub mod listener;
mod options;
pub mod service;
mod worker;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use serde::Serialize;
use tevring::cores::{Core, Launcher};
use tevring::{Backend, Builder, Context, Readiness, Signal};

pub use self::options::Options;
use self::worker::Worker;
use crate::failure::Failure;
use crate::limits::raise_descriptor_limit;
use crate::output::{self, Format};

pub const AFTER_HELP: &str = "\
The bound address is printed once clients can connect. A client that shuts its side down gets the
rest of its bytes, then end of file. One that stops reading is not read from until it starts
again, and does not hold up the others. SIGTERM or SIGINT closes every connection and the port.

Examples:
  tevring echo --listen 127.0.0.1:7000
  tevring echo --listen '[::1]:7000' --backend epoll --threads 4
  tevring echo --listen 127.0.0.1:0 --json

Exit status:
  0  Stopped by SIGTERM or SIGINT
  1  The address or the back end cannot be had
  2  A bad argument or environment variable";

/// The field names are those of the JSON output.
#[derive(Serialize)]
struct Announcement {
    address: SocketAddr,
    port: u16,
    backend: &'static str,
    fallback_reason: Option<String>,
    threads: u16,
}

impl Options {
    pub fn run(self, format: Format) -> Result<(), Failure> {
        // A limit that stays low only makes clients wait sooner, and that is reported.
        let _ = raise_descriptor_limit();
        let unready = AtomicU16::new(self.threads);
        let launcher = Launcher::new().threads(self.threads.into()).context(self.context());
        launcher.run_callbacks(|ctx, core| self.serve(ctx, &core, &unready, format)).map(drop)
    }

    fn context(&self) -> Builder {
        let builder = Context::builder()
            .readiness(Readiness::Batched)
            .file_table(self.connections, 0)
            .batch_completions(Duration::from_micros(self.batch.into()));
        self.backend.into_iter().fold(builder, Builder::backend)
    }

    /// One thread's work. The last to be ready prints the address.
    fn serve(
        &self,
        ctx: &Context,
        core: &Core,
        unready: &AtomicU16,
        format: Format,
    ) -> Result<(), Failure> {
        let cannot_listen =
            |error| Failure::Failed(format!("cannot listen on {}: {error}", self.listen));
        let listener =
            core.bind_std(self.listen).and_then(listener::tuned).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let worker = Worker::new(ctx, self, listener)?;
        if core.index() == 0 {
            for signal in [Signal::TERM, Signal::INT] {
                ctx.signal(signal, |ctx, _| ctx.stop())?.detach();
            }
        }
        if unready.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.announce(address, ctx, format)?;
        }
        worker.run()?;
        core.shutdown_handle().request();
        Ok(())
    }

    fn announce(&self, address: SocketAddr, ctx: &Context, format: Format) -> Result<(), Failure> {
        let fallback_reason = ctx.fallback_reason().map(|reason| format!("{reason:#}"));
        let backend =
            if ctx.uses(tevring::Feature::IoUring) { Backend::IoUring } else { ctx.backend() };
        let (backend, threads) = (backend.name(), self.threads);
        if format == Format::Json {
            let port = address.port();
            let announcement = Announcement { address, port, backend, fallback_reason, threads };
            return output::print_json(&announcement);
        }
        let plural = if threads == 1 { "" } else { "s" };
        let why = fallback_reason.map(|reason| format!("; {reason}")).unwrap_or_default();
        output::print(&format!(
            "listening on {address} ({backend}, {threads} thread{plural}{why})\n"
        ))
    }
}
