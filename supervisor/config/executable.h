/* Resolves a command line to the program and argv to execute. */
#pragma once

#include "supervisor/config/config.h"
#include "supervisor/config/environment.h"

struct executable {
    /* Inputs */
    const struct lookup_context *lookup; /* assignments in the command modify its env */
    const char *interpreter, *interpreter_args;
    bool has_source_maps; /* node gets --enable-source-maps */
    bool is_from_pm2_file;

    /* Outputs */
    char *program, *script;
    char *default_name; /* used if the app has no name */
    struct string_list argv;
};

[[nodiscard]] int executable_resolve(struct executable *exec, const char *command, struct error *err);
void executable_deinit(struct executable *exec);
#define AUTO_EXECUTABLE __attribute__((cleanup(executable_deinit)))

/* Returns the basename of `path`, without the extension of a known script language. */
char *executable_get_default_name(const char *path);
