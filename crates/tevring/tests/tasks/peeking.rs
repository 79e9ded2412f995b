//! Peeking, waiting for readiness, and calls that do not wait, on streams and UDP sockets.

use std::io::{self, ErrorKind, IoSlice, Read as _, Write as _};
use std::net::Shutdown;
use std::rc::Rc;

use futures_lite::future;
use tevring::net::{Batch, UdpSocket};
use tevring::task::spawn;

use crate::support::transport::{Tcp, Transport, reset};
use crate::support::{LOOPBACK, Outcome, abandon, assert_same_bytes, ms, numbered, pause};

/// The tests of one kind of stream.
macro_rules! on_a_stream {
    ($module:ident, $stream:ident) => {
        pub mod $module {
            use super::*;
            type Stream = crate::support::transport::$stream;

            tests! {
                tasks: [
                    a_peek_sees_what_was_read_ahead_and_takes_nothing,
                    peeking_again_shows_what_has_come_since,
                    a_peek_reaches_beyond_what_is_read_ahead,
                    tasks_that_only_look_keep_no_reader_waiting,
                    readiness_and_tries_move_every_byte,
                    two_writers_that_try_both_get_on,
                    a_try_splits_no_piece_of_a_write_all,
                ],
            }

            async fn a_peek_sees_what_was_read_ahead_and_takes_nothing() -> Outcome {
                let ((near, mut far), mut seen) = (Stream::with_std_peer(), [0; 16]);
                abandon(near.peek(&mut seen)).await;
                assert_eq!(near.peek(&mut []).await?, 0);
                far.write_all(b"abc")?;
                assert_eq!(&near.take().await?, b"a");
                abandon(near.read_exact(&mut [0; 8])).await;
                far.write_all(b"de")?;
                far.shutdown(Shutdown::Write)?;
                pause(ms(2)).await;
                for room in [1, 16, 3, 16] {
                    let count = near.peek(&mut seen[..room]).await?;
                    assert_eq!(seen[..count], b"bcde"[..room.min(4)]);
                }
                assert_eq!(&near.take().await?, b"bc");
                let (near, ahead) = near.into_std().await?;
                assert_eq!(ahead, b"de");
                assert_eq!(Stream::from_std(near)?.peek(&mut seen).await?, 0);
                Ok(())
            }

            async fn peeking_again_shows_what_has_come_since() -> Outcome {
                let ((near, far), mut seen) = (Stream::connected(), [0; 5]);
                let writer = spawn(async move {
                    for byte in b"hello" {
                        far.write_all(&[*byte]).await.unwrap();
                        pause(ms(1)).await;
                    }
                });
                // It never has to wait, and must still let the writer run.
                while near.peek(&mut seen).await? < 5 {}
                assert_eq!((&seen, &near.take().await?), (b"hello", b"hello"));
                Ok(writer.await?)
            }

            async fn a_peek_reaches_beyond_what_is_read_ahead() -> Outcome {
                let ((near, far), bytes) = (Stream::connected(), numbered(1 << 20));
                let (sent, mut seen) = (bytes.clone(), vec![0; 600_000]);
                spawn(async move { far.write_all(&sent).await });
                while near.peek(&mut seen).await? < seen.len() {}
                assert_same_bytes(&seen, &bytes[..seen.len()]);
                assert_same_bytes(&near.rest().await?, &bytes);
                Ok(())
            }

            async fn tasks_that_only_look_keep_no_reader_waiting() -> Outcome {
                let (near, mut far) = Stream::with_std_peer();
                let near = Rc::new(near);
                let start = |role, near: Rc<Stream>| async move {
                    match role {
                        0 => near.peek(&mut [0; 64]).await.map(drop),
                        1 => near.readable().await,
                        _ => near.take::<1>().await.map(drop),
                    }
                };
                let tasks = [0, 2, 1, 0, 2, 2].map(|role| spawn(start(role, near.clone())));
                pause(ms(2)).await;
                far.write_all(b"abcd")?;
                for task in tasks {
                    task.await??;
                }
                assert_eq!(&near.take().await?, b"d");
                Ok(())
            }

            async fn write_by_tries(stream: &Stream, mut bytes: &[u8]) -> io::Result<()> {
                while !bytes.is_empty() {
                    stream.writable().await?;
                    let (head, tail) = bytes.split_at(bytes.len().min(7));
                    let sent = stream.try_write_vectored(&[head, tail].map(IoSlice::new));
                    bytes = &bytes[unless_blocked(sent)?.unwrap_or(0)..];
                }
                Ok(())
            }

            async fn readiness_and_tries_move_every_byte() -> Outcome {
                let ((near, far), bytes) = (Stream::connected(), numbered(6 << 20));
                let (mut got, mut buffer, sent) = (Vec::new(), [0; 10_000], bytes.clone());
                assert_eq!(unless_blocked(near.try_read(&mut buffer))?, None);
                abandon(near.readable()).await;
                spawn(async move { write_by_tries(&far, &sent).await });
                loop {
                    near.readable().await?;
                    match near.try_read(&mut buffer)? {
                        0 => break,
                        count => got.extend_from_slice(&buffer[..count]),
                    }
                    if let Some(count) = unless_blocked(near.try_read(&mut buffer))? {
                        got.extend_from_slice(&buffer[..count]);
                    }
                }
                assert_same_bytes(&got, &bytes);
                Ok(())
            }

            async fn two_writers_that_try_both_get_on() -> Outcome {
                let ((near, far), mut filled) = (Stream::connected(), 0);
                while let Some(count) = unless_blocked(near.try_write(&[0; 1 << 16]))? {
                    filled += count;
                }
                abandon(near.writable()).await;
                let near = Rc::new(near);
                for near in [near.clone(), near] {
                    spawn(async move { write_by_tries(&near, &vec![1; 1 << 20]).await });
                }
                pause(ms(1)).await;
                assert_eq!(far.rest().await?.len(), filled + (2 << 20));
                Ok(())
            }

            async fn a_try_splits_no_piece_of_a_write_all() -> Outcome {
                let ((near, mut far), bytes) = (Stream::with_std_peer(), numbered(16 << 20));
                abandon(near.write_all_owned(bytes.clone())).await;
                let mut got = vec![0; 100_000];
                far.read_exact(&mut got)?;
                assert_eq!(unless_blocked(near.try_write(b"!"))?, None);
                let write = async move { write_by_tries(&near, b"!").await };
                let (written, rest) = future::zip(write, Stream::adopt(far).rest()).await;
                got.extend(written.and(rest)?);
                assert_same_bytes(&got, &[&bytes[..], b"!"].concat());
                Ok(())
            }
        }
    };
}

