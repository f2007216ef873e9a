#include "supervisor/cli/environment.h"

#include <string.h>

#include "supervisor/base/terminal.h"

json_t *environment_from_definition(const json_t *definition)
{
    json_t *variables = json_object();
    size_t i;
    const json_t *item;
    json_array_foreach (json_object_get(definition, "env"), i, item) {
        AUTO_BUFFER struct buffer pair = {};
        json_to_bytes(item, &pair);
        char *equals = pair.data ? strchr(pair.data, '=') : nullptr;
        if (!equals)
            continue;
        *equals = '\0';
        json_object_set_new(variables, pair.data, json_from_text(equals + 1));
    }
    return variables;
}

void environment_print(json_t *variables, const char *indent)
{
    const char *name;
    const json_t *value;
    json_object_foreach (variables, name, value)
        terminal_printf(stdout, "%s%s: %s\n", indent, name, json_string_value(value));
}
