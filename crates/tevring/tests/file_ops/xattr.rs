//! P12: operations on extended attributes give what the system calls give.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use libc::{E2BIG, EBADF, EINVAL, ENOSPC, O_RDONLY};
use rustix::fs::{XattrFlags, getxattr, listxattr, removexattr, setxattr};
use tevring::op::{GetXattr, ListXattr, RemoveXattr, SetXattr};
use tevring::{Context, Descriptor};
use tevring_testkit::Setup;

use crate::drive::{code, errno, finish};
use crate::files::{Held, Scratch, numbered};

tests! {
    on_every_setup: [
        attributes_match_the_system_calls,
        a_missing_file_matches_the_system_calls,
        values_of_every_size_come_back,
        a_long_list_comes_back,
        a_value_that_changes_size_is_read_whole,
        a_buffer_is_reused,
        a_name_with_a_nul_is_refused,
    ],
}

const LARGEST: usize = 64 << 10;
const NAME: &str = "user.name";

/// A file on a filesystem that takes values of `size`. Of the common ones, only XFS, and tmpfs
/// since Linux 6.6, take the largest.
pub fn file_that_takes(size: usize) -> (Scratch, PathBuf) {
    let takes = |dir: &Scratch| {
        setxattr(dir.file("probe", ""), NAME, &vec![0; size], XattrFlags::empty()).is_ok()
    };
    let dir = Some(Scratch::new()).filter(takes).unwrap_or_else(Scratch::on_disk);
    if !takes(&dir) {
        dir.skip(format_args!("neither tmpfs nor the disk takes a user attribute of {size} bytes"));
    }
    let path = dir.file("file", "");
    (dir, path)
}

/// A file by its path, or by a descriptor.
struct Target<'a>(&'a Path, Option<Descriptor>);

impl<'a> Target<'a> {
    fn all(ctx: &Context, path: &'a Path) -> [Self; 4] {
        let held = [None, Some(Held::Plain), Some(Held::Registered), Some(Held::Direct)];
        held.map(|held| Self(path, held.map(|held| held.open(ctx, path, O_RDONLY))))
    }
}

macro_rules! aimed {
    ($operation:ident, $target:expr $(, $argument:expr)*) => {
        match &$target.1 {
            Some(file) => $operation::of(file $(, $argument)*),
            None => $operation::path($target.0 $(, $argument)*),
        }
    };
}

fn plain_get(path: &Path, name: &str) -> Result<Vec<u8>, i32> {
    let mut value = vec![0; LARGEST];
    code(getxattr(path, name, &mut value[..])).map(|length| value[..length].to_vec())
}

fn plain_list(path: &Path) -> Result<Vec<OsString>, i32> {
    let mut list = vec![0_u8; LARGEST];
    let length = code(listxattr(path, &mut list[..]))?;
    Ok(str::from_utf8(&list[..length]).unwrap().split_terminator('\0').map(Into::into).collect())
}

fn compare(ctx: &Context, ours: &Target, twin: &Path, names: &[&str]) {
    let direct = ours.1.as_ref().is_some_and(Descriptor::is_direct);
    let (create, replace) = (XattrFlags::CREATE, XattrFlags::REPLACE);
    for &name in names {
        for (value, flags) in [
            ("a", replace),
            ("b", create),
            ("c", create),
            ("", replace),
            ("de", XattrFlags::empty()),
        ] {
            let set = aimed!(SetXattr, ours, name, value);
            let set = if flags == create { set.create() } else { set };
            let (got, back) = finish(ctx, if flags == replace { set.replace() } else { set });
            let plain = setxattr(twin, name, value.as_bytes(), flags);
            assert_eq!((errno(got), back), (errno(plain), value), "{name:?}, {flags:?}");
            assert_eq!(code(finish(ctx, aimed!(GetXattr, ours, name))), plain_get(twin, name));
        }
        for _present_then_absent in 0..2 {
            let listed = code(finish(ctx, aimed!(ListXattr, ours)));
            let removed = code(finish(ctx, aimed!(RemoveXattr, ours, name)));
            if direct {
                assert_eq!((listed, removed), (Err(EBADF), Err(EBADF)));
            } else {
                assert_eq!((listed, removed), (plain_list(twin), code(removexattr(twin, name))));
            }
        }
    }
}

