//! Tasks that share a stream, a listener or a signal take turns.

use std::cell::RefCell;
use std::future::pending;
use std::io::{self, Write};
use std::pin::pin;
use std::rc::Rc;

use futures_lite::future::{or, poll_once};
use tevring::Signal;
use tevring::net::TcpListener;
use tevring::signal::Signals;
use tevring::task::{spawn, yield_now};

use crate::support::transport::{Tcp, Transport, Unix};
use crate::support::{LOOPBACK, Outcome, ms, pause, raise_usr1};

tests! {
    on_both_transports: [
        readers_are_served_in_order,
        a_remainder_reaches_the_next_reader,
        a_retried_read_exact_leaves_its_bytes_to_a_waiting_reader,
    ],
    tasks: [
        endless_writes_let_another_writer_in,
        endless_writes_let_a_flush_end,
        acceptors_are_served_in_order,
        acceptors_keep_their_order_after_a_burst,
        the_end_reaches_many_readers_in_a_few_polls_each,
        receivers_of_a_signal_are_served_in_order,
    ],
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Write,
    WriteAll,
    WriteAllOwned,
    #[cfg(feature = "futures-io")]
    PollWrite,
}

const CALLS: &[Call] = &[
    Call::Write,
    Call::WriteAll,
    Call::WriteAllOwned,
    #[cfg(feature = "futures-io")]
    Call::PollWrite,
];

impl Call {
    async fn make(self, stream: &Unix, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Write => stream.write(bytes).await.map(drop),
            Self::WriteAll => stream.write_all(bytes).await,
            Self::WriteAllOwned => stream.write_all_owned(bytes.to_vec()).await.map(drop),
            #[cfg(feature = "futures-io")]
            Self::PollWrite => {
                futures_lite::AsyncWriteExt::write(&mut &*stream, bytes).await.map(drop)
            }
        }
    }
}

/// Runs `other` on a stream that a task keeps full by `call`. It must end within 16 MiB.
async fn check_beside_endless(call: Call, other: impl AsyncFnOnce(&Unix) -> io::Result<()>) {
    let (near, far) = Unix::connected();
    let near = Rc::new(near);
    let shared = near.clone();
    let endless = spawn(async move {
        let bytes = vec![0; 256 << 10];
        while call.make(&shared, &bytes).await.is_ok() {}
    });
    pause(ms(1)).await;
    let drain = async {
        let (mut buffer, mut total) = (vec![0; 16 << 10], 0);
        while total < 16 << 20 {
            total += far.read(&mut buffer).await?;
            yield_now().await;
        }
        Err(io::Error::other(format!("it is starved by {call:?}")))
    };
    or(other(&near), drain).await.unwrap();
    endless.abort();
}

async fn endless_writes_let_another_writer_in() -> Outcome {
    for &endless in CALLS {
        for &second in CALLS {
            check_beside_endless(endless, async |stream| second.make(stream, b"x").await).await;
        }
    }
    Ok(())
}

