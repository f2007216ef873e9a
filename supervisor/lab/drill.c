#include "supervisor/lab/drill.h"

#include <string.h>

#include "supervisor/config/settings.h"
#include "supervisor/lab/drill_report.h"
#include "supervisor/lab/options.h"

static int add_scenario(struct scenario_list *list, const struct scenario *scenario, struct error *err)
{
    if (list->count == MAX_SCENARIO_RUNS)
        return error_set(err, EUSAGE, "a drill runs at most %d scenarios", MAX_SCENARIO_RUNS);
    list->items[list->count++] = scenario;
    return 0;
}

static int add_default_scenarios(struct scenario_list *list, bool is_live, struct error *err)
{
    for (size_t i = 0; i < scenario_count; i++)
        if ((!is_live || scenario_table[i].live_policy == LIVE_BY_DEFAULT) &&
            add_scenario(list, &scenario_table[i], err) < 0)
            return -err->code;
    return 0;
}

static int add_named_scenario(struct scenario_list *list, const char *name, bool is_live, struct error *err)
{
    const struct scenario *scenario = scenario_find(name);
    if (scenario && is_live && scenario->live_policy == LIVE_NEVER)
        return error_set(err, EUSAGE, "%s would leave a live app down or degraded: drill a copy instead",
                         name);
    if (scenario)
        return add_scenario(list, scenario, err);
    AUTO_BUFFER struct buffer names = {};
    for (size_t i = 0; i < scenario_count; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", scenario_table[i].name);
    for (size_t i = 0; i < release_scenario_count; i++)
        buffer_printf(&names, ", %s", release_scenario_table[i].name);
    return error_set(err, EUSAGE, "there is no scenario \"%.80s\": choose from %s", name,
                     buffer_get_text(&names));
}

static int add_release_scenarios(struct scenario_list *list, bool is_live, struct error *err)
{
    int result = add_named_scenario(list, "bad-release", is_live, err);
    for (size_t i = 0; i < release_scenario_count && result == 0; i++)
        result = add_scenario(list, &release_scenario_table[i], err);
    return result;
}

int scenario_list_select(struct scenario_list *list, const struct string_list *names, bool is_live,
                         struct error *err)
{
    *list = (struct scenario_list){ .seed = NO_SEED };
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if ((strcasecmp(name, "all") == 0            ? add_default_scenarios(list, is_live, err)
             : strcasecmp(name, "bad-releases") == 0 ? add_release_scenarios(list, is_live, err)
                                                     : add_named_scenario(list, name, is_live, err)) < 0)
            return -err->code;
    }
    return names->count ? 0 : add_default_scenarios(list, is_live, err);
}

void scenario_list_shuffle(struct scenario_list *list, int seed)
{
    /* POSIX specifies the sequence of nrand48. */
    unsigned short state[3] = { 0x330e, seed & 0xffff, seed >> 16 };
    list->seed = seed;
    for (size_t remaining = list->count; remaining > 1; remaining--) {
        size_t index = (size_t)nrand48(state) % remaining;
        const struct scenario *scenario = list->items[index];
        list->items[index] = list->items[remaining - 1];
        list->items[remaining - 1] = scenario;
    }
}

static json_t *begin_report(const struct drill *drill, const struct scenario_list *list)
{
    const struct target_app *target = drill->target;
    const struct app_config *config = &target->definition.config;
    json_t *report = lab_begin_report(&target->definition, &drill->load);
    json_object_update_new(
        report,
        json_pack("{sb si si ss so so s[]}", "live", !target->resolved_config, "workers",
                  target_app_get_desired_count(target), "spares", config->spares, "dispatch",
                  setting_find("dispatch")->type->choices[config->dispatch], "boot_us",
                  json_from_optional_count(target->resolved_config ? target->startup_duration * 1000 : -1),
                  "seed", json_from_optional_count(list->seed), "scenarios"));
    return report;
}

static int remove_scale_scenarios(struct scenario_list *list, struct error *err)
{
    static const char reason[] =
        "the scale scenario would run two copies of a single-instance app; -i 1 allows that";
    size_t requested_count = list->count;
    list->count = 0;
    for (size_t i = 0; i < requested_count; i++)
        if (list->items[i]->inject != inject_scale)
            list->items[list->count++] = list->items[i];
    if (list->count == 0)
        return error_set(err, EINVAL, "%s", reason);
    if (list->count < requested_count)
        lab_print_progress("Skipped: %s.\n", reason);
    return 0;
}

int drill_run(const struct drill *drill, const struct scenario_list *requested, json_t **report,
              struct error *err)
{
    struct scenario_list selected = *requested, *list = &selected;
    if (drill->target->definition.config.is_single_instance && remove_scale_scenarios(list, err) < 0)
        return -err->code;
    struct load_options probe = drill->load;
    probe.address = drill->target->address;
    if (lab_probe_app(probe, err) < 0)
        return -err->code;
    *report = begin_report(drill, list);
    json_t *results = json_object_get(*report, "scenarios");
    if (!results)
        return error_no_memory(err);
    AUTO_BUFFER struct buffer conditions = {};
    drill_describe_conditions(&conditions, *report);
    lab_print_progress("%s\n", buffer_get_text(&conditions));

    int status = 0;
    for (size_t i = 0; i < list->count && status == 0; i++) {
        json_t *result = nullptr;
        lab_print_progress("%2zu/%-2zu %s\n", i + 1, list->count, list->items[i]->title);
        status = scenario_run_execute(drill, list->items[i], &result, err);
        if (status == 0)
            drill_print_progress(result);
        if (status == 0 && json_array_append_new(results, result) < 0)
            status = error_no_memory(err);
    }
    json_object_set_new(*report, "passed", json_boolean(status == 0 && drill_count_failures(*report) == 0));
    return status;
}
