//! Immediates from other threads: threaded contexts and thread proxies, on one mailbox.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use tevring::engine::Mailbox;

use crate::event::immediate::{_tevent_create_immediate, _tevent_schedule_immediate};
use crate::support::alive_flag::AliveFlag;
use crate::support::log::hard_abort;
use crate::support::process::{errno_of, fail};
use crate::support::talloc::{self, Object, Parent};
use crate::types::{
    Call, Context, Core, Immediate, ImmediateHandler, Message, Proxy, ProxyCall, Receiver,
};

impl Message {
    unsafe fn discard(self) {
        // SAFETY: the caller vouches that the message has not been acted on.
        unsafe {
            match self {
                Self::Immediate { immediate, .. } => (*immediate).mark_received(),
                Self::ProxyCall { proxy_call, .. } => drop(talloc::free(proxy_call)),
            }
        }
    }
}

impl Receiver {
    fn of(core: &Core) -> Option<Rc<Self>> {
        if let Some(receiver) = core.receiver.get().filter(|receiver| receiver.mailbox.is_ours()) {
            return Some(receiver);
        }
        let notifier = core.engine.notifier().map_err(|error| fail(errno_of(&error), ())).ok()?;
        let receiver = Rc::new(Self {
            mailbox: Arc::new(Mailbox::new(notifier)),
            spare: Cell::default(),
            proxies: Cell::new(0),
        });
        core.receiver.set(Some(receiver.clone()));
        Some(receiver)
    }

    #[inline]
    pub(crate) fn has_any(&self) -> bool {
        self.mailbox.has_mail()
    }

    pub(crate) fn has_proxies(&self) -> bool {
        self.proxies.get() > 0
    }

    /// Schedules what has arrived: immediates in order, and proxy calls newest first, as tevent does.
    #[inline(never)]
    pub(crate) fn deliver(&self, core: &Core) {
        let (mut messages, mut proxy_calls, mut orphans) =
            (self.spare.take(), Vec::new(), Vec::new());
        self.mailbox.collect(usize::MAX, &mut messages);
        // SAFETY: each message is acted on once, and its context or proxy is alive.
        unsafe {
            for message in messages.drain(..) {
                match message {
                    Message::Immediate { immediate, handler, call, ev, ref wrapper }
                        if wrapper.as_ref().is_none_or(AliveFlag::is_set) =>
                    {
                        (*immediate).mark_received();
                        _tevent_schedule_immediate(
                            immediate,
                            ev,
                            Some(handler),
                            call.data,
                            call.name,
                            call.location,
                        );
                    }
                    Message::ProxyCall { proxy_call, proxy, ref alive } if alive.is_set() => {
                        talloc::steal(proxy.cast(), proxy_call);
                        proxy_calls.push(proxy_call);
                    }
                    Message::Immediate { .. } => message.discard(),
                    Message::ProxyCall { .. } => orphans.push(message),
                }
            }
            for proxy_call in proxy_calls.into_iter().rev() {
                ProxyCall::schedule(proxy_call, core.ev.get(), ProxyCall::open);
            }
            // Last, because their destructors may free a proxy or the context.
            orphans.into_iter().for_each(|message| message.discard());
        }
        self.spare.set(messages);
    }

    pub(crate) fn close(&self) {
        let mut messages = self.mailbox.close();
        // A proxy call's destructor may free an immediate, so those are let go first.
        messages.sort_by_key(|message| matches!(message, Message::ProxyCall { .. }));
        // SAFETY: these were still in the mailbox.
        messages.into_iter().for_each(|message| unsafe { message.discard() });
    }
}

