//! Runs a child under `ptrace`, and lets the caller decide the fate of the library's system calls.
#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering;
use std::{fs, io, mem};

use libc::{c_int, c_long, pid_t, user_regs_struct as Registers};
use tevring_testkit::{seccomp, skip, spawn_child};

use crate::user::OWN_WORK;

const OPTIONS: c_int = libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_EXITKILL;
const RETURN_STOP: c_int = libc::SIGTRAP | 0x80;

/// A system call that is about to be made.
pub struct Call {
    pub number: c_long,
    pub args: [u64; 6],
    pub on_main_thread: bool,
    thread: Thread,
}

#[derive(Debug, Eq, PartialEq)]
pub enum Target {
    Stream,
    /// An eventfd or a timerfd.
    Counter,
    File,
}

impl Call {
    /// What the first argument is a descriptor of.
    pub fn target(&self) -> Target {
        let link = fs::read_link(format!("/proc/{}/fd/{}", self.thread.0, self.args[0] as i32));
        match link.unwrap_or_default().to_string_lossy().split(':').next() {
            Some("socket" | "pipe") => Target::Stream,
            Some("anon_inode") => Target::Counter,
            _ => Target::File,
        }
    }

    /// Whether the first argument is a UDP socket.
    pub fn is_on_udp(&self) -> bool {
        let path = format!("/proc/{}/fd/{}", self.thread.0, self.args[0] as i32);
        let mut name = [0; 32];
        _ = rustix::fs::getxattr(path, "system.sockprotoname", &mut name);
        name.starts_with(b"UDP")
    }
}

/// Where a call says how much to do.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Shortening {
    /// In the argument with this index.
    Count(usize),
    /// In an array of `iovec`s, given by the second and third arguments.
    Vectors,
    /// In the array of the second argument's `msghdr`.
    Message,
    /// In the count of `io_uring_enter`, which does not wait after submitting too few.
    Submissions,
}

pub enum Verdict {
    Allow,
    Fail(i32),
    Shorten(Shortening),
    Kill,
}

/// What to put back when a shortened call returns.
struct Undo {
    registers: Registers,
    words: Vec<(u64, u64)>,
}

/// A stopped thread. Requests may fail unnoticed, since its process can end at any moment.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
struct Thread(pid_t);

impl Thread {
    fn request(self, request: libc::c_uint, address: u64, data: u64) -> c_long {
        // SAFETY: only the two register requests touch our memory, and they are given a record.
        unsafe { libc::ptrace(request as _, self.0, address, data) }
    }

    fn registers(self) -> Option<Registers> {
        // SAFETY: the record is all integers.
        let mut registers: Registers = unsafe { mem::zeroed() };
        let address = (&raw mut registers).expose_provenance() as u64;
        (self.request(libc::PTRACE_GETREGS, 0, address) == 0).then_some(registers)
    }

    fn set_registers(self, registers: &Registers) {
        let address = std::ptr::from_ref(registers).expose_provenance() as u64;
        self.request(libc::PTRACE_SETREGS, 0, address);
    }

    fn peek(self, address: u64) -> u64 {
        self.request(libc::PTRACE_PEEKDATA, address, 0).cast_unsigned()
    }

    fn is_main(self) -> bool {
        // SAFETY: signal 0 only asks whether the thread is in the group of that number.
        unsafe { libc::syscall(libc::SYS_tgkill, self.0, self.0, 0) == 0 }
    }

    /// The call that it is stopped at, unless that is the test's own.
    fn library_call(self, mut registers: Registers) -> Option<Call> {
        let on_main_thread = self.is_main();
        // The child is a fork of this process, so its flag is where ours is.
        let own = on_main_thread && self.peek(OWN_WORK.as_ptr().addr() as u64) != 0;
        let (number, args) = (registers.orig_rax.cast_signed(), args(&mut registers).map(|a| *a));
        (!own).then_some(Call { number, args, on_main_thread, thread: self })
    }

    /// Halves what the call asks for.
    fn shorten(self, registers: Registers, shortening: Shortening) -> Undo {
        const GETEVENTS: u64 = 1;
        let (mut changed, mut words) = (registers, Vec::new());
        let mut patch = |address, change: fn(u64) -> u64| {
            let word = self.peek(address);
            self.request(libc::PTRACE_POKEDATA, address, change(word));
            words.push((address, word));
        };
        let half = |count: u64| count.div_ceil(2);
        let length = mem::offset_of!(libc::iovec, iov_len) as u64;
        let args = args(&mut changed);
        match shortening {
            Shortening::Count(index) => *args[index] = half(*args[index]),
            Shortening::Vectors => {
                patch(*args[1] + length, half);
                *args[2] = 1;
            }
            Shortening::Message => {
                let vectors = self.peek(*args[1] + mem::offset_of!(libc::msghdr, msg_iov) as u64);
                patch(vectors + length, half);
                patch(*args[1] + mem::offset_of!(libc::msghdr, msg_iovlen) as u64, |_| 1);
            }
            Shortening::Submissions => {
                *args[1] = half(*args[1]);
                *args[3] &= !GETEVENTS;
            }
        }
        self.set_registers(&changed);
        Undo { registers, words }
    }

