//! What the engine and a layer tell each other.

use crate::clock::Nanos;
use crate::interest::{Condition, Interest};
use crate::sys::memory::prefetch_lines;
use crate::token::Token;

/// What a layer keeps with each event. The default must own nothing.
pub trait Payload: Default {
    /// Asks for the memory that handling the event will touch first.
    fn prefetch(&self) {}
}

impl Payload for () {}

impl<T> Payload for *const T {
    #[inline(always)]
    fn prefetch(&self) {
        prefetch_lines(*self, 3);
    }
}

/// Something for a layer to act on. The token stays valid until the layer removes it.
// With this layout the token is in the same place in each.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Event {
    /// [`Engine::take_signal`](super::Engine::take_signal) has a delivery.
    Signal(Token),
    /// It has left the queue.
    Immediate(Token),
    /// It has left the queue, having reached this deadline.
    Timer(Token, Nanos),
    /// It is ready for this much of its interest.
    Watch(Token, Interest, Condition),
    /// Its descriptor was closed, so it will never be ready.
    WatchEnded(Token),
    /// A multishot operation has an item.
    Shot(Token),
    /// An operation has ended.
    Completion(Token),
}

impl Event {
    /// The event that it is about.
    #[inline(always)]
    pub fn token(self) -> Token {
        let (Self::Signal(token)
        | Self::Immediate(token)
        | Self::Timer(token, _)
        | Self::Watch(token, ..)
        | Self::WatchEnded(token)
        | Self::Shot(token)
        | Self::Completion(token)) = self;
        token
    }
}

/// What could still produce an event.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Liveness {
    /// Nothing.
    Empty,
    /// Only borrowed descriptors, which may have been closed unnoticed.
    OnlyBorrowed,
    /// Something for certain.
    Busy,
}

/// The moments of a wait at which a layer may call out.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum WaitPoint {
    /// An operation with a hook is about to start.
    Submit(Token),
    /// The timeout is fixed, and the thread is about to wait.
    Before,
    /// The thread has woken.
    After,
}
