/* Server CPU for each round trip: the async echo example against `tevring echo`, in short
 * interleaved pairs of turns. */

#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "host.h"
#include "server.h"

enum { DEFAULT_PAIRS = 101, MAX_PAIRS = 10000, ROUNDS_PER_TURN = 128 };
/* Fresh processes now and then, so that no lucky memory layout decides the result. */
enum { PAIRS_PER_PROCESS = 10 };
enum { COMMAND, EXAMPLE, SERVERS };

static const double TARGET = 1.05;

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Sorts the values, and gives their median. */
static double print_row(const char *name, double *values, int count)
{
    qsort(values, count, sizeof *values, by_value);
    double median = (values[(count - 1) / 2] + values[count / 2]) / 2;
    printf("| %s | %.3f | %.3f to %.3f |\n", name, median, values[count / 4],
           values[count - 1 - count / 4]);
    return median;
}

static void measure(char *const *commands[SERVERS], double costs[SERVERS][MAX_PAIRS], int pairs)
{
    struct cpus cpus = host_cpus();
    require(cpus.second >= 0, "the server and the load need a CPU each");
    pin_to(cpus.second);
    for (int pair = 0; pair < pairs;) {
        struct server servers[SERVERS];
        for (int which = 0; which < SERVERS; which++) {
            servers[which] = start_server(commands[which], cpus.first);
            load_server(&servers[which], ROUNDS_PER_TURN); /* to warm up */
        }
        do {
            for (int turn = 0; turn < SERVERS; turn++) {
                int which = (pair + turn) % SERVERS;
                costs[which][pair] = load_server(&servers[which], ROUNDS_PER_TURN);
            }
        } while (++pair < pairs && pair % PAIRS_PER_PROCESS != 0);
        for (int which = 0; which < SERVERS; which++)
            stop_server(&servers[which]);
    }
}

int main(int argc, char **argv)
{
    char *rest = "";
    long pairs = argc == 4 ? strtol(argv[3], &rest, 10) : DEFAULT_PAIRS;
    if (argc < 3 || argc > 4 || *rest || pairs < 1 || pairs > MAX_PAIRS) {
        fprintf(stderr, "usage: echo-bench TEVRING ASYNC_ECHO [PAIRS, 1 to %d]\n", MAX_PAIRS);
        return 2;
    }
    char *const *commands[SERVERS] = {
        [COMMAND] = (char *[]){argv[1], "echo", "--listen", "127.0.0.1:0", NULL},
        [EXAMPLE] = (char *[]){argv[2], "127.0.0.1:0", NULL},
    };
    static double costs[SERVERS][MAX_PAIRS], ratios[MAX_PAIRS];
    measure(commands, costs, pairs);
    for (int pair = 0; pair < pairs; pair++)
        ratios[pair] = costs[EXAMPLE][pair] / costs[COMMAND][pair];

    struct utsname host;
    require(uname(&host) == 0, "cannot name the kernel: %m");
    const char *backend = getenv("TEVRING_BACKEND");
    printf("Linux %s, back end %s, %d connections, %ld pairs.\n\n", host.release,
           backend ? backend : "auto", CONNECTIONS, pairs);
    printf("| Server CPU per %d-byte round trip | Median | Quartiles |\n", MESSAGE_SIZE);
    puts("|---|--:|--:|");
    print_row("`tevring echo`, µs", costs[COMMAND], pairs);
    print_row("`async_echo`, µs", costs[EXAMPLE], pairs);
    double ratio = print_row("`async_echo` / `tevring echo`", ratios, pairs);
    printf("\nThe target of at most %g is %s.\n", TARGET, ratio <= TARGET ? "met" : "missed");
    return EXIT_SUCCESS;
}
