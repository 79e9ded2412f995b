//! What is cached is read at once, and what is not gives the same bytes by way of a worker.

use std::cell::Cell;
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use futures_lite::future::poll_once;
use tempfile::NamedTempFile;
use tevring::fs::{self, File};
use tevring::op::{self, Operation};
use tevring::task::{spawn, submit, with_context, yield_now};
use tevring_testkit::{Lease, Setup, seccomp, skip, usage};

use crate::support::{Outcome, evict, ms, pause};

tests! {
    tasks: [
        reading_a_folder_slows_no_file,
        a_chain_refuses_a_direct_folder_as_its_link_would,
        a_task_submits_a_cached_open_without_waiting,
        a_cached_file_needs_no_wait_and_no_thread,
        the_end_of_what_is_cached_is_not_the_end_of_the_file,
        a_large_cached_file_starves_no_task,
        a_leased_file_is_opened_once_its_holder_lets_go,
        files_that_claim_to_be_empty_are_read_whole,
    ],
    on_every_setup: [
        readers_that_share_a_position_get_each_byte_once,
        whole_files_and_chains_take_one_trip,
        a_chain_on_a_worker_stops_at_a_failure,
    ],
}

const PAGE: usize = 4096;

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

fn file_in(folder: &str, contents: &[u8]) -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(contents).map(|()| file)
}

fn on_disk(contents: &[u8]) -> std::io::Result<NamedTempFile> {
    file_in(env!("CARGO_TARGET_TMPDIR"), contents)
}

