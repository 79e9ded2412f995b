//! The records and numbers of io_uring's interface.

use std::os::fd::RawFd;

pub(super) const SETUP_IOPOLL: u32 = 1;
pub(super) const SETUP_SQPOLL: u32 = 1 << 1;
pub(super) const SETUP_CQSIZE: u32 = 1 << 3;
pub(super) const SETUP_SUBMIT_ALL: u32 = 1 << 7;
pub(super) const SETUP_COOP_TASKRUN: u32 = 1 << 8;
pub(super) const SETUP_TASKRUN_FLAG: u32 = 1 << 9;
pub(super) const SETUP_SINGLE_ISSUER: u32 = 1 << 12;
pub(super) const SETUP_DEFER_TASKRUN: u32 = 1 << 13;
pub(super) const SETUP_NO_SQARRAY: u32 = 1 << 16;
pub(super) const SETUP_SQ_REWIND: u32 = 1 << 20;

pub(super) const FEAT_SINGLE_MMAP: u32 = 1;
pub(super) const FEAT_NODROP: u32 = 1 << 1;
pub(super) const FEAT_EXT_ARG: u32 = 1 << 8;
pub(super) const FEAT_MIN_TIMEOUT: u32 = 1 << 15;
pub(super) const FEAT_NO_IOWAIT: u32 = 1 << 17;

pub(super) const ENTER_GETEVENTS: u32 = 1;
pub(super) const ENTER_SQ_WAKEUP: u32 = 1 << 1;
pub(super) const ENTER_SQ_WAIT: u32 = 1 << 2;
pub(super) const ENTER_EXT_ARG: u32 = 1 << 3;
pub(super) const ENTER_REGISTERED_RING: u32 = 1 << 4;
pub(super) const ENTER_NO_IOWAIT: u32 = 1 << 7;

pub(super) const SQ_NEED_WAKEUP: u32 = 1;
pub(super) const SQ_CQ_OVERFLOW: u32 = 1 << 1;
pub(super) const SQ_TASKRUN: u32 = 1 << 2;

pub(super) const OFF_RINGS: u64 = 0;
pub(super) const OFF_SQES: u64 = 0x1000_0000;

pub(super) const REGISTER_EVENTFD: u32 = 4;
pub(super) const REGISTER_PROBE: u32 = 8;
pub(super) const REGISTER_RING_FDS: u32 = 20;
pub(super) const UNREGISTER_RING_FDS: u32 = 21;

const OP_POLL_ADD: u8 = 6;
const OP_ASYNC_CANCEL: u8 = 14;
const OP_CLOSE: u8 = 19;
pub(super) const OP_SOCKET: u8 = 45;
pub(super) const OP_SEND_ZC: u8 = 47;
pub(super) const OP_FIXED_FD_INSTALL: u8 = 54;
pub(super) const OP_EPOLL_WAIT: u8 = 59;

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
    pub(crate) const FIXED_FILE: u8 = 1;
    /// The next request starts when this one has ended, whatever its result.
    pub(crate) const HARD_LINK: u8 = 1 << 3;
    /// Go straight to a worker, without first trying not to block.
    pub(crate) const ASYNC: u8 = 1 << 4;
    pub(crate) const BUFFER_SELECT: u8 = 1 << 5;
    const SKIP_SUCCESS: u8 = 1 << 6;

    pub(super) fn close_slot(slot: u32, user_data: u64) -> Self {
        Self {
            opcode: OP_CLOSE,
            flags: Self::SKIP_SUCCESS,
            file_index: slot + 1,
            user_data,
            ..Self::default()
        }
    }

    pub(crate) fn nop(user_data: u64) -> Self {
        Self { fd: -1, user_data, ..Self::default() }
    }

    pub(crate) fn closes_a_slot(&self) -> bool {
        self.opcode == OP_CLOSE && self.file_index != 0
    }

    #[inline]
    pub(crate) fn poll(fd: RawFd, mask: u32, user_data: u64) -> Self {
        let op_flags = if cfg!(target_endian = "big") { mask.rotate_left(16) } else { mask };
        Self { opcode: OP_POLL_ADD, fd, op_flags, user_data, ..Self::default() }
    }

    pub(crate) fn cancel(target: u64, user_data: u64) -> Self {
        Self { opcode: OP_ASYNC_CANCEL, fd: -1, addr: target, user_data, ..Self::default() }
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
    pub(crate) const MORE: u32 = 1 << 1;
    pub(crate) const NOTIFICATION: u32 = 1 << 3;

    #[inline]
    pub(crate) fn outcome(self) -> crate::sys::SysResult<usize> {
        usize::try_from(self.result).map_err(|_| {
            rustix::io::Errno::from_raw_os_error(self.result.saturating_neg().min(4095))
        })
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Params {
    pub(super) sq_entries: u32,
    pub(super) cq_entries: u32,
    pub(super) flags: u32,
    pub(super) sq_thread_cpu: u32,
    pub(super) sq_thread_idle: u32,
    pub(super) features: u32,
    pub(super) wq_fd: u32,
    pub(super) reserved: [u32; 3],
    pub(super) sq: SqOffsets,
    pub(super) cq: CqOffsets,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct SqOffsets {
    pub(super) head: u32,
    pub(super) tail: u32,
    sizes: [u32; 2],
    pub(super) flags: u32,
    dropped: u32,
    pub(super) array: u32,
    reserved: [u32; 3],
}

#[derive(Default)]
#[repr(C)]
pub(super) struct CqOffsets {
    pub(super) head: u32,
    pub(super) tail: u32,
    sizes_and_overflow: [u32; 3],
    pub(super) cqes: u32,
    flags_and_reserved: [u32; 4],
}

/// `struct io_uring_getevents_arg`.
#[derive(Default)]
#[repr(C)]
pub(super) struct WaitArgs {
    pub(super) sigmask: u64,
    pub(super) sigmask_size: u32,
    pub(super) min_wait_micros: u32,
    pub(super) timeout: u64,
}

/// `struct io_uring_rsrc_update`.
#[repr(C)]
pub(super) struct ResourceUpdate {
    pub(super) offset: u32,
    pub(super) reserved: u32,
    pub(super) data: u64,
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
        self.rows[usize::from(opcode)][1] & 1 != 0
    }
}

const _: () =
    assert!(size_of::<Sqe>() == 64 && size_of::<Cqe>() == 16 && size_of::<Params>() == 120);
