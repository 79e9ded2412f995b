//! Buffers that a receive picks only once data has come, so that idle connections hold none.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

use super::{Release, ReleaseQueue, Waiters};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::memory::Pages;
use crate::sys::ring::BufferQueue;

const MOST_BUFFERS: u16 = 32_768;
const NARROWEST_WINDOW: u16 = 64;
/// A window that has been wide enough for this many picks is halved.
const PICKS_UNTIL_NARROWING: u32 = 16_384;

/// Equal buffers, shared by one context's [`RecvMany`](crate::op::RecvMany) operations.
///
/// Clones are the same pool. A [`Buffer`](crate::Buffer) returns to it when dropped.
#[derive(Clone)]
pub struct BufferPool(pub(crate) Rc<Pool>);

impl BufferPool {
    pub(crate) fn new(releases: &Rc<ReleaseQueue>, count: u16, size: usize) -> Result<Self> {
        if !(1..=MOST_BUFFERS).contains(&count) || !(1..=i32::MAX as usize).contains(&size) {
            let what = format!(
                "a pool has 1 to {MOST_BUFFERS} buffers of 1 byte to 2 GiB, not {count} of {size} bytes"
            );
            return Err(Error::new(ErrorKind::InvalidInput, what));
        }
        Ok(Self(Rc::new(Pool {
            releases: releases.clone(),
            pages: Pages::new(usize::from(count) * size)
                .map_err(|errno| Error::os("mmap", errno))?,
            size,
            lent: (0..count).map(|_| Cell::new(false)).collect(),
            available: Cell::new(count.into()),
            supply: RefCell::default(),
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

/// The buffers that nobody has.
#[derive(Default)]
struct Supply {
    /// The one that came back last goes out first, while it is still in the cache.
    free: Vec<u16>,
    /// Present if the kernel picks.
    window: Option<Window>,
}

/// The kernel takes buffers in turn, so if it had them all it would always take the coldest. It
/// gets only as many as it has lately needed between two waits.
struct Window {
    group: u16,
    queue: BufferQueue,
    offered: u16,
    size: u16,
    picks_until_narrowing: u32,
}

pub(crate) struct Pool {
    pub(crate) releases: Rc<ReleaseQueue>,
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
    pub(crate) fn is_running_low(&self) -> bool {
        self.available.get() < self.lent.len() / 4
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
        let supply = &mut *self.supply.borrow_mut();
        let lost = !has_ring && supply.window.is_some();
        if self.epoch.replace(Some(self.releases.epoch())) != Some(self.releases.epoch()) || lost {
            supply.free = Vec::with_capacity(self.lent.len());
            supply
                .free
                .extend((0..self.count()).rev().filter(|&id| !self.lent[usize::from(id)].get()));
            supply.window = register(self.count()).map(|(group, queue)| Window {
                group,
                queue,
                offered: 0,
                size: NARROWEST_WINDOW,
                picks_until_narrowing: PICKS_UNTIL_NARROWING,
            });
            self.fill_window(supply);
        }
        supply.window.as_ref().map(|window| window.group)
    }

    #[inline(always)]
    fn fill_window(&self, supply: &mut Supply) {
        while let Some(window) = supply.window.as_mut().filter(|it| it.offered < it.size)
            && let Some(id) = supply.free.pop()
        {
            window.offered += 1;
            // SAFETY: nobody has the buffer, and each receive that could pick it keeps the pool alive.
            unsafe { window.queue.offer(id, self.start_of(id), self.size as u32) };
        }
    }

    /// The kernel ran out of buffers, so it is to have more of those that are free.
    #[cold]
    pub(crate) fn widen_window(&self) {
        let supply = &mut *self.supply.borrow_mut();
        if let Some(window) = &mut supply.window {
            window.size = window.size.saturating_mul(2).min(self.count().max(NARROWEST_WINDOW));
            window.picks_until_narrowing = PICKS_UNTIL_NARROWING;
        }
        self.fill_window(supply);
    }

    /// Picks a buffer, where that is ours to do.
    #[inline]
    pub(crate) fn pick(self: &Rc<Self>) -> Option<PoolBuf> {
        let supply = &mut *self.supply.borrow_mut();
        supply.window.is_none().then(|| self.lend(supply.free.pop()?))?
    }

    /// Takes charge of a buffer that the kernel has picked.
    #[inline(always)]
    pub(crate) fn claim(self: &Rc<Self>, id: u16) -> Option<PoolBuf> {
        let pool_buf = self.lend(id)?;
        let supply = &mut *self.supply.borrow_mut();
        if let Some(window) = &mut supply.window {
            window.offered -= 1;
            window.picks_until_narrowing -= 1;
            if window.picks_until_narrowing == 0 {
                window.size = NARROWEST_WINDOW.max(window.size / 2);
                window.picks_until_narrowing = PICKS_UNTIL_NARROWING;
            }
        }
        self.fill_window(supply);
        Some(pool_buf)
    }

    #[inline(always)]
    fn lend(self: &Rc<Self>, id: u16) -> Option<PoolBuf> {
        if self.lent.get(usize::from(id))?.replace(true) {
            return None;
        }
        self.available.set(self.available.get() - 1);
        Some(PoolBuf { pool: self.clone(), id })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let (Some(window), Some(epoch)) = (&self.supply.get_mut().window, self.epoch.get()) {
            self.releases.release(epoch, Release::BufferGroup(window.group));
        }
    }
}

/// Sole use of one buffer.
pub(crate) struct PoolBuf {
    pub(crate) pool: Rc<Pool>,
    id: u16,
}

impl PoolBuf {
    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.pool.start_of(self.id)
    }
}

impl Drop for PoolBuf {
    #[inline]
    fn drop(&mut self) {
        let pool = &self.pool;
        pool.lent[usize::from(self.id)].set(false);
        pool.available.set(pool.available.get() + 1);
        let supply = &mut *pool.supply.borrow_mut();
        supply.free.push(self.id);
        pool.fill_window(supply);
        pool.starved.unpark(&pool.releases);
    }
}

/// How many buffers one receive's consumer holds.
pub(crate) struct Quota {
    pub(crate) releases: Rc<ReleaseQueue>,
    pub(crate) held: Cell<u32>,
    pub(crate) waiter: Cell<Option<crate::token::Token>>,
}

/// One buffer's worth of a [`Quota`].
pub(crate) struct QuotaGuard(Rc<Quota>);

impl QuotaGuard {
    #[inline]
    pub(crate) fn new(quota: &Rc<Quota>) -> Self {
        quota.held.set(quota.held.get() + 1);
        Self(quota.clone())
    }
}

impl Drop for QuotaGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.held.set(self.0.held.get() - 1);
        if let Some(waiter) = self.0.waiter.take() {
            self.0.releases.unparked.borrow_mut().push(waiter);
            self.0.releases.note_change();
        }
    }
}
