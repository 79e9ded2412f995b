//! UDP and Unix datagram sockets behave as std's do, and convert to and from them.

use std::io::ErrorKind;
use std::net;
use std::os::unix::net as unix;
use std::rc::Rc;

use futures_lite::future::{poll_once, zip};
use tevring::net::{Batch, UdpSocket, UnixDatagram};
use tevring::op;
use tevring::task::{spawn, submit, with_context};
use tevring::time::timeout;
use tevring_testkit::{Setup, in_child};

use crate::support::{
    LOOPBACK, Outcome, abandon, assert_fails_alike, assert_same_bytes, ms, numbered, pause,
    private_loopback, set_option, settle,
};

tests! {
    tasks: [
        udp_keeps_boundaries_and_names_the_sender,
        udp_fails_as_std_does,
        converting_keeps_what_came_for_a_dropped_receive,
        sending_to_a_full_stranger_does_not_spin,
        a_connected_udp_socket_hears_only_its_peer,
        udp_converts_both_ways,
        a_dropped_udp_socket_frees_its_port,
        unix_datagrams_name_the_sender,
        unix_datagrams_may_be_larger_than_udps,
        unix_datagrams_fail_as_std_does,
        a_unix_sender_waits_for_room,
        unix_datagrams_convert_both_ways,
        a_dropped_receive_does_not_cut_the_largest_unix_datagram,
        a_shutdown_ends_a_receive,
        an_unread_error_queue_does_not_spin,
        waiting_receivers_are_served_in_order,
        a_flood_starves_no_timer,
    ],
    on_every_setup: [a_receive_that_waits_at_the_fork_is_the_parents, another_context_is_refused],
}

async fn udp_keeps_boundaries_and_names_the_sender() -> Outcome {
    let (near, far) = (UdpSocket::bind(LOOPBACK).await?, UdpSocket::bind(LOOPBACK).await?);
    for (length, room) in [(5, 64), (0, 64), (100, 10), (7, 0), (65_507, 70_000), (1, 1)] {
        let (sent, mut buffer) = (numbered(length), vec![0; room]);
        assert_eq!(far.send_to(&sent, near.local_addr()?).await?, length);
        let kept = length.min(room);
        assert_eq!(near.recv_from(&mut buffer).await?, (kept, far.local_addr()?));
        assert_same_bytes(&buffer[..kept], &sent[..kept]);
    }
    Ok(())
}

