/* Starts and stops the lab's child processes: isolated primaries and HAProxy. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* The descriptor number under which a child receives `inherited_fd`. */
#define CHILD_INHERITED_FD 3
#define CHILD_INHERITED_FD_TEXT "3"

struct child_options {
    char *const *argv;    /* argv[0] is a path */
    const char *home;     /* the child's DROVER_HOME, or nullptr */
    const char *log_path; /* receives stdout and stderr */
    int inherited_fd;
};

/* Starts a child in a new session. The child is terminated when this process exits. Returns its pid, or a
 * negative errno. */
[[nodiscard]] pid_t child_start(const struct child_options *options, struct error *err);
/* Returns whether the child has exited. It is not reaped, so its pid cannot be reused. */
bool child_has_exited(pid_t pid);
/* Terminates the child and its descendants if they are running, and returns its wait status. */
int child_terminate(pid_t pid);
/* Prints the last lines of a child's log on stderr. */
void child_print_log_tail(const char *log_path);
