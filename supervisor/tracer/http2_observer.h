/* Follows the frames of a cleartext HTTP/2 connection, to find an offset in its output at which a GOAWAY
 * frame can be inserted. It does no I/O. Observation may begin in the middle of a frame, so a direction that
 * has no known boundary is parsed again from the start of each transfer. */
#pragma once

#include "common/util.h"

constexpr size_t HTTP2_HEADER_SIZE = 9;
constexpr size_t HTTP2_PING_SIZE = 8;

/* NO_ERROR, with the highest stream id as the last one, so the client abandons no stream (RFC 9113, 6.8). */
constexpr char HTTP2_GOAWAY_FRAME[] = { 0, 0, 8, 7, 0, 0, 0, 0, 0, 0x7f, '\xff', '\xff', '\xff', 0, 0, 0, 0 };

/* Zero-initialize it. The members are private. */
struct http2_observer {
    struct frame_parser {
        uint8_t bytes[HTTP2_HEADER_SIZE + HTTP2_PING_SIZE]; /* the beginning of the current frame */
        size_t offset;                                      /* in the current frame */
        size_t frame_count;                                 /* since the last parse error */
        bool is_in_header_block;
    } input, output;
    uint32_t first_stream_id, last_stream_id; /* of the requests that were seen, or 0 */
    uint8_t ping_payload[HTTP2_PING_SIZE];
    bool has_ping, has_preface;
    bool is_boundary_proven; /* a frame of the current output sequence has answered a frame of the input */
};

void http2_observer_record_input(struct http2_observer *observer, const char *bytes, size_t size);
void http2_observer_record_output(struct http2_observer *observer, const char *bytes, size_t size);
/* Whether the connection may carry HTTP/2, so that a call can be in progress whichever side sent last. */
bool http2_observer_has_frames(const struct http2_observer *observer);
/* Whether the next output byte provably begins a frame, and is not inside a header block. */
bool http2_observer_is_at_boundary(const struct http2_observer *observer);
