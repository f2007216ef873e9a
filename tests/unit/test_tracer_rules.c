/* Tests the pure parts of the tracer: the HTTP observer, the injected prefix and the idle rule. */
#include "tests/harness/harness.h"

#include "supervisor/tracer/close_injection.h"
#include "supervisor/tracer/exchange_pattern.h"
#include "supervisor/tracer/http2_observer.h"
#include "supervisor/tracer/idle_rule.h"

/* Transfers: < is a read, > a write, and ! a gap. */
#define GET "<GET / HTTP/1.1\r\n\r\n"
#define OK ">HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
#define CHUNKED_HEAD ">HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
#define UPGRADE "<GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n"
#define CONNECT "<CONNECT host:80 HTTP/1.1\r\n\r\n"

struct exchange_case {
    const char *name;
    const char *transfers[8];
    enum connection_phase phase;
    bool is_at_last_response;
};

static void replay_transfers(struct http_observer *observer, const char *const *transfers, size_t step)
{
    for (; *transfers; transfers++) {
        const char *bytes = *transfers + 1;
        if (**transfers == '!')
            http_observer_record_gap(observer);
        for (size_t size; (size = MIN(strlen(bytes), step)) > 0; bytes += size)
            if (**transfers == '<')
                http_observer_record_input(observer, bytes, size, 7);
            else
                http_observer_record_output(observer, bytes, size);
    }
}

static void assert_cases(const struct exchange_case *cases, size_t count, struct connection_history history,
                         size_t step)
{
    for (size_t i = 0; i < count; i++) {
        TEST_CASE("%s, %zu bytes at a time", cases[i].name, step);
        struct http_observer observer;
        http_observer_init(&observer, history);
        replay_transfers(&observer, cases[i].transfers, step);
        assert_int_equal(http_observer_get_phase(&observer), cases[i].phase);
        assert_int_equal(http_observer_is_at_last_response(&observer), cases[i].is_at_last_response);
    }
}

static void observer_follows_exchanges_in_any_fragmentation(void **)
{
    static const struct exchange_case cases[] = {
        { "no transfer", {}, CONNECTION_UNOBSERVED },
        { "partial head", { "<GET / HT" }, CONNECTION_HTTP_ACTIVE },
        { "request", { GET }, CONNECTION_HTTP_ACTIVE, true },
        { "exchange", { GET, OK }, CONNECTION_HTTP_IDLE },
        { "second request", { GET, OK, GET }, CONNECTION_HTTP_ACTIVE, true },
        { "HTTP/1.0", { "<GET / HTTP/1.0\r\n\r\n" }, CONNECTION_HTTP_ACTIVE },
        { "pipelined", { GET, GET }, CONNECTION_HTTP_ACTIVE },
        { "pipelined byte", { GET, "<G" }, CONNECTION_HTTP_ACTIVE },
        { "last of a pipeline", { GET, GET, OK }, CONNECTION_HTTP_ACTIVE, true },
        { "request in a body",
          { "<PUT / HTTP/1.1\r\nContent-Length: 18\r\n\r\n", GET, OK },
          CONNECTION_HTTP_IDLE },
        { "response in a body",
          { GET, ">HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", OK },
          CONNECTION_HTTP_ACTIVE },
        { "close-delimited", { GET, ">HTTP/1.1 200 OK\r\n\r\n", OK }, CONNECTION_HTTP_ACTIVE },
        { "open chunked", { GET, CHUNKED_HEAD, ">2\r\nok\r\n" }, CONNECTION_HTTP_ACTIVE },
        { "ended chunked", { GET, CHUNKED_HEAD, ">2\r\nok\r\n0\r\n\r\n" }, CONNECTION_HTTP_IDLE },
        { "HEAD",
          { "<HEAD / HTTP/1.1\r\n\r\n", ">HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n" },
          CONNECTION_HTTP_IDLE },
        { "304", { GET, ">HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n" }, CONNECTION_HTTP_IDLE },
        { "103", { GET, ">HTTP/1.1 103 Early Hints\r\n\r\n" }, CONNECTION_HTTP_ACTIVE, true },
        { "declined upgrade", { UPGRADE, OK, GET }, CONNECTION_HTTP_ACTIVE, true },
        { "upgrade", { UPGRADE, ">HTTP/1.1 101 Switching\r\n\r\n", GET, OK, GET }, CONNECTION_OPAQUE_INPUT },
        { "CONNECT", { CONNECT }, CONNECTION_HTTP_ACTIVE },
        { "tunnel", { CONNECT, ">HTTP/1.1 200 OK\r\n\r\n", GET, OK }, CONNECTION_OPAQUE_OUTPUT },
        { "early tunnel data", { CONNECT, GET, OK, GET, OK, GET }, CONNECTION_OPAQUE_INPUT },
        { "HTTP/2", { "<PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", ">\x04" }, CONNECTION_OPAQUE_OUTPUT },
        { "TLS", { "<\x16\x03\x01", ">\x16\x03\x03" }, CONNECTION_OPAQUE_OUTPUT },
        { "Redis inline command", { "<GET /key\r\n\r\n" }, CONNECTION_OPAQUE_INPUT },
        { "after PROXY header",
          { "<PROXY UNKNOWN\r\n", GET, OK, GET, OK, GET },
          CONNECTION_HTTP_ACTIVE,
          true },
        { "after a gap", { GET, "!", OK, GET }, CONNECTION_HTTP_ACTIVE },
        { "confirmed after a gap", { GET, "!", OK, GET, OK, GET }, CONNECTION_HTTP_ACTIVE, true },
        { "HTTP inside SOCKS", { "<\x05\x01", ">\x05", GET, OK, GET, OK, GET }, CONNECTION_HTTP_ACTIVE },
    };
    const struct connection_history history = { .may_be_idle = true, .is_new = true };
    assert_cases(cases, countof(cases), history, 1000);
    assert_cases(cases, countof(cases), history, 1);
}

