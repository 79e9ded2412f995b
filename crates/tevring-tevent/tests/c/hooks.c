/* Trace callbacks and wrapper hooks that free things. */
#include "harness/test.h"

static void (*in_hook)(void);
static TALLOC_CTX *owner;

static void act(void) {
    void (*action)(void) = in_hook;
    in_hook = NULL;
    if (action) action();
}

static void free_owner(void) {
    note("%d", talloc_free(owner));
}

static void free_context(void) {
    note("%d", talloc_free(ev));
}

static void re_initialise(void) {
    note("%d", tevent_re_initialise(ev));
}

static void (*const stoppers[])(void) = {free_owner, free_context, re_initialise};

static void start_afresh(void) {
    talloc_free_children(root);
    ev = new_context();
    owner = talloc_new(root);
}

#define ACT_BEFORE_HANDLER(kind)                                                         \
    static void before_##kind(UNUSED struct tevent_##kind *event,                        \
                              enum tevent_event_trace_point point, UNUSED void *data) { \
        if (point == TEVENT_EVENT_TRACE_BEFORE_HANDLER) act();                           \
    }

ACT_BEFORE_HANDLER(fd)
ACT_BEFORE_HANDLER(timer)
ACT_BEFORE_HANDLER(immediate)
ACT_BEFORE_HANDLER(signal)

TEST(an_event_that_is_stopped_just_before_its_handler_does_not_run, DIFFERS) {
    for (size_t way = 0; way < COUNT(stoppers); way++) EACH_KIND(kind) {
        start_afresh();
        tevent_set_trace_fd_callback(ev, before_fd, NULL);
        tevent_set_trace_timer_callback(ev, before_timer, NULL);
        tevent_set_trace_immediate_callback(ev, before_immediate, NULL);
        tevent_set_trace_signal_callback(ev, before_signal, NULL);
        void *event = ready_event(kind, ev, owner, "never");
        in_hook = stoppers[way];
        PASS("0");
        if (stoppers[way] != free_owner) EQUAL(talloc_free(event), 0);
    }
}

static void before_wrapped(UNUSED struct tevent_context *wrapper, UNUSED void *state,
                           UNUSED struct tevent_context *main_ev,
                           UNUSED struct tevent_immediate *im, UNUSED const char *handler,
                           UNUSED const char *where) {
    act();
}

TEST(a_wrapper_hook_may_free_the_request_or_queue_whose_turn_it_is, DIFFERS) {
    static const struct tevent_wrapper_ops ops = {"acting",
                                                  .before_immediate_handler = before_wrapped};
    struct job *state;
    struct tevent_context *wrapper =
        tevent_context_wrapper_create(ev, root, &ops, &state, struct job);
    owner = tevent_req_post(request(root, "never"), wrapper);
    in_hook = free_owner;
    PASS("0");
    owner = tevent_queue_create(root, "queue");
    CHECK(tevent_queue_add(owner, wrapper, request(root, "never"), on_trigger, "never"));
    in_hook = free_owner;
    PASS("0");
    QUIET();
}

static void act_at(enum tevent_trace_point point, void *chosen) {
    if (point == *(enum tevent_trace_point *)chosen) act();
}

TEST(a_pass_survives_whatever_its_trace_callback_frees, DIFFERS) {
    enum tevent_trace_point points[] = {TEVENT_TRACE_BEFORE_LOOP_ONCE, TEVENT_TRACE_BEFORE_WAIT,
                                        TEVENT_TRACE_AFTER_WAIT};
    for (size_t way = 0; way < COUNT(stoppers); way++)
        for (size_t at = 0; at < COUNT(points); at++) {
            start_afresh();
            tevent_context_set_wait_timeout(ev, 0);
            tevent_set_trace_callback(ev, act_at, &points[at]);
            ready_event(FD, ev, owner, "never");
            in_hook = stoppers[way];
            CHECK(tevent_loop_once(ev) == 0 || errno == EAGAIN || errno == EINVAL);
            SAW("0");
        }
}
