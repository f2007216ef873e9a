/* The command table, and iteration over flags for help, man pages and completions. */
#pragma once

#include "supervisor/cli/command.h"
#include "supervisor/config/settings.h"

struct command_entry {
    const char *section; /* entries of a section are adjacent; nullptr hides the command from help */
    const struct command *command;
};

extern const struct command_entry command_table[];
extern const size_t command_count;
/* Flags that every command accepts. */
extern const struct command_flag global_flags[];

#define JSON_FLAG { "json", .help = "Print JSON." }

/* Finds a command by name or alias. Returns -EUSAGE for an unknown `name`, suggesting the closest one, and
 * -ENOTSUP for an unsupported PM2 command, suggesting a replacement. */
[[nodiscard]] int command_find(const char *name, const struct command **command, struct error *err);

/* A command flag or a setting, as shown in help, man pages and completions. */
struct flag_info {
    char name[64];
    char short_name;
    const char *value_name, *help;
    const char *section, *default_value; /* settings only */
    const struct setting_type *type;     /* settings only */
};

#define PM2_DEPLOY_HINT \
    "PM2's `deploy` over SSH has no counterpart: on the server, run `git pull && drover deploy APP`"

/* Each stores the next documented flag in *info and advances *index, which starts at 0. Returns false at
 * the end. */
bool get_next_command_flag(const struct command_flag *flags, size_t *index, struct flag_info *info);
bool get_next_setting_flag(size_t *index, struct flag_info *info);
