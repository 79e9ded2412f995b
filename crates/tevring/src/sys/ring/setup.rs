//! Making a ring with the best flags that this kernel takes.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;

use super::abi::{self, OpcodeTable, Params, ResourceUpdate};
use super::queues::Queues;
use super::{Ring, refusal};
use crate::config::{Config, Feature, FeatureSet};
use crate::error::Result;
use crate::sys::fork::PrivateFd;
use crate::sys::{SysResult, check};

/// Oldest first, each with the flags of which it needs one.
const FLAGS: [(Feature, u32, u32); 7] = [
    (Feature::SubmitAll, abi::SETUP_SUBMIT_ALL, 0),
    (Feature::CoopTaskrun, abi::SETUP_COOP_TASKRUN, 0),
    (Feature::SingleIssuer, abi::SETUP_SINGLE_ISSUER, 0),
    (Feature::DeferTaskrun, abi::SETUP_DEFER_TASKRUN, abi::SETUP_SINGLE_ISSUER),
    (
        Feature::TaskrunFlag,
        abi::SETUP_TASKRUN_FLAG,
        abi::SETUP_COOP_TASKRUN | abi::SETUP_DEFER_TASKRUN,
    ),
    (Feature::NoSqarray, abi::SETUP_NO_SQARRAY, 0),
    (Feature::SqRewind, abi::SETUP_SQ_REWIND, abi::SETUP_NO_SQARRAY),
];

/// The order in which to give flags up: newest first.
const STEP_DOWN: [u32; 6] = [
    abi::SETUP_SQ_REWIND,
    abi::SETUP_NO_SQARRAY,
    abi::SETUP_DEFER_TASKRUN,
    abi::SETUP_SINGLE_ISSUER,
    abi::SETUP_COOP_TASKRUN | abi::SETUP_TASKRUN_FLAG,
    abi::SETUP_SUBMIT_ALL,
];

/// Features with an opcode that came in the same kernel, and the features that they build on.
///
/// Older kernels have a file table, but hold a file that leaves it for as long as any request that
/// was using the table is pending, so that a close would not really close.
///
/// A direct descriptor can be used nowhere but in the ring, so it needs everything that the pool
/// would otherwise stand in for.
const BY_OPCODE: [(Feature, u8, &[Feature]); 11] = [
    (Feature::EpollWait, abi::OP_EPOLL_WAIT, &[]),
    (Feature::Personality, 0, &[]),
    (Feature::SocketOp, abi::OP_SOCKET, &[]),
    (Feature::XattrOps, abi::OP_SOCKET, &[]),
    (Feature::MultishotAccept, abi::OP_SOCKET, &[]),
    (Feature::BufferRing, abi::OP_SOCKET, &[]),
    (Feature::RegisteredFiles, abi::OP_EPOLL_WAIT, &[]),
    (Feature::RegisteredBuffers, abi::OP_SOCKET, &[]),
    (Feature::SendZc, abi::OP_SEND_ZC, &[]),
    (Feature::MultishotRecv, abi::OP_SEND_ZC, &[Feature::BufferRing]),
    (
        Feature::DirectDescriptors,
        abi::OP_FIXED_FD_INSTALL,
        &[Feature::RegisteredFiles, Feature::SocketOp, Feature::XattrOps, Feature::Personality],
    ),
];

const REQUIRED: u32 = abi::FEAT_SINGLE_MMAP | abi::FEAT_NODROP | abi::FEAT_EXT_ARG;
const COMPLETIONS_PER_ENTRY: u32 = 8;
const SMALLEST_RING: u32 = 8;
pub(crate) const LARGEST_RING: u32 = 32_768;

