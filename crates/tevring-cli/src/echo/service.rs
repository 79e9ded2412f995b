//! Echoing on one context's connections.
//!
//! A multishot receive fills buffers from a pool, and each is sent back as it is. A client that
//! does not read would keep its buffers for ever, and enough such clients would keep them all. So
//! when the pool runs dry, each connection whose send is stuck is *parked*: its unsent bytes move
//! to memory of its own, and it receives nothing more until they have gone.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use tevring::op::{Close, RecvMany, Send};
use tevring::{Buffer, BufferPool, Context, Descriptor, Pending, Shot};

use crate::failure::is_cancelled;

/// While the pool is short, a send that lasts from one sweep to the next counts as stuck.
const SWEEP_PERIOD: Duration = Duration::from_millis(10);

/// One context's connections, and the pool that they share.
pub struct Service {
    pool: BufferPool,
    pool_buffers: usize,
    connections: RefCell<Vec<Option<Connection>>>,
    vacancies: RefCell<Vec<usize>>,
    sweeping: Cell<bool>,
    closed: Cell<u64>,
}

/// It keeps its place in the table until the handlers of both its operations have run.
struct Connection {
    socket: Descriptor,
    receive: Option<Pending>,
    send: Option<Pending>,
    /// What arrived during the send, unless parked.
    queue: VecDeque<Buffer>,
    /// What is left to send, if parked.
    parked: Option<Vec<u8>>,
    /// The present send was already running at the last sweep.
    suspect: bool,
    /// The client has shut its side down, or has gone.
    input_ended: bool,
    /// A send failed, so there is nobody to echo to.
    broken: bool,
}

impl Service {
    pub fn new(ctx: &Context, buffers: u16, buffer_size: usize) -> tevring::Result<Rc<Self>> {
        Ok(Rc::new(Self {
            pool: ctx.buffer_pool(buffers, buffer_size)?,
            pool_buffers: buffers.into(),
            connections: RefCell::default(),
            vacancies: RefCell::default(),
            sweeping: Cell::new(false),
            closed: Cell::new(0),
        }))
    }

    /// How many connections have been served to the end.
    pub fn closed(&self) -> u64 {
        self.closed.get()
    }

    /// Echoes on `socket` until the client has finished, then closes it.
    pub fn serve(self: &Rc<Self>, ctx: &Context, socket: Descriptor) {
        let id = {
            let mut connections = self.connections.borrow_mut();
            let id = self.vacancies.borrow_mut().pop().unwrap_or_else(|| {
                connections.push(None);
                connections.len() - 1
            });
            connections[id] = Some(Connection::new(socket));
            id
        };
        self.update(ctx, id, |_| ());
    }

    /// Makes `change` to a connection, then starts whatever it should do next.
    fn update(self: &Rc<Self>, ctx: &Context, id: usize, change: impl FnOnce(&mut Connection)) {
        let mut connections = self.connections.borrow_mut();
        let connection = connections[id].as_mut().expect("a connection outlives its operations");
        change(connection);
        if connection.send.is_some() {
            return;
        }
        if let Some(buffer) = connection.queue.pop_front() {
            connection.send = Some(self.send_buffer(ctx, id, &connection.socket, buffer));
        } else if let Some(bytes) = connection.parked.take_if(|bytes| !bytes.is_empty()) {
            connection.parked = Some(Vec::new());
            connection.send = Some(self.send_parked(ctx, id, &connection.socket, bytes));
        } else if connection.receive.is_some() {
            // It is for the client to speak, or for a cancelled receive to end.
        } else if connection.input_ended || connection.broken {
            // Dropping an ordinary descriptor would cost a system call of its own.
            if !connection.socket.is_direct() {
                ctx.submit(Close::new(&connection.socket), |_, _| ()).detach();
            }
            connections[id] = None;
            self.vacancies.borrow_mut().push(id);
            self.closed.set(self.closed.get() + 1);
        } else {
            connection.parked = None;
            connection.receive = Some(self.receive(ctx, id, &connection.socket));
        }
    }

