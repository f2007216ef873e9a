/* The common state of most commands: a connection, a status report, and the apps that the user selected. */
#pragma once

#include "supervisor/base/control_protocol.h"
#include "supervisor/client/control_client.h"
#include "supervisor/client/targets.h"

struct selection {
    struct client client; /* fd is -1 if no primary is running; the report then has no apps */
    json_t *report, *apps;
};

/* Usage: AUTO_SELECTION struct selection selection = SELECTION_INIT; */
#define AUTO_SELECTION __attribute__((cleanup(selection_close)))
#define SELECTION_INIT { .client = CLIENT_INIT }

#define BRIEF_REPORT ((struct report_options){})
#define DETAILED_REPORT ((struct report_options){ .include_detail = true })

/* Fetches a status report and selects `targets`, or every app if `target_count` is 0. Never starts a
 * primary. Call it again to refresh the report. */
[[nodiscard]] int selection_open(struct selection *selection, struct report_options options,
                                 char *const *targets, int target_count, struct error *err);
/* Like selection_open, and fails unless `target` selects exactly one app. */
[[nodiscard]] int selection_open_app(struct selection *selection, char *target, struct error *err);
/* Changes the selection without fetching a new report. */
int selection_select_apps(struct selection *selection, char *const *targets, int target_count,
                          struct error *err);
void selection_close(struct selection *selection);

/* Returns -ESRCH if no primary is running. */
[[nodiscard]] int selection_require_primary(const struct selection *selection, struct error *err);

/* Sends an operation request, and prints its progress and its full error text. Takes ownership of
 * `request`. Returns an exit status or a negative errno, like command.run. */
int client_run_operation(struct client *client, json_t *request, struct error *err);
/* Like client_run_operation, with the selected apps as the request's "apps". On success, prints
 * `success_message` for each app. */
[[nodiscard]] int selection_run_operation(struct selection *selection, json_t *request,
                                          const char *success_message, struct error *err);
/* Like selection_run_operation, and also sets "slots", so that a worker id affects only that worker. */
[[nodiscard]] int selection_run_worker_operation(struct selection *selection, json_t *request,
                                                 const char *success_message, struct error *err);
/* Sends `request` for the selected workers and waits for *result. The caller keeps ownership of `request`. */
[[nodiscard]] int selection_query_workers(struct selection *selection, json_t *request, json_t **result,
                                          struct error *err);
