/* An echo server in a child process, and the load that is put on it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>
#include <time.h>

enum { CONNECTIONS = 64, MESSAGE_SIZE = 128 };

struct server {
    const char *name;
    pid_t pid;
    clockid_t cpu_clock;
    int connections[CONNECTIONS];
    /* Counts the rounds, so that no two messages are alike. */
    uint64_t round;
};

/* Runs `command` on `cpu`, and connects to the loopback address that it prints. */
struct server start_server(char *const command[], int cpu);
void stop_server(struct server *server);

/* Keeps one message under way on each connection, and checks every byte that comes back.
 * Gives the CPU time of all the server's threads for each round trip, in microseconds. */
double load_server(struct server *server, int rounds);
