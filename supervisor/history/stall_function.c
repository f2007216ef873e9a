#include "supervisor/history/stall_function.h"

#include <string.h>

/* `line` is "at NAME (PATH:LINE:COLUMN)" or "at NAME (FILE+0xADDRESS)", and is modified. Returns nullptr if
 * it is not a frame of the app. */
static json_t *describe_frame(char *line)
{
    line += strspn(line, " ");
    char *path = strstr(line, " (");
    if (strncmp(line, "at ", 3) != 0 || !path || path < line + 3)
        return nullptr;
    const char *name = line + 3;
    *path = '\0';
    path += 2;
    char *address = strstr(path, "+0x");
    if (address)
        *address = '\0';
    if (strncmp(path, "node:", 5) == 0 || (address && strstr(path, ".so")))
        return nullptr;
    for (int i = strcmp(name, "<anonymous>") == 0 ? 1 : 2; !address && i > 0 && strrchr(path, ':'); i--)
        *strrchr(path, ':') = '\0';
    AUTO_BUFFER struct buffer text = {};
    buffer_printf(&text, "%s (%s)", name, basename(path));
    return json_from_text(buffer_get_text(&text));
}

json_t *stall_find_function(const char *stack)
{
    AUTO_FREE char *copy = strdup(stack);
    json_t *function = nullptr;
    for (char *cursor = copy; cursor && !function;)
        function = describe_frame(strsep(&cursor, "\n"));
    return function ?: json_string("(unknown)");
}
