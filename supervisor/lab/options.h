/* The flags, confirmation prompts and output files that `drill` and `compare` share. */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/config/app_definition.h"
#include "supervisor/config/invocation.h"
#include "supervisor/lab/load_client.h"

/* clang-format off */
#define LAB_FLAGS \
    { "path", 0, "PATH", "The path to request. By default, /." }, \
    { "method", 0, "METHOD", "By default GET, or POST with a body." }, \
    { "header", 'H', "'NAME: VALUE'", "A header to send; may be repeated." }, \
    { "body", 0, "TEXT", "The request's body, or @FILE." }, \
    { "status", 0, "CODE", "The only status that counts as success. By default, any below 500." }, \
    { "address", 0, "ADDRESS", "The app's port or socket to load. By default, its first." }, \
    { "keep-alive", 0, nullptr, "Keep connections open between requests." }, \
    { "new-connections", 0, nullptr, "Open a connection for each request." }, \
    { "connections", 0, "N", "The maximum number of open connections. With keep-alive, 64 by default." }, \
    { "request-timeout", 0, "DURATION", "When a request without a response is lost. By default, 10s." }, \
    { "yes", 'y', nullptr, "Do not prompt, even if the app is live." }, \
    { "json", 0, nullptr, "Print the report as JSON." }, \
    { "html", 0, "FILE", "Write the report as one self-contained page." }
/* clang-format on */

struct lab_options {
    struct load_options load; /* except its address; the caller presets the defaults that it needs */
    struct address requested_address;
    struct buffer body;
};

[[nodiscard]] int lab_options_read(const struct invocation *invocation, struct lab_options *options,
                                   struct error *err);
void lab_options_deinit(struct lab_options *options);

#define AUTO_LAB_OPTIONS __attribute__((cleanup(lab_options_deinit)))

/* Each leaves its output unchanged if the flag is absent, and returns -EUSAGE for an invalid value. */
[[nodiscard]] int lab_parse_number_flag(const struct invocation *invocation, const char *name, int min,
                                        int max, int *number, struct error *err);
[[nodiscard]] int lab_parse_path_flag(const struct invocation *invocation, const char *name,
                                      const char **path, struct error *err);
[[nodiscard]] int lab_parse_duration_flag(const struct invocation *invocation, const char *name,
                                          msec_t *duration, struct error *err);
/* Appends every value of the flag, split at commas and spaces. */
void lab_parse_list_flag(const struct invocation *invocation, const char *name, struct string_list *words);

/* Prompts for confirmation, unless --yes was given. Fails if stdin is not a terminal. */
[[nodiscard]] int lab_confirm(const struct invocation *invocation, const char *question, struct error *err);
/* Warns that an isolated instance shares external resources, and prompts if the same app is running. */
[[nodiscard]] int lab_confirm_isolated_instance(const struct invocation *invocation,
                                                const json_t *resolved_config, struct error *err);
/* Sends a few requests, and fails with advice unless at least one succeeds. */
[[nodiscard]] int lab_probe_app(struct load_options load, struct error *err);
/* Returns a report object with the keys that both reports share. */
json_t *lab_begin_report(const struct app_definition *definition, const struct load_options *load);

/* Fails before the run if `flag` names a file that cannot be written. */
[[nodiscard]] int lab_check_output(const struct invocation *invocation, const char *flag, struct error *err);
/* Renders the report into the file that the flag names, if it was given. */
[[nodiscard]] int lab_write_output(const struct invocation *invocation, const char *flag,
                                   const json_t *report,
                                   void (*render)(const json_t *report, struct buffer *text),
                                   struct error *err);
