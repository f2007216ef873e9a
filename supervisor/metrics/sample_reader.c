#include "supervisor/metrics/sample_reader.h"

#include <math.h>
#include <string.h>

#include "supervisor/base/string_list.h"
#include "supervisor/metrics/exposition.h"

static const char *const type_names[] = {
    [METRIC_UNTYPED] = "untyped",     [METRIC_COUNTER] = "counter", [METRIC_GAUGE] = "gauge",
    [METRIC_HISTOGRAM] = "histogram", [METRIC_SUMMARY] = "summary",
};

static const char *const aggregator_names[] = {
    [MERGE_SUM] = "sum", [MERGE_FIRST] = "first",     [MERGE_MIN] = "min",
    [MERGE_MAX] = "max", [MERGE_AVERAGE] = "average",
};

/* The series that make up each metric type. */
static const struct series_part {
    enum metric_type type;
    const char *suffix;
    const char *number_label;       /* a required label with a numeric value */
    enum merge_mode sum_merge_mode; /* the merge mode for the aggregator `sum` */
} series_parts[] = {
    { METRIC_UNTYPED, "", nullptr, MERGE_SUM },
    { METRIC_GAUGE, "", nullptr, MERGE_SUM },
    { METRIC_COUNTER, "", nullptr, MERGE_COUNTER },
    { METRIC_HISTOGRAM, "_bucket", "le", MERGE_COUNTER },
    { METRIC_HISTOGRAM, "_sum", nullptr, MERGE_COUNTER_SUM },
    { METRIC_HISTOGRAM, "_count", nullptr, MERGE_COUNTER },
    /* Quantiles cannot be summed. The maximum over the workers is an upper bound on the true quantile. */
    { METRIC_SUMMARY, "", "quantile", MERGE_MAX },
    { METRIC_SUMMARY, "_sum", nullptr, MERGE_COUNTER_SUM },
    { METRIC_SUMMARY, "_count", nullptr, MERGE_COUNTER },
};

const char *metric_type_get_name(enum metric_type type)
{
    return type_names[type];
}

static size_t find_name_index(struct json_span value, const char *const *names, size_t count)
{
    while (--count > 0 && !json_span_equals_string(value, names[count])) {
    }
    return count;
}

/* `extra_character` is allowed in addition to letters, digits and '_'. */
static bool is_valid_name(const char *name, char extra_character)
{
    for (const char *cursor = name; *cursor; cursor++)
        if (!(*cursor >= 'a' && *cursor <= 'z') && !(*cursor >= 'A' && *cursor <= 'Z') && *cursor != '_' &&
            *cursor != extra_character && !(*cursor >= '0' && *cursor <= '9' && cursor > name))
            return false;
    return *name;
}

static const char *get_next_string(const char *text)
{
    return text + strlen(text) + 1;
}

/* Stores each label's name and value in reader->labels, and their offsets, ordered by name, in
 * `sorted_offsets`. Returns the label count, or -1 if a label is invalid. */
static int read_labels(struct sample_reader *reader, struct json_span object,
                       size_t sorted_offsets[SAMPLE_LABEL_LIMIT])
{
    struct buffer *labels = &reader->labels;
    struct json_span contents = {}, name, value;
    int count = 0;
    labels->length = 0;
    json_span_enter_container(object, '{', &contents);
    if (contents.end - contents.start > SAMPLE_KEY_LIMIT)
        return -1;
    while (json_span_next_member(&contents, &name, &value)) {
        size_t offset = labels->length;
        /* Prometheus treats an empty label as an absent one. */
        if (json_span_equals_string(value, ""))
            continue;
        if (json_span_equals_string(name, "app"))
            buffer_puts(labels, "exported_");
        if (count == SAMPLE_LABEL_LIMIT || !json_span_to_text(name, labels) ||
            !json_span_to_text(value, labels))
            return -1;
        const char *added_name = labels->data + offset;
        int index = count++, comparison = 1;
        for (; index > 0 && (comparison = strcmp(labels->data + sorted_offsets[index - 1], added_name)) > 0;
             index--)
            sorted_offsets[index] = sorted_offsets[index - 1];
        sorted_offsets[index] = offset;
        if (comparison == 0 || !is_valid_name(added_name, '_') || text_starts_with(added_name, "__") ||
            strcmp(added_name, "app") == 0)
            return -1;
    }
    return contents.start == contents.end ? count : -1;
}

static bool is_number(const char *text)
{
    char *end;
    return !isnan(strtod(text, &end)) && !*end;
}

