/*
 * Sends a file to each client that connects to a loopback port, until SIGTERM.
 *
 *   cc send_file.c -o send_file $(PKG_CONFIG_PATH=target/dropin pkg-config --cflags --libs tevring)
 *   tevring run -- ./send_file FILE
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <tevring.h>

enum { CHUNK = 128 * 1024, PATIENCE_SECONDS = 30 };

struct server {
    struct tevent_context *ev;
    struct tevring_file *file;
};

/* It owns its socket and its request, so freeing it ends the transfer at any point. */
struct client {
    struct server *server;
    struct tevring_file *socket;
    int64_t offset;
};

static void chunk_read(struct tevent_req *req);

static void hang_up(struct client *client, int error) {
    if (error) warnx("a transfer failed: %s", strerror(error));
    talloc_free(client);
}

static void go_on(struct client *client, struct tevent_req *req, tevent_req_fn next) {
    struct timeval end = tevent_timeval_current_ofs(PATIENCE_SECONDS, 0);
    if (req && tevent_req_set_endtime(req, client->server->ev, end))
        tevent_req_set_callback(req, next, client);
    else
        hang_up(client, ENOMEM);
}

static void read_chunk(struct client *client) {
    struct server *server = client->server;
    go_on(client, tevring_pread_send(client, server->ev, server->file, CHUNK, client->offset),
          chunk_read);
}

static void chunk_sent(struct tevent_req *req) {
    struct client *client = tevent_req_callback_data(req, struct client);
    size_t sent;
    int error = tevring_sendmsg_recv(req, &sent);
    talloc_free(req);
    if (error) {
        hang_up(client, error);
        return;
    }
    client->offset += sent;
    read_chunk(client);
}

static void chunk_read(struct tevent_req *req) {
    struct client *client = tevent_req_callback_data(req, struct client);
    struct tevring_buffer *chunk;
    int error = tevring_pread_recv(req, client, &chunk);
    talloc_free(req);
    if (error || chunk->length == 0) {
        hang_up(client, error);
        return;
    }
    struct iovec part = {chunk->data, chunk->length};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    req = tevring_sendmsg_send(client, client->server->ev, client->socket, &message, 0);
    talloc_free(chunk);
    go_on(client, req, chunk_sent);
}

static void accepted(struct tevent_req *req) {
    struct server *server = tevent_req_callback_data(req, struct server);
    struct client *client = talloc_zero(server, struct client);
    if (!client) errx(1, "out of memory");
    client->server = server;
    int error = tevring_accept_multishot_recv(req, client, &client->socket);
    if (!tevent_req_is_in_progress(req)) errx(1, "cannot accept: %s", strerror(error));
    if (error) hang_up(client, error);
    else read_chunk(client);
}

static struct tevring_file *listen_on_loopback(struct server *server) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN) ||
        getsockname(fd, (struct sockaddr *)&address, &length))
        err(1, "cannot listen");
    struct tevring_file *listener = tevring_file_new(server, server->ev, fd);
    if (!listener) err(1, "cannot listen");
    printf("listening on port %d with %s\n", ntohs(address.sin_port), tevring_backend(server->ev));
    fflush(stdout);
    return listener;
}

static void on_sigterm(struct tevent_context *ev, struct tevent_signal *event, int number,
                       int count, void *info, void *server) {
    (void)ev, (void)event, (void)number, (void)count, (void)info;
    talloc_free(server);
}

int main(int argc, char **argv) {
    if (argc != 2) errx(2, "usage: send_file FILE");
    struct tevent_context *ev = tevent_context_init(NULL);
    struct server *server = talloc_zero(ev, struct server);
    if (!ev || !server) errx(1, "out of memory");
    server->ev = ev;

    struct tevent_req *req = tevring_openat_send(server, ev, NULL, argv[1], O_RDONLY, 0);
    if (!req || !tevent_req_poll(req, ev)) err(1, "cannot run the loop");
    int error = tevring_openat_recv(req, server, &server->file);
    if (error) errx(1, "%s: %s", argv[1], strerror(error));
    talloc_free(req);

    if (!tevent_add_signal(ev, server, SIGTERM, 0, on_sigterm, server)) err(1, "SIGTERM");
    req = tevring_accept_multishot_send(server, ev, listen_on_loopback(server));
    if (!req) errx(1, "out of memory");
    tevent_req_set_callback(req, accepted, server);
    if (tevent_loop_wait(ev)) err(1, "cannot run the loop");
    return talloc_free(ev);
}
