//! Cores that each have a tokio runtime too.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;

use axum::routing::get;
use tevring::net::TcpStream;
use tevring_testkit::Setup;

use super::{done, launcher};
use crate::support::transport::{Transport, Unix};
use crate::support::{ms, private_loopback};

tests! {
    on_every_setup: [
        axum_finishes_its_requests_at_the_shutdown,
        tokios_tasks_may_hand_over_work_and_connections,
        a_panic_shuts_down_blocking_work_that_its_runtime_waits_for,
    ],
}

fn axum_finishes_its_requests_at_the_shutdown(setup: &Setup) {
    let all_listen = Barrier::new(2);
    let cores = launcher(setup, 2).tokio(true).run(async |core| {
        let (listener, shutdown) = (core.bind(private_loopback()).await?, core.shutdown_handle());
        let address = listener.local_addr()?;
        all_listen.wait();
        let client = (core.index() == 0).then(|| {
            tevring::spawn(async move {
                let client = TcpStream::connect(address).await?;
                client.write_all(b"GET / HTTP/1.1\r\nhost: here\r\n\r\n").await?;
                client.rest().await
            })
        });
        let requested = shutdown.requested();
        let app = axum::Router::new().route(
            "/",
            get(async move || {
                shutdown.request();
                tokio::time::sleep(ms(2)).await;
                "goodbye"
            }),
        );
        axum::serve(listener, app).with_graceful_shutdown(requested).await?;
        if let Some(client) = client {
            assert!(client.await??.ends_with(b"\r\n\r\ngoodbye"));
        }
        done(())
    });
    cores.unwrap();
}

fn tokios_tasks_may_hand_over_work_and_connections(setup: &Setup) {
    let cores = launcher(setup, 2).tokio(true).run(async |core| {
        let other = 1 - core.index();
        let task = tokio::spawn(async move {
            core.run_on(other, async || tokio::time::sleep(ms(1)).await).await?;
            let (client, server) = Unix::pair()?;
            client.write_all(b"ab").await?;
            server.read_exact(&mut [0]).await?;
            let serve = async |server: Unix| server.take::<1>().await;
            done(core.hand_over(other, server, serve).await?.await??)
        });
        task.await?
    });
    assert_eq!(cores.unwrap(), [*b"b"; 2]);
}

fn a_panic_shuts_down_blocking_work_that_its_runtime_waits_for(setup: &Setup) {
    let run = || {
        launcher(setup, 2).tokio(true).run(async |core| {
            let (requested, (begin, begun)) =
                (core.shutdown_handle().requested(), async_channel::bounded(1));
            tokio::task::spawn_blocking(move || {
                begin.try_send(()).unwrap();
                futures_lite::future::block_on(requested);
            });
            begun.recv().await?;
            if core.index() == 1 { resume_unwind(Box::new(7_u8)) } else { done(()) }
        })
    };
    assert_eq!(catch_unwind(AssertUnwindSafe(run)).unwrap_err().downcast_ref(), Some(&7_u8));
}
