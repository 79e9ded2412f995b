//! Copies a file with its extended attributes, never blocking the loop. The target must be new.
//!
//! ```text
//! cargo run --example copy_with_xattrs -- SOURCE TARGET
//! ```

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tevring::fs::File;

fn main() -> io::Result<ExitCode> {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [source, target] = arguments.as_slice() else {
        eprintln!("usage: copy_with_xattrs SOURCE TARGET");
        return Ok(ExitCode::from(2));
    };
    if let Err(error) = tevring::block_on(copy(source, target))? {
        eprintln!("copy_with_xattrs: cannot copy {source:?} to {target:?}: {error}");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

async fn copy(source: &Path, target: &Path) -> io::Result<()> {
    let mut source = File::open(source).await?;
    // The owner must be able to write, or the kernel refuses to set `user.*` attributes.
    let mode = source.metadata().await?.mode() & 0o777 | 0o200;
    let mut target = File::options().write(true).create_new(true).mode(mode).open(target).await?;

    let mut buffer = vec![0; 256 * 1024];
    loop {
        match source.read(&mut buffer).await? {
            0 => break,
            count => target.write_all(&buffer[..count]).await?,
        }
    }
    for name in source.list_xattr().await? {
        // `None` means that it was removed after the listing.
        if let Some(value) = source.get_xattr(&name).await? {
            target.set_xattr(&name, &value).await?;
        }
    }
    target.sync_all().await
}
