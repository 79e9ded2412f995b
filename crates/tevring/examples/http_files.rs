//! A static file server on hyper, which speaks HTTPS through rustls if given a certificate.
//!
//! ```text
//! cargo run --all-features --example http_files -- 127.0.0.1:8080 FOLDER [CERT.pem KEY.pem]
//! ```
//!
//! It prints the address it bound, and serves until SIGINT or SIGTERM. Without TLS, a large file
//! goes past hyper by `send_file`.

use std::cell::Cell;
use std::convert::Infallible;
use std::error::Error;
use std::ffi::OsString;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_lite::{FutureExt, Stream, StreamExt, stream};
use futures_rustls::TlsAcceptor;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use futures_rustls::rustls::{ServerConfig, crypto::ring};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{ALLOW, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use rustix::net::sockopt::set_tcp_cork;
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
        let link = Rc::new(Link::new(client));
        return converse(Plain(link.clone()), Some(&link), &root).await;
    };
    let client = time::timeout(HANDSHAKE_TIMEOUT, tls.accept(client)).await??;
    converse(FuturesIo::new(client), None, &root).await
}

async fn converse(
    client: impl Read + Write + Unpin,
    link: Option<&Rc<Link>>,
    root: &Descriptor,
) -> Result<()> {
    let service = hyper::service::service_fn(|request| async move {
        Ok::<_, Infallible>(respond(request, link, root).await.unwrap_or_else(refusal))
    });
    // With a timer, hyper hangs up on a client that takes 30 s to send its headers.
    Ok(http1::Builder::new()
        .timer(tevring::hyper::Timer::new())
        .serve_connection(client, service)
        .await?)
}

async fn respond(
    request: Request<Incoming>,
    link: Option<&Rc<Link>>,
    root: &Descriptor,
) -> Result<Response<Body>, StatusCode> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return Err(StatusCode::METHOD_NOT_ALLOWED);
    }
    let path = file_path(request.uri().path());
    let (file, length) = open_beneath(root, &path).await.map_err(status_of)?;
    // For HEAD, hyper drops the body unread.
    let frames = match link {
        Some(link) if length > CHUNK => sent_directly(link.clone(), file, length).boxed_local(),
        // A small file leaves in one segment with its head.
        _ => chunks(file, length).boxed_local(),
    };
    let mut response = Response::new(Either::Right(StreamBody::new(frames)));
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

/// Like `chunks`, but sends the file itself. hyper counts a body's bytes, so it is given as many
/// zeroes, which [`Plain`] leaves out.
fn sent_directly(
    link: Rc<Link>,
    file: File,
    length: u64,
) -> impl Stream<Item = io::Result<Frame<Bytes>>> {
    static ZEROES: [u8; CHUNK as usize] = [0; CHUNK as usize];
    stream::try_unfold((Some((link, file)), length), |(unsent, left)| async move {
        if let Some((link, file)) = unsent {
            // The cork makes the head share a segment with the start of the file.
            link.stream.with_fd(|socket| set_tcp_cork(socket, true))??;
            link.head_is_out().await;
            if link.stream.send_file(&file, 0..left).await? < left {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            link.stream.with_fd(|socket| set_tcp_cork(socket, false))??;
            link.to_leave_out.set(left as usize);
        }
        let zeroes = Bytes::from_static(&ZEROES[..left.min(CHUNK) as usize]);
        Ok((left > 0).then(|| (Frame::data(zeroes), (None, left.saturating_sub(CHUNK)))))
    })
}

/// A connection without TLS, which hyper shares with the bodies.
struct Link {
    stream: TcpStream,
    is_flushed: Cell<bool>,
    awaiting_flush: Cell<Option<Waker>>,
    to_leave_out: Cell<usize>,
}

impl Link {
    fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            is_flushed: false.into(),
            awaiting_flush: None.into(),
            to_leave_out: 0.into(),
        }
    }

    /// hyper has buffered the head when it first polls a body, and flushes if that is pending.
    async fn head_is_out(&self) {
        self.is_flushed.set(false);
        poll_fn(|cx| {
            if self.is_flushed.get() {
                return Poll::Ready(());
            }
            self.awaiting_flush.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await
    }
}

/// hyper's end of a [`Link`].
struct Plain(Rc<Link>);

impl Read for Plain {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut &self.0.stream).poll_read(cx, buffer)
    }
}

impl Write for Plain {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Link { stream, to_leave_out, .. } = &*self.0;
        match to_leave_out.get().min(slices.iter().map(|slice| slice.len()).sum()) {
            0 => Pin::new(&mut &*stream).poll_write_vectored(cx, slices),
            count => {
                to_leave_out.set(to_leave_out.get() - count);
                Poll::Ready(Ok(count))
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut &self.0.stream).poll_flush(cx))?;
        self.0.is_flushed.set(true);
        self.0.awaiting_flush.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut &self.0.stream).poll_shutdown(cx)
    }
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
