//! Multishot `recvmsg` into a buffer pool.

use std::cell::Cell;
use std::rc::Rc;

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::Readiness;
use super::env::Env;
use super::message::RECV_MSG;
use super::multishot::Shots;
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::recv_many::{BUFFER_ID_SHIFT, HAS_BUFFER, MULTISHOT};
use super::{Address, Facts, Multishot, Shot};
use crate::config::Feature;
use crate::resource::buffer::Buffer;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::resource::pool::{BufferPool, Quota, QuotaGuard};
use crate::resource::unread::Received;
use crate::sys::call::{Header, Span, address};
use crate::sys::ring::Sqe;

pub(super) const RECV_MSG_MANY: Facts =
    Facts::new("RecvMsgMany", IoringOp::Recvmsg, "6.0", Readiness)
        .needing(Feature::MultishotRecv)
        .multishot();

/// The ring starts each buffer with four words, of which the first is the name's length and the
/// last the flags. Then comes the name, and then the datagram.
const NAME_START: usize = 16;
const DATAGRAM_START: usize = 128;

/// What [`RecvMsgMany`] receives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Datagram {
    /// Its contents.
    pub bytes: Buffer,
    /// The sender, where the protocol names it.
    pub from: Address,
    /// It was longer than the room for it, and the rest is gone.
    pub truncated: bool,
}

/// Receives datagrams and their senders, until the socket is shut down, fails or it is cancelled.
///
/// The first 128 bytes of each pool buffer are set aside for the sender. It pauses while its
/// consumer holds a quarter as many datagrams as the pool has buffers. It never stalls: if others
/// have emptied the pool, it allocates.
///
/// ```
/// use std::net::UdpSocket;
/// use tevring::{Context, Shot, op};
///
/// let (server, client) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
/// client.send_to(b"ping", server.local_addr()?)?;
/// let ctx = Context::new()?;
/// let server = ctx.descriptor(server);
/// let receive = op::RecvMsgMany::new(&server, &ctx.buffer_pool(1024, 2048)?);
/// let _echo = ctx.submit_multishot(receive, move |ctx, shot| {
///     if let Shot::Item(datagram) = shot {
///         let reply = op::SendMsg::new(&server, datagram.bytes).to(datagram.from);
///         ctx.submit(reply, |_, _| {}).detach();
///     }
/// });
/// ctx.run_until(|| ctx.counters().handlers == 2)?;
/// assert_eq!(client.recv(&mut [0; 8])?, 4);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct RecvMsgMany {
    common: Common,
    pool: BufferPool,
    quota: Rc<Quota>,
    shots: Shots<Datagram>,
    /// The room for a single call that is under way.
    single: Option<Buffer>,
    /// The kernel had no buffer, so the next call brings its own.
    starved: bool,
    /// Each single call but the first waits for readiness, so that a flood starves nothing.
    must_wait: bool,
    from: Address,
    span: [Span; 1],
    header: Header,
}

impl RecvMsgMany {
    /// Receives from `socket`. It gives `EINVAL` unless that is a datagram socket, and the pool is
    /// this context's and has buffers of more than 128 bytes.
    pub fn new(socket: &Descriptor, pool: &BufferPool) -> Self {
        let releases = pool.0.releases.clone();
        Self {
            common: Common::on(socket),
            pool: pool.clone(),
            quota: Rc::new(Quota { releases, held: Cell::new(0), waiter: Cell::new(None) }),
            shots: Shots::new(),
            single: None,
            starved: false,
            must_wait: false,
            from: Address::default(),
            span: [[0; 2]],
            header: Header::default(),
        }
    }

    #[inline]
    fn is_over_quota(&self) -> bool {
        self.quota.held.get() >= u32::from(self.pool.0.count() / 4).max(1)
    }

    #[inline]
    fn push(&mut self, mut bytes: Buffer, from: Address, flags: i32, env: &mut Env<'_>) {
        bytes.held = Some(QuotaGuard::new(&self.quota));
        self.shots.push(Datagram { bytes, from, truncated: flags & libc::MSG_TRUNC != 0 }, env);
    }

    /// Takes in a buffer that a multishot request has filled.
    #[inline]
    fn push_framed(&mut self, framed: Buffer, env: &mut Env<'_>) -> Option<()> {
        let word = |at: usize| Some(i32::from_ne_bytes(*framed.get(at..)?.first_chunk()?));
        let (name, flags) = (framed.get(NAME_START..DATAGRAM_START)?, word(12)?);
        let from = Address::from_sockaddr(name.get(..word(0)? as usize).unwrap_or(name))?;
        let bytes = match framed.after(DATAGRAM_START) {
            Some(bytes) if !self.is_over_quota() => bytes,
            // What comes before the request can be stopped must leave the pool to others.
            surplus => Buffer::on_heap(surplus.as_deref().unwrap_or_default().to_vec(), None),
        };
        self.push(bytes, from, flags, env);
        Some(())
    }

