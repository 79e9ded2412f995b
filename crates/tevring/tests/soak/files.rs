//! Files that are written, read back and removed.

use std::rc::Rc;

use fastrand::Rng;
use futures_lite::future::poll_once;
use tevring::fs;
use tevring::op::{self, Operation};
use tevring::task::{spawn, submit, with_context, yield_now};

use crate::stage::Stage;

pub async fn by_operations(stage: Rc<Stage>, mut rng: Rng) {
    let (path, bytes) = (stage.new_path(), stage.message(&mut rng));
    let open = op::Open::new(&path, libc::O_RDWR | libc::O_CREAT | libc::O_EXCL).mode(0o600);
    let file = submit(if rng.bool() { open.direct() } else { open }).await.unwrap();
    if !file.is_direct() && rng.bool() {
        with_context(|ctx| ctx.register(&file)).expect("this is a task").unwrap();
    }
    let offset = rng.u64(..8192);
    let write = op::Write::new(&file, bytes.to_vec()).at(offset);
    let ((written, _), metadata) = submit(write.then(op::Statx::path(&path))).await;
    stage.tally.file_bytes_written.add(written.unwrap());
    assert_eq!(metadata.unwrap().len(), offset + bytes.len() as u64);

    let mut got = Vec::new();
    while got.len() < bytes.len() {
        let read = op::Read::new(&file, Vec::with_capacity(32 << 10)).at(offset + got.len() as u64);
        let (count, buffer) = submit(read).await;
        assert_ne!(count.unwrap(), 0, "the file ended early");
        got.extend(buffer);
    }
    assert!(got == bytes, "the file differs from what was written");
    stage.tally.file_bytes_read.add(got.len());
    submit(op::Unlink::new(&path)).await.unwrap();
    submit(op::Close::new(&file)).await.unwrap();
}

pub async fn by_async_file(stage: Rc<Stage>, mut rng: Rng) {
    let (old, new, bytes) = (stage.new_path(), stage.new_path(), stage.message(&mut rng));
    fs::write(&old, bytes).await.unwrap();
    stage.tally.file_bytes_written.add(bytes.len());
    fs::rename(&old, &new).await.unwrap();
    let label = &bytes[..bytes.len().min(64)];
    match fs::set_xattr(&new, "user.soak", label).await {
        Ok(()) => assert_eq!(fs::get_xattr(&new, "user.soak").await.unwrap().unwrap(), label),
        Err(error) => assert_eq!(error.raw_os_error(), Some(libc::EOPNOTSUPP)),
    }
    let got = fs::read(&new).await.unwrap();
    assert!(got == bytes, "the file differs from what was written");
    stage.tally.file_bytes_read.add(got.len());
    fs::remove_file(&new).await.unwrap();
}

/// The thread keeps up to 4 MiB of spare buffers, which would hide a slow leak. These reads, more
/// than a round ever has at once, each trade one for a buffer of a single byte.
pub async fn flush_spare_buffers() {
    let zeroes = Rc::new(fs::File::open("/dev/zero").await.unwrap());
    let read = |zeroes: Rc<fs::File>| spawn(async move { zeroes.read_at(&mut [1], 0).await });
    for read in std::iter::repeat_n(zeroes, 40).map(read).collect::<Vec<_>>() {
        assert_eq!(read.await.unwrap().unwrap(), 1);
    }
}

/// An open that is dropped at about the moment it succeeds must leave no descriptor.
pub async fn abandoned_open(stage: Rc<Stage>, mut rng: Rng) {
    let mut open = std::pin::pin!(fs::File::open("/dev/null"));
    for _ in 0..rng.u8(1..12) {
        if let Some(file) = poll_once(open.as_mut()).await {
            return drop(file.unwrap());
        }
        yield_now().await;
    }
    stage.tally.cancels.add(1);
}
