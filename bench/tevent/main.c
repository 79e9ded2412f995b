/*
 * with-tevent WORKLOAD MILLISECONDS LIBRARY: one turn of a workload, for the harness in bench/peers.
 * It prints the CPU time of each operation, and fails unless LIBRARY is the libtevent that it loaded.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "workloads/workload.h"

enum { WARM_UP_MS = 10, HANG_GUARD_SECONDS = 120 };

static const struct {
    const char *name;
    const struct workload *workload;
} workloads[] = {
    {"one-pipe", &one_pipe}, {"many-pipes", &pipe_circle}, {"timers", &timers},
    {"context", &contexts},  {"request", &requests},       {"threaded", &thread_pool},
};

struct sample {
    uint64_t operations, cpu_ns;
};

static const struct workload *workload_named(const char *name)
{
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++) {
        if (strcmp(workloads[i].name, name) == 0)
            return workloads[i].workload;
    }
    fail("no workload is named '%s'", name);
}

static void require_library(const char *path)
{
    Dl_info info;
    require(dladdr(dlsym(RTLD_DEFAULT, "_tevent_loop_once"), &info), "libtevent is not loaded");
    char *wanted = realpath(path, NULL), *loaded = realpath(info.dli_fname, NULL);
    require(wanted && loaded && strcmp(wanted, loaded) == 0, "loaded %s instead of %s",
            info.dli_fname, path);
    free(wanted);
    free(loaded);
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

int main(int argc, char **argv)
{
    require(argc == 4 && atoi(argv[2]) > 0, "usage: with-tevent WORKLOAD MILLISECONDS LIBRARY");
    const struct workload *workload = workload_named(argv[1]);
    int turn_ms = atoi(argv[2]);
    require_library(argv[3]);
    alarm(turn_ms / 100 + HANG_GUARD_SECONDS);
    pin_to(host_cpus().first);

    workload->set_up();
    run_for(workload, workload->warm_up_batch ?: workload->run_batch, WARM_UP_MS);
    struct sample sample = run_for(workload, workload->run_batch, turn_ms);
    workload->tear_down();
    require(sample.operations > 0, "%s did no work", argv[1]);
    printf("cpu=%f\n", (double)sample.cpu_ns / sample.operations);
    return EXIT_SUCCESS;
}
