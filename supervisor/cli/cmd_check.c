/* `drover check`: validates a config and prints what it would run. */
#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/config/app_definition.h"
#include "supervisor/config/config_source.h"
#include "supervisor/config/settings_types.h"
#include "supervisor/config/shell.h"

static void print_app(const struct app_definition *app)
{
    const struct app_config *config = &app->config;
    AUTO_BUFFER struct buffer line = {}, command = {};
    buffer_printf(&line, "%d", config->workers.min);
    if (config->workers.max > config->workers.min)
        buffer_printf(&line, " to %d", config->workers.max);
    buffer_printf(&line, " %s worker%s", type_runtime.choices[config->runtime],
                  config->workers.max > 1 ? "s" : "");
    if (config->is_single_instance)
        buffer_puts(&line, " (single-instance)");
    for (size_t i = 0; i < config->listen.count; i++)
        buffer_printf(&line, "%s%s", i ? ", " : " on ", address_format(&config->listen.items[i]).text);
    if (config->schedule)
        buffer_printf(&line, " at %s", config->schedule);
    for (size_t i = 0; i < app->argv.count; i++)
        shell_append_word(&command, i ? app->argv.items[i] : app->program);
    terminal_print_progress("%s: %s\n  runs %s\n  in %s", config->name, buffer_get_text(&line),
                            buffer_get_text(&command), app->real_cwd);
}

static int print_apps(const json_t *apps, struct error *err)
{
    for (size_t i = 0; i < json_array_size(apps); i++) {
        struct app_definition app;
        if (app_definition_from_json(json_array_get(apps, i), &app, err) < 0)
            return -err->code;
        print_app(&app);
        app_definition_deinit(&app);
    }
    terminal_print_progress("ok: %zu app%s", json_array_size(apps), json_array_size(apps) == 1 ? "" : "s");
    return 0;
}

static int run_check(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *resolved_config = nullptr;
    if (resolved_config_from_invocation(invocation, &resolved_config, err) < 0)
        return -err->code;
    const json_t *apps = json_object_get(resolved_config, "apps");
    if (!invocation_get_flag(invocation, "json"))
        return print_apps(apps, err);
    json_object_del(resolved_config, "source");
    for (size_t i = 0; !invocation_get_flag(invocation, "show-env") && i < json_array_size(apps); i++)
        json_object_del(json_array_get(apps, i), "env");
    terminal_print_json(resolved_config);
    return 0;
}

const struct command command_check = {
    .name = "check",
    .usage = "[TARGET] [-- ARGUMENTS]",
    .help = "Check a file or command, and show what it would run.",
    .description = "Takes the same arguments as run, starts nothing, and exits 1 if run would reject them.",
    .max_args = -1,
    .flags = (const struct command_flag[]){ { "json", 0, nullptr, "Print the resolved apps as JSON." },
                                            { "show-env", 0, nullptr,
                                              "With --json, include their environment variables." },
                                            {} },
    .takes_settings = true,
    .run = run_check,
};
