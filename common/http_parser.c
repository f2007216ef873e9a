#include "common/http_parser.h"

#include <string.h>
#include <strings.h>

constexpr int AFTER_BODY = -1;

static struct http_parser *get_parser(llhttp_t *llhttp)
{
    return CONTAINER_OF(llhttp, struct http_parser, llhttp);
}

static bool set_error_status(struct http_parser *parser, int status)
{
    parser->error_status = status;
    return false;
}

/* A reverse proxy may split lines differently unless every line ends in CRLF, and CR and LF occur nowhere
 * else. A line that starts with whitespace is an obs-fold, and one that starts with a colon has no name. */
static bool check_lines(const char *start, const char *end, int previous)
{
    if (previous == AFTER_BODY && *start != '\r')
        return false;
    if ((previous == '\r') != (*start == '\n'))
        return false;
    bool is_line_start = previous == '\n' || *start == '\n';
    for (const char *line = start + (*start == '\n'); line < end; is_line_start = true) {
        if (is_line_start && (*line == ' ' || *line == '\t' || *line == ':'))
            return false;
        const char *line_feed = memchr(line, '\n', end - line);
        const char *carriage_return = memchr(line, '\r', (line_feed ?: end) - line);
        if (!line_feed)
            return !carriage_return || carriage_return + 1 == end;
        if (!carriage_return || carriage_return + 1 != line_feed)
            return false;
        line = line_feed + 1;
    }
    return true;
}

/* Validates the input from parser->unchecked to `end`, none of which is body. */
static bool check_framing(struct http_parser *parser, const char *end)
{
    const char *start = parser->unchecked;
    if (start == end)
        return true;
    parser->framing_size += end - start;
    if (parser->framing_size > parser->head_limit)
        return set_error_status(parser, 431);
    if (!check_lines(start, end, parser->previous_byte))
        return set_error_status(parser, 400);
    parser->previous_byte = (unsigned char)end[-1];
    parser->unchecked = end;
    return true;
}

/* Trailers are dropped, so that the app cannot mistake them for headers that a proxy has validated. */
static int on_text(llhttp_t *llhttp, const char *bytes, size_t size)
{
    struct http_parser *parser = get_parser(llhttp);
    if (!parser->has_head)
        buffer_append(&parser->head, bytes, size);
    return 0;
}

static int on_name(llhttp_t *llhttp, const char *bytes, size_t size)
{
    return memchr(bytes, ' ', size) ? -1 : on_text(llhttp, bytes, size);
}

static int on_text_complete(llhttp_t *llhttp)
{
    return on_text(llhttp, "", 1);
}

/* Records the header if it is one of enum known_header. */
static int on_name_complete(llhttp_t *llhttp)
{
#define HEADER_NAME(text) { text, sizeof(text) - 1 }
    static const struct {
        const char *text;
        size_t length;
    } names[KNOWN_HEADER_COUNT] = {
        [HEADER_HOST] = HEADER_NAME("Host"),
        [HEADER_CONTENT_LENGTH] = HEADER_NAME("Content-Length"),
        [HEADER_TRANSFER_ENCODING] = HEADER_NAME("Transfer-Encoding"),
        [HEADER_AUTHORIZATION] = HEADER_NAME("Authorization"),
        [HEADER_PROXY_AUTHORIZATION] = HEADER_NAME("Proxy-Authorization"),
    };
    struct http_parser *parser = get_parser(llhttp);
    size_t length = parser->head.length - parser->name_offset;
    for (int i = 0; i < KNOWN_HEADER_COUNT && length > 0; i++) {
        if (length != names[i].length ||
            strcasecmp(parser->head.data + parser->name_offset, names[i].text) != 0)
            continue;
        if (!parser->value_offsets[i])
            parser->value_offsets[i] = parser->head.length + 1;
        else if (i <= LAST_UNIQUE_HEADER)
            parser->has_repeated_header = true;
        break;
    }
    return on_text_complete(llhttp);
}

static int on_value_complete(llhttp_t *llhttp)
{
    struct http_parser *parser = get_parser(llhttp);
    struct buffer *head = &parser->head;
    while (head->length > 0 && (head->data[head->length - 1] == ' ' || head->data[head->length - 1] == '\t'))
        head->length--;
    on_text_complete(llhttp);
    parser->name_offset = head->length;
    return 0;
}

static int on_url_complete(llhttp_t *llhttp)
{
    struct http_parser *parser = get_parser(llhttp);
    struct buffer *head = &parser->head;
    /* The absolute form, which proxies send, has a scheme and a host before the path. */
    const char *host = *buffer_get_text(head) == '/' ? nullptr : strstr(buffer_get_text(head), "://");
    if (host) {
        size_t path_offset = host + 3 - head->data + strcspn(host + 3, "/?");
        if (head->data[path_offset] != '/')
            head->data[--path_offset] = '/';
        buffer_consume(head, path_offset);
    }
    char *question_mark = strchr(buffer_get_text(head), '?');
    parser->query_offset = question_mark ? (size_t)(question_mark + 1 - head->data) : head->length;
    if (question_mark)
        *question_mark = '\0';
    on_text_complete(llhttp);
    parser->headers_offset = parser->name_offset = head->length;
    return 0;
}

