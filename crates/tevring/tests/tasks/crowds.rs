//! Many connections at once: each is served once, and none starves another.

use std::io::{self, Write};

use futures_lite::future::{poll_once, zip};
use rustix::net::sockopt::set_socket_linger;
use tevring::net::{TcpListener, UnixListener};
use tevring::task::spawn;
use tevring_testkit::Setup;

use crate::support::impatience::Impatience;
use crate::support::transport::{Transport, Unix, assert_echoes, echo};
use crate::support::{
    LOOPBACK, Outcome, abandon, assert_same_bytes, is_main, limit_descriptors, ms, numbered, pause,
    run,
};

tests! {
    tasks: [unix_connections_accepted_impatiently_are_each_served_once],
    on_every_setup: [
        streams_that_are_never_read_starve_no_other,
        tcp_connections_accepted_impatiently_are_each_served_once,
    ],
}

/// Makes `total` connections, each of which sends its number. Some bursts are longer than a
/// listener accepts ahead.
async fn check_each_is_served_once<T: Transport>(
    total: u32,
    connect: impl Fn() -> io::Result<T::Std>,
    accept: impl AsyncFn() -> io::Result<T>,
) -> Outcome {
    let (mut pace, mut impatience) = (Impatience::new(1), Impatience::new(2));
    let mut next = 0;
    while next < total {
        let longest = if pace.rng.u8(0..20) == 0 { 120 } else { 8 };
        let burst = next..total.min(next + pace.rng.u32(1..longest));
        next = burst.end;
        let connecting = async {
            pace.dawdle().await;
            for number in burst.clone() {
                connect().unwrap().write_all(&number.to_le_bytes()).unwrap();
                if pace.rng.u8(0..8) == 0 {
                    pace.dawdle().await;
                }
            }
        };
        let accepting = async {
            let mut streams = Vec::new();
            for _ in burst.clone() {
                streams.push(impatience.insist(&accept).await.unwrap());
            }
            streams
        };
        let servers = zip(accepting, connecting).await.0.into_iter();
        let servers: Vec<_> = servers.map(|it| spawn(async move { it.take().await })).collect();
        let mut served = Vec::new();
        for server in servers {
            served.push(u32::from_le_bytes(server.await??));
        }
        served.sort_unstable();
        assert_eq!(served, Vec::from_iter(burst));
    }
    abandon(accept()).await;
    impatience.assert_dropped(total as usize / 100);
    Ok(())
}

fn tcp_connections_accepted_impatiently_are_each_served_once(setup: &Setup) {
    run(&setup.context(), async {
        let listener = TcpListener::bind(LOOPBACK).await?;
        // Connections inherit this, and end with a reset that leaves no port in TIME_WAIT.
        listener.with_fd(|fd| set_socket_linger(fd, Some(ms(0))))??;
        let address = listener.local_addr()?;
        let connect = || std::net::TcpStream::connect(address);
        let total = if is_main(setup) { 10_000 } else { 150 };
        check_each_is_served_once(total, connect, async || Ok(listener.accept().await?.0)).await
    });
}

async fn unix_connections_accepted_impatiently_are_each_served_once() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path)?;
    let connect = || std::os::unix::net::UnixStream::connect(&path);
    check_each_is_served_once(150, connect, async || listener.incoming().next().await.unwrap())
        .await
}

/// The larger crowd is sent several times what the shared pool holds.
fn streams_that_are_never_read_starve_no_other(setup: &Setup) {
    let crowd = if is_main(setup) { 1100 } else { 60 };
    limit_descriptors(2 * crowd + 100);
    run(&setup.context(), async {
        let backlog = numbered(70_000);
        let mut neglected = Vec::new();
        for _ in 0..crowd {
            let (near, mut far) = Unix::with_std_peer();
            // One dropped read sets the stream receiving.
            assert!(poll_once(near.read(&mut [0])).await.is_none());
            far.write_all(&backlog)?;
            neglected.push((near, far));
        }
        pause(ms(5)).await;

        let (near, far) = Unix::connected();
        let (sent, mut got) = (numbered(300_000), vec![0; 300_000]);
        let (wrote, read) = zip(far.write_all(&sent), near.read_exact(&mut got)).await;
        wrote.and(read)?;
        assert_same_bytes(&got, &sent);
        drop(spawn(echo(far)));
        assert_echoes(&near).await;

        for (near, far) in neglected.into_iter().step_by(10) {
            drop(far);
            assert_same_bytes(&near.rest().await?, &backlog);
        }
        Ok(())
    });
}
