#include "worker/serve/request_headers.h"

#include <ctype.h>
#include <stdckdint.h>
#include <string.h>
#include <strings.h>

constexpr int MAX_QUALITY = 1000;
constexpr int UNLISTED = -1;

const char *const coding_names[CODING_COUNT] = { "br", "gzip", "identity" };

static const char *skip_whitespace(const char *cursor)
{
    return cursor + strspn(cursor, " \t");
}

/* Advances *cursor past `prefix`, if the text starts with it in any case. */
static bool consume_prefix(const char **cursor, const char *prefix)
{
    bool is_match = strncasecmp(*cursor, prefix, strlen(prefix)) == 0;
    *cursor += is_match ? strlen(prefix) : 0;
    return is_match;
}

/* ---- Accept-Encoding */

/* `cursor` follows a coding's name. Returns its weight in thousandths, or 0 if that is malformed. */
static int parse_quality(const char *cursor)
{
    cursor = skip_whitespace(cursor);
    if (*cursor != ';')
        return MAX_QUALITY;
    cursor = skip_whitespace(cursor + 1);
    if (!consume_prefix(&cursor, "q="))
        return 0;
    if (*cursor == '1')
        return MAX_QUALITY;
    int quality = 0;
    consume_prefix(&cursor, "0");
    if (consume_prefix(&cursor, "."))
        for (int scale = MAX_QUALITY / 10; scale > 0 && isdigit((unsigned char)*cursor); scale /= 10)
            quality += (*cursor++ - '0') * scale;
    return quality;
}

static bool is_token_equal(const char *token, size_t length, const char *name)
{
    return strlen(name) == length && strncasecmp(token, name, length) == 0;
}

struct coding_list parse_accept_encoding(const char *value)
{
    int qualities[CODING_COUNT] = { UNLISTED, UNLISTED, UNLISTED }, wildcard_quality = 0;
    for (const char *item = value ?: ""; *(item += strspn(item, ", \t")); item = strchrnul(item, ',')) {
        size_t length = strcspn(item, ",; \t");
        if (is_token_equal(item, length, "*"))
            wildcard_quality = parse_quality(item + length);
        for (int i = 0; i < CODING_COUNT; i++)
            if (is_token_equal(item, length, coding_names[i]) ||
                (i == CODING_GZIP && is_token_equal(item, length, "x-gzip")))
                qualities[i] = parse_quality(item + length);
    }
    for (int i = 0; i < CODING_COUNT; i++)
        qualities[i] = qualities[i] == UNLISTED ? wildcard_quality : qualities[i];
    struct coding_list list = {};
    bool prefers_gzip = qualities[CODING_GZIP] > qualities[CODING_BROTLI];
    for (size_t i = 0; i < countof(list.items); i++) {
        enum content_coding coding = (i == 0) == prefers_gzip ? CODING_GZIP : CODING_BROTLI;
        if (qualities[coding] > 0 && qualities[coding] >= qualities[CODING_IDENTITY])
            list.items[list.count++] = coding;
    }
    return list;
}

/* ---- Range */

/* Returns the number at *cursor, saturated to INT64_MAX, or -1 if there is none. */
static int64_t consume_number(const char **cursor)
{
    int64_t number = isdigit((unsigned char)**cursor) ? 0 : -1;
    for (; isdigit((unsigned char)**cursor); ++*cursor)
        if (ckd_mul(&number, number, 10) || ckd_add(&number, number, **cursor - '0'))
            number = INT64_MAX;
    return number;
}

int parse_range(const char *value, off_t file_size, struct byte_range *range)
{
    if (!value || !consume_prefix(&value, "bytes="))
        return 200;
    value += strspn(value, ", \t");
    int64_t first = consume_number(&value);
    if (!consume_prefix(&value, "-"))
        return 200;
    int64_t last = consume_number(&value);
    if (value[strspn(value, ", \t")] || (last < 0 ? first < 0 : last < first))
        return 200;
    if (first >= file_size || (first < 0 && last == 0))
        return 416;
    /* A suffix of an empty file is satisfiable, but Content-Range cannot express it. */
    if (file_size == 0)
        return 200;
    if (first < 0)
        *range = (struct byte_range){ file_size - MIN(last, file_size), file_size };
    else
        *range = (struct byte_range){ first, last < 0 || last >= file_size ? file_size : last + 1 };
    return 206;
}

/* ---- Validators */

bool parse_http_date(const char *value, time_t *time)
{
    static const char *const formats[] = { "%a, %d %b %Y %T GMT", "%a, %d-%b-%y %T GMT", "%a %b %d %T %Y" };
    for (size_t i = 0; value && i < countof(formats); i++) {
        struct tm date = {};
        const char *end = strptime(value, formats[i], &date);
        if (end && !*end) {
            *time = timegm(&date);
            return true;
        }
    }
    return false;
}

bool etag_list_contains(const char *value, const char *etag, bool accepts_weak)
{
    if (strcmp(value, "*") == 0)
        return true;
    while (*(value += strspn(value, ", \t"))) {
        bool is_weak = consume_prefix(&value, "W/");
        const char *closing_quote = *value == '"' ? strchr(value + 1, '"') : nullptr;
        if (!closing_quote)
            return false;
        if ((accepts_weak || !is_weak) && strncmp(value, etag, strlen(etag)) == 0)
            return true;
        value = closing_quote + 1;
    }
    return false;
}

/* ---- Authorization */

bool credentials_encode(const char *username, const char *password, struct buffer *token)
{
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    AUTO_BUFFER struct buffer pair = {};
    buffer_printf(&pair, "%s:%s", username, password);
    for (size_t offset = 0; offset < pair.length; offset += 3) {
        size_t byte_count = MIN(pair.length - offset, 3);
        uint32_t bits = 0;
        for (size_t i = 0; i < byte_count; i++)
            bits |= (uint32_t)(unsigned char)pair.data[offset + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            buffer_append(token, i <= byte_count ? &alphabet[bits >> (18 - 6 * i) & 63] : "=", 1);
    }
    return !pair.has_failed && !token->has_failed;
}

bool credentials_match(const char *value, const struct buffer *token)
{
    if (!value || !consume_prefix(&value, "Basic "))
        return false;
    value = skip_whitespace(value);
    size_t length = strlen(value);
    volatile size_t difference = length ^ token->length;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(value[i] ^ token->data[i % token->length]);
    return difference == 0;
}
