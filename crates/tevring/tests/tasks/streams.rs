//! TCP and Unix streams behave as std's do, and convert to and from them.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::rc::Rc;

use futures_lite::future::zip;
use rustix::net::sockopt::set_socket_linger;
use tevring::task::{spawn, spawn_blocking};

use crate::support::transport::{Tcp, Transport, Unix, assert_echoes, echo};
use crate::support::{Outcome, abandon, assert_same_bytes, ms, numbered, pause};

tests! {
    on_both_transports: [
        reads_are_short_and_the_end_repeats,
        read_exact_fails_at_an_early_end,
        shutdown_closes_one_direction,
        shutting_down_reads_ends_a_waiting_read,
        two_tasks_share_a_stream_for_a_long_transfer,
        two_waiting_readers_are_both_served,
        two_waiting_writers_are_both_served,
        what_was_written_arrives_after_a_drop,
        writing_to_a_closed_peer_fails,
        into_std_hands_over_what_was_read_ahead,
    ],
    tasks: [a_reset_is_reported, a_unix_pair_is_connected],
}

async fn reads_are_short_and_the_end_repeats<T: Transport>() -> Outcome {
    let (near, mut far) = T::with_std_peer();
    let mut buffer = [0; 8];
    assert_eq!((near.read(&mut []).await?, near.write(&[]).await?), (0, 0));
    far.write_all(b"hello")?;
    assert_eq!(near.read(&mut buffer[..2]).await?, 2);
    assert_eq!(near.read(&mut buffer[2..]).await?, 3);
    assert_eq!(&buffer[..5], b"hello");
    far.write_all(b" world")?;
    drop(far);
    let mut text = b"hello".to_vec();
    assert_eq!(near.read_to_end(&mut text).await?, 6);
    assert_eq!(text, b"hello world");
    assert_eq!((near.read(&mut buffer).await?, near.read(&mut buffer).await?), (0, 0));
    Ok(())
}

async fn read_exact_fails_at_an_early_end<T: Transport>() -> Outcome {
    let (near, mut far) = T::with_std_peer();
    far.write_all(b"abc")?;
    drop(far);
    assert_eq!(near.take::<4>().await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
    Ok(())
}

async fn shutdown_closes_one_direction<T: Transport>() -> Outcome {
    let (near, far) = T::connected();
    near.write_all(b"question").await?;
    near.shutdown(Shutdown::Write).await?;
    assert_eq!(far.rest().await?, b"question");
    assert_eq!(near.write_all(b"more").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    far.write_all(b"answer").await?;
    drop(far);
    assert_eq!(near.rest().await?, b"answer");
    Ok(())
}

async fn shutting_down_reads_ends_a_waiting_read<T: Transport>() -> Outcome {
    let (near, _far) = T::connected();
    abandon(near.rest()).await;
    let (rest, shut) = zip(near.rest(), near.shutdown(Shutdown::Read)).await;
    assert_eq!(rest?, b"");
    Ok(shut?)
}

async fn two_tasks_share_a_stream_for_a_long_transfer<T: Transport>() -> Outcome {
    let (near, far) = T::connected();
    let (near, sent) = (Rc::new(near), Rc::new(numbered(1 << 20)));
    let mirror = spawn(async move {
        let mut buffer = vec![0; 50_000];
        while let count @ 1.. = far.read(&mut buffer).await? {
            far.write_all(&buffer[..count]).await?;
        }
        far.flush().await
    });
    let (writer, bytes) = (near.clone(), sent.clone());
    let sender = spawn(async move {
        writer.write_all(&bytes).await?;
        writer.shutdown(Shutdown::Write).await
    });
    assert_same_bytes(&near.rest().await?, &sent);
    Ok(sender.await?.and(mirror.await?)?)
}

async fn two_waiting_readers_are_both_served<T: Transport>() -> Outcome {
    let (near, far) = T::connected();
    let near = Rc::new(near);
    let [mut first, second] =
        [near.clone(), near].map(|near| spawn(async move { near.take::<1>().await.unwrap()[0] }));
    abandon(&mut first).await;
    far.write_all(&[1, 2]).await?;
    assert_eq!(first.await? + second.await?, 3);
    Ok(())
}

async fn two_waiting_writers_are_both_served<T: Transport>() -> Outcome {
    const LENGTH: usize = 400_000;
    let (near, far) = T::connected();
    let near = Rc::new(near);
    let writers = [(1, near.clone()), (0, near)]
        .map(|(byte, near)| spawn(async move { near.write_all(&vec![byte; LENGTH]).await }));
    let bytes = far.rest().await?;
    assert_eq!(bytes.len(), 2 * LENGTH);
    assert_eq!(bytes.iter().filter(|&&byte| byte == 1).count(), LENGTH);
    for writer in writers {
        writer.await??;
    }
    Ok(())
}

async fn what_was_written_arrives_after_a_drop<T: Transport>() -> Outcome {
    let (near, mut far) = T::with_std_peer();
    let reader = spawn_blocking(move || {
        let mut bytes = Vec::new();
        far.read_to_end(&mut bytes).map(|_| bytes)
    });
    let sent = numbered(500_000);
    abandon(near.rest()).await;
    near.write_all(&sent).await?;
    drop(near);
    assert_same_bytes(&reader.await??, &sent);
    Ok(())
}

async fn writing_to_a_closed_peer_fails<T: Transport>() -> Outcome {
    let (near, _) = T::with_std_peer();
    let error = loop {
        if let Err(error) = near.write(b"x").await {
            break error;
        }
    };
    assert!(matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset), "{error}");
    Ok(())
}

async fn into_std_hands_over_what_was_read_ahead<T: Transport>() -> Outcome {
    let (near, mut far) = T::with_std_peer();
    far.write_all(b"one two")?;
    assert_eq!(&near.take().await?, b"one ");
    far.write_all(b" three")?;
    let (mut near, ahead) = near.release().await?;
    let flags = rustix::fs::fcntl_getfl(&near)?;
    assert!(!flags.contains(rustix::fs::OFlags::NONBLOCK), "a blocking stream should stay so");
    far.write_all(b" four")?;
    let mut rest = [0; 14];
    ahead.chain(&mut near).read_exact(&mut rest)?;
    assert_eq!(&rest, b"two three four");

    drop(spawn(echo(T::adopt(far))));
    assert_echoes(&T::adopt(near)).await;
    Ok(())
}

async fn a_reset_is_reported() -> Outcome {
    let (near, far) = Tcp::with_std_peer();
    abandon(near.rest()).await;
    set_socket_linger(&far, Some(ms(0)))?;
    drop(far);
    pause(ms(1)).await;
    assert_eq!(near.rest().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    Ok(())
}

async fn a_unix_pair_is_connected() -> Outcome {
    let (near, far) = Unix::pair()?;
    assert!(near.local_addr()?.is_unnamed() && near.peer_addr()?.is_unnamed());
    drop(spawn(echo(far)));
    assert_echoes(&near).await;
    Ok(())
}
