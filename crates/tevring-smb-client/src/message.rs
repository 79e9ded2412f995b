//! Requests and replies, as [MS-SMB2] lays them out.

/// The NT status codes that the tests look for.
#[allow(missing_docs)]
pub mod status {
    pub const SUCCESS: u32 = 0;
    pub const PENDING: u32 = 0x103;
    pub const NO_MORE_FILES: u32 = 0x8000_0006;
    pub const END_OF_FILE: u32 = 0xc000_0011;
    pub const MORE_PROCESSING_REQUIRED: u32 = 0xc000_0016;
    pub const DISK_FULL: u32 = 0xc000_007f;
}

pub(crate) const HEADER: usize = 64;

/// An open file or folder.
#[derive(Clone, Copy, Debug)]
pub struct File {
    pub(crate) id: [u8; 16],
    /// Its size when it was opened.
    pub size: u64,
}

/// What can be asked of the server.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Request<'a> {
    /// `access`, `disposition` and `options` are those of `SMB2 CREATE`.
    Create {
        name: &'a str,
        access: u32,
        disposition: u32,
        options: u32,
    },
    Read {
        file: File,
        offset: u64,
        len: u32,
    },
    Write {
        file: File,
        offset: u64,
        data: &'a [u8],
        through: bool,
    },
    Flush(File),
    Close(File),
    /// The next entries of a folder, or with `restart` its first.
    List {
        folder: File,
        restart: bool,
    },
    Echo,
    Disconnect,
    LogOff,
}

/// Appends little-endian fields, each given with its width in bytes.
pub(crate) fn put(to: &mut Vec<u8>, fields: &[(u64, usize)]) {
    fields.iter().for_each(|&(value, width)| to.extend(&value.to_le_bytes()[..width]));
}

pub(crate) fn wide(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

pub(crate) fn field(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes[at..at + width].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Request<'_> {
    /// Appends its body, and gives its command and the size of its larger payload.
    pub(crate) fn encode(&self, to: &mut Vec<u8>) -> (u16, usize) {
        const LISTING: u64 = 1 << 20;
        const ID_BOTH_DIRECTORY_INFORMATION: u64 = 0x25;
        const SHARE_ALL: u64 = 7;
        match *self {
            Self::Create { name, access, disposition, options } => {
                let name = wide(name);
                put(to, &[(57, 4), (2, 4), (0, 8), (0, 8), (access.into(), 4), (0, 4)]);
                put(to, &[(SHARE_ALL, 4), (disposition.into(), 4), (options.into(), 4)]);
                put(to, &[(120, 2), (name.len() as u64, 2), (0, 8)]);
                to.extend(name.into_iter().chain([0]));
                (5, 0)
            }
            Self::Read { file, offset, len } => {
                put(to, &[(49, 4), (len.into(), 4), (offset, 8)]);
                to.extend(file.id.into_iter().chain([0; 17]));
                (8, len as usize)
            }
            Self::Write { file, offset, data, through } => {
                put(to, &[(49, 2), (112, 2), (data.len() as u64, 4), (offset, 8)]);
                to.extend(file.id);
                put(to, &[(0, 8), (0, 4), (through.into(), 4)]);
                to.extend_from_slice(data);
                (9, data.len())
            }
            Self::Flush(file) | Self::Close(file) => {
                put(to, &[(24, 8)]);
                to.extend(file.id);
                (if matches!(self, Self::Flush(_)) { 7 } else { 6 }, 0)
            }
            Self::List { folder, restart } => {
                put(
                    to,
                    &[(33, 2), (ID_BOTH_DIRECTORY_INFORMATION, 1), (restart.into(), 1), (0, 4)],
                );
                to.extend(folder.id);
                put(to, &[(96, 2), (2, 2), (LISTING, 4), (b'*'.into(), 2)]);
                (14, LISTING as usize)
            }
            Self::Echo | Self::Disconnect | Self::LogOff => {
                put(to, &[(4, 4)]);
                let command = match self {
                    Self::Echo => 13,
                    Self::Disconnect => 4,
                    _ => 2,
                };
                (command, 0)
            }
        }
    }
}

/// The server's last word on a request. A method that does not suit the request panics or gives
/// nonsense.
#[derive(Debug)]
pub struct Reply<'a> {
    /// What [`Client::send`](crate::Client::send) returned.
    pub id: u64,
    /// One of [`status`], or another NT status.
    pub status: u32,
    pub(crate) message: &'a [u8],
}

/// One name in a folder.
#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Entry {
    /// Its name.
    pub name: String,
    /// Its `FILE_ATTRIBUTE_*` bits.
    pub attributes: u32,
}

impl Reply<'_> {
    fn payload(&self, offset_width: usize) -> &[u8] {
        let (start, len) = (field(self.message, HEADER + 2, offset_width), self.count());
        if self.status == status::SUCCESS { &self.message[start as usize..][..len] } else { &[] }
    }

    /// What was read, which is nothing after a failure.
    pub fn data(&self) -> &[u8] {
        self.payload(1)
    }

    /// How many bytes were read or written.
    pub fn count(&self) -> usize {
        field(self.message, HEADER + 4, 4) as usize
    }

    /// The file that was opened.
    pub fn file(&self) -> File {
        let id = self.message[HEADER + 64..][..16].try_into().expect("that is its length");
        File { id, size: field(self.message, HEADER + 48, 8) }
    }

    /// The entries that were listed.
    pub fn entries(&self) -> Vec<Entry> {
        let (mut rest, mut entries) = (self.payload(2), Vec::new());
        while !rest.is_empty() {
            let name = rest[104..][..field(rest, 60, 4) as usize].chunks(2);
            let name = Vec::from_iter(name.map(|unit| field(unit, 0, 2) as u16));
            let attributes = field(rest, 56, 4) as u32;
            entries.push(Entry { name: String::from_utf16_lossy(&name), attributes });
            rest = match field(rest, 0, 4) {
                0 => &[],
                next => &rest[next as usize..],
            };
        }
        entries
    }
}
