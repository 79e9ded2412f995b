//! Socket addresses in the kernel's form.

use std::ffi::OsStr;
use std::mem::ManuallyDrop;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::{fmt, io};

use super::call::socket_option;

const CAPACITY: usize = size_of::<libc::sockaddr_storage>();
const UNIX_NAME_CAPACITY: usize = 108;

/// The address of a socket: IPv4, IPv6 or Unix. The default is no address at all.
///
/// ```
/// use tevring::op::Address;
///
/// let inet: std::net::SocketAddr = "[::1]:80".parse().unwrap();
/// assert_eq!(Address::from(inet).as_inet(), Some(inet));
/// assert_eq!(Address::unix("/run/app.sock")?.as_path(), Some("/run/app.sock".as_ref()));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Address {
    pub(crate) storage: [u8; CAPACITY],
    pub(crate) len: u32,
}

impl Default for Address {
    fn default() -> Self {
        Self { storage: [0; CAPACITY], len: 0 }
    }
}

fn invalid(why: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}

impl Address {
    /// For the kernel to fill in.
    pub(crate) fn blank() -> Self {
        Self { len: CAPACITY as u32, ..Self::default() }
    }

    fn of(family: i32, fields: &[&[u8]]) -> Self {
        let (mut address, family) = (Self::default(), (family as u16).to_ne_bytes());
        for field in [&family[..]].iter().chain(fields) {
            address.storage[address.len as usize..][..field.len()].copy_from_slice(field);
            address.len += field.len() as u32;
        }
        address
    }

    fn of_unix(fields: [&[u8]; 2]) -> io::Result<Self> {
        if fields[0].len() + fields[1].len() > UNIX_NAME_CAPACITY {
            return Err(invalid("a Unix socket's name has at most 107 bytes"));
        }
        Ok(Self::of(libc::AF_UNIX, &fields))
    }

    /// A Unix socket in the file system.
    pub fn unix(path: impl AsRef<Path>) -> io::Result<Self> {
        match path.as_ref().as_os_str().as_bytes() {
            // The kernel would take it for the abstract socket whose name is empty.
            [] => Err(invalid("a path cannot be empty")),
            path if path.contains(&0) => Err(invalid("a path cannot contain a NUL byte")),
            path => Self::of_unix([path, &[0]]),
        }
    }

    /// A Unix socket in the abstract name space.
    pub fn unix_abstract(name: &[u8]) -> io::Result<Self> {
        Self::of_unix([&[0], name])
    }

    /// The peer of a socket that is or was connected, or no address.
    pub(crate) fn of_peer(fd: std::os::fd::RawFd) -> Self {
        let mut peer = Self::blank();
        let start = peer.storage.as_mut_ptr();
        // SAFETY: the kernel writes at most `len` bytes.
        if unsafe { libc::getpeername(fd, start.cast(), &mut peer.len) } == 0 {
            return peer;
        }
        // After a reset only this option still answers, and it wants the address's exact size.
        for size in [size_of::<libc::sockaddr_in6>(), size_of::<libc::sockaddr_in>()] {
            let room = &mut peer.storage[..size];
            if let Ok(len) = socket_option(fd, libc::SOL_SOCKET, libc::SO_PEERNAME, room) {
                return Self { len, ..peer };
            }
        }
        Self::default()
    }

    fn field<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.as_sockaddr().get(offset..)?.first_chunk().copied()
    }

    /// `AF_INET`, `AF_INET6` or `AF_UNIX`; `AF_UNSPEC` if there is no address.
    pub fn family(&self) -> i32 {
        self.field(0).map_or(libc::AF_UNSPEC, |family| u16::from_ne_bytes(family).into())
    }

    /// The address, if it is IPv4 or IPv6.
    pub fn as_inet(&self) -> Option<SocketAddr> {
        let port = u16::from_be_bytes(self.field(2)?);
        match self.family() {
            libc::AF_INET => Some((Ipv4Addr::from(self.field::<4>(4)?), port).into()),
            libc::AF_INET6 => {
                let (ip, flow) = (self.field::<16>(8)?.into(), u32::from_ne_bytes(self.field(4)?));
                Some(SocketAddrV6::new(ip, port, flow, u32::from_ne_bytes(self.field(24)?)).into())
            }
            _ => None,
        }
    }

    /// The path, if it is that of a Unix socket in the file system.
    pub fn as_path(&self) -> Option<&Path> {
        let path = self.as_sockaddr().get(2..)?.split(|&byte| byte == 0).next()?;
        (self.family() == libc::AF_UNIX && !path.is_empty())
            .then(|| OsStr::from_bytes(path).as_ref())
    }

    /// The name, without its leading NUL, if it is that of a Unix socket in the abstract name space.
    ///
    /// ```
    /// let address = tevring::op::Address::unix_abstract(b"app")?;
    /// assert_eq!(address.as_abstract_name(), Some(&b"app"[..]));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn as_abstract_name(&self) -> Option<&[u8]> {
        self.as_sockaddr().get(2..)?.strip_prefix(&[0]).filter(|_| self.family() == libc::AF_UNIX)
    }
}

/// Lets std make a call on a Unix socket of any type. Only so can it give an address of 108 bytes.
pub(crate) fn as_std_socket<T>(fd: BorrowedFd<'_>, call: impl FnOnce(&UnixDatagram) -> T) -> T {
    // SAFETY: the descriptor is open while it is borrowed, and this owner never closes it.
    call(&ManuallyDrop::new(unsafe { UnixDatagram::from_raw_fd(fd.as_raw_fd()) }))
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let port = address.port().to_be_bytes();
        match address {
            SocketAddr::V4(v4) => Self::of(libc::AF_INET, &[&port, &v4.ip().octets(), &[0; 8]]),
            SocketAddr::V6(v6) => {
                let (flow, scope) = (v6.flowinfo().to_ne_bytes(), v6.scope_id().to_ne_bytes());
                Self::of(libc::AF_INET6, &[&port, &flow, &v6.ip().octets(), &scope])
            }
        }
    }
}

impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        self.as_sockaddr() == other.as_sockaddr()
    }
}

impl Eq for Address {}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.as_inet(), self.as_path()) {
            (Some(inet), _) => inet.fmt(f),
            (_, Some(path)) => path.fmt(f),
            _ => write!(f, "Address(\"{}\")", self.as_sockaddr().escape_ascii()),
        }
    }
}

#[doc(hidden)]
impl Address {
    /// From the bytes of a `struct sockaddr`. `None` if there are too many.
    pub fn from_sockaddr(bytes: &[u8]) -> Option<Self> {
        let mut address = Self { len: bytes.len() as u32, ..Self::default() };
        address.storage.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(address)
    }

    /// The bytes of its `struct sockaddr`.
    pub fn as_sockaddr(&self) -> &[u8] {
        self.storage.get(..self.len as usize).unwrap_or(&self.storage)
    }
}
