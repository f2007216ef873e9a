/* `drover describe`: prints the details of apps. */
#include <stdarg.h>
#include <string.h>

#include "supervisor/cli/commands.h"
#include "supervisor/cli/environment.h"
#include "supervisor/cli/status.h"
#include "supervisor/client/format.h"

/* Prints a labelled line, or nothing if the value is empty. */
PRINTF_LIKE(2) static void print_field(const char *label, const char *format, ...)
{
    AUTO_FREE char *value = nullptr;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&value, format, arguments) < 0)
        value = nullptr;
    va_end(arguments);
    if (!value || !*value)
        return;
    AUTO_BUFFER struct buffer escaped = {};
    terminal_escape(&escaped, value, strlen(value), false);
    terminal_print_styled(stdout, STYLE_DIM, "  %-18s ", label);
    puts(buffer_get_text(&escaped));
}

/* `values` is a string or an array of strings. */
static void print_list_field(const char *label, const json_t *values)
{
    AUTO_BUFFER struct buffer line = {};
    if (!json_is_array(values))
        json_to_bytes(values, &line);
    size_t i;
    const json_t *value;
    json_array_foreach (values, i, value) {
        const char *quote = json_is_string(value) && strchr(json_string_value(value), ' ') ? "'" : "";
        buffer_printf(&line, "%s%s", i ? " " : "", quote);
        json_to_bytes(value, &line);
        buffer_puts(&line, quote);
    }
    print_field(label, "%s", buffer_get_text(&line));
}

static void print_job(const json_t *job)
{
    const json_t *last_run = json_object_get(job, "last_run");
    json_int_t next_run = json_get_integer(job, "next_run"), started = json_get_integer(last_run, "started");
    print_field("next run", "%s", next_run ? format_time(next_run).text : "none");
    if (json_is_object(last_run))
        print_field("last run", "%s, for %s: %s", format_time(started).text,
                    format_duration(json_get_integer(last_run, "ended") - started).text,
                    get_text_member(last_run, "result"));
    print_field("runs", "%lld%s; %lld skipped while one ran; %lld missed while drover was down",
                json_get_integer(job, "runs"), json_get_bool(job, "running") ? ", one now" : "",
                json_get_integer(job, "skipped"), json_get_integer(job, "missed"));
}

static void print_slots(const json_t *app)
{
    static const char *const logs[][2] = { { "out_log", "out log" },
                                           { "error_log", "error log" },
                                           { "combined_log", "combined log" } };
    const json_t *slots = json_object_get(app, "slots"), *slot;
    size_t i;
    for (size_t log_index = 0; log_index < countof(logs); log_index++) {
        const char *previous_path = "";
        json_array_foreach (slots, i, slot) {
            const char *path = get_text_member(slot, logs[log_index][0]);
            if (targets_has_slot(app, (int)i) && strcmp(path, previous_path) != 0)
                print_field(logs[log_index][1], "%s", previous_path = path);
        }
    }
    json_array_foreach (slots, i, slot) {
        const json_t *last_exit = json_object_get(slot, "last_exit");
        if (json_is_object(last_exit) && targets_has_slot(app, (int)i))
            print_field("last exit", "slot %zu, %s, at %s", i, format_exit(last_exit).text,
                        format_time(json_get_integer(last_exit, "time")).text);
    }
}

static void print_app(const json_t *app)
{
    const json_t *definition = json_object_get(app, "definition"), *item;
    terminal_print_styled(stdout, STYLE_BOLD, "%s\n", get_text_member(app, "name"));
    print_field("status", "%s", get_text_member(app, "state"));
    print_field("serving", "%lld of %lld", json_get_integer(app, "serving"), json_get_integer(app, "count"));
    if (json_get_bool(definition, "single_instance"))
        print_field("mode", "single-instance: two copies never run; -i 1 lets a reload overlap them");
    print_field("restarts", "%lld", json_get_integer(app, "restarts"));
    print_field("generation", "%lld", json_get_integer(app, "generation"));
    print_field("created", "%s", format_time(json_get_integer(app, "created")).text);
    print_field("file", "%s", get_text_member(app, "file"));
    print_field("script", "%s", get_text_member(app, "script"));
    if (!json_equal(json_object_get(definition, "program"), json_object_get(definition, "script")))
        print_list_field("interpreter", json_object_get(definition, "program"));
    print_list_field("runs as", json_object_get(definition, "argv"));
    print_list_field("directory", json_object_get(definition, "directory"));
    size_t i;
    json_array_foreach (json_object_get(app, "listeners"), i, item)
        print_field("listens on", "%s%s, %lld queued", get_text_member(item, "bound"),
                    json_get_bool(item, "datagram") ? " (UDP)" : "", json_get_integer(item, "queued"));
    if (json_is_object(json_object_get(app, "job")))
        print_job(json_object_get(app, "job"));
    print_slots(app);

    terminal_print_styled(stdout, STYLE_BOLD, "settings\n");
    const char *key;
    json_object_foreach (json_object_get(definition, "settings"), key, item)
        print_list_field(key, item);
    if (json_object_get(definition, "env")) {
        AUTO_JSON json_t *variables = environment_from_definition(definition);
        terminal_print_styled(stdout, STYLE_BOLD, "environment\n");
        environment_print(variables, "  ");
    }
    putchar('\n');
}

static int run_describe(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    struct report_options options = { .include_detail = true,
                                      .include_env = invocation_get_flag(invocation, "show-env") };
    if (selection_open(&selection, options, invocation->argv, invocation->argc, err) < 0)
        return -err->code;
    if (json_array_size(selection.apps) == 0)
        return error_set(err, ENOENT, "none of those apps exists");
    if (invocation_get_flag(invocation, "json")) {
        terminal_print_json(selection.apps);
        return 0;
    }
    size_t i;
    const json_t *app;
    json_array_foreach (selection.apps, i, app)
        print_app(app);
    status_print(&selection);
    return 0;
}

const struct command command_describe = {
    .name = "describe",
    .aliases = "desc show info",
    .usage = "APP...",
    .help = "Show an app's command, settings, logs, last exits and scheduled runs.",
    .description =
        "It succeeds for any registered app, even a stopped one, so scripts can test whether an app exists.",
    .min_args = 1,
    .max_args = -1,
    .flags = (const struct command_flag[]){ SHOW_ENV_FLAG, JSON_FLAG, {} },
    .run = run_describe,
};
