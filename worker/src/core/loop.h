/* Creates the libuv loop at the first call of drover_loop, and starts the library's own handles. */
#pragma once

#include "worker/src/core/runtime.h"

/* `callback` runs once, as soon as the loop exists. */
void loop_set_init_callback(void (*callback)(void));

/* Starts `timer`, which is initialized as an internal handle at its first use. */
void loop_start_timer(uv_timer_t *timer, uv_timer_cb callback, msec_t delay, msec_t repeat);
/* Calls `callback` in every iteration, and keeps the loop from sleeping, until uv_idle_stop. */
void loop_start_idle(uv_idle_t *idle, uv_idle_cb callback);
/* Excludes `handle` from the handles that a drain timeout lists as the app's. */
void loop_mark_internal_handle(void *handle);
bool loop_is_internal_handle(const uv_handle_t *handle);
/* The close callback for a handle that is the first member of a heap allocation. */
void loop_free_handle(uv_handle_t *handle);