const char *http_parser_find_header(const struct http_parser *parser, const char *name)
{
    const char *cursor = parser->head.data + parser->headers_offset,
               *end = parser->head.data + parser->head.length;
    for (size_t name_size = strlen(name) + 1; cursor < end;) {
        const char *value = cursor + strlen(cursor) + 1;
        if (value < end && (size_t)(value - cursor) == name_size && strcasecmp(cursor, name) == 0)
            return value;
        cursor = value < end ? value + strlen(value) + 1 : end;
    }
    return nullptr;
}

static bool is_valid_host(const char *host)
{
    static const bool is_delimiter[256] = { ['\0'] = true, [' '] = true, ['\t'] = true, ['/'] = true,
                                            ['\\'] = true, ['?'] = true, ['#'] = true,  ['@'] = true };
    while (!is_delimiter[(unsigned char)*host])
        host++;
    return *host == '\0';
}

/* Applies RFC 9112, sections 3.2, 6.1 and 6.3. Returns the HTTP status for an invalid head, or 0. */
static int validate_head(const struct http_parser *parser)
{
    const llhttp_t *llhttp = &parser->llhttp;
    const char *host = http_parser_get_header(parser, HEADER_HOST),
               *length = http_parser_get_header(parser, HEADER_CONTENT_LENGTH),
               *coding = http_parser_get_header(parser, HEADER_TRANSFER_ENCODING);
    if (llhttp->http_major != 1 || parser->has_repeated_header)
        return 400;
    if (host ? !is_valid_host(host) : llhttp->http_minor > 0)
        return 400;
    if (length && (coding || !*length || length[strspn(length, "0123456789")]))
        return 400;
    if (coding && (llhttp->http_minor == 0 || !(llhttp->flags & F_CHUNKED)))
        return 400;
    /* The last coding is chunked, and no other is implemented. */
    return coding && strcasecmp(coding, "chunked") != 0 ? 501 : 0;
}

static int on_headers_complete(llhttp_t *llhttp)
{
    struct http_parser *parser = get_parser(llhttp);
    parser->error_status = parser->head.has_failed ? 503 : validate_head(parser);
    if (parser->error_status)
        return -1;
    parser->keep_alive = llhttp_should_keep_alive(llhttp) && llhttp->method != HTTP_CONNECT;
    return (llhttp->flags & F_CHUNKED) || llhttp->content_length > 0 ? HPE_PAUSED : 0;
}

/* Older llhttp releases continue a quoted chunk extension past the end of its line. */
static int on_chunk_extension_value(llhttp_t *, const char *bytes, size_t size)
{
    return memchr(bytes, '\n', size) ? -1 : 0;
}

static int on_body(llhttp_t *llhttp, const char *bytes, size_t size)
{
    struct http_parser *parser = get_parser(llhttp);
    if (size == 0)
        return 0;
    parser->body_size += size;
    if (!check_framing(parser, bytes) ||
        (parser->body_size > parser->body_limit && !set_error_status(parser, 413)))
        return -1;
    parser->unchecked = bytes + size;
    parser->previous_byte = AFTER_BODY;
    parser->framing_size = 0;
    buffer_append(&parser->body, bytes, size);
    return 0;
}

static int on_message_complete(llhttp_t *llhttp)
{
    get_parser(llhttp)->is_complete = true;
    return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
    .on_url = on_text,
    .on_url_complete = on_url_complete,
    .on_header_field = on_name,
    .on_header_field_complete = on_name_complete,
    .on_header_value = on_text,
    .on_header_value_complete = on_value_complete,
    .on_headers_complete = on_headers_complete,
    .on_chunk_extension_value = on_chunk_extension_value,
    .on_body = on_body,
    .on_message_complete = on_message_complete,
};

void http_parser_reset(struct http_parser *parser, uint64_t head_limit, uint64_t body_limit)
{
    /* The assignment of a whole struct would compile to a string instruction, which is slow to start. */
    constexpr size_t state_offset = offsetof(struct http_parser, query_offset);
    memset((char *)parser + state_offset, 0, sizeof *parser - state_offset);
    buffer_clear(&parser->head);
    buffer_clear(&parser->body);
    parser->head_limit = head_limit;
    parser->body_limit = body_limit;
    llhttp_init(&parser->llhttp, HTTP_REQUEST, &settings);
}

enum parse_result http_parser_execute(struct http_parser *parser, const char *bytes, size_t size,
                                      size_t *used)
{
    parser->unchecked = bytes;
    llhttp_errno_t code = llhttp_execute(&parser->llhttp, bytes, size);
    *used = code == HPE_PAUSED ? (size_t)(llhttp_get_error_pos(&parser->llhttp) - bytes) : size;
    if (parser->head.has_failed || parser->body.has_failed)
        set_error_status(parser, 503);
    else if (code == HPE_OK || code == HPE_PAUSED)
        check_framing(parser, bytes + *used);
    else if (!parser->error_status)
        set_error_status(parser, 400);
    if (parser->error_status)
        return PARSE_FAILED;
    if (code == HPE_OK)
        return PARSE_INCOMPLETE;
    parser->has_head = true;
    parser->framing_size = 0;
    llhttp_resume(&parser->llhttp);
    return parser->is_complete ? PARSE_DONE : PARSE_HEAD;
}
