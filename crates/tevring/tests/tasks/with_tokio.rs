//! Both runtimes on one thread, and every other way to mix them.

use std::cell::Cell;
use std::io::{Read as _, Write as _};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use tevring::net::{TcpListener, TcpStream, UdpSocket};
use tevring::signal::{Signal, Signals};
use tevring::tokio::block_on_with;
use tevring::{Context, ErrorKind, Interest, VirtualClock, fs, task, time};
use tevring_testkit::Setup;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, oneshot};

use crate::support::transport::{Tcp, Transport};
use crate::support::{
    Count, HOUR, LOOPBACK, OnDrop, Outcome, assert_same_bytes, ms, numbered, raise_usr1,
};

tests! {
    on_every_setup: [
        everything_of_both_works_in_every_kind_of_task,
        ours_works_while_tokio_never_rests,
        tokios_works_while_we_never_rest,
        an_idle_pair_does_not_turn,
        callbacks_and_posts_run_too,
        a_watch_that_stays_ready_is_served_again,
        a_callbacks_panic_reaches_the_caller,
        a_virtual_clock_moves_on_when_both_are_idle,
        the_tasks_of_both_end_with_the_call,
        a_write_that_was_reported_outlives_the_call,
        a_plain_block_on_has_no_budget_to_run_out_of,
        a_plain_block_on_refuses_to_stop_tokios_thread,
        a_second_tokio_runtime_is_refused,
        ours_under_tokio_alone_says_what_it_needs,
        tokios_under_ours_alone_says_what_it_needs,
        our_stream_in_a_runtime_with_workers_says_where_it_belongs,
    ],
}

pub fn both(ctx: &Context, test: impl Future<Output = Outcome>) {
    block_on_with(ctx, test).expect("the loop should run").expect("the test should succeed");
}

fn tokio_on_this_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn tokio_with_workers() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

async fn use_ours() -> std::io::Result<()> {
    let start = Instant::now();
    time::sleep(ms(2)).await;
    assert!(start.elapsed() >= ms(2));
    assert_eq!(fs::read("/proc/sys/kernel/ostype").await?, b"Linux\n");
    let (udp, signals) = (UdpSocket::bind(LOOPBACK).await?, Signals::new(Signal::USR1)?);
    let address = udp.local_addr()?;
    let later = task::spawn_blocking(move || {
        std::thread::sleep(ms(2));
        raise_usr1();
        std::net::UdpSocket::bind(LOOPBACK)?.send_to(b"ping", address)
    });
    assert_eq!((signals.recv().await, udp.recv(&mut [0; 8]).await?, later.await??), (1, 4, 4));
    assert_eq!(task::spawn(async { 1 }).await?, 1);
    Ok(())
}

async fn use_tokios() -> std::io::Result<()> {
    tokio::time::sleep(ms(2)).await;
    let (mut near, mut far) = tokio::net::UnixStream::pair()?;
    let writer = tokio::spawn(async move { far.write_all(b"pong").await });
    assert_eq!(near.read_u32().await?.to_be_bytes(), *b"pong");
    assert_eq!(tokio::task::spawn_blocking(|| 1).await?, 1);
    let lock = Mutex::new(0);
    for _ in 0..1000 {
        *lock.lock().await += 1;
    }
    writer.await?
}

/// More than the sockets hold, from one of tokio's to one of ours and back.
pub fn use_both() -> Pin<Box<dyn Future<Output = std::io::Result<()>> + Send>> {
    Box::pin(async {
        use_ours().await?;
        use_tokios().await?;
        let listener = TcpListener::bind(LOOPBACK).await?;
        let mut theirs = tokio::net::TcpStream::connect(listener.local_addr()?).await?;
        let (ours, sent, mut got) = (listener.accept().await?.0, numbered(6 << 20), Vec::new());
        let (mut reader, mut writer) = theirs.split();
        tokio::try_join!(
            async { writer.write_all(&sent).await.and(writer.shutdown().await) },
            async move { tokio::io::copy(&mut &ours, &mut &ours).await },
            reader.read_to_end(&mut got),
        )?;
        assert_same_bytes(&got, &sent);
        Ok(())
    })
}

fn everything_of_both_works_in_every_kind_of_task(setup: &Setup) {
    both(&setup.context(), async {
        use_both().await?;
        tokio::spawn(use_both()).await??;
        task::spawn(use_both()).await??;
        let local = tokio::task::LocalSet::new();
        Ok(local.run_until(local.spawn_local(use_ours())).await??)
    });
}

fn ours_works_while_tokio_never_rests(setup: &Setup) {
    both(&setup.context(), async {
        tokio::spawn(async {
            loop {
                tokio::task::yield_now().await;
            }
        });
        use_ours().await?;
        // Nor does a task that never waits for us keep the thread.
        tokio::spawn(async {
            let mut zeros = fs::File::open("/dev/zero").await.unwrap();
            while zeros.read(&mut [0; 16]).await.is_ok() {}
        });
        Ok(tokio::spawn(use_ours()).await??)
    });
}

