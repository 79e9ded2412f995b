/* Descriptor events, with the traffic of `tevring bench pipe`. An operation is one byte read. */
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "workload.h"

enum { PIPES = 1000, TOKENS = 100, BATCH = 200, FAR_OFF_SECONDS = 3600 };

struct channel {
    int reader, writer;
};

static struct tevent_context *ev;
static struct channel channels[PIPES];
static int open_channels;
static struct channel *token_places[TOKENS];
static uint64_t bytes_written, bytes_read;

static void put(struct channel *channel, uint8_t byte)
{
    require(write(channel->writer, &byte, 1) == 1, "cannot write to a pipe: %m");
    bytes_written++;
}

static uint8_t take(struct channel *channel)
{
    uint8_t byte;
    require(read(channel->reader, &byte, 1) == 1, "cannot read a pipe reported readable: %m");
    bytes_read++;
    return byte;
}

static void produce(struct tevent_context *loop, struct tevent_fd *fde, uint16_t flags, void *data)
{
    put(data, (uint8_t)bytes_written);
}

static void consume(struct tevent_context *loop, struct tevent_fd *fde, uint16_t flags, void *data)
{
    uint8_t due = (uint8_t)bytes_read;
    require(take(data) == due, "a byte arrived out of turn");
}

static void place_token(uint8_t token, struct channel *channel)
{
    token_places[token] = channel;
    put(channel, token);
}

static void forward(struct tevent_context *loop, struct tevent_fd *fde, uint16_t flags, void *data)
{
    struct channel *channel = data;
    uint8_t token = take(channel);
    require(token < TOKENS && token_places[token] == channel, "a token is in the wrong pipe");
    place_token(token, channel + 1 == channels + PIPES ? channels : channel + 1);
}

static void too_soon(struct tevent_context *loop, struct tevent_timer *timer, struct timeval now,
                     void *data)
{
    fail("the far-off timer fired");
}

static void open_pipes(int count)
{
    for (; open_channels < count; open_channels++) {
        int ends[2];
        require(pipe2(ends, O_NONBLOCK | O_CLOEXEC) == 0, "cannot open %d pipes: %m", count);
        channels[open_channels] = (struct channel){ends[0], ends[1]};
        /* The first write allocates the pipe's page. */
        put(&channels[open_channels], 0);
        take(&channels[open_channels]);
    }
    ev = new_context(NULL);
    struct timeval far_off = tevent_timeval_current_ofs(FAR_OFF_SECONDS, 0);
    require(tevent_add_timer(ev, ev, far_off, too_soon, NULL) != NULL, "cannot add a timer");
}

static void watch(struct channel *channel, uint16_t flag, tevent_fd_handler_t handler)
{
    int fd = flag == TEVENT_FD_READ ? channel->reader : channel->writer;
    require(tevent_add_fd(ev, ev, fd, flag, handler, channel) != NULL, "cannot watch a pipe: %m");
}

static void set_up_one_pipe(void)
{
    open_pipes(1);
    watch(channels, TEVENT_FD_WRITE, produce);
    watch(channels, TEVENT_FD_READ, consume);
}

static void set_up_circle(void)
{
    struct rlimit files;
    require(getrlimit(RLIMIT_NOFILE, &files) == 0, "cannot read the descriptor limit: %m");
    files.rlim_cur = files.rlim_max;
    require(setrlimit(RLIMIT_NOFILE, &files) == 0, "cannot raise the descriptor limit: %m");

    open_pipes(PIPES);
    for (int i = 0; i < PIPES; i++)
        watch(&channels[i], TEVENT_FD_READ, forward);
    for (int token = 0; token < TOKENS; token++)
        place_token(token, &channels[token * PIPES / TOKENS]);
}

static uint64_t run_batch(void)
{
    return loop_for(ev, &bytes_read, BATCH);
}

static void tear_down(void)
{
    talloc_free(ev);
    for (int i = 0; i < open_channels; i++) {
        uint8_t rest[256];
        for (ssize_t length; (length = read(channels[i].reader, rest, sizeof rest)) > 0;)
            bytes_read += length;
    }
    require(bytes_read == bytes_written, "the pipes did not hold what was written and not read");
}

const struct workload one_pipe = {
    .set_up = set_up_one_pipe, .run_batch = run_batch, .tear_down = tear_down};
const struct workload pipe_circle = {
    .set_up = set_up_circle, .run_batch = run_batch, .tear_down = tear_down};
