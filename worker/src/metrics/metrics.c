#include "worker/src/metrics/metrics.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "worker/src/core/loop.h"

constexpr size_t MAX_BOUNDS = 64;
constexpr size_t MAX_SERIES = 1000;
constexpr size_t MAX_LABEL_BYTES = 255;

enum type { COUNTER, GAUGE, HISTOGRAM };
static const char *const type_names[] = { "counter", "gauge", "histogram" };

struct drover_metric {
    struct family *family;
    struct drover_metric *next; /* in the family */
    struct drover_metric *parent, *first_child, *next_sibling;
    const char *label, *label_value;
    bool is_used;
    double value;      /* a histogram's sum */
    uint64_t counts[]; /* of a histogram, not cumulative. The label's name and value follow */
};

struct family {
    struct family *next;
    enum type type;
    struct drover_metric *series; /* the series without labels is first */
    size_t series_count, bound_count;
    double bounds[MAX_BOUNDS];
    bool is_error_logged;
    const char *help;
    char name[];
};

static struct family *families;

static struct drover_metric *series_new(struct family *family, const char *label, const char *value)
{
    size_t counts_size = (family->bound_count + 1) * sizeof(uint64_t);
    struct drover_metric *series =
        calloc(1, sizeof *series + counts_size + strlen(label) + strlen(value) + 2);
    if (!series)
        return nullptr;
    char *label_copy = (char *)series->counts + counts_size, *value_copy = stpcpy(label_copy, label) + 1;
    series->family = family;
    series->label = label_copy;
    series->label_value = memcpy(value_copy, value, strlen(value) + 1);
    LIST_ADD_LAST(family->series, series);
    family->series_count++;
    return series;
}

static struct drover_metric *log_error_once(struct family *family, const char *reason)
{
    if (!family->is_error_logged)
        runtime_log("metric %s: %s", family->name, reason);
    family->is_error_logged = true;
    return nullptr;
}

static bool are_bounds_valid(const double *bounds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(bounds[i]) || (i > 0 && bounds[i] <= bounds[i - 1]))
            return false;
    return count <= MAX_BOUNDS;
}

static struct drover_metric *define_metric(enum type type, const char *name, const char *help,
                                           const double *bounds, size_t bound_count)
{
    FOR_EACH (family, families)
        if (strcmp(family->name, name) == 0)
            return family->type == type ? family->series
                                        : log_error_once(family, "it already has another type");

    struct family *family = calloc(1, sizeof *family + strlen(name) + strlen(help) + 2);
    if (!family)
        return nullptr;
    family->type = type;
    family->help = memcpy(stpcpy(family->name, name) + 1, help, strlen(help) + 1);
    drover_loop();
    if (!families)
        ipc_send_header(WIRE_HAS_METRICS, 0);
    LIST_ADD_LAST(families, family);
    if (!are_bounds_valid(bounds, bound_count))
        return log_error_once(family, "a histogram takes up to 64 finite, increasing bounds");
    for (; family->bound_count < bound_count; family->bound_count++)
        family->bounds[family->bound_count] = bounds[family->bound_count];
    return series_new(family, "", "");
}

struct drover_metric *drover_counter(const char *name, const char *help)
{
    return define_metric(COUNTER, name, help, nullptr, 0);
}

struct drover_metric *drover_gauge(const char *name, const char *help)
{
    return define_metric(GAUGE, name, help, nullptr, 0);
}

struct drover_metric *drover_histogram(const char *name, const char *help, const double *bounds, size_t count)
{
    return define_metric(HISTOGRAM, name, help, bounds, count);
}

struct drover_metric *drover_label(struct drover_metric *metric, const char *name, const char *value)
{
    if (!metric)
        return nullptr;
    for (struct drover_metric *child = metric->first_child; child; child = child->next_sibling)
        if (strcmp(child->label_value, value) == 0 && strcmp(child->label, name) == 0)
            return child;
    if (metric->family->series_count > MAX_SERIES)
        return log_error_once(metric->family, "it has 1,000 series, which is the limit");
    if (strlen(name) > MAX_LABEL_BYTES || strlen(value) > MAX_LABEL_BYTES)
        return log_error_once(metric->family, "a label is longer than 255 bytes");
    struct drover_metric *child = series_new(metric->family, name, value);
    if (!child)
        return nullptr;
    child->parent = metric;
    child->next_sibling = metric->first_child;
    return metric->first_child = child;
}

/* Ignores a `value` that is not finite: JSON cannot represent it, and one NaN would corrupt a total
 * permanently. */
