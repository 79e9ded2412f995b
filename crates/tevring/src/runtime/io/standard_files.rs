//! What a thread's handles to descriptors 0 to 2 share, so that their calls keep one order.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::{fmt, io};

use rustix::fs::fcntl_getfl;

use super::methods::Handle;
use crate::callback::Context;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::runtime::fs::{File, WriteOrder};
use crate::runtime::{context_is_gone, with_current};
use crate::sys::file::{Inode, identify, link_to, reopen};
use crate::sys::stdio::Standard;
use crate::sys::thread_bound::ThreadBound;

/// It outlasts the handles, and with it what their last calls have left under way.
struct Shared {
    fd: Descriptor,
    /// The program may put another file behind the number.
    inode: Option<Inode>,
    order: WriteOrder,
    reopened: Weak<Reopened>,
}

thread_local! {
    static SHARED: RefCell<[Option<Shared>; 3]> = const { RefCell::new([None, None, None]) };
}

/// Lends a FIFO or terminal a non-blocking descriptor of its own, without which its calls need a
/// thread. That goes with the last handle, or it would keep a reader from seeing the end.
struct Reopened {
    which: Standard,
    fd: Descriptor,
    was_tried: Cell<bool>,
}

impl Reopened {
    fn new(which: Standard, fd: &Descriptor) -> Self {
        let this = Self { which, fd: fd.clone(), was_tried: Cell::new(false) };
        // A pipe that has no name is likely to take `RWF_NOWAIT`, and so need none.
        let has_name = || std::fs::read_link(link_to(which.fd())).is_ok_and(|it| it.is_absolute());
        if fd.0.kind() == Kind::Device || fd.0.kind() == Kind::Pipe && has_name() {
            this.open();
        }
        this
    }

    fn open(&self) {
        let fd = self.which.fd();
        if !self.was_tried.replace(true) && !self.which.may_be_locked() {
            let anew = fcntl_getfl(fd).ok().and_then(|flags| reopen(fd, flags));
            self.fd.0.reopened.set(anew.map(Box::new));
        }
    }
}

impl Drop for Reopened {
    fn drop(&mut self) {
        if let Some(reopened) = self.fd.0.reopened.take()
            && self.which.may_be_locked()
        {
            std::mem::forget(reopened);
        }
    }
}

/// Makes the thread's entry for `which` that of the present file and context.
fn refresh<'a>(all: &'a mut [Option<Shared>; 3], which: Standard, ctx: &Context) -> &'a mut Shared {
    let inode = identify(which.fd()).ok().map(|(_, inode)| inode);
    let is_current = |shared: &Shared| shared.inode == inode && ctx.owns(&shared.fd);
    let outputs = if which == Standard::Input { &[] } else { &all[1..] };
    let order = outputs.iter().flatten().find(|it| it.inode == inode).map(|it| it.order.clone());
    let place = &mut all[which as usize];
    let earlier = place.take_if(|shared| !is_current(shared)).filter(|it| it.inode == inode);
    place.get_or_insert_with(|| {
        let fd = ctx.descriptor(which.never_to_be_closed());
        fd.keep_open();
        // What a worker thread had read for a dropped call.
        let take = || earlier.as_ref()?.fd.0.unread.take_data(usize::MAX, || false)?.ok();
        let unread = Vec::from_iter(std::iter::from_fn(take).flat_map(|kept| kept.bytes));
        if !unread.is_empty() {
            fd.put_back_bytes(unread);
        }
        Shared { fd, inode, order: order.unwrap_or_default(), reopened: Weak::new() }
    })
}

pub(in crate::runtime) struct StandardHandle {
    pub(super) which: Standard,
    open: Option<(File, ThreadBound<Rc<Reopened>>)>,
}

impl StandardHandle {
    pub(super) fn new(which: Standard) -> Self {
        Self { which, open: None }
    }

    fn open_in(&mut self, shared: &mut Shared) -> io::Result<&mut File> {
        let own = self.open.as_ref().map(|(file, _)| file.descriptor()).transpose()?;
        if own.is_some_and(|own| !Rc::ptr_eq(&own.0, &shared.fd.0)) {
            self.open = None;
        }
        let open = self.open.get_or_insert_with(|| {
            let reopen = || Rc::new(Reopened::new(self.which, &shared.fd));
            let reopened = shared.reopened.upgrade().unwrap_or_else(reopen);
            shared.reopened = Rc::downgrade(&reopened);
            (File::standard(shared.fd.clone(), shared.order.clone()), ThreadBound::new(reopened))
        });
        if shared.fd.0.refuses_nowait.get() {
            open.1.get()?.open();
        }
        Ok(&mut open.0)
    }
}

impl Handle for StandardHandle {
    fn file(&mut self) -> io::Result<&mut File> {
        self.open.as_ref().map(|(file, _)| file.state()).transpose()?;
        with_current(|ctx| {
            SHARED.try_with(|all| {
                let all = &mut *all.borrow_mut();
                self.open_in(refresh(all, self.which, ctx))
            })
        })?
        .map_err(|_| context_is_gone())?
    }
}

impl fmt::Debug for StandardHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.which as i32).fmt(f)
    }
}
