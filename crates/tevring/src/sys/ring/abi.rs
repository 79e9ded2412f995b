//! What of io_uring's interface we do not take from rustix as it is.
//!
//! Its request is made of unions, which are unsafe to read and awkward to fill in, and its opcodes
//! are an enum, which can hold neither a custom operation's nor those that a newer kernel reports.

use std::mem::offset_of;
use std::os::fd::RawFd;

use rustix::io_uring::{
    IoringCqeFlags, IoringEnterFlags, IoringFeatureFlags, IoringOp, IoringOpFlags,
    IoringSetupFlags, IoringSqeFlags, io_uring_cqe, io_uring_probe, io_uring_probe_op,
    io_uring_sqe,
};

// These are newer than rustix.
pub(super) const SETUP_SQ_REWIND: IoringSetupFlags = IoringSetupFlags::from_bits_retain(1 << 20);
pub(super) const FEAT_MIN_TIMEOUT: IoringFeatureFlags =
    IoringFeatureFlags::from_bits_retain(1 << 15);
pub(super) const FEAT_NO_IOWAIT: IoringFeatureFlags = IoringFeatureFlags::from_bits_retain(1 << 17);
pub(super) const ENTER_NO_IOWAIT: IoringEnterFlags = IoringEnterFlags::from_bits_retain(1 << 7);
pub(super) const OP_EPOLL_WAIT: u8 = 59;
pub(super) const OP_NOP128: u8 = 63;

/// A request: `struct io_uring_sqe`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Sqe {
    pub(crate) opcode: u8,
    pub(crate) flags: u8,
    pub(crate) ioprio: u16,
    pub(crate) fd: i32,
    pub(crate) off: u64,
    pub(crate) addr: u64,
    pub(crate) len: u32,
    pub(crate) op_flags: u32,
    pub(crate) user_data: u64,
    pub(crate) buf_index: u16,
    pub(crate) personality: u16,
    pub(crate) file_index: u32,
    pub(crate) addr3: u64,
    pub(crate) pad: u64,
}

impl Sqe {
    pub(crate) const FIXED_FILE: u8 = IoringSqeFlags::FIXED_FILE.bits();
    /// The next request starts when this one has ended, whatever its result.
    pub(crate) const HARD_LINK: u8 = IoringSqeFlags::IO_HARDLINK.bits();
    /// Go straight to a worker, without first trying not to block.
    pub(crate) const ASYNC: u8 = IoringSqeFlags::ASYNC.bits();
    pub(crate) const BUFFER_SELECT: u8 = IoringSqeFlags::BUFFER_SELECT.bits();

    /// The fields that most opcodes use, in the order of liburing's `io_uring_prep_rw`.
    #[inline]
    pub(crate) fn of(addr: usize, len: usize, off: usize) -> Self {
        Self { addr: addr as u64, len: len as u32, off: off as u64, ..Self::default() }
    }

    #[inline]
    pub(crate) fn with_op_flags(self, op_flags: u32) -> Self {
        Self { op_flags, ..self }
    }

    pub(super) fn close_slot(slot: u32, user_data: u64) -> Self {
        Self {
            opcode: IoringOp::Close as u8,
            flags: IoringSqeFlags::CQE_SKIP_SUCCESS.bits(),
            file_index: slot + 1,
            user_data,
            ..Self::default()
        }
    }

    pub(crate) fn nop(user_data: u64) -> Self {
        Self { fd: -1, user_data, ..Self::default() }
    }

    pub(crate) fn closes_a_slot(&self) -> bool {
        self.opcode == IoringOp::Close as u8 && self.file_index != 0
    }

    #[inline]
    pub(crate) fn poll(fd: RawFd, mask: u32, user_data: u64) -> Self {
        let op_flags = if cfg!(target_endian = "big") { mask.rotate_left(16) } else { mask };
        Self { opcode: IoringOp::PollAdd as u8, fd, op_flags, user_data, ..Self::default() }
    }

    pub(crate) fn cancel(target: u64, user_data: u64) -> Self {
        Self {
            opcode: IoringOp::AsyncCancel as u8,
            fd: -1,
            addr: target,
            user_data,
            ..Self::default()
        }
    }
}

/// A completion: `struct io_uring_cqe`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Cqe {
    pub(crate) user_data: u64,
    pub(crate) result: i32,
    pub(crate) flags: u32,
}

impl Cqe {
    pub(crate) const MORE: u32 = IoringCqeFlags::MORE.bits();
    pub(crate) const NOTIFICATION: u32 = IoringCqeFlags::NOTIF.bits();

    #[inline]
    pub(crate) fn outcome(self) -> crate::sys::SysResult<usize> {
        usize::try_from(self.result).map_err(|_| {
            rustix::io::Errno::from_raw_os_error(self.result.saturating_neg().min(4095))
        })
    }
}

/// `struct io_uring_probe`, with room for every opcode.
#[repr(C)]
pub(super) struct OpcodeTable {
    header: [u32; 4],
    rows: [[u16; 4]; 256],
}

impl OpcodeTable {
    pub(super) const EMPTY: Self = Self { header: [0; 4], rows: [[0; 4]; 256] };

    pub(super) fn supports(&self, opcode: u8) -> bool {
        self.rows[usize::from(opcode)][1] & IoringOpFlags::SUPPORTED.bits() != 0
    }
}

macro_rules! assert_same_layout {
    ($ours:ty, $theirs:ty, $($field:ident: $their_field:ident),+) => {
        const _: () = assert!(size_of::<$ours>() == size_of::<$theirs>()
            $(&& offset_of!($ours, $field) == offset_of!($theirs, $their_field))+);
    };
}

assert_same_layout! {
    Sqe, io_uring_sqe,
    opcode: opcode, flags: flags, ioprio: ioprio, fd: fd, off: off_or_addr2,
    addr: addr_or_splice_off_in, len: len, op_flags: op_flags, user_data: user_data,
    buf_index: buf, personality: personality, file_index: splice_fd_in_or_file_index_or_addr_len,
    addr3: addr3_or_cmd
}
assert_same_layout!(Cqe, io_uring_cqe, user_data: user_data, result: res, flags: flags);
const _: () = assert!(
    size_of::<OpcodeTable>() == size_of::<io_uring_probe>() + 256 * size_of::<io_uring_probe_op>()
);
