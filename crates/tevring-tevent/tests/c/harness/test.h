/* What every test file uses. Each test runs in a process of its own, once for each setup. */
#pragma once

#define _GNU_SOURCE
#define TEVENT_DEPRECATED
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tevent.h>
#include <unistd.h>

#include "newer.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define UNUSED __attribute__((unused))

/* runner.c: declaring tests. */

enum trait {
    ANY = 0,
    DIFFERS = 1, /* a deliberate difference from stock, or an addition */
    NEWER = 2,   /* needs tevent 0.15 or later */
    FRESH = 4,   /* batched readiness does not promise this */
    NATIVE = 8,  /* aborts, or filters or inspects system calls, so not for valgrind */
    ONCE = 16,   /* the same in every setup, so run in the first alone */
    BARE = 32,   /* like ONCE, and the library is untouched at the start: there is no `ev` */
    LATE = 64,   /* in every setup, but the test makes `ev`, after it has set some variables */
};

struct test {
    const char *file, *name;
    int traits;
    void (*run)(void);
    struct test *next;
};

void enlist(struct test *test);

#define TEST(name, traits)                                           \
    static void name(void);                                          \
    __attribute__((constructor)) static void enlist_##name(void) {   \
        static struct test test = {__FILE__, #name, traits, name, 0}; \
        enlist(&test);                                               \
    }                                                                \
    static void name(void)

extern TALLOC_CTX *root;          /* freed after the test */
extern struct tevent_context *ev; /* a child of `root`, on `backend` */
extern const char *backend;
extern bool on_stock;

/* Ends a test that cannot run on this machine; the runner prints the reason. */
_Noreturn void skip(const char *reason);
/* Ends a test that does not apply to this one back end of stock, and counts it as such. */
void not_for_stock(const char *stock_backend);
/* Ends a test, or a child that it forked, with success. */
_Noreturn void leave(void);

/* checks.c: assertions, and a journal of what the callbacks saw. */

_Noreturn void fail(const char *where, const char *format, ...) PRINTF_ATTRIBUTE(2, 3);
void check_number(const char *where, const char *what, long long got, long long wanted);
void check_text(const char *where, const char *got, const char *wanted);
void check_journal(const char *where, const char *wanted);
void note(const char *format, ...) PRINTF_ATTRIBUTE(1, 2);
void forget(void);
extern char journal[];
extern int notes;

#define CHECK(truth) ((truth) ? (void)0 : fail(__location__, "%s is false", #truth))
#define EQUAL(got, wanted) check_number(__location__, #got, got, wanted)
#define TEXT(got, wanted) check_text(__location__, got, wanted)
#define FAILS_WITH(failed, code) (errno = 0, CHECK(failed), EQUAL(errno, code))
/* The notes since the last such check, with spaces between, are exactly these. */
#define SAW(wanted) check_journal(__location__, wanted)
/* Exactly one pass makes these notes. */
#define PASS(wanted) (pass(*(wanted) != '\0'), SAW(wanted))
/* Passes make these notes; some passes may be idle. */
#define RUN(wanted) (run_until_noted(wanted), SAW(wanted))
/* A few milliseconds of passes make no note. */
#define QUIET() (run_briefly(), SAW(""))

/* events.c: events whose handlers note their names. */

enum { R = TEVENT_FD_READ, W = TEVENT_FD_WRITE, E = TEVENT_FD_ERROR };
enum kind { FD, TIMER, IMMEDIATE, SIGNAL };
#define EACH_KIND(kind) for (enum kind kind = FD; kind <= SIGNAL; kind++)
#define ZERO ((struct timeval){0, 0})
#define PAST(seconds) ((struct timeval){seconds, 0})
#define IN_MS(ms) tevent_timeval_current_ofs(0, (ms) * 1000)
#define NEVER tevent_timeval_current_ofs(3600, 0)

/* If set, the next handler clears it and calls it with its event, after making its note. */
extern void (*in_handler)(void *event);
/* The arguments of the latest handlers. */
extern struct seen {
    struct tevent_context *ev;
    struct timeval time;
    int flags, count;
    bool has_info;
    siginfo_t info;
} seen;

void on_fd(struct tevent_context *, struct tevent_fd *, uint16_t flags, void *name);
void on_timer(struct tevent_context *, struct tevent_timer *, struct timeval now, void *name);
void on_immediate(struct tevent_context *, struct tevent_immediate *, void *name);
void on_signal(struct tevent_context *, struct tevent_signal *, int, int, void *, void *name);
/* Notes "close", or "close-detached" without a context, and closes nothing. */
void on_close(struct tevent_context *, struct tevent_fd *, int fd, void *name);
/* Notes the four points of a pass as "(", "wait", "woke" and ")". */
void on_trace(enum tevent_trace_point point, void *);

struct tevent_context *new_context(void);
/* These four add to `ev`, under `root`. */
struct tevent_fd *watch(int fd, int flags, char *name);
struct tevent_timer *timer(struct timeval deadline, char *name);
struct tevent_immediate *immediate(char *name);
struct tevent_signal *catch_signal(int number, int flags, char *name);
/* An event that runs once, as soon as it can. The signal is SIGUSR1. */
void *ready_event(enum kind, struct tevent_context *, TALLOC_CTX *parent, char *name);
void free_event(void *event);
void pass(bool expecting_a_note);
void run_until_noted(const char *wanted);
void run_briefly(void);
/* From now on an abort makes a note of its reason, and returns. */
void note_aborts(void);

/* A request whose callback notes the name. */
struct job {
    char *name;
    long payload[4];
};
struct tevent_req *request(TALLOC_CTX *parent, char *name);
/* Notes the name with a "!". */
void on_trigger(struct tevent_req *, void *name);

/* system.c: descriptors, processes and filters. */

struct pair {
    int near, far; /* of a pipe, the reading and the writing end */
};
struct pair sockets(void);
struct pair pipe_ends(void);
/* A socket with one byte to read. */
struct pair readable(void);
void put(int fd);
void take(int fd);
bool at_eof(int socket);
bool is_open(int fd);
/* Whether /proc says this of any open descriptor. */
bool some_fdinfo_has(const char *wanted);
bool has_passed(struct timeval deadline);
bool disposition_is(int number, void (*handler)(int));
void queue_signal(int number, int value);
pthread_t spawn(void *(*body)(void *), void *argument);
void join(pthread_t thread);
void reap(pid_t child);
/* Runs the block that follows in a forked child, and waits for it to succeed. */
#define IN_CHILD for (pid_t child = fork(); child == 0 || (reap(child), false); leave())
/* The statement calls abort(), and not the abort function. */
#define HARD_ABORTS(statement) \
    IN_CHILD {                 \
        expect_hard_abort();   \
        statement;             \
        CHECK(!"an abort");    \
    }
void expect_hard_abort(void);
/* Real seccomp filters, for the rest of the process. */
void refuse_call(int call, int code);
void refuse_ring(int code);
void kill_on_ring(void);
void allow_only_memory_and_clocks(void);
/* How many lines the process has written to stderr that hold this text. */
int stderr_lines(const char *text);
