//! Plays a script on a real context, and then settles the accounts.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, pipe};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use libc::{ECANCELED, ENFILE, ENOBUFS, ETIMEDOUT, O_RDONLY};
use tevring::op::{self, Multishot, Operation};
use tevring::{BufferPool, Builder, Context, Descriptor, Pass, Pending, Shot};

use crate::ledgers::{Clients, Datagrams, Sends, Stream};
use crate::moves::{Meddling, Move, STREAMS, Step, Submission};

const SLOTS: u32 = 3;
const BUFFERS: u16 = 4;
const HANG_GUARD: Duration = Duration::from_secs(10);

/// One operation's story. Its handler holds the only other reference.
#[derive(Default)]
struct Record {
    pending: RefCell<Option<Pending>>,
    /// The errors that it has been given cause for.
    excuses: RefCell<Vec<i32>>,
    stream: Option<usize>,
    /// Its handler has had its last call, or it was dropped.
    over: Cell<bool>,
}

impl Record {
    fn excuse(&self, errno: i32) {
        self.excuses.borrow_mut().push(errno);
    }

    fn accept<T>(&self, result: io::Result<T>) -> Option<T> {
        let excused =
            |error: &io::Error| self.excuses.borrow().contains(&error.raw_os_error().unwrap());
        result.inspect_err(|error| assert!(excused(error), "no cause for: {error}")).ok()
    }
}

struct World {
    streams: [Stream; STREAMS],
    datagrams: Datagrams,
    sends: Sends,
    clients: Clients,
    zeroes: Descriptor,
    pool: BufferPool,
    records: RefCell<Vec<Rc<Record>>>,
    for_handlers: RefCell<VecDeque<Move>>,
    /// Buffers and descriptors that handlers were given.
    held: RefCell<Vec<Box<dyn Any>>>,
}

pub fn play(builder: &Builder, script: &[Step]) {
    let ctx = builder.clone().file_table(SLOTS, 1).build().unwrap();
    let socket = || Stream::new(&ctx, UnixStream::pair().unwrap());
    let world = Rc::new(World {
        streams: [Stream::new(&ctx, pipe().unwrap()), socket(), socket()],
        datagrams: Datagrams::new(&ctx),
        sends: Sends::new(&ctx),
        clients: Clients::new(&ctx),
        zeroes: ctx.descriptor(std::fs::File::open("/dev/zero").unwrap()),
        pool: ctx.buffer_pool(BUFFERS, 16).unwrap(),
        records: RefCell::default(),
        for_handlers: RefCell::default(),
        held: RefCell::default(),
    });
    ctx.register(&world.streams[2].near).unwrap();
    for &step in script {
        match step {
            Step::Now(action) => world.make(&ctx, action),
            Step::InNextHandler(action) => world.for_handlers.borrow_mut().push_back(action),
            Step::Passes(count) => (0..count).for_each(|_| _ = ctx.step().unwrap()),
        }
    }
    world.settle(&ctx);
}

impl World {
    fn make(self: &Rc<Self>, ctx: &Context, action: Move) {
        match action {
            Move::Submit(submission) => self.submit(ctx, submission),
            Move::Meddle(how, which) => {
                let live = self.live();
                if !live.is_empty() {
                    meddle(&live[which % live.len()], how);
                }
            }
            Move::CancelAll { stream } => {
                let on_it = self.live().into_iter().filter(|record| record.stream == Some(stream));
                on_it.for_each(|record| record.excuse(ECANCELED));
                ctx.cancel_all(&self.streams[stream].near);
            }
            Move::Feed { stream, length } => self.streams[stream].feed(length),
            Move::Post => self.datagrams.post(),
            Move::Connect => self.clients.connect(),
            Move::Drain => _ = self.sends.drain(),
            Move::Release => drop(self.held.take()),
        }
    }

    fn live(&self) -> Vec<Rc<Record>> {
        self.records.borrow().iter().filter(|record| !record.over.get()).cloned().collect()
    }

    fn submit(self: &Rc<Self>, ctx: &Context, submission: Submission) {
        let record = Rc::new(Record {
            stream: match submission {
                Submission::Read { stream, .. }
                | Submission::ReadVectored { stream }
                | Submission::RecvMany { stream } => Some(stream),
                _ => None,
            },
            ..Record::default()
        });
        self.records.borrow_mut().push(record.clone());
        let call = Call { world: self.clone(), record: record.clone() };
        *record.pending.borrow_mut() = Some(call.start(ctx, submission));
    }

