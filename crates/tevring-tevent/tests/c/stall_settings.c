/* The variables of the stall log and the figures, and where warnings go. */
#include "harness/monitoring.h"

#include <sys/stat.h>
#include <sys/un.h>

#define SETTING (DIFFERS | BARE)

static void use_some_contexts(void) {
    for (int i = 0; i < 3; i++) {
        named_timer(ev = new_context(), "name", "a.c:1");
        in_handler = dawdle;
        PASS("x");
    }
}

TEST(nothing_is_logged_or_published_by_default, SETTING) {
    set_monitoring("1ms");
    unsetenv("TEVRING_STALL");
    unsetenv("TEVRING_STATS");
    use_some_contexts();
    EQUAL(stderr_lines(""), 0);
    EQUAL(records(), 0);
}

TEST(a_misspelt_threshold_is_logged_once_and_spares_the_figures, SETTING) {
    set_monitoring("10 \033[2Jparsecs");
    use_some_contexts();
    EQUAL(stderr_lines("tevring: TEVRING_STALL: \"10 \\u{1b}[2Jparsecs\""), 1);
    EQUAL(stderr_lines(""), 1);
    EQUAL(records(), 1);
}

TEST(a_misspelt_switch_is_logged_once_and_spares_the_stall_log, SETTING) {
    set_monitoring("1ms");
    setenv("TEVRING_STATS", "onn", 1);
    use_some_contexts();
    EQUAL(stderr_lines("tevring: TEVRING_STATS: \"onn\""), 1);
    EQUAL(stalls_of("timer name "), 3);
    EQUAL(stderr_lines(""), 4);
    EQUAL(records(), 0);
}

static void make_contexts_without_a_system_call(void) {
    /* A process's first one maps the page by which forks are noticed. */
    talloc_free(new_context());
    allow_only_memory_and_clocks();
    for (int i = 0; i < 100; i++) talloc_free(new_context());
    _exit(0);
}

TEST(creating_a_context_makes_no_system_call_on_or_off, MONITORED | NATIVE) {
    set_monitoring("1min");
    IN_CHILD make_contexts_without_a_system_call();
    IN_CHILD {
        unsetenv("TEVRING_STALL");
        unsetenv("TEVRING_STATS");
        make_contexts_without_a_system_call();
    }
}

TEST(a_context_for_each_call_shares_its_threads_record, MONITORED | NATIVE) {
    set_monitoring("off");
    IN_CHILD {
        for (int i = 0; i < 1000; i++) {
            named_timer(ev = new_context(), "name", "a.c:1");
            PASS("x");
            talloc_free(ev);
            if (i == 0) allow_only_memory_and_clocks();
        }
        _exit(0);
    }
    EQUAL(records(), 1);
}

/* The kernel treats a program that starts with two different users as it does a set-uid one. */
TEST(a_set_uid_program_ignores_the_variables, SETTING | NATIVE) {
    if (geteuid() != 0) skip("it needs root");
    char *program[] = {built("one-stall"), NULL};
    set_monitoring("1ms");
    CHECK(strstr(output_of(program), "/tevring-0/"));
    EQUAL(stalls_of("timer dawdle "), 1);
    if (setresuid(65534, 0, 0)) skip("there is no other user here");
    char *mapped = output_of(program);
    CHECK(strstr(mapped, "/target/dropin/libtevent") && !strstr(mapped, "/tevring-0/"));
    setenv("TEVRING_STALL", "misspelt", 1);
    output_of(program);
    EQUAL(stderr_lines(""), 1);
}

/* Changes the root folder, so that /dev/log is the socket that this returns. */
static int own_syslog(void) {
    struct sockaddr_un address = {AF_UNIX, "/dev/log"};
    int log = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    if (chroot(getenv("TEVRING_STATS_DIR"))) skip("it needs chroot");
    EQUAL(mkdir("/dev", 0755), 0);
    EQUAL(bind(log, (struct sockaddr *)&address, sizeof address), 0);
    return log;
}

static void check_message(int log, const char *wanted) {
    char message[1024] = "";
    CHECK(recv(log, message, sizeof message - 1, 0) > 0 && strstr(message, wanted));
}

static void misuse_the_library(void) {
    struct tevent_threaded_context *threaded = tevent_threaded_context_create(root, new_context());
    _tevent_threaded_schedule_immediate(threaded, tevent_create_immediate(root), NULL, NULL, "", "");
}

TEST(warnings_and_last_words_go_to_syslog_rather_than_to_a_peer, SETTING | NATIVE) {
    if (geteuid() != 0) skip("it needs root");
    set_monitoring("misspelt");
    pid_t daemon = fork();
    if (daemon == 0) {
        int log = own_syslog(), usual = dup(STDERR_FILENO);
        struct pair connection = sockets();
        dup2(connection.near, STDERR_FILENO);
        new_context();
        close(STDERR_FILENO);
        HARD_ABORTS(misuse_the_library());
        dup2(usual, STDERR_FILENO);
        check_message(log, "tevring: TEVRING_STALL: \"misspelt\"");
        check_message(log, "tevring: a thread scheduled an immediate");
        FAILS_WITH(read(connection.far, &(char){0}, 1) == -1, EAGAIN);
        leave();
    }
    int status;
    EQUAL(waitpid(daemon, &status, 0), daemon);
    if (WEXITSTATUS(status) == 77) skip("it needs chroot");
    EQUAL(status, 0);
}

/* Starts a child that aborts while its standard error is a full pipe. */
static pid_t abort_into(struct pair pipe) {
    static char page[4096];
    for (int left = fcntl(pipe.far, F_GETPIPE_SZ); left > 0; left -= sizeof page)
        EQUAL(write(pipe.far, page, sizeof page), sizeof page);
    pid_t child = fork();
    if (child == 0) {
        dup2(pipe.far, STDERR_FILENO);
        expect_hard_abort();
        misuse_the_library();
        _exit(1);
    }
    close(pipe.far);
    return child;
}

/* It is asleep, or has ended. */
static bool has_stopped_running(pid_t process) {
    char state = 'R';
    FILE *file = fopen(talloc_asprintf(root, "/proc/%d/stat", process), "r");
    CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'S' || state == 'Z';
}

TEST(last_words_wait_for_room_in_a_pipe, SETTING | NATIVE) {
    struct pair pipe = pipe_ends();
    pid_t child = abort_into(pipe);
    while (!has_stopped_running(child)) usleep(1000);
    char said[4096];
    for (int left = fcntl(pipe.near, F_GETPIPE_SZ); left > 0; left -= sizeof said)
        EQUAL(read(pipe.near, said, sizeof said), sizeof said);
    CHECK(read(pipe.near, said, sizeof said - 1) > 0);
    CHECK(strstr(said, "tevring: a thread scheduled an immediate"));
    reap(child);
}

TEST(a_pipe_that_nobody_reads_does_not_prevent_an_abort, SETTING | NATIVE) {
    reap(abort_into(pipe_ends()));
}