async fn udp_fails_as_std_does() -> Outcome {
    let (ours, std) = (UdpSocket::bind(LOOPBACK).await?, net::UdpSocket::bind(LOOPBACK)?);
    let (taken, huge) = (std.local_addr()?, vec![0; 70_000]);
    assert_fails_alike(UdpSocket::bind(taken).await, net::UdpSocket::bind(taken));
    assert_fails_alike(ours.peer_addr(), std.peer_addr());
    assert_fails_alike(ours.send(b"x").await, std.send(b"x"));
    assert_fails_alike(ours.send_to(&huge, taken).await, std.send_to(&huge, taken));

    // A socket that is connected to itself refuses everyone else.
    std.connect(taken)?;
    ours.connect(taken).await?;
    ours.send(b"x").await?;
    assert_eq!(ours.recv(&mut [0]).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    std.connect(ours.local_addr()?)?;
    std.send(b"y")?;
    assert_eq!(ours.recv(&mut [0; 8]).await?, 1);
    Ok(())
}

async fn a_connected_udp_socket_hears_only_its_peer() -> Outcome {
    let near = UdpSocket::bind(LOOPBACK).await?;
    let (peer, stranger) = (net::UdpSocket::bind(LOOPBACK)?, net::UdpSocket::bind(LOOPBACK)?);
    near.connect(peer.local_addr()?).await?;
    assert_eq!(near.peer_addr()?, peer.local_addr()?);
    stranger.send_to(b"stranger", near.local_addr()?)?;
    peer.send_to(b"peer", near.local_addr()?)?;
    assert_eq!(near.recv(&mut [0; 16]).await?, 4);
    assert_eq!((near.send(b"reply").await?, peer.recv(&mut [0; 16])?), (5, 5));
    Ok(())
}

async fn udp_converts_both_ways() -> Outcome {
    let near = UdpSocket::from_std(net::UdpSocket::bind(LOOPBACK)?)?;
    let (address, far) = (near.local_addr()?, net::UdpSocket::bind(LOOPBACK)?);
    abandon(near.recv(&mut [0; 8])).await;
    let (near, ahead) = near.into_std()?;
    assert_eq!(ahead, []);
    far.send_to(b"kept", address)?;
    near.set_read_timeout(Some(ms(3000)))?;
    assert_eq!(near.recv_from(&mut [0; 8])?, (4, far.local_addr()?));
    Ok(())
}

async fn unix_datagrams_name_the_sender() -> Outcome {
    let folder = tempfile::tempdir()?;
    let [near_path, far_path] = ["near", "far"].map(|name| folder.path().join(name));
    let (near, far) = (UnixDatagram::bind(&near_path)?, UnixDatagram::bind(&far_path)?);
    let nameless = UnixDatagram::unbound()?;
    nameless.connect(&near_path)?;
    far.send_to(b"too long", &near_path).await?;
    nameless.send(b"").await?;
    let mut buffer = [0; 3];
    let (count, sender) = near.recv_from(&mut buffer).await?;
    assert_eq!((count, &buffer, sender.as_path()), (3, b"too", Some(&*far_path)));
    let (count, sender) = near.recv_from(&mut buffer).await?;
    assert_eq!((count, sender.as_path()), (0, None));
    Ok(())
}

async fn unix_datagrams_may_be_larger_than_udps() -> Outcome {
    let (near, far) = UnixDatagram::pair()?;
    let mut buffer = vec![0; 120_000];
    for sent in [numbered(60_000), numbered(100_000)] {
        // The smaller buffer of a dropped call must not cut the next call's datagram short.
        let mut small = [0; 4];
        let mut dropped = Box::pin(near.recv(&mut small));
        abandon(&mut dropped).await;
        assert_eq!(far.send(&sent).await?, sent.len());
        pause(ms(1)).await;
        drop(dropped);
        let count = near.recv(&mut buffer).await?;
        assert_same_bytes(&buffer[..count], &sent);
    }
    Ok(())
}

async fn unix_datagrams_fail_as_std_does() -> Outcome {
    let folder = tempfile::tempdir()?;
    let (ours, std) = (UnixDatagram::unbound()?, unix::UnixDatagram::unbound()?);
    assert_fails_alike(ours.send(b"x").await, std.send(b"x"));
    drop(UnixDatagram::bind(folder.path().join("stale"))?);
    for name in ["stale", "missing/socket", "nul\0", &"long".repeat(30)] {
        let path = folder.path().join(name);
        assert_fails_alike(UnixDatagram::bind(&path), unix::UnixDatagram::bind(&path));
        assert_fails_alike(ours.connect(&path), std.connect(&path));
        assert_fails_alike(ours.send_to(b"x", &path).await, std.send_to(b"x", &path));
    }
    Ok(())
}

/// The ring's own retry of such a send delivers an empty datagram in its place.
async fn a_unix_sender_waits_for_room() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("socket");
    let (near, unconnected) = (UnixDatagram::bind(&path)?, UnixDatagram::unbound()?);
    let connected = unix::UnixDatagram::unbound()?;
    connected.connect(&path)?;
    let bare = with_context(|ctx| connected.try_clone().map(|fd| ctx.descriptor(fd))).unwrap()?;
    let connected = UnixDatagram::from_std(connected)?;
    for way in 0..3 {
        let send = async {
            for datagram in (0..40).map(|number| vec![number; 8000]) {
                let sent = match way {
                    0 => submit(op::Send::new(&bare, datagram)).await.0,
                    1 => connected.send(&datagram).await,
                    _ => unconnected.send_to(&datagram, &path).await,
                };
                assert_eq!(sent.unwrap(), 8000, "way {way}");
            }
        };
        let receive = async {
            pause(ms(5)).await;
            for number in 0..40 {
                let mut buffer = [0; 8001];
                assert_eq!((near.recv(&mut buffer).await.unwrap(), buffer[0]), (8000, number));
            }
        };
        zip(send, receive).await;
    }
    Ok(())
}

