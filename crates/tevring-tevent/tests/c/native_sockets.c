/* Native requests on sockets. */
#include "harness/native.h"

#include <poll.h>
#include <sys/resource.h>

static int send_error(struct tevring_file *socket, const struct msghdr *message, int flags) {
    struct tevent_req *req = tevring_sendmsg_send(root, ev, socket, message, flags);
    return tevring_sendmsg_recv(await(req), NULL);
}

static struct tevring_message *next_message(struct tevring_file *socket, size_t size, size_t fds) {
    struct tevring_message *message;
    struct tevent_req *req = await(tevring_recvmsg_send(root, ev, socket, size, fds, 0));
    EQUAL(tevring_recvmsg_recv(req, root, &message), 0);
    return talloc_get_type_abort(message, struct tevring_message);
}

TEST(sends_and_receives_keep_their_order, DIFFERS) {
    struct pair pair = sockets();
    struct tevring_file *near = adopt(pair.near), *far = adopt(pair.far);
    struct tevent_req *first = tevring_recvmsg_send(root, ev, near, 2, 0, 0);
    struct tevent_req *second = tevring_recvmsg_send(root, ev, near, 1, 0, 0);
    struct iovec parts[] = {{"a", 1}, {NULL, 0}, {"bc", 2}};
    tevring_sendmsg_send(root, ev, far, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, 0);
    size_t sent;
    EQUAL(tevring_sendmsg_recv(await(send_bytes(far, "def", 3)), &sent), 0);
    EQUAL(sent, 3);
    TEXT(received(second), "c");
    TEXT(received(first), "ab");
    TEXT(received(receive(near)), "def");
    talloc_free(far);
    TEXT(received(receive(near)), "");
    EQUAL(tevring_sendmsg_recv(await(send_bytes(near, "x", 1)), NULL), EPIPE);
}

TEST(a_datagram_names_its_sender_and_says_if_it_was_cut, DIFFERS) {
    int sender = bound_socket(SOCK_DGRAM), receiver = bound_socket(SOCK_DGRAM);
    struct sockaddr_in to = address_of(receiver), from = address_of(sender);
    struct msghdr datagram = {&to, sizeof to, &(struct iovec){"hello", 5}, .msg_iovlen = 1};
    EQUAL(send_error(adopt(sender), &datagram, 0), 0);
    struct tevring_message *message = next_message(adopt(receiver), 4, 0);
    EQUAL(message->length, 4);
    EQUAL(message->flags, MSG_TRUNC);
    EQUAL(message->from_length, sizeof from);
    EQUAL(memcmp(&message->from, &from, sizeof from), 0);
}

TEST(descriptors_are_passed_and_belong_to_their_message, DIFFERS) {
    struct pair pair = sockets(), kept = sockets(), dropped = sockets();
    struct tevring_file *near = adopt(pair.near), *far = adopt(pair.far);
    struct tevent_req *req = tevring_sendmsg_send(root, ev, far, passing(kept.far, dropped.far), 0);
    close(kept.far);
    close(dropped.far);
    EQUAL(tevring_sendmsg_recv(await(req), NULL), 0);
    struct tevring_message *message = next_message(near, 1, 2);
    EQUAL(message->num_fds, 2);
    EQUAL(message->flags, 0);
    int fd = message->fds[0];
    message->fds[0] = -1;
    talloc_free(message);
    CHECK(at_eof(dropped.near));
    put(fd);
    take(kept.near);

    EQUAL(send_error(far, passing(fd, fd), 0), 0);
    message = next_message(near, 1, 1);
    EQUAL(message->num_fds, 1);
    EQUAL(message->flags, MSG_CTRUNC);
}

TEST(a_closed_number_is_not_mistaken_for_the_duplicate_of_another, DIFFERS) {
    struct pair pair = sockets();
    struct tevring_file *socket = adopt(pair.near);
    int lowest_free = dup(pair.far);
    close(lowest_free);
    EQUAL(send_error(socket, passing(pair.far, lowest_free), 0), EBADF);
}

