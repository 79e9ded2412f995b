//! Sockets, files, timers and their futures are `Send`. On the wrong thread they give a clear
//! error, and lose nothing.

use std::fmt::Debug;
use std::io::{self, IoSlice, Read as _, SeekFrom, Write as _};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::thread;

use futures_lite::future::{self, poll_once};
use tevring::fs::{self, File};
use tevring::net::{
    Batch, TcpListener, TcpStream, UdpSocket, UnixDatagram, UnixListener, UnixStream,
};
use tevring::signal::{Signal, Signals};
use tevring::task::{spawn, spawn_blocking, yield_now};
use tevring::{ErrorKind, time};
use tevring_testkit::Setup;

use crate::support::transport::{Tcp, Transport, Unix};
use crate::support::{
    HOUR, LOOPBACK, Outcome, assert_same_bytes, ms, numbered, pause, private_loopback, run, settle,
};

tests! {
    on_both_transports: [a_stream_that_is_dropped_elsewhere_closes],
    tasks: [
        every_call_on_another_thread_says_so,
        a_future_that_has_moved_says_so,
        a_listener_that_is_dropped_elsewhere_frees_its_port,
        a_read_exact_that_is_dropped_elsewhere_loses_nothing,
        a_write_all_that_is_dropped_elsewhere_tears_no_piece,
        a_queued_copy_that_is_dropped_elsewhere_loses_nothing,
        a_file_read_that_is_dropped_elsewhere_takes_nothing,
    ],
    on_every_setup: [
        a_sleep_goes_on_in_the_context_it_has_moved_to,
        a_sleep_that_is_dropped_elsewhere_lets_the_loop_end,
        a_stream_closes_after_its_thread_has_exited,
        a_stream_closes_with_its_idle_context,
    ],
}

/// Never called: it only has to compile.
#[expect(dead_code)]
fn everything_is_send(
    (tcp, unix): (TcpStream, UnixStream),
    (tcp_listener, unix_listener): (TcpListener, UnixListener),
    (udp, datagram, mut batch): (UdpSocket, UnixDatagram, Batch),
    (mut file, signals, mut child): (File, Signals, std::process::Child),
) {
    fn is_send(_: impl Send) {}
    macro_rules! all_are_send {
        ($($value:expr),* $(,)?) => { $(is_send($value);)* };
    }
    macro_rules! streams_are_send {
        ($($stream:ident),*) => {$(all_are_send![
            &$stream, $stream.read(&mut []), $stream.read_exact(&mut []), $stream.read_buffer(),
            $stream.read_to_end(&mut Vec::new()), $stream.write(&[]), $stream.write_all(&[]),
            $stream.write_vectored(&[IoSlice::new(&[])]), $stream.write_all_owned(Vec::new()),
            $stream.send_file(&file, 0..1), $stream.flush(), $stream.shutdown(Shutdown::Both),
            $stream.into_std(),
        ];)*};
    }
    all_are_send![tevring::io::copy(&tcp, &unix), tevring::io::copy_bidirectional(&tcp, &unix)];
    streams_are_send!(tcp, unix);
    let (path, peer) = ("", private_loopback());
    all_are_send! {
        TcpStream::connect("host:1"), TcpStream::connect(&[peer][..]), UnixStream::connect(path),
        TcpListener::bind(peer), tcp_listener.accept(), tcp_listener.incoming().next(),
        tcp_listener.into_std(), unix_listener.accept(), unix_listener.into_std(),
        UdpSocket::bind(peer), udp.connect(peer), udp.send(&[]), udp.send_to(&[], peer),
        udp.recv(&mut []), udp.recv_from(&mut []), udp.recv_batch(&mut batch),
        udp.send_batch(&mut batch), datagram.send_to(&[], path), datagram.recv_from(&mut []),
        File::open(path), File::create(path), File::options().open(path), file.read(&mut []),
        file.read_to_end(&mut Vec::new()), file.read_at(&mut [], 0), file.write(&[]),
        file.write_all(&[]), file.write_all_at(&[], 0), file.seek(SeekFrom::End(0)),
        file.metadata(), file.set_len(0), file.sync_all(), file.sync_data(), file.get_xattr(""),
        file.set_xattr("", &[]), file.list_xattr(), file.remove_xattr(""),
        async move { file.close().await }, async { File::open(path).await?.into_std().await },
        fs::read(path), fs::read_to_string(path), fs::write(path, ""), fs::metadata(path),
        fs::symlink_metadata(path), fs::exists(path), fs::rename(path, path),
        fs::remove_file(path), fs::remove_dir(path), fs::create_dir(path), fs::get_xattr(path, ""),
        fs::set_xattr(path, "", &[]), fs::list_xattr(path), fs::remove_xattr(path, ""),
        &time::sleep(HOUR), time::timeout(HOUR, yield_now()), time::interval(HOUR).tick(),
        signals.recv(), tevring::process::wait(&mut child), tevring::io::readable(io::stdin()),
        spawn(async {}), spawn_blocking(|| {}),
    }
}

fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn assert_wrong_thread<T: Debug>(result: io::Result<T>) {
    let error = result.unwrap_err().downcast::<tevring::Error>().unwrap();
    assert_eq!(error.kind(), ErrorKind::WrongThread);
    assert!(error.to_string().contains("another thread"), "{error}");
}

/// Lets `future` get as far as it can.
async fn started<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    for _ in 0..3 {
        assert!(poll_once(&mut future).await.is_none(), "the call should have to wait");
        pause(ms(2)).await;
    }
    future
}

async fn drop_elsewhere(future: impl Future + Send) {
    let future = started(future).await;
    elsewhere(|| drop(future));
}

async fn every_call_on_another_thread_says_so() -> Outcome {
    let (near, far) = Tcp::connected();
    let (listener, udp) = (TcpListener::bind(LOOPBACK).await?, UdpSocket::bind(LOOPBACK).await?);
    let (mut file, signals) = (File::open("/proc/self/exe").await?, Signals::new(Signal::USR1)?);
    far.write_all(b"kept").await?;
    for has_context in [false, true] {
        let calls = async {
            assert_wrong_thread(near.read(&mut [0; 4]).await);
            assert_wrong_thread(near.read_exact(&mut [0; 4]).await);
            assert_wrong_thread(near.write(b"x").await);
            assert_wrong_thread(near.write_all(b"x").await);
            assert_wrong_thread(near.write_all_owned("x").await);
            assert_wrong_thread(near.send_file(&file, 0..1 << 20).await);
            assert_wrong_thread(near.shutdown(Shutdown::Both).await);
            assert_wrong_thread(near.set_nodelay(true));
            assert_wrong_thread(tevring::io::copy(&near, &far).await);
            assert_wrong_thread(listener.accept().await);
            assert_wrong_thread(udp.recv(&mut [0]).await);
            assert_wrong_thread(udp.send(b"x").await);
            assert_wrong_thread(file.read(&mut [0]).await);
            assert_wrong_thread(file.read_to_end(&mut Vec::new()).await);
            assert_wrong_thread(file.seek(SeekFrom::Start(1)).await);
            assert_wrong_thread(file.metadata().await);
            assert!(format!("{near:?}{listener:?}{udp:?}{file:?}{signals:?}").contains("File"));
        };
        elsewhere(|| match has_context {
            true => tevring::block_on(calls).unwrap(),
            false => future::block_on(calls),
        });
    }
    assert_eq!(&near.take().await?, b"kept");
    assert_eq!(file.seek(SeekFrom::Current(0)).await?, 0);
    Ok(())
}

async fn a_future_that_has_moved_says_so() -> Outcome {
    let ((near, far), udp) = (Tcp::connected(), UdpSocket::bind(LOOPBACK).await?);
    let (mut byte, mut datagram, lots) = ([0], [0], vec![0; 32 << 20]);
    let read = started(near.read(&mut byte)).await;
    let (write, receive) =
        (started(near.write_all(&lots)).await, started(udp.recv(&mut datagram)).await);
    elsewhere(|| {
        assert_wrong_thread(future::block_on(read));
        assert_wrong_thread(future::block_on(write));
        assert_wrong_thread(future::block_on(receive));
    });
    far.write_all(b"x").await?;
    udp.send_to(b"y", udp.local_addr()?).await?;
    assert_eq!((near.take().await?, udp.recv(&mut datagram).await?), (*b"x", 1));
    Ok(())
}

async fn a_stream_that_is_dropped_elsewhere_closes<T: Transport + Send>() -> Outcome {
    let (near, far) = T::connected();
    far.write_all(b"x").await?;
    assert_eq!(&near.take().await?, b"x");
    // The loop is asleep by then.
    let dropper = thread::spawn(move || {
        thread::sleep(ms(20));
        drop(near);
    });
    assert_eq!(far.rest().await?, b"");
    dropper.join().unwrap();
    Ok(())
}

