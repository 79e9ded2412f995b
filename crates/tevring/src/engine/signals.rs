//! An engine's signal events, which take turns.

use std::collections::BTreeMap;

use crate::sys::signal::{self, Delivery, Reader};
use crate::token::Token;

struct Entry {
    token: Token,
    reader: Reader,
    paused: bool,
}

#[derive(Default)]
pub(super) struct Signals {
    /// The keys rise in the order of adding.
    entries: BTreeMap<u32, Entry>,
    last_key: u32,
    /// The lowest key that has yet to have its turn.
    turn: u32,
    /// The process's delivery count when we last found nothing pending.
    quiet_at: Option<u64>,
}

impl Signals {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn any_unpaused(&self) -> bool {
        self.entries.values().any(|entry| !entry.paused)
    }

    pub(super) fn insert(&mut self, reader: Reader, token: impl FnOnce(u32) -> Token) -> Token {
        self.last_key = self.last_key.wrapping_add(1);
        while self.entries.contains_key(&self.last_key) {
            self.last_key = self.last_key.wrapping_add(1);
        }
        let token = token(self.last_key);
        self.entries.insert(self.last_key, Entry { token, reader, paused: false });
        self.quiet_at = None;
        token
    }

    pub(super) fn remove(&mut self, key: u32) {
        self.entries.remove(&key);
    }

    pub(super) fn set_paused(&mut self, key: u32, paused: bool) {
        self.entries.entry(key).and_modify(|entry| entry.paused = paused);
        self.quiet_at = None;
    }

    /// The event whose turn it is, among those with a delivery.
    #[inline(always)]
    pub(super) fn pending(&mut self) -> Option<Token> {
        if self.is_empty() || self.quiet_at == Some(signal::deliveries()) {
            None
        } else {
            self.search()
        }
    }

    fn search(&mut self) -> Option<Token> {
        let deliveries = signal::deliveries();
        let mut in_turn = self.entries.range(self.turn..).chain(self.entries.range(..self.turn));
        let found = in_turn.find(|(_, entry)| !entry.paused && entry.reader.has_pending());
        if found.is_none() {
            (self.quiet_at, self.turn) = (Some(deliveries), 0);
        }
        found.map(|(_, entry)| entry.token)
    }

    pub(super) fn take(&mut self, key: u32) -> Option<Delivery> {
        self.turn = key.wrapping_add(1);
        self.entries.get_mut(&key)?.reader.take()
    }
}
