//! `fs::File` against std's.

use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::pin::pin;

use fastrand::Rng;
use tevring::{Context, fs};

use super::attempt::{Wait, complete, poll};
use crate::calls::flight::Delay;
use crate::calls::pick;
use crate::calls::reply::{Reply, assert_agree};
use crate::calls::submit::examined;
use crate::fixtures::data::{self, Aligned, PAGE, noise};
use crate::fixtures::fds::open;
use crate::fixtures::file::{Kind, Lock, Outcome, Twins, position};
use crate::fixtures::holding::{Holding, Variant};
use crate::search::{Family, Run};

/// A buffer of the caller's.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    len: usize,
    /// Its distance from a page boundary.
    skew: usize,
    salt: usize,
}

impl Span {
    fn any(kind: Kind, rng: &mut Rng) -> Self {
        let skew = pick(rng, &[0, 0, 0, 0, 0, 0, 1, 512]);
        Self { len: kind.size(rng), skew, salt: data::salt(rng) }
    }

    fn buffer(self) -> Aligned {
        let mut buffer = Aligned::skewed(self.len, self.skew);
        buffer.copy_from_slice(noise(self.salt, self.len));
        buffer
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Read(Span),
    ReadAt(Span, u64),
    Write(Span),
    WriteAll(Span),
    WriteAllAt(Span, u64),
    Seek(SeekFrom),
    SetLen(u64),
    Metadata,
    SyncData,
    /// `fs::write`, which goes by the path.
    Replace(Span),
}

impl Call {
    fn all(kind: Kind, rng: &mut Rng) -> [Self; 10] {
        let (span, offset) = (Span::any(kind, rng), kind.size(rng) as u64);
        let back = -(offset as i64);
        let places = [SeekFrom::Start(offset), SeekFrom::Current(back), SeekFrom::End(back)];
        // More than one piece of `write_all`'s.
        let long = if rng.u8(..8) == 0 { Span { len: 70 * PAGE, ..span } } else { span };
        [
            Self::Read(span),
            Self::ReadAt(span, offset),
            Self::Write(span),
            Self::WriteAll(long),
            Self::WriteAllAt(long, offset),
            Self::Seek(pick(rng, &places)),
            Self::SetLen(offset),
            Self::Metadata,
            Self::SyncData,
            Self::Replace(span),
        ]
    }

    fn name(self) -> &'static str {
        match self {
            Self::Read(_) => "read",
            Self::ReadAt(..) => "read_at",
            Self::Write(_) => "write",
            Self::WriteAll(_) => "write_all",
            Self::WriteAllAt(..) => "write_all_at",
            Self::Seek(_) => "seek",
            Self::SetLen(_) => "set_len",
            Self::Metadata => "metadata",
            Self::SyncData => "sync_data",
            Self::Replace(_) => "fs::write",
        }
    }

    /// How much there is for a dropped call to do: its bytes, or one whole effect.
    fn size(self) -> usize {
        match self {
            Self::Write(span) | Self::WriteAll(span) | Self::WriteAllAt(span, _) => span.len,
            Self::SetLen(_) => 1,
            _ => 0,
        }
    }

    fn prefix(self, len: usize) -> Self {
        match self {
            Self::Write(span) | Self::WriteAll(span) => Self::WriteAll(Span { len, ..span }),
            Self::WriteAllAt(span, offset) => Self::WriteAllAt(Span { len, ..span }, offset),
            whole => whole,
        }
    }

    async fn on_ours(self, file: &mut fs::File, path: &Path) -> Reply {
        match self {
            Self::Read(span) => {
                let mut buffer = span.buffer();
                Reply::read(file.read(&mut buffer).await, &buffer)
            }
            Self::Write(span) => Reply::count(file.write(&span.buffer()).await),
            Self::WriteAll(span) => Reply::done(file.write_all(&span.buffer()).await),
            Self::Seek(to) => Reply::count(file.seek(to).await.map(|at| at as usize)),
            _ => self.on_shared(file, path).await,
        }
    }

    /// The calls that may be under way together.
    async fn on_shared(self, file: &fs::File, path: &Path) -> Reply {
        match self {
            Self::ReadAt(span, offset) => {
                let mut buffer = span.buffer();
                Reply::read(file.read_at(&mut buffer, offset).await, &buffer)
            }
            Self::WriteAllAt(span, offset) => {
                Reply::done(file.write_all_at(&span.buffer(), offset).await)
            }
            Self::SetLen(len) => Reply::done(file.set_len(len).await),
            Self::Metadata => examined(file.metadata().await),
            Self::SyncData => Reply::done(file.sync_data().await),
            Self::Replace(span) => Reply::done(fs::write(path, &*span.buffer()).await),
            _ => unreachable!("{self:?} needs the file to itself"),
        }
    }

