#include "supervisor/tracer/http_observer.h"

#include <ctype.h>
#include <string.h>

constexpr unsigned MAX_REQUIRED_EXCHANGES = 8;

/* Return values of llhttp callbacks */
enum { PARSER_CONTINUE = 0, PARSER_SKIP_BODY = 1, PARSER_FAIL = -1 };

static int on_request_begin(llhttp_t *parser)
{
    struct http_observer *observer = parser->data;
    observer->is_in_request = observer->is_in_request_head = true;
    observer->request_started_at = observer->input_at;
    observer->is_exchange_isolated = observer->request_count == 0 && observer->unmatched_body_size == 0;
    observer->anomaly_count += observer->request_count > 0 && !observer->is_framing_proven;
    return PARSER_CONTINUE;
}

static int on_request_head(llhttp_t *parser)
{
    struct http_observer *observer = parser->data;
    if (parser->http_major != 1 || observer->request_count == MAX_PIPELINED_REQUESTS)
        return PARSER_FAIL;
    observer->requests[observer->request_count++] = (struct pending_request){
        .started_at = observer->request_started_at,
        .method = parser->method,
        .is_upgrade = parser->upgrade,
        .is_keep_alive = llhttp_should_keep_alive(parser),
    };
    observer->is_in_request_head = observer->has_opaque_input = false;
    return PARSER_CONTINUE;
}

static int on_request_complete(llhttp_t *parser)
{
    struct http_observer *observer = parser->data;
    observer->is_in_request = false;
    return PARSER_CONTINUE;
}

static int on_response_begin(llhttp_t *parser)
{
    struct http_observer *observer = parser->data;
    if (observer->has_unmatched_response_ended)
        observer->history.may_await_response = observer->has_unmatched_response_ended = false;
    observer->is_in_response = true;
    return observer->mode == OBSERVER_SYNCHRONIZED && observer->request_count == 0 ? PARSER_FAIL
                                                                                   : PARSER_CONTINUE;
}

static int on_response_head(llhttp_t *parser)
{
    struct http_observer *observer = parser->data;
    int status = parser->status_code, method = observer->request_count ? observer->requests[0].method : -1;
    if (status == HTTP_STATUS_SWITCHING_PROTOCOLS || (method == HTTP_CONNECT && status / 100 == 2)) {
        observer->mode = OBSERVER_TUNNEL;
        return PARSER_FAIL;
    }
    observer->has_served_request |= method >= 0 && status != HTTP_STATUS_BAD_REQUEST;
    bool has_body = method != HTTP_HEAD && status >= HTTP_STATUS_OK && status != HTTP_STATUS_NO_CONTENT &&
                    status != HTTP_STATUS_NOT_MODIFIED;
    return has_body ? PARSER_CONTINUE : PARSER_SKIP_BODY;
}

/* The rest of a body that began before the observation can look like a response. To pass for an isolated
 * exchange it must be exactly one, between two pipelined requests. Each anomaly requires a further exchange,
 * and so does HEAD, to which the head of any response is a complete answer. */
static void count_isolated_exchange(struct http_observer *observer)
{
    unsigned required_count = MIN(MAX(observer->anomaly_count, 1U), MAX_REQUIRED_EXCHANGES);
    required_count += observer->requests[0].method == HTTP_HEAD;
    observer->is_framing_proven |= ++observer->isolated_exchange_count >= required_count;
}

static int on_response_complete(llhttp_t *parser)
{
    struct http_observer *observer = parser->data;
    observer->is_in_response = false;
    if (parser->status_code < HTTP_STATUS_OK)
        return PARSER_CONTINUE;
    if (observer->mode != OBSERVER_SYNCHRONIZED) {
        observer->has_unmatched_response_ended = true;
        return PARSER_CONTINUE;
    }
    if (observer->on_response)
        observer->on_response(observer, parser->status_code, observer->requests[0].started_at);
    if (observer->is_exchange_isolated)
        count_isolated_exchange(observer);
    memmove(observer->requests, observer->requests + 1,
            --observer->request_count * sizeof *observer->requests);
    observer->is_confirmed |= observer->request_count == 0;
    return PARSER_CONTINUE;
}

