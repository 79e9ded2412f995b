/* MSG_* flags and control messages. */
#include "harness/native.h"

#include <linux/errqueue.h>
#include <netinet/tcp.h>
#include <poll.h>

enum { ROOM = 256 };

static struct pair pair;
static struct tevring_file *near, *far;

static void use(int near_fd, int far_fd) {
    pair = (struct pair){near_fd, far_fd};
    near = adopt(near_fd);
    far = adopt(far_fd);
}

static void use_unix(int type) {
    int ends[2];
    EQUAL(socketpair(AF_UNIX, type, 0, ends), 0);
    use(ends[0], ends[1]);
}

static void enable(int fd, int level, int option) {
    EQUAL(setsockopt(fd, level, option, &(int){1}, sizeof(int)), 0);
}

static void use_tcp(void) {
    int listener = bound_socket(SOCK_STREAM), client = connect_to(listener);
    enable(client, IPPROTO_TCP, TCP_NODELAY);
    use(accept(listener, NULL, NULL), client);
    close(listener);
}

static void aim(int fd, int target) {
    struct sockaddr_in address = address_of(target);
    EQUAL(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
}

static void use_udp(void) {
    use(bound_socket(SOCK_DGRAM), bound_socket(SOCK_DGRAM));
    aim(pair.far, pair.near);
}

static void await_condition(int fd, short events) {
    EQUAL(TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, events, 0}, 1, -1)), 1);
}

static struct tevent_req *ask(size_t size, int flags) {
    return tevring_recvmsg2_send(root, ev, near, size, ROOM, flags);
}

static struct tevring_message *message_of(struct tevent_req *req) {
    struct tevring_message *message;
    EQUAL(tevring_recvmsg_recv(await(req), root, &message), 0);
    return message;
}

static int error_of(struct tevent_req *req) {
    return tevring_recvmsg_recv(await(req), NULL, NULL);
}

static const char *text_of(const struct tevring_message *message) {
    return talloc_strndup(root, message->length ? (char *)message->data : "", message->length);
}

/* The data of a control message that must be there. */
static void *control_of(struct tevring_message *message, int level, int type) {
    struct msghdr all = {.msg_control = message->control,
                         .msg_controllen = message->control_length};
    for (struct cmsghdr *one = CMSG_FIRSTHDR(&all); one; one = CMSG_NXTHDR(&all, one))
        if (one->cmsg_level == level && one->cmsg_type == type) return CMSG_DATA(one);
    fail(__location__, "no control message %d of level %d", type, level);
}

static struct msghdr *saying(const char *text) {
    struct msghdr *message = talloc_zero(root, struct msghdr);
    struct iovec part = {(void *)text, strlen(text)};
    message->msg_iov = talloc_memdup(message, &part, sizeof part);
    message->msg_iovlen = 1;
    message->msg_control = talloc_zero_size(message, ROOM);
    return message;
}

static struct msghdr *with(struct msghdr *message, int level, int type, void *data, size_t size) {
    struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);
    *header = (struct cmsghdr){CMSG_LEN(size), level, type};
    memcpy(CMSG_DATA(header), data, size);
    message->msg_controllen += CMSG_SPACE(size);
    return message;
}

/* Sends from `far`, and gives a count or a negated error. */
static ssize_t tell(const struct msghdr *message, int flags) {
    size_t sent;
    struct tevent_req *req = await(tevring_sendmsg2_send(root, ev, far, message, flags));
    int error = tevring_sendmsg_recv(req, &sent);
    return error ? -error : (ssize_t)sent;
}

static void free_it(struct tevent_req *first) {
    struct tevent_req *req = tevent_req_callback_data_void(first);
    CHECK(tevent_req_is_in_progress(req));
    talloc_free(req);
}

/* Frees a receive that has made its call, just before it would have finished. */
static void abandon(size_t size, int flags) {
    struct tevent_req *first = tevring_recvmsg2_send(root, ev, adopt(readable().near), 1, 0, 0);
    tevent_req_set_callback(first, free_it, ask(size, flags));
    await(first);
}

/* Whether the kernel has nothing left to give. */
static bool is_drained(int flags) {
    return recv(pair.near, &(char){0}, 1, flags | MSG_DONTWAIT) < 0;
}

