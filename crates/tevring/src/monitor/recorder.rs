//! Keeping a thread's record.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::folder::{self, Published};
use super::handlers::Handlers;
use super::histogram::add;
use super::label::{Kind, Label};
use super::layout::{DEEPEST, EVENTS, FORMAT_VERSION, LOOPS, Loop, MAGIC, Record, WAITING};
use super::settings::Settings;
use super::stall_log::{self, program_name};
use super::stopwatch::Stopwatch;
use crate::clock::{thread_cpu_time, uptime};
use crate::config::Backend;
use crate::error::Error;
use crate::sys::shared_memory::{Mapped, keeping_errno};

/// A loop that never waits publishes its counts this often, in nanoseconds.
const FIGURES_LAST: u64 = 10_000_000;

/// What a loop says of itself.
#[allow(missing_docs)]
pub struct Figures {
    pub asked_for: Backend,
    pub backend: Backend,
    pub refusal: Option<Error>,
    pub watches: u64,
    pub timers: u64,
    pub tasks: u64,
    pub operations: u64,
}

/// What only the thread itself needs to know of a frame.
#[derive(Clone, Copy, Default)]
struct Private {
    handler: usize,
    loop_id: u32,
    place: usize,
    began: u64,
    nested: u64,
    /// The part of `nested` that its own loop has counted already, or was idle for.
    nested_in_own_loop: u64,
    stall: u64,
    cpu_before: u64,
    nested_cpu: u64,
}

pub(super) struct Recorder {
    record: Mapped<Record>,
    file: Option<Published>,
    has_tried_to_publish: bool,
    handlers: Handlers,
    frames: [Private; DEEPEST],
    depth: usize,
    /// For each of the record's loops: its id, and when its figures were published.
    loops: [(u32, u64); LOOPS],
    last_loop: usize,
    /// The thread's CPU time, and when that was. Reading it is a system call.
    cpu: (u64, u64),
    stopwatch: Stopwatch,
}

/// Removes the file when the thread ends. After `exit` in a handler, its span still holds the recorder.
struct Owner(RefCell<Option<Rc<RefCell<Recorder>>>>);

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(Ok(mut recorder)) = self.0.get_mut().as_deref().map(RefCell::try_borrow_mut) {
            recorder.file = None;
        }
    }
}

thread_local! {
    static RECORDER: Owner = const { Owner(RefCell::new(None)) };
}

impl Recorder {
    /// Lends out this thread's, if it has one in this process.
    pub(super) fn with(work: impl FnOnce(&mut Self)) {
        let recorder = RECORDER.try_with(|owner| owner.0.try_borrow().ok()?.clone());
        if let Ok(Some(recorder)) = &recorder
            && let Ok(mut recorder) = recorder.try_borrow_mut()
            && recorder.record.is_ours()
        {
            work(&mut recorder);
        }
    }

    /// This thread's, which is made if need be.
    #[inline(always)]
    pub(super) fn started(settings: Settings) -> Option<Rc<RefCell<Self>>> {
        let will_do = |it: &Self| {
            it.record.is_ours() && (it.has_tried_to_publish || !settings.stats || it.depth > 0)
        };
        let find = |Owner(place): &Owner| {
            let mut place = place.try_borrow_mut().ok()?;
            match &*place {
                Some(recorder) if will_do(&*recorder.try_borrow().ok()?) => {}
                _ => keeping_errno(|| *place = Self::new(settings.stats)),
            }
            place.clone()
        };
        RECORDER.try_with(find).ok()?
    }

    /// Without a file it still serves the stall log.
    #[cold]
    fn new(publishes: bool) -> Option<Rc<RefCell<Self>>> {
        let began = uptime() as u64;
        let (file, record) = publishes.then(|| folder::publish(began).ok()).flatten().unzip();
        let record = record.or_else(|| Mapped::anonymous().ok())?;
        let header = &record.header;
        header.version.store(FORMAT_VERSION, Relaxed);
        header.process.store(std::process::id().into(), Relaxed);
        header.thread.store(rustix::thread::gettid().as_raw_pid() as u64, Relaxed);
        header.thread_name.set(rustix::thread::name().unwrap_or_default().as_bytes());
        header.program.set(program_name().as_bytes());
        header.began.store(began, Relaxed);
        header.last_active.store(began, Relaxed);
        header.magic.store(MAGIC, Release);
        Some(Rc::new(RefCell::new(Self {
            record,
            file,
            has_tried_to_publish: publishes,
            handlers: Handlers::new(),
            frames: Default::default(),
            depth: 0,
            loops: Default::default(),
            last_loop: 0,
            cpu: (0, 0),
            stopwatch: Stopwatch::default(),
        })))
    }

