/* Memory and descriptors that stay the caller's, and alignment for O_DIRECT. */
#include "harness/native.h"

#include <linux/userfaultfd.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

static struct tevring_file *borrow(int fd) {
    struct tevring_file *file = tevring_file_borrow(root, ev, fd);
    CHECK(file);
    return file;
}

/* These give a count, or a negated error. */
static ssize_t read_into(struct tevring_file *file, void *data, size_t size, int64_t offset) {
    struct tevent_req *req = await(tevring_pread_into_send(root, ev, file, data, size, offset));
    int error = tevring_pread_into_recv(req, &size);
    return error ? -error : (ssize_t)size;
}

static ssize_t write_from(struct tevring_file *file, const void *data, size_t size, int64_t at) {
    struct tevent_req *req = await(tevring_pwrite_from_send(root, ev, file, data, size, at));
    int error = tevring_pwrite_recv(req, &size);
    return error ? -error : (ssize_t)size;
}

static ssize_t plain(ssize_t result) {
    return result < 0 ? -errno : result;
}

TEST(reads_and_writes_use_the_lent_memory_itself, DIFFERS) {
    struct tevring_file *file = adopt(file_holding("0123456789"));
    char data[] = "old", room[] = "............";
    struct tevent_req *req = tevring_pwrite_from_send(root, ev, file, data, 3, 4);
    /* The work has not started, so only a copy would miss this. */
    strcpy(data, "new");
    EQUAL(tevring_pwrite_recv(await(req), NULL), 0);
    EQUAL(read_into(file, room + 1, 4, 3), 4);
    TEXT(room, ".3new.......");
    EQUAL(read_into(file, room, 12, 7), 3);
    TEXT(room, "789ew.......");
    EQUAL(read_into(file, room, 12, 10), 0);
}

TEST(bad_loans_are_refused, DIFFERS) {
    struct tevring_file *file = adopt(file_holding("text"));
    char room[4] = "";
    EQUAL(read_into(file, NULL, 4, 0), -EFAULT);
    EQUAL(read_into(file, room, 0, 0), -EINVAL);
    EQUAL(read_into(file, room, 4, -1), -EINVAL);
    EQUAL(read_into(file, room, SIZE_MAX, 0), -EINVAL);
    EQUAL(read_into(NULL, room, 4, 0), -EBADF);
    EQUAL(read_into(adopt(sockets().near), room, 4, 0), -ESPIPE);
    EQUAL(write_from(file, NULL, 4, 0), -EFAULT);
    EQUAL(write_from(file, NULL, 0, 0), 0);
    struct tevent_req *req = await(tevring_pread_into_send(root, ev, file, room, 4, 0));
    EQUAL(tevring_pread_recv(req, root, NULL), EINVAL);
    FAILS_WITH(!tevring_file_borrow(root, ev, -1), EBADF);
}

enum stop { FREE, END_TIME, CANCEL, FREE_FILE, FREE_WRAPPER, RE_INITIALISE, FREE_CONTEXT };
#define EACH_STOP(stop) for (enum stop stop = FREE; stop <= FREE_CONTEXT; stop++)

/* More than is read on the loop's thread. */
enum { LARGE = 2 << 20 };

static struct work {
    struct tevent_context *wrapper;
    struct tevring_file *file;
    struct tevent_req *req;
} work;

static void send_work(bool reading, void *data) {
    static const struct tevent_wrapper_ops ops = {.name = "plain"};
    struct job *state;
    int fd = file_holding("");
    EQUAL(ftruncate(fd, LARGE), 0);
    work.file = adopt(fd);
    work.wrapper = tevent_context_wrapper_create(ev, root, &ops, &state, struct job);
    work.req = reading ? tevring_pread_into_send(root, work.wrapper, work.file, data, LARGE, 0)
                       : tevring_pwrite_from_send(root, work.wrapper, work.file, data, LARGE, 0);
    CHECK(work.req);
}