impl Ring {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        Self::with_mode(config, if config.sq_poll.is_some() { abi::SETUP_SQPOLL } else { 0 })
    }

    /// A ring that polls devices for its completions, and runs only unbuffered reads and writes.
    pub(crate) fn polling(config: &Config) -> Result<Self> {
        Self::with_mode(config, abi::SETUP_IOPOLL)
    }

    fn with_mode(config: &Config, mode: u32) -> Result<Self> {
        if !config.allows(Feature::IoUring) {
            return Err(refusal::switched_off());
        }
        let (fd, params) =
            create_best(config, mode).map_err(|errno| refusal::of("io_uring_setup", errno))?;
        if params.features & REQUIRED != REQUIRED {
            return Err(refusal::old_kernel());
        }
        let fd = PrivateFd::new(fd).map_err(|errno| refusal::of("fcntl", errno))?;
        let queues = Queues::map(&fd, &params).map_err(|errno| refusal::of("mmap", errno))?;
        let mut ring = Self::assemble(fd, queues);
        ring.detect_features(config, &params);
        // A filter may let set-up through and still refuse the calls that matter.
        ring.enter(0)?;
        ring.has_submission_thread = mode == abi::SETUP_SQPOLL;
        Ok(ring)
    }

    fn detect_features(&mut self, config: &Config, params: &Params) {
        let mut features = FeatureSet::default();
        features.insert(Feature::IoUring);
        for (feature, flag, _) in FLAGS {
            if params.flags & flag != 0 {
                features.insert(feature);
            }
        }
        if config.allows(Feature::NoIowait) && params.features & abi::FEAT_NO_IOWAIT != 0 {
            features.insert(Feature::NoIowait);
            self.enter_flags |= abi::ENTER_NO_IOWAIT;
        }
        if config.allows(Feature::MinTimeout) && params.features & abi::FEAT_MIN_TIMEOUT != 0 {
            features.insert(Feature::MinTimeout);
        }
        let mut opcodes = OpcodeTable::EMPTY;
        // SAFETY: the table has room for 256 rows. If the call fails it stays empty.
        let _ = unsafe { self.register(abi::REGISTER_PROBE, (&raw mut opcodes).cast(), 256) };
        for opcode in (0..=u8::MAX).filter(|&opcode| opcodes.supports(opcode)) {
            self.opcodes[usize::from(opcode / 64)] |= 1 << (opcode % 64);
        }
        for (feature, witness, needs) in BY_OPCODE {
            if config.allows(feature)
                && self.supports(witness)
                && needs.iter().all(|&need| features.contains(need))
            {
                features.insert(feature);
            }
        }
        if config.allows(Feature::RwfNosignal) && crate::sys::call::has_rwf_nosignal() {
            features.insert(Feature::RwfNosignal);
        }
        if config.allows(Feature::RegisteredRing) && !config.moves_between_threads {
            // A thread has 16 places for rings; later ones go by their descriptors.
            let mut update =
                ResourceUpdate { offset: u32::MAX, reserved: 0, data: self.target as u64 };
            // SAFETY: the argument is one update record.
            if unsafe { self.register(abi::REGISTER_RING_FDS, (&raw mut update).cast(), 1) }.is_ok()
            {
                features.insert(Feature::RegisteredRing);
                self.target = update.offset as RawFd;
                self.enter_flags |= abi::ENTER_REGISTERED_RING;
            }
        }
        self.features = features;
    }
}

fn wanted_flags(config: &Config) -> u32 {
    FLAGS.iter().fold(0, |flags, &(feature, flag, needs)| {
        let ties_to_thread = feature == Feature::SingleIssuer && config.moves_between_threads;
        let possible = needs == 0 || flags & needs != 0;
        if config.allows(feature) && possible && !ties_to_thread { flags | flag } else { flags }
    })
}

fn create_best(config: &Config, mode: u32) -> SysResult<(OwnedFd, Params)> {
    let (mut flags, mut entries) = (wanted_flags(config), config.ring_entries);
    let mut completions = config.completion_entries.unwrap_or(entries * COMPLETIONS_PER_ENTRY);
    if mode != 0 {
        // The rest concern task work, which neither kind of polling goes through.
        flags &= abi::SETUP_SUBMIT_ALL | abi::SETUP_SINGLE_ISSUER | abi::SETUP_NO_SQARRAY;
    }
    loop {
        match create(entries, completions, flags | mode, config.sq_poll.unwrap_or(0)) {
            Err(Errno::INVAL) if flags != 0 => {
                flags &= !STEP_DOWN.into_iter().find(|step| flags & step != 0).unwrap_or(flags);
                if flags & (abi::SETUP_COOP_TASKRUN | abi::SETUP_DEFER_TASKRUN) == 0 {
                    flags &= !abi::SETUP_TASKRUN_FLAG;
                }
            }
            // Rings count against the memlock limit, and a small one only costs more enters.
            Err(Errno::NOMEM) if entries > SMALLEST_RING => {
                (entries, completions) = (SMALLEST_RING, SMALLEST_RING * COMPLETIONS_PER_ENTRY)
            }
            result => return result,
        }
    }
}

fn create(
    entries: u32,
    completions: u32,
    flags: u32,
    sq_thread_idle: u32,
) -> SysResult<(OwnedFd, Params)> {
    let mut params = Params {
        flags: flags | abi::SETUP_CQSIZE,
        cq_entries: completions.min(2 * LARGEST_RING),
        sq_thread_idle,
        ..Params::default()
    };
    // SAFETY: `params` is the record that the call expects, and the result is a new descriptor.
    unsafe {
        let fd = check(libc::syscall(libc::SYS_io_uring_setup, entries, &raw mut params))?;
        Ok((OwnedFd::from_raw_fd(fd as RawFd), params))
    }
}