    /// Callers count on a system call to leave its arguments as they were.
    fn restore(self, undo: Undo) {
        for (address, word) in undo.words {
            self.request(libc::PTRACE_POKEDATA, address, word);
        }
        if let Some(now) = self.registers() {
            self.set_registers(&Registers { rax: now.rax, ..undo.registers });
        }
    }
}

fn args(registers: &mut Registers) -> [&mut u64; 6] {
    let Registers { rdi, rsi, rdx, r10, r8, r9, .. } = registers;
    [rdi, rsi, rdx, r10, r8, r9]
}

impl Call {
    /// Whether there is anything to take away.
    pub fn can_be(&self, shortening: Shortening) -> bool {
        match shortening {
            Shortening::Count(index) => self.args[index] > 1,
            Shortening::Submissions => self.args[1] > 1,
            Shortening::Vectors | Shortening::Message => true,
        }
    }
}

/// Runs `body` in a child, and asks `judge` about each call but `untraced` that the library makes
/// there, in any thread or further child. The caller must have no other children.
pub fn trace(
    untraced: &[c_long],
    body: impl FnOnce(),
    mut judge: impl FnMut(&Call) -> Verdict,
) -> ExitStatus {
    let child = spawn_child(|| {
        OWN_WORK.store(1, Ordering::SeqCst);
        if Thread(0).request(libc::PTRACE_TRACEME, 0, 0) != 0 {
            skip(format_args!("cannot use ptrace: {}", io::Error::last_os_error()));
        }
        signal(0, libc::SIGSTOP);
        seccomp::trace_all_but(untraced);
        body();
    });
    let (mut undos, mut other_programs, mut ending) = (HashMap::new(), HashSet::new(), None);
    let mut living = HashSet::new();
    while let Some((thread, status)) = next_stop() {
        if !libc::WIFSTOPPED(status) {
            living.remove(&thread);
            ending = ending.or((thread.0 == child.pid()).then(|| ExitStatus::from_raw(status)));
            // An orphan may be waiting for its parent.
            living
                .iter()
                .filter(|_| ending.is_some())
                .for_each(|&Thread(id)| signal(id, libc::SIGKILL));
            continue;
        }
        if living.insert(thread) {
            thread.request(libc::PTRACE_SETOPTIONS, 0, OPTIONS as u64);
        }
        let (mut resume, mut deliver) = (libc::PTRACE_CONT, 0);
        match (libc::WSTOPSIG(status), status >> 16) {
            (_, libc::PTRACE_EVENT_SECCOMP) if !other_programs.contains(&thread) => {
                if let Some(registers) = thread.registers()
                    && let Some(call) = thread.library_call(registers)
                {
                    match judge(&call) {
                        Verdict::Allow => {}
                        Verdict::Fail(errno) => {
                            let rax = i64::from(-errno).cast_unsigned();
                            thread.set_registers(&Registers {
                                orig_rax: u64::MAX,
                                rax,
                                ..registers
                            });
                        }
                        Verdict::Shorten(how) => {
                            undos.insert(thread, thread.shorten(registers, how));
                            resume = libc::PTRACE_SYSCALL;
                        }
                        Verdict::Kill => signal(child.pid(), libc::SIGKILL),
                    }
                }
            }
            (_, libc::PTRACE_EVENT_EXEC) => _ = other_programs.insert(thread),
            (RETURN_STOP, _) => undos.remove(&thread).into_iter().for_each(|u| thread.restore(u)),
            (libc::SIGSTOP, _) | (_, 1..) => {}
            (signal, _) => deliver = signal,
        }
        thread.request(resume, 0, deliver as u64);
    }
    ending.expect("the child has ended, since nothing is left to wait for")
}

/// To the process of a thread that we trace and have not reaped, or with 0 to this thread.
fn signal(thread: pid_t, signal: c_int) {
    // SAFETY: neither call takes a pointer.
    unsafe { if thread == 0 { libc::raise(signal) } else { libc::kill(thread, signal) } };
}

fn next_stop() -> Option<(Thread, c_int)> {
    let mut status = 0;
    // SAFETY: the call writes one integer. The tracer catches no signal that could interrupt it.
    let id = unsafe { libc::waitpid(-1, &mut status, libc::__WALL) };
    (id > 0).then_some((Thread(id), status))
}
