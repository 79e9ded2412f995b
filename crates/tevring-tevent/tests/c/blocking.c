/* No signal is sent here, so nothing may cut the program's own blocking calls short. */
#include "harness/test.h"

enum { SIZE = 4 << 20, LONGER_THAN_A_RING_TEARDOWN = 150 * 1000 };

static struct pair channel, watched;
static void (*meanwhile)(void);

static void *drain_afterwards(void *unused UNUSED) {
    static char sink[1 << 16];
    take(channel.near);
    meanwhile();
    while (read(channel.near, sink, sizeof sink) > 0) {}
    return NULL;
}

/* Another thread does that, while this one is blocked partway through a write. */
static void check_write_outlasts(void (*that)(void)) {
    static char data[SIZE];
    int ends[2];
    EQUAL(pipe(ends), 0);
    channel = (struct pair){ends[0], ends[1]};
    meanwhile = that;
    pthread_t reader = spawn(drain_afterwards, NULL);
    EQUAL(write(channel.far, data, SIZE), SIZE);
    close(channel.far);
    join(reader);
    close(channel.near);
}

static void make_ready(void) {
    put(watched.far);
}

static void let_time_pass(void) {
    usleep(LONGER_THAN_A_RING_TEARDOWN);
}

static void write_in_handler(void *event UNUSED) {
    check_write_outlasts(make_ready);
}

static void watch_a_socket(void) {
    watched = sockets();
    watch(watched.near, R, "fd");
}

static void *write_as_the_socket_becomes_ready(void *unused UNUSED) {
    QUIET();
    in_handler = write_in_handler;
    timer(IN_MS(2), "timer");
    RUN("timer");
    RUN("fd");
    take(watched.near);
    return NULL;
}

TEST(a_descriptor_that_becomes_ready_cuts_no_write_short, ANY) {
    watch_a_socket();
    write_as_the_socket_becomes_ready(NULL);
}

TEST(no_write_is_cut_short_as_threads_take_turns_with_a_context, ANY) {
    watch_a_socket();
    for (int turn = 0; turn < 2; turn++) {
        write_as_the_socket_becomes_ready(NULL);
        join(spawn(write_as_the_socket_becomes_ready, NULL));
    }
    check_write_outlasts(let_time_pass);
}

TEST(freed_contexts_cut_no_write_short, ANY) {
    struct tevent_context *contexts[20];
    for (size_t i = 0; i < COUNT(contexts); i++) {
        ev = contexts[i] = new_context();
        timer(IN_MS(1), "timer");
        watch_a_socket();
        RUN("timer");
    }
    for (size_t i = 0; i < COUNT(contexts); i++) talloc_free(contexts[i]);
    check_write_outlasts(let_time_pass);
}

TEST(a_reinitialised_context_cuts_no_write_short, ANY) {
    watch_a_socket();
    QUIET();
    EQUAL(tevent_re_initialise(ev), 0);
    check_write_outlasts(let_time_pass);
}