static bool update_value(struct drover_metric *metric, double value)
{
    metric->is_used = true;
    if (isfinite(value))
        metric->value = value;
    return isfinite(value);
}

void drover_add(struct drover_metric *metric, double amount)
{
    if (metric && (metric->family->type == GAUGE || (metric->family->type == COUNTER && amount >= 0)))
        update_value(metric, metric->value + amount);
}

void drover_set(struct drover_metric *gauge, double value)
{
    if (gauge && gauge->family->type == GAUGE)
        update_value(gauge, value);
}

void drover_observe(struct drover_metric *histogram, double value)
{
    if (!histogram || histogram->family->type != HISTOGRAM ||
        !update_value(histogram, histogram->value + value))
        return;
    size_t bucket = 0;
    while (bucket < histogram->family->bound_count && value > histogram->family->bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
}

/* ---- The report, in the format that the primary's app_metrics.h describes. Each item ends in a comma;
 * append_terminator removes the last. */

static void append_terminator(struct buffer *json, const char *end)
{
    json->length -= json->length > 0 && json->data[json->length - 1] == ',';
    buffer_puts(json, end);
}

static void append_string(struct buffer *json, const char *text, const char *suffix)
{
    buffer_puts(json, "\"");
    for (const unsigned char *cursor = (const unsigned char *)text; *cursor; cursor++) {
        if (*cursor < ' ' || *cursor == '"' || *cursor == '\\')
            buffer_printf(json, "\\u%04x", *cursor);
        else
            buffer_append(json, cursor, 1);
    }
    buffer_printf(json, "\"%s", suffix);
}

struct number {
    char text[32];
};

/* Uses 15 digits if that is exact, since a bound becomes a label value, and a decimal point in any locale. */
static struct number format_number(double value)
{
    struct number number;
    snprintf(number.text, sizeof number.text, "%.15g", value);
    if (strtod(number.text, nullptr) != value)
        snprintf(number.text, sizeof number.text, "%.17g", value);
    char *comma = strchr(number.text, ',');
    if (comma)
        *comma = '.';
    return number;
}

static void append_sample(struct buffer *json, const struct drover_metric *series, const char *suffix,
                          const char *bound, double value)
{
    buffer_printf(json, "{\"value\":%s,\"metricName\":", format_number(value).text);
    append_string(json, series->family->name, "");
    json->length -= json->length > 0; /* The suffix goes inside the quotes. */
    buffer_printf(json, "%s\",\"labels\":{", suffix);
    for (; series->parent; series = series->parent) {
        append_string(json, series->label, ":");
        append_string(json, series->label_value, ",");
    }
    if (bound)
        buffer_printf(json, "\"le\":\"%s\"", bound);
    append_terminator(json, "}},");
}

static void append_series(struct buffer *json, const struct drover_metric *series)
{
    const struct family *family = series->family;
    if (family->type != HISTOGRAM) {
        append_sample(json, series, "", nullptr, series->value);
        return;
    }
    double count = 0;
    for (size_t i = 0; i <= family->bound_count; i++) {
        count += (double)series->counts[i];
        struct number bound =
            i < family->bound_count ? format_number(family->bounds[i]) : (struct number){ "+Inf" };
        append_sample(json, series, "_bucket", bound.text, count);
    }
    append_sample(json, series, "_sum", nullptr, series->value);
    append_sample(json, series, "_count", nullptr, count);
}

static void append_family(struct buffer *json, const struct family *family)
{
    buffer_printf(json, "{\"type\":\"%s\",\"name\":", type_names[family->type]);
    append_string(json, family->name, ",\"help\":");
    append_string(json, family->help, ",\"values\":[");
    FOR_EACH (series, family->series)
        if (series->is_used || !series->first_child)
            append_series(json, series);
    append_terminator(json, "]},");
}

void metrics_send_report(void)
{
    if (!families || !ipc_is_connected() || ipc_get_unsent_size() > WIRE_PAYLOAD_MAX)
        return;
    AUTO_BUFFER struct buffer json = {};
    buffer_puts(&json, "[");
    FOR_EACH (family, families) {
        size_t previous_length = json.length;
        append_family(&json, family);
        if (json.length >= WIRE_PAYLOAD_MAX) {
            json.length = previous_length;
            log_error_once(family, "omitted, because all metrics together are limited to 4 MiB");
        }
    }
    append_terminator(&json, "]");
    if (!json.has_failed)
        ipc_send((struct wire_header){ .type = WIRE_METRICS, .payload_size = json.length }, json.data);
}

void metrics_on_collect(const struct wire_message *, struct passed_fds *)
{
    metrics_send_report();
}
