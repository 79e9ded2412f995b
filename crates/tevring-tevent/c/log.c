/* The debug callback takes a va_list, which stable Rust can neither make nor read. */

#include <stdarg.h>
#include <stdio.h>

typedef void (*log_fn)(void *context, int level, const char *format, va_list arguments);

void tevring_log_through(log_fn log, void *context, int level, const char *format, ...);
void tevring_log_to_stderr(void *context, int level, const char *format, va_list arguments);

void tevring_log_through(log_fn log, void *context, int level, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    log(context, level, format, arguments);
    va_end(arguments);
}

void tevring_log_to_stderr(void *context, int level, const char *format, va_list arguments)
{
    enum { TRACE = 3 };

    (void)context;
    if (level < TRACE) {
        vfprintf(stderr, format, arguments);
    }
}
