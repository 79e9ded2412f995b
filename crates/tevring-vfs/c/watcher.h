/*
 * Runs the module's context from inside a tevent context.
 * SPDX-License-Identifier: GPL-3.0-or-later
 */
#ifndef TEVRING_WATCHER_H
#define TEVRING_WATCHER_H

#include <tevent.h>

#include "tevring_vfs.h"

struct watcher;

/* The watcher of ev, which goes with it. NULL if memory is short, or in a forked child. */
struct watcher *watcher_of(struct tevent_context *ev, struct tevring_vfs *vfs);

/* Starts the queued jobs together, before the loop next waits. */
void watcher_run_soon(struct watcher *watcher);

#endif
