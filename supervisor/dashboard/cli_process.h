/* Runs the `drover` program as a child process, so that the dashboard repeats none of its logic. Every
 * function blocks, and is thread-safe. */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/base/string_list.h"

/* Appends the argument that selects the app `name`, even if the name begins with a dash. */
void cli_add_app_argument(struct string_list *arguments, const char *name);

typedef void cli_output_callback(void *context, const char *bytes, size_t size);

/* Runs `drover ARGUMENTS` with no timeout, and passes its stdout and stderr to `on_output`. Returns its exit
 * code, or a negative errno. */
[[nodiscard]] int cli_run_operation(const struct string_list *arguments, cli_output_callback *on_output,
                                    void *context, struct error *err);
/* Runs `drover ARGUMENTS`, and appends its stdout to `output`. If it fails, `err` has its stderr, with the
 * code EINVAL for a usage error, and otherwise EREMOTEIO. */
[[nodiscard]] int cli_run_query(const struct string_list *arguments, struct buffer *output,
                                struct error *err);
/* Like cli_run_query, but returns the parsed output, or nullptr. */
json_t *cli_query_json(const struct string_list *arguments, struct error *err);
/* Kills the running children, and makes later calls fail. The primary completes any operation in progress. */
void cli_cancel_all(void);
