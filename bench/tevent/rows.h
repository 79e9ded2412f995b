/* The rows of the table, and their targets. */
#pragma once

#include <stdbool.h>

struct row {
    const char *name;
    const char *description;
    /* What the absolute figures count. */
    const char *unit;
    /* NULL for smbd, whose turn is a script. */
    const struct workload *workload;
    /* The least acceptable speed, times stock. */
    double target;
    int pairs;
    int turn_ms;
    bool batched;
    bool needs_two_cpus;
};

enum { ROW_COUNT = 8 };
extern const struct row rows[ROW_COUNT];

/* Fails on an unknown name. */
const struct row *row_named(const char *name);
