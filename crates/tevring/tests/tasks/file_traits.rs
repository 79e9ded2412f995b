//! A file's `AsyncRead`, `AsyncWrite` and `AsyncSeek`: what was reported as written is in the file,
//! in order, and nothing else is.

use std::io::{Cursor, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::pin::Pin;

use futures_lite::future::{poll_once, zip};
use rustix::fs::{FlockOperation, flock};
use rustix::process::{Resource, Rlimit, setrlimit};
use tempfile::NamedTempFile;
use tevring::fs::{self, File};
use tevring::io::AsyncSeek;
use tevring::net::UnixStream;
use tevring::op;
use tevring::task::{submit, with_context, yield_now};
use tevring_testkit::{Setup, exit_child, fork, in_child, seccomp, skip};

use crate::families::{FAMILIES, Family, exit_at_once};
use crate::support::impatience::Impatience;
use crate::support::{
    Outcome, abandon, assert_fails_alike, assert_same_bytes, evict, numbered, run,
};

tests! {
    tasks: [
        a_file_is_read_whether_cached_or_not,
        mixed_and_dropped_calls_give_what_std_gives,
        a_dropped_file_has_all_that_was_reported_and_is_closed,
        every_later_call_sees_a_reported_write,
        a_reported_write_follows_a_dropped_change,
        a_started_seek_is_made_before_the_next_call,
        a_full_disk_is_reported_once,
        a_write_that_is_cut_short_gives_its_error,
        bad_calls_fail_as_with_std,
        shared_and_direct_descriptors_are_written,
        an_unbuffered_file_is_written,
        a_file_that_is_a_socket_is_read_and_written_at_once,
    ],
    on_every_setup: [
        the_end_of_the_context_loses_nothing,
        the_end_of_the_process_loses_nothing,
        a_forked_child_does_not_write_again,
        a_lack_of_threads_loses_nothing,
    ],
}

async fn read_write(named: &NamedTempFile) -> std::io::Result<File> {
    File::options().read(true).write(true).truncate(true).open(named.path()).await
}

fn on_disk() -> std::io::Result<NamedTempFile> {
    NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))
}

async fn a_file_is_read_whether_cached_or_not() -> Outcome {
    let (mut named, bytes) = (on_disk()?, numbered(700_000));
    named.write_all(&bytes)?;
    for family in FAMILIES {
        evict(named.as_file())?;
        let mut file = File::open(named.path()).await?;
        // It may be left pending, for a larger buffer than the next one.
        let early = poll_once(family.read(&mut file, &mut [0; 9000])).await.unwrap_or(Ok(0))?;
        assert_eq!(family.read(&mut file, &mut []).await?, 0);
        assert_same_bytes(&family.rest(&mut file).await?, &bytes[early..]);
        assert_eq!(family.seek(&mut file, SeekFrom::Start(5)).await?, 5);
        assert_same_bytes(&family.rest(&mut file).await?, &bytes[5..]);
    }
    Ok(())
}

async fn mixed_and_dropped_calls_give_what_std_gives() -> Outcome {
    let (named, source, mut impatience) = (on_disk()?, numbered(400_000), Impatience::new(7));
    let (mut file, mut model) = (read_write(&named).await?, Cursor::new(Vec::new()));
    for _ in 0..400 {
        let rng = &mut impatience.rng;
        let (family, start) = (FAMILIES[rng.usize(..2)], rng.usize(..1000));
        let most = if rng.u8(..20) == 0 { 300_000 } else { 3000 };
        let bytes = &source[start..][..rng.usize(1..most)];
        let (mut got, mut expected) = (vec![0; bytes.len()], vec![0; bytes.len()]);
        let place = rng.u64(..=model.get_ref().len() as u64);
        match rng.u8(..12) {
            // One that is dropped is followed by one with other bytes.
            0..5 => {
                let written = impatience.attempt(family.write(&mut file, bytes)).await;
                if let Some(count) = written {
                    model.write_all(&bytes[..count?])?;
                }
            }
            5 => file.write_all(bytes).await.and(model.write_all(bytes))?,
            6 | 7 => {
                let read = impatience.attempt(family.read(&mut file, &mut got)).await;
                let count = read.unwrap_or(Ok(0))?;
                model.read_exact(&mut expected[..count])?;
                assert_same_bytes(&got[..count], &expected[..count]);
            }
            8 => {
                let to =
                    [SeekFrom::Start(place), SeekFrom::End(-(place as i64)), SeekFrom::Current(3)];
                let to = to[start % 3];
                assert_eq!(family.seek(&mut file, to).await?, model.seek(to)?);
            }
            9 => assert_eq!(file.seek(SeekFrom::Current(0)).await?, model.position()),
            10 => {
                file.set_len(place).await?;
                model.get_mut().truncate(place as usize);
                evict(named.as_file())?;
            }
            _ => impatience.attempt(family.flush(&mut file)).await.unwrap_or(Ok(()))?,
        }
    }
    assert_eq!(file.into_std().await?.stream_position()?, model.position());
    assert_same_bytes(&std::fs::read(named.path())?, model.get_ref());
    impatience.assert_dropped(5);
    Ok(())
}

