/* The IPC protocol between the primary and libdrover: messages on a Unix stream socket, and a shared
 * statistics page.
 *
 * Programs keep the libdrover that they were built with, so existing numbers and layouts never change. A
 * release may add message types, and then increments WIRE_VERSION. Each side ignores the types of later
 * versions. */
#pragma once

#include <signal.h>

#include "common/stats.h"

constexpr int WIRE_VERSION = 2;
/* The first version with WIRE_MIGRATION_REQUEST and WIRE_BLOCK_WATCHER. */
constexpr int WIRE_VERSION_WITH_QUOTAS = 2;

/* Environment variable with the protocol version, the socket's fd, the statistics page's fd, and
 * drain_timeout and kill_timeout in milliseconds. More fields may follow. */
#define WIRE_VARIABLE "DROVER_LINK"
#define WIRE_VARIABLE_FORMAT "%d,%d,%d,%lld,%lld"

/* The signal handler responds with WIRE_STACK. A program without the handler ignores this signal. */
#define WIRE_STACK_SIGNAL SIGURG

enum wire_type : uint16_t {
    /* From the worker */
    WIRE_HELLO = 1,  /* always first. object_id: pid; value: version */
    WIRE_LISTEN = 2, /* object_id: server; value: 1 if `listen` has precedence; payload: address */
    WIRE_READY = 3,
    WIRE_HANDOFF_ACK = 4,       /* the oldest `object_id` handoffs were accepted, the next `value` rejected */
    WIRE_RETURN_CONNECTION = 5, /* object_id: listener; fd: one idle connection */
    WIRE_ATTACH_RETRY = 6,      /* object_id: listener whose socket was dropped at the fd limit */
    WIRE_PONG = 7,
    WIRE_STOPPING = 8,
    WIRE_DRAINED = 9,
    WIRE_STACK = 10,   /* payload: text */
    WIRE_HANDLES = 11, /* payload: text */
    WIRE_HAS_METRICS = 12,
    WIRE_METRICS = 13,      /* payload: JSON */
    WIRE_PUBLISH = 14,      /* payload: data for the app's other workers */
    WIRE_LOCK_ACQUIRE = 15, /* requests the lock for tasks that only one worker runs */
    WIRE_LOCK_RELEASE = 16,
    WIRE_DRAIN_STALLED = 17, /* since version 2, like the next: see worker_report_drain_stalled */
    WIRE_DRAIN_PROGRESSED = 18,
    WIRE_MIGRATION_REQUEST = 19, /* requests a WIRE_MIGRATE */
    WIRE_BLOCK_WATCHER = 20,     /* fd: the channel to the worker's block watcher */

    /* From the primary */
    WIRE_LISTENER = 128,      /* object_id: listener; value: the server that owns it */
    WIRE_LISTEN_FAILED = 129, /* payload: the reason that a WIRE_LISTEN failed */
    WIRE_ATTACH = 130,        /* object_id: listener; fd: a listening socket; value: 1 if shared */
    WIRE_DETACH = 131,        /* object_id: listener */
    WIRE_HANDOFF = 132, /* object_id: listener; value: 0, or 1 plus a migrated connection's idle time in ms;
                           fds: connections */
    WIRE_MIGRATE = 133, /* value: number of idle connections to return; object_id: 1 for only those that
                           become idle from now on */
    WIRE_PING = 134,
    WIRE_DRAIN = 135, /* object_id: 1 if a sibling serves; value: 1 to return idle connections */
    WIRE_STOP = 136,  /* ends the drain, even if requests remain */
    WIRE_LIST_HANDLES = 137,
    WIRE_COLLECT_METRICS = 138,
    WIRE_BROADCAST = 139,          /* payload: that of another worker's WIRE_PUBLISH */
    WIRE_BROADCASTS_DROPPED = 140, /* value: number of broadcasts dropped at a full queue */
    WIRE_LOCK_RESULT = 141,        /* value: 1 if the lock is granted */
};

/* In host byte order. A message with descriptors has no payload. */
struct wire_header {
    uint16_t type, fd_count;
    uint32_t payload_size;
    uint32_t object_id, value;
};

struct wire_message {
    struct wire_header header;
    const char *payload;
};

constexpr int WIRE_PAYLOAD_MAX = 4 << 20;
constexpr int WIRE_BROADCAST_MAX = 65 << 10;
constexpr int WIRE_BROADCAST_QUEUE_MAX = 1 << 20; /* bytes queued from or to each worker */
constexpr int WIRE_PAGE_SIZE = 4096;

static_assert(sizeof(struct worker_stats) <= WIRE_PAGE_SIZE &&
                  offsetof(struct worker_stats, totals.duration) == 104 &&
                  offsetof(struct worker_stats, totals.gc_pause) == 512,
              "older workers write this layout: struct worker_stats may only grow at its end");

/* Returns the length of the first message in `bytes`, 0 if it is incomplete, or -EMSGSIZE. */
[[nodiscard]] ssize_t wire_parse(const char *bytes, size_t size, struct wire_message *message);