    fn hold(&self, thing: impl Any) {
        self.held.borrow_mut().push(Box::new(thing));
    }

    fn greet(&self, ctx: &Context, connection: Descriptor) {
        self.clients.arrived();
        let greeting = op::Send::new(&connection, Clients::GREETING);
        ctx.submit(greeting, |_, (count, _)| _ = count.unwrap()).detach();
        self.hold(connection);
    }

    fn run_out(&self, ctx: &Context) {
        while !self.live().is_empty() {
            let pass = ctx.run_once_timeout(HANG_GUARD).unwrap();
            assert_eq!(pass, Pass::Handled, "an operation never ended");
        }
        ctx.run().unwrap();
    }

    fn settle(self: &Rc<Self>, ctx: &Context) {
        self.for_handlers.take();
        for (record, &how) in
            self.live().iter().zip([Meddling::Cancel, Meddling::Drop].iter().cycle())
        {
            meddle(record, how);
        }
        self.run_out(ctx);
        self.collect_what_is_owed(ctx);
        self.clients.audit();
        self.sends.audit(ctx);
        assert_eq!(self.pool.available(), usize::from(BUFFERS), "free buffers");

        for _ in 0..=SLOTS {
            self.submit(ctx, Submission::Open { direct: true });
            self.run_out(ctx);
        }
        assert_eq!(self.held.take().len(), SLOTS as usize, "free slots");
        let records = self.records.take();
        assert!(records.iter().all(|record| Rc::strong_count(record) == 1), "a handler was kept");
    }

    /// One more of everything goes in first, so that anything kept twice comes out before it.
    fn collect_what_is_owed(self: &Rc<Self>, ctx: &Context) {
        self.held.take();
        self.datagrams.post();
        self.clients.connect();
        let mut debts = vec![
            (&self.datagrams.tally, Submission::RecvMsg),
            (&self.clients.tally, Submission::Accept { direct: false }),
        ];
        for (stream, ledger) in self.streams.iter().enumerate() {
            ledger.feed(1);
            debts.push((&ledger.tally, Submission::Read { stream, room: 500 }));
        }
        for (tally, submission) in debts {
            while tally.owed() > 0 {
                self.submit(ctx, submission);
                self.run_out(ctx);
            }
        }
        self.held.take();
    }
}

fn meddle(record: &Record, how: Meddling) {
    let pending = record.pending.take().unwrap();
    assert!(pending.is_pending());
    match how {
        Meddling::Drop => return record.over.set(true),
        Meddling::Cancel => {
            record.excuse(ECANCELED);
            pending.cancel();
        }
        Meddling::Deadline { micros } => {
            record.excuse(ETIMEDOUT);
            pending.set_deadline(Duration::from_micros(micros));
        }
        Meddling::Pause => pending.pause(),
        Meddling::Resume => pending.resume(),
    }
    *record.pending.borrow_mut() = Some(pending);
}

/// What a handler needs.
struct Call {
    world: Rc<World>,
    record: Rc<Record>,
}

