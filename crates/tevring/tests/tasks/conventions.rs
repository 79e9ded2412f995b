//! The `futures-io` traits at their edges, where tokio's results are the right ones.

use std::io::{ErrorKind, IoSlice, IoSliceMut, Read, Seek, Write};

use futures_lite::future::poll_once;
use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tevring::fs::File;

use crate::support::Outcome;
use crate::support::transport::{Tcp, Transport, reset};

tests! {
    on_both_transports: [
        closing_twice_succeeds,
        closing_succeeds_after_a_failed_write,
        empty_buffers_neither_wait_nor_consume,
    ],
    tasks: [closing_succeeds_after_a_reset, an_empty_read_leaves_a_file_where_it_was],
}

async fn closing_twice_succeeds<T: Transport + AsyncWrite + Unpin>() -> Outcome {
    let (mut near, mut far) = T::with_std_peer();
    near.close().await?;
    near.close().await?;
    assert_eq!(far.read(&mut [0])?, 0);
    far.write_all(b"x")?;
    drop(far);
    assert_eq!(near.rest().await?, b"x", "only the writing side is closed");
    near.close().await?;
    let late = AsyncWriteExt::write(&mut near, b"x").await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::BrokenPipe);
    Ok(())
}

async fn closing_succeeds_after_a_failed_write<T: Transport + AsyncWrite + Unpin>() -> Outcome {
    let (mut near, _) = T::with_std_peer();
    while AsyncWriteExt::write(&mut near, b"x").await.is_ok() {}
    AsyncWriteExt::flush(&mut near).await?;
    Ok(near.close().await?)
}

async fn closing_succeeds_after_a_reset() -> Outcome {
    let (mut near, far) = Tcp::with_std_peer();
    reset(far);
    near.close().await?;
    (&near).close().await?;
    assert_eq!(near.rest().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    Ok(())
}

async fn empty_buffers_neither_wait_nor_consume<T>() -> Outcome
where
    T: Transport + AsyncRead + AsyncWrite + Unpin,
{
    let (mut near, mut far) = T::connected();
    let empty = poll_once(AsyncReadExt::read(&mut near, &mut [])).await;
    assert_eq!(empty.ok_or("it should not wait")??, 0);
    assert_eq!(AsyncWriteExt::write(&mut far, &[]).await?, 0);
    assert_eq!(far.write_vectored(&[IoSlice::new(&[]), IoSlice::new(b"x")]).await?, 1);
    assert_eq!(AsyncReadExt::read(&mut near, &mut []).await?, 0);
    let mut byte = [0];
    let mut pieces = [IoSliceMut::new(&mut []), IoSliceMut::new(&mut byte)];
    assert_eq!((near.read_vectored(&mut pieces).await?, &byte), (1, b"x"));
    Ok(())
}

async fn an_empty_read_leaves_a_file_where_it_was() -> Outcome {
    let mut std = tempfile::tempfile()?;
    std.write_all(b"ab")?;
    std.rewind()?;
    let (mut file, mut byte) = (File::from_std(std)?, [0]);
    for expected in [b"a", b"b"] {
        assert_eq!(AsyncReadExt::read(&mut file, &mut []).await?, 0);
        assert_eq!((AsyncReadExt::read(&mut file, &mut byte).await?, &byte), (1, expected));
    }
    Ok(())
}
