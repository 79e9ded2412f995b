//! A clock, a definition, a destructor or a waker may panic, or call back into the context.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::net::UnixDatagram;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{self, Poll, Wake, Waker};
use std::time::{Instant, SystemTime};

use tevring::op::{self, Address, Custom, Definition, Operation, RingRequest, SystemCall};
use tevring::{Clock, Context, Interest};
use tevring_testkit::Setup;

use crate::quarantine;
use crate::rig::jobs::{bytes, recv, recv_op, settle, start};
use crate::rig::sockets::{pair, put};
use crate::support::record::{Log, with};

tests! {
    on_every_setup: [
        a_panicking_clock_replays_no_completion,
        a_panic_in_making_a_form_ends_the_operation,
        a_definition_that_calls_the_context_only_panics,
        a_panic_over_an_unwanted_result_stops_there,
        a_panicking_destructor_of_a_handler_frees_no_buffer_early,
        a_waker_may_panic_or_clear_the_context,
    ],
}

thread_local! {
    /// A way to the context for code that must be `Send`.
    static SMUGGLED: RefCell<Option<Rc<Context>>> = const { RefCell::new(None) };
}

fn clear_smuggled() {
    SMUGGLED.take().unwrap().clear();
}

/// Panics without printing anything.
fn explode() {
    resume_unwind(Box::new("deliberate"))
}

#[track_caller]
fn assert_explodes<T>(work: impl FnOnce() -> T) {
    let payload = catch_unwind(AssertUnwindSafe(|| drop(work()))).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"deliberate"));
}

/// A clock that panics once each time it is set.
struct Mine(Arc<AtomicBool>);

impl Clock for Mine {
    fn now(&self) -> Instant {
        if self.0.swap(false, SeqCst) {
            explode();
        }
        Instant::now()
    }

    fn wall_now(&self) -> SystemTime {
        SystemTime::now()
    }
}

fn a_panicking_clock_replays_no_completion(setup: &Setup) {
    quarantine::begin();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("full");
    let _full = UnixDatagram::bind(&path).unwrap();
    // Each sender has a limit of its own, so it takes a new one to show that the queue is full.
    let sender = || {
        let sender = UnixDatagram::unbound().unwrap();
        sender.set_nonblocking(true).map(|()| sender).unwrap()
    };
    while sender().send_to(b"", &path).is_ok() {}

    let set = Arc::new(AtomicBool::new(false));
    let ctx = setup.builder().clock(Mine(set.clone())).build().unwrap();
    let (near, far) = pair(&ctx);
    put(&far, b"first");
    let receive = start(&ctx, recv_op(&near));
    let send = op::SendMsg::new(&ctx.descriptor(sender()), "x").to(Address::unix(&path).unwrap());
    let send = start(&ctx, send);
    // This has the clock read once operations have started.
    send.pending.set_deadline(std::time::Duration::from_secs(3600));
    set.store(true, SeqCst);
    assert_explodes(|| ctx.run());

    assert_eq!(bytes(receive.wait(&ctx)).unwrap(), b"first");
    // This has the first receive's place, where its completion would arrive again.
    let next = start(&ctx, recv_op(&near));
    drop(send);
    settle(&ctx);
    assert!(next.pending.is_pending());
    put(&far, b"second");
    assert_eq!(bytes(next.wait(&ctx)).unwrap(), b"second");
    quarantine::assert_untouched();
}

#[derive(Clone, Copy, PartialEq)]
enum Point {
    RingRequest,
    SystemCall,
    Dispose,
    Drop,
}

/// Runs `getpid` among a descriptor's reads, and misbehaves at one point.
struct Rogue(Point, fn());

impl Rogue {
    fn reach(&self, point: Point) {
        if self.0 == point {
            self.1();
        }
    }
}

// SAFETY: the call points to no memory.
unsafe impl Definition for Rogue {
    type Output = ();

    fn ring_request(&mut self) -> Option<RingRequest> {
        self.reach(Point::RingRequest);
        None
    }

    fn system_call(&mut self, _: RawFd) -> SystemCall {
        self.reach(Point::SystemCall);
        SystemCall::new(libc::SYS_getpid, [])
    }

    fn waits_for(&self) -> Interest {
        Interest::READ
    }

