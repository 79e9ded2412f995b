//! Multishot receive into a buffer pool.

use std::cell::Cell;
use std::rc::Rc;

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::Readiness;
use super::env::Env;
use super::multishot::Shots;
use super::net::{RECV, plan_recv};
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::{Facts, Multishot, Shot};
use crate::config::Feature;
use crate::resource::buffer::Buffer;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::resource::pool::{BufferPool, PoolBuf, Quota, QuotaGuard};
use crate::sys::ring::Sqe;

pub(super) const RECV_MANY: Facts = Facts::new("RecvMany", IoringOp::Recv, "6.0", Readiness)
    .needing(Feature::MultishotRecv)
    .multishot();

const POLL_FIRST: u16 = 1;
pub(super) const MULTISHOT: u16 = 2;
pub(super) const HAS_BUFFER: u32 = 1;
pub(super) const BUFFER_ID_SHIFT: u32 = 16;

/// Receives from a socket into pool buffers, until the stream ends or it is cancelled.
///
/// It pauses while its consumer holds its [share](RecvMany::share) of the buffers, and goes on when
/// one is dropped. So sending each buffer on is all the back-pressure that a proxy needs.
///
/// ```
/// use tevring::{Context, Shot, op};
///
/// let (ours, mut theirs) = std::os::unix::net::UnixStream::pair()?;
/// std::io::Write::write_all(&mut theirs, b"hello")?;
/// drop(theirs);
/// let ctx = Context::new()?;
/// let receive = op::RecvMany::new(&ctx.descriptor(ours), &ctx.buffer_pool(64, 4096)?);
/// let _receiving = ctx.submit_multishot(receive, |_, shot| match shot {
///     Shot::Item(buffer) => assert_eq!(&buffer[..], b"hello"),
///     other => assert!(matches!(other, Shot::End(Ok(())))),
/// });
/// ctx.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct RecvMany {
    common: Common,
    pool: BufferPool,
    quota: Rc<Quota>,
    most_held: u32,
    reads_ahead: bool,
    shots: Shots<Buffer>,
    /// The buffer that we picked for the call under way, if the kernel does not pick.
    picked: Option<PoolBuf>,
    /// Data is waiting, and the pool was empty.
    starved: bool,
    /// The current request has received something.
    delivered: bool,
    /// It has made its first attempt, which it does without waiting.
    begun: bool,
    /// The kernel may let the current request block.
    may_block: bool,
}

impl RecvMany {
    /// Receives from `socket`. A pool of another context gives `EINVAL`.
    pub fn new(socket: &Descriptor, pool: &BufferPool) -> Self {
        Self {
            common: Common::on(socket),
            pool: pool.clone(),
            quota: Rc::new(Quota {
                releases: pool.0.releases.clone(),
                held: Cell::new(0),
                waiter: Cell::new(None),
            }),
            most_held: u32::from(pool.0.count() / 4).clamp(1, 16),
            shots: Shots::new(),
            reads_ahead: false,
            picked: None,
            starved: false,
            delivered: false,
            begun: false,
            may_block: false,
        }
    }

    /// Sets how many buffers its consumer may hold: by default a quarter of the pool, at most 16.
    ///
    /// What the kernel delivers beyond that, before it can be stopped, is copied out of the pool.
    pub fn share(mut self, buffers: u32) -> Self {
        self.most_held = buffers.max(1);
        self
    }

    /// For a consumer that may never read, however many of those there are. What arrives is copied
    /// out of the pool when that runs low, and the socket's error is left for whoever asks first.
    pub(crate) fn reading_ahead(mut self) -> Self {
        self.reads_ahead = true;
        self
    }

    #[inline]
    fn is_over_quota(&self) -> bool {
        self.quota.held.get() >= self.most_held
    }

    fn bytes_left_in_share(&self) -> u32 {
        (self.most_held - self.quota.held.get()).saturating_mul(self.pool.0.size as u32)
    }

    fn park_for_pool(&mut self, env: &mut Env<'_>) -> Plan {
        self.starved = true;
        self.shots.stall(Errno::NOBUFS, env);
        self.pool.0.starved.add(env.key);
        Plan::Park
    }
}

/// Whether a multishot request on `socket` might wait for ever after its input has been shut down.
fn may_miss_end(socket: &Descriptor, env: &Env<'_>, is_limited: bool) -> bool {
    match socket.0.kind() {
        Kind::Datagrams => true,
        // Before Linux 7.0, a Unix socket's data and end could count as one wake-up. Nothing shows
        // that fix, but `SqRewind` came with it. A request with no limit can still miss the end
        // behind a long backlog, so it is watched wherever it can be.
        _ if env.has(Feature::SqRewind) && (is_limited || socket.0.raw() < 0) => false,
        _ => socket.0.is_unix(),
    }
}

