/* Native requests and their loop: end times, cancels, frees, forks, wrappers and threads. */
#include "harness/native.h"

static struct pair pair;
static struct tevring_file *near;

/* A receive on `near` that is with the kernel. */
static struct tevent_req *start_receiving(void) {
    if (!near) near = adopt((pair = sockets()).near);
    struct tevent_req *req = noting(receive(near), "done");
    start_requests();
    return req;
}

static int error_of(struct tevent_req *req) {
    return tevring_recvmsg_recv(req, NULL, NULL);
}

static void speak(UNUSED void *event) {
    say(pair.far, "hello");
}

TEST(a_native_request_keeps_loop_wait_going, DIFFERS) {
    struct tevent_req *req = start_receiving();
    timer(IN_MS(2), "timer");
    in_handler = speak;
    EQUAL(tevent_loop_wait(ev), 0);
    SAW("timer done");
    TEXT(received(req), "hello");
    talloc_free(start_receiving());
    EQUAL(tevent_loop_wait(ev), 0);
}

TEST(an_end_time_or_a_cancel_finishes_a_native_request, DIFFERS) {
    struct tevent_req *req = start_receiving();
    struct timeval end = IN_MS(3);
    CHECK(tevent_req_set_endtime(req, ev, end));
    EQUAL(tevent_loop_wait(ev), 0);
    SAW("done");
    CHECK(has_passed(end));
    EQUAL(error_of(req), ETIMEDOUT);

    req = start_receiving();
    CHECK(tevent_req_cancel(req));
    SAW("");
    RUN("done");
    EQUAL(error_of(req), ECANCELED);
}

TEST(a_stream_arrives_whole_however_its_receives_are_stopped, DIFFERS) {
    enum { LENGTH = 600 };
    unsigned seed = 1;
    int written = 0, arrived = 0;
    near = adopt((pair = sockets()).near);
    while (arrived < LENGTH) {
        struct tevent_req *req = tevring_recvmsg_send(root, ev, near, 1 + rand_r(&seed) % 5, 0, 0);
        struct tevring_message *message;
        if (rand_r(&seed) % 2) start_requests();
        if (written - arrived < 3) {
            EQUAL(write(pair.far, (uint8_t[]){written, written + 1, written + 2}, 3), 3);
            written += 3;
        }
        int way = tevent_req_is_in_progress(req) ? rand_r(&seed) % 4 : 3;
        if (way == 1) CHECK(tevent_req_cancel(req));
        if (way == 2) CHECK(tevent_req_set_endtime(req, ev, PAST(1)));
        if (way != 0 && tevring_recvmsg_recv(await(req), req, &message) == 0)
            for (size_t i = 0; i < message->length; i++) EQUAL(message->data[i], arrived++ % 256);
        talloc_free(req);
    }
}

TEST(a_send_that_is_stopped_tells_how_far_it_came, DIFFERS) {
    enum { SIZE = 4 << 20 };
    char *data = talloc_zero_size(root, SIZE);
    near = adopt((pair = sockets()).near);
    for (int by_end_time = 0; by_end_time < 2; by_end_time++) {
        struct tevent_req *req = send_bytes(near, data, SIZE), *behind = send_bytes(near, data, 1);
        size_t sent, arrived = 0;
        QUIET();
        CHECK(tevent_req_set_endtime(behind, ev, PAST(1)));
        EQUAL(tevring_sendmsg_recv(await(behind), NULL), ETIMEDOUT);
        while (recv(pair.far, data, 1, MSG_PEEK) != 1) start_requests();
        CHECK(by_end_time ? tevent_req_set_endtime(req, ev, PAST(1)) : tevent_req_cancel(req));
        EQUAL(tevring_sendmsg_recv(await(req), &sent), 0);
        for (ssize_t count; (count = read(pair.far, data, SIZE)) > 0; start_requests())
            arrived += count;
        CHECK(sent > 0 && sent < SIZE);
        EQUAL(arrived, sent);
    }
}

TEST(freeing_a_file_closes_it_and_cancels_its_requests, DIFFERS) {
    struct tevent_req *first = start_receiving(), *second = noting(receive(near), "done");
    talloc_free(near);
    CHECK(at_eof(pair.far));
    RUN("done done");
    EQUAL(error_of(first), ECANCELED);
    EQUAL(error_of(second), ECANCELED);
}

static int note_descriptor(struct tevring_file **file) {
    note(tevring_file_fd(*file) == pair.near ? "open" : "closed");
    return 0;
}

