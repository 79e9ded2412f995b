//! A server that ends with operations in flight lets go of its port and its connections.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;
use std::{process, thread};

use rustix::process::{Signal, getpid, kill_process};
use tevring::{Context, Interest, op};
use tevring_testkit::{Lease, Setup, SetupTest, on_every_setup, spawn_child};

use crate::user::{achieve, complete};

pub fn tests() -> Vec<SetupTest> {
    on_every_setup![after_a_drop_at_once, after_an_exit, after_a_kill]
}

fn after_a_drop_at_once(setup: &Setup) {
    let bind = serve_until(setup, |ctx, _| drop(ctx));
    bind().expect("the port should be free");
}

fn after_an_exit(setup: &Setup) {
    soon(serve_until(setup, |ctx, file| {
        stick_a_worker(&ctx, file);
        process::exit(0);
    }));
}

fn after_a_kill(setup: &Setup) {
    soon(serve_until(setup, |ctx, file| {
        stick_a_worker(&ctx, file);
        kill_process(getpid(), Signal::KILL).unwrap();
    }));
}

/// The kernel takes a ring apart in the background.
fn soon(bind: impl Fn() -> io::Result<TcpListener>) {
    while let Err(error) = bind() {
        assert_eq!(error.kind(), io::ErrorKind::AddrInUse);
        thread::sleep(Duration::from_millis(2));
    }
}

fn stick_a_worker(ctx: &Context, file: &std::path::Path) {
    std::mem::forget(Lease::on_new_file(file));
    ctx.submit(op::Open::new(file, libc::O_RDONLY), |_, _| {}).detach();
    ctx.run_once_timeout(Duration::from_millis(2)).unwrap();
}

/// Runs a busy server in a child up to `end`, checks that its clients see it go, and returns a
/// way to bind its address again.
fn serve_until(
    setup: &Setup,
    end: fn(Context, &std::path::Path),
) -> impl Fn() -> io::Result<TcpListener> + use<> {
    // On a loopback address of this trial's own, no other can take the port meanwhile.
    let host = Ipv4Addr::from_bits(0x7f80_0000 | process::id());
    let listener = TcpListener::bind((host, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let clients = [(); 3].map(|()| TcpStream::connect(address).unwrap());
    let server = spawn_child(|| {
        let ctx = setup.context();
        keep_busy(&ctx, listener);
        end(ctx, &folder.path().join("file"));
    });
    let status = server.wait();
    assert!(status.code().is_none_or(|code| code == 0), "the server {status}");
    let at_once = TcpListener::bind(address).map(drop);
    for mut client in clients {
        let mut greeting = String::new();
        client.read_to_string(&mut greeting).unwrap();
        assert_eq!(greeting, "hello");
    }
    let first_try = std::cell::Cell::new(Some(at_once));
    move || first_try.take().unwrap_or(Ok(())).and_then(|()| TcpListener::bind(address))
}

/// Leaves each kind of request that holds a file pending.
fn keep_busy(ctx: &Context, listener: TcpListener) {
    let (mut watched, _) = listener.accept().unwrap();
    watched.write_all(b"hello").unwrap();
    ctx.watch(watched, Interest::READ, |_, _| {}).unwrap().detach();

    let listener = ctx.descriptor(listener);
    ctx.register(&listener).unwrap();
    let (ordinary, _) = achieve(ctx, || op::Accept::new(&listener));
    let (direct, _) = achieve(ctx, || op::Accept::new(&listener).direct());
    for connection in [&ordinary, &direct] {
        assert_eq!(complete(ctx, op::Send::new(connection, "hello")).0.unwrap(), 5);
    }
    let pool = ctx.buffer_pool(4, 64).unwrap();
    ctx.submit(op::Recv::new(&ordinary, Vec::with_capacity(8)), |_, _| {}).detach();
    ctx.submit_multishot(op::RecvMany::new(&direct, &pool), |_, _| {}).detach();
    ctx.submit_multishot(op::AcceptMany::new(&listener), |_, _| {}).detach();
    assert_eq!(ctx.step().unwrap(), tevring::Pass::Idle);
}
