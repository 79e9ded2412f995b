//! What an engine holds.

use std::cell::RefCell;

use super::immediates::Immediates;
use super::notices::Notices;
use super::operations::state::Operations;
use super::signals::Signals;
use super::timers::Timers;
use crate::backend::Poller;
use crate::clock::Nanos;
use crate::config::Config;
use crate::table::Table;

/// Events, each with a payload of the layer's choosing.
pub struct Engine<P>(pub(super) RefCell<Core<P>>);

pub(crate) struct Core<P> {
    pub(super) config: Config,
    pub(super) poller: Poller,
    pub(super) table: Table<P>,
    pub(super) immediates: Immediates,
    pub(super) timers: Timers,
    /// How far off the next timer was when this pass looked, if none has changed since.
    pub(super) timer_gap: Option<Nanos>,
    pub(super) signals: Signals,
    pub(super) notices: Notices,
    pub(super) operations: Operations,
}

impl<P> Core<P> {
    #[inline(always)]
    pub(super) fn new(config: Config) -> Self {
        Self {
            poller: Poller::new(&config),
            config,
            table: Table::default(),
            immediates: Immediates::default(),
            timers: Timers::default(),
            timer_gap: None,
            signals: Signals::default(),
            notices: Notices::default(),
            operations: Operations::default(),
        }
    }
}

impl<P> Drop for Core<P> {
    fn drop(&mut self) {
        self.poller.clear(&mut self.table);
    }
}
