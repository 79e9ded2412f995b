//! Playing a scenario in a child, and checking that it gives back what it took.

use std::io::{Read, Write};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{io, mem, panic, process, thread};

use tevring::{Backend, Context, Signal, op};
use tevring_testkit::{Setup, SingleTest, in_child, once, reset_hang_guard, spawn_child, usage};

use crate::scenarios::Scenario;
use crate::user::{Ease, Hardship, OWN_WORK, endure};

/// For one play, which takes milliseconds.
pub const PLAY_GUARD: Duration = Duration::from_secs(20);
/// For another thread to let go of what it holds.
const SETTLING: Duration = Duration::from_secs(3);

pub fn single_tests() -> Vec<SingleTest> {
    once![a_leak_of_memory_is_noticed, a_leak_of_a_descriptor_is_noticed]
}

/// A scenario on a setup.
pub struct Audit<'a> {
    pub scenario: Scenario,
    setup: &'a Setup,
    /// What a play with no hardship leaves on the heap: the library's process-wide state.
    residue: usize,
}

impl<'a> Audit<'a> {
    pub fn new(scenario: Scenario, setup: &'a Setup) -> Self {
        reset_hang_guard(2 * PLAY_GUARD);
        let (mut reader, mut writer) = io::pipe().unwrap();
        in_child(|| {
            make_process_wide_state(scenario);
            let ease = Rc::new(Ease);
            let before = usage::heap();
            endure(ease.clone(), || (scenario.play)(setup));
            writer.write_all(&usage::heap().saturating_sub(before).to_ne_bytes()).unwrap();
        });
        let mut residue = [0; size_of::<usize>()];
        reader.read_exact(&mut residue).unwrap();
        Self { scenario, setup, residue: usize::from_ne_bytes(residue) }
    }

    /// Plays in the calling process, which must be a new child. Returns how many errors came.
    pub fn play(&self, hardship: Rc<dyn Hardship>) -> u32 {
        reset_hang_guard(PLAY_GUARD);
        end_at_any_panic();
        make_process_wide_state(self.scenario);
        let (descriptors, heap) = (usage::descriptors(), usage::heap());
        let reports = endure(hardship.clone(), || (self.scenario.play)(self.setup));
        let deadline = Instant::now() + SETTLING;
        loop {
            let (bytes, rings) = hardship.stranded();
            let leaked = (
                usage::heap().saturating_sub(heap + self.residue).saturating_sub(bytes),
                usage::descriptors() - descriptors,
                usage::ring_mappings().saturating_sub(rings),
            );
            if leaked == (0, 0, 0) {
                return reports;
            }
            assert!(Instant::now() < deadline, "leaked (bytes, descriptors, rings): {leaked:?}");
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Runs `body`, which plays, in a child, and returns its answer.
    pub fn apart(&self, what: &str, body: impl FnOnce() -> bool) -> bool {
        const YES: i32 = 42;
        reset_hang_guard(2 * PLAY_GUARD);
        let status = spawn_child(|| process::exit(if body() { YES } else { 0 })).wait();
        tevring_testkit::skip_if_child_did(status);
        let name = self.scenario.name;
        assert!(matches!(status.code(), Some(0 | YES)), "{name}, {what}: {status}");
        status.code() == Some(YES)
    }
}

/// Otherwise a way round a fault, by being the first to need some, would seem to leak.
/// One scenario is left to make it under hardship.
fn make_process_wide_state(scenario: Scenario) {
    if scenario.name == "contexts" {
        return;
    }
    let ctx = Context::builder().backend(Backend::Poll).build().unwrap();
    ctx.signal(Signal::CHLD, |_, _| {}).unwrap().cancel();
    if scenario.name == "relay" {
        // The list of the library's descriptors never shrinks, and a fault may add one to the pipe's.
        let contexts = [(); 8].map(|()| Context::builder().backend(Backend::Poll).build().unwrap());
        drop(contexts.each_ref().map(|ctx| ctx.signal(Signal::CHLD, |_, _| {}).unwrap()));
    }
    if scenario.name == "streams" {
        ctx.block_on(make_a_spare_buffer()).unwrap();
        // It keeps the memory of finished operations too.
        let socket = ctx.descriptor(std::os::unix::net::UnixStream::pair().unwrap().0);
        drop([(); 4].map(|()| ctx.submit(op::Send::new(&socket, Vec::new()), |_, _| {})));
    }
}

/// A thread keeps the buffer of a write that had to wait, as one does after a fault.
async fn make_a_spare_buffer() {
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    let near = tevring::net::UnixStream::from_std(near).unwrap();
    for _ in 0..100 {
        near.write_all(&[0; 2000]).await.unwrap();
        far.read_exact(&mut [0; 2000]).unwrap();
    }
}

/// A panic must not go unseen because it was in a task or a pool thread.
fn end_at_any_panic() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |details| {
        OWN_WORK.store(1, Ordering::SeqCst);
        print(details);
        process::exit(1);
    }));
}

fn assert_noticed(play: fn(&Setup)) {
    let setup = &Setup::all()[0];
    let audit = Audit { scenario: Scenario { name: "leak", play }, setup, residue: 0 };
    let status = spawn_child(|| _ = audit.play(Rc::new(Ease))).wait();
    assert_eq!(status.code(), Some(1));
}

fn a_leak_of_memory_is_noticed() {
    assert_noticed(|_| mem::forget(std::hint::black_box(Box::new(0_u8))));
}

fn a_leak_of_a_descriptor_is_noticed() {
    assert_noticed(|_| mem::forget(io::pipe()));
}
