//! P12: without io_uring a program gives the same results, and can ask what was chosen and why.

use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;

use rustix::process::{Resource, geteuid};
use tevring::engine::{Config, Engine, Event, Ownership, Token};
use tevring::{Backend, Context, Error, ErrorKind, Feature, Interest, Support};
use tevring_testkit::{Setup, in_child, seccomp, skip, spawn_child};

use crate::support::fds::{pair, send};
use crate::support::kind::{Borrowed, Owned};
use crate::support::passes::assert_works;
use crate::support::sys;

tests! {
    on_every_setup: [a_context_says_what_it_chose, a_disabled_feature_is_not_used],
    once: [
        io_uring_is_used_where_the_kernel_gives_it,
        auto_says_why_the_ring_was_refused,
        explicit_io_uring_fails_with_the_cause_and_the_choices,
        explicit_io_uring_fails_when_the_ring_is_disabled,
        a_filter_that_kills_for_io_uring_is_never_tripped,
        the_killing_filter_does_catch_io_uring,
        a_ring_that_cannot_be_entered_counts_as_refused,
        io_uring_works_where_registration_is_refused,
        auto_moves_to_poll_when_epoll_is_refused,
        a_file_is_served_by_the_wait_that_loses_the_ring,
        the_rings_watches_move_to_poll_when_epoll_is_refused,
        epoll_works_where_epoll_pwait2_is_refused,
        many_contexts_work_without_lockable_memory,
        a_ring_refused_for_lack_of_memory_points_at_the_limit,
        the_probe_reports_a_working_ring,
        the_probe_reports_a_refused_ring,
    ],
}

fn build(backend: Backend) -> Result<Context, Error> {
    Context::builder().backend(backend).build()
}

#[track_caller]
fn assert_both_kinds_work(ctx: &Context) {
    assert_works::<Owned>(ctx);
    assert_works::<Borrowed>(ctx);
}

/// Skips the trial unless the kernel gives rings, and is new enough for the library's use of them.
fn require_a_ring() {
    let probe = tevring::probe().unwrap();
    let mut numbers =
        probe.kernel().split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u32>);
    if !sys::kernel_gives_a_ring() || (numbers.next(), numbers.next()) < (Some(5), Some(15)) {
        skip("needs io_uring on Linux 5.15 or later");
    }
}

fn a_context_says_what_it_chose(setup: &Setup) {
    let ctx = setup.context();
    assert_both_kinds_work(&ctx);
    assert_eq!(ctx.readiness(), setup.readiness());
    if setup.backend() == Backend::Auto {
        let has_ring = sys::kernel_gives_a_ring() && !setup.disabled().contains(&Feature::IoUring);
        assert_eq!(ctx.backend(), Backend::Epoll);
        assert_eq!(ctx.fallback_reason().is_none(), ctx.uses(Feature::IoUring));
        assert!(has_ring || ctx.fallback_reason().is_some());
    } else {
        assert_eq!(ctx.backend(), setup.backend());
        assert!(ctx.fallback_reason().is_none());
        assert_eq!(ctx.uses(Feature::IoUring), setup.backend() == Backend::IoUring);
    }
    assert_both_kinds_work(&ctx);
}

fn a_disabled_feature_is_not_used(setup: &Setup) {
    let ctx =
        setup.builder().disable(Feature::SingleIssuer).disable(Feature::NoSqarray).build().unwrap();
    assert_both_kinds_work(&ctx);
    let off = [Feature::SingleIssuer, Feature::DeferTaskrun, Feature::NoSqarray, Feature::SqRewind];
    for feature in setup.disabled().iter().chain(&off) {
        assert!(!ctx.uses(*feature), "{feature} is in use");
    }
}

/// Without this, a library that never managed a ring would have its ring trials all ignored.
fn io_uring_is_used_where_the_kernel_gives_it() {
    require_a_ring();
    assert_eq!(build(Backend::IoUring).unwrap().backend(), Backend::IoUring);
    assert!(build(Backend::Auto).unwrap().fallback_reason().is_none());
}

