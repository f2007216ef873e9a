#include "worker/serve/request_path.h"

#include <ctype.h>
#include <string.h>

bool is_hidden_name(const char *segment)
{
    static const char exception[] = ".well-known";
    return *segment == '.' &&
           (strcspn(segment, "/") != strlen(exception) || memcmp(segment, exception, strlen(exception)) != 0);
}

const char *get_last_segment(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Returns 0 or an HTTP status. */
static int decode_target(const char *target, char decoded[static PATH_MAX])
{
    size_t length = 0;
    for (const unsigned char *cursor = (const unsigned char *)target; *cursor; cursor++) {
        char byte = (char)*cursor;
        if (byte == '%') {
            if (!isxdigit(cursor[1]) || !isxdigit(cursor[2]))
                return 400;
            byte = (char)strtol((char[]){ cursor[1], cursor[2], '\0' }, nullptr, 16);
            cursor += 2;
        }
        if (byte == '\0')
            return 400;
        if (length == PATH_MAX - 1)
            return 404;
        decoded[length++] = byte;
    }
    decoded[length] = '\0';
    return 0;
}

int request_path_parse(const char *target, struct request_path *path)
{
    char decoded[PATH_MAX];
    int status = *target == '/' ? decode_target(target, decoded) : 400;
    if (status != 0)
        return status;
    char *end = path->text;
    for (char *rest = decoded + 1, *segment; (segment = strsep(&rest, "/"));) {
        bool is_parent = strcmp(segment, "..") == 0;
        path->has_trailing_slash = is_parent || !*segment || strcmp(segment, ".") == 0;
        if (is_parent && end == path->text)
            return 403;
        if (is_parent) {
            end = memrchr(path->text, '/', end - path->text) ?: path->text;
        } else if (!path->has_trailing_slash) {
            if (is_hidden_name(segment))
                return 404;
            if (end > path->text)
                *end++ = '/';
            end = stpcpy(end, segment);
        }
    }
    *end = '\0';
    return 0;
}

void request_path_encode(const char *text, struct buffer *encoded)
{
    for (const unsigned char *cursor = (const unsigned char *)text; *cursor; cursor++) {
        if (isalnum(*cursor) || strchr("/-._~", *cursor))
            buffer_append(encoded, cursor, 1);
        else
            buffer_printf(encoded, "%%%02X", *cursor);
    }
}
