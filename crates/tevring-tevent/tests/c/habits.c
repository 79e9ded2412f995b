/* What Samba does to its loop, apart from forks and threads. */
#include "harness/test.h"

static void use_a_context_once(void) {
    ev = new_context();
    timer(ZERO, "timer");
    PASS("timer");
    talloc_free(ev);
}

TEST(a_context_for_one_timer_makes_no_system_call, DIFFERS | NATIVE) {
    use_a_context_once();
    allow_only_memory_and_clocks();
    for (int i = 0; i < 100; i++) use_a_context_once();
}

static int open_descriptors(void) {
    int count = 0;
    for (int fd = 0; fd < 256; fd++) count += is_open(fd);
    return count;
}

TEST(a_context_for_each_call_leaks_no_descriptor, ANY) {
    int fd = readable().near, after_first = 0;
    for (int i = 0; i < 20; i++) {
        ev = new_context();
        watch(fd, R, "fd");
        CHECK(tevent_threaded_context_create(ev, ev));
        PASS("fd");
        talloc_free(ev);
        if (i == 0) after_first = open_descriptors();
    }
    EQUAL(open_descriptors(), after_first);
}

TEST(a_parked_event_holds_no_file_and_leaves_the_next_user_alone, ANY) {
    struct pair old = sockets(), new = readable();
    struct tevent_fd *parked = watch(old.near, R, "parked");
    QUIET();
    tevent_fd_set_flags(parked, 0);
    dup2(new.near, old.near);
    CHECK(at_eof(old.far));
    watch(old.near, R, "new");
    PASS("new");
    talloc_free(parked);
    PASS("new");
}

TEST(two_contexts_see_one_descriptor, ANY) {
    struct pair pair = sockets();
    struct tevent_context *contexts[] = {ev, new_context()};
    char *names[] = {"first", "second"};
    for (int i = 0; i < 2; i++) {
        ev = contexts[i];
        watch(pair.near, R, names[i]);
        QUIET();
    }
    put(pair.far);
    for (int i = 0; i < 4; i++) {
        ev = contexts[i % 2];
        PASS(names[i % 2]);
    }
    talloc_free(contexts[0]);
    PASS("second");
}

TEST(the_effective_user_may_change_between_passes, NATIVE) {
    enum { NOBODY = 65534 };
    for (int i = 0; i < 2; i++) {
        if (syscall(SYS_setresuid, -1, i ? 0 : NOBODY, -1)) skip("changing the user needs root");
        EACH_KIND(kind) {
            ready_event(kind, ev, talloc_new(root), "event");
            in_handler = free_event;
            RUN("event");
        }
        QUIET();
    }
}

static struct sigaction chained;
static volatile sig_atomic_t foreign_calls;

static void chain(int number, siginfo_t *info, void *context) {
    foreign_calls++;
    if (chained.sa_flags & SA_SIGINFO) chained.sa_sigaction(number, info, context);
    else chained.sa_handler(number);
}

TEST(other_code_may_chain_the_sigchld_handler, ANY) {
    catch_signal(SIGCHLD, 0, "child");
    struct sigaction foreign = {.sa_sigaction = chain, .sa_flags = SA_SIGINFO};
    sigaction(SIGCHLD, &foreign, &chained);
    IN_CHILD {}
    RUN("child");
    EQUAL(foreign_calls, 1);
    sigaction(SIGCHLD, &chained, NULL);
    IN_CHILD {}
    RUN("child");
    EQUAL(foreign_calls, 1);
}

static void chain_without_details(int number) {
    chained.sa_handler(number);
}

TEST(a_plain_handler_may_be_chained_with_its_one_argument, ANY) {
    catch_signal(SIGCHLD, 0, "child");
    chained.sa_handler = signal(SIGCHLD, chain_without_details);
    raise(SIGCHLD);
    RUN("child");
    /* Samba saves and restores a handler as a bare pointer, without its flags. */
    signal(SIGCHLD, chained.sa_handler);
    raise(SIGCHLD);
    RUN("child");
}

TEST(objects_can_be_referenced_and_moved, ANY) {
    TALLOC_CTX *first = talloc_new(root), *second = talloc_new(root);
    struct tevent_req *req = request(first, "request");
    struct tevent_immediate *im = ready_event(IMMEDIATE, ev, first, "immediate");
    tevent_req_done(tevent_req_post(req, ev));
    SAW("request");
    talloc_reparent(root, first, ev);
    CHECK(talloc_reference(second, ev));
    talloc_steal(second, req);
    talloc_steal(second, im);
    talloc_free(first);
    RUN("immediate request");
    CHECK(talloc_get_type(ev, struct tevent_context) && talloc_parent(req) == second);
}
