#include "supervisor/tracer/idle_rule.h"

/* Bounds of the time for which TCP implementations delay an ACK. */
constexpr msec_t MIN_DELAYED_ACK_MS = 20;
constexpr msec_t MAX_DELAYED_ACK_MS = 500;

/* A connection that has transferred data within this time is making progress. */
constexpr msec_t MIN_STALL_MS = 250;

enum last_sender { SENDER_CLIENT, SENDER_SERVER, SENDER_UNKNOWN };

/* The kernel's timestamps have the resolution of its tick. They are equal for a fast response, and also for a
 * request that immediately follows a response, so ACKs break the tie. */
static enum last_sender find_last_sender(const struct tcp_connection *tcp)
{
    if (!tcp->has_sent || tcp->ms_since_receive < tcp->ms_since_send)
        return SENDER_CLIENT;
    if (tcp->ms_since_send < tcp->ms_since_receive)
        return SENDER_SERVER;
    /* A request would have acknowledged the response, which leaves nothing for a delayed ACK. */
    msec_t ack_delay = tcp->ms_since_receive - tcp->ms_since_ack;
    if (ack_delay >= MIN_DELAYED_ACK_MS && ack_delay <= MAX_DELAYED_ACK_MS)
        return SENDER_SERVER;
    /* The first request gets an ACK without data. An unanswered later one gets a second, after the delay. */
    if (tcp->received_segment_count == 1 ||
        (tcp->sent_ack_count <= 1 && tcp->ms_since_receive > MAX_DELAYED_ACK_MS))
        return SENDER_SERVER;
    return SENDER_UNKNOWN;
}

struct connection_history idle_rule_infer_history(const struct tcp_connection *tcp)
{
    enum last_sender sender = tcp && !tcp->has_unread ? find_last_sender(tcp) : SENDER_UNKNOWN;
    return (struct connection_history){
        .may_be_idle = !tcp || !tcp->has_received || (sender != SENDER_CLIENT && !tcp->has_unsent),
        .may_await_response = sender != SENDER_SERVER,
        .is_new = tcp && !tcp->has_received && !tcp->has_sent,
        .has_unanswered_input = sender == SENDER_CLIENT,
    };
}

/* Output after a request does not prove a response: TLS 1.3 session tickets and HTTP/2 SETTINGS follow
 * requests. Neither can occur on a connection that has received a single segment. */
static bool is_known_http(const struct connection_evidence *evidence)
{
    return evidence->is_listener_http || (evidence->tcp && evidence->tcp->received_segment_count == 1);
}

static bool is_unobserved_connection_idle(const struct connection_evidence *evidence)
{
    const struct tcp_connection *tcp = evidence->tcp;
    if (!tcp)
        return evidence->has_blocked_reader ||
               (evidence->has_waiting_goroutine && evidence->is_listener_http);
    if (!tcp->has_received)
        return true;
    enum last_sender sender = find_last_sender(tcp);
    if (sender == SENDER_CLIENT)
        return false;
    if (evidence->has_blocked_reader || evidence->is_expired)
        return true;
    /* An unanswered request ends ping-pong mode when its delayed ACK is sent. That is no proof, since a
     * request of several segments is acknowledged at once. */
    if (sender == SENDER_UNKNOWN && evidence->delays_successor && tcp->is_in_ping_pong_mode)
        sender = SENDER_SERVER;
    /* A response that has been under way for long may also pause for long. */
    msec_t response_ms = tcp->ms_since_receive - tcp->ms_since_send;
    return sender == SENDER_SERVER && is_known_http(evidence) && evidence->silent_ms >= 2 * response_ms;
}

