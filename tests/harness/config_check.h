/* Runs `drover check`, and parses the resolved configuration that it prints. */
#pragma once

#include "supervisor/config/app_definition.h"
#include "tests/harness/harness.h"

constexpr size_t CHECKED_APPS_MAX = 16;

struct checked_config {
    size_t app_count;
    struct app_definition apps[CHECKED_APPS_MAX];
    const char *warnings;
};

/* Runs `drover check ARGUMENTS` in `directory`, relative to the test's directory. Fails the test unless it
 * succeeds. */
PRINTF_LIKE(2) const struct checked_config *check_config_in(const char *directory, const char *format, ...);
/* Like check_config_in for the test's directory, but expects exactly one app, and returns it. */
PRINTF_LIKE(1) const struct app_definition *check_single_app(const char *format, ...);
/* Returns the stderr of `drover check ARGUMENTS`, which must exit with code 1. */
const char *get_check_error(const char *arguments);

/* Returns the app's argv joined with "|", with "@" in place of the test's directory. */
const char *format_app_argv(const struct app_definition *app);
/* Returns the app's environment variable `name`, or "(unset)". */
const char *get_app_variable(const struct app_definition *app, const char *name);
