#include "compare.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "host.h"

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts the values, and interpolates between the two nearest. */
static double quantile(double *values, int count, double fraction)
{
    qsort(values, count, sizeof *values, ascending);
    double position = fraction * (count - 1);
    int below = (int)position, above = below + 1 < count ? below + 1 : below;
    return values[below] + (position - below) * (values[above] - values[below]);
}

static void print_rate(double rate, const char *unit)
{
    if (rate >= 1e6)
        printf(" %.2f M %s/s |", rate / 1e6, unit);
    else
        printf(" %.1f k %s/s |", rate / 1e3, unit);
}

void print_heading(const struct library *stock, const struct library *ours)
{
    struct utsname host;
    require(uname(&host) == 0, "cannot name the kernel: %m");
    const char *backend = getenv("TEVRING_BACKEND");
    printf("- Stock: %s\n", stock->file);
    printf("- Ours: %s%s\n", ours->file, strcmp(stock->file, ours->file) ? "" : " (the same file)");
    if (backend != NULL)
        printf("- TEVRING_BACKEND: %s\n", backend);
    printf("- Linux %s, %s. Medians, per second of CPU time.\n\n", host.release, host.machine);
    puts("| Work | Times stock | Quartiles | Stock | Ours | Pairs | Target | Result |");
    puts("|---|--:|--:|--:|--:|--:|--:|---|");
}

void compare(const struct row *row, const struct library *stock, const struct library *ours)
{
    if (row->needs_two_cpus && host_cpus().second < 0) {
        printf("| %s | | | | | 0 | %g | not run: one CPU |\n", row->description, row->target);
        return;
    }

    static double stock_rates[MAX_PAIRS], our_rates[MAX_PAIRS], ratios[MAX_PAIRS];
    for (int pair = 0; pair < row->pairs; pair++) {
        bool stock_first = pair % 2 == 0;
        if (stock_first)
            stock_rates[pair] = take_turn(row, stock);
        our_rates[pair] = take_turn(row, ours);
        if (!stock_first)
            stock_rates[pair] = take_turn(row, stock);
        ratios[pair] = our_rates[pair] / stock_rates[pair];
    }

    double ratio = quantile(ratios, row->pairs, 0.5);
    printf("| %s | %.3f | %.3f to %.3f |", row->description, ratio,
           quantile(ratios, row->pairs, 0.25), quantile(ratios, row->pairs, 0.75));
    print_rate(quantile(stock_rates, row->pairs, 0.5), row->unit);
    print_rate(quantile(our_rates, row->pairs, 0.5), row->unit);
    printf(" %d | %g | %s |\n", row->pairs, row->target, ratio >= row->target ? "met" : "missed");
}
