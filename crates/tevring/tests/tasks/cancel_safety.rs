//! Dropping a read, a receive or a write at any moment loses and repeats nothing.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use futures_lite::future::{poll_once, zip};
use tevring::net::{UdpSocket, UnixDatagram, UnixStream};
use tevring::task::spawn;
use tevring_testkit::Setup;

use crate::support::impatience::Impatience;
use crate::support::transport::Transport;
use crate::support::{LOOPBACK, Outcome, abandon, assert_same_bytes, ms, numbered, pause};

tests! {
    on_both_transports: [
        a_stream_from_a_task_arrives_whole,
        a_stream_from_a_thread_arrives_whole,
        a_stream_survives_conversions_in_mid_flow,
        a_dropped_read_exact_keeps_more_than_any_buffer_holds,
        an_aborted_reader_leaves_its_bytes_to_the_next,
        dropped_writes_keep_their_order,
    ],
    tasks: [
        udp_datagrams_arrive_once_and_in_order,
        unix_datagrams_arrive_once_and_in_order,
        a_dropped_read_exact_wakes_another_reader,
        converting_does_not_hide_a_reset,
    ],
    on_every_setup: [a_write_that_was_taken_outlives_block_on],
}

const LENGTH: usize = 200_000;

/// Cuts `bytes` into pieces, most of them small.
fn pieces(mut bytes: &[u8], seed: u64) -> impl Iterator<Item = &[u8]> {
    let mut rng = fastrand::Rng::with_seed(seed);
    std::iter::from_fn(move || {
        let most = if rng.u8(0..50) == 0 { 60_000 } else { 1000 };
        let length = rng.usize(1..most).min(bytes.len());
        bytes.split_off(..length).filter(|piece| !piece.is_empty())
    })
}

/// Reads the whole stream with a random mix of calls, many of which are dropped.
async fn receive_impatiently(
    stream: &impl Transport,
    impatience: &mut Impatience,
) -> io::Result<Vec<u8>> {
    let mut got = Vec::new();
    while got.len() < LENGTH {
        let mut buffer = vec![0; impatience.rng.usize(1..3000).min(LENGTH - got.len())];
        match impatience.rng.u8(0..9) {
            0..4 => {
                if let Some(count) = impatience.attempt(stream.read(&mut buffer)).await {
                    let count = count?;
                    assert_ne!(count, 0, "the stream ended after {} bytes", got.len());
                    got.extend_from_slice(&buffer[..count]);
                }
            }
            4..8 => {
                if let Some(filled) = impatience.attempt(stream.read_exact(&mut buffer)).await {
                    filled?;
                    got.extend_from_slice(&buffer);
                }
            }
            _ => drop(impatience.attempt(stream.read_to_end(&mut got)).await.transpose()?),
        }
    }
    impatience.insist(async || stream.read_to_end(&mut got).await).await?;
    Ok(got)
}

async fn a_stream_from_a_task_arrives_whole<T: Transport>() -> Outcome {
    let (near, far) = T::connected();
    let sender = spawn(async move {
        let mut pace = Impatience::new(1);
        for piece in pieces(&numbered(LENGTH), 2) {
            far.write_all(piece).await.unwrap();
            pace.dawdle().await;
        }
    });
    let mut impatience = Impatience::new(3);
    assert_same_bytes(&receive_impatiently(&near, &mut impatience).await?, &numbered(LENGTH));
    impatience.assert_dropped(20);
    Ok(sender.await?)
}

/// Sends from a thread, so that bytes also arrive in the middle of a pass.
fn send_in_a_thread(mut stream: impl Write + Send + 'static) -> thread::JoinHandle<()> {
    thread::spawn(move || {
        for (index, piece) in pieces(&numbered(LENGTH), 4).enumerate() {
            stream.write_all(piece).unwrap();
            if index % 3 == 0 {
                thread::sleep(Duration::from_micros(30));
            }
        }
    })
}

async fn a_stream_from_a_thread_arrives_whole<T: Transport>() -> Outcome {
    let (near, far) = T::with_std_peer();
    let sender = send_in_a_thread(far);
    let got = receive_impatiently(&near, &mut Impatience::new(5)).await?;
    assert_same_bytes(&got, &numbered(LENGTH));
    sender.join().unwrap();
    Ok(())
}

async fn a_stream_survives_conversions_in_mid_flow<T: Transport>() -> Outcome {
    let (mut near, far) = T::std_pair();
    let sender = send_in_a_thread(far);
    let (mut impatience, mut got) = (Impatience::new(6), Vec::new());
    for _ in 0..40 {
        let (stream, mut buffer) = (T::adopt(near), [0; 100]);
        let count = impatience.attempt(stream.read(&mut buffer)).await.transpose()?;
        got.extend_from_slice(&buffer[..count.unwrap_or(0)]);
        impatience.dawdle().await;
        let (released, ahead) = stream.release().await?;
        got.extend(ahead);
        near = released;
    }
    near.read_to_end(&mut got)?;
    assert_same_bytes(&got, &numbered(LENGTH));
    sender.join().unwrap();
    Ok(())
}

async fn a_dropped_read_exact_keeps_more_than_any_buffer_holds<T: Transport>() -> Outcome {
    let (near, far) = T::connected();
    let (sent, mut buffer) = (numbered(1 << 20), vec![0; (1 << 20) + 1]);
    let one_byte_short =
        async { near.read_exact(&mut buffer).await.and(Err(io::Error::other("ended"))) };
    futures_lite::future::or(one_byte_short, far.write_all(&sent)).await?;
    drop(far);
    assert_same_bytes(&near.rest().await?, &sent);
    Ok(())
}

