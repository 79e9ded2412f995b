//! The halves of a stream.

use std::io::{Read as _, Write as _};
use std::thread;

use tevring::net::{TcpListener, TcpSocket, UdpSocket, lookup_host, tcp, unix};
use tevring::task::spawn;
use tevring_testkit::{Setup, in_child};

use crate::support::transport::{Tcp, Transport, Unix};
use crate::support::{Outcome, abandon, assert_same_bytes, numbered, private_loopback};

tests! {
    tasks: [
        dropping_the_write_half_ends_only_that_direction,
        the_shutdown_follows_a_piece_that_is_under_way,
        a_write_half_that_is_dropped_elsewhere_still_shuts_down,
        forgetting_and_reuniting_shut_nothing_down,
        the_halves_have_the_traits_of_futures,
        the_halves_have_the_traits_of_tokio,
    ],
    on_every_setup: [a_child_that_drops_a_write_half_leaves_the_connection_alone],
}

/// Never called: it only has to compile.
#[expect(dead_code)]
fn everything_is_send(mut tcp: Tcp, mut unix: Unix, udp: UdpSocket, listener: TcpListener) {
    fn is_send(_: impl Send) {}
    fn is_sync<T: Send + Sync>() {}
    macro_rules! halves_are_send {
        ($($halves:expr),*) => {$(
            let (mut reader, writer) = $halves;
            is_send((reader.readable(), writer.writable(), &reader, &writer));
            is_send(reader.peek(&mut []));
            is_send((reader, writer));
        )*};
    }
    is_send((tcp.peek(&mut []), tcp.readable(), tcp.writable()));
    is_send((unix.peek(&mut []), unix.readable(), unix.writable()));
    halves_are_send!(tcp.split(), unix.split(), tcp.into_split(), unix.into_split());
    is_send((udp.peek(&mut []), udp.peek_from(&mut []), udp.peek_sender(), udp.readable()));
    is_send((udp.writable(), udp.send_to_host(&[], "localhost:1"), listener.accept()));
    is_send(async { (lookup_host("localhost:1").await, tevring::task::yield_now().await) });
    is_send(TcpSocket::new_v4().unwrap().connect(private_loopback()));
    is_sync::<(TcpSocket, tcp::ReuniteError, unix::ReuniteError, unix::UCred)>();
}

/// Runs `$test` once for each kind of stream, under the name `$stream`.
macro_rules! on_both {
    ($stream:ident, $test:block) => {{
        {
            type $stream = Tcp;
            $test
        }
        type Other = Unix;
        {
            type $stream = Other;
            $test
        }
        Ok(())
    }};
}

async fn dropping_the_write_half_ends_only_that_direction() -> Outcome {
    on_both!(Stream, {
        let (near, far) = Stream::connected();
        let (reader, writer) = near.into_split();
        spawn(async move { writer.as_ref().write_all(b"question").await });
        assert_eq!(far.rest().await?, b"question");
        far.write_all(b"answer").await?;
        assert_eq!(&reader.as_ref().take().await?, b"answer");
    })
}

async fn the_shutdown_follows_a_piece_that_is_under_way() -> Outcome {
    on_both!(Stream, {
        let ((near, far), bytes) = (Stream::connected(), numbered(16 << 20));
        let (_reader, writer) = near.into_split();
        abandon(writer.as_ref().write_all_owned(bytes.clone())).await;
        drop(writer);
        assert_same_bytes(&far.rest().await?, &bytes);
    })
}

async fn a_write_half_that_is_dropped_elsewhere_still_shuts_down() -> Outcome {
    on_both!(Stream, {
        let (near, far) = Stream::connected();
        let (_reader, writer) = thread::spawn(|| near.into_split()).join().unwrap();
        writer.try_write(b"x")?;
        thread::spawn(|| drop(writer)).join().unwrap();
        assert_eq!(far.rest().await?, b"x");
    })
}

async fn forgetting_and_reuniting_shut_nothing_down() -> Outcome {
    on_both!(Stream, {
        let (near, far) = Stream::connected();
        let ((mut reader, writer), (far_reader, far_writer)) =
            (near.into_split(), far.into_split());
        far_writer.try_write(b"ahead")?;
        assert_eq!(reader.peek(&mut [0; 8]).await?, 5);
        let refused = reader.reunite(far_writer).unwrap_err();
        let (mut near, far) = (writer.reunite(refused.0)?, far_reader.reunite(refused.1)?);
        assert_eq!(&near.take().await?, b"ahead");

        near.split().1.try_write(b"x")?;
        let (reader, writer) = near.into_split();
        writer.forget();
        assert_eq!(&far.take().await?, b"x");
        abandon(far.read(&mut [0])).await;
        far.write_all(b"y").await?;
        assert_eq!(&reader.as_ref().take().await?, b"y");
        drop(reader);
        assert_eq!(far.rest().await?, b"");
    })
}

/// Echoes through borrowed halves to owned ones, by the traits that are in scope.
#[cfg(any(feature = "futures-io", feature = "tokio"))]
macro_rules! echo_by_traits {
    ($copy:path, $close:ident) => {
        on_both!(Stream, {
            let ((near, mut far), bytes) = (Stream::connected(), numbered(1 << 20));
            let server = spawn(async move {
                let (mut reader, mut writer) = far.split();
                $copy(&mut reader, &mut writer).await
            });
            let ((mut reader, mut writer), sent) = (near.into_split(), bytes.clone());
            let client = spawn(async move {
                let count = writer.write_vectored(&[std::io::IoSlice::new(&sent[..9])]).await?;
                writer.write_all(&sent[count..]).await?;
                writer.flush().await?;
                // The half lives on, so the end comes from this call.
                writer.$close().await.map(|()| writer)
            });
            let mut echoed = Vec::new();
            reader.read_to_end(&mut echoed).await?;
            assert_same_bytes(&echoed, &bytes);
            assert_eq!(server.await??, 1 << 20);
            reader.reunite(client.await??)?;
        })
    };
}

async fn the_halves_have_the_traits_of_futures() -> Outcome {
    #[cfg(not(feature = "futures-io"))]
    tevring_testkit::skip("the futures-io feature is off");
    #[cfg(feature = "futures-io")]
    {
        use futures_lite::{AsyncReadExt, AsyncWriteExt};
        echo_by_traits!(futures_lite::io::copy, close)
    }
}

async fn the_halves_have_the_traits_of_tokio() -> Outcome {
    #[cfg(not(feature = "tokio"))]
    tevring_testkit::skip("the tokio feature is off");
    #[cfg(feature = "tokio")]
    {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        echo_by_traits!(tokio::io::copy, shutdown)
    }
}

fn a_child_that_drops_a_write_half_leaves_the_connection_alone(setup: &Setup) {
    let (ctx, (near, mut far)) = (setup.context(), Tcp::std_pair());
    let (reader, writer) = ctx.block_on(async { Tcp::adopt(near).into_split() }).unwrap();
    let mut writer = Some(writer);
    in_child(|| drop(writer.take()));
    writer.as_ref().unwrap().try_write(b"x").unwrap();
    // No task is running, and the shutdown needs none.
    drop(writer);
    let mut got = Vec::new();
    far.read_to_end(&mut got).unwrap();
    assert_eq!(got, b"x");
    far.write_all(b"y").unwrap();
    assert_eq!(&ctx.block_on(reader.as_ref().take()).unwrap().unwrap(), b"y");
}
