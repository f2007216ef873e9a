/* `drover runJob`: starts a run of a scheduled app, and optionally waits for its result. */
#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/config_resolution.h"
#include "supervisor/client/format.h"
#include "supervisor/client/selection.h"

constexpr useconds_t POLL_INTERVAL_US = 100'000;

/* Returns the exit status of the run that follows those counted in `app_before`, or a negative errno. */
static int wait_for_run(struct client *client, const json_t *app_before, struct error *err)
{
    const char *name = get_text_member(app_before, "name");
    json_int_t previous_run_count = json_get_integer(json_object_get(app_before, "job"), "runs");
    for (;; usleep(POLL_INTERVAL_US)) {
        AUTO_JSON json_t *report = nullptr;
        if (client_request(client, json_pack("{ss}", "do", "status"), nullptr, nullptr, &report, err) < 0)
            return -err->code;
        const json_t *app = find_by_name(json_object_get(report, "apps"), name);
        const json_t *job = json_object_get(app, "job"), *run = json_object_get(job, "last_run");
        if (json_get_integer(job, "runs") > previous_run_count) {
            if (json_get_bool(run, "ok")) {
                terminal_print_progress("%s: the run succeeded", name);
                return EXIT_SUCCESS;
            }
            terminal_printf(stderr, "drover: %s: the run %s; `drover logs %s` shows its output\n", name,
                            get_text_member(run, "result"), name);
            return (int)json_get_integer(run, "exit_status") ?: EXIT_FAILURE;
        }
        if (!json_get_bool(job, "running") && strcmp(get_text_member(app, "state"), "starting") != 0)
            return error_set(err, ECANCELED,
                             "%s: the run has no result: it could not start, or the app was deleted", name);
    }
}

static int run_job(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    if (selection_open(&selection, BRIEF_REPORT, invocation->argv, invocation->argc, err) < 0)
        return -err->code;
    int result =
        selection_run_operation(&selection, json_pack("{ss}", "do", "run_job"), "a run has started", err);
    if (result != 0 || !invocation_get_flag(invocation, "wait"))
        return result;
    for (size_t i = 0; i < json_array_size(selection.apps); i++) {
        int status = wait_for_run(&selection.client, json_array_get(selection.apps, i), err);
        if (status < 0)
            return status;
        result = result ?: status;
    }
    return result;
}

const struct command command_run_job = {
    .name = "runJob",
    .aliases = "run-job",
    .usage = "APP...",
    .help = "Start a run of a scheduled app now.",
    .description =
        "Without `--wait` it returns once the run has started; `drover describe` shows its result.",
    .min_args = 1,
    .max_args = -1,
    .flags =
        (const struct command_flag[]){
            { "wait",
              .help =
                  "Wait for the run, and exit with its status; for several apps, with the first failure's." },
            {} },
    .run = run_job,
};
