#include "supervisor/base/json.h"

#include <ctype.h>
#include <string.h>
#include <sys/mman.h>

#include "supervisor/base/utf8.h"

json_t *json_from_bytes(const void *bytes, size_t size)
{
    json_t *text = memchr(bytes, '\0', size) ? nullptr : json_stringn(bytes, size);
    if (text)
        return text;
    AUTO_BUFFER struct buffer hex = {};
    static const char digits[] = "0123456789abcdef";
    for (const unsigned char *cursor = bytes, *end = cursor + size; cursor < end; cursor++)
        buffer_append(&hex, (char[]){ digits[*cursor >> 4], digits[*cursor & 15] }, 2);
    return hex.has_failed ? nullptr : json_pack("{ss}", "hex", buffer_get_text(&hex));
}

bool json_to_bytes(const json_t *json, struct buffer *bytes)
{
    if (json_is_string(json)) {
        buffer_append(bytes, json_string_value(json), json_string_length(json));
        return true;
    }
    const char *hex = json_get_string(json, "hex");
    for (; hex && isxdigit((unsigned char)hex[0]) && isxdigit((unsigned char)hex[1]); hex += 2) {
        unsigned char byte = (unsigned char)strtoul((char[]){ hex[0], hex[1], '\0' }, nullptr, 16);
        buffer_append(bytes, &byte, 1);
    }
    return hex && *hex == '\0';
}

json_t *json_from_sized_text(const char *text, size_t size)
{
    json_t *json = memchr(text, '\0', size) ? nullptr : json_stringn(text, size);
    if (json)
        return json;
    AUTO_BUFFER struct buffer sanitized = {};
    for (const char *end = text + size; text < end;) {
        size_t length = *text ? utf8_decode(text, (size_t)(end - text), &(uint32_t){}) : 0;
        if (length)
            buffer_append(&sanitized, text, length);
        else
            buffer_puts(&sanitized, UTF8_REPLACEMENT);
        text += MAX(length, 1);
    }
    return sanitized.has_failed ? nullptr : json_string(buffer_get_text(&sanitized));
}

json_t *json_from_text(const char *text)
{
    return text ? json_from_sized_text(text, strlen(text)) : json_null();
}

const char *json_get_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_int_t json_get_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

bool json_get_bool(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static int append_text(const char *bytes, size_t size, void *text)
{
    buffer_append(text, bytes, size);
    return 0;
}

static void print_with_jansson(const json_t *json, struct buffer *text)
{
    if (json_dump_callback(json, append_text, text, JSON_COMPACT | JSON_ENCODE_ANY) < 0)
        text->has_failed = true;
}

static void print_string(const char *bytes, size_t size, struct buffer *text)
{
    size_t plain_size = 0;
    for (const unsigned char *byte = (const unsigned char *)bytes;
         plain_size < size && *byte >= ' ' && *byte <= '~' && *byte != '"' && *byte != '\\'; byte++)
        plain_size++;
    if (plain_size < size) {
        AUTO_JSON json_t *string = json_stringn_nocheck(bytes, size);
        print_with_jansson(string, text);
    } else if (buffer_reserve(text, size + 2)) {
        char *start = text->data + text->length;
        start[0] = start[size + 1] = '"';
        memcpy(start + 1, bytes, size);
        buffer_commit(text, size + 2);
    }
}

static void print_integer(uint64_t value, struct buffer *text)
{
    char digits[20], *end = digits + sizeof digits, *start = end;
    do
        *--start = (char)('0' + value % 10);
    while (value /= 10);
    buffer_append(text, start, (size_t)(end - start));
}

/* jansson's printer calls snprintf for each integer, and keeps a hash table of containers to detect cycles.
 * That takes a fifth of the primary's time in a reload, so it gets only the uncommon values. */
void json_print(const json_t *json, struct buffer *text)
{
    json_t *value;
    size_t index = 0;
    if (json_is_object(json)) {
        const char *key;
        size_t key_size;
        buffer_append(text, "{", 1);
        json_object_keylen_foreach((json_t *)json, key, key_size, value)
        {
            buffer_append(text, ",", index++ > 0);
            print_string(key, key_size, text);
            buffer_append(text, ":", 1);
            json_print(value, text);
        }
        buffer_append(text, "}", 1);
    } else if (json_is_array(json)) {
        buffer_append(text, "[", 1);
        json_array_foreach (json, index, value) {
            buffer_append(text, ",", index > 0);
            json_print(value, text);
        }
        buffer_append(text, "]", 1);
    } else if (json_is_string(json)) {
        print_string(json_string_value(json), json_string_length(json), text);
    } else if (json_is_integer(json) && json_integer_value(json) >= 0) {
        print_integer((uint64_t)json_integer_value(json), text);
    } else {
        print_with_jansson(json, text);
    }
}

int json_to_memfd(const json_t *json, struct error *err)
{
    AUTO_BUFFER struct buffer text = {};
    json_print(json, &text);
    if (text.has_failed)
        return error_no_memory(err);
    AUTO_CLOSE int fd = memfd_create("drover", MFD_CLOEXEC);
    if (fd < 0 || pwrite(fd, text.data, text.length, 0) != (ssize_t)text.length)
        return error_sys(err, "write an anonymous file");
    return take_fd(&fd);
}

json_t *json_from_memfd(int fd, size_t limit, struct error *err)
{
    AUTO_BUFFER struct buffer text = {};
    lseek(fd, 0, SEEK_SET);
    if (buffer_read_fd(&text, fd, limit, err) < 0)
        return nullptr;
    json_error_t parse_error;
    json_t *json = json_loadb(buffer_get_text(&text), text.length, 0, &parse_error);
    if (!json)
        error_set(err, EINVAL, "%s", parse_error.text);
    return json;
}
