/* SPDX-License-Identifier: GPL-3.0-or-later */

#include "watcher.h"

#include <talloc.h>

/* smbd has one main context, and makes others for a moment to wait for a single request. */
struct watcher {
	struct watcher *next;
	struct tevent_context *ev;
	struct tevring_vfs *vfs;
	struct tevent_immediate *soon;
	struct tevent_timer *timer;
};

static struct watcher *watchers;

static void run(struct watcher *watcher);

static void on_readable(struct tevent_context *ev, struct tevent_fd *event, uint16_t flags,
			void *watcher)
{
	run(watcher);
}

static void on_immediate(struct tevent_context *ev, struct tevent_immediate *event, void *watcher)
{
	run(watcher);
}

static void on_timer(struct tevent_context *ev, struct tevent_timer *event, struct timeval now,
		     void *watcher)
{
	run(watcher);
}

static void run(struct watcher *watcher)
{
	int64_t wait = tevring_vfs_run(watcher->vfs);

	TALLOC_FREE(watcher->timer);
	if (wait >= 0) {
		struct timeval due = tevent_timeval_current_ofs(wait / 1000000, wait % 1000000);

		watcher->timer = tevent_add_timer(watcher->ev, watcher, due, on_timer, watcher);
		if (watcher->timer == NULL) {
			watcher_run_soon(watcher);
		}
	}
}

void watcher_run_soon(struct watcher *watcher)
{
	tevent_schedule_immediate(watcher->soon, watcher->ev, on_immediate, watcher);
}

static int forget(struct watcher *watcher)
{
	struct watcher **link = &watchers;

	while (*link != watcher) {
		link = &(*link)->next;
	}
	*link = watcher->next;
	return 0;
}

struct watcher *watcher_of(struct tevent_context *ev, struct tevring_vfs *vfs)
{
	int fd = tevring_vfs_descriptor(vfs);
	struct watcher *watcher = watchers;

	while (watcher != NULL && watcher->ev != ev) {
		watcher = watcher->next;
	}
	if (fd == -1 || watcher != NULL) {
		return fd == -1 ? NULL : watcher;
	}
	watcher = talloc(ev, struct watcher);
	if (watcher == NULL) {
		return NULL;
	}
	*watcher = (struct watcher){ watchers, ev, vfs, tevent_create_immediate(watcher), NULL };
	if (watcher->soon == NULL ||
	    tevent_add_fd(ev, watcher, fd, TEVENT_FD_READ, on_readable, watcher) == NULL) {
		talloc_free(watcher);
		return NULL;
	}
	watchers = watcher;
	talloc_set_destructor(watcher, forget);
	return watcher;
}
