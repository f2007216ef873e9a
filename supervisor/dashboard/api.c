#include "supervisor/dashboard/api.h"

#include <microhttpd.h>
#include <pthread.h>
#include <semaphore.h>

#include "supervisor/client/format.h"
#include "supervisor/config/text.h"
#include "supervisor/dashboard/api_handlers.h"
#include "supervisor/dashboard/status_cache.h"

/* Requests of one class wait only for each other, so a slow log search delays no chart. */
enum concurrency_class { UNLIMITED, REPORT_QUERY, LOG_QUERY, CONCURRENCY_CLASS_COUNT };
constexpr unsigned MAX_CONCURRENT_QUERIES = 4;

constexpr msec_t MAX_APP_LOOKUP_AGE_MS = 2000;

static const struct route {
    const char *method, *pattern; /* a * in `pattern` matches one path segment */
    api_handler *handle;
    const char *parameter_names; /* separated by spaces */
    enum concurrency_class concurrency_class;
    bool accepts_deleted_app;
} routes[] = {
    { "GET", "status", api_get_status, "" },
    { "GET", "apps", api_get_apps, "" },
    { "GET", "apps/*", api_get_app, "", REPORT_QUERY },
    { "GET", "apps/*/logs", api_get_logs, "lines stream grep since until", LOG_QUERY },
    { "GET", "apps/*/releases", api_get_releases, "", REPORT_QUERY },
    { "GET", "apps/*/events", api_get_events, "since until limit kinds", REPORT_QUERY },
    { "GET", "apps/*/series", api_get_series, "since until slot kinds", REPORT_QUERY,
      .accepts_deleted_app = true },
    { "GET", "apps/*/crashes", api_get_crashes, "since until limit", REPORT_QUERY,
      .accepts_deleted_app = true },
    { "GET", "apps/*/stalls", api_get_stalls, "since until limit", REPORT_QUERY,
      .accepts_deleted_app = true },
    { "GET", "apps/*/runs", api_get_job_runs, "since until limit", REPORT_QUERY,
      .accepts_deleted_app = true },
    { "GET", "crashes", api_get_crashes, "since until limit", REPORT_QUERY },
    { "GET", "events", api_get_events, "since until limit kinds", REPORT_QUERY },
    { "GET", "operations", api_get_operations, "" },
    { "GET", "operations/*", api_get_operation, "wait" },
    { "POST", "apps/*/reload", api_reload_app, "wait" },
    { "POST", "apps/*/restart", api_restart_app, "wait" },
    { "POST", "apps/*/stop", api_stop_app, "wait" },
    { "POST", "apps/*/start", api_start_app, "wait" },
    { "POST", "apps/*/scale", api_scale_app, "wait workers" },
    { "POST", "apps/*/rollback", api_roll_back_app, "wait release" },
};

static unsigned get_http_status(int error_code)
{
    static const struct {
        int error_code;
        unsigned http_status;
    } statuses[] = {
        { EINVAL, MHD_HTTP_BAD_REQUEST },
        { EROFS, MHD_HTTP_FORBIDDEN },
        { ENOENT, MHD_HTTP_NOT_FOUND },
        { ENOTSUP, MHD_HTTP_METHOD_NOT_ALLOWED },
        { EALREADY, MHD_HTTP_CONFLICT },
        { EBUSY, MHD_HTTP_TOO_MANY_REQUESTS },
        { EREMOTEIO, MHD_HTTP_BAD_GATEWAY },
        { ESRCH, MHD_HTTP_SERVICE_UNAVAILABLE },
        { ECANCELED, MHD_HTTP_SERVICE_UNAVAILABLE },
        { ETIMEDOUT, MHD_HTTP_GATEWAY_TIMEOUT },
    };
    for (size_t i = 0; i < countof(statuses); i++)
        if (statuses[i].error_code == error_code)
            return statuses[i].http_status;
    return MHD_HTTP_INTERNAL_SERVER_ERROR;
}

