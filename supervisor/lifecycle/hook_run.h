/* One run of pre_deploy or post_deploy, whose output is logged and passed on line by line. */
#pragma once

#include "common/buffer.h"
#include "supervisor/base/child_process.h"
#include "supervisor/config/app_definition.h"

/* Embed it zeroed, and set the callbacks. */
struct hook_run {
    void (*on_line)(struct hook_run *run, const char *line);
    /* `failure` is nullptr on success. The callback may free or reuse `run`. */
    void (*on_done)(struct hook_run *run, const char *failure);

    const char *key;
    const struct app_definition *definition;
    struct child_process child;
    ev_io output;
    size_t output_size;
    struct buffer partial_line, last_lines;
};

/* Runs `command`, the value of the setting `key`. on_done is called before this returns if it cannot start.
 */
void hook_run_start(struct hook_run *run, const char *key, const char *command,
                    const struct app_definition *definition);
/* Sends SIGTERM to the hook's process group, and SIGKILL after kill_timeout. */
void hook_run_cancel(struct hook_run *run);
