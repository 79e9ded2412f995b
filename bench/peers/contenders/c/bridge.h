/* Lets a C library enter with the same handlers, checks and clocks as the Rust ones. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

struct echo_entry {
    /* Never returns. */
    void (*serve)(int listener, size_t buffer_size);
};

struct watches_entry {
    void (*open)(size_t count, uint64_t far_off_seconds);
    /* The watch calls handle_watch(index) whenever it is ready. */
    void (*add)(size_t index, int fd, bool for_writing);
    /* Runs until handle_watch returns true. */
    void (*run)(void);
};

/* As the trait in kit/src/timers.rs. */
struct timers_entry {
    void (*open)(size_t count);
    void (*start)(void);
    void (*add)(size_t index, uint64_t delay_us);
    void (*cancel)(size_t index);
    void (*fire)(void);
};

/* Does what the command line asks, and returns the exit status. NULL declines a task. */
int compete(int argc, char **argv, const struct echo_entry *, const struct watches_entry *,
            const struct timers_entry *);
bool handle_watch(size_t index);
void handle_timer(size_t index);

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s: failed: %s\n", __FILE__, #condition), exit(1)))
