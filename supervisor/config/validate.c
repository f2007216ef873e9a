/* Validates a resolved config: conflicting settings, address collisions and log paths. */
#include <libgen.h>
#include <string.h>

#include "supervisor/base/log_paths.h"
#include "supervisor/config/app_definition.h"
#include "supervisor/config/path.h"
#include "supervisor/config/resolve.h"

constexpr unsigned MAX_PORT = 65535;

/* An address that an app or the primary binds, with `port_count` consecutive ports. */
struct bound_range {
    struct address address;
    unsigned port_count;
    const char *owner;
    const char *share_label; /* the value of share_port, or nullptr */
};

struct bound_range_list {
    struct bound_range *items;
    size_t count;
};

static bool uses_shared_socket(const struct app_config *config)
{
    for (size_t i = 0; i < config->listen.count; i++)
        if (config->listen.items[i].any.sa_family == AF_UNIX)
            return true;
    return config->dispatch == DISPATCH_SHARED;
}

static const char *find_setting_conflict(const struct app_config *config)
{
    bool is_plain = config->runtime == RUNTIME_PLAIN,
         has_multiple_workers = config->workers.max > 1 || config->spares > 0;
    const struct {
        bool is_violated;
        const char *text;
    } rules[] = {
        { is_plain && config->dispatch == DISPATCH_ROUND_ROBIN,
          "dispatch = round-robin needs a Node or native worker, which can be handed a connection; use "
          "reuseport" },
        { config->sticky && config->dispatch == DISPATCH_SHARED,
          "sticky needs dispatch = reuseport or round-robin: a shared socket cannot choose a worker" },
        { config->sticky && config->port_per_worker,
          "sticky and port_per_worker exclude each other: with a port for each worker, the proxy chooses" },
        { config->share_port && (config->sticky || config->port_per_worker),
          "share_port excludes sticky and port_per_worker: another app's workers would get the clients too" },
        { config->spares > 0 && config->port_per_worker,
          "spares and port_per_worker exclude each other: a spare has no port of its own" },
        { is_plain && config->spares > 0 && uses_shared_socket(config),
          "a plain program's spare would take traffic from a shared or Unix socket: leave out spares" },
        { config->socket_activation && config->listen.count == 0,
          "socket_activation needs listen, to specify which sockets to pass" },
        { config->socket_activation && !is_plain, "socket_activation needs runtime = plain" },
        { is_plain && config->listen.count > 0 && !config->adopt && !config->socket_activation,
          "listen needs adopt or socket_activation: a plain program has no other way to get the socket" },
        { config->health_url && config->health_command, "health_url and health_command exclude each other" },
        { config->schedule && config->cron_restart, "schedule and cron_restart exclude each other" },
        { config->schedule && has_multiple_workers,
          "a scheduled job runs in one process: leave out workers and spares" },
        { config->timeout > 0 && !config->schedule,
          "timeout limits a scheduled run and needs schedule; see also ready_timeout and hang_timeout" },
    };
    for (size_t i = 0; i < countof(rules); i++)
        if (rules[i].is_violated)
            return rules[i].text;
    return nullptr;
}

static bool ranges_conflict(const struct bound_range *a, const struct bound_range *b)
{
    unsigned a_port = address_get_port(&a->address), b_port = address_get_port(&b->address);
    if (a->address.any.sa_family == AF_UNIX)
        return address_is_equal(&a->address, &b->address);
    if (a->share_label && b->share_label && strcmp(a->share_label, b->share_label) == 0 &&
        a->owner != b->owner && address_is_equal(&a->address, &b->address))
        return false;
    if (a->address.any.sa_family != b->address.any.sa_family || a_port == 0 || b_port == 0 ||
        a_port + a->port_count <= b_port || b_port + b->port_count <= a_port)
        return false;
    struct address host = b->address;
    address_set_port(&host, a_port);
    return address_is_equal(&a->address, &host) || address_is_wildcard(&a->address) ||
           address_is_wildcard(&host);
}