    fn on_twin(self, mut file: &std::fs::File, path: &Path) -> Reply {
        match self {
            Self::Read(span) => {
                let mut buffer = span.buffer();
                Reply::read(file.read(&mut buffer), &buffer)
            }
            Self::ReadAt(span, offset) => {
                let mut buffer = span.buffer();
                Reply::read(file.read_at(&mut buffer, offset), &buffer)
            }
            Self::Write(span) => Reply::count(file.write(&span.buffer())),
            Self::WriteAll(span) => Reply::done(file.write_all(&span.buffer())),
            Self::WriteAllAt(span, offset) => {
                Reply::done(file.write_all_at(&span.buffer(), offset))
            }
            Self::Seek(to) => Reply::count(file.seek(to).map(|at| at as usize)),
            Self::SetLen(len) => Reply::done(file.set_len(len)),
            Self::Metadata => Reply::of(rustix::fs::fstat(file), Reply::stat),
            Self::SyncData => Reply::done(file.sync_data()),
            Self::Replace(span) => Reply::done(std::fs::write(path, &*span.buffer())),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Call(Call),
    /// The first call is polled once and dropped, and the second follows at once.
    Drop(Call, Delay, Call),
    /// The first call is polled once and kept while the second runs. Neither changes the file.
    Keep(Call, Delay, Call),
    /// `into_std` and `from_std`, with a lock taken between. A dropped call may come first.
    Convert(Option<(Call, Delay)>, Lock),
    /// Closes or drops the file straight after a call, and opens it again.
    Reopen {
        last: Call,
        close: bool,
    },
}

pub struct Files;

impl Family for Files {
    type Kind = Kind;
    type Step = Step;

    const NAME: &str = "async_files";
    const KINDS: &[Kind] = Kind::ALL;
    const PROGRAMS: u64 = 4;

    fn variants(_: Kind) -> Vec<Variant> {
        Variant::of(&[Holding::Ordinary])
    }

    fn required(kind: Kind) -> Vec<&'static str> {
        let calls = Call::all(kind, &mut Rng::with_seed(0)).map(Call::name);
        [&calls[..], &["a dropped call", "a kept call", "into_std", "close", "drop"]].concat()
    }

    fn generate(kind: Kind, rng: &mut Rng) -> Vec<Step> {
        let step = |_| {
            let [first, second] = [(); 2].map(|()| Call::all(kind, rng));
            let (any, delay) = (pick(rng, &second), Delay::any(rng));
            let [read, read_at, write, write_all, write_all_at, _, set_len, metadata, ..] = first;
            let dropped =
                pick(rng, &[read, read, read_at, write, write_all, write_all_at, set_len]);
            match rng.u8(..12) {
                0..=3 => Step::Call(any),
                4..=7 => Step::Drop(dropped, delay, any),
                8 => Step::Drop(write_all, delay, set_len),
                9 => Step::Keep(
                    pick(rng, &[read_at, metadata]),
                    delay,
                    pick(rng, &[read_at, metadata]),
                ),
                10 => Step::Convert(rng.bool().then_some((dropped, delay)), Lock::Posix),
                _ => Step::Reopen { last: any, close: rng.bool() },
            }
        };
        (0..24).map(step).collect()
    }

    fn play(kind: Kind, run: &Run, program: &[Step]) {
        let files = &Twins::new(kind);
        let ctx = run.setup.context();
        let flags = kind.flags() | if run.variant.nonblocking { libc::O_NONBLOCK } else { 0 };
        let player = Player::open(run, &ctx, files, flags);
        drop(run.fold(program, player, |player, &step| player.play(step)));
        drop(ctx);
        files.assert_same("after its context has gone");
    }
}

struct Player<'a> {
    run: &'a Run<'a>,
    ctx: &'a Context,
    files: &'a Twins,
    flags: i32,
    ours: fs::File,
    twin: std::fs::File,
}

