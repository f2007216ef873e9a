/* Generates --help output from the command and settings tables. */
#pragma once

#include <stdio.h>

#include "supervisor/cli/commands.h"

#define DROVER_SUMMARY "run any program on every core, and lose no request to a deploy"

/* Prints the help for `command`, or the list of commands if it is nullptr. */
void help_print(FILE *stream, const struct command *command);

/* A flag's syntax, such as "-i, --workers N". */
struct flag_label {
    char text[128];
};
struct flag_label format_flag_label(const struct flag_info *flag);

/* A help section that applies to every command. */
struct help_topic {
    const char *title, *text;
};
extern const struct help_topic help_topics[]; /* terminated by a nullptr title */
