//! The scenarios under real resource limits, and without privileges.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use rustix::process::{Gid, Resource, Rlimit, Uid, geteuid, getrlimit, setrlimit};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tevring_testkit::{Setup, SetupTest, on_every_setup, skip};

use crate::audit::Audit;
use crate::scenarios;
use crate::user::{Ease, Hardship};

const NOBODY: u32 = 65534;

pub fn tests() -> Vec<SetupTest> {
    let tests = on_every_setup![
        unprivileged,
        few_descriptors,
        little_lockable_memory,
        no_more_threads,
        a_thread_limit_of_zero
    ];
    tests.into_iter().map(|test| test.only_on(Setup::is_main)).collect()
}

/// A soft limit, which the user lifts when an error points at it.
struct Limit {
    resource: Resource,
    usual: Rlimit,
    value: Cell<Option<u64>>,
    errors: &'static [i32],
}

impl Limit {
    fn new(resource: Resource, value: u64, errors: &'static [i32]) -> Rc<Self> {
        Rc::new(Self { resource, usual: getrlimit(resource), value: Some(value).into(), errors })
    }
}

impl Hardship for Limit {
    fn errors(&self) -> Vec<i32> {
        self.errors.to_vec()
    }

    fn impose(&self, on: bool) {
        let current = self.value.get().filter(|_| on).or(self.usual.current);
        setrlimit(self.resource, Rlimit { current, ..self.usual }).unwrap();
    }

    fn relieve(&self, _: &dyn std::error::Error) {
        self.value.set(None);
    }
}

/// Root is above the limits on memory and threads.
fn give_up_privileges() {
    if geteuid().is_root() {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        set_thread_groups(&[])
            .and_then(|()| set_thread_res_gid(group, group, group))
            .and_then(|()| set_thread_res_uid(user, user, user))
            .unwrap_or_else(|error| skip(format_args!("cannot become nobody: {error}")));
    }
}

fn audits(setup: &Setup) -> impl Iterator<Item = Audit<'_>> {
    scenarios::ALL.iter().map(|&scenario| Audit::new(scenario, setup))
}

fn unprivileged(setup: &Setup) {
    give_up_privileges();
    for audit in audits(setup) {
        audit.apart("unprivileged", || audit.play(Rc::new(Ease)) > 0);
    }
}

/// Every limit from none free to more than any scenario needs.
fn few_descriptors(setup: &Setup) {
    const ENOUGH: u64 = 16;
    const MARGIN: u64 = 4;
    // poll refuses a list that is longer than the limit, which a real limit never makes it.
    const LOWEST_LIMIT: u64 = 32;
    #[cfg(feature = "futures-io")]
    make_the_map_of_buffered_writes();
    let mut hoard = Vec::new();
    while let file = File::open("/dev/null").unwrap()
        && (file.as_raw_fd() as u64) < LOWEST_LIMIT
    {
        hoard.push(file);
    }
    let mut shortages = 0;
    for audit in audits(setup) {
        let is_short = |free: u64| {
            let limit = Limit::new(Resource::Nofile, LOWEST_LIMIT + free, &[libc::EMFILE]);
            audit.apart(&format!("{free} descriptors free"), || audit.play(limit) > 0)
        };
        // A context that does without a ring can get by on fewer than one that has it.
        let (mut free, mut last_short) = (0, 0);
        while free <= last_short + MARGIN {
            if is_short(free) {
                (last_short, shortages) = (free, shortages + 1);
            }
            free += 1;
            assert!(last_short < ENOUGH, "{} needs ever more descriptors", audit.scenario.name);
        }
    }
    assert_ne!(shortages, 0, "the limit never bit");
}

/// Before Linux 6.4, a pipe that cannot be opened again is written as a file is. The process's map
/// of such writes keeps its first node, which would seem to leak.
#[cfg(feature = "futures-io")]
fn make_the_map_of_buffered_writes() {
    use futures_lite::AsyncWriteExt;
    let ctx = tevring::Context::builder().backend(tevring::Backend::Poll).build().unwrap();
    let write = async {
        let mut file = tevring::fs::File::from_std(tempfile::tempfile()?)?;
        AsyncWriteExt::write_all(&mut file, b"x").await?;
        AsyncWriteExt::flush(&mut file).await
    };
    ctx.block_on(write).unwrap().unwrap();
}

/// Only a program that insists on io_uring may notice.
fn little_lockable_memory(setup: &Setup) {
    give_up_privileges();
    let insists = setup.backend() == tevring::Backend::IoUring;
    let errors: &[_] = if insists { &[libc::ENOMEM] } else { &[] };
    for audit in audits(setup) {
        for kibibytes in [0, 8, 16, 64, 128] {
            let limit = Limit::new(Resource::Memlock, kibibytes << 10, errors);
            audit.apart(&format!("{kibibytes} KiB lockable"), || audit.play(limit) > 0);
        }
    }
}

/// Neither the pool nor the kernel can start a worker.
fn no_more_threads(setup: &Setup) {
    without_threads(setup, 1);
}

/// As some sandboxes have it. The kernel takes this limit for a cap on a ring's workers as well.
fn a_thread_limit_of_zero(setup: &Setup) {
    without_threads(setup, 0);
}

fn without_threads(setup: &Setup, most: u64) {
    give_up_privileges();
    let mut shortages = 0;
    for audit in audits(setup) {
        // From an operation, EAGAIN would read as "not ready".
        let limit = Limit::new(Resource::Nproc, most, &[libc::EAGAIN, libc::ENOMEM]);
        shortages += u32::from(audit.apart("no threads", || audit.play(limit) > 0));
    }
    assert_ne!(shortages, 0, "the limit never bit");
}
