//! Binding, connecting and accepting behave as in std, and listeners convert to and from its.

use std::io::{Read, Write};
use std::net::{self, Ipv4Addr};
use std::os::unix::net as unix;

use futures_lite::future::zip;
use rustix::io::{FdFlags, fcntl_getfd};
use rustix::net::sockopt::{set_socket_keepalive, socket_keepalive};
use tevring::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tevring::task::spawn;
use tevring_testkit::skip;

use crate::support::transport::{Transport, assert_echoes, echo};
use crate::support::{
    LOOPBACK, Outcome, abandon, assert_fails_alike, limit_descriptors, private_loopback,
};

tests! {
    tasks: [
        both_ends_know_their_addresses_and_options,
        every_form_of_address_connects,
        ipv6_works,
        tcp_fails_as_std_does,
        a_dropped_listener_frees_its_port,
        a_tcp_listener_hands_over_what_it_accepted,
        accepting_resumes_when_descriptors_are_free_again,
        unix_sockets_know_their_paths,
        unix_sockets_fail_as_std_does,
        a_unix_listener_hands_over_what_it_accepted,
    ],
}

async fn check_a_connection_to(listener: TcpListener) -> Outcome {
    let address = listener.local_addr()?;
    let (accepted, client) = zip(listener.accept(), TcpStream::connect(address)).await;
    let ((server, peer), client) = (accepted?, client?);
    assert_eq!((client.local_addr()?, server.peer_addr()?), (peer, peer));
    assert_eq!((client.peer_addr()?, server.local_addr()?), (address, address));
    for stream in [&client, &server] {
        for on in [true, false] {
            stream.set_nodelay(on)?;
            assert_eq!(stream.nodelay()?, on);
        }
        stream.with_fd(|fd| set_socket_keepalive(fd, true))??;
    }
    for stream in [client, server] {
        let (stream, _) = stream.into_std().await?;
        assert!(socket_keepalive(&stream)?);
        assert_eq!(fcntl_getfd(&stream)?, FdFlags::CLOEXEC);
    }
    Ok(())
}

async fn both_ends_know_their_addresses_and_options() -> Outcome {
    check_a_connection_to(TcpListener::bind(LOOPBACK).await?).await
}

async fn ipv6_works() -> Outcome {
    if let Err(error) = net::TcpListener::bind("[::1]:0") {
        skip(format_args!("no IPv6 loopback: {error}"));
    }
    check_a_connection_to(TcpListener::bind("[::1]:0").await?).await
}

async fn every_form_of_address_connects() -> Outcome {
    let listener = TcpListener::bind(("localhost", 0)).await?;
    let address = listener.local_addr()?;
    drop(spawn(async move {
        let mut incoming = listener.incoming();
        while let Some(stream) = incoming.next().await {
            drop(spawn(echo(stream.unwrap())));
        }
    }));
    let (_bound, refusing) = refusing_address()?;
    assert_echoes(&TcpStream::connect(address.to_string()).await?).await;
    assert_echoes(&TcpStream::connect((address.ip(), address.port())).await?).await;
    assert_echoes(&TcpStream::connect(format!("localhost:{}", address.port())).await?).await;
    assert_echoes(&TcpStream::connect(&[refusing, address][..]).await?).await;
    Ok(())
}

/// A port that is ours, and on which nothing listens.
fn refusing_address() -> std::io::Result<(std::os::fd::OwnedFd, net::SocketAddr)> {
    use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};
    let bound = socket(AddressFamily::INET, SocketType::STREAM, None)?;
    bind(&bound, &net::SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0))?;
    let address = getsockname(&bound)?.try_into()?;
    Ok((bound, address))
}

async fn tcp_fails_as_std_does() -> Outcome {
    let listener = TcpListener::bind(LOOPBACK).await?;
    let (taken, (_bound, refusing)) = (listener.local_addr()?, refusing_address()?);
    assert_fails_alike(TcpListener::bind(taken).await, net::TcpListener::bind(taken));
    assert_fails_alike(TcpStream::connect(refusing).await, net::TcpStream::connect(refusing));
    for bad in ["", "127.0.0.1", "127.0.0.1:65536"] {
        assert_fails_alike(TcpListener::bind(bad).await, net::TcpListener::bind(bad));
        assert_fails_alike(TcpStream::connect(bad).await, net::TcpStream::connect(bad));
    }
    let none: &[net::SocketAddr] = &[];
    assert_fails_alike(TcpStream::connect(none).await, net::TcpStream::connect(none));
    Ok(())
}

