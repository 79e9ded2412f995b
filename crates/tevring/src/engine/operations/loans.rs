//! Operations on what a C caller has lent: its memory, or its descriptor.
//!
//! Those cannot be leaked, so the caller gets them back only when the kernel has let go, however
//! long that takes.

use std::time::Duration;

use super::stranding::sent_by;
use crate::engine::event::Payload;
use crate::engine::state::Core;
use crate::resource::descriptor::Kind;
use crate::sys::ring::is_shortage;
use crate::table::{Record, Stage};
use crate::token::Token;

const PAUSE_WITHOUT_RING: Duration = Duration::from_millis(1);

impl Record {
    fn holds_a_loan(&self) -> bool {
        self.stage.is_in_flight()
            && (self.has_lent_memory || self.target.as_ref().is_some_and(|fd| fd.0.is_borrowed()))
    }
}

impl<P: Payload> Core<P> {
    /// Waits for those of these operations that hold a loan. They must have been cancelled.
    #[cold]
    pub(super) fn await_loans(&mut self, tokens: &[Token]) {
        let any_held = |this: &Self| this.loans(tokens).next().is_some();
        while any_held(self) {
            self.wait_while(|this, _| any_held(this));
            if !any_held(self) || !self.may_end_without_ring(tokens) {
                return;
            }
            std::thread::sleep(PAUSE_WITHOUT_RING);
            let _ = self.gather_now();
        }
    }

    fn loans(&self, tokens: &[Token]) -> impl Iterator<Item = (u32, &Record)> {
        let live = tokens.iter().filter(|&&token| self.table.get(token).is_some());
        live.map(|token| (token.index, &**self.table.request(token.index)))
            .filter(|(_, record)| record.holds_a_loan())
    }

    /// A ring that is refused starts and cancels nothing more, but what it was sent can still end.
    /// That is waited for if it is a disk's work, or if it has the caller's memory.
    fn may_end_without_ring(&mut self, tokens: &[Token]) -> bool {
        let refusal = self.poller.flush_ring(&mut self.table, 0).err();
        if refusal.as_ref().is_some_and(|refusal| is_shortage(refusal.errno())) {
            return true;
        }
        let is_sent = self.poller.pinned_ring().map(|ring| sent_by(ring));
        let may_end = self.loans(tokens).any(|(index, record)| {
            let is_on_disk = record.target.as_ref().is_some_and(|fd| fd.0.kind() == Kind::File);
            record.stage == Stage::OnThread
                || (is_on_disk || record.has_lent_memory)
                    && is_sent.as_ref().is_some_and(|is_sent| is_sent(index))
        });
        // A filter binds one thread, and another could submit what points to a returned loan.
        if let Some(refusal) = refusal.filter(|_| !may_end && self.loans(tokens).next().is_some()) {
            self.poller.bar_ring(refusal);
        }
        may_end
    }
}
