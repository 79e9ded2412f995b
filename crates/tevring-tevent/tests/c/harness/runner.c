/* Runs each test in a child process, in each setup, and accounts for every one left out. */
#include "test.h"

#include <dlfcn.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

static const char usage[] =
    "usage: tevent-tests stock|dropin LIBRARY [--valgrind] [--setup NAME] [--only TEXT]\n"
    "  LIBRARY     the libtevent.so.0 that the loader must have chosen\n"
    "  --valgrind  leave out the tests that cannot run under valgrind\n"
    "  --setup     run in this setup alone, such as poll or io_uring+batched\n"
    "  --only      run the tests with TEXT in their name or their file's name\n";

enum { HANG_GUARD_MS = 20000, EXIT_SKIPPED = 77, EXIT_OURS_ONLY = 78, EXIT_USAGE = 2 };

static const struct setup {
    const char *name, *backend;
    bool stock_has_it, batched, ring_refused;
} setups[] = {
    {"epoll", "epoll", .stock_has_it = true},
    {"standard", "standard", .stock_has_it = true},
    {"poll_mt", "poll_mt", .stock_has_it = true},
    {"poll", "poll", .stock_has_it = true},
    {"io_uring", "io_uring", .batched = false},
    {"epoll+batched", "epoll", .batched = true},
    {"standard+batched", "standard", .batched = true},
    {"poll_mt+batched", "poll_mt", .batched = true},
    {"poll+batched", "poll", .batched = true},
    {"io_uring+batched", "io_uring", .batched = true},
    {"standard+refused", "standard", .ring_refused = true},
    {"io_uring+refused", "io_uring", .ring_refused = true},
};

enum outcome { PASSED, FAILED, SKIPPED, OURS_ONLY, TOO_NEW, NOT_BATCHED, NOT_VALGRIND, RAN_ONCE };
static const char *const outcomes[] = {
    "passed",          "FAILED",           "SKIPPED",           "not for stock", "need 0.15+",
    "not for batched", "not for valgrind", "run once, on epoll",
};

TALLOC_CTX *root;
struct tevent_context *ev;
const char *backend;
bool on_stock;

static struct test *tests, **last_test = &tests;
static bool under_valgrind;
static const char *only = "";

void enlist(struct test *test) {
    *last_test = test;
    last_test = &test->next;
}

void skip(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    talloc_free(root);
    _exit(EXIT_SKIPPED);
}

void not_for_stock(const char *stock_backend) {
    if (on_stock && !strcmp(backend, stock_backend)) _exit(EXIT_OURS_ONLY);
}

void leave(void) {
    EQUAL(talloc_free(root), 0);
    _exit(0);
}

static _Noreturn void be_the_test(const struct test *test, const struct setup *setup) {
    unsetenv("TEVRING_BACKEND");
    setenv("TEVRING_READINESS", setup->batched ? "batched" : "fresh", 1);
    if (setup->ring_refused) refuse_ring(EPERM);
    backend = setup->backend;
    root = talloc_new(NULL);
    if (!(test->traits & (BARE | LATE))) ev = new_context();
    test->run();
    SAW("");
    leave();
}

/* Waits until no process of the test holds `alive` open, or else kills its process group. */
static bool hangs(pid_t child, int alive) {
    if (poll(&(struct pollfd){alive, POLLIN, 0}, 1, HANG_GUARD_MS) == 1) return false;
    kill(-child, SIGKILL);
    return true;
}

static enum outcome run(const struct test *test, const struct setup *setup) {
    int output = memfd_create("stderr", 0), status;
    struct pair alive = pipe_ends();
    pid_t child = fork();
    CHECK(output >= 0 && child >= 0);
    if (child == 0) {
        setpgid(0, 0);
        dup2(output, STDERR_FILENO);
        be_the_test(test, setup);
    }
    close(alive.far);
    bool hung = hangs(child, alive.near);
    EQUAL(waitpid(child, &status, 0), child);

    int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    enum outcome outcome = code == EXIT_SKIPPED ? SKIPPED : code || hung ? FAILED : PASSED;
    if (code == EXIT_OURS_ONLY) outcome = OURS_ONLY;
    if (outcome == FAILED || outcome == SKIPPED) {
        char said[4096] = "";
        CHECK(pread(output, said, sizeof said - 1, 0) >= 0);
        const char *how = hung ? "hung" : code < 0 ? strsignal(WTERMSIG(status)) : "exited";
        printf("%s %s on %s (%s)\n%s", outcomes[outcome], test->name, setup->name, how, said);
        fflush(stdout);
    }
    close(output);
    close(alive.near);
    return outcome;
}

static enum outcome judge(const struct test *test, const struct setup *setup) {
    if (test->traits & (ONCE | BARE) && setup != setups) return RAN_ONCE;
    if (test->traits & DIFFERS && on_stock) return OURS_ONLY;
    if (test->traits & NEWER && on_stock) return TOO_NEW;
    if (test->traits & FRESH && setup->batched) return NOT_BATCHED;
    if (test->traits & NATIVE && under_valgrind) return NOT_VALGRIND;
    return run(test, setup);
}

static void run_setup(const struct setup *setup, int *passed, int *failed) {
    int tally[COUNT(outcomes)] = {0};
    for (const struct test *test = tests; test; test = test->next)
        if (strstr(test->name, only) || strstr(test->file, only)) tally[judge(test, setup)]++;
    const char *library = on_stock ? "stock" : under_valgrind ? "valgrind" : "drop-in";
    printf("%-8s %-17s %3d passed", library, setup->name, tally[PASSED]);
    for (size_t outcome = FAILED; outcome < COUNT(outcomes); outcome++)
        if (tally[outcome]) printf("; %d %s", tally[outcome], outcomes[outcome]);
    puts("");
    fflush(stdout);
    *passed += tally[PASSED];
    *failed += tally[FAILED];
}

/* The right file is loaded, and it has an io_uring back end exactly if it is meant to be ours. */
static void confirm_library(const char *path) {
    Dl_info loaded;
    struct stat got, wanted;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "tevent_context_init"), &loaded));
    if (stat(path, &wanted) || stat(loaded.dli_fname, &got) || got.st_dev != wanted.st_dev ||
        got.st_ino != wanted.st_ino)
        fail("tevent-tests", "the loader chose %s, not %s", loaded.dli_fname, path);
    root = talloc_new(NULL);
    IN_CHILD {
        if ((tevent_find_ops_byname("io_uring") == NULL) != on_stock)
            fail("tevent-tests", "%s is not %s", path, on_stock ? "stock" : "the drop-in");
    }
    TALLOC_FREE(root);
}

static int misused(void) {
    fputs(usage, stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    if (argc < 3 || (strcmp(argv[1], "stock") && strcmp(argv[1], "dropin"))) return misused();
    on_stock = !strcmp(argv[1], "stock");
    const char *chosen = NULL;
    for (char **option = argv + 3; *option; option++) {
        if (!strcmp(*option, "--valgrind")) under_valgrind = true;
        else if (!strcmp(*option, "--setup") && option[1]) chosen = *++option;
        else if (!strcmp(*option, "--only") && option[1]) only = *++option;
        else return misused();
    }
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    confirm_library(argv[2]);

    int passed = 0, failed = 0;
    for (const struct setup *setup = setups; setup < setups + COUNT(setups); setup++)
        if ((setup->stock_has_it || !on_stock) && (!chosen || !strcmp(chosen, setup->name)))
            run_setup(setup, &passed, &failed);
    if (passed + failed == 0) fail("tevent-tests", "no test ran");
    return failed > 0;
}