TEST(a_file_may_be_the_parent_of_what_uses_it, DIFFERS) {
    struct tevent_req *req = start_receiving();
    talloc_steal(near, req);
    struct tevring_file **child = talloc_memdup(near, &near, sizeof near);
    talloc_set_destructor(child, note_descriptor);
    talloc_free(near);
    SAW("open");
    CHECK(at_eof(pair.far));
    QUIET();
}

/* Large reads and writes, which a worker or the kernel is likely to be in the middle of. */
static void start_disk_work(TALLOC_CTX *parent) {
    enum { SIZE = 1 << 20 };
    struct tevring_file *file = tevring_file_new(parent, ev, file_holding(""));
    void *data = talloc_zero_size(parent, SIZE);
    EQUAL(ftruncate(tevring_file_fd(file), SIZE), 0);
    for (int i = 0; i < 4; i++) {
        CHECK(tevring_pwrite_send(parent, ev, file, data, SIZE, 0));
        CHECK(tevring_pread_send(parent, ev, file, SIZE, 0));
    }
    talloc_free(data);
    start_requests();
}

TEST(anything_may_be_freed_while_a_disk_has_its_buffers, DIFFERS) {
    int before = open_descriptors();
    for (int order = 0; order < 3; order++) {
        TALLOC_CTX *work = talloc_new(order == 0 ? (void *)ev : root);
        start_disk_work(work);
        if (order == 1) TALLOC_FREE(work);
        talloc_free(ev);
        if (order == 2) talloc_free(work);
        EQUAL(open_descriptors(), before);
        ev = new_context();
    }
}

TEST(requests_and_files_outlive_their_context, DIFFERS) {
    struct tevent_req *req = start_receiving();
    talloc_free(ev);
    speak(NULL);
    CHECK(!tevent_req_cancel(req));
    EQUAL(error_of(req), EINPROGRESS);
    EQUAL(tevring_file_take_fd(near), pair.near);
    take(pair.near);
}

static void free_everything(UNUSED struct tevent_req *req) {
    note("freeing");
    talloc_free_children(root);
}

TEST(a_callback_may_free_its_request_its_file_and_its_context, DIFFERS) {
    tevent_req_set_callback(start_receiving(), free_everything, NULL);
    noting(receive(near), "never");
    speak(NULL);
    EQUAL(tevent_loop_wait(ev), 0);
    SAW("freeing");
}

TEST(re_initialising_stops_requests_and_keeps_files_and_their_bytes, DIFFERS) {
    struct tevent_req *req = start_receiving();
    speak(NULL);
    EQUAL(tevent_re_initialise(ev), 0);
    TEXT(received(receive(near)), "hello");
    start_disk_work(root);
    EQUAL(tevent_re_initialise(ev), 0);
    QUIET();
    CHECK(tevent_req_is_in_progress(req));
}

TEST(a_child_leaves_its_parents_requests_alone, DIFFERS) {
    struct tevent_req *req = start_receiving();
    IN_CHILD talloc_free(req);
    IN_CHILD talloc_free(near);
    IN_CHILD talloc_free(ev);
    IN_CHILD CHECK(tevent_req_cancel(req));
    IN_CHILD EQUAL(tevent_re_initialise(ev), 0);
    const char *parents = tevring_backend(ev);
    IN_CHILD {
        TEXT(tevring_backend(ev), parents);
        RUN("done");
        EQUAL(error_of(req), ECHILD);
        TEXT(received(receive(adopt(readable().near))), "x");
    }
    speak(NULL);
    RUN("done");
    TEXT(received(req), "hello");
}

/* The threads that a child lacks look like leaks to valgrind. */
TEST(a_child_starts_afresh_while_its_parent_waits_for_a_disk, DIFFERS | NATIVE) {
    start_disk_work(root);
    struct tevring_file *file = adopt(file_holding("x"));
    struct tevent_req *req = tevring_fsync_send(root, ev, file, 0);
    IN_CHILD {
        EQUAL(tevent_re_initialise(ev), 0);
        EQUAL(tevring_fsync_recv(await(tevring_fsync_send(root, ev, file, 0))), 0);
    }
    EQUAL(tevring_fsync_recv(await(req)), 0);
    EQUAL(tevent_loop_wait(ev), 0);
}

static void hook(UNUSED struct tevent_context *wrapper, UNUSED void *state,
                 UNUSED struct tevent_context *main_ev, struct tevent_immediate *event,
                 const char *handler, UNUSED const char *where) {
    TEXT(talloc_get_name(event), "struct tevent_immediate");
    TEXT(handler, "tevring_recvmsg_send");
    note("hook");
}

static void note_and_free(struct tevent_req *req) {
    note("%s", received(req));
    talloc_free(req);
}

