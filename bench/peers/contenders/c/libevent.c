/* libevent on epoll, with persistent events and no locks. */
#include <event2/event.h>

#include "bridge.h"

static struct event_base *base;

static void on_ready(evutil_socket_t, short, void *index)
{
    if (handle_watch((size_t)index))
        event_base_loopbreak(base);
}

static void on_far_off(evutil_socket_t, short, void *) {}

static void open_watches(size_t, uint64_t far_off_seconds)
{
    struct event_config *config = event_config_new();
    REQUIRE(config != NULL);
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    REQUIRE((base = event_base_new_with_config(config)) != NULL);
    event_config_free(config);
    struct timeval far_off = {.tv_sec = far_off_seconds};
    REQUIRE(event_base_once(base, -1, EV_TIMEOUT, on_far_off, NULL, &far_off) == 0);
}

static void add_watch(size_t index, int fd, bool for_writing)
{
    short events = EV_PERSIST | (for_writing ? EV_WRITE : EV_READ);
    struct event *watch = event_new(base, fd, events, on_ready, (void *)index);
    REQUIRE(watch != NULL && event_add(watch, NULL) == 0);
}

static void run(void)
{
    REQUIRE(event_base_dispatch(base) == 0);
}

int main(int argc, char **argv)
{
    return compete(argc, argv, NULL, &(struct watches_entry){open_watches, add_watch, run}, NULL);
}
