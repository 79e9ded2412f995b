#include "rows.h"

#include <string.h>

#include "workloads/workload.h"

#define SHORT_TURNS .pairs = 41, .turn_ms = 40

const struct row rows[ROW_COUNT] = {
    {"one-pipe", "One pipe, default settings", "bytes", &one_pipe, .target = 1.15, SHORT_TURNS},
    {"one-pipe-batched", "One pipe, batched", "bytes", &one_pipe, .target = 1.4, SHORT_TURNS,
     .batched = true},
    {"many-pipes", "1,000 pipes with 100 active, batched", "bytes", &pipe_circle, .target = 1.45,
     SHORT_TURNS, .batched = true},
    /* A turn is at least one batch, which takes stock a second or two. */
    {"timers", "Add and fire 20,000 timers with random deadlines", "timers", &timers, .target = 100,
     .pairs = 6, .turn_ms = 100},
    {"context", "Create a context, run one due timer, free it", "contexts", &contexts, .target = 5,
     SHORT_TURNS},
    {"request", "Create, finish and free a request", "requests", &requests, .target = 1,
     SHORT_TURNS},
    {"threaded", "A threaded immediate", "immediates", &thread_pool, .target = 1, SHORT_TURNS,
     .needs_two_cpus = true},
    {"smbd", "smbd under `smb2.bench.echo`", "requests", NULL, .target = 1, .pairs = 18,
     .turn_ms = 1000, .needs_two_cpus = true},
};

const struct row *row_named(const char *name)
{
    for (int i = 0; i < ROW_COUNT; i++) {
        if (strcmp(rows[i].name, name) == 0)
            return &rows[i];
    }
    fail("no row is named '%s'; --help lists them", name);
}
