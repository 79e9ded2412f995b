//! `read_buffer` and `write_all_owned`.

use std::io::{ErrorKind, Write};
use std::net::Shutdown;

use futures_lite::future::{poll_once, zip};

use crate::support::impatience::Impatience;
use crate::support::transport::{Tcp, Transport, Unix, assert_echoes, echo, reset};
use crate::support::{Outcome, abandon, assert_same_bytes, ms, numbered, pause};

tests! {
    on_both_transports: [
        owned_and_slice_calls_keep_one_order,
        the_end_comes_after_the_data_and_repeats,
        a_dropped_read_buffer_loses_nothing,
        a_dropped_write_goes_on_whole_unless_it_had_not_begun,
        an_empty_buffer_comes_back_and_sends_nothing,
    ],
    tasks: [
        a_reset_is_reported_after_the_data,
        a_reset_ends_a_long_write,
        thousands_of_kept_buffers_stop_no_stream,
    ],
}

async fn owned_and_slice_calls_keep_one_order<T: Transport>() -> Outcome {
    let ((near, far), sent) = (T::connected(), numbered(2 << 20));
    let writing = async {
        let (mut rng, mut rest) = (fastrand::Rng::with_seed(1), &sent[..]);
        while !rest.is_empty() {
            let longest = [10, 5000, 5000, 400_000][rng.usize(..4)];
            let mut piece = &rest[..rng.usize(1..longest).min(rest.len())];
            match rng.u8(..3) {
                0 => piece = &piece[..near.write(piece).await?],
                1 => near.write_all(piece).await?,
                _ => assert_same_bytes(&near.write_all_owned(piece.to_vec()).await?, piece),
            }
            rest = &rest[piece.len()..];
        }
        near.shutdown(Shutdown::Write).await
    };
    let reading = async {
        let (mut impatience, mut got) = (Impatience::new(2), Vec::new());
        while got.len() < sent.len() {
            let mut slice = vec![0; impatience.rng.usize(1..3000).min(sent.len() - got.len())];
            match impatience.rng.u8(..3) {
                0 => got.extend(far.read(&mut slice).await.map(|count| &slice[..count])?),
                1 => got.extend(far.read_exact(&mut slice).await.map(|()| &slice)?),
                _ => got.extend(&*impatience.insist(|| far.read_buffer()).await?.unwrap()),
            }
        }
        std::io::Result::Ok(got)
    };
    let (written, got) = zip(writing, reading).await;
    assert_same_bytes(&written.and(got)?, &sent);
    assert!(far.read_buffer().await?.is_none());
    Ok(())
}

async fn the_end_comes_after_the_data_and_repeats<T: Transport>() -> Outcome {
    let (near, mut far) = T::with_std_peer();
    far.write_all(b"abc")?;
    drop(far);
    assert_eq!(near.take::<4>().await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
    assert_eq!(&near.take().await?, b"a");
    assert_eq!(near.read_buffer().await?.as_deref(), Some(&b"bc"[..]));
    for _ in 0..3 {
        assert!(near.read_buffer().await?.is_none());
    }
    Ok(())
}

async fn a_dropped_read_buffer_loses_nothing<T: Transport>() -> Outcome {
    let (near, mut far) = T::with_std_peer();
    let mut read = Box::pin(near.read_buffer());
    assert!(poll_once(&mut read).await.is_none());
    far.write_all(b"abc")?;
    pause(ms(1)).await;
    drop((read, far));
    assert_eq!(near.rest().await?, b"abc");
    Ok(())
}

async fn a_dropped_write_goes_on_whole_unless_it_had_not_begun<T: Transport>() -> Outcome {
    let ((near, far), sent) = (T::connected(), numbered(12 << 20));
    abandon(near.write_all_owned(sent.clone())).await;
    abandon(near.write_all_owned("withdrawn")).await;
    let finish = async {
        near.write_all(b"end").await?;
        near.shutdown(Shutdown::Write).await
    };
    let (finished, got) = zip(finish, far.rest()).await;
    assert_same_bytes(&finished.and(got)?, &[&sent[..], b"end"].concat());
    Ok(())
}

async fn an_empty_buffer_comes_back_and_sends_nothing<T: Transport>() -> Outcome {
    let (near, far) = T::connected();
    assert!(near.write_all_owned(Vec::with_capacity(100)).await?.capacity() >= 100);
    abandon(far.read_buffer()).await;
    near.write_all_owned("x").await?;
    assert_eq!(far.read_buffer().await?.as_deref(), Some(&b"x"[..]));
    Ok(())
}

async fn a_reset_is_reported_after_the_data() -> Outcome {
    for has_waited in [false, true] {
        let (near, mut far) = Tcp::with_std_peer();
        if has_waited {
            abandon(near.read_buffer()).await;
        }
        far.write_all(b"abc")?;
        reset(far);
        pause(ms(1)).await;
        assert_eq!(near.read_buffer().await?.as_deref(), Some(&b"abc"[..]));
        assert_eq!(near.read_buffer().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert!(near.read_buffer().await?.is_none());
    }
    Ok(())
}

async fn a_reset_ends_a_long_write() -> Outcome {
    let (near, far) = Tcp::with_std_peer();
    let resetting = async {
        pause(ms(1)).await;
        reset(far);
    };
    let (written, ()) = zip(near.write_all_owned(vec![0; 16 << 20]), resetting).await;
    assert_eq!(written.map(drop).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(near.write_all_owned("x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    Ok(())
}

/// That is more than the streams' pool has.
async fn thousands_of_kept_buffers_stop_no_stream() -> Outcome {
    let ((near, mut far), mut kept) = (Unix::with_std_peer(), Vec::new());
    for number in 0..3000_u32 {
        far.write_all(&number.to_le_bytes())?;
        kept.push(near.read_buffer().await?.unwrap());
    }
    let (other, mirror) = Unix::connected();
    drop(tevring::task::spawn(echo(mirror)));
    assert_echoes(&other).await;
    for (number, buffer) in (0_u32..).zip(kept) {
        assert_eq!(*buffer, number.to_le_bytes());
    }
    Ok(())
}
