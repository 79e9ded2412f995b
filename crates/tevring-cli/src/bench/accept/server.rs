//! The echo service behind each way of accepting.

use std::cell::OnceCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use tevring::op::{Accept, AcceptMany};
use tevring::{Backend, Context, Descriptor, Feature, Pass, Remote, Shot};

use super::clients;
use crate::bench::harness::{Contender, Problem, Sample, Setting, builder_for, require, time_for};
use crate::echo::listener;
use crate::echo::service::Service;

pub const BACKLOG: u16 = 128;
const BUFFERS: u16 = 256;
const BUFFER_SIZE: usize = 256;

#[derive(Clone, Copy)]
pub struct Way {
    pub backend: Backend,
    pub multishot: bool,
    pub direct: bool,
}

/// It listens through all rounds, and has clients only in its own turns.
pub struct Server {
    context: Context,
    remote: Remote,
    acceptor: Rc<Acceptor>,
    address: SocketAddr,
    burst: usize,
}

struct Acceptor {
    listener: Descriptor,
    service: Rc<Service>,
    fault: OnceCell<io::Error>,
}

/// How many clients came in a turn, or why they gave up.
type Attendance = OnceLock<io::Result<u64>>;

impl Server {
    pub fn new(way: Way, burst: usize) -> Result<Self, Problem> {
        let context = builder_for(way.backend).build().map_err(Problem::refused)?;
        if way.backend == Backend::IoUring && way.multishot {
            require(&context, &[Feature::MultishotAccept])?;
        }
        if way.direct {
            // Without DEFER_TASKRUN, the library accepts into direct descriptors one at a time.
            require(&context, &[Feature::DirectDescriptors, Feature::DeferTaskrun])?;
        }
        let cannot_listen = Problem::cannot("listen on loopback");
        let socket = listener::exclusive((Ipv4Addr::LOCALHOST, 0).into(), BACKLOG.into())
            .map_err(&cannot_listen)?;
        let address = socket.local_addr().map_err(cannot_listen)?;
        let acceptor = Rc::new(Acceptor {
            listener: context.descriptor(socket),
            service: Service::new(&context, BUFFERS, BUFFER_SIZE).map_err(Problem::refused)?,
            fault: OnceCell::new(),
        });
        if way.multishot {
            Rc::clone(&acceptor).accept_many(&context, way.direct);
        } else {
            Rc::clone(&acceptor).accept_one(&context);
        }
        let remote = context.remote().map_err(Problem::refused)?;
        Ok(Self { context, remote, acceptor, address, burst })
    }

    fn closed(&self) -> u64 {
        self.acceptor.service.closed()
    }

    fn serve(&self, clients: u64, attendance: &Attendance) -> Result<u64, Problem> {
        let before = self.closed();
        let done = || {
            self.closed() - before >= clients
                || attendance.get().is_some()
                || self.acceptor.fault.get().is_some()
        };
        self.context.run_until(done).map_err(Problem::failed)?;
        self.check(attendance).map(|()| self.closed() - before)
    }

    fn check(&self, attendance: &Attendance) -> Result<(), Problem> {
        match (self.acceptor.fault.get(), attendance.get()) {
            (Some(error), _) => Err(Problem::Failed(format!("accepting failed: {error}"))),
            (_, Some(Err(error))) => Err(Problem::Failed(format!("a client failed: {error}"))),
            _ => Ok(()),
        }
    }

    /// Serves the last clients, until as many connections have closed as were made.
    fn see_off(&self, closed_before: u64, attendance: &Attendance) -> Result<(), Problem> {
        let all_gone =
            || matches!(attendance.get(), Some(&Ok(came)) if came == self.closed() - closed_before);
        while !all_gone() {
            self.check(attendance)?;
            let pass = self.context.run_once_timeout(clients::PATIENCE).map_err(Problem::failed)?;
            if pass == Pass::Idle {
                return Err(Problem::failed("the server did not close one connection per client"));
            }
        }
        while self.context.step().map_err(Problem::failed)? == Pass::Handled {}
        Ok(())
    }
}

impl Contender for Server {
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem> {
        let (stop, attendance) = (AtomicBool::new(false), Attendance::new());
        let (address, burst, remote) = (self.address, self.burst, &self.remote);
        let closed_before = self.closed();
        let visit = || {
            attendance.get_or_init(|| clients::visit(address, burst, &stop));
            remote.wake().expect("the context outlives the turn");
        };
        thread::scope(|scope| {
            let started = thread::Builder::new().spawn_scoped(scope, visit);
            started.map_err(Problem::cannot("start the clients' thread"))?;
            let sample = time_for(length, |clients| self.serve(clients, &attendance));
            stop.store(true, Relaxed);
            self.see_off(closed_before, &attendance).and(sample)
        })
    }

    fn setting(&self) -> Option<Setting> {
        Some(Setting::of(&self.context))
    }
}

impl Acceptor {
    fn accept_one(self: Rc<Self>, ctx: &Context) {
        let pending = ctx.submit(Accept::new(&self.listener), move |ctx, result| match result {
            Ok((socket, _)) => {
                self.service.serve(ctx, socket);
                self.accept_one(ctx);
            }
            Err(error) => drop(self.fault.set(error)),
        });
        pending.detach();
    }

    fn accept_many(self: Rc<Self>, ctx: &Context, direct: bool) {
        let accept = AcceptMany::new(&self.listener);
        let accept = if direct { accept.direct() } else { accept };
        let pending = ctx.submit_multishot(accept, move |ctx, shot| match shot {
            Shot::Item(socket) => self.service.serve(ctx, socket),
            Shot::End(Err(error)) => drop(self.fault.set(error)),
            _ => {}
        });
        pending.detach();
    }
}
