//! What waits on an idle socket is bounded, and hears of a shutdown whoever makes it.

use std::future::poll_fn;
use std::net::Shutdown;
use std::os::unix::net::UnixDatagram;
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll, Wake, Waker};

use rustix::net::SocketType;
use tevring::op::{self, Multishot};
use tevring::{Context, Pass};
use tevring_testkit::Setup;

use crate::rig::jobs::{settle, start_many};
use crate::rig::sockets::Net;
use crate::support::ms;

tests! {
    on_every_setup: [
        readers_that_have_gone_do_not_pile_up,
        a_plain_shutdown_ends_a_multishot_accept,
        a_plain_shutdown_ends_a_multishot_receive,
    ],
}

fn readers_that_have_gone_do_not_pile_up(setup: &Setup) {
    const READERS: usize = 2000;

    struct Reader(#[expect(dead_code, reason = "it is only counted")] Arc<()>);

    impl Wake for Reader {
        fn wake(self: Arc<Self>) {}
    }

    let (ctx, alive) = (setup.context(), Arc::new(()));
    let left = ctx.block_on(poll_fn(|_| {
        let (near, _far) = tevring::net::UnixStream::pair().unwrap();
        for _ in 0..READERS {
            let (waker, mut byte) = (Waker::from(Arc::new(Reader(alive.clone()))), [0]);
            let read = pin!(near.read(&mut byte));
            assert!(read.poll(&mut task::Context::from_waker(&waker)).is_pending());
        }
        Poll::Ready(Arc::strong_count(&alive) - 1)
    }));
    let left = left.unwrap();
    assert!(left <= READERS * 3 / 4, "the wakers of {left} dropped futures are kept");
}

/// A shutdown wakes its waiters before it returns, so the timeout decides only how soon this fails.
fn end_after(
    ctx: &Context,
    operation: impl Multishot,
    shut_down: impl FnOnce(),
) -> Result<(), i32> {
    let shots = start_many(ctx, operation);
    settle(ctx);
    shut_down();
    assert_eq!(ctx.run_once_timeout(ms(1000)).unwrap(), Pass::Handled);
    shots.end(ctx)
}

fn a_plain_shutdown_ends_a_multishot_accept(setup: &Setup) {
    let ctx = setup.context();
    let (listener, _) = Net::Unix.bound(SocketType::STREAM);
    rustix::net::listen(&listener, 1).unwrap();
    let accept = op::AcceptMany::new(&ctx.descriptor(listener.try_clone().unwrap()));
    let shut_down = || rustix::net::shutdown(&listener, rustix::net::Shutdown::Read).unwrap();
    assert_eq!(end_after(&ctx, accept, shut_down), Err(libc::EINVAL));
}

fn a_plain_shutdown_ends_a_multishot_receive(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = UnixDatagram::pair().unwrap();
    let pool = ctx.buffer_pool(4, 64).unwrap();
    let receive = op::RecvMany::new(&ctx.descriptor(near.try_clone().unwrap()), &pool);
    assert_eq!(end_after(&ctx, receive, || near.shutdown(Shutdown::Read).unwrap()), Ok(()));
}
