//! What the topics share.

pub mod impatience;
pub mod transport;

use std::cell::Cell;
use std::fmt::Debug;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::poll_once;
use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
use tevring::task::{spawn, with_context, yield_now};
use tevring::time::sleep;
use tevring::{Backend, Context, Pass, Readiness};
use tevring_testkit::{Setup, SetupTest, SingleTest, skip};

pub const HOUR: Duration = Duration::from_secs(3600);
pub const LOOPBACK: &str = "127.0.0.1:0";

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A loopback address of this trial's own, where no other can take a port that it frees.
pub fn private_loopback() -> SocketAddr {
    let [_, _, high, low] = std::process::id().to_be_bytes();
    ([127, 77, high, low], 0).into()
}

pub type Tests = (Vec<SetupTest>, Vec<SingleTest>);

/// What an async test returns, so that it may use `?`.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Lists a module's tests. Those under `tasks` are async, and run as a task on every setup; those
/// under `on_both_transports` do so twice. A test left off the list is reported as dead code.
macro_rules! tests {
    (@task $test:path) => {
        tevring_testkit::SetupTest::new(concat!(module_path!(), "::", stringify!($test)), |setup| {
            $crate::support::run(&setup.context(), $test())
        })
    };
    (
        $(on_both_transports: [$($generic:ident),* $(,)?],)?
        $(tasks: [$($task:ident),* $(,)?],)?
        $(on_every_setup: [$($plain:path),* $(,)?],)?
        $(once: [$($single:ident),* $(,)?],)?
    ) => {
        pub fn tests() -> $crate::support::Tests {
            #[allow(unused_imports)]
            use $crate::support::transport::{Tcp, Unix};
            let tasks = [
                $($(tests!(@task $generic::<Tcp>), tests!(@task $generic::<Unix>),)*)?
                $($(tests!(@task $task),)*)?
            ];
            let plain = tevring_testkit::on_every_setup![$($($plain),*)?];
            (tasks.into_iter().chain(plain).collect(), tevring_testkit::once![$($($single),*)?])
        }
    };
}

/// Runs a test's task to its end.
pub fn run(ctx: &Context, test: impl Future<Output = Outcome>) {
    ctx.block_on(test).expect("the loop should run").expect("the test should succeed");
}

/// Runs whatever is ready, without waiting.
pub fn settle(ctx: &Context) {
    while ctx.step().unwrap() == Pass::Handled {}
}

/// Whether this is the default setup, with or without its ring, where long tests run in full.
pub fn is_main(setup: &Setup) -> bool {
    setup.readiness() == Readiness::Fresh
        && setup.disabled().is_empty()
        && setup.backend() == Backend::Auto
}

/// Starts `future`, lets the loop run for a moment, and drops it unfinished.
pub async fn abandon(future: impl Future) {
    let mut future = pin!(future);
    assert!(poll_once(&mut future).await.is_none(), "the future should have to wait");
    pause(ms(1)).await;
}

/// Sleeps, and makes sure that the loop has started what was submitted and taken in what has
/// arrived: on a busy machine a sleep may be over before any wait.
pub async fn pause(span: Duration) {
    /// Without a kernel feature, one operation takes several: to start, to be ready, and to run.
    const WAITS: u64 = 6;
    let waits = || with_context(|ctx| ctx.counters().waits).expect("a task should be running");
    let enough = waits() + WAITS;
    sleep(span).await;
    // Beside tokio, only a task of ours keeps the loop turning.
    let turns = spawn(async move {
        while waits() < enough {
            yield_now().await;
        }
    });
    turns.await.expect("the context should outlast the pause");
}

/// Blocks of an odd size, each of which has its number and then the same noise.
pub fn numbered(length: usize) -> Vec<u8> {
    let mut noise = [0; 1017];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    let (mut bytes, mut number) = (Vec::with_capacity(length + 1021), 0_u32);
    while bytes.len() < length {
        bytes.extend_from_slice(&number.to_le_bytes());
        bytes.extend_from_slice(&noise);
        number += 1;
    }
    bytes.truncate(length);
    bytes
}

/// Compares long byte strings without printing them.
#[track_caller]
pub fn assert_same_bytes(got: &[u8], expected: &[u8]) {
    if got != expected {
        let at = got.iter().zip(expected).take_while(|(a, b)| a == b).count();
        panic!("got {} bytes of {}, differing from byte {at}", got.len(), expected.len());
    }
}

/// Asserts that a call of ours failed as the same call of std's did.
#[track_caller]
pub fn assert_fails_alike<A, B: Debug>(ours: io::Result<A>, std: io::Result<B>) {
    let expected = std.expect_err("std should fail");
    let Err(error) = ours else { panic!("succeeded where std gives: {expected}") };
    assert_eq!(error.kind(), expected.kind(), "{error}");
    if expected.raw_os_error().is_some() {
        assert_eq!(error.raw_os_error(), expected.raw_os_error(), "{error}");
    }
}

/// Asserts that `call` panics, and says that it needs a task.
#[track_caller]
pub fn assert_needs_a_task<T>(call: impl FnOnce() -> T) {
    let Err(panic) = catch_unwind(AssertUnwindSafe(call)) else { panic!("it should panic") };
    let message = panic.downcast::<String>().unwrap();
    assert!(message.contains("needs a tevring task"), "{message}");
}

/// Sets a socket option that rustix has no call for.
#[allow(unsafe_code)]
pub fn set_option(socket: impl AsFd, level: i32, name: i32, value: i32) {
    let (fd, value) = (socket.as_fd().as_raw_fd(), (&raw const value).cast());
    // SAFETY: the value is an int, and outlives the call.
    assert_eq!(unsafe { libc::setsockopt(fd, level, name, value, 4) }, 0);
}

/// Sends `SIGUSR1` to this process.
pub fn raise_usr1() {
    kill_process(getpid(), Signal::USR1).unwrap();
}

/// Sets the soft limit on descriptors, or skips the trial if the hard limit is lower.
pub fn limit_descriptors(count: u64) {
    let limit = Rlimit { current: Some(count), ..getrlimit(Resource::Nofile) };
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        skip(format_args!("cannot have {count} descriptors: {error}"));
    }
}

/// How many of this process's descriptors have a name that starts with `prefix`.
pub fn open_descriptors(prefix: &str) -> usize {
    let names = std::fs::read_dir("/proc/self/fd").unwrap();
    let names = names.filter_map(|entry| entry.unwrap().path().read_link().ok());
    names.filter(|name| name.to_string_lossy().starts_with(prefix)).count()
}

/// Lets `SIGPIPE` end the process, as it would a C program.
#[allow(unsafe_code)]
pub fn fear_sigpipe() {
    // SAFETY: the default action is no code of ours.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}

/// A count that tasks and handlers share.
#[derive(Clone, Default)]
pub struct Count(Rc<Cell<usize>>);

impl Count {
    pub fn get(&self) -> usize {
        self.0.get()
    }

    pub fn add(&self) {
        self.0.set(self.0.get() + 1);
    }

    /// A value that adds one when it is dropped.
    pub fn on_drop(&self) -> OnDrop<impl FnMut() + use<>> {
        let count = self.clone();
        OnDrop(move || count.add())
    }

    /// A future that never ends, and adds one when it is dropped.
    pub fn parked(&self) -> impl Future<Output = ()> + use<> {
        let guard = self.on_drop();
        async move {
            let _guard = guard;
            std::future::pending().await
        }
    }
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Takes a file's contents out of the page cache, unless that is all there is of it.
pub fn evict(file: &std::fs::File) -> std::io::Result<()> {
    file.sync_data()?;
    Ok(rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?)
}