async fn a_dropped_file_has_all_that_was_reported_and_is_closed() -> Outcome {
    let (named, bytes) = (NamedTempFile::new()?, numbered(600_000));
    for (turns, family) in (0..6).zip(FAMILIES.into_iter().cycle()) {
        let locked = std::fs::File::create(named.path())?;
        flock(&locked, FlockOperation::NonBlockingLockExclusive)?;
        let mut file = File::from_std(locked)?;
        family.write_all(&mut file, &bytes).await?;
        for _ in 0..turns {
            yield_now().await;
        }
        drop(file);
        assert_same_bytes(&std::fs::read(named.path())?, &bytes);
    }
    Ok(())
}

async fn every_later_call_sees_a_reported_write() -> Outcome {
    let (named, bytes) = (NamedTempFile::new()?, numbered(100_000));
    let epoch = std::time::SystemTime::UNIX_EPOCH;
    for (call, family) in (0..10).flat_map(|call| FAMILIES.map(|family| (call, family))) {
        let (mut file, mut got) = (read_write(&named).await?, vec![0; bytes.len()]);
        assert_eq!(family.write(&mut file, &bytes).await?, bytes.len());
        match call {
            0 => assert_eq!(file.metadata().await?.len(), 100_000),
            1 => assert_eq!(file.read_at(&mut got, 99_000).await?, 1000),
            2 => assert_eq!(file.read_to_end(&mut got).await?, 0),
            3 => {
                let (near, far) = UnixStream::pair()?;
                let both = zip(near.send_file(&file, 0..u64::MAX), far.read_exact(&mut got)).await;
                assert_eq!((both.0?, both.1.map(|_| got == bytes)?), (100_000, true));
            }
            4 => {
                file.set_modified(epoch).await?;
                file.flush().await?;
                assert_eq!(std::fs::metadata(named.path())?.modified()?, epoch);
            }
            5 => assert_eq!(file.try_clone().await?.seek(SeekFrom::Current(0)).await?, 100_000),
            6 => file.sync_data().await?,
            7 => family.flush(&mut file).await?,
            8 => family.shutdown(&mut file).await?,
            _ => file.write_all_at(&bytes[..1], 0).await?,
        }
        assert_same_bytes(&std::fs::read(named.path())?, &bytes);
    }
    Ok(())
}

async fn a_reported_write_follows_a_dropped_change() -> Outcome {
    let (named, long) = (NamedTempFile::new()?, vec![b'-'; 250_000]);
    for turns in 0..16 {
        let mut file = read_write(&named).await?;
        let mut change = Box::pin(async {
            if turns % 2 == 0 { file.set_len(0).await } else { file.write_all_at(&long, 0).await }
        });
        for _ in 0..turns / 2 {
            if poll_once(&mut change).await.is_some() {
                break;
            }
            yield_now().await;
        }
        drop(change);
        Family::Tokio.write_all(&mut file, b"text").await?;
        drop(file);
        assert!(fs::read(named.path()).await?.starts_with(b"text"), "after {turns} turns");
    }
    Ok(())
}

