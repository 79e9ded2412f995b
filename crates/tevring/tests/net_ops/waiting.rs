//! The loop does not sleep through what it has to do, and one step's trouble is not the next's.

use std::cell::Cell;
use std::net::Shutdown;
use std::rc::Rc;

use rustix::process::{Gid, Resource, Uid, geteuid};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};
use tevring::op::{self, Operation};
use tevring::{Backend, Context, Feature};
use tevring_testkit::{Setup, skip};

use crate::rig::jobs::{complete, recv_op, settle, start, start_many};
use crate::rig::raw;
use crate::rig::sockets::{Form, Net, each_form, finish_writing, pair, put, stream, take};
use crate::support::{HOUR, ms, sys};

tests! {
    on_every_setup: [
        a_task_that_a_hook_wakes_runs,
        an_outer_loop_is_told_of_a_task_that_a_hook_wakes,
        a_wall_clock_deadline_listens_for_steps_of_the_clock,
        a_lack_of_workers_for_one_link_is_not_held_against_the_next,
        a_lack_of_workers_is_given_as_a_reason,
        a_multishot_receive_sees_an_end_that_follows_data_at_once,
    ],
}

/// A parked task, a receive that never ends and whose hook wakes the task, and whether that has run.
fn with_a_waking_hook(ctx: &Context) -> (Rc<Cell<bool>>, impl Sized + use<>) {
    let ((wake, woken), ran) = (async_channel::bounded(1), Rc::new(Cell::new(false)));
    let (theirs, (near, far)) = (ran.clone(), pair(ctx));
    drop(ctx.spawn(async move { theirs.set(woken.recv().await.is_ok()) }));
    settle(ctx);
    let hook = move || wake.try_send(()).is_ok();
    (ran, (ctx.submit(recv_op(&near), |_, _| {}).before_submit(hook), far))
}

fn a_task_that_a_hook_wakes_runs(setup: &Setup) {
    let ctx = setup.context();
    let (ran, _receiving) = with_a_waking_hook(&ctx);
    ctx.run_until(|| ran.get()).unwrap();
}

fn an_outer_loop_is_told_of_a_task_that_a_hook_wakes(setup: &Setup) {
    let ctx = setup.context();
    let embedding = ctx.embed().unwrap();
    let (_, _receiving) = with_a_waking_hook(&ctx);
    assert_eq!(embedding.prepare().unwrap(), Some(ms(0)));
}

/// A test must not set the machine's clock, so this looks for the timerfd that would report it.
fn a_wall_clock_deadline_listens_for_steps_of_the_clock(setup: &Setup) {
    let listens = || {
        let all = std::fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
        let mut infos = all.flat_map(|entry| std::fs::read_to_string(entry.path()));
        infos.any(|info| info.contains("settime flags: 03"))
    };
    let ctx = setup.context();
    let (near, _far) = pair(&ctx);
    let receiving = start(&ctx, recv_op(&near)).with(|it| it.deadline(HOUR));
    ctx.run_once_timeout(ms(1)).unwrap();
    assert!(!listens());
    receiving.pending.set_deadline(ctx.wall_now() + HOUR);
    (0..100).find(|_| ctx.run_once_timeout(ms(1)).is_ok() && listens()).expect("it should listen");
}

/// Root is above the limit.
fn forbid_threads() {
    const NOBODY: u32 = 65534;
    if geteuid().is_root() {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        set_thread_res_gid(group, group, group)
            .and_then(|()| set_thread_res_uid(user, user, user))
            .unwrap_or_else(|error| skip(format_args!("cannot become nobody: {error}")));
    }
    sys::set_limit(Resource::Nproc, Some(1));
}

fn a_lack_of_workers_for_one_link_is_not_held_against_the_next(setup: &Setup) {
    forbid_threads();
    let ctx = &setup.context();
    let ((first, _peer), (second, far)) = (pair(ctx), stream(ctx, Net::Unix, Form::Direct));
    let chain = op::Shutdown::new(&first, Shutdown::Write).then(op::Send::new(&second, "x"));
    let (shut, (sent, _)) = complete(ctx, chain);
    assert_eq!((raw(shut), raw(sent)), (Ok(()), Ok(1)));
    assert_eq!(take(&far, 1), b"x");
}

fn a_lack_of_workers_is_given_as_a_reason(setup: &Setup) {
    let ctx = setup.context();
    let has_ring =
        matches!(setup.backend(), Backend::Auto | Backend::IoUring) && ctx.uses(Feature::IoUring);
    let names_workers =
        || ctx.fallback_reason().is_some_and(|it| it.to_string().contains("no worker"));
    assert!(!names_workers());
    forbid_threads();
    assert_eq!(names_workers(), has_ring);
}

fn a_multishot_receive_sees_an_end_that_follows_data_at_once(setup: &Setup) {
    let ctx = &setup.context();
    let pool = ctx.buffer_pool(8, 64).unwrap();
    each_form(|form| {
        for closes in [false, true] {
            let (near, far) = stream(ctx, Net::Unix, form);
            let receiving = start_many(ctx, op::RecvMany::new(&near, &pool));
            settle(ctx);
            put(&far, b"last words");
            finish_writing(&far);
            let _kept_open = (!closes).then_some(far);
            assert_eq!(&receiving.item(ctx)[..], b"last words");
            assert_eq!(receiving.end(ctx), Ok(()));
        }
    });
}
