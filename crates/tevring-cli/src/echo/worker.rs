//! One thread's share of the server: a context and a listener.

use std::cell::Cell;
use std::io::{self, Write};
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Once;

use tevring::op::AcceptMany;
use tevring::{Context, Shot};

use super::options::Options;
use super::service::Service;
use crate::failure::Failure;

pub struct Worker<'a> {
    context: &'a Context,
    fault: Rc<Cell<Option<io::Error>>>,
}

impl<'a> Worker<'a> {
    pub fn new(
        context: &'a Context,
        options: &Options,
        listener: TcpListener,
    ) -> Result<Self, Failure> {
        let service = Service::new(context, options.buffers, options.buffer_size as usize)?;
        let fault = Rc::new(Cell::new(None));

        let noted = Rc::clone(&fault);
        let accept = AcceptMany::new(&context.descriptor(listener)).direct();
        let accepting = context.submit_multishot(accept, move |ctx, shot| match shot {
            Shot::Item(socket) => service.serve(ctx, socket),
            Shot::Stalled(error) => warn_of_waiting_clients(&error),
            Shot::End(result) => {
                noted.set(result.err());
                ctx.stop();
            }
            _ => {}
        });
        accepting.detach();
        Ok(Self { context, fault })
    }

    /// Serves until the context is stopped.
    pub fn run(&self) -> Result<(), Failure> {
        self.context.run()?;
        self.fault.take().map_or(Ok(()), |error| {
            Err(Failure::Failed(format!("cannot accept connections: {error}")))
        })
    }
}

/// Once only, so that clients cannot fill the log.
fn warn_of_waiting_clients(error: &io::Error) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        let _ = writeln!(
            io::stderr(),
            "warning: new clients must wait for others to leave: {error}; \
             raise --connections or the hard descriptor limit (ulimit -Hn)"
        );
    });
}
