/* The control protocol. A client sends one JSON line, {"do": NAME, ...}, and reads any number of
 * {"progress": VALUE} lines, then {"result": VALUE} or {"error": TEXT}. Then it may send another.
 * A line holds at most MAX_CONTROL_REQUEST_BYTES bytes. APPS is an array of exact app names.
 * The primary may close a connection that has no request open, so client_request connects again.
 *
 *   do        arguments                                   result
 *   ping                                                  {"pid", "version", "upgrades", "foreground"}
 *   status    detail: bool, env: bool                     see status_report.h
 *   sources                                               see status_report_build_sources
 *   definitions  apps: APPS                               their stable definitions (app_definition.h)
 *   metrics                                               Prometheus text
 *   events    after: seq, follow: bool                    none; each event (events.h) is a progress line
 *   inquire   apps: APPS, slot: optional, duration: ms,   [{"app", "slot", "pid", "text"}]; text is null
 *             topic: stack|handles|profile|heap           if a worker does not respond
 *   trigger   apps: APPS, slot: optional, timeout: ms,    [{"app", "slot", "id", "pid", "reply", "error"}]
 *             action: name, params: optional string       for each ready worker; reply is JSON text
 *   signal    apps: APPS, signal: number, slot: optional  the number of workers signalled
 *   send      apps: APPS, message: object, slot: optional the number of Node workers that it was sent to
 *   watch                                                 none. Its progress lines are {} at first and when
 * an app changes, {"event"}, and for a worker's process.send
 *                                                         {"id", "app", "namespace", "message": JSON text}
 *   reset     apps: APPS
 *   reopen                                                (reopens the log files)
 *
 * Instead of `slot`, "slots": {NAME: [SLOT]} selects workers per app.
 *
 * These start an operation and respond when it completes. Their progress lines are text.
 * UPDATE_MODE is nothing|reload|restart.
 *
 *   apply     plan (or an array of plans), renewal: UPDATE_MODE, persist: bool
 *   refresh   apps: APPS, renewal: UPDATE_MODE, env: optional
 *   stop      apps: APPS, slots: optional
 *   delete    apps: APPS, slots: optional
 *   replace   apps: APPS, slots                           (ends at once; see slot_commands.h)
 *   scale     apps: APPS, count: number, relative: bool
 *   run_job   apps: APPS                                  (ends once the run has begun)
 *   flush_history                                         (ends once all records so far are written)
 *   upgrade   program: optional                           success closes the connection with no result
 *   kill                                                  (responds at once, then stops the primary) */
#pragma once

#include "supervisor/api/session.h"
#include "supervisor/base/control_protocol.h"

/* Sends the response through `session`, immediately or later. */
void request_handle(struct session *session, const json_t *request);

struct request {
    struct session *session;
    const json_t *json;
    struct app **apps; /* the apps that json["apps"] names */
    size_t app_count;
};

/* Returns the index in `names` of the string argument `key`, or -1. */
int request_get_choice_index(const struct request *request, const char *key, const char *const *names,
                             size_t count);
struct worker_model;
/* Returns whether the request's `slot` or "slots" includes the worker. */
bool request_selects_worker(const struct request *request, const struct worker_model *model);
void request_handle_watch(const struct request *request);
void request_handle_send(const struct request *request);
/* Starts the operation called `name`. Returns false if there is no such operation. */
bool request_start_operation(const struct request *request, const char *name);
