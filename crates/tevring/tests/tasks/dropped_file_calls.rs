//! A file's dropped calls keep their order, and no call has a side effect that std's lacks.

use std::io::{Read, Seek, SeekFrom, Write};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use futures_lite::future::poll_once;
use rustix::fs::{CWD, FlockOperation, Mode, fcntl_lock, mkfifoat};
use tempfile::{NamedTempFile, tempdir};
use tevring::Interest;
use tevring::fs::{self, File};
use tevring::net::{TcpStream, UdpSocket, UnixDatagram, UnixStream};
use tevring::op::{self, Operation};
use tevring::task::{submit, with_context, yield_now};
use tevring::time::timeout;
use tevring_testkit::{in_child, skip};

use crate::support::{Outcome, abandon, assert_fails_alike, evict, ms, pause};

tests! {
    tasks: [
        a_dropped_write_does_not_land_after_a_cut,
        a_dropped_cut_does_not_land_after_a_write,
        a_dropped_whole_write_does_not_land_after_the_next,
        a_dropped_read_hides_no_later_data,
        what_a_dropped_read_took_does_not_outlive_a_seek,
        a_dropped_read_takes_nothing_from_a_pipe,
        locks_outlive_every_call,
        unbuffered_files_take_the_slices_that_std_does,
        opens_of_a_fifo_that_time_out_hold_up_nothing,
        calls_that_need_not_wait_still_let_a_timeout_end,
    ],
}

/// Polls `call`, lets the loop take `turns` turns, and drops it. Returns whether it ended at once.
async fn drop_after(turns: usize, call: impl Future) -> bool {
    let mut call = std::pin::pin!(call);
    let has_ended = poll_once(&mut call).await.is_some();
    for _ in 0..if has_ended { 0 } else { turns } {
        yield_now().await;
    }
    has_ended
}

async fn a_dropped_write_does_not_land_after_a_cut() -> Outcome {
    let (named, long) = (NamedTempFile::new()?, vec![b'-'; 100_000]);
    for turns in 0..16 {
        let mut file = File::create(named.path()).await?;
        file.write_all(b"text").await?;
        match turns % 2 {
            0 => _ = drop_after(turns, file.write_all(&long)).await,
            _ => _ = drop_after(turns, file.write_all_at(&long, 4)).await,
        }
        file.set_len(4).await?;
        file.close().await?;
        assert_eq!(std::fs::read(named.path())?, b"text", "after {turns} turns");
    }
    Ok(())
}

async fn a_dropped_cut_does_not_land_after_a_write() -> Outcome {
    let named = NamedTempFile::new()?;
    for turns in 0..12 {
        let mut file = File::create(named.path()).await?;
        drop_after(turns, file.set_len(0)).await;
        file.write_all(b"text").await?;
        file.close().await?;
        assert_eq!(std::fs::read(named.path())?, b"text", "after {turns} turns");
    }
    Ok(())
}

async fn a_dropped_whole_write_does_not_land_after_the_next() -> Outcome {
    let (named, long) = (NamedTempFile::new()?, vec![b'-'; 1 << 20]);
    for polls in 1..20 {
        let mut write = Box::pin(fs::write(named.path(), &long));
        for _ in 0..polls * 4 {
            if poll_once(&mut write).await.is_some() {
                break;
            }
            yield_now().await;
        }
        drop(write);
        fs::write(named.path(), "text").await?;
        pause(ms(1)).await;
        assert_eq!(std::fs::read(named.path())?, b"text", "after {polls} polls");
    }
    Ok(())
}

async fn a_dropped_read_hides_no_later_data() -> Outcome {
    let (mut log, mut buffer) = (NamedTempFile::new()?, [0; 8]);
    let mut file = File::open(log.path()).await?;
    for line in [b"one", b"two"] {
        drop_after(20, file.read(&mut buffer)).await;
        log.write_all(line)?;
        // A read of what is cached is over before it could be dropped.
        evict(log.as_file())?;
        if drop_after(20, file.read(&mut [0; 2])).await {
            file.seek(SeekFrom::Current(-2)).await?;
        }
        let count = file.read(&mut buffer).await?;
        assert_eq!(&buffer[..count], line);
    }
    Ok(())
}

async fn a_dropped_read_takes_nothing_from_a_pipe() -> Outcome {
    let (reader, mut writer) = std::io::pipe()?;
    let mut file = File::from_std(OwnedFd::from(reader).into())?;
    abandon(file.read(&mut [0; 8])).await;
    writer.write_all(b"text")?;
    drop(writer);
    pause(ms(1)).await;
    assert_eq!(std::io::read_to_string(file.into_std().await?)?, "text");
    Ok(())
}

async fn locks_outlive_every_call() -> Outcome {
    let named = NamedTempFile::new()?;
    let std = std::fs::File::options().read(true).write(true).open(named.path())?;
    fcntl_lock(&std, FlockOperation::NonBlockingLockExclusive)?;
    let mut file = File::from_std(std)?;
    file.set_len(10).await?;
    file.seek(SeekFrom::End(0)).await?;
    drop_after(5, file.write_all_at(&vec![0; 200_000], 0)).await;
    drop_after(5, file.metadata()).await;
    let _std = file.into_std().await?;
    pause(ms(2)).await;
    in_child(|| {
        let taken = fcntl_lock(named.as_file(), FlockOperation::NonBlockingLockExclusive);
        assert_eq!(taken, Err(rustix::io::Errno::AGAIN));
    });
    Ok(())
}

