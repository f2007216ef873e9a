/* The API's reports from the history. They need no primary, and also cover deleted apps. */
#include <stdatomic.h>
#include <string.h>

#include "supervisor/client/control_client.h"
#include "supervisor/client/time_argument.h"
#include "supervisor/config/config.h"
#include "supervisor/dashboard/api_handlers.h"
#include "supervisor/history/query.h"

constexpr int DEFAULT_ROW_LIMIT = 100;
constexpr int MAX_ROW_LIMIT = 5000;
constexpr msec_t MIN_FLUSH_INTERVAL_MS = 2000;
constexpr msec_t FLUSH_TIMEOUT_MS = 2000;
/* In a longer range, the last minute is less than one step. */
constexpr msec_t MAX_FLUSHED_RANGE_MS = 6 * HISTORY_HOUR_MS;

static int64_t get_epoch_ms(void)
{
    return clock_get_usec(CLOCK_REALTIME) / 1000;
}

static int parse_time_parameter(const struct api_request *request, const char *name, int64_t *epoch_ms,
                                struct error *err)
{
    const char *text = json_get_string(request->parameters, name);
    if (text && !time_argument_parse(text, get_epoch_ms(), epoch_ms))
        return error_set(err, EINVAL,
                         "%s must be a duration such as 90m, or a time such as 2027-01-07T03:00Z", name);
    return 0;
}

/* Leaves a time of `filter` unchanged if its parameter is absent. */
static int parse_filter(const struct api_request *request, struct history_filter *filter, struct error *err)
{
    int64_t limit = DEFAULT_ROW_LIMIT;
    if (parse_time_parameter(request, "since", &filter->since_ms, err) < 0 ||
        parse_time_parameter(request, "until", &filter->until_ms, err) < 0 ||
        api_request_get_integer(request, "limit", 1, MAX_ROW_LIMIT, &limit, err) < 0)
        return -err->code;
    if (filter->until_ms && filter->until_ms < filter->since_ms)
        return error_set(err, EINVAL, "until is earlier than since");
    filter->app = request->path_argument;
    filter->limit = (int)limit;
    return 0;
}

/* If the primary does not respond, only the samples of the last minute are missing. */
static void request_flush(struct client *client)
{
    static _Atomic int64_t last_flush_ms;
    int64_t now_ms = clock_get_usec(CLOCK_MONOTONIC) / 1000, previous_ms = last_flush_ms;
    if (now_ms - previous_ms < MIN_FLUSH_INTERVAL_MS ||
        !atomic_compare_exchange_strong(&last_flush_ms, &previous_ms, now_ms))
        return;
    struct error ignored;
    AUTO_JSON json_t *response = nullptr;
    if (client_send(client, json_pack("{ss}", "do", "flush_history"), &ignored) == 0)
        client_receive(client, FLUSH_TIMEOUT_MS, &response, &ignored);
}

static int open_store(struct history_store *store, bool should_flush, struct error *err)
{
    AUTO_CLIENT struct client client = CLIENT_INIT;
    int result = client_connect(&client, nullptr, err);
    if (result < 0 && result != -ESRCH)
        return result;
    if (result == 0 && should_flush)
        request_flush(&client);
    return history_store_open(store, client.paths.state_directory, err);
}

/* Adds the chart's markers. The `events` route costs a status report of every app, and this query does not.
 */
static int add_events(const struct api_request *request, struct history_store *store,
                      struct history_filter filter, json_t *series, struct error *err)
{
    AUTO_JSON json_t *events = nullptr;
    filter.limit = 0;
    if (history_query_events(store, &filter, &events, err) < 0)
        return -err->code;
    json_t *selected = api_select_events(request, events, MAX_ROW_LIMIT), *event;
    size_t i;
    json_array_foreach (selected, i, event) {
        const char *text = json_get_string(event, "text") ?: "";
        json_object_set_new(event, "text", json_from_sized_text(text, strcspn(text, "\n")));
    }
    return json_object_set_new(series, "events", selected) < 0 ? error_no_memory(err) : 0;
}

json_t *api_get_series(struct api_request *request, struct error *err)
{
    AUTO_HISTORY_STORE struct history_store store = {};
    int64_t now_ms = get_epoch_ms(), slot = HISTORY_ALL_SLOTS;
    struct history_filter filter = { .since_ms = now_ms - HISTORY_HOUR_MS };
    AUTO_JSON json_t *series = nullptr;
    if (parse_filter(request, &filter, err) < 0 ||
        api_request_get_integer(request, "slot", 0, MAX_WORKERS - 1, &slot, err) < 0 ||
        open_store(&store, now_ms - filter.since_ms <= MAX_FLUSHED_RANGE_MS, err) < 0 ||
        history_query_series(&store, &filter, (int)slot, 0, &series, err) < 0 ||
        (json_object_get(request->parameters, "kinds") &&
         add_events(request, &store, filter, series, err) < 0))
        return nullptr;
    json_object_set_new(series, "since", json_integer(filter.since_ms));
    json_object_set_new(series, "until", json_integer(filter.until_ms ?: now_ms));
    return json_incref(series);
}

static json_t *query_rows(const struct api_request *request, typeof(history_query_events) *query,
                          bool should_flush, struct error *err)
{
    AUTO_HISTORY_STORE struct history_store store = {};
    struct history_filter filter = {};
    json_t *rows = nullptr;
    if (parse_filter(request, &filter, err) < 0 || open_store(&store, should_flush, err) < 0 ||
        query(&store, &filter, &rows, err) < 0)
        return nullptr;
    return rows;
}

static int query_crash_groups(struct history_store *store, const struct history_filter *filter,
                              json_t **result, struct error *err)
{
    return history_query_crashes(store, filter, true, result, err);
}

json_t *api_get_crashes(struct api_request *request, struct error *err)
{
    return query_rows(request, query_crash_groups, false, err);
}

json_t *api_get_stalls(struct api_request *request, struct error *err)
{
    return query_rows(request, history_query_stalls, true, err);
}

json_t *api_get_job_runs(struct api_request *request, struct error *err)
{
    return query_rows(request, history_query_job_runs, false, err);
}
