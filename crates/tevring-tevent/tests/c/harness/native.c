/* Files, sockets and requests for the tests of tevring.h. */
#include "native.h"

#include <dirent.h>

struct tevring_file *adopt(int fd) {
    struct tevring_file *file = tevring_file_new(root, ev, fd);
    CHECK(file);
    return file;
}

struct tevent_req *await(struct tevent_req *req) {
    CHECK(req && tevent_req_poll(req, ev));
    return req;
}

static void note_name(struct tevent_req *req) {
    note("%s", (char *)tevent_req_callback_data_void(req));
}

struct tevent_req *noting(struct tevent_req *req, char *name) {
    CHECK(req);
    tevent_req_set_callback(req, note_name, name);
    return req;
}

void start_requests(void) {
    uint32_t usual = tevent_context_set_wait_timeout(ev, 0);
    CHECK(tevent_loop_once(ev) == 0 || errno == EAGAIN);
    tevent_context_set_wait_timeout(ev, usual);
}

struct tevent_req *receive(struct tevring_file *socket) {
    return tevring_recvmsg_send(root, ev, socket, 64, 0, 0);
}

const char *received(struct tevent_req *req) {
    struct tevring_message *message;
    EQUAL(tevring_recvmsg_recv(await(req), root, &message), 0);
    return talloc_strndup(message, (char *)message->data, message->length);
}

struct tevent_req *send_bytes(struct tevring_file *socket, const void *data, size_t size) {
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, size}, .msg_iovlen = 1};
    return tevring_sendmsg_send(root, ev, socket, &message, 0);
}

struct msghdr *passing(int first, int second) {
    static _Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
    static struct iovec part = {"x", 1};
    static struct msghdr message;
    message = (struct msghdr){NULL, 0, &part, 1, control, sizeof control, 0};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(2 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), (int[]){first, second}, 2 * sizeof(int));
    return &message;
}

void say(int fd, const char *text) {
    EQUAL(write(fd, text, strlen(text)), strlen(text));
}

int bound_socket(int type) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, type, 0);
    EQUAL(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    if (type == SOCK_STREAM) EQUAL(listen(fd, 128), 0);
    return fd;
}

struct sockaddr_in address_of(int socket) {
    struct sockaddr_in address;
    EQUAL(getsockname(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
    return address;
}

int connect_to(int listener) {
    struct sockaddr_in address = address_of(listener);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    EQUAL(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

int file_holding(const char *text) {
    char path[] = P_tmpdir "/tevent-tests-XXXXXX";
    int fd = mkstemp(path);
    EQUAL(unlink(path), 0);
    say(fd, text);
    return fd;
}

int open_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    CHECK(folder);
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}
