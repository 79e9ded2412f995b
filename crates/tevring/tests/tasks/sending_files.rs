//! A range of a file arrives whole and in order, whether or not it is cached.

use std::io::{self, ErrorKind, SeekFrom, Write};
use std::net::Shutdown;
use std::ops::Range;

use futures_lite::future::{try_zip, zip};
use rustix::fs::{Advice, fadvise};
use tempfile::NamedTempFile;
use tevring::fs::File;
use tevring::task::spawn;
use tevring::time::timeout;
use tevring_testkit::skip;

use crate::support::impatience::Impatience;
use crate::support::transport::{Tcp, Transport};
use crate::support::{Outcome, abandon, assert_same_bytes, fear_sigpipe, ms, numbered, pause};

tests! {
    on_both_transports: [
        ranges_go_in_order_with_writes_and_stop_at_the_end_of_the_file,
        a_file_waits_behind_a_dropped_write,
        a_dropped_call_has_sent_the_start_of_its_range,
        a_peer_that_has_gone_is_an_error_and_no_signal,
    ],
    tasks: [
        a_file_that_is_partly_cached_arrives_whole,
        an_unbuffered_file_takes_any_range,
        a_file_that_shrinks_ends_the_call,
        a_file_that_cannot_be_read_is_an_error,
        an_endless_file_and_empty_ranges_let_others_run,
    ],
}

const LEN: u64 = (3 << 20) + 123;

/// A file beside the build, which is likelier than `/tmp` to be on a disk.
fn file_of(len: u64) -> io::Result<(NamedTempFile, Vec<u8>)> {
    let mut file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let bytes = numbered(len as usize);
    file.write_all(&bytes).map(|()| (file, bytes))
}

/// Sends each range after a word, and checks what arrives.
async fn check_ranges<T: Transport>(file: &File, bytes: &[u8], ranges: &[Range<u64>]) -> Outcome {
    let ((near, far), mut expected) = (T::connected(), Vec::new());
    let send = async {
        for range in ranges {
            let end = range.end.min(bytes.len() as u64);
            let part = bytes.get(range.start as usize..end as usize).unwrap_or_default();
            near.write_all(b"next").await?;
            assert_eq!(near.send_file(file, range.clone()).await?, part.len() as u64);
            expected.extend([b"next", part].concat());
        }
        near.shutdown(Shutdown::Write).await
    };
    let ((), got) = try_zip(send, far.rest()).await?;
    assert_same_bytes(&got, &expected);
    Ok(())
}

async fn ranges_go_in_order_with_writes_and_stop_at_the_end_of_the_file<T: Transport>() -> Outcome {
    let (std, bytes) = file_of(LEN)?;
    let mut file = File::open(std.path()).await?;
    let backwards = Range { start: 9, end: 3 };
    let within = [0..0, backwards, 0..1, 5..4101, 4095..200_000, 0..LEN];
    let beyond = [LEN - 1..LEN + 1, 1 << 20..u64::MAX, LEN..u64::MAX, 2 * LEN..3 * LEN];
    check_ranges::<T>(&file, &bytes, &[&within[..], &beyond].concat()).await?;
    assert_eq!(file.seek(SeekFrom::Current(0)).await?, 0);
    Ok(())
}

async fn a_file_that_is_partly_cached_arrives_whole() -> Outcome {
    let (std, bytes) = file_of(LEN)?;
    std.as_file().sync_all()?;
    let file = File::open(std.path()).await?;
    for start in [2 << 20, 0] {
        fadvise(&std, start, None, Advice::DontNeed)?;
        check_ranges::<Tcp>(&file, &bytes, &[7..100, 1..LEN]).await?;
    }
    Ok(())
}

async fn an_unbuffered_file_takes_any_range() -> Outcome {
    let (std, bytes) = file_of(LEN)?;
    let opened = File::options().read(true).custom_flags(libc::O_DIRECT).open(std.path()).await;
    let file = opened.unwrap_or_else(|error| skip(format_args!("no O_DIRECT here: {error}")));
    let ranges = [1..2, 4095..300_000, 2 << 20..u64::MAX, LEN + 1..u64::MAX];
    check_ranges::<Tcp>(&file, &bytes, &ranges).await
}