    fn receive(self: &Rc<Self>, ctx: &Context, id: usize, socket: &Descriptor) -> Pending {
        let service = Rc::clone(self);
        ctx.submit_multishot(RecvMany::new(socket, &self.pool), move |ctx, shot| match shot {
            Shot::Item(buffer) => service.received(ctx, id, buffer),
            Shot::End(result) => service.update(ctx, id, |connection| {
                connection.receive = None;
                connection.input_ended = !result.is_err_and(|error| is_cancelled(&error));
            }),
            _ => service.start_sweeping(ctx),
        })
    }

    fn received(self: &Rc<Self>, ctx: &Context, id: usize, buffer: Buffer) {
        // A receive that has reported one shortage says nothing if it loses the next buffer too.
        if self.pool.available() == 0 {
            self.start_sweeping(ctx);
        }
        self.update(ctx, id, |connection| match &mut connection.parked {
            _ if connection.broken => {}
            Some(bytes) => bytes.extend_from_slice(&buffer),
            None if connection.send.is_some() => connection.queue.push_back(buffer),
            // Passing the queue by spares most connections its allocation.
            None => connection.send = Some(self.send_buffer(ctx, id, &connection.socket, buffer)),
        });
    }

    fn send_buffer(
        self: &Rc<Self>,
        ctx: &Context,
        id: usize,
        socket: &Descriptor,
        buffer: Buffer,
    ) -> Pending {
        let service = Rc::clone(self);
        ctx.submit(Send::new(socket, buffer), move |ctx, (result, buffer)| {
            service.update(ctx, id, |connection| connection.sent(result, &buffer));
        })
    }

    fn send_parked(
        self: &Rc<Self>,
        ctx: &Context,
        id: usize,
        socket: &Descriptor,
        bytes: Vec<u8>,
    ) -> Pending {
        let service = Rc::clone(self);
        ctx.submit(Send::new(socket, bytes), move |ctx, (result, bytes)| {
            service.update(ctx, id, |connection| connection.sent(result, &bytes));
        })
    }

    #[cold]
    fn start_sweeping(self: &Rc<Self>, ctx: &Context) {
        if !self.sweeping.replace(true) {
            self.sweep(ctx);
        }
    }

    /// Parks the stuck connections, again and again until the pool has recovered.
    fn sweep(self: &Rc<Self>, ctx: &Context) {
        for connection in self.connections.borrow_mut().iter_mut().flatten() {
            let holds_buffers = connection.send.is_some() && connection.parked.is_none();
            if holds_buffers && mem::replace(&mut connection.suspect, true) {
                connection.park();
            }
        }
        let service = Rc::clone(self);
        let next = ctx.after(SWEEP_PERIOD, move |ctx| {
            if service.pool.available() * 2 > service.pool_buffers {
                service.sweeping.set(false);
            } else {
                service.sweep(ctx);
            }
        });
        next.detach();
    }
}

impl Connection {
    fn new(socket: Descriptor) -> Self {
        Self {
            socket,
            receive: None,
            send: None,
            queue: VecDeque::new(),
            parked: None,
            suspect: false,
            input_ended: false,
            broken: false,
        }
    }

    /// Takes the result of sending `bytes`.
    fn sent(&mut self, result: io::Result<usize>, bytes: &[u8]) {
        self.send = None;
        self.suspect = false;
        let unsent = match result {
            Ok(count) => &bytes[count..],
            Err(error) if is_cancelled(&error) => bytes,
            Err(_) => return self.give_up(),
        };
        if !unsent.is_empty() {
            self.park().splice(..0, unsent.iter().copied());
        }
    }

    /// Lets go of every pool buffer. The cancelled operations hand theirs over as they end.
    #[cold]
    fn park(&mut self) -> &mut Vec<u8> {
        self.cancel_operations();
        let bytes = self.parked.get_or_insert_default();
        self.queue.drain(..).for_each(|buffer| bytes.extend_from_slice(&buffer));
        bytes
    }

    fn give_up(&mut self) {
        self.broken = true;
        self.queue.clear();
        self.parked = None;
        self.cancel_operations();
    }

    fn cancel_operations(&self) {
        self.receive.iter().chain(&self.send).for_each(Pending::cancel);
    }
}
