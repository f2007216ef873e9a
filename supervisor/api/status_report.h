/* The status report. Times are epoch milliseconds. Keys after a + appear only with `detail`.
 *
 * {"primary": {"pid", "init_pid", "crashes", "version", "started", "upgrades", "foreground", "stopping",
 * "rss_bytes"
 *              + "uid", "logs" (a directory), "state" (a directory), "file", "settings": {KEY: TEXT},
 *                "resources" (resource_limits.h)},
 *  "apps": [APP]}
 *
 * APP       {"name", "namespace", "state", "runtime", "generation", "count", "serving", "restarts",
 *            "created", "file", "script", "ids" (by slot), "digest" (of what a save stores),
 *            "source_digest" (of the whole config source, as an older saved file has it),
 *            "job" (triggers.h), "listeners": [LISTENER], "workers": [WORKER],
 *            "overwritten" (why a respawn would run rejected code, or null)
 *            + "merge_logs", "slots": [SLOT], "definition" (app_definition.h; its "env" only if requested)}
 * LISTENER  {"asked", "bound", "datagram", "configured" + "queued", "backlog", "overflows"}
 * WORKER    {"slot", "id", "pid", "state", "generation", "started", "uptime_ms", "restarts",
 *            "connections", "requests", "rss_bytes", "cpu_us", "cpu_percent", "lag_us", "utilisation",
 *            "last_exit": {"code" or "signal", "time"}
 *            + "leader", "node_version", "heap_bytes", "heap_limit_bytes", "pool_wait_us", "stalls",
 *              "open_fds", "max_fds", "silent_ms" (the age of an unanswered ping),
 *              "handoffs" (connections sent to it and not yet acknowledged),
 *              "custom_metrics", "actions" (custom_metrics.h; PM2's axm_monitor and axm_actions)}
 * SLOT      {"slot", "id", "restarts", "failures", "last_exit", "out_log", "error_log", "combined_log"}
 *
 * A slot in backoff has a row in "workers" with pid 0. Values that a plain worker cannot report are 0. */
#pragma once

#include <jansson.h>

#include "supervisor/base/control_protocol.h"

/* Returns nullptr if allocation fails. */
json_t *status_report_build(struct report_options options);
/* Returns the data that `drover save` stores:
 * [{"name", "source", "running", "stopped_slots", "digest", "count" if it was scaled manually}]. */
json_t *status_report_build_sources(void);
