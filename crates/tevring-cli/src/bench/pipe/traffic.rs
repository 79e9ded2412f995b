//! The pipes, the handlers that every row runs on them, and the check of every byte.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::io::{self, Errno};
use rustix::pipe::{PipeFlags, pipe_with};
use tevring::{Context, Interest, Timer};

use crate::bench::harness::{Problem, Sample, reserve_descriptors, time_for};

#[derive(Clone, Copy)]
pub enum Pattern {
    /// One handler writes a counting sequence, and another reads it.
    OnePipe,
    /// Each pipe's handler reads a token and writes it to the next pipe.
    Circle { pipes: usize, tokens: u8 },
}

/// What one handler does.
#[derive(Clone, Copy)]
pub enum Job {
    Produce,
    Consume,
    Forward(usize),
}

struct Ends {
    reader: Rc<OwnedFd>,
    writer: Rc<OwnedFd>,
}

/// One workload's pipes. Its rows take turns on the same ones, so that none gets luckier
/// kernel memory than another.
pub struct Traffic {
    pattern: Pattern,
    pipes: Vec<Ends>,
    /// The pipe that each token is in.
    places: Vec<Cell<usize>>,
    written: Cell<u64>,
    read: Cell<u64>,
    fault: RefCell<Option<String>>,
}

impl Traffic {
    pub fn open(pattern: Pattern) -> Result<Self, Problem> {
        let (count, tokens) = match pattern {
            Pattern::OnePipe => (1, 0),
            Pattern::Circle { pipes, tokens } => (pipes, usize::from(tokens)),
        };
        reserve_descriptors(2 * count as u64)?;
        let open = |_| {
            let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
            // The first write allocates the pipe's page, which no row should pay for.
            io::write(&writer, &[0])?;
            io::read(&reader, &mut [0])?;
            Ok(Ends { reader: Rc::new(reader), writer: Rc::new(writer) })
        };
        let pipes = (0..count).map(open).collect::<io::Result<_>>();
        Ok(Self {
            pattern,
            pipes: pipes
                .map_err(|error| Problem::unavailable(format!("cannot open the pipes: {error}")))?,
            places: vec![Cell::new(0); tokens],
            written: Cell::new(0),
            read: Cell::new(0),
            fault: RefCell::new(None),
        })
    }

    /// Every watch that a loop needs.
    pub fn jobs(&self) -> Vec<Job> {
        match self.pattern {
            Pattern::OnePipe => vec![Job::Produce, Job::Consume],
            Pattern::Circle { pipes, .. } => {
                // What `poll` costs depends on where in its list the ready pipe is, and in one
                // turn a token passes few pipes. Scattering them makes those few a fair sample.
                let mut order: Vec<usize> = (0..pipes).collect();
                order.sort_unstable_by_key(|pipe| pipe.reverse_bits());
                order.into_iter().map(Job::Forward).collect()
            }
        }
    }

    /// What `job` waits for.
    pub fn trigger(&self, job: Job) -> (&Rc<OwnedFd>, Interest) {
        match job {
            Job::Produce => (&self.pipes[0].writer, Interest::WRITE),
            Job::Consume => (&self.pipes[0].reader, Interest::READ),
            Job::Forward(pipe) => (&self.pipes[pipe].reader, Interest::READ),
        }
    }

    /// Whether a loop still owns one of the descriptors.
    pub fn is_held(&self) -> bool {
        let ends = self.pipes.iter().flat_map(|ends| [&ends.reader, &ends.writer]);
        ends.into_iter().any(|end| Rc::strong_count(end) > 1)
    }

    /// The reading and the writing end of each pipe.
    pub fn ends(&self) -> impl ExactSizeIterator<Item = [&OwnedFd; 2]> {
        self.pipes.iter().map(|ends| [&*ends.reader, &*ends.writer])
    }

    /// The timer that every wait has to allow for. It also ends a turn that has stalled.
    pub fn far_off_timer(self: &Rc<Self>, context: &Context) -> Timer {
        const PERIOD: Duration = Duration::from_secs(30);
        let traffic = Rc::clone(self);
        let mut seen = 0;
        context.every(PERIOD, move |_, _| {
            if std::mem::replace(&mut seen, traffic.bytes_read()) == seen {
                traffic.fail(format!("no byte was read for {PERIOD:?}"));
            }
        })
    }

    /// Times the reading that `context` has been set up to do.
    pub fn time_on(&self, context: &Context, length: Duration) -> Result<Sample, Problem> {
        time_for(length, |bytes| {
            let before = self.bytes_read();
            let done = || self.bytes_read() - before >= bytes || self.has_failed();
            context.run_until(done).map_err(Problem::failed)?;
            self.check().map(|()| self.bytes_read() - before)
        })
    }

    fn bytes_read(&self) -> u64 {
        self.read.get()
    }

    /// Spreads the tokens evenly, runs `turn`, then empties the pipes and checks that they
    /// held exactly what was written and not yet read.
    pub fn audited<T>(&self, turn: impl FnOnce() -> Result<T, Problem>) -> Result<T, Problem> {
        self.written.set(0);
        self.read.set(0);
        for (token, place) in self.places.iter().enumerate() {
            place.set(token * self.pipes.len() / self.places.len());
            self.write(place.get(), token as u8);
        }
        let outcome = turn();
        self.drain();
        let (written, read) = (self.written.get(), self.read.get());
        if written != read {
            self.fail(format!("{written} bytes were written, but {read} read"));
        }
        self.fault.take().map_or(outcome, |fault| Err(Problem::Failed(fault)))
    }