static void stop_work(enum stop stop) {
    if (!tevent_req_is_in_progress(work.req)) return;
    if (stop == FREE) talloc_free(work.req);
    if (stop == END_TIME) CHECK(tevent_req_set_endtime(work.req, ev, PAST(1)));
    if (stop == CANCEL) CHECK(tevent_req_cancel(work.req));
    if (stop == END_TIME || stop == CANCEL) await(work.req);
    if (stop == FREE_FILE) talloc_free(work.file);
    if (stop == FREE_WRAPPER) talloc_free(work.wrapper);
    if (stop == RE_INITIALISE) EQUAL(tevent_re_initialise(ev), 0);
    if (stop == FREE_CONTEXT) talloc_free(ev), ev = new_context();
}

TEST(a_read_that_was_stopped_leaves_its_memory_alone, DIFFERS) {
    char *data = talloc_size(root, LARGE), *expected = memset(talloc_size(root, LARGE), 'm', LARGE);
    EACH_STOP(stop) {
        send_work(true, data);
        start_requests();
        stop_work(stop);
        memset(data, 'm', LARGE);
        EQUAL(tevent_re_initialise(ev), 0);
        EQUAL(memcmp(data, expected, LARGE), 0);
    }
}

TEST(lent_memory_may_be_a_child_of_its_request, DIFFERS) {
    char *later = memset(talloc_size(root, LARGE), 'm', LARGE);
    char *data = talloc_zero_size(root, LARGE);
    send_work(false, data);
    talloc_steal(work.req, data);
    start_requests();
    talloc_free(work.req);
    EQUAL(pwrite(tevring_file_fd(work.file), later, LARGE, 0), LARGE);
    data = talloc_size(root, LARGE);
    EQUAL(read_into(work.file, data, LARGE, 0), LARGE);
    EQUAL(memcmp(data, later, LARGE), 0);
}

/* Memory whose first touch takes a while, as a slow disk does. */
static struct {
    int faults, ms;
    atomic_bool touched, released;
    pthread_t thread;
} slow;

static void *release_later(UNUSED void *unused) {
    struct uffd_msg fault;
    EQUAL(TEMP_FAILURE_RETRY(read(slow.faults, &fault, sizeof fault)), sizeof fault);
    slow.touched = true;
    usleep(slow.ms * 1000);
    slow.released = true;
    close(slow.faults);
    return NULL;
}

static void *slow_memory(int ms) {
    void *data = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register range = {{(uintptr_t)data, LARGE}, UFFDIO_REGISTER_MODE_MISSING, 0};
    if ((slow.faults = syscall(SYS_userfaultfd, 0)) < 0) skip("userfaultfd is not allowed");
    EQUAL(ioctl(slow.faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}), 0);
    EQUAL(ioctl(slow.faults, UFFDIO_REGISTER, &range), 0);
    slow.ms = ms;
    slow.touched = slow.released = false;
    slow.thread = spawn(release_later, NULL);
    return data;
}

static void check_stop_waits(enum stop stop, bool reading, int ms) {
    send_work(reading, slow_memory(ms));
    while (!slow.touched) start_requests();
    stop_work(stop);
    CHECK(slow.released);
    join(slow.thread);
}

TEST(every_stop_waits_until_the_kernel_has_let_go_of_lent_memory, DIFFERS | NATIVE) {
    for (int reading = 0; reading < 2; reading++)
        EACH_STOP(stop) check_stop_waits(stop, reading, 20);
}

TEST(a_context_waits_for_lent_memory_beyond_its_five_seconds, DIFFERS | NATIVE | ONCE) {
    check_stop_waits(FREE_CONTEXT, false, 5300);
}

TEST(a_free_waits_for_lent_memory_although_the_ring_is_refused_meanwhile, DIFFERS | NATIVE) {
    send_work(false, slow_memory(50));
    while (!slow.touched) start_requests();
    refuse_ring(EPERM);
    stop_work(FREE);
    CHECK(slow.released);
    join(slow.thread);
}

static void *lend_and_free_in_a_sandbox(void *data) {
    refuse_ring(EPERM);
    send_work(true, data);
    tevent_loop_once(ev);
    talloc_free(work.req);
    return NULL;
}