impl<'a> Player<'a> {
    fn open(run: &'a Run, ctx: &'a Context, files: &'a Twins, flags: i32) -> Self {
        let mut options = fs::File::options();
        options.read(true).write(flags & libc::O_RDWR != 0).custom_flags(flags & !libc::O_ACCMODE);
        let ours = complete(ctx, "open", options.open(&files.ours.path)).unwrap();
        Self { run, ctx, files, flags, ours, twin: open(&files.twin.path, flags).unwrap().into() }
    }

    fn play(mut self, step: Step) -> Self {
        self.files.prepare_step();
        let mut done = Vec::new();
        let mut dropped = None;
        match step {
            Step::Call(call) => dropped = self.attempt(call, Wait::Finish, &mut done),
            Step::Drop(first, delay, second) => {
                dropped = self.attempt(first, Wait::Drop(delay), &mut done);
                self.attempt(second, Wait::Finish, &mut done);
                // The second may not depend on the first, and then need not have waited for it.
                self.attempt(Call::Metadata, Wait::Finish, &mut done);
            }
            Step::Keep(first, delay, second) => done = self.keep(first, delay, second),
            Step::Convert(first, lock) => return self.convert(first, lock),
            Step::Reopen { last, close } => {
                return self.convert(None, Lock::Flock).reopen(last, close);
            }
        }
        let position = complete(self.ctx, "seek", self.ours.seek(SeekFrom::Current(0))).unwrap();
        compare(self.files, &self.twin, dropped, done, position);
        self
    }

    /// Adds the call to `done`, or returns it if it was dropped.
    fn attempt(&mut self, call: Call, wait: Wait, done: &mut Vec<(Call, Reply)>) -> Option<Call> {
        let reply = wait.on(self.ctx, call, call.on_ours(&mut self.ours, &self.files.ours.path));
        self.run.cover(if reply.is_some() { call.name() } else { "a dropped call" });
        let Some(reply) = reply else { return Some(call) };
        done.push((call, reply));
        None
    }

    fn keep(&self, first: Call, delay: Delay, second: Call) -> Vec<(Call, Reply)> {
        let (ctx, path) = (self.ctx, &self.files.ours.path);
        let mut kept = pin!(first.on_shared(&self.ours, path));
        let early = poll(ctx, &mut kept);
        delay.pass(ctx);
        let reply = complete(ctx, second, second.on_shared(&self.ours, path));
        self.run.cover("a kept call");
        vec![(second, reply), (first, early.unwrap_or_else(|| complete(ctx, first, kept)))]
    }

    fn convert(mut self, first: Option<(Call, Delay)>, lock: Lock) -> Self {
        let mut done = Vec::new();
        let dropped =
            first.and_then(|(call, delay)| self.attempt(call, Wait::Drop(delay), &mut done));
        let file = complete(self.ctx, "into_std", self.ours.into_std()).unwrap();
        compare(self.files, &self.twin, dropped, done, position(&file));
        lock.take(&file);
        lock.take(&self.twin);
        self.run.cover("into_std");
        Self {
            ours: complete(self.ctx, "from_std", async { fs::File::from_std(file) }).unwrap(),
            ..self
        }
    }

    /// A lock that outlives the close shows that the file was not released.
    fn reopen(self, last: Call, close: bool) -> Self {
        let Self { run, ctx, files, flags, mut ours, twin } = self;
        let reply = last.on_twin(&twin, &files.twin.path);
        drop(twin);
        let got = complete(ctx, "close", async {
            let reply = last.on_ours(&mut ours, &files.ours.path).await;
            if close {
                ours.close().await.unwrap()
            } else {
                drop(ours)
            }
            (reply, files.ours.state())
        });
        assert_agree("the file once it is closed", &got, &(reply, files.twin.state()));
        run.cover(if close { "close" } else { "drop" });
        Self::open(run, ctx, files, flags)
    }
}

#[track_caller]
fn compare(
    files: &Twins,
    twin: &std::fs::File,
    dropped: Option<Call>,
    done: Vec<(Call, Reply)>,
    position: u64,
) {
    let (calls, replies): (Vec<_>, _) = done.into_iter().unzip();
    let got = Outcome { replies, position, state: files.ours.state() };
    files.assert_explained(&got, twin, dropped.map(Call::size).as_slice(), |prefix| {
        if let Some(call) = dropped.filter(|_| prefix > 0) {
            call.prefix(prefix).on_twin(twin, &files.twin.path);
        }
        calls.iter().map(|call| call.on_twin(twin, &files.twin.path)).collect()
    });
}