    /// The handler. It is never inlined, so that every row runs the same instructions.
    #[inline(never)]
    pub fn handle(&self, job: Job) {
        match job {
            Job::Produce => self.write(0, self.next_in_sequence()),
            Job::Consume => drop(self.read(0)),
            Job::Forward(pipe) => {
                if let Some(token) = self.read(pipe) {
                    self.write(self.pass_on(pipe, token), token);
                }
            }
        }
    }

    /// The byte that [`Job::Produce`] writes next.
    pub fn next_in_sequence(&self) -> u8 {
        self.written.get() as u8
    }

    /// Gives the pipe to which a token that came out of `pipe` must be written.
    pub fn pass_on(&self, pipe: usize, token: u8) -> usize {
        let next = if pipe + 1 == self.pipes.len() { 0 } else { pipe + 1 };
        self.places[usize::from(token)].set(next);
        next
    }

    pub fn count_write(&self) {
        self.written.set(self.written.get() + 1);
    }

    /// Has one more byte read, by calling the handlers that a fair loop would call next.
    pub fn handle_next(&self) {
        match self.pattern {
            Pattern::OnePipe => {
                self.handle(Job::Produce);
                self.handle(Job::Consume);
            }
            Pattern::Circle { tokens, .. } => {
                let token = self.read.get() % u64::from(tokens);
                self.handle(Job::Forward(self.places[token as usize].get()));
            }
        }
    }

    fn has_failed(&self) -> bool {
        self.fault.borrow().is_some()
    }

    /// Fails if anything has gone wrong in this turn.
    pub fn check(&self) -> Result<(), Problem> {
        self.fault.borrow().clone().map_or(Ok(()), |fault| Err(Problem::Failed(fault)))
    }

    /// Records the first thing that goes wrong.
    #[cold]
    pub fn fail(&self, fault: String) {
        self.fault.borrow_mut().get_or_insert(fault);
    }

    fn write(&self, pipe: usize, byte: u8) {
        match io::write(&self.pipes[pipe].writer, &[byte]) {
            Ok(1) => self.count_write(),
            other => self.fail(format!("writing a byte to pipe {pipe} gave {other:?}")),
        }
    }

    fn read(&self, pipe: usize) -> Option<u8> {
        let mut byte = [0];
        match io::read(&self.pipes[pipe].reader, &mut byte) {
            Ok(1) => return self.account(pipe, byte[0]).then_some(byte[0]),
            Err(Errno::AGAIN) => {
                self.fail(format!("pipe {pipe} was reported readable, but is empty"))
            }
            other => self.fail(format!("reading a byte from pipe {pipe} gave {other:?}")),
        }
        None
    }

    /// Counts a byte that came out of `pipe`, and says whether it was due there.
    pub fn account(&self, pipe: usize, byte: u8) -> bool {
        let earlier = self.read.replace(self.read.get() + 1);
        let due = match self.pattern {
            Pattern::OnePipe => byte == earlier as u8,
            Pattern::Circle { .. } => {
                self.places.get(usize::from(byte)).is_some_and(|place| place.get() == pipe)
            }
        };
        if !due {
            self.fail(format!("pipe {pipe} gave the byte {byte} out of turn"));
        }
        due
    }

    fn drain(&self) {
        let mut buffer = [0; 256];
        for (pipe, ends) in self.pipes.iter().enumerate() {
            while let Ok(length @ 1..) = io::read(&ends.reader, &mut buffer) {
                for &byte in &buffer[..length] {
                    self.account(pipe, byte);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CIRCLE: Pattern = Pattern::Circle { pipes: 6, tokens: 2 };

    /// The fault found in a turn of `meddle`. The next turn must be unaffected by it.
    fn fault_after(pattern: Pattern, meddle: fn(&Traffic)) -> String {
        let traffic = Traffic::open(pattern).unwrap();
        let outcome = traffic.audited(|| {
            meddle(&traffic);
            Ok(())
        });
        let honest = traffic.audited(|| {
            (0..600).for_each(|_| traffic.handle_next());
            Ok(traffic.bytes_read())
        });
        assert_eq!(honest.unwrap(), 600);
        match outcome {
            Err(Problem::Failed(fault)) => fault,
            other => panic!("the meddling went unnoticed: {other:?}"),
        }
    }

    #[test]
    fn a_lost_token_is_noticed() {
        let fault = fault_after(CIRCLE, |traffic| {
            io::read(&traffic.pipes[3].reader, &mut [0]).unwrap();
        });
        assert_eq!(fault, "2 bytes were written, but 1 read");
    }

    #[test]
    fn a_stray_byte_is_noticed() {
        for pattern in [Pattern::OnePipe, CIRCLE] {
            let fault = fault_after(pattern, |traffic| traffic.write(0, 1));
            assert_eq!(fault, "pipe 0 gave the byte 1 out of turn");
        }
    }

    #[test]
    fn false_readiness_is_noticed() {
        let fault = fault_after(CIRCLE, |traffic| traffic.handle(Job::Forward(1)));
        assert_eq!(fault, "pipe 1 was reported readable, but is empty");
    }
}
