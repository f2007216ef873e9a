/* The API's reports that come from the primary or from a `drover` command. */
#include <inttypes.h>
#include <limits.h>
#include <regex.h>

#include "supervisor/client/format.h"
#include "supervisor/config/text.h"
#include "supervisor/dashboard/api_handlers.h"
#include "supervisor/dashboard/cli_process.h"
#include "supervisor/dashboard/status_cache.h"

constexpr int64_t DEFAULT_LINE_COUNT = 200;
constexpr int64_t MAX_LINE_COUNT = 5000;
constexpr int64_t DEFAULT_EVENT_COUNT = 100;
constexpr int64_t MAX_EVENT_COUNT = 5000;

int api_require_primary(const json_t *report, struct error *err)
{
    return json_is_object(json_object_get(report, "primary"))
               ? 0
               : error_set(err, ESRCH, "no primary is running");
}

json_t *api_get_status(struct api_request *request, struct error *err)
{
    AUTO_JSON json_t *report = status_cache_get(0, err);
    if (!report)
        return nullptr;
    char host_name[HOST_NAME_MAX + 1] = "";
    gethostname(host_name, sizeof host_name - 1);
    return json_pack("{sI so sb sO sO}", "time", (json_int_t)(clock_get_usec(CLOCK_REALTIME) / 1000), "host",
                     json_from_text(host_name), "read_only", request->is_read_only, "primary",
                     json_object_get(report, "primary"), "apps", json_object_get(report, "apps"));
}

json_t *api_get_apps(struct api_request *, struct error *err)
{
    AUTO_JSON json_t *report = status_cache_get(0, err);
    return report && api_require_primary(report, err) == 0 ? json_incref(json_object_get(report, "apps"))
                                                           : nullptr;
}

/* Returns `setting` as text, without the value of any shell assignment: a command can set variables. */
static json_t *redact_setting(const json_t *setting, const regex_t *assignment)
{
    if (json_is_array(setting)) {
        json_t *elements = json_array();
        for (size_t i = 0; i < json_array_size(setting); i++)
            json_array_append_new(elements, redact_setting(json_array_get(setting, i), assignment));
        return elements;
    }
    AUTO_BUFFER struct buffer original = {}, redacted = {};
    json_to_bytes(setting, &original);
    const char *cursor = buffer_get_text(&original);
    for (regmatch_t matches[2]; regexec(assignment, cursor, countof(matches), matches, 0) == 0;
         cursor += matches[0].rm_eo)
        buffer_printf(&redacted, "%.*s***", (int)matches[1].rm_eo, cursor);
    buffer_puts(&redacted, cursor);
    return json_from_text(buffer_get_text(&redacted));
}

/* Replaces the "definition" of `app`, whose argv may contain environment values, with selected members. */
static int redact_definition(json_t *app, struct error *err)
{
    static const char assignment_pattern[] = "((^|[[:space:];&|(\"'])[A-Za-z_][A-Za-z0-9_]*=)"
                                             "(\"(\\\\.|[^\"\\])*\"|'[^']*'|\\\\.|[^[:space:]])*";
    regex_t assignment;
    if (regcomp(&assignment, assignment_pattern, REG_EXTENDED) != 0)
        return error_no_memory(err);
    json_t *definition = json_object_get(app, "definition"), *settings = json_object(), *setting;
    const char *key;
    json_object_foreach (json_object_get(definition, "settings"), key, setting)
        json_object_set_new(settings, key, redact_setting(setting, &assignment));
    regfree(&assignment);
    json_object_set_new(app, "settings", settings);
    json_object_set_new(app, "single_instance", json_boolean(json_get_bool(definition, "single_instance")));
    json_object_del(app, "definition");
    return 0;
}

/* The parameters since, until and grep are passed on as flags. */
static void build_arguments(const char *command, const struct api_request *request,
                            struct string_list *arguments)
{
    string_list_push(arguments, command);
    string_list_push(arguments, "--json");
    if (request->app)
        cli_add_app_argument(arguments, request->path_argument);
    static const char *const flag_names[] = { "grep", "since", "until" };
    for (size_t i = 0; i < countof(flag_names); i++) {
        const char *value = json_get_string(request->parameters, flag_names[i]);
        if (value && *value)
            string_list_pushf(arguments, "--%s=%s", flag_names[i], value);
    }
}

