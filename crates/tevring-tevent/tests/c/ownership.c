/* talloc names and parents, and freeing things at awkward moments. */
#include "harness/test.h"

static const char *const types[] = {"tevent_fd", "tevent_timer", "tevent_immediate",
                                    "tevent_signal"};

#define OWNED(object, name, parent) \
    (TEXT(talloc_get_name(object), name), CHECK(talloc_parent(object) == (parent)))

TEST(events_have_the_stock_names_and_parents, ANY) {
    OWNED(ev, "struct tevent_context", root);
    EACH_KIND(kind) {
        char *name = talloc_asprintf(root, "struct %s", types[kind]);
        void *event = ready_event(kind, ev, root, "x"), *orphan = ready_event(kind, ev, NULL, "x");
        OWNED(event, name, root);
        OWNED(orphan, name, kind == IMMEDIATE ? NULL : ev);
        talloc_free(orphan);
    }
}

TEST(other_objects_have_the_stock_names_and_parents, ONCE) {
    struct tevent_req *req = request(root, "req");
    struct tevent_queue *queue = tevent_queue_create(root, "queue");
    void *entry = tevent_queue_add_entry(queue, ev, req, NULL, NULL);
    void *threaded = tevent_threaded_context_create(root, ev);
    void *proxy = tevent_thread_proxy_create(ev);
    CHECK(tevent_req_set_profile(req));
    OWNED(req, "struct tevent_req", root);
    OWNED(_tevent_req_data(req), "struct job", req);
    OWNED(tevent_req_get_profile(req), "struct tevent_req_profile", req);
    OWNED(queue, "struct tevent_queue", root);
    OWNED(entry, "struct tevent_queue_entry", req);
    OWNED(threaded, "struct tevent_threaded_context", root);
    OWNED(proxy, "struct tevent_thread_proxy", ev);
}

TEST(freeing_an_event_cancels_it, ANY) {
    EACH_KIND(kind) {
        EQUAL(talloc_free(ready_event(kind, ev, root, "freed")), 0);
        QUIET();
    }
}

static int note_release(UNUSED char *child) {
    note("released");
    return 0;
}

static void free_itself(void *event) {
    talloc_set_destructor(talloc_strdup(event, ""), note_release);
    note("%d", talloc_free(event));
}

static void free_its_parent(void *event) {
    talloc_set_destructor(talloc_strdup(event, ""), note_release);
    note("%d", talloc_free(talloc_parent(event)));
}

TEST(an_event_freed_in_its_handler_lasts_until_the_handler_returns, ANY) {
    EACH_KIND(kind) {
        ready_event(kind, ev, root, "event");
        in_handler = free_itself;
        RUN("event -1 released");
        ready_event(kind, ev, talloc_new(root), "event");
        in_handler = free_its_parent;
        RUN("event 0 released");
    }
    QUIET();
}

static void note_parent(void *event) {
    note("%s", talloc_parent(event) ? talloc_get_name(talloc_parent(event)) : "none");
}

/* Gives the youngest of three generations. */
static TALLOC_CTX *family(void) {
    TALLOC_CTX *eldest = talloc_named_const(root, 0, "eldest");
    return talloc_named_const(talloc_named_const(eldest, 0, "grandparent"), 0, "parent");
}

static void free_two_ancestors_in_turn(void *event) {
    for (int generation = 0; generation < 2; generation++) {
        EQUAL(talloc_free(talloc_parent(event)), 0);
        note_parent(event);
    }
}

static void free_itself_and_then_its_grandparent(void *event) {
    EQUAL(talloc_free(event), -1);
    note_parent(event);
    EQUAL(talloc_free(talloc_parent(talloc_parent(event))), 0);
    note_parent(event);
}

static void empty_its_parent(void *event) {
    talloc_free_children(talloc_parent(event));
    note_parent(event);
}

TEST(a_running_event_moves_up_as_its_ancestors_are_freed, ANY) {
    EACH_KIND(kind) {
        TALLOC_CTX *parent = family(), *eldest = talloc_parent(talloc_parent(parent));
        ready_event(kind, ev, parent, "event");
        in_handler = free_two_ancestors_in_turn;
        RUN("event grandparent eldest");
        EQUAL(talloc_total_blocks(eldest), 1);
        ready_event(kind, ev, family(), "event");
        in_handler = free_itself_and_then_its_grandparent;
        RUN("event parent eldest");
        ready_event(kind, ev, family(), "event");
        in_handler = empty_its_parent;
        RUN("event grandparent");
    }
    QUIET();
}

static void free_its_parent_and_then_itself(void *event) {
    talloc_free(talloc_parent(event));
    talloc_free(event);
}

TEST(freeing_a_running_event_after_its_parent_aborts, ANY) {
    note_aborts();
    EACH_KIND(kind) {
        ready_event(kind, ev, family(), "event");
        in_handler = free_its_parent_and_then_itself;
        RUN(talloc_asprintf(root, "event %s double free", types[kind]));
    }
}

