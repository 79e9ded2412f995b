//! Queues, in which requests take turns. Only the head is triggered, and it stays until it is freed.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use super::call_depth;
use super::finish::_tevent_req_done;
use tevring::monitor::Kind;

use super::list::{Links, List, Member};
use super::naming::name_handler_after;
use super::own::create_stateless;
use super::tevent_req_received;
use super::types::{Named, Request, State};
use crate::context::trace::trace_queue_entry;
use crate::event::immediate::{_tevent_create_immediate, _tevent_schedule_immediate};
use crate::support::call_depth::Step;
use crate::support::log::hard_abort;
use crate::support::talloc::{self, Object, Parent};
use crate::types::tracers::EventPoint;
use crate::types::{Context, Immediate, Scope};

type TriggerFn = unsafe extern "C" fn(*mut Request, *mut c_void);

struct Queue {
    entries: List<Entry>,
    length: Cell<usize>,
    running: Cell<bool>,
    /// A child of the queue, which triggers the head.
    immediate: Cell<*mut Immediate>,
}

impl Object for Queue {
    const NAME: &CStr = c"struct tevent_queue";
}

/// A child of its request.
struct Entry {
    /// Null once the entry has left.
    queue: Cell<*mut Queue>,
    links: Links<Entry>,
    request: *mut Request,
    /// None once the entry has left.
    context: Cell<Option<Scope>>,
    /// Without a function the entry only blocks the queue.
    trigger: Named<TriggerFn>,
    trigger_data: *mut c_void,
    triggered: Cell<bool>,
    tag: Cell<u64>,
}

impl Object for Entry {
    const NAME: &CStr = c"struct tevent_queue_entry";
}

impl Member for Entry {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl Entry {
    /// Null once the context, or its main context, has been freed.
    fn context(&self) -> *mut Context {
        let scope = self.context.take();
        let context = scope.as_ref().map_or(ptr::null_mut(), Scope::usable);
        self.context.set(scope);
        context
    }

