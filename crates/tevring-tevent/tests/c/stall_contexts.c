/* The stall log and the figures while contexts nest, go, fork and change threads. */
#include "harness/monitoring.h"

#include <time.h>

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void take_long(UNUSED void *event) {
    usleep(30000);
}

static struct tevent_context *inner_ev;

/* Waits for 30 ms in `inner_ev`, and then runs a handler for as long. */
static void nest(UNUSED void *event) {
    dawdle(NULL);
    CHECK(_tevent_add_timer(inner_ev, root, IN_MS(30), on_timer, "y", "inner", "a.c:2"));
    for (in_handler = take_long; in_handler;) EQUAL(tevent_loop_once(inner_ev), 0);
}

/* Returns how long it all took. */
static double run_nested(struct tevent_context *inner) {
    inner_ev = inner;
    named_timer(ev, "outer", "a.c:1");
    in_handler = nest;
    double began = milliseconds();
    PASS("x y");
    CHECK(stall_length("timer inner at a.c:2 ") >= 30);
    return milliseconds() - began;
}

/* These compare clocks with each other, so they hold however busy the machine is. */
TEST(a_nested_loops_time_is_the_inner_handlers, MONITORED) {
    start_monitoring("1ms");
    tevent_loop_allow_nesting(ev);
    double whole = run_nested(ev), outer = stall_length("timer outer ");
    CHECK(outer >= 2 && outer + stall_length("timer inner ") <= whole + 0.1);
}

TEST(a_wait_in_another_context_is_the_outer_handlers, MONITORED) {
    start_monitoring("1ms");
    double whole = run_nested(new_context()), outer = stall_length("timer outer ");
    CHECK(outer >= 25 && outer + stall_length("timer inner ") <= whole + 0.1);
}

static void descend(UNUSED void *event) {
    static int depth;
    if (++depth == 40) return;
    named_timer(ev, "deep", "a.c:1");
    in_handler = descend;
    pass(true);
}

static void look_and_stall(UNUSED void *event) {
    CHECK(strstr(top(getpid()), "afterwards"));
    usleep(51000);
}

TEST(nesting_deeper_than_the_record_goes_does_no_harm, MONITORED) {
    start_monitoring("50ms");
    tevent_loop_allow_nesting(ev);
    descend(NULL);
    EQUAL(notes, 39);
    forget();
    named_timer(ev, "afterwards", "a.c:2");
    in_handler = look_and_stall;
    PASS("x");
    EQUAL(stalls_of("timer afterwards at a.c:2 "), 1);
}

static void free_the_context(UNUSED void *event) {
    talloc_free(ev);
    dawdle(NULL);
}

TEST(a_handler_that_frees_its_context_is_logged, MONITORED) {
    start_monitoring("1ms");
    EACH_KIND(kind) {
        ready_event(kind, ev, ev, "x");
        in_handler = free_the_context;
        PASS("x");
        ev = new_context();
    }
    EQUAL(stalls_of(""), 4);
}

static int errno_before, errno_after;

static void swap_errno(UNUSED void *event) {
    errno_before = errno;
    dawdle(NULL);
    errno = EDOM;
}

static void check_errno_is_kept(void) {
    named_timer(ev, "name", "a.c:1");
    in_handler = swap_errno;
    errno = ERANGE;
    tevent_loop_once(ev);
    errno_after = errno;
    SAW("x");
    EQUAL(errno_before, ERANGE);
    EQUAL(errno_after, EDOM);
}

TEST(publishing_and_logging_keep_errno, MONITORED) {
    start_monitoring("1ms");
    check_errno_is_kept();
    EQUAL(stalls_of("timer name "), 1);
    EQUAL(records(), 1);
}

TEST(failing_to_publish_and_to_log_keeps_errno, MONITORED | NATIVE) {
    start_monitoring("1ms");
    IN_CHILD {
        refuse_call(SYS_fcntl, ENOLCK);
        refuse_call(SYS_socket, EACCES);
        check_errno_is_kept();
    }
    EQUAL(stalls_of(""), 0);
    EQUAL(records(), 0);
}

static pid_t forked;

static void fork_and_dawdle(UNUSED void *event) {
    CHECK((forked = fork()) >= 0);
    dawdle(NULL);
}

TEST(a_child_that_returns_from_its_parents_handler_starts_afresh, MONITORED) {
    start_monitoring("1ms");
    named_timer(ev, "forks", "a.c:1");
    in_handler = fork_and_dawdle;
    PASS("x");
    if (forked == 0) {
        named_timer(ev, "childs_own", "a.c:2");
        in_handler = dawdle;
        PASS("x");
        CHECK(strstr(top(getpid()), "childs_own") && !strstr(top(getpid()), "a.c:1"));
        leave();
    }
    reap(forked);
    CHECK(strstr(top(getpid()), "a.c:1") && !strstr(top(getpid()), "childs_own"));
    EQUAL(stalls_of("timer forks "), 1);
    EQUAL(stalls_of("timer childs_own "), 1);
    EQUAL(stderr_lines(talloc_asprintf(root, "in process %d", forked)), 1);
}

static void exit_in_good_order(UNUSED void *event) {
    EQUAL(records(), 2);
    talloc_free(root);
    exit(0);
}

/* As smbd does for each client. */
static void serve_in_a_child(UNUSED void *event) {
    IN_CHILD {
        EQUAL(tevent_re_initialise(ev), 0);
        named_timer(ev, "serves", "a.c:2");
        in_handler = exit_in_good_order;
        pass(true);
    }
}

TEST(a_child_that_exits_inside_handlers_takes_only_its_own_record, MONITORED | NATIVE) {
    start_monitoring("off");
    tevent_loop_allow_nesting(ev);
    named_timer(ev, "accepts", "a.c:1");
    in_handler = serve_in_a_child;
    PASS("x");
    EQUAL(records(), 1);
    CHECK(strstr(top(getpid()), "accepts"));
}

static void *run_a_slow_handler(void *name) {
    named_timer(ev, name, "a.c:1");
    in_handler = dawdle;
    PASS("x");
    EQUAL(stalls_of(talloc_asprintf(root, "timer %s ", (char *)name)), 1);
    return NULL;
}

static void *run_one_and_free_the_context(void *name) {
    run_a_slow_handler(name);
    EQUAL(records(), 2);
    talloc_free(ev);
    return NULL;
}

TEST(a_context_may_move_between_threads, MONITORED) {
    start_monitoring("1ms");
    join(spawn(run_a_slow_handler, "first"));
    EQUAL(records(), 0);
    run_a_slow_handler("second");
    join(spawn(run_one_and_free_the_context, "third"));
    EQUAL(records(), 1);
    ev = new_context();
    run_a_slow_handler("fourth");
}
