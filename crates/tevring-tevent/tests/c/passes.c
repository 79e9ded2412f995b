/* What one pass does, and when the loop ends. */
#include "harness/test.h"

TEST(a_pass_takes_the_first_step_that_has_work, ANY) {
    char *names[] = {"fd", "timer", "immediate", "signal"};
    EACH_KIND(kind) ready_event(kind, ev, root, names[kind]);
    PASS("signal");
    PASS("immediate");
    PASS("timer");
    RUN("fd");
    CHECK(seen.ev == ev);
}

TEST(earlier_steps_starve_later_ones, ANY) {
    watch(readable().near, R, "fd");
    for (int i = 0; i < 100; i++) {
        ready_event(i % 2 ? TIMER : IMMEDIATE, ev, root, "early");
        PASS("early");
    }
    PASS("fd");
}

static void ignore(UNUSED int number) {}

TEST(a_foreign_signal_ends_a_pass_without_a_handler, ANY) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL);
    watch(sockets().near, R, "fd");
    timer(NEVER, "timer");
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
    PASS("");
    setitimer(ITIMER_REAL, &(struct itimerval){ZERO, ZERO}, NULL);
}

TEST(an_empty_context_waits, ANY) {
    signal(SIGALRM, ignore);
    struct timeval interruption = IN_MS(10);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    PASS("");
    CHECK(has_passed(interruption));
    setitimer(ITIMER_REAL, &(struct itimerval){ZERO, ZERO}, NULL);
}

TEST(loop_wait_runs_while_any_event_exists, ANY) {
    EQUAL(tevent_loop_wait(ev), 0);
    EACH_KIND(kind) {
        ready_event(kind, ev, root, "last");
        in_handler = free_event;
        EQUAL(tevent_loop_wait(ev), 0);
        SAW("last");
    }
}

TEST(a_threaded_context_does_not_keep_loop_wait_going, ANY) {
    CHECK(tevent_threaded_context_create(root, ev));
    EQUAL(tevent_loop_wait(ev), 0);
}

TEST(a_thread_proxy_keeps_loop_wait_going, NEWER) {
    CHECK(tevent_thread_proxy_create(ev));
    tevent_context_set_wait_timeout(ev, 0);
    FAILS_WITH(tevent_loop_wait(ev) == -1, EAGAIN);
}

TEST(a_parked_event_does_not_keep_loop_wait_going, NEWER) {
    watch(readable().near, 0, "parked");
    EQUAL(tevent_loop_wait(ev), 0);
}

TEST(the_wait_timeout_setter_returns_the_old_value, NEWER) {
    EQUAL(tevent_context_set_wait_timeout(ev, 5), 30);
    EQUAL(tevent_context_set_wait_timeout(ev, UINT32_MAX), 5);
    EQUAL(tevent_context_set_wait_timeout(ev, UINT32_MAX), INT32_MAX);
    watch(readable().near, R, "fd");
    PASS("fd");
}

TEST(a_zero_wait_timeout_never_blocks, NEWER) {
    tevent_context_set_wait_timeout(ev, 0);
    FAILS_WITH(tevent_loop_once(ev) == -1, EAGAIN);
    timer(NEVER, "late");
    FAILS_WITH(tevent_loop_once(ev) == -1, EAGAIN);
    EACH_KIND(kind) {
        ready_event(kind, ev, root, "ready");
        PASS("ready");
    }
    FAILS_WITH(tevent_loop_wait(ev) == -1, EAGAIN);
}

TEST(the_wait_timeout_ends_an_idle_wait_but_not_one_for_a_timer, NEWER) {
    tevent_context_set_wait_timeout(ev, 1);
    pid_t idler = fork(); /* so that the two waits overlap */
    if (idler == 0) {
        struct timeval timeout = IN_MS(990);
        PASS("");
        CHECK(has_passed(timeout));
        leave();
    }
    timer(IN_MS(1050), "timer");
    PASS("timer");
    reap(idler);
}
