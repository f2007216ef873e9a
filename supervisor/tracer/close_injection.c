#include "supervisor/tracer/close_injection.h"

#include <ctype.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

constexpr int PARTIAL_SEND_TIMEOUT_MS = 1000;
constexpr time_t MAX_HEAD_AGE_SECONDS = 3;

/* Returns the length of the status line without its CRLF, or 0 if it is not that of a final response. */
static size_t measure_status_line(const char *output, size_t size)
{
    constexpr size_t MIN_LENGTH = sizeof "HTTP/1.1 200" - 1;
    size_t length = 0;
    size = MIN(size, MAX_STATUS_LINE_SIZE);
    while (length < size && !iscntrl((unsigned char)output[length]))
        length++;
    if (length < MIN_LENGTH || length + 2 > size || memcmp(output + length, "\r\n", 2) != 0)
        return 0;
    const unsigned char *code = (const unsigned char *)output + strlen("HTTP/1.1 ");
    bool is_final = code[0] >= '2' && code[0] <= '9' && isdigit(code[1]) && isdigit(code[2]) &&
                    (length == MIN_LENGTH || code[3] == ' ');
    return is_final && (memcmp(output, "HTTP/1.1 ", 9) == 0 || memcmp(output, "HTTP/1.0 ", 9) == 0) ? length
                                                                                                    : 0;
}

struct close_prefix close_injection_build_prefix(const char *output, size_t size)
{
    struct close_prefix prefix = {};
    size_t length = measure_status_line(output, size);
    if (length > 0)
        prefix.size = (size_t)snprintf(prefix.bytes, sizeof prefix.bytes,
                                       "%.*s\r\nConnection: close\r\nX-Pad: ", (int)length, output);
    return prefix;
}

/* Returns the offset of `header`, which begins with a line feed, in the head at `output`, or 0. */
static size_t find_header(const char *output, size_t size, const char *header)
{
    for (size_t offset = 0; offset + strlen(header) <= size; offset++) {
        if (output[offset] != '\n')
            continue;
        if (output[offset + 1] == '\r' || output[offset + 1] == '\n')
            break; /* the end of the head */
        if (strncasecmp(output + offset, header, strlen(header)) == 0)
            return offset;
    }
    return 0;
}

size_t close_injection_find_keep_alive(const char *output, size_t size)
{
    size_t offset = find_header(output, size, "\nConnection: keep-alive\r\n");
    return offset ? offset + strlen("\nConnection: ") : 0;
}

bool close_injection_is_head_fresh(const char *output, size_t size, time_t now)
{
    for (time_t date = now; date >= now - MAX_HEAD_AGE_SECONDS; date--) {
        char header[64];
        strftime(header, sizeof header, "\nDate: %a, %d %b %Y %T GMT\r\n", gmtime_r(&date, &(struct tm){}));
        if (find_header(output, size, header))
            return true;
    }
    return false;
}

bool close_injection_send(int fd, const char *bytes, size_t size)
{
    /* A writable socket takes so few bytes at once, unless the kernel is out of memory. */
    size_t sent_size = 0;
    while (sent_size < size &&
           poll(&(struct pollfd){ fd, POLLOUT }, 1, sent_size ? PARTIAL_SEND_TIMEOUT_MS : 0) > 0) {
        /* MSG_MORE puts the prefix into one segment with the program's bytes. */
        ssize_t result =
            send(fd, bytes + sent_size, size - sent_size, MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE);
        if (result <= 0)
            break;
        sent_size += (size_t)result;
    }
    /* The client must not get a malformed head or frame. */
    if (sent_size > 0 && sent_size < size)
        shutdown(fd, SHUT_WR);
    return sent_size == size;
}