    #[inline(always)]
    fn place_of(&mut self, loop_id: u32) -> usize {
        if self.loops[self.last_loop % LOOPS].0 != loop_id {
            let known = self.loops.iter().position(|&(id, _)| id == loop_id);
            self.last_loop = known.unwrap_or_else(|| self.begin_loop(loop_id));
        }
        self.last_loop % LOOPS
    }

    /// Takes a free place, or that of the loop which has rested longest.
    fn begin_loop(&mut self, loop_id: u32) -> usize {
        let place = (0..LOOPS).min_by_key(|&place| self.loops[place].1).unwrap_or_default();
        let shared = &self.record.loops[place];
        self.loops[place] = (loop_id, 1);
        shared.began.store(self.stopwatch.now(), Relaxed);
        shared.events.store(0, Relaxed);
        shared.busy.store(0, Relaxed);
        shared.lateness.clear();
        if !shared.refusal.is_empty() {
            shared.refusal.set(b"");
        }
        shared.id.store(loop_id.into(), Release);
        place
    }

    pub(super) fn end_loop(&mut self, loop_id: u32) {
        if let Some(place) = self.loops.iter().position(|&(id, _)| id == loop_id) {
            self.loops[place] = (0, 0);
            self.record.loops[place].id.store(0, Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn enter(
        &mut self,
        loop_id: u32,
        settings: Settings,
        kind: Kind,
        label: Label<'_>,
        figures: &dyn Fn() -> Figures,
    ) -> Option<usize> {
        if self.depth >= DEEPEST {
            return None;
        }
        let (place, began) = (self.place_of(loop_id), self.stopwatch.now());
        if began.wrapping_sub(self.loops[place].1) > FIGURES_LAST {
            self.loops[place].1 = began;
            publish(&self.record.loops[place], figures());
        }
        add(&self.record.loops[place].events, 1);
        let handler = self.handlers.find(&self.record, self.depth, kind, label);
        Some(self.push(Private {
            handler,
            loop_id,
            place,
            began,
            stall: settings.stall,
            ..Private::default()
        }))
    }

    /// A loop that waits inside one of its own handlers is not stalled. One that waits inside
    /// another loop's handler stalls that loop, so the time stays the handler's.
    #[inline(always)]
    pub(super) fn wait(
        &mut self,
        loop_id: u32,
        settings: Settings,
        figures: &dyn Fn() -> Figures,
    ) -> Option<usize> {
        let place = self.place_of(loop_id);
        publish(&self.record.loops[place], figures());
        let outer = self.frames[..self.depth].last().filter(|_| self.depth < DEEPEST)?;
        let frame = Private {
            handler: WAITING,
            loop_id,
            place,
            stall: settings.stall,
            ..Private::default()
        };
        (outer.loop_id == loop_id).then(|| {
            let began = self.stopwatch.now();
            self.push(Private { began, ..frame })
        })
    }

    #[inline(always)]
    fn push(&mut self, mut frame: Private) -> usize {
        if frame.stall != 0 {
            frame.cpu_before = self.cpu_time(frame.began, frame.stall);
        }
        let (depth, header) = (self.depth % DEEPEST, &self.record.header);
        let shared = &header.frames[depth];
        shared.handler.store(frame.handler as u64, Relaxed);
        shared.loop_id.store(frame.loop_id.into(), Relaxed);
        shared.began.store(frame.began, Relaxed);
        shared.nested.store(0, Relaxed);
        header.depth.store(depth as u64 + 1, Release);
        (self.frames[depth], self.depth) = (frame, depth + 1);
        depth
    }

    /// The thread's CPU time, short by at most a fiftieth of `stall`, or a millisecond.
    #[inline(always)]
    fn cpu_time(&mut self, now: u64, stall: u64) -> u64 {
        if now.wrapping_sub(self.cpu.1) > cpu_precision(stall) {
            self.cpu = (thread_cpu_time() as u64, now);
        }
        self.cpu.0
    }

    pub(super) fn relabel(&mut self, kind: Kind, label: Label<'_>) {
        // Beyond the deepest frame, the running handler has none.
        if let Some(depth) = self.depth.checked_sub(1).filter(|_| self.depth < DEEPEST) {
            let handler = self.handlers.find(&self.record, depth, kind, label);
            self.frames[depth].handler = handler;
            self.record.header.frames[depth].handler.store(handler as u64, Release);
        }
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, depth: usize) {
        // A forked child starts afresh, inside its parent's handlers.
        let depth = depth % DEEPEST;
        if !self.record.is_ours() || depth >= self.depth {
            return;
        }
        let (frame, ended) = (self.frames[depth], self.stopwatch.now());
        let duration = ended.saturating_sub(frame.began);
        let cpu = match frame.stall {
            stall if stall == 0 || duration <= cpu_precision(stall) => duration,
            stall => self.cpu_time(ended, stall).saturating_sub(frame.cpu_before).min(duration),
        };
        if let Some(outer) = self.frames[..depth].last_mut() {
            outer.nested += duration;
            outer.nested_cpu += cpu;
            outer.nested_in_own_loop += if outer.loop_id == frame.loop_id { duration } else { 0 };
            self.record.header.frames[depth - 1].nested.store(outer.nested, Relaxed);
        }
        self.depth = depth;
        self.record.header.last_active.store(ended, Relaxed);
        if frame.handler != WAITING {
            self.count_call(&frame, depth, duration);
        }
        self.record.header.depth.store(depth as u64, Release);
        let own = duration.saturating_sub(frame.nested);
        if frame.stall != 0
            && own > frame.stall
            && let Some(names) = self.record.names_at(depth, frame.handler)
        {
            stall_log::report(names, ended, own, cpu.saturating_sub(frame.nested_cpu).min(own));
        }
    }

    #[inline(always)]
    fn count_call(&mut self, frame: &Private, depth: usize, duration: u64) {
        let record = &*self.record;
        record.handlers[frame.handler].times.note(duration.saturating_sub(frame.nested));
        if self.loops[frame.place].0 == frame.loop_id {
            add(&record.loops[frame.place].busy, duration.saturating_sub(frame.nested_in_own_loop));
        }
        let is_panicking = std::thread::panicking();
        if is_panicking {
            self.file.iter_mut().for_each(Published::keep);
        }
        let count = record.header.events.load(Relaxed);
        let event = &record.events[count as usize % EVENTS];
        let details =
            (frame.handler as u64) << 32 | (depth as u64) << 48 | u64::from(is_panicking) << 56;
        event.began.store(frame.began, Relaxed);
        event.duration.store(duration, Relaxed);
        event.details.store(details | u64::from(frame.loop_id), Relaxed);
        record.header.events.store(count.wrapping_add(1), Release);
    }

    pub(super) fn note_lateness(&mut self, loop_id: u32, lateness: u64) {
        let place = self.place_of(loop_id);
        let shared = &self.record.loops[place];
        // A deadline from before the loop began means "at once".
        if lateness < FIGURES_LAST
            || lateness < self.stopwatch.now().saturating_sub(shared.began.load(Relaxed))
        {
            shared.lateness.note(lateness);
        }
    }
}

#[inline(always)]
fn cpu_precision(stall: u64) -> u64 {
    (stall / 50).clamp(20_000, 1_000_000)
}

fn publish(shared: &Loop, figures: Figures) {
    let counts = [figures.watches, figures.timers, figures.tasks, figures.operations];
    shared.counts.iter().zip(counts).for_each(|(place, count)| place.store(count, Relaxed));
    for (place, backend) in shared.backends.iter().zip([figures.asked_for, figures.backend]) {
        place.store(backend as u64, Relaxed);
    }
    if let Some(refusal) = figures.refusal.filter(|_| shared.refusal.is_empty()) {
        shared.refusal.set(format!("{refusal:#}").as_bytes());
    }
}
