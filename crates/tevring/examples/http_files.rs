//! A static file server on hyper, which speaks HTTPS through rustls if given a certificate.
//!
//! ```text
//! cargo run --all-features --example http_files -- 127.0.0.1:8080 FOLDER [CERT.pem KEY.pem]
//! ```
//!
//! It prints the address it bound, and serves until SIGINT or SIGTERM.

use std::convert::Infallible;
use std::error::Error;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::{FutureExt, Stream, StreamExt, stream};
use futures_rustls::TlsAcceptor;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use futures_rustls::rustls::{ServerConfig, crypto::ring};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{ALLOW, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use smol_hyper::rt::FuturesIo;
use tevring::fs::File;
use tevring::net::{TcpListener, TcpStream};
use tevring::signal::{Signal, Signals};
use tevring::{Descriptor, op, task, time};

/// How much of a file is read at a time. hyper asks for more only as the client takes it.
const CHUNK: u64 = 64 * 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;
type Body = Either<Full<Bytes>, StreamBody<stream::BoxedLocal<io::Result<Frame<Bytes>>>>>;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (address, folder, identity) = match arguments.as_slice() {
        [address, folder] => (address, folder, None),
        [address, folder, chain, key] => (address, folder, Some((chain, key))),
        _ => {
            eprintln!("usage: http_files ADDRESS:PORT FOLDER [CERT.pem KEY.pem]");
            return ExitCode::from(2);
        }
    };
    let run = || {
        let tls = identity.map(|(chain, key)| tls_acceptor(chain, key)).transpose()?;
        tevring::block_on(serve(address, folder, tls))?
    };
    if let Err(error) = run() {
        eprintln!("http_files: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn tls_acceptor(chain: &str, key: &str) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(chain)
        .and_then(Iterator::collect)
        .map_err(|error| format!("cannot read certificates from {chain}: {error}"))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| format!("cannot read a key from {key}: {error}"))?;
    #[allow(deprecated, reason = "ring builds quickly; aws-lc-rs would add post-quantum keys")]
    let provider = ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok(Arc::new(config).into())
}

async fn serve(address: &str, folder: &str, tls: Option<TlsAcceptor>) -> Result<()> {
    let root = task::submit(op::Open::new(folder, libc::O_PATH | libc::O_DIRECTORY))
        .await
        .map_err(|error| format!("cannot open {folder}: {error}"))?;
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| format!("cannot listen on {address}: {error}"))?;
    let (interrupt, terminate) = (Signals::new(Signal::INT)?, Signals::new(Signal::TERM)?);
    println!("listening on {}", listener.local_addr()?);

    task::spawn(async move {
        loop {
            match listener.accept().await {
                // A failed connection concerns its client alone, so nobody awaits the task.
                Ok((client, _)) => drop(task::spawn(greet(client, tls.clone(), root.clone()))),
                Err(error) => eprintln!("http_files: cannot accept: {error}"),
            }
        }
    });
    interrupt.recv().or(terminate.recv()).await;
    Ok(())
}

async fn greet(client: TcpStream, tls: Option<TlsAcceptor>, root: Descriptor) -> Result<()> {
    client.set_nodelay(true)?;
    let Some(tls) = tls else {
        return converse(client, &root).await;
    };
    let client = time::timeout(HANDSHAKE_TIMEOUT, tls.accept(client)).await??;
    converse(FuturesIo::new(client), &root).await
}

async fn converse(
    client: impl hyper::rt::Read + hyper::rt::Write + Unpin,
    root: &Descriptor,
) -> Result<()> {
    let service = hyper::service::service_fn(|request| async move {
        Ok::<_, Infallible>(respond(request, root).await.unwrap_or_else(refusal))
    });
    // With a timer, hyper hangs up on a client that takes 30 s to send its headers.
    Ok(http1::Builder::new()
        .timer(tevring::hyper::Timer::new())
        .serve_connection(client, service)
        .await?)
}

async fn respond(
    request: Request<Incoming>,
    root: &Descriptor,
) -> Result<Response<Body>, StatusCode> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return Err(StatusCode::METHOD_NOT_ALLOWED);
    }
    let path = file_path(request.uri().path());
    let (file, length) = open_beneath(root, &path).await.map_err(status_of)?;
    // For HEAD, hyper drops the body unread.
    let mut response =
        Response::new(Either::Right(StreamBody::new(chunks(file, length).boxed_local())));
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type(&path)));
    Ok(response)
}

fn file_path(target: &str) -> PathBuf {
    let mut path: Vec<_> =
        percent_encoding::percent_decode_str(target.trim_start_matches('/')).collect();
    if target.ends_with('/') {
        path.extend(b"index.html");
    }
    OsString::from_vec(path).into()
}

/// Opens a regular file and gives its length. The kernel refuses any path that leaves `root`,
/// through `..` or a symbolic link, so there is no check here for a rename to race with.
async fn open_beneath(root: &Descriptor, path: &Path) -> io::Result<(File, u64)> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let open = op::Open::new(path, libc::O_RDONLY | libc::O_NONBLOCK);
    let file =
        File::from(task::submit(open.relative_to(root).resolve(libc::RESOLVE_BENEATH)).await?);
    let metadata = file.metadata().await?;
    if metadata.is_file() { Ok((file, metadata.len())) } else { Err(ErrorKind::NotFound.into()) }
}

/// The first `length` bytes of `file`. If it has shrunk, the error makes hyper hang up.
fn chunks(file: File, length: u64) -> impl Stream<Item = io::Result<Frame<Bytes>>> {
    stream::try_unfold((file, length), |(mut file, left)| async move {
        if left == 0 {
            return Ok(None);
        }
        let mut chunk = vec![0; left.min(CHUNK) as usize];
        let count = file.read(&mut chunk).await?;
        if count == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        chunk.truncate(count);
        Ok(Some((Frame::data(chunk.into()), (file, left - count as u64))))
    })
}

fn media_type(path: &Path) -> &'static str {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("html") => "text/html; charset=utf-8",
        Some("txt") => "text/plain; charset=utf-8",
        Some("css") => "text/css",
        Some("js") => "text/javascript",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}

fn status_of(error: io::Error) -> StatusCode {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => StatusCode::NOT_FOUND,
        // RESOLVE_BENEATH reports an escape as EXDEV.
        ErrorKind::PermissionDenied | ErrorKind::CrossesDevices => StatusCode::FORBIDDEN,
        ErrorKind::InvalidInput | ErrorKind::InvalidFilename => StatusCode::BAD_REQUEST,
        _ => {
            eprintln!("http_files: cannot open a file: {error}");
            StatusCode::INTERNAL_SERVER_ERROR
        }
    }
}

fn refusal(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Either::Left(format!("{status}\n").into()));
    *response.status_mut() = status;
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}
