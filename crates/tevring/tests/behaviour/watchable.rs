//! P7: anything that `poll` accepts can be watched.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, inotify, memfd_create};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use tevring::Interest;
use tevring_testkit::{Setup, skip};

use crate::support::fds::{Fd, pair, pipe, readable_pair, renumber, send, share};
use crate::support::kind::{Borrowed, Kind};
use crate::support::passes::{arm, assert_quiet, assert_reports, handle};

tests! {
    on_both_kinds: [
        a_pipe,
        a_tcp_listener,
        a_udp_socket,
        a_terminal,
        an_eventfd,
        an_inotify_instance,
        files_directories_and_devices_are_always_ready,
        a_regular_file_takes_turns_with_a_socket,
        a_regular_file_is_quiet_while_nothing_is_asked_of_it,
    ],
    on_every_setup: [a_closed_regular_file_is_not_reported_for_its_successor],
}

fn regular_file() -> Fd {
    share(memfd_create("regular", MemfdFlags::CLOEXEC).unwrap())
}

/// Asserts that `fd` is quiet before `make_readable`, and ready again and again after it.
#[track_caller]
fn assert_watchable<K: Kind, T>(setup: &Setup, fd: &Fd, make_readable: impl FnOnce() -> T) {
    let ctx = setup.context();
    let spy = K::spy(&ctx, fd, Interest::READ);
    arm(&ctx);
    let _cause = make_readable();
    assert_reports(&ctx, &spy, Interest::READ);
    assert_reports(&ctx, &spy, Interest::READ);
}

fn a_pipe<K: Kind>(setup: &Setup) {
    let (reader, writer) = pipe();
    assert_watchable::<K, _>(setup, &reader, || send(&writer));
}

fn a_tcp_listener<K: Kind>(setup: &Setup) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    assert_watchable::<K, _>(setup, &share(listener), || TcpStream::connect(address).unwrap());
}

fn a_udp_socket<K: Kind>(setup: &Setup) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(socket.local_addr().unwrap()).unwrap();
    let socket = share(socket);
    assert_watchable::<K, _>(setup, &socket, || send(&socket));
}

fn a_terminal<K: Kind>(setup: &Setup) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
    let keyboard = openpt(flags).unwrap_or_else(|error| skip(format!("no terminals: {error}")));
    unlockpt(&keyboard).unwrap();
    let terminal = share(ioctl_tiocgptpeer(&keyboard, flags).unwrap());
    let mut keyboard = File::from(keyboard);
    assert_watchable::<K, _>(setup, &terminal, || keyboard.write_all(b"line\n").unwrap());
    let mut line = [0; 5];
    (&*terminal).read_exact(&mut line).unwrap();
    assert_eq!(&line, b"line\n");
}

fn an_eventfd<K: Kind>(setup: &Setup) {
    let counter = share(eventfd(0, EventfdFlags::CLOEXEC).unwrap());
    assert_watchable::<K, _>(setup, &counter, || {
        (&*counter).write_all(&1_u64.to_ne_bytes()).unwrap()
    });
}

fn an_inotify_instance<K: Kind>(setup: &Setup) {
    let file = regular_file();
    let instance = inotify::init(inotify::CreateFlags::CLOEXEC)
        .unwrap_or_else(|error| skip(format!("no inotify: {error}")));
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let watched = inotify::add_watch(&instance, path, inotify::WatchFlags::MODIFY).unwrap();
    let instance = share(instance);
    // Removing an inotify watch queues an event on every file system.
    assert_watchable::<K, _>(setup, &instance, || {
        inotify::remove_watch(&instance, watched).unwrap()
    });
}

fn files_directories_and_devices_are_always_ready<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let null = OpenOptions::new().read(true).write(true).open("/dev/null");
    for fd in [regular_file(), share(File::open("/").unwrap()), share(null.unwrap())] {
        let spy = K::spy(&ctx, &fd, Interest::NONE);
        for interest in [Interest::READ, Interest::WRITE, Interest::READ | Interest::WRITE] {
            spy.watch.set_interest(interest).unwrap();
            assert_reports(&ctx, &spy, interest);
            assert_reports(&ctx, &spy, interest);
        }
    }
}

fn a_regular_file_takes_turns_with_a_socket<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (file, (socket, _far)) = (regular_file(), readable_pair());
    let spies = [&file, &socket].map(|fd| K::spy(&ctx, fd, Interest::READ));
    handle(&ctx, 40);
    let turns = spies.map(|spy| spy.seen.len());
    assert!(turns.iter().all(|&count| count >= 18), "turns: {turns:?}");
}

fn a_regular_file_is_quiet_while_nothing_is_asked_of_it<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let file = regular_file();
    let spy = K::spy(&ctx, &file, Interest::READ);
    assert_reports(&ctx, &spy, Interest::READ);
    for interest in [Interest::NONE, Interest::ERROR] {
        spy.watch.set_interest(interest).unwrap();
        assert_quiet(&ctx);
    }
}

fn a_closed_regular_file_is_not_reported_for_its_successor(setup: &Setup) {
    let ctx = setup.context();
    let (file, (socket, _far)) = (regular_file(), pair());
    let number = file.as_raw_fd();
    let spy = Borrowed::spy(&ctx, &file, Interest::WRITE);
    assert_reports(&ctx, &spy, Interest::WRITE);
    drop(file);
    let _successor = renumber(socket, number);
    assert_quiet(&ctx);
}
