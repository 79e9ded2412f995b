/* Queues of requests. */
#include "harness/test.h"

static struct tevent_queue *queue;

static struct tevent_queue_entry *enqueue(char *name) {
    if (!queue) CHECK(queue = tevent_queue_create(root, "queue"));
    return tevent_queue_add_entry(queue, ev, request(root, name), on_trigger, name);
}

TEST(only_the_head_is_triggered_and_it_stays_until_freed, ANY) {
    CHECK(!tevent_queue_create(root, NULL));
    struct tevent_req *first = talloc_parent(enqueue("a"));
    struct tevent_queue_entry *second = enqueue("b");
    CHECK(tevent_queue_add(queue, ev, request(root, "c"), on_trigger, "c"));
    CHECK(tevent_queue_running(queue));
    SAW("");
    PASS("a!");
    tevent_req_done(first);
    tevent_req_received(first);
    SAW("a");
    QUIET();
    EQUAL(tevent_queue_length(queue), 3);
    talloc_free(first);
    PASS("b!");
    talloc_free(second);
    PASS("c!");
    EQUAL(tevent_queue_length(queue), 1);
}

TEST(each_entry_is_triggered_on_its_own_context, ANY) {
    struct tevent_context *first = ev, *second = new_context();
    struct tevent_queue_entry *head = enqueue("a");
    ev = second;
    enqueue("b");
    talloc_free(head);
    ev = first;
    QUIET();
    ev = second;
    PASS("b!");
}

TEST(a_null_trigger_blocks_the_queue, ANY) {
    queue = tevent_queue_create(root, "queue");
    void *blocker = tevent_queue_add_entry(queue, ev, request(root, "blocker"), NULL, NULL);
    enqueue("next");
    QUIET();
    talloc_free(blocker);
    PASS("next!");
}

TEST(a_waiter_holds_the_queue_until_it_is_freed, ANY) {
    struct tevent_queue_entry *head = enqueue("head");
    struct tevent_req *waiter = tevent_queue_wait_send(root, ev, queue);
    enqueue("next");
    PASS("head!");
    talloc_free(head);
    CHECK(tevent_req_poll(waiter, ev) && tevent_queue_wait_recv(waiter));
    QUIET();
    talloc_free(waiter);
    PASS("next!");
}

static void *add_optimized(char *name, bool with_callback) {
    struct tevent_req *req = request(root, name);
    if (!with_callback) tevent_req_set_callback(req, NULL, NULL);
    return tevent_queue_add_optimize_empty(queue, ev, req, on_trigger, name);
}

TEST(an_empty_running_queue_triggers_a_request_without_a_callback_at_once, ANY) {
    queue = tevent_queue_create(root, "queue");
    void *direct = add_optimized("direct", false), *behind = add_optimized("behind", false);
    SAW("direct!");
    talloc_free(behind);
    QUIET();
    talloc_free(direct);
    void *later = add_optimized("later", true);
    SAW("");
    PASS("later!");
    talloc_free(later);
    tevent_queue_stop(queue);
    add_optimized("stopped", false);
    QUIET();
}

TEST(stopping_suppresses_a_scheduled_trigger, ANY) {
    struct tevent_queue_entry *head = enqueue("a");
    tevent_queue_stop(queue);
    CHECK(!tevent_queue_running(queue));
    QUIET();
    tevent_queue_start(queue);
    PASS("a!");
    tevent_queue_stop(queue);
    tevent_queue_start(queue);
    QUIET();
    tevent_queue_stop(queue);
    tevent_queue_entry_untrigger(head);
    tevent_queue_start(queue);
    PASS("a!");
}

TEST(untriggering_needs_the_head_of_a_stopped_queue, ONCE | NATIVE) {
    struct tevent_queue_entry *head = enqueue("a"), *second = enqueue("b");
    HARD_ABORTS(tevent_queue_entry_untrigger(head));
    tevent_queue_stop(queue);
    HARD_ABORTS(tevent_queue_entry_untrigger(second));
}

TEST(freeing_a_queue_frees_its_entries_and_leaves_their_requests, ANY) {
    struct tevent_req *req = talloc_parent(enqueue("a"));
    enqueue("b");
    size_t blocks = talloc_total_blocks(req);
    talloc_free(queue);
    CHECK(talloc_total_blocks(req) < blocks && tevent_req_is_in_progress(req));
    QUIET();
}
