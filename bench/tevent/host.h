/* CPUs, clocks and failure. */
#pragma once

#include <stdint.h>
#include <time.h>

/* The last two CPUs that the process was allowed at first. `second` is -1 if there is one. */
struct cpus {
    int first, second;
};

struct cpus host_cpus(void);
/* Pins the calling thread. */
void pin_to(int cpu);
uint64_t clock_ns(clockid_t clock);

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
#define require(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
