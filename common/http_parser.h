/* Parses one HTTP request with llhttp, and adds size limits and the strict checks that its older releases
 * lack. */
#pragma once

#include <llhttp.h>

#include "common/buffer.h"

enum parse_result {
    PARSE_INCOMPLETE,
    PARSE_HEAD, /* the head is complete, and a body follows */
    PARSE_DONE,
    PARSE_FAILED,
};

/* The headers that every request is checked for, which are located during parsing. */
enum known_header {
    HEADER_HOST,
    HEADER_CONTENT_LENGTH,
    HEADER_TRANSFER_ENCODING,
    LAST_UNIQUE_HEADER = HEADER_TRANSFER_ENCODING, /* a repetition of those above is an error */
    HEADER_AUTHORIZATION,
    HEADER_PROXY_AUTHORIZATION,
    KNOWN_HEADER_COUNT,
};

struct http_parser {
    llhttp_t llhttp;
    struct buffer head; /* path, query, then each header's name and value: all end in NUL */
    struct buffer body; /* the caller may empty it between calls */
    uint64_t head_limit, body_limit;
    /* A reset clears all members from here on. */
    size_t query_offset, headers_offset;
    size_t name_offset;                       /* of the header that is being parsed */
    size_t value_offsets[KNOWN_HEADER_COUNT]; /* of the first occurrence, or 0 */
    uint64_t framing_size;                    /* since the last byte of the body */
    uint64_t body_size;
    const char *unchecked; /* the first byte of the current input that is neither validated nor body */
    int previous_byte;     /* the byte before `unchecked`, or AFTER_BODY */
    int error_status;      /* the HTTP status for a failure; otherwise 0 */
    bool has_head, is_complete, keep_alive, has_repeated_header;
};

/* Prepares `parser`, which is zeroed or has parsed an earlier request, and reuses its buffers. The caller
 * frees them. */
void http_parser_reset(struct http_parser *parser, uint64_t head_limit, uint64_t body_limit);
/* Stores the number of bytes consumed in `used`. Stops after a head that has a body, and at the end of the
 * request. */
enum parse_result http_parser_execute(struct http_parser *parser, const char *bytes, size_t size,
                                      size_t *used);
const char *http_parser_find_header(const struct http_parser *parser, const char *name);

/* Like http_parser_find_header, in constant time. The head must be complete. */
static inline const char *http_parser_get_header(const struct http_parser *parser, enum known_header header)
{
    size_t offset = parser->value_offsets[header];
    return offset ? buffer_get_text(&parser->head) + offset : nullptr;
}
