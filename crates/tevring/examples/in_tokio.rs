//! tevring inside a tokio program, on the same thread: tokio does the waiting for both.
//!
//! ```text
//! cargo run --example in_tokio -- FILE...
//! ```
//!
//! A tokio task names the files, and a tevring task looks up their sizes.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tevring::{Context, Pass};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::mpsc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let (sender, mut paths) = mpsc::channel(1);
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    tokio::spawn(async move {
        for path in arguments {
            tokio::time::sleep(Duration::from_millis(10)).await;
            if sender.send(path).await.is_err() {
                break;
            }
        }
    });

    let context = Context::new()?;
    let sizes = context.spawn(async move {
        while let Some(path) = paths.recv().await {
            println!("{} {}", tevring::fs::metadata(&path).await?.len(), path.display());
            tevring::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    });
    tokio::select! {
        outcome = sizes => outcome?,
        Err(error) = drive(&context) => Err(error),
    }
}

/// Runs `context` for as long as tokio polls this future.
async fn drive(context: &Context) -> io::Result<Infallible> {
    let embedding = context.embed()?;
    #[allow(unsafe_code)]
    // SAFETY: an `Embedding` owns its descriptor, and keeps the same one for as long as it lives.
    let embedding = unsafe { AsyncFd::register_with_interest(embedding, Interest::READABLE) }?;
    loop {
        // tokio's readiness is edge-triggered, so wait only once the context is idle.
        while matches!(context.step()?, Pass::Handled | Pass::Woken) {
            tokio::task::consume_budget().await;
        }
        let timeout = embedding.get_ref().prepare()?.unwrap_or(Duration::MAX);
        if let Ok(ready) = tokio::time::timeout(timeout, embedding.readable()).await {
            ready?.clear_ready();
        }
    }
}
