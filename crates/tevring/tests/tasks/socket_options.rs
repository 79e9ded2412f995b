//! `TcpSocket`, socket options, names and credentials, compared with std and the system calls.

use std::future::poll_fn;
use std::io::{ErrorKind, Read as _};
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs as _};
use std::time::Duration;

use rustix::net::sockopt;
use rustix::process::{getegid, geteuid};
use tevring::net::{TcpListener, TcpSocket, TcpStream, UdpSocket, UnixStream, lookup_host};
use tevring_testkit::skip;

use crate::support::transport::{Tcp, Transport};
use crate::support::{LOOPBACK, Outcome, abandon, assert_fails_alike, ms, private_loopback};

tests! {
    tasks: [
        a_tcp_sockets_options_reach_the_connection,
        only_sockets_with_reuseport_share_a_port,
        a_listener_has_the_backlog_that_it_was_given,
        a_tcp_socket_fails_as_std_does,
        a_tcp_socket_may_be_for_ipv6,
        a_zero_linger_resets,
        udp_options_and_ttls_are_those_of_std,
        a_group_is_heard_between_joining_and_leaving,
        ipv6_groups_are_joined_as_in_std,
        a_broadcast_needs_the_option,
        names_are_looked_up_as_in_std,
        a_peer_has_this_process_as_its_credentials,
    ],
}

async fn a_tcp_sockets_options_reach_the_connection() -> Outcome {
    let (listener, socket) = (TcpListener::bind(LOOPBACK).await?, TcpSocket::new_v4()?);
    let flags = |it: &TcpSocket| {
        [it.reuseaddr(), it.reuseport(), it.keepalive(), it.nodelay()].map(Result::unwrap)
    };
    let setters = [
        TcpSocket::set_reuseaddr,
        TcpSocket::set_reuseport,
        TcpSocket::set_keepalive,
        TcpSocket::set_nodelay,
    ];
    for (index, set) in setters.into_iter().enumerate() {
        assert_eq!(flags(&socket), std::array::from_fn(|it| it < index));
        set(&socket, true)?;
    }
    socket.set_send_buffer_size(u32::MAX)?;
    socket.set_linger(Some(Duration::MAX))?;
    socket.set_send_buffer_size(20_000)?;
    socket.set_recv_buffer_size(30_000)?;
    socket.set_linger(Some(ms(2500)))?;
    assert_eq!((socket.send_buffer_size()?, socket.recv_buffer_size()?), (40_000, 60_000));
    socket.bind(private_loopback())?;
    let source = socket.local_addr()?;
    assert!(socket.take_error()?.is_none());

    let client = socket.connect(listener.local_addr()?).await?;
    assert_eq!(poll_fn(|cx| listener.poll_accept(cx)).await?.1, source);
    assert_eq!((client.nodelay()?, client.linger()?), (true, Some(ms(2000))));
    client.set_linger(None)?;
    let (client, _) = client.into_std().await?;
    assert!(sockopt::socket_keepalive(&client)? && sockopt::socket_reuseaddr(&client)?);
    assert_eq!(sockopt::socket_recv_buffer_size(&client)?, 60_000);
    assert!(rustix::io::fcntl_getfd(&client)?.contains(rustix::io::FdFlags::CLOEXEC));
    Ok(())
}

fn listen(address: SocketAddr, reuseport: bool, backlog: u32) -> std::io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseport(reuseport)?;
    socket.bind(address)?;
    socket.listen(backlog)
}

async fn only_sockets_with_reuseport_share_a_port() -> Outcome {
    let first = listen(private_loopback(), true, 8)?;
    let address = first.local_addr()?;
    assert_eq!(listen(address, false, 8).unwrap_err().kind(), ErrorKind::AddrInUse);
    let second = listen(address, true, 8)?;
    drop(first);
    let client = TcpStream::connect(address).await?;
    assert_eq!(second.accept().await?.1, client.local_addr()?);
    Ok(())
}

#[allow(unsafe_code)]
fn backlog_of(listener: &TcpListener) -> u32 {
    // For a listener, the eighth word of tcp_info holds its backlog.
    let (mut info, mut len) = ([0_u32; 8], 32);
    let fd = listener.with_fd(|fd| std::os::fd::AsRawFd::as_raw_fd(&fd)).unwrap();
    let start = info.as_mut_ptr().cast();
    // SAFETY: the kernel writes at most `len` bytes.
    assert_eq!(unsafe { libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, start, &mut len) }, 0);
    info[7]
}