TEST(the_pidfd_that_a_socket_option_adds_to_a_message_is_closed, DIFFERS | NATIVE) {
    enum { PASS_PIDFD = 76 };
    struct pair pair = sockets();
    struct tevring_file *socket = adopt(pair.near);
    if (setsockopt(pair.near, SOL_SOCKET, PASS_PIDFD, &(int){1}, sizeof(int)))
        skip("this kernel has no SO_PASSPIDFD");
    int counts[2];
    for (int round = 0; round < 2; round++) {
        put(pair.far);
        talloc_free(next_message(socket, 1, 4));
        counts[round] = open_descriptors();
    }
    EQUAL(counts[1], counts[0]);
}

TEST(malformed_messages_are_refused, DIFFERS) {
    int fd = sockets().near;
    struct tevring_file *socket = adopt(fd);
    char long_name[200] = "";
    EQUAL(send_error(socket, NULL, 0), EFAULT);
    EQUAL(send_error(socket, passing(fd, fd), MSG_OOB), EINVAL);
    EQUAL(send_error(socket, passing(fd, -1), 0), EBADF);
    EQUAL(send_error(socket, &(struct msghdr){long_name, .msg_namelen = 200}, 0), EINVAL);
    struct msghdr *message = passing(fd, fd);
    struct cmsghdr *header = message->msg_control;
    header->cmsg_type = SCM_CREDENTIALS;
    EQUAL(send_error(socket, message, 0), EOPNOTSUPP);
    for (header->cmsg_len = 0; header->cmsg_len <= 100; header->cmsg_len += 100)
        EQUAL(send_error(socket, message, 0), EINVAL);
    struct tevent_req *req = tevring_recvmsg_send(root, ev, socket, 1, 0, MSG_PEEK);
    EQUAL(tevring_recvmsg_recv(await(req), NULL, NULL), EINVAL);
}

TEST(an_accept_gives_the_connection_and_its_peer, DIFFERS) {
    int listener = bound_socket(SOCK_STREAM);
    struct tevent_req *req = noting(tevring_accept_send(root, ev, adopt(listener)), "accepted");
    QUIET();
    int client = connect_to(listener);
    RUN("accepted");
    struct tevring_file *connection;
    struct sockaddr_storage peer;
    struct sockaddr_in wanted = address_of(client);
    socklen_t length;
    EQUAL(tevring_accept_recv(req, root, &connection, &peer, &length), 0);
    EQUAL(length, sizeof wanted);
    EQUAL(memcmp(&peer, &wanted, sizeof wanted), 0);
    say(client, "hello");
    TEXT(received(receive(connection)), "hello");
}

static int listener_fd;
static struct tevring_file *listener;

static struct tevent_req *accept_many(void) {
    if (!listener) listener = adopt(listener_fd = bound_socket(SOCK_STREAM));
    return noting(tevring_accept_multishot_send(root, ev, listener), "shot");
}

static void client_says(const char *name) {
    int client = connect_to(listener_fd);
    say(client, name);
    close(client);
}

/* Closes the connection, and gives the byte that its client sent. */
static char name_of(struct tevring_file *connection) {
    char name;
    EQUAL(read(tevring_file_fd(connection), &name, 1), 1);
    talloc_free(connection);
    return name;
}

static void note_client(struct tevent_req *req) {
    struct tevring_file *connection;
    int error = tevring_accept_multishot_recv(req, root, &connection);
    if (error) note("%s%s", strerrorname_np(error), tevent_req_is_in_progress(req) ? "" : "-end");
    else note("%c", name_of(connection));
}

TEST(a_multishot_accept_goes_on_until_it_is_stopped, DIFFERS) {
    for (int by_end_time = 0; by_end_time < 2; by_end_time++) {
        struct tevent_req *req = accept_many();
        tevent_req_set_callback(req, note_client, NULL);
        EQUAL(tevring_accept_multishot_recv(req, NULL, NULL), EAGAIN);
        client_says("a");
        client_says("b");
        RUN("a b");
        client_says("c");
        RUN("c");
        CHECK(by_end_time ? tevent_req_set_endtime(req, ev, IN_MS(1)) : tevent_req_cancel(req));
        RUN(by_end_time ? "ETIMEDOUT-end" : "ECANCELED-end");
    }
}

