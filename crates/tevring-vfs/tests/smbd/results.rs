//! The module gives the answers that smbd gives without it.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::time::Duration;

use rustix::fs::{Advice, XattrFlags, fadvise, setxattr};
use rustix::process::geteuid;
use tevring_smb_client::{Client, File, Request, status};
use tevring_testkit::{Setup, skip};

use crate::server::{Counts, Server, folder, pattern};
use crate::slow_disk::{Kind, SlowDisk};
use crate::support::{Outcome, tests};

tests![
    reads_are_whole_whatever_is_cached,
    writes_arrive_and_are_counted,
    a_full_disk_and_a_quota_fail_a_write_part_way,
    writes_are_made_as_their_own_user,
    append_handles_behave_as_without_it,
    a_listing_has_each_files_attributes,
];

const MIB: usize = 1 << 20;
const AT_ONCE: &str = "[eager]\ncopy = ours\n  Tevring : Write At Once = YES";

fn read(client: &mut Client, file: File, offset: usize, len: usize) -> Outcome<(u32, Vec<u8>)> {
    let reply = client.ask(Request::Read { file, offset: offset as u64, len: len as u32 })?;
    Ok((reply.status, reply.data().into()))
}

fn write(file: File, offset: usize, data: &[u8]) -> Request<'_> {
    Request::Write { file, offset: offset as u64, data, through: false }
}

fn reads_are_whole_whatever_is_cached(setup: &Setup) -> Outcome {
    let (folder, contents) = (folder()?, pattern(3 * MIB + 7, 1));
    let server = Server::start(setup, folder.path(), "", "")?;
    let mut client = server.connect("ours")?;
    let file = client.open("file")?;
    let local = fs::File::options().write(true).open(folder.path().join("file"))?;
    local.write_all_at(&contents, 0)?;

    let end = contents.len();
    let ranges = [(0, 1), (5, 4096), (0, MIB + 1), (0, 8 * MIB), (end - 3, 4096), (end - MIB, MIB)];
    let mut check = |cached: Option<usize>| {
        for (offset, len) in ranges.into_iter().chain([(end, 1), (end + MIB, 1)]) {
            if let Some(cached) = cached {
                local.sync_all()?;
                fadvise(&local, 0, None, Advice::DontNeed)?;
                local.write_all_at(&contents[..cached], 0)?;
            }
            let data = &contents[end.min(offset)..end.min(offset + len)];
            let status = if data.is_empty() { status::END_OF_FILE } else { status::SUCCESS };
            assert!(
                read(&mut client, file, offset, len)? == (status, data.into()),
                "{offset}+{len}"
            );
        }
        Outcome::Ok(())
    };
    [None, Some(0), Some(4096), Some(2 * MIB)].into_iter().try_for_each(&mut check)?;
    let counts = server.counts(client)?;
    assert_eq!((counts.at_once + counts.handed_off, counts.passed_on), (32, 0));
    if counts.at_once == 0 {
        drop(server);
        skip("the temporary folder's file system cannot be read without waiting");
    }
    assert!(counts.at_once >= 8, "{counts:?}");
    Ok(())
}

fn writes_arrive_and_are_counted(setup: &Setup) -> Outcome {
    let folder = folder()?;
    let server = Server::start(setup, folder.path(), "", AT_ONCE)?;
    let sizes = [1, 4096, MIB + 1, 8 * MIB];
    let total: usize = sizes.iter().sum();
    for share in ["ours", "eager"] {
        let (mut client, contents) = (server.connect(share)?, pattern(total, share.len()));
        let (file, mut offset) = (client.open(share)?, total);
        for len in sizes {
            offset -= len;
            assert_eq!(client.call(write(file, offset, &contents[offset..][..len]))?.count(), len);
        }
        client.call(Request::Flush(file))?;
        assert_eq!(read(&mut client, file, 0, 9)?.1, contents[..9]);
        assert!(fs::read(folder.path().join(share))? == contents);
        let counts = server.counts(client)?;
        assert_eq!(counts.handed_off >= 5, share == "ours", "{counts:?}");
    }
    // Each process hands its counters in once a second, and as it ends.
    let expected =
        [("pwrite_count", 8), ("pwrite_bytes", 2 * total), ("pread_bytes", 18), ("fsync_count", 2)];
    for (name, expected) in expected {
        let counter = || server.counter(&format!("syscall_asys_{name}"));
        while counter()? < expected as u64 {
            std::thread::sleep(Duration::from_millis(50));
        }
        assert_eq!(counter()?, expected as u64, "{name}");
    }
    Ok(())
}

