#include "supervisor/metrics/custom_metrics.h"

#include <math.h>
#include <string.h>

#include "supervisor/base/json.h"
#include "supervisor/metrics/exposition.h"
#include "supervisor/metrics/metrics_state.h"

/* The last term covers the separators and the enclosing object. */
constexpr size_t REPORT_SIZE_LIMIT =
    (CUSTOM_METRIC_LIMIT + CUSTOM_ACTION_LIMIT) * CUSTOM_ENTRY_SIZE_LIMIT + 1024;

#define FAMILY_NAME "drover_custom_metric"

void custom_metrics_receive_report(struct worker *worker, const char *json, size_t size)
{
    struct worker_metrics *metrics = worker_metrics_get_or_create(worker);
    if (!metrics)
        return;
    free(metrics->custom_report);
    metrics->custom_report = size <= REPORT_SIZE_LIMIT ? strndup(json, size) : nullptr;
}

static const char *get_report_text(const struct worker *worker)
{
    return worker && worker->metrics ? worker->metrics->custom_report : nullptr;
}

static bool is_flat_object(json_t *entry)
{
    const char *key;
    json_t *value;
    json_object_foreach (entry, key, value)
        if (json_is_object(value) || json_is_array(value))
            return false;
    return json_is_object(entry);
}

/* A deeply nested entry would make the whole status report unparsable. */
static bool is_valid_report(const json_t *report)
{
    json_t *metrics = json_object_get(report, "metrics"), *actions = json_object_get(report, "actions"),
           *entry;
    bool is_valid = json_is_object(metrics) && json_object_size(metrics) <= CUSTOM_METRIC_LIMIT &&
                    json_is_array(actions) && json_array_size(actions) <= CUSTOM_ACTION_LIMIT;
    const char *name;
    size_t i;
    json_object_foreach (metrics, name, entry)
        is_valid &= is_flat_object(entry);
    json_array_foreach (actions, i, entry)
        is_valid &= is_flat_object(entry);
    return is_valid;
}

json_t *custom_metrics_parse_report(const struct worker *worker)
{
    json_t *report = get_report_text(worker) ? json_loads(get_report_text(worker), 0, nullptr) : nullptr;
    if (is_valid_report(report))
        return report;
    json_decref(report);
    return json_pack("{s{} s[]}", "metrics", "actions");
}

/* Returns NAN if the value is not numeric. The libraries send many numbers as strings, and tx2 appends a
 * meter's unit to its rate. */
static double parse_metric_value(const json_t *metric, const char *unit)
{
    const json_t *value = json_object_get(metric, "value");
    if (json_is_boolean(value))
        return json_is_true(value);
    if (!json_is_string(value))
        return json_is_number(value) ? json_number_value(value) : NAN;
    const char *text = json_string_value(value);
    char *end;
    double number = strtod(text, &end);
    /* strtod also accepts hexadecimal numbers, "inf" and "nan". */
    bool is_decimal = end > text && strspn(text, "0123456789+-.eE") >= (size_t)(end - text);
    end += strspn(end, " ");
    return is_decimal && (!*end || strcmp(end, unit) == 0) ? number : NAN;
}

static void print_worker_metrics(const struct worker *worker, struct buffer *text)
{
    AUTO_JSON json_t *report = custom_metrics_parse_report(worker);
    const char *name;
    json_t *metric;
    json_object_foreach (json_object_get(report, "metrics"), name, metric) {
        const char *unit = json_get_string(metric, "unit") ?: "";
        double value = parse_metric_value(metric, unit);
        if (isnan(value))
            continue;
        buffer_puts(text, FAMILY_NAME "{");
        exposition_append_label(text, "app", worker->app->name);
        buffer_printf(text, ",slot=\"%d\",", worker->model.slot);
        exposition_append_label(text, "name", name);
        if (*unit) {
            buffer_puts(text, ",");
            exposition_append_label(text, "unit", unit);
        }
        buffer_puts(text, "}");
        exposition_append_value(text, value);
    }
}

/* During a replacement a slot has several workers, and Prometheus rejects a duplicate series. */
static bool is_newest_reporter(const struct worker *worker)
{
    if (!get_report_text(worker))
        return false;
    FOR_EACH (model, worker->app->model.workers) {
        const struct worker *other = worker_from_model(model);
        if (model->slot == worker->model.slot && other->id > worker->id && get_report_text(other))
            return false;
    }
    return true;
}

void custom_metrics_print(struct app *apps, struct buffer *text)
{
    exposition_append_family(text, FAMILY_NAME, "gauge",
                             "A metric that the app defines with @pm2/io or tx2.");
    FOR_EACH (app, apps)
        FOR_EACH (model, app->model.workers)
            if (is_newest_reporter(worker_from_model(model)))
                print_worker_metrics(worker_from_model(model), text);
}
