#include "supervisor/health/health_http.h"

#include <string.h>
#include <strings.h>

constexpr size_t MAX_RESPONSE_SIZE = 1 << 20;

struct health_url health_split_url(const char *text)
{
    static const char scheme[] = "http://";
    if (strncasecmp(text, scheme, sizeof scheme - 1) != 0)
        return (struct health_url){ .path = text };
    const char *host = text + sizeof scheme - 1;
    size_t length = strcspn(host, "/?#");
    const char *colon = memrchr(host, ':', length);
    bool has_port = colon && host[length - 1] != ']';
    return (struct health_url){
        .host = host,
        .host_length = (int)length,
        .port = has_port ? (unsigned)strtoul(colon + 1, nullptr, 10) : 0,
        .path = host + length,
    };
}

static void append_escaped(struct buffer *request, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = (unsigned char)text[i];
        buffer_printf(request, byte <= ' ' || byte > '~' ? "%%%02X" : "%c", byte);
    }
}

void health_format_request(const struct health_url *url, const char *host, struct buffer *request)
{
    buffer_puts(request, url->path[0] == '/' ? "GET " : "GET /");
    append_escaped(request, url->path, strcspn(url->path, "#"));
    buffer_puts(request, " HTTP/1.1\r\nHost: ");
    if (url->host)
        append_escaped(request, url->host, (size_t)url->host_length);
    else
        buffer_puts(request, host);
    buffer_puts(request, "\r\nUser-Agent: drover-health\r\nAccept: */*\r\nConnection: close\r\n\r\n");
}

static int on_headers_complete(llhttp_t *parser)
{
    if (parser->status_code >= 200)
        CONTAINER_OF(parser, struct health_response, parser)->status = parser->status_code;
    return 0;
}

static int on_message_complete(llhttp_t *parser)
{
    return CONTAINER_OF(parser, struct health_response, parser)->status ? HPE_PAUSED : 0;
}

void health_response_init(struct health_response *response)
{
    static const llhttp_settings_t settings = {
        .on_headers_complete = on_headers_complete,
        .on_message_complete = on_message_complete,
    };
    *response = (struct health_response){};
    llhttp_init(&response->parser, HTTP_RESPONSE, &settings);
}

/* The body is read and discarded: closing with unread data would reset the connection, which apps log. */
bool health_response_parse(struct health_response *response, const char *bytes, size_t size)
{
    response->received_size += size;
    return llhttp_execute(&response->parser, bytes, size) == HPE_OK &&
           response->received_size < MAX_RESPONSE_SIZE;
}
