//! The hyper server that runs on both tevring and tokio: a fixed reply at `/`, and a folder's files.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use futures_util::{Stream, stream};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::{Body, Bytes, Frame};
use hyper::header::CONTENT_LENGTH;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, Uri, rt};
use kit::serving::GREETING;

const CHUNK: u64 = 64 * 1024;

/// A runtime's files.
#[allow(async_fn_in_trait)]
pub trait File: Sized + 'static {
    async fn read_whole(path: PathBuf) -> io::Result<Vec<u8>>;
    /// Gives the length too.
    async fn open(path: PathBuf) -> io::Result<(Self, u64)>;
    async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize>;
}

#[derive(Clone, Copy)]
pub struct Site {
    folder: &'static Path,
    /// Each file is read into memory by one `fs::read`, instead of being streamed.
    whole: bool,
}

pub fn has_flag(flag: &str) -> bool {
    std::env::args().any(|word| word == flag)
}

impl Site {
    pub fn from_command_line() -> Result<Self> {
        let words = std::env::args().skip(1).map(|word| &*word.leak()).collect::<Vec<_>>();
        match words[..] {
            [.., "http", folder] => {
                Ok(Self { folder: Path::new(folder), whole: has_flag("--whole") })
            }
            _ => bail!("expected: [FLAG...] http FOLDER"),
        }
    }

    pub async fn converse<F: File>(
        self,
        client: impl rt::Read + rt::Write + Unpin,
    ) -> hyper::Result<()> {
        let service = service_fn(move |request| self.respond::<F>(request.into_parts().0.uri));
        http1::Builder::new().serve_connection(client, service).await
    }

    async fn respond<F: File>(
        self,
        target: Uri,
    ) -> io::Result<Response<Either<Full<Bytes>, impl Body<Data = Bytes, Error = io::Error>>>> {
        let path = match target.path().trim_start_matches('/') {
            "" => return Ok(Response::new(Either::Left(GREETING.into()))),
            name if name.contains('/') => return Err(ErrorKind::NotFound.into()),
            name => self.folder.join(name),
        };
        if self.whole {
            return Ok(Response::new(Either::Left(F::read_whole(path).await?.into())));
        }
        let (file, length) = F::open(path).await?;
        let mut response = Response::new(Either::Right(StreamBody::new(chunks(file, length))));
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        Ok(response)
    }
}

fn chunks(file: impl File, length: u64) -> impl Stream<Item = io::Result<Frame<Bytes>>> {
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
