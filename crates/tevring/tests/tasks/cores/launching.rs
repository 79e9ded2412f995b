//! Starting and stopping cores, and their listeners.

use std::collections::HashSet;
use std::future::pending;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tevring::Context;
use tevring::cores::Launcher;
use tevring::net::TcpStream;
use tevring::task::{spawn, spawn_blocking, with_context};
use tevring_testkit::{Setup, seccomp, skip, usage};

use super::{done, launcher};
use crate::support::{OnDrop, ms, pause, private_loopback};

tests! {
    on_every_setup: [
        each_core_has_a_thread_and_a_context_from_the_builder,
        any_thread_may_request_the_shutdown,
        a_finished_core_runs_its_tasks_until_the_last_has_finished,
        an_error_shuts_the_others_down_and_reaches_the_caller,
        a_panic_goes_before_an_error,
        a_callbacks_panic_reaches_the_caller,
        a_core_that_ignores_the_shutdown_is_dropped_after_the_grace_period,
        every_core_gets_clients_on_one_port,
        each_bind_of_port_0_has_its_own_port,
        a_port_that_another_launcher_has_is_refused,
        a_core_may_bind_its_port_again,
        callbacks_run_until_the_shutdown_even_with_no_room_for_posts,
        a_failure_stops_the_callbacks_of_the_others,
    ],
    once: [
        the_default_count_and_pinning_keep_to_the_mask,
        pinned_cores_have_a_cpu_each_and_their_workers_have_all,
        no_core_starts_if_pinning_is_refused,
        no_core_starts_without_a_thread_for_each,
        settings_out_of_range_are_errors,
    ],
}

fn each_core_has_a_thread_and_a_context_from_the_builder(setup: &Setup) {
    let descriptors = usage::descriptors();
    let cores = launcher(setup, 3).run(async |core| {
        pause(ms(1)).await;
        assert_eq!(with_context(Context::readiness), Some(setup.readiness()));
        assert_eq!((core.count(), core.cpu()), (3, None));
        done((core.index(), thread::current().id()))
    });
    let (indices, threads): (Vec<_>, Vec<_>) = cores.unwrap().into_iter().unzip();
    assert_eq!(indices, [0, 1, 2]);
    assert_eq!(threads[0], thread::current().id());
    assert_eq!(HashSet::<_>::from_iter(threads).len(), 3);
    assert_eq!(usage::descriptors(), descriptors);
}

fn any_thread_may_request_the_shutdown(setup: &Setup) {
    let (launcher, all_wait) = (launcher(setup, 2), Barrier::new(3));
    let shutdown = launcher.shutdown_handle();
    thread::scope(|scope| {
        scope.spawn(|| {
            all_wait.wait();
            shutdown.request();
        });
        let cores = launcher.run(async |core| {
            let waiter = spawn(core.shutdown_handle().requested());
            pause(ms(1)).await;
            assert!(!waiter.is_finished() && !shutdown.is_requested());
            all_wait.wait();
            done(waiter.await?)
        });
        cores.unwrap();
    });
}

fn a_finished_core_runs_its_tasks_until_the_last_has_finished(setup: &Setup) {
    let (ask, asked) = async_channel::bounded(1);
    let (answer, answered) = async_channel::bounded(1);
    let launcher = launcher(setup, 2);
    let shutdown = launcher.shutdown_handle();
    let cores = launcher.run(async |core| {
        if core.index() == 0 {
            let (asked, answer) = (asked.clone(), answer.clone());
            spawn(async move { answer.send(asked.recv().await.unwrap()).await });
            spawn(pending::<()>());
            return done(0);
        }
        pause(ms(2)).await;
        assert!(!shutdown.is_requested());
        ask.send(7).await?;
        done(answered.recv().await?)
    });
    assert_eq!(cores.unwrap(), [0, 7]);
    assert!(shutdown.is_requested());
}