static void observer_synchronizes_after_unseen_request(void **)
{
    static const struct exchange_case cases[] = {
        { "its response", { OK }, CONNECTION_RESPONSE_ENDED },
        { "its partial response", { CHUNKED_HEAD }, CONNECTION_UNPARSED_OUTPUT },
        { "next request", { OK, GET }, CONNECTION_HTTP_ACTIVE, true },
        { "pipelined request", { GET }, CONNECTION_HTTP_ACTIVE },
        { "two responses", { OK, OK, GET }, CONNECTION_HTTP_ACTIVE },
        { "request during its body",
          { ">HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", GET, OK, GET },
          CONNECTION_HTTP_ACTIVE },
        { "its tunnel", { ">HTTP/1.1 200 OK\r\n\r\n", GET, OK, GET, OK, GET }, CONNECTION_HTTP_ACTIVE },
        { "rest of an upload", { "<\x01\x02", OK }, CONNECTION_RESPONSE_ENDED },
    };
    assert_cases(cases, countof(cases),
                 (struct connection_history){ .may_await_response = true, .has_unanswered_input = true },
                 1000);
}

static void observer_synchronizes_after_unseen_response_head(void **)
{
    static const struct exchange_case cases[] = {
        { "chunk", { ">3\r\n10\n\r\n" }, CONNECTION_UNPARSED_OUTPUT },
        { "last chunk", { ">2\r\nok\r\n", ">0\r\n\r\n" }, CONNECTION_RESPONSE_ENDED },
        { "chunk that ends in 0", { ">4\r\n10\r\n\r\n" }, CONNECTION_UNPARSED_OUTPUT },
        { "response in the body", { OK, GET }, CONNECTION_HTTP_ACTIVE },
        { "request behind a paused body", { GET }, CONNECTION_HTTP_ACTIVE },
        { "pipelined requests", { GET, GET, OK, OK, GET }, CONNECTION_HTTP_ACTIVE },
        { "HEAD behind a GET", { "<HEAD / HTTP/1.1\r\n\r\n", CHUNKED_HEAD, GET }, CONNECTION_HTTP_ACTIVE },
        { "HTTP among other messages", { "<*1", ">+", "<*1", ">+", GET, OK, GET }, CONNECTION_HTTP_ACTIVE },
        { "confirmed", { ">body", GET, OK, GET }, CONNECTION_HTTP_ACTIVE, true },
    };
    assert_cases(cases, countof(cases), (struct connection_history){ .may_be_idle = true }, 1000);
}

