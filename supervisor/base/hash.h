/* The FNV-1a hash. Results are stored in files and systemd unit names, so the algorithm must never change. */
#pragma once

#include <stdint.h>
#include <string.h>

#define HASH_OFFSET_BASIS 0xcbf29ce484222325U

static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3U;
    return hash;
}

static inline uint64_t hash_text(const char *text)
{
    return hash_bytes(HASH_OFFSET_BASIS, text, strlen(text));
}
