/* The parsed arguments and flags of one command line. */
#pragma once

#include "supervisor/config/config.h"

struct invocation {
    int argc; /* positional arguments */
    char **argv;
    struct string_list trailing_args; /* the arguments after -- */
    struct string_list flags; /* command flags in order, as "name=value"; "name=true" if there is no value */
    struct string_list settings; /* flags that are settings, as "key=text" */
};

/* The errno of a usage error. */
#define EUSAGE EBADRQC

/* Returns the last value of the command flag `name`, or nullptr. */
const char *invocation_get_flag(const struct invocation *invocation, const char *name);
/* Returns the last value of the setting `key`, or nullptr. */
const char *invocation_get_setting(const struct invocation *invocation, const char *key);
void invocation_deinit(struct invocation *invocation);
