/* Requests and their profiles. */
#include "harness/test.h"

static enum tevent_req_state state_of(struct tevent_req *req) {
    enum tevent_req_state state = TEVENT_REQ_DONE;
    uint64_t error;
    bool is_error = tevent_req_is_error(req, &state, &error);
    EQUAL(is_error, state != TEVENT_REQ_DONE);
    return state;
}

static void on_cleanup(struct tevent_req *req, enum tevent_req_state state) {
    struct job *job = tevent_req_data(req, struct job);
    note("clean-%s-%d", job->name, state);
}

static struct tevent_req *with_cleanup(char *name) {
    struct tevent_req *req = request(root, name);
    tevent_req_set_cleanup_fn(req, on_cleanup);
    return req;
}

TEST(a_request_starts_in_progress_with_zeroed_state, ONCE) {
    struct job *job;
    struct tevent_req *req = tevent_req_create(root, &job, struct job);
    CHECK(job == tevent_req_data(req, struct job) && !memcmp(job, &(struct job){0}, sizeof *job));
    CHECK(tevent_req_is_in_progress(req));
    EQUAL(state_of(req), TEVENT_REQ_IN_PROGRESS);
    CHECK(!tevent_req_error(req, 0) && !tevent_req_nomem(job, req));
    CHECK(tevent_req_is_in_progress(req));
    CHECK(!_tevent_req_create(root, &job, SIZE_MAX - 8, "huge", "here"));
}

TEST(each_way_to_finish_sets_its_state_and_calls_back_at_once, ONCE) {
    struct tevent_req *done = request(root, "done"), *failed = request(root, "failed");
    struct tevent_req *nomem = request(root, "nomem"), *oom = request(root, "oom");
    tevent_req_done(done);
    CHECK(tevent_req_error(failed, 1ULL << 40) && tevent_req_nomem(NULL, nomem));
    tevent_req_oom(oom);
    tevent_req_done(done);
    SAW("done failed nomem oom done");
    EQUAL(state_of(done), TEVENT_REQ_DONE);
    EQUAL(state_of(nomem), TEVENT_REQ_NO_MEMORY);
    enum tevent_req_state state;
    uint64_t error = 5;
    CHECK(tevent_req_is_error(oom, &state, &error) && state == TEVENT_REQ_NO_MEMORY && error == 5);
    CHECK(tevent_req_is_error(failed, &state, &error) && state == TEVENT_REQ_USER_ERROR);
    EQUAL(error, 1ULL << 40);
}

TEST(finishing_cancels_the_end_time_and_the_callback_may_free, ANY) {
    struct tevent_req *kept = request(root, "kept");
    CHECK(tevent_req_set_endtime(kept, ev, PAST(1)));
    tevent_req_done(kept);
    in_handler = free_event;
    tevent_req_done(with_cleanup("a"));
    SAW("kept clean-a-2 a clean-a-6");
    QUIET();
}

TEST(posting_repeats_the_finish_from_an_immediate, ANY) {
    struct tevent_req *finished = request(root, "finished");
    struct tevent_req *unfinished = request(root, "unfinished");
    tevent_req_done(finished);
    SAW("finished");
    CHECK(tevent_req_post(finished, ev) == finished);
    tevent_req_post(finished, ev);
    tevent_req_post(unfinished, ev);
    CHECK(tevent_req_poll(finished, ev));
    SAW("");
    PASS("finished");
    in_handler = free_event;
    CHECK(tevent_req_is_in_progress(unfinished));
    PASS("unfinished");
    QUIET();
}

static void poll_in_vain(UNUSED void *event) {
    CHECK(!tevent_req_poll(request(root, "never"), ev));
}

TEST(polling_fails_when_a_pass_does, ANY) {
    note_aborts();
    immediate("outer");
    in_handler = poll_in_vain;
    EQUAL(tevent_loop_once(ev), 0);
    CHECK(strstr(journal, "outer tevent_loop_once() nesting at"));
    forget();
}

static void free_the_context(UNUSED void *event) {
    EQUAL(talloc_free(ev), 0);
}

TEST(polling_fails_when_a_handler_frees_the_context, DIFFERS) {
    immediate("freeing");
    in_handler = free_the_context;
    FAILS_WITH(!tevent_req_poll(request(root, "never"), ev), EINVAL);
    SAW("freeing");
}