fn a_full_disk_and_a_quota_fail_a_write_part_way(setup: &Setup) -> Outcome {
    let disk = SlowDisk::mount()?;
    let server = Server::start(setup, disk.path(), "", AT_ONCE)?;
    for errno in [libc::ENOSPC, libc::EDQUOT, libc::EIO] {
        disk.fail_writes_after_the_start(errno);
        let fail = |share| {
            let mut client = server.connect(share)?;
            let file = client.open("file")?;
            Outcome::Ok(client.ask(write(file, 0, &pattern(60_000, 3)))?.status)
        };
        let expected = fail("plain")?;
        assert_eq!(expected == status::DISK_FULL, errno != libc::EIO);
        assert_eq!([fail("ours")?, fail("eager")?], [expected; 2], "errno {errno}");
    }
    Ok(())
}

fn writes_are_made_as_their_own_user(setup: &Setup) -> Outcome {
    if !geteuid().is_root() {
        skip("smbd changes user only as root");
    }
    let disk = SlowDisk::mount()?;
    let shares =
        ["root", "daemon"].map(|user| format!("[{user}]\ncopy = ours\nforce user = {user}\n"));
    let server = Server::start(setup, disk.path(), "", &shares.concat())?;
    let (mut client, mut users) = (server.connect("plain")?, Vec::new());
    // One process serves them all, so its threads outlast each user.
    for share in ["root", "daemon", "ours", "root"] {
        client.connect_share(share)?;
        let file = client.open("file")?;
        disk.hold(&[Kind::Write]);
        client.send(write(file, 0, b"x"))?;
        users.push(disk.next_call()?.user);
        assert_eq!(client.receive()?.status, status::SUCCESS);
    }
    assert_eq!(users, [0, 1, 65_534, 0].map(Some));
    Ok(())
}

fn append_handles_behave_as_without_it(setup: &Setup) -> Outcome {
    const APPEND_DATA: u32 = 4;
    let folder = folder()?;
    let server = Server::start(setup, folder.path(), "", "")?;
    let append = |name| {
        let path = folder.path().join(name);
        fs::write(&path, "0123456789")?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666))?;
        let mut client = server.connect(name)?;
        let open = Request::Create { name, access: APPEND_DATA, disposition: 1, options: 0 };
        let file = client.call(open)?.file();
        let mut status_at = |offset| client.ask(write(file, offset, b"ab")).map(|it| it.status);
        Outcome::Ok(([status_at(10)?, status_at(3)?, status_at(usize::MAX)?], fs::read(path)?))
    };
    let expected = append("plain")?;
    assert_eq!(expected.0[0], status::SUCCESS);
    assert_eq!(append("ours")?, expected);
    Ok(())
}

fn a_listing_has_each_files_attributes(setup: &Setup) -> Outcome {
    const HIDDEN: u32 = 2;
    let folder = folder()?;
    for number in 0..300 {
        let path = folder.path().join(number.to_string());
        if number % 10 == 0 {
            fs::create_dir(&path)?
        } else {
            fs::write(&path, "")?
        }
        if number % 3 == 0
            && setxattr(&path, "user.DOSATTRIB", b"0x2\0", XattrFlags::empty()).is_err()
        {
            skip("the temporary folder takes no extended attributes");
        }
    }
    let server = Server::start(setup, folder.path(), "smbd async dosmode = yes", "")?;
    let (mut client, mut expected) = (server.connect("ours")?, server.connect("plain")?.list("")?);
    let mut listed = client.list("")?;
    listed.sort();
    expected.sort();
    assert_eq!(listed, expected);
    assert_eq!(listed.iter().filter(|entry| entry.attributes & HIDDEN != 0).count(), 100);
    let Counts { handed_off, .. } = server.counts(client)?;
    assert!(handed_off >= 300, "{handed_off}");
    Ok(())
}