/// `struct tevent_threaded_context`. Any thread may read it.
struct Threaded {
    mailbox: Arc<Mailbox<Message>>,
    ev: *mut Context,
    wrapper: Option<AliveFlag>,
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
        let Some(receiver) = Receiver::of(&scope.core) else { return ptr::null_mut() };
        tevring::engine::keep_room_for_buffers();
        let wrapper = scope.wrapper.as_ref().map(|wrapper| wrapper.alive.clone());
        let threaded =
            talloc::new(parent, Threaded { mailbox: receiver.mailbox.clone(), ev, wrapper });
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
    if wrapper.as_ref().is_none_or(AliveFlag::is_set) {
        let _ = mailbox.send((), |()| {
            // SAFETY: the C contract; the immediate is this thread's until it has been sent.
            let sent = unsafe { &*immediate };
            let Some(handler) = handler.filter(|_| sent.is_idle()) else {
                hard_abort("a thread scheduled an immediate that is in use, or gave it no handler");
            };
            sent.mark_sent();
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

impl ProxyCall {
    unsafe fn schedule(proxy_call: *mut Self, ev: *mut Context, step: ImmediateHandler) {
        let name = Self::NAME.as_ptr();
        // SAFETY: the caller vouches for the proxy call and the context.
        unsafe {
            _tevent_schedule_immediate(
                (*proxy_call).trigger,
                ev,
                Some(step),
                proxy_call.cast(),
                name,
                name,
            )
        };
    }

    unsafe extern "C" fn open(ev: *mut Context, trigger: *mut Immediate, proxy_call: *mut c_void) {
        // SAFETY: the trigger is the proxy call's child, and outlasts this call. While it is attached,
        // neither the proxy call nor the context has been freed.
        unsafe {
            let Self { immediate, handler, data, .. } = *proxy_call.cast();
            handler(ev, immediate, data);
            if (*trigger).is_attached() {
                Self::schedule(proxy_call.cast(), ev, Self::dispose);
            }
        }
    }

    unsafe extern "C" fn dispose(_: *mut Context, _: *mut Immediate, proxy_call: *mut c_void) {
        // SAFETY: the trigger is the proxy call's child, so the proxy call is live.
        unsafe { talloc::free(proxy_call) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_thread_proxy_create(ev: *mut Context) -> *mut Proxy {
    unsafe extern "C" fn destroy(proxy: *mut Proxy) -> c_int {
        // SAFETY: talloc calls this once, and then frees the memory.
        let Proxy { alive, receiver, .. } = unsafe { proxy.read() };
        alive.clear();
        receiver.proxies.set(receiver.proxies.get() - 1);
        0
    }
    // SAFETY: the C contract.
    unsafe {
        let scope = &(*ev).scope;
        if scope.wrapper.is_some() {
            return fail(libc::EINVAL, ptr::null_mut());
        }
        let Some(receiver) = Receiver::of(&scope.core) else { return ptr::null_mut() };
        let proxy = talloc::new(
            ev.cast(),
            Proxy {
                mailbox: receiver.mailbox.clone(),
                alive: AliveFlag::new(),
                receiver: receiver.clone(),
            },
        );
        if !proxy.is_null() {
            receiver.proxies.set(receiver.proxies.get() + 1);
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
    // SAFETY: the C contract. The proxy call has no parent, so it is this thread's until it is sent.
    unsafe {
        let (mailbox, alive) = ((*proxy).mailbox.clone(), (*proxy).alive.clone());
        let null = ptr::null_mut();
        let proxy_call = talloc::new(
            ptr::null(),
            ProxyCall { trigger: null, immediate: null, handler, data: null.cast() },
        );
        let trigger = if proxy_call.is_null() {
            null
        } else {
            _tevent_create_immediate(proxy_call.cast(), ProxyCall::NAME.as_ptr())
        };
        if trigger.is_null() {
            // The caller's pointers are left as they were, which is the only way to tell it.
            talloc::free(proxy_call);
            return;
        }
        (*proxy_call).trigger = trigger;
        (*proxy_call).immediate = talloc::take(proxy_call.cast(), immediate);
        if !data.is_null() {
            (*proxy_call).data = talloc::take(proxy_call.cast(), data);
        }
        if mailbox.send((), |()| Message::ProxyCall { proxy_call, proxy, alive }).is_err() {
            talloc::free(proxy_call);
        }
    }
}