async fn a_started_seek_is_made_before_the_next_call() -> Outcome {
    let named = NamedTempFile::new()?;
    let mut file = read_write(&named).await?;
    Family::Tokio.write_all(&mut file, b"abcdef").await?;
    Pin::new(&mut file).start_seek(SeekFrom::End(-4))?;
    assert!(Pin::new(&mut file).start_seek(SeekFrom::Start(0)).is_err());
    Family::Tokio.write_all(&mut file, b"C").await?;
    file.flush().await?;
    assert!(poll_once(Family::Futures.seek(&mut file, SeekFrom::Current(1))).await.is_none());
    assert_eq!(Family::Futures.seek(&mut file, SeekFrom::Current(0)).await?, 4);
    file.write_all(b"E").await?;
    assert_eq!(std::future::poll_fn(|cx| Pin::new(&mut file).poll_complete(cx)).await?, 5);
    assert_eq!(std::fs::read(named.path())?, b"abCdEf");
    Ok(())
}

async fn a_full_disk_is_reported_once() -> Outcome {
    for (call, family) in (0..7).flat_map(|call| FAMILIES.map(|family| (call, family))) {
        let mut file = File::options().write(true).open("/dev/full").await?;
        family.write_all(&mut file, b"x").await?;
        // A call that only looks must not use the error up.
        file.metadata().await?;
        let next = match call {
            0 => family.write(&mut file, b"y").await.map(drop),
            1 => family.flush(&mut file).await,
            2 => family.shutdown(&mut file).await,
            3 => file.flush().await,
            4 => file.sync_all().await,
            5 => std::mem::replace(&mut file, File::open("/dev/null").await?).close().await,
            _ => std::mem::replace(&mut file, File::open("/dev/null").await?)
                .into_std()
                .await
                .map(drop),
        };
        assert_fails_alike(next, std::fs::write("/dev/full", "x"));
        family.flush(&mut file).await?;
    }
    Ok(())
}

async fn a_write_that_is_cut_short_gives_its_error() -> Outcome {
    let _caught = tevring::signal::Signals::new(tevring::Signal::from_raw(libc::SIGXFSZ))?;
    let named = NamedTempFile::new()?;
    let mut file = read_write(&named).await?;
    setrlimit(Resource::Fsize, Rlimit { current: Some(100_000), maximum: None })?;
    Family::Tokio.write_all(&mut file, &numbered(100_001)).await?;
    assert_eq!(file.flush().await.unwrap_err().kind(), ErrorKind::FileTooLarge);
    assert_same_bytes(&std::fs::read(named.path())?, &numbered(100_000));
    Ok(())
}

async fn bad_calls_fail_as_with_std() -> Outcome {
    let named = NamedTempFile::new()?;
    for family in FAMILIES {
        let (mut ours, mut std) =
            (File::open(named.path()).await?, std::fs::File::open(named.path())?);
        assert_fails_alike(family.write(&mut ours, b"x").await, std.write(b"x"));
        let before = SeekFrom::Current(-1);
        assert_fails_alike(family.seek(&mut ours, before).await, std.seek(before));
        assert_eq!(family.seek(&mut ours, SeekFrom::Start(1)).await?, 1);

        let mut std = std::fs::File::from(std::os::fd::OwnedFd::from(std::io::pipe()?.0));
        let (mut ours, start) = (File::from_std(std.try_clone()?)?, SeekFrom::Start(0));
        assert_fails_alike(family.seek(&mut ours, start).await, std.seek(start));
    }
    Ok(())
}

async fn shared_and_direct_descriptors_are_written() -> Outcome {
    let (named, bytes) = (NamedTempFile::new()?, numbered(300_000));
    for is_direct in [false, true] {
        let open = op::Open::new(named.path(), libc::O_WRONLY | libc::O_TRUNC);
        let fd = submit(if is_direct { open.direct() } else { open }).await?;
        let mut file = File::from(fd.clone());
        file.write_all(&bytes[..10]).await?;
        Family::Futures.write_all(&mut file, &bytes[10..]).await?;
        with_context(|ctx| ctx.close(&fd));
        // It may take the number.
        let bystander = NamedTempFile::new()?;
        file.flush().await?;
        assert_same_bytes(&std::fs::read(named.path())?, &bytes);
        assert_eq!(bystander.as_file().metadata()?.len(), 0);
        let late = Family::Futures.write(&mut file, b"x").await;
        assert_eq!(late.unwrap_err().raw_os_error(), Some(libc::EBADF));
    }
    Ok(())
}

