/* What the stall log and `tevring top` call a handler. */
#include "harness/monitoring.h"
#include "harness/native.h"

#define SLOW_PASS(wanted) (in_handler = dawdle, RUN(wanted))
/* Evaluates to "HANDLER at" this line, after the statement. */
#define HERE(handler, statement) ((void)(statement), handler " at " __location__ " ran for ")

TEST(each_kind_of_event_is_named_with_its_location, MONITORED) {
    start_monitoring("1ms");
    struct tevent_immediate *im = tevent_create_immediate(root);
    const char *expected[] = {
        HERE("signal on_signal", tevent_add_signal(ev, root, SIGUSR1, 0, on_signal, "s")),
        HERE("immediate on_immediate", ({ tevent_schedule_immediate(im, ev, on_immediate, "i"); })),
        HERE("timer on_timer", tevent_add_timer(ev, root, ZERO, on_timer, "t")),
        HERE("watch on_fd", tevent_add_fd(ev, root, readable().near, R, on_fd, "f")),
    };
    raise(SIGUSR1);
    for (const char *name = "sitf"; *name; name++) SLOW_PASS(((char[]){*name, 0}));
    for (size_t i = 0; i < COUNT(expected); i++) EQUAL(stalls_of(expected[i]), 1);
    EQUAL(stalls_of(""), 4);
}

TEST(an_immediate_from_a_thread_is_named_by_its_sender, MONITORED) {
    start_monitoring("1ms");
    struct tevent_threaded_context *threaded = tevent_threaded_context_create(root, ev);
    struct tevent_immediate *im = tevent_create_immediate(root);
    _tevent_threaded_schedule_immediate(threaded, im, on_immediate, "x", "job_done", "pool.c:1");
    SLOW_PASS("x");
    EQUAL(stalls_of("immediate job_done at pool.c:1 "), 1);
}

static void slow_callback(UNUSED struct tevent_req *req) {
    note("x");
    dawdle(NULL);
}

static void slow_trigger(struct tevent_req *req, UNUSED void *data) {
    slow_callback(req);
}

static struct job *state;

static struct tevent_req *slow_request(const char *type) {
    struct tevent_req *req = _tevent_req_create(root, &state, sizeof *state, type, "jobs.c:1");
    tevent_req_set_callback(req, slow_callback, NULL);
    return req;
}

TEST(a_post_an_end_time_and_a_queue_are_named_by_their_request, MONITORED) {
    start_monitoring("1ms");
    struct tevent_req *posted = slow_request("struct posted");
    tevent_req_post(posted, ev);
    RUN("x");
    CHECK(tevent_req_set_endtime(slow_request("struct late"), ev, PAST(1)));
    RUN("x");
    struct tevent_queue *queue = tevent_queue_create(root, "queue");
    CHECK(tevent_queue_add(queue, ev, slow_request("struct queued"), slow_trigger, NULL));
    RUN("x");
    EQUAL(stalls_of("immediate struct posted at jobs.c:1 "), 1);
    EQUAL(stalls_of("timer struct late at jobs.c:1 "), 1);
    EQUAL(stalls_of("immediate struct queued at jobs.c:1 "), 1);
    EQUAL(stalls_of(""), 3);
    char *figures = top(getpid());
    CHECK(strstr(figures, "struct queued") && !strstr(figures, "tevent_"));
}

static void run_slowly(struct tevent_req *req) {
    tevent_req_set_callback(req, slow_callback, NULL);
    RUN("x");
}

TEST(the_librarys_requests_are_named_by_the_one_that_waits, MONITORED) {
    start_monitoring("1ms");
    slow_request("struct sleeper");
    run_slowly(tevent_wakeup_send(state, ev, PAST(1)));
    slow_request("struct waiter");
    run_slowly(tevent_queue_wait_send(state, ev, tevent_queue_create(root, "queue")));
    slow_request("struct reader");
    run_slowly(tevring_recvmsg_send(state, ev, adopt(readable().near), 1, 0, 0));
    EQUAL(stalls_of("timer struct sleeper at jobs.c:1 "), 1);
    EQUAL(stalls_of("immediate struct waiter at jobs.c:1 "), 1);
    EQUAL(stalls_of("completion struct reader at jobs.c:1 "), 1);
}

TEST(without_one_they_are_named_by_their_callback_or_their_type, MONITORED) {
    start_monitoring("1ms");
    _tevent_req_set_callback(tevent_wakeup_send(root, ev, PAST(1)), slow_callback, "woke", NULL);
    RUN("x");
    slow_request("struct former");
    run_slowly(talloc_steal(root, tevent_wakeup_send(state, ev, PAST(1))));
    EQUAL(stalls_of("timer woke at tevent_wakeup_send "), 1);
    EQUAL(stalls_of("timer struct tevent_wakeup_state at tevent_wakeup_send "), 1);
}

