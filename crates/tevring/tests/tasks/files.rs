//! Files and paths behave as in std, and files convert to and from its.

use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};

use tempfile::{tempdir, tempfile};
use tevring::fs::{self, File};
use tevring_testkit::skip;

use crate::support::{Outcome, assert_fails_alike, assert_same_bytes, numbered};

tests! {
    tasks: [
        whole_files_are_written_and_read,
        files_of_unknown_length_are_read_to_the_end,
        random_calls_give_what_std_gives,
        every_mix_of_options_opens_as_in_std,
        the_mode_and_custom_flags_apply,
        paths_are_made_renamed_and_removed,
        paths_fail_as_in_std,
        conversions_keep_the_position,
        extended_attributes_are_kept,
    ],
}

async fn whole_files_are_written_and_read() -> Outcome {
    let folder = tempdir()?;
    let path = folder.path().join("file");
    for bytes in [numbered(700_001), numbered(3), Vec::new()] {
        fs::write(&path, &bytes).await?;
        assert_same_bytes(&std::fs::read(&path)?, &bytes);
        assert_same_bytes(&fs::read(&path).await?, &bytes);
    }
    File::create(&path).await?.write_all("héllo".as_bytes()).await?;
    assert_eq!(fs::read_to_string(&path).await?, "héllo");
    fs::write(&path, [0xff]).await?;
    assert_fails_alike(fs::read_to_string(&path).await, std::fs::read_to_string(&path));
    Ok(())
}

async fn files_of_unknown_length_are_read_to_the_end() -> Outcome {
    assert_eq!(fs::read("/proc/self/cmdline").await?, std::fs::read("/proc/self/cmdline")?);
    let (reader, mut writer) = std::io::pipe()?;
    writer.write_all(b"piped")?;
    drop(writer);
    let mut bytes = b"un".to_vec();
    let mut pipe = File::from_std(std::os::fd::OwnedFd::from(reader).into())?;
    assert_eq!((pipe.read_to_end(&mut bytes).await?, &bytes[..]), (5, &b"unpiped"[..]));
    Ok(())
}

async fn random_calls_give_what_std_gives() -> Outcome {
    use std::os::unix::fs::FileExt;
    let (mut ours, mut std) = (File::from_std(tempfile()?)?, tempfile()?);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..150 {
        let (offset, step) = (rng.u64(0..300), rng.i64(-200..100));
        let mut got: Vec<_> = (0..rng.usize(0..60)).map(|_| rng.u8(..)).collect();
        let mut expected = got.clone();
        let to = [SeekFrom::Start(offset), SeekFrom::Current(step), SeekFrom::End(step)];
        match rng.usize(0..10) {
            0 => assert_eq!(ours.read(&mut got).await?, std.read(&mut expected)?),
            1 => assert_eq!(ours.write(&got).await?, std.write(&expected)?),
            2 => assert_eq!(ours.read_to_end(&mut got).await?, std.read_to_end(&mut expected)?),
            3 => assert_eq!(
                ours.read_at(&mut got, offset).await?,
                std.read_at(&mut expected, offset)?
            ),
            4 => ours.write_all_at(&got, offset).await.and(std.write_all_at(&got, offset))?,
            5 => ours.set_len(offset).await.and(std.set_len(offset))?,
            6 => assert_eq!(ours.metadata().await?.len(), std.metadata()?.len()),
            whence => match (ours.seek(to[whence - 7]).await, std.seek(to[whence - 7])) {
                (Ok(ours), Ok(std)) => assert_eq!(ours, std),
                (ours, std) => assert_fails_alike(ours, std),
            },
        }
        assert_eq!(got, expected);
    }
    assert_fails_alike(ours.read_at(&mut [0], u64::MAX).await, std.read_at(&mut [0], u64::MAX));
    assert_fails_alike(ours.set_len(u64::MAX).await, std.set_len(u64::MAX));
    ours.sync_data().await?;
    Ok(ours.sync_all().await?)
}

async fn every_mix_of_options_opens_as_in_std() -> Outcome {
    let folder = tempdir()?;
    for mix in 0..128 {
        let on = |bit: u8| mix >> bit & 1 == 1;
        let paths = ["ours", "std"].map(|name| folder.path().join(format!("{name}{mix}")));
        if on(6) {
            paths.iter().try_for_each(|path| std::fs::write(path, "old"))?;
        }
        macro_rules! open {
            ($file:ty, $path:expr) => {
                (<$file>::options().read(on(0)).write(on(1)).append(on(2)))
                    .truncate(on(3))
                    .create(on(4))
                    .create_new(on(5))
                    .open($path)
            };
        }
        match (open!(File, &paths[0]).await, open!(std::fs::File, &paths[1])) {
            (Ok(mut ours), Ok(mut std)) => {
                assert_eq!(ours.write(b"N").await.ok(), std.write(b"N").ok(), "{mix:07b}");
                assert_eq!(ours.read(&mut [0; 8]).await.ok(), std.read(&mut [0; 8]).ok());
            }
            (ours, std) => assert_eq!(ours.err().map(|e| e.kind()), std.err().map(|e| e.kind())),
        }
        assert_eq!(std::fs::read(&paths[0]).ok(), std::fs::read(&paths[1]).ok(), "{mix:07b}");
    }
    Ok(())
}

