/* Trace points, tags and debug messages. */
#include "harness/test.h"

/* Notes attach, detach and before-handler as "+", "-" and ">" before the kind's letter. */
#define TRACER(kind, type, letter)                                                    \
    static void trace_##kind(UNUSED type *event, enum tevent_event_trace_point point, \
                             void *data) {                                            \
        CHECK(data == root);                                                          \
        note("%c" letter, "+->"[point]);                                              \
    }                                                                                 \
    static void start_tracing_##kind(void) {                                          \
        tevent_trace_##kind##_callback_t callback;                                    \
        void *data;                                                                   \
        tevent_set_trace_##kind##_callback(ev, trace_##kind, root);                   \
        tevent_get_trace_##kind##_callback(ev, &callback, &data);                     \
        CHECK(callback == trace_##kind && data == root);                              \
    }

TRACER(fd, struct tevent_fd, "f")
TRACER(timer, struct tevent_timer, "t")
TRACER(immediate, struct tevent_immediate, "i")
TRACER(signal, struct tevent_signal, "s")
TRACER(queue, struct tevent_queue_entry, "q")

TEST(only_a_pass_that_reaches_the_wait_traces_it, ANY) {
    tevent_trace_callback_t callback;
    void *data;
    tevent_set_trace_callback(ev, on_trace, root);
    tevent_get_trace_callback(ev, &callback, &data);
    CHECK(callback == on_trace && data == root);
    EACH_KIND(kind) {
        ready_event(kind, ev, root, "x");
        PASS(kind == FD ? "( wait woke x )" : "( x )");
    }
}

static void schedule_before_the_wait(enum tevent_trace_point point, UNUSED void *data) {
    if (point == TEVENT_TRACE_BEFORE_WAIT) immediate("immediate");
}

TEST(an_immediate_scheduled_before_the_wait_runs_in_a_later_pass, ANY) {
    watch(readable().near, R, "fd");
    tevent_set_trace_callback(ev, schedule_before_the_wait, NULL);
    PASS("fd");
    PASS("immediate");
}

TEST(descriptor_and_signal_events_trace_each_call, ANY) {
    not_for_stock("poll_mt"); /* it also traces its internal descriptor event */
    void *se = catch_signal(SIGUSR2, 0, "first");
    start_tracing_fd();
    start_tracing_signal();
    void *fde = watch(readable().near, R, "fd");
    SAW("+f");
    PASS(">f fd");
    PASS(">f fd");
    talloc_free(fde);
    ready_event(SIGNAL, ev, root, "signal");
    SAW("-f +s");
    PASS(">s signal");
    talloc_free(se);
    SAW("-s");
}

static void free_and_note(void *event) {
    talloc_free(event);
    note("freed");
}

TEST(timers_trace_detach_after_the_handler_or_when_freed, ANY) {
    start_tracing_timer();
    tevent_update_timer(timer(NEVER, "timer"), ZERO);
    SAW("+t -t +t");
    PASS(">t timer -t");
    timer(ZERO, "timer");
    in_handler = free_and_note;
    PASS("+t >t timer -t freed");
}

static void reschedule(void *im) {
    tevent_schedule_immediate(im, ev, on_immediate, "again");
    note("rescheduled");
}

TEST(immediates_trace_detach_after_the_handler_or_when_rescheduled, ANY) {
    start_tracing_immediate();
    immediate("immediate");
    in_handler = reschedule;
    PASS("+i >i immediate -i +i rescheduled");
    PASS(">i again -i");
    immediate("immediate");
    in_handler = free_and_note;
    PASS("+i >i immediate -i freed");
    talloc_free(immediate("cancelled"));
    SAW("+i -i");
}

TEST(events_trace_detach_when_their_context_goes, ANY) {
    not_for_stock("poll_mt"); /* it also traces its internal descriptor event */
    void (*const start[])(void) = {start_tracing_fd, start_tracing_timer, start_tracing_immediate,
                                   start_tracing_signal};
    EACH_KIND(kind) {
        void *event = ready_event(kind, ev = new_context(), root, "x");
        start[kind]();
        talloc_free(ev);
        talloc_free(event);
        SAW(((char *[]){"-f", "-t", "-i", "-s"})[kind]);
    }
}

TEST(queue_entries_trace_joining_triggering_and_leaving, ANY) {
    start_tracing_queue();
    struct tevent_req *req = request(root, "req");
    tevent_queue_add(tevent_queue_create(root, "queue"), ev, req, on_trigger, "req");
    PASS("+q >q req!");
    talloc_free(req);
    SAW("-q");
}