TEST(a_native_request_runs_between_its_wrappers_hooks, DIFFERS) {
    static const struct tevent_wrapper_ops ops = {
        "noting", .before_immediate_handler = hook, .after_immediate_handler = hook};
    struct job *state;
    struct tevent_context *wrapper =
        tevent_context_wrapper_create(ev, root, &ops, &state, struct job);
    near = tevring_file_new(root, wrapper, (pair = sockets()).near);
    struct tevent_req *req = tevring_recvmsg_send(root, wrapper, near, 9, 0, 0);
    tevent_req_set_callback(req, note_and_free, NULL);
    speak(NULL);
    RUN("hook hello hook");

    noting(tevring_recvmsg_send(root, wrapper, near, 9, 0, 0), "never");
    start_requests();
    speak(NULL);
    talloc_free(wrapper);
    TEXT(received(receive(near)), "hello");

    wrapper = tevent_context_wrapper_create(ev, root, &ops, &state, struct job);
    talloc_free(ev);
    FAILS_WITH(tevring_recvmsg_send(root, wrapper, near, 9, 0, 0) == NULL, EINVAL);
}

static void *finish_receiving(void *req) {
    speak(NULL);
    RUN("done");
    TEXT(received(req), "hello");
    return NULL;
}

TEST(one_thread_finishes_what_another_began, DIFFERS) {
    for (int turn = 0; turn < 3; turn++) join(spawn(finish_receiving, start_receiving()));
}

static void *begin_receiving(void *place) {
    *(struct tevent_req **)place = start_receiving();
    return NULL;
}

TEST(a_request_outlives_the_thread_that_began_it, DIFFERS) {
    for (int turn = 0; turn < 3; turn++) {
        struct tevent_req *req;
        join(spawn(begin_receiving, &req));
        finish_receiving(req);
    }
}

static void *wait_once(UNUSED void *nothing) {
    start_requests();
    return NULL;
}

TEST(a_request_outlives_any_number_of_threads, DIFFERS) {
    near = adopt((pair = sockets()).near);
    struct tevent_req *req = noting(receive(near), "done");
    for (int turn = 0; turn < 30; turn++) join(spawn(wait_once, NULL));
    finish_receiving(req);
}

static void *begin_disk_work(void *places) {
    struct tevring_file *file = adopt(file_holding("x"));
    for (int i = 0; i < 32; i++)
        ((struct tevent_req **)places)[i] = tevring_fsync_send(root, ev, file, 0);
    start_requests();
    return NULL;
}

TEST(disk_work_outlives_the_thread_that_began_it, DIFFERS) {
    struct tevent_req *reqs[32];
    join(spawn(begin_disk_work, reqs));
    for (int i = 0; i < 32; i++) EQUAL(tevring_fsync_recv(await(reqs[i])), 0);
}

static void re_initialise(UNUSED void *event) {
    EQUAL(tevent_re_initialise(ev), 0);
}

TEST(polling_a_request_that_can_never_finish_fails, DIFFERS) {
    static const struct tevent_wrapper_ops ops = {.name = "plain"};
    struct tevent_req *req = start_receiving();
    CHECK(tevent_req_set_endtime(req, ev, NEVER));
    timer(IN_MS(1), "timer");
    in_handler = re_initialise;
    FAILS_WITH(!tevent_req_poll(req, ev), ECANCELED);
    SAW("timer");

    struct job *state;
    struct tevent_context *wrapper =
        tevent_context_wrapper_create(ev, root, &ops, &state, struct job);
    req = tevring_recvmsg_send(root, wrapper, near, 9, 0, 0);
    talloc_free(wrapper);
    FAILS_WITH(!tevent_req_poll(req, ev), ECANCELED);
    CHECK(tevent_req_set_endtime(req, ev, IN_MS(1)));
    EQUAL(error_of(await(req)), ETIMEDOUT);
}

TEST(a_finished_request_that_is_kept_holds_up_no_other, DIFFERS) {
    near = adopt((pair = sockets()).near);
    await(send_bytes(near, "a", 1));
    await(send_bytes(near, "b", 1));
    say(pair.far, "cd");
    struct tevent_req *first = await(tevring_recvmsg_send(root, ev, near, 1, 0, 0));
    TEXT(received(receive(near)), "d");
    TEXT(received(first), "c");
    struct tevent_req *ended = receive(near);
    CHECK(tevent_req_set_endtime(ended, ev, IN_MS(1)));
    await(ended);
    say(pair.far, "e");
    TEXT(received(receive(near)), "e");
    TEXT(received(receive(adopt(pair.far))), "ab");
}
