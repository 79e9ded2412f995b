//! Buffers that a receive picks only once data has come, so that idle connections hold none.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

use super::{Hub, Remains, Waiters};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::memory::Pages;
use crate::sys::ring::BufferQueue;

const MOST_BUFFERS: u16 = 32_768;

/// Equal buffers, shared by one context's [`RecvMany`](crate::op::RecvMany) operations.
///
/// Clones are the same pool. A [`Buffer`](crate::Buffer) returns to it when dropped.
#[derive(Clone)]
pub struct BufferPool(pub(crate) Rc<Pool>);

impl BufferPool {
    pub(crate) fn new(hub: &Rc<Hub>, count: u16, size: usize) -> Result<Self> {
        if !(1..=MOST_BUFFERS).contains(&count) || !(1..=i32::MAX as usize).contains(&size) {
            let what = format!(
                "a pool has 1 to {MOST_BUFFERS} buffers of 1 byte to 2 GiB, not {count} of {size} bytes"
            );
            return Err(Error::new(ErrorKind::InvalidInput, what));
        }
        Ok(Self(Rc::new(Pool {
            hub: hub.clone(),
            pages: Pages::new(usize::from(count) * size)
                .map_err(|errno| Error::os("mmap", errno))?,
            size,
            lent: (0..count).map(|_| Cell::new(false)).collect(),
            available: Cell::new(count.into()),
            supply: RefCell::new(Supply::Ours(Vec::new())),
            epoch: Cell::new(None),
            starved: Waiters::default(),
        })))
    }

    /// How many buffers are not in anyone's hands.
    pub fn available(&self) -> usize {
        self.0.available.get()
    }
}

impl fmt::Debug for BufferPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferPool").field("available", &self.available()).finish_non_exhaustive()
    }
}

/// Who picks the next buffer.
enum Supply {
    Ours(Vec<u16>),
    Kernel { group: u16, queue: BufferQueue },
}

pub(crate) struct Pool {
    pub(crate) hub: Rc<Hub>,
    pages: Pages,
    pub(crate) size: usize,
    lent: Box<[Cell<bool>]>,
    available: Cell<usize>,
    supply: RefCell<Supply>,
    /// When `supply` was set up.
    epoch: Cell<Option<u32>>,
    pub(crate) starved: Waiters,
}

impl Pool {
    pub(crate) fn count(&self) -> u16 {
        self.lent.len() as u16
    }

    #[inline]
    pub(crate) fn start_of(&self, id: u16) -> *mut u8 {
        self.pages.at(usize::from(id) * self.size)
    }

    /// The kernel's number for the pool, if the kernel picks from it. `register` is asked once an
    /// epoch, and again if the ring is lost.
    pub(crate) fn group(
        &self,
        has_ring: bool,
        register: impl FnOnce(u16) -> Option<(u16, BufferQueue)>,
    ) -> Option<u16> {
        let lost = !has_ring && matches!(*self.supply.borrow(), Supply::Kernel { .. });
        if self.epoch.replace(Some(self.hub.epoch())) != Some(self.hub.epoch()) || lost {
            self.supply.replace(match register(self.count()) {
                Some((group, queue)) => Supply::Kernel { group, queue },
                None => Supply::Ours(Vec::with_capacity(self.lent.len())),
            });
            (0..self.count())
                .filter(|&id| !self.lent[usize::from(id)].get())
                .for_each(|id| self.supply(id));
        }
        match *self.supply.borrow() {
            Supply::Kernel { group, .. } => Some(group),
            Supply::Ours(_) => None,
        }
    }

    #[inline]
    fn supply(&self, id: u16) {
        match &mut *self.supply.borrow_mut() {
            Supply::Ours(free) => free.push(id),
            // SAFETY: nobody has the buffer, and each receive that could pick it keeps the pool alive.
            Supply::Kernel { queue, .. } => unsafe {
                queue.offer(id, self.start_of(id), self.size as u32)
            },
        }
    }

    /// Picks a buffer, where that is ours to do.
    #[inline]
    pub(crate) fn pick(self: &Rc<Self>) -> Option<Loan> {
        let Supply::Ours(free) = &mut *self.supply.borrow_mut() else { return None };
        self.claim(free.pop()?)
    }

    /// Takes charge of a buffer that has been picked.
    #[inline]
    pub(crate) fn claim(self: &Rc<Self>, id: u16) -> Option<Loan> {
        if self.lent.get(usize::from(id))?.replace(true) {
            return None;
        }
        self.available.set(self.available.get() - 1);
        Some(Loan { pool: self.clone(), id })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let (&mut Supply::Kernel { group, .. }, Some(epoch)) =
            (self.supply.get_mut(), self.epoch.get())
        {
            self.hub.release(epoch, Remains::BufferGroup(group));
        }
    }
}

/// Sole use of one buffer.
pub(crate) struct Loan {
    pub(crate) pool: Rc<Pool>,
    id: u16,
}

impl Loan {
    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.pool.start_of(self.id)
    }
}

impl Drop for Loan {
    #[inline]
    fn drop(&mut self) {
        let pool = &self.pool;
        pool.lent[usize::from(self.id)].set(false);
        pool.available.set(pool.available.get() + 1);
        pool.supply(self.id);
        pool.starved.nudge(&pool.hub);
    }
}

/// How many buffers one receive's consumer holds.
pub(crate) struct Share {
    pub(crate) hub: Rc<Hub>,
    pub(crate) held: Cell<u32>,
    pub(crate) waiter: Cell<Option<crate::arena::Key>>,
}

/// One buffer's worth of a [`Share`].
pub(crate) struct Held(Rc<Share>);

impl Held {
    #[inline]
    pub(crate) fn new(share: &Rc<Share>) -> Self {
        share.held.set(share.held.get() + 1);
        Self(share.clone())
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        self.0.held.set(self.0.held.get() - 1);
        if let Some(waiter) = self.0.waiter.take() {
            self.0.hub.nudged.borrow_mut().push(waiter);
        }
    }
}
