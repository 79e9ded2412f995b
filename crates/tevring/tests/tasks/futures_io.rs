//! The `futures-io` feature, as another crate's combinators use it.

use std::io::{IoSlice, Seek, Write};

use futures_lite::future::zip;
use futures_lite::io::{BufReader, copy};
use futures_lite::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, StreamExt,
};
use tevring::Signal;
use tevring::fs::File;
use tevring::net::{TcpListener, TcpStream};
use tevring::signal::Signals;
use tevring::task::spawn;
use tevring::time::{interval, now};

use crate::support::transport::Transport;
use crate::support::{
    LOOPBACK, Outcome, abandon, assert_same_bytes, ms, numbered, pause, raise_usr1,
};

tests! {
    on_both_transports: [
        a_stream_is_copied_through_references,
        the_traits_and_the_methods_share_one_stream,
        a_dropped_flush_does_not_let_a_close_overtake_a_write,
    ],
    tasks: [a_file_is_read_in_pieces_of_any_size, connections_signals_and_ticks_are_streams],
}

async fn a_stream_is_copied_through_references<T: Transport>() -> Outcome
where
    for<'a> &'a T: AsyncRead + AsyncWrite,
{
    let (near, far) = T::connected();
    let (sent, mut got) = (numbered(300_000), Vec::new());
    let mirror = spawn(async move { copy(&far, &far).await });
    let send = async {
        copy(&sent[..], &near).await?;
        (&near).close().await
    };
    let (sending, receiving) = zip(send, AsyncReadExt::read_to_end(&mut &near, &mut got)).await;
    sending.and(receiving)?;
    assert_same_bytes(&got, &sent);
    assert_eq!(mirror.await??, 300_000);
    Ok(())
}

async fn the_traits_and_the_methods_share_one_stream<T>() -> Outcome
where
    T: Transport + AsyncRead + AsyncWrite + Unpin,
{
    let (mut near, mut far) = T::connected();
    abandon(AsyncReadExt::read(&mut near, &mut [0; 64])).await;
    AsyncWriteExt::write_all(&mut far, b"head one\n").await?;
    Transport::write_all(&far, b"two\n").await?;
    let slices = [IoSlice::new(b"th"), IoSlice::new(b"ree")];
    assert_eq!(AsyncWriteExt::write_vectored(&mut far, &slices).await?, 5);
    far.close().await?;
    assert_eq!(&Transport::take(&near).await?, b"head ");
    let lines: Vec<_> = BufReader::new(near).lines().try_collect().await?;
    assert_eq!(lines, ["one", "two", "three"]);
    Ok(())
}

async fn a_file_is_read_in_pieces_of_any_size() -> Outcome {
    let (mut std, bytes) = (tempfile::tempfile()?, numbered(200_000));
    std.write_all(&bytes)?;
    std.rewind()?;
    let (mut file, mut got) = (File::from_std(std)?, vec![0; 5000]);
    // A read that is dropped, then one with less room, then the file's own.
    let early = futures_lite::future::poll_once(AsyncReadExt::read(&mut file, &mut got)).await;
    got.truncate(early.transpose()?.unwrap_or(0));
    let mut piece = [0; 7];
    AsyncReadExt::read_exact(&mut file, &mut piece).await?;
    got.extend(piece);
    let count = File::read(&mut file, &mut piece).await?;
    got.extend(&piece[..count]);
    AsyncReadExt::read_to_end(&mut file, &mut got).await?;
    assert_same_bytes(&got, &bytes);
    Ok(())
}

async fn connections_signals_and_ticks_are_streams() -> Outcome {
    let listener = TcpListener::bind(LOOPBACK).await?;
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(TcpStream::connect(listener.local_addr()?).await?.local_addr()?);
    }
    let peers = listener.incoming().take(3).map(|stream| stream?.peer_addr());
    assert_eq!(peers.try_collect::<_, _, Vec<_>>().await?, clients);

    let mut signals = Signals::new(Signal::USR1)?;
    raise_usr1();
    assert_eq!(signals.next().await, Some(1));

    let start = now();
    let ticks: Vec<_> = interval(ms(1)).take(3).collect().await;
    assert!(ticks[0] >= start + ms(1) && ticks[0] < ticks[1] && ticks[1] < ticks[2]);
    Ok(())
}

async fn a_dropped_flush_does_not_let_a_close_overtake_a_write<T: Transport>() -> Outcome
where
    for<'a> &'a T: AsyncWrite,
{
    let ((near, far), sent) = (T::connected(), numbered(12 << 20));
    let mut first = Box::pin(near.write_all_owned(sent.clone()));
    abandon(&mut first).await;
    abandon(AsyncWriteExt::flush(&mut &near)).await;
    let (written, read) = zip(first, far.read_exact(&mut vec![0; sent.len()])).await;
    written.and(read)?;
    pause(ms(1)).await;

    let mut second = Box::pin(near.write_all_owned(sent.clone()));
    abandon(&mut second).await;
    let ((closed, written), got) = zip(zip((&near).close(), second), far.rest()).await;
    assert_same_bytes(&closed.and(written).and(got)?, &sent);
    Ok(())
}
