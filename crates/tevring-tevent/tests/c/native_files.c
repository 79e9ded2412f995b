/* Native requests on files, and the files themselves. */
#include "harness/native.h"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>

static const char *text_of(struct tevring_buffer *buffer) {
    return talloc_strndup(buffer, (char *)buffer->data, buffer->length);
}

static const char *read_at(struct tevring_file *file, size_t size, int64_t offset) {
    struct tevring_buffer *buffer;
    struct tevent_req *req = await(tevring_pread_send(root, ev, file, size, offset));
    EQUAL(tevring_pread_recv(req, root, &buffer), 0);
    talloc_free(req);
    return text_of(talloc_get_type_abort(buffer, struct tevring_buffer));
}

static int read_error(struct tevring_file *file, size_t size, int64_t offset) {
    return tevring_pread_recv(await(tevring_pread_send(root, ev, file, size, offset)), NULL, NULL);
}

static int register_files(struct tevring_file **files, size_t count) {
    return tevring_register_files_recv(await(tevring_register_files_send(root, ev, files, count)));
}

TEST(the_back_end_of_native_requests_is_named, DIFFERS) {
    bool has_ring = !strcmp(backend, "standard") || !strcmp(backend, "io_uring");
    if (has_ring) has_ring = syscall(SYS_io_uring_setup, 0, NULL) == -1 && errno == EFAULT;
    const char *otherwise = !strncmp(backend, "poll", 4) ? "poll" : "epoll";
    TEXT(tevring_backend(ev), has_ring ? "io_uring" : otherwise);
}

TEST(a_file_is_written_flushed_and_read, DIFFERS) {
    struct tevring_file *file = adopt(file_holding("0123456789"));
    char data[] = "abc";
    size_t written;
    struct tevent_req *req = tevring_pwrite_send(root, ev, file, data, 3, 8);
    memset(data, '?', 3);
    EQUAL(tevring_pwrite_recv(await(req), &written), 0);
    EQUAL(written, 3);
    for (int flags = 0; flags <= 2; flags++)
        EQUAL(tevring_fsync_recv(await(tevring_fsync_send(root, ev, file, flags))),
              flags <= TEVRING_FSYNC_DATA_ONLY ? 0 : EINVAL);
    TEXT(read_at(file, 3, 1), "123");
    TEXT(read_at(file, 100, 6), "67abc");
    TEXT(read_at(file, 100, 11), "");
}

TEST(bad_arguments_come_back_through_the_request, DIFFERS) {
    struct tevring_file *file = adopt(file_holding("x"));
    struct tevent_req *req = noting(tevring_pread_send(root, ev, NULL, 1, 0), "failed");
    RUN("failed");
    EQUAL(tevring_pread_recv(req, NULL, NULL), EBADF);
    EQUAL(read_error(file, 0, 0), EINVAL);
    EQUAL(read_error(file, 1, -1), EINVAL);
    EQUAL(read_error(adopt(sockets().near), 1, 0), ESPIPE);
    EQUAL(read_error(tevring_file_new(root, new_context(), file_holding("x")), 1, 0), EBADF);
    EQUAL(tevring_pwrite_recv(await(tevring_pwrite_send(root, ev, file, NULL, 1, 0)), NULL),
          EFAULT);
    EQUAL(tevring_pwrite_recv(await(tevring_pwrite_send(root, ev, file, "", -1, 0)), NULL), EINVAL);
    EQUAL(tevring_openat_recv(await(tevring_openat_send(root, ev, NULL, NULL, 0, 0)), NULL, NULL),
          EFAULT);
    FAILS_WITH(tevring_file_new(root, ev, -1) == NULL, EBADF);
}

TEST(a_result_is_received_once_and_by_its_own_function, DIFFERS) {
    struct tevent_req *req = tevring_fsync_send(root, ev, adopt(file_holding("x")), 0);
    EQUAL(tevring_fsync_recv(req), EINPROGRESS);
    EQUAL(tevring_pread_recv(await(req), NULL, NULL), EINVAL);
    CHECK(!tevent_req_cancel(req));
    EQUAL(tevring_fsync_recv(req), 0);
    EQUAL(tevring_fsync_recv(req), EINVAL);
    EQUAL(tevring_fsync_recv(request(root, "other")), EINVAL);
}

static int open_at(struct tevring_file *dir, const char *path, int flags,
                   struct tevring_file **file) {
    return tevring_openat_recv(await(tevring_openat_send(root, ev, dir, path, flags, 0600)), root,
                               file);
}