async fn a_cached_file_needs_no_wait_and_no_thread() -> Outcome {
    const EXT4_XFS_BTRFS: [i64; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
    let (contents, threads) = (pattern(5000), usage::threads());
    let named = on_disk(&contents)?;
    let how = rustix::fs::ResolveFlags::CACHED;
    let cached =
        rustix::fs::openat2(rustix::fs::CWD, named.path(), rustix::fs::OFlags::PATH, 0.into(), how);
    if cached.is_err() || !EXT4_XFS_BTRFS.contains(&rustix::fs::fstatfs(&named)?.f_type) {
        skip("this takes Linux 5.12, and a target folder on ext4, XFS or Btrfs");
    }
    let calls = async {
        assert_eq!(fs::read(named.path()).await?, contents);
        assert_eq!(fs::metadata(named.path()).await?.len(), 5000);
        let (mut file, mut buffer) = (File::open(named.path()).await?, [0; PAGE]);
        assert_eq!(file.metadata().await?.len(), 5000);
        assert_eq!(file.read_at(&mut buffer, 4000).await?, 1000);
        assert_eq!((file.read(&mut buffer).await?, &buffer[..]), (PAGE, &contents[..PAGE]));
        file.close().await
    };
    poll_once(calls).await.expect("a call had to wait")?;
    assert_eq!(usage::threads(), threads);
    let file = File::open(named.path()).await?.into_std().await?;
    assert_eq!(
        rustix::fs::fcntl_getfl(file)?,
        rustix::fs::fcntl_getfl(std::fs::File::open(named.path())?)?
    );
    Ok(())
}

async fn the_end_of_what_is_cached_is_not_the_end_of_the_file() -> Outcome {
    let contents = pattern(16 * PAGE + 7);
    for named in [on_disk(&contents)?, file_in("/dev/shm", &contents)?] {
        // A whole page is written without reading any other.
        let cache_first_page = || {
            evict(named.as_file()).and_then(|()| named.as_file().write_all_at(&contents[..PAGE], 0))
        };
        let (mut file, mut buffer) = (File::open(named.path()).await?, vec![0; 20 * PAGE]);
        cache_first_page()?;
        assert_eq!(fs::read(named.path()).await?, contents);
        cache_first_page()?;
        let count = file.read_at(&mut buffer, 5).await?;
        assert_eq!(buffer[..count], contents[5..]);
        cache_first_page()?;
        let mut count = 0;
        while let more @ 1.. = file.read(&mut buffer[count..]).await? {
            count += more;
        }
        assert_eq!(buffer[..count], contents);

        file.seek(SeekFrom::Start(9)).await?;
        cache_first_page()?;
        let mut rest = Vec::new();
        assert_eq!(file.read_to_end(&mut rest).await?, contents.len() - 9);
        assert_eq!(rest, contents[9..]);

        let fd = with_context(|ctx| named.reopen().map(|file| ctx.descriptor(file))).unwrap()?;
        for size in [8 * PAGE, 20 * PAGE] {
            // Whole reads earn the next one a try that must not wait.
            for _ in 0..20 {
                submit(op::Read::new(&fd, Vec::with_capacity(8)).at(0)).await.0?;
            }
            cache_first_page()?;
            let (_, read) = submit(op::Read::new(&fd, Vec::with_capacity(size)).at(0)).await;
            assert_eq!(read, contents[..size.min(contents.len())]);
        }

        let mut plain = named.reopen()?;
        let copy = plain.try_clone()?;
        let fd = with_context(|ctx| ctx.descriptor(copy)).unwrap();
        cache_first_page()?;
        assert_eq!(
            submit(op::Read::new(&fd, Vec::with_capacity(8 * PAGE))).await.1,
            contents[..8 * PAGE]
        );
        assert_eq!(plain.stream_position()?, 8 * PAGE as u64);
    }
    Ok(())
}

async fn a_large_cached_file_starves_no_task() -> Outcome {
    let (contents, turns) = (pattern(4 << 20), Rc::new(Cell::new(0)));
    let (named, counted) = (on_disk(&contents)?, turns.clone());
    spawn(async move {
        loop {
            counted.set(counted.get() + 1);
            yield_now().await;
        }
    });
    assert!(fs::read(named.path()).await? == contents);
    assert!(turns.replace(0) >= 2);
    for _ in 0..500 {
        File::open(named.path()).await?.read_at(&mut [0], 0).await?;
    }
    assert!(turns.get() >= 5);
    Ok(())
}

async fn a_leased_file_is_opened_once_its_holder_lets_go() -> Outcome {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let path = folder.path().join("leased");
    let lease = Lease::on_new_file(&path);
    let (first, second) = (path.clone(), path.clone());
    let reads = [
        spawn(async { fs::read(first).await.map(drop) }),
        spawn(async { File::open(second).await.map(drop) }),
    ];
    pause(ms(5)).await;
    assert!(reads.iter().all(|read| !read.is_finished()));
    drop(lease);
    for read in reads {
        read.await.unwrap()?;
    }
    Ok(())
}

async fn files_that_claim_to_be_empty_are_read_whole() -> Outcome {
    for path in ["/proc/self/cmdline", "/proc/filesystems", "/dev/null"] {
        assert_eq!(fs::read(path).await?, std::fs::read(path)?);
    }
    Ok(())
}

/// Without the ring, each trip to a worker thread begins at a wait.
fn context_without_ring(setup: &Setup) -> tevring::Context {
    let builder = setup.builder().disable(tevring::Feature::IoUring);
    let is_named = setup.backend() == tevring::Backend::IoUring;
    if is_named { builder.backend(tevring::Backend::Auto) } else { builder }.build().unwrap()
}

/// Starts `work` with one wait, and then needs no more of the loop for `has_ended` to come true.
fn assert_one_trip(
    ctx: &tevring::Context,
    work: impl Future + 'static,
    has_ended: impl Fn() -> bool,
) {
    let task = ctx.spawn(async { drop(work.await) });
    // One pass polls the task, and the next hands its job over.
    (0..2).for_each(|_| _ = ctx.step().unwrap());
    while !has_ended() {
        std::thread::sleep(ms(1));
    }
    ctx.block_on(task).unwrap().unwrap();
}

fn whole_files_and_chains_take_one_trip(setup: &Setup) {
    let (ctx, folder) = (context_without_ring(setup), tempfile::tempdir().unwrap());
    let (old, new) = (folder.path().join("old"), folder.path().join("new"));
    let holds = |path, text: &str| std::fs::read(path).is_ok_and(|it| it == text.as_bytes());
    assert_one_trip(&ctx, fs::write(old.clone(), "text"), || holds(&old, "text"));

    let file = ctx.descriptor(std::fs::File::options().write(true).open(&old).unwrap());
    let chain =
        op::Write::new(&file, "n").then(op::Write::new(&file, "o")).then(op::Fsync::new(&file));
    let chain = submit(chain.then(op::Rename::new(&old, &new)));
    let results = async {
        let ((((first, _), (second, _)), flushed), renamed) = chain.await;
        assert_eq!(
            (first.unwrap(), second.unwrap(), flushed.unwrap(), renamed.unwrap()),
            (1, 1, (), ())
        );
    };
    assert_one_trip(&ctx, results, || holds(&new, "noxt"));
}

fn a_chain_on_a_worker_stops_at_a_failure(setup: &Setup) {
    let (ctx, named) = (context_without_ring(setup), on_disk(b"").unwrap());
    seccomp::refuse(&[libc::SYS_fdatasync], libc::EIO);
    let file = ctx.descriptor(named.reopen().unwrap());
    let start = || op::Write::new(&file, "text").then(op::Fsync::new(&file).data_only());
    let errno = |result: std::io::Result<()>| result.err().and_then(|error| error.raw_os_error());

    let (((written, _), flushed), removed) =
        ctx.block_on(submit(start().then(op::Unlink::new(named.path())))).unwrap();
    assert_eq!(
        (written.unwrap(), errno(flushed), errno(removed)),
        (4, Some(libc::EIO), Some(libc::ECANCELED))
    );
    assert_eq!(std::fs::read(named.path()).unwrap(), b"text");

    let ((_, flushed), removed) =
        ctx.block_on(submit(start().then_always(op::Unlink::new(named.path())))).unwrap();
    assert_eq!(
        (errno(flushed), errno(removed), named.path().exists()),
        (Some(libc::EIO), None, false)
    );
}

async fn reading_a_folder_slows_no_file() -> Outcome {
    let named = on_disk(b"contents")?;
    let (file, mut buffer) = (File::open(named.path()).await?, [0; 8]);
    assert!(poll_once(file.read_at(&mut buffer, 0)).await.is_some(), "before");
    assert!(fs::read(env!("CARGO_TARGET_TMPDIR")).await.is_err());
    let file = File::open(named.path()).await?;
    assert!(poll_once(file.read_at(&mut buffer, 0)).await.is_some(), "after");
    Ok(())
}

async fn a_chain_refuses_a_direct_folder_as_its_link_would() -> Outcome {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let direct = submit(op::Open::new(folder.path(), libc::O_RDONLY).direct()).await?;
    let alone = submit(op::Mkdir::new("a", 0o700).relative_to(&direct)).await;
    let (_, linked) =
        submit(op::Fsync::new(&direct).then(op::Mkdir::new("b", 0o700).relative_to(&direct))).await;
    assert_eq!(linked.map_err(|e| e.raw_os_error()), alone.map_err(|e| e.raw_os_error()));
    Ok(())
}

async fn a_task_submits_a_cached_open_without_waiting() -> Outcome {
    let named = on_disk(b"contents")?;
    let (folder, name) = (named.path().parent().unwrap(), named.path().file_name().unwrap());
    let folder = submit(op::Open::new(folder, libc::O_PATH)).await?;
    let open = op::Open::new(name, libc::O_RDONLY).relative_to(&folder);
    let file = poll_once(submit(open.resolve(libc::RESOLVE_BENEATH))).await.expect("at once")?;
    assert_eq!(submit(op::Read::new(&file, Vec::with_capacity(9))).await.1, b"contents");
    Ok(())
}

fn readers_that_share_a_position_get_each_byte_once(setup: &Setup) {
    let (named, mut expected) = (on_disk(b"").unwrap(), pattern(100_000));
    let (shared, is_written) = (named.reopen().unwrap(), AtomicBool::new(false));
    let read = || {
        setup.context().block_on(async {
            let mut file = File::from_std(shared.try_clone().unwrap()).unwrap();
            let (mut got, mut buffer) = (Vec::<u8>::new(), [0; PAGE]);
            loop {
                let is_last = is_written.load(SeqCst);
                match file.read(&mut buffer).await.unwrap() {
                    0 if is_last => return got,
                    count => got.extend(&buffer[..count]),
                }
            }
        })
    };
    let mut got: Vec<u8> = std::thread::scope(|scope| {
        let readers = [scope.spawn(read), scope.spawn(read)];
        expected.iter().for_each(|&byte| named.as_file().write_all(&[byte]).unwrap());
        is_written.store(true, SeqCst);
        readers.into_iter().flat_map(|it| it.join().unwrap().unwrap()).collect()
    });
    got.sort();
    expected.sort();
    assert!(got == expected, "{} bytes of {}", got.len(), expected.len());
}
