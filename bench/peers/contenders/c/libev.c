/* libev on epoll, the back end that it recommends on Linux. */
#include <ev.h>

#include "bridge.h"

static struct ev_loop *loop;
static ev_io *watches;
static ev_timer *timers;

static void run(void)
{
    ev_run(loop, 0);
}

static void on_ready(struct ev_loop *, ev_io *watch, int)
{
    if (handle_watch(watch - watches))
        ev_break(loop, EVBREAK_ONE);
}

static void on_far_off(struct ev_loop *, ev_timer *, int) {}

static void open_watches(size_t count, uint64_t far_off_seconds)
{
    static ev_timer far_off;
    REQUIRE((watches = calloc(count, sizeof *watches)) != NULL);
    ev_timer_init(&far_off, on_far_off, far_off_seconds, 0);
    ev_timer_start(loop, &far_off);
}

static void add_watch(size_t index, int fd, bool for_writing)
{
    ev_io_init(&watches[index], on_ready, fd, for_writing ? EV_WRITE : EV_READ);
    ev_io_start(loop, &watches[index]);
}

static void on_due(struct ev_loop *, ev_timer *timer, int)
{
    handle_timer(timer - timers);
}

static void open_timers(size_t count)
{
    REQUIRE((timers = calloc(count, sizeof *timers)) != NULL);
}

static void read_clock(void)
{
    ev_now_update(loop);
}

static void add_timer(size_t index, uint64_t delay_us)
{
    ev_timer_init(&timers[index], on_due, delay_us * 1e-6, 0);
    ev_timer_start(loop, &timers[index]);
}

static void cancel_timer(size_t index)
{
    ev_timer_stop(loop, &timers[index]);
}

int main(int argc, char **argv)
{
    REQUIRE((loop = ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV)) != NULL);
    return compete(argc, argv, NULL, &(struct watches_entry){open_watches, add_watch, run},
                   &(struct timers_entry){open_timers, read_clock, add_timer, cancel_timer, run});
}
