//! Immediates from other threads: threaded contexts and thread proxies, on one mailbox.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use tevring::engine::Mailbox;

use crate::event::immediate::{_tevent_create_immediate, _tevent_schedule_immediate};
use crate::support::alive_flag::Presence;
use crate::support::log::hard_abort;
use crate::support::process::{errno_of, fail};
use crate::support::talloc::{self, Object, Parent};
use crate::types::{
    Call, Context, Core, Immediate, ImmediateHandler, Mail, Message, Parcel, Proxy,
};

impl Message {
    unsafe fn discard(self) {
        // SAFETY: the caller vouches that the message has not been acted on.
        unsafe {
            match self {
                Self::Immediate { immediate, .. } => (*immediate).arrive(),
                Self::Parcel { parcel, .. } => drop(talloc::free(parcel)),
            }
        }
    }
}

impl Mail {
    fn of(core: &Core) -> Option<Rc<Self>> {
        if let Some(mail) = core.mail.borrow().as_ref().filter(|mail| mail.mailbox.is_ours()) {
            return Some(mail.clone());
        }
        let notifier = core.engine.notifier().map_err(|error| fail(errno_of(&error), ())).ok()?;
        let mail = Rc::new(Self {
            mailbox: Arc::new(Mailbox::new(notifier)),
            spare: Cell::default(),
            proxies: Cell::new(0),
        });
        core.mail.replace(Some(mail.clone()));
        Some(mail)
    }

    #[inline]
    pub(crate) fn has_any(&self) -> bool {
        self.mailbox.has_mail()
    }

    pub(crate) fn has_proxies(&self) -> bool {
        self.proxies.get() > 0
    }

    /// Schedules what has arrived: immediates in order, and parcels newest first, as tevent does.
    pub(crate) fn deliver(&self, core: &Core) {
        let (mut messages, mut parcels, mut strays) = (self.spare.take(), Vec::new(), Vec::new());
        self.mailbox.collect(usize::MAX, &mut messages);
        // SAFETY: each message is acted on once, and its context or proxy is present.
        unsafe {
            for message in messages.drain(..) {
                match message {
                    Message::Immediate { immediate, handler, call, ev, ref wrapper }
                        if wrapper.as_ref().is_none_or(Presence::holds) =>
                    {
                        (*immediate).arrive();
                        _tevent_schedule_immediate(
                            immediate,
                            ev,
                            Some(handler),
                            call.data,
                            call.name,
                            call.location,
                        );
                    }
                    Message::Parcel { parcel, proxy, ref presence } if presence.holds() => {
                        talloc::steal(proxy.cast(), parcel);
                        parcels.push(parcel);
                    }
                    Message::Immediate { .. } => message.discard(),
                    Message::Parcel { .. } => strays.push(message),
                }
            }
            for parcel in parcels.into_iter().rev() {
                Parcel::schedule(parcel, core.ev.get(), Parcel::open);
            }
            // Last, because their destructors may free a proxy or the context.
            strays.into_iter().for_each(|message| message.discard());
        }
        self.spare.set(messages);
    }

    pub(crate) fn close(&self) {
        let mut messages = self.mailbox.close();
        // A parcel's destructor may free an immediate, so those are let go first.
        messages.sort_by_key(|message| matches!(message, Message::Parcel { .. }));
        // SAFETY: these were still in the mailbox.
        messages.into_iter().for_each(|message| unsafe { message.discard() });
    }
}

/// `struct tevent_threaded_context`. Any thread may read it.
struct Threaded {
    mailbox: Arc<Mailbox<Message>>,
    ev: *mut Context,
    wrapper: Option<Presence>,
}