async fn endless_writes_let_a_flush_end() -> Outcome {
    for &endless in CALLS {
        check_beside_endless(endless, async |stream| stream.flush().await).await;
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Waiter {
    Waits,
    /// Its task goes on without the future.
    Drops,
    /// Its task keeps the future, and never polls it again.
    Keeps,
    /// Its task ends.
    Leaves,
}
use Waiter::{Drops, Keeps, Leaves, Waits};

const MIXED: &[Waiter] = &[Drops, Keeps, Leaves, Waits, Waits, Keeps, Waits, Drops, Leaves, Waits];

/// Queues a task for each waiter, and supplies what they wait for: `burst` at once, then singly.
async fn check_order(
    waiters: &[Waiter],
    burst: usize,
    wait: impl AsyncFn() + 'static,
    mut supply: impl FnMut(),
) {
    let (wait, served) = (Rc::new(wait), Rc::new(RefCell::new(Vec::new())));
    for (number, &waiter) in waiters.iter().enumerate() {
        let (wait, served) = (wait.clone(), served.clone());
        drop(spawn(async move {
            let mut future = Box::pin(wait());
            if waiter == Waits {
                future.await;
                return served.borrow_mut().push(number);
            }
            assert!(poll_once(&mut future).await.is_none());
            let _kept = (waiter == Keeps).then_some(future);
            if waiter != Leaves {
                pending::<()>().await;
            }
        }));
    }
    pause(ms(1)).await;
    let expected = Vec::from_iter((0..waiters.len()).filter(|&number| waiters[number] == Waits));
    (1..burst).for_each(|_| supply());
    for count in burst..=expected.len() {
        supply();
        while served.borrow().len() < count {
            yield_now().await;
        }
        pause(ms(0)).await;
    }
    assert_eq!(*served.borrow(), expected);
}

async fn readers_are_served_in_order<T: Transport>() -> Outcome {
    let (near, mut far) = T::with_std_peer();
    let read = async move || assert_eq!(near.read(&mut [0; 8]).await.unwrap(), 1);
    check_order(MIXED, 1, read, || far.write_all(b"x").unwrap()).await;
    Ok(())
}

async fn check_acceptors(waiters: &[Waiter], burst: usize) -> Outcome {
    let listener = TcpListener::bind(LOOPBACK).await?;
    let (address, mut clients) = (listener.local_addr()?, Vec::new());
    let accept = async move || drop::<Tcp>(listener.accept().await.unwrap().0);
    let connect = || clients.push(std::net::TcpStream::connect(address).unwrap());
    check_order(waiters, burst, accept, connect).await;
    Ok(())
}

async fn acceptors_are_served_in_order() -> Outcome {
    check_acceptors(MIXED, 1).await
}

async fn acceptors_keep_their_order_after_a_burst() -> Outcome {
    check_acceptors(&[Waits; 8], 2).await
}

async fn receivers_of_a_signal_are_served_in_order() -> Outcome {
    let signals = Signals::new(Signal::USR1)?;
    check_order(MIXED, 1, async move || assert_eq!(signals.recv().await, 1), raise_usr1).await;
    Ok(())
}

async fn a_remainder_reaches_the_next_reader<T: Transport>() -> Outcome {
    let (near, mut far) = T::with_std_peer();
    let near = Rc::new(near);
    let readers = [(); 3].map(|()| {
        let near = near.clone();
        spawn(async move { near.take::<2>().await })
    });
    pause(ms(1)).await;
    far.write_all(b"aabbccdd")?;
    for (reader, expected) in readers.into_iter().zip([b"aa", b"bb", b"cc"]) {
        assert_eq!(&reader.await??, expected);
    }
    assert_eq!(&near.take().await?, b"dd");
    Ok(())
}

async fn a_retried_read_exact_leaves_its_bytes_to_a_waiting_reader<T: Transport>() -> Outcome {
    let ((near, mut far), mut large) = (T::with_std_peer(), vec![0; 1 << 20]);
    let near = Rc::new(near);
    far.write_all(&[7; 40_000])?;
    let waiting = {
        let mut first = pin!(near.read_exact(&mut large));
        for _ in 0..8 {
            assert!(poll_once(&mut first).await.is_none());
            pause(ms(1)).await;
        }
        assert!(poll_once(&mut first).await.is_none());
        let near = near.clone();
        let waiting = spawn(async move { near.take::<1>().await });
        pause(ms(1)).await;
        waiting
    };
    assert!(poll_once(near.read_exact(&mut large)).await.is_none());
    let gives_up = async {
        for _ in 0..100 {
            pause(ms(0)).await;
        }
        Err("the reader was not woken".into())
    };
    or(
        async {
            let _: () = assert_eq!(waiting.await??, [7]);
            Ok(())
        },
        gives_up,
    )
    .await
}

async fn the_end_reaches_many_readers_in_a_few_polls_each() -> Outcome {
    let polls = || tevring::task::with_context(|ctx| ctx.counters().handlers).unwrap();
    let (near, far) = Unix::with_std_peer();
    let near = Rc::new(near);
    let readers = [(); 200].map(|()| {
        let near = near.clone();
        spawn(async move { near.read(&mut [0]).await })
    });
    pause(ms(1)).await;
    let before = polls();
    drop(far);
    for reader in readers {
        assert_eq!(reader.await??, 0);
    }
    assert!(polls() - before < 2000, "{} polls", polls() - before);
    Ok(())
}
