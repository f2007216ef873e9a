#include "supervisor/triggers/watch.h"

#include <string.h>

#include "supervisor/base/channel.h"
#include "supervisor/base/log.h"
#include "supervisor/base/spawn.h"
#include "supervisor/core/app.h"
#include "supervisor/triggers/watcher.h"

constexpr msec_t MIN_DELAY_MS = 100;
constexpr msec_t RESPAWN_DELAY_MS = 1000;

struct watch {
    struct watch *next;
    struct app_definition definition; /* an owned copy */
    watch_callback *on_change;
    void *context;
    ev_timer delay_timer;
    char *changed_path;

    struct channel channel, previous_channel; /* to the watcher, and to the one from before an upgrade */
    ev_timer respawn_timer;
    bool has_scanned;
    bool is_failure_logged; /* since a watcher last completed its scan */
};

static struct watch *watches;
static json_t *output_files_message; /* as last sent */

void watch_restart_delay(struct watch *watch)
{
    ev_timer_again(EV_DEFAULT, &watch->delay_timer);
}

bool watch_is_pending(const struct watch *watch)
{
    return ev_is_active(&watch->delay_timer);
}

static void on_delay_elapsed(struct ev_loop *loop, ev_timer *timer, int)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, delay_timer);
    ev_timer_stop(loop, timer);
    watch->on_change(watch->context, watch->changed_path ?: "a watched file");
}

static void schedule_respawn(struct watch *watch, const char *reason)
{
    if (!watch->is_failure_logged)
        log_printf(LOG_ERR, "%s: cannot watch its files: %s", watch->definition.config.name, reason);
    watch->is_failure_logged = true;
    ev_timer_again(EV_DEFAULT, &watch->respawn_timer);
}

static void handle_message(struct watch *watch, const json_t *message)
{
    const char *changed_path = json_get_string(message, "changed");
    if (changed_path) {
        free(watch->changed_path);
        watch->changed_path = strdup(changed_path);
        watch_restart_delay(watch);
    }
    if (json_get_string(message, "warning"))
        log_printf(LOG_WARNING, "%s: %s", watch->definition.config.name, json_get_string(message, "warning"));
    if (json_get_string(message, "error"))
        schedule_respawn(watch, json_get_string(message, "error"));
}

static void on_message(struct channel *channel, const json_t *message)
{
    struct watch *watch = CONTAINER_OF(channel, struct watch, channel);
    handle_message(watch, message);
    if (json_get_bool(message, "scanned")) {
        watch->has_scanned = true;
        watch->is_failure_logged = false;
        /* The previous watcher exits at the end of its input, after it has reported its remaining events. */
        if (watch->previous_channel.options)
            shutdown(watch->previous_channel.reader.fd, SHUT_WR);
    }
}

static size_t on_data(struct channel *channel, const char *bytes, size_t size)
{
    return watcher_parse_messages(channel, bytes, size, on_message);
}

static void on_closed(struct channel *channel, int)
{
    schedule_respawn(CONTAINER_OF(channel, struct watch, channel), "the watcher process exited");
}

static void on_previous_message(struct channel *channel, const json_t *message)
{
    if (json_get_string(message, "changed"))
        handle_message(CONTAINER_OF(channel, struct watch, previous_channel), message);
}

static size_t on_previous_data(struct channel *channel, const char *bytes, size_t size)
{
    return watcher_parse_messages(channel, bytes, size, on_previous_message);
}

static void on_previous_closed(struct channel *, int)
{
}

static const struct channel_options current_options = {
    .on_data = on_data,
    .on_closed = on_closed,
    .input_limit = WATCHER_QUEUE_LIMIT,
    .output_limit = WATCHER_QUEUE_LIMIT,
};
static const struct channel_options previous_options = {
    .on_data = on_previous_data,
    .on_closed = on_previous_closed,
    .input_limit = WATCHER_QUEUE_LIMIT,
    .output_limit = WATCHER_QUEUE_LIMIT,
};

static json_t *build_output_files_message(void)
{
    json_t *paths = json_array();
    FOR_EACH (app, apps_get_first()) {
        const struct app_config *config = &app_get_definition(app)->config;
        const char *files[] = { config->out_file, config->error_file, config->log_file, config->pid_file };
        for (size_t i = 0; i < countof(files); i++)
            if (files[i])
                json_array_append_new(paths, json_string(files[i]));
    }
    return json_pack("{so}", "output_files", paths);
}

