//! The workloads of `tevring bench pipe`, for any loop: its descriptors, handlers and checks.

use std::cell::{Cell, OnceCell};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io;
use rustix::pipe::{PipeFlags, pipe_with};

use crate::meter::{cpu_each, resident_bytes, take_turns};

/// Every loop keeps a timer this far off, as a real program would.
pub const FAR_OFF: Duration = Duration::from_secs(3600);
const TOKENS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    /// Watch 1 writes a counting sequence, and watch 0 reads it.
    OnePipe,
    /// Each watch reads a token and writes it to the next pipe.
    Pipes(usize),
    /// The same with half the descriptors.
    Eventfds(usize),
}

pub struct Watched {
    pub fd: BorrowedFd<'static>,
    pub for_writing: bool,
}

struct Channel {
    reader: OwnedFd,
    /// An eventfd has only one end.
    writer: Option<OwnedFd>,
}

pub struct Traffic {
    pattern: Pattern,
    channels: Vec<Channel>,
    /// The channel that each token is in.
    places: [Cell<usize>; TOKENS],
    written: Cell<u64>,
    read: Cell<u64>,
    goal: Cell<u64>,
    fault: OnceCell<String>,
}

/// Takes turns on the loop that `set_up` makes. It returns a way to run until [`Traffic::is_done`].
pub fn compete<Run: FnMut() -> Result<()>>(
    pattern: Pattern,
    set_up: impl FnOnce(&'static Traffic) -> Result<Run>,
) -> Result<()> {
    let traffic = &*Box::leak(Box::new(Traffic::open(pattern)?));
    let before = resident_bytes(process::id())?;
    let mut run = set_up(traffic)?;
    let mut read = |count: usize| {
        let start = traffic.read.get();
        traffic.goal.set(start + count as u64);
        run()?;
        if let Some(fault) = traffic.fault.get() {
            bail!("{fault}");
        }
        ensure!(traffic.is_done(), "the loop stopped early");
        Ok(traffic.read.get() - start)
    };
    // In this many reads the tokens visit every channel.
    let lap = traffic.channels.len();
    read(lap)?;
    let memory = (resident_bytes(process::id())? - before) / traffic.watches().count() as f64;
    take_turns(|| {
        read(lap.max(1000))?;
        Ok([("cpu", cpu_each(|| read(lap.max(3000)))?), ("memory", memory)])
    })
}

impl Channel {
    fn open(pattern: Pattern) -> io::Result<Self> {
        if let Pattern::Eventfds(_) = pattern {
            return Ok(Self { reader: eventfd(0, EventfdFlags::NONBLOCK)?, writer: None });
        }
        let (reader, writer) = pipe_with(PipeFlags::NONBLOCK)?;
        Ok(Self { reader, writer: Some(writer) })
    }

    fn writer(&self) -> BorrowedFd<'_> {
        self.writer.as_ref().unwrap_or(&self.reader).as_fd()
    }

    fn put(&self, byte: u8) -> io::Result<usize> {
        match &self.writer {
            Some(writer) => io::write(writer, &[byte]),
            None => io::write(&self.reader, &(u64::from(byte) + 1).to_ne_bytes()),
        }
    }

    fn take(&self) -> io::Result<u8> {
        if self.writer.is_some() {
            let mut byte = [0];
            return io::read(&self.reader, &mut byte).map(|_| byte[0]);
        }
        let mut count = [0; 8];
        io::read(&self.reader, &mut count).map(|_| (u64::from_ne_bytes(count) - 1) as u8)
    }
}

impl Traffic {
    fn open(pattern: Pattern) -> Result<Self> {
        let count = match pattern {
            Pattern::OnePipe => 1,
            Pattern::Pipes(count) | Pattern::Eventfds(count) => {
                ensure!(count >= 10 * TOKENS, "tokens would meet in so few as {count} channels");
                count
            }
        };
        let traffic = Self {
            pattern,
            channels: (0..count).map(|_| Channel::open(pattern)).collect::<io::Result<_>>()?,
            places: std::array::from_fn(|token| Cell::new(token * count / TOKENS)),
            written: Cell::new(0),
            read: Cell::new(0),
            goal: Cell::new(0),
            fault: OnceCell::new(),
        };
        if pattern != Pattern::OnePipe {
            for (token, place) in traffic.places.iter().enumerate() {
                traffic.channels[place.get()].put(token as u8)?;
            }
        }
        Ok(traffic)
    }

    /// What to watch, level-triggered. [`handle`](Self::handle) takes a position in this list.
    pub fn watches(&'static self) -> impl Iterator<Item = Watched> {
        let readers = self.channels.iter().map(|channel| (channel.reader.as_fd(), false));
        let writer = (self.pattern == Pattern::OnePipe).then(|| (self.channels[0].writer(), true));
        readers.chain(writer).map(|(fd, for_writing)| Watched { fd, for_writing })
    }

    pub fn is_done(&self) -> bool {
        self.read.get() >= self.goal.get()
    }

    /// The handler. It is never inlined, so that every loop runs the same instructions.
    #[inline(never)]
    pub fn handle(&self, watch: usize) {
        if let Err(error) = self.try_handle(watch) {
            self.fault.get_or_init(|| format!("watch {watch}: {error}"));
            self.goal.set(0);
        }
    }

    fn try_handle(&self, watch: usize) -> Result<()> {
        let Some(channel) = self.channels.get(watch) else {
            self.channels[0].put(self.written.replace(self.written.get() + 1) as u8)?;
            return Ok(());
        };
        let byte = channel.take()?;
        let earlier = self.read.replace(self.read.get() + 1);
        if self.pattern == Pattern::OnePipe {
            ensure!(byte == earlier as u8, "the byte {byte} came out of turn");
            return Ok(());
        }
        let next = if watch + 1 == self.channels.len() { 0 } else { watch + 1 };
        let place = self.places.get(usize::from(byte)).map(|place| place.replace(next));
        ensure!(place == Some(watch), "the token {byte} was not due here");
        self.channels[next].put(byte)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_out_of_turn_is_a_fault() {
        let traffic = Traffic::open(Pattern::OnePipe).unwrap();
        [1, 0, 1, 0].into_iter().for_each(|watch| traffic.handle(watch));
        assert_eq!(traffic.fault.get(), None);
        traffic.channels[0].put(9).unwrap();
        traffic.handle(0);
        assert_eq!(traffic.fault.get().unwrap(), "watch 0: the byte 9 came out of turn");
    }
}
