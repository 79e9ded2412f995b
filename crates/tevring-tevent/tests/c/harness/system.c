/* Descriptors, signals, threads, children and seccomp filters. */
#include "test.h"

#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

struct pair sockets(void) {
    int ends[2];
    EQUAL(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    return (struct pair){ends[0], ends[1]};
}

struct pair pipe_ends(void) {
    int ends[2];
    EQUAL(pipe(ends), 0);
    return (struct pair){ends[0], ends[1]};
}

struct pair readable(void) {
    struct pair pair = sockets();
    put(pair.far);
    return pair;
}

void put(int fd) {
    EQUAL(write(fd, "x", 1), 1);
}

void take(int fd) {
    EQUAL(read(fd, &(char){0}, 1), 1);
}

bool at_eof(int socket) {
    return recv(socket, &(char){0}, 1, MSG_DONTWAIT) == 0;
}

bool is_open(int fd) {
    return fcntl(fd, F_GETFD) >= 0;
}

bool some_fdinfo_has(const char *wanted) {
    glob_t paths;
    bool found = false;
    EQUAL(glob("/proc/self/fdinfo/*", 0, NULL, &paths), 0);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char text[256] = "";
        int fd = open(paths.gl_pathv[i], O_RDONLY);
        if (fd < 0) continue;
        found |= read(fd, text, sizeof text - 1) > 0 && strstr(text, wanted);
        close(fd);
    }
    globfree(&paths);
    return found;
}

bool has_passed(struct timeval deadline) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return !timercmp(&now, &deadline, <);
}

bool disposition_is(int number, void (*handler)(int)) {
    struct sigaction action;
    EQUAL(sigaction(number, NULL, &action), 0);
    return action.sa_handler == handler;
}

void queue_signal(int number, int value) {
    EQUAL(sigqueue(getpid(), number, (union sigval){.sival_int = value}), 0);
}

pthread_t spawn(void *(*body)(void *), void *argument) {
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

void join(pthread_t thread) {
    EQUAL(pthread_join(thread, NULL), 0);
}

void reap(pid_t child) {
    int status;
    CHECK(child > 0);
    EQUAL(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
    EQUAL(status, 0);
}

static void succeed(UNUSED int number) {
    _exit(0);
}

static void abort_was_soft(const char *reason) {
    fail(__location__, "the abort function was called: %s", reason);
}

void expect_hard_abort(void) {
    signal(SIGABRT, succeed);
    tevent_set_abort_fn(abort_was_soft);
}

static void filter(const int *calls, size_t count, unsigned listed, unsigned others) {
    struct sock_filter code[count + 3], *next = code;
    *next++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                                           offsetof(struct seccomp_data, nr));
    for (size_t i = 0; i < count; i++)
        *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i], count - i, 0);
    *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, others);
    *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, listed);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){next - code, code}))
        skip("this kernel takes no seccomp filter");
}

static const int ring_calls[] = {SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register};

void refuse_call(int call, int code) {
    filter(&call, 1, SECCOMP_RET_ERRNO | code, SECCOMP_RET_ALLOW);
}

void refuse_ring(int code) {
    filter(ring_calls, COUNT(ring_calls), SECCOMP_RET_ERRNO | code, SECCOMP_RET_ALLOW);
    FAILS_WITH(syscall(SYS_io_uring_setup, 0, NULL) == -1, code);
}

void kill_on_ring(void) {
    filter(ring_calls, COUNT(ring_calls), SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
}

void allow_only_memory_and_clocks(void) {
    const int calls[] = {SYS_brk, SYS_clock_gettime, SYS_gettimeofday, SYS_exit_group};
    filter(calls, COUNT(calls), SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
}

int stderr_lines(const char *text) {
    char said[4096] = "";
    CHECK(pread(STDERR_FILENO, said, sizeof said - 1, 0) >= 0);
    int count = 0;
    for (char *line = strtok(said, "\n"); line; line = strtok(NULL, "\n"))
        count += strstr(line, text) != NULL;
    return count;
}
