/* Tests parsing, formatting and comparison of socket addresses. */
#include "common/address.h"
#include "tests/harness/harness.h"

static struct address parse_or_fail(const char *text)
{
    struct address address;
    struct error err;
    if (address_parse(text, &address, &err) < 0)
        FAIL("%s: %s", text, err.text);
    return address;
}

static void address_format_round_trips_every_syntax(void **)
{
    static const char *const cases[][2] = {
        { "3000", "0.0.0.0:3000" },
        { ":80", "0.0.0.0:80" },
        { "*:80", "0.0.0.0:80" },
        { "localhost:1", "127.0.0.1:1" },
        { "10.1.2.3:65535", "10.1.2.3:65535" },
        { "[::1]:80", "[::1]:80" },
        { "/run/a.sock", "unix:/run/a.sock" },
        { "unix:a.sock", "unix:a.sock" },
        { "unix:@name", "unix:@name" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        struct address address = parse_or_fail(cases[i][0]), reparsed = parse_or_fail(cases[i][1]);
        assert_string_equal(address_format(&address).text, cases[i][1]);
        if (!address_is_equal(&address, &reparsed))
            FAIL("%s differs from %s", cases[i][0], cases[i][1]);
    }
}

static void address_parse_reports_cause_for_invalid_input(void **)
{
    const char *const cases[][2] = {
        { "", "no port" },
        { "127.0.0.1", "no port" },
        { "65536", "above 65535" },
        { "-1", "no port" },
        { "::1:80", "IPv6" },
        { "example.org:80", "IPv4 address" },
        { "unix:", "needs a path" },
        { "http://a:80/", "URL" },
        { format_text("/%0200d", 0), "limited to 107 bytes" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        struct address address;
        struct error err;
        if (address_parse(cases[i][0], &address, &err) >= 0)
            FAIL("\"%s\" was accepted", cases[i][0]);
        assert_contains(err.text, cases[i][1]);
    }
}

static void connect_target_is_loopback_for_wildcard_address(void **)
{
    static const char *const cases[][2] = {
        { "80", "127.0.0.1:80" },
        { "[::]:80", "[::1]:80" },
        { "[::ffff:0.0.0.0]:80", "[::ffff:127.0.0.1]:80" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        struct address wildcard = parse_or_fail(cases[i][0]), target = address_get_connect_target(&wildcard);
        assert_string_equal(address_format(&target).text, cases[i][1]);
        if (!address_is_loopback(&target))
            FAIL("%s is not a loopback address", cases[i][1]);
        if (address_is_loopback(&wildcard) || address_is_equal(&wildcard, &target))
            FAIL("%s is treated as a loopback address", cases[i][0]);
    }
}

static void address_from_socket_returns_bound_address(void **)
{
    const char *texts[] = { get_temp_path("a.sock"), format_text("unix:@drover-test-%095d", getpid()),
                            format_text("127.0.0.1:%d", reserve_port()) };
    for (size_t i = 0; i < countof(texts); i++) {
        struct address requested = parse_or_fail(texts[i]), bound;
        AUTO_CLOSE int fd = socket(requested.any.sa_family, SOCK_STREAM, 0);
        if (fd < 0 || bind(fd, &requested.any, requested.length) < 0)
            FAIL("bind %s: %s", texts[i], strerror(errno));
        assert_int_equal(address_from_socket(fd, &bound), 0);
        if (!address_is_equal(&requested, &bound))
            FAIL("%s is reported as %s", texts[i], address_format(&bound).text);
        assert_contains(address_format(&bound).text, texts[i]);
        assert_int_equal(address_get_path(&bound) != nullptr, i == 0);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(address_format_round_trips_every_syntax),
        SYSTEM_TEST(address_parse_reports_cause_for_invalid_input),
        SYSTEM_TEST(connect_target_is_loopback_for_wildcard_address),
        SYSTEM_TEST(address_from_socket_returns_bound_address),
    };
    return RUN_TESTS(tests, argc, argv);
}