on_a_stream!(tcp, Tcp);
on_a_stream!(unix, Unix);

tests! {
    tasks: [
        looking_leaves_a_reset_for_after_the_bytes,
        a_reset_is_taken_once,
        a_peek_gives_the_next_datagram_and_leaves_it_whole,
        a_peek_keeps_no_receiver_waiting,
        udp_readiness_leaves_datagrams_and_errors_for_a_try,
    ],
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}

async fn looking_leaves_a_reset_for_after_the_bytes() -> Outcome {
    let ((near, mut far), mut seen) = (Tcp::with_std_peer(), [0; 8]);
    far.write_all(b"last")?;
    near.readable().await?;
    reset(far);
    pause(ms(2)).await;
    for _ in 0..3 {
        assert_eq!(near.peek(&mut seen).await?, 4);
    }
    assert_eq!(near.try_read(&mut seen)?, 4);
    near.readable().await?;
    near.readable().await?;
    assert_eq!(near.try_read(&mut seen).unwrap_err().kind(), ErrorKind::ConnectionReset);
    near.writable().await?;
    assert_eq!(near.try_write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
    Ok(())
}

async fn a_reset_is_taken_once() -> Outcome {
    let (near, far) = Tcp::with_std_peer();
    abandon(near.read(&mut [0])).await;
    assert!(near.take_error()?.is_none());
    reset(far);
    pause(ms(2)).await;
    assert_eq!(near.take_error()?.map(|error| error.kind()), Some(ErrorKind::ConnectionReset));
    assert!(near.take_error()?.is_none());
    assert_eq!(near.peek(&mut [0]).await?, 0, "as in std");
    Ok(())
}

/// Sends datagrams of 100 bytes in one run, which GRO keeps together.
async fn send_run(from: &UdpSocket, to: &UdpSocket, count: u8) -> io::Result<()> {
    let (mut batch, peer) = (Batch::new(count.into(), 100), to.local_addr()?);
    assert!((0..count).all(|number| batch.push(&[number; 100], peer)));
    from.send_batch(&mut batch).await
}

async fn udp_pair(has_gro: bool) -> io::Result<(UdpSocket, UdpSocket)> {
    let near = UdpSocket::bind(LOOPBACK).await?;
    has_gro.then(|| near.enable_gro()).transpose()?;
    Ok((near, UdpSocket::bind(LOOPBACK).await?))
}

async fn a_peek_gives_the_next_datagram_and_leaves_it_whole() -> Outcome {
    for has_gro in [false, true] {
        let ((near, far), mut seen) = (udp_pair(has_gro).await?, [0; 5000]);
        abandon(near.peek(&mut seen)).await;
        // Enough for the socket to receive ahead.
        send_run(&far, &near, 40).await?;
        far.send_to(&[], near.local_addr()?).await?;
        for expected in (0..40).map(|number| vec![number; 100]).chain([vec![]]) {
            assert_eq!(near.peek_sender().await?, far.local_addr()?);
            assert_eq!(near.peek(&mut seen[..3]).await?, expected.len().min(3));
            let (count, sender) = near.peek_from(&mut seen).await?;
            assert_eq!((&seen[..count], sender), (&*expected, far.local_addr()?));
            seen.fill(99);
            let count = near.recv(&mut seen).await?;
            assert_eq!(seen[..count], expected);
        }
        abandon(near.peek(&mut seen)).await;
    }
    Ok(())
}

async fn a_peek_keeps_no_receiver_waiting() -> Outcome {
    for has_gro in [false, true] {
        let (near, far) = udp_pair(has_gro).await?;
        let near = Rc::new(near);
        let start = |peeks, near: Rc<UdpSocket>| async move {
            if peeks { near.peek(&mut [0; 200]).await } else { near.recv(&mut [0; 200]).await }
        };
        let tasks = [true, false, true, false].map(|peeks| spawn(start(peeks, near.clone())));
        pause(ms(2)).await;
        send_run(&far, &near, 2).await?;
        for task in tasks {
            assert_eq!(task.await??, 100);
        }
    }
    Ok(())
}

async fn udp_readiness_leaves_datagrams_and_errors_for_a_try() -> Outcome {
    let ((near, far), mut seen) = (udp_pair(false).await?, [0; 8]);
    abandon(near.readable()).await;
    for number in 0..10 {
        far.writable().await?;
        assert_eq!(far.try_send_to(&[number], near.local_addr()?)?, 1);
    }
    for number in 0..10 {
        near.readable().await?;
        assert_eq!((near.try_recv_from(&mut seen)?, seen[0]), ((1, far.local_addr()?), number));
    }
    assert_eq!(unless_blocked(near.try_recv(&mut seen))?, None);

    // A socket that is connected elsewhere refuses, and keeps its port from other trials.
    far.connect(far.local_addr()?).await?;
    near.connect(far.local_addr()?).await?;
    near.try_send(b"x")?;
    near.readable().await?;
    near.writable().await?;
    assert_eq!(near.try_recv(&mut seen).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert!(near.take_error()?.is_none());
    Ok(())
}
