//! What the process holds between rounds, and whether that grows.

use std::time::{Duration, Instant};
use std::{array, fmt, thread};

use tevring_testkit::usage;

struct Measure {
    name: &'static str,
    read: fn() -> usize,
    /// What may still be made late: tables that double, or a thread with its stack.
    leeway: usize,
}

const MEASURES: [Measure; 5] = [
    Measure { name: "heap bytes", read: usage::heap, leeway: 96 << 10 },
    // The ring touches the streams' pool of 16 MiB one buffer after another.
    Measure { name: "resident bytes", read: usage::resident, leeway: 18 << 20 },
    Measure { name: "mappings", read: || usage::mappings(""), leeway: 32 },
    Measure { name: "descriptors", read: usage::descriptors, leeway: 0 },
    Measure { name: "threads", read: usage::threads, leeway: crate::world::WORKERS as usize },
];

/// One value for each measure.
#[derive(Clone, Copy)]
pub struct Reading([usize; MEASURES.len()]);

impl Reading {
    pub fn take() -> Self {
        Self(MEASURES.map(|measure| (measure.read)()))
    }

    fn least(self, other: Self) -> Self {
        Self(array::from_fn(|index| self.0[index].min(other.0[index])))
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().zip(MEASURES).map(|(value, it)| format!("{value} {}", it.name));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

/// The least that was held in each stretch of the run. Caches come and go, but a leak lifts the floor.
///
/// It allocates nothing, so as not to measure itself.
#[derive(Default)]
pub struct Gauge {
    floors: [Option<Reading>; Self::STRETCHES],
    /// Each stretch is two to the power of this many readings.
    scale: u32,
    readings: usize,
}

impl Gauge {
    const STRETCHES: usize = 8;

    pub fn note(&mut self, reading: Reading) {
        if self.readings >> self.scale == Self::STRETCHES {
            let merged =
                |pair: &[Option<Reading>]| pair.iter().flatten().copied().reduce(Reading::least);
            self.floors = array::from_fn(|index| self.floors.chunks(2).nth(index).and_then(merged));
            self.scale += 1;
        }
        let floor = &mut self.floors[self.readings >> self.scale];
        *floor = Some(floor.map_or(reading, |floor| floor.least(reading)));
        self.readings += 1;
    }

    /// Of the second stretch, since the first warms up, and of the last two.
    fn early_and_late(&self) -> (Reading, Reading) {
        let late = self.floors.iter().flatten().rev().take(2).copied().reduce(Reading::least);
        self.floors[1].zip(late).expect("a soak has several rounds")
    }

    fn growth(&self) -> Option<&'static str> {
        let (early, late) = self.early_and_late();
        let grew = |&index: &usize| late.0[index] > early.0[index] + MEASURES[index].leeway;
        (0..MEASURES.len()).find(grew).map(|index| MEASURES[index].name)
    }

    pub fn assert_flat(&self) {
        assert_eq!(self.growth(), None, "grew:\n    {self}");
    }
}

impl fmt::Display for Gauge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (early, late) = self.early_and_late();
        write!(f, "early: {early}\n    late:  {late}")
    }
}

/// Once the context is gone, only the library's process-wide state may remain.
pub fn assert_back_to(before: Reading) {
    let Reading([heap, _, _, descriptors, threads]) = before;
    assert_eq!((usage::descriptors(), usage::ring_mappings()), (descriptors, 0));
    assert!(usage::heap() <= heap + (32 << 10), "{} bytes remain", usage::heap() - heap);
    // A thread that has been joined can be listed a moment longer.
    let deadline = Instant::now() + Duration::from_secs(10);
    while usage::threads() > threads {
        assert!(Instant::now() < deadline, "a thread outlived its context");
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn growth_is_noticed() {
    let growth_with = |leak: &mut dyn FnMut()| {
        let mut gauge = Gauge::default();
        for _ in 0..40 {
            leak();
            gauge.note(Reading::take());
        }
        gauge.growth()
    };
    let (mut blocks, mut pipes) = (Vec::new(), Vec::new());
    assert_eq!(growth_with(&mut || {}), None);
    assert_eq!(growth_with(&mut || blocks.push(vec![0_u8; 32 << 10])), Some("heap bytes"));
    assert_eq!(growth_with(&mut || pipes.push(std::io::pipe())), Some("descriptors"));
}
