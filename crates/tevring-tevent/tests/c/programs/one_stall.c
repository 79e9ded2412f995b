/* Runs one slow handler, and then prints what the process has mapped. */
#include <stdio.h>
#include <tevent.h>
#include <unistd.h>

#define UNUSED __attribute__((unused))

static void dawdle(UNUSED struct tevent_context *ev, UNUSED struct tevent_timer *te,
                   UNUSED struct timeval now, UNUSED void *data) {
    usleep(2000);
}

int main(void) {
    struct tevent_context *ev = tevent_context_init(NULL);
    if (!ev || !tevent_add_timer(ev, ev, tevent_timeval_zero(), dawdle, NULL)) return 1;
    if (tevent_loop_once(ev)) return 1;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int byte; maps && (byte = getc(maps)) != EOF;) putchar(byte);
    return !maps;
}