TEST(files_are_opened_by_path_and_in_a_folder, DIFFERS) {
    char path[] = P_tmpdir "/tevent-tests-XXXXXX";
    struct tevring_file *dir, *file;
    struct stat status;
    CHECK(mkdtemp(path));
    EQUAL(open_at(NULL, path, O_DIRECTORY, &dir), 0);
    EQUAL(open_at(dir, "new", O_RDWR, &file), ENOENT);
    EQUAL(open_at(dir, "new", O_RDWR | O_CREAT, &file), 0);
    EQUAL(open_at(dir, "new", O_RDWR | O_CREAT | O_EXCL, NULL), EEXIST);
    EQUAL(unlinkat(tevring_file_fd(dir), "new", 0), 0);
    EQUAL(rmdir(path), 0);

    int fd = tevring_file_fd(file);
    EQUAL(fstat(fd, &status), 0);
    EQUAL(status.st_mode, S_IFREG | 0600);
    EQUAL(fcntl(fd, F_GETFD), FD_CLOEXEC);
    talloc_free(file);
    CHECK(!is_open(fd));
}

TEST(a_file_that_nobody_receives_is_closed, DIFFERS) {
    int before = open_descriptors();
    for (int round = 0; round < 30; round++) {
        struct tevent_req *req = tevring_openat_send(root, ev, NULL, "/dev/null", O_RDONLY, 0);
        if (round % 3 == 1) start_requests();
        if (round % 3 == 2) await(req);
        talloc_free(req);
    }
    talloc_free(ev);
    EQUAL(open_descriptors(), before);
}

TEST(attributes_are_set_and_read_by_path_and_by_file, DIFFERS) {
    int fd = file_holding("");
    char *path = talloc_asprintf(root, "/proc/self/fd/%d", fd), large[2001] = "";
    struct tevring_file *file = adopt(fd);
    struct tevring_buffer *value;
    if (fsetxattr(fd, "user.probe", "", 0, 0)) skip(P_tmpdir " has no user attributes");
    memset(large, 'v', 2000);

#define SET(how, subject, ...) \
    tevring_##how##_recv(await(tevring_##how##_send(root, ev, subject, "user.a", __VA_ARGS__)))
#define GET(how, subject) \
    tevring_##how##_recv(await(tevring_##how##_send(root, ev, subject, "user.a")), root, &value)
    EQUAL(GET(getxattr, path), ENODATA);
    EQUAL(SET(fsetxattr, file, "one", 3, XATTR_REPLACE), ENODATA);
    EQUAL(SET(fsetxattr, file, "one", 3, XATTR_CREATE), 0);
    EQUAL(GET(getxattr, path), 0);
    TEXT(text_of(value), "one");
    EQUAL(SET(setxattr, path, "two", 3, XATTR_CREATE), EEXIST);
    EQUAL(SET(setxattr, path, large, 2000, 0), 0);
    EQUAL(GET(fgetxattr, file), 0);
    TEXT(text_of(value), large);
    EQUAL(SET(setxattr, path, NULL, 0, XATTR_REPLACE), 0);
    EQUAL(GET(fgetxattr, file), 0);
    EQUAL(value->length, 0);
    EQUAL(SET(fsetxattr, file, talloc_zero_size(root, 65537), 65537, 0), E2BIG);
    EQUAL(SET(fsetxattr, file, "one", 3, 64), EINVAL);
}

TEST(registered_files_work_and_close, DIFFERS) {
    struct pair pair = sockets();
    struct tevring_file *files[] = {adopt(file_holding("text")), adopt(pair.near)};
    struct tevent_req *req = receive(files[1]);
    EQUAL(register_files(files, 2), EBUSY);
    talloc_free(req);
    EQUAL(register_files(files, 2), 0);
    TEXT(read_at(files[0], 4, 0), "text");
    say(pair.far, "hello");
    TEXT(received(receive(files[1])), "hello");
    talloc_free(files[1]);
    CHECK(at_eof(pair.far));
}

TEST(registering_takes_all_files_or_none, DIFFERS | NATIVE) {
    enum { LIMIT = 64, SLOTS = LIMIT / 4 };
    struct tevring_file *files[SLOTS + 1];
    EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}), 0);
    for (size_t i = 0; i < COUNT(files); i++) files[i] = adopt(file_holding("x"));
    EQUAL(register_files(files, SLOTS + 1), ENFILE);
    EQUAL(register_files(files + 1, SLOTS), 0);
    EQUAL(register_files(files, 1), ENFILE);
    talloc_free(files[1]);
    EQUAL(register_files(files, 1), 0);
}

TEST(an_idle_file_gives_its_descriptor_back, DIFFERS) {
    struct pair pair = sockets();
    struct tevring_file *file = adopt(pair.near);
    struct tevent_req *req = receive(file);
    start_requests();
    FAILS_WITH(tevring_file_take_fd(file) == -1, EBUSY);
    talloc_free(req);
    EQUAL(tevring_file_take_fd(file), pair.near);
    FAILS_WITH(tevring_file_take_fd(file) == -1, EBADF);
    EQUAL(tevring_file_fd(file), -1);
    EQUAL(tevring_recvmsg_recv(await(receive(file)), NULL, NULL), EBADF);
    talloc_free(file);
    put(pair.far);
    take(pair.near);
}

