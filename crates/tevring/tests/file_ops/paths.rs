//! P12: operations on names give what the system calls give.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use libc::{
    EBADF, EINVAL, O_APPEND, O_CLOEXEC, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_NONBLOCK,
    O_PATH, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY,
};
use rustix::fs::{
    AtFlags, Mode, OFlags, RenameFlags, ResolveFlags, fcntl_getfl, mkdirat, openat, openat2,
    renameat_with, unlinkat,
};
use rustix::io::{FdFlags, fcntl_getfd};
use tevring::op::{Install, Metadata, Mkdir, Open, Rename, Statx, Unlink};
use tevring::{Context, Descriptor};
use tevring_testkit::Setup;

use crate::drive::{code, errno, finish, start};
use crate::files::{Held, Scratch, open};
use crate::support::passes::assert_quiet;

tests! {
    on_every_setup: [
        open_matches_the_system_call,
        openat2_matches_the_system_call,
        statx_matches_the_system_call,
        mkdir_and_unlink_match_the_system_call,
        rename_matches_the_system_call,
        opening_a_fifo_waits_for_its_other_end,
        a_direct_descriptor_cannot_stand_for_a_name,
        a_name_with_a_nul_is_refused,
    ],
}

const NAMES: [&str; 11] = [
    "file",
    "link",
    "dangling",
    "loop",
    "empty",
    "full",
    "full/inner",
    "file/under",
    "new",
    "new/under",
    "full/../file",
];

/// Two equal trees: one for operations and one for system calls.
struct Twins {
    ours: Scratch,
    twin: Scratch,
    our_root: Option<Descriptor>,
    twin_root: File,
}

impl Twins {
    /// Operations name files from a descriptor of the root if it is `held`, else by full paths.
    fn new(ctx: &Context, held: Option<Held>) -> Self {
        let [ours, twin] = [(); 2].map(|()| {
            let dir = Scratch::new();
            fs::create_dir(dir.path("empty")).unwrap();
            fs::create_dir(dir.path("full")).unwrap();
            dir.file("file", "text");
            dir.file("full/inner", "more text");
            for (target, name) in [("file", "link"), ("nowhere", "dangling"), ("loop", "loop")] {
                symlink(target, dir.path(name)).unwrap();
            }
            dir
        });
        let our_root = held.map(|held| held.open(ctx, &ours.path(""), O_RDONLY));
        let twin_root = File::open(twin.path("")).unwrap();
        Self { ours, twin, our_root, twin_root }
    }

    fn name(&self, name: &str) -> PathBuf {
        if self.our_root.is_some() { name.into() } else { self.ours.path(name) }
    }

    #[track_caller]
    fn assert_equal(&self) {
        let describe = |path| fs::symlink_metadata(path).ok().map(|m| (m.mode(), m.len()));
        for name in NAMES.into_iter().chain(["nowhere"]) {
            assert_eq!(describe(self.ours.path(name)), describe(self.twin.path(name)), "{name}");
        }
    }
}

const ROOTS: [Option<Held>; 3] = [None, Some(Held::Plain), Some(Held::Registered)];

macro_rules! rooted {
    ($twins:expr, $operation:expr) => {
        match &$twins.our_root {
            Some(root) => $operation.relative_to(root),
            None => $operation,
        }
    };
}

fn describe(fd: OwnedFd) -> (OFlags, u32, u64) {
    let (flags, metadata) = (fcntl_getfl(&fd).unwrap(), File::from(fd).metadata().unwrap());
    (flags, metadata.mode(), metadata.len())
}

fn ordinary(ctx: &Context, file: Descriptor) -> OwnedFd {
    let fd = file.into_fd().unwrap_or_else(|direct| finish(ctx, Install::new(&direct)).unwrap());
    assert_eq!(fcntl_getfd(&fd), Ok(FdFlags::CLOEXEC));
    fd
}

