/* Strict UTF-8 decoding, which rejects overlong forms, surrogates and code points above U+10FFFF. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define UTF8_REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */

/* Decodes the first character of `text` into `code_point`. `size` must be at least 1. Returns the
 * character's length in bytes, or 0 if it is invalid. */
static inline size_t utf8_decode(const char *text, size_t size, uint32_t *code_point)
{
    static const uint32_t min_code_points[] = { 0, 0, 0x80, 0x800, 0x10000 };
    const unsigned char *bytes = (const unsigned char *)text;
    *code_point = *bytes;
    if (*bytes < 0x80)
        return 1;
    size_t length = *bytes >= 0xf8 ? 0 : *bytes >= 0xf0 ? 4 : *bytes >= 0xe0 ? 3 : *bytes >= 0xc0 ? 2 : 0;
    if (length == 0 || length > size)
        return 0;
    *code_point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code_point = *code_point << 6 | (bytes[i] & 0x3f);
    }
    bool is_surrogate = *code_point >= 0xd800 && *code_point <= 0xdfff;
    return *code_point < min_code_points[length] || *code_point > 0x10ffff || is_surrogate ? 0 : length;
}

/* Returns whether a terminal interprets `code_point`: C0, DEL, C1 and the bidirectional overrides. */
static inline bool utf8_is_control(uint32_t code_point)
{
    return code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0) ||
           (code_point >= 0x202a && code_point <= 0x202e) || (code_point >= 0x2066 && code_point <= 0x2069);
}
