#include "common/wire.h"

#include <errno.h>
#include <string.h>

ssize_t wire_parse(const char *bytes, size_t size, struct wire_message *message)
{
    if (size < sizeof message->header)
        return 0;
    memcpy(&message->header, bytes, sizeof message->header);
    if (message->header.payload_size > WIRE_PAYLOAD_MAX)
        return -EMSGSIZE;
    message->payload = bytes + sizeof message->header;
    size_t length = sizeof message->header + message->header.payload_size;
    return size < length ? 0 : (ssize_t)length;
}
