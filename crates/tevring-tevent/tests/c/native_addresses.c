/* The longest Unix addresses, and abstract ones, come and go as the system calls have them. */
#include "harness/native.h"

#include <stddef.h>
#include <sys/param.h>
#include <sys/un.h>

struct address {
    struct sockaddr_storage name;
    socklen_t length;
};

static const struct form {
    size_t length;
    bool is_abstract;
} forms[] = {{107, false}, {108, false}, {48, true}, {108, true}};

/* Binds a new socket. Its path, if it has one, lasts until remove_path(). */
static int bound(int type, struct form form, struct address *address) {
    static int serial;
    struct sockaddr_un name = {AF_UNIX, ""};
    char *start = talloc_asprintf(root, P_tmpdir "/tevent-tests-%d-%d", getpid(), serial++);
    memset(name.sun_path, 'n', form.length);
    memcpy(name.sun_path, start, strlen(start));
    if (form.is_abstract) name.sun_path[0] = name.sun_path[form.length - 2] = 0;
    int fd = socket(AF_UNIX, type, 0);
    EQUAL(bind(fd, (void *)&name, offsetof(struct sockaddr_un, sun_path) + form.length), 0);
    *address = (struct address){.length = sizeof address->name};
    EQUAL(getsockname(fd, (void *)&address->name, &address->length), 0);
    return fd;
}

static void remove_path(const struct address *address) {
    const char *path = (const char *)&address->name + offsetof(struct sockaddr_un, sun_path);
    if (*path) EQUAL(unlink(path), 0);
}

/* The kernel reports a path of 108 bytes with a NUL that it would not take back. */
static socklen_t usable_length(const struct address *address) {
    return MIN(address->length, sizeof(struct sockaddr_un));
}

static void check_same(struct sockaddr_storage *name, socklen_t length, struct address *wanted) {
    EQUAL(length, wanted->length);
    EQUAL(memcmp(name, &wanted->name, sizeof *name), 0);
}

TEST(an_accept_names_any_unix_peer, DIFFERS | NATIVE) {
    for (size_t round = 0; round < 2 * COUNT(forms); round++) {
        size_t i = round / 2, left_behind = round % 2;
        struct address server, client, peer;
        int listening = bound(SOCK_STREAM, forms[i], &server);
        EQUAL(listen(listening, 1), 0);
        EQUAL(connect(bound(SOCK_STREAM, forms[i], &client), (void *)&server.name,
                      usable_length(&server)), 0);
        remove_path(&server);
        remove_path(&client);
        struct tevring_file *listener = adopt(listening);
        if (left_behind) {
            void *many = noting(tevring_accept_multishot_send(root, ev, listener), "shot");
            RUN("shot");
            talloc_free(many);
        }
        struct tevent_req *req = await(tevring_accept_send(root, ev, listener));
        EQUAL(tevring_accept_recv(req, NULL, NULL, &peer.name, &peer.length), 0);
        check_same(&peer.name, peer.length, &client);
    }
}

TEST(a_datagram_goes_to_and_comes_from_any_unix_address, DIFFERS | NATIVE) {
    for (size_t i = 0; i < COUNT(forms); i++) {
        struct address to, from;
        struct tevring_file *receiver = adopt(bound(SOCK_DGRAM, forms[i], &to));
        struct tevring_file *sender = adopt(bound(SOCK_DGRAM, forms[i], &from));
        struct msghdr datagram = {&to.name, usable_length(&to), &(struct iovec){"x", 1},
                                  .msg_iovlen = 1};
        struct tevent_req *req = await(tevring_sendmsg_send(root, ev, sender, &datagram, 0));
        remove_path(&to);
        remove_path(&from);
        EQUAL(tevring_sendmsg_recv(req, NULL), 0);
        struct tevring_message *message;
        EQUAL(tevring_recvmsg_recv(await(receive(receiver)), root, &message), 0);
        check_same(&message->from, message->from_length, &from);
    }
}