async fn unbuffered_files_take_the_slices_that_std_does() -> Outcome {
    #[repr(align(4096))]
    struct Pages([u8; 8192]);
    let named = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let mut options = std::fs::File::options();
    let opened = options.read(true).write(true).custom_flags(libc::O_DIRECT).open(named.path());
    let mut std = opened.unwrap_or_else(|error| skip(format_args!("no O_DIRECT here: {error}")));
    let mut ours = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_DIRECT)
        .open(named.path())
        .await?;
    let (mut pages, mut all) = (Box::new(Pages([7; 8192])), Vec::new());
    ours.write_all(&pages.0).await?;
    ours.write_all_at(&pages.0[..4096], 8192).await?;
    pages.0.fill(0);
    assert_eq!((ours.read(&mut pages.0).await?, pages.0[4095]), (4096, 7));
    assert_eq!((ours.read_at(&mut pages.0, 0).await?, pages.0[8191]), (8192, 7));
    ours.seek(SeekFrom::Start(0)).await?;
    assert_eq!(ours.read_to_end(&mut all).await?, 3 * 4096);

    // Whether a misaligned slice is refused depends on the device.
    ours.seek(SeekFrom::Start(0)).await?;
    std.rewind()?;
    let crooked = &mut pages.0[1..4097];
    for (ours, std) in [
        (ours.read(crooked).await, std.read(crooked)),
        (ours.read_at(crooked, 0).await, std.read_at(crooked, 0)),
    ] {
        match std {
            Ok(count) => assert_eq!(ours?, count),
            Err(_) => assert_fails_alike(ours, std),
        }
    }
    Ok(())
}

async fn opens_of_a_fifo_that_time_out_hold_up_nothing() -> Outcome {
    let folder = tempdir()?;
    let fifo = folder.path().join("fifo");
    mkfifoat(CWD, &fifo, Mode::RWXU)?;
    for _ in 0..10 {
        assert!(timeout(ms(1), File::open(&fifo)).await.is_err());
    }
    assert!(fs::metadata(folder.path()).await?.is_dir());
    Ok(())
}

async fn calls_that_need_not_wait_still_let_a_timeout_end() -> Outcome {
    let (mut file, mut zeroes) =
        (File::from_std(tempfile::tempfile()?)?, File::open("/dev/zero").await?);
    let (stream, datagrams) = (UnixStream::pair()?.0, UnixDatagram::unbound()?);
    let (overlong, mut child) = ("x".repeat(200), std::process::Command::new("true").spawn()?);
    child.wait()?;
    for call in 0..14 {
        let for_ever = async {
            loop {
                let _ = match call {
                    0 => file.seek(SeekFrom::Current(-1)).await.map(drop),
                    1 => file.read(&mut []).await.map(drop),
                    2 => file.read_at(&mut [], 0).await.map(drop),
                    3 => file.write_all(&[]).await,
                    4 => file.write_all_at(&[], 0).await,
                    5 => File::options().open("/").await.map(drop),
                    6 => TcpStream::connect(&[][..] as &[SocketAddr]).await.map(drop),
                    7 => UdpSocket::bind(crate::support::LOOPBACK).await.map(drop),
                    8 => UnixStream::connect(&overlong).await.map(drop),
                    9 => datagrams.send_to(b"x", &overlong).await.map(drop),
                    10 => stream.read_exact(&mut []).await,
                    11 => tevring::io::ready(std::io::stdin(), Interest::NONE).await.map(drop),
                    12 => tevring::process::wait(&mut child).await.map(drop),
                    _ => zeroes.read(&mut [0]).await.map(drop),
                };
            }
        };
        assert!(timeout(ms(1), for_ever).await.is_err());
    }
    Ok(())
}

async fn what_a_dropped_read_took_does_not_outlive_a_seek() -> Outcome {
    let cases = [(SeekFrom::Start(0), "0123ww6789"), (SeekFrom::End(-6), "ww6789")];
    for ((to, expected), drops_first) in cases.into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let plain = tempfile::tempfile()?;
        plain.write_all_at(b"0123456789", 0)?;
        let fd = with_context(|ctx| ctx.descriptor(plain.try_clone().unwrap())).unwrap();
        let chain = op::Read::new(&fd, Vec::with_capacity(4)).then(op::Write::new(&fd, "ww"));
        let mut kept = Box::pin(submit(chain));
        assert!(poll_once(&mut kept).await.is_none());
        let mut file = File::from(fd);
        // This is behind the chain.
        assert_eq!(file.seek(SeekFrom::Current(0)).await?, 6);
        let kept = Some(kept).filter(|_| !drops_first);
        file.seek(to).await?;
        drop(kept);
        let mut rest = Vec::new();
        file.read_to_end(&mut rest).await?;
        assert_eq!(rest, expected.as_bytes());
    }
    Ok(())
}
