/* Threaded contexts, thread proxies, and contexts that several threads use. */
#include "harness/test.h"

#include <malloc.h>

enum { WORKERS = 4, MESSAGES = 200 };

static struct tevent_threaded_context *threaded;

static struct tevent_immediate *send_immediate(char *name) {
    struct tevent_immediate *im = tevent_create_immediate(root);
    tevent_threaded_schedule_immediate(threaded, im, on_immediate, name);
    return im;
}

static struct worker {
    struct tevent_immediate *messages[MESSAGES];
    int received;
} workers[WORKERS];

static void receive(UNUSED struct tevent_context *context, struct tevent_immediate *im,
                    void *data) {
    struct worker *worker = data;
    CHECK(im == worker->messages[worker->received++] && talloc_parent(im) == root);
    talloc_free(im);
}

static void *work(void *data) {
    struct worker *worker = data;
    for (int i = 0; i < MESSAGES; i++) {
        if (i % 100 == 0) usleep(2000);
        tevent_threaded_schedule_immediate(threaded, worker->messages[i], receive, worker);
    }
    return NULL;
}

TEST(workers_wake_the_loop_and_their_immediates_keep_order, ANY) {
    threaded = tevent_threaded_context_create(root, ev);
    pthread_t threads[WORKERS];
    for (int w = 0; w < WORKERS; w++) {
        for (int i = 0; i < MESSAGES; i++) workers[w].messages[i] = tevent_create_immediate(root);
        threads[w] = spawn(work, &workers[w]);
    }
    for (int w = 0; w < WORKERS; w++) {
        while (workers[w].received < MESSAGES) PASS("");
        join(threads[w]);
    }
}

TEST(a_threaded_immediate_joins_the_back_of_the_line_and_loses_its_tag, ANY) {
    threaded = tevent_threaded_context_create(root, ev);
    struct tevent_immediate *im = tevent_create_immediate(root);
    tevent_immediate_set_tag(im, 9);
    tevent_threaded_schedule_immediate(threaded, im, on_immediate, "threaded");
    EQUAL(tevent_immediate_get_tag(im), 0);
    timer(ZERO, "timer");
    immediate("local");
    PASS("local");
    immediate("later");
    RUN("threaded later timer");
}

static void send_again(void *im) {
    tevent_threaded_schedule_immediate(threaded, im, on_immediate, "again");
}

TEST(misusing_a_threaded_immediate_hard_aborts, NATIVE | ONCE) {
#define MISUSE(statement) \
    HARD_ABORTS(threaded = tevent_threaded_context_create(root, ev = new_context()); statement)
    MISUSE(send_again(immediate("pending")));
    MISUSE(send_again(send_immediate("uncollected")));
    MISUSE((immediate("running"), in_handler = send_again, tevent_loop_once(ev)));
    MISUSE(tevent_threaded_schedule_immediate(threaded, tevent_create_immediate(root), NULL, NULL));
    MISUSE(talloc_free(send_immediate("uncollected")));
}

TEST(an_uncollected_immediate_outlives_its_threaded_context, DIFFERS) {
    threaded = tevent_threaded_context_create(root, ev);
    send_immediate("sent");
    talloc_free(threaded);
    RUN("sent");
}

TEST(a_context_can_be_freed_with_immediates_uncollected, DIFFERS) {
    threaded = tevent_threaded_context_create(root, ev);
    struct tevent_immediate *im = send_immediate("lost");
    talloc_free(ev);
    EQUAL(talloc_free(im), 0);
}

TEST(threaded_contexts_are_dead_in_a_child, ANY) {
    threaded = tevent_threaded_context_create(root, ev);
    IN_CHILD {
        send_immediate("dead");
        QUIET();
        threaded = tevent_threaded_context_create(root, ev);
        send_immediate("child");
        RUN("child");
    }
    send_immediate("parent");
    RUN("parent");
}

static int released;

static int count_release(UNUSED void *object) {
    released++;
    return 0;
}

static void *send_by_proxy(void *proxy) {
    for (const char *name = "abc"; *name; name++) {
        struct tevent_immediate *im = tevent_create_immediate(NULL);
        char *data = talloc_strndup(NULL, name, 1);
        talloc_set_destructor((void *)data, count_release);
        tevent_thread_proxy_schedule(proxy, &im, on_immediate, &data);
        CHECK(!im && !data);
    }
    return NULL;
}

TEST(a_proxy_takes_over_messages_and_runs_them_newest_first, ANY) {
    join(spawn(send_by_proxy, tevent_thread_proxy_create(ev)));
    RUN("c b a");
    while (released < 3) QUIET();
}

TEST(a_proxy_frees_the_messages_it_never_ran, ANY) {
    join(spawn(send_by_proxy, tevent_thread_proxy_create(ev)));
    talloc_free(ev);
    EQUAL(released, 3);
}