static void slow_hook(UNUSED struct tevent_context *wrapper, UNUSED void *data,
                      UNUSED struct tevent_context *main_ev, UNUSED struct tevent_timer *te,
                      UNUSED struct timeval due, UNUSED struct timeval now,
                      UNUSED const char *name, UNUSED const char *location) {
    usleep(10000);
}

TEST(a_wrapped_event_keeps_its_name_and_answers_for_the_hooks, MONITORED) {
    static const struct tevent_wrapper_ops ops = {
        .name = "wrapper", .before_timer_handler = slow_hook, .after_timer_handler = slow_hook};
    start_monitoring("1ms");
    named_timer(tevent_context_wrapper_create(ev, root, &ops, &state, struct job), "inside", "a.c:1");
    PASS("x");
    CHECK(stall_length("timer inside at a.c:1 ") >= 20);
    EQUAL(stderr_lines(""), 1);
}

TEST(a_null_name_or_location_is_unknown, MONITORED) {
    start_monitoring("1ms");
    named_timer(ev, NULL, "a.c:1");
    SLOW_PASS("x");
    named_timer(ev, "name", NULL);
    SLOW_PASS("x");
    EQUAL(stalls_of("timer (unknown) at a.c:1 "), 1);
    EQUAL(stalls_of("timer name at (unknown) "), 1);
}

static char *own_name, *own_location;

static void free_the_texts(UNUSED void *event) {
    free(strcpy(own_name, "gone"));
    free(strcpy(own_location, "gone"));
    dawdle(NULL);
}

TEST(a_handler_may_free_its_name, MONITORED) {
    start_monitoring("1ms");
    named_timer(ev, own_name = strdup("mortal"), own_location = strdup("a.c:1"));
    in_handler = free_the_texts;
    PASS("x");
    EQUAL(stalls_of("timer mortal at a.c:1 "), 1);
}

TEST(a_names_memory_may_be_used_for_another, MONITORED) {
    const char *names[] = {"first", "firstborn", "fir", "first"};
    char name[16];
    start_monitoring("1ms");
    for (size_t i = 0; i < COUNT(names); i++) {
        named_timer(ev, strcpy(name, names[i]), "a.c:1");
        SLOW_PASS("x");
    }
    EQUAL(stalls_of("timer first at "), 2);
    EQUAL(stalls_of("timer firstborn at "), 1);
    EQUAL(stalls_of("timer fir at "), 1);
}

static void look_and_stall(UNUSED void *event) {
    CHECK(strstr(top(getpid()), "the_slow_one"));
    usleep(51000);
}

TEST(a_handler_for_which_the_table_has_no_room_is_still_named, MONITORED) {
    start_monitoring("50ms");
    for (int i = 0; i < 300; i++) {
        named_timer(ev, talloc_asprintf(root, "quick_%d", i), "a.c:1");
        PASS("x");
    }
    named_timer(ev, "the_slow_one", "b.c:2");
    in_handler = look_and_stall;
    PASS("x");
    EQUAL(stalls_of("timer the_slow_one at b.c:2 "), 1);
    char *afterwards = top(getpid());
    CHECK(strstr(afterwards, "(others)") && !strstr(afterwards, "the_slow_one"));
}

TEST(hostile_names_stay_text, MONITORED) {
    start_monitoring("1ms");
    named_timer(ev, "\033[2J%s%n\ntevring: forged", "\r\xc2\x9b\xff\xe2\x80\xae");
    SLOW_PASS("x");
    EQUAL(stalls_of("timer \\u{1b}[2J%s%n\\ntevring: forged at \\r\\u{9b}\xef\xbf\xbd\\u{202e} "), 1);
    EQUAL(stderr_lines(""), 1);
    char *figures = top(getpid());
    CHECK(strstr(figures, "forged") && !strpbrk(figures, "\033\r\xff"));
    CHECK(!strstr(figures, "\ntevring: forged"));
}

TEST(a_long_name_keeps_its_start_and_a_long_location_its_end, MONITORED) {
    start_monitoring("1ms");
    named_timer(ev, talloc_asprintf(root, "start%05000d", 0), talloc_asprintf(root, "%05000d:7", 0));
    SLOW_PASS("x");
    EQUAL(stalls_of(talloc_asprintf(root, "timer start%091d at %094d:7 ran for ", 0, 0)), 1);
}
