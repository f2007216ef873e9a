/* Fuzzes the tracer's parsing. The input is a list of transfers separated by |, each of which begins with <
 * for a read, > for a write, or ! for a gap. A reference parser acts as the client: the injected bytes must
 * change neither the bodies nor the statuses that it receives. */
#include <string.h>

#include "supervisor/tracer/close_injection.h"
#include "supervisor/tracer/exchange_pattern.h"
#include "supervisor/tracer/http2_observer.h"
#include "supervisor/tracer/http_observer.h"
#include "tests/fuzz/fuzz.h"

void fuzz_set_up(void)
{
}

static int record_body(llhttp_t *parser, const char *bytes, size_t size)
{
    buffer_append(parser->data, bytes, size);
    return 0;
}

static int record_status(llhttp_t *parser)
{
    buffer_printf(parser->data, "[%d]", parser->status_code);
    return 0;
}

/* Stores the statuses and bodies of `stream` in `content`. Returns false if it is malformed. */
static bool parse_as_client(const struct buffer *stream, struct buffer *content)
{
    static const llhttp_settings_t settings = { .on_body = record_body,
                                                .on_headers_complete = record_status };
    llhttp_t parser;
    llhttp_init(&parser, HTTP_RESPONSE, &settings);
    llhttp_set_lenient_keep_alive(&parser, true);
    parser.data = content;
    return llhttp_execute(&parser, buffer_get_text(stream), stream->length) == HPE_OK;
}

static void append_injected(struct buffer *stream, const char *bytes, size_t size)
{
    struct close_prefix prefix = close_injection_build_prefix(bytes, size);
    REQUIRE(prefix.size < sizeof prefix.bytes);
    buffer_append(stream, prefix.bytes, prefix.size);
    buffer_append(stream, bytes, size);
    size_t offset = prefix.size ? close_injection_find_keep_alive(bytes, size) : 0;
    if (offset > 0) {
        REQUIRE(offset + strlen(PADDED_CLOSE_TOKEN) <= size);
        memcpy(stream->data + stream->length - size + offset, PADDED_CLOSE_TOKEN,
               sizeof PADDED_CLOSE_TOKEN - 1);
    }
}

void fuzz_run_input(const char *bytes, size_t size)
{
    AUTO_BUFFER struct buffer original = {}, injected = {}, expected = {}, actual = {};
    struct http_observer observer;
    struct http2_observer http2 = {};
    struct exchange_pattern pattern = {};
    http_observer_init(&observer, (struct connection_history){ .may_be_idle = true, .is_new = true });
    /* Framing is certain only while the observer has never lost it, and the reference knows no requests. */
    bool is_comparable = !memmem(bytes, size, "HEAD", 4);
    for (struct byte_span remaining = { bytes, size }, token;
         byte_span_next_token(&remaining, '|', &token);) {
        if (token.size == 0)
            continue;
        const char *data = token.bytes + 1;
        size_t data_size = token.size - 1;
        if (token.bytes[0] == '!') {
            http_observer_record_gap(&observer);
            is_comparable = false;
        } else if (token.bytes[0] == '<') {
            http_observer_has_next_request(&observer, data, data_size);
            http_observer_record_input(&observer, data, data_size, 0);
            http2_observer_record_input(&http2, data, data_size);
            exchange_pattern_record_input(&pattern, data_size);
        } else {
            http2_observer_record_output(&http2, data, data_size);
            exchange_pattern_record_output(&pattern, data, data_size);
            buffer_append(&original, data, data_size);
            if (http_observer_is_at_last_response(&observer))
                append_injected(&injected, data, data_size);
            else
                buffer_append(&injected, data, data_size);
            http_observer_record_output(&observer, data, data_size);
        }
        is_comparable &= http_observer_get_phase(&observer) <= CONNECTION_HTTP_ACTIVE;
        /* The reference would read a body here, and the observer does not. */
        int status = observer.response_parser.status_code;
        is_comparable &= !(status > 0 && status < HTTP_STATUS_OK) && status != HTTP_STATUS_NO_CONTENT &&
                         status != HTTP_STATUS_NOT_MODIFIED;
    }
    if (!is_comparable || !parse_as_client(&original, &expected))
        return;
    REQUIRE(parse_as_client(&injected, &actual));
    REQUIRE(actual.length == expected.length &&
            memcmp(buffer_get_text(&actual), buffer_get_text(&expected), actual.length) == 0);
}
