/* Call-flow tracking as of tevent 0.15, and the entry points that carry function names. */
#include "harness/test.h"

static struct tevent_req *subject;

static void on_flow(void *data, enum tevent_thread_call_depth_cmd command, struct tevent_req *req,
                    size_t depth, const char *name) {
    const char *commands[] = {"reset", "create", "cancel", "cleanup",
                              "notify", "enter", "trigger", "leave"};
    CHECK(data == root);
    subject = req;
    if (command == TEVENT_CALL_FLOW_REQ_RESET && !req) note("reset%zu", depth);
    else note("%s%zu:%s", commands[command], depth, name ? name : "-");
}

static void start_tracking(void) {
    tevent_thread_call_depth_set_callback(on_flow, root);
}

static void stop_tracking(void) {
    tevent_thread_call_depth_set_callback(NULL, NULL);
    SAW("reset0");
}

static struct tevent_req *create(TALLOC_CTX *parent, const char *creator) {
    struct job *job;
    return __tevent_req_create(parent, &job, sizeof *job, "struct job", creator, __location__);
}

static void called(UNUSED struct tevent_req *req) {
    note("called");
}

static bool cancelled(UNUSED struct tevent_req *req) {
    note("cancelled");
    return true;
}

static void cleaned(UNUSED struct tevent_req *req, UNUSED enum tevent_req_state state) {
    note("cleaned");
}

TEST(a_request_reports_its_flow_with_depths_and_names, NEWER | ONCE) {
    start_tracking();
    struct tevent_req *top = create(root, "top"), *sub = create(_tevent_req_data(top), "sub");
    SAW("create0:top create1:sub");
    CHECK(subject == sub);
    _tevent_req_set_callback(sub, called, "back", NULL);
    _tevent_req_set_cancel_fn(sub, cancelled, "stop");
    _tevent_req_set_cleanup_fn(sub, cleaned, "tidy");
    CHECK(tevent_req_cancel(sub));
    SAW("cancel1:stop cancelled");
    tevent_req_done(sub);
    SAW("cleanup1:tidy cleaned notify0:back called");
    _tevent_thread_call_depth_reset_from_req(sub, "here");
    SAW("reset1:here");
    talloc_free(sub);
    SAW("cleanup1:tidy cleaned");
    stop_tracking();
}

TEST(older_entry_points_report_no_names, NEWER | ONCE) {
    start_tracking();
    struct tevent_req *req = request(root, "called");
    CHECK(!tevent_req_cancel(req));
    tevent_req_done(req);
    tevent_thread_call_depth_reset_from_req(req);
    SAW("create0:- cancel0:- cleanup0:- notify0:- called reset0:-");
    stop_tracking();
}

TEST(queues_report_their_flow_and_each_pass_ends_with_a_reset, NEWER) {
    struct tevent_queue *queue = tevent_queue_create(root, "queue");
    struct tevent_req *first = create(root, "first"), *second = create(root, "second");
    start_tracking();
    void *direct = _tevent_queue_add_optimize_empty(queue, ev, first, on_trigger, "a", "a");
    SAW("enter0:a a!");
    void *waiting = _tevent_queue_add_entry(queue, ev, second, on_trigger, "b", "b");
    talloc_free(direct);
    SAW("enter0:b leave0:a");
    CHECK(subject == first);
    PASS("trigger0:b b! reset0");
    talloc_free(waiting);
    CHECK(_tevent_queue_add(queue, ev, first, on_trigger, "c", "c"));
    PASS("leave0:b enter0:c trigger0:c c! reset0");
    stop_tracking();
}

static void *create_elsewhere(UNUSED void *data) {
    talloc_free(create(NULL, "elsewhere"));
    return NULL;
}

TEST(tracking_is_per_thread, NEWER | ONCE) {
    start_tracking();
    join(spawn(create_elsewhere, NULL));
    stop_tracking();
}

TEST(the_depth_variable_of_0_14_is_left_alone, NEWER | ONCE) {
    size_t depth = 99;
    tevent_thread_call_depth_activate(&depth);
    struct tevent_req *req = request(root, "req");
    tevent_thread_call_depth_start(req);
    request(_tevent_req_data(req), "sub");
    tevent_thread_call_depth_deactivate();
    EQUAL(depth, 99);
}
