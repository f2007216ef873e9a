#include <sys/socket.h>

#include "supervisor/tracer/tracer.h"

constexpr size_t MAX_MESSAGE_SIZE = 32768;

bool tracer_send_message(int channel_fd, json_t *message)
{
    AUTO_BUFFER struct buffer text = {};
    if (message)
        json_print(message, &text);
    json_decref(message);
    return text.length > 0 && !text.has_failed &&
           send(channel_fd, text.data, text.length, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

json_t *tracer_receive_message(int channel_fd)
{
    char bytes[MAX_MESSAGE_SIZE];
    ssize_t size = recv(channel_fd, bytes, sizeof bytes, MSG_DONTWAIT);
    /* ECONNRESET is reported once if the peer left input unread. Its last messages follow. */
    if (size < 0 && (errno == EAGAIN || errno == ECONNRESET))
        return json_null();
    return size > 0 ? json_loadb(bytes, (size_t)size, 0, nullptr) : nullptr;
}