async fn the_mode_and_custom_flags_apply() -> Outcome {
    let folder = tempdir()?;
    let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
    let created = File::options().write(true).create(true).mode(0o400).open(&file).await?;
    assert_eq!(created.metadata().await?.mode() & 0o777, 0o400);
    assert_eq!(rustix::io::fcntl_getfd(created.into_std().await?)?, rustix::io::FdFlags::CLOEXEC);
    symlink(&file, &link)?;
    assert_fails_alike(
        File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(&link).await,
        std::fs::File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(&link),
    );
    Ok(())
}

async fn paths_are_made_renamed_and_removed() -> Outcome {
    let folder = tempdir()?;
    let [inner, old, new, link] =
        ["in", "in/old", "in/new", "in/link"].map(|n| folder.path().join(n));
    fs::create_dir(&inner).await?;
    File::create_new(&old).await?.write_all(b"text").await?;
    fs::rename(&old, &new).await?;
    symlink(&new, &link)?;
    for path in [&inner, &new, &link] {
        let followed = (fs::metadata(path).await?, path.metadata()?);
        for (ours, std) in [followed, (fs::symlink_metadata(path).await?, path.symlink_metadata()?)]
        {
            assert_eq!((ours.ino(), ours.len(), ours.mode()), (std.ino(), std.len(), std.mode()));
            assert_eq!(ours.modified()?, std.modified()?);
        }
    }
    fs::remove_file(&link).await?;
    fs::remove_file(&new).await?;
    fs::remove_dir(&inner).await?;
    assert_eq!(folder.path().read_dir()?.count(), 0);
    Ok(())
}

async fn paths_fail_as_in_std() -> Outcome {
    let folder = tempdir()?;
    let (full, file) = (folder.path(), &folder.path().join("file"));
    std::fs::write(file, "")?;
    macro_rules! alike {
        ($($call:ident($($argument:expr),*)),*) => {
            $(assert_fails_alike(fs::$call($($argument),*).await, std::fs::$call($($argument),*));)*
        };
    }
    for bad in &["missing/name", "file/name", "nul\0", &"long".repeat(70)].map(|n| full.join(n)) {
        alike!(read(bad), write(bad, "x"), metadata(bad), symlink_metadata(bad), create_dir(bad));
        alike!(remove_file(bad), remove_dir(bad), rename(bad, file), rename(file, bad));
    }
    alike!(read(full), write(full, "x"), create_dir(full), remove_file(full), remove_dir(full));
    alike!(remove_dir(file), metadata(""));
    assert_fails_alike(File::create_new(file).await, std::fs::File::create_new(file));
    Ok(())
}

async fn conversions_keep_the_position() -> Outcome {
    let mut std = tempfile()?;
    std.write_all(b"0123456789")?;
    std.seek(SeekFrom::Start(2))?;
    let (mut ours, mut digits) = (File::from_std(std)?, [0; 3]);
    assert_eq!((ours.read(&mut digits).await?, &digits), (3, b"234"));
    assert_eq!(std::io::read_to_string(ours.into_std().await?)?, "56789");
    Ok(())
}

async fn extended_attributes_are_kept() -> Outcome {
    let named = tempfile::NamedTempFile::new()?;
    let (path, long) = (named.path(), numbered(2000));
    if let Err(error) = rustix::fs::setxattr(path, "user.a", b"1", rustix::fs::XattrFlags::empty())
    {
        skip(format_args!("no extended attributes at {}: {error}", path.display()));
    }
    let file = File::open(path).await?;
    assert_eq!(file.get_xattr("user.a").await?, Some(b"1".to_vec()));
    file.set_xattr("user.long", &long).await?;
    fs::set_xattr(path, "user.empty", b"").await?;
    assert_eq!(fs::get_xattr(path, "user.long").await?, Some(long));
    assert_eq!(file.get_xattr("user.empty").await?, Some(Vec::new()));

    file.remove_xattr("user.a").await?;
    for mut names in [file.list_xattr().await?, fs::list_xattr(path).await?] {
        names.retain(|name| name.as_encoded_bytes().starts_with(b"user."));
        names.sort();
        assert_eq!(names, ["user.empty", "user.long"]);
    }
    fs::remove_xattr(path, "user.long").await?;
    assert_eq!(file.get_xattr("user.long").await?, None);
    assert_eq!(fs::get_xattr(path, "user.a").await?, None);
    assert_eq!(file.remove_xattr("user.a").await.unwrap_err().raw_os_error(), Some(libc::ENODATA));
    Ok(())
}
