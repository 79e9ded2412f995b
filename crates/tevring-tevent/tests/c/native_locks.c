/* Locks, which show any close that the library makes, and any that it puts off. */
#include "harness/native.h"

#include <sys/file.h>

static char *path_of(int fd) {
    return talloc_asprintf(root, "/proc/self/fd/%d", fd);
}

static int reopen(int fd) {
    int other = open(path_of(fd), O_RDWR);
    CHECK(other >= 0);
    return other;
}

static void lock(int fd, int command, int type) {
    EQUAL(fcntl(fd, command, &(struct flock){.l_type = type}), 0);
}

/* Asks from a child, to which the lock is another's. */
static void check_lock_is_held(int fd) {
    IN_CHILD {
        struct flock asked = {.l_type = F_WRLCK};
        EQUAL(fcntl(fd, F_GETLK, &asked), 0);
        CHECK(asked.l_type != F_UNLCK);
        EQUAL(asked.l_pid, getppid());
    }
}

static struct tevring_file *near, *far;

static void connect_pair(void) {
    struct pair pair = sockets();
    near = adopt(pair.near);
    far = adopt(pair.far);
}

static struct tevent_req *send_descriptors(int first, int second) {
    return tevring_sendmsg_send(root, ev, near, passing(first, second), 0);
}

static void pass_descriptor(int fd) {
    EQUAL(tevring_sendmsg_recv(await(send_descriptors(fd, fd)), NULL), 0);
    /* With no room for them, they are not installed here. */
    TEXT(received(receive(far)), "x");
}

TEST(passing_a_descriptor_keeps_the_locks_on_its_file, DIFFERS | NATIVE) {
    connect_pair();
    int fd = file_holding("x"), other = reopen(fd);
    lock(fd, F_SETLK, F_WRLCK);
    pass_descriptor(fd);
    check_lock_is_held(fd);
    pass_descriptor(other);
    check_lock_is_held(fd);
    talloc_free(send_descriptors(fd, fd));
    check_lock_is_held(fd);
    EQUAL(tevring_sendmsg_recv(await(send_descriptors(fd, -1)), NULL), EBADF);
    check_lock_is_held(fd);

    int late = file_holding("x");
    CHECK(send_descriptors(fd, late));
    lock(late, F_SETLK, F_RDLCK);
    talloc_free(ev);
    check_lock_is_held(fd);
    check_lock_is_held(late);
}

TEST(a_lock_that_anothers_hides_is_kept_too, DIFFERS | NATIVE) {
    connect_pair();
    int fd = file_holding("x"), anothers = reopen(fd), ours = reopen(fd);
    lock(anothers, F_OFD_SETLK, F_RDLCK);
    pass_descriptor(fd);
    int before = open_descriptors();
    pass_descriptor(reopen(fd));
    EQUAL(open_descriptors(), before + 1);

    lock(ours, F_SETLK, F_RDLCK);
    pass_descriptor(fd);
    pass_descriptor(ours);
    lock(anothers, F_OFD_SETLK, F_UNLCK);
    check_lock_is_held(fd);
}

TEST(duplicates_of_a_locked_file_do_not_pile_up_or_outlast_the_lock, DIFFERS | NATIVE) {
    connect_pair();
    int fd = file_holding("x");
    pass_descriptor(fd);
    int unlocked = open_descriptors();
    lock(fd, F_SETLK, F_WRLCK);
    pass_descriptor(fd);
    int locked = open_descriptors();
    for (int round = 0; round < 10; round++) pass_descriptor(fd);
    EQUAL(open_descriptors(), locked);
    IN_CHILD {
        for (int number = 3; number < 64; number++) EQUAL(dup2(STDERR_FILENO, number), number);
        talloc_free(new_context());
        for (int number = 3; number < 64; number++) CHECK(is_open(number));
        _exit(0);
    }
    lock(fd, F_SETLK, F_UNLCK);
    start_requests();
    EQUAL(open_descriptors(), unlocked);
}

TEST(a_locked_file_is_sent_though_its_descriptor_is_closed_at_once, DIFFERS | NATIVE) {
    connect_pair();
    int fd = file_holding("text");
    lock(fd, F_SETLK, F_WRLCK);
    CHECK(send_descriptors(fd, fd));
    EQUAL(dup2(STDERR_FILENO, fd), fd);
    struct tevring_message *message;
    struct tevent_req *req = await(tevring_recvmsg_send(root, ev, far, 1, 2, 0));
    EQUAL(tevring_recvmsg_recv(req, root, &message), 0);
    char text[5] = "";
    EQUAL(pread(message->fds[1], text, 4, 0), 4);
    TEXT(text, "text");
}

static void register_file(struct tevring_file *file) {
    EQUAL(tevring_register_files_recv(await(tevring_register_files_send(root, ev, &file, 1))), 0);
}

TEST(no_other_request_releases_a_lock, DIFFERS | NATIVE) {
    int fd = file_holding("x");
    struct tevring_file *file = adopt(fd);
    lock(fd, F_SETLK, F_WRLCK);
    for (int round = 0; round < 2; round++) {
        EQUAL(tevring_pwrite_recv(await(tevring_pwrite_send(root, ev, file, "y", 1, 0)), NULL), 0);
        EQUAL(tevring_pread_recv(await(tevring_pread_send(root, ev, file, 1, 0)), NULL, NULL), 0);
        EQUAL(tevring_fsync_recv(await(tevring_fsync_send(root, ev, file, 0))), 0);
        await(tevring_fsetxattr_send(root, ev, file, "user.a", "v", 1, 0));
        await(tevring_getxattr_send(root, ev, path_of(fd), "user.a"));
        struct tevent_req *stopped = tevring_pwrite_send(root, ev, file, "z", 1, 0);
        start_requests();
        talloc_free(stopped);
        EQUAL(tevent_re_initialise(ev), 0);
        register_file(file);
    }
    EQUAL(tevring_file_take_fd(file), fd);
    talloc_free(ev);
    check_lock_is_held(fd);
}

/* A file that is still open for writing cannot be run. flock shows the same without an exec. */
TEST(an_idle_file_is_released_by_the_time_it_is_freed, DIFFERS | NATIVE) {
    int watcher = file_holding("");
    for (int round = 0; round < 200; round++) {
        struct tevring_file *file;
        struct tevent_req *req = tevring_openat_send(root, ev, NULL, path_of(watcher), O_WRONLY, 0);
        EQUAL(tevring_openat_recv(await(req), root, &file), 0);
        EQUAL(flock(tevring_file_fd(file), LOCK_EX | LOCK_NB), 0);
        if (round & 1) register_file(file);
        EQUAL(tevring_pwrite_recv(await(tevring_pwrite_send(root, ev, file, "x", 1, round)), 0), 0);
        talloc_free(file);
        EQUAL(flock(watcher, LOCK_EX | LOCK_NB), 0);
        EQUAL(flock(watcher, LOCK_UN), 0);
    }
}
