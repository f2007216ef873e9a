/* Commands for scripts: jlist, pid, id and env in PM2's formats, and names for shell completion. */
#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/environment.h"
#include "supervisor/cli/pm2_process.h"
#include "supervisor/client/format.h"
#include "supervisor/client/selection.h"

static json_t *get_instance_id(const json_t *app, size_t slot)
{
    return json_incref(json_array_get(json_object_get(app, "ids"), slot));
}

static json_t *get_instance_pid(const json_t *app, size_t slot)
{
    return json_integer(json_get_integer(pm2_find_instance_worker(app, slot), "pid"));
}

static int run_jlist(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    struct report_options options = { .include_detail = true,
                                      .include_env = invocation_get_flag(invocation, "show-env") };
    if (selection_open(&selection, options, invocation->argv, invocation->argc, err) < 0)
        return -err->code;
    AUTO_JSON json_t *list = pm2_list_processes(selection.apps);
    terminal_print_json(list);
    return 0;
}

const struct command command_jlist = {
    .name = "jlist",
    .usage = "[APP...]",
    .help = "Print PM2's JSON: an array with an element for each instance.",
    .max_args = -1,
    .flags = (const struct command_flag[]){ SHOW_ENV_FLAG, { "json" }, {} },
    .run = run_jlist,
};

/* An unknown name gives an empty list, which scripts use to test whether an app exists. */
static int list_instances(const struct invocation *invocation, pm2_instance_mapper *mapper, json_t **list,
                          struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    int result = selection_open(&selection, BRIEF_REPORT, invocation->argv, invocation->argc, err);
    *list = pm2_map_instances(selection.apps, mapper);
    return result == -ENOENT ? 0 : result;
}

static int run_pid(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *pids = nullptr;
    if (list_instances(invocation, get_instance_pid, &pids, err) < 0)
        return -err->code;
    bool is_json = invocation_get_flag(invocation, "json");
    if (is_json)
        terminal_print_json(pids);
    for (size_t i = 0; !is_json && i < json_array_size(pids); i++)
        printf("%lld\n", json_integer_value(json_array_get(pids, i)));
    return 0;
}

const struct command command_pid = {
    .name = "pid",
    .usage = "[APP...]",
    .help = "Print each instance's pid: 0 if it is stopped, nothing if it is unknown.",
    .max_args = -1,
    .flags = (const struct command_flag[]){ JSON_FLAG, {} },
    .run = run_pid,
};

static int run_id(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *ids = nullptr;
    if (list_instances(invocation, get_instance_id, &ids, err) < 0)
        return -err->code;
    for (size_t i = 0; i < json_array_size(ids); i++)
        printf("%s%lld", i ? ", " : "[ ", json_integer_value(json_array_get(ids, i)));
    puts(json_array_size(ids) ? " ]" : "[]");
    return 0;
}

const struct command command_id = {
    .name = "id",
    .usage = "APP",
    .help = "Print the ids of an app's instances, as a JSON array.",
    .min_args = 1,
    .max_args = 1,
    .flags = (const struct command_flag[]){ { "json" }, {} },
    .run = run_id,
};

static int run_env(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    if (selection_open(&selection, (struct report_options){ .include_detail = true, .include_env = true },
                       invocation->argv, 1, err) < 0)
        return -err->code;
    if (json_array_size(selection.apps) != 1)
        return error_set(err, EINVAL, "'%s' matches %zu apps: name one", invocation->argv[0],
                         json_array_size(selection.apps));
    AUTO_JSON json_t *variables =
        environment_from_definition(json_object_get(json_array_get(selection.apps, 0), "definition"));
    if (invocation_get_flag(invocation, "json"))
        terminal_print_json(variables);
    else
        environment_print(variables, "");
    return 0;
}

const struct command command_env = {
    .name = "env",
    .usage = "APP",
    .help = "Print an app's environment, with the values.",
    .description =
        "Each worker also gets NODE_APP_INSTANCE, pm_id, DROVER_APP, DROVER_SLOT and DROVER_WORKER.",
    .min_args = 1,
    .max_args = 1,
    .flags = (const struct command_flag[]){ JSON_FLAG, {} },
    .run = run_env,
};

static int run_names(const struct invocation *, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    if (selection_open(&selection, BRIEF_REPORT, nullptr, 0, err) < 0)
        return -err->code;
    size_t i;
    const json_t *app;
    json_array_foreach (selection.apps, i, app)
        terminal_printf(stdout, "%s\n", get_text_member(app, "name"));
    return 0;
}

const struct command command_names = {
    .name = "names",
    .usage = "",
    .help = "Print the apps' names, for completions.",
    .run = run_names,
};
