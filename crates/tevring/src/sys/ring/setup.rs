//! Making a ring with the best flags that this kernel takes.

use std::os::fd::{OwnedFd, RawFd};
use std::ptr;

use rustix::io::Errno;
use rustix::io_uring::IoringRegisterOp::{RegisterProbe, RegisterRingFds};
use rustix::io_uring::{
    IoringEnterFlags as Enter, IoringFeatureFlags as Features, IoringOp, IoringSetupFlags as Setup,
    io_uring_params, io_uring_ptr, io_uring_rsrc_update, io_uring_setup,
};

use super::abi::{self, OpcodeTable};
use super::queues::Queues;
use super::{Ring, Shape, refusal, spares};
use crate::config::{Config, Feature, FeatureSet};
use crate::error::Result;
use crate::sys::SysResult;
use crate::sys::fork::PrivateFd;

/// Oldest first, each with the flags of which it needs one.
const FLAGS: [(Feature, Setup, Setup); 7] = [
    (Feature::SubmitAll, Setup::SUBMIT_ALL, Setup::empty()),
    (Feature::CoopTaskrun, Setup::COOP_TASKRUN, Setup::empty()),
    (Feature::SingleIssuer, Setup::SINGLE_ISSUER, Setup::empty()),
    (Feature::DeferTaskrun, Setup::DEFER_TASKRUN, Setup::SINGLE_ISSUER),
    (Feature::TaskrunFlag, Setup::TASKRUN_FLAG, Setup::COOP_TASKRUN.union(Setup::DEFER_TASKRUN)),
    (Feature::NoSqarray, Setup::NO_SQARRAY, Setup::empty()),
    (Feature::SqRewind, abi::SETUP_SQ_REWIND, Setup::NO_SQARRAY),
];

/// The order in which to give flags up: newest first.
const STEP_DOWN: [Setup; 6] = [
    abi::SETUP_SQ_REWIND,
    Setup::NO_SQARRAY,
    Setup::DEFER_TASKRUN,
    Setup::SINGLE_ISSUER,
    Setup::COOP_TASKRUN.union(Setup::TASKRUN_FLAG),
    Setup::SUBMIT_ALL,
];

/// Features with an opcode that came in the same kernel, and the features that they build on.
///
/// Older kernels have a file table, but hold a file that leaves it for as long as any request that
/// was using the table is pending, so that a close would not really close.
///
/// A direct descriptor can be used nowhere but in the ring, so it needs everything that worker
/// threads would otherwise stand in for.
const BY_OPCODE: [(Feature, u8, &[Feature]); 12] = [
    (Feature::EpollWait, abi::OP_EPOLL_WAIT, &[]),
    (Feature::Personality, IoringOp::Nop as u8, &[]),
    (Feature::SocketOp, IoringOp::Socket as u8, &[]),
    (Feature::XattrOps, IoringOp::Socket as u8, &[]),
    (Feature::MultishotAccept, IoringOp::Socket as u8, &[]),
    (Feature::BufferRing, IoringOp::Socket as u8, &[]),
    (Feature::RegisteredFiles, abi::OP_EPOLL_WAIT, &[]),
    (Feature::RegisteredBuffers, IoringOp::Socket as u8, &[]),
    (Feature::SendZc, IoringOp::SendZc as u8, &[]),
    (Feature::MultishotRecv, IoringOp::SendZc as u8, &[Feature::BufferRing]),
    // Linux 6.17 has it, but no opcode to show that.
    (Feature::RecvLimit, abi::OP_NOP128, &[Feature::MultishotRecv]),
    (
        Feature::DirectDescriptors,
        IoringOp::FixedFdInstall as u8,
        &[Feature::RegisteredFiles, Feature::SocketOp, Feature::XattrOps, Feature::Personality],
    ),
];

const REQUIRED: Features = Features::SINGLE_MMAP.union(Features::NODROP).union(Features::EXT_ARG);
const COMPLETIONS_PER_ENTRY: u32 = 8;
const SMALLEST_RING: u32 = 8;
pub(crate) const LARGEST_RING: u32 = 32_768;