async fn a_dropped_udp_socket_frees_its_port() -> Outcome {
    let socket = UdpSocket::bind(private_loopback()).await?;
    let address = socket.local_addr()?;
    abandon(socket.recv(&mut [0])).await;
    drop(socket);
    assert_eq!(UdpSocket::bind(address).await?.local_addr()?, address);
    Ok(())
}

async fn unix_datagrams_convert_both_ways() -> Outcome {
    let (near, far) = unix::UnixDatagram::pair()?;
    let near = UnixDatagram::from_std(near)?;
    far.send(b"first")?;
    far.send(b"second")?;
    assert_eq!(near.recv(&mut [0; 8]).await?, 5);
    let (near, ahead) = near.into_std()?;
    assert_eq!(ahead, []);
    near.set_nonblocking(true)?;
    assert_eq!(near.recv(&mut [0; 8])?, 6);
    Ok(())
}

async fn converting_keeps_what_came_for_a_dropped_receive() -> Outcome {
    let (near, far) = (UdpSocket::bind(LOOPBACK).await?, net::UdpSocket::bind(LOOPBACK)?);
    let mut buffer = [0; 8];
    let mut receive = Box::pin(near.recv(&mut buffer));
    assert!(poll_once(&mut receive).await.is_none());
    far.send_to(b"kept", near.local_addr()?)?;
    pause(ms(20)).await;
    drop(receive);
    let (near, mut all) = near.into_std()?;
    near.set_nonblocking(true)?;
    while let Ok((count, sender)) = near.recv_from(&mut buffer) {
        all.push((buffer[..count].to_vec(), sender.into()));
    }
    assert_eq!(all, [(b"kept".to_vec(), far.local_addr()?.into())]);
    Ok(())
}

async fn sending_to_a_full_stranger_does_not_spin() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("full");
    let full = unix::UnixDatagram::bind(&path)?;
    let filler = || unix::UnixDatagram::unbound().inspect(|new| new.set_nonblocking(true).unwrap());
    let mut queued = 0;
    while filler()?.send_to(b"x", &path).is_ok() {
        queued += 1;
    }
    let waits = || with_context(|ctx| ctx.counters().waits).unwrap();
    let (near, before) = (UnixDatagram::unbound()?, waits());
    let make_room = async {
        pause(ms(50)).await;
        assert!(waits() - before < 100, "{} waits", waits() - before);
        (0..queued).try_for_each(|_| full.recv(&mut [0]).map(drop))
    };
    let (sent, drained) = zip(near.send_to(b"last", &path), make_room).await;
    drained?;
    assert_eq!((sent?, full.recv(&mut [0; 8])?), (4, 4));
    Ok(())
}

async fn a_dropped_receive_does_not_cut_the_largest_unix_datagram() -> Outcome {
    let ((near, far), mut small) = (UnixDatagram::pair()?, [0; 4]);
    far.with_fd(|fd| rustix::net::sockopt::set_socket_send_buffer_size(fd, 400_000))??;
    let (sent, mut buffer) = (numbered(400_000), vec![0; 500_000]);
    let mut dropped = Box::pin(near.recv(&mut small));
    abandon(&mut dropped).await;
    far.send(&sent).await?;
    pause(ms(1)).await;
    drop(dropped);
    let count = near.recv(&mut buffer).await?;
    assert_same_bytes(&buffer[..count], &sent);
    Ok(())
}