static void reset_parsers(struct http_observer *observer)
{
    static const llhttp_settings_t request_settings = { .on_message_begin = on_request_begin,
                                                        .on_headers_complete = on_request_head,
                                                        .on_message_complete = on_request_complete };
    static const llhttp_settings_t response_settings = { .on_message_begin = on_response_begin,
                                                         .on_headers_complete = on_response_head,
                                                         .on_message_complete = on_response_complete };
    llhttp_init(&observer->request_parser, HTTP_REQUEST, &request_settings);
    llhttp_init(&observer->response_parser, HTTP_RESPONSE, &response_settings);
    observer->request_parser.data = observer->response_parser.data = observer;
    /* A program may go on serving a connection after a message with `Connection: close`. */
    llhttp_set_lenient_keep_alive(&observer->request_parser, true);
    llhttp_set_lenient_keep_alive(&observer->response_parser, true);
    observer->request_count = 0;
    observer->is_in_request = observer->is_in_request_head = observer->is_in_response = false;
    observer->is_parsing_unmatched_response = observer->has_unmatched_response_ended = false;
}

void http_observer_init(struct http_observer *observer, struct connection_history history)
{
    *observer = (struct http_observer){ .history = history };
}

void http_observer_record_gap(struct http_observer *observer)
{
    observer->history = (struct connection_history){};
    observer->is_framing_proven = false;
    observer->isolated_exchange_count = 0;
    observer->is_parsing_unmatched_response = observer->has_unmatched_response_ended = false;
    if (observer->mode == OBSERVER_SYNCHRONIZED)
        observer->mode = OBSERVER_UNSYNCHRONIZED;
}

/* The next input is assumed to begin a request. Unless the history supports that, it takes one complete
 * exchange to confirm it. */
static void synchronize(struct http_observer *observer)
{
    observer->is_confirmed = observer->mode == OBSERVER_INITIAL ? observer->history.may_be_idle
                                                                : observer->history.may_await_response &&
                                                                      observer->has_unmatched_response_ended;
    observer->is_framing_proven = observer->mode == OBSERVER_INITIAL
                                      ? observer->history.is_new
                                      : observer->is_confirmed && observer->history.has_unanswered_input;
    /* llhttp decrements content_length as it parses a body or a chunk. */
    const llhttp_t *parser = &observer->response_parser;
    if (observer->is_parsing_unmatched_response && observer->is_in_response)
        observer->unmatched_body_size =
            MAX(observer->unmatched_body_size,
                parser->flags & (F_CONTENT_LENGTH | F_CHUNKED) ? parser->content_length : UINT64_MAX);
    observer->history = (struct connection_history){};
    observer->mode = OBSERVER_SYNCHRONIZED;
    reset_parsers(observer);
}

static bool has_pending_upgrade(const struct http_observer *observer)
{
    return observer->request_count > 0 && observer->requests[observer->request_count - 1].is_upgrade;
}

static void parse_input(struct http_observer *observer, const char *bytes, size_t size)
{
    llhttp_t *parser = &observer->request_parser;
    /* Input after an upgrade request, and before its response, belongs to the new protocol. */
    if (has_pending_upgrade(observer) && !observer->is_in_request) {
        observer->mode = OBSERVER_TUNNEL;
        return;
    }
    llhttp_errno_t result = llhttp_execute(parser, bytes, size);
    if (result == HPE_PAUSED_UPGRADE && llhttp_get_error_pos(parser) == bytes + size) {
        llhttp_resume_after_upgrade(parser); /* The program may decline the upgrade. */
    } else if (result == HPE_PAUSED_UPGRADE || result == HPE_PAUSED_H2_UPGRADE) {
        observer->mode = OBSERVER_TUNNEL;
    } else if (result != HPE_OK) {
        http_observer_record_gap(observer);
        observer->has_opaque_input = true;
        observer->anomaly_count++;
    }
}

void http_observer_record_input(struct http_observer *observer, const char *bytes, size_t size, msec_t now)
{
    if (size == 0)
        return;
    observer->is_other_protocol |=
        observer->history.is_new && !isupper((unsigned char)bytes[0]) && bytes[0] != '\r';
    if (observer->mode == OBSERVER_INITIAL ||
        (observer->mode == OBSERVER_UNSYNCHRONIZED && observer->is_last_transfer_output))
        synchronize(observer);
    observer->is_last_transfer_output = false;
    observer->input_at = now;
    if (observer->mode == OBSERVER_SYNCHRONIZED)
        parse_input(observer, bytes, size);
}

