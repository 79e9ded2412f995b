//! A batch gives the datagrams and errors that single calls would.

use std::io::ErrorKind;
use std::net::{self, SocketAddr};
use std::panic::catch_unwind;

use futures_lite::future::zip;
use rustix::net::sockopt;
use tevring::net::{Batch, UdpSocket};

use crate::support::impatience::Impatience;
use crate::support::{LOOPBACK, Outcome, abandon, assert_same_bytes, ms, numbered, set_option};

tests! {
    tasks: [
        runs_keep_their_boundaries_and_peers,
        a_run_longer_than_one_call_takes_arrives_whole,
        a_run_arrives_where_the_kernel_will_not_segment,
        receiving_cuts_names_and_leaves_the_rest,
        a_datagram_that_fails_stays_at_the_front,
        a_refusal_amid_a_batch_comes_once,
        dropped_calls_lose_and_repeat_nothing,
        a_batch_is_a_queue,
    ],
    once: [impossible_sizes_are_refused],
}

fn plain_socket() -> std::io::Result<(net::UdpSocket, SocketAddr)> {
    let socket = net::UdpSocket::bind(LOOPBACK)?;
    socket.set_read_timeout(Some(ms(10_000)))?;
    socket.local_addr().map(|address| (socket, address))
}

/// Sends one batch of datagrams, each given by its length and which of two peers it is for.
async fn assert_arrive(near: &UdpSocket, plan: &[(usize, usize)]) -> Outcome {
    let (peers, noise) = ([plain_socket()?, plain_socket()?], numbered(70_000));
    let datagrams = || {
        let plan = plan.iter().enumerate();
        plan.map(|(number, &(length, peer))| (&noise[number..][..length], &peers[peer]))
    };
    let mut batch = Batch::new(plan.len(), plan.iter().map(|it| it.0).max().unwrap_or(0));
    assert!(datagrams().all(|(bytes, peer)| batch.push(bytes, peer.1)));
    near.send_batch(&mut batch).await?;
    assert!(batch.is_empty());
    let mut buffer = vec![0; 70_000];
    for (bytes, (peer, _)) in datagrams() {
        let (count, sender) = peer.recv_from(&mut buffer)?;
        assert_same_bytes(&buffer[..count], bytes);
        assert_eq!(sender, near.local_addr()?);
    }
    for (peer, _) in &peers {
        peer.set_nonblocking(true)?;
        assert_eq!(peer.recv(&mut buffer).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    Ok(())
}

async fn runs_keep_their_boundaries_and_peers() -> Outcome {
    let near = UdpSocket::bind(LOOPBACK).await?;
    let lengths = [100, 100, 100, 40, 40, 100, 0, 0, 100, 100, 0, 1, 1, 1200, 1200, 1201];
    assert_arrive(&near, &lengths.map(|length| (length, 0))).await?;
    assert_arrive(&near, &[0, 0, 1, 1, 1, 0, 1].map(|peer| (500, peer))).await?;
    assert_arrive(&near, &[(65_507, 0), (33_000, 1), (33_000, 1), (9, 0)]).await
}

async fn a_run_longer_than_one_call_takes_arrives_whole() -> Outcome {
    let near = UdpSocket::bind(LOOPBACK).await?;
    assert_arrive(&near, &[(8, 0); 140]).await?;
    assert_arrive(&near, &Vec::from_iter((0..200).map(|number| (8, number / 3 % 2)))).await?;
    assert_arrive(&near, &[(1400, 0); 50]).await
}

async fn a_run_arrives_where_the_kernel_will_not_segment() -> Outcome {
    const SO_NO_CHECK: i32 = 11;
    let near = UdpSocket::bind(LOOPBACK).await?;
    near.with_fd(|fd| set_option(fd, libc::SOL_SOCKET, SO_NO_CHECK, 1))?;
    assert_arrive(&near, &[(600, 1), (600, 0), (600, 0), (700, 1)]).await?;
    for length in [500, 500, 20] {
        assert_arrive(&near, &[(length, 0); 5]).await?;
    }
    Ok(())
}

async fn receiving_cuts_names_and_leaves_the_rest() -> Outcome {
    let (near, senders) = (UdpSocket::bind(LOOPBACK).await?, [plain_socket()?, plain_socket()?]);
    let mut batch = Batch::new(3, 4);
    abandon(near.recv_batch(&mut batch)).await;
    for (number, word) in ["one", "", "three", "fourth", "5"].into_iter().enumerate() {
        senders[number % 2].0.send_to(word.as_bytes(), near.local_addr()?)?;
    }
    let [even, odd] = senders.each_ref().map(|sender| sender.1);
    assert_eq!(near.recv_batch(&mut batch).await?, 3);
    assert_eq!(Vec::from_iter(batch.iter()), [(&b"one"[..], even), (b"", odd), (b"thre", even)]);
    assert_eq!(near.recv_from(&mut [0; 8]).await?, (6, odd));
    assert_eq!(near.recv_batch(&mut batch).await?, 1);
    assert_eq!(Vec::from_iter(batch.iter()), [(&b"5"[..], even)]);
    Ok(())
}

async fn a_datagram_that_fails_stays_at_the_front() -> Outcome {
    let (near, (far, address)) = (UdpSocket::bind(LOOPBACK).await?, plain_socket()?);
    let (mut batch, no_port) = (Batch::new(4, 1), SocketAddr::new(address.ip(), 0));
    for (byte, peer) in b"abcd".iter().zip([address, no_port, no_port, address]) {
        assert!(batch.push(&[*byte], peer));
    }
    for failing in [b"b", b"c"] {
        let error = near.send_batch(&mut batch).await.unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EINVAL));
        assert_eq!(batch.pop(), Some((&failing[..], no_port)));
    }
    near.send_batch(&mut batch).await?;
    for expected in *b"ad" {
        let mut buffer = [0; 2];
        assert_eq!((far.recv(&mut buffer)?, buffer[0]), (1, expected));
    }
    Ok(())
}