void watches_update_output_files(void)
{
    AUTO_JSON json_t *message = watches ? build_output_files_message() : nullptr;
    if (!message || json_equal(message, output_files_message))
        return;
    json_decref(output_files_message);
    output_files_message = json_incref(message);
    FOR_EACH (watch, watches)
        channel_send_json(&watch->channel, message, nullptr, 0);
}

static int spawn_watcher(struct watch *watch, struct error *err)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) < 0)
        return error_sys(err, "create a socket pair");
    AUTO_CLOSE int primary_fd = fds[0];
    AUTO_CLOSE int watcher_fd = fds[1];
    struct spawn_options options = {
        .program = "/proc/self/exe", /* the running release, even if another has been installed over it */
        .argv = (char *[]){ "droverd", "--watcher", "3", nullptr },
        .stdio = { -1, -1, -1 },
        .inherited_fds = { { watcher_fd }, 1 },
    };
    if (spawn_process(&options, err) < 0)
        return -err->code;
    channel_open(&watch->channel, &current_options, take_fd(&primary_fd));
    AUTO_JSON json_t *message =
        json_pack("{so}", "definition", json_loads(watch->definition.json, 0, nullptr));
    if (message && output_files_message &&
        channel_send_json(&watch->channel, output_files_message, nullptr, 0) &&
        channel_send_json(&watch->channel, message, nullptr, 0))
        return 0;
    channel_close(&watch->channel);
    return error_no_memory(err);
}

static void start_watcher(struct watch *watch)
{
    struct error err;
    ev_timer_stop(EV_DEFAULT, &watch->respawn_timer);
    channel_close(&watch->channel);
    watches_update_output_files();
    if (spawn_watcher(watch, &err) < 0)
        schedule_respawn(watch, err.text);
}

static void on_respawn_timer(struct ev_loop *, ev_timer *timer, int)
{
    start_watcher(CONTAINER_OF(timer, struct watch, respawn_timer));
}

void watch_free(struct watch *watch)
{
    if (!watch)
        return;
    LIST_UNLINK(watches, watch);
    channel_close(&watch->channel);
    channel_close(&watch->previous_channel);
    ev_timer_stop(EV_DEFAULT, &watch->delay_timer);
    ev_timer_stop(EV_DEFAULT, &watch->respawn_timer);
    free(watch->changed_path);
    app_definition_deinit(&watch->definition);
    free(watch);
}

static bool are_lists_equal(const struct string_list *a, const struct string_list *b)
{
    for (size_t i = 0; a->count == b->count && i < a->count; i++)
        if (strcmp(a->items[i], b->items[i]) != 0)
            return false;
    return a->count == b->count;
}

static bool are_watch_settings_equal(const struct app_definition *a, const struct app_definition *b)
{
    return are_lists_equal(&a->config.watch, &b->config.watch) &&
           are_lists_equal(&a->config.ignore_watch, &b->config.ignore_watch) &&
           are_lists_equal(&a->config.watch_extensions, &b->config.watch_extensions) &&
           a->config.watch_delay == b->config.watch_delay && strcmp(a->real_cwd, b->real_cwd) == 0;
}

struct watch *watch_update(struct watch *old, const struct app_definition *definition,
                           watch_callback *on_change, void *context)
{
    if (old && are_watch_settings_equal(&old->definition, definition))
        return old;
    watch_free(old);
    if (definition->config.watch.count == 0)
        return nullptr;
    struct error err;
    AUTO_JSON json_t *json = json_loads(definition->json, 0, nullptr);
    struct watch *watch = calloc(1, sizeof *watch);
    if (!watch || app_definition_from_json(json, &watch->definition, &err) < 0) {
        log_printf(LOG_ERR, "%s: cannot watch its files: %s", definition->config.name,
                   watch ? err.text : "out of memory");
        free(watch);
        return nullptr;
    }
    watch->on_change = on_change;
    watch->context = context;
    ev_timer_init(&watch->delay_timer, on_delay_elapsed, 0,
                  msec_to_seconds(MAX(definition->config.watch_delay, MIN_DELAY_MS)));
    ev_timer_init(&watch->respawn_timer, on_respawn_timer, 0, msec_to_seconds(RESPAWN_DELAY_MS));
    LIST_ADD_LAST(watches, watch);
    start_watcher(watch);
    return watch;
}

json_t *watch_serialize_watcher(const struct watch *watch)
{
    if (!watch)
        return json_object();
    return channel_serialize(
        watch->has_scanned || !watch->previous_channel.options ? &watch->channel : &watch->previous_channel);
}

int watch_deserialize_watcher(struct watch *watch, const json_t *state, struct error *err)
{
    return watch ? channel_deserialize(&watch->previous_channel, &previous_options, state, err) : 0;
}