    fn finish(self, _: io::Result<usize>) {}

    fn dispose(&mut self, _: usize) {
        self.reach(Point::Dispose);
    }
}

impl Drop for Rogue {
    fn drop(&mut self) {
        self.reach(Point::Drop);
    }
}

fn a_panic_in_making_a_form_ends_the_operation(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    for point in [Point::RingRequest, Point::SystemCall] {
        let rogue = Custom::new(Rogue(point, explode)).on(&near);
        let pending = ctx.submit(rogue, |_, ()| unreachable!("it has no output"));
        let behind = start(&ctx, recv_op(&near));
        assert_explodes(|| ctx.run());
        assert!(!pending.is_pending());
        put(&far, b"x");
        assert_eq!(bytes(behind.wait(&ctx)).unwrap(), b"x");
    }
}

fn a_definition_that_calls_the_context_only_panics(setup: &Setup) {
    let ctx = Rc::new(setup.context());
    SMUGGLED.set(Some(ctx.clone()));
    let (near, far) = pair(&ctx);
    let rogue = start(&ctx, Custom::new(Rogue(Point::SystemCall, clear_smuggled)).on(&near));
    catch_unwind(AssertUnwindSafe(|| ctx.run())).unwrap_err();
    assert!(!rogue.pending.is_pending());
    put(&far, b"x");
    assert_eq!(recv(&ctx, &near).unwrap(), b"x");
}

fn a_panic_over_an_unwanted_result_stops_there(setup: &Setup) {
    static REACHED: AtomicBool = AtomicBool::new(false);
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    for point in [Point::Dispose, Point::Drop] {
        let rogue = Rogue(point, || {
            REACHED.store(true, SeqCst);
            explode();
        });
        // The first link has its result, and the second waits.
        let chain = start(&ctx, Custom::new(rogue).on(&near).then(recv_op(&near)));
        settle(&ctx);
        drop(chain);
        assert!(REACHED.swap(false, SeqCst));
        put(&far, b"x");
        assert_eq!(recv(&ctx, &near).unwrap(), b"x");
    }
}

fn a_panicking_destructor_of_a_handler_frees_no_buffer_early(setup: &Setup) {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            explode();
        }
    }

    quarantine::begin();
    let ctx = setup.context();
    let (pairs, log) = ([pair(&ctx), pair(&ctx), pair(&ctx)], Log::new());
    let mut handles = Vec::new();
    for (index, (near, _)) in pairs.iter().enumerate() {
        let bomb = (index < 2).then(|| Bomb);
        handles.push(ctx.submit(recv_op(near), with!(log => move |_, _| log.push(bomb.is_some()))));
    }
    settle(&ctx);
    assert_explodes(|| handles.remove(0));
    put(&pairs[0].1, b"kept");
    assert_eq!(recv(&ctx, &pairs[0].0).unwrap(), b"kept");
    assert_explodes(|| ctx);
    pairs.iter().for_each(|(_, far)| put(far, b"late"));
    assert_eq!(log.len(), 0);
    quarantine::assert_untouched();
}

fn a_waker_may_panic_or_clear_the_context(setup: &Setup) {
    struct Calls(fn());

    impl Wake for Calls {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    quarantine::begin();
    let ctx = Rc::new(setup.context());
    SMUGGLED.set(Some(ctx.clone()));
    let (near, far) = pair(&ctx);
    let wait_with = |wake| {
        let mut receive = Box::pin(tevring::task::submit(recv_op(&near)));
        let waker = Waker::from(Arc::new(Calls(wake)));
        let poll = |_: &mut task::Context| {
            Poll::Ready(receive.as_mut().poll(&mut task::Context::from_waker(&waker)))
        };
        assert!(ctx.block_on(std::future::poll_fn(poll)).unwrap().is_pending());
        receive
    };
    let receive = wait_with(explode);
    put(&far, b"first");
    assert_explodes(|| ctx.run());
    assert_eq!(bytes(ctx.block_on(receive).unwrap()).unwrap(), b"first");

    let _receive = wait_with(clear_smuggled);
    put(&far, b"second");
    ctx.run().unwrap();
    assert_eq!(recv(&ctx, &near).unwrap(), b"second");
    quarantine::assert_untouched();
}