fn an_error_shuts_the_others_down_and_reaches_the_caller(setup: &Setup) {
    for failing in 0..3 {
        let drained = AtomicUsize::new(0);
        let cores = launcher(setup, 3).run::<(), io::Error, _>(async |core| {
            if core.index() == failing {
                return Err(io::Error::other("first"));
            }
            core.shutdown_handle().requested().await;
            pause(ms(1)).await;
            drained.fetch_add(1, SeqCst);
            Err(io::Error::other("later"))
        });
        assert_eq!((&*cores.unwrap_err().to_string(), drained.into_inner()), ("first", 2));
    }
}

fn a_panic_goes_before_an_error(setup: &Setup) {
    let run = || {
        launcher(setup, 3).run(async |core| match core.index() {
            0 => Err("an error".into()),
            index => {
                core.shutdown_handle().requested().await;
                if index == 1 { resume_unwind(Box::new(7_u8)) } else { done(()) }
            }
        })
    };
    assert_eq!(catch_unwind(AssertUnwindSafe(run)).unwrap_err().downcast_ref(), Some(&7_u8));
}

fn a_callbacks_panic_reaches_the_caller(setup: &Setup) {
    let run = || {
        launcher(setup, 2).run(async |core| {
            match core.index() {
                0 => core.shutdown_handle().requested().await,
                _ => with_context(|ctx| ctx.immediate(|_| resume_unwind(Box::new(7_u8))).detach())
                    .unwrap(),
            }
            done(())
        })
    };
    assert_eq!(catch_unwind(AssertUnwindSafe(run)).unwrap_err().downcast_ref(), Some(&7_u8));
}

fn a_core_that_ignores_the_shutdown_is_dropped_after_the_grace_period(setup: &Setup) {
    for (first, kind) in
        [(Ok(()), ErrorKind::TimedOut), (Err(ErrorKind::NotFound), ErrorKind::NotFound)]
    {
        let drops = AtomicUsize::new(0);
        let cores = launcher(setup, 2).grace_period(ms(1)).run(async |core| {
            if core.index() == 0 {
                first.inspect(|()| core.shutdown_handle().request())?;
                return io::Result::Ok(());
            }
            let _guard = OnDrop(|| _ = drops.fetch_add(1, SeqCst));
            pending().await
        });
        assert_eq!((cores.unwrap_err().kind(), drops.into_inner()), (kind, 1));
    }
}

fn every_core_gets_clients_on_one_port(setup: &Setup) {
    let all_listen = Barrier::new(3);
    let cores = launcher(setup, 3).run(async |core| {
        let listener = core.bind(private_loopback()).await?;
        let (address, index) = (listener.local_addr()?, core.index() as u8);
        spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                client.write_all(&[index]).await.unwrap();
            }
        });
        all_listen.wait();
        let (mut seen, mut index) = (HashSet::new(), [0]);
        for _ in 0..500 {
            TcpStream::connect(address).await?.read_exact(&mut index).await?;
            if seen.insert(index) && seen.len() == 3 {
                break;
            }
        }
        done((address, seen.len()))
    });
    let cores = cores.unwrap();
    assert_eq!(cores, [(cores[0].0, 3); 3]);
    std::net::TcpListener::bind(cores[0].0).unwrap();
}

fn each_bind_of_port_0_has_its_own_port(setup: &Setup) {
    let cores = launcher(setup, 3).run(async |core| {
        done([core.bind_std(private_loopback())?, core.bind_std(private_loopback())?])
    });
    let cores = cores.unwrap();
    let ports =
        Vec::from_iter(cores.iter().map(|it| it.each_ref().map(|it| it.local_addr().unwrap())));
    assert_eq!(ports, [ports[0]; 3]);
    assert_ne!(ports[0][0], ports[0][1]);
}

fn a_port_that_another_launcher_has_is_refused(setup: &Setup) {
    let first = launcher(setup, 2).run(async |core| core.bind_std(private_loopback())).unwrap();
    let address = first[0].local_addr().unwrap();
    for threads in [1, 2] {
        let second = launcher(setup, threads).run(async |core| core.bind(address).await.map(drop));
        assert_eq!(second.unwrap_err().kind(), ErrorKind::AddrInUse);
    }
}

