//! Operations on names, in a directory and its twin.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags, ResolveFlags, XattrFlags};
use rustix::io::Errno;
use tevring::{Context, Descriptor, op};

use crate::calls::flight::{Delay, Fate, Flight};
use crate::calls::pick;
use crate::calls::reply::{Reply, assert_agree};
use crate::calls::submit::{counted, examined, start};
use crate::fixtures::data::noise;
use crate::fixtures::fds::{Storage, open};
use crate::fixtures::holding::{Holding, Variant, duplicate};
use crate::search::{Family, Run};

const NAMES: [&str; 9] = ["a", "a", "b", "d", "d/a", "d/e", "link", "a/b", "d/../b"];
const XATTR: &str = "user.a";

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Open(i32),
    OpenResolving(i32, u64),
    Rename(&'static str, u32),
    Unlink { directory: bool },
    Mkdir(u32),
    Statx { follow: bool },
    GetXattr,
    SetXattr(usize),
    ListXattr,
    RemoveXattr,
}

impl Call {
    fn all(rng: &mut Rng) -> [Self; 10] {
        let create = libc::O_RDWR | libc::O_CREAT;
        let flags = [
            0,
            create,
            create | libc::O_EXCL,
            create | libc::O_TRUNC,
            libc::O_DIRECTORY,
            libc::O_NOFOLLOW,
        ];
        let resolve = [libc::RESOLVE_BENEATH, libc::RESOLVE_NO_SYMLINKS];
        let renames = [0, libc::RENAME_NOREPLACE, libc::RENAME_EXCHANGE];
        [
            Self::Open(pick(rng, &flags)),
            Self::OpenResolving(pick(rng, &flags), pick(rng, &resolve)),
            Self::Rename(pick(rng, &NAMES), pick(rng, &renames)),
            Self::Unlink { directory: rng.bool() },
            Self::Mkdir(pick(rng, &[0o700, 0o777])),
            Self::Statx { follow: rng.bool() },
            Self::GetXattr,
            Self::SetXattr(pick(rng, &[0, 5, 300, 1000])),
            Self::ListXattr,
            Self::RemoveXattr,
        ]
    }

