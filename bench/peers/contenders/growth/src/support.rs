//! What the workloads share.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use anyhow::{Result, ensure};
use tevring::task::{self, JoinHandle};
use tevring::time;

/// The results that handlers and tasks have reported, for one task to wait on.
pub struct Log<T>(Rc<RefCell<(Vec<T>, Option<Waker>)>>);

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Log<T> {
    pub fn new() -> Self {
        Self(Rc::default())
    }

    pub fn push(&self, result: T) {
        let (results, waker) = &mut *self.0.borrow_mut();
        results.push(result);
        waker.take().into_iter().for_each(Waker::wake);
    }

    /// Waits for `count` results, and takes all that there are.
    pub async fn take(&self, count: u32) -> Vec<T> {
        poll_fn(|cx| {
            let (results, waker) = &mut *self.0.borrow_mut();
            if results.len() >= count as usize {
                return Poll::Ready(std::mem::take(results));
            }
            *waker = Some(cx.waker().clone());
            Poll::Pending
        })
        .await
    }
}

/// Starts `count` tasks that share `shared`, and lets each reach its first wait.
pub async fn spawn_many<S: 'static, T: 'static>(
    count: u32,
    shared: &Rc<S>,
    work: impl AsyncFn(&S, u32) -> T + Clone + 'static,
) -> Vec<JoinHandle<T>> {
    let spawn = |index| {
        let (shared, work) = (shared.clone(), work.clone());
        task::spawn(async move { work(&shared, index).await })
    };
    let tasks = (0..count).map(spawn).collect();
    settle().await;
    tasks
}

pub async fn join_all(tasks: Vec<JoinHandle<std::io::Result<()>>>) -> Result<()> {
    for task in tasks {
        task.await??;
    }
    Ok(())
}

/// Has `count` tasks wait in `receive`, then sends one number at a time. Waking every waiter for
/// each would be quadratic.
pub async fn serve_one_by_one<S: 'static>(
    count: u32,
    shared: S,
    receive: impl AsyncFn(&S) -> Result<[u8; 4]> + Clone + 'static,
    send: impl AsyncFn([u8; 4]) -> Result<()>,
) -> Result<()> {
    let shared = Rc::new((shared, Log::new()));
    spawn_many(count, &shared, async move |(shared, log), _| log.push(receive(shared).await)).await;
    for number in (0..count).map(u32::to_le_bytes) {
        send(number).await?;
        let received = shared.1.take(1).await.into_iter().collect::<Result<Vec<_>>>()?;
        ensure!(received == [number], "sent {number:?}, but received {received:?}");
    }
    Ok(())
}

/// Lets the ready tasks run, and what they submit reach the kernel.
pub async fn settle() {
    task::yield_now().await;
    time::sleep(Duration::from_micros(100)).await;
}

/// Neither end of a queue is favoured when its members leave in this order.
pub fn shuffled<T>(mut items: Vec<T>) -> Vec<T> {
    fastrand::Rng::with_seed(1).shuffle(&mut items);
    items
}

/// The numbers below `count`, as four bytes each.
pub fn numbers(count: u32) -> Vec<u8> {
    (0..count).flat_map(u32::to_le_bytes).collect()
}

/// Checks that `seen` holds each number below `count` once.
pub fn each_once(mut seen: Vec<u32>, count: u32) -> Result<()> {
    seen.sort_unstable();
    ensure!(seen.into_iter().eq(0..count), "something was lost or repeated");
    Ok(())
}