fn auto_says_why_the_ring_was_refused() {
    for errno in [libc::EPERM, libc::ENOSYS, libc::EACCES] {
        in_child(|| {
            seccomp::refuse(seccomp::IO_URING, errno);
            let ctx = Context::new().unwrap();
            let reason = ctx.fallback_reason().unwrap();
            assert_eq!(
                (reason.kind(), reason.raw_os_error()),
                (ErrorKind::Unavailable, Some(errno))
            );
            assert!(reason.advice().is_some_and(|advice| advice.contains("seccomp")), "{reason:?}");
            assert_both_kinds_work(&ctx);
        });
    }
}

fn explicit_io_uring_fails_with_the_cause_and_the_choices() {
    seccomp::refuse(seccomp::IO_URING, libc::EPERM);
    let error = build(Backend::IoUring).unwrap_err();
    assert_eq!((error.kind(), error.raw_os_error()), (ErrorKind::Unavailable, Some(libc::EPERM)));
    let text = format!("{error} {}", error.advice().unwrap());
    for word in ["io_uring", "not permitted", "seccomp", "epoll", "auto"] {
        assert!(text.contains(word), "{word:?} is missing from {text:?}");
    }
    assert!(std::io::Error::from(error).to_string().contains("io_uring"));
}

fn explicit_io_uring_fails_when_the_ring_is_disabled() {
    let builder = Context::builder().backend(Backend::IoUring).disable(Feature::IoUring);
    assert_eq!(builder.build().unwrap_err().kind(), ErrorKind::Unavailable);
}

fn a_filter_that_kills_for_io_uring_is_never_tripped() {
    seccomp::kill_on(seccomp::IO_URING);
    let auto_without_ring = Context::builder().disable(Feature::IoUring).build();
    for ctx in [build(Backend::Epoll), build(Backend::Poll), auto_without_ring] {
        let ctx = ctx.unwrap();
        assert_both_kinds_work(&ctx);
        assert!(!ctx.uses(Feature::IoUring) && !ctx.uses(Feature::DeferTaskrun));
        ctx.fallback_reason();
        ctx.embed().unwrap().prepare().unwrap();
        in_child(|| assert_both_kinds_work(&ctx));
    }
    assert_both_kinds_work(&build(Backend::Auto).unwrap());
}

fn the_killing_filter_does_catch_io_uring() {
    sys::set_limit(Resource::Core, Some(0));
    seccomp::kill_on(seccomp::IO_URING);
    let child = spawn_child(|| drop(build(Backend::IoUring)));
    assert_eq!(child.wait().signal(), Some(libc::SIGSYS));
}

fn a_ring_that_cannot_be_entered_counts_as_refused() {
    seccomp::refuse(&[libc::SYS_io_uring_enter], libc::EPERM);
    assert_eq!(build(Backend::IoUring).unwrap_err().kind(), ErrorKind::Unavailable);
    let ctx = build(Backend::Auto).unwrap();
    assert!(ctx.fallback_reason().is_some());
    assert_both_kinds_work(&ctx);
}

fn io_uring_works_where_registration_is_refused() {
    require_a_ring();
    seccomp::refuse(&[libc::SYS_io_uring_register], libc::EPERM);
    let ctx = build(Backend::IoUring).unwrap();
    assert_both_kinds_work(&ctx);
    assert!(!ctx.uses(Feature::RegisteredRing));
}

fn auto_moves_to_poll_when_epoll_is_refused() {
    seccomp::refuse(&[libc::SYS_epoll_create1], libc::EPERM);
    let ctx = build(Backend::Auto).unwrap();
    assert_both_kinds_work(&ctx);
    assert_eq!(ctx.backend(), Backend::Poll);
    let reason = ctx.fallback_reason().unwrap();
    assert_eq!(reason.raw_os_error(), Some(libc::EPERM));
    assert!(reason.to_string().contains("epoll"), "{reason}");
}

fn epoll_works_where_epoll_pwait2_is_refused() {
    for errno in [libc::ENOSYS, libc::EPERM] {
        in_child(|| {
            seccomp::refuse(&[libc::SYS_epoll_pwait2], errno);
            let ctx = build(Backend::Epoll).unwrap();
            assert_both_kinds_work(&ctx);
            assert!(!ctx.uses(Feature::EpollPwait2));
        });
    }
}

