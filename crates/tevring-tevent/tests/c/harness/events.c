/* Events and requests whose callbacks note their names, and ways to run them. */
#include "test.h"

void (*in_handler)(void *event);
struct seen seen;

static void handle(struct tevent_context *context, void *event, const char *name) {
    void (*action)(void *) = in_handler;
    seen.ev = context;
    note("%s", name);
    in_handler = NULL;
    if (action) action(event);
}

void on_fd(struct tevent_context *context, struct tevent_fd *fde, uint16_t flags, void *name) {
    seen.flags = flags;
    handle(context, fde, name);
}

void on_timer(struct tevent_context *context, struct tevent_timer *te, struct timeval now,
              void *name) {
    seen.time = now;
    handle(context, te, name);
}

void on_immediate(struct tevent_context *context, struct tevent_immediate *im, void *name) {
    handle(context, im, name);
}

void on_signal(struct tevent_context *context, struct tevent_signal *se, UNUSED int number,
               int count, void *info, void *name) {
    seen.count = count;
    seen.has_info = info != NULL;
    if (info) seen.info = *(siginfo_t *)info;
    handle(context, se, name);
}

void on_close(struct tevent_context *context, UNUSED struct tevent_fd *fde, UNUSED int fd,
              UNUSED void *name) {
    note(context ? "close" : "close-detached");
}

void on_trace(enum tevent_trace_point point, UNUSED void *data) {
    note("%s", (const char *[]){"wait", "woke", "(", ")"}[point]);
}

static void *made(void *object) {
    CHECK(object);
    return object;
}

struct tevent_context *new_context(void) {
    return made(tevent_context_init_byname(root, backend));
}

struct tevent_fd *watch(int fd, int flags, char *name) {
    return made(tevent_add_fd(ev, root, fd, flags, on_fd, name));
}

struct tevent_timer *timer(struct timeval deadline, char *name) {
    return made(tevent_add_timer(ev, root, deadline, on_timer, name));
}

struct tevent_immediate *immediate(char *name) {
    return ready_event(IMMEDIATE, ev, root, name);
}

struct tevent_signal *catch_signal(int number, int flags, char *name) {
    return made(tevent_add_signal(ev, root, number, flags, on_signal, name));
}

static int ready_socket;

static void drain(struct tevent_context *context, struct tevent_fd *fde, uint16_t flags,
                  void *name) {
    take(ready_socket);
    on_fd(context, fde, flags, name);
}

void *ready_event(enum kind kind, struct tevent_context *context, TALLOC_CTX *parent, char *name) {
    void *event = NULL;
    switch (kind) {
    case FD:
        ready_socket = readable().near;
        return made(tevent_add_fd(context, parent, ready_socket, R, drain, name));
    case TIMER:
        return made(tevent_add_timer(context, parent, PAST(1), on_timer, name));
    case IMMEDIATE:
        event = made(tevent_create_immediate(parent));
        tevent_schedule_immediate(event, context, on_immediate, name);
        break;
    case SIGNAL:
        event = made(tevent_add_signal(context, parent, SIGUSR1, 0, on_signal, name));
        raise(SIGUSR1);
    }
    return event;
}

void free_event(void *event) {
    talloc_free(event);
}

void pass(bool expecting_a_note) {
    int before = notes;
    EQUAL(tevent_loop_once(ev), 0);
    /* Stock's poll_mt spends a pass on the wake-up that a change of its events leaves behind. */
    if (on_stock && !strcmp(backend, "poll_mt") && expecting_a_note && notes == before)
        EQUAL(tevent_loop_once(ev), 0);
}

void run_until_noted(const char *wanted) {
    while (strlen(journal) < strlen(wanted) && !strncmp(journal, wanted, strlen(journal)))
        EQUAL(tevent_loop_once(ev), 0);
}

static void ring(UNUSED struct tevent_context *context, UNUSED struct tevent_timer *te,
                 UNUSED struct timeval now, void *rang) {
    *(bool *)rang = true;
}

void run_briefly(void) {
    bool rang = false;
    struct tevent_timer *alarm = made(tevent_add_timer(ev, root, IN_MS(3), ring, &rang));
    while (!rang && !notes) EQUAL(tevent_loop_once(ev), 0);
    if (!rang) talloc_free(alarm);
}

static void note_abort(const char *reason) {
    note("%s", reason);
}

void note_aborts(void) {
    tevent_set_abort_fn(note_abort);
}

static void on_finish(struct tevent_req *req) {
    handle(NULL, req, tevent_req_callback_data_void(req));
}

struct tevent_req *request(TALLOC_CTX *parent, char *name) {
    struct job *job;
    struct tevent_req *req = made(tevent_req_create(parent, &job, struct job));
    job->name = name;
    tevent_req_set_callback(req, on_finish, name);
    return req;
}

void on_trigger(UNUSED struct tevent_req *req, void *name) {
    note("%s!", (char *)name);
}