static int status_sum;

static void add_status(struct http_observer *, int status, msec_t request_started_at)
{
    assert_int_equal(request_started_at, 7);
    status_sum += status;
}

static void observer_reports_each_final_status(void **)
{
    struct http_observer observer;
    http_observer_init(&observer, (struct connection_history){});
    observer.on_response = add_status;
    replay_transfers(&observer,
                     (const char *[]){ OK, GET, GET, ">HTTP/1.1 100 Continue\r\n\r\n", OK,
                                       ">HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n", nullptr },
                     1000);
    assert_int_equal(status_sum, 200 + 503);
}

static void prefix_requires_whole_final_status_line(void **)
{
    static const char *const rejected[] = {
        "",
        "HTTP/1.1 200 OK",
        "HTTP/1.1 200 OK\r",
        "HTTP/1.1 200 OK\n\n",
        "HTTP/1.1 100 Continue\r\n",
        "HTTP/1.1 101 Switching\r\n",
        "HTTP/1.1 2000\r\n",
        "HTTP/2.0 200 OK\r\n",
        "RTSP/1.0 200 OK\r\n",
    };
    for (size_t i = 0; i < countof(rejected); i++) {
        TEST_CASE("%s", rejected[i]);
        assert_int_equal(close_injection_build_prefix(rejected[i], strlen(rejected[i])).size, 0);
    }
    static const char head[] = "HTTP/1.1 404\r\nA: b\r\n";
    assert_string_equal(close_injection_build_prefix(head, strlen(head)).bytes,
                        "HTTP/1.1 404\r\nConnection: close\r\nX-Pad: ");
}

static void keep_alive_token_is_found_only_in_head(void **)
{
    static const char in_head[] = "HTTP/1.1 200 OK\r\nconnection: Keep-Alive\r\n\r\n";
    static const char in_body[] = "HTTP/1.1 200 OK\r\n\r\nConnection: keep-alive\r\n";
    assert_string_equal(in_head + close_injection_find_keep_alive(in_head, strlen(in_head)),
                        "Keep-Alive\r\n\r\n");
    assert_int_equal(close_injection_find_keep_alive(in_body, strlen(in_body)), 0);
}

#define RECORD_FRAMES(direction, literal) \
    http2_observer_record_##direction(&observer, literal, sizeof(literal) - 1)

static void http2_boundary_requires_answered_frame(void **)
{
    struct http2_observer observer = {};
    RECORD_FRAMES(output, "\0\0\1\1\4\0\0\0\3h");
    RECORD_FRAMES(input, "\0\0\1\1\5\0\0\0\5h");
    RECORD_FRAMES(output, "\0\0\1\1\4\0\0\0\3h");
    assert_false(http2_observer_is_at_boundary(&observer));
    RECORD_FRAMES(output, "\0\0\1\1\0\0\0\0\5h");
    assert_false(http2_observer_is_at_boundary(&observer)); /* The header block continues. */
    RECORD_FRAMES(output, "\0\0\1\11\4\0\0\0\5h");
    assert_true(http2_observer_is_at_boundary(&observer));
    RECORD_FRAMES(output, "\0\0\12\0\0\0\0\0\5");
    RECORD_FRAMES(output, "\0\0\0\0\0\0\0\0\5"); /* a payload that looks like a frame */
    assert_false(http2_observer_is_at_boundary(&observer));
    RECORD_FRAMES(output, "d");
    assert_true(http2_observer_is_at_boundary(&observer));
    RECORD_FRAMES(output, "not a frame");
    assert_false(http2_observer_is_at_boundary(&observer));
    RECORD_FRAMES(input, "\0\0\10\6\0\0\0\0\0payload1");
    RECORD_FRAMES(output, "\0\0\10\6\1\0\0\0\0payload2");
    assert_false(http2_observer_is_at_boundary(&observer));
    RECORD_FRAMES(output, "\0\0\10\6\1\0\0\0\0payload1");
    assert_true(http2_observer_is_at_boundary(&observer));
}

