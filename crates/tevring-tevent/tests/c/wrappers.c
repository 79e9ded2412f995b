/* Wrapper contexts. */
#include "harness/test.h"

#define HOOK_ARGUMENTS \
    struct tevent_context *wrapper, void *state, struct tevent_context *main_ev
#define HOOK(name, ...)                                                                     \
    static void name(HOOK_ARGUMENTS, __VA_ARGS__, const char *handler, const char *where) { \
        CHECK(event && handler && strstr(where, "events.c"));                               \
        hooked(wrapper, state, main_ev, #name);                                             \
    }
#define HOOKS(kind, ...) HOOK(before_##kind, __VA_ARGS__) HOOK(after_##kind, __VA_ARGS__)

static void hooked(HOOK_ARGUMENTS, const char *name) {
    CHECK(tevent_context_is_wrapper(wrapper) && main_ev == ev);
    TEXT(talloc_get_name(state), "struct job");
    note("%s", name);
}

HOOKS(fd, struct tevent_fd *event, UNUSED uint16_t flags)
HOOKS(timer, struct tevent_timer *event, UNUSED struct timeval due, UNUSED struct timeval now)
HOOKS(immediate, struct tevent_immediate *event)
HOOKS(signal, struct tevent_signal *event, UNUSED int number, UNUSED int count, UNUSED void *info)

static bool use_is_refused;

static bool before_use(HOOK_ARGUMENTS, UNUSED const char *where) {
    hooked(wrapper, state, main_ev, "push");
    return !use_is_refused;
}

static void after_use(HOOK_ARGUMENTS, UNUSED const char *where) {
    hooked(wrapper, state, main_ev, "pop");
}

static const struct tevent_wrapper_ops ops = {
    "noting",    before_use,       after_use,       before_fd,     after_fd,     before_timer,
    after_timer, before_immediate, after_immediate, before_signal, after_signal,
};

static struct tevent_context *wrap(struct tevent_context *context) {
    struct job *state;
    return tevent_context_wrapper_create(context, root, &ops, &state, struct job);
}

TEST(wrapped_events_run_on_the_main_loop_between_hooks, ANY) {
    const char *orders[] = {"before_fd x after_fd", "before_timer x after_timer",
                            "before_immediate x after_immediate", "before_signal x after_signal"};
    struct tevent_context *wrapper = wrap(ev);
    EACH_KIND(kind) {
        void *event = ready_event(kind, wrapper, NULL, "x");
        CHECK(talloc_parent(event) == (kind == IMMEDIATE ? NULL : ev));
        talloc_steal(root, event);
        PASS(orders[kind]);
        CHECK(seen.ev == wrapper);
    }
}

static void on_timer_trace(UNUSED struct tevent_timer *te, enum tevent_event_trace_point point,
                           UNUSED void *data) {
    if (point == TEVENT_EVENT_TRACE_BEFORE_HANDLER) note("trace");
}

TEST(the_handler_trace_follows_the_before_hook, ANY) {
    tevent_set_trace_timer_callback(ev, on_timer_trace, NULL);
    ready_event(TIMER, wrap(ev), root, "x");
    PASS("before_timer trace x after_timer");
}

TEST(a_threaded_immediate_runs_in_its_wrapper, ANY) {
    struct tevent_threaded_context *threaded = tevent_threaded_context_create(root, wrap(ev));
    struct tevent_immediate *im = ready_event(IMMEDIATE, ev, root, "first");
    PASS("first");
    _tevent_threaded_schedule_immediate(threaded, im, on_immediate, "x", "handler", "events.c");
    RUN("before_immediate x after_immediate");
}

TEST(wrappers_know_their_loop, ONCE) {
    struct tevent_context *wrapper = wrap(ev);
    TEXT(talloc_get_name(wrapper), "struct tevent_context");
    CHECK(talloc_parent(wrapper) == root && !tevent_context_is_wrapper(ev));
    CHECK(tevent_context_same_loop(wrapper, ev) && tevent_context_same_loop(wrapper, wrap(ev)));
    CHECK(!tevent_context_same_loop(wrapper, new_context()));
}

TEST(push_and_pop_call_the_use_hooks, ONCE) {
    struct tevent_context *wrapper = wrap(ev);
    CHECK(tevent_context_push_use(ev));
    tevent_context_pop_use(ev);
    use_is_refused = true;
    CHECK(!tevent_context_push_use(wrapper));
    SAW("push");
    use_is_refused = false;
    CHECK(tevent_context_push_use(wrapper));
    tevent_context_pop_use(wrapper);
    SAW("push pop");
}

TEST(some_contexts_cannot_be_wrapped, ONCE) {
    FAILS_WITH(!wrap(wrap(ev)), EINVAL);
    FAILS_WITH(!tevent_thread_proxy_create(wrap(ev)), EINVAL);
    struct tevent_context *nesting = new_context();
    tevent_loop_allow_nesting(nesting);
    FAILS_WITH(!wrap(nesting), EINVAL);
}

TEST(freeing_a_wrapper_detaches_its_events, ANY) {
    struct tevent_context *wrapper = wrap(ev);
    EACH_KIND(kind) ready_event(kind, wrapper, root, "detached");
    struct tevent_threaded_context *threaded = tevent_threaded_context_create(root, wrapper);
    timer(PAST(2), "main");
    EQUAL(talloc_free(wrapper), 0);
    struct tevent_immediate *im = tevent_create_immediate(root);
    tevent_threaded_schedule_immediate(threaded, im, on_immediate, "dead");
    PASS("main");
    QUIET();
}

static void free_the_wrapper(UNUSED void *event) {
    note("%d", talloc_free(seen.ev));
}

TEST(a_wrapper_in_use_is_freed_afterwards, ANY) {
    size_t blocks = talloc_total_blocks(root);
    ready_event(TIMER, wrap(ev), root, "x");
    in_handler = free_the_wrapper;
    PASS("before_timer x -1 after_timer");
    EQUAL(talloc_total_blocks(root), blocks);

    struct tevent_context *wrapper = wrap(ev);
    CHECK(tevent_context_push_use(wrapper));
    EQUAL(talloc_free(wrapper), -1);
    tevent_context_pop_use(wrapper);
    SAW(on_stock ? "push" : "push pop"); /* stock leaves the push without its undoing */
    EQUAL(talloc_total_blocks(root), blocks);
}

TEST(a_wrapper_in_use_moves_up_when_its_parent_is_freed, ANY) {
    TALLOC_CTX *grandparent = talloc_new(root), *parent = talloc_new(grandparent);
    struct tevent_context *wrapper = talloc_steal(parent, wrap(ev));
    CHECK(tevent_context_push_use(wrapper));
    EQUAL(talloc_free(parent), 0);
    CHECK(talloc_parent(wrapper) == grandparent);
    tevent_context_pop_use(wrapper);
    forget();
    EQUAL(talloc_total_blocks(grandparent), 1);
}

TEST(a_wrapper_outliving_its_main_context_refuses_work, ANY) {
    struct tevent_context *wrapper = wrap(ev);
    talloc_free(ev);
    FAILS_WITH(!tevent_add_fd(wrapper, root, sockets().near, R, on_fd, "x"), EINVAL);
    FAILS_WITH(!tevent_add_timer(wrapper, root, ZERO, on_timer, "x"), EINVAL);
    FAILS_WITH(!tevent_add_signal(wrapper, root, SIGUSR1, 0, on_signal, "x"), EINVAL);
    CHECK(!tevent_context_push_use(wrapper) && !tevent_context_same_loop(wrapper, wrapper));
}

/* Stock crashes on its way to this abort. */
TEST(an_immediate_on_a_wrapper_without_a_main_context_aborts, DIFFERS | ONCE) {
    struct tevent_context *wrapper = wrap(ev);
    talloc_free(ev);
    note_aborts();
    ready_event(IMMEDIATE, wrapper, root, "x");
    SAW("tevent_schedule_immediate() on a wrapper whose main context is gone");
}

TEST(queue_entries_and_deferred_callbacks_outlive_the_main_context_of_their_wrapper, DIFFERS) {
    struct tevent_context *wrapper = wrap(ev);
    struct tevent_queue *queue = tevent_queue_create(root, "queue");
    struct tevent_req *first = request(root, "never"), *second = request(root, "never");
    CHECK(tevent_queue_add(queue, wrapper, first, on_trigger, "never"));
    CHECK(tevent_queue_add(queue, wrapper, second, on_trigger, "never"));
    tevent_req_defer_callback(second, wrapper);
    talloc_free(ev);
    note_aborts();
    talloc_free(first);
    tevent_req_done(second);
    SAW("");
}

static void use(void *wrapper) {
    CHECK(tevent_context_push_use(wrapper));
    tevent_context_pop_use(wrapper);
}

static void *use_now_and_while_exiting(void *wrapper) {
    pthread_key_t key;
    EQUAL(pthread_key_create(&key, use), 0);
    EQUAL(pthread_setspecific(key, wrapper), 0);
    use(wrapper);
    return NULL;
}

TEST(a_wrapper_can_be_used_while_its_thread_exits, ONCE) {
    join(spawn(use_now_and_while_exiting, wrap(ev)));
    SAW("push pop push pop");
}

#define SETTER_ABORTS(setter) (setter(wrapper, NULL, NULL), SAW(#setter "() on wrapper"))

TEST(misusing_a_wrapper_aborts, ONCE) {
    struct tevent_context *wrapper = wrap(ev);
    note_aborts();
    tevent_loop_allow_nesting(wrapper);
    SAW("tevent_loop_allow_nesting() on wrapper");
    tevent_loop_allow_nesting(ev);
    SAW("tevent_loop_allow_nesting() with wrapper");
    SETTER_ABORTS(tevent_set_debug);
    SETTER_ABORTS(tevent_set_trace_callback);
    SETTER_ABORTS(tevent_set_trace_fd_callback);
    SETTER_ABORTS(tevent_set_trace_timer_callback);
    SETTER_ABORTS(tevent_set_trace_immediate_callback);
    SETTER_ABORTS(tevent_set_trace_signal_callback);
    SETTER_ABORTS(tevent_set_trace_queue_callback);
    FAILS_WITH(tevent_loop_once(wrapper) == -1, ENOSYS);
    SAW("tevent_wrapper_glue_loop_once() called");
    FAILS_WITH(tevent_loop_wait(wrapper) == -1, ENOSYS);
    SAW("tevent_wrapper_glue_loop_wait() called");
}

static const char *expected_reason;

static void leave_on_abort(const char *reason) {
    TEXT(reason, expected_reason);
    _exit(0);
}

/* For the aborts after which the stack of wrappers is unusable. */
#define ENDS_WITH(reason, statement)         \
    IN_CHILD {                               \
        expected_reason = reason;            \
        tevent_set_abort_fn(leave_on_abort); \
        statement;                           \
        CHECK(!"an abort");                  \
    }

TEST(unbalanced_pushes_and_pops_abort, ONCE | NATIVE) {
    struct tevent_context *stack[32], *extra = wrap(ev);
    ENDS_WITH("tevent_wrapper stack already empty", tevent_context_pop_use(extra));
    for (size_t i = 0; i < COUNT(stack); i++) CHECK(tevent_context_push_use(stack[i] = wrap(ev)));
    ENDS_WITH("wrapper already busy!", tevent_context_push_use(stack[0]));
    ENDS_WITH("TEVENT_WRAPPER_STACK_SIZE overflow", tevent_context_push_use(extra));
    ENDS_WITH("tevent_wrapper_pop_use mismatch ev!", tevent_context_pop_use(stack[0]));
    for (size_t i = COUNT(stack); i--;) tevent_context_pop_use(stack[i]);
    forget();
}
