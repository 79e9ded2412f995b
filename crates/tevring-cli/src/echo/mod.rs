//! `tevring echo`: a TCP echo server on completion operations.

pub mod listener;
mod options;
pub mod service;
mod worker;

use std::net::{SocketAddr, TcpListener};
use std::panic::resume_unwind;
use std::sync::mpsc;
use std::thread::{self, Scope, ScopedJoinHandle};

use serde::Serialize;
use tevring::{Backend, Context, Remote, Signal};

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
        let cannot_listen =
            |error| Failure::Failed(format!("cannot listen on {}: {error}", self.listen));
        let mut listeners =
            listener::group(self.listen, self.threads.into()).map_err(cannot_listen)?;
        let address = listeners[0].local_addr().map_err(cannot_listen)?;

        // This thread serves too, so that a lone one has the descriptor table to itself.
        let worker = Worker::new(&self, listeners.swap_remove(0))?;
        let context = worker.context();
        for signal in [Signal::TERM, Signal::INT] {
            context.signal(signal, |ctx, _| ctx.stop())?.detach();
        }
        thread::scope(|scope| {
            let start = |listener| Helper::start(scope, &self, listener, context);
            let helpers = listeners.into_iter().map(start).collect::<Result<Vec<_>, _>>()?;
            self.announce(address, context, format)?;
            worker.run()?;
            helpers.into_iter().try_for_each(Helper::finish)
        })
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

/// A further thread. It stops when this is dropped, and stops the first thread when it ends.
struct Helper<'scope> {
    stopper: Stopper,
    thread: ScopedJoinHandle<'scope, Result<(), Failure>>,
}

impl<'scope> Helper<'scope> {
    /// Returns once the thread is ready to serve.
    fn start(
        scope: &'scope Scope<'scope, '_>,
        options: &'scope Options,
        listener: TcpListener,
        first: &Context,
    ) -> Result<Self, Failure> {
        let first = first.remote()?;
        let (ready, readiness) = mpsc::sync_channel(1);
        let serve = move || {
            let _first = Stopper(first);
            let worker = Worker::new(options, listener)?;
            let _ = ready.send(Stopper(worker.context().remote()?));
            worker.run()
        };
        let thread = thread::Builder::new()
            .spawn_scoped(scope, serve)
            .map_err(|error| Failure::Failed(format!("cannot start a thread: {error}")))?;
        match readiness.recv() {
            Ok(stopper) => Ok(Self { stopper, thread }),
            Err(_) => Err(join(thread).expect_err("only a failure ends a thread before it serves")),
        }
    }

    fn finish(self) -> Result<(), Failure> {
        drop(self.stopper);
        join(self.thread)
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// Stops another thread's context when dropped.
struct Stopper(Remote);

impl Drop for Stopper {
    fn drop(&mut self) {
        // This fails only if the context has gone already.
        let _ = self.0.post(Context::stop);
    }
}
