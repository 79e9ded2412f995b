//! Once its tables have grown to fit, the loop allocates nothing per operation.

use std::fs::File;
use std::io::{Write as _, pipe};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::thread::sleep;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use tevring::op::{Read, Recv, RecvMany, RecvMsg, Send, SendMsg, Write};
use tevring::{Context, Descriptor, Pending, Shot};
use tevring_testkit::Setup;

use crate::allocations::{HOUR, allocations_after, assert_steady_after};

const WARM_UP_PASSES: usize = 60;
const LENGTH: usize = 16;

fn launch(pending: Pending, timed: bool) {
    if timed { pending.deadline(HOUR) } else { pending }.detach();
}

/// Defines a function that repeats an operation for ever, with the buffer that it gives back.
macro_rules! endless {
    ($($name:ident: $make:expr, $count:expr;)*) => {$(
        fn $name(context: &Context, on: Descriptor, buffer: Vec<u8>, timed: bool) {
            let pending = context.submit($make(&on, buffer), move |context, (result, buffer)| {
                assert_eq!(result.map($count).unwrap(), LENGTH);
                $name(context, on, buffer, timed);
            });
            launch(pending, timed);
        }
    )*};
}

endless! {
    read: Read::new, usize::from;
    write: Write::new, usize::from;
    read_at: |on, buffer| Read::new(on, buffer).at(0), usize::from;
    write_at: |on, buffer| Write::new(on, buffer).at(0), usize::from;
    recv: Recv::new, usize::from;
    send: Send::new, usize::from;
    recv_msg: RecvMsg::new, |message| message.len;
    send_msg: SendMsg::new, usize::from;
}

type Endless = fn(&Context, Descriptor, Vec<u8>, bool);

/// Runs an input and an output operation against each other, without deadlines and then with.
#[track_caller]
fn assert_steady_pair<T: Into<OwnedFd>, U: Into<OwnedFd>>(
    setup: &Setup,
    ends: impl Fn() -> std::io::Result<(T, U)>,
    [input, output]: [Endless; 2],
) {
    for timed in [false, true] {
        let context = setup.context();
        let (near, far) = ends().unwrap();
        input(&context, context.descriptor(near), vec![0; LENGTH], timed);
        output(&context, context.descriptor(far), vec![0; LENGTH], timed);
        // Linux 6.1 reads a pipe on a worker, which on one CPU could miss the whole warm-up.
        for _ in 0..4 {
            context.run_once().unwrap();
            sleep(Duration::from_millis(1));
        }
        assert_steady_after(WARM_UP_PASSES, &context, |_| {});
    }
}

pub fn none_for_pipes(setup: &Setup) {
    assert_steady_pair(setup, pipe, [read, write]);
}

/// One at a time, or those in the ring could finish the warm-up before the pool had started.
pub fn none_for_files(setup: &Setup) {
    for (repeat, timed) in [read_at, write_at].into_iter().flat_map(|r| [(r, false), (r, true)]) {
        let allocations = || {
            let context = setup.context();
            let file = File::from(memfd_create("file", MemfdFlags::CLOEXEC).unwrap());
            file.set_len(LENGTH as u64).unwrap();
            repeat(&context, context.descriptor(file), vec![0; LENGTH], timed);
            allocations_after(WARM_UP_PASSES, &context, |_| {})
        };
        // A worker's timing can put a queue's first use after the warm-up. A fault shows every time.
        assert!((0..3).any(|_| allocations() == 0), "it allocates in every attempt");
    }
}

pub fn none_for_send_and_recv(setup: &Setup) {
    assert_steady_pair(setup, UnixStream::pair, [recv, send]);
}

pub fn none_for_messages(setup: &Setup) {
    assert_steady_pair(setup, UnixDatagram::pair, [recv_msg, send_msg]);
}

pub fn none_for_multishot_receives(setup: &Setup) {
    let context = setup.context();
    let (near, mut far) = UnixStream::pair().unwrap();
    let pool = context.buffer_pool(8, LENGTH).unwrap();
    let receive = RecvMany::new(&context.descriptor(near), &pool);
    let receiving = context.submit_multishot(receive, |_, shot| {
        assert!(matches!(shot, Shot::Item(buffer) if buffer.len() == LENGTH));
    });
    assert_steady_after(WARM_UP_PASSES, &context, |_| far.write_all(&[0; LENGTH]).unwrap());
    // The idle time-out of a busy connection.
    assert_steady_after(WARM_UP_PASSES, &context, |_| {
        receiving.set_deadline(HOUR);
        far.write_all(&[0; LENGTH]).unwrap();
    });
}
