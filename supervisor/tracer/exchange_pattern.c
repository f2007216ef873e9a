#include "supervisor/tracer/exchange_pattern.h"

#include <string.h>

constexpr size_t TLS_HEADER_SIZE = 5;

/* Whether `bytes` begins with a TLS record that has the size of output that repeats without ending a request:
 * HTTP/2's SETTINGS acknowledgement (9 bytes), WINDOW_UPDATE (13), PING (17), two of those, or
 * `100 Continue` (25). */
static bool is_interim_record(const char *bytes, size_t size)
{
    static const size_t plaintext_sizes[] = { 9, 13, 17, 22, 25, 26, 30 };
    /* TLS 1.3; TLS 1.2 with AES-GCM */
    static const size_t overhead_sizes[] = { 17, 24 };
    if (size < TLS_HEADER_SIZE || memcmp(bytes, "\x17\x03\x03", 3) != 0)
        return false;
    size_t record_size = (size_t)((uint8_t)bytes[3] << 8 | (uint8_t)bytes[4]);
    for (size_t i = 0; i < countof(plaintext_sizes); i++)
        for (size_t j = 0; j < countof(overhead_sizes); j++)
            if (record_size == plaintext_sizes[i] + overhead_sizes[j])
                return true;
    return false;
}

void exchange_pattern_record_input(struct exchange_pattern *pattern, size_t size)
{
    if (pattern->current.output_size > 0) {
        if (pattern->current.input_size > 0)
            pattern->completed[pattern->completed_count++ % EXCHANGE_HISTORY_LENGTH] = pattern->current;
        pattern->current = (struct exchange_sizes){};
    }
    pattern->current.input_size += size;
}

void exchange_pattern_record_output(struct exchange_pattern *pattern, const char *bytes, size_t size)
{
    pattern->current.output_size += size;
    pattern->has_interim_record |= is_interim_record(bytes, size);
}

bool exchange_pattern_is_reply_complete(const struct exchange_pattern *pattern, bool is_text)
{
    bool is_repeated = false;
    for (size_t i = 0; i < MIN(pattern->completed_count, EXCHANGE_HISTORY_LENGTH); i++)
        is_repeated |= pattern->completed[i].output_size == pattern->current.output_size &&
                       (is_text ? pattern->completed[i].input_size >= pattern->current.input_size
                                : pattern->completed[i].input_size == pattern->current.input_size);
    return is_repeated && !pattern->has_interim_record;
}
