/* Fuzzes the parsers of drover-serve. Each line of the input is given to all of them. */
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "worker/serve/media_type.h"
#include "worker/serve/request_headers.h"
#include "worker/serve/request_path.h"

void fuzz_set_up(void)
{
}

static void check_path(const char *text)
{
    struct request_path path, reparsed;
    int status = request_path_parse(text, &path);
    if (status != 0) {
        REQUIRE(status == 400 || status == 403 || status == 404);
        return;
    }
    for (const char *segment = path.text, *end = segment; *end; segment = end + 1) {
        end = strchrnul(segment, '/');
        REQUIRE(end > segment);
        REQUIRE(*segment != '.' || (end - segment == 11 && memcmp(segment, ".well-known", 11) == 0));
    }
    REQUIRE(strchr(get_media_type(path.text), '/'));
    AUTO_BUFFER struct buffer encoded = {};
    buffer_puts(&encoded, "/");
    request_path_encode(path.text, &encoded);
    REQUIRE(!strpbrk(encoded.data, "\r\n \"'<>&?#\\:"));
    REQUIRE(request_path_parse(encoded.data, &reparsed) == 0 && strcmp(path.text, reparsed.text) == 0);
}

static void check_range(const char *text)
{
    static const off_t file_sizes[] = { 0, 1, 1000, INT64_MAX };
    for (size_t i = 0; i < countof(file_sizes); i++) {
        struct byte_range range;
        int status = parse_range(text, file_sizes[i], &range);
        REQUIRE(
            status == 200 || status == 416 ||
            (status == 206 && range.offset >= 0 && range.offset < range.end && range.end <= file_sizes[i]));
    }
}

static void check_other_headers(const char *text)
{
    static const char *const spellings[] = { [CODING_BROTLI] = "br", [CODING_GZIP] = "gzip" };
    struct coding_list codings = parse_accept_encoding(text);
    REQUIRE(codings.count < 2 || (codings.count == 2 && codings.items[0] != codings.items[1]));
    for (size_t i = 0; i < codings.count; i++)
        REQUIRE(strchr(text, '*') || strcasestr(text, spellings[codings.items[i]]));

    bool is_weak_match = etag_list_contains(text, "\"a1\"", true);
    REQUIRE(!is_weak_match || strcmp(text, "*") == 0 || strstr(text, "\"a1\""));
    REQUIRE(is_weak_match || !etag_list_contains(text, "\"a1\"", false));
    parse_http_date(text, &(time_t){});

    AUTO_BUFFER struct buffer token = {}, other_token = {}, header = {};
    REQUIRE(credentials_encode("a", "b", &token) && credentials_encode("a", text, &other_token));
    REQUIRE(!credentials_match(text, &token) || strstr(text, "YTpi"));
    buffer_printf(&header, "Basic %s", other_token.data);
    REQUIRE(credentials_match(header.data, &other_token));
    REQUIRE(credentials_match(header.data, &token) == (strcmp(text, "b") == 0));
}

void fuzz_run_input(const char *bytes, size_t size)
{
    for (struct byte_span remaining = { bytes, size }, line; byte_span_next_token(&remaining, '\n', &line);) {
        AUTO_FREE char *text = strndup(line.bytes, line.size);
        check_path(text);
        check_range(text);
        check_other_headers(text);
    }
}
