//! Sending a value to a core, and waiting for its answer or for the value to come back.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use super::queue::{Full, Queue, WhenFull};

pub(super) enum Unanswered<A> {
    Full(A),
    /// There is no such core, or it stopped before it had taken the argument.
    Closed(A),
    /// It stopped afterwards.
    Dropped,
}

struct State<A, R> {
    argument: Option<A>,
    answer: Option<R>,
    is_over: bool,
    caller: Option<Waker>,
}

fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The core's end of a call. Dropping it ends the caller's wait.
pub(super) struct Reply<A, R>(Arc<Mutex<State<A, R>>>);

impl<A, R> Reply<A, R> {
    pub(super) fn send(self, answer: R) {
        lock(&self.0).answer = Some(answer);
    }
}

impl<A, R> Drop for Reply<A, R> {
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        state.is_over = true;
        let caller = state.caller.take();
        drop(state);
        caller.into_iter().for_each(Waker::wake);
    }
}

/// Has the queue's core call `start`. Dropping this while it waits for room withdraws the call.
pub(super) async fn call<A: Send + 'static, R: Send + 'static>(
    queue: Option<&Queue>,
    when_full: WhenFull,
    argument: A,
    start: fn(A, Reply<A, R>),
) -> Result<R, Unanswered<A>> {
    let Some(queue) = queue else { return Err(Unanswered::Closed(argument)) };
    let state = State { argument: Some(argument), answer: None, is_over: false, caller: None };
    let state = Arc::new(Mutex::new(state));
    let reply = Reply(state.clone());
    let job = move || {
        let argument = lock(&reply.0).argument.take();
        if let Some(argument) = argument {
            start(argument, reply);
        }
    };
    let turn = queue.push(Box::new(job), when_full);
    let refusal = if let Err(Full) = turn { Unanswered::Full } else { Unanswered::Closed };
    poll_fn(|cx| {
        let mut state = lock(&state);
        if !state.is_over {
            state.caller = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let answer = state.answer.take();
        Poll::Ready(
            answer.ok_or_else(|| state.argument.take().map_or(Unanswered::Dropped, refusal)),
        )
    })
    .await
}
