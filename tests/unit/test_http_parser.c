/* The request parser of libdrover and the admin endpoint: the framing rules of RFC 9112. */
#include "common/http_parser.h"
#include "tests/harness/harness.h"

#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"
#define CHUNKS "3\r\nabc\r\n0\r\n\r\n"
#define UPGRADE "Connection: upgrade\r\nUpgrade: h2c\r\n"

struct request_case {
    int status; /* 200 if the request is valid; its body is then "abc" */
    const char *text;
};

/* Parses `text` in reads of at most `read_size` bytes. Returns the error status, 200 if all of `text` is one
 * request with the body "abc", and otherwise 0. */
static int parse_request(const char *text, size_t read_size)
{
    struct http_parser parser = {};
    http_parser_reset(&parser, 1024, 1024);
    enum parse_result result = PARSE_INCOMPLETE;
    for (size_t used; *text && (result == PARSE_INCOMPLETE || result == PARSE_HEAD); text += used)
        result = http_parser_execute(&parser, text, MIN(strlen(text), read_size), &used);
    bool is_valid = result == PARSE_DONE && !*text && strcmp(buffer_get_text(&parser.body), "abc") == 0;
    buffer_free(&parser.head);
    buffer_free(&parser.body);
    return is_valid ? 200 : parser.error_status;
}

static void assert_statuses(const struct request_case *cases, size_t count)
{
    static const size_t read_sizes[] = { SIZE_MAX, 1, 2, 7 };
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < countof(read_sizes); j++) {
            TEST_CASE("reads of %zu bytes from %s", read_sizes[j], cases[i].text);
            assert_int_equal(parse_request(cases[i].text, read_sizes[j]), cases[i].status);
        }
    }
}

static void valid_requests_are_accepted(void **)
{
    static const struct request_case cases[] = {
        { 200, POST "Content-Length: 3\r\n\r\nabc" },
        { 200, "\r\n" POST "Empty:\r\ncontent-length:\t003 \r\n\r\nabc" },
        { 200, "POST / HTTP/1.0\r\nContent-Length: 3\r\n\r\nabc" },
        { 200, "POST / HTTP/1.1\r\nHost:\r\nContent-Length: 3\r\n\r\nabc" },
        { 200, "POST http://[::1]:80/ HTTP/1.1\r\nHOST: [::1]:80\r\nContent-Length: 3\r\n\r\nabc" },
        { 200, POST "transfer-encoding:  CHUNKED \r\n\r\n" CHUNKS },
        { 200, POST UPGRADE "Transfer-Encoding: chunked\r\n\r\n" CHUNKS },
        { 200, CHUNKED "1;a=b\r\na\r\n02;c=\"d e\"\r\nbc\r\n0\r\nTrailer: a\r\n\r\n" },
    };
    assert_statuses(cases, countof(cases));
}

static void ambiguous_heads_are_rejected(void **)
{
    static const struct request_case cases[] = {
        { 400, POST "Transfer-Encoding: \r\nContent-Length: 3\r\n\r\nabc" },
        { 400, POST "Content-Length: 3\r\nTransfer-Encoding:\r\n\r\nabc" },
        { 400, POST "Transfer-Encoding:\r\n\r\n" },
        { 400, POST "Transfer-Encoding: chunked\r\nTransfer-Encoding:\r\n\r\n" CHUNKS },
        { 400, POST "Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n" CHUNKS },
        { 400, POST "Transfer-Encoding: chunked, gzip\r\n\r\n" CHUNKS },
        { 400, POST "Transfer-Encoding: chunkedchunked\r\n\r\n" CHUNKS },
        { 501, POST "Transfer-Encoding: gzip, chunked\r\n\r\n" CHUNKS },
        { 400, POST UPGRADE "Transfer-Encoding: gzip\r\n\r\n" },
        { 400, "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n" CHUNKS },
        { 400, POST "Content-Length:\r\n\r\n" },
        { 400, POST "Content-Length: +3\r\n\r\nabc" },
        { 400, POST "Content-Length: 3, 3\r\n\r\nabc" },
        { 400, POST "Content-Length: 18446744073709551619\r\n\r\nabc" },
        { 400, POST "Transfer-Encoding:\r\n chunked\r\n\r\n" CHUNKS },
        { 400, POST "Content-Length:\r\n\t3\r\n\r\nabc" },
        { 400, POST "A: b\r\n Content-Length: 3\r\n\r\nabc" },
        { 400, POST "A:\nContent-Length: 3\r\n\r\nabc" },
        { 400, POST "Content-Length: 3\r\n\nabc" },
        { 400, POST "Content-Length : 3\r\n\r\nabc" },
        { 400, POST "Content-Length\t: 3\r\n\r\nabc" },
        { 400, POST ": a\r\n\r\n" },
        { 400, POST "Host: b\r\n\r\n" },
        { 400, "GET / HTTP/1.1\r\n\r\n" },
        { 400, "GET / HTTP/1.1\r\nHost: a@b\r\n\r\n" },
        { 400, "GET / HTTP/2.0\r\nHost: a\r\n\r\n" },
        { 400, "GET /\r\nConnection: keep-alive\r\n\r\n" },
    };
    assert_statuses(cases, countof(cases));
}

static void ambiguous_chunks_are_rejected(void **)
{
    static const struct request_case cases[] = {
        { 400, CHUNKED "3 4\r\nabc\r\n0\r\n\r\n" },
        { 400, CHUNKED "3 x=y\r\nabc\r\n0\r\n\r\n" },
        { 400, CHUNKED "3 \r\nabc\r\n0\r\n\r\n" },
        { 400, CHUNKED " 3\r\nabc\r\n0\r\n\r\n" },
        { 400, CHUNKED "0x3\r\nabc\r\n0\r\n\r\n" },
        { 400, CHUNKED "\r\n" CHUNKS },
        { 400, CHUNKED "10000000000000003\r\nabc\r\n0\r\n\r\n" },
        { 400, CHUNKED "3;a=\"\r\n\"\r\nabc\r\n0\r\n\r\n" },
        { 400, CHUNKED "3\r\nabc0\r\n\r\n" },
        { 400, CHUNKED "3\r\nabc\r\n\r\n0\r\n\r\n" },
        { 400, CHUNKED "3\r\nabc\r\n0\r\nA: b\r\n c\r\n\r\n" },
        { 400, CHUNKED "3\r\nabc\r\n0\r\n: a\r\n\r\n" },
        { 400, CHUNKED "3\r\nabc\r\n0\r\nGET / HTTP/1.1\r\n\r\n" },
    };
    assert_statuses(cases, countof(cases));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(valid_requests_are_accepted),
        SYSTEM_TEST(ambiguous_heads_are_rejected),
        SYSTEM_TEST(ambiguous_chunks_are_rejected),
    };
    return RUN_TESTS(tests, argc, argv);
}