fn open_matches_the_system_call(setup: &Setup) {
    let ctx = setup.context();
    for (root, direct) in ROOTS.into_iter().zip([false, true, false]) {
        let twins = Twins::new(&ctx, root);
        for flags in [
            O_RDONLY | O_CLOEXEC,
            O_RDWR | O_APPEND | O_NONBLOCK,
            O_DIRECTORY,
            O_NOFOLLOW,
            O_WRONLY | O_CREAT | O_EXCL,
            O_WRONLY | O_CREAT | O_TRUNC,
        ] {
            for name in NAMES {
                let operation = rooted!(twins, Open::new(twins.name(name), flags).mode(0o651));
                let got = finish(&ctx, if direct { operation.direct() } else { operation });
                let got = code(got).inspect(|file| assert_eq!(file.is_direct(), direct));
                let plain = OFlags::from_bits_retain(flags.cast_unsigned());
                let plain = openat(&twins.twin_root, name, plain, Mode::from_raw_mode(0o651));
                let got = got.map(|file| describe(ordinary(&ctx, file)));
                assert_eq!(got, code(plain).map(describe), "{name}, {flags:#o}, {root:?}");
            }
            twins.assert_equal();
        }
    }
    for name in [String::new(), "n".repeat(300), "n/".repeat(3000)] {
        let plain = errno(open(Path::new(&name), O_RDONLY));
        assert_eq!(errno(finish(&ctx, Open::new(&name, O_RDONLY))), plain);
    }
}

fn openat2_matches_the_system_call(setup: &Setup) {
    let ctx = setup.context();
    let twins = Twins::new(&ctx, Some(Held::Plain));
    let rules =
        [0, libc::RESOLVE_BENEATH, libc::RESOLVE_NO_SYMLINKS, libc::RESOLVE_IN_ROOT, 1 << 40];
    for (rule, flags) in rules.into_iter().flat_map(|rule| [(rule, O_RDONLY), (rule, O_PATH)]) {
        for name in NAMES.into_iter().chain(["/file", "../missing"]) {
            let got = finish(&ctx, rooted!(twins, Open::new(name, flags).resolve(rule)));
            let flags = OFlags::from_bits_retain(flags.cast_unsigned());
            let rule = ResolveFlags::from_bits_retain(rule);
            let plain = openat2(&twins.twin_root, name, flags, Mode::empty(), rule);
            let got = code(got).map(|file| describe(ordinary(&ctx, file)));
            assert_eq!(got, code(plain).map(describe), "{name}, {flags:?}, {rule:?}");
        }
    }
}

#[track_caller]
fn assert_same(got: std::io::Result<Metadata>, plain: std::io::Result<fs::Metadata>) {
    macro_rules! fields {
        ($m:ident) => {
            (
                ($m.len(), $m.mode(), $m.uid(), $m.gid(), $m.ino(), $m.nlink(), $m.blocks()),
                ($m.is_file(), $m.is_dir(), $m.is_symlink()),
            )
        };
    }
    if let (Ok(got), Ok(plain)) = (&got, &plain) {
        assert_eq!(got.modified().ok(), plain.modified().ok());
        assert_eq!(got.accessed().ok(), plain.accessed().ok());
        assert_eq!(got.created().ok(), plain.created().ok());
    }
    assert_eq!(code(got).map(|m| fields!(m)), code(plain).map(|m| fields!(m)));
}

fn statx_matches_the_system_call(setup: &Setup) {
    let ctx = setup.context();
    for root in ROOTS {
        let twins = Twins::new(&ctx, root);
        let before_1970 = std::time::UNIX_EPOCH - std::time::Duration::from_millis(1500);
        File::open(twins.ours.path("file")).unwrap().set_modified(before_1970).unwrap();
        for name in NAMES {
            let (statx, path) =
                (|| rooted!(twins, Statx::path(twins.name(name))), twins.ours.path(name));
            assert_same(finish(&ctx, statx()), fs::metadata(&path));
            assert_same(finish(&ctx, statx().no_follow()), fs::symlink_metadata(&path));
        }
        if let Some(root) = &twins.our_root {
            assert_same(finish(&ctx, Statx::of(root)), fs::metadata(twins.ours.path("")));
        }
    }
    assert_same(finish(&ctx, Statx::path("")), fs::metadata(""));
}

