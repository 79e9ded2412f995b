//! The bytes of every message and file.

use std::sync::LazyLock;

pub const WINDOWS: usize = 65_521;
const LONGEST: usize = 1 << 20;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; WINDOWS + LONGEST];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
});

/// One of [`WINDOWS`] different runs of bytes, which cost nothing to make.
pub fn window(number: usize, size: usize) -> &'static [u8] {
    &NOISE[number % WINDOWS..][..size]
}
