//! The `hyper` feature keeps the conventions of hyper's traits.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, Read as _, Write as _};
use std::net::Shutdown;
use std::pin::Pin;

use futures_lite::future::{self, poll_once};
use hyper::rt::{self, Executor as _, ReadBuf, Timer as _};
use hyper::server::conn::http1;
use hyper::{Response, service::service_fn};
use tevring::hyper::{Executor, Timer};
use tevring::time::{now, timeout};
use tevring::{Context, VirtualClock};
use tevring_testkit::Setup;

use crate::support::transport::{Tcp, Transport, reset};
use crate::support::{Count, HOUR, Outcome, assert_needs_a_task, ms, run, settle};

tests! {
    on_both_transports: [
        a_reply_arrives_whole_before_the_end,
        a_silent_client_is_timed_out,
        shutting_down_twice_succeeds,
        empty_buffers_neither_wait_nor_consume,
    ],
    tasks: [a_connection_ends_well_when_the_client_has_left, shutting_down_succeeds_after_a_reset],
    on_every_setup: [
        a_sleep_outlasts_its_context,
        a_sleep_that_is_reset_ends_at_its_new_deadline,
        a_sleep_with_no_context_left_panics,
        the_executor_works_in_a_handler,
    ],
    once: [the_timer_and_the_executor_panic_outside_a_task],
}

async fn serve(
    stream: impl rt::Read + rt::Write + Unpin,
    builder: &http1::Builder,
) -> hyper::Result<()> {
    let hello = service_fn(async |_| Ok::<_, Infallible>(Response::new("hello".to_string())));
    builder.serve_connection(stream, hello).await
}

async fn shut_down(stream: &mut (impl rt::Write + Unpin)) -> io::Result<()> {
    poll_fn(|cx| Pin::new(&mut *stream).poll_shutdown(cx)).await
}

async fn read(stream: &mut (impl rt::Read + Unpin), room: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; room];
    let mut buffer = ReadBuf::new(&mut bytes);
    poll_fn(|cx| Pin::new(&mut *stream).poll_read(cx, buffer.unfilled())).await?;
    Ok(buffer.filled().to_vec())
}

async fn a_connection_ends_well_when_the_client_has_left() -> Outcome {
    let (server, mut client) = Tcp::with_std_peer();
    client.write_all(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")?;
    // The reply draws a reset.
    drop(client);
    Ok(serve(server, http1::Builder::new().half_close(true)).await?)
}

async fn a_reply_arrives_whole_before_the_end<T>() -> Outcome
where
    T: Transport + rt::Read + rt::Write + Unpin,
{
    let ((server, mut client), mut reply) = (T::with_std_peer(), String::new());
    client.write_all(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")?;
    serve(server, &http1::Builder::new()).await?;
    client.read_to_string(&mut reply)?;
    assert!(reply.ends_with("\r\n\r\nhello"), "{reply}");
    Ok(())
}

async fn a_silent_client_is_timed_out<T>() -> Outcome
where
    T: Transport,
    for<'a> &'a T: rt::Read + rt::Write,
{
    let ((server, _client), start) = (T::with_std_peer(), now());
    let mut builder = http1::Builder::new();
    let error = serve(&server, builder.timer(Timer::new()).header_read_timeout(ms(2))).await;
    assert!(error.unwrap_err().is_timeout() && now() >= start + ms(2));
    Ok(())
}

async fn shutting_down_twice_succeeds<T: Transport + rt::Write + Unpin>() -> Outcome {
    let (mut near, mut far) = T::with_std_peer();
    shut_down(&mut near).await?;
    assert_eq!(far.read(&mut [0])?, 0);
    drop(far);
    assert!(near.rest().await?.is_empty());
    Ok(shut_down(&mut near).await?)
}

async fn shutting_down_succeeds_after_a_reset() -> Outcome {
    let (mut near, far) = Tcp::with_std_peer();
    reset(far);
    assert_eq!(read(&mut near, 1).await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    shut_down(&mut near).await?;
    let inherent = near.shutdown(Shutdown::Write).await;
    assert_eq!(inherent.unwrap_err().kind(), io::ErrorKind::NotConnected, "as in std");
    Ok(())
}

async fn empty_buffers_neither_wait_nor_consume<T>() -> Outcome
where
    T: Transport + rt::Read + rt::Write + Unpin,
{
    let (mut near, mut far) = T::with_std_peer();
    assert!(poll_once(read(&mut near, 0)).await.ok_or("it should not wait")??.is_empty());
    assert_eq!(poll_fn(|cx| Pin::new(&mut near).poll_write(cx, &[])).await?, 0);
    far.write_all(b"ab")?;
    for (room, expected) in [(0, &b""[..]), (1, b"a"), (0, b""), (8, b"b")] {
        assert_eq!(read(&mut near, room).await?, expected);
    }
    Ok(())
}

fn the_timer_and_the_executor_panic_outside_a_task() {
    assert_needs_a_task(|| future::block_on(Timer::new().sleep(HOUR)));
    assert_needs_a_task(|| future::block_on(Timer::new().sleep_until(now() + HOUR)));
    assert_needs_a_task(|| Executor::new().execute(async {}));
}

fn a_sleep_outlasts_its_context(setup: &Setup) {
    let clock = VirtualClock::new();
    let build = || setup.builder().clock(clock.clone()).build().unwrap();
    let (first, mut sleep) = (build(), Timer::new().sleep(3 * HOUR));
    let start = first.now();
    for _ in 0..2 {
        first.clear();
        assert!(first.block_on(poll_once(&mut sleep)).unwrap().is_none());
        clock.advance(HOUR);
    }
    drop(first);
    run(&build(), async {
        (&mut sleep).await;
        assert_eq!(now() - start, 3 * HOUR);
        assert!(poll_once(&mut sleep).await.is_some(), "it stays over");
        Ok(())
    });
}

fn a_sleep_that_is_reset_ends_at_its_new_deadline(setup: &Setup) {
    run(&setup.builder().clock(VirtualClock::new()).build().unwrap(), async {
        let (timer, mut sleep) = (Timer::new(), Timer::new().sleep(HOUR));
        for (first, second) in [(2, 5), (5, 2), (3, 3)] {
            let start = now();
            for hours in [first, second] {
                timer.reset(&mut sleep, start + hours * HOUR);
                assert!(timeout(ms(1), &mut sleep).await.is_err());
            }
            (&mut sleep).await;
            assert_eq!(now() - start, second * HOUR);
        }
        Ok(())
    });
}

fn a_sleep_with_no_context_left_panics(setup: &Setup) {
    let (ctx, mut sleep) = (setup.context(), Timer::new().sleep(HOUR));
    assert!(ctx.block_on(poll_once(&mut sleep)).unwrap().is_none());
    settle(&ctx);
    drop(ctx);
    assert_needs_a_task(|| future::block_on(sleep));
}

fn the_executor_works_in_a_handler(setup: &Setup) {
    let (ctx, ran) = (setup.context(), Count::default());
    let counted = ran.clone();
    ctx.immediate(|_: &Context| Executor::new().execute(async move { counted.add() })).detach();
    ctx.run().unwrap();
    assert_eq!(ran.get(), 1);
}
