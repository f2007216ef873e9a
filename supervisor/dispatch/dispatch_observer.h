/* Callbacks through which dispatch reports to the watchdog, which is in a higher layer. */
#pragma once

#include "supervisor/core/worker.h"

struct dispatch_observer {
    /* A connection has arrived for `app`. */
    void (*on_activity)(struct app *app);
    /* Dispatch needs a pong from `worker`. Must do nothing if a ping is already outstanding. */
    void (*on_ping_needed)(struct worker *worker);
    /* A connection is queued for `worker`, which neither accepts it nor responds to a ping. */
    void (*on_unresponsive)(struct worker *worker);
    /* The accept queue of `worker`, which cannot be pinged, has become shorter or is empty. */
    void (*on_progress)(struct worker *worker, bool is_queue_empty);
};

/* Must be set before the first listener is opened. */
extern const struct dispatch_observer *dispatch_observer;
