//! A descriptor that operations can be run on.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;

use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl, fstat};
use rustix::io::{Errno, ioctl_fionread};
use rustix::net::sockopt::{socket_acceptconn, socket_domain, socket_type};
use rustix::net::{AddressFamily, RecvFlags, Shutdown, SocketType, recv, shutdown};
use rustix::pipe::fcntl_getpipe_size;

use super::table::Reservation;
use super::unread::Unread;
use super::{Release, ReleaseQueue};
use crate::interest::Interest;
use crate::sys::SysResult;
use crate::sys::file::cached_status;
use crate::sys::fork::{Generation, PrivateFd, generation};
use crate::sys::medium::Medium;
use crate::sys::poll::poll_one;
use crate::sys::wake_set::Membership;
use crate::token::{Link, Token};

/// What sort of file it is, which decides how to keep a call on it from blocking.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Kind {
    /// Always ready, but may wait for a disk.
    File,
    Pipe,
    Stream,
    Datagrams,
    /// Messages on a connection.
    Packets,
    /// Terminals and other character devices.
    Device,
    /// Eventfds, timerfds and the like.
    Anonymous,
}

impl Kind {
    pub(crate) fn of_socket(kind: i32) -> Self {
        match kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
            libc::SOCK_STREAM => Self::Stream,
            libc::SOCK_SEQPACKET => Self::Packets,
            _ => Self::Datagrams,
        }
    }

    fn of(fd: BorrowedFd<'_>) -> Self {
        // `fstat` may wait for a server, but some filters refuse `statx`.
        let mode = cached_status(fd).map(|status| status.stx_mode.into());
        match mode.or_else(|_| Ok::<_, Errno>(fstat(fd)?.st_mode)).map(FileType::from_raw_mode) {
            Ok(FileType::Socket) => {
                Self::of_socket(socket_type(fd).unwrap_or(SocketType::STREAM).as_raw() as i32)
            }
            Ok(FileType::Fifo) => Self::Pipe,
            Ok(FileType::CharacterDevice) => Self::Device,
            Ok(FileType::Unknown) => Self::Anonymous,
            Ok(_) => Self::File,
            // Taking a socket or pipe for a file would lose what a dropped read had.
            Err(_) => match socket_type(fd) {
                Ok(kind) => Self::of_socket(kind.as_raw() as i32),
                Err(_) if fcntl_getpipe_size(fd).is_ok() => Self::Pipe,
                Err(_) => Self::File,
            },
        }
    }

    #[inline]
    pub(crate) fn is_socket(self) -> bool {
        matches!(self, Self::Stream | Self::Datagrams | Self::Packets)
    }

    pub(crate) fn has_messages(self) -> bool {
        matches!(self, Self::Datagrams | Self::Packets)
    }
}

/// The first and last operation on one of a descriptor's lists.
pub(crate) type Ends = (Link, Link);

/// The engine's notes on a descriptor, which lapse with the epoch.
#[derive(Default)]
pub(crate) struct Registrations {
    /// Its place in the ring's table.
    pub(crate) slot: Cell<Option<u32>>,
    pub(crate) registered: Cell<Option<u32>>,
    pub(crate) watch: Cell<Option<Token>>,
}