async fn an_unbuffered_file_is_written() -> Outcome {
    let (named, bytes) = (on_disk()?, numbered(512 << 10));
    let open = std::fs::File::options().write(true).custom_flags(libc::O_DIRECT).open(named.path());
    let mut file =
        File::from_std(open.unwrap_or_else(|why| skip(format_args!("O_DIRECT: {why}"))))?;
    Family::Tokio.write_all(&mut file, &bytes).await?;
    file.close().await?;
    assert_same_bytes(&std::fs::read(named.path())?, &bytes);
    Ok(())
}

async fn a_file_that_is_a_socket_is_read_and_written_at_once() -> Outcome {
    let (near, far) = std::os::unix::net::UnixStream::pair()?;
    let mut file = File::from_std(std::os::fd::OwnedFd::from(near).into())?;
    abandon(Family::Tokio.read(&mut file, &mut [0])).await;
    let (far, bytes) = (UnixStream::from_std(far)?, numbered(2 << 20));
    let _mirror = tevring::task::spawn(async move { tevring::io::copy(&far, &far).await });
    let ((mut reader, mut writer), mut got) = (tokio::io::split(file), vec![0; bytes.len()]);
    let writing = tokio::io::AsyncWriteExt::write_all(&mut writer, &bytes);
    let (written, read) =
        zip(writing, tokio::io::AsyncReadExt::read_exact(&mut reader, &mut got)).await;
    written.and(read)?;
    assert_same_bytes(&got, &bytes);
    Ok(())
}

/// A file with a write that has been reported, and that no thread has been given yet.
async fn unflushed(named: &NamedTempFile) -> File {
    let mut file = File::options().append(true).open(named.path()).await.unwrap();
    Family::Tokio.write_all(&mut file, b"once").await.unwrap();
    file
}

fn the_end_of_the_context_loses_nothing(setup: &Setup) {
    for clears in [false, true] {
        let (ctx, named) = (setup.context(), NamedTempFile::new().unwrap());
        let mut kept = None;
        run(&ctx, async {
            kept = Some(unflushed(&named).await);
            if clears {
                with_context(|ctx| ctx.clear());
                assert_eq!(std::fs::read(named.path())?, b"once");
            }
            Ok(())
        });
        drop(ctx);
        assert_eq!(std::fs::read(named.path()).unwrap(), b"once");
        run(&setup.context(), async { Ok(kept.unwrap().flush().await?) });
    }
}

fn the_end_of_the_process_loses_nothing(setup: &Setup) {
    let named = NamedTempFile::new().unwrap();
    in_child(|| {
        run(&setup.context(), async {
            let _file = unflushed(&named).await;
            exit_at_once()
        })
    });
    assert_eq!(std::fs::read(named.path()).unwrap(), b"once");
}

fn a_forked_child_does_not_write_again(setup: &Setup) {
    let named = NamedTempFile::new().unwrap();
    run(&setup.context(), async {
        let mut file = unflushed(&named).await;
        let child = fork();
        file.flush().await?;
        drop(file);
        child.unwrap_or_else(|| exit_child()).join();
        Ok(())
    });
    assert_eq!(std::fs::read(named.path()).unwrap(), b"once");
}

fn a_lack_of_threads_loses_nothing(setup: &Setup) {
    let (named, bytes) = (NamedTempFile::new().unwrap(), numbered(600_000));
    seccomp::refuse(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN);
    run(&setup.context(), async {
        let mut file = File::from_std(named.reopen()?)?;
        Family::Futures.write_all(&mut file, &bytes).await?;
        file.flush().await?;
        assert_same_bytes(&std::fs::read(named.path())?, &bytes);
        Ok(())
    });
}
