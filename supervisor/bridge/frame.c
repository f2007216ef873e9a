#include "supervisor/bridge/frame.h"

#include <endian.h>
#include <string.h>

#include "supervisor/client/javascript_json.h"

constexpr char TWO_ARGUMENT_HEADER = 0x12;
constexpr size_t PREFIX_SIZE = 2;
constexpr size_t ID_SIZE_LIMIT = 256;

struct argument {
    const char *bytes; /* after the prefix */
    size_t size;
};

/* Advances *offset past the argument. Returns 1, 0 if it is incomplete, or -EPROTO. */
static int decode_argument(const char *bytes, size_t size, size_t *offset, const char *prefix, size_t limit,
                           struct argument *argument)
{
    uint32_t length;
    if (size - *offset < sizeof length)
        return 0;
    memcpy(&length, bytes + *offset, sizeof length);
    length = be32toh(length);
    *offset += sizeof length;
    if (length < PREFIX_SIZE || length > limit)
        return -EPROTO;
    if (size - *offset < length)
        return 0;
    if (memcmp(bytes + *offset, prefix, PREFIX_SIZE) != 0)
        return -EPROTO;
    *argument = (struct argument){ bytes + *offset + PREFIX_SIZE, length - PREFIX_SIZE };
    *offset += length;
    return 1;
}

ssize_t frame_decode_request(const char *bytes, size_t size, json_t **body, json_t **id)
{
    if (size == 0)
        return 0;
    if (bytes[0] != TWO_ARGUMENT_HEADER)
        return -EPROTO;
    size_t offset = 1;
    struct argument json, text;
    int result = decode_argument(bytes, size, &offset, "j:", FRAME_SIZE_LIMIT - 2 * ID_SIZE_LIMIT, &json);
    if (result > 0)
        result = decode_argument(bytes, size, &offset, "s:", ID_SIZE_LIMIT, &text);
    if (result <= 0)
        return result;
    *id = json_stringn(text.bytes, text.size);
    if (!*id)
        return -EPROTO;
    *body = parse_javascript_json(json.bytes, json.size);
    return (ssize_t)offset;
}

static void encode_argument(const json_t *value, struct buffer *output)
{
    size_t start = output->length;
    uint32_t length = 0;
    buffer_append(output, &length, sizeof length);
    if (json_is_string(value)) {
        buffer_puts(output, "s:");
        buffer_append(output, json_string_value(value), json_string_length(value));
    } else {
        buffer_puts(output, "j:");
        json_print(value, output);
    }
    length = htobe32((uint32_t)(output->length - start - sizeof length));
    if (!output->has_failed)
        memcpy(output->data + start, &length, sizeof length);
}

void frame_encode(const json_t *first, const json_t *second, struct buffer *output)
{
    buffer_append(output, &TWO_ARGUMENT_HEADER, 1);
    encode_argument(first, output);
    encode_argument(second, output);
}
