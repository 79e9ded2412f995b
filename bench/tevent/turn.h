/*
 * A turn is one row on one library, in a new process, so that no library keeps a lucky memory
 * layout. That process prints "OPERATIONS CPU_NANOSECONDS PATH_OF_THE_LIBTEVENT_IT_LOADED".
 */
#pragma once

#include <limits.h>

#include "rows.h"

struct library {
    char directory[PATH_MAX];
    /* With symbolic links resolved. */
    char file[PATH_MAX];
};

/* Fails if the directory holds no libtevent.so.0. */
struct library library_in(const char *directory);

/* Returns operations per second of CPU time. Fails if the turn does, or loads another library. */
double take_turn(const struct row *row, const struct library *library);

/* The new process's side, reached by the arguments `TURN_ARGUMENT ROW MILLISECONDS`. */
#define TURN_ARGUMENT "--internal-turn"
void play_turn(const struct row *row, int turn_ms);
