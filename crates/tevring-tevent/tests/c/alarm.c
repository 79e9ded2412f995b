/* A context that often waits with a timeout leaves one kernel timer running instead. */
#include "harness/test.h"

static struct pair line;

/* No other timerfd is on the monotonic clock. */
static bool has_alarm(void) {
    return some_fdinfo_has("clockid: 1\n");
}

static void on_answer(UNUSED struct tevent_context *context, UNUSED struct tevent_fd *fde,
                      UNUSED uint16_t flags, void *answered) {
    take(line.near);
    *(bool *)answered = true;
}

static void ignore(UNUSED struct tevent_context *context, UNUSED struct tevent_timer *te,
                   UNUSED struct timeval now, UNUSED void *data) {}

enum { REQUESTS = 150 };

static void *answer_slowly(UNUSED void *data) {
    for (int i = 0; i < REQUESTS; i++) {
        char byte;
        while (read(line.far, &byte, 1) != 1) usleep(50);
        usleep(50);
        put(line.far);
    }
    return NULL;
}

/* As smbd does: sets a timer for each request, and cancels it when the answer comes. */
static void make_requests(int timer_ms) {
    static bool answered;
    if (!line.near) line = sockets();
    struct tevent_fd *fde = tevent_add_fd(ev, root, line.near, R, on_answer, &answered);
    pthread_t thread = spawn(answer_slowly, NULL);
    for (int i = 0; i < REQUESTS; i++) {
        TALLOC_CTX *request = talloc_new(root);
        CHECK(tevent_add_timer(ev, request, IN_MS(timer_ms), ignore, NULL));
        put(line.near);
        for (answered = false; !answered;) EQUAL(tevent_loop_once(ev), 0);
        talloc_free(request);
    }
    join(thread);
    talloc_free(fde);
}

static void one_pass_runs_a_timer(int ms) {
    struct timeval deadline = IN_MS(ms);
    timer(deadline, "timer");
    PASS("timer");
    CHECK(!timercmp(&seen.time, &deadline, <));
}

TEST(only_a_context_that_often_waits_opens_an_alarm, DIFFERS | NATIVE | ONCE) {
    ev = tevent_context_init_byname(root, "epoll");
    watch(sockets().near, R, "fd");
    one_pass_runs_a_timer(1);
    CHECK(!has_alarm());
    make_requests(20);
    CHECK(has_alarm());
    talloc_free(ev);
    CHECK(!has_alarm());
}

TEST(a_cancelled_timer_does_not_end_a_later_pass, DIFFERS) {
    make_requests(20);
    one_pass_runs_a_timer(40);
}

TEST(a_near_timer_does_not_wait_for_a_distant_alarm, DIFFERS | NATIVE) {
    /* One prompt wake-up before the hang guard proves it, however busy the machine. */
    for (struct timeval late = ZERO; has_passed(late);) {
        make_requests(900);
        late = IN_MS(100);
        one_pass_runs_a_timer(1);
    }
}

TEST(a_ringing_alarm_hides_no_descriptor, DIFFERS) {
    struct pair pair = sockets();
    watch(pair.near, R, "fd");
    make_requests(5);
    usleep(10000);
    put(pair.far);
    tevent_context_set_wait_timeout(ev, 0);
    PASS("fd");
    take(pair.near);
    FAILS_WITH(tevent_loop_once(ev) == -1, EAGAIN);
}

TEST(the_alarm_survives_taking_the_number_of_a_closed_descriptor, DIFFERS | NATIVE | ONCE) {
    ev = tevent_context_init_byname(root, "epoll");
    line = sockets();
    int closed = sockets().near;
    struct tevent_fd *stale = watch(closed, R, "stale");
    close(closed);
    make_requests(20);
    CHECK(is_open(closed));
    talloc_free(stale);
    talloc_free(tevent_add_fd(ev, root, closed, R, on_fd, "stale"));
    one_pass_runs_a_timer(40);
}

TEST(a_forked_child_leaves_the_alarm_alone, DIFFERS) {
    make_requests(20);
    IN_CHILD {
        make_requests(900);
        one_pass_runs_a_timer(1);
    }
    one_pass_runs_a_timer(40);
}

TEST(timers_fire_if_no_alarm_can_be_opened, DIFFERS | NATIVE) {
    refuse_call(SYS_timerfd_create, EMFILE);
    make_requests(20);
    one_pass_runs_a_timer(40);
}

TEST(timers_fire_if_the_alarm_is_refused_later, DIFFERS | NATIVE) {
    make_requests(20);
    refuse_call(SYS_timerfd_settime, EPERM);
    timer(IN_MS(40), "timer");
    RUN("timer");
}
