/* The descriptor of a command. Argument parsing, help, man pages and completions are all derived from it. */
#pragma once

#include "supervisor/config/invocation.h"

struct command_flag {
    const char *name; /* without dashes; nullptr terminates the list */
    char short_name;
    const char *value_name; /* shown in help, in [brackets] if optional; nullptr if the flag takes no value */
    const char *help;       /* nullptr: the flag is accepted but undocumented */
    bool is_secret;         /* its value is erased from the process's arguments, which `ps` shows */
};

struct command {
    const char *name;
    const char *aliases; /* separated by spaces */
    const char *usage;   /* "" if the command takes no arguments */
    const char *help;
    const char *description; /* further text for the command's own help and man page */
    int min_args, max_args;  /* max_args -1: unlimited */
    const struct command_flag *flags;
    bool takes_settings; /* every setting is also a flag, and app arguments may follow -- */
    /* Returns the exit status, or a negative errno with `err` set: -EUSAGE exits with 2, and any other
     * with 1. nullptr for a command that `program` implements. */
    int (*run)(const struct invocation *invocation, struct error *err);
    const char *program;          /* nullptr: drover-tools */
    const char *excess_args_hint; /* follows the usage message if there are more than max_args arguments */
};
