//! With GRO the kernel joins datagrams, and every receive still gives them separately.

use std::rc::Rc;

use tevring::net::{Batch, UdpSocket};
use tevring::task::spawn;

use crate::support::{LOOPBACK, Outcome, abandon, ms, pause, set_option};

tests! {
    tasks: [
        every_kind_of_receive_separates_them,
        an_option_set_by_hand_is_noticed,
        waiting_tasks_share_one_message,
        many_sockets_may_each_hold_the_rest_of_one,
    ],
}

const UDP_GRO: i32 = 104;

/// The last of a run is shorter.
fn datagram(number: u8) -> Vec<u8> {
    vec![number; if number % 10 == 9 { 3 } else { 100 }]
}

/// Sends by GSO, which loopback hands over whole. Gives the sender.
async fn send(to: &UdpSocket, count: u8) -> std::io::Result<std::net::SocketAddr> {
    let (far, mut batch) = (UdpSocket::bind(LOOPBACK).await?, Batch::new(count.into(), 100));
    assert!((0..count).all(|number| batch.push(&datagram(number), to.local_addr().unwrap())));
    far.send_batch(&mut batch).await?;
    far.local_addr()
}

async fn joining() -> std::io::Result<UdpSocket> {
    let near = UdpSocket::bind(LOOPBACK).await?;
    near.enable_gro().map(|_| near)
}

async fn next(near: &UdpSocket) -> Vec<u8> {
    let mut buffer = [0; 2000];
    let count = near.recv(&mut buffer).await.unwrap();
    buffer[..count].to_vec()
}

async fn every_kind_of_receive_separates_them() -> Outcome {
    let (near, mut batch) = (joining().await?, Batch::new(3, 200));
    let sender = send(&near, 30).await?;
    let mut numbers = 0..30;
    while numbers.start < 12 {
        near.recv_batch(&mut batch).await?;
        batch.iter().for_each(|got| assert_eq!(got, (&*datagram(numbers.next().unwrap()), sender)));
    }
    let mut small = [0];
    assert_eq!(near.recv_from(&mut small).await?, (1, sender));
    assert_eq!(Some(small[0]), numbers.next());
    let ((near, mut rest), mut buffer) = (near.into_std()?, [0; 2000]);
    near.set_nonblocking(true)?;
    while let Ok((count, sender)) = near.recv_from(&mut buffer) {
        rest.push((buffer[..count].to_vec(), sender.into()));
    }
    assert_eq!(rest, Vec::from_iter(numbers.map(|number| (datagram(number), sender.into()))));
    Ok(())
}

async fn an_option_set_by_hand_is_noticed() -> Outcome {
    let near = UdpSocket::bind(LOOPBACK).await?;
    abandon(next(&near)).await;
    near.with_fd(|fd| {
        set_option(fd, libc::SOL_UDP, UDP_GRO, 1);
        set_option(fd, libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, 1);
        set_option(fd, libc::SOL_IP, libc::IP_PKTINFO, 1);
    })?;
    send(&near, 20).await?;
    for number in 0..20 {
        assert_eq!(next(&near).await, datagram(number));
    }
    near.send_to(b"", near.local_addr()?).await?;
    assert_eq!(near.recv_from(&mut [0]).await?, (0, near.local_addr()?));
    Ok(())
}

async fn waiting_tasks_share_one_message() -> Outcome {
    let near = Rc::new(joining().await?);
    let receive = async |near: Rc<UdpSocket>| next(&near).await;
    let tasks = Vec::from_iter((0..10).map(|_| spawn(receive(near.clone()))));
    pause(ms(1)).await;
    send(&near, 10).await?;
    for (number, task) in (0..).zip(tasks) {
        assert_eq!(task.await?, datagram(number));
    }
    Ok(())
}

async fn many_sockets_may_each_hold_the_rest_of_one() -> Outcome {
    let mut all = Vec::new();
    for _ in 0..20 {
        let near = joining().await?;
        send(&near, 20).await?;
        all.push(near);
    }
    for number in 0..20 {
        for near in &all {
            assert_eq!(next(near).await, datagram(number));
        }
    }
    Ok(())
}
