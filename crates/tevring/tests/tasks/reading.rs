//! Large reads that are retried, and streams that nobody reads.

use std::io::{ErrorKind, Write};
use std::net::Shutdown;
use std::time::Duration;

use futures_lite::future::zip;
use tevring::Feature;
use tevring::task::with_context;
use tevring::time::{sleep, timeout};

use crate::support::transport::{Tcp, Transport};
use crate::support::{Outcome, abandon, assert_same_bytes, ms, numbered, pause};

tests! {
    on_both_transports: [
        a_large_read_exact_retried_under_a_timeout_loses_nothing,
        unread_data_does_not_make_the_loop_spin,
    ],
    tasks: [a_flooded_stream_reads_only_its_share_ahead],
}

async fn a_large_read_exact_retried_under_a_timeout_loses_nothing<T: Transport>() -> Outcome {
    const LARGE: usize = 600_000;
    let ((near, far), sent) = (T::connected(), numbered(LARGE + LARGE / 2));
    let writing = async {
        for piece in sent.chunks(70_001) {
            far.write_all(piece).await?;
            pause(ms(1)).await;
        }
        far.shutdown(Shutdown::Write).await
    };
    let mut got = vec![0; LARGE];
    let insist = async |target: &mut [u8]| loop {
        if let Ok(result) = timeout(Duration::from_micros(100), near.read_exact(target)).await {
            return result;
        }
    };
    let reading = async {
        insist(&mut got).await?;
        for _ in 0..2 {
            assert_eq!(
                insist(&mut vec![0; LARGE]).await.unwrap_err().kind(),
                ErrorKind::UnexpectedEof
            );
        }
        near.read_to_end(&mut got).await
    };
    let (written, read) = zip(writing, reading).await;
    written.and(read)?;
    assert_same_bytes(&got, &sent);
    Ok(())
}

/// A loop that spun would wait thousands of times, and a slow machine only makes the count smaller.
async fn unread_data_does_not_make_the_loop_spin<T: Transport>() -> Outcome {
    let waits = || with_context(|ctx| ctx.counters().waits).unwrap();
    for hangs_up in [false, true] {
        let (near, mut far) = T::with_std_peer();
        abandon(near.read(&mut [0])).await;
        far.write_all(b"abc")?;
        let _far = (!hangs_up).then_some(far);
        let assert_rests = async || {
            let before = waits();
            sleep(ms(10)).await;
            assert!(waits() - before < 20, "{} waits", waits() - before);
        };
        assert_rests().await;
        assert_eq!(&near.take().await?, b"a");
        assert_rests().await;
        assert_eq!(&near.take().await?, b"bc");
    }
    Ok(())
}

async fn a_flooded_stream_reads_only_its_share_ahead() -> Outcome {
    let ((near, far), sent) = (Tcp::connected(), numbered(24 << 20));
    abandon(far.write_all_owned(sent.clone())).await;
    // This widens the socket's window, so that there is much to take.
    let mut got = vec![0; 8 << 20];
    near.read_exact(&mut got).await?;
    pause(ms(5)).await;
    let is_loose =
        with_context(|ctx| ctx.uses(Feature::MultishotRecv) && !ctx.uses(Feature::RecvLimit))
            .unwrap();
    let (_, ahead) = near.release().await?;
    assert_same_bytes(&ahead, &sent[got.len()..][..ahead.len()]);
    assert!(is_loose || ahead.len() <= 18 * (16 << 10), "{} bytes were read ahead", ahead.len());
    Ok(())
}
