#include "server.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

enum { WORDS = MESSAGE_SIZE / sizeof(uint64_t), HANG_SECONDS = 10 };

static int connect_to(uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct timeval patience = {.tv_sec = HANG_SECONDS};
    int on = 1, fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
                setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
                connect(fd, (struct sockaddr *)&address, sizeof address) == 0,
            "cannot connect to port %u: %m", port);
    return fd;
}

struct server start_server(char *const command[], int cpu)
{
    int output[2];
    require(pipe2(output, O_CLOEXEC) == 0, "cannot make a pipe: %m");
    fflush(stdout);
    struct server server = {.name = command[0], .pid = fork()};
    require(server.pid >= 0, "cannot fork: %m");
    if (server.pid == 0) {
        prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
        pin_to(cpu);
        dup2(output[1], STDOUT_FILENO);
        execv(command[0], command);
        fail("cannot run %s: %m", command[0]);
    }
    close(output[1]);

    char banner[512];
    uint16_t port;
    FILE *lines = fdopen(output[0], "r");
    require(lines && fgets(banner, sizeof banner, lines) &&
                sscanf(banner, "listening on 127.0.0.1:%hu", &port) == 1,
            "%s printed no address", server.name);
    fclose(lines);

    require(clock_getcpuclockid(server.pid, &server.cpu_clock) == 0, "%s has gone", server.name);
    for (int index = 0; index < CONNECTIONS; index++)
        server.connections[index] = connect_to(port);
    return server;
}

void stop_server(struct server *server)
{
    for (int index = 0; index < CONNECTIONS; index++) {
        char extra;
        shutdown(server->connections[index], SHUT_WR);
        require(recv(server->connections[index], &extra, 1, 0) == 0,
                "%s did not end a connection after the last reply", server->name);
        close(server->connections[index]);
    }
    kill(server->pid, SIGKILL);
    waitpid(server->pid, NULL, 0);
}

static void compose(uint64_t message[WORDS], uint64_t round, int index)
{
    for (int word = 0; word < WORDS; word++)
        message[word] = ((round * CONNECTIONS + index) * WORDS + word) * 0x9e3779b97f4a7c15;
}

static void send_message(const struct server *server, int index, uint64_t round)
{
    uint64_t message[WORDS];
    compose(message, round, index);
    require(send(server->connections[index], message, MESSAGE_SIZE, MSG_NOSIGNAL) == MESSAGE_SIZE,
            "cannot send to %s: %m", server->name);
}

static void check_reply(const struct server *server, int index, uint64_t round)
{
    uint64_t expected[WORDS], reply[WORDS];
    ssize_t count = recv(server->connections[index], reply, MESSAGE_SIZE, MSG_WAITALL);
    require(count >= 0, "no reply from %s: %m", server->name);
    compose(expected, round, index);
    require(count == MESSAGE_SIZE && memcmp(reply, expected, MESSAGE_SIZE) == 0,
            "%s sent back other bytes than it was sent", server->name);
}

double load_server(struct server *server, int rounds)
{
    uint64_t start = clock_ns(server->cpu_clock), end = server->round + rounds;
    for (int index = 0; index < CONNECTIONS; index++)
        send_message(server, index, server->round);
    for (; server->round < end; server->round++) {
        for (int index = 0; index < CONNECTIONS; index++) {
            check_reply(server, index, server->round);
            if (server->round + 1 < end)
                send_message(server, index, server->round + 1);
        }
    }
    /* The clock of a process on another CPU is exact only once that process sleeps. */
    usleep(1000);
    return (clock_ns(server->cpu_clock) - start) / 1000.0 / rounds / CONNECTIONS;
}