fn many_contexts_work_without_lockable_memory() {
    require_a_ring();
    sys::set_limit(Resource::Memlock, Some(0));
    if geteuid().is_root() && !sys::set_users(sys::NOBODY, sys::NOBODY) {
        skip("cannot give up root, which the limit does not bind");
    }
    // Only some kernels charge rings to this limit.
    let has_ring = sys::kernel_gives_a_ring();
    for ctx in [(); 20].map(|()| build(Backend::Auto).unwrap()) {
        assert_eq!(ctx.fallback_reason().is_none(), has_ring);
        assert_both_kinds_work(&ctx);
    }
    assert_eq!(build(Backend::IoUring).is_ok(), has_ring);
}

fn a_ring_refused_for_lack_of_memory_points_at_the_limit() {
    seccomp::refuse(&[libc::SYS_io_uring_setup], libc::ENOMEM);
    let ctx = build(Backend::Auto).unwrap();
    let reason = ctx.fallback_reason().unwrap();
    assert_eq!(reason.raw_os_error(), Some(libc::ENOMEM));
    assert!(reason.advice().unwrap().contains("ulimit -l"), "{reason:?}");
    assert_both_kinds_work(&ctx);
}

fn the_probe_reports_a_working_ring() {
    require_a_ring();
    sys::set_env("TEVRING_DISABLE", Feature::NoIowait.name());
    let probe = tevring::probe().unwrap();
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert!(probe.kernel().contains(release.trim()));
    assert_eq!(probe.auto_waits_in(), Backend::Epoll);
    assert!(probe.io_uring().is_ok());
    assert_eq!(probe.support(Feature::IoUring), Support::Present);
    assert_ne!(probe.support(Feature::NoIowait), Support::Present);
    let ctx = build(Backend::IoUring).unwrap();
    for &feature in Feature::ALL.iter().filter(|&&feature| ctx.uses(feature)) {
        assert_eq!(probe.support(feature), Support::Present, "{feature}");
    }
}

fn the_probe_reports_a_refused_ring() {
    seccomp::refuse(seccomp::IO_URING, libc::EPERM);
    let probe = tevring::probe().unwrap();
    assert_eq!(probe.io_uring().unwrap_err().raw_os_error(), Some(libc::EPERM));
    assert_eq!(probe.auto_waits_in(), Backend::Epoll);
    assert_eq!(probe.support(Feature::DeferTaskrun), Support::Absent);
}

/// An engine that asks for io_uring and steps down from it, as the C layer's may.
fn lenient_engine() -> Engine<()> {
    let mut config = Config::default();
    (config.backend, config.always_fall_back) = (Backend::IoUring, true);
    Engine::new(config).unwrap()
}

#[track_caller]
fn assert_one_wait_finds(engine: &Engine<()>, watch: Token) {
    assert!(engine.begin_pass().is_none());
    assert!(engine.wait(2_000_000_000, |_| {}).unwrap(), "the wait timed out");
    assert!(matches!(engine.after_wait(), Some(Event::Watch(token, ..)) if token == watch));
}

fn a_file_is_served_by_the_wait_that_loses_the_ring() {
    seccomp::refuse(&[libc::SYS_io_uring_setup], libc::EPERM);
    let file = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
    let engine = lenient_engine();
    let watch = engine.add_watch(file.as_raw_fd(), Ownership::Owned, Interest::READ, ()).unwrap();
    assert_one_wait_finds(&engine, watch);
}

fn the_rings_watches_move_to_poll_when_epoll_is_refused() {
    seccomp::refuse(&[libc::SYS_epoll_create1], libc::EPERM);
    let ((owned, far), (borrowed, _far)) = (pair(), pair());
    let engine = lenient_engine();
    let watch = engine.add_watch(owned.as_raw_fd(), Ownership::Owned, Interest::READ, ()).unwrap();
    engine.wait(0, |_| {}).unwrap();
    engine.add_watch(borrowed.as_raw_fd(), Ownership::Borrowed, Interest::READ, ()).unwrap();
    assert_eq!(engine.backend(), Backend::Poll);
    send(&far);
    assert_one_wait_finds(&engine, watch);
}
