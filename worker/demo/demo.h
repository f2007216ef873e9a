/* drover-demo: main.c has the table of routes, and each other file shows one part of libdrover. */
#pragma once

#include <drover.h>
#include <uv.h>

/* Returns the query parameter `name`, clamped to the range from 0 to `limit`; `fallback` if it is absent. */
long demo_get_number(const struct drover_request *request, const char *name, long fallback, long limit);
void demo_respond_with_pid(struct drover_request *request, int status);
__attribute__((format(printf, 2, 3))) void demo_respond_printf(struct drover_request *request,
                                                               const char *format, ...);
void demo_free_handle(uv_handle_t *handle);
/* Busy-waits for `ms` milliseconds. */
void build_monthly_report(double ms);

constexpr long DEMO_MAX_MS = 3600 * 1000;

drover_handler handle_root, handle_slow, handle_block, handle_log, handle_status, handle_echo;
drover_handler handle_sliced, handle_offload, handle_hash;
drover_handler handle_file, handle_rows, handle_events, handle_upload;
drover_handler handle_broadcast, handle_last_broadcast, handle_ticks, handle_order;

/* Subscribes, and starts the periodic tasks. */
void cluster_start(void);
