/* The work that is timed. It uses the public tevent API alone, and fails on a wrong result. */
#pragma once

#include <stdint.h>
#include <tevent.h>

#include "../host.h"

/* A process runs one workload once, so each keeps its state in statics. */
struct workload {
    /* Not timed. */
    void (*set_up)(void);
    /* Does enough work to dwarf a reading of the clock, and returns the operations done. */
    uint64_t (*run_batch)(void);
    /* Not timed. Checks that nothing was lost or left over. */
    void (*tear_down)(void);
    /* Optional: replaces run_batch in the warm-up, where one batch takes too long. */
    uint64_t (*warm_up_batch)(void);
    /* Optional: the CPU time so far of a second thread, which counts too. */
    uint64_t (*other_thread_ns)(void);
};

extern const struct workload one_pipe, pipe_circle, timers, contexts, requests, thread_pool;

static inline struct tevent_context *new_context(TALLOC_CTX *parent)
{
    struct tevent_context *ev = tevent_context_init(parent);
    require(ev != NULL, "cannot create a context");
    return ev;
}

/* Runs passes until the handlers have added `more` to `*counter`. Returns what they added. */
static inline uint64_t loop_for(struct tevent_context *ev, const uint64_t *counter, uint64_t more)
{
    uint64_t before = *counter;
    while (*counter - before < more)
        require(tevent_loop_once(ev) == 0, "a pass failed: %m");
    return *counter - before;
}

static inline void free_childless(TALLOC_CTX *parent)
{
    size_t children = talloc_total_blocks(parent) - 1;
    require(children == 0, "%zu talloc objects were left behind", children);
    talloc_free(parent);
}
