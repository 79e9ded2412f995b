//! The entries, and the reuse of their places.

use std::num::NonZeroU32;

use super::request::Request;
use super::watch::Watch;
use crate::clock::TimeBase;
use crate::fifo::Fifo;
use crate::sys::memory::prefetch;
use crate::token::{Link, Token};

/// The kind of an event, and that kind's own part.
pub(crate) enum Source {
    Vacant {
        next: Link,
    },
    Immediate {
        queued: bool,
    },
    Timer(Timer),
    /// `key` is its place among the signal events.
    Signal {
        key: u32,
    },
    Watch(Watch),
    Operation(Request),
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum TimerClock {
    Monotonic,
    Wall,
    /// For the engine's own sleeps, which a replaced clock must not cut short.
    System,
}

impl TimerClock {
    #[inline(always)]
    pub(crate) fn base(self) -> TimeBase {
        if self == Self::Wall { TimeBase::Wall } else { TimeBase::Monotonic }
    }
}

impl From<TimeBase> for TimerClock {
    #[inline(always)]
    fn from(base: TimeBase) -> Self {
        if base == TimeBase::Wall { Self::Wall } else { Self::Monotonic }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    pub(crate) clock: TimerClock,
    /// Tells its item in the queue from those of earlier deadlines. `None` once it has fired.
    pub(crate) order: Option<NonZeroU32>,
    /// The operation whose deadline or sleep it is, if it is one of the engine's own.
    pub(crate) request: Link,
}

#[repr(C, align(64))]
pub(crate) struct Entry<P> {
    /// The default where the layer has none.
    pub(crate) payload: P,
    generation: NonZeroU32,
    pub(crate) source: Source,
}

const _: () = assert!(size_of::<Entry<[usize; 5]>>() == 64);

impl<P> Entry<P> {
    /// Whether it is the layer's, rather than vacant or the engine's own.
    #[inline(always)]
    pub(crate) fn has_payload(&self) -> bool {
        match &self.source {
            Source::Vacant { .. } => false,
            Source::Immediate { .. } | Source::Signal { .. } => true,
            Source::Timer(timer) => timer.request == Link::NONE,
            Source::Watch(watch) => watch.ownership.has_payload(),
            Source::Operation(request) => request.is_wanted,
        }
    }
}

/// An empty one owns no memory.
pub(crate) struct Table<P> {
    entries: Vec<Entry<P>>,
    vacant: Link,
    /// From here on the entries are vacant, and are taken in order.
    frontier: u32,
    len: u32,
    pub(super) watches: ReadyWatches,
}

/// What is kept about the watches as a whole.
#[derive(Default)]
pub(super) struct ReadyWatches {
    /// A wait comes only when this is empty, so each ready watch gets one turn in a round.
    pub(super) queue: Fifo<Token>,
    /// Those whose descriptors turned out to be closed.
    pub(super) ended: Fifo<Token>,
    /// Counts passes, and which of them made the last report.
    pub(super) pass: u32,
    pub(super) reported_in: u32,
    /// How many of each ownership want something.
    pub(super) wanting: [u32; 5],
}

impl<P> Default for Table<P> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            vacant: Link::NONE,
            frontier: 0,
            len: 0,
            watches: ReadyWatches::default(),
        }
    }
}

impl<P: Default> Table<P> {
    #[inline(always)]
    pub(crate) fn insert(&mut self, payload: P, source: Source) -> Token {
        let index = self.vacant.get().unwrap_or_else(|| self.advance_frontier());
        let entry = &mut self.entries[index as usize];
        if let Source::Vacant { next } = entry.source
            && self.vacant != Link::NONE
        {
            self.vacant = next;
        }
        // Neither holds anything, and looking for that would keep the stores waiting for the line.
        std::mem::forget(std::mem::replace(&mut entry.payload, payload));
        std::mem::forget(std::mem::replace(&mut entry.source, source));
        self.len += 1;
        Token { index, generation: entry.generation }
    }

    #[inline(always)]
    fn advance_frontier(&mut self) -> u32 {
        loop {
            self.frontier += 1;
            self.prefetch(self.frontier + 32);
            match self.entries.get(self.frontier as usize - 1) {
                Some(entry) if entry.generation == NonZeroU32::MAX => continue,
                Some(_) => {}
                None => self.grow(),
            }
            return self.frontier - 1;
        }
    }

    #[inline(never)]
    fn grow(&mut self) {
        // Aligned memory is copied when it grows, and the allocator keeps the small copies.
        if self.entries.len() == self.entries.capacity() && self.entries.len() < 1 << 16 {
            self.entries.reserve_exact(3 * self.entries.len());
        }
        let source = Source::Vacant { next: Link::NONE };
        self.entries.push(Entry { payload: P::default(), generation: NonZeroU32::MIN, source });
    }

    /// Empties an entry that is in use.
    #[inline(always)]
    pub(crate) fn remove(&mut self, index: u32) -> (P, Source) {
        let entry = &mut self.entries[index as usize];
        let source = std::mem::replace(&mut entry.source, Source::Vacant { next: self.vacant });
        entry.generation = entry.generation.saturating_add(1);
        self.len -= 1;
        if self.len == 0 {
            // Entries in order are kinder to the cache than in the order in which they came back.
            (self.vacant, self.frontier) = (Link::NONE, 0);
        } else if entry.generation != NonZeroU32::MAX {
            // One that has run out of generations is not used again.
            self.vacant = Link::to(index);
        }
        (std::mem::take(&mut entry.payload), source)
    }

