//! On a disk that answers only once a timer has run again, no call may hold up the loop.

#![allow(unsafe_code)]

mod fuse;

use std::io::{Read, SeekFrom, Write};
use std::path::Path;

use tevring::fs::{self, File};
use tevring::op::{self, Operation};
use tevring::task::{spawn_blocking, submit};
use tevring_testkit::Setup;

use crate::support::{Outcome, ms};

tests! {
    on_every_setup: [
        timers_run_while_a_disk_is_slow,
        timers_run_while_a_disk_with_cached_names_is_slow,
        a_kept_flush_error_stops_a_chain,
        short_counts_move_no_byte_to_the_wrong_place,
    ],
}

fn timers_run_while_a_disk_is_slow(setup: &Setup) {
    on_a_slow_disk(setup, 0);
}

fn timers_run_while_a_disk_with_cached_names_is_slow(setup: &Setup) {
    on_a_slow_disk(setup, 3600);
}

fn on_a_slow_disk(setup: &Setup, seconds_cached: u64) {
    // The mount hides the folder's contents from this process alone, and goes with it.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut server = fuse::mount(folder, seconds_cached);
    server.set_nonblocking(true).unwrap();
    let (ctx, mut ticks) = (setup.context(), server.try_clone().unwrap());
    let _ticking = ctx.every(ms(1), move |_, _| _ = ticks.write(b"."));
    let path = folder.join("file");
    let calls = async {
        call_functions(&path).await?;
        run_operations(&path).await?;
        call_functions_on_threads(&path).await?;
        start_on_the_disk(folder).await
    };
    ctx.block_on(calls).unwrap().unwrap();

    let mut log = Vec::new();
    let _ = server.read_to_end(&mut log);
    let stalled = log.iter().filter_map(|request| request.checked_sub(fuse::STALLED));
    assert_eq!(Vec::from_iter(stalled), [0_u8; 0], "these FUSE opcodes held up the loop");
    assert!(fuse::USUAL_REQUESTS.iter().all(|request| log.contains(request)), "{log:?}");
}

async fn call_functions(path: &Path) -> Outcome {
    fs::write(path, "0123456789").await?;
    assert_eq!(fs::read(path).await?, b"0123456789");
    assert_eq!(fs::metadata(path).await?.len(), 10);
    assert!(!fs::exists(path.with_file_name("missing")).await?);

    let (mut file, mut buffer) = (File::options().read(true).write(true).open(path).await?, [0; 4]);
    assert_eq!((file.read(&mut buffer).await?, &buffer), (4, b"0123"));
    file.write_all(b"ab").await?;
    file.write_all_at(b"yz", 8).await?;
    file.sync_all().await?;
    file.set_len(9).await?;
    assert_eq!(file.seek(SeekFrom::End(0)).await?, 9);
    file.close().await?;

    let (mut file, mut rest) = (File::open(path).await?, Vec::new());
    assert_eq!((file.read_at(&mut buffer, 3).await?, &buffer), (4, b"3ab6"));
    assert_eq!(file.metadata().await?.len(), 9);
    file.read_to_end(&mut rest).await?;
    assert_eq!(rest, b"0123ab67y");
    let (near, far) = tevring::net::UnixStream::pair()?;
    assert_eq!(near.send_file(&file, 5..u64::MAX).await?, 4);
    assert_eq!((far.read(&mut buffer).await?, &buffer), (4, b"b67y"));
    Ok(file.close().await?)
}

async fn call_functions_on_threads(path: &Path) -> Outcome {
    assert_eq!(fs::canonicalize(path).await?, path);
    assert_eq!(fs::copy(path, "/dev/null").await?, 9);
    fs::copy("/proc/version", path).await?;
    fs::set_permissions(path, fs::metadata(path).await?.permissions()).await?;
    // The server refuses these, but only after a tick.
    let missing = path.with_file_name("missing");
    assert!(fs::read_dir(&missing).await.is_err() && fs::remove_dir_all(&missing).await.is_err());
    assert!(fs::read_link(&missing).await.is_err() && fs::create_dir_all(&missing).await.is_err());

    let mut file = File::create(path).await?;
    #[cfg(feature = "futures-io")]
    for piece in [b"ab", b"cd"] {
        futures_lite::AsyncWriteExt::write_all(&mut file, piece).await?;
    }
    file.flush().await?;
    file.set_modified(std::time::SystemTime::UNIX_EPOCH).await?;
    Ok(file.close().await?)
}