TEST(deferring_delays_the_next_callback_only, ANY) {
    struct tevent_req *req = with_cleanup("a");
    tevent_req_defer_callback(req, ev);
    tevent_req_done(req);
    SAW("clean-a-2");
    PASS("a");
    tevent_req_notify_callback(req);
    SAW("a");
    tevent_req_set_cleanup_fn(req, NULL);
}

TEST(only_a_deferred_notification_cancels_the_end_time, ANY) {
    struct tevent_req *direct = request(root, "direct"), *deferred = request(root, "deferred");
    tevent_req_set_endtime(direct, ev, PAST(1));
    tevent_req_set_endtime(deferred, ev, PAST(1));
    tevent_req_defer_callback(deferred, ev);
    tevent_req_notify_callback(direct);
    tevent_req_notify_callback(deferred);
    RUN("direct deferred direct");
    QUIET();
    CHECK(tevent_req_is_in_progress(deferred) && !tevent_req_is_in_progress(direct));
}

TEST(cleanup_runs_only_when_the_state_rises, ONCE) {
    struct tevent_req *req = with_cleanup("a");
    tevent_req_error(req, 1);
    tevent_req_done(req);
    tevent_req_oom(req);
    SAW("clean-a-3 a a clean-a-5 a");
    tevent_req_set_cleanup_fn(req, on_cleanup);
    tevent_req_oom(req);
    tevent_req_received(req);
    talloc_free(req);
    SAW("a clean-a-6");
}

static bool on_cancel(UNUSED struct tevent_req *req) {
    note("cancel");
    return true;
}

static char *print_briefly(UNUSED struct tevent_req *req, TALLOC_CTX *parent) {
    return talloc_strdup(parent, "brief");
}

TEST(receiving_or_freeing_ends_everything, ANY) {
    struct tevent_req *received = with_cleanup("a"), *freed = with_cleanup("b");
    tevent_req_set_cancel_fn(received, on_cancel);
    tevent_req_set_print_fn(received, print_briefly);
    TEXT(tevent_req_print(root, received), "brief");
    tevent_req_set_endtime(tevent_req_post(received, ev), ev, PAST(1));
    tevent_req_set_endtime(tevent_req_post(freed, ev), ev, PAST(1));
    tevent_req_received(received);
    talloc_free(freed);
    SAW("clean-a-6 clean-b-6");
    EQUAL(state_of(received), TEVENT_REQ_RECEIVED);
    CHECK(!_tevent_req_data(received) && !tevent_req_cancel(received));
    CHECK(strstr(tevent_req_print(root, received), "state[6]"));
    QUIET();
}

TEST(cancelling_only_asks_the_cancel_function, ONCE) {
    struct tevent_req *req = request(root, "req");
    CHECK(!tevent_req_cancel(req));
    tevent_req_set_cancel_fn(req, on_cancel);
    CHECK(tevent_req_cancel(req) && tevent_req_is_in_progress(req));
    tevent_req_done(req);
    CHECK(tevent_req_cancel(req));
    SAW("cancel req cancel");
}

TEST(an_end_time_can_be_replaced_reset_or_reached, ANY) {
    struct tevent_req *late = request(root, "late"), *reset = request(root, "reset");
    struct tevent_req *freed = request(root, "freed");
    struct timeval deadline = IN_MS(3);
    tevent_req_set_endtime(freed, ev, ZERO);
    tevent_req_set_endtime(late, ev, PAST(1));
    tevent_req_set_endtime(late, ev, deadline);
    tevent_req_set_endtime(reset, ev, PAST(1));
    tevent_req_reset_endtime(reset);
    in_handler = free_event;
    CHECK(tevent_req_poll(late, ev) && has_passed(deadline));
    SAW("freed late");
    EQUAL(state_of(late), TEVENT_REQ_TIMED_OUT);
    CHECK(strstr(tevent_req_print(root, late), "timer[(nil)] finish[tevent_req_timedout]"));
}

TEST(a_wakeup_succeeds_by_timing_out, ANY) {
    struct timeval deadline = IN_MS(2);
    struct tevent_req *req = tevent_wakeup_send(root, ev, deadline);
    CHECK(!tevent_wakeup_recv(req));
    CHECK(tevent_req_poll(req, ev) && has_passed(deadline) && tevent_wakeup_recv(req));
    EQUAL(state_of(req), TEVENT_REQ_TIMED_OUT);
}