static int free_the_context(UNUSED char *data) {
    note("%d", talloc_free(ev));
    return 0;
}

static void send_fatal_message(struct tevent_thread_proxy *proxy) {
    struct tevent_immediate *im = tevent_create_immediate(NULL);
    char *data = talloc_strdup(NULL, "never");
    talloc_set_destructor(data, free_the_context);
    tevent_thread_proxy_schedule(proxy, &im, on_immediate, &data);
}

TEST(the_destructor_of_a_message_that_never_runs_may_free_the_context, DIFFERS) {
    struct tevent_thread_proxy *gone = tevent_thread_proxy_create(ev);
    send_fatal_message(gone);
    send_by_proxy(tevent_thread_proxy_create(ev));
    talloc_free(gone);
    PASS("0");
    EQUAL(released, 3);

    send_fatal_message(tevent_thread_proxy_create(ev = new_context()));
    FAILS_WITH(tevent_re_initialise(ev) == -1, EINVAL);
    SAW("0");
}

static void *check_pid(UNUSED void *data) {
    EQUAL(tevent_cached_getpid(), getpid());
    return NULL;
}

TEST(the_cached_pid_is_right_in_threads_and_children, BARE) {
    check_pid(NULL);
    join(spawn(check_pid, NULL));
    IN_CHILD check_pid(NULL);
}

static void *take_a_turn(void *pair) {
    struct pair *ends = pair;
    QUIET();
    put(ends->far);
    PASS("fd");
    take(ends->near);
    return NULL;
}

TEST(several_threads_run_one_context_in_turn, ANY) {
    struct pair pair = sockets();
    watch(pair.near, R, "fd");
    for (int i = 0; i < 2; i++) {
        join(spawn(take_a_turn, &pair));
        take_a_turn(&pair);
    }
}

static void *make_and_run_a_context(void *pair) {
    ev = new_context();
    watch(((struct pair *)pair)->near, R, "fd");
    return take_a_turn(pair);
}

TEST(a_context_outlives_the_thread_that_made_it, ANY) {
    struct pair pair = sockets();
    join(spawn(make_and_run_a_context, &pair));
    take_a_turn(&pair);
}

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static bool waiting, stopping;

static void release_while_waiting(enum tevent_trace_point point, UNUSED void *data) {
    if (point == TEVENT_TRACE_BEFORE_WAIT) {
        waiting = true;
        EQUAL(pthread_mutex_unlock(&lock), 0);
    } else if (point == TEVENT_TRACE_AFTER_WAIT) {
        EQUAL(pthread_mutex_lock(&lock), 0);
        waiting = false;
    }
}

static void *serve(UNUSED void *data) {
    pthread_mutex_lock(&lock);
    while (!stopping) EQUAL(tevent_loop_once(ev), 0);
    EQUAL(pthread_mutex_unlock(&lock), 0);
    return NULL;
}

/* Lets the serving thread run until it has made the notes and waits again. */
static void hand_over(const char *wanted) {
    do {
        pthread_mutex_unlock(&lock);
        usleep(500);
        pthread_mutex_lock(&lock);
    } while (!waiting || strlen(journal) < strlen(wanted));
    SAW(wanted);
}

static void park(void *fde) {
    tevent_fd_set_flags(fde, 0);
}

/* Always on poll_mt; the setup decides only the readiness. */
TEST(poll_mt_wakes_for_changes_from_another_thread, ANY) {
    ev = tevent_context_init_byname(root, "poll_mt");
    tevent_set_trace_callback(ev, release_while_waiting, NULL);
    pthread_mutex_lock(&lock);
    pthread_t server = spawn(serve, NULL);
    hand_over("");
    for (int i = 0; i < 20; i++) {
        struct pair pair = sockets();
        struct tevent_fd *fde = watch(pair.near, W, "fd");
        tevent_fd_set_auto_close(fde);
        in_handler = park;
        hand_over("fd");
        tevent_fd_set_flags(fde, W);
        in_handler = park;
        hand_over("fd");
        tevent_fd_set_flags(fde, R);
        immediate("immediate");
        hand_over("immediate");
        talloc_free(fde);
        while (!at_eof(pair.far)) hand_over("");
    }
    stopping = true;
    immediate("stop");
    pthread_mutex_unlock(&lock);
    join(server);
    forget();
}

TEST(a_threaded_context_keeps_the_heap_for_a_few_large_buffers, DIFFERS | NATIVE | ONCE) {
    enum { MIB = 1 << 20 };
    void *volatile buffers[4];
    CHECK(tevent_threaded_context_create(root, ev));
    for (size_t i = 0; i < COUNT(buffers); i++) buffers[i] = malloc(MIB);
    for (size_t i = 0; i < COUNT(buffers); i++) free(buffers[i]);
    CHECK(mallinfo2().fordblks >= COUNT(buffers) * MIB);
}
