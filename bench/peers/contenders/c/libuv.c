/* libuv. Its echo reads into one shared buffer and answers with uv_try_write, so that a round trip
 * allocates nothing. */
#include <signal.h>
#include <string.h>
#include <uv.h>

#include "bridge.h"

static uv_loop_t loop;

static uv_buf_t shared_buffer;

struct remainder {
    uv_write_t request;
    char bytes[];
};

static void lend_buffer(uv_handle_t *, size_t, uv_buf_t *buffer)
{
    *buffer = shared_buffer;
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void free_remainder(uv_write_t *request, int)
{
    free(request);
}

static void write_later(uv_stream_t *stream, const char *bytes, size_t length)
{
    struct remainder *remainder = malloc(sizeof *remainder + length);
    REQUIRE(remainder != NULL);
    uv_buf_t copy = uv_buf_init(memcpy(remainder->bytes, bytes, length), length);
    REQUIRE(uv_write(&remainder->request, stream, &copy, 1, free_remainder) == 0);
}

static void echo(uv_stream_t *stream, ssize_t length, const uv_buf_t *buffer)
{
    if (length == 0)
        return;
    uv_buf_t received = {.base = buffer->base, .len = length};
    ssize_t written = length < 0 ? length : uv_try_write(stream, &received, 1);
    if (written == UV_EAGAIN)
        written = 0;
    if (written < 0)
        uv_close((uv_handle_t *)stream, free_handle);
    else if (written < length)
        write_later(stream, buffer->base + written, length - written);
}

static void accept_client(uv_stream_t *listener, int status)
{
    uv_tcp_t *client = malloc(sizeof *client);
    REQUIRE(status == 0 && client != NULL && uv_tcp_init(&loop, client) == 0);
    REQUIRE(uv_accept(listener, (uv_stream_t *)client) == 0);
    REQUIRE(uv_read_start((uv_stream_t *)client, lend_buffer, echo) == 0);
}

static void serve(int fd, size_t buffer_size)
{
    signal(SIGPIPE, SIG_IGN);
    /* The extra byte makes a whole message a short read, after which libuv does not read again. */
    REQUIRE(posix_memalign((void **)&shared_buffer.base, 4096, buffer_size + 1) == 0);
    shared_buffer.len = buffer_size + 1;
    uv_tcp_t listener;
    REQUIRE(uv_tcp_init(&loop, &listener) == 0 && uv_tcp_open(&listener, fd) == 0);
    /* libuv calls listen again; this is the backlog that the socket already has. */
    REQUIRE(uv_listen((uv_stream_t *)&listener, 4096, accept_client) == 0);
    uv_run(&loop, UV_RUN_DEFAULT);
}

static void run(void)
{
    uv_run(&loop, UV_RUN_DEFAULT);
}

static uv_poll_t *watches;

static void on_ready(uv_poll_t *watch, int, int)
{
    if (handle_watch(watch - watches))
        uv_stop(&loop);
}

static void on_far_off(uv_timer_t *) {}

static void open_watches(size_t count, uint64_t far_off_seconds)
{
    static uv_timer_t far_off;
    REQUIRE((watches = calloc(count, sizeof *watches)) != NULL);
    REQUIRE(uv_timer_init(&loop, &far_off) == 0);
    REQUIRE(uv_timer_start(&far_off, on_far_off, far_off_seconds * 1000, 0) == 0);
}

static void add_watch(size_t index, int fd, bool for_writing)
{
    REQUIRE(uv_poll_init(&loop, &watches[index], fd) == 0);
    REQUIRE(uv_poll_start(&watches[index], for_writing ? UV_WRITABLE : UV_READABLE, on_ready) == 0);
}

/* Initialised once and reused, which spares each timer a uv_close. */
static uv_timer_t *timers;

static void on_due(uv_timer_t *timer)
{
    handle_timer(timer - timers);
}

static void open_timers(size_t count)
{
    REQUIRE((timers = calloc(count, sizeof *timers)) != NULL);
    for (size_t i = 0; i < count; i++)
        REQUIRE(uv_timer_init(&loop, &timers[i]) == 0);
}

static void read_clock(void)
{
    uv_update_time(&loop);
}

static void add_timer(size_t index, uint64_t delay_us)
{
    uv_timer_start(&timers[index], on_due, (delay_us + 999) / 1000, 0);
}

static void cancel_timer(size_t index)
{
    uv_timer_stop(&timers[index]);
}

int main(int argc, char **argv)
{
    REQUIRE(uv_loop_init(&loop) == 0);
    return compete(argc, argv, &(struct echo_entry){serve},
                   &(struct watches_entry){open_watches, add_watch, run},
                   &(struct timers_entry){open_timers, read_clock, add_timer, cancel_timer, run});
}
