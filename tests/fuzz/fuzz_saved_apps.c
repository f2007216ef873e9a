/* Fuzzes the saved apps file and its config sources, as `drover resurrect` reads them. */

#include "supervisor/client/saved_apps.h"
#include "supervisor/config/config_source.h"
#include "tests/fuzz/fuzz.h"

void fuzz_set_up(void)
{
}

static void resolve_source(json_t *source)
{
    AUTO_JSON json_t *resolved_config = nullptr;
    struct error err;
    if (json_object_get(source, "cwd"))
        json_object_set_new(source, "cwd", json_string(fuzz_get_directory()));
    if (check_result(config_source_resolve(source, &resolved_config, &err), &err))
        check_result(resolved_config_override(resolved_config, "workers", "2", &err), &err);
}

void fuzz_run_input(const char *bytes, size_t size)
{
    AUTO_JSON json_t *apps = nullptr;
    struct error err;
    int result = saved_apps_parse(bytes, size, &apps, &err);
    REQUIRE(check_result(result, &err) || result == -EBADMSG || result == -EPROTO);
    for (size_t i = 0; i < json_array_size(apps); i++)
        resolve_source(json_object_get(json_array_get(apps, i), "source"));
}