enum connection_verdict idle_rule_evaluate(const struct connection_evidence *evidence)
{
    if (evidence->has_queued_bytes ||
        (evidence->silent_ms < IDLE_CONNECTION_TIMEOUT_MS &&
         !(evidence->is_closed_by_peer && evidence->phase == CONNECTION_HTTP_IDLE)))
        return VERDICT_BUSY;
    switch (evidence->phase) {
    case CONNECTION_UNOBSERVED:
        if (!is_unobserved_connection_idle(evidence))
            return VERDICT_BUSY;
        return is_known_http(evidence) ? VERDICT_IDLE_HTTP : VERDICT_IDLE;
    case CONNECTION_HTTP_IDLE:
    case CONNECTION_RESPONSE_ENDED:
        return VERDICT_IDLE_HTTP;
    case CONNECTION_UNPARSED_OUTPUT:
        return evidence->has_read_since_output ? VERDICT_IDLE : VERDICT_BUSY;
    case CONNECTION_OPAQUE_OUTPUT:
        /* A multiplexing server is always reading, and may have calls in progress. */
        return evidence->has_blocked_reader && evidence->has_read_since_output ? VERDICT_IDLE : VERDICT_BUSY;
    case CONNECTION_HTTP_ACTIVE:
    case CONNECTION_OPAQUE_INPUT:
        break;
    }
    return VERDICT_BUSY;
}

/* Unlike TLS and HTTP/2, a text protocol sends nothing between a request and its response. */
static bool is_awaiting_text_request(const struct connection_evidence *evidence)
{
    const struct tcp_connection *tcp = evidence->tcp;
    if (!evidence->is_listener_text)
        return false;
    if (evidence->phase != CONNECTION_UNOBSERVED || !tcp)
        return evidence->phase == CONNECTION_OPAQUE_OUTPUT || evidence->phase == CONNECTION_UNPARSED_OUTPUT;
    enum last_sender sender = find_last_sender(tcp);
    return sender == SENDER_SERVER || (sender == SENDER_UNKNOWN && tcp->is_in_ping_pong_mode);
}

bool idle_rule_is_stalled(const struct connection_evidence *evidence)
{
    const struct tcp_connection *tcp = evidence->tcp;
    if (evidence->silent_ms < MIN_STALL_MS)
        return false;
    if (tcp && tcp->has_unsent)
        return true;
    /* A multiplexing server reads while its handlers work, but it also sends a preface or a handshake. */
    bool is_reading_request = (evidence->has_blocked_reader || (evidence->has_waiting_goroutine &&
                                                                evidence->phase == CONNECTION_UNOBSERVED)) &&
                              (is_known_http(evidence) || (tcp && !tcp->has_sent));
    return !evidence->has_queued_bytes &&
           (evidence->is_request_incomplete || evidence->phase == CONNECTION_HTTP_IDLE ||
            is_reading_request || is_awaiting_text_request(evidence));
}

bool idle_rule_can_end_connection(const struct connection_evidence *evidence, bool is_after_write)
{
    /* After a write the client is not sending yet. Otherwise the silence shows that no read is unreported. */
    return evidence->phase == CONNECTION_OPAQUE_OUTPUT && evidence->is_reply_complete &&
           !evidence->has_queued_bytes && (is_after_write || evidence->silent_ms >= MIN_STALL_MS);
}

void idle_rule_add_tcp_evidence(struct connection_evidence *evidence, const struct tcp_connection *tcp,
                                msec_t elapsed, msec_t drain_timeout)
{
    evidence->tcp = tcp;
    evidence->silent_ms = MIN(tcp->ms_since_receive, tcp->ms_since_send);
    evidence->has_queued_bytes |= tcp->has_unread || tcp->has_unsent;
    evidence->is_expired = evidence->silent_ms - elapsed >= drain_timeout;
}

bool idle_rule_depends_on_protocol(struct connection_evidence evidence)
{
    bool is_busy = idle_rule_evaluate(&evidence) == VERDICT_BUSY;
    if (is_busy && evidence.delays_successor && !is_known_http(&evidence) &&
        !idle_rule_is_stalled(&evidence)) {
        evidence.is_listener_text = true;
        if (idle_rule_is_stalled(&evidence))
            return true;
    }
    evidence.is_listener_http = true;
    return is_busy && idle_rule_evaluate(&evidence) != VERDICT_BUSY;
}
