/* Timers, immediates and the timeval helpers. */
#include "harness/test.h"

TEST(timers_never_fire_early, ANY) {
    for (int microseconds = 1; microseconds < 5000; microseconds *= 4) {
        struct timeval deadline = tevent_timeval_current_ofs(0, microseconds);
        timer(deadline, "timer");
        RUN("timer");
        CHECK(!timercmp(&seen.time, &deadline, <) && has_passed(seen.time));
    }
}

TEST(timers_fire_by_deadline_then_by_creation, ANY) {
    timer(PAST(2), "e");
    timer(PAST(1), "c");
    timer(ZERO, "a");
    timer(PAST(1), "d");
    timer(ZERO, "b");
    timer(PAST(2), "f");
    PASS("a");
    RUN("b c d e f");
}

TEST(a_timer_gets_the_time_of_dispatch_unless_its_deadline_is_zero, ANY) {
    struct timeval start = tevent_timeval_current();
    timer(PAST(1), "past");
    timer(ZERO, "zero");
    PASS("zero");
    CHECK(!timerisset(&seen.time));
    PASS("past");
    CHECK(!timercmp(&seen.time, &start, <));
}

TEST(a_timer_is_freed_when_its_handler_returns, ANY) {
    TALLOC_CTX *parent = talloc_new(root);
    ready_event(TIMER, ev, parent, "timer");
    PASS("timer");
    EQUAL(talloc_total_blocks(parent), 1);
}

TEST(a_very_distant_timer_does_not_fire, ANY) {
    timer(tevent_timeval_set(UINT32_MAX, 0), "2106");
    timer((struct timeval){INT64_MAX, 999999}, "end of time");
    QUIET();
}

TEST(an_updated_timer_goes_behind_its_equals, ANY) {
    struct tevent_timer *moved = timer(PAST(1), "moved"), *advanced = timer(NEVER, "advanced");
    timer(PAST(1), "stays");
    tevent_update_timer(moved, PAST(1));
    tevent_update_timer(advanced, PAST(1));
    tevent_update_timer(timer(ZERO, "postponed"), NEVER);
    RUN("stays moved advanced");
    QUIET();
}

TEST(a_timer_updated_to_zero_keeps_its_place, DIFFERS) {
    timer(ZERO, "a");
    tevent_update_timer(timer(NEVER, "b"), ZERO);
    timer(ZERO, "c");
    RUN("a b c");
}

static void rearm(void *te) {
    tevent_update_timer(te, PAST(1));
}

TEST(updating_a_timer_in_its_handler_rearms_it, DIFFERS) {
    TALLOC_CTX *parent = talloc_new(root);
    ready_event(TIMER, ev, parent, "timer");
    in_handler = rearm;
    PASS("timer");
    PASS("timer");
    EQUAL(talloc_total_blocks(parent), 1);
    QUIET();
}

TEST(a_short_wait_is_not_rounded_up, DIFFERS | NATIVE) {
    if (syscall(SYS_epoll_pwait2, -1, NULL, 0, NULL, NULL, 0) && errno == ENOSYS)
        skip("this kernel has no epoll_pwait2");
    watch(sockets().near, R, "fd");
    /* One prompt wake-up before the hang guard proves it, however busy the machine. */
    for (struct timeval rounded = ZERO; has_passed(rounded);) {
        rounded = IN_MS(1);
        timer(tevent_timeval_current_ofs(0, 300), "timer");
        RUN("timer");
    }
}

static void reschedule(void *im) {
    tevent_schedule_immediate(im, ev, on_immediate, "again");
}

TEST(an_immediate_survives_and_can_be_rescheduled, ANY) {
    struct tevent_immediate *im = immediate("first");
    immediate("second");
    in_handler = reschedule;
    PASS("first");
    PASS("second");
    PASS("again");
    QUIET();
    reschedule(im);
    PASS("again");
}

TEST(rescheduling_sends_an_immediate_to_the_back_and_null_cancels, ANY) {
    struct tevent_immediate *moved = immediate("moved"), *cancelled = immediate("cancelled");
    immediate("stays");
    reschedule(moved);
    tevent_schedule_immediate(cancelled, ev, NULL, NULL);
    RUN("stays again");
    QUIET();
}

TEST(an_immediate_moves_between_contexts, ANY) {
    reschedule(ready_event(IMMEDIATE, new_context(), root, "elsewhere"));
    PASS("again");
    struct tevent_context *other = new_context();
    tevent_schedule_immediate(immediate("here"), other, on_immediate, "there");
    QUIET();
    ev = other;
    PASS("there");
}

TEST(resetting_an_immediate_cancels_and_keeps_it, NEWER) {
    struct tevent_immediate *im = immediate("reset");
    tevent_reset_immediate(im);
    tevent_reset_immediate(im);
    QUIET();
    reschedule(im);
    PASS("again");
}

static bool is(struct timeval time, long seconds, long microseconds) {
    return time.tv_sec == seconds && time.tv_usec == microseconds;
}

TEST(timeval_arithmetic, ONCE) {
    struct timeval early = {1, 900000}, late = {3, 100000}, zero = tevent_timeval_zero();
    CHECK(is(tevent_timeval_add(&early, 1, 2200000), 5, 100000));
    CHECK(is(tevent_timeval_set(1, 2200000), 1, 2200000));
    CHECK(is(tevent_timeval_until(&early, &late), 1, 200000));
    CHECK(is(tevent_timeval_until(&late, &early), 0, 0));
    EQUAL(tevent_timeval_compare(&early, &late), -1);
    EQUAL(tevent_timeval_compare(&late, &early), 1);
    EQUAL(tevent_timeval_compare(&late, &late), 0);
    CHECK(tevent_timeval_is_zero(&zero) && !tevent_timeval_is_zero(&(struct timeval){0, 1}));
    CHECK(has_passed(tevent_timeval_current()) && !has_passed(NEVER));
}