fn a_core_may_bind_its_port_again(setup: &Setup) {
    let address = std::net::TcpListener::bind(private_loopback()).unwrap().local_addr().unwrap();
    let cores = launcher(setup, 2).run(async |core| {
        drop(core.bind(address).await?);
        core.bind_std(address)
    });
    assert!(cores.unwrap().iter().all(|it| it.local_addr().unwrap() == address));
}

fn callbacks_run_until_the_shutdown_even_with_no_room_for_posts(setup: &Setup) {
    let (launcher, all_full) = (launcher(setup, 2), Barrier::new(2));
    let cores = launcher.context(setup.builder().post_capacity(1)).run_callbacks(|ctx, core| {
        assert!(ctx.block_on(core.run_on(0, || async {}))?.unwrap_err().is_cancelled());
        let remote = ctx.remote()?;
        remote.post(|_| {}).unwrap();
        all_full.wait();
        core.shutdown_handle().request();
        all_full.wait();
        ctx.run()?;
        // With nothing left, the launcher no longer keeps it going.
        drop(remote);
        ctx.run()
    });
    cores.unwrap();
}

fn a_failure_stops_the_callbacks_of_the_others(setup: &Setup) {
    let stopped = Arc::new(AtomicUsize::new(0));
    let cores = launcher(setup, 3).run_callbacks(|ctx, core| {
        if core.index() == 1 {
            return Err("no luck".into());
        }
        ctx.run()?;
        assert!(core.shutdown_handle().is_requested());
        done(stopped.fetch_add(1, SeqCst))
    });
    assert_eq!((&*cores.unwrap_err().to_string(), stopped.load(SeqCst)), ("no luck", 2));
}

fn mask() -> Vec<usize> {
    let mask = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect()
}

fn the_default_count_and_pinning_keep_to_the_mask() {
    let count = || Launcher::new().run(async |_| done(())).unwrap().len();
    assert_eq!(count(), thread::available_parallelism().unwrap().get());
    let (last, mut single) = (*mask().last().unwrap(), CpuSet::new());
    single.set(last);
    sched_setaffinity(None, &single).unwrap();
    assert_eq!(count(), 1);
    let cores = Launcher::new().threads(2).pin(true).run(async |core| done((core.cpu(), mask())));
    assert_eq!(cores.unwrap(), vec![(Some(last), vec![last]); 2]);
}

fn pinned_cores_have_a_cpu_each_and_their_workers_have_all() {
    let all = mask();
    if all.len() < 2 {
        skip("this process may use only one CPU");
    }
    let cores = Launcher::new().threads(2).pin(true).run(async |_| {
        assert_eq!(spawn_blocking(mask).await?, all);
        done(mask())
    });
    assert_eq!(cores.unwrap(), [[all[0]], [all[1]]]);
    assert_eq!(mask(), all);
}

#[track_caller]
fn assert_none_starts(launcher: Launcher, reason: &str) {
    let shutdown = launcher.shutdown_handle();
    let error = launcher.run::<(), tevring::Error, _>(async |_| unreachable!()).unwrap_err();
    assert!(error.to_string().contains(reason), "{error}");
    assert!(shutdown.is_requested());
}

fn no_core_starts_if_pinning_is_refused() {
    seccomp::refuse(&[libc::SYS_sched_setaffinity], libc::EPERM);
    assert_none_starts(Launcher::new().threads(2).pin(true), "cannot pin to CPU");
}

fn no_core_starts_without_a_thread_for_each() {
    seccomp::refuse(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN);
    assert_none_starts(Launcher::new().threads(3), "cannot start a thread");
    Launcher::new().threads(1).run(async |_| done(())).unwrap();
}

fn settings_out_of_range_are_errors() {
    assert_none_starts(Launcher::new().threads(0), "1 to 1024 threads, not 0");
    assert_none_starts(Launcher::new().threads(usize::MAX), "1 to 1024 threads");
    assert_none_starts(Launcher::new().queue_capacity(0), "queue capacity");
    assert_none_starts(Launcher::new().context(Context::builder().max_workers(0)), "workers");
}
