//! Sets of tasks.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::sync::mpsc;

use tevring::task::{JoinSet, spawn, yield_now};
use tevring_testkit::{Setup, in_child};

use crate::support::{Count, Outcome, abandon, run};

tests! {
    tasks: [
        results_come_in_the_order_of_finishing,
        a_dropped_join_loses_no_result,
        blocking_work_and_tasks_share_a_set,
        dropping_a_set_aborts_its_tasks,
        aborted_tasks_stay_until_they_are_joined,
        shutdown_waits_until_all_have_gone,
        detached_tasks_run_on_and_are_not_joined,
        join_all_passes_a_panic_on_and_aborts_the_rest,
        join_all_panics_for_a_cancelled_task,
        a_joiner_is_polled_only_for_results,
        a_set_may_be_joined_on_another_thread,
    ],
    on_every_setup: [a_forked_child_is_not_kept_waiting_for_blocking_work],
}

async fn after_turns(turns: usize) -> usize {
    for _ in 0..turns {
        yield_now().await;
    }
    turns
}

async fn results_come_in_the_order_of_finishing() -> Outcome {
    let mut set: JoinSet<_> = [4, 0, 6, 2].into_iter().map(after_turns).collect();
    assert!(set.len() == 4 && set.try_join_next().is_none());
    after_turns(10).await;
    assert_eq!(set.try_join_next().unwrap()?, 0);
    assert_eq!(set.join_next().await.unwrap()?, 2);
    set.spawn_local(after_turns(1));
    assert_eq!(set.join_all().await, [4, 6, 1]);
    assert!(JoinSet::<()>::new().join_next().await.is_none());
    Ok(())
}

async fn a_dropped_join_loses_no_result() -> Outcome {
    let mut set = JoinSet::from_iter([after_turns(1)]);
    abandon(set.join_next()).await;
    assert_eq!(spawn(set.join_all()).await?, [1]);
    Ok(())
}

async fn blocking_work_and_tasks_share_a_set() -> Outcome {
    let mut set = JoinSet::new();
    for n in 0..100 {
        set.spawn_blocking(move || 2 * n);
        set.spawn(async move { 2 * n + 1 });
    }
    let mut all = set.join_all().await;
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..200));
    Ok(())
}

async fn dropping_a_set_aborts_its_tasks() -> Outcome {
    let drops = Count::default();
    let set = JoinSet::from_iter([drops.parked(), drops.parked()]);
    yield_now().await;
    drop(set);
    yield_now().await;
    assert_eq!(drops.get(), 2);
    Ok(())
}

async fn aborted_tasks_stay_until_they_are_joined() -> Outcome {
    let (mut set, drops) = (JoinSet::new(), Count::default());
    set.spawn(async {});
    let aborts = [(); 3].map(|()| set.spawn(drops.parked()));
    yield_now().await;
    aborts[1].abort();
    set.join_next().await.unwrap()?;
    assert!(set.join_next().await.unwrap().unwrap_err().is_cancelled());
    assert_eq!(aborts.each_ref().map(|it| it.is_finished()), [false, true, false]);
    set.abort_all();
    assert_eq!(set.len(), 2);
    while let Some(result) = set.join_next().await {
        assert!(result.unwrap_err().is_cancelled());
    }
    assert_eq!(drops.get(), 3);
    Ok(())
}

async fn shutdown_waits_until_all_have_gone() -> Outcome {
    let drops = Count::default();
    let mut set: JoinSet<_> = (0..1000).map(|_| drops.parked()).collect();
    set.spawn(async { resume_unwind(Box::new(())) });
    yield_now().await;
    set.shutdown().await;
    assert!(set.is_empty() && drops.get() == 1000);
    Ok(())
}

async fn detached_tasks_run_on_and_are_not_joined() -> Outcome {
    let (mut set, ended) = (JoinSet::new(), Count::default());
    let counter = ended.clone();
    set.spawn(async move {
        counter.add();
        0
    });
    set.detach_all();
    assert!(set.is_empty());
    set.spawn(after_turns(3));
    assert_eq!(set.join_all().await, [3]);
    assert_eq!(ended.get(), 1);
    Ok(())
}

async fn join_all_passes_a_panic_on_and_aborts_the_rest() -> Outcome {
    let drops = Count::default();
    let mut set = JoinSet::from_iter([drops.parked()]);
    set.spawn(async { resume_unwind(Box::new(7_u8)) });
    let panic = spawn(set.join_all()).await.unwrap_err().try_into_panic()?;
    assert_eq!((panic.downcast_ref(), drops.get()), (Some(&7_u8), 1));
    Ok(())
}

async fn join_all_panics_for_a_cancelled_task() -> Outcome {
    let mut set = JoinSet::new();
    set.spawn(async {}).abort();
    let error = spawn(set.join_all()).await.unwrap_err();
    assert_eq!(error.to_string(), "the task panicked: the task was aborted");
    Ok(())
}

async fn a_joiner_is_polled_only_for_results() -> Outcome {
    let (mut set, mut polls) = (JoinSet::from_iter([after_turns(50), after_turns(100)]), 0);
    poll_fn(|cx| {
        polls += 1;
        set.poll_join_next(cx)
    })
    .await;
    assert_eq!((polls, set.len()), (2, 1));
    Ok(())
}

async fn a_set_may_be_joined_on_another_thread() -> Outcome {
    fn shareable<T: Send + Sync>(value: T) -> T {
        value
    }
    let set = shareable(JoinSet::from_iter([async { Cell::new(after_turns(3).await) }]));
    let all = set.join_all();
    let all = tevring::task::spawn_blocking(|| futures_lite::future::block_on(all)).await?;
    assert_eq!(all, [Cell::new(3)]);
    Ok(())
}

fn a_forked_child_is_not_kept_waiting_for_blocking_work(setup: &Setup) {
    let (mut set, (release, released)) = (JoinSet::new(), mpsc::channel());
    set.spawn_blocking(move || released.recv().unwrap());
    in_child(|| {
        run(&setup.context(), async {
            assert!(set.join_next().await.unwrap().unwrap_err().is_cancelled());
            Ok(())
        });
    });
    release.send(7).unwrap();
    assert_eq!(setup.context().block_on(set.join_all()).unwrap(), [7]);
}
