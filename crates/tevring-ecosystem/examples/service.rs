//! A file store on axum: uploads and downloads of any size, a JSON listing, a WebSocket that tells
//! of each upload, a timeout on every request, and a graceful shutdown at Ctrl-C.
//!
//! `service_on_tokio.rs` is the original, and `service.rs` is its port to tevring.
//!
//! ```text
//! cargo run -p tevring-ecosystem --example service -- 127.0.0.1:7000 FOLDER
//! ```

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use axum::body::Body;
use axum::extract::ws::{Message, WebSocketUpgrade};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use futures::TryStreamExt;
use serde::Serialize;
use tevring::net::TcpListener;
use tevring::{fs, signal, time};
use tokio::sync::broadcast;
use tokio_util::io::{ReaderStream, StreamReader};
use tower_http::timeout::TimeoutLayer;

const LONGEST_REQUEST: Duration = Duration::from_secs(60);
const PING_PERIOD: Duration = Duration::from_secs(20);

#[derive(Clone)]
struct Store {
    folder: PathBuf,
    uploads: broadcast::Sender<String>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    size: u64,
}

type Reply<T> = Result<T, (StatusCode, String)>;

#[tevring::main(tokio)]
async fn main() -> io::Result<()> {
    let [_, address, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        eprintln!("usage: service ADDRESS:PORT FOLDER");
        std::process::exit(2);
    };
    fs::create_dir_all(folder).await?;
    let app = Router::new()
        .route("/files", get(list))
        .route("/files/{name}", get(download).put(upload))
        .route("/uploads", get(follow))
        .layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, LONGEST_REQUEST))
        .with_state(Store { folder: folder.into(), uploads: broadcast::Sender::new(64) });
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    let interrupted = async { signal::ctrl_c().await.expect("SIGINT can be caught") };
    axum::serve(listener, app).with_graceful_shutdown(interrupted).await
}

impl Store {
    fn path_of(&self, name: &str) -> Reply<PathBuf> {
        if name.contains('/') || name.starts_with('.') {
            return Err((StatusCode::BAD_REQUEST, "a name has no slash, and no dot first".into()));
        }
        Ok(self.folder.join(name))
    }
}

fn failure(error: io::Error) -> (StatusCode, String) {
    match error.kind() {
        io::ErrorKind::NotFound => (StatusCode::NOT_FOUND, error.to_string()),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

async fn list(State(store): State<Store>) -> Reply<Json<Vec<Entry>>> {
    let (mut entries, mut all) = (fs::read_dir(&store.folder).await.map_err(failure)?, Vec::new());
    while let Some(entry) = entries.next_entry().await.map_err(failure)? {
        let size = entry.metadata().await.map_err(failure)?.len();
        all.push(Entry { name: entry.file_name().to_string_lossy().into(), size });
    }
    Ok(Json(all))
}

async fn download(State(store): State<Store>, Path(name): Path<String>) -> Reply<Body> {
    let file = fs::File::open(store.path_of(&name)?).await.map_err(failure)?;
    Ok(Body::from_stream(ReaderStream::with_capacity(file, 64 << 10)))
}

async fn upload(State(store): State<Store>, Path(name): Path<String>, body: Body) -> Reply<()> {
    let mut body = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let mut file = fs::File::create(store.path_of(&name)?).await.map_err(failure)?;
    tokio::io::copy_buf(&mut body, &mut file).await.map_err(failure)?;
    file.sync_data().await.map_err(failure)?;
    _ = store.uploads.send(name);
    Ok(())
}

async fn follow(State(store): State<Store>, upgrade: WebSocketUpgrade) -> Response {
    let mut uploads = store.uploads.subscribe();
    upgrade.on_upgrade(async move |mut socket| {
        loop {
            let message = match time::timeout(PING_PERIOD, uploads.recv()).await {
                Ok(Ok(name)) => Message::text(name),
                Ok(Err(_)) => break,
                Err(_) => Message::Ping(Default::default()),
            };
            if socket.send(message).await.is_err() {
                break;
            }
        }
    })
}