static bool ends_with_last_chunk(const char *bytes, size_t size)
{
    static const char suffix[] = "\r\n0\r\n\r\n";
    size_t length = MIN(size, strlen(suffix));
    return (size == strlen("0\r\n\r\n") || length == strlen(suffix)) &&
           memcmp(bytes + size - length, suffix + strlen(suffix) - length, length) == 0;
}

void http_observer_record_output(struct http_observer *observer, const char *bytes, size_t size)
{
    if (size == 0)
        return;
    if (observer->mode == OBSERVER_INITIAL ||
        (observer->mode == OBSERVER_UNSYNCHRONIZED && !observer->is_last_transfer_output)) {
        reset_parsers(observer);
        observer->mode = OBSERVER_UNSYNCHRONIZED;
        observer->is_parsing_unmatched_response = true;
    }
    observer->is_last_transfer_output = true;
    observer->unmatched_body_size -= MIN(observer->unmatched_body_size, size);
    if (observer->mode == OBSERVER_TUNNEL)
        return;
    if ((observer->mode == OBSERVER_SYNCHRONIZED || observer->is_parsing_unmatched_response) &&
        llhttp_execute(&observer->response_parser, bytes, size) == HPE_OK)
        return;
    observer->anomaly_count += observer->mode == OBSERVER_SYNCHRONIZED;
    http_observer_record_gap(observer);
    observer->has_unmatched_response_ended = ends_with_last_chunk(bytes, size);
}

enum connection_phase http_observer_get_phase(const struct http_observer *observer)
{
    if (observer->mode == OBSERVER_INITIAL)
        return CONNECTION_UNOBSERVED;
    if (observer->mode == OBSERVER_SYNCHRONIZED)
        return observer->request_count > 0 || observer->is_in_request ? CONNECTION_HTTP_ACTIVE
                                                                      : CONNECTION_HTTP_IDLE;
    if (!observer->is_last_transfer_output)
        return CONNECTION_OPAQUE_INPUT;
    if (observer->mode == OBSERVER_TUNNEL)
        return CONNECTION_OPAQUE_OUTPUT;
    if (observer->has_unmatched_response_ended)
        return CONNECTION_RESPONSE_ENDED;
    return observer->has_opaque_input ? CONNECTION_OPAQUE_OUTPUT : CONNECTION_UNPARSED_OUTPUT;
}

bool http_observer_is_request_incomplete(const struct http_observer *observer)
{
    return observer->mode == OBSERVER_SYNCHRONIZED && observer->is_confirmed && observer->is_in_request &&
           observer->request_count == (observer->is_in_request_head ? 0 : 1);
}

static int reject_request(llhttp_t *)
{
    return PARSER_FAIL;
}

bool http_observer_has_next_request(const struct http_observer *observer, const char *bytes, size_t size)
{
    if (observer->mode != OBSERVER_SYNCHRONIZED || !observer->is_in_request || observer->is_in_request_head)
        return size > 0;
    static const llhttp_settings_t settings = { .on_message_begin = reject_request };
    llhttp_t parser = observer->request_parser;
    parser.settings = (void *)&settings;
    return llhttp_execute(&parser, bytes, size) != HPE_OK;
}

msec_t http_observer_get_wait_start(const struct http_observer *observer)
{
    bool is_waiting = observer->mode == OBSERVER_SYNCHRONIZED && observer->request_count > 0 &&
                      !observer->is_in_response && !observer->is_in_request;
    return is_waiting ? observer->requests[0].started_at : 0;
}

bool http_observer_is_at_last_response(const struct http_observer *observer)
{
    return observer->mode == OBSERVER_SYNCHRONIZED && observer->is_framing_proven &&
           !observer->is_other_protocol && !observer->is_in_response && !observer->is_in_request_head &&
           observer->request_count == 1 && observer->requests[0].is_keep_alive &&
           observer->requests[0].method != HTTP_CONNECT;
}