fn mkdir_and_unlink_match_the_system_call(setup: &Setup) {
    let ctx = setup.context();
    for root in ROOTS {
        let twins = Twins::new(&ctx, root);
        for name in NAMES {
            let got = finish(&ctx, rooted!(twins, Mkdir::new(twins.name(name), 0o751)));
            let plain = mkdirat(&twins.twin_root, name, Mode::from_raw_mode(0o751));
            assert_eq!(code(got), code(plain), "{name}");
        }
        for flags in [AtFlags::REMOVEDIR, AtFlags::empty()] {
            twins.assert_equal();
            for name in NAMES {
                let unlink = rooted!(twins, Unlink::new(twins.name(name)));
                let got = finish(&ctx, if flags.is_empty() { unlink } else { unlink.directory() });
                assert_eq!(code(got), code(unlinkat(&twins.twin_root, name, flags)), "{name}");
            }
        }
        twins.assert_equal();
    }
}

fn rename_matches_the_system_call(setup: &Setup) {
    let ctx = setup.context();
    let (keep, swap) = (libc::RENAME_NOREPLACE, libc::RENAME_EXCHANGE);
    for root in ROOTS {
        let twins = Twins::new(&ctx, root);
        for (from, to, flags) in [
            ("new", "file", 0),
            ("file", "empty", 0),
            ("empty", "full", 0),
            ("full", "full/under", 0),
            ("file", "link", keep),
            ("file", "new", swap),
            ("file", "link", keep | swap),
            ("file", "new", keep),
            ("new", "full", swap),
            ("link", "loop", 0),
        ] {
            let rename = Rename::new(twins.name(from), twins.name(to)).flags(flags);
            let (dir, flags) = (&twins.twin_root, RenameFlags::from_bits_retain(flags));
            let plain = renameat_with(dir, from, dir, to, flags);
            assert_eq!(code(finish(&ctx, rooted!(twins, rename))), code(plain), "{from} to {to}");
            twins.assert_equal();
        }
    }
}

/// Left to itself, the ring first tries an open with `O_NONBLOCK`, which a FIFO takes at its word.
fn opening_a_fifo_waits_for_its_other_end(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let path = dir.fifo("fifo");
    for (ours, theirs) in [(O_RDONLY, O_WRONLY), (O_WRONLY, O_RDONLY)] {
        let opening = start(&ctx, Open::new(&path, ours));
        assert_quiet(&ctx);
        let _other_end = open(&path, theirs).unwrap();
        opening.wait(&ctx).unwrap();
    }
}

fn a_direct_descriptor_cannot_stand_for_a_name(setup: &Setup) {
    let ctx = setup.context();
    let twins = Twins::new(&ctx, Some(Held::Direct));
    let errors = [
        errno(finish(&ctx, Statx::of(twins.our_root.as_ref().unwrap()))),
        errno(finish(&ctx, rooted!(twins, Statx::path("file")))),
        errno(finish(&ctx, rooted!(twins, Open::new("file", O_RDONLY)))),
        errno(finish(&ctx, rooted!(twins, Mkdir::new("new", 0o700)))),
        errno(finish(&ctx, rooted!(twins, Rename::new("file", "new")))),
        errno(finish(&ctx, rooted!(twins, Unlink::new("file")))),
    ];
    assert_eq!(errors, [Some(EBADF); 6]);
    twins.assert_equal();
}

fn a_name_with_a_nul_is_refused(setup: &Setup) {
    let ctx = setup.context();
    let twins = Twins::new(&ctx, None);
    let (cut, whole) = (twins.name("file\0more"), twins.name("file"));
    let errors = [
        errno(finish(&ctx, Open::new(&cut, O_WRONLY | O_TRUNC))),
        errno(finish(&ctx, Statx::path(&cut))),
        errno(finish(&ctx, Mkdir::new(&cut, 0o700))),
        errno(finish(&ctx, Rename::new(&whole, &cut))),
        errno(finish(&ctx, Unlink::new(&cut))),
    ];
    assert_eq!(errors, [Some(EINVAL); 5]);
    twins.assert_equal();
}