/* On a match, *argument is the decoded segment for the * of `pattern`, which the caller frees. */
static bool match_path(const char *pattern, const char *path, char **argument)
{
    const char *wildcard = strchr(pattern, '*');
    if (!wildcard)
        return strcmp(pattern, path) == 0;
    size_t prefix_length = (size_t)(wildcard - pattern);
    if (strncmp(pattern, path, prefix_length) != 0)
        return false;
    const char *segment = path + prefix_length;
    size_t length = strcspn(segment, "/");
    if (length == 0 || strcmp(wildcard + 1, segment + length) != 0)
        return false;
    text_replace(argument, text_printf("%.*s", (int)length, segment));
    size_t decoded_length = MHD_http_unescape(*argument);
    return decoded_length == strlen(*argument);
}

static const struct route *find_route(const struct api_request *request, char **argument, struct error *err)
{
    error_set(err, ENOENT, "/api/v1/%s does not exist", request->path);
    for (const struct route *route = routes; route < routes + countof(routes); route++) {
        if (!match_path(route->pattern, request->path, argument))
            continue;
        if (strcmp(route->method, request->method) == 0)
            return route;
        error_set(err, ENOTSUP, "/api/v1/%s requires the method %s", request->path, route->method);
    }
    return nullptr;
}

static int check_request(const struct api_request *request, const struct route *route, struct error *err)
{
    if (request->is_read_only && strcmp(route->method, "GET") != 0)
        return error_set(err, EROFS, "the dashboard was started with --read-only");
    const char *name;
    const json_t *value;
    json_object_foreach (request->parameters, name, value)
        if (!*name || strchr(name, ' ') || !is_word_in_list(name, route->parameter_names))
            return error_set(err, EINVAL, "unknown parameter '%s'", name);
    return 0;
}

/* Only an exact name is accepted: the CLI would also take `all`, a namespace, a pattern or a file. */
static json_t *find_app(const char *name, msec_t max_age, struct error *err)
{
    AUTO_JSON json_t *report = status_cache_get(max_age, err);
    if (!report || api_require_primary(report, err) < 0)
        return nullptr;
    size_t i;
    json_t *app;
    json_array_foreach (json_object_get(report, "apps"), i, app)
        if (strcmp(get_text_member(app, "name"), name) == 0)
            return json_incref(app);
    error_set(err, ENOENT, "no app is named '%s'", name);
    return nullptr;
}

static sem_t semaphores[CONCURRENCY_CLASS_COUNT];

static void init_semaphores(void)
{
    for (size_t i = 0; i < countof(semaphores); i++)
        sem_init(&semaphores[i], 0, i == UNLIMITED ? SEM_VALUE_MAX : MAX_CONCURRENT_QUERIES);
}

static json_t *route_request(struct api_request *request, struct error *err)
{
    AUTO_FREE char *argument = nullptr;
    const struct route *route = find_route(request, &argument, err);
    if (!route || check_request(request, route, err) < 0)
        return nullptr;
    AUTO_JSON json_t *app = nullptr;
    if (text_starts_with(route->pattern, "apps/*") && !route->accepts_deleted_app) {
        if (strcmp(route->method, "GET") == 0)
            app = find_app(argument, MAX_APP_LOOKUP_AGE_MS, err);
        if (!app && !(app = find_app(argument, 0, err)))
            return nullptr;
    }
    request->path_argument = argument;
    request->app = app;

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_semaphores);
    TEMP_FAILURE_RETRY(sem_wait(&semaphores[route->concurrency_class]));
    json_t *body = route->handle(request, err);
    sem_post(&semaphores[route->concurrency_class]);
    request->path_argument = nullptr;
    request->app = nullptr;
    return body;
}

json_t *api_build_error(const char *message)
{
    return json_pack("{so}", "error", json_from_text(message));
}

json_t *api_handle_request(struct api_request *request)
{
    struct error err = {};
    request->http_status = MHD_HTTP_OK;
    json_t *body = route_request(request, &err);
    if (body)
        return body;
    request->http_status = get_http_status(err.code);
    return api_build_error(err.text);
}
