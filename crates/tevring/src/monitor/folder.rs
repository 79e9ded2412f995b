//! Where records are kept: `tevring-UID/PROCESS.THREAD.TIME`, under `/dev/shm` or `TEVRING_STATS_DIR`.
//!
//! Anybody may write to the parent. So a user's folder is used only if that user owns it and
//! nobody else may enter it, and it is reached by its descriptor from then on.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, fchmod, fstat, mkdir, open, openat, rmdir, unlinkat};

use super::layout::{Header, Record};
use super::snapshot::Snapshot;
use crate::clock::uptime;
use crate::sys::fork::Process;
use crate::sys::is_privileged_program;
use crate::sys::shared_memory::{Mapped, as_file_user, is_mapped, keeping_errno, owner, read_copy};

/// How many records of threads that did not end in good order are kept for each user.
const MOST_LEFT_OVER: usize = 64;
const PREFIX: &str = "tevring-";

/// The folder that holds each user's own.
pub fn parent() -> PathBuf {
    let chosen = std::env::var_os("TEVRING_STATS_DIR");
    chosen
        .filter(|it| !it.is_empty() && !is_privileged_program())
        .unwrap_or("/dev/shm".into())
        .into()
}

fn open_folder(path: &Path, user: u32) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = open(path, flags, Mode::empty())?;
    let status = fstat(&folder)?;
    if status.st_uid != user || status.st_mode & 0o077 != 0 {
        let why = format!("the folder is not private to user {user}");
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
    }
    Ok(folder)
}

/// A new one that came out as another user's goes again, or it would shut `user` out for good.
fn own_folder(path: &Path, user: u32) -> io::Result<OwnedFd> {
    let is_new = mkdir(path, Mode::RWXU).is_ok();
    open_folder(path, user).inspect_err(|_| _ = is_new.then(|| rmdir(path)))
}

fn open_record(folder: impl AsFd, name: &OsStr, user: u32) -> io::Result<File> {
    let flags =
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, flags, Mode::empty())?);
    let status = file.metadata()?;
    if !status.is_file() || status.uid() != user {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("it is not a file of user {user}'s"),
        ));
    }
    Ok(file)
}

/// A record's name, and the process and the time in it.
fn entries(folder: &OwnedFd) -> io::Result<impl Iterator<Item = (OsString, u32, u64)>> {
    Ok(Dir::read_from(folder)?.map_while(Result::ok).filter_map(|entry| {
        let name = entry.file_name();
        let numbers = name.to_str().ok()?.split('.').map(|number| number.parse::<u64>().ok());
        let [process, _, began] = numbers.collect::<Option<Vec<_>>>()?[..] else { return None };
        Some((OsStr::from_bytes(name.to_bytes()).into(), process.try_into().ok()?, began))
    }))
}

/// A record's file, which is removed when its thread ends in good order.
pub(super) struct Published {
    folder: PathBuf,
    name: String,
    user: u32,
    /// `None` if it is to be kept.
    process: Option<Process>,
}

impl Published {
    #[cold]
    pub(super) fn keep(&mut self) {
        self.process = None;
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        if self.process.is_some_and(Process::is_current) {
            let remove = || {
                io::Result::Ok(unlinkat(
                    open_folder(&self.folder, self.user)?,
                    &self.name,
                    AtFlags::empty(),
                )?)
            };
            let _ = keeping_errno(|| as_file_user(self.user, remove));
        }
    }
}

