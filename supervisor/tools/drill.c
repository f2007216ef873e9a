/* `drover drill`: parses the flags, runs the scenarios and writes the reports. */
#include <string.h>

#include "supervisor/base/terminal.h"
#include "supervisor/lab/cleanup_process.h"
#include "supervisor/lab/drill.h"
#include "supervisor/lab/drill_report.h"
#include "supervisor/lab/isolated_instance.h"
#include "supervisor/lab/options.h"
#include "supervisor/tools/tools.h"

constexpr int DEFAULT_RATE = 200;
constexpr msec_t DEFAULT_BASELINE_MS = 1000;
constexpr msec_t SEND_PAUSE_MS = 50;
constexpr int RANDOM_SEED_RANGE = 1000000;

static int parse_scenario_flags(const struct invocation *invocation, struct scenario_list *scenarios,
                                struct error *err)
{
    AUTO_STRING_LIST struct string_list names = {};
    lab_parse_list_flag(invocation, "scenario", &names);
    const char *seed_text = invocation_get_flag(invocation, "seed");
    bool is_random = seed_text && strcmp(seed_text, "random") == 0;
    int seed = (int)(clock_get_usec(CLOCK_REALTIME) % RANDOM_SEED_RANGE);
    if (invocation_get_flag(invocation, "scenario") && !names.count)
        return error_set(err, EUSAGE, "--scenario needs a name");
    if (scenario_list_select(scenarios, &names, invocation_get_flag(invocation, "live"), err) < 0 ||
        (!is_random && lab_parse_number_flag(invocation, "seed", 0, INT32_MAX, &seed, err) < 0))
        return -err->code;
    if (seed_text)
        scenario_list_shuffle(scenarios, seed);
    return 0;
}

static int parse_drill_flags(const struct invocation *invocation, struct drill *drill, struct error *err)
{
    if (lab_parse_path_flag(invocation, "block-path", &drill->block_path, err) < 0 ||
        lab_parse_number_flag(invocation, "max-lost", 0, INT32_MAX, &drill->limits.max_lost, err) < 0 ||
        lab_parse_duration_flag(invocation, "max-recovery", &drill->limits.max_recovery, err) < 0 ||
        lab_parse_duration_flag(invocation, "calm", &drill->baseline_duration, err) < 0)
        return -err->code;
    return lab_check_output(invocation, "junit", err);
}

static int attach_to_live_app(const struct invocation *invocation, const struct scenario_list *scenarios,
                              struct target_app *target, struct error *err)
{
    if (invocation->argc || invocation->settings.count || invocation->trailing_args.count)
        return error_set(err, EUSAGE,
                         "--live drills an app as it runs, so it takes no target and no settings");
    if (target_app_attach(target, invocation_get_flag(invocation, "live"), err) < 0)
        return -err->code;
    AUTO_BUFFER struct buffer prompt = {};
    bool has_deploy = false;
    buffer_printf(&prompt, "This loads the live app %s, and its real users are exposed to these faults:",
                  target->definition.config.name);
    for (size_t i = 0; i < scenarios->count; i++) {
        buffer_printf(&prompt, " %s%c", scenarios->items[i]->name, i + 1 < scenarios->count ? ',' : '.');
        has_deploy |= is_word_in_list(scenarios->items[i]->name, "reload upgrade");
    }
    if (has_deploy)
        buffer_puts(&prompt, " A reload or upgrade starts whatever is on disk now.");
    return lab_confirm(invocation, buffer_get_text(&prompt), err) < 0 ? -err->code
                                                                      : cleanup_process_start(err);
}

static int start_isolated_instance(const struct invocation *invocation, struct target_app *target,
                                   struct error *err)
{
    AUTO_JSON json_t *resolved_config = nullptr;
    if (isolated_instance_select_app(invocation, &resolved_config, err) < 0 ||
        isolated_instance_init(target, resolved_config, err) < 0 ||
        lab_confirm_isolated_instance(invocation, resolved_config, err) < 0 || cleanup_process_start(err) < 0)
        return -err->code;
    return isolated_instance_start(target, err);
}

static int write_reports(const struct invocation *invocation, const json_t *report, struct error *err)
{
    if (invocation_get_flag(invocation, "json"))
        terminal_print_json(report);
    else
        drill_print(report);
    fflush(stdout);
    if (lab_write_output(invocation, "html", report, drill_render_html, err) < 0)
        return -err->code;
    return lab_write_output(invocation, "junit", report, drill_render_junit, err);
}

int tool_run_drill(const struct invocation *invocation, struct error *err)
{
    AUTO_LAB_OPTIONS struct lab_options options = {
        .load = { .rate = DEFAULT_RATE, .mixes_connections = true, .send_pause = SEND_PAUSE_MS }
    };
    struct target_app target = {};
    struct drill drill = { &target, .limits = { SETTING_AUTO, SETTING_AUTO },
                           .baseline_duration = DEFAULT_BASELINE_MS };
    struct scenario_list scenarios = {};
    if (lab_options_read(invocation, &options, err) < 0 ||
        parse_scenario_flags(invocation, &scenarios, err) < 0 ||
        parse_drill_flags(invocation, &drill, err) < 0)
        return -err->code;
    drill.load = options.load;
    target.requested_address = options.requested_address;

    AUTO_JSON json_t *report = nullptr;
    int status = invocation_get_flag(invocation, "live")
                     ? attach_to_live_app(invocation, &scenarios, &target, err)
                     : start_isolated_instance(invocation, &target, err);
    if (status == 0)
        status = drill_run(&drill, &scenarios, &report, err);
    target_app_deinit(&target);
    cleanup_process_finish();
    if (json_array_size(json_object_get(report, "scenarios")) && write_reports(invocation, report, err) < 0)
        return -err->code;
    return status < 0 ? status : !json_get_bool(report, "passed");
}
