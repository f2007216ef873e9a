#include "supervisor/cli/followup_flags.h"

#include <fcntl.h>
#include <string.h>

#include "supervisor/base/install_path.h"
#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/config_resolution.h"
#include "supervisor/client/format.h"
#include "supervisor/client/selection.h"
#include "supervisor/config/config_source.h"
#include "supervisor/config/pm2.h"

/* Replaces this process with `drover logs NAME...`. Returns only on failure. */
static int exec_logs(const struct string_list *names, struct error *err)
{
    AUTO_STRING_LIST struct string_list argv = {};
    string_list_push(&argv, "drover");
    string_list_push(&argv, "logs");
    for (size_t i = 0; i < names->count; i++)
        string_list_push(&argv, names->items[i]);
    struct path_buffer tools_path = install_path_get("drover-tools");
    fflush(stdout);
    execv(tools_path.text, argv.items);
    return error_sys(err, "run %s", tools_path.text);
}

static bool have_same_target(const json_t *a, const json_t *b)
{
    if (json_object_get(a, "file"))
        return json_equal(json_object_get(a, "file"), json_object_get(b, "file"));
    static const char *const keys[] = { "command", "args", "cwd" };
    for (size_t i = 0; i < countof(keys); i++)
        if (!json_equal(json_object_get(a, keys[i]), json_object_get(b, keys[i])))
            return false;
    return true;
}

/* Appends {"name", "source"} to `sources` for each app that `invocation` has acted on. */
static int find_affected_apps(const struct invocation *invocation, json_t *sources, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    AUTO_JSON json_t *stored_sources = nullptr;
    AUTO_JSON json_t *source = nullptr;
    if (selection_open(&selection, BRIEF_REPORT, nullptr, 0, err) < 0 ||
        selection_require_primary(&selection, err) < 0 ||
        fetch_config_sources(&selection.client, &stored_sources, err) < 0)
        return -err->code;
    const char *name = invocation_get_setting(invocation, "name");
    bool has_name = name && !invocation_get_flag(invocation, "force");
    bool has_named_targets = !has_name && invocation->trailing_args.count == 0 &&
                             targets_are_names(selection.report, invocation->argv, invocation->argc);
    if (has_named_targets ? selection_select_apps(&selection, invocation->argv, invocation->argc, err) < 0
                          : config_source_from_invocation(invocation, &source, err) < 0)
        return -err->code;
    size_t i;
    json_t *stored;
    json_array_foreach (stored_sources, i, stored) {
        const char *app_name = get_text_member(stored, "name");
        bool is_affected = has_name            ? strcmp(app_name, name) == 0
                           : has_named_targets ? find_by_name(selection.apps, app_name) != nullptr
                                               : have_same_target(source, json_object_get(stored, "source"));
        if (is_affected && json_array_append(sources, stored) < 0)
            return error_no_memory(err);
    }
    return 0;
}

/* Only the owner can read a new file, because --env may hold secrets. */
static int write_pm2_file(const char *name, const json_t *source, struct error *err)
{
    AUTO_JSON json_t *app = nullptr;
    if (config_source_convert_to_pm2(source, name, &app, err) < 0)
        return error_wrap(err, "%s is started, but --write failed", name);
    AUTO_FREE char *path = text_printf("%s-pm2.json", name);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || json_dumpfd(app, fd, JSON_INDENT(2)) < 0 || write(fd, "\n", 1) != 1)
        return error_sys(err, "%s is started, but --write failed: %s", name, path);
    terminal_print_progress("Wrote %s", path);
    return 0;
}

int followup_flags_run(const struct invocation *invocation, struct error *err)
{
    bool should_write = invocation_get_flag(invocation, "write"),
         should_attach = invocation_get_flag(invocation, "attach");
    if (!should_write && !should_attach)
        return 0;
    AUTO_JSON json_t *apps = exit_if_null(json_array());
    if (find_affected_apps(invocation, apps, err) < 0)
        return -err->code;
    AUTO_STRING_LIST struct string_list names = {};
    size_t i;
    const json_t *app;
    json_array_foreach (apps, i, app) {
        const json_t *source = json_object_get(app, "source");
        string_list_push(&names, get_text_member(app, "name"));
        if (should_write && !json_object_get(source, "file") &&
            write_pm2_file(names.items[i], source, err) < 0)
            return -err->code;
    }
    if (!should_attach)
        return 0;
    return exec_logs(&names, err);
}
