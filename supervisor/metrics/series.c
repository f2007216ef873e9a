#include "supervisor/metrics/series.h"

#include <string.h>
#include <sys/random.h>

#include "supervisor/metrics/exposition.h"
#include "supervisor/metrics/histogram_buckets.h"

constexpr size_t MIN_BUCKET_COUNT = 64;

static struct {
    struct series_table_entry **buckets;
    size_t size, count; /* size is a power of two */
    uint64_t seed;      /* random, because label values may come from an app's clients */
    struct metric_family *first, **end;
} table = { .end = &table.first };

static uint32_t hash_text(const char *text)
{
    uint64_t hash = table.seed;
    for (size_t remaining = strlen(text), chunk_size; remaining > 0;
         remaining -= chunk_size, text += chunk_size) {
        uint64_t word = 0;
        chunk_size = MIN(remaining, sizeof word);
        memcpy(&word, text, chunk_size);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    }
    return (uint32_t)(hash >> 32);
}

static struct series_table_entry **get_bucket(uint32_t hash)
{
    return &table.buckets[hash & (table.size - 1)];
}

static struct series_table_entry *table_find(const char *text)
{
    uint32_t hash = hash_text(text);
    struct series_table_entry *entry = table.size ? *get_bucket(hash) : nullptr;
    while (entry && (entry->hash != hash || strcmp(entry->text, text) != 0))
        entry = entry->next_in_bucket;
    return entry;
}

static void table_link(struct series_table_entry *entry)
{
    entry->next_in_bucket = *get_bucket(entry->hash);
    *get_bucket(entry->hash) = entry;
}

static bool table_grow(void)
{
    struct series_table_entry **old_buckets = table.buckets;
    size_t old_size = table.size, size = MAX(old_size * 2, MIN_BUCKET_COUNT);
    struct series_table_entry **buckets = calloc(size, sizeof *buckets);
    if (!buckets)
        return false;
    if (!old_buckets && getrandom(&table.seed, sizeof table.seed, GRND_NONBLOCK) < 0)
        table.seed = (uint64_t)clock_get_usec(CLOCK_REALTIME);
    table.buckets = buckets;
    table.size = size;
    for (size_t i = 0; i < old_size; i++)
        for (struct series_table_entry *entry = old_buckets[i], *next; entry; entry = next) {
            next = entry->next_in_bucket;
            table_link(entry);
        }
    free(old_buckets);
    return true;
}

/* Allocates `size` zeroed bytes that start with a table entry, followed by a copy of `text` and
 * `extra_size` more bytes. */
static void *table_add(size_t size, const char *text, size_t extra_size)
{
    size_t length = strlen(text) + 1;
    struct series_table_entry *entry =
        table.count < table.size || table_grow() ? calloc(1, size + length + extra_size) : nullptr;
    if (!entry)
        return nullptr;
    entry->text = memcpy((char *)entry + size, text, length);
    entry->hash = hash_text(text);
    table_link(entry);
    table.count++;
    return entry;
}

static void table_remove(struct series_table_entry *entry)
{
    struct series_table_entry **link = get_bucket(entry->hash);
    while (*link != entry)
        link = &(*link)->next_in_bucket;
    *link = entry->next_in_bucket;
    free(entry);
    table.count--;
}

const struct metric_family *series_get_first_family(void)
{
    return table.first;
}

/* Only a series key contains a brace, so it cannot collide with a family's name. */
static struct series *series_find(const char *key)
{
    return strchr(key, '{') ? (struct series *)table_find(key) : nullptr;
}

/* The cost includes the family's help text, so that the memory of families is bounded too. */
static size_t get_series_cost(const struct series *series)
{
    return strlen(series->entry.text) + strlen(series->family->help);
}

static void family_prune(struct metric_family *family, struct series_owner *owner, bool include_counters)
{
    for (family->end = &family->first; *family->end;) {
        struct series *series = *family->end;
        if (series->owner != owner || series->reporter_count || bucket_is_required(series) ||
            (merge_mode_is_cumulative(series->merge_mode) && !series->is_hidden && !include_counters)) {
            family->end = &series->next;
            continue;
        }
        *family->end = series->next;
        owner->count--;
        owner->bytes -= get_series_cost(series);
        bucket_unlink(series);
        table_remove(&series->entry);
    }
}

/* A new generation may change a metric's type, once no worker reports the old type. */
static bool family_change_type(struct metric_family *family, struct series_owner *owner,
                               enum metric_type type)
{
    FOR_EACH (series, family->first)
        if (series->owner != owner || series->reporter_count)
            return false;
    family_prune(family, owner, true);
    family->type = type;
    return true;
}

