//! Operations on files, attributes and pipes.

use std::fs::{self, File};
use std::io;

use tevring::op::{self, Operation};
use tevring_testkit::{Setup, skip};

use super::common::{Scratch, close, context, pattern, read_all, rest_of, write_all};
use crate::user::{achieve, complete, own, retry};

const CREATE: i32 = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL;

/// Each step fails if it is done twice, or if the one before it was not done.
pub fn paths(setup: &Setup) {
    let (ctx, scratch) = (context(setup), Scratch::new());
    let [folder, old, new] = ["folder", "folder/old", "new"].map(|name| scratch.path(name));
    let bytes = pattern(4, 2000);
    achieve(&ctx, || op::Mkdir::new(&folder, 0o700));
    let file = achieve(&ctx, || {
        op::Open::new(&old, CREATE).mode(0o600).resolve(libc::RESOLVE_NO_MAGICLINKS)
    });
    achieve(&ctx, || op::Fallocate::new(&file, 0, 100));
    write_all(&ctx, &bytes, |bytes, _| op::Write::new(&file, bytes));
    let metadata = retry(|| {
        let (synced, metadata) = complete(&ctx, op::Fsync::new(&file).then(op::Statx::of(&file)));
        synced.and(metadata)
    });
    assert_eq!(metadata.len(), 2000);
    assert_eq!(read_all(&ctx, |buffer, offset| op::Read::new(&file, buffer).at(offset)), bytes);
    close(&ctx, &file);
    achieve(&ctx, || op::Rename::new(&old, &new));
    achieve(&ctx, || op::Unlink::new(&folder).directory());
    assert_eq!(own(|| fs::read(&new).unwrap()), bytes);
}

pub fn xattrs(setup: &Setup) {
    let (ctx, scratch) = (context(setup), Scratch::new());
    if !own(|| Scratch::takes_xattrs(scratch.folder())) {
        own(|| skip("the temporary folder takes no extended attributes"));
    }
    let (path, large) = (scratch.path("file"), pattern(5, 1500));
    let file = ctx.descriptor(own(|| File::create(&path).unwrap()));
    retry(|| complete(&ctx, op::SetXattr::path(&path, "user.a", "small").create()).0);
    retry(|| complete(&ctx, op::SetXattr::of(&file, "user.b", large.clone()).create()).0);
    assert_eq!(achieve(&ctx, || op::GetXattr::of(&file, "user.a")), b"small");
    assert_eq!(achieve(&ctx, || op::GetXattr::path(&path, "user.b")), large);
    let ours = |mut names: Vec<std::ffi::OsString>| {
        names.retain(|name| name == "user.a" || name == "user.b");
        names
    };
    achieve(&ctx, || op::RemoveXattr::of(&file, "user.a"));
    assert_eq!(ours(achieve(&ctx, || op::ListXattr::path(&path))), ["user.b"]);
    achieve(&ctx, || op::RemoveXattr::path(&path, "user.b"));
    assert!(ours(achieve(&ctx, || op::ListXattr::of(&file))).is_empty());
}

pub fn pipes(setup: &Setup) {
    let ctx = context(setup);
    let [(first_out, first_in), (second_out, second_in)] =
        own(|| [(); 2].map(|()| io::pipe().unwrap()));
    let (first_out, first_in) = (ctx.descriptor(first_out), ctx.descriptor(first_in));
    let second_in = ctx.descriptor(second_in);
    let bytes = pattern(6, 3000);
    write_all(&ctx, &bytes[..1000], |bytes, _| op::Write::new(&first_in, bytes));
    let mut rest = &bytes[1000..];
    while !rest.is_empty() {
        let halves = || rest.chunks(rest.len().div_ceil(2)).map(<[u8]>::to_vec).collect();
        rest = &rest[retry(|| complete(&ctx, op::WriteVectored::new(&first_in, halves())).0)..];
    }
    close(&ctx, &first_in);
    let mut spliced = 0;
    while spliced < 500 {
        spliced += achieve(&ctx, || op::Splice::new(&first_out, &second_in, 500 - spliced as u32));
    }
    close(&ctx, &second_in);
    let mut got = rest_of(second_out);
    got.extend(retry(|| {
        let buffers = vec![Vec::with_capacity(100), Vec::with_capacity(100)];
        let (count, buffers) = complete(&ctx, op::ReadVectored::new(&first_out, buffers));
        count.map(|_| buffers.concat())
    }));
    got.extend(read_all(&ctx, |buffer, _| op::Read::new(&first_out, buffer)));
    assert_eq!(got, bytes);
}

pub fn direct_and_registered_files(setup: &Setup) {
    let (ctx, scratch) = (context(setup), Scratch::new());
    let (path, bytes) = (scratch.path("file"), pattern(7, 1000));
    let direct = achieve(&ctx, || op::Open::new(&path, CREATE).mode(0o600).direct());
    write_all(&ctx, &bytes, |bytes, offset| op::Write::new(&direct, bytes).at(offset));
    let file = ctx.descriptor(achieve(&ctx, || op::Install::new(&direct)));
    close(&ctx, &direct);

    retry(|| ctx.register(&file));
    let (mut buffers, mut got) = (retry(|| ctx.register_buffers(1, 4096)), Vec::new());
    while got.len() < bytes.len() {
        retry(|| {
            let read = op::Read::new(&file, buffers.remove(0)).at(got.len() as u64);
            let (count, buffer) = complete(&ctx, read);
            buffers.push(buffer);
            count.inspect(|&count| assert_ne!(count, 0, "the file ended early"))
        });
        got.extend_from_slice(&buffers[0]);
    }
    assert_eq!(got, bytes);
    retry(|| ctx.unregister(&file));
}
