//! An echo server on a bare ring, to show what a library costs: multishot accept into direct
//! descriptors, multishot receive from a buffer ring, and a send from the same buffer.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::Result;
use io_uring::types::{Fd, Fixed};
use io_uring::{IoUring, SubmissionQueue, Submitter, cqueue, opcode, squeue};
use kit::Task;
use kit::buffer_ring::{BufferRing, GROUP};

const MOST_CONNECTIONS: u32 = 16_384;

// A request's user data is its kind, above its connection's slot.
const ACCEPT: u64 = 0;
const RECEIVE: u64 = 1;
const SEND: u64 = 2;
const CLOSE: u64 = 3;

/// The part of a buffer that is yet to be sent.
#[derive(Clone, Copy)]
struct Piece {
    buffer: u16,
    start: u32,
    end: u32,
}

#[derive(Default)]
struct Connection {
    /// One send at a time keeps the bytes in order.
    sending: Option<Piece>,
    waiting: VecDeque<Piece>,
    input_ended: bool,
}

struct Server<'ring> {
    submitter: Submitter<'ring>,
    queue: SubmissionQueue<'ring>,
    listener: Fd,
    buffers: BufferRing,
    connections: Vec<Connection>,
    /// Connections whose receive ended for want of a buffer.
    starved: VecDeque<u32>,
    free_buffers: u16,
}

fn main() -> Result<()> {
    let Task::Echo(pool) = Task::from_command_line()? else {
        return kit::not_entered();
    };
    let mut builder = IoUring::<squeue::Entry, cqueue::Entry>::builder();
    builder.setup_single_issuer().setup_defer_taskrun().setup_submit_all();
    let mut ring = builder.setup_cqsize(MOST_CONNECTIONS).build(1024)?;
    let (mut submitter, queue, mut completions) = ring.split();
    submitter.register_ring_fd()?;
    submitter.register_files_sparse(MOST_CONNECTIONS)?;
    // SAFETY: only `server` enters the ring, and it owns the buffers.
    let buffers = unsafe { BufferRing::register(&submitter, pool)? };
    let listener = kit::echo::listen()?;
    let mut server = Server {
        submitter,
        queue,
        listener: Fd(listener.as_raw_fd()),
        buffers,
        connections: Vec::new(),
        starved: VecDeque::new(),
        free_buffers: pool.count,
    };
    server.accept()?;
    loop {
        server.enter(1)?;
        completions.sync();
        completions.try_for_each(|completion| server.complete(&completion))?;
        completions.sync();
        server.feed_starved()?;
    }
}

impl Server<'_> {
    fn enter(&mut self, wanted: usize) -> io::Result<()> {
        self.buffers.publish();
        self.queue.sync();
        let entered = self.submitter.submit_and_wait(wanted);
        self.queue.sync();
        match entered {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    }

    fn push(&mut self, request: squeue::Entry, kind: u64, slot: u32) -> io::Result<()> {
        let request = request.user_data(kind << 32 | u64::from(slot));
        // SAFETY: only a send points to memory, and its buffer is kept until it completes.
        while unsafe { self.queue.push(&request) }.is_err() {
            self.enter(0)?;
        }
        Ok(())
    }

    fn accept(&mut self) -> io::Result<()> {
        let accept = opcode::AcceptMulti::new(self.listener).allocate_file_index(true);
        self.push(accept.build(), ACCEPT, 0)
    }

    fn receive(&mut self, slot: u32) -> io::Result<()> {
        self.push(opcode::RecvMulti::new(Fixed(slot), GROUP).build(), RECEIVE, slot)
    }

    fn feed_starved(&mut self) -> io::Result<()> {
        for _ in 0..self.free_buffers {
            let Some(slot) = self.starved.pop_front() else { break };
            self.receive(slot)?;
        }
        Ok(())
    }

    fn complete(&mut self, completion: &cqueue::Entry) -> io::Result<()> {
        let (slot, result) = (completion.user_data() as u32, completion.result());
        match completion.user_data() >> 32 {
            RECEIVE => self.received(slot, result, completion.flags()),
            SEND => self.sent(slot, result),
            ACCEPT if result >= 0 => self.accepted(result as u32, completion.flags()),
            _ => Err(io::Error::from_raw_os_error(-result)),
        }
    }

    fn accepted(&mut self, slot: u32, flags: u32) -> io::Result<()> {
        if self.connections.len() <= slot as usize {
            self.connections.resize_with(slot as usize + 1, Connection::default);
        }
        self.connections[slot as usize].input_ended = false;
        self.receive(slot)?;
        if cqueue::more(flags) { Ok(()) } else { self.accept() }
    }

    fn received(&mut self, slot: u32, result: i32, flags: u32) -> io::Result<()> {
        let connection = &mut self.connections[slot as usize];
        if result == -libc::ENOBUFS {
            self.starved.push_back(slot);
            return Ok(());
        }
        let buffer = cqueue::buffer_select(flags);
        let Some(buffer) = buffer.filter(|_| result > 0) else {
            buffer.into_iter().for_each(|unused| self.buffers.give_back(unused));
            connection.input_ended = true;
            return if connection.sending.is_none() { self.close(slot) } else { Ok(()) };
        };
        self.free_buffers -= 1;
        let piece = Piece { buffer, start: 0, end: result as u32 };
        match connection.sending {
            Some(_) => connection.waiting.push_back(piece),
            None => self.send(slot, piece)?,
        }
        if cqueue::more(flags) { Ok(()) } else { self.receive(slot) }
    }

    fn send(&mut self, slot: u32, piece: Piece) -> io::Result<()> {
        self.connections[slot as usize].sending = Some(piece);
        let start = self.buffers.address(piece.buffer).wrapping_add(piece.start as usize);
        let send = opcode::Send::new(Fixed(slot), start, piece.end - piece.start);
        self.push(send.flags(libc::MSG_NOSIGNAL).build(), SEND, slot)
    }

    /// A failed send drops its piece: the client has gone, and the receive will end too.
    fn sent(&mut self, slot: u32, result: i32) -> io::Result<()> {
        let connection = &mut self.connections[slot as usize];
        let piece = connection.sending.take().expect("a send was in flight");
        if result > 0 && piece.start + (result as u32) < piece.end {
            return self.send(slot, Piece { start: piece.start + result as u32, ..piece });
        }
        self.buffers.give_back(piece.buffer);
        self.free_buffers += 1;
        match connection.waiting.pop_front() {
            Some(next) => self.send(slot, next),
            None if connection.input_ended => self.close(slot),
            None => Ok(()),
        }
    }

    fn close(&mut self, slot: u32) -> io::Result<()> {
        let close = opcode::Close::new(Fixed(slot)).build();
        self.push(close.flags(squeue::Flags::SKIP_SUCCESS), CLOSE, slot)
    }
}