static void reply_is_complete_only_if_it_repeats_and_is_not_interim(void **)
{
    static const char record[64] = "\x17\x03\x03\x00\x3b", ping_record[39] = "\x17\x03\x03\x00\x22";
    struct exchange_pattern pattern = {};
    for (int i = 0; i < 2; i++) {
        exchange_pattern_record_input(&pattern, 40);
        exchange_pattern_record_output(&pattern, record, sizeof record);
        assert_false(exchange_pattern_is_reply_complete(&pattern, false));
        exchange_pattern_record_output(&pattern, record, sizeof record);
        assert_int_equal(exchange_pattern_is_reply_complete(&pattern, false), i == 1);
    }
    for (int i = 0; i < 2; i++) {
        exchange_pattern_record_input(&pattern, sizeof ping_record);
        exchange_pattern_record_output(&pattern, ping_record, sizeof ping_record);
        assert_false(exchange_pattern_is_reply_complete(&pattern, false));
    }
}

/* A connection whose last data was received, sent and acknowledged this many milliseconds ago. */
#define TCP_HISTORY(receive_ms, send_ms, ack_ms, segment_count, ack_count) \
    { .has_received = true,                                                \
      .has_sent = true,                                                    \
      .ms_since_receive = (receive_ms),                                    \
      .ms_since_send = (send_ms),                                          \
      .ms_since_ack = (ack_ms),                                            \
      .received_segment_count = (segment_count),                           \
      .sent_ack_count = (ack_count) }

static void unobserved_connection_is_idle_only_with_evidence(void **)
{
    static const struct {
        const char *name;
        struct tcp_connection tcp;
        bool is_idle, is_idle_if_http;
    } cases[] = {
        { "just accepted", {} },
        { "never used", { .ms_since_receive = 5000, .ms_since_send = 5000 }, true, true },
        { "first request", { .has_received = true, .ms_since_receive = 99000, .ms_since_send = 99000 } },
        { "unread request", { .has_unread = true, .ms_since_receive = 5000, .ms_since_send = 5000 } },
        { "slow reader", { .has_unsent = true, .ms_since_receive = 5000, .ms_since_send = 5000 } },
        { "later request", TCP_HISTORY(99000, 99009, 99000, 2, 2) },
        { "request in the tick of a response", TCP_HISTORY(5000, 5000, 5000, 2, 2) },
        { "the same, after a keep-alive probe", TCP_HISTORY(20000, 20000, 5000, 2, 2) },
        { "stream", TCP_HISTORY(9000, 500, 500, 1, 1) },
        { "pause in a long stream", TCP_HISTORY(15000, 5000, 5000, 1, 1) },
        { "recent response", TCP_HISTORY(1020, 1000, 1000, 1, 1) },
        { "only response", TCP_HISTORY(5000, 5000, 5000, 1, 1), true, true },
        { "response or session ticket", TCP_HISTORY(5020, 5000, 5000, 2, 2), false, true },
        { "fast response with a delayed ACK", TCP_HISTORY(5000, 5000, 4960, 9, 4), false, true },
        { "only fast responses", TCP_HISTORY(5000, 5000, 5000, 9, 1), false, true },
        { "silent for drain_timeout", TCP_HISTORY(99000, 99000, 99000, 9, 4), true, true },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].name);
        struct connection_evidence evidence = { .phase = CONNECTION_UNOBSERVED };
        idle_rule_add_tcp_evidence(&evidence, &cases[i].tcp, 100, 30000);
        assert_int_equal(idle_rule_evaluate(&evidence) != VERDICT_BUSY, cases[i].is_idle);
        evidence.is_listener_http = true;
        assert_int_equal(idle_rule_evaluate(&evidence) != VERDICT_BUSY, cases[i].is_idle_if_http);
    }
}

