#include "supervisor/cli/commands.h"

#include <stdio.h>
#include <string.h>

#define COMMANDS(X)             \
    X("Apps", run)              \
    X("Apps", start)            \
    X("Apps", serve)            \
    X("Apps", reload)           \
    X("Apps", restart)          \
    X("Apps", start_or_reload)  \
    X("Apps", start_or_restart) \
    X("Apps", scale)            \
    X("Apps", stop)             \
    X("Apps", delete)           \
    X("Apps", send_signal)      \
    X("Apps", trigger)          \
    X("Apps", run_job)          \
    X("Apps", exec)             \
    X("Apps", reset)            \
    X("Releases", deploy)       \
    X("Releases", releases)     \
    X("Releases", rollback)     \
    X("Config", check)          \
    X("Config", init)           \
    X("Config", import)         \
    X("Reports", status)        \
    X("Reports", list)          \
    X("Reports", describe)      \
    X("Reports", top)           \
    X("Reports", dashboard)     \
    X("Reports", events)        \
    X("Reports", crashes)       \
    X("Reports", stalls)        \
    X("Reports", metrics)       \
    X("Reports", jlist)         \
    X("Reports", pid)           \
    X("Reports", id)            \
    X("Reports", env)           \
    X("Logs", logs)             \
    X("Logs", flush)            \
    X("Logs", reload_logs)      \
    X("Diagnosis", doctor)      \
    X("Diagnosis", stack)       \
    X("Diagnosis", profile)     \
    X("Diagnosis", heap)        \
    X("Diagnosis", drill)       \
    X("Diagnosis", compare)     \
    X("Saved state", save)      \
    X("Saved state", resurrect) \
    X("Saved state", cleardump) \
    X("Saved state", startup)   \
    X("Saved state", unstartup) \
    X("The primary", ping)      \
    X("The primary", upgrade)   \
    X("The primary", update)    \
    X("The primary", kill)      \
    X("Help", help)             \
    X("Help", version)          \
    X("Help", completions)      \
    X(nullptr, record_history)  \
    X(nullptr, resolve)         \
    X(nullptr, record_releases) \
    X(nullptr, reference)       \
    X(nullptr, manual)          \
    X(nullptr, names)

#define DECLARE(section, name) extern const struct command command_##name;
#define ENTRY(section, name) { section, &command_##name },

COMMANDS(DECLARE)
const struct command_entry command_table[] = { COMMANDS(ENTRY) };
const size_t command_count = countof(command_table);

const struct command_flag global_flags[] = {
    { "help", 'h', .help = "Show the command's help." },
    { "silent", 's', .help = "Suppress progress messages." },
    { "no-color", .help = "Disable colors, as NO_COLOR does." },
    { "service", .value_name = "NAME", .help = "Connect to the primary of the unit drover@NAME." },
    {},
};

static const struct {
    const char *names, *advice;
} unsupported_pm2_commands[] = {
    { "install module:install uninstall module:uninstall module:update module:generate publish package",
      "drover has no modules. Log rotation is built in: see log_max_size, log_keep, log_rotate_daily and "
      "log_compress" },
    { "logrotate set get unset conf config multiset",
      "log rotation is built in and on by default: set log_max_size and log_keep in the app's file, or as "
      "flags" },
    { "pull forward backward", "run `git pull && drover deploy APP`, or `drover rollback APP`" },
    { "plus register link unlink monitor unmonitor login logout open imonit sysmonit",
      "use `drover dashboard` or `drover top`, or set `admin` and scrape /metrics with Prometheus" },
    { "send attach", "use `drover trigger APP ACTION` or `drover sendSignal SIGNAL APP`" },
    { "profile:cpu profile:mem inspect", "use `drover profile APP` or `drover stack APP`" },
    { "prettylist slist", "use `drover status --json` or `drover jlist`" },
    { "report", "use `drover doctor` and `drover events`" },
    { "deepUpdate", "install the new drover, then run `drover upgrade`" },
};

static const char *find_nearest_command(const char *name)
{
    const char *nearest = nullptr;
    size_t min_distance = 3;
    for (size_t i = 0; i < command_count; i++) {
        size_t distance = compute_edit_distance(name, command_table[i].command->name);
        if (command_table[i].section && distance < min_distance) {
            min_distance = distance;
            nearest = command_table[i].command->name;
        }
    }
    return nearest;
}

int command_find(const char *name, const struct command **command, struct error *err)
{
    for (size_t i = 0; i < command_count; i++) {
        *command = command_table[i].command;
        if (strcasecmp((*command)->name, name) == 0 ||
            ((*command)->aliases && is_word_in_list(name, (*command)->aliases)))
            return 0;
    }
    *command = nullptr;
    for (size_t i = 0; i < countof(unsupported_pm2_commands); i++)
        if (is_word_in_list(name, unsupported_pm2_commands[i].names))
            return error_set(err, ENOTSUP, "PM2's `%s` has no counterpart: %s", name,
                             unsupported_pm2_commands[i].advice);
    const char *nearest = find_nearest_command(name);
    if (nearest)
        return error_set(err, EUSAGE, "unknown command '%s': did you mean '%s'?", name, nearest);
    return error_set(err, EUSAGE, "unknown command '%s': `drover help` lists them", name);
}

bool get_next_command_flag(const struct command_flag *flags, size_t *index, struct flag_info *info)
{
    while (flags && flags[*index].name) {
        const struct command_flag *flag = &flags[(*index)++];
        if (!flag->help)
            continue;
        *info = (struct flag_info){ .short_name = flag->short_name,
                                    .value_name = flag->value_name,
                                    .help = flag->help };
        snprintf(info->name, sizeof info->name, "%s", flag->name);
        return true;
    }
    return false;
}

bool get_next_setting_flag(size_t *index, struct flag_info *info)
{
    while (*index < setting_count) {
        const struct setting *setting = &setting_table[(*index)++];
        if (!setting->help)
            continue;
        bool takes_value = setting->type->arity != ARITY_NONE;
        *info = (struct flag_info){ .short_name = setting->short_flag,
                                    .value_name = takes_value ? setting->type->value_name : nullptr,
                                    .help = setting->help,
                                    .section = setting->section,
                                    .default_value = setting->default_value,
                                    .type = setting->type };
        snprintf(info->name, sizeof info->name, "%s", setting->key);
        for (char *cursor = info->name; (cursor = strchr(cursor, '_'));)
            *cursor = '-';
        return true;
    }
    return false;
}
