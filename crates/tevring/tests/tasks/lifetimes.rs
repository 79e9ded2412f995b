//! Dropping or clearing a context while its tasks are alive.

use std::io::Read;
use std::net;

use futures_lite::future;
use tevring::net::TcpListener;
use tevring::signal::Signals;
use tevring::task::{spawn, spawn_blocking, with_context, yield_now};
use tevring::time::sleep;
use tevring::{Context, Pass, Signal};
use tevring_testkit::Setup;

use crate::support::transport::{Tcp, Transport, Unix, assert_echoes, echo};
use crate::support::{Count, HOUR, LOOPBACK, OnDrop, ms, run, settle};

tests! {
    on_every_setup: [
        dropping_the_context_drops_its_tasks_and_closes_their_files,
        clearing_cancels_tasks_and_leaves_the_context_usable,
        a_task_may_clear_its_own_context,
        a_dropped_task_may_abort_and_spawn_others,
        blocking_work_may_outlast_the_context,
        a_stream_that_outlives_its_context_fails,
    ],
}

fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Parks a task on each sort of event, and returns the peer of one that reads.
fn populate(ctx: &Context, drops: &Count) -> net::TcpStream {
    let (near, far) = Tcp::std_pair();
    drop(ctx.spawn(future::zip(drops.parked(), async { echo(Tcp::adopt(near)).await })));
    drop(ctx.spawn(future::zip(drops.parked(), async { sleep(HOUR).await })));
    drop(ctx.spawn(future::zip(drops.parked(), async {
        Signals::new(Signal::USR1).unwrap().recv().await
    })));
    drop(ctx.spawn(future::zip(drops.parked(), async {
        TcpListener::bind(LOOPBACK).await.unwrap().accept().await.unwrap()
    })));
    drop(ctx.spawn(future::zip(drops.parked(), async {
        let (near, _never_read) = Unix::connected();
        near.write_all(&vec![0; 1 << 20]).await.unwrap();
    })));
    ctx.block_on(async { sleep(ms(2)).await }).unwrap();
    drop(ctx.spawn(drops.parked()));
    assert_eq!(drops.get(), 0);
    far
}

fn dropping_the_context_drops_its_tasks_and_closes_their_files(setup: &Setup) {
    let [first, second] = [(); 2].map(|()| {
        let (ctx, drops) = (setup.context(), Count::default());
        let mut peer = populate(&ctx, &drops);
        drop(ctx);
        assert_eq!((drops.get(), peer.read(&mut [0]).unwrap()), (6, 0));
        open_descriptors()
    });
    assert_eq!(first, second, "a context leaks descriptors");
}

fn clearing_cancels_tasks_and_leaves_the_context_usable(setup: &Setup) {
    let (ctx, drops) = (setup.context(), Count::default());
    let mut peer = populate(&ctx, &drops);
    let handle = ctx.spawn(drops.parked());
    ctx.clear();
    assert_eq!((drops.get(), peer.read(&mut [0]).unwrap()), (7, 0));
    assert_eq!(ctx.step().unwrap(), Pass::Empty);
    run(&ctx, async {
        let error = handle.await.unwrap_err();
        assert!(error.is_cancelled() && !error.is_panic());
        let (near, far) = Tcp::connected();
        drop(spawn(echo(far)));
        assert_echoes(&near).await;
        Ok(spawn_blocking(|| ()).await?)
    });
}

fn a_task_may_clear_its_own_context(setup: &Setup) {
    let (ctx, drops) = (setup.context(), Count::default());
    let _peer = populate(&ctx, &drops);
    let task = ctx.spawn(future::zip(drops.parked(), async {
        with_context(Context::clear).unwrap();
        yield_now().await;
    }));
    ctx.run().unwrap();
    assert_eq!(drops.get(), 7);
    assert!(future::block_on(task).unwrap_err().is_cancelled());
}

fn a_dropped_task_may_abort_and_spawn_others(setup: &Setup) {
    let (ctx, drops) = (std::rc::Rc::new(setup.context()), Count::default());
    let (mut other, shared, counted) =
        (Some(ctx.spawn(drops.parked())), ctx.clone(), drops.clone());
    let guard = OnDrop(move || {
        other.take().unwrap().abort();
        drop(shared.spawn(counted.parked()));
    });
    drop(ctx.spawn(future::zip(drops.parked(), std::future::ready(guard))));
    settle(&ctx);
    ctx.clear();
    drop(ctx);
    assert_eq!(drops.get(), 3);
}

fn blocking_work_may_outlast_the_context(setup: &Setup) {
    let (sender, progress) = async_channel::bounded(2);
    let (release, released) = std::sync::mpsc::channel();
    run(&setup.context(), async {
        drop(spawn_blocking(move || {
            sender.send_blocking("started").unwrap();
            sender.send_blocking(released.recv().unwrap()).unwrap();
        }));
        assert_eq!(progress.recv().await?, "started");
        Ok(())
    });
    release.send("ended").unwrap();
    assert_eq!(progress.recv_blocking(), Ok("ended"));
}

fn a_stream_that_outlives_its_context_fails(setup: &Setup) {
    let connect = async {
        let (near, far) = Unix::with_std_peer();
        crate::support::abandon(near.rest()).await;
        (near, far)
    };
    let (near, mut far) = setup.context().block_on(connect).unwrap();
    run(&setup.context(), async {
        assert!(near.rest().await.is_err() && near.write_all(b"x").await.is_err());
        Ok(())
    });
    drop(near);
    assert_eq!(far.read(&mut [0]).unwrap(), 0);
}
