/* An operation is one timer added and fired, among 20,000 whose deadlines have passed. */
#include <stdlib.h>

#include "workload.h"

enum { TIMERS = 20000, WARM_UP_TIMERS = 1000, SPREAD_SECONDS = 3600 };

struct alarm {
    struct timeval deadline;
    bool pending;
};

static struct alarm alarms[TIMERS];
static struct timeval last_deadline;
static uint64_t fired;
static TALLOC_CTX *owner;

static void fire(struct tevent_context *ev, struct tevent_timer *timer, struct timeval now,
                 void *data)
{
    struct alarm *alarm = data;
    require(alarm->pending, "a timer fired twice");
    require(!timercmp(&alarm->deadline, &last_deadline, <), "a timer fired out of order");
    alarm->pending = false;
    last_deadline = alarm->deadline;
    fired++;
}

static void set_up(void)
{
    time_t earliest = tevent_timeval_current().tv_sec - 2 * SPREAD_SECONDS;
    srand48(1);
    for (int i = 0; i < TIMERS; i++) {
        alarms[i].deadline.tv_sec = earliest + lrand48() % SPREAD_SECONDS;
        alarms[i].deadline.tv_usec = lrand48() % 1000000;
    }
    owner = talloc_new(NULL);
}

/* The context is new each time, so that growing its timer queue is part of the price. */
static uint64_t add_and_fire(int count)
{
    struct tevent_context *ev = new_context(owner);
    timerclear(&last_deadline);
    for (struct alarm *alarm = alarms; alarm < alarms + count; alarm++) {
        alarm->pending = true;
        require(tevent_add_timer(ev, owner, alarm->deadline, fire, alarm) != NULL,
                "cannot add a timer");
    }
    uint64_t done = loop_for(ev, &fired, count);
    talloc_free(ev);
    return done;
}

static uint64_t run_batch(void)
{
    return add_and_fire(TIMERS);
}

static uint64_t warm_up_batch(void)
{
    return add_and_fire(WARM_UP_TIMERS);
}

static void tear_down(void)
{
    free_childless(owner);
}

const struct workload timers = {.set_up = set_up,
                                .run_batch = run_batch,
                                .tear_down = tear_down,
                                .warm_up_batch = warm_up_batch};