TEST(requests_print_in_the_stock_form, ONCE) {
    TEXT(tevent_req_print(root, NULL), "tevent_req[NULL]");
    void *state;
    struct tevent_req *req = _tevent_req_create(root, &state, 1, "type", "start");
#define FORM(numbers, finish)                                                                \
    talloc_asprintf(root, "tevent_req[%p/start]: " numbers "  state[type (%p)] timer[(nil)] " \
                          "finish[" finish "]", (void *)req, state)
    TEXT(tevent_req_print(root, req), FORM("state[1] error[0 (0x0)]", "(null)"));
    _tevent_req_error(req, -2, "end");
    TEXT(tevent_req_default_print(req, root),
         FORM("state[3] error[-2 (0xFFFFFFFFFFFFFFFE)]", "end"));
}

static const char *describe(const struct tevent_req_profile *profile) {
    const char *name, *start, *stop;
    struct timeval started, stopped;
    enum tevent_req_state state;
    uint64_t error;
    pid_t pid;
    tevent_req_profile_get_name(profile, &name);
    tevent_req_profile_get_start(profile, &start, &started);
    tevent_req_profile_get_stop(profile, &stop, &stopped);
    tevent_req_profile_get_status(profile, &pid, &state, &error);
    CHECK(timerisset(&started) && !timercmp(&stopped, &started, <));
    return talloc_asprintf(root, "%s %s-%s pid %d state %d error %d", name, start, stop, pid, state,
                           (int)error);
}

TEST(subrequests_hand_their_profiles_up_in_creation_order, ONCE) {
    void *state, *unused;
    struct tevent_req *top = _tevent_req_create(root, &state, 1, "top", "a");
    CHECK(!tevent_req_get_profile(top) && tevent_req_set_profile(top));
    struct tevent_req *first = _tevent_req_create(state, &unused, 1, "first", "b");
    struct tevent_req *second = _tevent_req_create(state, &unused, 1, "second", "c");
    CHECK(!tevent_req_get_profile(request(talloc_new(state), "too deep")));
    _tevent_req_error(second, 7, "d");
    _tevent_req_done(first, "e");
    talloc_free(first);
    _tevent_req_done(top, "f");
    const struct tevent_req_profile *profile = tevent_req_move_profile(top, root);
    CHECK(!tevent_req_get_profile(top));
    talloc_free(top);
    TEXT(describe(profile), "top a-f pid 0 state 2 error 0");
    profile = tevent_req_profile_get_subprofiles(profile);
    TEXT(describe(profile), "first b-e pid 0 state 2 error 0");
    profile = tevent_req_profile_next(profile);
    TEXT(describe(profile), "second c-d pid 0 state 3 error 7");
    CHECK(!tevent_req_profile_next(profile));
}

TEST(profiling_twice_fails_the_request, ONCE) {
    struct tevent_req *req = request(root, "failed");
    CHECK(tevent_req_set_profile(req) && !tevent_req_set_profile(req));
    SAW("failed");
    CHECK(strstr(tevent_req_print(root, req), "state[3] error[22 "));
}

TEST(a_profile_can_be_built_from_copies, ONCE) {
    struct tevent_req_profile *top = tevent_req_profile_create(root);
    struct tevent_req_profile *sub = tevent_req_profile_create(root), *appended = sub;
    char text[] = "x";
    CHECK(tevent_req_profile_set_name(sub, text));
    CHECK(tevent_req_profile_set_start(sub, text, PAST(1)));
    CHECK(tevent_req_profile_set_stop(sub, text, PAST(2)));
    tevent_req_profile_set_status(sub, 9, TEVENT_REQ_TIMED_OUT, 8);
    text[0] = 'y';
    tevent_req_profile_append_sub(top, &sub);
    CHECK(!sub && talloc_parent(appended) == top);
    TEXT(describe(tevent_req_profile_get_subprofiles(top)), "x x-x pid 9 state 4 error 8");
    talloc_free(appended);
    CHECK(!tevent_req_profile_get_subprofiles(top));
}
