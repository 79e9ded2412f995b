//! What a layer outside this crate needs to run operations, beyond the engine's own calls for them.

use std::os::fd::OwnedFd;
use std::rc::Weak;

use crate::config::Backend;
use crate::engine::{Engine, Source, Token};
use crate::error::Result;
use crate::resource::Host;
use crate::resource::descriptor::Descriptor;
use crate::sys::address::Address;

impl<P> Engine<P> {
    /// Takes over a file for this engine's operations.
    pub fn adopt_descriptor(
        &self,
        host: impl FnOnce() -> Weak<dyn Host>,
        fd: OwnedFd,
    ) -> Descriptor {
        Descriptor::new(&self.hub(host), Some(fd), None, None, None)
    }

    /// Puts a descriptor in the file table, or takes it out.
    pub fn set_registered(
        &self,
        host: impl FnOnce() -> Weak<dyn Host>,
        fd: &Descriptor,
        registered: bool,
    ) -> Result<()> {
        self.with_operations(host, |operations, poller| match registered {
            true => operations.register(fd, poller),
            false => operations.unregister(fd, poller),
        })
    }

    /// Cancels a descriptor's operations, collects them and closes it.
    pub fn close_descriptor(&self, host: impl FnOnce() -> Weak<dyn Host>, fd: &Descriptor) {
        self.with_operations(host, |operations, poller| operations.close(fd, poller));
    }

    /// The error with which an operation has ended. Unlike finishing it, this leaves its items
    /// to be put back when it is removed.
    pub fn operation_error(&self, token: Token) -> Option<i32> {
        let state = &mut *self.0.borrow_mut();
        let Source::Operation(index) = state.slots.get(token)?.source else { return None };
        let result = state.operations()?.0.records[index].op.common().result;
        result.err().map(|errno| errno.raw_os_error())
    }

    /// The back end that carries operations. If that is the ring, this sets it up.
    pub fn operation_backend(&self) -> Backend {
        let state = &mut *self.0.borrow_mut();
        let poller = state.poller();
        poller.notice_fork();
        if poller.operation_ring().is_some() { Backend::IoUring } else { poller.backend() }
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