// SAFETY: the plans point only into the pool, which the operation keeps alive.
unsafe impl OpImpl for RecvMany {
    op_fields!(RECV_MANY);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        (self.picked, self.delivered, self.may_block) = (None, false, false);
        if !Rc::ptr_eq(&self.pool.0.releases, env.releases) {
            return Plan::Fail(Errno::INVAL);
        }
        while let Some(socket) = self.common.socket().filter(|_| !self.is_over_quota())
            && let Some(item) =
                socket.0.unread.take_data(self.pool.0.size, || socket.0.kind().has_messages())
        {
            match item {
                Ok(received) => {
                    let held = Some(QuotaGuard::new(&self.quota));
                    self.shots.push(Buffer::on_heap(received.bytes, held), env);
                }
                Err(errno) => return Plan::Fail(errno),
            }
        }
        if self.is_over_quota() {
            self.quota.waiter.set(Some(env.key));
            return Plan::Park;
        }
        let (starved, empty) = (std::mem::take(&mut self.starved), self.pool.available() == 0);
        if empty && (starved || env.woken) {
            return self.park_for_pool(env);
        }
        if let Some(group) = env.buffer_group(&self.pool.0) {
            // An idle socket must not be told that the pool is empty.
            let has_limit = self.reads_ahead && env.has(Feature::RecvLimit);
            let may_miss_end =
                self.common.fd.as_ref().is_some_and(|fd| may_miss_end(fd, env, has_limit));
            let has_number = self.common.has_number();
            let multishot = env.has(Feature::MultishotRecv)
                && !self.common.input_is_shut()
                && (has_number || !may_miss_end);
            let at_once = self.common.has_shut_datagrams();
            self.may_block = !multishot && !at_once;
            // Otherwise the kernel may empty the socket before a cancel reaches it.
            let is_limited = multishot && has_limit;
            let request = Sqe {
                flags: Sqe::BUFFER_SELECT,
                ioprio: u16::from(empty && !at_once) * POLL_FIRST
                    + u16::from(multishot) * MULTISHOT,
                op_flags: if at_once { libc::MSG_DONTWAIT as u32 } else { 0 },
                buf_index: group,
                file_index: if is_limited { self.bytes_left_in_share() } else { 0 },
                ..Sqe::default()
            };
            return match env.in_ring(&RECV, &self.common, request) {
                Some(request) if multishot && may_miss_end => Plan::RingUntilShut(request),
                Some(request) => Plan::Ring(request),
                None => Plan::Fail(Errno::OPNOTSUPP),
            };
        }
        let may_try_first = !std::mem::replace(&mut self.begun, true) && !empty;
        if !(env.woken || starved || may_try_first) {
            return Plan::Wait(Wait::READ);
        }
        self.picked = self.pool.0.pick();
        match &self.picked {
            Some(pool_buf) => {
                plan_recv(env, &self.common, pool_buf.start(), self.pool.0.size, libc::MSG_DONTWAIT)
            }
            None => self.park_for_pool(env),
        }
    }

    fn on_result(&mut self, outcome: Outcome, env: &mut Env<'_>) -> Progress {
        let pool_buf = match outcome.flags & HAS_BUFFER {
            0 => self.picked.take(),
            _ => self.pool.0.claim((outcome.flags >> BUFFER_ID_SHIFT) as u16),
        };
        if outcome.result == Ok(0) && self.may_block {
            self.common.note_blocking_zero();
        }
        match outcome.result {
            Ok(len) if len > 0 || self.common.was_empty_message() => {
                let over_quota =
                    self.is_over_quota() || self.reads_ahead && self.pool.0.is_running_low();
                let held = || Some(QuotaGuard::new(&self.quota));
                let buffer = match pool_buf.map(|pool_buf| Buffer::pooled(pool_buf, len, held())) {
                    Some(buffer) if !over_quota => buffer,
                    surplus => {
                        Buffer::on_heap(surplus.as_deref().unwrap_or_default().to_vec(), held())
                    }
                };
                self.shots.push(buffer, env);
                self.delivered = true;
                if self.is_over_quota() { Progress::Interrupt } else { Progress::Again }
            }
            Err(Errno::NOBUFS) => {
                self.pool.0.widen_window();
                // After a success, Linux 6.1 wants a buffer before it knows of more data.
                self.starved = !self.delivered;
                Progress::Again
            }
            result => {
                if self.starved {
                    self.pool.0.starved.remove(env.key);
                }
                self.common.result = match (result, &self.common.fd) {
                    (Err(errno), Some(socket)) if self.reads_ahead => {
                        let is_kept = !self.common.was_stopped && socket.keep_receive_error(errno);
                        if is_kept { Ok(0) } else { result }
                    }
                    _ if self.reads_ahead => result,
                    _ => self.common.unless_broken(result),
                };
                Progress::Done
            }
        }
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Input
    }

    fn blocked_on(&mut self) -> Option<Wait> {
        self.picked = None;
        Some(Wait::READ)
    }

    fn put_back(&mut self) {
        let Some(socket) = &self.common.fd else { return };
        self.common.keep_receive_error();
        for buffer in self.shots.unwind() {
            socket.put_back_bytes(buffer.to_vec());
        }
    }

    fn force_error(&mut self, errno: Errno) {
        (self.shots, self.common.result) = (Shots::new(), Err(errno));
    }
}

impl Multishot for RecvMany {
    type Item = Buffer;

    #[inline]
    fn has_shot(&self) -> bool {
        self.shots.len() > 0
    }

    #[inline]
    fn next_shot(&mut self) -> Shot<Buffer> {
        self.shots.next(&self.common)
    }
}
