/* Short-lived objects. An operation is the whole life of one context or one request. */
#include "workload.h"

enum { CONTEXT_BATCH = 1000, REQUEST_BATCH = 5000 };

struct request_state {
    uint64_t answer;
};

static TALLOC_CTX *owner;
static uint64_t finished;

static void set_up(void)
{
    owner = talloc_new(NULL);
}

static void tear_down(void)
{
    free_childless(owner);
}

static void on_timer(struct tevent_context *ev, struct tevent_timer *timer, struct timeval now,
                     void *data)
{
    finished++;
}

/* What ldb does for each operation. */
static uint64_t run_contexts(void)
{
    finished = 0;
    for (uint64_t i = 0; i < CONTEXT_BATCH; i++) {
        struct tevent_context *ev = new_context(owner);
        require(tevent_add_timer(ev, ev, (struct timeval){0}, on_timer, NULL) != NULL,
                "cannot add a timer");
        require(tevent_loop_once(ev) == 0 && finished == i + 1, "a pass did not run the due timer");
        talloc_free(ev);
    }
    return finished;
}

static void on_request_done(struct tevent_req *request)
{
    struct request_state *state = tevent_req_data(request, struct request_state);
    enum tevent_req_state outcome;
    uint64_t error;
    require(!tevent_req_is_error(request, &outcome, &error), "a finished request has an error");
    require(state->answer == finished, "a request lost its state");
    finished++;
    talloc_free(request);
}

static uint64_t run_requests(void)
{
    finished = 0;
    for (uint64_t i = 0; i < REQUEST_BATCH; i++) {
        struct request_state *state;
        struct tevent_req *request = tevent_req_create(owner, &state, struct request_state);
        require(request != NULL, "cannot create a request");
        tevent_req_set_callback(request, on_request_done, NULL);
        state->answer = i;
        tevent_req_done(request);
        require(finished == i + 1, "finishing a request did not run its callback once");
    }
    return finished;
}

const struct workload contexts = {
    .set_up = set_up, .run_batch = run_contexts, .tear_down = tear_down};
const struct workload requests = {
    .set_up = set_up, .run_batch = run_requests, .tear_down = tear_down};
