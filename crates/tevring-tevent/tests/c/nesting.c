/* Running a context from its own handlers, and the nesting hook. */
#include "harness/test.h"

static void nest(UNUSED void *event) {
    pass(true);
    note("back");
}

static void nest_in_vain(UNUSED void *event) {
    FAILS_WITH(_tevent_loop_once(ev, "here") == -1, ELOOP);
}

static void refuse_a_nested_pass(void) {
    note_aborts();
    immediate("outer");
    in_handler = nest_in_vain;
    PASS("outer tevent_loop_once() nesting at here");
}

TEST(nesting_aborts_unless_allowed, ANY) {
    refuse_a_nested_pass();
}

TEST(passes_work_again_after_a_refused_nesting, DIFFERS) {
    refuse_a_nested_pass();
    immediate("later");
    PASS("later");
}

TEST(without_an_abort_function_the_process_aborts, NATIVE | ONCE) {
    immediate("outer");
    in_handler = nest_in_vain;
    HARD_ABORTS((tevent_set_abort_fn(NULL), tevent_loop_once(ev)));
    in_handler = NULL;
}

static void run_another_context(UNUSED void *event) {
    struct tevent_context *other = new_context();
    ready_event(FD, other, other, "inner");
    EQUAL(tevent_loop_once(other), 0);
    talloc_free(other);
}

TEST(a_handler_may_always_run_another_context, ANY) {
    watch(readable().near, R, "outer");
    in_handler = run_another_context;
    PASS("outer inner");
    PASS("outer");
}

TEST(a_running_timer_or_immediate_is_not_entered_again, ANY) {
    tevent_loop_allow_nesting(ev);
    for (enum kind kind = TIMER; kind <= IMMEDIATE; kind++) {
        ready_event(kind, ev, root, "outer");
        ready_event(kind, ev, root, "inner");
        in_handler = nest;
        PASS("outer inner back");
    }
}

TEST(a_descriptor_that_is_still_ready_is_entered_again, ANY) {
    tevent_loop_allow_nesting(ev);
    watch(readable().near, R, "fd");
    in_handler = nest;
    PASS("fd fd back");
    PASS("fd");
}

static int verdicts[2]; /* on exit, on entry */

static int hook(struct tevent_context *context, UNUSED void *data, uint32_t level, bool begin,
                void *scratch, const char *location) {
    CHECK(context == ev && strstr(location, "tests/c/"));
    if (begin) *(void **)scratch = scratch;
    CHECK(*(void **)scratch == scratch);
    note("%s%u", begin ? "enter" : "exit", level);
    return verdicts[begin];
}

static void install_hook(void) {
    tevent_loop_allow_nesting(ev);
    tevent_loop_set_nesting_hook(ev, hook, NULL);
}

TEST(the_hook_surrounds_every_pass_outside_the_trace_points, ANY) {
    install_hook();
    tevent_set_trace_callback(ev, on_trace, NULL);
    immediate("outer");
    immediate("inner");
    in_handler = nest;
    PASS("enter1 ( outer enter2 ( inner ) exit2 back ) exit1");
}

TEST(the_hook_can_fail_a_pass_and_that_ends_loop_wait, ANY) {
    install_hook();
    immediate("first");
    immediate("second");
    verdicts[true] = 7;
    EQUAL(tevent_loop_once(ev), 7);
    SAW("enter1");
    verdicts[true] = 0;
    verdicts[false] = 8;
    EQUAL(tevent_loop_wait(ev), 8);
    SAW("enter1 first exit1");
}

TEST(a_different_hook_aborts, ONCE) {
    note_aborts();
    install_hook();
    install_hook();
    SAW("");
    tevent_loop_set_nesting_hook(ev, hook, "another argument");
    SAW("tevent: Violation of nesting hook rules\n");
}

static bool third_time(void *asked) {
    note("?");
    return ++*(int *)asked == 3;
}

TEST(loop_until_asks_before_each_pass_and_calls_the_hook_once, ANY) {
    install_hook();
    for (int i = 0; i < 3; i++) immediate("work");
    EQUAL(tevent_loop_until(ev, third_time, &(int){0}), 0);
    SAW("enter1 ? work ? work ? exit1");
}

TEST(re_initialising_drops_the_hook_and_keeps_the_permission, ANY) {
    install_hook();
    EQUAL(tevent_re_initialise(ev), 0);
    immediate("outer");
    immediate("inner");
    in_handler = nest;
    PASS("outer inner back");
}
