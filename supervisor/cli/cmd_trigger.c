/* `drover trigger`: runs an action that a Node app defines with @pm2/io or tx2. */
#include <string.h>

#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/client/format.h"
#include "supervisor/client/javascript_json.h"
#include "supervisor/client/selection.h"
#include "supervisor/config/settings.h"
#include "supervisor/config/text.h"

constexpr msec_t DEFAULT_TIMEOUT_MS = 30000;

/* Returns a new object whose keys are the action names of the selected apps' workers. */
static json_t *collect_action_names(const json_t *apps)
{
    json_t *names = json_object();
    size_t app_index, worker_index, action_index;
    const json_t *app, *worker, *action;
    json_array_foreach (apps, app_index, app)
        json_array_foreach (json_object_get(app, "workers"), worker_index, worker)
            json_array_foreach (json_object_get(worker, "actions"), action_index, action)
                json_object_set_new(names, get_text_member(action, "action_name"), json_null());
    return names;
}

static int list_actions(const struct invocation *invocation, const json_t *apps)
{
    AUTO_JSON json_t *names = collect_action_names(apps), *list = json_array();
    bool is_json = invocation_get_flag(invocation, "json");
    const char *name;
    json_t *unused;
    json_object_foreach (names, name, unused) {
        json_array_append_new(list, json_string(name));
        if (!is_json)
            terminal_printf(stdout, "%s\n", name);
    }
    if (is_json)
        terminal_print_json(list);
    else if (json_array_size(list) == 0)
        terminal_print_progress("No running worker defines an action with @pm2/io or tx2.");
    return 0;
}

static void print_result(const json_t *result)
{
    const char *error = json_get_string(result, "error");
    terminal_printf(error ? stderr : stdout, "%s[%lld]: %s\n", get_text_member(result, "app"),
                    json_get_integer(result, "slot"), error ?: json_get_string(result, "reply") ?: "");
}

/* terminal_print_json would round the app's numbers to 15 digits. A reply that jansson rejects stays a
 * string. */
static void print_results_as_json(json_t *results)
{
    size_t i;
    json_t *result;
    json_array_foreach (results, i, result) {
        const char *reply = json_get_string(result, "reply");
        if (reply)
            json_object_set_new(result, "reply",
                                parse_javascript_json(reply, strlen(reply)) ?: json_string(reply));
    }
    AUTO_FREE char *text = exit_if_null(json_dumps(results, JSON_COMPACT | JSON_ENSURE_ASCII));
    puts(text);
}

static int run_trigger(const struct invocation *invocation, struct error *err)
{
    msec_t timeout = DEFAULT_TIMEOUT_MS;
    const char *timeout_text = invocation_get_flag(invocation, "timeout");
    if (timeout_text && (parse_duration(timeout_text, &timeout, err) < 0 || timeout <= 0))
        return error_set(err, EUSAGE, "--timeout takes a time of up to 1h, such as 30s");
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    if (selection_open(&selection, DETAILED_REPORT, invocation->argv, 1, err) < 0)
        return -err->code;
    if (invocation->argc == 1)
        return list_actions(invocation, selection.apps);

    const char *action = invocation->argv[1];
    AUTO_JSON json_t *results = nullptr;
    AUTO_JSON json_t *request =
        json_pack("{ss ss ss? sI}", "do", "trigger", "action", action, "params",
                  invocation->argc > 2 ? invocation->argv[2] : nullptr, "timeout", (json_int_t)timeout);
    if (!request)
        return error_set(err, EUSAGE, "ACTION and PARAMS must be valid UTF-8");
    if (selection_query_workers(&selection, request, &results, err) < 0)
        return -err->code;
    if (json_array_size(results) == 0)
        return error_set(err, ESRCH, "no selected worker is running");

    bool is_json = invocation_get_flag(invocation, "json");
    size_t i, failure_count = 0;
    const json_t *result;
    json_array_foreach (results, i, result) {
        failure_count += json_get_string(result, "error") != nullptr;
        if (!is_json)
            print_result(result);
    }
    if (is_json)
        print_results_as_json(results);
    fflush(stdout);
    if (failure_count > 0)
        return error_set(err, EIO, "'%s' failed in %zu of %zu workers; `drover trigger %s` lists the actions",
                         action, failure_count, json_array_size(results), invocation->argv[0]);
    return 0;
}

const struct command command_trigger = {
    .name = "trigger",
    .usage = "APP [ACTION [PARAMS]]",
    .help = "Run an action that a Node app defines with @pm2/io or tx2.",
    .description = "Runs it in each worker, or in the worker with the given id, and prints each reply. The "
                   "action receives PARAMS as a string. Exits 1 unless every worker replies. Without ACTION, "
                   "lists the actions.",
    .min_args = 1,
    .max_args = 3,
    .flags = (const struct command_flag[]){ { "timeout", .value_name = "DURATION",
                                              .help = "How long to wait for replies. Default 30s." },
                                            JSON_FLAG,
                                            {} },
    .run = run_trigger,
};
