//! How to open a file.

use std::io;
use std::path::Path;

use super::at_once;
use crate::op::Open;
use crate::resource::descriptor::Descriptor;
use crate::runtime::task::run;
use crate::runtime::turns::allowance;

/// The same choices as [`std::fs::OpenOptions`].
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    read: bool,
    write: bool,
    append: bool,
    truncate: bool,
    create: bool,
    create_new: bool,
    mode: Option<u32>,
    custom_flags: i32,
}

macro_rules! switches {
    ($($name:ident: $doc:literal;)*) => {$(
        #[doc = $doc]
        pub fn $name(&mut self, $name: bool) -> &mut Self {
            self.$name = $name;
            self
        }
    )*};
}

impl OpenOptions {
    /// Everything off.
    pub fn new() -> Self {
        Self::default()
    }

    switches! {
        read: "Opens it for reading.";
        write: "Opens it for writing.";
        append: "Opens it for writing at its end.";
        truncate: "Empties it. This needs `write`.";
        create: "Creates it if it is not there. This needs `write` or `append`.";
        create_new: "Creates it, and fails if it is there. This needs `write` or `append`.";
    }

    /// Sets a new file's permissions, before the umask. The default is 0o666.
    pub fn mode(&mut self, mode: u32) -> &mut Self {
        self.mode = Some(mode);
        self
    }

    /// Adds `O_*` flags, other than the access mode.
    pub fn custom_flags(&mut self, flags: i32) -> &mut Self {
        self.custom_flags = flags & !libc::O_ACCMODE;
        self
    }

    fn flags(&self) -> io::Result<i32> {
        let invalid = |why| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        let access = match (self.read, self.write || self.append) {
            (false, false) => return invalid("a file must be opened to read, write or append"),
            (true, false) if self.truncate || self.create || self.create_new => {
                return invalid("creating or truncating a file needs write or append");
            }
            _ if self.append && self.truncate && !self.create_new => {
                return invalid("append and truncate exclude each other");
            }
            (true, false) => libc::O_RDONLY,
            (false, true) => libc::O_WRONLY,
            (true, true) => libc::O_RDWR,
        };
        let switches = [
            (self.append, libc::O_APPEND),
            (self.truncate, libc::O_TRUNC),
            (self.create, libc::O_CREAT),
            (self.create_new, libc::O_CREAT | libc::O_EXCL),
        ];
        Ok(switches
            .iter()
            .filter(|(on, _)| *on)
            .fold(access | self.custom_flags, |all, (_, flag)| all | flag))
    }

    pub(super) async fn open_descriptor(&self, path: &Path) -> io::Result<Descriptor> {
        allowance().await;
        if let Some(file) = at_once::open(path, self.flags()?) {
            return Ok(file);
        }
        let flags = self.flags()?;
        run(Open::new(path, flags).mode(self.mode.unwrap_or(0o666))).await?
    }
}