async fn a_file_waits_behind_a_dropped_write<T: Transport>() -> Outcome {
    let ((near, far), (std, bytes)) = (T::connected(), file_of(LEN)?);
    let (file, first) = (File::open(std.path()).await?, vec![7; 12 << 20]);
    abandon(near.write_all_owned(first.clone())).await;
    let mut got = vec![0; first.len() + bytes.len()];
    try_zip(far.read_exact(&mut got), near.send_file(&file, 0..LEN)).await?;
    assert_same_bytes(&got, &[first, bytes].concat());
    Ok(())
}

async fn a_dropped_call_has_sent_the_start_of_its_range<T: Transport>() -> Outcome {
    let ((std, bytes), mut impatience) = (file_of(2 * LEN)?, Impatience::new(3));
    let file = File::open(std.path()).await?;
    for _ in 0..8 {
        let (near, far) = T::connected();
        let receiver = spawn(async move { far.rest().await });
        impatience.attempt(near.send_file(&file, 0..2 * LEN)).await.transpose()?;
        near.write_all(b"end").await?;
        near.shutdown(Shutdown::Write).await?;
        let got = receiver.await??;
        assert_same_bytes(&got, &[&bytes[..got.len() - 3], b"end"].concat());
    }
    impatience.assert_dropped(1);
    Ok(())
}

async fn a_peer_that_has_gone_is_an_error_and_no_signal<T: Transport>() -> Outcome {
    fear_sigpipe();
    let ((near, far), (std, _)) = (T::with_std_peer(), file_of(4 * LEN)?);
    let file = File::open(std.path()).await?;
    let leave = async {
        pause(ms(1)).await;
        drop(far);
    };
    let kind = zip(near.send_file(&file, 0..4 * LEN), leave).await.0.unwrap_err().kind();
    assert!(matches!(kind, ErrorKind::BrokenPipe | ErrorKind::ConnectionReset), "{kind}");
    assert_eq!(near.send_file(&file, 0..LEN).await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    Ok(())
}

async fn a_file_that_shrinks_ends_the_call() -> Outcome {
    let ((near, far), (std, bytes)) = (Tcp::connected(), file_of(8 * LEN)?);
    let (file, mut got) = (File::open(std.path()).await?, vec![0; 7 * LEN as usize]);
    let mut sending = Box::pin(near.send_file(&file, 0..8 * LEN));
    abandon(&mut sending).await;
    std.as_file().set_len(7 * LEN)?;
    assert_eq!(try_zip(sending, far.read_exact(&mut got)).await?.0, 7 * LEN);
    assert_same_bytes(&got, &bytes[..got.len()]);
    Ok(())
}

async fn a_file_that_cannot_be_read_is_an_error() -> Outcome {
    let ((near, _far), (std, _)) = (Tcp::connected(), file_of(LEN)?);
    let write_only = File::options().write(true).open(std.path()).await?;
    for (file, errno) in [(write_only, libc::EBADF), (File::open("/").await?, libc::EISDIR)] {
        for end in [1, LEN] {
            assert_eq!(
                near.send_file(&file, 0..end).await.unwrap_err().raw_os_error(),
                Some(errno)
            );
        }
    }
    Ok(())
}

async fn an_endless_file_and_empty_ranges_let_others_run() -> Outcome {
    let ((near, mut far), zeros) = (Tcp::with_std_peer(), File::open("/dev/zero").await?);
    let reader = std::thread::spawn(move || io::copy(&mut far, &mut io::sink()));
    for end in [0, u64::MAX] {
        let for_ever = async {
            loop {
                near.send_file(&zeros, 0..end).await.unwrap();
            }
        };
        assert!(timeout(ms(2), for_ever).await.is_err());
    }
    near.shutdown(Shutdown::Write).await?;
    reader.join().unwrap()?;
    Ok(())
}