pub(crate) struct Inner {
    pub(crate) releases: Rc<ReleaseQueue>,
    fd: RefCell<Option<OwnedFd>>,
    epoch: Cell<u32>,
    registrations: Registrations,
    direct: bool,
    /// The number is a C caller's, and stays open.
    is_borrowed: Cell<bool>,
    reservation: Cell<Option<Reservation>>,
    pub(crate) kind: Cell<Option<Kind>>,
    pub(crate) medium: Cell<Option<Medium>>,
    /// No further operation may start. The file closes once none is in flight.
    pub(crate) closed: Cell<bool>,
    /// A close operation that is waiting for that.
    pub(crate) closer: Cell<Option<Token>>,
    /// Uses of its number or slot that are under way.
    in_flight: Cell<u32>,
    /// For input, for output, and for the rest.
    pub(crate) queues: [Cell<Ends>; 3],
    /// The flags that it had before we made it non-blocking, or found that it was, and in which process.
    flags_before: Cell<Option<(OFlags, Generation)>>,
    /// Whether it is writable, and whether it has `O_DIRECT`.
    mode: Cell<Option<(bool, bool)>>,
    pub(crate) refuses_nowait: Cell<bool>,
    /// How many reads in the ring have been whole, since one that was not or had to wait.
    pub(crate) whole_reads: Cell<u8>,
    /// The same pipe or terminal, opened anew so that it can be non-blocking for us alone.
    pub(crate) reopened: Cell<Option<Box<PrivateFd>>>,
    pub(crate) unix: Cell<Option<bool>>,
    /// Stands in for the kernel's [position](super::position) while the file has no number.
    pub(super) own_position: Cell<u64>,
    /// How often it has been sent elsewhere.
    pub(crate) seeks: Cell<u32>,
    /// An operation has shut the socket down for reading.
    pub(crate) input_shut: Cell<bool>,
    /// Its owner holds datagrams that it received ahead, so a turn to read need not wait.
    pub(crate) input_at_hand: Cell<bool>,
    /// The process in which a ring that can no longer be reached holds the file open, or 0.
    pub(crate) stranded_in: Cell<Generation>,
    pub(crate) in_wake_set: Membership,
    pub(crate) unread: Unread,
}

/// An open file that one context's operations can use: an ordinary descriptor, a registered one,
/// or a *direct* one that exists only as a slot in the context's file table.
///
/// Clones are the same descriptor. It closes when the last clone and the last operation on it are
/// gone, or at [`Context::close`](crate::Context::close).
///
/// ```
/// let ctx = tevring::Context::new()?;
/// let socket = ctx.descriptor(std::net::UdpSocket::bind("127.0.0.1:0")?);
/// assert!(!socket.is_direct());
/// let socket = std::net::UdpSocket::from(socket.into_fd().expect("nothing else has it"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Descriptor(pub(crate) Rc<Inner>);

impl Descriptor {
    /// With a reservation it is direct, and really so if it has a slot rather than a descriptor.
    pub(crate) fn new(
        releases: &Rc<ReleaseQueue>,
        fd: Option<OwnedFd>,
        slot: Option<u32>,
        reservation: Option<Reservation>,
        kind: Option<Kind>,
    ) -> Self {
        releases.slots_in_ring.set(releases.slots_in_ring.get() + u32::from(slot.is_some()));
        Self(Rc::new(Inner {
            releases: releases.clone(),
            fd: RefCell::new(fd),
            epoch: Cell::new(releases.epoch()),
            registrations: Registrations { slot: Cell::new(slot), ..Registrations::default() },
            direct: reservation.is_some(),
            is_borrowed: Cell::new(false),
            reservation: Cell::new(reservation),
            kind: Cell::new(kind),
            medium: Cell::new(None),
            closed: Cell::new(false),
            closer: Cell::new(None),
            in_flight: Cell::new(0),
            queues: Default::default(),
            flags_before: Cell::new(None),
            mode: Cell::new(None),
            refuses_nowait: Cell::new(false),
            whole_reads: Cell::new(0),
            reopened: Cell::new(None),
            unix: Cell::new(None),
            own_position: Cell::new(0),
            seeks: Cell::new(0),
            input_shut: Cell::new(false),
            input_at_hand: Cell::new(false),
            stranded_in: Cell::new(0),
            in_wake_set: Membership::default(),
            unread: Unread::default(),
        }))
    }

    /// Has a read or splice that is waiting for the kernel look at what was put back.
    pub(crate) fn restart_reader(&self) {
        if !self.0.is_idle() {
            self.0.releases.pending.borrow_mut().push(Release::Unread(Rc::downgrade(&self.0)));
            self.0.releases.note_change();
        }
    }

