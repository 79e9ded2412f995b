//! A UDP socket with a backlog may receive ahead, and that loses, cuts and repeats nothing.

use std::io::{self, ErrorKind};
use std::net;
use std::pin::pin;
use std::rc::Rc;

use futures_lite::future::poll_once;
use rustix::net::sockopt::set_socket_recv_buffer_size;
use tevring::net::{Batch, UdpSocket};
use tevring::task::spawn;
use tevring_testkit::{Setup, in_child};

use crate::support::{LOOPBACK, Outcome, abandon, assert_same_bytes, ms, numbered, pause, run};

tests! {
    tasks: [
        a_small_buffer_cuts_only_its_own_datagram,
        converting_gives_back_the_rest_in_order,
        a_batch_goes_on_where_single_receives_stopped,
        sockets_that_nobody_reads_hold_up_no_other,
        no_waiting_task_is_left_behind,
        a_kept_receive_gets_what_is_left,
        a_refusal_comes_once_and_costs_no_datagram,
    ],
    on_every_setup: [a_child_repeats_nothing],
}

/// More than it takes for a socket to start receiving ahead.
const START: u8 = 4;

async fn connected() -> io::Result<(UdpSocket, net::UdpSocket)> {
    let (near, far) = (UdpSocket::bind(LOOPBACK).await?, net::UdpSocket::bind(LOOPBACK)?);
    far.connect(near.local_addr()?)?;
    Ok((near, far))
}

fn send(far: &net::UdpSocket, numbers: impl IntoIterator<Item = u8>) {
    numbers.into_iter().for_each(|number| assert_eq!(far.send(&[number; 2]).unwrap(), 2));
}

async fn next(near: &UdpSocket) -> u8 {
    let mut buffer = [0; 3];
    assert_eq!(near.recv(&mut buffer).await.unwrap(), 2);
    buffer[0]
}

async fn expect(near: &UdpSocket, numbers: impl IntoIterator<Item = u8>) {
    for number in numbers {
        assert_eq!(next(near).await, number);
    }
}

/// It has been sent the numbers up to `count`, and has read those up to [`START`].
async fn with_backlog(count: u8) -> io::Result<(UdpSocket, net::UdpSocket)> {
    let (near, far) = connected().await?;
    send(&far, 0..count);
    expect(&near, 0..START).await;
    Ok((near, far))
}

async fn a_small_buffer_cuts_only_its_own_datagram() -> Outcome {
    let ((near, far), other) = (connected().await?, net::UdpSocket::bind(LOOPBACK)?);
    near.with_fd(|fd| set_socket_recv_buffer_size(fd, 200_000))??;
    let plan = [(9, 1), (9, 1), (9, 1), (65_507, 70_000), (0, 5), (900, 0), (65_507, 65_507)];
    let (noise, senders) = (numbered(65_507), [&far, &other].into_iter().cycle());
    for ((length, _), sender) in plan.into_iter().zip(senders.clone()) {
        sender.send_to(&noise[..length], near.local_addr()?)?;
    }
    for ((length, room), sender) in plan.into_iter().zip(senders) {
        let (mut buffer, kept) = (vec![0; room], length.min(room));
        assert_eq!(near.recv_from(&mut buffer).await?, (kept, sender.local_addr()?));
        assert_same_bytes(&buffer[..kept], &noise[..kept]);
    }
    Ok(())
}

async fn converting_gives_back_the_rest_in_order() -> Outcome {
    let (near, far) = with_backlog(100).await?;
    let ((near, mut rest), mut buffer) = (near.into_std()?, [0; 3]);
    assert!(rest.len() <= 32, "{} were received ahead", rest.len());
    near.set_nonblocking(true)?;
    while let Ok((count, sender)) = near.recv_from(&mut buffer) {
        rest.push((buffer[..count].to_vec(), sender.into()));
    }
    let sender = far.local_addr()?.into();
    assert_eq!(rest, Vec::from_iter((START..100).map(|number| (vec![number; 2], sender))));
    Ok(())
}

async fn a_batch_goes_on_where_single_receives_stopped() -> Outcome {
    let ((near, far), mut batch) = (with_backlog(100).await?, Batch::new(7, 1));
    let (mut numbers, sender) = (START..100, far.local_addr()?);
    while !numbers.is_empty() {
        near.recv_batch(&mut batch).await?;
        batch.iter().for_each(|got| assert_eq!(got, (&[numbers.next().unwrap()][..], sender)));
    }
    abandon(next(&near)).await;
    Ok(())
}

async fn sockets_that_nobody_reads_hold_up_no_other() -> Outcome {
    let mut all = Vec::new();
    for _ in 0..20 {
        all.push(with_backlog(50).await?.0);
    }
    for near in all.iter().rev() {
        expect(near, START..50).await;
    }
    Ok(())
}

async fn no_waiting_task_is_left_behind() -> Outcome {
    let (near, far) = connected().await?;
    let near = Rc::new(near);
    let receive = async |near: Rc<UdpSocket>| next(&near).await;
    let tasks = Vec::from_iter((0..20).map(|_| spawn(receive(near.clone()))));
    pause(ms(1)).await;
    send(&far, 0..20);
    for (number, task) in (0..).zip(tasks) {
        assert_eq!(task.await?, number);
    }
    Ok(())
}

async fn a_kept_receive_gets_what_is_left() -> Outcome {
    let (near, far) = connected().await?;
    let mut kept = pin!(next(&near));
    assert!(poll_once(&mut kept).await.is_none());
    send(&far, 0..=START);
    expect(&near, 0..START).await;
    assert_eq!(kept.await, START);
    Ok(())
}

async fn a_refusal_comes_once_and_costs_no_datagram() -> Outcome {
    let (near, far) = with_backlog(50).await?;
    near.connect(far.local_addr()?).await?;
    // A socket that is connected to itself refuses everyone else.
    far.connect(far.local_addr()?)?;
    near.send(b"x").await?;
    let (mut numbers, mut errors, mut buffer) = (Vec::new(), Vec::new(), [0]);
    for _ in START..=50 {
        match near.recv(&mut buffer).await {
            Ok(_) => numbers.push(buffer[0]),
            Err(error) => errors.push(error.kind()),
        }
    }
    assert_eq!((numbers, errors), ((START..50).collect(), vec![ErrorKind::ConnectionRefused]));
    abandon(next(&near)).await;
    Ok(())
}

fn a_child_repeats_nothing(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = ctx.block_on(with_backlog(10)).unwrap().unwrap();
    in_child(|| {
        run(&ctx, async {
            send(&far, [77]);
            // Whatever the child reads up to here, the parent must not read too.
            let mut read = 0;
            while next(&near).await != 77 {
                read += 1;
            }
            send(&far, [100 + read]);
            Ok(())
        });
    });
    run(&ctx, async {
        let mut read = 0;
        let last = loop {
            match next(&near).await {
                ..100 => read += 1,
                last => break last,
            }
        };
        assert_eq!(START + read + (last - 100), 10);
        Ok(())
    });
}
