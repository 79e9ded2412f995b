//! tevring's entries, apart from the callback echo server, which is `tevring echo`.

mod cores;
mod files;
mod reads;
mod relays;

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use kit::Task;
use kit::timers::{self, Timers};
use kit::watches::{self, FAR_OFF, Traffic};
use tevring::net::{TcpListener, TcpStream};
use tevring::{Context, Interest, Readiness, Timer, task};

fn main() -> Result<()> {
    let (task, flag) = Task::with_flag()?;
    let flag = flag.as_deref();
    match task {
        Task::Echo(_) if flag == Some("--owned") => Ok(tevring::block_on(serve(echo_owned))??),
        Task::Echo(buffers) => {
            Ok(tevring::block_on(serve(|stream| echo(stream, vec![0; buffers.size])))??)
        }
        Task::Watches(pattern) => watches::compete(pattern, watch),
        Task::Timers(count) => timers::compete(count, || {
            let handles = Vec::with_capacity(count);
            Ok(Queue { context: Context::new()?, start: Instant::now(), handles })
        }),
        Task::Cores(threads) => cores::compete(threads),
        Task::Reads(file) => reads::cached(&file),
        Task::Files(job) if flag == Some("--registered") => reads::direct(job),
        Task::Files(job) => files::compete(job),
        Task::Proxy(upstream) => Ok(tevring::block_on(relays::proxy(upstream))??),
        Task::Udp if flag == Some("--batch") => Ok(tevring::block_on(relays::udp_in_batches())??),
        Task::Udp => Ok(tevring::block_on(relays::udp())??),
    }
}

/// The `async_echo` example, with nothing tuned.
async fn serve<F: Future + 'static>(echo: impl Fn(TcpStream) -> F) -> io::Result<()> {
    let listener = TcpListener::from_std(kit::echo::listen()?)?;
    loop {
        task::spawn(echo(listener.accept().await?.0));
    }
}

async fn echo(stream: TcpStream, mut buffer: Vec<u8>) -> io::Result<()> {
    while let count @ 1.. = stream.read(&mut buffer).await? {
        stream.write_all(&buffer[..count]).await?;
    }
    Ok(())
}

/// The same without a copy in either direction.
async fn echo_owned(stream: TcpStream) -> io::Result<()> {
    while let Some(buffer) = stream.read_buffer().await? {
        stream.write_all_owned(buffer).await?;
    }
    Ok(())
}

fn watch(traffic: &'static Traffic) -> Result<impl FnMut() -> Result<()>> {
    let context = Context::builder().readiness(Readiness::Batched).build()?;
    context.after(FAR_OFF, |_| ()).detach();
    for (index, watched) in traffic.watches().enumerate() {
        let interest = if watched.for_writing { Interest::WRITE } else { Interest::READ };
        context.watch(watched.fd, interest, move |_, _| traffic.handle(index))?.detach();
    }
    Ok(move || Ok(context.run_until(|| traffic.is_done())?))
}

struct Queue {
    context: Context,
    start: Instant,
    handles: Vec<Option<Timer>>,
}

impl Timers for Queue {
    fn start(&mut self) {
        self.start = Instant::now();
    }

    fn add(&mut self, index: usize, delay: Duration) {
        self.handles.push(Some(self.context.at(self.start + delay, move |_| timers::fired(index))));
    }

    fn cancel(&mut self, index: usize) {
        self.handles[index] = None;
    }

    fn fire(&mut self, _: usize) -> Result<()> {
        self.context.run()?;
        self.handles.clear();
        Ok(())
    }
}
