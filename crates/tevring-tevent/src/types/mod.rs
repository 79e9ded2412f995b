//! The objects behind `tevent.h`'s pointers, as plain data.
//!
//! They share a file because they point at each other: a context lists its events, an event knows
//! its context, and a back end's functions take both. What acts on them is in the folders above.

pub(crate) mod tracers;
pub(crate) mod waiting;

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use libc::timeval;
use tevring::engine::{Engine, Mailbox, SignalReader, Token};
use tevring::monitor::Monitor;

use self::tracers::{Kind, Tracers};
use self::waiting::Waiting;
use crate::support::alive_flag::AliveFlag;
use crate::support::log::Logger;
use crate::support::rc_cell::RcCell;
use crate::support::settings::BackendKind;
use crate::support::talloc::{Object, Parent};

pub(crate) type Text = *const c_char;
pub(crate) type Data = *mut c_void;
pub(crate) type Ev = *mut Context;

// Contexts.

/// `struct tevent_context`: a main context, or a wrapper round one.
pub(crate) struct Context {
    pub(crate) scope: Scope,
}

impl Object for Context {
    const NAME: &CStr = c"struct tevent_context";
}

/// The context through which an event was added.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) core: Rc<Core>,
    pub(crate) wrapper: Option<Rc<Wrapper>>,
}

/// The state behind a main context. It is counted, so that a handler may free the context.
pub(crate) struct Core {
    pub(crate) engine: Engine<*const Event>,
    /// Null once the context has been freed.
    pub(crate) ev: Cell<*mut Context>,
    pub(crate) ops: &'static Ops,
    pub(crate) logger: Logger,
    pub(crate) tracers: Tracers,
    pub(crate) monitor: Monitor,
    pub(crate) receiver: RcCell<Receiver>,
    pub(crate) signal_events: Cell<usize>,
    /// The thread on which this context last served signals, and the count of deliveries then.
    pub(crate) signals_seen: Cell<Option<(libc::pthread_t, u64)>>,
    pub(crate) backend_kind: Cell<BackendKind>,
    pub(crate) waiting: Waiting,
    pub(crate) nesting: Nesting,
    pub(crate) wrappers: Cell<usize>,
}

pub(crate) type NestingHook =
    unsafe extern "C" fn(*mut Context, *mut c_void, u32, bool, *mut c_void, *const c_char) -> c_int;

#[derive(Default)]
pub(crate) struct Nesting {
    pub(crate) allowed: Cell<bool>,
    pub(crate) level: Cell<u32>,
    pub(crate) hook: Cell<Option<(NestingHook, *mut c_void)>>,
}

pub(crate) struct Wrapper {
    /// Stays allocated while in use, even after it has been freed.
    pub(crate) object: Cell<Ev>,
    pub(crate) ops: *const WrapperOps,
    pub(crate) state: Data,
    pub(crate) in_use: Cell<bool>,
    /// Cleared when the wrapper is freed.
    pub(crate) alive: AliveFlag,
}

// Events.

/// What came with a handler.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) data: *mut c_void,
    pub(crate) name: *const c_char,
    pub(crate) location: *const c_char,
}

/// The first field of every event, so that a pointer to one is a pointer to the other.
pub(crate) struct Event {
    pub(crate) kind: Kind,
    /// Empty while the event is detached.
    pub(crate) core: RcCell<Core>,
    /// The wrapper through which it was added, while it is attached.
    pub(crate) wrapper: RcCell<Wrapper>,
    pub(crate) token: Cell<Option<Token>>,
    pub(crate) call: Cell<Call>,
    pub(crate) tag: Cell<u64>,
    /// How many calls of its handler are under way. It stays allocated until they return.
    pub(crate) busy: Cell<u32>,
    pub(crate) freed: Cell<bool>,
}

pub(crate) type FdHandler = unsafe extern "C" fn(*mut Context, *mut Fd, u16, *mut c_void);
pub(crate) type CloseFn = unsafe extern "C" fn(*mut Context, *mut Fd, c_int, *mut c_void);

/// `struct tevent_fd`.
#[repr(C)]
pub(crate) struct Fd {
    pub(crate) event: Event,
    pub(crate) fd: c_int,
    pub(crate) flags: Cell<u16>,
    pub(crate) handler: FdHandler,
    pub(crate) close_fn: Cell<Option<CloseFn>>,
}

impl Object for Fd {
    const NAME: &CStr = c"struct tevent_fd";
}

pub(crate) type TimerHandler = unsafe extern "C" fn(*mut Context, *mut Timer, timeval, *mut c_void);

/// `struct tevent_timer`.
#[repr(C)]
pub(crate) struct Timer {
    pub(crate) event: Event,
    pub(crate) deadline: Cell<timeval>,
    pub(crate) handler: Option<TimerHandler>,
}

impl Object for Timer {
    const NAME: &CStr = c"struct tevent_timer";
}

pub(crate) type ImmediateHandler = unsafe extern "C" fn(*mut Context, *mut Immediate, *mut c_void);

/// `struct tevent_immediate`.
#[repr(C)]
pub(crate) struct Immediate {
    pub(crate) event: Event,
    /// Taken when it starts to run, so that we can tell if it is scheduled again.
    pub(crate) handler: Cell<Option<ImmediateHandler>>,
    /// The generation in which a thread sent it, until the loop collects it; otherwise 0.
    pub(crate) sent_in: AtomicU32,
}

