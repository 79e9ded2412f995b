//! What is known of a file, with the methods and Unix traits that std has for it.

use std::fs::Permissions;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use rustix::fs::{StatxFlags, StatxTimestamp, makedev};

use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::file::cached_status;

/// What [`Statx`](super::Statx) found. It has std's [`MetadataExt`] too.
///
/// ```
/// use std::os::unix::fs::{FileTypeExt, MetadataExt};
///
/// let null = tevring::block_on(tevring::fs::metadata("/dev/null"))??;
/// assert!(null.file_type().is_char_device() && !null.permissions().readonly());
/// assert_eq!(null.rdev(), std::fs::metadata("/dev/null")?.rdev());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Metadata(pub(crate) rustix::fs::Statx);

// The kernel writes the whole record, whichever fields are asked for.
const _: () = assert!(size_of::<Metadata>() >= 256);

#[expect(clippy::len_without_is_empty, reason = "named as in std")]
impl Metadata {
    /// `None` if finding it out might wait.
    pub(crate) fn of_local(file: &Descriptor) -> Option<Self> {
        let is_local = file.0.kind() == Kind::File && file.0.medium().is_local();
        is_local.then(|| file.0.lend(cached_status))??.ok().map(Self)
    }

    /// The size in bytes.
    pub fn len(&self) -> u64 {
        self.0.stx_size
    }

    /// The type and permission bits.
    pub fn mode(&self) -> u32 {
        self.0.stx_mode.into()
    }

    /// The owner.
    pub fn uid(&self) -> u32 {
        self.0.stx_uid
    }

    /// The group.
    pub fn gid(&self) -> u32 {
        self.0.stx_gid
    }

    /// The inode number.
    pub fn ino(&self) -> u64 {
        self.0.stx_ino
    }

    /// The number of hard links.
    pub fn nlink(&self) -> u64 {
        self.0.stx_nlink.into()
    }

    /// The space that it takes, in units of 512 bytes.
    pub fn blocks(&self) -> u64 {
        self.0.stx_blocks
    }

    /// Its permission bits.
    pub fn permissions(&self) -> Permissions {
        Permissions::from_mode(self.mode())
    }

    /// What sort of file it is.
    pub fn file_type(&self) -> FileType {
        FileType::of_mode(self.mode())
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.file_type().is_file()
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.file_type().is_dir()
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.file_type().is_symlink()
    }

    /// When its contents last changed. Each time is an error if the file system does not keep it.
    pub fn modified(&self) -> io::Result<SystemTime> {
        self.time(StatxFlags::MTIME, self.0.stx_mtime)
    }

    /// When it was last read.
    pub fn accessed(&self) -> io::Result<SystemTime> {
        self.time(StatxFlags::ATIME, self.0.stx_atime)
    }

    /// When it was made.
    pub fn created(&self) -> io::Result<SystemTime> {
        self.time(StatxFlags::BTIME, self.0.stx_btime)
    }

    fn time(&self, field: StatxFlags, time: StatxTimestamp) -> io::Result<SystemTime> {
        let (epoch, seconds) =
            (SystemTime::UNIX_EPOCH, Duration::from_secs(time.tv_sec.unsigned_abs()));
        let whole =
            if time.tv_sec < 0 { epoch.checked_sub(seconds) } else { epoch.checked_add(seconds) };
        whole
            .and_then(|whole| whole.checked_add(Duration::from_nanos(time.tv_nsec.into())))
            .filter(|_| self.0.stx_mask & field.bits() != 0)
            .ok_or_else(|| {
                io::Error::new(
                    io::ErrorKind::Unsupported,
                    "the file system does not keep this time",
                )
            })
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metadata")
            .field("len", &self.len())
            .field("mode", &format_args!("{:#o}", self.mode()))
            .finish_non_exhaustive()
    }
}

macro_rules! getters {
    ($($name:ident -> $type:ty = |$this:ident| $value:expr;)*) => {$(
        fn $name(&self) -> $type {
            let $this = self;
            $value
        }
    )*};
}

impl MetadataExt for Metadata {
    getters! {
        dev -> u64 = |it| makedev(it.0.stx_dev_major, it.0.stx_dev_minor);
        rdev -> u64 = |it| makedev(it.0.stx_rdev_major, it.0.stx_rdev_minor);
        ino -> u64 = |it| it.ino();
        mode -> u32 = |it| it.mode();
        nlink -> u64 = |it| it.nlink();
        uid -> u32 = |it| it.uid();
        gid -> u32 = |it| it.gid();
        size -> u64 = |it| it.len();
        blksize -> u64 = |it| it.0.stx_blksize.into();
        blocks -> u64 = |it| it.blocks();
        atime -> i64 = |it| it.0.stx_atime.tv_sec;
        atime_nsec -> i64 = |it| it.0.stx_atime.tv_nsec.into();
        mtime -> i64 = |it| it.0.stx_mtime.tv_sec;
        mtime_nsec -> i64 = |it| it.0.stx_mtime.tv_nsec.into();
        ctime -> i64 = |it| it.0.stx_ctime.tv_sec;
        ctime_nsec -> i64 = |it| it.0.stx_ctime.tv_nsec.into();
    }
}

/// What sort of file something is. It stands in for [`std::fs::FileType`], which only std can make,
/// and has std's [`FileTypeExt`] too.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct FileType(u32);

impl FileType {
    pub(crate) fn of_mode(mode: u32) -> Self {
        Self(mode & libc::S_IFMT)
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.0 == libc::S_IFREG
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.0 == libc::S_IFDIR
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.0 == libc::S_IFLNK
    }
}

impl FileTypeExt for FileType {
    getters! {
        is_block_device -> bool = |it| it.0 == libc::S_IFBLK;
        is_char_device -> bool = |it| it.0 == libc::S_IFCHR;
        is_fifo -> bool = |it| it.0 == libc::S_IFIFO;
        is_socket -> bool = |it| it.0 == libc::S_IFSOCK;
    }
}