/// Paths that cross no mount. Many, since one that did leaves the next ones on another route.
async fn start_on_the_disk(folder: &'static Path) -> Outcome {
    let opened = submit(op::Open::new(folder, libc::O_PATH)).await?;
    spawn_blocking(move || std::env::set_current_dir(folder)).await??;
    for round in 0..4 {
        for _ in 0..65 {
            File::open("/etc/passwd").await?;
        }
        let file = match round % 2 {
            0 => File::open("file").await?,
            _ => submit(op::Open::new("file", libc::O_RDONLY).relative_to(&opened)).await?.into(),
        };
        file.close().await?;
    }
    Ok(())
}

async fn run_operations(path: &Path) -> Outcome {
    for (flags, is_direct) in
        [(0, false), (libc::O_NONBLOCK, false), (0, true), (libc::O_NONBLOCK, true)]
    {
        let open = op::Open::new(path, libc::O_RDWR | flags);
        let file = submit(if is_direct { open.direct() } else { open }).await?;
        let ((written, _), flushed) =
            submit(op::Write::new(&file, "AB").at(0).then(op::Fsync::new(&file))).await;
        assert_eq!((written?, flushed?), (2, ()));
        assert_eq!(submit(op::Read::new(&file, Vec::with_capacity(3))).await.1, b"AB2");
        submit(op::Close::new(&file)).await?;

        let open = op::Open::new(path, libc::O_RDONLY | flags);
        let file = submit(if is_direct { open.direct() } else { open }).await?;
        assert_eq!(submit(op::Read::new(&file, Vec::with_capacity(3)).at(1)).await.1, b"B23");
        submit(op::Close::new(&file)).await?;
    }
    Ok(())
}

fn a_kept_flush_error_stops_a_chain(setup: &Setup) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let server = fuse::mount(folder, 0);
    server.set_nonblocking(true).unwrap();
    let (ctx, mut ticks) = (setup.context(), server.try_clone().unwrap());
    let _ticking = ctx.every(ms(1), move |_, _| _ = ticks.write(b"."));
    let other = tempfile::tempdir_in("/dev/shm").unwrap();
    let (from, to) = (other.path().join("from"), other.path().join("to"));
    std::fs::write(&from, "").unwrap();
    let path = folder.join("file");
    ctx.block_on(async move {
        let file = submit(op::Open::new(path, libc::O_RDWR)).await.unwrap();
        submit(op::Write::new(&file, "fail").at(0)).await.0.unwrap();
        // The server fails this one flush, whose result nobody takes.
        let mut dropped = Box::pin(submit(op::Fsync::new(&file)));
        assert!(futures_lite::future::poll_once(&mut dropped).await.is_none());
        crate::support::pause(ms(100)).await;
        drop(dropped);
        crate::support::pause(ms(10)).await;
        let (flushed, renamed) =
            submit(op::Fsync::new(&file).then(op::Rename::new(&from, &to))).await;
        let got = (
            flushed.map_err(|e| e.raw_os_error()),
            renamed.map_err(|e| e.raw_os_error()),
            to.exists(),
        );
        assert_eq!(got, (Err(Some(libc::EIO)), Err(Some(libc::ECANCELED)), false));
    })
    .unwrap();
}

fn short_counts_move_no_byte_to_the_wrong_place(setup: &Setup) {
    const BYTES: &[u8] = b"0123456789";
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut server = fuse::mount(folder, 3600);
    server.set_nonblocking(true).unwrap();
    let ctx = setup.context();
    let _ticking = ctx.every(ms(1), move |_, _| _ = server.write(b"."));
    let calls = async move {
        let path = folder.join("short");
        for (flags, is_direct) in [(0, false), (0, true), (libc::O_CREAT, true)] {
            let open = op::Open::new(&path, libc::O_RDWR | libc::O_TRUNC | flags);
            let file = submit(if is_direct { open.direct() } else { open }).await?;
            assert_eq!(submit(op::Write::new(&file, BYTES).at(0)).await.0?, BYTES.len());
            assert_eq!(fs::read(&path).await?, BYTES);
            let read = || op::Read::new(&file, Vec::with_capacity(9));
            assert_eq!(submit(read().at(1)).await.1, b"123");
            assert_eq!([submit(read()).await.1, submit(read()).await.1], [b"012", b"345"]);
            submit(op::Close::new(&file)).await?;
        }
        Outcome::Ok(())
    };
    ctx.block_on(calls).unwrap().unwrap();
}
