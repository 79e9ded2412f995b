/* The TEVRING_* variables, and where the process really waits. */
#include "harness/test.h"

#include <linux/io_uring.h>

#define SETTING (DIFFERS | BARE | NATIVE)

static struct pair doorbell;

/* Names the call in which the main thread sleeps, and then wakes it. */
static void *observe(void *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", getpid());
    while (!*(char **)name) {
        long call = -1;
        FILE *file = fopen(path, "r");
        if (!file) skip("/proc does not show a thread's system call");
        if (fscanf(file, "%ld", &call) != 1) usleep(200);
        fclose(file);
        if (call == SYS_io_uring_enter) *(char **)name = "io_uring";
        if (call == SYS_ppoll) *(char **)name = "poll";
        if (call == SYS_epoll_pwait2 || call == SYS_epoll_pwait) *(char **)name = "epoll";
#ifdef SYS_epoll_wait
        if (call == SYS_epoll_wait) *(char **)name = "epoll";
#endif
    }
    put(doorbell.far);
    return NULL;
}

static const char *waits_in(const char *name) {
    char *call = NULL;
    CHECK(ev = name ? tevent_context_init_byname(root, name) : tevent_context_init(root));
    doorbell = sockets();
    watch(doorbell.near, R, "woken");
    pthread_t observer = spawn(observe, &call);
    RUN("woken");
    join(observer);
    return call;
}

static void need_a_ring(void) {
    struct io_uring_params parameters = {0};
    if (syscall(SYS_io_uring_setup, 1, &parameters) < 0 ||
        !(parameters.features & IORING_FEAT_EXT_ARG))
        skip("io_uring is blocked or too old here");
}

TEST(the_io_uring_back_end_waits_in_the_ring, SETTING) {
    need_a_ring();
    TEXT(waits_in("io_uring"), "io_uring");
    IN_CHILD TEXT(waits_in("io_uring"), "io_uring");
    EQUAL(stderr_lines("tevring:"), 0);
}

TEST(epoll_and_poll_wait_where_they_say_and_never_touch_the_ring, SETTING) {
    kill_on_ring();
    TEXT(waits_in("epoll"), "epoll");
    TEXT(waits_in("poll"), "poll");
    TEXT(waits_in("poll_mt"), "poll");
}

TEST(the_variable_changes_the_default_and_standard_but_no_other_name, SETTING) {
    const char *cases[][2] = {{"", "epoll"},      {"auto", "epoll"}, {"standard", "epoll"},
                              {"epoll", "epoll"}, {"poll", "poll"},  {"poll_mt", "poll"},
                              {"POLL", "poll"},   {"io_uring", "io_uring"}};
    need_a_ring();
    for (size_t i = 0; i < COUNT(cases); i++) IN_CHILD {
        setenv("TEVRING_BACKEND", cases[i][0], 1);
        TEXT(waits_in(NULL), cases[i][1]);
        TEXT(waits_in("standard"), cases[i][1]);
        TEXT(waits_in("epoll"), "epoll");
        TEXT(waits_in("poll"), "poll");
    }
    EQUAL(stderr_lines("tevring:"), 0);
}

/* Whether a handler runs on a report from before its descriptor was drained. */
static bool is_batched(const char *name) {
    CHECK(ev = tevent_context_init_byname(root, name));
    int first = readable().near, second = readable().near;
    watch(first, R, "fd");
    watch(second, R, "fd");
    PASS("fd");
    take(first);
    take(second);
    tevent_context_set_wait_timeout(ev, 0);
    bool ran = tevent_loop_once(ev) == 0;
    SAW(ran ? "fd" : "");
    return ran;
}

TEST(readiness_applies_to_every_back_end_and_is_fresh_by_default, SETTING) {
    for (int batched = 0; batched < 2; batched++) IN_CHILD {
        batched ? setenv("TEVRING_READINESS", "batched", 1) : unsetenv("TEVRING_READINESS");
        for (const char **name = tevent_backend_list(root); *name; name++)
            EQUAL(is_batched(*name), batched);
    }
}

/* Several contexts work on standard, after one complaint that holds `cause`. */
static void check_falls_back(const char *name, const char *cause) {
    for (int i = 0; i < 3; i++) TEXT(waits_in(name), "epoll");
    CHECK(!is_batched("standard"));
    EQUAL(stderr_lines(""), 1);
    EQUAL(stderr_lines("tevring:"), 1);
    EQUAL(stderr_lines(cause), 1);
}

TEST(a_misspelt_back_end_is_logged_once, SETTING) {
    setenv("TEVRING_BACKEND", "iouring", 1);
    check_falls_back(NULL, "TEVRING_BACKEND");
    EQUAL(stderr_lines("iouring"), 1);
}

TEST(a_misspelt_readiness_is_logged_once, SETTING) {
    setenv("TEVRING_READINESS", "botched %s%n", 1);
    check_falls_back(NULL, "TEVRING_READINESS");
    EQUAL(stderr_lines("botched %s%n"), 1);
}

TEST(a_misspelt_feature_is_logged_once, SETTING) {
    setenv("TEVRING_DISABLE", "everything", 1);
    check_falls_back(NULL, "TEVRING_DISABLE");
}

TEST(a_blocked_ring_is_logged_once, SETTING) {
    refuse_ring(EPERM);
    setenv("TEVRING_BACKEND", "io_uring", 1);
    check_falls_back(NULL, "io_uring");
}

TEST(a_missing_ring_asked_for_by_name_is_logged_once, SETTING) {
    refuse_ring(ENOSYS);
    check_falls_back("io_uring", "io_uring");
}

TEST(a_disabled_ring_is_never_touched, SETTING) {
    kill_on_ring();
    setenv("TEVRING_DISABLE", "io_uring", 1);
    check_falls_back("io_uring", "io_uring");
}

TEST(a_ring_blocked_after_a_fork_does_not_stop_the_child, SETTING) {
    need_a_ring();
    TEXT(waits_in("io_uring"), "io_uring");
    IN_CHILD {
        refuse_ring(EPERM);
        PASS("woken");
        TEXT(waits_in("io_uring"), "epoll");
    }
}

TEST(a_blocked_ring_is_no_news_for_standard, SETTING) {
    refuse_ring(EPERM);
    TEXT(waits_in(NULL), "epoll");
    EQUAL(stderr_lines(""), 0);
}
