/* Serializes an app's metrics for an upgrade:
 * {"dropped", "families": [{"name", "help", "type", "series": [[KEY, MERGE_MODE, VALUE]]}],
 *  "workers": {ID: {"series": BYTES, "values": BYTES}}}
 * A worker's samples are two packed arrays: uint32_t indexes into the sequence of all series, and doubles.
 * This does not mirror any struct, so it has no field table. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/base/json.h"
#include "supervisor/metrics/app_metrics.h"
#include "supervisor/metrics/metrics_state.h"

struct worker_key {
    char text[24];
};

static struct worker_key format_worker_key(const struct worker *worker)
{
    struct worker_key key;
    snprintf(key.text, sizeof key.text, "%lld", (long long)worker->id);
    return key;
}

/* Stores the index of each series in its previous_value, for serialize_samples. */
static bool serialize_family(json_t *families, const struct metric_family *family,
                             const struct series_owner *owner, uint32_t *index)
{
    AUTO_JSON json_t *rows = json_array();
    FOR_EACH (series, family->first) {
        if (series->owner != owner || series->is_hidden)
            continue;
        double total =
            merge_mode_is_cumulative(series->merge_mode) && isfinite(series->value) ? series->value : 0;
        series->previous_value = (*index)++;
        if (json_array_append_new(rows, json_pack("[sif]", series->entry.text, series->merge_mode, total)) <
            0)
            return false;
    }
    return json_array_size(rows) == 0 ||
           json_array_append_new(families, json_pack("{ss ss si sO}", "name", family->entry.text, "help",
                                                     family->help, "type", family->type, "series", rows)) ==
               0;
}

static json_t *serialize_samples(const struct worker_samples *samples)
{
    AUTO_BUFFER struct buffer indexes = {}, values = {};
    FOR_EACH_WORKER_SAMPLE (sample, samples) {
        buffer_append(&indexes, &(uint32_t){ (uint32_t)sample->series->previous_value }, sizeof(uint32_t));
        buffer_append(&values, &sample->value, sizeof(double));
    }
    if (indexes.has_failed || values.has_failed)
        return nullptr;
    return json_pack("{so so}", "series", json_from_bytes(buffer_get_text(&indexes), indexes.length),
                     "values", json_from_bytes(buffer_get_text(&values), values.length));
}

json_t *app_metrics_serialize(const struct app *app)
{
    if (!app->app_metrics)
        return json_object();
    AUTO_JSON json_t *families = json_array(), *workers = json_object();
    uint32_t index = 0;
    FOR_EACH (family, series_get_first_family())
        if (!serialize_family(families, family, &app->app_metrics->owner, &index))
            return nullptr;
    FOR_EACH (model, app->model.workers) {
        const struct worker *worker = worker_from_model(model);
        if (worker->metrics && worker->metrics->samples.count &&
            json_object_set_new(workers, format_worker_key(worker).text,
                                serialize_samples(&worker->metrics->samples)) < 0)
            return nullptr;
    }
    return json_pack("{sI sO sO}", "dropped", (json_int_t)app->app_metrics->dropped_count, "families",
                     families, "workers", workers);
}

static struct series *deserialize_series(struct series_owner *owner, const struct sample_family *family,
                                         json_t *row)
{
    struct metric_sample sample = { .family = family };
    int merge_mode;
    if (!family || json_unpack(row, "[siF]", &sample.key, &merge_mode, &sample.value) < 0 || merge_mode < 0 ||
        merge_mode >= MERGE_END || !strchr(sample.key, '{'))
        return nullptr;
    sample.merge_mode = merge_mode;
    struct series *series = series_get_or_create(owner, &sample);
    if (series) {
        series->value = sample.value;
        series->is_hidden = false;
    }
    return series;
}

/* Appends one series pointer per row to `restored_series`: nullptr for an invalid row. */
static void deserialize_family(struct series_owner *owner, const json_t *json, struct buffer *restored_series)
{
    json_int_t type = json_get_integer(json, "type");
    struct sample_family family = { json_get_string(json, "name"), json_get_string(json, "help"), type };
    bool is_valid =
        family.name && family.help && !strchr(family.name, '{') && type >= 0 && type <= METRIC_SUMMARY;
    json_t *row;
    size_t i;
    json_array_foreach (json_object_get(json, "series"), i, row) {
        struct series *series = deserialize_series(owner, is_valid ? &family : nullptr, row);
        buffer_append(restored_series, &series, sizeof series);
    }
}

static void deserialize_samples(struct worker *worker, const json_t *json,
                                const struct buffer *restored_series)
{
    AUTO_BUFFER struct buffer indexes = {}, values = {};
    if (!json_to_bytes(json_object_get(json, "series"), &indexes) ||
        !json_to_bytes(json_object_get(json, "values"), &values) || !worker_metrics_get_or_create(worker))
        return;
    struct series *const *series = (void *)restored_series->data;
    const uint32_t *index = (void *)indexes.data;
    const double *value = (void *)values.data;
    for (size_t i = 0; i < MIN(indexes.length / sizeof *index, values.length / sizeof *value); i++)
        if (index[i] < restored_series->length / sizeof *series && series[index[i]])
            worker_samples_add(&worker->metrics->samples, series[index[i]], value[i]);
}

void app_metrics_deserialize(struct app *app, const json_t *state)
{
    if (json_object_size(state) == 0 || !app_metrics_get_or_create(app))
        return;
    AUTO_BUFFER struct buffer restored_series = {};
    json_t *family;
    size_t i;
    app->app_metrics->dropped_count = (uint64_t)json_get_integer(state, "dropped");
    app->app_metrics->has_stale_series = true;
    json_array_foreach (json_object_get(state, "families"), i, family)
        deserialize_family(&app->app_metrics->owner, family, &restored_series);
    FOR_EACH (model, app->model.workers) {
        const json_t *json = json_object_get(json_object_get(state, "workers"),
                                             format_worker_key(worker_from_model(model)).text);
        if (json)
            deserialize_samples(worker_from_model(model), json, &restored_series);
    }
}
