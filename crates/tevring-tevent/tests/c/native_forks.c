/* What a forked child may do to the files and native requests that it inherits. */
#include "harness/native.h"

TEST(a_child_that_takes_a_descriptor_back_leaves_its_flags_to_the_parent, DIFFERS) {
    int fd = bound_socket(SOCK_STREAM);
    struct tevring_file *listener = adopt(fd);
    connect_to(fd);
    EQUAL(tevring_accept_recv(await(tevring_accept_send(root, ev, listener)), 0, 0, 0, 0), 0);
    int flags = fcntl(fd, F_GETFL);
    IN_CHILD EQUAL(tevring_file_take_fd(listener), fd);
    EQUAL(fcntl(fd, F_GETFL), flags);
}

TEST(a_child_that_has_re_initialised_may_reuse_the_numbers_that_requests_held, DIFFERS) {
    enum { HIGHEST = 63 };
    int listener = bound_socket(SOCK_STREAM);
    void *accepting = noting(tevring_accept_multishot_send(root, ev, adopt(listener)), "shot");
    connect_to(listener);
    RUN("shot");
    struct pair pair = sockets();
    void *sending = tevring_sendmsg_send(root, ev, adopt(pair.near), passing(pair.far, pair.far), 0);
    CHECK(sending);
    IN_CHILD {
        EQUAL(tevent_re_initialise(ev), 0);
        for (int fd = 3; fd <= HIGHEST; fd++) EQUAL(dup2(STDERR_FILENO, fd), fd);
        talloc_free(accepting);
        talloc_free(sending);
        talloc_free(ev);
        for (int fd = 3; fd <= HIGHEST; fd++) CHECK(is_open(fd));
    }
}

TEST(a_multishot_accept_that_is_held_back_ends_in_a_child, DIFFERS) {
    int listener = bound_socket(SOCK_STREAM);
    struct tevent_req *req = tevring_accept_multishot_send(root, ev, adopt(listener));
    noting(req, "shot");
    connect_to(listener);
    RUN("shot");
    IN_CHILD {
        RUN("shot");
        EQUAL(tevring_accept_multishot_recv(req, NULL, NULL), ECHILD);
    }
    EQUAL(tevring_accept_multishot_recv(req, NULL, NULL), 0);
}
