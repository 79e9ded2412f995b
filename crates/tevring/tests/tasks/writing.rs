//! What a stream reports as written arrives, and its failures are std's.

use std::io::{ErrorKind, IoSlice, Read};
use std::net::Shutdown;

use futures_lite::future::{poll_once, zip};
use rustix::net::sockopt::set_socket_linger;
use tevring::time::timeout;
use tevring_testkit::Setup;

use crate::support::transport::{Tcp, Transport};
use crate::support::{Outcome, abandon, assert_same_bytes, ms, numbered, pause};

tests! {
    on_both_transports: [
        calls_that_fail_at_once_still_let_a_timeout_end,
        dropping_a_stream_closes_it_although_a_write_was_dropped,
        dropped_writes_that_were_waiting_do_not_pile_up,
        slices_of_any_number_and_size_arrive_in_order,
    ],
    tasks: [a_reset_ends_a_long_write_as_in_std, a_reset_that_reading_ahead_took_goes_to_a_write],
    on_every_setup: [
        accepted_bytes_outlive_the_context::<Tcp>,
        accepted_bytes_outlive_the_context::<Unix>,
    ],
}

#[cfg(not(feature = "futures-io"))]
fn accepted_bytes_outlive_the_context<T: Transport>(_: &Setup) {
    tevring_testkit::skip("this needs the futures-io feature");
}

#[cfg(feature = "futures-io")]
fn accepted_bytes_outlive_the_context<T>(setup: &Setup)
where
    T: Transport + futures_lite::AsyncWrite + Unpin,
{
    let ((near, mut far), bytes) = (T::std_pair(), numbered(16 << 20));
    let write_until_full = async {
        let (mut near, mut accepted) = (T::adopt(near), 0);
        loop {
            let write =
                futures_lite::AsyncWriteExt::write(&mut near, &bytes[accepted..][..200_000]);
            let Ok(count) = timeout(ms(2), write).await else { return accepted };
            accepted += count.unwrap();
        }
    };
    let (accepted, mut got) = (setup.context().block_on(write_until_full).unwrap(), Vec::new());
    far.read_to_end(&mut got).unwrap();
    assert_same_bytes(&got, &bytes[..accepted]);
}

async fn a_reset_ends_a_long_write_as_in_std() -> Outcome {
    let (near, far) = Tcp::with_std_peer();
    let reset = async {
        pause(ms(2)).await;
        drop(far);
    };
    let (written, ()) = zip(near.write_all(&vec![0; 16 << 20]), reset).await;
    assert_eq!(written.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(near.write_all(b"x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    Ok(())
}

async fn a_reset_that_reading_ahead_took_goes_to_a_write() -> Outcome {
    for (has_paused, whole) in [(false, false), (false, true), (true, false), (true, true)] {
        let (near, far) = Tcp::with_std_peer();
        abandon(near.rest()).await;
        set_socket_linger(&far, Some(ms(0)))?;
        drop(far);
        if has_paused {
            pause(ms(1)).await;
        }
        let written =
            if whole { near.write_all(b"x").await } else { near.write(b"x").await.map(drop) };
        assert_eq!(written.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(near.rest().await?, b"");
    }
    Ok(())
}

async fn calls_that_fail_at_once_still_let_a_timeout_end<T: Transport>() -> Outcome {
    let (near, _) = T::with_std_peer();
    for call in 0..9 {
        let for_ever = async {
            loop {
                let _ = match call {
                    0 => near.write(b"x").await.map(drop),
                    1 => near.write_all(b"x").await,
                    2 => near.write(b"").await.map(drop),
                    3 => near.write_all(b"").await,
                    4 => near.flush().await,
                    5 => near.shutdown(Shutdown::Read).await,
                    6 => near.read(&mut []).await.map(drop),
                    7 => near.write_vectored(&[IoSlice::new(b"x"); 2]).await.map(drop),
                    _ => near.read(&mut [0]).await.map(drop),
                };
            }
        };
        assert!(timeout(ms(1), for_ever).await.is_err());
    }
    Ok(())
}

/// So that a timeout sheds a client that never reads.
async fn dropping_a_stream_closes_it_although_a_write_was_dropped<T: Transport>() -> Outcome {
    let ((near, mut far), bytes) = (T::with_std_peer(), numbered(16 << 20));
    abandon(near.write_all(&bytes)).await;
    drop(near);
    pause(ms(1)).await;
    // The loop does not run meanwhile.
    let mut got = Vec::new();
    far.read_to_end(&mut got)?;
    assert_same_bytes(&got, &bytes[..got.len()]);
    Ok(())
}

async fn dropped_writes_that_were_waiting_do_not_pile_up<T: Transport>() -> Outcome {
    let (near, far) = T::connected();
    // Whether or not this has filled the socket yet, it leaves a piece under way.
    assert!(poll_once(near.write_all(&vec![0; 16 << 20])).await.is_none());
    for _ in 0..20 {
        assert!(poll_once(near.write_all(b"dropped")).await.is_none());
    }
    let (shut, got) = zip(near.shutdown(Shutdown::Write), far.rest()).await;
    assert!(got?.iter().all(|&byte| byte == 0));
    Ok(shut?)
}

async fn slices_of_any_number_and_size_arrive_in_order<T: Transport>() -> Outcome {
    let ((near, far), sent) = (T::connected(), numbered(6 << 20));
    let (small, large) = sent.split_at(9000);
    let mut slices = vec![IoSlice::new(b""); 2000];
    slices.extend(small.chunks(3).chain(large.chunks(700_001)).map(IoSlice::new));
    let send = async {
        assert_eq!(near.write_vectored(&[]).await?, 0);
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let count = near.write_vectored(rest).await?;
            assert!((1..=256 << 10).contains(&count));
            IoSlice::advance_slices(&mut rest, count);
        }
        near.shutdown(Shutdown::Write).await
    };
    let (sending, got) = zip(send, far.rest()).await;
    assert_same_bytes(&sending.and(got)?, &sent);
    Ok(())
}
