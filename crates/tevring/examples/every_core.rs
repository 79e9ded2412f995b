//! An echo server on every core. At SIGTERM it stops accepting, and lets its clients finish.
//!
//! ```text
//! cargo run --example every_core -- 127.0.0.1:7000
//! ```

use std::io;

use futures_lite::FutureExt;
use tevring::cores::{Core, Launcher};
use tevring::signal::{Signal, Signals};
use tevring::task::JoinSet;

fn main() -> io::Result<()> {
    let Some(address) = std::env::args().nth(1) else {
        eprintln!("usage: every_core ADDRESS:PORT (port 0 picks a free one)");
        std::process::exit(2);
    };
    let clients = Launcher::new().pin(true).run(|core| serve(core, &address))?;
    eprintln!("clients served by each core: {clients:?}");
    Ok(())
}

async fn serve(core: Core, address: &str) -> io::Result<u64> {
    let (listener, shutdown) = (core.bind(address).await?, core.shutdown_handle());
    if core.index() == 0 {
        let (terminate, shutdown) = (Signals::new(Signal::TERM)?, shutdown.clone());
        tevring::spawn(async move {
            terminate.recv().await;
            shutdown.request();
        });
        println!("listening on {}", listener.local_addr()?);
    }

    let (mut clients, mut count) = (JoinSet::new(), 0);
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    clients.spawn(async move { tevring::io::copy(&client, &client).await });
                    count += 1;
                }
                // A shortage of descriptors is reported once, and the next call waits it out.
                Err(error) => eprintln!("every_core: cannot accept: {error}"),
            }
            while clients.try_join_next().is_some() {}
        }
    };
    accept.or(shutdown.requested()).await;
    drop(listener);
    // The launcher's grace period bounds this.
    clients.join_all().await;
    Ok(count)
}
