//! What a random script may do.

use proptest::collection::vec;
use proptest::prelude::*;

/// How many numbered streams come in: a pipe, and two sockets.
pub const STREAMS: usize = 3;
/// A send's number has to fit in six bits.
const LONGEST: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Submission {
    Read {
        stream: usize,
        room: usize,
    },
    ReadVectored {
        stream: usize,
    },
    RecvMany {
        stream: usize,
    },
    RecvMsg,
    Send {
        length: usize,
    },
    Accept {
        direct: bool,
    },
    AcceptMany {
        direct: bool,
    },
    Open {
        direct: bool,
    },
    /// An open, and then a read of a file.
    Chain,
}

/// What to do to an operation that has not ended.
#[derive(Clone, Copy, Debug)]
pub enum Meddling {
    Cancel,
    Drop,
    Deadline { micros: u64 },
    Pause,
    Resume,
}

#[derive(Clone, Copy, Debug)]
pub enum Move {
    Submit(Submission),
    Meddle(Meddling, usize),
    CancelAll {
        stream: usize,
    },
    /// A peer writes to a stream.
    Feed {
        stream: usize,
        length: usize,
    },
    /// A peer sends a datagram with a descriptor.
    Post,
    Connect,
    /// A peer reads what has been sent.
    Drain,
    /// The buffers and descriptors that handlers were given are dropped.
    Release,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Now(Move),
    InNextHandler(Move),
    Passes(usize),
}

fn submission() -> impl Strategy<Value = Submission> {
    use Submission::*;
    prop_oneof![
        4 => (0..STREAMS, 1..40_usize).prop_map(|(stream, room)| Read { stream, room }),
        1 => (0..STREAMS).prop_map(|stream| ReadVectored { stream }),
        3 => (1..STREAMS).prop_map(|stream| RecvMany { stream }),
        2 => Just(RecvMsg),
        2 => (1..12_000_usize).prop_map(|length| Send { length }),
        2 => any::<bool>().prop_map(|direct| Accept { direct }),
        2 => any::<bool>().prop_map(|direct| AcceptMany { direct }),
        1 => any::<bool>().prop_map(|direct| Open { direct }),
        1 => Just(Chain),
    ]
}

fn meddling() -> impl Strategy<Value = Meddling> {
    prop_oneof![
        2 => Just(Meddling::Cancel),
        4 => Just(Meddling::Drop),
        2 => (0..3_u64).prop_map(|n| Meddling::Deadline { micros: n * n * 50 }),
        1 => Just(Meddling::Pause),
        1 => Just(Meddling::Resume),
    ]
}

fn any_move() -> impl Strategy<Value = Move> {
    prop_oneof![
        12 => submission().prop_map(Move::Submit),
        9 => (meddling(), 0..8_usize).prop_map(|(how, which)| Move::Meddle(how, which)),
        1 => (0..STREAMS).prop_map(|stream| Move::CancelAll { stream }),
        6 => (0..STREAMS, 1..100_usize).prop_map(|(stream, length)| Move::Feed { stream, length }),
        2 => Just(Move::Post),
        4 => Just(Move::Connect),
        1 => Just(Move::Drain),
        1 => Just(Move::Release),
    ]
}

pub fn script() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        6 => any_move().prop_map(Step::Now),
        2 => any_move().prop_map(Step::InNextHandler),
        2 => (1..4_usize).prop_map(Step::Passes),
    ];
    vec(step, 0..=LONGEST)
}
