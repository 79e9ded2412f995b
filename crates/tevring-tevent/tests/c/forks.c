/* What forking servers do to a context. */
#include "harness/test.h"

enum { DESCRIPTORS = 64 };

/* The event on `client.near`, in a context that has already waited and holds all it can. */
static struct pair client;

static struct tevent_fd *start_serving(void) {
    client = sockets();
    struct tevent_fd *fde = watch(client.near, R, "client");
    catch_signal(SIGUSR2, 0, "signal");
    QUIET();
    return fde;
}

static void check_still_serving(void) {
    put(client.far);
    RUN("client");
    take(client.near);
    raise(SIGUSR2);
    RUN("signal");
    QUIET();
}

static void check_new_events_work(void) {
    EACH_KIND(kind) {
        ready_event(kind, ev, root, "new");
        RUN("new");
    }
}

TEST(nothing_a_child_does_first_disturbs_the_parent, ANY) {
    struct tevent_fd *fde = start_serving();
    IN_CHILD talloc_free(fde);
    IN_CHILD tevent_fd_set_flags(fde, 0);
    IN_CHILD tevent_fd_set_flags(fde, W);
    IN_CHILD watch(readable().near, R, "child");
    IN_CHILD talloc_free(ev);
    IN_CHILD EQUAL(tevent_re_initialise(ev), 0);
    QUIET();
    check_still_serving();
}

TEST(a_worker_runs_the_inherited_context, ANY) {
    start_serving();
    IN_CHILD {
        check_still_serving();
        IN_CHILD check_still_serving();
        check_new_events_work();
    }
    check_still_serving();
}

TEST(a_child_inherits_timers_and_immediates, ANY) {
    immediate("immediate");
    timer(IN_MS(2), "timer");
    IN_CHILD RUN("immediate timer");
    RUN("immediate timer");
}

static void exit_from_handler(UNUSED void *event) {
    SAW("exit");
    talloc_free(ev);
    /* The handlers under way still hold memory. An exec spares it valgrind's leak check. */
    execlp("true", "true", NULL);
}

static void fork_a_server(void *listener) {
    IN_CHILD {
        forget();
        talloc_free(listener);
        EQUAL(tevent_re_initialise(ev), 0);
        check_new_events_work();
        timer(ZERO, "exit");
        in_handler = exit_from_handler;
        tevent_loop_wait(ev);
        CHECK(!"an exit");
    }
}

TEST(a_child_forked_in_a_handler_starts_afresh_and_never_returns, ANY) {
    start_serving();
    struct tevent_fd *listener = watch(readable().near, R, "accept");
    for (int i = 0; i < 2; i++) {
        in_handler = fork_a_server;
        RUN("accept");
    }
    talloc_free(listener);
    check_still_serving();
}

static void start_afresh(UNUSED void *event) {
    SAW("outer");
    EQUAL(tevent_re_initialise(ev), 0);
    check_new_events_work();
}

TEST(a_handler_that_re_initialises_may_run_the_loop_and_return, DIFFERS) {
    EACH_KIND(kind) {
        ready_event(kind, ev, root, "outer");
        in_handler = start_afresh;
        while (in_handler) PASS("");
        EQUAL(tevent_re_initialise(ev), 0);
    }
    check_new_events_work();
}

TEST(a_child_may_close_and_reuse_every_descriptor, DIFFERS) {
    start_serving();
    IN_CHILD {
        for (int fd = 3; fd < DESCRIPTORS; fd++) close(fd);
        for (int fd = 3; fd < DESCRIPTORS; fd++) EQUAL(open("/dev/null", O_RDONLY), fd);
        EQUAL(tevent_re_initialise(ev), 0);
        check_new_events_work();
        talloc_free(ev);
        for (int fd = 3; fd < DESCRIPTORS; fd++) CHECK(is_open(fd));
    }
    check_still_serving();
}

TEST(a_daemon_may_close_and_replace_the_standard_descriptors, DIFFERS) {
    start_serving();
    IN_CHILD {
        int errors = dup(STDERR_FILENO);
        for (int fd = 0; fd < 3; fd++) close(fd);
        EQUAL(tevent_re_initialise(ev), 0);
        watch(client.near, R, "client");
        catch_signal(SIGUSR2, 0, "signal");
        QUIET();
        bool taken = is_open(0) || is_open(1) || is_open(2);
        for (int fd = 0; fd < 3; fd++) dup2(errors, fd);
        CHECK(!taken);
        check_still_serving();
    }
}

TEST(internal_descriptors_are_close_on_exec, DIFFERS) {
    client = sockets();
    bool was_open[DESCRIPTORS];
    for (int fd = 0; fd < DESCRIPTORS; fd++) was_open[fd] = is_open(fd);
    ev = new_context();
    watch(client.near, R, "client");
    catch_signal(SIGUSR2, 0, "signal");
    CHECK(tevent_threaded_context_create(root, ev));
    QUIET();
    int internal = 0;
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        if (is_open(fd) && !was_open[fd] && ++internal) EQUAL(fcntl(fd, F_GETFD), FD_CLOEXEC);
    CHECK(internal > 0);
}
