#include "tests/harness/config_check.h"

static void free_checked_config(void *context)
{
    struct checked_config *checked = context;
    for (size_t i = 0; i < checked->app_count; i++)
        app_definition_deinit(&checked->apps[i]);
    free(checked);
}

__attribute__((format(printf, 2, 0))) static const struct checked_config *
run_check(const char *directory, const char *format, va_list arguments)
{
    char argument_text[8192];
    vsnprintf(argument_text, sizeof argument_text, format, arguments);
    struct command_result result =
        run_shell("cd '%s' && drover check --json --show-env %s", get_temp_path(directory), argument_text);
    AUTO_JSON json_t *json = json_loads(result.out, 0, nullptr);
    const json_t *apps = json_object_get(json, "apps");
    if (result.status != 0 || !apps || json_array_size(apps) > CHECKED_APPS_MAX)
        FAIL("drover check %s: %s%s", argument_text, result.out, result.err);
    struct checked_config *checked = calloc(1, sizeof *checked);
    add_test_cleanup(free_checked_config, checked);
    checked->warnings = result.err;
    for (struct error err; checked->app_count < json_array_size(apps); checked->app_count++)
        if (app_definition_from_json(json_array_get(apps, checked->app_count),
                                     &checked->apps[checked->app_count], &err) < 0)
            FAIL("%s", err.text);
    return checked;
}

const struct checked_config *check_config_in(const char *directory, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const struct checked_config *checked = run_check(directory, format, arguments);
    va_end(arguments);
    return checked;
}

const struct app_definition *check_single_app(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const struct checked_config *checked = run_check("", format, arguments);
    va_end(arguments);
    assert_int_equal(checked->app_count, 1);
    return &checked->apps[0];
}

const char *get_check_error(const char *arguments)
{
    struct command_result result = run_drover("check %s", arguments);
    if (result.status != 1)
        FAIL("drover check %s exited %d: %s%s", arguments, result.status, result.out, result.err);
    return result.err;
}

const char *format_app_argv(const struct app_definition *app)
{
    AUTO_FREE char *directory = realpath(get_temp_path(""), nullptr);
    const char *text = "";
    for (size_t i = 0; directory && i < app->argv.count; i++) {
        const char *argument = app->argv.items[i];
        bool is_in_test_directory = strncmp(argument, directory, strlen(directory)) == 0;
        text = format_text("%s%s%s%s", text, i ? "|" : "", is_in_test_directory ? "@" : "",
                           argument + (is_in_test_directory ? strlen(directory) : 0));
    }
    return text;
}

const char *get_app_variable(const struct app_definition *app, const char *name)
{
    const char *value = app_definition_getenv(app, name);
    return value ? value : "(unset)";
}
