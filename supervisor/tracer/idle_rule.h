/* Decides whether a drain must still wait for a connection. It does no I/O. The primary applies the same rule
 * to a worker that cannot be traced, with the kernel's TCP statistics as the only evidence. */
#pragma once

#include "supervisor/base/sockdiag.h"
#include "supervisor/tracer/http_observer.h"

/* How long a connection must be silent before it is idle. A keep-alive client that sends a request within
 * this time gets `Connection: close`, and one that does not is unlikely to send just as the connection
 * closes. */
constexpr msec_t IDLE_CONNECTION_TIMEOUT_MS = 3000;

struct connection_evidence {
    enum connection_phase phase;
    const struct tcp_connection *tcp; /* nullptr for a Unix socket */
    msec_t silent_ms;                 /* since the last transfer, as far as it is known */
    bool has_queued_bytes;            /* unread input or unsent output */
    bool is_closed_by_peer;
    bool is_request_incomplete; /* the program has read part of a request, and owes no other response */
    bool has_blocked_reader;    /* a thread is in a read of the connection */
    bool has_waiting_goroutine; /* read_probe has shown the same for a goroutine */
    bool has_read_since_output; /* the program has attempted a read since its last write */
    bool is_reply_complete;     /* by exchange_pattern, and the connection is not multiplexed */
    bool is_listener_http;      /* another connection of its listener has served HTTP/1 */
    bool is_listener_text;      /* its listener serves another text protocol, so neither TLS nor HTTP/2 */
    bool delays_successor;      /* waiting is an outage, so weaker evidence of a response suffices */
    bool is_expired;            /* it was already silent for drain_timeout when the drain began */
};

enum connection_verdict {
    VERDICT_BUSY,
    VERDICT_IDLE,      /* its protocol is unknown, so the program's signal handler should close it */
    VERDICT_IDLE_HTTP, /* it can be half-closed */
};

enum connection_verdict idle_rule_evaluate(const struct connection_evidence *evidence);
/* Whether a busy connection provably waits for a silent client, and not for the program. */
bool idle_rule_is_stalled(const struct connection_evidence *evidence);
/* Whether a connection that is not HTTP/1 has no request in progress at this instant. `is_after_write` means
 * that the program's write has just returned. */
bool idle_rule_can_end_connection(const struct connection_evidence *evidence, bool is_after_write);
/* `tcp` is nullptr for a Unix socket. */
struct connection_history idle_rule_infer_history(const struct tcp_connection *tcp);
/* Adds what the kernel knows, `elapsed` ms into a drain. `tcp` must outlive `evidence`. */
void idle_rule_add_tcp_evidence(struct connection_evidence *evidence, const struct tcp_connection *tcp,
                                msec_t elapsed, msec_t drain_timeout);
/* Whether the connection is busy, or delays a successor, only because its listener's protocol is unknown. */
bool idle_rule_depends_on_protocol(struct connection_evidence evidence);
