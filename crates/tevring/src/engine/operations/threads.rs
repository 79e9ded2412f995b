//! Sending an operation's step to a worker thread, with as much of its chain as can go along.

use std::rc::Rc;
use std::sync::Arc;

use super::workers::{Job, Sequence, Work};
use crate::engine::event::Payload;
use crate::engine::state::Core;
use crate::op::env::Env;
use crate::op::open::SHORTEST_PAUSE;
use crate::op::plan::{OpQueue, Plan};
use crate::sys::SysResult;
use crate::sys::call::SystemCall;
use crate::table::{Record, Stage};

impl Record {
    /// Whether its descriptor has no number, so that only the ring can use it.
    fn is_on_a_slot(&self) -> bool {
        self.target
            .as_ref()
            .is_some_and(|fd| fd.0.registrations().slot.get().is_some() && fd.0.raw() < 0)
    }
}

impl<P: Payload> Core<P> {
    pub(super) fn send_to_thread(&mut self, index: u32, plan: Plan) -> SysResult<()> {
        let (work, pause) = match plan {
            Plan::Thread(call) => (self.with_later_links(index, call), None),
            Plan::ThreadUntilReader(call) => (Work::Call(call), Some(SHORTEST_PAUSE)),
            Plan::Function(function) => (Work::Function(function), None),
            _ => unreachable!("the plan is not for a thread"),
        };
        let (record, op) = self.table.request_mut(index).parts();
        let as_requester = record.has_identity && op.needs_identity();
        let identity = record.identity.clone().filter(|_| as_requester);
        if as_requester && (identity.is_none() || record.is_on_a_slot()) {
            return Err(record.identity_failure);
        }
        let (must_run, identity_lasts) = (record.facts.unstoppable, record.has_requester);
        self.operations.workers.stage(Job {
            index,
            work,
            identity,
            identity_lasts,
            must_run,
            pause,
        });
        record.begin_io(Stage::OnThread);
        Ok(())
    }

    /// Adds to `first` the calls of the links that could not have to wait for anything else.
    fn with_later_links(&mut self, index: u32, first: SystemCall) -> Work {
        let Self { table, operations, config, .. } = self;
        let key = table.token_at(index);
        let (record, op) = table.request_mut(index).parts();
        let env = &mut Env {
            ring: None,
            releases: &operations.releases,
            config,
            registry: &mut operations.registry,
            key,
            bypasses_ring: true,
            requester: None,
            woken: false,
            shots: 0,
        };
        let (mut sequence, mut expected_of_first) = (Sequence::default(), None);
        let mut keeps_its_turn = true;
        op.visit_links(&mut |link| {
            let Some(expected) = link.expected_result() else { return false };
            let Some(expected_of_first) = expected_of_first else {
                expected_of_first = Some(expected);
                return operations.count == operations.wanted;
            };
            let is_direct = link.common().fd.as_ref().is_some_and(|fd| fd.is_direct());
            if is_direct && link.facts().refuses_direct {
                return false;
            }
            // Only the present link's descriptor is kept from closing.
            let fd = link.common().fd.as_ref().map(|fd| Rc::as_ptr(&fd.0));
            let is_on_same = fd == record.target.as_ref().map(|fd| Rc::as_ptr(&fd.0));
            keeps_its_turn &= is_on_same && link.queue() == record.queues[0];
            let may_go =
                keeps_its_turn || (is_on_same || fd.is_none()) && link.queue() == OpQueue::Free;
            let Some(Plan::Thread(call)) = may_go.then(|| link.plan(env)) else { return false };
            if sequence.calls.is_empty() {
                sequence.calls.push((first, expected_of_first));
            }
            sequence.calls.push((call, expected));
            // If it is abandoned, later calls must wait for any of its changes.
            record.facts = if link.facts().changes_files { link.facts() } else { record.facts };
            true
        });
        if sequence.calls.is_empty() {
            Work::Call(first)
        } else {
            Work::Sequence(Arc::new(sequence))
        }
    }

    /// Takes in what came of a job.
    #[inline(never)]
    pub(super) fn call_returned(&mut self, index: u32, result: SysResult<usize>) {
        self.table.request_mut(index).end_io();
        if let Some(sequence) = self.operations.workers.sequences.remove(&index) {
            // The links after a flush have run, so an error that was kept meanwhile is the next one's.
            let file = self.table.request(index).target.clone();
            let kept = file.as_ref().and_then(|file| file.0.unread.take_error());
            for earlier in sequence.earlier_results() {
                self.take_result(index, Ok(earlier).into());
            }
            if let Some((file, errno)) = file.zip(kept) {
                file.0.unread.put_back_error(errno);
            }
        }
        self.go_on(index, result.into());
    }
}
