//! Directories, links, copies, permissions and times give what std's do.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use futures_lite::future::poll_once;
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::geteuid;
use tempfile::TempDir;
use tevring::fs::{self, DirBuilder, File, FileTimes};
use tevring::task::{set_max_blocking_threads, spawn_blocking, yield_now};
use tevring_testkit::{Setup, skip};

use crate::support::impatience::Impatience;
use crate::support::{
    Outcome, assert_fails_alike, assert_same_bytes, is_main, limit_descriptors, numbered, run,
};

tests! {
    tasks: [
        every_call_on_every_sort_of_path_does_as_with_std,
        entries_are_described_as_by_std,
        a_directory_that_is_removed_while_it_is_listed_ends,
        no_link_is_followed_in_removing_a_tree,
        a_deep_tree_is_made_and_removed,
        a_copy_goes_to_a_fifo_and_comes_from_proc,
        times_and_permissions_are_set,
        a_dropped_change_does_not_land_after_the_next_call,
        calls_do_not_wait_for_blocking_work,
        calls_run_as_the_calling_thread,
    ],
    on_every_setup: [dropped_calls_lose_no_entry, a_large_file_is_copied],
}

/// Never called: it only has to compile.
#[expect(dead_code)]
fn everything_is_send(mut entries: fs::ReadDir, entry: fs::DirEntry, mut file: File) {
    fn is_send(_: impl Send) {}
    macro_rules! all_are_send {
        ($($value:expr),* $(,)?) => { $(is_send($value);)* };
    }
    let (path, mode) = ("", || Permissions::from_mode(0o600));
    all_are_send! {
        &entries, &entry, fs::read_dir(path), entries.next_entry(), entry.metadata(), entry.file_type(),
        fs::create_dir_all(path), DirBuilder::new().create(path), fs::remove_dir_all(path),
        fs::copy(path, path), fs::hard_link(path, path), fs::symlink(path, path), fs::read_link(path),
        fs::canonicalize(path), fs::try_exists(path), fs::set_permissions(path, mode()),
        file.set_permissions(mode()), file.set_times(FileTimes::new()), file.try_clone(),
        file.set_modified(SystemTime::now()), file.flush(),
    }
}

/// In memory if possible, since thousands of files are made.
fn scratch() -> std::io::Result<TempDir> {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())
}

/// A folder with one of each sort of file.
fn specimens() -> std::io::Result<TempDir> {
    let top = scratch()?;
    let at = |name| top.path().join(name);
    std::fs::create_dir_all(at("folder/inner"))?;
    std::fs::write(at("folder/inner/file"), "deep")?;
    std::fs::write(at("file"), "text")?;
    std::fs::set_permissions(at("file"), Permissions::from_mode(0o741))?;
    for (link, original) in
        [("to-file", "file"), ("to-folder", "folder"), ("dangling", "none"), ("loop", "loop")]
    {
        symlink(original, at(link))?;
    }
    Ok(top)
}

/// All that is in a folder: each path, mode, link count and contents.
fn snapshot(top: &Path) -> BTreeSet<(PathBuf, u32, u64, Vec<u8>)> {
    let (mut found, mut folders) = (BTreeSet::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let status = path.symlink_metadata().unwrap();
            let contents = std::fs::read(&path).unwrap_or_default();
            found.insert((
                path.strip_prefix(top).unwrap().into(),
                status.mode(),
                status.nlink(),
                contents,
            ));
            folders.extend(status.is_dir().then_some(path));
        }
    }
    found
}