fn tokios_works_while_we_never_rest(setup: &Setup) {
    both(&setup.context(), async {
        task::spawn(async {
            loop {
                task::yield_now().await;
            }
        });
        task::spawn(async {
            loop {
                tokio::task::consume_budget().await;
            }
        });
        use_tokios().await?;
        Ok(task::spawn(use_ours()).await??)
    });
}

fn switches_of_this_thread() -> u64 {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

fn an_idle_pair_does_not_turn(setup: &Setup) {
    let ctx = setup.context();
    both(&ctx, async {
        use_ours().await?;
        let (near, _far) = Tcp::connected();
        tokio::spawn(async move { time::timeout(HOUR, near.read(&mut [0])).await });
        tokio::time::sleep(ms(2)).await;
        let metrics = tokio::runtime::Handle::current().metrics();
        let counts =
            || [ctx.counters().passes, metrics.worker_park_count(0), switches_of_this_thread()];
        let before = counts();
        tokio::time::sleep(ms(40)).await;
        time::sleep(ms(40)).await;
        let turns = std::iter::zip(counts(), before).map(|(now, before)| now - before);
        assert!(turns.clone().all(|count| count < 20), "{:?}", Vec::from_iter(turns));
        Ok(())
    });
}

fn callbacks_and_posts_run_too(setup: &Setup) {
    let ctx = setup.context();
    both(&ctx, async {
        let (fired, has_fired) = oneshot::channel();
        let timer = ctx.after(HOUR, |_| drop(tokio::spawn(async { fired.send(()) })));
        tokio::time::sleep(ms(2)).await;
        timer.reset(ms(1));
        has_fired.await?;
        let (remote, (posted, has_run)) = (ctx.remote()?, oneshot::channel());
        std::thread::spawn(move || {
            std::thread::sleep(ms(5));
            remote.wake().unwrap();
            remote.post(|_| posted.send(()).unwrap()).unwrap();
        });
        Ok(has_run.await?)
    });
}

/// tokio hears of a descriptor only when it turns ready.
fn a_watch_that_stays_ready_is_served_again(setup: &Setup) {
    let (ctx, (reader, mut writer)) = (setup.context(), std::io::pipe().unwrap());
    both(&ctx, async {
        let (bytes, mut got) = tokio::sync::mpsc::unbounded_channel();
        let _watch = ctx.watch(reader, Interest::READ, move |ctx, event| {
            let mut byte = [0];
            event.source().read_exact(&mut byte).unwrap();
            // With an operation to start, a level-triggered outer loop is left to find the rest.
            ctx.submit(tevring::op::Statx::path("/"), |_, _| {}).detach();
            bytes.send(byte[0]).unwrap();
        })?;
        tokio::time::sleep(ms(2)).await;
        writer.write_all(&[0, 1, 2, 3, 4])?;
        for byte in 0..5 {
            assert_eq!(got.recv().await, Some(byte));
        }
        Ok(())
    });
}

fn a_callbacks_panic_reaches_the_caller(setup: &Setup) {
    let ctx = setup.context();
    ctx.after(ms(1), |_| std::panic::resume_unwind(Box::new(7))).detach();
    let run = AssertUnwindSafe(|| block_on_with(&ctx, time::sleep(HOUR)));
    assert_eq!(catch_unwind(run).unwrap_err().downcast_ref(), Some(&7));
    both(&ctx, async { Ok(use_ours().await?) });
}

fn a_virtual_clock_moves_on_when_both_are_idle(setup: &Setup) {
    let ctx = setup.builder().clock(VirtualClock::new()).build().unwrap();
    both(&ctx, async {
        let start = time::now();
        let busy = tokio::spawn(async {
            for _ in 0..1000 {
                tokio::task::yield_now().await;
            }
        });
        time::timeout(HOUR, busy).await??;
        assert_eq!(time::now(), start);
        tokio::spawn(time::sleep(HOUR)).await?;
        time::sleep(HOUR).await;
        assert_eq!(time::now(), start + 2 * HOUR);
        Ok(())
    });
}

fn the_tasks_of_both_end_with_the_call(setup: &Setup) {
    let (ctx, ours, theirs) = (setup.context(), Count::default(), Arc::new(AtomicBool::new(false)));
    let (ours_ended, theirs_ended) = (ours.clone(), theirs.clone());
    both(&ctx, async {
        let (sender, receiver) = oneshot::channel::<()>();
        let guard = OnDrop(move || {
            tokio::spawn(async {});
            ours_ended.add();
        });
        task::spawn(async move { (tokio::time::sleep(HOUR).await, guard, sender) });
        let guard = OnDrop(move || {
            task::spawn(async {});
            theirs_ended.store(true, Relaxed);
        });
        tokio::spawn(async move { (time::sleep(HOUR).await, guard) });
        tokio::task::spawn_blocking(|| receiver.blocking_recv());
        time::sleep(ms(2)).await;
        Ok(())
    });
    assert_eq!((ours.get(), theirs.load(Relaxed)), (1, true));
    ctx.run().unwrap();
}

fn a_write_that_was_reported_outlives_the_call(setup: &Setup) {
    let mut far = block_on_with(&setup.context(), async {
        let ((near, far), (done, is_done)) = (Tcp::with_std_peer(), oneshot::channel());
        tokio::spawn(async move {
            done.send(near.write_all(b"last words").await).unwrap();
            near.read(&mut [0]).await
        });
        is_done.await.unwrap().map(|()| far).unwrap()
    })
    .unwrap();
    let mut words = String::new();
    far.read_to_string(&mut words).unwrap();
    assert_eq!(words, "last words");
}

fn a_plain_block_on_has_no_budget_to_run_out_of(setup: &Setup) {
    let (ctx, runtime) = (setup.context(), tokio_with_workers());
    runtime.block_on(async {
        ctx.block_on(use_tokios()).unwrap().unwrap();
        let ended = Rc::new(Cell::new(false));
        let has_ended = ended.clone();
        ctx.spawn(async move { ended.set(use_tokios().await.is_ok()) });
        ctx.run().unwrap();
        assert!(has_ended.get());
        let plain = || tevring::block_on(use_tokios()).unwrap().unwrap();
        tokio::task::spawn_blocking(plain).await.unwrap();
        tokio::spawn(async move { tokio::task::block_in_place(plain) }).await.unwrap();
    });
}

fn assert_nested<T>(result: tevring::Result<T>) {
    let error = result.err().expect("it should be refused");
    assert_eq!(error.kind(), ErrorKind::Nested);
    assert!(error.to_string().contains("tevring::tokio::block_on"), "{error}");
}

fn a_plain_block_on_refuses_to_stop_tokios_thread(setup: &Setup) {
    let attempt = async || assert_nested(tevring::block_on(tokio::time::sleep(ms(1))));
    tokio_on_this_thread().block_on(attempt());
    block_on_with(&setup.context(), attempt()).unwrap();
    let runtime = tokio_with_workers();
    runtime.block_on(runtime.spawn(attempt())).unwrap();
    tokio_on_this_thread().block_on(async {
        let ctx = setup.context();
        ctx.after(ms(1), |_| {}).detach();
        ctx.run().expect("callbacks cannot wait for tokio");
        ctx.spawn(tokio::time::sleep(ms(1)));
        assert_nested(ctx.run());
    });
}

fn a_second_tokio_runtime_is_refused(setup: &Setup) {
    let attempt = async || assert_nested(tevring::tokio::block_on(async {}));
    tokio_on_this_thread().block_on(attempt());
    tokio_with_workers().block_on(attempt());
    block_on_with(&setup.context(), attempt()).unwrap();
    let apart = || tevring::tokio::block_on(use_tokios()).unwrap().unwrap();
    tokio_with_workers().block_on(async { tokio::task::spawn_blocking(apart).await.unwrap() });
}

fn message_of<T>(call: impl FnOnce() -> T) -> String {
    let panic = catch_unwind(AssertUnwindSafe(call)).err().expect("it should panic");
    panic
        .downcast()
        .map_or_else(|other| other.downcast_ref::<&str>().unwrap().to_string(), |text| *text)
}

fn ours_under_tokio_alone_says_what_it_needs(_: &Setup) {
    let runtime = tokio_on_this_thread();
    let messages = [
        runtime.block_on(TcpListener::bind(LOOPBACK)).unwrap_err().to_string(),
        runtime.block_on(fs::read("/proc/version")).unwrap_err().to_string(),
        message_of(|| runtime.block_on(time::sleep(ms(1)))),
        message_of(|| runtime.block_on(async { drop(task::spawn(async {})) })),
    ];
    for message in messages {
        assert!(message.contains("tevring::tokio::block_on"), "{message}");
    }
}

fn tokios_under_ours_alone_says_what_it_needs(setup: &Setup) {
    let message = message_of(|| setup.context().block_on(use_tokios()));
    assert!(message.contains("Tokio 1.x runtime"), "{message}");
}

fn our_stream_in_a_runtime_with_workers_says_where_it_belongs(setup: &Setup) {
    let runtime = tokio_with_workers();
    both(&setup.context(), async {
        let (mut near, far): (TcpStream, _) = Tcp::connected();
        let error = runtime.spawn(async move { near.read_u8().await }).await?.unwrap_err();
        assert!(error.to_string().contains("another thread"), "{error}");
        assert_eq!(far.rest().await?, b"");
        Ok(())
    });
}
