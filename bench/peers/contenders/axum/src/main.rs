//! One axum app: on our listener and files with `--tevring`, and otherwise on tokio's, with its
//! current-thread scheduler.

#[cfg(tokio_unstable)]
mod we_wait;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router, extract};
use serde::Serialize;
use tokio::runtime::Builder;

#[derive(Serialize)]
struct Greeting {
    message: &'static str,
}

fn app<F>(folder: &'static Path, read: fn(PathBuf) -> F) -> Router
where
    F: Future<Output = io::Result<Vec<u8>>> + Send + 'static,
{
    let file = move |extract::Path(name): extract::Path<String>| async move {
        read(folder.join(name)).await.map_err(|_| StatusCode::NOT_FOUND)
    };
    Router::new()
        .route("/", get(async || Json(Greeting { message: "Hello, world!" })))
        .route("/{name}", get(file))
        // axum advises this, so that the routes are not built again for each request.
        .with_state(())
}

fn main() -> Result<()> {
    let has_flag = |flag| std::env::args().any(|word| word == flag);
    let folder = std::env::args().next_back().context("expected: [FLAG...] http FOLDER")?;
    let (folder, listener) = (Path::new(folder.leak()), kit::echo::listen()?);
    let on_ours = move |listener| async move {
        let listener = tevring::net::TcpListener::from_std(listener)?;
        Ok(axum::serve(listener, app(folder, tevring::fs::read)).await?)
    };
    if has_flag("--we-wait") {
        #[cfg(tokio_unstable)]
        return we_wait::block_on(on_ours(listener));
        #[cfg(not(tokio_unstable))]
        anyhow::bail!("--we-wait needs a build with RUSTFLAGS='--cfg tokio_unstable'");
    }
    if has_flag("--tevring") {
        return tevring::tokio::block_on(on_ours(listener))?;
    }
    let mut builder = Builder::new_current_thread();
    if has_flag("--capped") {
        builder.max_blocking_threads(1);
    }
    builder.enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        Ok(axum::serve(listener, app(folder, tokio::fs::read)).await?)
    })
}
