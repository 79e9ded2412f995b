//! Other threads, workers and signal handlers keep to what is theirs.
#![allow(unsafe_code)]

use std::io::{self, Write};
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread::{self, ThreadId};

use tevring::op::{Custom, Definition, RingRequest, SystemCall};
use tevring::{Backend, Context, Signal};
use tevring_testkit::Setup;

use crate::quarantine;
use crate::rig::jobs::{settle, start};
use crate::support::fds::becomes_readable;
use crate::support::{ms, sys};

tests! {
    on_every_setup: [
        a_task_is_dropped_on_its_own_thread_whoever_aborts_it,
        contexts_may_come_and_go_under_a_flood_of_signals,
    ],
    once: [a_worker_that_outlasts_its_context_keeps_its_memory_and_descriptor],
}

fn a_task_is_dropped_on_its_own_thread_whoever_aborts_it(setup: &Setup) {
    struct Local(Rc<mpsc::Sender<ThreadId>>);

    impl Drop for Local {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap();
        }
    }

    quarantine::begin();
    let (ctx, (sender, dropped_on)) = (setup.context(), mpsc::channel());
    let sender = Rc::new(sender);
    let [early, late] = [(); 2].map(|()| {
        let local = Local(sender.clone());
        ctx.spawn(async move {
            std::future::pending::<()>().await;
            drop(local);
        })
    });
    settle(&ctx);
    thread::spawn(|| early.abort()).join().unwrap();
    settle(&ctx);
    assert_eq!(dropped_on.try_recv(), Ok(thread::current().id()));
    drop(ctx);
    thread::spawn(|| late.abort()).join().unwrap();
    assert_eq!(dropped_on.try_iter().collect::<Vec<_>>(), [thread::current().id()]);
    quarantine::assert_untouched();
}

/// The signal handler notifies every context, on a thread that is not dropping them.
fn contexts_may_come_and_go_under_a_flood_of_signals(setup: &Setup) {
    quarantine::begin();
    let keeper = setup.context();
    let _caught = keeper.signal(Signal::USR1, |_, _| {}).unwrap();
    let done = Arc::new(AtomicBool::new(false));
    let stop = done.clone();
    let flood = thread::spawn(move || {
        while !stop.load(SeqCst) {
            sys::raise(Signal::USR1);
            thread::sleep(ms(1) / 50);
        }
    });
    for _ in 0..10 {
        let ctx = setup.context();
        ctx.signal(Signal::USR1, |ctx, _| ctx.stop()).unwrap().detach();
        ctx.run().unwrap();
    }
    done.store(true, SeqCst);
    flood.join().unwrap();
    quarantine::assert_untouched();
}

/// Reads from a pipe with a call that blocks.
struct SlowRead(Box<[u8; 4]>);

// SAFETY: the call points only to the box.
unsafe impl Definition for SlowRead {
    type Output = ();

    fn ring_request(&mut self) -> Option<RingRequest> {
        None
    }

    fn system_call(&mut self, fd: RawFd) -> SystemCall {
        SystemCall::new(libc::SYS_read, [fd as usize, self.0.as_mut_ptr().expose_provenance(), 4])
    }

    fn finish(self, _: io::Result<usize>) {}
}

/// Whether a thread of this process is in the system call with this number.
fn a_thread_is_in(call: libc::c_long) -> bool {
    let own = rustix::thread::gettid().as_raw_nonzero().to_string();
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    threads.filter(|thread| thread.file_name() != *own).any(|thread| {
        let state = std::fs::read_to_string(thread.path().join("syscall")).unwrap_or_default();
        state.starts_with(&format!("{call} "))
    })
}

/// The drop waits five seconds for the worker, so this runs on one back end. The pool is the same on all.
fn a_worker_that_outlasts_its_context_keeps_its_memory_and_descriptor() {
    quarantine::begin();
    let ctx = Context::builder().backend(Backend::Epoll).build().unwrap();
    let (reader, mut writer) = io::pipe().unwrap();
    let (observer, reader) = (reader.try_clone().unwrap(), ctx.descriptor(reader));
    start(&ctx, Custom::new(SlowRead(Box::default())).on(&reader)).pending.detach();
    while !a_thread_is_in(libc::SYS_read) {
        ctx.run_once_timeout(ms(1)).unwrap();
    }
    drop(ctx);
    assert!(reader.into_fd().is_err(), "the worker still has the number");
    writer.write_all(b"late").unwrap();
    while becomes_readable(&observer, Some(ms(0))) {
        thread::sleep(ms(1));
    }
    quarantine::assert_untouched();
}