static int add_range(struct bound_range_list *ranges, const struct bound_range *range, struct error *err)
{
    if (range->address.length == 0)
        return 0;
    if (address_get_port(&range->address) + range->port_count - 1 > MAX_PORT)
        return error_set(err, EINVAL, "port_per_worker takes %s past port %d",
                         address_format(&range->address).text, MAX_PORT);
    for (const struct bound_range *other = ranges->items; other < ranges->items + ranges->count; other++)
        if (ranges_conflict(range, other))
            return error_set(err, EADDRINUSE, "%s collides with %s, where %s listens",
                             address_format(&range->address).text, address_format(&other->address).text,
                             other->owner);
    ranges->items = exit_if_null(reallocarray(ranges->items, ranges->count + 1, sizeof *range));
    ranges->items[ranges->count++] = *range;
    return 0;
}

static int validate_app(const json_t *json, struct bound_range_list *ranges, struct error *err)
{
    __attribute__((cleanup(app_definition_deinit))) struct app_definition definition;
    if (app_definition_from_json(json, &definition, err) < 0)
        return -err->code;
    const struct app_config *config = &definition.config;
    const char *conflict = find_setting_conflict(config);
    if (conflict)
        return error_set(err, EINVAL, "%s", conflict);
    if (config->sticky && config->workers.max > MAX_STICKY_WORKERS)
        return error_set(err, EINVAL, "sticky takes at most %d workers", MAX_STICKY_WORKERS);
    for (size_t i = 0; i < config->listen.count; i++) {
        const struct address *address = &config->listen.items[i];
        bool has_port_range = config->port_per_worker && address_get_port(address);
        struct bound_range range = { *address, has_port_range ? config->workers.max : 1,
                                     json_get_string(json, "name"),
                                     json_get_string(json_object_get(json, "settings"), "share_port") };
        if (add_range(ranges, &range, err) < 0)
            return -err->code;
    }
    return 0;
}

static int validate_apps(const json_t *resolved_config, const struct string_list *origins,
                         struct bound_range_list *ranges, struct error *err)
{
    __attribute__((cleanup(primary_definition_deinit))) struct primary_definition primary;
    if (primary_definition_from_json(json_object_get(resolved_config, "settings"), &primary, err) < 0 ||
        add_range(ranges, &(struct bound_range){ primary.config.admin, 1, "admin" }, err) < 0 ||
        add_range(ranges, &(struct bound_range){ primary.config.agent, 1, "agent" }, err) < 0)
        return -err->code;
    AUTO_JSON json_t *names = exit_if_null(json_object());
    for (size_t i = 0; i < origins->count; i++) {
        const json_t *app = json_array_get(json_object_get(resolved_config, "apps"), i);
        const char *name = json_get_string(app, "name");
        if (json_object_get(names, name))
            return error_set(err, EEXIST, "%s: another app has the name \"%s\"", origins->items[i], name);
        json_object_set_new(names, name, json_true());
        if (validate_app(app, ranges, err) < 0)
            return *origins->items[i] ? error_wrap(err, "%s", origins->items[i]) : -err->code;
    }
    return 0;
}

int resolved_config_validate(const json_t *resolved_config, const struct string_list *origins,
                             struct error *err)
{
    struct bound_range_list ranges = {};
    int result = validate_apps(resolved_config, origins, &ranges, err);
    free(ranges.items);
    return result;
}

/* Returns 0 or a positive errno. The logger creates missing directories, so the nearest existing ancestor
 * is checked. */
static int check_writable(const char *path)
{
    AUTO_FREE char *copy = text_copy(path);
    char *ancestor = copy;
    while (access(ancestor, F_OK) < 0 && errno == ENOENT)
        ancestor = dirname(ancestor);
    return path_is_directory(path) ? EISDIR : access(ancestor, W_OK) < 0 ? errno : 0;
}

void app_definition_check_log_paths(const json_t *definition, struct string_list *warnings)
{
    static const char *const keys[] = { "out_file", "error_file", "log_file" };
    for (size_t i = 0; i < countof(keys); i++) {
        const char *path = json_get_string(json_object_get(definition, "settings"), keys[i]);
        int error_code = path && path[0] == '/' && !log_path_is_device(path) ? check_writable(path) : 0;
        if (error_code)
            string_list_pushf(warnings, "%s: this user cannot write the log %s: %s",
                              json_get_string(definition, "name"), path, strerror(error_code));
    }
}
