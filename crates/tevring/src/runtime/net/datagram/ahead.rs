//! Receiving ahead. A UDP socket with a backlog borrows slots from its thread, fills them with one
//! `recvmmsg`, and gives them back with the last datagram. What GRO has joined is cut up here.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::os::fd::BorrowedFd;

use crate::op::Address;
use crate::runtime::buffers::deliver;
use crate::sys::SysResult;
use crate::sys::datagrams::{self, Slots};
use crate::sys::fork::Process;

const SLOTS: usize = 32;
/// Room for any UDP message.
const SLOT_SIZE: usize = 64 << 10;
/// For one thread. Further sockets receive one message at a time.
const MOST_LOANS: usize = 8;
/// This many receives in a row that found a datagram show a backlog.
const BACKLOG: u8 = 2;

thread_local! {
    #[allow(clippy::vec_box, reason = "a socket holds only the pointer")]
    static SPARE: RefCell<Vec<Box<Loan>>> = const { RefCell::new(Vec::new()) };
    static LOANS: Cell<usize> = const { Cell::new(0) };
}

struct Loan {
    slots: Slots,
    /// For each slot, the size of the datagrams that are joined in it, or 0.
    segments: [u16; SLOTS],
    unread: Range<usize>,
    /// How much of the first unread slot has been read.
    offset: usize,
    process: Process,
}

impl Loan {
    fn new(count: usize) -> Box<Self> {
        let (slots, process) = (Slots::new(count, SLOT_SIZE), Process::current());
        Box::new(Self { slots, segments: [0; SLOTS], unread: 0..0, offset: 0, process })
    }

    fn borrow() -> Option<Box<Self>> {
        (LOANS.get() < MOST_LOANS).then(|| {
            LOANS.set(LOANS.get() + 1);
            let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
            spare.unwrap_or_else(|| Self::new(SLOTS))
        })
    }

    #[inline]
    fn give_back(loan: Option<Box<Self>>) {
        if let Some(loan) = loan.filter(|loan| loan.slots.count() == SLOTS) {
            // Another thread drops the socket of one that has exited.
            LOANS.set(LOANS.get().saturating_sub(1));
            _ = SPARE.try_with(|spare| spare.borrow_mut().push(loan));
        }
    }

    #[inline]
    fn next(&mut self) -> (&[u8], &Address) {
        let (message, from) = self.slots.get(self.unread.start);
        let (rest, size) = (&message[self.offset..], self.segments[self.unread.start].into());
        if (1..rest.len()).contains(&size) {
            self.offset += size;
            return (&rest[..size], from);
        }
        (self.unread.start, self.offset) = (self.unread.start + 1, 0);
        (rest, from)
    }
}

pub(super) struct Ahead {
    /// No slot is sure to hold a datagram of another kind.
    is_udp: bool,
    /// It has at least one unread datagram.
    loan: RefCell<Option<Box<Loan>>>,
    /// How many receives in a row have found a datagram.
    streak: Cell<u8>,
    has_gro: Cell<Option<bool>>,
}

impl Ahead {
    pub(super) fn new(is_udp: bool) -> Self {
        Self { is_udp, loan: RefCell::new(None), streak: Cell::new(0), has_gro: Cell::new(None) }
    }

    pub(super) fn ask_again(&self) {
        self.has_gro.set(None);
    }

    /// If so, only a whole slot will do to receive into.
    #[inline]
    pub(super) fn has_gro(&self, socket: BorrowedFd<'_>) -> bool {
        let ask = || self.is_udp && datagrams::has_gro(socket);
        let has_gro = self.has_gro.get().unwrap_or_else(ask);
        self.has_gro.set(Some(has_gro));
        has_gro
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        let loan = &mut *self.loan.borrow_mut();
        // In a child, they are the parent's to consume.
        Loan::give_back(loan.take_if(|loan| !loan.process.is_current()));
        loan.is_none()
    }

    /// Gives the next datagram to `take`, if there is one.
    #[inline]
    pub(super) fn pop<T>(&self, take: impl FnOnce(&[u8], &Address) -> T) -> Option<T> {
        let place = &mut *self.loan.borrow_mut();
        let (bytes, from) = place.as_mut().filter(|loan| loan.process.is_current())?.next();
        let taken = take(bytes, from);
        Loan::give_back(place.take_if(|loan| loan.unread.is_empty()));
        Some(taken)
    }

    /// Receives one datagram without waiting, and perhaps more for later.
    #[inline(always)]
    pub(super) fn receive(
        &self,
        socket: BorrowedFd<'_>,
        target: &mut [u8],
        from: &mut Address,
    ) -> SysResult<usize> {
        let streak = self.streak.take();
        if self.is_empty() && (streak >= BACKLOG || self.has_gro(socket)) {
            self.fill(socket)?;
        }
        let take = |bytes: &[u8], sender: &Address| {
            *from = *sender;
            deliver(bytes, target)
        };
        let count = match self.pop(take) {
            Some(count) => count,
            None => datagrams::receive_from(socket, target, from)?,
        };
        self.streak.set(streak.saturating_add(self.is_udp.into()));
        Ok(count)
    }

    /// Like [`Self::receive`], but the datagram stays the next one.
    pub(super) fn peek(
        &self,
        socket: BorrowedFd<'_>,
        target: &mut [u8],
        from: &mut Address,
    ) -> SysResult<usize> {
        if self.is_empty() && self.has_gro(socket) {
            self.fill(socket)?;
        }
        let Some(loan) = &mut *self.loan.borrow_mut() else {
            return datagrams::peek_from(socket, target, from);
        };
        let place = (loan.unread.start, loan.offset);
        let (bytes, sender) = loan.next();
        let count = deliver(bytes, target);
        *from = *sender;
        (loan.unread.start, loan.offset) = place;
        Ok(count)
    }

    /// It must be empty. Without GRO it stays so if the thread has no slots to lend.
    #[inline(never)]
    pub(super) fn fill(&self, socket: BorrowedFd<'_>) -> SysResult<()> {
        let has_gro = self.has_gro(socket);
        let Some(mut loan) = Loan::borrow().or_else(|| has_gro.then(|| Loan::new(1))) else {
            return Ok(());
        };
        loan.segments.fill(0);
        let count = if has_gro {
            loan.slots.receive_joined(socket, &mut loan.segments)
        } else {
            loan.slots.receive(socket)
        };
        (loan.unread, loan.offset, loan.process) = (0..count.unwrap_or(0), 0, Process::current());
        if loan.unread.is_empty() {
            Loan::give_back(Some(loan));
        } else {
            self.loan.replace(Some(loan));
        }
        count.map(drop)
    }
}

impl Drop for Ahead {
    fn drop(&mut self) {
        Loan::give_back(self.loan.take());
    }
}