impl Object for Threaded {
    const NAME: &CStr = c"struct tevent_threaded_context";
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_threaded_context_create(
    parent: Parent,
    ev: *mut Context,
) -> *mut Threaded {
    unsafe extern "C" fn destroy(threaded: *mut Threaded) -> c_int {
        // SAFETY: talloc calls this once, and then frees the memory.
        unsafe { threaded.drop_in_place() };
        0
    }
    // SAFETY: the C contract.
    unsafe {
        let scope = &(*ev).scope;
        if scope.main().is_none() {
            return fail(libc::EINVAL, ptr::null_mut());
        }
        let Some(mail) = Mail::of(&scope.core) else { return ptr::null_mut() };
        let wrapper = scope.wrapper.as_ref().map(|wrapper| wrapper.presence.clone());
        let threaded = talloc::new(parent, Threaded { mailbox: mail.mailbox.clone(), ev, wrapper });
        if !threaded.is_null() {
            talloc::set_destructor(threaded, Some(destroy));
        }
        threaded
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_threaded_schedule_immediate(
    threaded: *const Threaded,
    immediate: *mut Immediate,
    handler: Option<ImmediateHandler>,
    data: *mut c_void,
    name: *const c_char,
    location: *const c_char,
) {
    // SAFETY: the C contract. The handler may free `threaded` the moment the message is sent, so
    // we keep the mailbox alive ourselves.
    let (mailbox, ev, wrapper) =
        unsafe { ((*threaded).mailbox.clone(), (*threaded).ev, (*threaded).wrapper.clone()) };
    if wrapper.as_ref().is_none_or(Presence::holds) {
        let _ = mailbox.send((), |()| {
            // SAFETY: the C contract; the immediate is this thread's until it has been sent.
            let sent = unsafe { &*immediate };
            let Some(handler) = handler.filter(|_| sent.is_idle()) else {
                hard_abort("a thread scheduled an immediate that is in use, or gave it no handler");
            };
            sent.depart();
            Message::Immediate {
                immediate,
                handler,
                call: Call { data, name, location },
                ev,
                wrapper,
            }
        });
    }
}

impl Parcel {
    unsafe fn schedule(parcel: *mut Self, ev: *mut Context, step: ImmediateHandler) {
        let name = Self::NAME.as_ptr();
        // SAFETY: the caller vouches for the parcel and the context.
        unsafe {
            _tevent_schedule_immediate((*parcel).carrier, ev, Some(step), parcel.cast(), name, name)
        };
    }

    unsafe extern "C" fn open(ev: *mut Context, carrier: *mut Immediate, parcel: *mut c_void) {
        // SAFETY: the carrier is the parcel's child, and outlasts this call. While it is attached,
        // neither the parcel nor the context has been freed.
        unsafe {
            let Self { immediate, handler, data, .. } = *parcel.cast();
            handler(ev, immediate, data);
            if (*carrier).is_attached() {
                Self::schedule(parcel.cast(), ev, Self::dispose);
            }
        }
    }

    unsafe extern "C" fn dispose(_: *mut Context, _: *mut Immediate, parcel: *mut c_void) {
        // SAFETY: the carrier is the parcel's child, so the parcel is live.
        unsafe { talloc::free(parcel) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_thread_proxy_create(ev: *mut Context) -> *mut Proxy {
    unsafe extern "C" fn destroy(proxy: *mut Proxy) -> c_int {
        // SAFETY: talloc calls this once, and then frees the memory.
        let Proxy { presence, mail, .. } = unsafe { proxy.read() };
        presence.withdraw();
        mail.proxies.set(mail.proxies.get() - 1);
        0
    }
    // SAFETY: the C contract.
    unsafe {
        let scope = &(*ev).scope;
        if scope.wrapper.is_some() {
            return fail(libc::EINVAL, ptr::null_mut());
        }
        let Some(mail) = Mail::of(&scope.core) else { return ptr::null_mut() };
        let proxy = talloc::new(
            ev.cast(),
            Proxy { mailbox: mail.mailbox.clone(), presence: Presence::new(), mail: mail.clone() },
        );
        if !proxy.is_null() {
            mail.proxies.set(mail.proxies.get() + 1);
            talloc::set_destructor(proxy, Some(destroy));
        }
        proxy
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_thread_proxy_schedule(
    proxy: *mut Proxy,
    immediate: *mut *mut Immediate,
    handler: ImmediateHandler,
    data: *mut *mut c_void,
) {
    // SAFETY: the C contract. The parcel has no parent, so it is this thread's until it is sent.
    unsafe {
        let (mailbox, presence) = ((*proxy).mailbox.clone(), (*proxy).presence.clone());
        let null = ptr::null_mut();
        let parcel = talloc::new(
            ptr::null(),
            Parcel { carrier: null, immediate: null, handler, data: null.cast() },
        );
        let carrier = if parcel.is_null() {
            null
        } else {
            _tevent_create_immediate(parcel.cast(), Parcel::NAME.as_ptr())
        };
        if carrier.is_null() {
            // The caller's pointers are left as they were, which is the only way to tell it.
            talloc::free(parcel);
            return;
        }
        (*parcel).carrier = carrier;
        (*parcel).immediate = talloc::take(parcel.cast(), immediate);
        if !data.is_null() {
            (*parcel).data = talloc::take(parcel.cast(), data);
        }
        if mailbox.send((), |()| Message::Parcel { parcel, proxy, presence }).is_err() {
            talloc::free(parcel);
        }
    }
}