async fn a_refusal_amid_a_batch_comes_once() -> Outcome {
    for way in 0..3 {
        let (near, (far, address)) = (UdpSocket::bind(LOOPBACK).await?, plain_socket()?);
        // A socket that is connected to itself refuses everyone else.
        far.connect(address)?;
        let mut batch = Batch::new(2, 8);
        let refill = |batch: &mut Batch| batch.push(b"a", address) && batch.push(b"more", address);
        assert!(refill(&mut batch));
        near.send_batch(&mut batch).await?;
        // Only now does it ask to hear of errors.
        match way {
            0 => near.connect(address).await?,
            1 => near.with_fd(|fd| rustix::net::connect(fd, &address))??,
            _ => near.with_fd(|fd| set_option(fd, libc::SOL_IP, libc::IP_RECVERR, 1))?,
        }
        assert!(refill(&mut batch));
        let error = near.send_batch(&mut batch).await.unwrap_err();
        assert_eq!((error.kind(), batch.len()), (ErrorKind::ConnectionRefused, 1));
        near.send_batch(&mut batch).await?;
        let error = near.recv_batch(&mut batch).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        assert_eq!(near.with_fd(|fd| sockopt::socket_error(fd))??, Ok(()));
    }
    Ok(())
}

async fn dropped_calls_lose_and_repeat_nothing() -> Outcome {
    const BURST: u16 = 90;
    let (near, far) = (UdpSocket::bind(LOOPBACK).await?, UdpSocket::bind(LOOPBACK).await?);
    let (mut pace, mut impatience) = (Impatience::new(7), Impatience::new(8));
    // Slots this large use up the sender's allowance in mid-batch.
    let (mut output, mut input) = (Batch::new(BURST.into(), 20_000), Batch::new(7, 16));
    let datagram = |number: u16| number.to_le_bytes().repeat(usize::from(number / 3 % 5));
    for burst in 0..20 {
        let mut numbers = burst * BURST..(burst + 1) * BURST;
        for number in numbers.clone() {
            assert!(output.push(&datagram(number), near.local_addr()?));
        }
        let sending = async {
            pace.dawdle().await;
            pace.insist(async || far.send_batch(&mut output).await).await.unwrap();
        };
        let receiving = async {
            while !numbers.is_empty() {
                impatience.insist(async || near.recv_batch(&mut input).await).await.unwrap();
                input.iter().for_each(|got| assert_eq!(got.0, datagram(numbers.next().unwrap())));
            }
        };
        zip(sending, receiving).await;
    }
    abandon(near.recv_batch(&mut input)).await;
    pace.assert_dropped(1);
    impatience.assert_dropped(1);
    Ok(())
}

async fn a_batch_is_a_queue() -> Outcome {
    let (near, mut batch) = (UdpSocket::bind(LOOPBACK).await?, Batch::new(3, 2));
    let (here, elsewhere) = (near.local_addr()?, "[::1]:9".parse()?);
    assert!(!batch.push(b"abc", here) && batch.pop().is_none());
    assert!(batch.push(b"a", elsewhere) && batch.push(b"bb", here) && batch.push(b"cc", here));
    assert!(!batch.push(b"", here));
    assert_eq!(batch.pop(), Some((&b"a"[..], elsewhere)));
    assert!(batch.push(b"dd", here));
    near.send_batch(&mut batch).await?;
    near.send_batch(&mut batch).await?;
    near.recv_batch(&mut batch).await?;
    assert_eq!(Vec::from_iter(batch.iter().map(|(bytes, _)| bytes)), [b"bb", b"cc", b"dd"]);
    Ok(())
}

fn impossible_sizes_are_refused() {
    for (count, size) in [(0, 1), (1025, 1), (1, 65_537)] {
        assert!(catch_unwind(|| Batch::new(count, size)).is_err());
    }
}
