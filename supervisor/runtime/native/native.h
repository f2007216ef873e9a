/* The state of the native runtime. native.c sends messages to a libdrover worker, and native_messages.c
 * handles the worker's messages. */
#pragma once

#include "common/wire.h"
#include "supervisor/base/channel.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/core/worker.h"

struct native_runtime {
    struct worker *worker;
    struct channel channel;
    int child_socket; /* the worker's end of `channel`; closed after the fork */
    int stats_fd;
    const struct worker_stats *stats_page;
    int child_fd_numbers[2]; /* of `child_socket` and `stats_fd` in the worker */

    uint32_t protocol_version;        /* the worker's; 0 before WIRE_HELLO */
    uint32_t unacknowledged_count;    /* connections handed off */
    uint32_t dropped_broadcast_count; /* not yet reported with WIRE_BROADCASTS_DROPPED */
    int ephemeral_port_count;
    bool has_listen_failed, has_metrics, holds_task_lock;
};

extern const struct runtime_ops native_runtime_ops;
extern const struct channel_options native_channel_options;

bool native_is_task_lock_held(const struct app *app);
bool native_send_message(struct native_runtime *native, struct wire_header header, const void *payload);
