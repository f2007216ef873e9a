#include "supervisor/cli/status_order.h"

#include <string.h>
#include <strings.h>

#include "supervisor/client/format.h"
#include "supervisor/config/invocation.h"

static const struct sort_field {
    const char *name;
    const char *app_key;    /* a string member of the app, or nullptr */
    const char *worker_key; /* a numeric member of the worker, or nullptr */
    bool is_reversed;
} sort_fields[] = {
    { "id" },
    { "name", .app_key = "name" },
    { "namespace", .app_key = "namespace" },
    { "status", .app_key = "state" },
    { "pid", .worker_key = "pid" },
    { "cpu", .worker_key = "cpu_percent" },
    { "memory", .worker_key = "rss_bytes" },
    /* PM2 sorts this field by start time, so the oldest worker is first. */
    { "uptime", .worker_key = "uptime_ms", .is_reversed = true },
};

int status_order_parse(const char *text, struct status_order *order, struct error *err)
{
    size_t length = strcspn(text, ":");
    const char *direction = text[length] ? text + length + 1 : "asc";
    *order = (struct status_order){ .is_descending = strcasecmp(direction, "desc") == 0 };
    for (size_t i = 0; i < countof(sort_fields); i++)
        if (strlen(sort_fields[i].name) == length && strncasecmp(sort_fields[i].name, text, length) == 0)
            order->field = &sort_fields[i];
    if (order->field && (order->is_descending || strcasecmp(direction, "asc") == 0))
        return 0;
    return error_set(
        err, EUSAGE,
        "--sort %s: expected id, name, namespace, status, pid, cpu, memory or uptime, optionally "
        "followed by :asc or :desc",
        text);
}

const json_t *status_row_get_id(const struct status_row *row)
{
    return row->worker ? json_object_get(row->worker, "id")
                       : json_array_get(json_object_get(row->app, "ids"), 0);
}

static int compare_numbers(const json_t *a, const json_t *b)
{
    return (json_number_value(a) > json_number_value(b)) - (json_number_value(a) < json_number_value(b));
}

static int compare_rows(const void *left, const void *right, void *context)
{
    const struct status_row *a = left, *b = right;
    const struct status_order *order = context;
    const struct sort_field *field = order->field;
    int id_order = compare_numbers(status_row_get_id(a), status_row_get_id(b)), result = id_order;
    if (field->app_key)
        result = strcmp(get_text_member(a->app, field->app_key), get_text_member(b->app, field->app_key));
    else if (field->worker_key)
        result = compare_numbers(json_object_get(a->worker, field->worker_key),
                                 json_object_get(b->worker, field->worker_key));
    if (result == 0)
        return id_order;
    return order->is_descending != field->is_reversed ? -result : result;
}

void status_order_sort_rows(struct status_order order, struct status_row *rows, size_t count)
{
    if (order.field && count > 0)
        qsort_r(rows, count, sizeof *rows, compare_rows, &order);
}
