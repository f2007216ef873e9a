/* The format of a log file's time index, which the logger writes and `drover logs` reads: a header, then
 * entries in offset order, in host byte order.
 *
 * The index of NAME is .NAME.index. When NAME starts again from offset 0, that index is renamed to
 * .NAME.index.1, and so on. Another program may rename, copy or compress a log file, so an index is matched
 * to its file by a hash of the file's first bytes, and not by name or inode. */
#pragma once

#include "supervisor/base/hash.h"

#define LOG_INDEX_NAME_FORMAT ".%s.index"

constexpr uint32_t LOG_INDEX_MAGIC = 0x31584c44; /* "DLX1" */
constexpr uint32_t LOG_HEAD_CAPACITY = 1024;

struct log_index_header {
    uint32_t magic, head_size;
    uint64_t head_hash;
};

/* Covers the bytes from the previous entry's end_offset. */
struct log_index_entry {
    int64_t end_offset;
    int64_t time_ms : 56;     /* when the logger read them */
    uint64_t is_estimate : 8; /* the logger did not index them: time_ms is an upper bound */
};

/* The first bytes of a log file. */
struct log_head {
    char bytes[LOG_HEAD_CAPACITY];
    uint32_t size;
};

static inline bool log_index_matches_head(const struct log_index_header *header, const struct log_head *head)
{
    return header->magic == LOG_INDEX_MAGIC && header->head_size <= head->size &&
           header->head_hash == hash_bytes(HASH_OFFSET_BASIS, head->bytes, header->head_size);
}
