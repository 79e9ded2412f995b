//! What holds under a plain `block_on` holds beside tokio, and in its tasks.

use std::io::{Read as _, Write as _};
use std::process::Stdio;

use tevring::net::{TcpListener, TcpStream};
use tevring::process::Command;
use tevring::task::{self, JoinSet};
use tevring::time::{self, Duration};
use tevring::tokio::block_on_with;
use tevring::{ErrorKind, VirtualClock, fs, signal};
use tevring_testkit::{Setup, exit_child, fork};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::sync::oneshot;

use crate::support::transport::{Tcp, Transport};
use crate::support::{
    HOUR, LOOPBACK, abandon, assert_same_bytes, limit_descriptors, ms, numbered, open_descriptors,
    pause, private_loopback,
};
use crate::with_tokio::{both, use_both};

tests! {
    on_every_setup: [
        children_files_halves_and_sets_work_together,
        they_work_on_each_core_too,
        standard_input_works_in_tokios_tasks,
        a_call_of_ctrl_c_keeps_no_runtime_open,
        the_context_may_be_cleared,
        a_forked_child_is_told_and_leaves_the_parent_alone,
        blocking_work_sees_the_sockets_of_dropped_tasks_close,
        the_shortest_timeout_lets_ready_data_through,
        an_address_is_free_after_tokios_abort,
        our_blocking_work_can_reach_tokio,
        a_virtual_clock_does_not_skip_what_is_ready,
        a_listener_outlasts_a_lack_of_descriptors,
    ],
}

/// Sends a file through `cat` and a socket, and gives what arrives.
async fn relay(sent: Vec<u8>) -> std::io::Result<Vec<u8>> {
    let mut file = fs::File::from_std(tempfile::tempfile()?)?;
    AsyncWriteExt::write_all(&mut file, &sent).await?;
    file.rewind().await?;
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, mut output) = (cat.stdin.take().unwrap(), cat.stdout.take().unwrap());
    let (near, far) = Tcp::connected();
    let ((_reader, mut writer), mut copies) = (near.into_split(), JoinSet::new());
    copies.spawn(async move { tokio::io::copy(&mut file, &mut input).await });
    let copy = tokio::spawn(async move { tokio::io::copy(&mut output, &mut writer).await });
    let mut got = Vec::new();
    far.read_to_end(&mut got).await?;
    copies.join_next().await.unwrap()??;
    copy.await??;
    assert!(cat.wait().await?.success());
    Ok(got)
}

fn children_files_halves_and_sets_work_together(setup: &Setup) {
    both(&setup.context(), async {
        let (sent, interrupted) = (numbered(1 << 20), tokio::spawn(signal::ctrl_c()));
        assert_same_bytes(&relay(sent.clone()).await?, &sent);
        assert_same_bytes(&tokio::spawn(relay(sent.clone())).await??, &sent);
        assert_same_bytes(&task::spawn(relay(sent.clone())).await??, &sent);
        Command::new("sh").args(["-c", "kill -INT $PPID"]).status().await?;
        Ok(interrupted.await??)
    });
}

fn they_work_on_each_core_too(setup: &Setup) {
    let launcher = tevring::cores::Launcher::new().threads(2).context(setup.builder()).tokio(true);
    let cores = launcher.run(async |core| {
        let (sent, other) = (numbered(300_000), 1 - core.index());
        let (here, copy) = (tokio::spawn(relay(sent.clone())), sent.clone());
        assert_same_bytes(&core.run_on(other, || relay(copy)).await??, &sent);
        assert_same_bytes(&here.await??, &sent);
        std::io::Result::Ok(())
    });
    cores.unwrap();
}

fn standard_input_works_in_tokios_tasks(setup: &Setup) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    rustix::stdio::dup2_stdin(reader).unwrap();
    both(&setup.context(), async {
        let dropped = tokio::spawn(async { tevring::io::stdin().read_u8().await });
        pause(ms(2)).await;
        dropped.abort();
        let number = tokio::spawn(async { tevring::io::stdin().read_u16().await });
        for byte in [1, 2] {
            pause(ms(2)).await;
            writer.write_all(&[byte])?;
        }
        assert_eq!(number.await??, 0x102);
        Ok(())
    });
}

fn a_call_of_ctrl_c_keeps_no_runtime_open(setup: &Setup) {
    let counts = [(); 3].map(|()| {
        both(&setup.context(), async {
            abandon(signal::ctrl_c()).await;
            tokio::spawn(signal::ctrl_c());
            pause(ms(1)).await;
            Ok(())
        });
        open_descriptors("anon_inode")
    });
    assert_eq!(counts[1], counts[2]);
}