async fn an_aborted_reader_leaves_its_bytes_to_the_next<T: Transport>() -> Outcome {
    let (near, far) = T::connected();
    let near = std::rc::Rc::new(near);
    let shared = near.clone();
    let mut reader = spawn(async move { shared.take::<8>().await });
    far.write_all(b"half").await?;
    abandon(&mut reader).await;
    reader.abort();
    far.write_all(b"done").await?;
    assert_eq!(&near.take().await?, b"halfdone");
    Ok(())
}

/// A write that is dropped after its first poll has taken its piece, if nothing was before it.
async fn dropped_writes_keep_their_order<T: Transport>() -> Outcome {
    let (near, far) = T::connected();
    let sent = numbered(LENGTH);
    let send = async {
        for (index, piece) in sent.chunks(1000).enumerate() {
            if index % 2 == 0 {
                near.write_all(piece).await?;
                near.flush().await?;
            } else {
                poll_once(near.write_all(piece)).await.transpose()?;
            }
        }
        near.shutdown(Shutdown::Write).await
    };
    let (sending, got) = zip(send, far.rest()).await;
    assert_same_bytes(&got?, &sent);
    Ok(sending?)
}

/// Sends bursts that fit the socket's queue, so that the kernel has no excuse to drop any.
async fn check_datagrams(
    send: impl AsyncFn(&[u8]) -> io::Result<usize>,
    receive: impl AsyncFn(&mut [u8], bool) -> io::Result<usize>,
) -> Outcome {
    let (mut pace, mut impatience) = (Impatience::new(7), Impatience::new(8));
    let datagram = |number: u16| number.to_le_bytes().repeat(usize::from(number % 97));
    for burst in 0..25 {
        let numbers = burst * 6..(burst + 1) * 6;
        let sending = async {
            for number in numbers.clone() {
                pace.dawdle().await;
                send(&datagram(number)).await.unwrap();
            }
        };
        let receiving = async {
            for number in numbers.clone() {
                let (mut buffer, mut with_sender) = ([0; 256], false);
                let attempt = async || {
                    with_sender = !with_sender;
                    receive(&mut buffer, with_sender).await
                };
                let count = impatience.insist(attempt).await.unwrap();
                assert_eq!(buffer[..count], datagram(number));
            }
        };
        zip(sending, receiving).await;
    }
    abandon(receive(&mut [0], false)).await;
    impatience.assert_dropped(10);
    Ok(())
}

async fn udp_datagrams_arrive_once_and_in_order() -> Outcome {
    let (near, far) = (UdpSocket::bind(LOOPBACK).await?, UdpSocket::bind(LOOPBACK).await?);
    far.connect(near.local_addr()?).await?;
    let receive = async |buffer: &mut [u8], with_sender: bool| {
        if !with_sender {
            return near.recv(buffer).await;
        }
        let (count, sender) = near.recv_from(buffer).await?;
        assert_eq!(sender, far.local_addr()?);
        Ok(count)
    };
    check_datagrams(async |bytes| far.send(bytes).await, receive).await
}

async fn unix_datagrams_arrive_once_and_in_order() -> Outcome {
    let (near, far) = UnixDatagram::pair()?;
    let receive = async |buffer: &mut [u8], with_sender: bool| match with_sender {
        true => near.recv_from(buffer).await.map(|(count, _)| count),
        false => near.recv(buffer).await,
    };
    check_datagrams(async |bytes| far.send(bytes).await, receive).await
}

async fn a_dropped_read_exact_wakes_another_reader() -> Outcome {
    let (near, far) = UnixStream::pair()?;
    let (near, mut long) = (std::rc::Rc::new(near), [0; 8]);
    let mut exact = Box::pin(near.read_exact(&mut long));
    far.write_all(b"abc").await?;
    for _ in 0..3 {
        assert!(poll_once(&mut exact).await.is_none());
        pause(ms(2)).await;
    }
    let shared = near.clone();
    let reader = spawn(async move { shared.read(&mut [0; 8]).await });
    pause(ms(2)).await;
    drop(exact);
    assert_eq!(reader.await??, 3);
    Ok(())
}

async fn converting_does_not_hide_a_reset() -> Outcome {
    let (near, far) = UnixStream::pair()?;
    near.write_all(b"never read").await?;
    abandon(near.read(&mut [0])).await;
    drop(far);
    // Unless we have taken the error by now, the socket still has it.
    pause(ms(2)).await;
    let read = near.into_std().await.and_then(|(mut near, _)| near.read(&mut [0]));
    assert_eq!(read.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    Ok(())
}

fn a_write_that_was_taken_outlives_block_on(setup: &Setup) {
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    // The first few go out at once.
    let write = async {
        let (near, mut taken) = (UnixStream::from_std(near).unwrap(), 1);
        while poll_once(near.write(b"hello")).await.is_some() {
            taken += 1;
            assert!(taken < 100, "a writer with room never lets others run");
        }
        taken
    };
    let taken = setup.context().block_on(write).unwrap();
    let mut received = Vec::new();
    far.read_to_end(&mut received).unwrap();
    assert_eq!(received, b"hello".repeat(taken));
}
