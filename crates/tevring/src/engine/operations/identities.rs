//! Running an operation as the user who asked for it.

use std::sync::Arc;

use crate::config::Feature;
use crate::engine::event::Payload;
use crate::engine::state::Core;
use crate::op::op_impl::OpImpl;
use crate::sys::SysResult;
use crate::sys::identity::{self, Captured, Identity};
use crate::token::Token;

impl<P: Payload> Core<P> {
    fn identity_can_change(&mut self) -> bool {
        *self.operations.identity_can_change.get_or_insert_with(identity::can_change)
    }

    fn current_identity(&mut self) -> SysResult<Arc<Identity>> {
        let last = self.operations.last_identity.take().filter(|last| last.is_current());
        let current = last.map_or_else(|| Identity::current().map(Arc::new), Ok)?;
        Ok(self.operations.last_identity.insert(current).clone())
    }

    /// The kernel takes credentials when a request runs, and the program may change user before then.
    pub(super) fn capture_identity(&mut self, index: u32) {
        if !self.identity_can_change() {
            return;
        }
        let Self { poller, table, .. } = self;
        let ring = poller.operation_ring(table).filter(|ring| ring.has(Feature::Personality));
        let (record, op) = table.request_mut(index).parts();
        let in_ring = ring.as_ref().is_some_and(|ring| op.facts().opcode_in(ring).is_some());
        let may_leave = op.may_leave_ring();
        record.has_identity = true;
        record.personality = ring
            .filter(|_| in_ring || may_leave)
            .and_then(|ring| {
                ring.remember_identity().inspect_err(|&errno| record.identity_failure = errno).ok()
            })
            .unwrap_or(0);
        if record.personality == 0 || may_leave {
            let identity = self.current_identity();
            self.table.request_mut(index).set_identity(identity);
        }
    }

    /// The present identity, for any number of operations. `None` if it cannot change.
    pub(crate) fn capture_for_many(&mut self) -> Option<Captured> {
        self.identity_can_change().then_some(())?;
        let ring = self.poller.operation_ring(&mut self.table);
        let ring = ring.filter(|ring| ring.has(Feature::Personality));
        let personality = ring.and_then(|ring| ring.remember_identity().ok()).unwrap_or(0);
        Some(Captured { personality, identity: self.current_identity() })
    }

    /// The personality must not be forgotten before the operation has ended.
    pub(crate) fn submit_as(&mut self, who: &Captured, op: impl OpImpl, payload: P) -> Token {
        let needs_identity = op.any_step_needs_identity();
        let token = self.queue_new(op, payload);
        if needs_identity {
            let has_ring = self.poller.pinned_ring().is_some();
            let record = self.table.request_mut(token.index);
            (record.has_identity, record.has_requester) = (true, true);
            record.personality = if has_ring { who.personality } else { 0 };
            record.set_identity(who.identity.clone());
        }
        token
    }

    pub(crate) fn forget_personality(&mut self, personality: u16) {
        if let Some(ring) = self.poller.pinned_ring().filter(|_| personality != 0) {
            ring.forget_identity(personality);
        }
    }
}