async fn a_dropped_listener_frees_its_port() -> Outcome {
    let listener = TcpListener::bind(private_loopback()).await?;
    let address = listener.local_addr()?;
    let served = net::TcpStream::connect(address)?;
    drop(listener.accept().await?);
    abandon(listener.accept()).await;
    let mut unserved = net::TcpStream::connect(address)?;
    tevring::task::yield_now().await;
    drop((served, listener));
    assert!(!matches!(unserved.read(&mut [0]), Ok(1..)));
    assert_eq!(TcpListener::bind(address).await?.local_addr()?, address);
    Ok(())
}

/// Checks that clients numbered from 0 are found in order among `accepted` and then `accept`.
fn assert_in_order<S: Read>(clients: u8, accepted: Vec<S>, accept: impl FnMut() -> S) {
    let streams = accepted.into_iter().chain(std::iter::repeat_with(accept));
    for (number, mut stream) in (0..clients).zip(streams) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        assert_eq!(byte, [number]);
    }
}

async fn a_tcp_listener_hands_over_what_it_accepted() -> Outcome {
    let listener = TcpListener::from_std(net::TcpListener::bind(LOOPBACK)?)?;
    let address = listener.local_addr()?;
    abandon(listener.accept()).await;
    for number in 0..4 {
        net::TcpStream::connect(address)?.write_all(&[number])?;
        tevring::task::yield_now().await;
    }
    let (listener, accepted) = listener.into_std().await?;
    net::TcpStream::connect(address)?.write_all(&[4])?;
    assert_in_order(5, accepted, || listener.accept().unwrap().0);
    Ok(())
}

async fn accepting_resumes_when_descriptors_are_free_again() -> Outcome {
    limit_descriptors(64);
    let listener = TcpListener::bind(LOOPBACK).await?;
    abandon(listener.accept()).await;
    let mut hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
    hoard.pop();
    let mut client = net::TcpStream::connect(listener.local_addr()?)?;
    client.write_all(b"x")?;
    assert_eq!(listener.accept().await.unwrap_err().raw_os_error(), Some(libc::EMFILE));
    abandon(listener.accept()).await;
    drop(hoard);
    let (stream, peer) = listener.accept().await?;
    assert_eq!((&stream.take().await?, peer), (b"x", client.local_addr()?));
    Ok(())
}

async fn unix_sockets_know_their_paths() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path)?;
    let client = UnixStream::connect(&path).await?;
    let (server, peer) = listener.accept().await?;
    assert!(peer.is_unnamed());
    for address in [listener.local_addr()?, server.local_addr()?, client.peer_addr()?] {
        assert_eq!(address.as_pathname(), Some(&*path));
    }
    drop(spawn(echo(server)));
    assert_echoes(&client).await;
    Ok(())
}

async fn unix_sockets_fail_as_std_does() -> Outcome {
    let folder = tempfile::tempdir()?;
    drop(UnixListener::bind(folder.path().join("stale"))?);
    for name in ["stale", "missing/socket", "nul\0", &"long".repeat(30)] {
        let path = folder.path().join(name);
        assert_fails_alike(UnixListener::bind(&path), unix::UnixListener::bind(&path));
        assert_fails_alike(UnixStream::connect(&path).await, unix::UnixStream::connect(&path));
    }
    Ok(())
}

async fn a_unix_listener_hands_over_what_it_accepted() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("socket");
    let listener = UnixListener::from_std(unix::UnixListener::bind(&path)?)?;
    abandon(listener.incoming().next()).await;
    for number in 0..4 {
        UnixStream::connect(&path).await?.write_all(&[number]).await?;
    }
    let (listener, accepted) = listener.into_std().await?;
    unix::UnixStream::connect(&path)?.write_all(&[4])?;
    assert_in_order(5, accepted, || listener.accept().unwrap().0);
    Ok(())
}