static bool build_key(struct sample_reader *reader, const struct series_part *series_part,
                      struct json_span labels)
{
    struct buffer *key = &reader->key;
    size_t sorted_offsets[SAMPLE_LABEL_LIMIT];
    int count = read_labels(reader, labels, sorted_offsets);
    bool has_number_label = !series_part->number_label;
    key->length = 0;
    buffer_puts(key, reader->family.name);
    buffer_puts(key, series_part->suffix);
    buffer_puts(key, "{");
    exposition_append_label(key, "app", reader->app);
    for (int i = 0; i < count; i++) {
        const char *name = reader->labels.data + sorted_offsets[i];
        has_number_label = has_number_label ||
                           (strcmp(name, series_part->number_label) == 0 && is_number(get_next_string(name)));
        buffer_puts(key, ",");
        exposition_append_label(key, name, get_next_string(name));
    }
    buffer_puts(key, "}");
    return count >= 0 && has_number_label && !key->has_failed && key->length <= SAMPLE_KEY_LIMIT;
}

static const struct series_part *find_part(struct sample_reader *reader, struct json_span metric_name)
{
    const char *suffix = "";
    size_t length = strlen(reader->family.name);
    reader->key.length = 0;
    if (metric_name.start) {
        if (metric_name.end - metric_name.start > SAMPLE_KEY_LIMIT ||
            !json_span_to_text(metric_name, &reader->key) ||
            strncmp(reader->key.data, reader->family.name, length) != 0)
            return nullptr;
        suffix = reader->key.data + length;
    }
    for (size_t i = 0; i < countof(series_parts); i++)
        if (series_parts[i].type == reader->family.type && strcmp(series_parts[i].suffix, suffix) == 0)
            return &series_parts[i];
    return nullptr;
}

static bool read_sample(struct sample_reader *reader, struct json_span object)
{
    enum { VALUE, LABELS, METRIC_NAME, MEMBER_COUNT };
    static const char *const names[MEMBER_COUNT] = { "value", "labels", "metricName" };
    struct json_span members[MEMBER_COUNT];
    if (!json_span_get_members(object, names, members, MEMBER_COUNT))
        return false;
    const struct series_part *series_part = find_part(reader, members[METRIC_NAME]);
    if (!series_part || !build_key(reader, series_part, members[LABELS]))
        return false;
    struct metric_sample sample = {
        .family = &reader->family,
        .key = reader->key.data,
        .merge_mode = reader->aggregator == MERGE_SUM ? series_part->sum_merge_mode : reader->aggregator,
        .value = json_span_to_number(members[VALUE]),
    };
    /* One such value would corrupt the total permanently. */
    if ((merge_mode_is_cumulative(sample.merge_mode) && !isfinite(sample.value)) ||
        (sample.merge_mode == MERGE_COUNTER && sample.value < 0))
        return false;
    reader->visit(reader->context, &sample);
    return true;
}

static bool read_family_text(struct sample_reader *reader, struct json_span name, struct json_span help)
{
    struct buffer *family_text = &reader->family_text;
    family_text->length = 0;
    if (name.end - name.start > SAMPLE_KEY_LIMIT || !json_span_to_text(name, family_text))
        return false;
    bool has_help = help.end - help.start <= SAMPLE_HELP_LIMIT && json_span_to_text(help, family_text);
    reader->family.name = family_text->data;
    reader->family.help = has_help ? get_next_string(family_text->data) : "";
    return is_valid_name(family_text->data, ':') && !text_starts_with(family_text->data, "drover_");
}

static bool enter_family(struct sample_reader *reader)
{
    enum { NAME, HELP, TYPE, AGGREGATOR, VALUES, MEMBER_COUNT };
    static const char *const names[MEMBER_COUNT] = { "name", "help", "type", "aggregator", "values" };
    struct json_span object, members[MEMBER_COUNT];
    if (!json_span_next_element(&reader->families, &object) ||
        !json_span_get_members(object, names, members, MEMBER_COUNT))
        return false;
    if (json_span_equals_string(members[AGGREGATOR], "omit") ||
        !json_span_enter_container(members[VALUES], '[', &reader->values))
        return true;
    reader->is_family_valid = read_family_text(reader, members[NAME], members[HELP]);
    reader->family.type = find_name_index(members[TYPE], type_names, countof(type_names));
    reader->aggregator = find_name_index(members[AGGREGATOR], aggregator_names, countof(aggregator_names));
    return true;
}

bool sample_reader_init(struct sample_reader *reader, const char *json, size_t size)
{
    return json_span_enter_container((struct json_span){ json, json + size }, '[', &reader->families);
}

enum samples_progress sample_reader_read_batch(struct sample_reader *reader, size_t count)
{
    for (struct json_span value; count > 0; count--) {
        if (reader->family_text.has_failed || reader->labels.has_failed || reader->key.has_failed)
            return SAMPLES_MALFORMED;
        if (json_span_next_element(&reader->values, &value))
            reader->invalid_count += !reader->is_family_valid || !read_sample(reader, value);
        else if (reader->values.start == reader->values.end && reader->families.start == reader->families.end)
            return SAMPLES_DONE;
        else if (reader->values.start != reader->values.end || !enter_family(reader))
            return SAMPLES_MALFORMED;
    }
    return SAMPLES_MORE;
}

void sample_reader_deinit(struct sample_reader *reader)
{
    buffer_free(&reader->family_text);
    buffer_free(&reader->labels);
    buffer_free(&reader->key);
}