    fn name(self) -> &'static str {
        match self {
            Self::Open(_) => "Open",
            Self::OpenResolving(..) => "Open::resolve",
            Self::Rename(..) => "Rename",
            Self::Unlink { .. } => "Unlink",
            Self::Mkdir(_) => "Mkdir",
            Self::Statx { .. } => "Statx",
            Self::GetXattr => "GetXattr::path",
            Self::SetXattr(_) => "SetXattr::path",
            Self::ListXattr => "ListXattr",
            Self::RemoveXattr => "RemoveXattr",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Step(Call, &'static str, Fate, Delay);

pub struct Paths;

impl Family for Paths {
    type Kind = Storage;
    type Step = Step;

    const NAME: &str = "paths";
    const KINDS: &[Storage] = &[Storage::Disk, Storage::Tmpfs];
    const PROGRAMS: u64 = 2;

    fn required(_: Storage) -> Vec<&'static str> {
        Call::all(&mut Rng::with_seed(0)).map(Call::name).into()
    }

    fn generate(_: Storage, rng: &mut Rng) -> Vec<Step> {
        let mut calls = [Call::all(rng), Call::all(rng)].concat();
        rng.shuffle(&mut calls);
        let step = |call| Step(call, pick(rng, &NAMES), Fate::any(rng).reported(), Delay::any(rng));
        calls.into_iter().map(step).collect()
    }

    fn play(storage: Storage, run: &Run, program: &[Step]) {
        let directory = storage.directory();
        let [ours, twin] = ["ours", "twin"].map(|name| populate(directory.path().join(name)));
        let ctx = &run.setup.context();
        // A direct descriptor cannot start a relative path, so that variant opens direct files instead.
        let direct = run.variant.holding == Holding::Direct;
        let holding = if direct { Holding::Ordinary } else { run.variant.holding };
        let folder = Variant { holding, ..run.variant }.adopt(ctx, open(&ours, 0).unwrap());
        let twin_folder = open(&twin, 0).unwrap();
        let flags = if run.variant.nonblocking { libc::O_NONBLOCK } else { 0 };
        run.each(program, |&Step(call, name, fate, delay)| {
            let mut flight = submit(ctx, call, &folder, name, &ours.join(name), flags, direct);
            delay.pass(ctx);
            flight.meet(fate);
            let got = flight.wait(ctx, call);
            if !flight.obeyed(&got) {
                assert_agree(
                    call,
                    &got,
                    &perform(call, &twin_folder, name, &twin.join(name), flags),
                );
                run.cover(call.name());
            }
        });
        drop(folder);
        assert_agree("the directory", &tree(&ours), &tree(&twin));
    }
}

fn populate(root: PathBuf) -> PathBuf {
    std::fs::create_dir_all(root.join("d")).unwrap();
    std::fs::write(root.join("a"), "contents").unwrap();
    symlink("a", root.join("link")).unwrap();
    root
}

/// Each name beneath `root`, with its metadata and its attribute.
fn tree(root: &Path) -> BTreeMap<PathBuf, [Reply; 2]> {
    let mut found = BTreeMap::new();
    for entry in root.read_dir().unwrap().map(Result::unwrap) {
        let (name, path, mut value) = (PathBuf::from(entry.file_name()), entry.path(), [0; 1024]);
        if entry.file_type().unwrap().is_dir() {
            found.extend(tree(&path).into_iter().map(|(inner, facts)| (name.join(inner), facts)));
        }
        let attribute = Reply::read(fs::lgetxattr(&path, XATTR, &mut value), &value);
        found.insert(name, [Reply::of(fs::lstat(&path), Reply::stat), attribute]);
    }
    found
}

fn describe(opened: Result<OwnedFd, impl Into<std::io::Error>>) -> Reply {
    Reply::of(opened, |fd| Reply::stat(fs::fstat(fd).unwrap()))
}

fn submit(
    ctx: &Context,
    call: Call,
    folder: &Descriptor,
    name: &str,
    path: &Path,
    more_flags: i32,
    direct: bool,
) -> Flight {
    let open = |flags| op::Open::new(name, flags | more_flags).relative_to(folder);
    let start_open = |open: op::Open| {
        Flight::single(ctx, if direct { open.direct() } else { open }, |ctx, opened| {
            describe(opened.map(|fd| duplicate(ctx, &fd)))
        })
    };
    match call {
        Call::Open(flags) => start_open(open(flags)),
        Call::OpenResolving(flags, resolve) => start_open(open(flags).resolve(resolve)),
        Call::Rename(to, flags) => {
            start(ctx, op::Rename::new(name, to).flags(flags).relative_to(folder), Reply::done)
        }
        Call::Unlink { directory } => {
            let unlink = op::Unlink::new(name).relative_to(folder);
            start(ctx, if directory { unlink.directory() } else { unlink }, Reply::done)
        }
        Call::Mkdir(mode) => {
            start(ctx, op::Mkdir::new(name, mode).relative_to(folder), Reply::done)
        }
        Call::Statx { follow } => {
            let statx = op::Statx::path(name).relative_to(folder);
            start(ctx, if follow { statx } else { statx.no_follow() }, examined)
        }
        Call::GetXattr => {
            start(ctx, op::GetXattr::path(path, XATTR), |value| Reply::of(value, Reply::data))
        }
        Call::SetXattr(len) => {
            start(ctx, op::SetXattr::path(path, XATTR, noise(len, len)), counted)
        }
        Call::ListXattr => {
            start(ctx, op::ListXattr::path(path), |names| Reply::of(names, Reply::names))
        }
        Call::RemoveXattr => start(ctx, op::RemoveXattr::path(path, XATTR), Reply::done),
    }
}

fn perform(call: Call, folder: &OwnedFd, name: &str, path: &Path, more_flags: i32) -> Reply {
    let open_flags = |flags: i32| OFlags::from_bits_retain((flags | more_flags).cast_unsigned());
    let mode = |flags| Mode::from_raw_mode(if flags & libc::O_CREAT == 0 { 0 } else { 0o666 });
    let only_if = |wanted, flags| if wanted { flags } else { AtFlags::empty() };
    let mut buffer = [0; 1024];
    match call {
        Call::Open(flags) => describe(fs::openat(folder, name, open_flags(flags), mode(flags))),
        Call::OpenResolving(flags, resolve) => loop {
            let resolve = ResolveFlags::from_bits_retain(resolve);
            match fs::openat2(folder, name, open_flags(flags), mode(flags), resolve) {
                // A rename anywhere in the system can spoil the check on "..".
                Err(Errno::AGAIN) => {}
                opened => break describe(opened),
            }
        },
        Call::Rename(to, flags) => Reply::done(fs::renameat_with(
            folder,
            name,
            folder,
            to,
            RenameFlags::from_bits_retain(flags),
        )),
        Call::Unlink { directory } => {
            Reply::done(fs::unlinkat(folder, name, only_if(directory, AtFlags::REMOVEDIR)))
        }
        Call::Mkdir(mode) => Reply::done(fs::mkdirat(folder, name, Mode::from_raw_mode(mode))),
        Call::Statx { follow } => Reply::of(
            fs::statat(folder, name, only_if(!follow, AtFlags::SYMLINK_NOFOLLOW)),
            Reply::stat,
        ),
        Call::GetXattr => Reply::read(fs::getxattr(path, XATTR, &mut buffer), &buffer),
        Call::SetXattr(len) => Reply::count(
            fs::setxattr(path, XATTR, noise(len, len), XattrFlags::empty()).map(|()| len),
        ),
        Call::ListXattr => {
            Reply::of(fs::listxattr(path, &mut buffer), |len| Reply::name_list(&buffer[..len]))
        }
        Call::RemoveXattr => Reply::done(fs::removexattr(path, XATTR)),
    }
}
