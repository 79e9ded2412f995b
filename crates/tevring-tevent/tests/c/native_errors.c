/* A socket reports its error once. A broken connection must never pass for a clean end. */
#include "harness/native.h"

#include <poll.h>

static struct tevring_file *near;
static int far;

static void connect_pair(void) {
    int listener = bound_socket(SOCK_STREAM);
    near = adopt(connect_to(listener));
    far = accept(listener, NULL, NULL);
    close(listener);
}

static void reset(void) {
    EQUAL(setsockopt(far, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)), 0);
    close(far);
    struct pollfd hang_up = {tevring_file_fd(near), 0, 0};
    EQUAL(TEMP_FAILURE_RETRY(poll(&hang_up, 1, -1)), 1);
}

static int receive_error(void) {
    return tevring_recvmsg_recv(await(receive(near)), NULL, NULL);
}

/* A send that has begun, and waits for room. */
static struct tevent_req *stalled_send(void) {
    enum { SIZE = 1 << 20, BUFFER = 16 << 10 };
    int near_fd = tevring_file_fd(near);
    EQUAL(setsockopt(near_fd, SOL_SOCKET, SO_SNDBUF, &(int){BUFFER}, sizeof(int)), 0);
    struct tevent_req *req = send_bytes(near, talloc_zero_size(near, SIZE), SIZE);
    while (recv(far, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) != 1) start_requests();
    CHECK(tevent_req_is_in_progress(req));
    return req;
}

TEST(the_reset_that_cuts_a_send_short_goes_to_the_next_request, DIFFERS) {
    for (int by_sending = 0; by_sending < 2; by_sending++) {
        size_t sent;
        connect_pair();
        struct tevent_req *req = stalled_send();
        reset();
        EQUAL(tevring_sendmsg_recv(await(req), &sent), 0);
        CHECK(sent > 0);
        if (by_sending) EQUAL(tevring_sendmsg_recv(await(send_bytes(near, "x", 1)), 0), ECONNRESET);
        else EQUAL(receive_error(), ECONNRESET);
        EQUAL(tevring_sendmsg_recv(await(send_bytes(near, "x", 1)), NULL), EPIPE);
    }
}

enum stop { FREE, CANCEL, END_TIME, RE_INITIALISE };
#define EACH_STOP(stop) for (enum stop stop = FREE; stop <= RE_INITIALISE; stop++)

/* Returns whether the request has finished. */
static bool stop_by(enum stop stop, struct tevent_req *req) {
    if (stop == FREE) talloc_free(req);
    if (stop == CANCEL) CHECK(tevent_req_cancel(req));
    if (stop == END_TIME) CHECK(tevent_req_set_endtime(req, ev, PAST(1)));
    if (stop == RE_INITIALISE) EQUAL(tevent_re_initialise(ev), 0);
    return (stop == CANCEL || stop == END_TIME) && await(req);
}

/* The request has met the reset, but its turn has not come: a pass runs one callback. */
static struct tevent_req *second_in_its_round(bool sending) {
    struct tevent_req *first = receive(adopt(readable().near));
    struct tevent_req *req = sending ? send_bytes(near, "x", 1) : receive(near);
    while (tevent_req_is_in_progress(first) && tevent_req_is_in_progress(req))
        EQUAL(tevent_loop_once(ev), 0);
    return req;
}

TEST(a_reset_is_reported_once_however_the_request_that_met_it_is_stopped, DIFFERS) {
    for (int sending = 0; sending < 2; sending++) EACH_STOP(stop) {
        connect_pair();
        reset();
        struct tevent_req *req = second_in_its_round(sending);
        int error = 0;
        if (!tevent_req_is_in_progress(req) || stop_by(stop, req))
            error = sending ? tevring_sendmsg_recv(req, NULL) : tevring_recvmsg_recv(req, 0, 0);
        EQUAL(receive_error(), error == ECONNRESET ? 0 : ECONNRESET);
    }
}

TEST(a_reset_survives_a_send_that_is_stopped_part_way, DIFFERS) {
    EACH_STOP(stop) {
        connect_pair();
        struct tevent_req *req = stalled_send();
        reset();
        if (stop_by(stop, req)) EQUAL(tevring_sendmsg_recv(req, NULL), 0);
        EQUAL(receive_error(), ECONNRESET);
    }
}

static void send_again(struct tevent_req *req) {
    CHECK(tevring_sendmsg_recv(req, NULL) != 0);
    talloc_free(req);
    tevent_req_set_callback(send_bytes(near, "x", 1), send_again, NULL);
}

TEST(sends_that_fail_for_ever_starve_nothing, DIFFERS) {
    connect_pair();
    reset();
    tevent_req_set_callback(send_bytes(near, "x", 1), send_again, NULL);
    timer(IN_MS(5), "timer");
    RUN("timer");
    ready_event(FD, ev, root, "fd");
    RUN("fd");
}