TEST(connections_that_are_not_received_wait_and_stay_with_the_listener, DIFFERS) {
    struct tevent_req *req = accept_many();
    for (const char *name = "a\0b\0c\0"; *name; name += 2) client_says(name);
    RUN("shot");
    QUIET();
    note_client(req);
    RUN("a shot");
    talloc_free(req);

    req = accept_many();
    RUN("shot");
    CHECK(tevent_req_cancel(req));
    await(req);
    forget();
    EQUAL(tevring_accept_multishot_recv(req, NULL, NULL), ECANCELED);
    tevent_req_set_callback(accept_many(), note_client, NULL);
    RUN("b c");
}

TEST(freeing_its_listener_ends_a_multishot_accept_that_is_held_back, DIFFERS) {
    struct tevent_req *req = accept_many();
    client_says("a");
    RUN("shot");
    talloc_free(listener);
    RUN("shot");
    EQUAL(tevring_accept_multishot_recv(req, NULL, NULL), ECANCELED);
}

TEST(freeing_its_wrapper_stops_an_accept_without_another_pass, DIFFERS) {
    static const struct tevent_wrapper_ops ops = {.name = "plain"};
    struct job *state;
    struct tevent_context *wrapper =
        tevent_context_wrapper_create(ev, root, &ops, &state, struct job);
    listener = adopt(listener_fd = bound_socket(SOCK_STREAM));
    noting(tevring_accept_multishot_send(root, wrapper, listener), "never");
    start_requests();
    talloc_free(wrapper);
    client_says("a");
    EQUAL(poll(&(struct pollfd){listener_fd, POLLIN, 0}, 1, -1), 1);
    EQUAL(name_of(adopt(accept(listener_fd, NULL, NULL))), 'a');
}

static void note_client_and_free(struct tevent_req *req) {
    note_client(req);
    talloc_free(req);
}

TEST(a_multishot_accept_may_be_freed_by_its_callback, DIFFERS) {
    talloc_free(accept_many());
    for (const char *name = "a\0b\0c\0"; *name; name += 2) client_says(name);
    for (const char *name = "a\0b\0c\0"; *name; name += 2) {
        tevent_req_set_callback(accept_many(), note_client_and_free, NULL);
        RUN(name);
    }
}

static void nest_before_receiving(struct tevent_req *req) {
    tevent_req_set_callback(req, note_client, NULL);
    RUN("a");
    note_client(req);
}

TEST(a_multishot_callback_may_run_the_loop, DIFFERS) {
    tevent_loop_allow_nesting(ev);
    tevent_req_set_callback(accept_many(), nest_before_receiving, NULL);
    for (const char *name = "a\0b\0"; *name; name += 2) client_says(name);
    while (!strchr(journal, 'b')) EQUAL(tevent_loop_once(ev), 0);
    client_says("c");
    RUN("b c");
}

TEST(a_multishot_accept_waits_out_a_shortage_of_descriptors, DIFFERS | NATIVE) {
    EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}), 0);
    tevent_req_set_callback(accept_many(), note_client, NULL);
    QUIET();
    struct sockaddr_in address = address_of(listener_fd);
    int client = socket(AF_INET, SOCK_STREAM, 0), last = -1;
    for (int fd; (fd = dup(client)) >= 0;) last = fd;
    EQUAL(connect(client, (struct sockaddr *)&address, sizeof address), 0);
    say(client, "a");
    RUN("EMFILE");
    close(last);
    RUN("a");
}

TEST(accepts_that_are_stopped_at_any_moment_lose_no_connection, DIFFERS) {
    talloc_free(accept_many());
    for (char name = 'A'; name <= 'z'; name++) {
        struct tevent_req *req = tevring_accept_send(root, ev, listener);
        struct tevring_file *connection;
        if (name & 1) start_requests();
        client_says((char[]){name, 0});
        if (name % 3 == 0) talloc_free(req);
        if (name % 3 == 1) CHECK(tevent_req_cancel(req));
        if (name % 3 == 2) CHECK(tevent_req_set_endtime(req, ev, PAST(1)));
        if (name % 3 == 0 || tevring_accept_recv(await(req), root, &connection, NULL, NULL)) {
            req = await(tevring_accept_send(root, ev, listener));
            EQUAL(tevring_accept_recv(req, root, &connection, NULL, NULL), 0);
        }
        EQUAL(name_of(connection), name);
    }
}
