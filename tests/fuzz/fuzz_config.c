/* Fuzzes INI, JSON5 and YAML configuration files, through to the app definitions that the primary parses. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/config/app_definition.h"
#include "supervisor/config/environment.h"
#include "supervisor/config/ini_file.h"
#include "supervisor/config/json5.h"
#include "supervisor/config/path.h"
#include "supervisor/config/pm2.h"
#include "supervisor/config/text_file.h"
#include "supervisor/config/yaml_file.h"
#include "tests/fuzz/fuzz.h"

static struct caller_context caller;
static char *path;

static void create_file(const char *name, const char *text)
{
    AUTO_FREE char *full_path = path_make_absolute(fuzz_get_directory(), name);
    FILE *file = fopen(full_path, "we");
    REQUIRE(file && fputs(text, file) >= 0 && fchmod(fileno(file), 0755) == 0 && fclose(file) == 0);
}

void fuzz_set_up(void)
{
    create_file("node", "");
    create_file("npm", "#!/usr/bin/env node\n");
    create_file("a.js", "");
    create_file("a.py", "#!/bin/sh\n");
    create_file(".env", "A=1\nPORT=80\n");
    create_file("package.json", "{\"name\": \"p\", \"scripts\": {\"start\": \"A=1 node a.js\"}}");
    caller = (struct caller_context){ .cwd = text_copy(fuzz_get_directory()), .env = json_object() };
    environment_set(caller.env, "PATH", fuzz_get_directory());
    environment_set(caller.env, "HOME", fuzz_get_directory());
    path = path_make_absolute(fuzz_get_directory(), "file");
}

/* The primary must accept every definition that the CLI accepts. */
static void resolve_config(struct raw_config *raw_config)
{
    struct error err;
    json_t *settings = nullptr;
    if (!check_result(resolve_primary(&raw_config->primary, &caller, &settings, &err), &err))
        return;
    AUTO_JSON json_t *resolved_config = json_pack("{so s[]}", "settings", settings, "apps");
    AUTO_STRING_LIST struct string_list origins = {};
    for (size_t i = 0; i < raw_config->app_count; i++) {
        json_t *app = nullptr;
        if (!check_result(resolve_app(&raw_config->apps[i], &caller, &app, &raw_config->warnings, &err),
                          &err))
            return;
        json_array_append_new(json_object_get(resolved_config, "apps"), app);
        string_list_push(&origins, path);
    }
    if (!check_result(resolved_config_validate(resolved_config, &origins, &err), &err))
        return;
    for (size_t i = 0; i < raw_config->app_count; i++) {
        struct app_definition definition;
        REQUIRE(app_definition_from_json(json_array_get(json_object_get(resolved_config, "apps"), i),
                                         &definition, &err) == 0);
        app_definition_deinit(&definition);
    }
}

static bool has_entry(const struct raw_settings *app, const struct raw_setting *expected)
{
    for (const struct raw_setting *entry = raw_settings_find(app, expected->setting->key); entry;
         entry = raw_settings_find_next(app, entry))
        if (strcmp(entry->text, expected->text) == 0)
            return true;
    return false;
}

/* The output of `drover import` must parse to the same settings. */
static void check_import_round_trip(const struct raw_settings *app)
{
    AUTO_BUFFER struct buffer text = {};
    AUTO_RAW_CONFIG struct raw_config reparsed = {};
    struct error err;
    ini_file_print(app, &text);
    REQUIRE(text_normalize(&text, &err) == 0 && ini_file_parse(text.data, path, &reparsed, &err) == 1);
    for (size_t i = 0; i < app->count; i++)
        REQUIRE(has_entry(&reparsed.apps[0], &app->entries[i]));
}

static bool read_pm2(int (*parse)(const char *, const char *, json_t **, struct error *), const char *text,
                     struct raw_config *raw_config)
{
    AUTO_JSON json_t *content = nullptr;
    struct error err;
    if (!check_result(parse(text, path, &content, &err), &err))
        return false;
    struct pm2_file file = { path, strlen(text) % 2 ? "live" : nullptr, &caller, content };
    if (!check_result(pm2_convert(&file, raw_config, &err), &err))
        return false;
    for (size_t i = 0; i < raw_config->app_count; i++)
        check_import_round_trip(&raw_config->apps[i]);
    return true;
}

/* The first byte selects the format of the remaining bytes. */
void fuzz_run_input(const char *bytes, size_t size)
{
    AUTO_BUFFER struct buffer normalized = {};
    AUTO_RAW_CONFIG struct raw_config raw_config = {};
    struct error err;
    if (size == 0)
        return;
    buffer_append(&normalized, bytes + 1, size - 1);
    if (!check_result(text_normalize(&normalized, &err), &err))
        return;
    AUTO_FREE char *text = text_copy(buffer_get_text(&normalized));
    ini_file_is_recognized(text);
    if (*bytes == 'j' || *bytes == 'y'
            ? read_pm2(*bytes == 'j' ? json5_parse : yaml_file_parse, text, &raw_config)
            : check_result(ini_file_parse(text, path, &raw_config, &err), &err))
        resolve_config(&raw_config);
}
