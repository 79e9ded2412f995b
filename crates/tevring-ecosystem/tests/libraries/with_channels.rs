//! `tokio::sync`, `tokio::select!` and the `futures` crates. None of them needs tokio's runtime.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{AsyncBufReadExt, FutureExt, SinkExt, StreamExt, TryStreamExt};
use tevring::{task, time};
use tokio::sync::{Mutex, RwLock, Semaphore, broadcast, mpsc, oneshot, watch};

use crate::support::{Outcome, connected, numbered};

tests! {
    without_a_runtime: [
        tokios_channels_carry_everything_in_order,
        tokios_locks_exclude,
        a_read_that_loses_a_select_loses_no_byte,
        the_futures_crates_combinators_and_channels_work,
    ],
}

async fn tokios_channels_carry_everything_in_order() -> Outcome {
    let (sender, mut numbers) = mpsc::channel(2);
    let ((all, mut heard), (last, mut latest)) = (broadcast::channel(1000), watch::channel(0));
    let (done, sum) = oneshot::channel();
    std::thread::spawn(move || (0..1000).try_for_each(|number| sender.blocking_send(number)));
    task::spawn(async move {
        let mut total = 0;
        while let Some(number) = numbers.recv().await {
            total += number;
            all.send(number).unwrap();
            last.send(number).unwrap();
        }
        done.send(total)
    });
    for number in 0..1000 {
        assert_eq!(heard.recv().await?, number);
    }
    latest.wait_for(|&number| number == 999).await?;
    assert_eq!(sum.await?, 499_500);
    Ok(())
}

async fn tokios_locks_exclude() -> Outcome {
    let shared = Arc::new((Mutex::new(0), RwLock::new(0), Semaphore::new(2)));
    let tasks = [(); 4].map(|()| shared.clone()).map(|shared| {
        task::spawn(async move {
            for _ in 0..200 {
                let _permit = shared.2.acquire().await.unwrap();
                let mut count = shared.0.lock().await;
                let before = *count;
                task::yield_now().await;
                *count = before + 1;
                *shared.1.write().await += 1;
            }
        })
    });
    futures::future::try_join_all(tasks).await?;
    assert_eq!((*shared.0.lock().await, *shared.1.read().await), (800, 800));
    Ok(())
}

async fn a_read_that_loses_a_select_loses_no_byte() -> Outcome {
    let ((near, far), sent) = (connected().await?, numbered(40_000));
    let pieces = sent.clone();
    task::spawn(async move {
        for piece in pieces.chunks(999) {
            far.write_all(piece).await.unwrap();
            time::sleep(Duration::from_micros(200)).await;
        }
    });
    let (mut got, mut buffer, mut losses) = (Vec::new(), [0; 4000], 0);
    while got.len() < sent.len() {
        tokio::select! {
            read = near.read_exact(&mut buffer) => got.extend(read.map(|()| buffer)?),
            () = task::yield_now() => losses += 1,
        }
    }
    assert!(got == sent && losses > 0);
    Ok(())
}

async fn the_futures_crates_combinators_and_channels_work() -> Outcome {
    let start = time::now() + Duration::from_millis(1);
    let at =
        |number| time::sleep_until(start + Duration::from_micros(number)).map(move |()| number);
    let mut ended: Vec<_> = (0..500).map(at).collect::<FuturesUnordered<_>>().collect().await;
    ended.sort();
    assert!(ended.into_iter().eq(0..500));

    let ((near, far), (mut sender, lines)) =
        (connected().await?, futures::channel::mpsc::channel(0));
    task::spawn(async move {
        let mut lines = futures::io::BufReader::new(far).lines();
        while let Some(line) = lines.try_next().await.unwrap() {
            sender.send(line).await.unwrap();
        }
    });
    near.write_all(b"a\nb\n").await?;
    drop(near);
    futures::select! {
        lines = lines.collect::<Vec<_>>() => assert_eq!(lines, ["a", "b"]),
        () = time::sleep(Duration::from_secs(3600)).fuse() => unreachable!(),
    }
    Ok(())
}