    fn plan_single(&mut self, room: usize, env: &Env<'_>) -> Plan {
        let picked = self.pool.0.pick().map(|picked| Buffer::pooled(picked, room, None));
        let buffer = picked.unwrap_or_else(|| Buffer::on_heap(vec![0; room], None));
        self.span = [[address(self.single.insert(buffer).as_mut_ptr()), room]];
        self.from = Address::blank();
        let (name, name_len) = (address(&raw mut self.from.storage), self.from.len);
        self.header = Header { name, name_len, ..Header::of(&self.span) };
        let (place, flags) = (address(&raw mut self.header), libc::MSG_DONTWAIT);
        self.header.plan(env, &RECV_MSG, &self.common, libc::SYS_recvmsg, place, flags)
    }
}

// SAFETY: the plans point only to the operation's own fields, and to what they keep alive.
unsafe impl OpImpl for RecvMsgMany {
    op_fields!(RECV_MSG_MANY);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        self.single = None;
        let room = self.pool.0.size.saturating_sub(DATAGRAM_START);
        let is_usable = room > 0 && Rc::ptr_eq(&self.pool.0.releases, env.releases);
        let socket = self.common.fd.clone().filter(|fd| fd.0.kind() == Kind::Datagrams);
        let Some(socket) = socket.filter(|_| is_usable) else { return Plan::Fail(Errno::INVAL) };
        while !self.is_over_quota()
            && let Some(kept) = socket.0.unread.take_data(room, || true)
        {
            match kept {
                Ok(Received { bytes, from, cut, .. }) => {
                    let from = from.map(|from| *from).unwrap_or_default();
                    self.push(Buffer::on_heap(bytes, None), from, cut, env);
                }
                Err(errno) => return Plan::Fail(errno),
            }
        }
        if self.is_over_quota() {
            self.quota.waiter.set(Some(env.key));
            return Plan::Park;
        }
        // A multishot request does not notice a shutdown, so that takes a watch, and so a number.
        if let Some(group) = env.buffer_group(&self.pool.0)
            && env.has(Feature::MultishotRecv)
            && self.common.has_number()
            && !(self.starved || self.common.input_is_shut())
        {
            self.header =
                Header { name_len: (DATAGRAM_START - NAME_START) as u32, ..Header::default() };
            // Without a pointer, the kernel takes it that no name is wanted.
            self.header.name = address(&raw mut self.from.storage);
            let request = Sqe {
                flags: Sqe::BUFFER_SELECT,
                ioprio: MULTISHOT,
                buf_index: group,
                ..Sqe::of(address(&raw mut self.header), 0, 0)
            };
            if let Some(request) = env.in_ring(&RECV_MSG, &self.common, request) {
                return Plan::RingUntilShut(request);
            }
        }
        if self.must_wait && !env.woken {
            return Plan::Wait(Wait::READ);
        }
        self.plan_single(room, env)
    }

    fn on_result(&mut self, outcome: Outcome, env: &mut Env<'_>) -> Progress {
        let id = (outcome.flags & HAS_BUFFER != 0).then_some(outcome.flags >> BUFFER_ID_SHIFT);
        let picked = id.and_then(|id| self.pool.0.claim(id as u16));
        match (outcome.result, picked, self.single.take()) {
            (Ok(len), Some(picked), _) => {
                _ = self.push_framed(Buffer::pooled(picked, len, None), env)
            }
            // At the end of the input, the kernel has given no name's length.
            (Ok(len), _, Some(mut bytes)) if self.header.name_len != self.from.len => {
                bytes.set_len(len);
                let from = Address { len: self.header.name_len, ..self.from };
                self.push(bytes, from, self.header.flags, env);
                (self.starved, self.must_wait) = (false, true);
            }
            (Err(Errno::NOBUFS), ..) => {
                self.pool.0.widen_window();
                self.starved = true;
            }
            (result, ..) => {
                self.common.result = result;
                return Progress::Done;
            }
        }
        if self.is_over_quota() { Progress::Interrupt } else { Progress::Again }
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Input
    }

    fn blocked_on(&mut self) -> Option<Wait> {
        self.single = None;
        Some(Wait::READ)
    }

    fn put_back(&mut self) {
        let Some(socket) = &self.common.fd else { return };
        self.common.keep_receive_error();
        for Datagram { bytes, from, truncated } in self.shots.unwind() {
            let (from, cut) = (Some(Box::new(from)), if truncated { libc::MSG_TRUNC } else { 0 });
            socket.put_back(Received { bytes: bytes.to_vec(), from, cut, ..Received::default() });
        }
    }

    fn force_error(&mut self, errno: Errno) {
        (self.shots, self.common.result) = (Shots::new(), Err(errno));
    }
}

impl Multishot for RecvMsgMany {
    type Item = Datagram;

    #[inline]
    fn has_shot(&self) -> bool {
        self.shots.len() > 0
    }

    #[inline]
    fn next_shot(&mut self) -> Shot<Datagram> {
        self.shots.next(&self.common)
    }
}
