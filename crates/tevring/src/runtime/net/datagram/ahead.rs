//! Receiving ahead. A UDP socket with a backlog borrows slots from its thread, fills them with one
//! `recvmmsg`, and gives them back with the last datagram.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::os::fd::BorrowedFd;

use crate::op::Address;
use crate::runtime::buffers::deliver;
use crate::sys::SysResult;
use crate::sys::datagrams::{self, Slots};
use crate::sys::fork::Process;

const SLOTS: usize = 32;
/// Room for any UDP datagram.
const SLOT_SIZE: usize = 64 << 10;
/// For one thread. Further sockets receive one datagram at a time.
const MOST_LOANS: usize = 8;
/// This many receives in a row that found a datagram show a backlog.
const BACKLOG: u8 = 2;

thread_local! {
    static SPARE: RefCell<Vec<Slots>> = const { RefCell::new(Vec::new()) };
    static LOANS: Cell<usize> = const { Cell::new(0) };
}

struct Loan {
    slots: Slots,
    unread: Range<usize>,
    process: Process,
}

impl Loan {
    fn new() -> Option<Self> {
        (LOANS.get() < MOST_LOANS).then(|| {
            let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
            let slots = spare.unwrap_or_else(|| Slots::new(SLOTS, SLOT_SIZE));
            LOANS.set(LOANS.get() + 1);
            Self { slots, unread: 0..0, process: Process::current() }
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        LOANS.set(LOANS.get() - 1);
        _ = SPARE.try_with(|spare| spare.borrow_mut().push(std::mem::take(&mut self.slots)));
    }
}

pub(super) struct Ahead {
    /// It has at least one unread datagram.
    loan: RefCell<Option<Loan>>,
    /// How many receives in a row have found a datagram. `None` if it never receives ahead.
    streak: Option<Cell<u8>>,
}

impl Ahead {
    pub(super) fn for_udp() -> Self {
        Self { streak: Some(Cell::new(0)), ..Self::never() }
    }

    /// For datagrams that no slot is sure to hold.
    pub(super) fn never() -> Self {
        Self { loan: RefCell::new(None), streak: None }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        let loan = &mut *self.loan.borrow_mut();
        // In a child, they are the parent's to consume.
        loan.take_if(|loan| !loan.process.is_current());
        loan.is_none()
    }

    /// Gives the next datagram to `take`, if there is one.
    #[inline]
    pub(super) fn pop<T>(&self, take: impl FnOnce(&[u8], &Address) -> T) -> Option<T> {
        let place = &mut *self.loan.borrow_mut();
        let loan = place.as_mut().filter(|loan| loan.process.is_current())?;
        let (bytes, from) = loan.slots.get(loan.unread.next()?);
        let taken = take(bytes, from);
        place.take_if(|loan| loan.unread.is_empty());
        Some(taken)
    }

    /// Receives one datagram without waiting, and more with it if it `may_go_ahead`.
    #[inline(always)]
    pub(super) fn receive(
        &self,
        socket: BorrowedFd<'_>,
        target: &mut [u8],
        from: &mut Address,
        may_go_ahead: bool,
    ) -> SysResult<usize> {
        let streak = self.streak.as_ref().map_or(0, Cell::take);
        if may_go_ahead && streak >= BACKLOG && self.is_empty() {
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
        self.streak.iter().for_each(|it| it.set(streak.saturating_add(1)));
        Ok(count)
    }

    #[inline(never)]
    fn fill(&self, socket: BorrowedFd<'_>) -> SysResult<()> {
        if let Some(mut loan) = Loan::new() {
            loan.unread = 0..loan.slots.receive(socket)?;
            self.loan.replace(Some(loan));
        }
        Ok(())
    }
}
