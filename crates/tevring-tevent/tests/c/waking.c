/* What a trace callback adds just before the wait, and steps of the wall clock. */
#include "harness/native.h"

static void (*before_wait)(void);

static void act_once(enum tevent_trace_point point, UNUSED void *data) {
    void (*action)(void) = before_wait;
    if (point != TEVENT_TRACE_BEFORE_WAIT || !action) return;
    before_wait = NULL;
    action();
}

/* Nothing else will end the wait, so a lost wake-up is a hang. */
static void just_before_the_wait(void (*action)(void)) {
    timer(NEVER, "never");
    tevent_set_trace_callback(ev, act_once, NULL);
    before_wait = action;
}

static enum kind next_kind;

static void add_ready_event(void) {
    ready_event(next_kind, ev, root, "event");
    in_handler = free_event;
}

TEST(an_event_added_just_before_the_wait_ends_it, DIFFERS) {
    for (int with_request = 0; with_request < 2; with_request++) EACH_KIND(kind) {
        talloc_free_children(root);
        ev = new_context();
        if (with_request) noting(receive(adopt(sockets().near)), "never");
        next_kind = kind;
        just_before_the_wait(add_ready_event);
        RUN("event");
    }
}

static void *subject;

static void add_near_timer(void) {
    timer(IN_MS(2), "timer");
}

static void advance_timer(void) {
    tevent_update_timer(subject, IN_MS(2));
}

static void ask_for_input(void) {
    tevent_fd_set_flags(subject, R);
    in_handler = free_event;
}

static void watch_file(void) {
    watch(file_holding(""), R, "file");
    in_handler = free_event;
}

TEST(an_event_changed_just_before_the_wait_counts_in_it, DIFFERS) {
    just_before_the_wait(add_near_timer);
    RUN("timer");
    subject = timer(NEVER, "advanced");
    just_before_the_wait(advance_timer);
    RUN("advanced");
    subject = watch(readable().near, 0, "fd");
    just_before_the_wait(ask_for_input);
    RUN("fd");
    just_before_the_wait(watch_file);
    RUN("file");
}

static void send_request(void) {
    noting(receive(adopt(readable().near)), "received");
}

static void cancel_request(void) {
    CHECK(tevent_req_cancel(subject));
}

static void free_subject(void) {
    talloc_free(subject);
}

static int speaker;

static void speak_and_free_subject(void) {
    put(speaker);
    free_subject();
}

TEST(a_native_request_sent_or_stopped_just_before_the_wait_finishes, DIFFERS) {
    just_before_the_wait(send_request);
    RUN("received");
    struct pair pair = sockets();
    struct tevring_file *file = adopt(pair.near);
    subject = noting(receive(file), "cancelled");
    just_before_the_wait(cancel_request);
    RUN("cancelled");

    subject = receive(file);
    noting(receive(file), "next");
    start_requests();
    speaker = pair.far;
    just_before_the_wait(speak_and_free_subject);
    RUN("next");

    noting(receive(subject = file), "closed");
    just_before_the_wait(free_subject);
    RUN("closed");
}

static void re_initialise(void) {
    EQUAL(tevent_re_initialise(ev), 0);
}

TEST(emptying_a_context_just_before_the_wait_ends_it, DIFFERS) {
    for (int way = 0; way < 4; way++) {
        subject = ev = new_context();
        if (way & 1) noting(receive(adopt(sockets().near)), "never");
        just_before_the_wait(way & 2 ? free_subject : re_initialise);
        EQUAL(tevent_loop_wait(ev), 0);
        CHECK(!before_wait);
    }
}

/* What a callback may do at every wait, and the loop still sleep. */
static void keep_house(enum tevent_trace_point point, void *waits) {
    static struct tevent_timer *idle;
    if (point == TEVENT_TRACE_BEFORE_WAIT) {
        ++*(int *)waits;
        talloc_free(idle);
        idle = timer(NEVER, "never");
    } else if (point == TEVENT_TRACE_AFTER_WAIT) {
        tevent_schedule_immediate(subject, ev, on_immediate, "never");
        tevent_schedule_immediate(subject, ev, NULL, NULL);
    }
}

TEST(a_callback_that_puts_off_a_timer_at_each_wait_does_not_spin, ANY) {
    /* There, any change may be another thread's. */
    if (!strcmp(backend, "poll_mt")) ev = tevent_context_init_byname(root, "poll");
    int waits = 0;
    subject = tevent_create_immediate(root);
    tevent_set_trace_callback(ev, keep_house, &waits);
    for (int round = 0; round < 3; round++) {
        timer(IN_MS(20), "timer");
        RUN("timer");
    }
    CHECK(waits <= 12);
}

/* Whether the process has a timerfd that the kernel cancels when the clock is set. */
static bool hears_clock_steps(void) {
    return some_fdinfo_has("settime flags: 03");
}

static void end_once_steps_are_heard(enum tevent_trace_point point, void *req) {
    if (point == TEVENT_TRACE_BEFORE_WAIT && hears_clock_steps())
        CHECK(tevent_req_set_endtime(req, ev, PAST(1)));
}

/* A test must not set the machine's clock. The engine's own tests show what a step then does. */
TEST(a_long_wait_for_an_end_time_listens_for_clock_steps, DIFFERS | NATIVE) {
    struct tevent_req *req = noting(receive(adopt(sockets().near)), "ended");
    CHECK(tevent_req_set_endtime(req, ev, NEVER));
    start_requests();
    CHECK(!hears_clock_steps());
    tevent_set_trace_callback(ev, end_once_steps_are_heard, req);
    RUN("ended");
    EQUAL(tevring_recvmsg_recv(req, NULL, NULL), ETIMEDOUT);
}

TEST(one_pass_waits_for_a_distant_timer, ONCE) {
    timer(IN_MS(1100), "timer");
    PASS("timer");
}
