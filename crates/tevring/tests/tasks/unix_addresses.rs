//! Unix addresses of every length that the kernel takes, in the file system and abstract.

use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net as unix;
use std::path::{Path, PathBuf};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use tevring::net::{UnixDatagram, UnixListener, UnixStream};
use tevring::op::Address;

use crate::support::{Outcome, abandon};

tests! {
    tasks: [
        streams_know_the_longest_paths,
        datagrams_know_the_longest_paths,
        streams_take_abstract_names,
        datagrams_take_abstract_names,
        an_abstract_name_can_be_too_long,
    ],
}

/// A socket at a path of `length` bytes in `folder`. std cannot make one of 108.
fn bound(kind: SocketType, folder: &Path, fill: &str, length: usize) -> (OwnedFd, PathBuf) {
    let path = folder.join(fill.repeat(length - folder.as_os_str().len() - 1));
    let socket = rustix::net::socket(AddressFamily::UNIX, kind, None).unwrap();
    with_raw_path(libc::bind, &socket, &path);
    (socket, path)
}

type Call = unsafe extern "C" fn(i32, *const libc::sockaddr, u32) -> i32;

#[allow(unsafe_code)]
fn with_raw_path(call: Call, socket: &OwnedFd, path: &Path) {
    let address = [&(libc::AF_UNIX as u16).to_ne_bytes(), path.as_os_str().as_bytes()].concat();
    // SAFETY: the kernel reads only as many bytes as it is told there are.
    let result = unsafe { call(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) };
    assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
}

async fn streams_know_the_longest_paths() -> Outcome {
    let folder = tempfile::tempdir()?;
    for length in 106..=108 {
        let (listener, here) = bound(SocketType::STREAM, folder.path(), "l", length);
        let (client, there) = bound(SocketType::STREAM, folder.path(), "c", length);
        rustix::net::listen(&listener, 8)?;
        with_raw_path(libc::connect, &client, &here);
        let listener = UnixListener::from_std(listener.into())?;
        let client = UnixStream::from_std(client.into())?;
        let (server, peer) = listener.accept().await?;
        for address in [listener.local_addr()?, server.local_addr()?, client.peer_addr()?] {
            assert_eq!(address.as_pathname(), Some(&*here));
        }
        for address in [peer, server.peer_addr()?, client.local_addr()?] {
            assert_eq!(address.as_pathname(), Some(&*there));
        }
        assert_eq!(UnixStream::connect(&here).await.is_ok(), length < 108, "as in std");
    }
    Ok(())
}

async fn datagrams_know_the_longest_paths() -> Outcome {
    let folder = tempfile::tempdir()?;
    for length in 106..=108 {
        let (receiver, here) = bound(SocketType::DGRAM, folder.path(), "r", length);
        let (sender, there) = bound(SocketType::DGRAM, folder.path(), "s", length);
        with_raw_path(libc::connect, &sender, &here);
        let receiver = UnixDatagram::from_std(receiver.into())?;
        let sender = UnixDatagram::from_std(sender.into())?;
        assert_eq!(receiver.local_addr()?.as_pathname(), Some(&*here));
        assert_eq!(sender.peer_addr()?.as_pathname(), Some(&*here));
        abandon(receiver.recv(&mut [0])).await;
        sender.send(b"x").await?;
        assert_eq!(receiver.recv_from(&mut [0]).await?.1.as_path(), Some(&*there));
        assert_eq!(sender.connect(&here).is_ok(), length < 108, "as in std");
        assert_eq!(sender.send_to(b"x", &here).await.is_ok(), length < 108, "as in std");
    }
    Ok(())
}

/// Names of this trial's own, each with its leading NUL: short, with more NULs, and the longest.
fn abstract_names(role: &str) -> [String; 3] {
    let name = format!("\0tevring-test-{}-{}-{role}", std::process::id(), fastrand::u32(..));
    [format!("{name}\0inner\0"), format!("{name:x<108}"), name]
}

async fn streams_take_abstract_names() -> Outcome {
    for name in abstract_names("listener") {
        let bare = &name.as_bytes()[1..];
        let listener = UnixListener::bind(&name)?;
        let client = UnixStream::connect(&name).await?;
        let (server, peer) = listener.accept().await?;
        assert!(peer.is_unnamed());
        for address in [listener.local_addr()?, server.local_addr()?, client.peer_addr()?] {
            assert_eq!(address.as_abstract_name(), Some(bare));
        }
        unix::UnixStream::connect_addr(&unix::SocketAddr::from_abstract_name(bare)?)?;
        assert_eq!(UnixListener::bind(&name).unwrap_err().kind(), ErrorKind::AddrInUse);
    }
    Ok(())
}

async fn datagrams_take_abstract_names() -> Outcome {
    for (here, there) in abstract_names("receiver").into_iter().zip(abstract_names("sender")) {
        let (receiver, sender) = (UnixDatagram::bind(&here)?, UnixDatagram::bind(&there)?);
        sender.send_to(b"a", &here).await?;
        sender.connect(&here)?;
        sender.send(b"b").await?;
        for expected in [b"a", b"b"] {
            let mut byte = [0];
            let (_, from) = receiver.recv_from(&mut byte).await?;
            assert_eq!((&byte, from.as_path()), (expected, None));
            assert_eq!(from.as_abstract_name(), Some(&there.as_bytes()[1..]));
        }
        for address in [receiver.local_addr()?, sender.peer_addr()?] {
            assert_eq!(address.as_abstract_name(), Some(&here.as_bytes()[1..]));
        }
    }
    // The kernel picks an abstract name for a socket that is bound to none.
    let picked = UnixDatagram::unbound()?;
    picked.with_fd(|fd| rustix::net::bind(fd, &SocketAddrUnix::new_unnamed()))??;
    assert_eq!(picked.local_addr()?.as_abstract_name().map(<[u8]>::len), Some(5));
    for other in [Address::default(), Address::unix("path")?] {
        assert_eq!(other.as_abstract_name(), None);
    }
    Ok(())
}

async fn an_abstract_name_can_be_too_long() -> Outcome {
    let (name, socket) = (format!("{:x<109}", "\0"), UnixDatagram::unbound()?);
    for error in [
        UnixListener::bind(&name).unwrap_err(),
        UnixStream::connect(&name).await.unwrap_err(),
        UnixDatagram::bind(&name).unwrap_err(),
        socket.connect(&name).unwrap_err(),
        socket.send_to(b"x", &name).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    Ok(())
}
