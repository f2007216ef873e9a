/* Tests the pure functions that observe a plain worker: notify messages and health probes. */
#include "tests/harness/harness.h"

#include "supervisor/health/health_http.h"
#include "supervisor/runtime/plain/plain.h"

static struct notify_message parse_notify_text(const char *text)
{
    return notify_message_parse(text, strlen(text));
}

static void notify_parser_matches_only_whole_lines(void **)
{
    assert_true(parse_notify_text("READY=1").is_ready);
    assert_true(parse_notify_text("\nSTATUS=up\nREADY=1\n").is_ready);
    assert_false(parse_notify_text("STATUS=READY=1\nREADY=10\nREADY=").is_ready);
    assert_false(notify_message_parse("READY=1", 6).is_ready);
    assert_int_equal(parse_notify_text("WATCHDOG_USEC=1500").watchdog_timeout, 2);
    assert_int_equal(parse_notify_text("WATCHDOG_USEC=-1").watchdog_timeout, SETTING_AUTO);
    assert_int_equal(parse_notify_text("WATCHDOG_USEC=99999999999999999999").watchdog_timeout, SETTING_AUTO);
}

static const char *format_request(const char *text)
{
    AUTO_BUFFER struct buffer request = {};
    struct health_url url = health_split_url(text);
    health_format_request(&url, "localhost:1", &request);
    return format_text("%s", buffer_get_text(&request));
}

static void health_request_is_escaped_and_uses_url_host(void **)
{
    assert_contains(format_request("/up?deep=1#top"), "GET /up?deep=1 HTTP/1.1\r\nHost: localhost:1\r\n");
    assert_contains(format_request("http://[::1]:80"), "GET / HTTP/1.1\r\nHost: [::1]:80\r\n");
    assert_contains(format_request("/\xc3\xa9 \r\nX: y"), "GET /%C3%A9%20%0D%0AX:%20y HTTP");
    assert_int_equal(health_split_url("http://[::1]:80/a:9").port, 80);
    assert_int_equal(health_split_url("http://[::1]/").port, 0);
    assert_int_equal(health_split_url("/a:9").port, 0);
}

static void health_response_parses_when_split_into_bytes(void **)
{
    static const struct {
        const char *text;
        int status;
        bool needs_more;
    } cases[] = {
        { "HTTP/1.1 204 No Content\r\n\r\n", 204, false },
        { "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 503 No\r\nContent-Length: 2\r\n\r\nno", 503, false },
        { "HTTP/1.0 200 OK\r\n\r\nuntil the close", 200, true },
        { "HTTP/1.1 200 OK\r\nServer: cut", 0, true },
        { "-ERR unknown command\r\n", 0, false },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        struct health_response response;
        health_response_init(&response);
        bool needs_more = true;
        for (const char *cursor = cases[i].text; *cursor && needs_more; cursor++)
            needs_more = health_response_parse(&response, cursor, 1);
        if (response.status != cases[i].status || needs_more != cases[i].needs_more)
            FAIL("case %zu: got status %d and needs_more %d, expected %d and %d", i, response.status,
                 needs_more, cases[i].status, cases[i].needs_more);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(notify_parser_matches_only_whole_lines),
        SYSTEM_TEST(health_request_is_escaped_and_uses_url_host),
        SYSTEM_TEST(health_response_parses_when_split_into_bytes),
    };
    return RUN_TESTS(tests, argc, argv);
}
