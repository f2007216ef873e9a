/* The user-visible event log. Each event is logged, kept in a bounded history, and passed to the
 * subscribers. */
#pragma once

#include "supervisor/core/app.h"

enum event_type {
    EVENT_START,
    EVENT_STOP,
    EVENT_EXIT, /* a worker exited successfully without a stop request */
    EVENT_CRASH,
    EVENT_ERRORED, /* a slot or an app is no longer respawned after failures */
    EVENT_RELOAD,
    EVENT_RESTART,
    EVENT_ROLLBACK,
    EVENT_STALL,
    EVENT_HANG,
    EVENT_RECYCLE,
    EVENT_SCALE,
    EVENT_JOB,
    EVENT_UPGRADE,
    EVENT_LOG_LOSS,
    EVENT_KILL,    /* a stop ended in SIGKILL */
    EVENT_HISTORY, /* the history cannot be written, or can be again */
    EVENT_TYPE_COUNT,
};

constexpr int NO_SLOT = -1;

/* `app` may be nullptr. The text may have several lines, and is written after the app's name and slot. */
PRINTF_LIKE(4)
void event_emit(enum event_type type, const struct app *app, int slot, const char *format, ...);

/* Oldest first: [{"seq", "time" (epoch ms), "kind", "app", "slot", "text"}]. */
json_t *events_get_history(void);

struct event_subscriber {
    struct event_subscriber *next;
    void (*on_event)(struct event_subscriber *subscriber, const json_t *event);
};
void events_subscribe(struct event_subscriber *subscriber);
void events_unsubscribe(struct event_subscriber *subscriber);

/* Frees the history. */
void events_stop(void);

json_t *events_serialize(void);
void events_write_records(struct checkpoint_record *parent);
[[nodiscard]] int events_deserialize(const json_t *state, struct error *err);