TEST(what_a_refused_ring_never_got_is_not_started_by_another_thread, DIFFERS | NATIVE) {
    char *data = talloc_size(root, LARGE), *expected = memset(talloc_size(root, LARGE), 'm', LARGE);
    /* With this in the kernel, the context cannot leave its ring. */
    receive(adopt(sockets().near));
    start_requests();
    tevent_context_set_wait_timeout(ev, 0);
    join(spawn(lend_and_free_in_a_sandbox, data));
    memset(data, 'm', LARGE);
    tevent_loop_once(ev);
    EQUAL(tevent_re_initialise(ev), 0);
    EQUAL(memcmp(data, expected, LARGE), 0);
}

TEST(a_child_neither_waits_for_its_parents_work_nor_stops_it, DIFFERS | NATIVE) {
    EACH_STOP(stop) {
        send_work(false, slow_memory(20));
        while (!slow.touched) start_requests();
        IN_CHILD stop_work(stop);
        size_t written;
        EQUAL(tevring_pwrite_recv(await(work.req), &written), 0);
        EQUAL(written, LARGE);
        join(slow.thread);
    }
}

/* To valgrind, a child has leaked the memory of the threads that it lacks. */
TEST(a_parents_read_leaves_the_childs_memory_alone, DIFFERS | NATIVE) {
    char *data = talloc_size(root, LARGE), *expected = memset(talloc_size(root, LARGE), 'm', LARGE);
    for (int started = 0; started < 2; started++) {
        send_work(true, data);
        if (started) start_requests();
        IN_CHILD {
            memset(data, 'm', LARGE);
            await(work.req);
            EQUAL(tevent_re_initialise(ev), 0);
            EQUAL(memcmp(data, expected, LARGE), 0);
        }
        EQUAL(tevring_pread_into_recv(await(work.req), NULL), 0);
        EQUAL(data[LARGE - 1], 0);
    }
}

TEST(a_borrowed_descriptor_stays_open_and_locked, DIFFERS | NATIVE) {
    int fd = file_holding("text");
    char room[4];
    EQUAL(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}), 0);
    for (int way = 0; way < 4; way++) {
        struct tevring_file *file = borrow(fd);
        struct tevent_req *req = await(tevring_register_files_send(root, ev, &file, 1));
        EQUAL(tevring_register_files_recv(req), 0);
        EQUAL(read_into(file, room, 4, 0), 4);
        if (way == 0) EQUAL(tevring_file_take_fd(file), fd);
        tevring_fsync_send(root, ev, file, 0);
        if (way == 2) start_requests();
        if (way == 3) talloc_free(ev), ev = new_context();
        talloc_free(file);
        IN_CHILD {
            struct flock asked = {.l_type = F_WRLCK};
            EQUAL(fcntl(fd, F_GETLK, &asked), 0);
            EQUAL(asked.l_pid, getppid());
        }
    }
}

TEST(nothing_holds_a_borrowed_file_once_it_is_freed, DIFFERS) {
    char *data = talloc_zero_size(root, LARGE);
    for (int registered = 0; registered < 2; registered++) {
        int fd = file_holding("");
        int other = open(talloc_asprintf(root, "/proc/self/fd/%d", fd), O_RDWR);
        struct tevring_file *file = borrow(fd);
        EQUAL(flock(fd, LOCK_EX), 0);
        if (registered) await(tevring_register_files_send(root, ev, &file, 1));
        struct tevent_req *req = tevring_pwrite_send(root, ev, file, data, LARGE, 0);
        while (lseek(fd, 0, SEEK_END) == 0) start_requests();
        talloc_free(req);
        talloc_free(file);
        EQUAL(close(fd), 0);
        EQUAL(flock(other, LOCK_EX | LOCK_NB), 0);
    }
}