TEST(flags_that_cannot_be_honoured_are_refused, DIFFERS) {
    enum { PIDFD = 4 };
    use_unix(SOCK_STREAM);
    EQUAL(tell(saying("x"), MSG_ZEROCOPY), -EOPNOTSUPP);
    EQUAL(tell(saying("x"), MSG_FASTOPEN), -EOPNOTSUPP);
    EQUAL(tell(with(saying("x"), SOL_RDS, 1, &(int){0}, sizeof(int)), 0), -EOPNOTSUPP);
    EQUAL(tell(with(saying("x"), SOL_SOCKET, 999, &(int){0}, sizeof(int)), 0), -EINVAL);
    EQUAL(tell(with(saying("x"), SOL_SOCKET, PIDFD, &(int){0}, sizeof(int)), 0), -EINVAL);
    EQUAL(tell(NULL, 0), -EFAULT);
    EQUAL(error_of(ask(1, MSG_WAITFORONE)), EOPNOTSUPP);
    EQUAL(error_of(ask(1, MSG_PEEK | MSG_WAITALL)), EOPNOTSUPP);
    EQUAL(error_of(ask(1, MSG_ERRQUEUE)), EOPNOTSUPP);
    EQUAL(error_of(ask(0, 0)), EINVAL);
    CHECK(is_drained(0));
    use_udp();
    EQUAL(error_of(ask(1, MSG_OOB)), EOPNOTSUPP);
    EQUAL(tell(saying("x"), MSG_OOB), -EOPNOTSUPP);
    near = adopt(file_holding("x"));
    EQUAL(error_of(ask(1, 0)), ENOTSOCK);
}

TEST(a_peek_waits_and_takes_nothing_even_if_it_is_stopped, DIFFERS) {
    use_unix(SOCK_STREAM);
    struct tevent_req *req = noting(ask(3, MSG_PEEK), "peeked");
    QUIET();
    say(pair.far, "hello");
    RUN("peeked");
    TEXT(received(req), "hel");
    abandon(64, MSG_PEEK);
    TEXT(received(ask(64, MSG_CMSG_CLOEXEC)), "hello");
    EQUAL(error_of(ask(64, MSG_DONTWAIT)), EAGAIN);
}

TEST(a_peek_sees_what_was_left_behind_and_what_follows, DIFFERS) {
    use_unix(SOCK_STREAM);
    say(pair.far, "abc");
    abandon(64, 0);
    CHECK(is_drained(0));
    TEXT(received(ask(2, MSG_PEEK)), "ab");
    TEXT(received(ask(64, MSG_PEEK)), "abc");
    say(pair.far, "def");
    TEXT(received(ask(64, MSG_PEEK)), "abcdef");
    TEXT(received(ask(6, MSG_WAITALL)), "abcdef");
}

TEST(a_datagram_tells_its_full_length, DIFFERS) {
    for (int left_behind = 0; left_behind < 2; left_behind++) {
        use_udp();
        say(pair.far, "hello");
        await_condition(pair.near, POLLIN);
        if (left_behind) abandon(4, MSG_TRUNC);
        struct tevring_message *message = message_of(ask(0, MSG_PEEK | MSG_TRUNC));
        EQUAL(message->length, 0);
        EQUAL(message->full_length, 5);
        EQUAL(message_of(ask(2, MSG_PEEK))->full_length, 2);
        message = message_of(ask(3, MSG_TRUNC | MSG_WAITALL));
        TEXT(text_of(message), "hel");
        EQUAL(message->full_length, 5);
        EQUAL(message->flags, MSG_TRUNC);
        EQUAL(((struct sockaddr_in *)&message->from)->sin_port, address_of(pair.far).sin_port);
        EQUAL(error_of(ask(64, MSG_DONTWAIT)), EAGAIN);
    }
    use_tcp();
    say(pair.far, "hello");
    TEXT(received(ask(3, MSG_TRUNC)), "hel");
}