async fn a_listener_has_the_backlog_that_it_was_given() -> Outcome {
    assert_eq!(backlog_of(&listen(private_loopback(), false, 7)?), 7);
    let largest = backlog_of(&TcpListener::bind(LOOPBACK).await?);
    assert_eq!(backlog_of(&listen(private_loopback(), false, u32::MAX)?), largest);
    Ok(())
}

async fn a_tcp_socket_fails_as_std_does() -> Outcome {
    let deaf = TcpSocket::new_v4()?;
    deaf.bind(private_loopback())?;
    let address = deaf.local_addr()?;
    assert_fails_alike(
        TcpSocket::new_v4()?.connect(address).await,
        net::TcpStream::connect(address),
    );
    assert_fails_alike(TcpSocket::new_v4()?.bind(address), net::TcpListener::bind(address));

    let listener = deaf.listen(1)?;
    let plain = rustix::net::socket(
        rustix::net::AddressFamily::INET,
        rustix::net::SocketType::STREAM,
        None,
    )?;
    let client = TcpSocket::from_std_stream(plain.into()).connect(address).await?;
    assert_eq!(listener.accept().await?.1, client.local_addr()?);
    Ok(())
}

fn ipv6_socket() -> net::UdpSocket {
    net::UdpSocket::bind("[::1]:0").unwrap_or_else(|error| skip(format_args!("no IPv6: {error}")))
}

async fn a_tcp_socket_may_be_for_ipv6() -> Outcome {
    ipv6_socket();
    let socket = TcpSocket::new_v6()?;
    socket.bind((Ipv6Addr::LOCALHOST, 0).into())?;
    let listener = socket.listen(1)?;
    let client = TcpSocket::new_v6()?.connect(listener.local_addr()?).await?;
    assert_eq!(listener.accept().await?.1, client.local_addr()?);
    Ok(())
}

