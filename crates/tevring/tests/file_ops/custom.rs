//! An operation of the user's own is run, waited for and cleaned up like the library's.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Write as _, pipe};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use libc::{EBADF, ECANCELED, O_RDONLY, O_WRONLY};
use rustix::fs::ftruncate;
use rustix::io::ioctl_fionbio;
use tevring::Interest;
use tevring::op::{Custom, Definition, Operation, RingRequest, SystemCall};
use tevring_testkit::{Setup, seccomp};

use crate::drive::{code, errno, finish, start};
use crate::files::{Held, Scratch, open};
use crate::support::fds::becomes_readable;
use crate::support::ms;
use crate::support::passes::assert_quiet;

tests! {
    on_every_setup: [
        either_form_matches_the_system_call,
        one_that_waits_is_retried_and_can_be_cancelled,
        an_unwanted_result_is_disposed_of,
        a_drop_waits_for_the_pool_although_the_ring_is_refused,
    ],
}

const IORING_OP_READ: u8 = 22;
const IORING_OP_FTRUNCATE: u8 = 55;
const UNKNOWN_OPCODE: u8 = 250;

struct Truncate {
    opcode: Option<u8>,
    length: u64,
}

// SAFETY: neither form points to any memory.
unsafe impl Definition for Truncate {
    type Output = io::Result<usize>;

    fn ring_request(&mut self) -> Option<RingRequest> {
        let mut request = RingRequest::new(self.opcode?);
        request.off = self.length;
        Some(request)
    }

    fn system_call(&mut self, fd: RawFd) -> SystemCall {
        SystemCall::new(libc::SYS_ftruncate, [fd as usize, self.length as usize])
    }

    fn finish(self, result: io::Result<usize>) -> Self::Output {
        result
    }
}

/// Reads into itself, so it shows whether the value stays in place.
struct ReadByte(u8);

// SAFETY: both forms write one byte, into the value.
unsafe impl Definition for ReadByte {
    type Output = io::Result<u8>;

    fn ring_request(&mut self) -> Option<RingRequest> {
        let mut request = RingRequest::new(IORING_OP_READ);
        (request.addr, request.len) = (&raw mut self.0 as u64, 1);
        Some(request)
    }

    fn system_call(&mut self, fd: RawFd) -> SystemCall {
        SystemCall::new(libc::SYS_read, [fd as usize, &raw mut self.0 as usize, 1])
    }

    fn waits_for(&self) -> Interest {
        Interest::READ
    }

    fn finish(self, result: io::Result<usize>) -> Self::Output {
        result.map(|_| self.0)
    }
}

struct Duplicate;

// SAFETY: the call takes no pointers.
unsafe impl Definition for Duplicate {
    type Output = io::Result<OwnedFd>;

    fn ring_request(&mut self) -> Option<RingRequest> {
        None
    }

    fn system_call(&mut self, fd: RawFd) -> SystemCall {
        SystemCall::new(libc::SYS_dup, [fd as usize])
    }

    fn finish(self, result: io::Result<usize>) -> Self::Output {
        // SAFETY: the call made this descriptor, and a result is finished or disposed of once.
        result.map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
    }

    fn dispose(&mut self, result: usize) {
        drop(Self.finish(Ok(result)));
    }
}

fn either_form_matches_the_system_call(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for opcode in [Some(IORING_OP_FTRUNCATE), Some(UNKNOWN_OPCODE), None] {
        for (held, flags) in Held::ALL.into_iter().flat_map(|h| [(h, O_WRONLY), (h, O_RDONLY)]) {
            // Only an emulated slot has a descriptor for the plain form to fall back on.
            if (held, opcode) == (Held::Direct, Some(UNKNOWN_OPCODE)) {
                continue;
            }
            let [ours, twin] = ["ours", "twin"].map(|name| dir.file(name, "text"));
            let truncate = Custom::new(Truncate { opcode, length: 2 });
            let got = errno(finish(&ctx, truncate.on(&held.open(&ctx, &ours, flags))));
            if held == Held::Direct && opcode.is_none() {
                assert_eq!(got, Some(EBADF));
            } else {
                assert_eq!(got, errno(ftruncate(open(&twin, flags).unwrap(), 2)), "{held:?}");
                assert_eq!(fs::read(ours).unwrap(), fs::read(twin).unwrap());
            }
        }
    }
}

fn one_that_waits_is_retried_and_can_be_cancelled(setup: &Setup) {
    let ctx = setup.context();
    for held in Held::ALL {
        let (reader, mut writer) = pipe().unwrap();
        ioctl_fionbio(&reader, true).unwrap();
        let reader = held.adopt(&ctx, reader);
        let reads = [(); 3].map(|()| start(&ctx, Custom::new(ReadByte(0)).on(&reader)));
        assert_quiet(&ctx);
        reads[0].pending.cancel();
        assert_eq!(code(reads[0].wait(&ctx)), Err(ECANCELED));
        writer.write_all(b"ab").unwrap();
        assert_eq!([1, 2].map(|n| code(reads[n].wait(&ctx))), [Ok(b'a'), Ok(b'b')]);
    }
}

fn an_unwanted_result_is_disposed_of(setup: &Setup) {
    let ctx = setup.context();
    let (reader, writer) = pipe().unwrap();
    let (reader, writer) = (File::from(OwnedFd::from(reader)), ctx.descriptor(writer));
    ioctl_fionbio(&reader, true).unwrap();
    let never = Custom::new(ReadByte(0)).on(&ctx.descriptor(reader.try_clone().unwrap()));
    let pipe_of = |fd: &fs::DirEntry| fs::read_link(fd.path()).ok();
    let ends = || {
        let all = fs::read_dir("/proc/self/fd").unwrap().flatten();
        all.filter_map(|fd| pipe_of(&fd))
            .filter(|to| to.to_string_lossy().starts_with("pipe:"))
            .count()
    };
    let before = ends();
    let chain = start(&ctx, Custom::new(Duplicate).on(&writer).then(never));
    while ends() == before {
        ctx.run_once_timeout(ms(1)).unwrap();
    }
    drop((chain, writer));
    // The worker may not have answered yet. A later pass takes its answer.
    let began = ctx.now();
    while !becomes_readable(&reader, Some(ms(1))) {
        assert!(ctx.now() < began + ms(10_000), "the duplicate is still open");
        ctx.step().unwrap();
    }
}

/// Keeps a pool thread busy for a tenth of a second.
struct Nap;

// SAFETY: the call only reads a static.
unsafe impl Definition for Nap {
    type Output = ();

    fn ring_request(&mut self) -> Option<RingRequest> {
        None
    }

    fn system_call(&mut self, _: RawFd) -> SystemCall {
        static SPAN: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        SystemCall::new(libc::SYS_nanosleep, [&raw const SPAN as usize])
    }

    fn finish(self, _: io::Result<usize>) {}
}

fn a_drop_waits_for_the_pool_although_the_ring_is_refused(setup: &Setup) {
    let (ctx, (reader, writer)) = (setup.context(), pipe().unwrap());
    ctx.submit(Custom::new(Nap).on(&ctx.descriptor(writer)), |_, ()| {}).detach();
    ctx.run_once_timeout(ms(10)).unwrap();
    seccomp::refuse(seccomp::IO_URING, libc::EPERM);
    drop(ctx);
    assert!(becomes_readable(&reader, Some(ms(5000))), "the operation's descriptor was leaked");
}
