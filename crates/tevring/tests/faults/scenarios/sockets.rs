//! Socket operations, single and multishot.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use tevring::op::{self, Multishot};
use tevring::{Context, Pending, Shot};
use tevring_testkit::Setup;

use super::common::{close, context, pair, pattern, read_all, rest_of, write_all};
use crate::user::{achieve, checked, complete, own, report, retry, run_until, start};

fn listener() -> (TcpListener, std::net::SocketAddr) {
    let listener = own(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let address = own(|| listener.local_addr().unwrap());
    (listener, address)
}

pub fn connection(setup: &Setup) {
    let ctx = context(setup);
    let (listener, address) = listener();
    let listener = ctx.descriptor(listener);
    let client = achieve(&ctx, || op::Socket::new(libc::AF_INET, libc::SOCK_STREAM, 0));
    achieve(&ctx, || op::Connect::new(&client, address));
    let (server, _) = achieve(&ctx, || op::Accept::new(&listener));

    let (question, answer) = (pattern(1, 3000), pattern(2, 600));
    write_all(&ctx, &question[..1000], |bytes, _| op::Send::new(&client, bytes));
    write_all(&ctx, &question[1000..], |bytes, _| op::Send::new(&client, bytes).zero_copy());
    achieve(&ctx, || op::Shutdown::new(&client, Shutdown::Write));
    assert_eq!(read_all(&ctx, |buffer, _| op::Recv::new(&server, buffer)), question);

    write_all(&ctx, &answer, |bytes, _| op::SendMsg::new(&server, bytes));
    close(&ctx, &server);
    let mut got = Vec::new();
    while let piece = retry(|| {
        let (message, buffer) = complete(&ctx, op::RecvMsg::new(&client, Vec::with_capacity(1024)));
        message.map(|_| buffer)
    }) && !piece.is_empty()
    {
        got.extend(piece);
    }
    assert_eq!(got, answer);
}

/// Receives are stopped in each way there is, just as their data comes.
pub fn cancels(setup: &Setup) {
    let ctx = context(setup);
    let (near, far) = pair();
    let near = ctx.descriptor(near);
    let (sent, mut got) = (pattern(3, 40), Vec::new());
    let mut pieces = sent.chunks(10);
    let mut race = || {
        let receive = start(&ctx, op::Recv::new(&near, Vec::with_capacity(4)));
        retry(|| ctx.step());
        own(|| (&far).write_all(pieces.next().unwrap()).unwrap());
        receive
    };
    drop(race());
    for stop in [libc::ECANCELED, libc::ETIMEDOUT] {
        let receive = race();
        match stop {
            libc::ECANCELED => receive.handle.cancel(),
            _ => receive.handle.set_deadline(Duration::ZERO),
        }
        match receive.finish(&ctx) {
            (Err(error), _) if error.raw_os_error() == Some(stop) => {}
            (count, buffer) => got.extend(checked(count).map_or(Vec::new(), |_| buffer)),
        }
    }
    own(|| (&far).write_all(&sent[30..]).and_then(|()| far.shutdown(Shutdown::Write)).unwrap());
    got.extend(read_all(&ctx, |buffer, _| op::Recv::new(&near, buffer)));
    assert_eq!(got, sent);

    let (idle, peer) = pair();
    let idle = ctx.descriptor(idle);
    let receive = start(&ctx, op::Recv::new(&idle, Vec::with_capacity(4)));
    retry(|| ctx.step());
    ctx.close(&idle);
    let error = receive.finish(&ctx).0.expect_err("nothing was sent");
    if error.raw_os_error() != Some(libc::ECANCELED) {
        report(&error);
    }
    retry(|| ctx.run());
    assert_eq!(rest_of(peer), b"");
}

/// A multishot operation that is submitted again if it fails.
struct Shots<M: Multishot, F> {
    make: F,
    handle: Option<Pending>,
    queue: Rc<RefCell<VecDeque<Shot<M::Item>>>>,
}

impl<M: Multishot<Item: 'static>, F: Fn() -> M> Shots<M, F> {
    fn new(make: F) -> Self {
        Self { make, handle: None, queue: Rc::default() }
    }

    #[track_caller]
    fn next(&mut self, ctx: &Context) -> Option<M::Item> {
        loop {
            self.handle.get_or_insert_with(|| {
                let queue = self.queue.clone();
                ctx.submit_multishot((self.make)(), move |_, shot| {
                    queue.borrow_mut().push_back(shot)
                })
            });
            run_until(ctx, || !self.queue.borrow().is_empty());
            let shot = self.queue.borrow_mut().pop_front();
            match shot.expect("the loop ran until one came") {
                Shot::Item(item) => return Some(item),
                // The pool is small on purpose.
                Shot::Stalled(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {}
                Shot::Stalled(error) => report(&error),
                Shot::End(end) => {
                    assert!(self.queue.borrow().is_empty(), "a shot came after the end");
                    self.handle = None;
                    if checked(end).is_some() {
                        return None;
                    }
                }
                _ => unreachable!("a new kind of shot"),
            }
        }
    }
}

pub fn multishots(setup: &Setup) {
    echo(setup, op::AcceptMany::new);
}

pub fn direct_multishots(setup: &Setup) {
    echo(setup, |listener| op::AcceptMany::new(listener).direct());
}

fn echo(setup: &Setup, accept: fn(&tevring::Descriptor) -> op::AcceptMany) {
    let ctx = context(setup);
    let (listener, address) = listener();
    let listener = ctx.descriptor(listener);
    let pool = retry(|| ctx.buffer_pool(2, 256));
    let mut connections = Shots::new(|| accept(&listener));
    for seed in 0..2 {
        let sent = pattern(seed, 600);
        let client = own(|| {
            let mut client = TcpStream::connect(address).unwrap();
            client.write_all(&sent).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
            client
        });
        let server = connections.next(&ctx).expect("a listener has no end");
        let mut pieces = Shots::new(|| op::RecvMany::new(&server, &pool));
        let got: Vec<_> =
            std::iter::from_fn(|| pieces.next(&ctx).map(|got| got.to_vec())).collect();
        write_all(&ctx, &got.concat(), |bytes, _| op::Send::new(&server, bytes));
        close(&ctx, &server);
        // If the ring cannot be told to empty a direct descriptor's slot, it is the loop that says so.
        retry(|| ctx.step());
        assert_eq!(rest_of(client), sent);
    }
    assert_eq!(pool.available(), 2);
}