impl Call {
    fn start(self, ctx: &Context, submission: Submission) -> Pending {
        let world = self.world.clone();
        let listener = &world.clients.listener;
        macro_rules! direct_if {
            ($direct:expr, $operation:expr) => {
                if $direct {
                    self.record.excuse(ENFILE);
                    $operation.direct()
                } else {
                    $operation
                }
            };
        }
        match submission {
            Submission::Read { stream, room } => {
                let (near, buffer) = (&world.streams[stream].near, Vec::with_capacity(room));
                let arrived = move |call: &Self, _: &Context, (count, bytes): (_, Vec<u8>)| {
                    if let Some(count) = call.record.accept(count) {
                        assert_eq!(bytes.len(), count);
                        call.world.streams[stream].arrived(&bytes);
                    }
                };
                if stream == 0 || room % 2 == 0 {
                    self.once(ctx, op::Read::new(near, buffer), arrived)
                } else {
                    self.once(ctx, op::Recv::new(near, buffer), arrived)
                }
            }
            Submission::ReadVectored { stream } => {
                let read = op::ReadVectored::new(&world.streams[stream].near, vec![vec![0; 5]; 3]);
                self.once(ctx, read, move |call, _, (count, parts)| {
                    if call.record.accept(count).is_some() {
                        call.world.streams[stream].arrived(&parts.concat());
                    }
                })
            }
            Submission::RecvMany { stream } => {
                self.record.excuse(ENOBUFS);
                let receive = op::RecvMany::new(&world.streams[stream].near, &world.pool).share(3);
                self.many(ctx, receive, move |world, _, buffer| {
                    world.streams[stream].arrived(&buffer);
                    if buffer[0] % 2 == 0 {
                        world.hold(buffer);
                    }
                })
            }
            Submission::RecvMsg => {
                let receive = op::RecvMsg::new(&world.datagrams.near, vec![0; 8]).max_fds(1);
                self.once(ctx, receive, |call, _, (message, bytes)| {
                    if let Some(message) = call.record.accept(message) {
                        call.world.datagrams.arrived(&message, &bytes);
                    }
                })
            }
            Submission::Send { length } => {
                let (number, payload) = world.sends.next(length);
                self.once(
                    ctx,
                    op::Send::new(&world.sends.near, payload),
                    move |call, _, (count, _)| {
                        let count = call.record.accept(count).unwrap_or(0);
                        assert!(count == length || !call.record.excuses.borrow().is_empty());
                        call.world.sends.reported(number, count);
                    },
                )
            }
            Submission::Accept { direct } => {
                let accept = direct_if!(direct, op::Accept::new(listener));
                self.once(ctx, accept, |call, ctx, accepted| {
                    if let Some((connection, _)) = call.record.accept(accepted) {
                        call.world.greet(ctx, connection);
                    }
                })
            }
            Submission::AcceptMany { direct } => {
                let accept = direct_if!(direct, op::AcceptMany::new(listener));
                self.many(ctx, accept, World::greet)
            }
            Submission::Open { direct } => {
                let open = direct_if!(direct, op::Open::new("/dev/null", O_RDONLY));
                self.once(ctx, open, |call, _, opened| call.opened(opened))
            }
            Submission::Chain => {
                let open = direct_if!(true, op::Open::new("/dev/null", O_RDONLY));
                let chain = open.then(op::Read::new(&world.zeroes, vec![1; 4]).at(0));
                self.once(ctx, chain, |call, _, (opened, (count, bytes))| {
                    if opened.is_err() || call.record.excuses.borrow().contains(&ETIMEDOUT) {
                        call.record.excuse(ECANCELED);
                    }
                    call.opened(opened);
                    assert!(call.record.accept(count).is_none() || bytes == [0; 4]);
                })
            }
        }
    }

    fn opened(&self, result: io::Result<Descriptor>) {
        if let Some(file) = self.record.accept(result) {
            self.world.hold(file);
        }
    }

    /// Checks that the handler may run, runs `body`, and makes a move that waited for a handler.
    fn handle(&self, ctx: &Context, last: bool, body: impl FnOnce()) {
        assert!(!self.record.over.replace(last), "a handler ran after its end or its drop");
        body();
        let action = self.world.for_handlers.borrow_mut().pop_front();
        if let Some(action) = action {
            self.world.make(ctx, action);
        }
    }

    fn once<O: Operation>(
        self,
        ctx: &Context,
        operation: O,
        check: impl FnOnce(&Self, &Context, O::Output) + 'static,
    ) -> Pending {
        ctx.submit(operation, move |ctx, output| {
            self.handle(ctx, true, || check(&self, ctx, output))
        })
    }

    fn many<M: Multishot>(
        self,
        ctx: &Context,
        operation: M,
        check: impl Fn(&World, &Context, M::Item) + 'static,
    ) -> Pending {
        ctx.submit_multishot(operation, move |ctx, shot| {
            self.handle(ctx, matches!(shot, Shot::End(_)), || match shot {
                Shot::Item(item) => check(&self.world, ctx, item),
                Shot::Stalled(error) => {
                    assert!(matches!(error.raw_os_error(), Some(ENFILE | ENOBUFS)), "{error}");
                }
                Shot::End(Err(error)) => {
                    assert!(matches!(error.raw_os_error(), Some(ECANCELED | ETIMEDOUT)), "{error}");
                    self.record.accept::<()>(Err(error));
                }
                _ => panic!("an end of file on an open descriptor"),
            });
        })
    }
}
