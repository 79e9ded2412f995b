/* An ordinary tevent program: it runs a timer, and says which library did so. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <tevent.h>

static void fired(struct tevent_context *ev, struct tevent_timer *timer, struct timeval now,
                  void *unused) {
    (void)ev, (void)timer, (void)now, (void)unused;
    Dl_info library;
    if (dladdr(__builtin_return_address(0), &library))
        printf("a timer fired on %s\n", library.dli_fname);
}

int main(void) {
    struct tevent_context *ev = tevent_context_init(NULL);
    if (!ev || !tevent_add_timer(ev, ev, tevent_timeval_current_ofs(0, 1000), fired, NULL)) return 1;
    return tevent_loop_wait(ev) || talloc_free(ev);
}
