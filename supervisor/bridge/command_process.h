/* Runs one CLI command in a child process, so that the bridge serves other clients while it waits. The
 * command continues if its client disconnects, as an app that restarts itself does. */
#pragma once

#include "supervisor/base/child_process.h"
#include "supervisor/base/json.h"
#include "supervisor/base/string_list.h"

struct command_process {
    /* `failure` is the command's stderr, or nullptr after a success. It may free `command`. */
    void (*on_done)(struct command_process *command, const char *failure);
    struct child_process child;
    int stderr_fd;
};

/* `argv` begins with the program name. `env`, an object, replaces the environment, and `directory` the
 * working directory; both may be nullptr. After a failure, on_done is not called. */
[[nodiscard]] int command_process_start(struct command_process *command, const struct string_list *argv,
                                        const json_t *env, const char *directory, struct error *err);