    /// Lends out the ordinary descriptor, for instance to set a socket option. `None` if this one
    /// is direct or closed.
    pub fn with_fd<T>(&self, work: impl FnOnce(BorrowedFd<'_>) -> T) -> Option<T> {
        struct InUse<'a>(&'a Inner);
        impl Drop for InUse<'_> {
            fn drop(&mut self) {
                self.0.end_io();
            }
        }
        if self.is_direct() || self.is_closed() {
            return None;
        }
        // `work` may set `O_DIRECT`.
        self.0.mode.set(None);
        self.0.begin_io();
        let _in_use = InUse(&self.0);
        self.0.fd.borrow().as_ref().map(|fd| work(fd.as_fd()))
    }

    /// Gives the ordinary descriptor back.
    ///
    /// Fails if it is direct or closed, has a clone or an operation, or holds something that an
    /// abandoned operation received.
    pub fn into_fd(self) -> Result<OwnedFd, Self> {
        if Rc::strong_count(&self.0) > 1
            || self.is_direct()
            || self.is_closed()
            || !self.0.unread.is_empty()
        {
            return Err(self);
        }
        let fd = self.0.take_fd().ok_or_else(|| self.clone())?;
        self.0.restore_blocking(fd.as_fd());
        Ok(fd)
    }

    /// Makes it leave its number open when it is closed or dropped.
    #[doc(hidden)]
    pub fn keep_open(&self) {
        self.0.is_borrowed.set(true);
    }

    /// Whether it exists only in the context's file table.
    pub fn is_direct(&self) -> bool {
        self.0.direct
    }

    /// Whether it is an ordinary descriptor that is in the file table too.
    pub fn is_registered(&self) -> bool {
        self.0.registrations().registered.get().is_some()
    }

    /// Whether it has been closed, through this clone or another.
    pub fn is_closed(&self) -> bool {
        self.0.registrations();
        self.0.closed.get()
    }
}

impl Inner {
    #[inline]
    pub(crate) fn registrations(&self) -> &Registrations {
        if self.epoch.get() != self.releases.epoch() {
            self.forget_ring();
        }
        &self.registrations
    }

    /// The ring is gone, and a direct descriptor with it.
    #[cold]
    fn forget_ring(&self) {
        self.epoch.set(self.releases.epoch());
        let Registrations { slot, registered, watch } = &self.registrations;
        slot.set(None);
        registered.set(None);
        watch.set(None);
        if self.direct {
            self.close();
        }
    }

    /// The first operation in a queue.
    #[inline]
    pub(crate) fn first_in(&self, queue: usize) -> Option<u32> {
        self.queues[queue].get().0.get()
    }

    /// The number, or -1 if it has none.
    #[inline]
    pub(crate) fn raw(&self) -> RawFd {
        self.fd.borrow().as_ref().map_or(-1, AsRawFd::as_raw_fd)
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.kind.get().unwrap_or_else(|| {
            let kind = self.fd.borrow().as_ref().map_or(Kind::File, |fd| Kind::of(fd.as_fd()));
            self.kind.set(Some(kind));
            kind
        })
    }

    #[inline]
    pub(crate) fn medium(&self) -> Medium {
        self.medium.get().unwrap_or_else(|| {
            let medium = self.lend(|fd| Some(Medium::of(fd, &cached_status(fd).ok()?)));
            self.medium.set(Some(medium.flatten().unwrap_or(Medium::Other)));
            self.medium()
        })
    }

    /// Spares asking what a regular file or folder is, which has just been opened with `flags`.
    pub(crate) fn note_opened(&self, medium: Medium, flags: i32) {
        self.kind.set(Some(Kind::File));
        self.medium.set(Some(medium));
        self.note_flags(OFlags::from_bits_retain(flags as u32));
    }

    /// Whether its close waits for nothing. The last one of a deleted file frees its blocks.
    pub(crate) fn closes_at_once(&self) -> bool {
        let has_name = |fd: BorrowedFd<'_>| cached_status(fd).is_ok_and(|it| it.stx_nlink > 0);
        !self.is_writable() && self.medium().is_local() && self.lend(has_name) == Some(true)
    }