static void ping_pong_mode_suffices_only_if_successor_is_delayed(void **)
{
    struct tcp_connection tcp = TCP_HISTORY(5000, 5000, 5000, 9, 4);
    struct connection_evidence evidence = { .is_listener_http = true, .delays_successor = true };
    idle_rule_add_tcp_evidence(&evidence, &tcp, 100, 30000);
    assert_int_equal(idle_rule_evaluate(&evidence), VERDICT_BUSY);
    tcp.is_in_ping_pong_mode = true;
    assert_int_equal(idle_rule_evaluate(&evidence), VERDICT_IDLE_HTTP);
    evidence.delays_successor = false;
    assert_int_equal(idle_rule_evaluate(&evidence), VERDICT_BUSY);
}

static void text_connection_is_stalled_only_after_response(void **)
{
    static const enum connection_phase phases[] = { CONNECTION_OPAQUE_INPUT, CONNECTION_OPAQUE_OUTPUT,
                                                    CONNECTION_UNPARSED_OUTPUT };
    for (size_t i = 0; i < countof(phases); i++) {
        TEST_CASE("phase %d", phases[i]);
        bool has_response = phases[i] != CONNECTION_OPAQUE_INPUT;
        struct connection_evidence evidence = { phases[i], .silent_ms = 1000, .delays_successor = true };
        assert_false(idle_rule_is_stalled(&evidence));
        assert_int_equal(idle_rule_depends_on_protocol(evidence), has_response);
        evidence.is_listener_text = true;
        assert_int_equal(idle_rule_is_stalled(&evidence), has_response);
    }
}

static void only_idle_http_connection_is_half_closed(void **)
{
    static const struct {
        enum connection_phase phase;
        enum connection_verdict verdict, verdict_with_reader;
    } cases[] = {
        { CONNECTION_UNOBSERVED, VERDICT_BUSY, VERDICT_IDLE },
        { CONNECTION_HTTP_IDLE, VERDICT_IDLE_HTTP, VERDICT_IDLE_HTTP },
        { CONNECTION_HTTP_ACTIVE, VERDICT_BUSY, VERDICT_BUSY },
        { CONNECTION_RESPONSE_ENDED, VERDICT_IDLE_HTTP, VERDICT_IDLE_HTTP },
        { CONNECTION_UNPARSED_OUTPUT, VERDICT_BUSY, VERDICT_IDLE },
        { CONNECTION_OPAQUE_INPUT, VERDICT_BUSY, VERDICT_BUSY },
        { CONNECTION_OPAQUE_OUTPUT, VERDICT_BUSY, VERDICT_IDLE },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("phase %d", cases[i].phase);
        struct connection_evidence evidence = { cases[i].phase, .silent_ms = IDLE_CONNECTION_TIMEOUT_MS };
        assert_int_equal(idle_rule_evaluate(&evidence), cases[i].verdict);
        evidence.has_blocked_reader = evidence.has_read_since_output = true;
        assert_int_equal(idle_rule_evaluate(&evidence), cases[i].verdict_with_reader);
        evidence.silent_ms--;
        assert_int_equal(idle_rule_evaluate(&evidence), VERDICT_BUSY);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(observer_follows_exchanges_in_any_fragmentation),
        cmocka_unit_test(observer_synchronizes_after_unseen_request),
        cmocka_unit_test(observer_synchronizes_after_unseen_response_head),
        cmocka_unit_test(observer_reports_each_final_status),
        cmocka_unit_test(prefix_requires_whole_final_status_line),
        cmocka_unit_test(keep_alive_token_is_found_only_in_head),
        cmocka_unit_test(http2_boundary_requires_answered_frame),
        cmocka_unit_test(reply_is_complete_only_if_it_repeats_and_is_not_interim),
        cmocka_unit_test(unobserved_connection_is_idle_only_with_evidence),
        cmocka_unit_test(ping_pong_mode_suffices_only_if_successor_is_delayed),
        cmocka_unit_test(text_connection_is_stalled_only_after_response),
        cmocka_unit_test(only_idle_http_connection_is_half_closed),
    };
    return RUN_TESTS(tests, argc, argv);
}
