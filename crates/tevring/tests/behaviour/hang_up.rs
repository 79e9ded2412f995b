//! What watches report after a hang-up, a half-close or an error.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rustix::net::sockopt::set_socket_linger;
use rustix::net::{Shutdown, shutdown};
use tevring::Interest;
use tevring_testkit::Setup;

use crate::support::fds::{Fd, drain, fill, pair, pipe, readable_pair, share};
use crate::support::kind::Kind;
use crate::support::passes::{arm, assert_quiet, assert_reports};

tests! {
    on_both_kinds: [
        a_hang_up_makes_everything_asked_for_ready,
        a_reset_makes_everything_asked_for_ready,
        a_pipe_without_a_writer_is_ready,
        a_full_pipe_without_a_reader_is_ready,
        a_half_close_is_ready_for_reading_and_errors,
        a_half_closed_full_socket_does_not_wake_a_writer,
        error_interest_ignores_ordinary_data,
        a_parked_watch_ignores_a_hang_up,
    ],
}

/// Asserts that each interest in turn is reported whole.
#[track_caller]
fn assert_all_ready<K: Kind>(setup: &Setup, fd: &Fd, cause: impl FnOnce()) {
    let ctx = setup.context();
    let spy = K::spy(&ctx, fd, Interest::ERROR);
    arm(&ctx);
    cause();
    assert_reports(&ctx, &spy, Interest::ERROR);
    let everything = Interest::READ | Interest::WRITE | Interest::ERROR;
    for interest in [Interest::READ, Interest::WRITE, everything] {
        spy.watch.set_interest(interest).unwrap();
        assert_reports(&ctx, &spy, interest);
        assert_reports(&ctx, &spy, interest);
    }
}

fn a_hang_up_makes_everything_asked_for_ready<K: Kind>(setup: &Setup) {
    let (near, far) = pair();
    assert_all_ready::<K>(setup, &near, || drop(far));
}

fn a_reset_makes_everything_asked_for_ready<K: Kind>(setup: &Setup) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = share(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let (far, _) = listener.accept().unwrap();
    set_socket_linger(&far, Some(Duration::ZERO)).unwrap();
    assert_all_ready::<K>(setup, &near, || drop(far));
}

fn a_pipe_without_a_writer_is_ready<K: Kind>(setup: &Setup) {
    let (reader, writer) = pipe();
    assert_all_ready::<K>(setup, &reader, || drop(writer));
}

fn a_full_pipe_without_a_reader_is_ready<K: Kind>(setup: &Setup) {
    let (reader, writer) = pipe();
    fill(&writer);
    assert_all_ready::<K>(setup, &writer, || drop(reader));
}

fn a_half_close_is_ready_for_reading_and_errors<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    fill(&near);
    let spy = K::spy(&ctx, &near, Interest::READ | Interest::WRITE | Interest::ERROR);
    arm(&ctx);
    shutdown(&far, Shutdown::Write).unwrap();
    assert_reports(&ctx, &spy, Interest::READ | Interest::ERROR);
    for interest in [Interest::READ, Interest::ERROR] {
        spy.watch.set_interest(interest).unwrap();
        assert_reports(&ctx, &spy, interest);
    }
}

fn a_half_closed_full_socket_does_not_wake_a_writer<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair();
    fill(&near);
    let spy = K::spy(&ctx, &near, Interest::WRITE);
    arm(&ctx);
    shutdown(&far, Shutdown::Write).unwrap();
    assert_quiet(&ctx);
    drain(&far);
    assert_reports(&ctx, &spy, Interest::WRITE);
    fill(&near);
    assert_quiet(&ctx);
    drop(far);
    assert_reports(&ctx, &spy, Interest::WRITE);
}

fn error_interest_ignores_ordinary_data<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = readable_pair();
    let _spy = K::spy(&ctx, &near, Interest::ERROR);
    assert_quiet(&ctx);
}

fn a_parked_watch_ignores_a_hang_up<K: Kind>(setup: &Setup) {
    let ctx = setup.context();
    let ((near, far), (other, _other_far)) = (pair(), pair());
    let _keeps_the_poller_in_use = K::spy(&ctx, &other, Interest::READ);
    let spy = K::spy(&ctx, &near, Interest::READ);
    arm(&ctx);
    spy.watch.set_interest(Interest::NONE).unwrap();
    drop(far);
    assert_quiet(&ctx);
    spy.watch.set_interest(Interest::READ).unwrap();
    assert_reports(&ctx, &spy, Interest::READ);
}
