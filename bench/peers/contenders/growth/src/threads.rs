//! Work that crosses between threads.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, Waker};
use std::thread;

use anyhow::{Result, anyhow, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tevring::{Context, task};

/// All are queued before the first runs.
pub async fn posts(ctx: &Context, count: u32) -> Result<()> {
    let (remote, ran) = (ctx.remote()?, Arc::new(AtomicU32::new(0)));
    let post = |index| {
        let ran = ran.clone();
        remote.post(move |_| assert_eq!(ran.fetch_add(1, Relaxed), index, "out of order")).is_ok()
    };
    let posted = thread::scope(|scope| scope.spawn(|| (0..count).all(post)).join());
    ensure!(matches!(posted, Ok(true)), "a post was refused");
    while ran.load(Relaxed) < count {
        task::yield_now().await;
    }
    Ok(())
}

/// The threads are held up until all is queued, or how long the queue grew would be left to chance.
pub async fn blocking(count: u32) -> Result<()> {
    task::set_max_blocking_threads(2)?;
    let queued = Arc::new(OnceLock::new());
    let spawn = |index| {
        let queued = queued.clone();
        task::spawn_blocking(move || {
            queued.wait();
            index
        })
    };
    let jobs: Vec<_> = (0..count).map(spawn).collect();
    queued.get_or_init(|| ());
    for (index, job) in (0..count).zip(jobs).rev() {
        ensure!(job.await? == index, "a closure gave another's result");
    }
    Ok(())
}

/// In each pair, two threads with a context each wake one another `count` times in all. A pair has
/// a CPU to itself, so only what the library shares between them can make a second pair dearer.
pub fn wakes(pairs: u32, count: u32) -> Result<()> {
    let allowed = sched_getaffinity(None)?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle();
    let mut threads = Vec::new();
    for cpu in cpus.take(pairs as usize) {
        let shared = Arc::new(Mutex::new((0, None)));
        for side in 0..2 {
            let shared = shared.clone();
            threads.push(thread::spawn(move || {
                let mut only = CpuSet::new();
                only.set(cpu);
                sched_setaffinity(None, &only)?;
                anyhow::Ok(tevring::block_on(alternate(&shared, side, count))?)
            }));
        }
    }
    threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("it panicked"))?)
}

/// Adds one to the shared counter whenever its parity is `side`, and wakes the other side.
async fn alternate(shared: &Mutex<(u32, Option<Waker>)>, side: u32, count: u32) {
    poll_fn(|cx| {
        let mut guard = shared.lock().expect("the other side panicked");
        let (counter, waker) = &mut *guard;
        let (ours, other) = (*counter % 2 == side, waker.replace(cx.waker().clone()));
        *counter += u32::from(ours);
        let done = *counter >= count;
        drop(guard);
        other.filter(|_| ours).into_iter().for_each(Waker::wake);
        if done { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}
