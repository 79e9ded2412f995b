/* Descriptor events: flags, hang-ups, turns, closing. */
#include "harness/test.h"

#include <sys/eventfd.h>

static bool stock_uses_epoll(void) {
    return on_stock && strncmp(backend, "poll", 4);
}

/* The flags that a handler gets for this interest. */
static int reported(int fd, int interest) {
    struct tevent_fd *fde = watch(fd, interest, "fd");
    RUN("fd");
    talloc_free(fde);
    return seen.flags;
}

static int hung_up(void) {
    struct pair pair = sockets();
    close(pair.far);
    return pair.near;
}

static int half_closed(void) {
    struct pair pair = sockets();
    EQUAL(shutdown(pair.far, SHUT_WR), 0);
    return pair.near;
}

static int broken_pipe(void) {
    struct pair pair = pipe_ends();
    close(pair.near);
    return pair.far;
}

static int ended_pipe(void) {
    struct pair pair = pipe_ends();
    close(pair.far);
    return pair.near;
}

TEST(readiness_is_level_triggered, ANY) {
    struct pair pair = readable();
    watch(pair.near, R, "fd");
    for (int i = 0; i < 3; i++) PASS("fd");
    take(pair.near);
    QUIET();
}

TEST(a_handler_gets_only_the_flags_it_asked_for, ANY) {
    for (int interest = R; interest <= (R | W); interest++) {
        EQUAL(reported(readable().near, interest), interest);
        EQUAL(reported(half_closed(), interest), interest);
    }
    EQUAL(reported(sockets().near, R | W), W);
}

TEST(a_hang_up_reads_as_readable, ANY) {
    EQUAL(reported(hung_up(), R), R);
    EQUAL(reported(ended_pipe(), R), R);
    EQUAL(reported(broken_pipe(), R), R);
    EQUAL(reported(ended_pipe(), R | W), R);
}

TEST(a_hang_up_is_also_writable_if_the_kernel_says_so, ANY) {
    EQUAL(reported(hung_up(), R | W), R | W);
    EQUAL(reported(broken_pipe(), R | W), R | W);
}

TEST(a_hang_up_removes_a_lone_write_flag_without_a_call, ANY) {
    struct tevent_fd *socket = watch(hung_up(), W, "socket");
    struct tevent_fd *pipe = watch(broken_pipe(), W, "pipe");
    while (tevent_fd_get_flags(socket) || tevent_fd_get_flags(pipe)) QUIET();
    TEVENT_FD_READABLE(socket);
    PASS("socket");
}

TEST(error_interest_sees_hang_ups_and_half_closes, NEWER) {
    for (int interest = E; interest <= (R | W | E); interest++) {
        EQUAL(reported(hung_up(), interest), interest);
        EQUAL(reported(broken_pipe(), interest), interest);
        EQUAL(reported(half_closed(), interest), interest);
        EQUAL(reported(ended_pipe(), interest), interest & ~W);
    }
    EQUAL(reported(readable().near, R | W | E), R | W);
    watch(readable().near, E, "healthy");
    QUIET();
}

TEST(flags_zero_parks_an_event, ANY) {
    struct tevent_fd *fde = watch(readable().near, 0, "fd");
    QUIET();
    TEVENT_FD_READABLE(fde);
    EQUAL(tevent_fd_get_flags(fde), R);
    PASS("fd");
    TEVENT_FD_NOT_READABLE(fde);
    QUIET();
}

TEST(the_hang_up_of_a_parked_event_costs_at_most_one_idle_pass, ANY) {
    watch(hung_up(), 0, "parked");
    watch(readable().near, R, "fd");
    for (int i = 0; i < 10; i++) EQUAL(tevent_loop_once(ev), 0);
    CHECK(notes >= 9 && !strstr(journal, "parked"));
    forget();
}

/* In each of several rounds, each of the one-letter names runs once. */
static void check_turns(const char *names) {
    for (int round = 0; round < 3; round++) {
        for (const char *name = names; *name; name++) pass(true);
        EQUAL(notes, strlen(names));
        for (const char *name = names; *name; name++)
            if (!strchr(journal, *name)) fail(__location__, "%c starves: %s", *name, journal);
        forget();
    }
}

TEST(ready_descriptors_take_turns_oldest_first, ANY) {
    watch(readable().near, R, "a");
    watch(readable().near, R, "b");
    watch(readable().near, R, "c");
    RUN(on_stock && !stock_uses_epoll() ? "c b a" : "a b c");
    check_turns("abc");
}

TEST(a_descriptor_takes_a_reader_and_a_writer, ANY) {
    struct pair pair = sockets();
    watch(pair.near, R, "reader");
    struct tevent_fd *writer = watch(pair.near, W, "writer");
    PASS("writer");
    talloc_free(writer);
    put(pair.far);
    PASS("reader");
}

