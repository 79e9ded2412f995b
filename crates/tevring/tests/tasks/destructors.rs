//! A destructor's panic stays within its task, as in tokio.

use std::future::{pending, poll_fn, ready};
use std::panic::resume_unwind;
use std::sync::mpsc;
use std::task::Poll;

use futures_lite::future;
use tevring::task::{spawn, spawn_blocking, yield_now};
use tevring_testkit::Setup;

use crate::support::{Count, Outcome, settle};

tests! {
    tasks: [
        a_finished_futures_destructor_panics_into_the_handle,
        unwanted_results_of_blocking_work_may_panic,
    ],
    on_every_setup: [unwanted_results_may_panic, unfinished_tasks_may_panic_as_they_are_dropped],
}

/// Panics when dropped, with a payload that does the same, this many times over.
struct Bomb(u8);

impl Drop for Bomb {
    fn drop(&mut self) {
        match self.0 {
            0 => resume_unwind(Box::new(7_u8)),
            more => resume_unwind(Box::new(Self(more - 1))),
        }
    }
}

fn unwanted_results_may_panic(setup: &Setup) {
    let ctx = setup.context();
    for depth in 0..4 {
        let returns = || ctx.spawn(ready(Bomb(depth)));
        let panics = || ctx.spawn::<Bomb>(async move { resume_unwind(Box::new(Bomb(depth))) });
        for start in [&returns as &dyn Fn() -> _, &panics] {
            let [detached, unread, aborted] = [(); 3].map(|()| start());
            drop(detached);
            ctx.run().unwrap();
            drop(unread);
            aborted.abort();
        }
    }
    assert_eq!(ctx.block_on(ctx.spawn(ready(1))).unwrap().unwrap(), 1);
}

fn unfinished_tasks_may_panic_as_they_are_dropped(setup: &Setup) {
    let (ctx, drops) = (setup.context(), Count::default());
    let start = |depth| {
        let held = (Bomb(depth), drops.on_drop());
        ctx.spawn(async move {
            let _held = held;
            pending::<()>().await
        })
    };
    let polled = start(0);
    settle(&ctx);
    polled.abort();
    start(1).abort();
    ctx.run().unwrap();
    assert_eq!(drops.get(), 2);
    let cleared = [0, 3].map(start);
    ctx.clear();
    let dropped = [0, 3].map(start);
    settle(&ctx);
    drop(ctx);
    assert_eq!(drops.get(), 6);
    for handle in cleared.into_iter().chain(dropped) {
        assert!(future::block_on(handle).unwrap_err().is_cancelled());
    }
}

async fn a_finished_futures_destructor_panics_into_the_handle() -> Outcome {
    for (panics_first, expected) in [(false, 7_u8), (true, 8)] {
        let bomb = Bomb(0);
        let task = spawn(poll_fn(move |_| {
            let _held = &bomb;
            if panics_first { resume_unwind(Box::new(8_u8)) } else { Poll::Ready(Bomb(0)) }
        }));
        let panic = task.await.err().and_then(|error| error.into_panic());
        assert_eq!(panic.ok_or("it should panic")?.downcast_ref(), Some(&expected));
    }
    Ok(())
}

async fn unwanted_results_of_blocking_work_may_panic() -> Outcome {
    for panics in [false, true] {
        let bomb = move || if panics { resume_unwind(Box::new(Bomb(2))) } else { Bomb(2) };
        let ((release, released), (alive, gone)) = (mpsc::channel(), mpsc::channel::<()>());
        drop(spawn_blocking(move || {
            released.recv().unwrap();
            (bomb(), alive)
        }));
        release.send(())?;
        gone.recv().unwrap_err();
        let unread = spawn_blocking(bomb);
        while !unread.is_finished() {
            yield_now().await;
        }
    }
    Ok(spawn_blocking(|| ()).await?)
}
