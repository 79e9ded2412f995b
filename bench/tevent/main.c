/* tevent-bench: the same work on stock libtevent and on the drop-in. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compare.h"
#include "host.h"

enum { MAX_TURN_MS = 600000, ALONE_TURN_MS = 10000 };

struct options {
    const char *stock, *ours;
    /* NULL, "stock" or "ours". */
    const char *alone;
    /* 0 keeps each row's own. */
    int pairs, turn_ms;
    bool chosen[ROW_COUNT];
};

static void print_help(void)
{
    puts("Usage: tevent-bench [OPTION...] [ROW...]\n"
         "Compares two builds of libtevent.so.0 in interleaved pairs of turns.\n\n"
         "  --pairs N           pairs of turns for each row\n"
         "  --turn-ms N         length of a turn; smbd's is rounded up to whole seconds\n"
         "  --skip ROW          leave a row out\n"
         "  --alone ours|stock  one turn of 10 s on one library, for a profiler\n"
         "  --ours DIR          default " DROPIN_DIR "\n"
         "  --stock DIR         default " STOCK_DIR "\n\n"
         "It uses the last two CPUs allowed to it, which taskset can choose. TEVRING_BACKEND is\n"
         "passed on. The exit status is 1 if work goes wrong, but 0 if a target is missed.\n\n"
         "Rows (all, unless some are named):");
    for (const struct row *row = rows; row < rows + ROW_COUNT; row++)
        printf("  %-18s  %s (%d pairs, %d ms)\n", row->name, row->description, row->pairs,
               row->turn_ms);
}

static int number_up_to(int most, const char *option, const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    require(*end == '\0' && number >= 1 && number <= most,
            "%s takes a whole number from 1 to %d, not '%s'", option, most, text);
    return (int)number;
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"pairs", required_argument, NULL, 'p'}, {"turn-ms", required_argument, NULL, 't'},
        {"skip", required_argument, NULL, 'k'},  {"alone", required_argument, NULL, 'a'},
        {"ours", required_argument, NULL, 'o'},  {"stock", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},        {0},
    };
    struct options options = {.stock = STOCK_DIR, .ours = DROPIN_DIR};
    bool skipped[ROW_COUNT] = {0};
    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (letter) {
        case 'p': options.pairs = number_up_to(MAX_PAIRS, "--pairs", optarg); break;
        case 't': options.turn_ms = number_up_to(MAX_TURN_MS, "--turn-ms", optarg); break;
        case 'k': skipped[row_named(optarg) - rows] = true; break;
        case 'a': options.alone = optarg; break;
        case 'o': options.ours = optarg; break;
        case 's': options.stock = optarg; break;
        case 'h': print_help(); exit(EXIT_SUCCESS);
        default: fail("--help lists the options");
        }
    }
    for (int i = optind; i < argc; i++)
        options.chosen[row_named(argv[i]) - rows] = true;
    for (int i = 0; i < ROW_COUNT; i++)
        options.chosen[i] = (options.chosen[i] || optind == argc) && !skipped[i];
    return options;
}

static void run_alone(const struct options *options)
{
    bool ours = strcmp(options->alone, "ours") == 0;
    require(ours || strcmp(options->alone, "stock") == 0,
            "--alone takes 'ours' or 'stock', not '%s'", options->alone);
    struct row row;
    int chosen = 0;
    for (int i = 0; i < ROW_COUNT; i++) {
        if (options->chosen[i]) {
            row = rows[i];
            chosen++;
        }
    }
    require(chosen == 1, "--alone needs exactly one row");
    require(!row.needs_two_cpus || host_cpus().second >= 0, "%s needs two CPUs", row.name);

    row.turn_ms = options->turn_ms ?: ALONE_TURN_MS;
    struct library library = library_in(ours ? options->ours : options->stock);
    double rate = take_turn(&row, &library);
    printf("%s on %s: %.0f %s per second of CPU time, %.1f ns each\n", row.name, library.file, rate,
           row.unit, 1e9 / rate);
}

static void run_pairs(const struct options *options)
{
    struct library stock = library_in(options->stock), ours = library_in(options->ours);
    print_heading(&stock, &ours);
    for (int i = 0; i < ROW_COUNT; i++) {
        struct row row = rows[i];
        row.pairs = options->pairs ?: row.pairs;
        row.turn_ms = options->turn_ms ?: row.turn_ms;
        if (options->chosen[i])
            compare(&row, &stock, &ours);
    }
}

int main(int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], TURN_ARGUMENT) == 0) {
        play_turn(row_named(argv[2]), number_up_to(MAX_TURN_MS, TURN_ARGUMENT, argv[3]));
        return EXIT_SUCCESS;
    }
    struct options options = parse_options(argc, argv);
    if (options.alone != NULL)
        run_alone(&options);
    else
        run_pairs(&options);
    return EXIT_SUCCESS;
}