TEST(an_empty_datagram_is_kept_and_the_end_is_not, DIFFERS) {
    use_unix(SOCK_DGRAM);
    say(pair.far, "");
    abandon(64, 0);
    TEXT(received(ask(64, MSG_DONTWAIT)), "");
    EQUAL(error_of(ask(64, MSG_DONTWAIT)), EAGAIN);
    EQUAL(shutdown(pair.near, SHUT_RD), 0);
    EQUAL(message_of(ask(64, 0))->from_length, 0);
    EQUAL(tevring_file_take_fd(near), pair.near);
}

/* A receive of six bytes that has taken these. */
static struct tevent_req *wait_for_all_after(const char *text) {
    struct tevent_req *req = ask(6, MSG_WAITALL);
    say(pair.far, text);
    await_condition(pair.near, POLLIN);
    while (!is_drained(MSG_PEEK)) start_requests();
    CHECK(tevent_req_is_in_progress(req));
    return req;
}

TEST(waiting_for_all_ends_when_full_or_at_the_end_or_an_error, DIFFERS) {
    use_tcp();
    struct tevent_req *req = wait_for_all_after("ab");
    say(pair.far, "cdefg");
    TEXT(received(req), "abcdef");
    TEXT(received(ask(6, MSG_WAITALL | MSG_DONTWAIT)), "g");
    req = wait_for_all_after("hi");
    talloc_free(far);
    TEXT(received(req), "hi");
    TEXT(received(ask(6, MSG_WAITALL)), "");

    use_tcp();
    req = wait_for_all_after("ab");
    struct linger reset = {1, 0};
    EQUAL(setsockopt(pair.far, SOL_SOCKET, SO_LINGER, &reset, sizeof reset), 0);
    talloc_free(far);
    TEXT(received(req), "ab");
    EQUAL(error_of(ask(6, MSG_WAITALL)), ECONNRESET);
}

TEST(waiting_for_all_loses_nothing_when_it_is_stopped, DIFFERS) {
    use_tcp();
    for (int way = 0; way < 4; way++) {
        struct tevent_req *req = wait_for_all_after("ab");
        if (way == 0) talloc_free(req);
        if (way == 1) EQUAL(tevent_re_initialise(ev), 0);
        if (way == 2) CHECK(tevent_req_cancel(req));
        if (way == 3) CHECK(tevent_req_set_endtime(req, ev, PAST(1)));
        if (way >= 2) EQUAL(error_of(req), way == 2 ? ECANCELED : ETIMEDOUT);
        TEXT(received(tevring_recvmsg_send(root, ev, near, 1, 0, 0)), "a");
        say(pair.far, "cd");
        TEXT(received(ask(3, MSG_WAITALL)), "bcd");
    }
}

TEST(waiting_for_all_ends_at_descriptors_and_at_another_sender, DIFFERS) {
    use_unix(SOCK_STREAM);
    enable(pair.near, SOL_SOCKET, SO_PASSCRED);
    struct tevent_req *req = wait_for_all_after("ab");
    EQUAL(tell(passing(pair.far, pair.far), 0), 1);
    struct tevring_message *message = message_of(req);
    TEXT(text_of(message), "abx");
    EQUAL(message->num_fds, 2);

    req = wait_for_all_after("cd");
    IN_CHILD say(pair.far, "ef");
    message = message_of(req);
    TEXT(text_of(message), "cd");
    EQUAL(((struct ucred *)control_of(message, SOL_SOCKET, SCM_CREDENTIALS))->pid, getpid());
    message = message_of(ask(64, 0));
    TEXT(text_of(message), "ef");
    CHECK(((struct ucred *)control_of(message, SOL_SOCKET, SCM_CREDENTIALS))->pid != getpid());
}

TEST(urgent_data_overtakes_and_survives_a_stop, DIFFERS) {
    use_tcp();
    struct tevent_req *waiting = ask(6, MSG_WAITALL);
    EQUAL(error_of(ask(1, MSG_OOB)), EINVAL);
    EQUAL(tell(saying("ab!"), MSG_OOB), 3);
    await_condition(pair.near, POLLPRI);
    abandon(1, MSG_OOB);
    CHECK(is_drained(MSG_OOB));
    say(pair.far, "cdefgh");
    TEXT(received(waiting), "ab");
    TEXT(received(ask(6, MSG_WAITALL)), "cdefgh");
    TEXT(received(ask(1, MSG_OOB | MSG_PEEK)), "!");
    struct tevring_message *message = message_of(ask(1, MSG_OOB));
    TEXT(text_of(message), "!");
    EQUAL(message->flags, MSG_OOB);
    EQUAL(error_of(ask(1, MSG_OOB)), EINVAL);
}