async fn every_call_on_every_sort_of_path_does_as_with_std() -> Outcome {
    const PATHS: [&str; 13] = [
        "file",
        "folder",
        "to-file",
        "to-folder",
        "dangling",
        "loop",
        "new",
        "new/a/b",
        "file/a",
        "dangling/a",
        "folder/../new/./a/..",
        "",
        "nul\0",
    ];
    let home = std::env::current_dir()?;
    macro_rules! compare {
        ($path:ident: $($ours:expr, $std:expr;)*) => {$(
            let (mut mine, mut theirs) = (specimens()?, specimens()?);
            for $path in PATHS {
                let before = snapshot(theirs.path());
                let tell = |top: &TempDir, result: String| result.replace(top.path().to_str().unwrap(), "");
                std::env::set_current_dir(&mine)?;
                let ours = $ours.await.map(|it| tell(&mine, format!("{it:?}")));
                std::env::set_current_dir(&theirs)?;
                let std = $std.map(|it| tell(&theirs, format!("{it:?}")));
                let case = format!("{} of {:?}", stringify!($ours), $path);
                assert_eq!(ours.as_ref().ok(), std.as_ref().ok(), "{case}");
                if std.is_err() {
                    assert_fails_alike(ours, std);
                }
                let after = snapshot(theirs.path());
                assert_eq!(snapshot(mine.path()), after, "{case}");
                if after != before {
                    (mine, theirs) = (specimens()?, specimens()?);
                }
            }
        )*};
    }
    let mode = || Permissions::from_mode(0o750);
    compare! { path:
        fs::create_dir_all(path), std::fs::create_dir_all(path);
        DirBuilder::new().create(path), std::fs::create_dir(path);
        fs::remove_dir_all(path), std::fs::remove_dir_all(path);
        fs::copy("file", path), std::fs::copy("file", path);
        fs::copy(path, "copy"), std::fs::copy(path, "copy");
        fs::hard_link(path, "link"), std::fs::hard_link(path, "link");
        fs::symlink("file", path), symlink("file", path);
        fs::read_link(path), std::fs::read_link(path);
        fs::canonicalize(path), std::fs::canonicalize(path);
        fs::try_exists(path), std::fs::exists(path);
        fs::set_permissions(path, mode()), std::fs::set_permissions(path, mode());
        async { fs::read_dir(path).await.map(drop) }, std::fs::read_dir(path).map(drop);
    }
    Ok(std::env::set_current_dir(home)?)
}