static json_t *query_app(const char *command, const struct api_request *request, struct error *err)
{
    AUTO_STRING_LIST struct string_list arguments = {};
    build_arguments(command, request, &arguments);
    return cli_query_json(&arguments, err);
}

json_t *api_get_app(struct api_request *request, struct error *err)
{
    AUTO_JSON json_t *apps = query_app("describe", request, err);
    json_t *app = json_array_get(apps, 0);
    return app && redact_definition(app, err) == 0 ? json_incref(app) : nullptr;
}

json_t *api_get_releases(struct api_request *request, struct error *err)
{
    return query_app("releases", request, err);
}

json_t *api_select_events(const struct api_request *request, const json_t *events, size_t limit)
{
    AUTO_FREE char *kinds = text_copy(get_text_member(request->parameters, "kinds"));
    for (char *comma = kinds; (comma = strchr(comma, ','));)
        *comma = ' ';
    json_t *selected = json_array();
    for (size_t i = json_array_size(events); i-- > 0 && json_array_size(selected) < limit;)
        if (!*kinds || is_word_in_list(get_text_member(json_array_get(events, i), "kind"), kinds))
            json_array_append(selected, json_array_get(events, i));
    return selected;
}

json_t *api_get_events(struct api_request *request, struct error *err)
{
    int64_t limit = DEFAULT_EVENT_COUNT;
    if (api_request_get_integer(request, "limit", 1, MAX_EVENT_COUNT, &limit, err) < 0)
        return nullptr;
    AUTO_JSON json_t *events = query_app("events", request, err);
    return events ? api_select_events(request, events, (size_t)limit) : nullptr;
}

static int build_log_arguments(const struct api_request *request, int64_t line_count,
                               struct string_list *arguments, struct error *err)
{
    build_arguments("logs", request, arguments);
    /* A time range makes it a search, which merges the files in time order and reports each line's time. */
    if (!*get_text_member(request->parameters, "until"))
        string_list_push(arguments, "--until=now");
    string_list_pushf(arguments, "--lines=%" PRId64, line_count);
    const char *stream = json_get_string(request->parameters, "stream");
    if (stream && strcmp(stream, "out") != 0 && strcmp(stream, "err") != 0)
        return error_set(err, EINVAL, "stream must be out or err");
    if (stream)
        string_list_pushf(arguments, "--%s", stream);
    return 0;
}

static json_t *search_logs(const struct api_request *request, int64_t line_count, const char *since,
                           struct error *err)
{
    AUTO_STRING_LIST struct string_list arguments = {};
    AUTO_BUFFER struct buffer output = {};
    if (build_log_arguments(request, line_count, &arguments, err) < 0)
        return nullptr;
    if (since)
        string_list_pushf(&arguments, "--since=%s", since);
    if (cli_run_query(&arguments, &output, err) < 0)
        return nullptr;
    json_t *lines = json_array();
    for (char *cursor = output.data, *line; (line = strsep(&cursor, "\n"));)
        json_array_append_new(lines, json_loads(line, JSON_ALLOW_NUL, nullptr));
    return lines;
}

json_t *api_get_logs(struct api_request *request, struct error *err)
{
    int64_t line_count = DEFAULT_LINE_COUNT;
    if (api_request_get_integer(request, "lines", 1, MAX_LINE_COUNT, &line_count, err) < 0)
        return nullptr;
    /* A search reads its whole time range, so short ranges are tried first. */
    static const char *const short_ranges[] = { "30s", "15m", "12h" };
    bool has_range =
        *get_text_member(request->parameters, "since") || *get_text_member(request->parameters, "until");
    for (size_t i = 0; !has_range && i < countof(short_ranges); i++) {
        json_t *lines = search_logs(request, line_count, short_ranges[i], err);
        if (!lines || (int64_t)json_array_size(lines) >= line_count)
            return lines;
        json_decref(lines);
    }
    return search_logs(request, line_count, nullptr, err);
}
