/* Signal events. */
#include "harness/test.h"

TEST(plain_deliveries_merge_into_one_call_from_the_loop, ANY) {
    CHECK(tevent_signal_support(ev));
    catch_signal(SIGUSR1, 0, "signal");
    for (int i = 0; i < 3; i++) raise(SIGUSR1);
    SAW("");
    PASS("signal");
    CHECK(seen.count == 3 && !seen.has_info);
    QUIET();
}

static void *signal_self(UNUSED void *data) {
    usleep(5000);
    raise(SIGUSR1);
    return NULL;
}

TEST(a_signal_ends_the_wait_whichever_thread_takes_it, ANY) {
    catch_signal(SIGUSR1, 0, "thread");
    catch_signal(SIGALRM, 0, "self");
    pthread_t thread = spawn(signal_self, NULL);
    RUN("thread");
    join(thread);
    ualarm(5000, 0);
    RUN("self");
}

static void in_order(UNUSED struct tevent_context *context, UNUSED struct tevent_signal *se,
                     int number, int count, void *info, void *served) {
    EQUAL(number, SIGRTMIN);
    EQUAL(count, 1);
    EQUAL(((siginfo_t *)info)->si_value.sival_int, (*(int *)served)++);
}

static bool is_blocked(int number) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    return sigismember(&blocked, number);
}

TEST(siginfo_deliveries_get_a_call_each_in_one_pass, ANY) {
    int served = 0;
    CHECK(tevent_add_signal(ev, root, SIGRTMIN, SA_SIGINFO, in_order, &served));
    for (int i = 0; i < 3; i++) queue_signal(SIGRTMIN, i);
    PASS("");
    EQUAL(served, 3);
}

/* valgrind ignores a handler's change to the mask that it returns to. */
TEST(a_full_siginfo_queue_blocks_the_signal_and_loses_nothing, NATIVE) {
    int served = 0;
    EQUAL(tevent_sa_info_queue_count(), 256);
    CHECK(tevent_add_signal(ev, root, SIGRTMIN, SA_SIGINFO, in_order, &served));
    for (int i = 0; i < 300; i++) {
        EQUAL(is_blocked(SIGRTMIN), i >= 256);
        queue_signal(SIGRTMIN, i);
    }
    while (served < 300) PASS("");
    CHECK(!is_blocked(SIGRTMIN));
}

TEST(one_pass_serves_signals_by_number_and_handlers_newest_first, ANY) {
    catch_signal(SIGUSR2, 0, "usr2");
    catch_signal(SIGHUP, 0, "old");
    catch_signal(SIGHUP, 0, "new");
    raise(SIGUSR2);
    raise(SIGHUP);
    PASS("new old usr2");
}

static void *victim;

static void free_victim(UNUSED void *event) {
    talloc_free(victim);
}

TEST(a_handler_may_free_one_for_a_later_signal, ANY) {
    catch_signal(SIGHUP, 0, "killer");
    victim = catch_signal(SIGUSR2, 0, "victim");
    raise(SIGUSR2);
    raise(SIGHUP);
    in_handler = free_victim;
    PASS("killer");
}

/* Stock reads the freed event. */
TEST(a_handler_may_free_the_next_for_the_same_signal, DIFFERS) {
    victim = catch_signal(SIGHUP, 0, "victim");
    catch_signal(SIGHUP, 0, "killer");
    raise(SIGHUP);
    in_handler = free_victim;
    PASS("killer");
}

TEST(the_first_context_to_look_runs_the_handlers_of_all, ANY) {
    struct tevent_context *other = new_context();
    ready_event(SIGNAL, other, root, "theirs");
    QUIET();
    catch_signal(SIGUSR2, 0, "ours");
    PASS("theirs");
    CHECK(seen.ev == other);
    ev = other;
    QUIET();
}

static void *look_from_another_thread(UNUSED void *data) {
    ev = new_context();
    catch_signal(SIGUSR1, 0, "thread");
    raise(SIGUSR1);
    PASS("thread");
    return NULL;
}

TEST(a_context_never_runs_the_handlers_of_another_thread, DIFFERS) {
    struct tevent_context *own = ev;
    catch_signal(SIGUSR1, 0, "main");
    join(spawn(look_from_another_thread, NULL));
    ev = own;
    PASS("main");
}

static void *run_the_context(UNUSED void *data) {
    immediate("moved");
    PASS("moved");
    return NULL;
}

TEST(handlers_go_with_their_context_to_the_thread_that_runs_it, DIFFERS) {
    struct tevent_context *staying = ev, *moving = new_context();
    catch_signal(SIGUSR1, 0, "staying");
    ev = moving;
    catch_signal(SIGUSR1, 0, "moving");
    join(spawn(run_the_context, NULL));
    raise(SIGUSR1);
    ev = staying;
    PASS("staying");
    ev = moving;
    PASS("moving");
}

static bool restarts(int number) {
    struct sigaction action;
    sigaction(number, NULL, &action);
    return action.sa_flags & SA_RESTART;
}

TEST(the_first_event_sets_the_flags_and_the_last_restores_the_disposition, ANY) {
    signal(SIGUSR1, SIG_IGN);
    void *first = catch_signal(SIGUSR1, 0, "first");
    void *second = catch_signal(SIGUSR1, SA_RESTART, "second");
    catch_signal(SIGUSR2, SA_RESTART, "restarting");
    CHECK(!restarts(SIGUSR1) && restarts(SIGUSR2));
    talloc_free(first);
    raise(SIGUSR1);
    PASS("second");
    talloc_free(second);
    CHECK(disposition_is(SIGUSR1, SIG_IGN));
}

TEST(a_siginfo_handler_after_a_plain_one_gets_valid_details, DIFFERS) {
    catch_signal(SIGUSR1, 0, "plain");
    catch_signal(SIGUSR1, SA_SIGINFO, "detailed");
    queue_signal(SIGUSR1, 42);
    PASS("detailed plain");
    EQUAL(seen.info.si_signo, SIGUSR1);
    EQUAL(seen.info.si_value.sival_int, 42);
}

TEST(a_resethand_event_is_freed_after_one_call, ANY) {
    TALLOC_CTX *parent = talloc_new(root);
    CHECK(tevent_add_signal(ev, parent, SIGUSR1, SA_RESETHAND, on_signal, "once"));
    raise(SIGUSR1);
    CHECK(disposition_is(SIGUSR1, SIG_DFL));
    PASS("once");
    EQUAL(talloc_total_blocks(parent), 1);
}

TEST(impossible_signals_give_einval, NATIVE) {
    EQUAL(tevent_num_signals(), 68);
    const int numbers[] = {SIGKILL, SIGSTOP, 0, 65, 68, 1000};
    for (size_t i = 0; i < COUNT(numbers); i++)
        FAILS_WITH(!tevent_add_signal(ev, root, numbers[i], 0, on_signal, "signal"), EINVAL);
}

TEST(an_unserved_delivery_dies_with_its_event, DIFFERS) {
    talloc_free(ready_event(SIGNAL, ev, root, "freed"));
    catch_signal(SIGUSR1, 0, "later");
    QUIET();
}

static void run_nested(UNUSED void *event) {
    immediate("nested");
    EQUAL(tevent_loop_once(ev), 0);
}

TEST(a_nested_pass_does_not_deliver_the_signal_again, DIFFERS) {
    tevent_loop_allow_nesting(ev);
    ready_event(SIGNAL, ev, root, "signal");
    in_handler = run_nested;
    PASS("signal nested");
    QUIET();
}
