#include "turn.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workloads/workload.h"

enum { WARM_UP_MS = 10, HANG_GUARD_SECONDS = 120 };

struct sample {
    uint64_t operations, cpu_ns;
};

struct library library_in(const char *directory)
{
    struct library library;
    char *link = talloc_asprintf(NULL, "%s/libtevent.so.0", directory);
    require(realpath(link, library.file) && realpath(directory, library.directory),
            "cannot find %s: %m", link);
    talloc_free(link);
    return library;
}

static uint64_t cpu_ns(const struct workload *workload)
{
    uint64_t other = workload->other_thread_ns ? workload->other_thread_ns() : 0;
    return clock_ns(CLOCK_THREAD_CPUTIME_ID) + other;
}

static struct sample run_for(const struct workload *workload, uint64_t (*batch)(void), int ms)
{
    struct sample sample = {0};
    uint64_t start = cpu_ns(workload);
    while (sample.cpu_ns < ms * UINT64_C(1000000)) {
        sample.operations += batch();
        sample.cpu_ns = cpu_ns(workload) - start;
    }
    return sample;
}

static const char *loaded_library(void)
{
    Dl_info info;
    require(dladdr(dlsym(RTLD_DEFAULT, "_tevent_loop_once"), &info), "libtevent is not loaded");
    return info.dli_fname;
}

void play_turn(const struct row *row, int turn_ms)
{
    const struct workload *workload = row->workload;
    require(workload != NULL, "%s does not run in this process", row->name);
    alarm(turn_ms / 100 + HANG_GUARD_SECONDS);
    pin_to(host_cpus().first);
    workload->set_up();
    run_for(workload, workload->warm_up_batch ?: workload->run_batch, WARM_UP_MS);
    struct sample sample = run_for(workload, workload->run_batch, turn_ms);
    workload->tear_down();
    printf("%" PRIu64 " %" PRIu64 " %s\n", sample.operations, sample.cpu_ns, loaded_library());
}

static char *decimal(int number)
{
    return talloc_asprintf(NULL, "%d", number);
}

static _Noreturn void exec_turn(const struct row *row, const struct library *library)
{
    if (row->batched)
        setenv("TEVRING_READINESS", "batched", 1);
    else
        unsetenv("TEVRING_READINESS");

    if (row->workload != NULL) {
        setenv("LD_LIBRARY_PATH", library->directory, 1);
        /* By its real name, which is the one perf and top then show. */
        const char *self = realpath("/proc/self/exe", NULL);
        require(self != NULL, "cannot find this program: %m");
        execl(self, self, TURN_ARGUMENT, row->name, decimal(row->turn_ms), NULL);
    } else {
        int seconds = (row->turn_ms + 999) / 1000;
        execl(SMBD_TURN, SMBD_TURN, library->directory, STOCK_DIR, decimal(seconds),
              decimal(host_cpus().first), decimal(host_cpus().second), NULL);
    }
    fail("cannot start a turn of %s: %m", row->name);
}

/* Runs the turn to its end, and leaves the line that it printed in `report`. */
static void collect_report(const struct row *row, const struct library *library, char *report,
                           int size)
{
    int ends[2], status;
    require(pipe(ends) == 0, "cannot open a pipe: %m");
    fflush(stdout);
    pid_t child = fork();
    require(child >= 0, "cannot fork: %m");
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        close(ends[0]);
        close(ends[1]);
        exec_turn(row, library);
    }
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    require(output != NULL, "cannot read a turn's report: %m");
    if (fgets(report, size, output) == NULL)
        report[0] = '\0';
    report[strcspn(report, "\n")] = '\0';
    require(waitpid(child, &status, 0) == child, "cannot wait for a turn: %m");
    fclose(output);
    require(status == 0, "%s on %s: %s", row->name, library->file,
            WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "the turn failed");
}

double take_turn(const struct row *row, const struct library *library)
{
    char report[PATH_MAX + 64], loaded[PATH_MAX];
    collect_report(row, library, report, sizeof report);

    struct sample sample;
    int path_at = 0;
    sscanf(report, "%" SCNu64 " %" SCNu64 " %n", &sample.operations, &sample.cpu_ns, &path_at);
    require(path_at > 0 && sample.operations > 0 && sample.cpu_ns > 0,
            "%s reported no work: '%s'", row->name, report);
    require(realpath(report + path_at, loaded) && strcmp(loaded, library->file) == 0,
            "%s loaded '%s' instead of %s", row->name, report + path_at, library->file);
    return sample.operations * 1e9 / sample.cpu_ns;
}
