//! A record as a reader sees it. Nothing in the file is trusted, and every text may have any
//! character. Times are nanoseconds, on the clock of [`now`](super::now).

#![allow(missing_docs)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::histogram::Distribution;
use super::label::Kind;
use super::layout::{
    self, DEEPEST, EVENTS, FORMAT_VERSION, Header, MAGIC, OTHERS, Record, WAITING,
};
use crate::config::Backend;
use crate::sys::shared_memory::{is_mapped, read_copy};

/// One thread's figures.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// As the process itself sees it.
    pub process: u32,
    pub thread: u32,
    pub program: String,
    pub thread_name: String,
    /// False once the process has died, or run another program.
    pub is_alive: bool,
    pub began: u64,
    /// When a handler last returned.
    pub last_active: u64,
    /// When this was read.
    pub taken: u64,
    /// What is running, or was at the end, from the outermost.
    pub running: Vec<Frame>,
    pub loops: Vec<Loop>,
    pub handlers: Vec<Handler>,
    /// The most recent calls, in the order in which they ended.
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Names {
    pub name: String,
    pub location: String,
    /// `None` for the entry that sums up the handlers for which there was no room.
    pub kind: Option<Kind>,
}

#[derive(Clone, Debug)]
pub struct Frame {
    /// `None` while the handler before it runs its own loop, and that is waiting: it is not stalled.
    pub names: Option<Names>,
    pub loop_id: u32,
    pub began: u64,
    /// The time of inner frames that have ended, which is not its own.
    pub nested: u64,
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub id: u32,
    pub began: u64,
    /// Handlers begun.
    pub events: u64,
    /// The time of its handlers that have ended.
    pub busy: u64,
    pub watches: u64,
    pub timers: u64,
    pub tasks: u64,
    pub operations: u64,
    pub asked_for: Backend,
    pub backend: Backend,
    /// Why it has stepped down from io_uring or epoll.
    pub refusal: Option<String>,
    /// How long after their deadlines its timers ran.
    pub lateness: Distribution,
}

#[derive(Clone, Debug)]
pub struct Handler {
    pub names: Names,
    /// Of the calls that have ended, without inner handlers' time.
    pub times: Distribution,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// An index of [`Snapshot::handlers`].
    pub handler: usize,
    pub loop_id: u32,
    pub depth: u8,
    pub began: u64,
    /// With inner handlers' time.
    pub duration: u64,
    pub has_panicked: bool,
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

fn damaged(part: &str) -> io::Error {
    invalid(format!("the record is damaged: {part} is out of range"))
}

fn at_most<T: TryFrom<u64>>(word: &AtomicU64, most: u64, part: &str) -> io::Result<T> {
    let number = Some(word.load(Relaxed)).filter(|&number| number <= most);
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| damaged(part))
}

fn time(word: &AtomicU64) -> io::Result<u64> {
    at_most(word, i64::MAX as u64, "a time")
}

fn id(word: &AtomicU64) -> io::Result<u32> {
    at_most(word, u32::MAX.into(), "an id")
}

fn names(names: &layout::Names) -> io::Result<Names> {
    let kind =
        Kind::from_number(names.kind.load(Relaxed)).ok_or_else(|| damaged("a handler's kind"))?;
    Ok(Names { name: names.name.get(), location: names.location.get(), kind: Some(kind) })
}

fn check_format(file: &File) -> io::Result<()> {
    let (mut start, size) = ([0; 16], file.metadata()?.len());
    let truncated = || invalid(format!("the record is truncated: it has {size} bytes"));
    file.read_exact_at(&mut start, 0).map_err(|_| truncated())?;
    match [0, 8].map(|at| u64::from_ne_bytes(std::array::from_fn(|index| start[at + index]))) {
        [MAGIC, FORMAT_VERSION] if size < size_of::<Record>() as u64 => Err(truncated()),
        [MAGIC, FORMAT_VERSION] => Ok(()),
        [MAGIC, other] => Err(invalid(format!(
            "the record has format version {other}, and this program reads version {FORMAT_VERSION}"
        ))),
        _ => Err(invalid("the record is damaged: it does not begin as one")),
    }
}

