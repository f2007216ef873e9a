/* Parses and validates a worker's metrics report (see app_metrics.h) into samples that are safe to print. */
#pragma once

#include "supervisor/metrics/json_span.h"

constexpr int SAMPLE_KEY_LIMIT = 4096;
constexpr int SAMPLE_HELP_LIMIT = 4096;
constexpr int SAMPLE_LABEL_LIMIT = 64;

/* The values are stored in the upgrade snapshot. */
enum metric_type : int { METRIC_UNTYPED, METRIC_COUNTER, METRIC_GAUGE, METRIC_HISTOGRAM, METRIC_SUMMARY };
const char *metric_type_get_name(enum metric_type type);

/* How the values of all workers are combined. The enumerators' values are stored in the upgrade snapshot. */
enum merge_mode : int {
    MERGE_SUM,
    MERGE_FIRST,
    MERGE_MIN,
    MERGE_MAX,
    MERGE_AVERAGE,
    MERGE_COUNTER,     /* a sum that includes the counts of exited workers */
    MERGE_COUNTER_SUM, /* the same for a _sum, which may decrease without a reset */
    MERGE_END,
};

static inline bool merge_mode_is_cumulative(enum merge_mode merge_mode)
{
    return merge_mode >= MERGE_COUNTER;
}

struct sample_family {
    const char *name, *help;
    enum metric_type type;
};

struct metric_sample {
    const struct sample_family *family;
    const char *key; /* name{app="...",...}, with the other labels sorted */
    enum merge_mode merge_mode;
    double value;
};

typedef void sample_visitor(void *context, const struct metric_sample *sample);

/* The caller sets `app`, `visit` and `context`, and zeroes the other members. */
struct sample_reader {
    const char *app;
    sample_visitor *visit;
    void *context;
    uint64_t invalid_count; /* the number of series that were dropped */

    struct json_span families, values; /* the unparsed text */
    struct sample_family family;
    bool is_family_valid;
    enum merge_mode aggregator;
    struct buffer family_text, labels, key;
};

enum samples_progress { SAMPLES_DONE, SAMPLES_MORE, SAMPLES_MALFORMED };

/* Returns false if `json` is not an array. `json` must remain valid until sample_reader_deinit. */
[[nodiscard]] bool sample_reader_init(struct sample_reader *reader, const char *json, size_t size);
/* Visits up to `count` more series. */
enum samples_progress sample_reader_read_batch(struct sample_reader *reader, size_t count);
void sample_reader_deinit(struct sample_reader *reader);
