//! Pending immediates, oldest first.

use crate::fifo::Fifo;
use crate::token::Token;

/// A cancelled immediate stays in the queue as a dead token, until those outnumber the rest.
#[derive(Default)]
pub(super) struct Immediates {
    queue: Fifo<Token>,
    live: usize,
}

impl Immediates {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.live == 0
    }

    #[inline]
    pub(super) fn push(&mut self, token: Token) {
        self.queue.push(token);
        self.live += 1;
    }

    #[inline]
    pub(super) fn pop(&mut self, is_live: impl Fn(Token) -> bool) -> Option<Token> {
        self.live = self.live.checked_sub(1)?;
        std::iter::from_fn(|| self.queue.pop()).find(|&token| is_live(token))
    }

    /// Notes that a queued token has died.
    pub(super) fn cancelled(&mut self, is_live: impl Fn(Token) -> bool) {
        self.live -= 1;
        if self.queue.len() > 2 * self.live + 16 {
            self.queue.retain(is_live);
        }
    }
}