/* Prometheus would read a family x_count as a part of the histogram or summary x. */
static bool is_name_ambiguous(const struct sample_family *requested)
{
    static const char *const suffixes[] = { "_bucket", "_sum", "_count" };
    char name[SAMPLE_KEY_LIMIT + 16];
    const char *last_suffix = strrchr(requested->name, '_');
    if (strlen(requested->name) > SAMPLE_KEY_LIMIT)
        return true;
    for (size_t i = 0; i < countof(suffixes); i++) {
        stpcpy(stpcpy(name, requested->name), suffixes[i]);
        if (requested->type >= METRIC_HISTOGRAM && table_find(name))
            return true;
        if (!last_suffix || strcmp(last_suffix, suffixes[i]) != 0)
            continue;
        name[last_suffix - requested->name] = '\0';
        const struct metric_family *base_family = (struct metric_family *)table_find(name);
        if (base_family && base_family->type >= METRIC_HISTOGRAM)
            return true;
    }
    return false;
}

static struct metric_family *family_get_or_create(struct series_owner *owner,
                                                  const struct sample_family *requested)
{
    struct metric_family *family = (struct metric_family *)table_find(requested->name);
    if (family && family->type == requested->type)
        return family;
    if (is_name_ambiguous(requested))
        return nullptr;
    if (family)
        return family_change_type(family, owner, requested->type) ? family : nullptr;
    size_t help_size = strlen(requested->help) + 1;
    family = table_add(sizeof *family, requested->name, help_size);
    if (!family)
        return nullptr;
    family->type = requested->type;
    family->help = memcpy((char *)(family + 1) + strlen(requested->name) + 1, requested->help, help_size);
    family->end = &family->first;
    *table.end = family;
    table.end = &family->next;
    return family;
}

bool series_owner_is_full(const struct series_owner *owner)
{
    return owner->count >= SERIES_LIMIT || owner->bytes >= SERIES_BYTES_LIMIT;
}

/* Returns the +Inf bucket that has the other labels of `sample`, or nullptr if `sample` is no finite
 * bucket. */
static struct series *get_or_create_top_bucket(struct series_owner *owner, const struct metric_sample *sample)
{
    char key[SAMPLE_KEY_LIMIT + 16];
    struct metric_sample top = *sample;
    top.key = key;
    return sample->family->type == METRIC_HISTOGRAM && bucket_format_top_key(sample->key, key, sizeof key)
               ? series_get_or_create(owner, &top)
               : nullptr;
}

struct series *series_get_or_create(struct series_owner *owner, const struct metric_sample *sample)
{
    struct series *series = series_find(sample->key);
    if (series && series->family->type == sample->family->type)
        return series->owner == owner ? series : nullptr;
    struct series *top_bucket = get_or_create_top_bucket(owner, sample);
    struct metric_family *family =
        series_owner_is_full(owner) ? nullptr : family_get_or_create(owner, sample->family);
    series = family ? table_add(sizeof *series, sample->key, 0) : nullptr;
    if (!series)
        return nullptr;
    series->family = family;
    series->owner = owner;
    series->merge_mode = sample->merge_mode;
    series->is_hidden = true;
    *family->end = series;
    family->end = &series->next;
    owner->count++;
    owner->bytes += get_series_cost(series);
    if (top_bucket)
        bucket_link(series, top_bucket);
    return series;
}

void series_prune(struct series_owner *owner, bool include_counters)
{
    for (table.end = &table.first; *table.end;) {
        struct metric_family *family = *table.end;
        family_prune(family, owner, include_counters);
        if (family->first) {
            table.end = &family->next;
        } else {
            *table.end = family->next;
            table_remove(&family->entry);
        }
    }
    if (table.count == 0) {
        free(table.buckets);
        table.buckets = nullptr;
        table.size = 0;
    }
}

static void print_series(struct buffer *text, const struct series *series, bool *is_declared)
{
    if (series->is_hidden || (!series->reporter_count && !merge_mode_is_cumulative(series->merge_mode)))
        return;
    const struct metric_family *family = series->family;
    if (!*is_declared)
        exposition_append_family(text, family->entry.text, metric_type_get_name(family->type), family->help);
    *is_declared = true;
    buffer_puts(text, series->entry.text);
    exposition_append_value(text, series->value);
}

void series_print(struct buffer *text)
{
    FOR_EACH (family, table.first) {
        bool is_declared = false;
        FOR_EACH (series, family->first) {
            if (series->higher_bucket)
                continue; /* It is printed with its top bucket. */
            bucket_hide_obsolete(series);
            struct series *lowest = series;
            while (lowest->lower_bucket)
                lowest = lowest->lower_bucket;
            for (const struct series *bucket = lowest; bucket; bucket = bucket->higher_bucket)
                print_series(text, bucket, &is_declared);
        }
    }
}