/// Makes this thread's record. smbd may be acting as a client's user, who must not own it.
pub(super) fn publish(began: u64) -> io::Result<(Published, Mapped<Record>)> {
    let user = owner();
    let path = std::path::absolute(parent().join(format!("{PREFIX}{user}")))?;
    let name = format!("{}.{}.{began}", std::process::id(), rustix::thread::gettid().as_raw_pid());
    as_file_user(user, || {
        let folder = own_folder(&path, user)?;
        let status = fstat(&folder)?;
        // The umask took some: sssd's is 0177.
        if !Mode::from_raw_mode(status.st_mode).contains(Mode::RWXU) {
            fchmod(&folder, Mode::RWXU)?;
        }
        // The larger the folder, the fewer go through it, so each start costs about the same.
        let pages = (status.st_size as u64).div_ceil(4096).max(1);
        if (began / 1000).is_multiple_of(pages) {
            remove_left_over(&folder, user)?;
        }
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(&folder, &name, flags, Mode::RUSR | Mode::WUSR)?;
        let published = Published { folder: path, name, user, process: Some(Process::current()) };
        Ok((published, Mapped::in_file(file.into())?))
    })
}

/// Keeps the newest, and first those that ended inside a handler.
fn remove_left_over(folder: &OwnedFd, user: u32) -> io::Result<()> {
    let all: Vec<_> = entries(folder)?.collect();
    if all.len() < MOST_LEFT_OVER {
        return Ok(());
    }
    let worth = |(name, _, began): (OsString, u32, u64)| {
        let file = open_record(folder, &name, user)
            .ok()
            .filter(|file| is_mapped(file).is_ok_and(|it| !it))?;
        // One that is too short may be about to be locked.
        let worth = read_copy::<Header>(&file).map_or((true, began), |header| {
            (header.depth.load(Relaxed) > 0, header.last_active.load(Relaxed))
        });
        // The clock starts again with the machine, and a folder on a disk outlasts that.
        Some(((worth.1 <= uptime() as u64, worth), name))
    };
    let mut left_over: Vec<_> = all.into_iter().filter_map(worth).collect();
    left_over.sort_unstable();
    for (_, name) in left_over.iter().rev().skip(MOST_LEFT_OVER - 1) {
        let _ = unlinkat(folder, name, AtFlags::empty());
    }
    Ok(())
}

/// A record, or a user's folder that cannot be used.
#[derive(Debug)]
pub struct Found {
    /// The file or the folder.
    pub path: PathBuf,
    /// Whose it is. Any user can write a record that claims any process.
    pub owner: u32,
    /// The process in a record's name. `None` for a folder.
    pub process: Option<u32>,
    /// What it holds, or what is wrong with it.
    pub snapshot: io::Result<Snapshot>,
}

/// Reads, one at a time, the records of the processes that are `wanted`: everybody's for root, and
/// otherwise the caller's own.
pub fn records(wanted: impl Fn(u32) -> bool, mut visit: impl FnMut(Found)) -> io::Result<()> {
    let reader = rustix::process::geteuid().as_raw();
    for entry in std::fs::read_dir(parent())? {
        let path = entry?.path();
        let user =
            path.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX)?.parse().ok());
        let user = user.filter(|user| path.ends_with(format!("{PREFIX}{user}")));
        if let Some(owner) = user.filter(|&user| reader == 0 || reader == user)
            && let Err(error) = read_folder(&path, owner, &wanted, &mut visit)
        {
            visit(Found { path, owner, process: None, snapshot: Err(error) });
        }
    }
    Ok(())
}

fn read_folder(
    path: &Path,
    owner: u32,
    wanted: impl Fn(u32) -> bool,
    mut visit: impl FnMut(Found),
) -> io::Result<()> {
    /// A new record is empty for a moment.
    const SETTING_UP: u64 = 1_000_000_000;
    let folder = open_folder(path, owner)?;
    for (name, process, began) in entries(&folder)?.filter(|&(_, process, _)| wanted(process)) {
        let file = match open_record(&folder, &name, owner) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file,
        };
        let is_new = (uptime() as u64).checked_sub(began).is_some_and(|age| age < SETTING_UP);
        let may_be_unfinished =
            is_new && file.as_ref().is_ok_and(|file| is_mapped(file).unwrap_or(false));
        let snapshot = file.and_then(|file| Snapshot::read(&file));
        if snapshot.is_ok() || !may_be_unfinished {
            visit(Found { path: path.join(name), owner, process: Some(process), snapshot });
        }
    }
    Ok(())
}
