/* talloc refuses to allocate, at each point in turn. */
#include "harness/native.h"

static TALLOC_CTX *limited_to(size_t bytes) {
    TALLOC_CTX *parent = talloc_new(root);
    EQUAL(talloc_set_memlimit(parent, bytes), 0);
    return parent;
}

/* Raises the limit of `parent` until `make` gives `made`. No failure may leave anything behind. */
#define AT_LAST(make)                                                    \
    for (size_t bytes = 1;; bytes += 32) {                               \
        TALLOC_CTX *parent = limited_to(bytes);                          \
        if ((made = (void *)(make))) {                                   \
            CHECK(bytes > 1);                                            \
            break;                                                       \
        }                                                                \
        EQUAL(talloc_total_blocks(parent), 1);                           \
        talloc_free(parent);                                             \
    }

TEST(making_an_object_fails_cleanly_when_memory_is_short, DIFFERS) {
    static const struct tevent_wrapper_ops ops = {.name = "plain"};
    struct tevent_queue *queue = tevent_queue_create(root, "queue");
    struct pair pair = sockets();
    struct job *state;
    void *made;
    AT_LAST(tevent_context_init_byname(parent, backend));
    AT_LAST(tevent_context_wrapper_create(ev, parent, &ops, &state, struct job));
    AT_LAST(tevent_threaded_context_create(parent, ev));
    AT_LAST(tevent_backend_list(parent));
    AT_LAST(tevent_queue_create(parent, "queue"));
    AT_LAST(tevent_req_create(parent, &state, struct job));
    AT_LAST(tevent_wakeup_send(parent, ev, NEVER));
    talloc_free(made);
    AT_LAST(tevent_queue_wait_send(parent, ev, queue));
    EQUAL(tevent_queue_length(queue), 1);
    talloc_free(made);
    AT_LAST(tevent_add_fd(ev, parent, pair.near, R, on_fd, "never"));
    talloc_free(made);
    AT_LAST(tevent_add_timer(ev, parent, ZERO, on_timer, "never"));
    talloc_free(made);
    AT_LAST(tevent_add_signal(ev, parent, SIGUSR1, 0, on_signal, "never"));
    talloc_free(made);
    CHECK(disposition_is(SIGUSR1, SIG_DFL));
    AT_LAST(tevring_file_new(parent, ev, pair.near));
    struct tevring_file *file = made;
    put(pair.far);
    AT_LAST(tevring_recvmsg_send(parent, ev, file, 9, 0, 0));
    TEXT(received(made), "x");
    EQUAL(tevent_loop_wait(ev), 0);
}

TEST(a_result_that_memory_is_short_for_can_be_asked_for_again, DIFFERS) {
    struct tevring_message *message;
    struct tevent_req *req = await(receive(adopt(readable().near)));
    EQUAL(tevring_recvmsg_recv(req, limited_to(1), &message), ENOMEM);
    TEXT(received(req), "x");

    int listener = bound_socket(SOCK_STREAM), client = connect_to(listener);
    struct tevring_file *connection;
    req = await(tevring_accept_send(root, ev, adopt(listener)));
    EQUAL(tevring_accept_recv(req, limited_to(1), &connection, NULL, NULL), ENOMEM);
    EQUAL(tevring_accept_recv(req, root, &connection, NULL, NULL), 0);
    say(client, "hello");
    TEXT(received(receive(connection)), "hello");
}
