/* Measures rows in interleaved pairs of turns, and prints them as a Markdown table. */
#pragma once

#include "turn.h"

enum { MAX_PAIRS = 10000 };

void print_heading(const struct library *stock, const struct library *ours);
void compare(const struct row *row, const struct library *stock, const struct library *ours);
