#include "supervisor/tracer/http2_observer.h"

#include <string.h>

enum frame_type {
    FRAME_DATA,
    FRAME_HEADERS,
    FRAME_PRIORITY,
    FRAME_RST_STREAM,
    FRAME_SETTINGS,
    FRAME_PUSH_PROMISE,
    FRAME_PING,
    FRAME_GOAWAY,
    FRAME_WINDOW_UPDATE,
    FRAME_CONTINUATION,
};
enum { FLAG_ACK = 0x1, FLAG_END_HEADERS = 0x4 };

/* Limits how much input a payload that is mistaken for a frame header can hide. */
constexpr size_t MAX_FIRST_PAYLOAD_SIZE = 65536;

struct frame {
    size_t payload_size;
    uint8_t type, flags;
    uint32_t stream_id;
    const uint8_t *payload; /* its first HTTP2_PING_SIZE bytes */
};

static struct frame decode_frame(const uint8_t *bytes)
{
    uint32_t stream_id = (uint32_t)bytes[5] << 24 | (uint32_t)(bytes[6] << 16 | bytes[7] << 8 | bytes[8]);
    return (struct frame){ (size_t)(bytes[0] << 16 | bytes[1] << 8 | bytes[2]), bytes[3], bytes[4], stream_id,
                           bytes + HTTP2_HEADER_SIZE };
}

/* Stricter than a peer, which ignores unknown types and flags. */
static bool is_frame_valid(const struct frame_parser *parser, struct frame frame)
{
    static const struct {
        uint8_t flag_mask, payload_size; /* 0 for any size */
        enum { ON_STREAM, ON_CONNECTION, ON_EITHER } scope;
    } rules[] = {
        [FRAME_DATA] = { 0x09 },
        [FRAME_HEADERS] = { 0x2d },
        [FRAME_PRIORITY] = { 0, 5 },
        [FRAME_RST_STREAM] = { 0, 4 },
        [FRAME_SETTINGS] = { FLAG_ACK, 0, ON_CONNECTION },
        [FRAME_PUSH_PROMISE] = { 0x0c },
        [FRAME_PING] = { FLAG_ACK, HTTP2_PING_SIZE, ON_CONNECTION },
        [FRAME_GOAWAY] = { 0, 0, ON_CONNECTION },
        [FRAME_WINDOW_UPDATE] = { 0, 4, ON_EITHER },
        [FRAME_CONTINUATION] = { FLAG_END_HEADERS },
    };
    if (frame.type >= countof(rules) || frame.stream_id > INT32_MAX ||
        parser->is_in_header_block != (frame.type == FRAME_CONTINUATION) ||
        (parser->frame_count == 0 && frame.payload_size > MAX_FIRST_PAYLOAD_SIZE))
        return false;
    auto rule = rules[frame.type];
    return !(frame.flags & ~rule.flag_mask) &&
           (!rule.payload_size || frame.payload_size == rule.payload_size) &&
           (rule.scope == ON_EITHER || (rule.scope == ON_CONNECTION) == (frame.stream_id == 0));
}

static void on_input_frame(struct http2_observer *observer, struct frame frame)
{
    if (frame.type == FRAME_HEADERS && frame.stream_id % 2 == 1 &&
        frame.stream_id > observer->last_stream_id) {
        observer->last_stream_id = frame.stream_id;
        if (!observer->first_stream_id)
            observer->first_stream_id = frame.stream_id;
    } else if (frame.type == FRAME_PING && !(frame.flags & FLAG_ACK)) {
        observer->has_ping = true;
        memcpy(observer->ping_payload, frame.payload, HTTP2_PING_SIZE);
    }
}

static void on_output_frame(struct http2_observer *observer, struct frame frame)
{
    if (frame.type == FRAME_HEADERS)
        observer->is_boundary_proven |=
            frame.stream_id >= observer->first_stream_id && frame.stream_id <= observer->last_stream_id;
    else if (frame.type == FRAME_SETTINGS)
        observer->is_boundary_proven |= observer->has_preface;
    else if (frame.type == FRAME_PING && (frame.flags & FLAG_ACK))
        observer->is_boundary_proven |=
            observer->has_ping && memcmp(observer->ping_payload, frame.payload, HTTP2_PING_SIZE) == 0;
}

/* Returns false, and resets `parser`, at an invalid frame header. */
static bool parse_frames(struct http2_observer *observer, struct frame_parser *parser, const char *bytes,
                         size_t size)
{
    while (size > 0) {
        size_t end = HTTP2_HEADER_SIZE;
        if (parser->offset >= HTTP2_HEADER_SIZE)
            end += decode_frame(parser->bytes).payload_size;
        size_t step = MIN(size, end - parser->offset);
        if (parser->offset < sizeof parser->bytes)
            memcpy(parser->bytes + parser->offset, bytes, MIN(step, sizeof parser->bytes - parser->offset));
        parser->offset += step;
        bytes += step;
        size -= step;
        struct frame frame = decode_frame(parser->bytes);
        if (parser->offset == HTTP2_HEADER_SIZE && !is_frame_valid(parser, frame)) {
            *parser = (struct frame_parser){};
            return false;
        }
        if (parser->offset < HTTP2_HEADER_SIZE + frame.payload_size)
            continue;
        parser->offset = 0;
        parser->frame_count++;
        parser->is_in_header_block =
            (frame.type == FRAME_HEADERS || frame.type == FRAME_PUSH_PROMISE || parser->is_in_header_block) &&
            !(frame.flags & FLAG_END_HEADERS);
        (parser == &observer->input ? on_input_frame : on_output_frame)(observer, frame);
    }
    return true;
}

void http2_observer_record_input(struct http2_observer *observer, const char *bytes, size_t size)
{
    static const char preface[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    size_t skipped_size = 0;
    if (observer->input.offset == 0 && size >= strlen(preface) &&
        memcmp(bytes, preface, strlen(preface)) == 0) {
        observer->has_preface = true;
        skipped_size = strlen(preface);
    }
    if (!parse_frames(observer, &observer->input, bytes + skipped_size, size - skipped_size)) {
        observer->first_stream_id = observer->last_stream_id = 0;
        observer->has_ping = observer->has_preface = observer->is_boundary_proven = false;
    }
}

void http2_observer_record_output(struct http2_observer *observer, const char *bytes, size_t size)
{
    if (!parse_frames(observer, &observer->output, bytes, size))
        observer->is_boundary_proven = false;
}

bool http2_observer_has_frames(const struct http2_observer *observer)
{
    return observer->has_preface || observer->input.frame_count > 0 || observer->output.frame_count > 0;
}

bool http2_observer_is_at_boundary(const struct http2_observer *observer)
{
    return observer->is_boundary_proven && observer->output.offset == 0 &&
           !observer->output.is_in_header_block;
}