TEST(nothing_watches_a_borrowed_socket_once_it_is_freed, DIFFERS) {
    struct pair pair = sockets(), next = sockets();
    struct tevring_file *file = borrow(pair.near);
    struct tevent_req *req = receive(file);
    start_requests();
    talloc_free(file);
    put(pair.far);
    EQUAL(tevring_recvmsg_recv(await(req), NULL, NULL), ECANCELED);
    take(pair.near);
    EQUAL(dup2(next.near, pair.near), pair.near);
    CHECK(at_eof(pair.far));
    req = receive(borrow(pair.near));
    start_requests();
    say(next.far, "next");
    TEXT(received(req), "next");
}

TEST(a_borrowed_socket_blocks_again_and_keeps_its_other_flags, DIFFERS) {
    for (int nonblocking = 0; nonblocking <= O_NONBLOCK; nonblocking += O_NONBLOCK) {
        int fd = bound_socket(SOCK_STREAM);
        EQUAL(fcntl(fd, F_SETFL, nonblocking), 0);
        int before = fcntl(fd, F_GETFL);
        struct tevring_file *listener = borrow(fd);
        tevring_accept_send(root, ev, listener);
        start_requests();
        EQUAL(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_APPEND), 0);
        talloc_free(listener);
        EQUAL(fcntl(fd, F_GETFL), before | O_APPEND);
    }
}

TEST(a_buffer_is_aligned_zeroed_and_owned_by_talloc, DIFFERS | ONCE) {
    for (size_t alignment = 1; alignment <= 1 << 16; alignment *= 4) {
        struct tevring_buffer *buffer = tevring_buffer_new(root, 100, alignment);
        CHECK(talloc_parent(talloc_get_type_abort(buffer, struct tevring_buffer)) == root);
        EQUAL((uintptr_t)buffer->data % alignment, 0);
        EQUAL(buffer->length, 100);
        EQUAL(memcmp(buffer->data, (char[100]){0}, 100), 0);
    }
    FAILS_WITH(!tevring_buffer_new(root, 1, 0), EINVAL);
    FAILS_WITH(!tevring_buffer_new(root, 1, 24), EINVAL);
    FAILS_WITH(!tevring_buffer_new(root, SIZE_MAX, 512), ENOMEM);
}

TEST(direct_io_takes_the_reported_alignment_and_treats_less_as_the_kernel_does, DIFFERS) {
    int fd = file_holding("");
    size_t memory, block;
    if (fcntl(fd, F_SETFL, O_DIRECT)) skip(P_tmpdir " does not take O_DIRECT");
    struct tevring_file *file = borrow(fd);
    EQUAL(tevring_file_alignment(file, &memory, &block), 0);
    /* An odd multiple, so that it is no better aligned than it must be. */
    uint8_t *data = tevring_buffer_new(root, 2 * memory + block, 2 * memory)->data + memory;
    memset(data, 'd', block);
    EQUAL(write_from(file, data, block, block), block);
    memset(data, 0, block);
    EQUAL(read_into(file, data, block, block), block);
    EQUAL(data[block - 1], 'd');
    EQUAL(read_into(file, data + 1, block, block), plain(pread(fd, data + 1, block, block)));
    EQUAL(write_from(file, data + 1, block, block), plain(pwrite(fd, data + 1, block, block)));
    EQUAL(write_from(file, data, block, 1), plain(pwrite(fd, data, block, 1)));
}

TEST(the_alignment_is_the_kernels_or_else_a_page, DIFFERS | NATIVE | ONCE) {
    int fd = file_holding("");
    struct tevring_file *file = adopt(fd);
    struct statx status = {0};
    size_t memory, block, page = getpagesize();
    EQUAL(statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status), 0);
    EQUAL(tevring_file_alignment(file, &memory, &block), 0);
    EQUAL(memory, status.stx_dio_mem_align ?: page);
    EQUAL(block, status.stx_dio_offset_align ?: page);
    refuse_call(SYS_statx, ENOSYS);
    EQUAL(tevring_file_alignment(file, &memory, NULL), 0);
    EQUAL(memory, page);
    EQUAL(tevring_file_alignment(NULL, &memory, &block), EBADF);
}
