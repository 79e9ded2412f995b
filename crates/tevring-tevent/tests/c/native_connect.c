/* Connecting. */
#include "harness/native.h"

static struct tevent_req *dial(struct tevring_file *socket, int listener) {
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    EQUAL(getsockname(listener, (struct sockaddr *)&address, &length), 0);
    return tevring_connect_send(root, ev, socket, (struct sockaddr *)&address, length);
}

static int outcome(struct tevent_req *req) {
    return tevring_connect_recv(await(req));
}

TEST(a_send_waits_behind_a_connect, DIFFERS) {
    int listener = bound_socket(SOCK_STREAM), fd = socket(AF_INET, SOCK_STREAM, 0);
    struct tevring_file *client = tevring_file_borrow(root, ev, fd);
    struct tevent_req *req = dial(client, listener);
    EQUAL(tevring_sendmsg_recv(await(send_bytes(client, "hello", 5)), NULL), 0);
    EQUAL(outcome(req), 0);
    TEXT(received(receive(adopt(accept(listener, NULL, NULL)))), "hello");
    EQUAL(outcome(dial(client, listener)), EISCONN);
    talloc_free(client);
    EQUAL(fcntl(fd, F_GETFL), O_RDWR);
}

TEST(a_connect_fails_as_the_system_call_does, DIFFERS) {
    int deaf = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *address = (struct sockaddr *)&any_port;
    EQUAL(bind(deaf, address, sizeof any_port), 0);
    struct tevring_file *client = adopt(socket(AF_INET, SOCK_STREAM, 0));
    EQUAL(outcome(dial(client, deaf)), ECONNREFUSED);
    EQUAL(outcome(dial(adopt(file_holding("")), deaf)), ENOTSOCK);
    EQUAL(outcome(dial(NULL, deaf)), EBADF);
    EQUAL(outcome(tevring_connect_send(root, ev, client, NULL, sizeof any_port)), EFAULT);
    EQUAL(outcome(tevring_connect_send(root, ev, client, (void *)(char[200]){0}, 200)), EINVAL);
    EQUAL(listen(deaf, 1), 0);
    EQUAL(outcome(dial(client, deaf)), 0);
}

TEST(a_connect_gives_a_datagram_socket_its_peer, DIFFERS) {
    int server = bound_socket(SOCK_DGRAM);
    struct tevring_file *client = adopt(socket(AF_INET, SOCK_DGRAM, 0));
    EQUAL(outcome(dial(client, server)), 0);
    send_bytes(client, "ping", 4);
    TEXT(received(receive(adopt(server))), "ping");
}

TEST(a_connect_waits_for_a_full_listener_and_can_be_stopped, DIFFERS) {
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    EQUAL(bind(listener, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)), 0);
    EQUAL(listen(listener, 0), 0);
    EQUAL(outcome(dial(adopt(socket(AF_UNIX, SOCK_STREAM, 0)), listener)), 0);
    struct tevring_file *client = adopt(socket(AF_UNIX, SOCK_STREAM, 0));
    struct tevent_req *req = dial(client, listener);
    CHECK(tevent_req_set_endtime(req, ev, IN_MS(3)));
    EQUAL(outcome(req), ETIMEDOUT);
    req = noting(dial(client, listener), "cancelled");
    QUIET();
    CHECK(tevent_req_cancel(req));
    RUN("cancelled");
    EQUAL(outcome(req), ECANCELED);
    req = dial(client, listener);
    start_requests();
    CHECK(accept(listener, NULL, NULL) >= 0);
    EQUAL(outcome(req), 0);
}