enum { LONG = 1 << 20 };

static struct msghdr *saying_much(void) {
    int small = 16 << 10;
    EQUAL(setsockopt(pair.far, SOL_SOCKET, SO_SNDBUF, &small, sizeof small), 0);
    return saying(memset(talloc_zero_size(root, LONG + 1), 'm', LONG));
}

TEST(only_the_last_byte_of_a_long_send_is_urgent, DIFFERS) {
    use_tcp();
    struct tevent_req *sending = tevring_sendmsg2_send(root, ev, far, saying_much(), MSG_OOB);
    EQUAL(message_of(ask(LONG - 1, MSG_WAITALL))->length, LONG - 1);
    EQUAL(tevring_sendmsg_recv(await(sending), NULL), 0);
    await_condition(pair.near, POLLPRI);
    TEXT(received(ask(1, MSG_OOB)), "m");
}

TEST(a_send_that_may_not_wait_gives_a_short_count_and_then_eagain, DIFFERS) {
    use_unix(SOCK_STREAM);
    struct msghdr *message = saying_much();
    ssize_t sent = tell(message, MSG_DONTWAIT);
    CHECK(sent > 0 && sent < LONG);
    EQUAL(tell(message, MSG_DONTWAIT), -EAGAIN);
    EQUAL(message_of(ask(LONG, MSG_WAITALL | MSG_DONTWAIT))->length, sent);
}

TEST(msg_more_joins_datagrams_and_msg_eor_is_taken, DIFFERS) {
    use_udp();
    EQUAL(tell(saying("one "), MSG_MORE), 4);
    EQUAL(tell(saying("datagram"), MSG_NOSIGNAL | MSG_DONTROUTE | MSG_CONFIRM), 8);
    TEXT(received(ask(64, 0)), "one datagram");
    use_unix(SOCK_SEQPACKET);
    EQUAL(tell(saying("record"), MSG_EOR), 6);
    TEXT(received(ask(64, 0)), "record");
}

TEST(credentials_and_descriptors_come_together_even_after_a_stop, DIFFERS) {
    for (int way = 0; way < 4; way++) {
        struct ucred ours = {getpid(), getuid(), getgid()};
        struct pair passed = sockets();
        use_unix(way & 1 ? SOCK_STREAM : SOCK_DGRAM);
        enable(pair.near, SOL_SOCKET, SO_PASSCRED);
        struct msghdr *sent = with(saying("hi"), SOL_SOCKET, SCM_RIGHTS, &passed.far, sizeof(int));
        EQUAL(tell(with(sent, SOL_SOCKET, SCM_CREDENTIALS, &ours, sizeof ours), 0), 2);
        close(passed.far);
        if (way & 2) abandon(64, 0);
        EQUAL(is_drained(MSG_PEEK), way >= 2);
        for (int flags = MSG_PEEK; flags >= 0; flags -= MSG_PEEK) {
            struct tevring_message *message = message_of(ask(64, flags));
            TEXT(text_of(message), "hi");
            EQUAL(message->flags, 0);
            EQUAL(message->control_length, CMSG_SPACE(sizeof ours));
            EQUAL(memcmp(control_of(message, SOL_SOCKET, SCM_CREDENTIALS), &ours, sizeof ours), 0);
            EQUAL(message->num_fds, 1);
            EQUAL(fcntl(message->fds[0], F_GETFD), FD_CLOEXEC);
            talloc_free(message);
        }
        CHECK(at_eof(passed.near));
    }
}

