//! Functions under `#[tevring::main]`, which take their back end from the environment.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tevring as renamed;
use tevring::cores::Core;
use tevring::time::{now, sleep};
use tevring_testkit::Setup;

use crate::support::{HOUR, ms};

tests! {
    on_every_setup: [
        the_function_keeps_its_signature,
        a_virtual_clock_has_either_name,
        threads_run_the_function_once_each,
        the_first_error_of_a_core_is_returned,
        tokio_runs_beside_the_function,
    ],
    once: [a_loop_that_cannot_start_says_why],
}

#[allow(unsafe_code)]
fn choose_backend(name: &str) {
    // SAFETY: the trial's process has no other thread.
    unsafe { std::env::set_var("TEVRING_BACKEND", name) };
}

fn the_function_keeps_its_signature(setup: &Setup) {
    struct Word(&'static str);
    impl Word {
        #[tevring::main(flavor = "current_thread", worker_threads = 1)]
        async fn parse<T: From<u8>>(&self, mut extra: u8) -> Result<T, Box<dyn Error>> {
            if self.0.is_empty() {
                return Err(Box::new(io::Error::other("empty")));
            }
            extra += tevring::spawn(std::future::ready(self.0.parse::<u8>()?)).await?;
            Ok(extra.into())
        }
    }
    #[tevring::main(crate = "renamed")]
    async fn opaque(owned: String) -> impl Display {
        sleep(ms(1)).await;
        owned
    }
    #[tevring::main(crate = renamed)]
    async fn diverge() -> ! {
        std::panic::resume_unwind(Box::new(7_u8))
    }
    choose_backend(setup.backend().name());
    assert_eq!(Word("3").parse::<u32>(4).unwrap(), 7);
    assert!(Word("").parse::<u32>(0).is_err() && Word("x").parse::<u32>(0).is_err());
    assert_eq!(opaque("seven".into()).to_string(), "seven");
    assert_eq!(catch_unwind(diverge).unwrap_err().downcast_ref(), Some(&7_u8));
}

fn a_virtual_clock_has_either_name(setup: &Setup) {
    async fn an_hour_passes() {
        let start = now();
        sleep(HOUR).await;
        assert_eq!(now() - start, HOUR);
    }
    #[tevring::main(virtual_clock)]
    async fn ours() {
        an_hour_passes().await;
    }
    #[tevring::main(start_paused = true)]
    async fn theirs() {
        an_hour_passes().await;
    }
    choose_backend(setup.backend().name());
    ours();
    theirs();
}

fn threads_run_the_function_once_each(setup: &Setup) {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    #[tevring::main(threads = 3, pin)]
    async fn three(core: Core) {
        assert!(core.cpu().is_some());
        RUNS.fetch_add(1, SeqCst);
    }
    #[tevring::main(threads = "all")]
    async fn all(core: Core) {
        assert!(core.cpu().is_none());
        RUNS.fetch_add(1, SeqCst);
    }
    choose_backend(setup.backend().name());
    three();
    assert_eq!(RUNS.swap(0, SeqCst), 3);
    all();
    assert_eq!(RUNS.load(SeqCst), std::thread::available_parallelism().unwrap().get());
}

fn the_first_error_of_a_core_is_returned(setup: &Setup) {
    #[tevring::main(threads = 2)]
    async fn run(core: Core) -> Result<(), usize> {
        if core.index() == 0 {
            core.shutdown_handle().requested().await;
        }
        Err(core.index())
    }
    choose_backend(setup.backend().name());
    assert_eq!(run(), Err(1));
}

#[cfg(not(feature = "tokio"))]
fn tokio_runs_beside_the_function(_: &Setup) {
    tevring_testkit::skip("the tokio feature is off");
}

#[cfg(feature = "tokio")]
fn tokio_runs_beside_the_function(setup: &Setup) {
    #[tevring::main(tokio, virtual_clock)]
    async fn one() {
        tokio::spawn(sleep(HOUR)).await.unwrap();
    }
    #[tevring::main(tokio = true, threads = 2)]
    async fn two(_: Core) {
        tokio::time::sleep(ms(1)).await;
    }
    choose_backend(setup.backend().name());
    one();
    two();
}

fn a_loop_that_cannot_start_says_why() {
    #[tevring::main]
    async fn one() {}
    #[tevring::main(threads = 2)]
    async fn two(_: Core) {}
    choose_backend("kqueue");
    for (name, run) in [("one", one as fn()), ("two", two)] {
        let message = catch_unwind(run).unwrap_err().downcast::<String>().unwrap();
        assert!(message.starts_with(&format!("tevring cannot run `{name}`: ")), "{message}");
        assert!(message.contains("kqueue") && message.contains("epoll"), "{message}");
    }
}