fn the_context_may_be_cleared(setup: &Setup) {
    let ctx = setup.context();
    both(&ctx, async {
        let (near, _far) = Tcp::connected();
        let reader = tokio::spawn(async move { near.read(&mut [0]).await });
        let (sleeper, ours) = (tokio::spawn(time::sleep(ms(20))), task::spawn(time::sleep(HOUR)));
        pause(ms(2)).await;
        ctx.clear();
        assert!(reader.await?.is_err() && ours.await.is_err());
        sleeper.await?;
        use_both().await?;
        assert_eq!(ctx.step().unwrap_err().kind(), ErrorKind::Nested);
        Ok(())
    });
}

fn a_forked_child_is_told_and_leaves_the_parent_alone(setup: &Setup) {
    let ended = block_on_with(&setup.context(), async {
        pause(ms(2)).await;
        match fork() {
            Some(child) => child.join(),
            None => time::sleep(HOUR).await,
        }
        use_both().await.unwrap();
    });
    if let Err(error) = ended {
        assert_eq!(error.kind(), ErrorKind::Closed);
        exit_child();
    }
}

fn blocking_work_sees_the_sockets_of_dropped_tasks_close(setup: &Setup) {
    both(&setup.context(), async {
        let [(first, a), (second, b), (third, c)] = [(); 3].map(|()| Tcp::with_std_peer());
        task::spawn(async move { first.read(&mut [0]).await });
        tokio::spawn(async move { second.read(&mut [0]).await });
        abandon(third.read(&mut [0])).await;
        let (begin, begun) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            begin.send(()).unwrap();
            [a, b, c].map(|mut peer| peer.read(&mut [0]))
        });
        Ok(begun.await?)
    });
}

fn the_shortest_timeout_lets_ready_data_through(setup: &Setup) {
    async fn read_in_no_time() -> std::io::Result<()> {
        let (near, mut far) = Tcp::with_std_peer();
        for round in 0..50 {
            far.write_all(b"x")?;
            time::timeout(Duration::ZERO, near.read(&mut [0])).await??;
            if round % 2 == 0 {
                assert!(time::timeout(Duration::ZERO, near.read(&mut [0])).await.is_err());
            }
        }
        Ok(())
    }
    both(&setup.context(), async {
        read_in_no_time().await?;
        tokio::spawn(read_in_no_time()).await??;
        Ok(task::spawn(read_in_no_time()).await??)
    });
}

fn an_address_is_free_after_tokios_abort(setup: &Setup) {
    both(&setup.context(), async {
        let listener = TcpListener::bind(private_loopback()).await?;
        let address = listener.local_addr()?;
        let server = tokio::spawn(async move { listener.accept().await });
        pause(ms(2)).await;
        server.abort();
        assert!(server.await.unwrap_err().is_cancelled());
        Ok(TcpListener::bind(address).await.map(drop)?)
    });
}

fn our_blocking_work_can_reach_tokio(setup: &Setup) {
    both(&setup.context(), async {
        let work = || tokio::runtime::Handle::current().block_on(tokio::spawn(time::sleep(ms(1))));
        Ok(task::spawn_blocking(work).await??)
    });
}

fn a_virtual_clock_does_not_skip_what_is_ready(setup: &Setup) {
    let ctx = setup.builder().clock(VirtualClock::new()).build().unwrap();
    both(&ctx, async {
        let (mut ours, theirs) = Tcp::with_std_peer();
        theirs.set_nonblocking(true)?;
        let (mut theirs, start) = (tokio::net::TcpStream::from_std(theirs)?, time::now());
        tokio::spawn(async move {
            while let Ok(byte) = theirs.read_u8().await {
                theirs.write_u8(byte).await.unwrap();
            }
        });
        for byte in 0..100 {
            ours.write_u8(byte).await?;
            assert_eq!(time::timeout(HOUR, ours.read_u8()).await??, byte);
        }
        let (mut near, mut far) = tokio::net::UnixStream::pair()?;
        tokio::spawn(async move {
            let (mut reader, mut writer) = far.split();
            tokio::io::copy(&mut reader, &mut writer).await
        });
        let exchange = async {
            for byte in 0..5 {
                near.write_u8(byte).await?;
                assert_eq!(near.read_u8().await?, byte);
            }
            std::io::Result::Ok(())
        };
        time::timeout(HOUR, exchange).await??;
        assert_eq!(time::now(), start);
        Ok(())
    });
}

fn a_listener_outlasts_a_lack_of_descriptors(setup: &Setup) {
    limit_descriptors(64);
    both(&setup.context(), async {
        let mut listener = TcpListener::bind(LOOPBACK).await?;
        let _client = std::net::TcpStream::connect(listener.local_addr()?)?;
        let hoard = Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/").ok()));
        let accept =
            tokio::spawn(async move { axum::serve::Listener::accept(&mut listener).await });
        time::sleep(ms(20)).await;
        assert!(Command::new("true").output().await.is_err());
        assert_eq!(task::spawn_blocking(|| 1).await?, 1);
        drop(hoard);
        let _: TcpStream = accept.await?.0;
        Ok(use_both().await?)
    });
}
