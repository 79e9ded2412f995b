//! Starting, joining and aborting tasks, and what becomes of their panics.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;

use tevring::task::{JoinHandle, spawn, spawn_blocking, with_context, yield_now};
use tevring::time::sleep;
use tevring::{Context, Pass};
use tevring_testkit::Setup;

use crate::support::{Count, HOUR, Outcome, abandon, ms, run, settle};

tests! {
    tasks: [
        tasks_give_their_results_to_their_handles,
        a_handle_may_be_awaited_late_or_by_another_task,
        a_task_may_abort_itself,
        a_panic_goes_to_the_handle,
        blocking_work_runs_beside_the_loop,
        much_blocking_work_all_gets_done,
        a_panic_in_blocking_work_goes_to_the_handle,
    ],
    on_every_setup: [
        block_on_may_borrow_and_leaves_other_tasks_for_later,
        run_lasts_until_detached_tasks_end,
        abort_drops_the_task_and_its_events,
        an_unwanted_result_is_dropped,
        a_panic_leaves_block_on_and_the_context_stays_usable,
        block_on_inside_a_task_is_refused,
    ],
    once: [the_free_block_on_makes_its_own_context],
}

async fn tasks_give_their_results_to_their_handles() -> Outcome {
    let square = |n: u32| async move { Rc::new(spawn(async move { n * n }).await.unwrap()) };
    let handles: Vec<_> = (0..200).map(|n| spawn(square(n))).collect();
    for (n, handle) in (0..).zip(handles) {
        assert_eq!(*handle.await?, n * n);
    }
    Ok(())
}

async fn a_handle_may_be_awaited_late_or_by_another_task() -> Outcome {
    let early = spawn(async { 1 });
    assert!(!early.is_finished(), "spawn itself should not poll");
    let (finish, finished) = async_channel::bounded(1);
    let mut late = spawn(async move { finished.recv().await.unwrap() });
    abandon(&mut late).await;
    let relay = spawn(late);
    finish.send(2).await?;
    assert_eq!(relay.await??, 2);
    assert!(early.is_finished());
    assert_eq!(early.await?, 1);
    Ok(())
}

async fn a_task_may_abort_itself() -> Outcome {
    let (own, drops) = (Rc::new(Cell::new(None::<JoinHandle<()>>)), Count::default());
    let (inner, guard) = (own.clone(), drops.on_drop());
    own.set(Some(spawn(async move {
        let _guard = guard;
        inner.take().unwrap().abort();
        yield_now().await;
        std::process::abort();
    })));
    while drops.get() == 0 {
        yield_now().await;
    }
    Ok(())
}

async fn a_panic_goes_to_the_handle() -> Outcome {
    let drops = Count::default();
    let guard = drops.on_drop();
    let bystander = spawn(sleep(ms(2)));
    let doomed = spawn(async move {
        let _guard = guard;
        yield_now().await;
        std::panic::resume_unwind(Box::new(7_u8))
    });
    let error = doomed.await.err().ok_or("the task should fail")?;
    assert!(error.is_panic() && !error.is_cancelled());
    assert!(error.to_string().contains("panic"), "{error}");
    assert_eq!(error.into_panic().unwrap().downcast_ref(), Some(&7_u8));
    assert_eq!(drops.get(), 1);
    Ok(bystander.await?)
}

async fn blocking_work_runs_beside_the_loop() -> Outcome {
    let (release, released) = mpsc::channel();
    let mut work = spawn_blocking(move || (released.recv().unwrap(), thread::current().id()));
    abandon(&mut work).await;
    release.send(5)?;
    let (value, worker) = work.await?;
    assert_eq!(value, 5);
    assert_ne!(worker, thread::current().id());
    Ok(())
}

async fn much_blocking_work_all_gets_done() -> Outcome {
    let handles: Vec<_> = (0..150).map(|n| spawn_blocking(move || n)).collect();
    for (n, handle) in handles.into_iter().enumerate() {
        assert_eq!(handle.await?, n);
    }
    Ok(())
}

async fn a_panic_in_blocking_work_goes_to_the_handle() -> Outcome {
    let work = spawn_blocking(|| std::panic::resume_unwind(Box::new(7_u8)));
    let error = work.await.err().ok_or("the work should fail")?;
    assert_eq!(error.into_panic().unwrap().downcast_ref(), Some(&7_u8));
    assert_eq!(spawn_blocking(|| 1).await?, 1);
    Ok(())
}

fn block_on_may_borrow_and_leaves_other_tasks_for_later(setup: &Setup) {
    let (ctx, mut local) = (setup.context(), 0);
    let (finish, finished) = async_channel::bounded(1);
    let other = ctx.spawn(async move { finished.recv().await.unwrap() });
    run(&ctx, async {
        sleep(ms(1)).await;
        local += 1;
        Ok(())
    });
    assert!(local == 1 && !other.is_finished());
    finish.try_send(9).unwrap();
    assert_eq!(ctx.block_on(other).unwrap().unwrap(), 9);
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
}

fn run_lasts_until_detached_tasks_end(setup: &Setup) {
    let (ctx, ended) = (setup.context(), Count::default());
    let inner = ended.clone();
    drop(ctx.spawn(async move {
        drop(spawn(async move {
            sleep(ms(2)).await;
            inner.add();
        }));
    }));
    ctx.run().unwrap();
    assert_eq!(ended.get(), 1);
}

fn abort_drops_the_task_and_its_events(setup: &Setup) {
    let (ctx, drops) = (setup.context(), Count::default());
    let guard = drops.on_drop();
    let asleep = ctx.spawn(async move {
        let _guard = guard;
        sleep(HOUR).await;
    });
    let parked = ctx.spawn(drops.parked());
    settle(&ctx);
    let unpolled = ctx.spawn(drops.parked());
    for task in [asleep, parked, unpolled] {
        task.abort();
    }
    ctx.run().unwrap();
    assert_eq!(drops.get(), 3);
}

fn an_unwanted_result_is_dropped(setup: &Setup) {
    let (ctx, drops) = (setup.context(), Count::default());
    let [detached, unread, aborted] =
        [(); 3].map(|()| ctx.spawn(std::future::ready(drops.on_drop())));
    drop(detached);
    ctx.run().unwrap();
    assert_eq!(drops.get(), 1);
    drop(unread);
    aborted.abort();
    settle(&ctx);
    assert_eq!(drops.get(), 3);
}

fn a_panic_leaves_block_on_and_the_context_stays_usable(setup: &Setup) {
    let ctx = setup.context();
    let survivor = ctx.spawn(async { sleep(ms(2)).await });
    let doomed = async {
        let _alarm = sleep(HOUR);
        yield_now().await;
        std::panic::resume_unwind(Box::new(7_u8))
    };
    let payload = catch_unwind(AssertUnwindSafe(|| ctx.block_on(doomed).is_ok())).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&7_u8));
    assert_eq!(with_context(|_| ()), None);
    ctx.run().unwrap();
    assert!(survivor.is_finished());
}

fn block_on_inside_a_task_is_refused(setup: &Setup) {
    let ctx = setup.context();
    let refusal = ctx.block_on(async { ctx.block_on(async {}) }).unwrap().unwrap_err();
    assert!(refusal.to_string().contains("nest"), "{refusal}");
}

fn the_free_block_on_makes_its_own_context() {
    assert!(with_context(Context::backend).is_none());
    let backend =
        tevring::block_on(async { spawn(async { with_context(Context::backend) }).await });
    assert!(backend.unwrap().unwrap().is_some());
    assert!(with_context(Context::backend).is_none());
}
