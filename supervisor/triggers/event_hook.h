/* Runs the on_event shell command for each event, with bounded concurrency and a timeout. */
#pragma once

#include "supervisor/base/json.h"

/* Subscribes to events. */
void event_hook_start(void);
/* Runs the command for `event` as soon as the concurrency limit allows. Skips it if the queue is full. */
void event_hook_enqueue(const json_t *event);
/* After the loop has ended: waits up to 5 seconds for the remaining commands, then kills them. */
void event_hook_stop(void);

json_t *event_hook_serialize(void);
[[nodiscard]] int event_hook_deserialize(const json_t *state, struct error *err);