async fn a_zero_linger_resets() -> Outcome {
    let (near, mut far) = Tcp::with_std_peer();
    near.set_zero_linger()?;
    drop(near);
    assert_eq!(far.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    Ok(())
}

async fn udp_options_and_ttls_are_those_of_std() -> Outcome {
    let std = net::UdpSocket::bind(LOOPBACK)?;
    let ours = UdpSocket::from_std(std.try_clone()?)?;
    for (on, ttl) in [(true, 7), (false, 255)] {
        ours.set_broadcast(on)?;
        ours.set_multicast_loop_v4(!on)?;
        ours.set_ttl(ttl)?;
        ours.set_multicast_ttl_v4(ttl - 1)?;
        macro_rules! read {
            ($it:ident) => {
                ($it.broadcast()?, $it.multicast_loop_v4()?, $it.ttl()?, $it.multicast_ttl_v4()?)
            };
        }
        assert_eq!([read!(ours), read!(std)], [(on, !on, ttl, ttl - 1); 2]);
    }
    assert_fails_alike(ours.set_ttl(256), std.set_ttl(256));
    assert_fails_alike(ours.set_multicast_ttl_v4(256), std.set_multicast_ttl_v4(256));

    let (listener, (stream, _far)) = (TcpListener::bind(LOOPBACK).await?, Tcp::connected());
    listener.set_ttl(9)?;
    stream.set_ttl(11)?;
    assert_eq!((listener.ttl()?, stream.ttl()?), (9, 11));
    assert_eq!((listener.into_std().await?.0.ttl()?, stream.into_std().await?.0.ttl()?), (9, 11));
    Ok(())
}

async fn a_group_is_heard_between_joining_and_leaving() -> Outcome {
    // Membership counts for the whole machine, so each trial has a group of its own.
    let ([_, a, b, c], interface) = (std::process::id().to_be_bytes(), Ipv4Addr::LOCALHOST);
    let group = Ipv4Addr::new(239, a, b, c);
    let (member, sender) = (UdpSocket::bind((group, 0)).await?, UdpSocket::bind(LOOPBACK).await?);
    sender.with_fd(|fd| sockopt::set_ip_multicast_if(fd, &interface))??;
    sender.set_multicast_ttl_v4(0)?;
    member.join_multicast_v4(group, interface)?;
    sender.send_to(b"in", member.local_addr()?).await?;
    assert_eq!(member.recv_from(&mut [0; 8]).await?, (2, sender.local_addr()?));
    member.leave_multicast_v4(group, interface)?;
    sender.send_to(b"out", member.local_addr()?).await?;
    abandon(member.recv(&mut [0; 8])).await;
    let std = net::UdpSocket::bind(LOOPBACK)?;
    assert_fails_alike(
        member.join_multicast_v4(interface, interface),
        std.join_multicast_v4(&interface, &interface),
    );
    Ok(())
}

async fn ipv6_groups_are_joined_as_in_std() -> Outcome {
    const LOOPBACK_INDEX: u32 = 1;
    let (std, group) = (ipv6_socket(), Ipv6Addr::new(0xff11, 0, 0, 0, 0, 0, 0, 0x77));
    let ours = UdpSocket::from_std(std.try_clone()?)?;
    ours.set_multicast_loop_v6(false)?;
    assert!(!ours.multicast_loop_v6()? && !std.multicast_loop_v6()?);
    ours.join_multicast_v6(&group, LOOPBACK_INDEX)?;
    assert_eq!(
        std.join_multicast_v6(&group, LOOPBACK_INDEX).unwrap_err().kind(),
        ErrorKind::AddrInUse
    );
    ours.leave_multicast_v6(&group, LOOPBACK_INDEX)?;
    assert_fails_alike(
        ours.leave_multicast_v6(&group, LOOPBACK_INDEX),
        std.leave_multicast_v6(&group, LOOPBACK_INDEX),
    );
    Ok(())
}

async fn a_broadcast_needs_the_option() -> Outcome {
    let all = UdpSocket::bind("127.255.255.255:0").await?;
    let (sender, address) = (UdpSocket::bind(LOOPBACK).await?, all.local_addr()?);
    assert_eq!(
        sender.send_to(b"x", address).await.unwrap_err().kind(),
        ErrorKind::PermissionDenied
    );
    sender.set_broadcast(true)?;
    sender.send_to(b"all", address).await?;
    assert_eq!(all.recv(&mut [0; 8]).await?, 3);
    Ok(())
}

async fn names_are_looked_up_as_in_std() -> Outcome {
    for name in ["localhost:80", "127.0.0.1:80", "[::1]:80"] {
        assert!(lookup_host(name).await?.eq(name.to_socket_addrs()?), "{name}");
    }
    assert_fails_alike(lookup_host("localhost").await, "localhost".to_socket_addrs());

    let socket = UdpSocket::bind(LOOPBACK).await?;
    let (address, none) = (socket.local_addr()?, &[][..] as &[SocketAddr]);
    let other_family = SocketAddr::from((Ipv6Addr::LOCALHOST, address.port()));
    socket.send_to_host(b"1", format!("localhost:{}", address.port())).await?;
    socket.send_to_host(b"22", &[other_family, address, address][..]).await?;
    // These rely on the parameter's type.
    socket.send_to(b"333", address.to_string().parse()?).await?;
    socket.send_to(b"4444", (address.ip(), address.port()).into()).await?;
    for count in 1..=4 {
        assert_eq!(socket.recv(&mut [0; 8]).await?, count);
    }
    let std = net::UdpSocket::bind(LOOPBACK)?;
    assert_fails_alike(socket.send_to_host(b"", none).await, std.send_to(b"", none));
    assert_fails_alike(
        socket.send_to_host(b"", other_family).await,
        std.send_to(b"", other_family),
    );
    Ok(())
}

async fn a_peer_has_this_process_as_its_credentials() -> Outcome {
    if geteuid().is_root() {
        // Otherwise the user and the group could be mixed up unnoticed. This may be refused.
        _ = rustix::thread::set_thread_res_gid(None, rustix::process::Gid::from_raw(77), None);
    }
    let peer = UnixStream::pair()?.0.peer_cred()?;
    assert_eq!((peer.uid(), peer.gid()), (geteuid().as_raw(), getegid().as_raw()));
    assert_eq!(peer.pid(), Some(std::process::id() as i32));
    Ok(())
}
