//! Wakers: from other threads, from another loop, and after their task is gone.

use std::future::poll_fn;
use std::sync::mpsc;
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tevring::task::{JoinHandle, spawn};
use tevring::time::sleep;
use tevring::{Context, Embedding, Pass};
use tevring_testkit::Setup;

use crate::support::transport::{Transport, Unix, assert_echoes, echo};
use crate::support::{Count, Outcome, limit_descriptors, ms, run, settle};

tests! {
    tasks: [no_wake_up_from_a_thread_is_lost],
    on_every_setup: [
        more_tasks_than_posts_may_be_woken_at_once,
        contexts_in_two_threads_talk_over_channels,
        many_wakes_make_one_poll,
        tasks_run_and_are_woken_with_no_descriptor_to_spare,
        a_waker_outlives_its_task_and_context_harmlessly,
        a_task_woken_from_outside_wakes_the_outer_loop,
        an_outer_loop_drives_timers_and_sockets,
    ],
}

async fn no_wake_up_from_a_thread_is_lost() -> Outcome {
    let (sender, receiver) = async_channel::bounded(1);
    let threads = [0, 1, 2].map(|id| {
        let sender = sender.clone();
        thread::spawn(move || (0..100).for_each(|n| sender.send_blocking((id, n)).unwrap()))
    });
    drop(sender);
    let consumer = spawn(async move {
        let mut next = [0; 3];
        while let Ok((id, n)) = receiver.recv().await {
            assert_eq!(n, next[id]);
            next[id] += 1;
        }
        next
    });
    assert_eq!(consumer.await?, [100; 3]);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    Ok(())
}

fn tasks_run_and_are_woken_with_no_descriptor_to_spare(setup: &Setup) {
    let ctx = setup.context();
    // A ring that was insisted on must exist by now; nothing else need.
    ctx.fallback_reason();
    limit_descriptors(64);
    let _hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
    let (sender, receiver) = async_channel::bounded(1);
    let waker = thread::spawn(move || {
        thread::sleep(ms(20));
        sender.send_blocking(7)
    });
    assert_eq!(ctx.block_on(receiver.recv()).unwrap(), Ok(7));
    waker.join().unwrap().unwrap();
}

fn more_tasks_than_posts_may_be_woken_at_once(setup: &Setup) {
    let ctx = setup.builder().post_capacity(2).build().unwrap();
    let (sender, receiver) = async_channel::bounded::<()>(1);
    let tasks = [(); 300].map(|()| {
        let receiver = receiver.clone();
        ctx.spawn(async move { receiver.recv().await })
    });
    settle(&ctx);
    thread::spawn(move || drop(sender)).join().unwrap();
    ctx.run().unwrap();
    assert!(tasks.iter().all(JoinHandle::is_finished));
}

fn contexts_in_two_threads_talk_over_channels(setup: &Setup) {
    let (ask, asked) = async_channel::bounded::<u32>(1);
    let (answer, answered) = async_channel::bounded(1);
    thread::scope(|scope| {
        scope.spawn(move || {
            run(&setup.context(), async {
                while let Ok(n) = asked.recv().await {
                    answer.send(n + 1).await?;
                }
                Ok(())
            });
        });
        run(&setup.context(), async move {
            // With a receive in flight, the context sleeps in the ring if it has one.
            let (near, _far) = Unix::connected();
            let _reader = spawn(echo(near));
            for n in 0..50 {
                ask.send(n).await?;
                assert_eq!(answered.recv().await?, n + 1);
            }
            Ok(())
        });
    });
}

/// Starts a task that never ends, and returns its waker and the count of its later polls.
fn park(ctx: &Context) -> (JoinHandle<()>, Waker, Count) {
    let (polls, (sender, wakers)) = (Count::default(), mpsc::channel());
    let counted = polls.clone();
    let task = ctx.spawn(poll_fn(move |cx| {
        if sender.send(cx.waker().clone()).is_err() {
            counted.add();
        }
        Poll::Pending
    }));
    settle(ctx);
    (task, wakers.try_recv().unwrap(), polls)
}

fn wake_in_a_thread(waker: &Waker) {
    let waker = waker.clone();
    thread::spawn(move || waker.wake()).join().unwrap();
}

fn many_wakes_make_one_poll(setup: &Setup) {
    let ctx = setup.context();
    let (_task, waker, polls) = park(&ctx);
    for (round, wake) in (1..).zip([Waker::wake_by_ref, wake_in_a_thread]) {
        (0..5).for_each(|_| wake(&waker));
        settle(&ctx);
        assert_eq!(polls.get(), round);
    }
}

fn a_waker_outlives_its_task_and_context_harmlessly(setup: &Setup) {
    let ctx = setup.context();
    let (task, stale, stale_polls) = park(&ctx);
    task.abort();
    ctx.run().unwrap();
    let (_successor, waker, polls) = park(&ctx);
    stale.wake_by_ref();
    wake_in_a_thread(&stale);
    settle(&ctx);
    drop(ctx);
    waker.wake_by_ref();
    thread::spawn(move || [stale, waker].map(Waker::wake)).join().unwrap();
    assert_eq!((stale_polls.get(), polls.get()), (0, 0));
}

/// Waits as an outer loop would, and says whether the descriptor became readable.
fn outer_wait(embedding: &Embedding, timeout: Option<Duration>) -> bool {
    let timeout = timeout.map(|timeout| Timespec::try_from(timeout).unwrap());
    let mut polled = [PollFd::new(embedding, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref())).unwrap() == 1
}

fn a_task_woken_from_outside_wakes_the_outer_loop(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    let (_task, waker, polls) = park(&ctx);
    for (round, wake) in (1..).zip([Waker::wake_by_ref, wake_in_a_thread].repeat(2)) {
        let rests = (0..4).any(|_| {
            settle(&ctx);
            embedding.prepare().unwrap().is_none() && !outer_wait(&embedding, Some(ms(0)))
        });
        assert!(rests, "the outer loop never rests");
        // As when a task of the outer loop sends on a channel after `prepare`.
        wake(&waker);
        assert!(outer_wait(&embedding, Some(ms(5000))), "wake {round} went unnoticed");
        settle(&ctx);
        assert_eq!(polls.get(), round);
    }
    waker.wake();
    assert!(embedding.prepare().unwrap() == Some(ms(0)) || outer_wait(&embedding, Some(ms(0))));
}

fn an_outer_loop_drives_timers_and_sockets(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    let task = ctx.spawn(async {
        let (near, far) = Unix::connected();
        drop(spawn(echo(far)));
        for _ in 0..3 {
            sleep(ms(1)).await;
            assert_echoes(&near).await;
        }
    });
    let mut idle_passes = 0;
    while !task.is_finished() {
        outer_wait(&embedding, embedding.prepare().unwrap());
        idle_passes += usize::from(ctx.step().unwrap() == Pass::Idle);
    }
    assert!(idle_passes < 50, "the outer loop woke {idle_passes} times for nothing");
    ctx.block_on(task).unwrap().unwrap();
}