impl Object for Immediate {
    const NAME: &CStr = c"struct tevent_immediate";
}

pub(crate) type SignalHandler =
    unsafe extern "C" fn(*mut Context, *mut SignalEvent, c_int, c_int, *mut c_void, *mut c_void);

/// `struct tevent_signal`.
#[repr(C)]
pub(crate) struct SignalEvent {
    pub(crate) event: Event,
    pub(crate) number: c_int,
    pub(crate) flags: c_int,
    pub(crate) handler: Option<SignalHandler>,
    /// Present while the event is attached.
    pub(crate) reader: RefCell<Option<SignalReader>>,
}

impl Object for SignalEvent {
    const NAME: &CStr = c"struct tevent_signal";
}

// Messages from other threads.

/// The loop's end of the mailbox.
pub(crate) struct Receiver {
    pub(crate) mailbox: Arc<Mailbox<Message>>,
    pub(crate) spare: Cell<Vec<Message>>,
    pub(crate) proxies: Cell<usize>,
}

pub(crate) enum Message {
    /// For a context or, while it is alive, a wrapper.
    Immediate {
        immediate: *mut Immediate,
        handler: ImmediateHandler,
        call: Call,
        ev: *mut Context,
        wrapper: Option<AliveFlag>,
    },
    ProxyCall {
        proxy_call: *mut ProxyCall,
        proxy: *mut Proxy,
        alive: AliveFlag,
    },
}

// SAFETY: the sender gives up what a message points to, and only the loop's thread follows `ev`
// and `proxy`, after checking that they are alive.
unsafe impl Send for Message {}

/// `struct tevent_thread_proxy`. Other threads read only its mailbox and flag.
pub(crate) struct Proxy {
    pub(crate) mailbox: Arc<Mailbox<Message>>,
    pub(crate) alive: AliveFlag,
    pub(crate) receiver: Rc<Receiver>,
}

impl Object for Proxy {
    const NAME: &CStr = c"struct tevent_thread_proxy";
}

/// Owns what was sent through a proxy. It runs on an immediate of its own, because the handler
/// may send the caller's straight back to another thread.
pub(crate) struct ProxyCall {
    pub(crate) trigger: *mut Immediate,
    pub(crate) immediate: *mut Immediate,
    pub(crate) handler: ImmediateHandler,
    pub(crate) data: *mut c_void,
}

impl Object for ProxyCall {
    const NAME: &CStr = c"struct tevring_proxy_call";
}

// Tables of functions.

/// `struct tevent_ops`. A program may copy one of ours, override entries and delegate to the rest.
#[repr(C)]
pub(crate) struct Ops {
    pub(crate) context_init: unsafe extern "C" fn(Ev) -> c_int,
    pub(crate) add_fd: AddFd,
    pub(crate) set_fd_close_fn: unsafe extern "C" fn(*mut Fd, Option<CloseFn>),
    pub(crate) get_fd_flags: unsafe extern "C" fn(*mut Fd) -> u16,
    pub(crate) set_fd_flags: unsafe extern "C" fn(*mut Fd, u16),
    pub(crate) add_timer: AddTimer,
    pub(crate) schedule_immediate: Schedule,
    pub(crate) add_signal: Option<AddSignal>,
    pub(crate) loop_once: unsafe extern "C" fn(Ev, Text) -> c_int,
    pub(crate) loop_wait: unsafe extern "C" fn(Ev, Text) -> c_int,
}

/// `struct tevent_wrapper_ops`. Each pair is the hook before a handler, and the one after.
#[repr(C)]
pub(crate) struct WrapperOps {
    pub(crate) name: Text,
    pub(crate) before_use: Option<unsafe extern "C" fn(Ev, Data, Ev, Text) -> bool>,
    pub(crate) after_use: Option<unsafe extern "C" fn(Ev, Data, Ev, Text)>,
    pub(crate) fd: [Option<FdHook>; 2],
    pub(crate) timer: [Option<TimerHook>; 2],
    pub(crate) immediate: [Option<ImmediateHook>; 2],
    pub(crate) signal: [Option<SignalHook>; 2],
}

type FdHook = unsafe extern "C" fn(Ev, Data, Ev, Data, u16, Text, Text);
type TimerHook = unsafe extern "C" fn(Ev, Data, Ev, Data, timeval, timeval, Text, Text);
type ImmediateHook = unsafe extern "C" fn(Ev, Data, Ev, Data, Text, Text);
type SignalHook = unsafe extern "C" fn(Ev, Data, Ev, Data, c_int, c_int, Data, Text, Text);
type AddFd =
    unsafe extern "C" fn(Ev, Parent, c_int, u16, Option<FdHandler>, Data, Text, Text) -> *mut Fd;
type AddTimer =
    unsafe extern "C" fn(Ev, Parent, timeval, Option<TimerHandler>, Data, Text, Text) -> *mut Timer;
type Schedule =
    unsafe extern "C" fn(*mut Immediate, Ev, Option<ImmediateHandler>, Data, Text, Text);
type AddSignal = unsafe extern "C" fn(
    Ev,
    Parent,
    c_int,
    c_int,
    Option<SignalHandler>,
    Data,
    Text,
    Text,
) -> *mut SignalEvent;
