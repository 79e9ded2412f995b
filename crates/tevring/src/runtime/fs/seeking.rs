//! A seek that a trait's caller has started, and need not come back for.

use std::cell::{Cell, RefCell};
use std::io::{self, SeekFrom};
use std::task::{Context, Poll, ready};

use super::writing::poll_operation;
use crate::callback::Awaited;
use crate::op::internal::Seek;
use crate::resource::descriptor::Descriptor;

#[derive(Debug, Default)]
pub(super) struct Seeking {
    pub(super) to: Cell<Option<SeekFrom>>,
    seek: RefCell<Option<Awaited>>,
}

impl Seeking {
    /// Makes the seek, if one has been started, and gives the new position.
    pub(super) fn poll(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Option<u64>>> {
        let Some(to) = self.to.get() else { return Poll::Ready(Ok(None)) };
        let position = ready!(poll_operation(&self.seek, cx, || Seek::new(fd, to)));
        self.to.set(None);
        Poll::Ready(position?.map(Some))
    }
}
