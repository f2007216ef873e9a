/* Adds `Connection: close` to a response without changing the write that begins it. Just before that write,
 * the tracer sends a copy of the status line, the header, and the name of a padding header. The program's own
 * status line then becomes the value of the padding header:
 *
 *   HTTP/1.1 200 OK
 *   Connection: close
 *   X-Pad: HTTP/1.1 200 OK      <- the program's bytes begin after "X-Pad: "
 *   Content-Length: 2
 *
 * The response is valid whether the write blocks, is partial or is retried, and whenever the tracer exits.
 * X-Pad has no meaning, and nginx does not forward it. */
#pragma once

#include <time.h>

#include "common/util.h"

constexpr size_t MAX_STATUS_LINE_SIZE = 256;

struct close_prefix {
    char bytes[MAX_STATUS_LINE_SIZE + 32];
    size_t size; /* 0 if the response must be left alone */
};

/* `output` is the beginning of a write. It gets a prefix only if it has the whole status line of a final
 * response. */
struct close_prefix close_injection_build_prefix(const char *output, size_t size);
/* Some clients heed only the last Connection header, so the token of a `Connection: keep-alive` in the
 * program's buffer is overwritten for the duration of the write. Both strings have the same length. */
constexpr char KEEP_ALIVE_TOKEN[] = "keep-alive";
constexpr char PADDED_CLOSE_TOKEN[] = "close     ";
/* Returns the offset of that token in the head that begins at `output`, or 0. */
size_t close_injection_find_keep_alive(const char *output, size_t size);
/* Whether the head at `output` has a Date header within a few seconds of `now`. Any other head may be a
 * constant or a stored response, which another thread can be sending as a body, so it must not be
 * overwritten. */
bool close_injection_is_head_fresh(const char *output, size_t size, time_t now);

/* Sends `bytes` to the socket `fd`, ahead of the program's write, unless the send buffer is full. Returns
 * whether they were sent. */
bool close_injection_send(int fd, const char *bytes, size_t size);
