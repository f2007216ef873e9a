/* Parses the values of the request headers that select a response, as RFC 9110 defines them. A `value` of
 * nullptr is an absent header. */
#pragma once

#include "common/buffer.h"

enum content_coding { CODING_BROTLI, CODING_GZIP, CODING_IDENTITY, CODING_COUNT };

/* The compressed codings that a client prefers to none, best first. */
struct coding_list {
    enum content_coding items[CODING_IDENTITY];
    size_t count;
};

extern const char *const coding_names[CODING_COUNT];

struct coding_list parse_accept_encoding(const char *value);

struct byte_range {
    off_t offset, end;
};

/* Returns 206 and sets `range`, or 416 if the range starts beyond `file_size`. Returns 200 if the header is
 * to be ignored: it is absent or malformed, or has several ranges. */
int parse_range(const char *value, off_t file_size, struct byte_range *range);

/* Returns false unless `value` is a date in one of HTTP's three formats. */
bool parse_http_date(const char *value, time_t *time);

/* Whether the list `value` is * or contains `etag`, which includes its quotes. */
bool etag_list_contains(const char *value, const char *etag, bool accepts_weak);

/* Appends the token of Basic authentication. Returns false if allocation fails. */
bool credentials_encode(const char *username, const char *password, struct buffer *token);
/* Whether the Authorization header `value` has `token`. Its time does not depend on the content of `token`.
 */
bool credentials_match(const char *value, const struct buffer *token);
