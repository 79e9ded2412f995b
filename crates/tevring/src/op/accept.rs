//! Accepting connections, one or many.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::Readiness;
use super::close::INSTALL;
use super::env::{Destination, Env, made};
use super::multishot::Shots;
use super::net::unblocked;
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Backoff, Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::{Address, Facts, Multishot, Operation, Shot, SystemCall};
use crate::config::Feature;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::call::{address, listen_backlog};
use crate::sys::ring::Sqe;

pub(super) const ACCEPT: Facts = Facts::new("Accept", IoringOp::Accept, "5.11", Readiness);
pub(super) const ACCEPT_MANY: Facts = Facts::new("AcceptMany", IoringOp::Accept, "5.19", Readiness)
    .needing(Feature::MultishotAccept)
    .multishot();

const MULTISHOT: u16 = 1;

fn plan_accept(
    env: &Env<'_>,
    common: &Common,
    destination: &Destination,
    peer: Option<&mut Address>,
) -> Plan {
    let (name, len) =
        peer.map_or((0, 0), |peer| (address(&raw mut peer.storage), address(&raw mut peer.len)));
    let (flags, file_index) = (destination.flags(0), destination.file_index());
    let request = Sqe { op_flags: flags, file_index, ..Sqe::of(name, 0, len) };
    let call = SystemCall::new(libc::SYS_accept4, [common.raw(), name, len, flags as usize]);
    unblocked(env.either(&ACCEPT, common, request, call), common)
}

fn direct_destination(listener: &Common) -> Destination {
    let mut destination = Destination::for_socket(listener.kind().unwrap_or(Kind::Stream));
    destination.direct = true;
    destination
}

/// Notes the family of a connection that has no number to ask by.
fn inherit_family(connection: &Descriptor, listener: &Common) {
    if connection.0.raw() < 0 {
        connection.0.unix.set(listener.fd.as_ref().map(|listener| listener.0.is_unix()));
    }
}

/// Accepts one connection, as `accept4(2)` does, and gives its peer's address.
///
/// If an abandoned operation left one behind, that comes first, direct or not as it was accepted.
pub struct Accept {
    common: Common,
    destination: Destination,
    peer: Address,
    connection: Option<Descriptor>,
}

impl Accept {
    /// Accepts from `listener`.
    pub fn new(listener: &Descriptor) -> Self {
        Self {
            common: Common::on(listener),
            destination: Destination::default(),
            peer: Address::blank(),
            connection: None,
        }
    }

    /// Makes it a direct descriptor. A full file table gives `ENFILE`, and leaves the client waiting.
    pub fn direct(mut self) -> Self {
        self.destination = direct_destination(&self.common);
        self
    }
}

// SAFETY: the plans point only to the address, which is in the operation.
unsafe impl OpImpl for Accept {
    op_fields!(ACCEPT);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        match self.common.fd.as_ref().and_then(|listener| listener.0.unread.take_connection()) {
            Some((connection, peer)) => {
                // A multishot request names no peer, and only an ordinary descriptor can be asked.
                let install = env
                    .in_ring(&INSTALL, &Common::on(&connection), Sqe::default())
                    .filter(|_| peer.is_none() && connection.0.raw() < 0);
                self.peer = peer.map_or_else(|| Address::of_peer(connection.0.raw()), |peer| *peer);
                (self.common.result, self.connection) = (Ok(0), Some(connection));
                install.map_or(Plan::Done, Plan::Ring)
            }
            None if !self.destination.prepare(env) => Plan::Fail(Errno::NFILE),
            None => plan_accept(env, &self.common, &self.destination, Some(&mut self.peer)),
        }
    }

    fn on_result(&mut self, outcome: Outcome, env: &mut Env<'_>) -> Progress {
        if self.connection.is_some() {
            if let Ok(number) = outcome.result {
                // SAFETY: a success is the descriptor that was installed, which nothing else owns.
                let installed = unsafe { OwnedFd::from_raw_fd(number as RawFd) };
                self.peer = Address::of_peer(installed.as_raw_fd());
            }
            return Progress::Done;
        }
        self.common.result = outcome.result;
        // SAFETY: a success is the new connection.
        self.connection = unsafe { self.destination.finish(&self.common, self.common.kind(), env) };
        self.connection.iter().for_each(|connection| inherit_family(connection, &self.common));
        Progress::Done
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Input
    }

    fn put_back(&mut self) {
        if let (Some(listener), Some(connection), Ok(_)) =
            (&self.common.fd, self.connection.take(), self.common.result)
        {
            listener.put_back_connection(connection, Some(Box::new(self.peer)));
        }
    }
}

impl Operation for Accept {
    type Output = io::Result<(Descriptor, Address)>;

    fn into_output(self) -> Self::Output {
        made(&self.common, self.connection.map(|connection| (connection, self.peer)))
    }
}

/// Accepts connections until it is cancelled.
///
/// ```
/// use std::net::{TcpListener, TcpStream};
/// use tevring::{Context, Shot, op};
///
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// let _client = TcpStream::connect(listener.local_addr()?)?;
/// let ctx = Context::new()?;
/// let accept = op::AcceptMany::new(&ctx.descriptor(listener)).direct();
/// let _accepting = ctx.submit_multishot(accept, |ctx, shot| {
///     assert!(matches!(shot, Shot::Item(connection) if connection.is_direct()));
///     ctx.stop();
/// });
/// ctx.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct AcceptMany {
    common: Common,
    destination: Destination,
    shots: Shots<Descriptor>,
    backoff: Backoff,
    /// How many connections the kernel might take before we can stop it.
    burst: Option<u32>,
    /// Whether the reservation is for a burst rather than for one connection.
    reserved_burst: bool,
    most_ahead: usize,
}

