//! The threads for blocking work and for name lookups.

use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{RwLock, mpsc};

use futures_lite::future::poll_once;
use tevring::ErrorKind;
use tevring::net::{TcpListener, TcpStream, UdpSocket};
use tevring::task::{JoinHandle, set_max_blocking_threads, spawn, spawn_blocking};
use tevring::time::sleep;
use tevring_testkit::{Setup, in_child};

use crate::support::{Count, LOOPBACK, Outcome, ms, pause, run, settle};

tests! {
    tasks: [
        lookups_do_not_wait_for_blocking_work,
        blocking_work_does_not_wait_for_lookups,
        a_dropped_lookup_does_not_start,
        raising_the_cap_starts_waiting_work,
        lowering_the_cap_holds_work_back,
        aborted_work_is_dropped_unstarted,
    ],
    on_every_setup: [a_forked_child_does_not_wait_for_its_parents_threads],
    once: [a_cap_of_zero_is_refused],
}

/// Holds up the threads that come to it while it is shut. Each trial is a process, with its own.
struct Gate {
    lock: RwLock<()>,
    arrivals: AtomicUsize,
}

static WORK: Gate = Gate::new();
static RESOLVER: Gate = Gate::new();

impl Gate {
    const fn new() -> Self {
        Self { lock: RwLock::new(()), arrivals: AtomicUsize::new(0) }
    }

    fn shut(&'static self) -> Box<dyn std::any::Any> {
        Box::new(self.lock.write().unwrap())
    }

    fn pass(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        drop(self.lock.read());
    }

    async fn reached_by(&self, count: usize) {
        while self.arrivals.load(SeqCst) < count {
            sleep(ms(1)).await;
        }
    }
}

/// Puts a gate in front of libc's resolver.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    name: *const c_char,
    service: *const c_char,
    hints: *const libc::addrinfo,
    found: *mut *mut libc::addrinfo,
) -> i32 {
    type Real = unsafe extern "C" fn(
        *const c_char,
        *const c_char,
        *const libc::addrinfo,
        *mut *mut libc::addrinfo,
    ) -> i32;
    RESOLVER.pass();
    // SAFETY: libc's function of this name has this type, and gets the caller's arguments.
    unsafe {
        let real = libc::dlsym(libc::RTLD_NEXT, c"getaddrinfo".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Real>(real)(name, service, hints, found)
    }
}

fn start_work(count: usize) -> Vec<JoinHandle<()>> {
    (0..count).map(|_| spawn_blocking(|| WORK.pass())).collect()
}

fn start_lookups(count: usize) -> Vec<JoinHandle<()>> {
    (0..count)
        .map(|_| spawn(async { drop(UdpSocket::bind("localhost:0").await.unwrap()) }))
        .collect()
}

async fn join(handles: Vec<JoinHandle<()>>) -> Outcome {
    for handle in handles {
        handle.await?;
    }
    Ok(())
}

async fn lookups_do_not_wait_for_blocking_work() -> Outcome {
    let (shut, work) = (WORK.shut(), start_work(65));
    let listener = TcpListener::bind(LOOPBACK).await?;
    let port = listener.local_addr()?.port();
    TcpStream::connect(format!("localhost:{port}")).await?;
    TcpStream::connect(("localhost", port)).await?;
    drop(shut);
    join(work).await
}

async fn blocking_work_does_not_wait_for_lookups() -> Outcome {
    let (shut, lookups) = (RESOLVER.shut(), start_lookups(65));
    RESOLVER.reached_by(64).await;
    spawn_blocking(|| ()).await?;
    drop(shut);
    join(lookups).await
}

async fn a_dropped_lookup_does_not_start() -> Outcome {
    let (shut, lookups) = (RESOLVER.shut(), start_lookups(64));
    RESOLVER.reached_by(64).await;
    for _ in 0..200 {
        assert!(poll_once(UdpSocket::bind("localhost:0")).await.is_none());
    }
    drop(shut);
    join(lookups).await?;
    // This one is behind the dropped ones in the queue.
    join(start_lookups(1)).await?;
    assert_eq!(RESOLVER.arrivals.load(SeqCst), 65);
    Ok(())
}

async fn raising_the_cap_starts_waiting_work() -> Outcome {
    let (shut, work) = (WORK.shut(), start_work(72));
    for cap in [64, 70] {
        WORK.reached_by(cap).await;
        pause(ms(2)).await;
        assert_eq!(WORK.arrivals.load(SeqCst), cap);
        set_max_blocking_threads(70)?;
    }
    set_max_blocking_threads(usize::MAX)?;
    WORK.reached_by(72).await;
    drop(shut);
    join(work).await
}

async fn lowering_the_cap_holds_work_back() -> Outcome {
    let (shut, mut work) = (WORK.shut(), start_work(8));
    WORK.reached_by(8).await;
    set_max_blocking_threads(1)?;
    static RUNNING: AtomicUsize = AtomicUsize::new(0);
    let alone = || {
        assert_eq!(RUNNING.fetch_add(1, SeqCst), 0);
        std::thread::sleep(ms(1));
        RUNNING.fetch_sub(1, SeqCst);
    };
    work.extend((0..8).map(|_| spawn_blocking(alone)));
    drop(shut);
    join(work).await
}

async fn aborted_work_is_dropped_unstarted() -> Outcome {
    set_max_blocking_threads(1)?;
    let (shut, work) = (WORK.shut(), start_work(1));
    let bomb = crate::support::OnDrop(|| std::panic::resume_unwind(Box::new(())));
    spawn_blocking(move || (WORK.pass(), bomb)).abort();
    drop(shut);
    join(work).await?;
    spawn_blocking(|| ()).await?;
    assert_eq!(WORK.arrivals.load(SeqCst), 1);
    Ok(())
}

fn a_forked_child_does_not_wait_for_its_parents_threads(setup: &Setup) {
    let (ctx, failures) = (setup.context(), Count::default());
    let finished = spawn_blocking(|| 1);
    while !finished.is_finished() {
        std::thread::yield_now();
    }
    let ((release, released), shut) = (mpsc::channel(), RESOLVER.shut());
    let [first, second] = [(); 2].map(|()| failures.clone());
    drop(ctx.spawn(async move {
        if spawn_blocking(move || released.recv()).await.is_err_and(|error| error.is_cancelled()) {
            first.add();
        }
    }));
    drop(ctx.spawn(async move {
        if UdpSocket::bind("localhost:0").await.is_err() {
            second.add();
        }
    }));
    run(&ctx, async {
        RESOLVER.reached_by(1).await;
        Ok(())
    });
    settle(&ctx);
    in_child(|| {
        ctx.run().unwrap();
        assert_eq!((failures.get(), ctx.block_on(finished).unwrap().unwrap()), (2, 1));
    });
    release.send(()).unwrap();
    drop(shut);
    ctx.run().unwrap();
    assert_eq!(failures.get(), 0);
}

fn a_cap_of_zero_is_refused() {
    let error = set_max_blocking_threads(0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("at least 1"), "{error}");
    assert_eq!(futures_lite::future::block_on(spawn_blocking(|| 1)).unwrap(), 1);
}
