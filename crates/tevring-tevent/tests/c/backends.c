/* The list of back ends, the default, and registering one's own. */
#include "harness/test.h"

static void note_backends(void) {
    for (const char **name = tevent_backend_list(root); *name; name++) note("%s", *name);
}

TEST(the_back_ends_are_listed_in_order, BARE) {
    note_backends();
    SAW(on_stock ? "standard epoll poll_mt poll" : "standard epoll poll_mt poll io_uring");
}

TEST(an_unknown_name_gives_no_context, BARE) {
    CHECK(!tevent_context_init_byname(root, "kqueue") && !tevent_find_ops_byname("kqueue"));
    tevent_set_default_backend("kqueue");
    CHECK(!tevent_context_init(root) && !tevent_context_init_byname(root, NULL));
    tevent_set_default_backend(NULL);
    CHECK(tevent_context_init(root) && tevent_context_init_byname(root, NULL));
}

static const struct tevent_ops *original;
static struct tevent_ops noting;

/* Defines an entry that notes its name and delegates. */
#define NOTING(type, entry, parameters, ...)   \
    static type noting_##entry parameters {    \
        note(#entry);                          \
        return original->entry(__VA_ARGS__);   \
    }
#define CONTEXT struct tevent_context *context
#define HANDLER(type) type handler, void *data, const char *name, const char *where
#define ADDED handler, data, name, where

NOTING(int, context_init, (CONTEXT), context)
NOTING(int, loop_once, (CONTEXT, const char *where), context, where)
NOTING(int, loop_wait, (CONTEXT, const char *where), context, where)
NOTING(uint16_t, get_fd_flags, (struct tevent_fd *fde), fde)
NOTING(struct tevent_fd *, add_fd,
       (CONTEXT, void *parent, int fd, uint16_t flags, HANDLER(tevent_fd_handler_t)), context,
       parent, fd, flags, ADDED)
NOTING(struct tevent_timer *, add_timer,
       (CONTEXT, void *parent, struct timeval due, HANDLER(tevent_timer_handler_t)), context,
       parent, due, ADDED)
NOTING(struct tevent_signal *, add_signal,
       (CONTEXT, void *parent, int number, int flags, HANDLER(tevent_signal_handler_t)), context,
       parent, number, flags, ADDED)
NOTING(void, set_fd_flags, (struct tevent_fd *fde, uint16_t flags), fde, flags)
NOTING(void, set_fd_close_fn, (struct tevent_fd *fde, tevent_fd_close_fn_t close), fde, close)
NOTING(void, schedule_immediate,
       (struct tevent_immediate *im, CONTEXT, HANDLER(tevent_immediate_handler_t)), im, context,
       ADDED)

static void copy_table(const char *name) {
    CHECK(original = tevent_find_ops_byname(name));
    noting = *original;
    noting.context_init = noting_context_init;
}

TEST(a_copied_table_may_override_every_entry_and_delegate, ANY) {
    not_for_stock("standard"); /* it aborts there */
    copy_table(backend);
    noting = (struct tevent_ops){
        noting_context_init, noting_add_fd,    noting_set_fd_close_fn,    noting_get_fd_flags,
        noting_set_fd_flags, noting_add_timer, noting_schedule_immediate, noting_add_signal,
        noting_loop_once,    noting_loop_wait,
    };
    CHECK(tevent_register_backend("noting", &noting));
    CHECK(ev = tevent_context_init_byname(root, "noting"));
    forget();
    struct tevent_fd *fde = watch(sockets().near, R, "fd");
    TEVENT_FD_WRITEABLE(fde);
    tevent_fd_set_close_fn(fde, NULL);
    timer(ZERO, "timer");
    immediate("immediate");
    SAW("add_fd get_fd_flags set_fd_flags set_fd_close_fn add_timer schedule_immediate");
    PASS("loop_once immediate");
    PASS("loop_once timer");
    in_handler = free_event;
    EQUAL(tevent_loop_wait(ev), 0);
    SAW("loop_wait loop_once fd");
    catch_signal(SIGUSR1, 0, "signal");
    CHECK(!strncmp(journal, "add_signal", 10));
    raise(SIGUSR1);
    forget();
    PASS("loop_once signal");
}

TEST(a_new_back_end_is_listed_first_and_can_be_the_default, BARE) {
    copy_table("poll");
    CHECK(tevent_register_backend("noting", &noting));
    TEXT(tevent_backend_list(root)[0], "noting");
    CHECK(tevent_find_ops_byname("noting") == &noting);
    char name[] = "noting";
    tevent_set_default_backend(name);
    name[0] = 'x';
    CHECK(ev = tevent_context_init(root));
    SAW("context_init");
    EQUAL(tevent_re_initialise(ev), 0);
    SAW("context_init");
    CHECK(tevent_context_init_ops(root, &noting, NULL));
    SAW("context_init");
}

TEST(a_name_in_use_keeps_its_table, BARE) {
    copy_table("poll");
    CHECK(tevent_register_backend("poll", &noting));
    CHECK(tevent_find_ops_byname("poll") == original);
}

static int refuse_to_start(UNUSED struct tevent_context *context) {
    note("refused");
    return -1;
}

TEST(a_program_that_comes_first_can_claim_standard, BARE) {
    static const struct tevent_ops claim = {.context_init = refuse_to_start};
    CHECK(tevent_register_backend("standard", &claim));
    CHECK(!tevent_context_init(root));
    SAW("refused");
    EQUAL(talloc_total_blocks(root), 1);
}

TEST(standard_keeps_its_events_when_epoll_refuses, BARE | NATIVE) {
    CHECK(ev = tevent_context_init(root));
    struct pair old = sockets(), new = sockets();
    watch(old.near, R, "old");
    QUIET();
    refuse_call(SYS_epoll_ctl, ENOSPC);
    watch(new.near, R, "new");
    put(old.far);
    RUN("old");
    take(old.near);
    put(new.far);
    RUN("new");
}

TEST(standard_serves_a_regular_file_beside_its_other_events, BARE) {
    CHECK(ev = tevent_context_init(root));
    struct pair pair = sockets();
    watch(pair.near, R, "socket");
    struct tevent_fd *file = watch(open("/proc/self/exe", O_RDONLY), R, "file");
    RUN("file file");
    talloc_free(file);
    put(pair.far);
    RUN("socket");
}
