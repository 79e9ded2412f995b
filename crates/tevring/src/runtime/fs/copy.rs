//! Copying a file.

use std::io::{self, Read};
use std::path::Path;

use super::file::File;
use crate::op::on_thread::OnThread;
use crate::runtime::buffers::LARGEST_PIECE;
use crate::runtime::task::run;

/// What one trip to a worker thread moves, and so all that a dropped copy goes on with.
const LARGEST_STEP: u64 = 16 << 20;

/// Gives `to` the contents and permission bits of the regular file `from`, and returns its length.
///
/// The kernel does the copying, where it can. If this is dropped, `to` is left with a part.
///
/// ```
/// use tevring::fs;
///
/// let copy = std::env::temp_dir().join(format!("copy-{}", std::process::id()));
/// tevring::block_on(async {
///     let len = fs::copy("/etc/passwd", &copy).await?;
///     assert_eq!(fs::metadata(&copy).await?.len(), len);
///     fs::remove_file(&copy).await
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub async fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<u64> {
    let mut source = File::open(from).await?;
    let copied = copy_to_path(&mut source, to.as_ref()).await;
    // As with std, an error in closing it takes nothing from what was read.
    let _ = source.close().await;
    copied
}

async fn copy_to_path(source: &mut File, to: &Path) -> io::Result<u64> {
    let metadata = source.metadata().await?;
    if !metadata.is_file() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "the source is not a regular file",
        ));
    }
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(metadata.mode() & 0o7777);
    let mut target = options.open(to).await?;
    let copying = async {
        if !target.metadata().await?.is_file() {
            return read_and_write(source, &mut target).await;
        }
        target.set_permissions(metadata.permissions()).await?;
        copy_in_steps(source, &target).await
    };
    let copied = copying.await;
    let closed = target.close().await;
    copied.and_then(|len| closed.map(|()| len))
}

async fn copy_in_steps(source: &File, target: &File) -> io::Result<u64> {
    let mut total = 0;
    loop {
        let step =
            run(OnThread::copying(source.descriptor()?, target.descriptor()?, |from, mut to| {
                io::copy(&mut from.take(LARGEST_STEP), &mut to)
            }));
        let count = step.await??;
        total += count;
        if count < LARGEST_STEP {
            return Ok(total);
        }
    }
}

/// For a FIFO or a device, for which no worker thread may wait.
async fn read_and_write(source: &mut File, target: &mut File) -> io::Result<u64> {
    let (mut piece, mut total) = (vec![0; LARGEST_PIECE], 0);
    while let count @ 1.. = source.read(&mut piece).await? {
        target.write_all(&piece[..count]).await?;
        total += count as u64;
    }
    Ok(total)
}
