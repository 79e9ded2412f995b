//! Async tasks, streams and files.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr};
use std::process::{Command, Stdio};
use std::time::Duration;

use tevring::net::{Batch, TcpListener, TcpStream, UdpSocket, UnixStream};
use tevring::{fs, process, task, time};
use tevring_testkit::Setup;

use super::common::{Scratch, context, pair, pattern, rest_of};
use crate::user::{block_on, checked, own, retry, retry_async};

pub fn streams(setup: &Setup) {
    let ctx = context(setup);
    let (question, answer) = (pattern(8, 2000), pattern(9, 2000));
    block_on(&ctx, async {
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        let listener = retry_async(async || TcpListener::bind(any_port).await).await;
        let address = retry(|| listener.local_addr());

        let client = retry_async(async || TcpStream::connect(address).await).await;
        let server = accept_from(&listener, retry(|| client.local_addr())).await;
        let reader = task::spawn(async move { read_all(&server).await });
        // A stream that has failed a write takes no more, so the peer gets only a start.
        let whole = checked(client.write_all(&question).await).is_some();
        drop(client);
        let got = reader.await.unwrap_or_else(|error| rethrow(error));
        assert!(question.starts_with(&got) && whole == (got.len() == question.len()));

        let mut peer = own(|| std::net::TcpStream::connect(address).unwrap());
        let server = accept_from(&listener, own(|| peer.local_addr().unwrap())).await;
        if let Ok(early) = time::timeout(Duration::ZERO, server.read(&mut [0])).await {
            assert_eq!(checked(early), None, "nothing was sent");
        }
        own(|| peer.write_all(&answer).and_then(|()| peer.shutdown(Shutdown::Write)).unwrap());
        assert_eq!(read_all(&server).await, answer);
        retry_async(async || server.shutdown(Shutdown::Write).await).await;
        assert_eq!(rest_of(peer), b"");
    });
}

/// A file is sent to one stream, and copied from there to another. It all fits in the last buffer.
pub fn relay(setup: &Setup) {
    let (ctx, scratch) = (context(setup), Scratch::new());
    let (path, bytes) = (scratch.path("file"), pattern(12, 100_000));
    own(|| std::fs::write(&path, &bytes).unwrap());
    let ((near, from), (to, peer)) = (pair(), pair());
    let is_whole = block_on(&ctx, async {
        let [near, from, to] = [near, from, to].map(|end| UnixStream::from_std(end).unwrap());
        let file = retry_async(async || fs::File::open(&path).await).await;
        let send = async move { checked(near.send_file(&file, 0..u64::MAX).await) };
        let copy = async {
            let copied = checked(tevring::io::copy(&from, &to).await);
            // After a failure, the sender must still find room.
            retry_async(async || from.read_to_end(&mut Vec::new()).await).await;
            copied
        };
        let (sent, copied) = futures_lite::future::zip(send, copy).await;
        retry_async(async || to.shutdown(Shutdown::Write).await).await;
        sent.zip(copied).inspect(|&counts| assert_eq!(counts, (100_000, 100_000))).is_some()
    });
    let got = rest_of(peer);
    assert!(bytes.starts_with(&got) && (got.len() == bytes.len() || !is_whole));
}

/// A connect that failed may have got as far as the listener, but must have been closed.
async fn accept_from(listener: &TcpListener, client: SocketAddr) -> TcpStream {
    loop {
        match retry_async(async || listener.accept().await).await {
            (stream, peer) if peer == client => return stream,
            (stream, _) => assert_eq!(read_all(&stream).await, b""),
        }
    }
}

fn rethrow(error: task::JoinError) -> ! {
    std::panic::resume_unwind(error.into_panic().expect("nothing cancels the task"))
}

async fn read_all(stream: &TcpStream) -> Vec<u8> {
    let mut all = Vec::new();
    retry_async(async || stream.read_to_end(&mut all).await).await;
    all
}

