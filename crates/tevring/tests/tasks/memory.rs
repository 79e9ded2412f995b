//! What an idle connection costs. `--nocapture` shows the figures.

use std::io::{Read, Write};

use tevring::task::{spawn, yield_now};
use tevring_testkit::{Setup, usage};

use crate::support::transport::{Tcp, Transport};
use crate::support::{Outcome, is_main, limit_descriptors, ms, pause, run};

#[global_allocator]
static HEAP: usage::WeighedHeap = usage::WeighedHeap;

tests! {
    on_every_setup: [an_idle_connection_holds_no_buffer_and_under_a_kibibyte],
}

/// The streams' pool is mapped, where the allocator cannot see it. With more connections than it
/// has buffers, and messages that fill one, a buffer kept by each would stall the echo or show on
/// the heap. Just past a power of two, tables that double are also at their emptiest.
const MORE_THAN_THE_POOL: usize = 1100;
const MESSAGE: usize = 16 << 10;

fn an_idle_connection_holds_no_buffer_and_under_a_kibibyte(setup: &Setup) {
    let connections = if is_main(setup) { MORE_THAN_THE_POOL } else { 70 };
    run(&setup.context(), weigh_idle_connections(connections));
}

async fn weigh_idle_connections(connections: usize) -> Outcome {
    limit_descriptors(2 * connections as u64 + 100);
    let mut clients = Vec::with_capacity(connections + 1);
    let (mut before, mut own_future) = (0, 0);
    for index in 0..=connections {
        let (stream, mut client) = Tcp::with_std_peer();
        let echo = async move {
            let mut buffer = [0; MESSAGE];
            while let Ok(count @ 1..) = stream.read(&mut buffer).await {
                stream.write_all(&buffer[..count]).await.unwrap();
            }
        };
        own_future = size_of_val(&echo);
        drop(spawn(echo));
        client.write_all(&[7; MESSAGE])?;
        client.set_nonblocking(true)?;
        let mut echoed = 0;
        while echoed < MESSAGE {
            yield_now().await;
            echoed += client.read(&mut [0; MESSAGE]).unwrap_or(0);
        }
        clients.push(client);
        // The first pays for what the context sets up once.
        if index == 0 {
            pause(ms(1)).await;
            before = usage::heap();
        }
    }
    pause(ms(1)).await;
    let each = (usage::heap() - before) / connections - own_future;
    println!("{each} bytes each, beside a future of {} and its buffer", own_future - MESSAGE);
    assert!((1..1024).contains(&each), "an idle connection takes {each} bytes");
    Ok(())
}
