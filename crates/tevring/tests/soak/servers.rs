//! An echo server in each style that the library offers.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;

use tevring::{BufferPool, Context, Descriptor, Interest, Shot, WatchEvent, net, op, task};

use crate::tally::Tally;

type Server = fn(&Context, TcpListener, Rc<Tally>);

/// Starts them all, for as long as the context lasts.
pub fn start(ctx: &Context, tally: &Rc<Tally>) -> Vec<SocketAddr> {
    let servers: [Server; 4] = [
        with_watches,
        with_tasks,
        |ctx, listener, tally| with_multishots(ctx, listener, tally, false),
        |ctx, listener, tally| with_multishots(ctx, listener, tally, true),
    ];
    let start = |server: Server| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        server(ctx, listener, tally.clone());
        address
    };
    servers.map(start).into()
}

fn unless_blocked<T>(result: std::io::Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}")).ok()
}

fn with_watches(ctx: &Context, listener: TcpListener, tally: Rc<Tally>) {
    listener.set_nonblocking(true).unwrap();
    let accepting = ctx.watch(listener, Interest::READ, move |ctx, event| {
        let Some((stream, _)) = unless_blocked(event.source().accept()) else { return };
        stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true)).unwrap();
        tally.accepted.add(1);
        let (tally, mut unsent) = (tally.clone(), Vec::new());
        let serve = move |_: &Context, event: &WatchEvent<'_, _>| relay(event, &mut unsent, &tally);
        ctx.watch(stream, Interest::READ, serve).unwrap().detach();
    });
    accepting.unwrap().detach();
}

/// Reads and writes by turns, so that the watch's interest keeps changing.
fn relay(event: &WatchEvent<'_, TcpStream>, unsent: &mut Vec<u8>, tally: &Tally) {
    let mut stream = event.source();
    if unsent.is_empty() {
        let mut buffer = [0; 8192];
        match unless_blocked(stream.read(&mut buffer)) {
            Some(0) => {
                tally.served.add(1);
                return event.cancel();
            }
            count => unsent.extend(&buffer[..count.unwrap_or(0)]),
        }
    } else if let Some(count) = unless_blocked(stream.write(unsent)) {
        tally.bytes_echoed.add(count);
        unsent.drain(..count);
    }
    event.set_interest(if unsent.is_empty() { Interest::READ } else { Interest::WRITE }).unwrap();
}

fn with_tasks(ctx: &Context, listener: TcpListener, tally: Rc<Tally>) {
    async fn serve(stream: net::TcpStream, tally: Rc<Tally>) {
        let mut buffer = vec![0; 10_000];
        while let count @ 1.. = stream.read(&mut buffer).await.unwrap() {
            stream.write_all(&buffer[..count]).await.unwrap();
            tally.bytes_echoed.add(count);
        }
        tally.served.add(1);
    }
    ctx.spawn(async move {
        let listener = net::TcpListener::from_std(listener).unwrap();
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            tally.accepted.add(1);
            task::spawn(serve(stream, tally.clone()));
        }
    });
}

fn with_multishots(ctx: &Context, listener: TcpListener, tally: Rc<Tally>, direct: bool) {
    rustix::net::sockopt::set_tcp_nodelay(&listener, true).unwrap();
    // Small enough to run dry now and then.
    let pool = ctx.buffer_pool(8, 4096).unwrap();
    let accept = op::AcceptMany::new(&ctx.descriptor(listener));
    let accept = if direct { accept.direct() } else { accept };
    let accepting = ctx.submit_multishot(accept, move |ctx, shot| match shot {
        Shot::Item(connection) => {
            tally.accepted.add(1);
            echo(ctx, connection, &pool, tally.clone());
        }
        other => panic!("accepting gave {other:?}"),
    });
    accepting.detach();
}

/// Counts its connection as served when the last operation on it has let go.
struct Session {
    connection: Descriptor,
    tally: Rc<Tally>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.tally.served.add(1);
    }
}

fn echo(ctx: &Context, connection: Descriptor, pool: &BufferPool, tally: Rc<Tally>) {
    let receive = op::RecvMany::new(&connection, pool);
    let mut session = Some(Rc::new(Session { connection, tally }));
    let receiving = ctx.submit_multishot(receive, move |ctx, shot| match shot {
        Shot::Item(buffer) => {
            let session = session.clone().expect("data came after the end");
            let send = op::Send::new(&session.connection, buffer);
            let sending = ctx.submit(send, move |_, (sent, _)| {
                session.tally.bytes_echoed.add(sent.unwrap());
            });
            sending.detach();
        }
        Shot::Stalled(error) => assert_eq!(error.raw_os_error(), Some(libc::ENOBUFS)),
        Shot::End(Ok(())) => drop(session.take()),
        other => panic!("receiving gave {other:?}"),
    });
    receiving.detach();
}