impl AcceptMany {
    /// Accepts from `listener`.
    pub fn new(listener: &Descriptor) -> Self {
        Self {
            common: Common::on(listener),
            destination: Destination::default(),
            shots: Shots::new(),
            backoff: Backoff::default(),
            burst: None,
            reserved_burst: false,
            most_ahead: usize::MAX,
        }
    }

    /// Makes the connections direct descriptors. While the file table is full, clients wait.
    ///
    /// It takes one request for each connection unless the ring has `DEFER_TASKRUN` and the table
    /// has three backlogs' worth of free slots.
    pub fn direct(mut self) -> Self {
        self.destination = direct_destination(&self.common);
        self
    }

    /// For a consumer that takes connections when it likes, rather than as they come.
    pub(crate) fn at_most_ahead(mut self, connections: usize) -> Self {
        self.most_ahead = connections;
        self
    }

    /// A multishot request drops a client that it has no slot for. So it runs only with a whole
    /// backlog's worth in reserve, and only where the kernel accepts nothing between our waits.
    fn reserve_burst(&mut self, env: &mut Env<'_>) -> bool {
        if !(env.has(Feature::DeferTaskrun) && env.table().direct_in_ring.get()) {
            return false;
        }
        let listener = self.common.fd.as_ref().map(|fd| fd.0.raw()).filter(|&fd| fd >= 0);
        let burst =
            *self.burst.get_or_insert_with(|| listen_backlog(listener).min(1 << 20) * 3 / 2 + 2);
        if env.table().direct_free() >= 2 * burst {
            self.destination.reservation = env.table().reserve(burst);
        }
        self.destination.reservation.is_some()
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for AcceptMany {
    op_fields!(ACCEPT_MANY);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        self.destination.reservation = None;
        while let Some((connection, _)) =
            self.common.fd.as_ref().and_then(|listener| listener.0.unread.take_connection())
        {
            self.shots.push(connection, env);
        }
        if self.is_full() {
            return Plan::Park;
        }
        if let Some(sleep) = self.backoff.sleep() {
            return sleep;
        }
        // Without the ring, one connection a round is fair and needs no call that fails.
        if env.ring.is_none() && !env.woken && self.common.result.is_ok() {
            return Plan::Wait(Wait::READ);
        }
        let multishot = env.has(Feature::MultishotAccept)
            && !self.common.input_is_shut()
            && (!self.destination.direct || self.reserve_burst(env));
        self.reserved_burst = multishot && self.destination.direct;
        if !self.destination.prepare(env) {
            self.shots.stall(Errno::NFILE, env);
            let key = env.key;
            env.table().waiters.add(key);
            return Plan::Park;
        }
        match plan_accept(env, &self.common, &self.destination, None) {
            Plan::Ring(request) if multishot => {
                let request = Sqe { ioprio: MULTISHOT, ..request };
                match &self.common.fd {
                    Some(listener) if listener.0.raw() >= 0 && listener.0.is_unix() => {
                        Plan::RingUntilShut(request)
                    }
                    _ => Plan::Ring(request),
                }
            }
            plan => plan,
        }
    }

    fn on_result(&mut self, outcome: Outcome, env: &mut Env<'_>) -> Progress {
        match outcome.result {
            Ok(number) => {
                let keep_free = self.burst.unwrap_or(0) / 2;
                let spare = (self.reserved_burst && env.table().direct_free() > keep_free)
                    .then(|| env.table().reserve(1))
                    .flatten();
                let running_low = self.reserved_burst && spare.is_none();
                let slot = spare.or_else(|| {
                    self.destination.reservation.as_mut().map(|reserved| reserved.split_one())
                });
                // SAFETY: a success is the new connection.
                let connection =
                    unsafe { self.destination.adopt(number, slot, self.common.kind(), env) };
                inherit_family(&connection, &self.common);
                self.shots.push(connection, env);
                (self.backoff, self.common.result) = (Backoff::default(), Ok(0));
                return if running_low || self.is_full() {
                    Progress::Interrupt
                } else {
                    Progress::Again
                };
            }
            Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS)) => {
                self.shots.stall(errno, env);
                self.backoff.failed();
            }
            // These belong to one client, which has gone.
            Err(
                Errno::CONNABORTED
                | Errno::PROTO
                | Errno::NETDOWN
                | Errno::NOPROTOOPT
                | Errno::HOSTDOWN
                | Errno::NONET
                | Errno::HOSTUNREACH
                | Errno::NETUNREACH,
            ) => {}
            Err(errno) => {
                self.common.result = Err(errno);
                self.destination.reservation = None;
                if let Some(table) = &env.registry.table {
                    table.waiters.remove(env.key);
                }
                return Progress::Done;
            }
        }
        Progress::Again
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Input
    }

    fn put_back(&mut self) {
        if let Some(listener) = &self.common.fd {
            self.shots
                .unwind()
                .for_each(|connection| listener.put_back_connection(connection, None));
        }
    }

    fn force_error(&mut self, errno: Errno) {
        (self.shots, self.common.result) = (Shots::new(), Err(errno));
    }
}

impl Multishot for AcceptMany {
    type Item = Descriptor;

    fn has_shot(&self) -> bool {
        self.shots.len() > 0
    }

    fn is_full(&self) -> bool {
        self.shots.len() >= self.most_ahead
    }

    fn next_shot(&mut self) -> Shot<Descriptor> {
        self.shots.next(&self.common)
    }
}