async fn a_shutdown_ends_a_receive() -> Outcome {
    let near = UdpSocket::bind(LOOPBACK).await?;
    near.connect(near.local_addr()?).await?;
    let shut_down = async {
        pause(ms(1)).await;
        near.with_fd(|fd| rustix::net::shutdown(fd, rustix::net::Shutdown::Read))
    };
    let (received, shut) = zip(near.recv(&mut [0]), shut_down).await;
    assert_eq!((received?, shut?), (0, Ok(())));
    assert_eq!(near.recv_from(&mut [0]).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    let error = near.recv_batch(&mut Batch::new(1, 1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    Ok(())
}

async fn an_unread_error_queue_does_not_spin() -> Outcome {
    let (near, far) = (net::UdpSocket::bind(LOOPBACK)?, net::UdpSocket::bind(LOOPBACK)?);
    set_option(&near, libc::SOL_IP, libc::IP_RECVERR, 1);
    let near = UdpSocket::from_std(near)?;
    far.connect(far.local_addr()?)?;
    near.send_to(b"refused", far.local_addr()?).await?;
    assert_eq!(near.recv(&mut [0]).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    let waits = || with_context(|ctx| ctx.counters().waits).unwrap();
    let before = waits();
    let send = async {
        pause(ms(50)).await;
        assert!(waits() - before < 100, "{} waits", waits() - before);
        far.send_to(b"x", near.local_addr()?)
    };
    let (received, sent) = zip(near.recv(&mut [0]), send).await;
    assert_eq!(received?, sent?);
    Ok(())
}

async fn waiting_receivers_are_served_in_order() -> Outcome {
    let (near, far) = unix::UnixDatagram::pair()?;
    let near = Rc::new(UnixDatagram::from_std(near)?);
    let receive = async |near: Rc<UnixDatagram>| near.recv(&mut [0; 8]).await.unwrap();
    let [first, second] = [(); 2].map(|()| spawn(receive(near.clone())));
    pause(ms(1)).await;
    (1..=3).try_for_each(|length| far.send(&[0; 3][..length]).map(drop))?;
    assert_eq!([receive(near).await, second.await?, first.await?], [3, 2, 1]);
    Ok(())
}

async fn a_flood_starves_no_timer() -> Outcome {
    let (near, mut batch) = (UdpSocket::bind(LOOPBACK).await?, Batch::new(4, 8));
    near.connect(near.local_addr()?).await?;
    for call in 0..4 {
        near.send(b"x").await?;
        let for_ever = async {
            loop {
                _ = match call {
                    0 => near.send(&[0; 70_000]).await.map(drop),
                    1 => near.send_batch(&mut batch).await,
                    2 => near.send(b"x").await.and(near.recv(&mut [0]).await).map(drop),
                    _ => near.recv_batch(&mut batch).await.and(near.send_batch(&mut batch).await),
                };
            }
        };
        assert!(timeout(ms(1), for_ever).await.is_err());
    }
    Ok(())
}

fn a_receive_that_waits_at_the_fork_is_the_parents(setup: &Setup) {
    let (ctx, (near, far)) = (setup.context(), unix::UnixDatagram::pair().unwrap());
    let near = Rc::new(ctx.block_on(async { UnixDatagram::from_std(near) }).unwrap().unwrap());
    let receive = async |near: Rc<UnixDatagram>| near.recv(&mut [0; 8]).await;
    let mut waiting = ctx.spawn(receive(near.clone()));
    settle(&ctx);
    in_child(|| {
        far.send(b"child").unwrap();
        let error = ctx.block_on(&mut waiting).unwrap().unwrap().unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ECHILD));
        assert_eq!(ctx.block_on(receive(near.clone())).unwrap().unwrap(), 5);
    });
    far.send(b"parent").unwrap();
    assert_eq!(ctx.block_on(waiting).unwrap().unwrap().unwrap(), 6);
}

fn another_context_is_refused(setup: &Setup) {
    let (home, other, mut batch) = (setup.context(), setup.context(), Batch::new(1, 1));
    let near = home.block_on(UdpSocket::bind(LOOPBACK)).unwrap().unwrap();
    let address = near.local_addr().unwrap();
    home.block_on(near.send_to(b"x", address)).unwrap().unwrap();
    assert!(batch.push(b"y", address));
    let results = other.block_on(async {
        [
            near.send_to(b"z", address).await.err(),
            near.recv(&mut [0]).await.err(),
            near.send_batch(&mut batch).await.err(),
            near.recv_batch(&mut batch).await.err(),
        ]
    });
    assert_eq!(results.unwrap().map(|error| error?.raw_os_error()), [Some(libc::EBADF); 4]);
}
