//! An engine's signal events, which take turns.

use super::Token;
use crate::sys::signal::{self, Delivery, Reader};

struct Entry {
    token: Token,
    reader: Reader,
    paused: bool,
}

#[derive(Default)]
pub(super) struct Signals {
    entries: Vec<Entry>,
    turn: usize,
    /// The process's delivery count when we last found nothing pending.
    quiet_at: Option<u64>,
}

impl Signals {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn any_unpaused(&self) -> bool {
        self.entries.iter().any(|entry| !entry.paused)
    }

    pub(super) fn insert(&mut self, token: Token, reader: Reader) {
        self.entries.push(Entry { token, reader, paused: false });
        self.quiet_at = None;
    }

    pub(super) fn remove(&mut self, token: Token) {
        if let Some(position) = self.position(token) {
            self.entries.remove(position);
            self.turn -= usize::from(position < self.turn);
        }
    }

    pub(super) fn set_paused(&mut self, token: Token, paused: bool) {
        if let Some(position) = self.position(token) {
            self.entries[position].paused = paused;
            self.quiet_at = None;
        }
    }

    /// The event whose turn it is, among those with a delivery.
    #[inline]
    pub(super) fn pending(&mut self) -> Option<Token> {
        if self.entries.is_empty() {
            return None;
        }
        let deliveries = Some(signal::deliveries());
        if deliveries == self.quiet_at {
            return None;
        }
        let (served, waiting) = self.entries.split_at(self.turn);
        let found =
            waiting.iter().chain(served).find(|entry| !entry.paused && entry.reader.has_pending());
        if found.is_none() {
            (self.quiet_at, self.turn) = (deliveries, 0);
        }
        found.map(|entry| entry.token)
    }

    pub(super) fn take(&mut self, token: Token) -> Option<Delivery> {
        let position = self.position(token)?;
        self.turn = position + 1;
        self.entries[position].reader.take()
    }

    fn position(&self, token: Token) -> Option<usize> {
        self.entries.iter().position(|entry| entry.token == token)
    }
}
