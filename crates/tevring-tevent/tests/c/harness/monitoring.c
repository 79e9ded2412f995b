/* Turning the stall log and the figures on, and reading them. */
#include "monitoring.h"

#include <ftw.h>
#include <glob.h>
#include <limits.h>

static char folder[] = "/tmp/tevent-tests.XXXXXX";

static int remove_one(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                      UNUSED struct FTW *place) {
    return remove(path);
}

static int remove_folder(pid_t *maker) {
    return *maker == getpid() ? nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS) : 0;
}

void set_monitoring(const char *threshold) {
    pid_t *maker = talloc(root, pid_t);
    CHECK(maker && mkdtemp(folder));
    *maker = getpid();
    talloc_set_destructor(maker, remove_folder);
    setenv("TEVRING_STALL", threshold, 1);
    setenv("TEVRING_STATS", "on", 1);
    setenv("TEVRING_STATS_DIR", folder, 1);
}

void start_monitoring(const char *threshold) {
    set_monitoring(threshold);
    ev = new_context();
}

int records(void) {
    glob_t found;
    int count = glob(talloc_asprintf(root, "%s/*/*", folder), 0, NULL, &found) ? 0 : found.gl_pathc;
    globfree(&found);
    return count;
}

void dawdle(UNUSED void *event) {
    usleep(2000);
}

void named_timer(struct tevent_context *context, const char *name, const char *location) {
    CHECK(_tevent_add_timer(context, root, ZERO, on_timer, "x", name, location));
}

int stalls_of(const char *handler) {
    return stderr_lines(talloc_asprintf(root, "tevring: stall: %s", handler));
}

double stall_length(const char *handler) {
    char said[4096] = "";
    CHECK(pread(STDERR_FILENO, said, sizeof said - 1, 0) >= 0);
    char *line = strstr(said, handler);
    CHECK(line && (line = strstr(line, " ran for ")));
    return atof(line + strlen(" ran for "));
}

char *built(const char *path) {
    char own[PATH_MAX] = "";
    CHECK(readlink("/proc/self/exe", own, sizeof own - 1) > 0);
    *strrchr(own, '/') = '\0';
    return talloc_asprintf(root, "%s/%s", own, path);
}

char *output_of(char *const arguments[]) {
    struct pair ends = pipe_ends();
    pid_t child = fork();
    if (child == 0) {
        dup2(ends.far, STDOUT_FILENO);
        execv(arguments[0], arguments);
        fail(__location__, "%s: %s", arguments[0], strerror(errno));
    }
    close(ends.far);
    char *text = talloc_strdup(root, ""), part[4096];
    for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(ends.near, part, sizeof part))) > 0;)
        text = talloc_strndup_append_buffer(text, part, size);
    close(ends.near);
    reap(child);
    return text;
}

char *top(pid_t process) {
    char *tevring = built("../release/tevring"), *number = talloc_asprintf(root, "%d", process);
    return output_of((char *[]){tevring, "top", "--once", "--json", "--interval=10", number, NULL});
}
