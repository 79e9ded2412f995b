//! Finding a handler's place in a record.

use std::ffi::CString;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::label::{Kind, Label};
use super::layout::{LONGEST_TEXT, Names, OTHERS, Record};

/// The cache is emptied once half of it is in use.
const CACHED: usize = 512;
const RECENT: usize = 32;

#[derive(Clone, Copy, Default, PartialEq)]
struct Key([usize; 2], Option<Kind>);

impl Key {
    /// Below [`CACHED`].
    #[inline(always)]
    fn hash(self) -> usize {
        let mixed = (self.0[0] ^ self.0[1].rotate_left(24)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed >> (usize::BITS - CACHED.ilog2())
    }
}

#[derive(PartialEq)]
struct Listed {
    kind: Kind,
    name: CString,
    location: Vec<u8>,
}

impl Listed {
    /// The start of a name says the most, and the end of a path.
    fn new(kind: Kind, label: Label<'_>) -> Self {
        let [mut name, mut location] = label.texts();
        name.truncate(LONGEST_TEXT);
        location.drain(..location.len().saturating_sub(LONGEST_TEXT));
        Self { kind, name: CString::new(name).unwrap_or_default(), location }
    }

    fn write_to(&self, names: &Names) {
        names.kind.store(self.kind as u64, Relaxed);
        names.name.set(self.name.as_bytes());
        names.location.set(&self.location);
    }
}

pub(super) struct Handlers {
    /// Labels that cannot change. After a system call, each further page that is touched costs a miss.
    recent: [(Key, u8); RECENT],
    listed: Vec<Listed>,
    /// By a label's addresses, with linear probing. Each says whether the label is constant.
    cache: Box<[(Key, u8, bool); CACHED]>,
    cached: usize,
}

impl Handlers {
    pub(super) fn new() -> Self {
        Self {
            recent: Default::default(),
            listed: Vec::new(),
            cache: Box::new([Default::default(); CACHED]),
            cached: 0,
        }
    }

    /// The handler's index. If that is [`OTHERS`], its names are put at `depth`.
    #[inline(always)]
    pub(super) fn find(
        &mut self,
        record: &Record,
        depth: usize,
        kind: Kind,
        label: Label<'_>,
    ) -> usize {
        let key = Key(label.addresses(), Some(kind));
        match self.recent[key.hash() % RECENT] {
            (found, index) if found == key => index.into(),
            _ => self.find_in_cache(record, depth, key, kind, label),
        }
    }

    #[inline(never)]
    fn find_in_cache(
        &mut self,
        record: &Record,
        depth: usize,
        key: Key,
        kind: Kind,
        label: Label<'_>,
    ) -> usize {
        let (found, index, is_constant) = self.cache[self.place_of(key)];
        if found == key && is_constant {
            self.recent[key.hash() % RECENT] = (key, index);
        } else if found != key
            || !label.is_named(&self.listed[usize::from(index)].name, LONGEST_TEXT)
        {
            return self.find_by_text(record, depth, key, kind, label);
        }
        index.into()
    }

    fn place_of(&self, key: Key) -> usize {
        let mut place = key.hash();
        while self.cache[place].0 != key && self.cache[place].0.1.is_some() {
            place = (place + 1) % CACHED;
        }
        place
    }

    #[cold]
    fn find_by_text(
        &mut self,
        record: &Record,
        depth: usize,
        key: Key,
        kind: Kind,
        label: Label<'_>,
    ) -> usize {
        let handler = Listed::new(kind, label);
        let index =
            self.listed.iter().position(|listed| *listed == handler).unwrap_or(self.listed.len());
        if index == OTHERS {
            handler.write_to(&record.unlisted[depth]);
            return OTHERS;
        }
        if index == self.listed.len() {
            handler.write_to(&record.handlers[index].names);
            record.header.listed.store(index as u64 + 1, Release);
            self.listed.push(handler);
        }
        if self.cached == CACHED / 2 {
            self.cache.fill(Default::default());
            self.cached = 0;
        }
        self.cached += 1;
        self.cache[self.place_of(key)] = (key, index as u8, label.is_constant());
        index
    }
}
