/* Callbacks through which connections and servers reach drain.c, which is in a higher layer. */
#pragma once

#include "worker/src/core/runtime.h"

struct drain_observer {
    /* `connection` is between requests. The callback may destroy it. */
    void (*on_connection_idle)(struct drover_connection *connection);
    /* The last connection has been freed. */
    void (*on_connections_freed)(void);
    /* A server cannot listen, so the worker must exit. */
    void (*on_listen_failed)(void);
    /* Whether the next response must be the last on its connection. */
    bool (*should_close_connections)(void);
};

extern const struct drain_observer *drain_observer;
