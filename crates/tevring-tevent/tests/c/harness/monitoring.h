/* What the tests of the stall log and the figures share. */
#pragma once

#include "test.h"

#define MONITORED (DIFFERS | LATE)

/* Sets TEVRING_STALL, and has the figures published in a folder that goes with the test. */
void set_monitoring(const char *threshold);
/* The same, and then makes `ev`. */
void start_monitoring(const char *threshold);
/* How many files the folder holds. */
int records(void);

/* For `in_handler`: it outlasts a threshold of 1 ms. */
void dawdle(void *event);
/* A timer that is due at once, and notes "x". */
void named_timer(struct tevent_context *, const char *name, const char *location);
/* How many lines there are about "KIND NAME at LOCATION", or about what begins so. */
int stalls_of(const char *handler);
/* The milliseconds in the first of those lines. */
double stall_length(const char *handler);

/* A program under target/, beside this one or as "../release/tevring". */
char *built(const char *path);
/* What a program prints. It must succeed. */
char *output_of(char *const arguments[]);
/* What `tevring top --once --json` says of a process. */
char *top(pid_t process);
