/* Assertions, and the journal in which callbacks note what they saw. */
#include "test.h"

enum { JOURNAL_SIZE = 16384 };
char journal[JOURNAL_SIZE];
int notes;

void fail(const char *where, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", where);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(1);
}

void check_number(const char *where, const char *what, long long got, long long wanted) {
    if (got != wanted) fail(where, "%s is %lld, not %lld", what, got, wanted);
}

void check_text(const char *where, const char *got, const char *wanted) {
    if (!got || strcmp(got, wanted))
        fail(where, "got \"%.300s\", not \"%s\"", got ? got : "(null)", wanted);
}

void check_journal(const char *where, const char *wanted) {
    check_text(where, journal, wanted);
    forget();
}

void note(const char *format, ...) {
    int saved_errno = errno;
    size_t used = strlen(journal);
    if (used > JOURNAL_SIZE / 2) fail(__location__, "endless notes: %.100s...", journal);
    if (used) journal[used++] = ' ';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(journal + used, JOURNAL_SIZE - used, format, arguments);
    va_end(arguments);
    notes++;
    errno = saved_errno;
}

void forget(void) {
    journal[0] = '\0';
    notes = 0;
}