    fn report(&self, step: Step) {
        // SAFETY: a request outlives its children.
        unsafe { call_depth::report(step, self.request, self.trigger.name) }
    }
}

impl Queue {
    /// The head, if it is waiting to be triggered and can be.
    fn due(&self) -> Option<*mut Entry> {
        let head = self.entries.first();
        // SAFETY: entries leave the list when they are freed.
        let entry = unsafe { head.as_ref() }?;
        (self.running.get() && !entry.triggered.get() && !entry.context().is_null()).then_some(head)
    }
}

unsafe fn trace(entry: *mut Entry, point: EventPoint) {
    // SAFETY: the caller vouches for the entry, and its scope for the context.
    unsafe {
        let context = (*entry).context();
        if !context.is_null() {
            trace_queue_entry(context, entry.cast(), point);
        }
    }
}

unsafe fn schedule_head(queue: *mut Queue) {
    let (name, location) = (c"tevent_queue_immediate_trigger".as_ptr(), c"tevent_queue".as_ptr());
    // SAFETY: the caller vouches for the queue, whose immediate cannot run after it is gone.
    unsafe {
        if let Some(head) = (*queue).due() {
            let immediate = (*queue).immediate.get();
            _tevent_schedule_immediate(
                immediate,
                (*head).context(),
                Some(on_turn),
                queue.cast(),
                name,
                location,
            );
        }
    }
}

unsafe extern "C" fn on_turn(ev: *mut Context, _: *mut Immediate, queue: *mut c_void) {
    // SAFETY: `schedule_head` passed the immediate's parent.
    unsafe {
        if let Some(head) = (*queue.cast::<Queue>()).due() {
            if let Some(request) = (*head).request.as_ref() {
                name_handler_after(request, &(*ev).scope.core, Kind::Immediate);
            }
            (*head).report(Step::QueueTrigger);
            trigger(head);
        }
    }
}

unsafe fn trigger(entry: *mut Entry) {
    // SAFETY: the caller vouches for the entry. The trigger function comes last.
    unsafe {
        (*entry).triggered.set(true);
        trace(entry, EventPoint::BeforeHandler);
        if let Some(function) = (*entry).trigger.function {
            function((*entry).request, (*entry).trigger_data);
        }
    }
}

/// Appends an entry, without triggering anything. Null if memory is short.
unsafe fn enter(
    queue: *mut Queue,
    context: *mut Context,
    request: *mut Request,
    trigger: Named<TriggerFn>,
    trigger_data: *mut c_void,
) -> *mut Entry {
    let entry = Entry {
        queue: Cell::new(queue),
        links: Links::new(),
        request,
        context: Cell::new(None),
        trigger,
        trigger_data,
        triggered: Cell::new(false),
        tag: Cell::new(0),
    };
    // SAFETY: the caller vouches for the pointers, and the destructor takes the entry out of the list.
    unsafe {
        let entry = talloc::new(request.cast(), entry);
        if entry.is_null() {
            return entry;
        }
        if !context.is_null() {
            (*entry).context.set(Some(Scope::new(context)));
        }
        talloc::set_destructor(entry, Some(leave));
        (*queue).entries.push(entry);
        (*queue).length.update(|length| length + 1);
        trace(entry, EventPoint::Attach);
        (*entry).report(Step::QueueEnter);
        entry
    }
}

/// An entry's destructor.
unsafe extern "C" fn leave(entry: *mut Entry) -> c_int {
    // SAFETY: the caller vouches for the entry. While that points to a queue, the queue is alive and lists it.
    unsafe {
        let queue = (*entry).queue.get();
        if queue.is_null() {
            return 0;
        }
        trace(entry, EventPoint::Detach);
        // tevent reports the head here, whichever entry leaves.
        (*(*queue).entries.first()).report(Step::QueueLeave);
        (*entry).queue.set(ptr::null_mut());
        (*entry).context.set(None);
        (*queue).entries.remove(&*entry);
        (*queue).length.update(|length| length - 1);
        schedule_head(queue);
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_queue_create(
    owner: Parent,
    name: *const c_char,
    location: *const c_char,
) -> *mut Queue {
    let empty = Queue {
        entries: List::new(),
        length: Cell::new(0),
        running: Cell::new(true),
        immediate: Cell::new(ptr::null_mut()),
    };
    // SAFETY: the C contract.
    unsafe {
        let queue = talloc::new(owner, empty);
        if queue.is_null() {
            return queue;
        }
        // Nothing reads the name, but it identifies the queue in talloc's reports.
        let name = talloc::talloc_strdup(queue.cast(), name);
        let immediate = _tevent_create_immediate(queue.cast(), location);
        if name.is_null() || immediate.is_null() {
            talloc::free(queue);
            return ptr::null_mut();
        }
        (*queue).immediate.set(immediate);
        talloc::set_destructor(queue, Some(destroy));
        queue
    }
}

unsafe extern "C" fn destroy(queue: *mut Queue) -> c_int {
    // SAFETY: talloc keeps an object while its destructor runs, and listed entries are alive.
    unsafe {
        (*queue).running.set(false);
        while !(*queue).entries.first().is_null() {
            let head = (*queue).entries.first();
            // Leaving first makes progress even if talloc refuses the free.
            leave(head);
            talloc::free(head);
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_queue_add_entry(
    queue: *mut Queue,
    context: *mut Context,
    request: *mut Request,
    function: Option<TriggerFn>,
    name: *const c_char,
    data: *mut c_void,
) -> *mut Entry {
    // SAFETY: the C contract.
    unsafe {
        let entry = enter(queue, context, request, Named { function, name }, data);
        schedule_head(queue);
        entry
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_queue_add_optimize_empty(
    queue: *mut Queue,
    context: *mut Context,
    request: *mut Request,
    function: Option<TriggerFn>,
    name: *const c_char,
    data: *mut c_void,
) -> *mut Entry {
    // SAFETY: the C contract. The trigger comes last.
    unsafe {
        let entry = enter(queue, context, request, Named { function, name }, data);
        // With a callback in place, finishing here would surprise whoever set it.
        if (*queue).due() == Some(entry) && (*request).callback.get().function.is_none() {
            trigger(entry);
        } else {
            schedule_head(queue);
        }
        entry
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_queue_add(
    queue: *mut Queue,
    context: *mut Context,
    request: *mut Request,
    function: Option<TriggerFn>,
    name: *const c_char,
    data: *mut c_void,
) -> bool {
    // SAFETY: the C contract.
    unsafe { !_tevent_queue_add_entry(queue, context, request, function, name, data).is_null() }
}

/// Defines the spelling from before tevent 0.15, which does not name the trigger function.
macro_rules! without_name {
    ($old:ident, $new:ident, $result:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $old(
            queue: *mut Queue,
            context: *mut Context,
            request: *mut Request,
            function: Option<TriggerFn>,
            data: *mut c_void,
        ) -> $result {
            // SAFETY: the C contract.
            unsafe { $new(queue, context, request, function, ptr::null(), data) }
        }
    };
}

without_name!(tevent_queue_add, _tevent_queue_add, bool);
without_name!(tevent_queue_add_entry, _tevent_queue_add_entry, *mut Entry);
without_name!(tevent_queue_add_optimize_empty, _tevent_queue_add_optimize_empty, *mut Entry);

#[unsafe(no_mangle)]
extern "C" fn tevent_queue_entry_untrigger(entry: &Entry) {
    // SAFETY: while an entry points to a queue, the queue is alive.
    match unsafe { entry.queue.get().as_ref() } {
        Some(queue) if queue.running.get() => {
            hard_abort("tevent_queue_entry_untrigger() on a running queue")
        }
        Some(queue) if ptr::eq(queue.entries.first(), entry) => entry.triggered.set(false),
        _ => hard_abort(
            "tevent_queue_entry_untrigger() on an entry that is not the head of its queue",
        ),
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_queue_entry_set_tag(entry: Option<&Entry>, tag: u64) {
    if let Some(entry) = entry {
        entry.tag.set(tag);
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_queue_entry_get_tag(entry: Option<&Entry>) -> u64 {
    entry.map_or(0, |entry| entry.tag.get())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_queue_start(queue: *mut Queue) {
    // SAFETY: the C contract.
    unsafe {
        if !(*queue).running.replace(true) {
            schedule_head(queue);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_queue_stop(queue: &Queue) {
    queue.running.set(false);
}

#[unsafe(no_mangle)]
extern "C" fn tevent_queue_length(queue: &Queue) -> usize {
    queue.length.get()
}

#[unsafe(no_mangle)]
extern "C" fn tevent_queue_running(queue: &Queue) -> bool {
    queue.running.get()
}

const WAIT_TRIGGER: *const c_char = c"tevent_queue_wait_trigger".as_ptr();

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_queue_wait_send(
    owner: Parent,
    context: *mut Context,
    queue: *mut Queue,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        let request =
            create_stateless(owner, c"struct tevent_queue_wait_state", c"tevent_queue_wait_send");
        if !request.is_null()
            && !_tevent_queue_add(
                queue,
                context,
                request,
                Some(end_wait),
                WAIT_TRIGGER,
                ptr::null_mut(),
            )
        {
            talloc::free(request);
            return ptr::null_mut();
        }
        request
    }
}

unsafe extern "C" fn end_wait(request: *mut Request, _: *mut c_void) {
    // SAFETY: a trigger is given its entry's parent.
    unsafe { _tevent_req_done(request, WAIT_TRIGGER) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_queue_wait_recv(request: *mut Request) -> bool {
    // SAFETY: the C contract.
    unsafe {
        let reached_head = (*request).state.get() == State::DONE;
        tevent_req_received(request);
        reached_head
    }
}
