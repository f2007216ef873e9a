/* Converts what drover observes to the events of PM2's bus. It does no I/O. */
#pragma once

#include "supervisor/base/json.h"

/* Takes ownership of `payload`. */
typedef void event_publisher(const char *name, json_t *payload);

/* Returns a new payload with "process" and "at", and with `value`, of which it takes ownership, as `key`. */
json_t *bus_event_create(const json_t *process, const char *key, json_t *value);
/* Publishes the argument of an app's process.send. `line` is from the primary's `watch` request. */
void bus_events_publish_message(const json_t *line, event_publisher *publish);
/* Publishes a `process:event` for each difference between two arrays of process records. `reloading_apps` has
 * the names of the apps whose last command was a reload as keys. */
void bus_events_publish_changes(const json_t *previous, const json_t *current, const json_t *reloading_apps,
                                event_publisher *publish);