impl Ring {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        Self::with_mode(
            config,
            if config.sq_poll.is_some() { Setup::SQPOLL } else { Setup::empty() },
        )
    }

    /// A ring that polls devices for its completions, and runs only unbuffered reads and writes.
    pub(crate) fn polling(config: &Config) -> Result<Self> {
        Self::with_mode(config, Setup::IOPOLL)
    }

    /// A ring that has no descriptor and is never torn down while this thread lives. The inner error
    /// is one that will not pass, and has cost a ring's memory.
    pub(crate) fn for_thread(config: &Config) -> Result<Result<Self>> {
        let mut config = Config { moves_between_threads: false, ..config.clone() };
        config.disabled.remove(Feature::RegisteredRing);
        let mut ring = Self::open(&config, Setup::empty())?;
        if !ring.has(Feature::RegisteredRing) {
            ring.leak();
            return Ok(Err(refusal::unregistered()));
        }
        ring.stay_until_thread_ends();
        ring.fd = None;
        ring.enter(0)?;
        Ok(Ok(ring))
    }

    fn with_mode(config: &Config, mode: Setup) -> Result<Self> {
        if !config.allows(Feature::IoUring) {
            return Err(refusal::switched_off());
        }
        let mut ring = Self::open(config, mode)?;
        // A filter may let set-up through and still refuse the calls that matter.
        ring.enter(0)?;
        ring.has_submission_thread = mode == Setup::SQPOLL;
        Ok(ring)
    }

    /// One of the thread's spares, or else a new ring.
    fn open(config: &Config, mode: Setup) -> Result<Self> {
        let shape = shape_for(config);
        let may_register = config.allows(Feature::RegisteredRing) && !config.moves_between_threads;
        let reusable = Some(shape).filter(|_| may_register && mode.is_empty());
        if let Some(mut spare) = reusable.and_then(spares::take) {
            spare.detect_features(config);
            spare.go_by_index(spare.target);
            return Ok(spare);
        }
        let (fd, params) = create_best(shape, mode, config.sq_poll.unwrap_or(0))
            .map_err(|errno| refusal::of("io_uring_setup", errno))?;
        if !params.features.contains(REQUIRED) {
            return Err(refusal::old_kernel());
        }
        let fd = PrivateFd::new(fd).map_err(|errno| refusal::of("fcntl", errno))?;
        let queues = Queues::map(&fd, &params).map_err(|errno| refusal::of("mmap", errno))?;
        let mut ring = Self::assemble(fd, queues, &params);
        ring.shape = reusable;
        ring.detect_features(config);
        // A thread has 16 places for rings; later ones go by their descriptors.
        while may_register && ring.register_itself() == Err(Errno::BUSY) && spares::make_room() {}
        Ok(ring)
    }

    fn register_itself(&mut self) -> SysResult<()> {
        let mut update = io_uring_rsrc_update::default();
        update.offset = u32::MAX;
        update.data = io_uring_ptr::new(ptr::without_provenance_mut(self.target as usize));
        // SAFETY: the argument is one update record.
        unsafe { self.register(RegisterRingFds, (&raw mut update).cast(), 1) }?;
        self.go_by_index(update.offset as RawFd);
        Ok(())
    }

    fn go_by_index(&mut self, index: RawFd) {
        self.features.insert(Feature::RegisteredRing);
        self.target = index;
        self.enter_flags |= Enter::REGISTERED_RING;
    }

    fn detect_features(&mut self, config: &Config) {
        self.enter_flags = Enter::GETEVENTS;
        let mut features = FeatureSet::default();
        features.insert(Feature::IoUring);
        for (feature, flag, _) in FLAGS {
            if self.made_with.contains(flag) {
                features.insert(feature);
            }
        }
        if config.allows(Feature::NoIowait) && self.kernel_offers.contains(abi::FEAT_NO_IOWAIT) {
            features.insert(Feature::NoIowait);
            self.enter_flags |= abi::ENTER_NO_IOWAIT;
        }
        if config.allows(Feature::MinTimeout) && self.kernel_offers.contains(abi::FEAT_MIN_TIMEOUT)
        {
            features.insert(Feature::MinTimeout);
        }
        let mut opcodes = OpcodeTable::EMPTY;
        // SAFETY: the table has room for 256 rows. If the call fails it stays empty.
        let _ = unsafe { self.register(RegisterProbe, (&raw mut opcodes).cast(), 256) };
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
        self.features = features;
    }
}

fn wanted_flags(config: &Config) -> Setup {
    FLAGS.iter().fold(Setup::empty(), |flags, &(feature, flag, needs)| {
        let ties_to_thread = feature == Feature::SingleIssuer && config.moves_between_threads;
        let possible = needs.is_empty() || flags.intersects(needs);
        if config.allows(feature) && possible && !ties_to_thread { flags | flag } else { flags }
    })
}

fn shape_for(config: &Config) -> Shape {
    let entries = config.ring_entries;
    let completions = config.completion_entries.unwrap_or(entries * COMPLETIONS_PER_ENTRY);
    Shape { flags: wanted_flags(config), entries, completions }
}

fn create_best(
    shape: Shape,
    mode: Setup,
    sq_thread_idle: u32,
) -> SysResult<(OwnedFd, io_uring_params)> {
    let Shape { mut flags, mut entries, mut completions } = shape;
    if !mode.is_empty() {
        // The rest concern task work, which neither kind of polling goes through.
        flags &= Setup::SUBMIT_ALL | Setup::SINGLE_ISSUER | Setup::NO_SQARRAY;
    }
    loop {
        match create(entries, completions, flags | mode, sq_thread_idle) {
            Err(Errno::INVAL) if !flags.is_empty() => {
                flags -=
                    STEP_DOWN.into_iter().find(|&step| flags.intersects(step)).unwrap_or(flags);
                if !flags.intersects(Setup::COOP_TASKRUN | Setup::DEFER_TASKRUN) {
                    flags -= Setup::TASKRUN_FLAG;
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
    flags: Setup,
    sq_thread_idle: u32,
) -> SysResult<(OwnedFd, io_uring_params)> {
    let mut params = io_uring_params::default();
    params.flags = flags | Setup::CQSIZE;
    params.cq_entries = completions.min(2 * LARGEST_RING);
    params.sq_thread_idle = sq_thread_idle;
    // SAFETY: no flag of ours makes the kernel use a descriptor or an address in `params`.
    let fd = unsafe { io_uring_setup(entries, &mut params) }?;
    Ok((fd, params))
}
