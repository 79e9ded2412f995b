//! Processes that publish, and their records.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;
use tevring::monitor::{Figures, Kind, Label, Monitor, Settings, Span};
use tevring::{Backend, Context};
use tevring_testkit::{Child, spawn_child};

pub const HOUR: Duration = Duration::from_secs(3600);

/// Where these are in a record.
pub const VERSION: u64 = 8;
pub const PROCESS: u64 = 16;
pub const THREAD_NAME: u64 = 32;
pub const PROGRAM: u64 = 48;
pub const DEPTH: u64 = 144;

/// A folder like `/dev/shm`, for this trial's records.
pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o1777)).unwrap();
        // SAFETY: each trial is a process, and has one thread by now.
        unsafe { std::env::set_var("TEVRING_STATS_DIR", folder.path()) };
        Self(folder)
    }

    pub fn record_of(&self, pid: u32) -> PathBuf {
        let own = self.0.path().join(format!("tevring-{}", rustix::process::getuid().as_raw()));
        let mut paths = fs::read_dir(own).unwrap().map(|entry| entry.unwrap().path());
        let start = format!("{pid}.");
        paths.find(|path| path.file_name().unwrap().to_str().unwrap().starts_with(&start)).unwrap()
    }
}

pub fn patch(record: &Path, at: u64, bytes: &[u8]) {
    File::options().write(true).open(record).unwrap().write_all_at(bytes, at).unwrap();
}

/// Makes a record claim another process.
pub fn reassign(record: &Path, pid: u32) -> PathBuf {
    patch(record, PROCESS, &[u64::from(pid).to_ne_bytes(); 2].concat());
    let moved = record.with_file_name(format!("{pid}.{pid}.{}", fastrand::u32(..)));
    fs::rename(record, &moved).unwrap();
    moved
}

/// Writes a record, with holes to save room. It counts as alive while the file is open.
pub fn plant(path: &Path, bytes: &[u8]) -> File {
    let file = File::create(path).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
    for (page, at) in bytes.chunks(4096).zip((0..).step_by(4096)) {
        if page != [0; 4096] {
            file.write_all_at(page, at).unwrap();
        }
    }
    fcntl_lock(&file, FlockOperation::LockExclusive).unwrap();
    file
}

/// A child's way to say that it can be looked at.
pub struct Ready(PipeWriter);

impl Ready {
    pub fn tell(&self) {
        (&self.0).write_all(b"x").unwrap();
    }

    pub fn hang(&self) {
        self.tell();
        sleep(HOUR);
    }
}

/// A child, which dies with the trial.
pub struct Publisher {
    pub pid: u32,
    child: Child,
}

impl Publisher {
    /// Returns once `body` is ready.
    pub fn start(body: impl FnOnce(Ready)) -> Self {
        let (mut hears, tells) = io::pipe().unwrap();
        let child = spawn_child(|| body(Ready(tells)));
        hears.read_exact(&mut [0]).expect("the child should get ready");
        Self { pid: child.pid() as u32, child }
    }

    /// One that hangs in a handler of this name.
    pub fn hung_in(name: &str) -> Self {
        Self::start(|ready| {
            let handlers = Handlers::new();
            let _call = handlers.enter(name.as_bytes(), b"hung.c:7");
            ready.hang();
        })
    }

    /// One that has called each of these handlers once.
    pub fn idle_after(names: &[&str]) -> Self {
        Self::start(|ready| {
            let handlers = Handlers::new();
            names.iter().for_each(|name| drop(handlers.enter(name.as_bytes(), b"idle.c:1")));
            ready.hang();
        })
    }

    /// One whose handlers `many`, `slow` and `zero` are called 1,000 times, once and twice. `slow`
    /// outlasts all the others' calls together.
    pub fn with_three_handlers() -> Self {
        Self::start(|ready| {
            let (handlers, start) = (Handlers::new(), std::time::Instant::now());
            (0..1000).for_each(|_| drop(handlers.enter(b"many", b"net.c:1")));
            (0..2).for_each(|_| drop(handlers.enter(b"zero", b"disk.c:2")));
            let call = handlers.enter(b"slow", b"disk.c:3");
            sleep(start.elapsed() * 2 + Duration::from_millis(20));
            drop(call);
            ready.hang();
        })
    }

    pub fn stop(&self) {
        signal(self.pid, Signal::STOP);
        waitpid(Pid::from_raw(self.child.pid()), WaitOptions::UNTRACED).unwrap();
    }

    pub fn kill(self) -> u32 {
        signal(self.pid, Signal::KILL);
        self.wait()
    }

    pub fn wait(self) -> u32 {
        self.child.wait();
        self.pid
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// A loop that records calls as the drop-in does, under any name.
pub struct Handlers(Monitor);

impl Handlers {
    pub fn new() -> Self {
        Self(Monitor::new(Settings { stall: 0, stats: true }))
    }

    pub fn enter(&self, name: &[u8], location: &[u8]) -> Span {
        let [name, location] = [name, location].map(|text| CString::new(text).unwrap());
        // SAFETY: both are strings, and outlast the label.
        let label = unsafe { Label::of_c(name.as_ptr(), location.as_ptr()) };
        let figures = || Figures {
            asked_for: Backend::Epoll,
            backend: Backend::Epoll,
            refusal: None,
            watches: 1,
            timers: 2,
            tasks: 3,
            operations: 4,
        };
        self.0.enter(Kind::Watch, label, &figures).unwrap()
    }
}

pub fn publishing() -> Context {
    Context::builder().allow_nesting(true).stats(true).build().unwrap()
}

#[track_caller]
pub fn run_handler(ctx: &Context, handler: impl FnOnce(&Context) + 'static) {
    let _immediate = ctx.immediate(handler);
    ctx.run_once().unwrap();
}

/// Asks until there is an answer. The trial's hang guard is the limit.
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        sleep(Duration::from_millis(10));
    }
}