    /// Runs `work` on the ordinary descriptor, if there is one.
    #[inline(always)]
    pub(crate) fn lend<T>(&self, work: impl FnOnce(BorrowedFd<'_>) -> T) -> Option<T> {
        Some(work(self.fd.borrow().as_ref()?.as_fd()))
    }

    /// Gives a number to a descriptor that has only a slot.
    pub(super) fn set_number(&self, fd: OwnedFd) {
        self.fd.replace(Some(fd));
    }

    pub(crate) fn is_unix(&self) -> bool {
        let ask = || self.lend(|fd| socket_domain(fd) == Ok(AddressFamily::UNIX));
        self.unix.set(self.unix.get().or_else(ask));
        self.unix.get() == Some(true)
    }

    /// Spares asking for the flags that it was opened with, which a slot does not allow.
    pub(crate) fn note_flags(&self, flags: OFlags) {
        self.mode.set(Some((flags.intersects(OFlags::RWMODE), flags.contains(OFlags::DIRECT))));
    }

    fn mode(&self) -> (bool, bool) {
        if self.mode.get().is_none() {
            self.flags().inspect(|&flags| self.note_flags(flags));
        }
        self.mode.get().unwrap_or_default()
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.mode().0
    }

    /// Whether it was opened with `O_DIRECT`.
    pub(crate) fn is_unbuffered(&self) -> bool {
        self.mode().1
    }

    pub(super) fn flags(&self) -> Option<OFlags> {
        fcntl_getfl(self.fd.borrow().as_ref()?).ok()
    }

    /// For calls that have no flag of their own against blocking.
    pub(crate) fn make_nonblocking(&self) {
        self.lend(|fd| self.make_nonblocking_by(fd));
    }

    /// The same, by any number that the file has.
    pub(crate) fn make_nonblocking_by(&self, fd: BorrowedFd<'_>) {
        if !self.was_made_nonblocking()
            && let Ok(flags) = fcntl_getfl(fd)
            && fcntl_setfl(fd, flags | OFlags::NONBLOCK).is_ok()
        {
            self.flags_before.set(Some((flags, generation())));
        }
    }

    /// Undoes [`Inner::make_nonblocking`], and leaves any flag that was changed since.
    fn restore_blocking(&self, fd: BorrowedFd<'_>) {
        // A child shares the flags with its parent, which counts on them.
        if let Some((before, _)) = self.flags_before.take().filter(|set| set.1 == generation())
            && !before.contains(OFlags::NONBLOCK)
        {
            let _ = fcntl_setfl(fd, fcntl_getfl(fd).unwrap_or(before) - OFlags::NONBLOCK);
        }
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.is_borrowed.get()
    }

    pub(crate) fn was_made_nonblocking(&self) -> bool {
        self.flags_before.get().is_some()
    }

    /// Makes a multishot request, which the kernel might leave waiting for ever, plan again.
    pub(crate) fn note_input_shut(&self) {
        self.input_shut.set(true);
        let firsts = self.queues.iter().filter_map(|queue| queue.get().0.get());
        self.releases.pending.borrow_mut().extend(firsts.map(Release::Multishot));
    }

    /// Whether it is a socket that has been shut down for reading, by anyone.
    pub(crate) fn input_has_ended(&self) -> bool {
        self.input_shut.get() || poll_one(self.raw(), Interest::ERROR).named().is_error()
    }

    /// Whether its input has ended, and nothing is left to read.
    pub(crate) fn is_drained(&self) -> bool {
        let has_data = |fd: BorrowedFd<'_>| match self.kind() {
            // `FIONREAD` gives only the next one's length, which may be 0.
            Kind::Datagrams => self.has_datagram(fd),
            _ => ioctl_fionread(fd).is_ok_and(|count| count > 0),
        };
        self.input_has_ended() && !self.unread.has_data() && self.lend(has_data) != Some(true)
    }