TEST(a_running_event_may_go_with_another_context, ANY) {
    EACH_KIND(kind) {
        struct tevent_context *other = tevent_context_init(family());
        ready_event(kind, ev, talloc_named_const(other, 0, "child"), "event");
        in_handler = free_itself_and_then_its_grandparent;
        RUN("event child parent");
    }
}

TEST(the_close_function_runs_at_once_in_the_handler, ANY) {
    tevent_fd_set_close_fn(ready_event(FD, ev, root, "fd"), on_close);
    in_handler = free_itself;
    PASS("fd close -1 released");
}

static void free_twice(void *event) {
    talloc_free(event);
    talloc_free(event);
}

TEST(a_second_free_in_the_handler_aborts, ANY) {
    note_aborts();
    EACH_KIND(kind) {
        ready_event(kind, ev, root, "event");
        in_handler = free_twice;
        RUN(talloc_asprintf(root, "event %s double free", types[kind]));
    }
}

/* Leaves an event of each kind in `ev`, calls `detach`, and checks what is left. */
static void check_detaching(void (*detach)(void)) {
    void *events[SIGNAL + 1];
    signal(SIGUSR1, SIG_IGN);
    EACH_KIND(kind) events[kind] = ready_event(kind, ev, root, "detached");
    tevent_fd_set_close_fn(events[FD], on_close);
    struct tevent_threaded_context *threaded = tevent_threaded_context_create(root, ev);
    detach();
    CHECK(disposition_is(SIGUSR1, SIG_IGN));
    tevent_fd_set_flags(events[FD], W);
    tevent_fd_set_auto_close(events[FD]);
    EQUAL(tevent_fd_get_flags(events[FD]), 0);
    struct tevent_immediate *im = tevent_create_immediate(root);
    tevent_threaded_schedule_immediate(threaded, im, on_immediate, "dead");
    QUIET();
    tevent_schedule_immediate(events[IMMEDIATE], ev, on_immediate, "reused");
    PASS("reused");
    EACH_KIND(kind) EQUAL(talloc_free(events[kind]), 0);
    SAW("close-detached");
}

static void replace_context(void) {
    EQUAL(talloc_free(ev), 0);
    ev = new_context();
}

static void re_initialise(void) {
    EQUAL(tevent_re_initialise(ev), 0);
}

TEST(freeing_a_context_detaches_its_events, ANY) {
    check_detaching(replace_context);
}

TEST(re_initialising_detaches_every_event, ANY) {
    check_detaching(re_initialise);
    EACH_KIND(kind) {
        ready_event(kind, ev, root, "new");
        RUN("new");
    }
}

TEST(re_initialising_frees_and_closes_nothing_and_keeps_the_trace_callback, ANY) {
    struct pair pair = sockets();
    struct tevent_fd *fde = tevent_add_fd(ev, ev, pair.near, R, on_fd, "fd");
    tevent_fd_set_auto_close(fde);
    tevent_set_trace_callback(ev, on_trace, NULL);
    re_initialise();
    CHECK(is_open(pair.near) && talloc_parent(fde) == ev);
    immediate("immediate");
    PASS("( immediate )");
}

static void free_the_context(UNUSED void *event) {
    EQUAL(talloc_free(ev), 0);
}

TEST(a_context_can_be_freed_in_its_own_handler, DIFFERS) {
    EACH_KIND(kind) {
        ready_event(kind, ev, root, "outside");
        in_handler = free_the_context;
        PASS("outside");
        ev = new_context();
        ready_event(kind, ev, ev, "inside");
        timer(NEVER, "late");
        in_handler = free_the_context;
        tevent_loop_wait(ev);
        SAW("inside");
        ev = new_context();
    }
}

static struct tevent_immediate *last_words;

static int use_the_context(UNUSED char *child) {
    tevent_set_trace_callback(ev, NULL, NULL);
    tevent_schedule_immediate(last_words, ev, on_immediate, "never");
    note("used");
    return 0;
}

TEST(a_child_of_a_context_may_use_it_in_its_destructor, DIFFERS) {
    last_words = tevent_create_immediate(root);
    talloc_set_destructor(talloc_strdup(ev, ""), use_the_context);
    replace_context();
    SAW("used");
    tevent_schedule_immediate(last_words, ev, on_immediate, "reused");
    PASS("reused");
}

TEST(events_that_come_and_go_leave_no_blocks_in_the_context, ANY) {
    ev = tevent_context_init(root);
    size_t blocks = talloc_total_blocks(ev);
    for (enum kind kind = FD; kind <= IMMEDIATE; kind++) {
        TALLOC_CTX *parent = talloc_new(root);
        ready_event(kind, ev, parent, "event");
        PASS("event");
        talloc_free(parent);
    }
    EQUAL(talloc_total_blocks(ev), blocks);
}