TEST(control_messages_go_with_every_part_of_a_long_send, DIFFERS) {
    if (geteuid() != 0) skip("only root can send another's credentials");
    struct ucred other = {getpid(), 1234, 5678};
    use_unix(SOCK_STREAM);
    enable(pair.near, SOL_SOCKET, SO_PASSCRED);
    struct msghdr *sent = with(saying_much(), SOL_SOCKET, SCM_CREDENTIALS, &other, sizeof other);
    tevring_sendmsg2_send(root, ev, far, sent, 0);
    struct tevring_message *message = message_of(ask(LONG, MSG_WAITALL));
    EQUAL(message->length, LONG);
    EQUAL(((struct ucred *)control_of(message, SOL_SOCKET, SCM_CREDENTIALS))->uid, 1234);
}

TEST(packet_information_and_timestamps_survive_a_stop, DIFFERS) {
    struct in_pktinfo source = {.ipi_spec_dst = {htonl(INADDR_LOOPBACK + 1)}};
    use_udp();
    enable(pair.near, IPPROTO_IP, IP_PKTINFO);
    enable(pair.near, SOL_SOCKET, SO_TIMESTAMP);
    EQUAL(tell(with(saying("hi"), IPPROTO_IP, IP_PKTINFO, &source, sizeof source), 0), 2);
    await_condition(pair.near, POLLIN);
    struct tevring_message *cut = message_of(tevring_recvmsg2_send(root, ev, near, 2, 0, MSG_PEEK));
    EQUAL(cut->flags, MSG_CTRUNC);
    EQUAL(cut->control_length, 0);

    char control[ROOM];
    struct msghdr plain = {.msg_control = memset(control, 0, ROOM), .msg_controllen = ROOM};
    EQUAL(recvmsg(pair.near, &plain, MSG_PEEK), 0);
    abandon(64, 0);
    CHECK(is_drained(0));
    struct tevring_message *message = message_of(tevring_recvmsg2_send(root, ev, near, 2, 0, 0));
    EQUAL(((struct sockaddr_in *)&message->from)->sin_addr.s_addr, source.ipi_spec_dst.s_addr);
    EQUAL(message->control_length, plain.msg_controllen);
    EQUAL(memcmp(message->control, control, plain.msg_controllen), 0);
    CHECK(control_of(message, IPPROTO_IP, IP_PKTINFO));
    CHECK(has_passed(*(struct timeval *)control_of(message, SOL_SOCKET, SCM_TIMESTAMP)));
}

TEST(the_error_queue_is_kept_apart_from_the_data, DIFFERS) {
    use_udp();
    enable(pair.near, IPPROTO_IP, IP_RECVERR);
    EQUAL(error_of(ask(64, MSG_ERRQUEUE)), EAGAIN);
    /* A socket that is connected to itself refuses all others. */
    aim(pair.near, pair.far);
    aim(pair.far, pair.far);
    say(pair.near, "lost");
    await_condition(pair.near, 0);
    abandon(64, MSG_ERRQUEUE);
    CHECK(is_drained(MSG_ERRQUEUE));
    struct tevent_req *waiting = ask(64, 0);
    start_requests();
    struct tevring_message *message = message_of(ask(64, MSG_ERRQUEUE));
    TEXT(text_of(message), "lost");
    EQUAL(message->flags, MSG_ERRQUEUE);
    struct sock_extended_err *error = control_of(message, IPPROTO_IP, IP_RECVERR);
    EQUAL(error->ee_errno, ECONNREFUSED);
    EQUAL(error_of(ask(64, MSG_ERRQUEUE)), EAGAIN);
    CHECK(tevent_req_is_in_progress(waiting));
}

TEST(a_pidfd_belongs_to_its_message, DIFFERS | NATIVE) {
    enum { PASS_PIDFD = 76 };
    use_unix(SOCK_STREAM);
    put(pair.far);
    EQUAL(message_of(ask(1, 0))->pidfd, -1);
    if (setsockopt(pair.near, SOL_SOCKET, PASS_PIDFD, &(int){1}, sizeof(int)))
        skip("this kernel has no SO_PASSPIDFD");
    say(pair.far, "ab");
    abandon(64, 0);
    for (int part = 0; part < 2; part++) {
        struct tevring_message *message = message_of(ask(1, 0));
        int pidfd = message->pidfd;
        CHECK(is_open(pidfd));
        talloc_free(message);
        CHECK(!is_open(pidfd));
    }
}
