/* Recognizes the end of a reply in a protocol that the tracer cannot parse. It does no I/O.
 *
 * An exchange is a run of input and the run of output that follows it. A client that then sends again has
 * accepted that output as a complete reply, so a later exchange of the same sizes is complete too. A TLS
 * handshake and its session tickets occur once, and therefore repeat nothing. */
#pragma once

#include "common/util.h"

constexpr size_t EXCHANGE_HISTORY_LENGTH = 16;

/* Zero-initialize it. Clear `current` after a gap in the observation. */
struct exchange_pattern {
    struct exchange_sizes {
        uint64_t input_size, output_size;
    } current, completed[EXCHANGE_HISTORY_LENGTH];
    size_t completed_count;
    bool has_interim_record;
};

void exchange_pattern_record_input(struct exchange_pattern *pattern, size_t size);
void exchange_pattern_record_output(struct exchange_pattern *pattern, const char *bytes, size_t size);
/* Whether the current exchange repeats a completed one. If `is_text`, its input may be shorter, since a text
 * protocol sends nothing before its reply. Longer input may include a pipelined request. */
bool exchange_pattern_is_reply_complete(const struct exchange_pattern *pattern, bool is_text);
