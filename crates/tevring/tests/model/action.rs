//! What a sequence is made of, and how one is drawn.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tevring::Interest;

/// Few, so that watches often share one.
pub const SOCKETS: usize = 3;

/// Milliseconds on the virtual clock. Small ranges make equal deadlines common.
pub type Millis = i64;

/// One element of a sequence.
#[derive(Clone, Debug)]
pub enum Move {
    /// An action taken between passes.
    Do(Action),
    /// One `step`. The handler that runs, whichever it is, takes these actions.
    Step(Vec<Action>),
    /// The same with `run_once_timeout`, which may move the clock.
    Wait(Millis, Vec<Action>),
    /// This many steps, with handlers that do nothing.
    Steps(usize),
}

/// Every action is valid in every state, if only by doing nothing, so that
/// any part of a sequence can be shrunk away.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    WatchOwned(usize, Interest),
    WatchBorrowed(usize, Interest),
    Timer(When),
    Every(Millis),
    Immediate,
    SetInterest(Target, Interest),
    Reset(Target, When),
    Cancel(Target),
    /// Asks each handle about its event. An action of its own, because asking
    /// may be what makes the loop notice a closed descriptor.
    Inspect,
    Socket(usize, Traffic),
    /// Drops the socket's owned watches, and closes it under its borrowed ones.
    Close(usize),
    /// Closes the socket and opens another, which takes the lowest free number.
    Reopen(usize),
    Advance(Millis),
    StepWallClock(Millis),
}

/// What changes a socket's readiness.
#[derive(Clone, Copy, Debug)]
pub enum Traffic {
    PeerWrites,
    Drain,
    Fill,
    PeerDrains,
    PeerHalfCloses,
    PeerCloses,
}

/// A deadline, counted from the present in each of the ways the API takes one.
#[derive(Clone, Copy, Debug)]
pub enum When {
    After(Millis),
    Monotonic(Millis),
    Wall(Millis),
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// An index, wrapped round, into the handles that the action applies to.
    Nth(usize),
    /// The event whose handler is running.
    Running,
}

pub fn moves() -> impl Strategy<Value = Vec<Move>> {
    let in_handler = || vec(action(), 0..4);
    let one = prop_oneof![
        10 => action().prop_map(Move::Do),
        6 => in_handler().prop_map(Move::Step),
        1 => (0..6i64, in_handler()).prop_map(|(timeout, actions)| Move::Wait(timeout, actions)),
        1 => (2..12usize).prop_map(Move::Steps),
    ];
    vec(one, 1..80)
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        2 => Just(Action::Immediate),
        4 => (0..SOCKETS, interest()).prop_map(|(at, interest)| Action::WatchOwned(at, interest)),
        4 => (0..SOCKETS, interest()).prop_map(|(at, interest)| Action::WatchBorrowed(at, interest)),
        3 => when().prop_map(Action::Timer),
        1 => (1..4i64).prop_map(Action::Every),
        5 => (target(), interest()).prop_map(|(at, interest)| Action::SetInterest(at, interest)),
        2 => (target(), when()).prop_map(|(at, when)| Action::Reset(at, when)),
        5 => target().prop_map(Action::Cancel),
        1 => Just(Action::Inspect),
        10 => (0..SOCKETS, traffic()).prop_map(|(at, traffic)| Action::Socket(at, traffic)),
        1 => (0..SOCKETS).prop_map(Action::Close),
        3 => (0..SOCKETS).prop_map(Action::Reopen),
        2 => (1..6i64).prop_map(Action::Advance),
        1 => (-6..6i64).prop_map(Action::StepWallClock),
    ]
}

fn traffic() -> impl Strategy<Value = Traffic> {
    prop_oneof![
        5 => Just(Traffic::PeerWrites),
        5 => Just(Traffic::Drain),
        5 => Just(Traffic::Fill),
        3 => Just(Traffic::PeerDrains),
        1 => Just(Traffic::PeerHalfCloses),
        1 => Just(Traffic::PeerCloses),
    ]
}

fn interest() -> impl Strategy<Value = Interest> {
    let (read, write, error) = (Interest::READ, Interest::WRITE, Interest::ERROR);
    let mixed = vec![
        write,
        Interest::NONE,
        error,
        read | write,
        read | error,
        write | error,
        read | write | error,
    ];
    prop_oneof![1 => Just(read), 2 => select(mixed)]
}

fn when() -> impl Strategy<Value = When> {
    prop_oneof![
        (0..5i64).prop_map(When::After),
        (-2..5i64).prop_map(When::Monotonic),
        (-2..5i64).prop_map(When::Wall),
    ]
}

fn target() -> impl Strategy<Value = Target> {
    prop_oneof![3 => (0..16usize).prop_map(Target::Nth), 1 => Just(Target::Running)]
}
