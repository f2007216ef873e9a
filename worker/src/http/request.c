/* The public accessors of an HTTP request. */
#include <ctype.h>
#include <string.h>

#include "worker/src/http/http.h"

const char *drover_method(const struct drover_request *request)
{
    return llhttp_method_name(request->parser.llhttp.method);
}

const char *drover_path(const struct drover_request *request)
{
    return request->parser.head.data;
}

const char *drover_query(const struct drover_request *request)
{
    return request->parser.head.data + request->parser.query_offset;
}

/* Decodes one byte of form-encoded text, and advances `cursor` past it. */
static char decode_byte(const char **cursor)
{
    const char *text = (*cursor)++;
    if (*text != '%' || !isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
        return *text == '+' ? ' ' : *text;
    *cursor += 2;
    return (char)strtol((char[]){ text[1], text[2], '\0' }, nullptr, 16);
}

/* Returns the start of the value if the pair from `cursor` to `end` has the key `name`; otherwise nullptr. */
static const char *match_name(const char *cursor, const char *end, const char *name)
{
    while (cursor < end && *cursor != '=')
        if (!*name || decode_byte(&cursor) != *name++)
            return nullptr;
    return *name ? nullptr : cursor + (cursor < end);
}

int drover_parameter(const struct drover_request *request, const char *name, char *value, size_t size)
{
    for (const char *pair = drover_query(request), *end; *pair; pair = end + (*end == '&')) {
        end = strchrnul(pair, '&');
        const char *cursor = match_name(pair, end, name);
        if (!cursor)
            continue;
        size_t length = 0;
        while (cursor < end && length + 1 < size)
            value[length++] = decode_byte(&cursor);
        if (size > 0)
            value[length] = '\0';
        return cursor < end || size == 0 ? -ERANGE : 0;
    }
    return -ENOENT;
}

const char *drover_header(const struct drover_request *request, const char *name)
{
    return http_parser_find_header(&request->parser, name);
}

const char *drover_body(const struct drover_request *request, size_t *size)
{
    *size = request->parser.body.length;
    return *size ? request->parser.body.data : "";
}

int drover_client(const struct drover_request *request, char *text, size_t size)
{
    return request->exchange.connection ? drover_peer(request->exchange.connection, text, size) : -ENOTCONN;
}

void drover_on_abort(struct drover_request *request, drover_handler *handler, void *context)
{
    request->exchange.on_abort = (struct request_callback){ handler, context };
}

bool drover_aborted(const struct drover_request *request)
{
    return request->exchange.is_aborted || drover_closed(request);
}

bool drover_closed(const struct drover_request *request)
{
    return !request->exchange.connection || request->exchange.connection->is_closing;
}

void drover_never_ends(struct drover_request *request)
{
    request->exchange.is_long_lived = true;
}
