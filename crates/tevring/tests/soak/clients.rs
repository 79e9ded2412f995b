//! Clients that keep giving up on their reads, and still must get back every byte in order.

use std::net::{Shutdown, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::{poll_once, zip};
use tevring::net::TcpStream;
use tevring::task::{submit, with_context, yield_now};
use tevring::{Descriptor, op, time};

use crate::stage::Stage;

fn pick_server(stage: &Stage, rng: &mut Rng) -> SocketAddr {
    stage.tally.connections.add(1);
    stage.servers[rng.usize(..stage.servers.len())]
}

fn moment(rng: &mut Rng) -> Duration {
    Duration::from_micros(rng.u64(..400))
}

/// Checks `got` against the start of `expected`, and takes it off.
#[track_caller]
fn tick_off(stage: &Stage, expected: &mut &[u8], got: &[u8]) {
    *expected = expected.strip_prefix(got).expect("the echo differs from what was sent");
    stage.tally.bytes_received.add(got.len());
}

pub async fn impatient_stream(stage: Rc<Stage>, mut rng: Rng) {
    let stream = TcpStream::connect(pick_server(&stage, &mut rng)).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let message = stage.message(&mut rng);
    let piece = rng.usize(message.len().div_ceil(6)..=message.len());
    let write = async {
        for piece in message.chunks(piece) {
            stream.write_all(piece).await.unwrap();
            stage.tally.bytes_sent.add(piece.len());
        }
        stream.shutdown(Shutdown::Write).await.unwrap();
    };
    let read = async {
        let (mut expected, mut buffer) = (message, vec![0; rng.usize(2000..20_000)]);
        loop {
            let patience = moment(&mut rng);
            let read = stream.read(&mut buffer);
            let outcome = match rng.u8(..3) {
                0 => poll_once(read).await,
                1 => time::timeout(patience, read).await.ok(),
                _ => Some(read.await),
            };
            match outcome.map(Result::unwrap) {
                None => stage.tally.cancels.add(1),
                Some(0) => return assert!(expected.is_empty(), "the echo ended early"),
                Some(count) => tick_off(&stage, &mut expected, &buffer[..count]),
            }
        }
    };
    zip(write, read).await;
}

pub async fn impatient_operations(stage: Rc<Stage>, mut rng: Rng) {
    let socket = op::Socket::new(libc::AF_INET, libc::SOCK_STREAM, 0);
    let socket = submit(if rng.bool() { socket.direct() } else { socket }).await.unwrap();
    submit(op::Connect::new(&socket, pick_server(&stage, &mut rng))).await.unwrap();
    let message = stage.message(&mut rng);
    let send = op::Send::new(&socket, message.to_vec());
    let send = if rng.bool() { send.zero_copy() } else { send };
    let write = async {
        stage.tally.bytes_sent.add(submit(send).await.0.unwrap());
        submit(op::Shutdown::new(&socket, Shutdown::Write)).await.unwrap();
    };
    let read = async {
        let mut expected = message;
        loop {
            match receive_or_give_up(&socket, &mut rng).await {
                None => stage.tally.cancels.add(1),
                Some(got) if got.is_empty() => break,
                Some(got) => tick_off(&stage, &mut expected, &got),
            }
        }
        assert!(expected.is_empty(), "the echo ended early");
    };
    zip(write, read).await;
    if rng.bool() {
        submit(op::Close::new(&socket)).await.unwrap();
    }
}

/// A receive with a callback, which is cancelled, timed out, dropped or left alone.
async fn receive_or_give_up(socket: &Descriptor, rng: &mut Rng) -> Option<Vec<u8>> {
    let (sender, results) = async_channel::bounded(1);
    let receive = op::Recv::new(socket, Vec::with_capacity(rng.usize(2000..20_000)));
    let pending = with_context(|ctx| {
        ctx.submit(receive, move |_, result| sender.try_send(result).expect("someone listens"))
    });
    let mut pending = Some(pending.expect("this is a task"));
    for _ in 0..rng.u8(..8) {
        yield_now().await;
    }
    match rng.u8(..4) {
        0 => pending = None,
        1 => pending.iter().for_each(|pending| pending.cancel()),
        2 => pending.iter().for_each(|pending| pending.set_deadline(moment(rng))),
        _ => {}
    }
    let outcome = results.recv().await;
    assert!(outcome.is_ok() || pending.is_none(), "a receive vanished");
    let (count, buffer) = outcome.ok()?;
    let stopped = |errno| matches!(errno, Some(libc::ECANCELED | libc::ETIMEDOUT));
    count
        .inspect_err(|error| assert!(stopped(error.raw_os_error()), "{error}"))
        .ok()
        .map(|_| buffer)
}