TEST(any_number_of_events_on_a_descriptor_take_turns, ANY) {
    not_for_stock("epoll"); /* a third event aborts there */
    int fd = readable().near;
    watch(fd, R, "a");
    watch(fd, W, "b");
    watch(fd, R, "c");
    watch(fd, R | W, "d");
    check_turns("abcd");
}

TEST(a_writer_stays_live_after_a_half_close, DIFFERS) {
    int fd = half_closed();
    struct tevent_fd *fde = watch(fd, R | E, "a");
    PASS("a");
    tevent_fd_set_flags(fde, W);
    PASS("a");
    EQUAL(seen.flags, W);
    tevent_fd_set_flags(fde, E);
    watch(fd, W, "b");
    check_turns("ab");
}

TEST(regular_files_are_always_ready, ANY) {
    not_for_stock("epoll"); /* they abort there */
    watch(readable().near, R, "a");
    watch(open("/proc/self/exe", O_RDONLY), R, "b");
    watch(open("/dev/null", O_WRONLY), W, "c");
    check_turns("abc");
}

TEST(pipes_and_eventfds_can_be_watched, ANY) {
    EQUAL(reported(pipe_ends().far, R | W), W);
    EQUAL(reported(eventfd(1, 0), R), R);
}

TEST(readiness_is_fresh, FRESH) {
    struct pair first = readable(), second = readable();
    watch(first.near, R, "fd");
    watch(second.near, R, "fd");
    PASS("fd");
    take(first.near);
    take(second.near);
    QUIET();
}

TEST(a_freed_or_parked_event_does_not_run_on_an_old_report, ANY) {
    struct tevent_fd *events[4];
    for (size_t i = 0; i < COUNT(events); i++) events[i] = watch(readable().near, R, "fd");
    PASS("fd");
    for (size_t i = 0; i < COUNT(events); i++)
        i % 2 ? free_event(events[i]) : tevent_fd_set_flags(events[i], 0);
    QUIET();
}

static void check_detached(struct tevent_fd *fde) {
    while (tevent_fd_get_flags(fde)) QUIET();
    tevent_fd_set_flags(fde, R);
    EQUAL(tevent_fd_get_flags(fde), 0);
    QUIET();
}

TEST(a_negative_descriptor_gives_null_and_an_unopened_one_a_detached_event, ANY) {
    CHECK(!tevent_add_fd(ev, root, -1, R, on_fd, "negative"));
    check_detached(watch(900, R, "unopened"));
}

TEST(closing_a_watched_descriptor_closes_the_file_and_detaches_the_event, ANY) {
    struct pair pair = sockets();
    struct tevent_fd *fde = watch(pair.near, R, "fd");
    QUIET();
    close(pair.near);
    CHECK(at_eof(pair.far));
    QUIET();
    tevent_fd_set_flags(fde, R | W);
    check_detached(fde);
}

TEST(an_event_never_follows_a_reused_number, DIFFERS) {
    struct pair old = sockets(), new = readable();
    struct tevent_fd *stale = watch(old.near, R, "stale");
    QUIET();
    dup2(new.near, old.near);
    QUIET();
    tevent_fd_set_flags(stale, R | W);
    check_detached(stale);
    watch(old.near, R, "new");
    talloc_free(stale);
    PASS("new");
}

TEST(a_new_event_on_a_reused_number_replaces_the_stale_one, DIFFERS) {
    struct pair old = sockets(), new = readable();
    struct tevent_fd *stale = watch(old.near, R, "stale");
    QUIET();
    dup2(new.near, old.near);
    watch(old.near, R, "new");
    RUN("new new new");
    talloc_free(stale);
    PASS("new");
}

static void on_fd_trace(UNUSED struct tevent_fd *fde, enum tevent_event_trace_point point,
                        UNUSED void *data) {
    if (point == TEVENT_EVENT_TRACE_DETACH) note("detach");
}

static int note_child(UNUSED char *child) {
    note("child");
    return 0;
}

TEST(freeing_an_event_detaches_then_closes_then_frees_children, ANY) {
    struct tevent_fd *fde = watch(readable().near, R, "fd");
    talloc_set_destructor(talloc_strdup(fde, ""), note_child);
    tevent_fd_set_close_fn(fde, on_close);
    tevent_set_trace_fd_callback(ev, on_fd_trace, NULL);
    EQUAL(talloc_free(fde), 0);
    SAW("detach close child");
    QUIET();
}

TEST(auto_close_and_a_close_function_replace_each_other, ANY) {
    struct pair closed = sockets(), kept = sockets();
    struct tevent_fd *closing = watch(closed.near, R, "fd"), *keeping = watch(kept.near, R, "fd");
    tevent_fd_set_close_fn(closing, on_close);
    tevent_fd_set_auto_close(closing);
    tevent_fd_set_auto_close(keeping);
    tevent_fd_set_close_fn(keeping, on_close);
    QUIET();
    talloc_free(closing);
    CHECK(at_eof(closed.far));
    SAW("");
    talloc_free(keeping);
    SAW("close");
    CHECK(is_open(kept.near));
}