TEST(no_internal_descriptor_event_is_traced, DIFFERS) {
    start_tracing_fd();
    CHECK(tevent_threaded_context_create(root, ev));
    ready_event(SIGNAL, ev, root, "signal");
    PASS("signal");
    QUIET();
}

#define CHECK_TAG(kind, object, change)                    \
    do {                                                   \
        void *event = object;                              \
        EQUAL(tevent_##kind##_get_tag(event), 0);          \
        tevent_##kind##_set_tag(event, 1ULL << 40);        \
        change;                                            \
        EQUAL(tevent_##kind##_get_tag(event), 1ULL << 40); \
        tevent_##kind##_set_tag(NULL, 1);                  \
        EQUAL(tevent_##kind##_get_tag(NULL), 0);           \
    } while (0)

TEST(tags_start_at_zero_and_survive_changes, ONCE) {
    struct tevent_queue *queue = tevent_queue_create(root, "queue");
    CHECK_TAG(immediate, immediate("x"), (reschedule(event), PASS("rescheduled again")));
    CHECK_TAG(fd, watch(sockets().near, R, "x"), tevent_fd_set_flags(event, 0));
    CHECK_TAG(timer, timer(NEVER, "x"), tevent_update_timer(event, NEVER));
    CHECK_TAG(signal, ready_event(SIGNAL, ev, root, "x"), PASS("x"));
    CHECK_TAG(queue_entry, tevent_queue_add_entry(queue, ev, request(root, "x"), on_trigger, "x"),
              PASS("x!"));
}

static char message[256];

PRINTF_ATTRIBUTE(3, 0)
static void on_debug(void *data, enum tevent_debug_level level, const char *format,
                     va_list values) {
    CHECK(data == root);
    vsnprintf(message, sizeof message, format, values);
    if (level < TEVENT_DEBUG_TRACE || !on_stock)
        note("%s", (const char *[]){"fatal", "error", "warning", "trace"}[level]);
}

TEST(running_out_of_events_logs_a_warning, ANY) {
    EQUAL(tevent_set_debug(ev, on_debug, root), 0);
    EQUAL(tevent_re_initialise(ev), 0);
    EQUAL(_tevent_loop_wait(ev, "100%s"), 0);
    SAW("warning");
    tevent_set_debug(ev, NULL, NULL);
    EQUAL(tevent_loop_wait(ev), 0);
}

static void nest(UNUSED void *event) {
    _tevent_loop_once(ev, "100%s");
}

TEST(an_abort_is_logged_first, ONCE) {
    note_aborts();
    tevent_set_debug(ev, on_debug, root);
    immediate("outer");
    in_handler = nest;
    PASS("outer fatal tevent_loop_once() nesting at 100%s");
    CHECK(strstr(message, "nesting at 100%s"));
    tevent_set_debug(ev, NULL, NULL);
}

TEST(the_stderr_logger_prints_warnings_but_no_trace_lines, ONCE) {
    EQUAL(tevent_set_debug_stderr(ev), 0);
    timer(ZERO, "timer");
    PASS("timer");
    EQUAL(stderr_lines(""), 0);
    EQUAL(tevent_loop_wait(ev), 0);
    EQUAL(stderr_lines("out of events"), 1);
    EQUAL(stderr_lines("WARNING"), 0);
}

TEST(the_maximum_debug_level_filters_messages, NEWER | ONCE) {
    EQUAL(tevent_set_max_debug_level(ev, TEVENT_DEBUG_TRACE), TEVENT_DEBUG_FATAL);
    tevent_set_debug(ev, on_debug, root);
    EQUAL(tevent_set_max_debug_level(ev, TEVENT_DEBUG_ERROR), TEVENT_DEBUG_WARNING);
    EQUAL(tevent_loop_wait(ev), 0);
    tevent_set_debug(ev, NULL, NULL);
    EQUAL(tevent_set_max_debug_level(ev, TEVENT_DEBUG_ERROR), TEVENT_DEBUG_FATAL);
}

TEST(timers_and_immediates_log_no_trace_lines, DIFFERS | ONCE) {
    tevent_set_debug(ev, on_debug, root);
    tevent_set_max_debug_level(ev, TEVENT_DEBUG_TRACE);
    timer(ZERO, "timer");
    immediate("immediate");
    RUN("immediate timer");
}
