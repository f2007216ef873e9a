/* Finds the connections of plain workers, which report none themselves. A scan joins each worker's sockets
 * in /proc with the kernel's socket diagnostics. That costs about 5 µs per socket, so a scan runs in time
 * slices. */
#pragma once

#include "supervisor/base/procfs_fd.h"
#include "supervisor/base/sockdiag.h"

struct scan_result {
    struct worker *worker; /* nullptr once the worker is freed */
    uint64_t connection_count;
    uint64_t peer_closed_count; /* those that the client has closed */
    uint64_t inode_checksum;    /* changes with the set of connections */
    bool has_failed;            /* the kernel did not list the connections */
    bool has_other_sockets;     /* besides its listening sockets */
    bool has_busy_connection; /* is_connection_busy was true, or a connection was still in its accept queue */
    /* some sockets could not be read, or a half-open connection may go to this worker */
    bool is_incomplete;
};

struct connection_scan {
    bool (*includes_worker)(const struct worker *worker);
    bool includes_all_runtimes; /* otherwise includes_worker is called only for plain workers */
    /* If nullptr, connections are only counted. */
    bool (*is_connection_busy)(const struct worker *worker, const struct tcp_connection *connection);
    void (*on_result)(const struct scan_result *result);

    /* Of the active scan, or else of the last one */
    msec_t started_at;
    int64_t cpu_time_us;
    struct scan_progress *progress;
};

/* Begins a scan unless one is active, and runs it for `slice_us`, or for one step if that takes longer.
 * Returns true once the scan is complete. */
bool connection_scan_advance(struct connection_scan *scan, int64_t slice_us);
/* Must be called before `worker` is freed. */
void connection_scan_remove_worker(const struct worker *worker);

constexpr int64_t CONNECTION_SCAN_SLICE_US = 2000;

/* Updates stats->connections of all plain workers. Call it in each loop iteration until it returns true. */
bool connection_scan_refresh_counts(void);