fn unix_facts(it: &impl MetadataExt) -> ([i64; 6], [u64; 7], [u32; 3]) {
    let times =
        [it.atime(), it.atime_nsec(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
    let sizes = [it.dev(), it.rdev(), it.ino(), it.nlink(), it.size(), it.blksize(), it.blocks()];
    (times, sizes, [it.mode(), it.uid(), it.gid()])
}

async fn entries_are_described_as_by_std() -> Outcome {
    macro_rules! sorts {
        ($it:expr) => {
            [
                $it.is_file(),
                $it.is_dir(),
                $it.is_symlink(),
                $it.is_fifo(),
                $it.is_socket(),
                $it.is_char_device(),
                $it.is_block_device(),
            ]
        };
    }
    let (top, elsewhere) = (specimens()?, scratch()?);
    mkfifoat(CWD, top.path().join("fifo"), Mode::RWXU)?;
    let _socket = std::os::unix::net::UnixListener::bind(top.path().join("socket"))?;
    let (mut ours, std) = (fs::read_dir(&top).await?, std::fs::read_dir(&top)?);
    let std = std.collect::<Result<Vec<_>, _>>()?;
    std::fs::rename(&top, elsewhere.path().join("moved"))?;
    for std in std {
        let entry = ours.next_entry().await?.ok_or("an entry is missing")?;
        assert_eq!((entry.path(), entry.file_name()), (std.path(), std.file_name()));
        assert_eq!(entry.ino(), std::os::unix::fs::DirEntryExt::ino(&std));
        let (file_type, metadata) = (entry.file_type().await?, entry.metadata().await?);
        assert_eq!(sorts!(file_type), sorts!(std.file_type()?));
        assert_eq!(
            (metadata.file_type(), metadata.permissions()),
            (file_type, std.metadata()?.permissions())
        );
        assert_eq!(unix_facts(&metadata), unix_facts(&std.metadata()?));
    }
    assert!(ours.next_entry().await?.is_none() && ours.next_entry().await?.is_none());

    // Nothing here is examined at once.
    let entry =
        fs::read_dir("/proc/self/fdinfo").await?.next_entry().await?.ok_or("it is empty")?;
    assert_eq!(entry.metadata().await?.mode(), entry.path().symlink_metadata()?.mode());
    Ok(())
}

/// Long names, so that few make several batches.
fn fill(folder: &Path, count: usize) -> std::io::Result<BTreeSet<PathBuf>> {
    let paths = BTreeSet::from_iter((0..count).map(|number| folder.join(format!("{number:0200}"))));
    paths.iter().try_for_each(|path| std::fs::write(path, "")).map(|()| paths)
}

fn dropped_calls_lose_no_entry(setup: &Setup) {
    let top = scratch().unwrap();
    let mut expected = fill(top.path(), 1200).unwrap();
    let mut entries = setup.context().block_on(fs::read_dir(&top)).unwrap().unwrap();
    // A context ends with a batch under way.
    run(&setup.context(), async {
        while let Some(entry) = poll_once(entries.next_entry()).await {
            assert!(expected.remove(&entry?.unwrap().path()));
            yield_now().await;
        }
        Ok(())
    });
    run(&setup.context(), async {
        assert!(entries.next_entry().await.is_err(), "its context has gone");
        let mut impatience = Impatience::new(1);
        while let Some(entry) = impatience.insist(async || entries.next_entry().await).await? {
            assert!(expected.remove(&entry.path()), "{entry:?} came twice");
        }
        impatience.assert_dropped(1);
        assert_eq!(expected.len(), 0);
        fs::remove_dir_all(&top).await?;
        assert!(!top.path().exists());
        Ok(())
    });
}

async fn a_directory_that_is_removed_while_it_is_listed_ends() -> Outcome {
    let top = scratch()?;
    fill(top.path(), 400)?;
    let (mut entries, mut count) = (fs::read_dir(&top).await?, 0);
    top.close()?;
    while entries.next_entry().await?.is_some() {
        count += 1;
    }
    assert!((1..400).contains(&count), "{count} entries had been read ahead");
    Ok(())
}

async fn no_link_is_followed_in_removing_a_tree() -> Outcome {
    let (outside, top) = (specimens()?, specimens()?);
    let before = snapshot(outside.path());
    symlink(&outside, top.path().join("folder/inner/out"))?;
    symlink(outside.path().join("file"), top.path().join("folder/to-file"))?;
    symlink(&outside, top.path().join("out"))?;
    fs::remove_dir_all(top.path().join("out")).await?;
    fs::remove_dir_all(&top).await?;
    assert!(!top.path().exists());
    assert_eq!(snapshot(outside.path()), before);
    Ok(())
}

async fn a_deep_tree_is_made_and_removed() -> Outcome {
    let top = scratch()?;
    let deepest = top.path().join("a/".repeat(1500));
    limit_descriptors(100);
    DirBuilder::new().recursive(true).mode(0o700).create(&deepest).await?;
    assert_eq!(deepest.metadata()?.mode(), libc::S_IFDIR | 0o700);
    assert_fails_alike(fs::remove_dir_all(&top).await, std::fs::remove_dir_all(&top));
    limit_descriptors(2000);
    fs::remove_dir_all(&top).await?;
    assert!(!top.path().exists());
    Ok(())
}

fn a_large_file_is_copied(setup: &Setup) {
    let top = tempfile::tempdir().unwrap();
    let (from, to) = (top.path().join("from"), top.path().join("to"));
    let lengths: &[usize] =
        if is_main(setup) { &[(32 << 20) + 1, 16 << 20, 0] } else { &[300_000, 0] };
    for bytes in lengths.iter().map(|&length| numbered(length)) {
        std::fs::write(&from, &bytes).unwrap();
        let copied = setup.context().block_on(fs::copy(&from, &to)).unwrap();
        assert_eq!(copied.unwrap(), bytes.len() as u64);
        assert_same_bytes(&std::fs::read(&to).unwrap(), &bytes);
    }
}

async fn a_copy_goes_to_a_fifo_and_comes_from_proc() -> Outcome {
    let (top, bytes) = (scratch()?, numbered(300_000));
    let (file, fifo) = (top.path().join("file"), top.path().join("fifo"));
    fs::copy("/proc/version", &file).await?;
    assert_eq!(std::fs::read(&file)?, std::fs::read("/proc/version")?);

    std::fs::remove_file(&file).and_then(|()| std::fs::write(&file, &bytes))?;
    mkfifoat(CWD, &fifo, Mode::RWXU)?;
    let (path, mut got) = (fifo.clone(), Vec::new());
    let reader = spawn_blocking(|| std::fs::File::open(path)?.read_to_end(&mut got).map(|_| got));
    assert_eq!(fs::copy(&file, &fifo).await?, 300_000);
    assert_same_bytes(&reader.await??, &bytes);
    assert_eq!(fifo.metadata()?.mode(), libc::S_IFIFO | 0o700);
    assert_fails_alike(fs::copy(&file, "/dev/full").await, std::fs::copy(&file, "/dev/full"));
    Ok(())
}

async fn times_and_permissions_are_set() -> Outcome {
    let top = scratch()?;
    let path = top.path().join("file");
    let file = File::create(&path).await?;
    let [early, late, later] =
        [1, 2, 3].map(|it| SystemTime::UNIX_EPOCH + Duration::new(it << 20, 7));
    file.set_times(FileTimes::new().set_accessed(early).set_modified(late)).await?;
    assert_eq!(path.metadata()?.modified()?, late);
    file.set_modified(later).await?;
    let mut permissions = file.metadata().await?.permissions();
    permissions.set_readonly(true);
    file.set_permissions(permissions.clone()).await?;
    let found = path.metadata()?;
    assert_eq!(
        (found.accessed()?, found.modified()?, found.permissions()),
        (early, later, permissions)
    );
    Ok(())
}

async fn a_dropped_change_does_not_land_after_the_next_call() -> Outcome {
    let top = scratch()?;
    let (source, folder) = (top.path().join("source"), top.path().join("folder"));
    let file = folder.join("file");
    std::fs::write(&source, numbered(1 << 20))?;
    for turns in 0..24 {
        fs::create_dir_all(&folder).await?;
        fill(&folder, if turns % 2 == 0 { 0 } else { 30 })?;
        let mut change = Box::pin(async {
            match turns % 2 {
                0 => fs::copy(&source, &file).await.map(drop),
                _ => fs::remove_dir_all(&folder).await,
            }
        });
        for _ in 0..turns * turns {
            if poll_once(&mut change).await.is_some() {
                break;
            }
            yield_now().await;
        }
        drop(change);
        fs::create_dir_all(&folder).await?;
        fs::write(&file, "last").await?;
        assert_same_bytes(&fs::read(&file).await?, b"last");
    }
    Ok(())
}

async fn calls_do_not_wait_for_blocking_work() -> Outcome {
    set_max_blocking_threads(1)?;
    let ((release, released), top) = (std::sync::mpsc::channel::<()>(), scratch()?);
    let blocked = spawn_blocking(move || released.recv());
    fs::create_dir_all(top.path().join("a/b")).await?;
    std::fs::write(top.path().join("original"), "text")?;
    fs::copy(top.path().join("original"), top.path().join("copy")).await?;
    assert!(fs::read_dir(fs::canonicalize(&top).await?).await?.next_entry().await?.is_some());
    fs::remove_dir_all(&top).await?;
    release.send(())?;
    Ok(blocked.await??)
}

async fn calls_run_as_the_calling_thread() -> Outcome {
    if !geteuid().is_root() {
        skip("only root can change its user");
    }
    let switch =
        |id| rustix::thread::set_thread_res_uid(None, rustix::process::Uid::from_raw(id), None);
    let (private, public) = (specimens()?, scratch()?);
    std::fs::set_permissions(&private, Permissions::from_mode(0o700))?;
    // This starts a worker thread as root.
    fs::set_permissions(&public, Permissions::from_mode(0o777)).await?;
    switch(65534)?;
    let (listed, removed) = (fs::read_dir(&private).await, fs::remove_dir_all(&private).await);
    let made = fs::create_dir_all(public.path().join("a/b")).await;
    switch(0)?;
    assert_eq!(
        [listed.unwrap_err().kind(), removed.unwrap_err().kind()],
        [ErrorKind::PermissionDenied; 2]
    );
    assert_eq!(made.and(public.path().join("a/b").metadata())?.uid(), 65534);
    Ok(())
}