async fn a_listener_that_is_dropped_elsewhere_frees_its_port() -> Outcome {
    let listener = TcpListener::bind(private_loopback()).await?;
    let address = listener.local_addr()?;
    drop_elsewhere(async move { listener.accept().await }).await;
    pause(ms(1)).await;
    TcpListener::bind(address).await?;
    Ok(())
}

async fn a_read_exact_that_is_dropped_elsewhere_loses_nothing() -> Outcome {
    let (near, far) = Tcp::connected();
    far.write_all(b"half").await?;
    drop_elsewhere(near.read_exact(&mut [0; 8])).await;
    far.write_all(b"rest").await?;
    assert_eq!(&near.take().await?, b"halfrest");
    Ok(())
}

async fn a_write_all_that_is_dropped_elsewhere_tears_no_piece() -> Outcome {
    let ((near, far), bytes) = (Unix::connected(), numbered(8 << 20));
    drop_elsewhere(near.write_all(&bytes)).await;
    let (closed, got) = future::zip(near.shutdown(Shutdown::Write), far.rest()).await;
    let got = closed.and(got)?;
    assert!(!got.is_empty() && got.len() % (256 << 10) == 0, "{} bytes came", got.len());
    assert_same_bytes(&got, &bytes[..got.len()]);
    Ok(())
}

async fn a_queued_copy_that_is_dropped_elsewhere_loses_nothing() -> Outcome {
    for source_hears_first in [false, true] {
        let ((client, from), (to, server)) = (Unix::connected(), Unix::connected());
        let (to, lots) = (Arc::new(to), numbered(4 << 20));
        let (writer, buffer) = (to.clone(), lots.clone());
        let earlier = spawn(async move { writer.write_all_owned(buffer).await });
        pause(ms(2)).await;
        client.write_all(b"queued").await?;
        drop_elsewhere(tevring::io::copy(&from, &*to)).await;
        let first = if source_hears_first { &from } else { &*to };
        first.local_addr()?;
        drop((client, to));
        assert_same_bytes(&server.rest().await?, &lots);
        assert_eq!(from.rest().await?, b"queued");
        earlier.await??;
    }
    Ok(())
}

async fn a_file_read_that_is_dropped_elsewhere_takes_nothing() -> Outcome {
    let (reader, mut writer) = io::pipe()?;
    let mut file = File::from_std(std::os::fd::OwnedFd::from(reader).into())?;
    drop_elsewhere(file.read(&mut [0; 4])).await;
    writer.write_all(b"kept")?;
    pause(ms(2)).await;
    let mut word = [0; 4];
    assert_eq!((file.read(&mut word).await?, &word), (4, b"kept"));
    Ok(())
}

fn a_sleep_goes_on_in_the_context_it_has_moved_to(setup: &Setup) {
    let (ctx, start) = (setup.context(), std::time::Instant::now());
    let mut sleep = Box::pin(time::sleep_until(start + ms(30)));
    assert!(ctx.block_on(poll_once(&mut sleep)).unwrap().is_none());
    elsewhere(|| setup.context().block_on(sleep).unwrap());
    assert!(start.elapsed() >= ms(30));
}

fn a_sleep_that_is_dropped_elsewhere_lets_the_loop_end(setup: &Setup) {
    let ctx = setup.context();
    let sleep = ctx.block_on(started(time::sleep(HOUR))).unwrap();
    let dropper = thread::spawn(move || {
        thread::sleep(ms(20));
        drop(sleep);
    });
    ctx.run().unwrap();
    dropper.join().unwrap();
}

/// A stream that has been read from, and its peer.
async fn used_stream() -> (Tcp, std::net::TcpStream) {
    let (near, mut far) = Tcp::with_std_peer();
    far.write_all(b"x").unwrap();
    assert_eq!(&near.take().await.unwrap(), b"x");
    (near, far)
}

fn a_stream_closes_after_its_thread_has_exited(setup: &Setup) {
    let (near, mut far) = elsewhere(|| setup.context().block_on(used_stream()).unwrap());
    run(&setup.context(), async {
        assert_wrong_thread(near.read(&mut [0]).await);
        Ok(())
    });
    drop(near);
    assert_eq!(far.read(&mut [0]).unwrap(), 0);
}

fn a_stream_closes_with_its_idle_context(setup: &Setup) {
    let ways: [fn(tevring::Context); 2] = [drop, |ctx| settle(Box::leak(ctx.into()))];
    for way in ways {
        let ctx = setup.context();
        let (near, mut far) = ctx.block_on(used_stream()).unwrap();
        elsewhere(|| drop(near));
        way(ctx);
        assert_eq!(far.read(&mut [0]).unwrap(), 0);
    }
}