pub fn datagrams(setup: &Setup) {
    let (ctx, sent) = (context(setup), [(1, 50), (2, 50), (3, 50), (4, 90), (5, 20), (6, 9)]);
    let sent = sent.map(|(seed, length)| pattern(seed, length));
    block_on(&ctx, async {
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        let socket = retry_async(async || UdpSocket::bind(any_port).await).await;
        let (address, mut batch) = (retry(|| socket.local_addr()), Batch::new(4, 100));
        if let Ok(early) = time::timeout(Duration::ZERO, socket.recv(&mut [0])).await {
            assert_eq!(checked(early), None, "nothing was sent");
        }
        assert!(sent[..4].iter().all(|bytes| batch.push(bytes, address)));
        retry_async(async || socket.send_batch(&mut batch).await).await;
        for bytes in &sent[4..] {
            retry_async(async || socket.send_to(bytes, address).await).await;
        }

        let (mut buffer, mut got) = ([0; 100], Vec::new());
        // That is enough for it to receive ahead.
        for _ in 0..3 {
            let (count, sender) = retry_async(async || socket.recv_from(&mut buffer).await).await;
            got.push((buffer[..count].to_vec(), sender));
        }
        while got.len() < sent.len() {
            retry_async(async || socket.recv_batch(&mut batch).await).await;
            got.extend(batch.iter().map(|(bytes, sender)| (bytes.to_vec(), sender)));
        }
        assert_eq!(got, sent.map(|bytes| (bytes, address)));
    });
}

pub fn async_files(setup: &Setup) {
    let (ctx, scratch) = (context(setup), Scratch::new());
    let (path, bytes) = (scratch.path("file"), pattern(10, 3000));
    block_on(&ctx, async {
        let mut file = retry_async(async || fs::File::create_new(&path).await).await;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            rest = &rest[retry_async(async || file.write(rest).await).await..];
        }
        retry_async(async || file.set_len(2500).await).await;
        retry_async(async || file.sync_data().await).await;
        checked(file.close().await);
        assert_eq!(retry_async(async || fs::read(&path).await).await, bytes[..2500]);
        retry_async(async || fs::write(&path, "anew").await).await;
        assert_eq!(retry_async(async || fs::read(&path).await).await, b"anew");
        retry_async(async || fs::remove_file(&path).await).await;
    });
}

pub fn async_folders(setup: &Setup) {
    let (ctx, scratch) = (context(setup), Scratch::new());
    let (top, source) = (scratch.path("top"), scratch.path("source"));
    let (folder, bytes) = (top.join("folder"), pattern(11, 3000));
    own(|| std::fs::write(&source, &bytes).unwrap());
    block_on(&ctx, async {
        retry_async(async || fs::create_dir_all(&folder).await).await;
        assert_eq!(retry_async(async || fs::copy(&source, folder.join("copy")).await).await, 3000);
        let list = async || fs::read_dir(&folder).await?.next_entry().await;
        let entry = retry_async(list).await.expect("the copy should be there");
        assert_eq!(own(|| std::fs::read(entry.path()).unwrap()), bytes);
        retry_async(async || fs::remove_dir_all(&top).await).await;
        assert!(own(|| !top.exists()));
    });
}

pub fn async_pipe(setup: &Setup) {
    let (ctx, bytes) = (context(setup), pattern(12, 3000));
    let (mut reader, mut writer) = retry(tevring::io::pipe);
    block_on(&ctx, async {
        let (mut rest, mut got) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            rest = &rest[retry_async(async || writer.write(rest).await).await..];
        }
        retry_async(async || writer.shutdown().await).await;
        retry_async(async || reader.read_to_end(&mut got).await).await;
        assert_eq!(got, bytes);
    });
}

pub fn blocking_work(setup: &Setup) {
    let work = async || task::spawn_blocking(|| 7).await.map_err(io::Error::from);
    assert_eq!(block_on(&context(setup), retry_async(work)), 7);
}

pub fn child_process(setup: &Setup) {
    let ctx = context(setup);
    let mut child = own(|| Command::new("cat").stdin(Stdio::piped()).spawn().unwrap());
    assert!(block_on(&ctx, retry_async(async || process::wait(&mut child).await)).success());
}