static int write_error(struct tevring_file *file, const void *data, size_t size, int64_t offset) {
    size_t written = size;
    int error = tevring_pwrite_recv(await(tevring_pwrite_send(root, ev, file, data, size, offset)),
                                    &written);
    EQUAL(written, size);
    return error;
}

TEST(a_file_with_o_direct_is_written_and_read, DIFFERS) {
    enum { PAGE = 4096 };
    int fd = file_holding("");
    struct tevring_file *file = adopt(fd);
    char *data = (char *)talloc_zero_size(root, 3 * PAGE + 2) + 1;
    for (int page = 0; page < 3; page++) memset(data + page * PAGE, 'x' + page, PAGE);
    TEXT(read_at(file, PAGE, 0), "");
    if (fcntl(fd, F_SETFL, O_DIRECT)) skip(P_tmpdir " does not take O_DIRECT");
    for (int page = 0; page < 3; page++)
        EQUAL(write_error(file, data + page * PAGE, PAGE, page * PAGE), 0);
    TEXT(read_at(file, 4 * PAGE, 0), data);
    TEXT(read_at(file, PAGE, 2 * PAGE), data + 2 * PAGE);
    EQUAL(lseek(fd, 0, SEEK_CUR), 0);
    EQUAL(read_error(file, 0, 0), EINVAL);
    EQUAL(write_error(file, NULL, PAGE, 0), EFAULT);
}

TEST(what_has_no_position_refuses_an_offset, DIFFERS) {
    int fds[] = {eventfd(1, 0), posix_openpt(O_RDWR | O_NOCTTY), sockets().near};
    for (size_t i = 0; i < COUNT(fds); i++) {
        struct tevring_file *file = adopt(fds[i]);
        EQUAL(read_error(file, 8, 0), ESPIPE);
        EQUAL(write_error(file, &(uint64_t){1}, 8, 0), ESPIPE);
    }
    struct pair pipe = pipe_ends();
    EQUAL(read_error(adopt(pipe.near), 8, 0), ESPIPE);
    EQUAL(write_error(adopt(pipe.far), "x", 1, 0), ESPIPE);
}

TEST(a_write_that_is_stopped_does_not_land_after_later_requests, DIFFERS | NATIVE) {
    enum { SIZE = 8 << 20, END = SIZE - 4 };
    char *data = memset(talloc_size(root, SIZE), 'o', SIZE);
    for (int round = 0; round < 8; round++) {
        ev = new_context();
        int fd = file_holding("");
        struct tevring_file *file = adopt(fd);
        struct tevent_req *req = tevring_pwrite_send(root, ev, file, data, SIZE, 0);
        while (lseek(fd, 0, SEEK_END) == 0) start_requests();
        if (round & 1 && tevent_req_is_in_progress(req)) {
            CHECK(tevent_req_set_endtime(req, ev, PAST(1)));
            await(req);
        }
        talloc_free(req);
        if (round & 2) EQUAL(write_error(file, "late", 4, END), 0);
        const char *seen_then = read_at(file, 4, END);
        talloc_free(ev);
        char at_last[5] = "";
        CHECK(pread(fd, at_last, 4, END) >= 0);
        TEXT(seen_then, at_last);
        if (round & 2) TEXT(at_last, "late");
        talloc_free(file);
    }
}

TEST(opens_that_wait_for_a_fifo_hold_up_no_other_request, DIFFERS | NATIVE) {
    char path[] = P_tmpdir "/tevent-tests-XXXXXX";
    struct tevring_file *dir, *file = adopt(file_holding("text"));
    CHECK(mkdtemp(path));
    EQUAL(open_at(NULL, path, O_DIRECTORY, &dir), 0);
    EQUAL(mkfifoat(tevring_file_fd(dir), "fifo", 0600), 0);
    int handle = openat(tevring_file_fd(dir), "fifo", O_PATH);
    char *fifo = talloc_asprintf(root, "/proc/self/fd/%d", handle);
    EQUAL(unlinkat(tevring_file_fd(dir), "fifo", 0), 0);
    EQUAL(rmdir(path), 0);
    for (int round = 0; round < 20; round++) {
        struct tevent_req *req = tevring_openat_send(root, ev, NULL, fifo, O_WRONLY, 0);
        CHECK(tevent_req_set_endtime(req, ev, IN_MS(2)));
        EQUAL(tevring_openat_recv(await(req), NULL, NULL), ETIMEDOUT);
    }
    TEXT(read_at(file, 4, 0), "text");
    struct tevent_req *waiting[20];
    for (size_t i = 0; i < COUNT(waiting); i++)
        waiting[i] = tevring_openat_send(root, ev, NULL, fifo, O_WRONLY, 0);
    EQUAL(tevring_fsync_recv(await(tevring_fsync_send(root, ev, file, 0))), 0);
    CHECK(open(fifo, O_RDONLY | O_NONBLOCK) >= 0);
    for (size_t i = 0; i < COUNT(waiting); i++)
        EQUAL(tevring_openat_recv(await(waiting[i]), NULL, NULL), 0);
}