    #[inline(always)]
    pub(crate) fn remove_request(&mut self, index: u32) -> (P, Request) {
        let (payload, Source::Operation(request)) = self.remove(index) else { wrong_kind() };
        (payload, request)
    }

    pub(crate) fn take_payloads(&mut self) -> Vec<P> {
        let entries =
            self.entries[..self.frontier as usize].iter_mut().filter(|it| it.has_payload());
        entries.map(|entry| std::mem::take(&mut entry.payload)).collect()
    }

    /// Old tokens stay dead.
    pub(crate) fn clear(&mut self) {
        self.watches = ReadyWatches::default();
        for index in 0..self.frontier {
            if !matches!(self.at(index).source, Source::Vacant { .. }) {
                self.remove(index);
            }
        }
    }
}

impl<P> Table<P> {
    #[inline(always)]
    pub(crate) fn get(&self, token: Token) -> Option<&Entry<P>> {
        self.entries.get(token.index as usize).filter(|entry| entry.generation == token.generation)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, token: Token) -> Option<&mut Entry<P>> {
        let entry = self.entries.get_mut(token.index as usize);
        entry.filter(|entry| entry.generation == token.generation)
    }

    #[inline(always)]
    pub(crate) fn at(&self, index: u32) -> &Entry<P> {
        &self.entries[index as usize]
    }

    #[inline(always)]
    pub(crate) fn at_mut(&mut self, index: u32) -> &mut Entry<P> {
        &mut self.entries[index as usize]
    }

    #[inline(always)]
    pub(crate) fn token_at(&self, index: u32) -> Token {
        Token { index, generation: self.at(index).generation }
    }

    /// Asks for the entry at `index`, which is about to be needed.
    #[inline(always)]
    pub(crate) fn prefetch(&self, index: u32) {
        prefetch(self.entries.as_ptr().wrapping_add(index as usize));
    }

    /// The timer at `index`, if that is what is there.
    #[inline(always)]
    pub(crate) fn timer_at(&self, index: u32) -> Option<&Timer> {
        let Source::Timer(timer) = &self.entries.get(index as usize)?.source else { return None };
        Some(timer)
    }

    /// The operation at `index`, if that is what is there.
    #[inline(always)]
    pub(crate) fn request_at(&mut self, index: u32) -> Option<&mut Request> {
        let Source::Operation(request) = &mut self.entries.get_mut(index as usize)?.source else {
            return None;
        };
        Some(request)
    }

    pub(crate) fn request_tokens(&self) -> Vec<Token> {
        self.requests_from(0).map(|(token, _)| token).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    pub(crate) fn iter_from(&self, from: u32) -> impl Iterator<Item = (Token, &Entry<P>)> {
        (from..self.frontier).map(|index| (self.token_at(index), self.at(index)))
    }
}

/// Accessors for the entries of one kind: by index where the caller knows the kind, and by token.
macro_rules! kind {
    ($variant:ident($part:ty): $at:ident, $at_mut:ident, $find:ident $(, $all:ident)?) => {
        impl<P> Table<P> {
            #[inline(always)]
            pub(crate) fn $at(&self, index: u32) -> &$part {
                let Source::$variant(part) = &self.at(index).source else { wrong_kind() };
                part
            }

            #[inline(always)]
            pub(crate) fn $at_mut(&mut self, index: u32) -> &mut $part {
                let Source::$variant(part) = &mut self.at_mut(index).source else { wrong_kind() };
                part
            }

            #[inline(always)]
            pub(crate) fn $find(&mut self, token: Token) -> Option<&mut $part> {
                let Source::$variant(part) = &mut self.get_mut(token)?.source else { return None };
                Some(part)
            }

            $(pub(crate) fn $all(&self, from: u32) -> impl Iterator<Item = (Token, &$part)> {
                self.iter_from(from).filter_map(|(token, entry)| match &entry.source {
                    Source::$variant(part) => Some((token, part)),
                    _ => None,
                })
            })?
        }
    };
}

kind!(Timer(Timer): timer, timer_mut, find_timer);
kind!(Watch(Watch): watch, watch_mut, find_watch, watches_from);
kind!(Operation(Request): request, request_mut, find_request, requests_from);

#[cold]
fn wrong_kind() -> ! {
    unreachable!("the entry is of another kind")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_token_does_not_reach_the_next_occupant() {
        let mut table = Table::default();
        let old = table.insert("old", Source::Signal { key: 0 });
        assert_eq!(table.take_payloads(), ["old"]);
        table.clear();
        let new = table.insert("new", Source::Signal { key: 0 });
        assert_eq!(old.index, new.index);
        assert!(table.get(old).is_none());
        assert_eq!(Token::from_tag(new.to_tag()), Some(new));
    }

    #[test]
    fn an_entry_that_has_run_out_of_generations_is_not_used_again() {
        for has_neighbour in [false, true] {
            let mut table = Table::default();
            let worn = table.insert("", Source::Signal { key: 0 }).index;
            has_neighbour.then(|| table.insert("", Source::Signal { key: 0 }));
            table.at_mut(worn).generation = NonZeroU32::new(u32::MAX - 1).unwrap();
            table.remove(worn);
            assert_ne!(table.insert("", Source::Signal { key: 0 }).index, worn);
        }
    }
}