    fn has_datagram(&self, fd: BorrowedFd<'_>) -> bool {
        let peek = || recv(fd, &mut [0_u8; 0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        match peek() {
            Ok(_) => true,
            Err(Errno::AGAIN) => false,
            // Even a peek takes the socket's error.
            Err(errno) => {
                self.unread.put_back_error(errno);
                peek().is_ok()
            }
        }
    }

    /// What a blocking call for input would give, where a non-blocking one gave `EAGAIN`.
    ///
    /// After a shutdown, Unix listeners and datagram sockets give that for ever, and stay readable.
    #[cold]
    pub(crate) fn blocking_result(&self) -> SysResult<usize> {
        let listens =
            || self.fd.borrow().as_ref().is_some_and(|fd| socket_acceptconn(fd) == Ok(true));
        match self.kind() {
            Kind::Datagrams if self.input_has_ended() => Ok(0),
            Kind::Stream | Kind::Packets if self.input_has_ended() && listens() => {
                Err(Errno::INVAL)
            }
            _ => Err(Errno::AGAIN),
        }
    }

    /// Whether no operation refers to it.
    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.get() == 0 && self.queues.iter().all(|queue| queue.get().0 == Link::NONE)
    }

    /// Puts another file behind an idle descriptor, and returns the old one.
    pub(crate) fn swap_fd(&self, fd: OwnedFd) -> Option<OwnedFd> {
        self.in_wake_set.end(self.raw());
        self.kind.set(None);
        self.medium.set(None);
        self.flags_before.set(None);
        self.mode.set(None);
        self.refuses_nowait.set(false);
        self.reopened.take();
        self.unix.set(None);
        self.input_shut.set(false);
        self.stranded_in.set(0);
        self.unread.clear();
        self.fd.replace(Some(fd))
    }

    #[inline]
    pub(crate) fn begin_io(&self) {
        self.in_flight.set(self.in_flight.get() + 1);
    }

    #[inline]
    pub(crate) fn end_io(&self) {
        self.in_flight.set(self.in_flight.get() - 1);
        if self.closed.get() {
            self.close();
        }
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.in_flight.get() > 0
    }

    /// Closes the file now if nothing is using its number, and otherwise when that ends.
    pub(crate) fn close(&self) {
        self.closed.set(true);
        match self.closer.get() {
            _ if self.is_in_flight() => {}
            Some(closer) => self.releases.unparked.borrow_mut().push(closer),
            None => self.release_all(),
        }
    }

    /// Takes the descriptor out, releasing all else.
    pub(crate) fn take_fd(&self) -> Option<OwnedFd> {
        self.release(None);
        self.in_wake_set.end(self.raw());
        self.fd.take()
    }

    /// Stands in for the last close of a socket that the ring will never let go of.
    pub(crate) fn hang_up_if_stranded(&self) {
        if self.stranded_in.take() == generation()
            && let Some(fd) = &*self.fd.borrow()
        {
            let _ = shutdown(fd, Shutdown::Both);
        }
    }

    fn release_all(&self) {
        if self.is_borrowed.get() {
            return std::mem::forget(
                self.take_fd().inspect(|fd| self.restore_blocking(fd.as_fd())),
            );
        }
        self.hang_up_if_stranded();
        self.release(self.fd.take());
    }

    fn release(&self, fd: Option<OwnedFd>) {
        let (registrations, epoch) = (&self.registrations, self.epoch.get());
        let had_number = fd.is_some() || self.raw() >= 0;
        self.unread.clear();
        self.reopened.take();
        match (registrations.registered.take(), registrations.slot.take()) {
            (Some(slot), _) => self.releases.release(epoch, Release::RegisteredSlot(slot)),
            (None, Some(slot)) => {
                // A file's locks and `ETXTBSY` end with its last close, so that must not be put off.
                let at_once = had_number || self.mode.get().is_some_and(|(writable, _)| writable);
                self.releases.release(epoch, Release::DirectSlot { slot, at_once })
            }
            (None, None) => {}
        }
        if let Some(watch) = registrations.watch.take() {
            self.releases.release(epoch, Release::Watch(watch, fd));
        }
        self.reservation.take();
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.release_all();
    }
}

impl fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_closed(), self.is_direct()) {
            (true, _) => f.write_str("Descriptor(closed)"),
            (_, true) => f.write_str("Descriptor(direct)"),
            _ => write!(f, "Descriptor({})", self.0.raw()),
        }
    }
}