impl Snapshot {
    /// Copies and checks a record.
    pub fn read(file: &File) -> io::Result<Self> {
        check_format(file)?;
        let is_alive = is_mapped(file)?;
        // The header is copied first, and what it counts is written before it does.
        let record = read_copy::<Record>(file)?;
        let (header, taken) = (&record.header, crate::clock::uptime() as u64);
        let listed: usize = at_most(&header.listed, OTHERS as u64, "the number of handlers")?;
        let handler =
            |it: &layout::Handler| Ok(Handler { names: names(&it.names)?, times: it.times.read() });
        let mut handlers =
            record.handlers[..listed].iter().map(handler).collect::<io::Result<Vec<_>>>()?;
        if listed == OTHERS {
            let names = Names { name: "(others)".into(), location: String::new(), kind: None };
            handlers.push(Handler { names, times: record.handlers[OTHERS].times.read() });
        }
        let loops = record.loops.iter().filter(|it| it.id.load(Relaxed) != 0);
        let snapshot = Self {
            process: id(&header.process)?,
            thread: id(&header.thread)?,
            program: header.program.get(),
            thread_name: header.thread_name.get(),
            is_alive,
            began: time(&header.began)?,
            last_active: time(&header.last_active)?,
            taken,
            running: running(&record)?,
            loops: loops.map(read_loop).collect::<io::Result<_>>()?,
            events: events(
                &record,
                read_copy::<Header>(file)?.events.load(Relaxed),
                handlers.len(),
            )?,
            handlers,
        };
        Ok(snapshot.without_unused_names())
    }

    /// A handler that only passes a call on is listed under its own name before it gets a better one.
    fn without_unused_names(mut self) -> Self {
        let is_running = |names| self.running.iter().any(|it| it.names.as_ref() == Some(names));
        let mut is_used: Vec<_> =
            self.handlers.iter().map(|it| it.times.count > 0 || is_running(&it.names)).collect();
        self.events.iter().for_each(|event| is_used[event.handler] = true);
        for event in &mut self.events {
            event.handler = is_used[..event.handler].iter().filter(|&&used| used).count();
        }
        let mut is_used = is_used.into_iter();
        self.handlers.retain(|_| is_used.next() == Some(true));
        self
    }
}

fn running(record: &Record) -> io::Result<Vec<Frame>> {
    let depth: usize = at_most(&record.header.depth, DEEPEST as u64, "the depth")?;
    let frame = |(depth, frame): (usize, &layout::Frame)| {
        let handler = at_most(&frame.handler, WAITING as u64, "a handler's index")?;
        Ok(Frame {
            names: record.names_at(depth, handler).map(names).transpose()?,
            loop_id: id(&frame.loop_id)?,
            began: time(&frame.began)?,
            nested: time(&frame.nested)?,
        })
    };
    record.header.frames[..depth].iter().enumerate().map(frame).collect()
}

fn read_loop(shared: &layout::Loop) -> io::Result<Loop> {
    let backend = |which: usize| {
        let index: usize = at_most(&shared.backends[which], 3, "a back end")?;
        io::Result::Ok(Backend::ALL[index])
    };
    let [watches, timers, tasks, operations] =
        shared.counts.each_ref().map(|count| count.load(Relaxed));
    Ok(Loop {
        id: id(&shared.id)?,
        began: time(&shared.began)?,
        events: shared.events.load(Relaxed),
        busy: time(&shared.busy)?,
        watches,
        timers,
        tasks,
        operations,
        asked_for: backend(0)?,
        backend: backend(1)?,
        refusal: Some(shared.refusal.get()).filter(|text| !text.is_empty()),
        lateness: shared.lateness.read(),
    })
}

/// Leaves out those that may have been overwritten by the time that there were `later` events.
fn events(record: &Record, later: u64, handlers: usize) -> io::Result<Vec<Event>> {
    let event = |number: u64| {
        let event = &record.events[number as usize % EVENTS];
        let details = event.details.load(Relaxed);
        let handler = Some(usize::from((details >> 32) as u16)).filter(|&index| index < handlers);
        Ok(Event {
            handler: handler.ok_or_else(|| damaged("an event's handler"))?,
            loop_id: details as u32,
            depth: (details >> 48) as u8,
            began: time(&event.began)?,
            duration: time(&event.duration)?,
            has_panicked: details >> 56 != 0,
        })
    };
    let count = record.header.events.load(Relaxed);
    (later.max(count).saturating_sub(EVENTS as u64 - 1)..count).map(event).collect()
}
