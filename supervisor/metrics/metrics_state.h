/* The metrics state that is kept for each app and worker between scrapes. */
#pragma once

#include "supervisor/base/procfs.h"
#include "supervisor/core/worker.h"
#include "supervisor/metrics/series.h"

/* A worker's latest report. */
struct worker_samples {
    struct worker_sample {
        struct series *series;
        double value;
        enum merge_mode merge_mode; /* as requested by this worker */
    } *items;
    size_t count, capacity;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): item is a declarator. */
#define FOR_EACH_WORKER_SAMPLE(item, samples)                 \
    for (const struct worker_sample *item = (samples)->items; \
         item && item < (samples)->items + (samples)->count; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct process_sample {
    bool is_current; /* taken for the scrape in progress */
    uint64_t rss_bytes;
    struct descriptor_usage descriptors;
};

struct worker_metrics {
    struct worker_samples samples;
    struct pending_report *pending_report; /* a long report that is still being parsed */
    struct process_sample process;
    char *custom_report; /* see custom_metrics.h; or nullptr */
    msec_t requested_at; /* the time of an unanswered request, or 0 */
    /* Optional. Called once, when that request is complete or the worker has exited. */
    void (*on_report_done)(void);
};

struct app_metrics {
    struct series_owner owner;
    uint64_t dropped_count;
    bool has_stale_series; /* some series are no longer exported, and can be pruned */
};

/* Both allocate on first use, and return nullptr if that fails. */
struct app_metrics *app_metrics_get_or_create(struct app *app);
struct worker_metrics *worker_metrics_get_or_create(struct worker *worker);
/* Returns false if allocation fails. */
bool worker_samples_add(struct worker_samples *samples, struct series *series, double value);
void worker_samples_release(struct worker_samples *samples, struct app_metrics *app_metrics);
/* Parses the rest of the worker's pending report now, if there is one. */
void app_metrics_finish_pending_report(struct worker *worker);
/* Call when the worker has responded to a metrics request, or has exited. */
void worker_metrics_complete_request(struct worker *worker);
