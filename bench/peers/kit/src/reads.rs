//! The terms of the random reads, which the harness gives to fio too.

pub const BLOCK: usize = 4096;
pub const BLOCKS: u64 = 65_536;
pub const DEPTH: usize = 64;
pub const READS_IN_A_TURN: u64 = 100_000;
pub const DIRECT_DEPTH: usize = 32;
pub const DIRECT_READS_IN_A_TURN: u64 = 32_768;

/// What a block of the file is filled with.
pub fn stamp(block: u64) -> [u8; 8] {
    (!block).to_le_bytes()
}

/// Checks every byte.
pub fn is_block(bytes: &[u8], block: u64) -> bool {
    bytes.len() == BLOCK && bytes[..8] == stamp(block) && bytes[8..] == bytes[..BLOCK - 8]
}
