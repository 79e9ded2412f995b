//! The steps of a program on a pipe, FIFO, terminal or socket.

use std::net::Shutdown;

use fastrand::Rng;

use crate::calls::flight::{Delay, Fate};
use crate::calls::{Call, Chain, Op, POOL_BUFFER, pick};
use crate::fixtures::endpoints::Kind;
use crate::fixtures::link::{Peer, small_len};

#[derive(Clone, Debug)]
pub enum Step {
    Peer(Peer),
    /// Reads that are submitted together. The peer acts while they wait, or first if they would not.
    Reads(Vec<(Call, Fate)>, Delay, Option<Peer>, Delay),
    /// Small writes that are submitted together.
    Writes(Vec<(Call, Fate)>, Delay),
    /// Writes that cannot all fit before the peer reads.
    Overflow(Vec<Call>, Delay, Relief),
    /// A call that cannot wait.
    Other(Call, Fate, Delay),
    Chain(Chain, Fate, Delay),
}

/// What ends the wait of a write that has no room.
#[derive(Clone, Copy, Debug)]
pub enum Relief {
    /// The writes meet this fate, and the peer reads.
    Drain(Fate),
    PeerCloses,
    /// The peer closes, and the write is dropped after the delay.
    PeerClosesThenDrop(Delay),
}

pub fn generate(kind: Kind, rng: &mut Rng) -> Vec<Step> {
    let is_shutdown = |op: &Op| matches!(op, Op::Shutdown(_));
    let singles = Op::all(rng).into_iter().filter(|op| !is_shutdown(op)).map(Some);
    let mut deck: Vec<_> = singles.chain([None; 14]).collect();
    rng.shuffle(&mut deck);
    let mut program: Vec<_> = deck.into_iter().map(|op| step(kind, op, rng)).collect();
    // Little can be done after these, so they come in the last third.
    for _ in 0..rng.usize(1..=2) {
        let place = program.len() - rng.usize(..program.len() / 3);
        program.insert(place, ending(kind, rng));
    }
    program
}

fn step(kind: Kind, single: Option<Op>, rng: &mut Rng) -> Step {
    // A call that is wrong in two ways may give either error.
    let is_open_for = |op: Op| if op.reads() { kind.can_read() } else { kind.can_write() };
    match (single, rng.u8(..14)) {
        (Some(op), 0) if op.takes_offset() && is_open_for(op) => {
            other(Call::new(op, 8, rng).at(rng.u64(..2)), rng)
        }
        (Some(op), _) if op.reads() => reads(kind, &[op], rng),
        (Some(op), _) if op.writes() => writes(kind, &[op], rng),
        (Some(op), _) => other(Call::new(op, 8, rng), rng),
        (None, 0 | 1) => Step::Peer(Peer::write(kind, rng)),
        (None, 2) => Step::Peer(Peer::Drain),
        (None, 3) if kind.is_datagram() => reads(kind, &[Op::RecvMsgMany], rng),
        (None, 3..=7) => {
            let ops = several(&Op::READS[..if kind.is_socket() { 4 } else { 2 }], rng);
            reads(kind, &ops, rng)
        }
        (None, 8..=10) => writes(kind, &several(sends(kind), rng), rng),
        (None, 11) => overflow(kind, Relief::Drain(Fate::any(rng)), rng),
        (None, _) => chain(kind, None, rng),
    }
}

fn ending(kind: Kind, rng: &mut Rng) -> Step {
    let how = pick(rng, &[Shutdown::Read, Shutdown::Write, Shutdown::Both]);
    match rng.u8(..8) {
        0 | 1 => other(Call::new(Op::Shutdown(how), 0, rng), rng),
        2 => chain(kind, Some(Op::Shutdown(how)), rng),
        3 if !kind.has_messages() => overflow(kind, Relief::PeerCloses, rng),
        4 if !kind.has_messages() => {
            overflow(kind, Relief::PeerClosesThenDrop(Delay::any(rng)), rng)
        }
        5 => Step::Peer(Peer::leave(rng)),
        _ => {
            let count = if kind.is_socket() { 5 + usize::from(kind.is_datagram()) } else { 2 };
            let op = pick(rng, &Op::READS[..count]);
            let read = (Call::new(op, POOL_BUFFER, rng), Fate::any(rng));
            Step::Reads(vec![read], Delay::any(rng), Some(Peer::leave(rng)), Delay::any(rng))
        }
    }
}

/// The writes that suit a kind, but for a splice.
fn sends(kind: Kind) -> &'static [Op] {
    &Op::WRITES[..if kind.is_socket() { 5 } else { 2 }]
}

fn several(ops: &[Op], rng: &mut Rng) -> Vec<Op> {
    (0..rng.usize(1..4)).map(|_| pick(rng, ops)).collect()
}

fn other(call: Call, rng: &mut Rng) -> Step {
    let fate = if rng.u8(..4) == 0 { Fate::any(rng).reported() } else { Fate::Finish };
    Step::Other(call, fate, Delay::any(rng))
}

fn reads(kind: Kind, ops: &[Op], rng: &mut Rng) -> Step {
    let read = |&op| {
        let len = pick(rng, &[0, 1, 5, 5, 64, 64, 64, POOL_BUFFER, POOL_BUFFER, POOL_BUFFER]);
        let fate = Fate::any(rng);
        // What a dropped splice has moved stays in its pipe.
        (Call::new(op, len, rng), if op == Op::SpliceFrom { fate.reported() } else { fate })
    };
    let calls = ops.iter().map(read).collect();
    let peer = (rng.u8(..4) > 0).then(|| Peer::write(kind, rng));
    Step::Reads(calls, Delay::any(rng), peer, Delay::any(rng))
}

fn writes(kind: Kind, ops: &[Op], rng: &mut Rng) -> Step {
    let write = |&op| (Call::new(op, small_len(kind, rng), rng), Fate::any(rng));
    Step::Writes(ops.iter().map(write).collect(), Delay::any(rng))
}

fn overflow(kind: Kind, relief: Relief, rng: &mut Rng) -> Step {
    let count = if kind.has_messages() { 10 } else { 1 };
    let write = |_| Call::new(pick(rng, sends(kind)), kind.overflow() / count, rng);
    Step::Overflow((0..count).map(write).collect(), Delay::any(rng), relief)
}

/// At most one link reads, so that one write of the peer's keeps the chain from waiting.
fn chain(kind: Kind, shutdown: Option<Op>, rng: &mut Rng) -> Step {
    let any = pick(rng, &[Op::Read, Op::Read, Op::Recv, Op::Write, Op::Statx, Op::Fdatasync]);
    let mut ops = [shutdown.unwrap_or(any), pick(rng, &[Op::Write, Op::Send])];
    rng.shuffle(&mut ops);
    let [first, next] = ops.map(|op| Call::new(op, small_len(kind, rng).max(1), rng));
    let chain = Chain { first, next, always: rng.bool() };
    Step::Chain(chain, Fate::any(rng).reported(), Delay::any(rng))
}