fn attributes_match_the_system_calls(setup: &Setup) {
    let (ctx, (dir, path)) = (setup.context(), file_that_takes(2));
    let names = [NAME, "", "user.", "unknown.name", &format!("user.{}", "n".repeat(300))];
    for ours in Target::all(&ctx, &path) {
        compare(&ctx, &ours, &dir.file("twin", ""), &names);
    }
}

fn a_missing_file_matches_the_system_calls(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    // No name of a bad length: on older kernels the ring and the system call differ in which
    // of two faults they report.
    let names = [NAME, "user.", "unknown.name"];
    compare(&ctx, &Target(&dir.path("missing"), None), &dir.path("missing"), &names);
}

fn values_of_every_size_come_back(setup: &Setup) {
    let (ctx, (_dir, path)) = (setup.context(), file_that_takes(LARGEST));
    for file in Target::all(&ctx, &path) {
        for size in [0, 1, 255, 256, 257, 4096, 4097, LARGEST - 1, LARGEST] {
            let (count, value) = finish(&ctx, aimed!(SetXattr, file, NAME, numbered(size)));
            assert_eq!(code(count), Ok(size));
            assert!(plain_get(&path, NAME).unwrap() == value, "set {size}");
            assert!(finish(&ctx, aimed!(GetXattr, file, NAME)).unwrap() == value, "got {size}");
        }
        let too_large = aimed!(SetXattr, file, NAME, numbered(LARGEST + 1));
        assert_eq!(code(finish(&ctx, too_large).0), Err(E2BIG));
    }
}

fn a_long_list_comes_back(setup: &Setup) {
    let (ctx, (dir, path)) = (setup.context(), file_that_takes(LARGEST));
    let add = |n| setxattr(&path, format!("user.{n:0200}"), b"", XattrFlags::empty());
    match code((0..200).try_for_each(add)) {
        Err(ENOSPC) => dir.skip("neither tmpfs nor the disk takes 200 long attribute names"),
        added => added.unwrap(),
    }
    assert_eq!(code(finish(&ctx, ListXattr::path(&path))), plain_list(&path));
}

fn a_value_that_changes_size_is_read_whole(setup: &Setup) {
    let (ctx, (_dir, path)) = (setup.context(), file_that_takes(LARGEST));
    let values = [0, 300, 5000, LARGEST].map(numbered);
    let set = |value: &[u8]| setxattr(&path, NAME, value, XattrFlags::empty()).unwrap();
    let (files, done) = (Target::all(&ctx, &path), AtomicBool::new(false));
    set(b"");
    let got: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            for value in values.iter().cycle().take_while(|_| !done.load(Ordering::Relaxed)) {
                set(value);
                thread::yield_now();
            }
        });
        let get = |file: &Target| code(finish(&ctx, aimed!(GetXattr, file, NAME)));
        let got = files.iter().cycle().take(60).map(get).collect();
        done.store(true, Ordering::Relaxed);
        got
    });
    assert!(got.into_iter().all(|value| values.contains(&value.unwrap())));
}

fn a_buffer_is_reused(setup: &Setup) {
    let (ctx, (_dir, path)) = (setup.context(), file_that_takes(500));
    setxattr(&path, NAME, &numbered(500), XattrFlags::empty()).unwrap();
    for size in [0, 3, 500, LARGEST * 2] {
        let buffer = vec![9; size];
        let address = buffer.as_ptr();
        let value = finish(&ctx, GetXattr::path(&path, NAME).reusing(buffer)).unwrap();
        assert_eq!(value, numbered(500));
        assert!(size < 500 || value.as_ptr() == address);
    }
}

fn a_name_with_a_nul_is_refused(setup: &Setup) {
    let (ctx, (_dir, path)) = (setup.context(), file_that_takes(1));
    let errors = [
        errno(finish(&ctx, SetXattr::path(&path, "user.a\0b", "x")).0),
        errno(finish(&ctx, GetXattr::path(&path, "user.a\0b"))),
        errno(finish(&ctx, RemoveXattr::path(&path, "user.a\0b"))),
    ];
    assert_eq!(errors, [Some(EINVAL); 3]);
}
