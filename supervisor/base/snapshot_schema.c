#include "supervisor/base/snapshot_schema.h"

#include <string.h>

static void *get_member(const void *object, const struct snapshot_field *field)
{
    return (char *)object + field->offset;
}

/* ---- Integers. Both supported architectures are little-endian, so the low bytes of a value come first. */

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

static uint64_t load_integer(const void *object, const struct snapshot_field *field)
{
    uint64_t value = 0;
    memcpy(&value, get_member(object, field), field->size);
    return value;
}

static int store_integer(void *object, const struct snapshot_field *field, json_int_t value)
{
    memcpy(get_member(object, field), &value, field->size);
    return 0;
}

static json_t *serialize_unsigned(const void *object, const struct snapshot_field *field)
{
    return json_integer((json_int_t)load_integer(object, field));
}

static json_t *serialize_signed(const void *object, const struct snapshot_field *field)
{
    size_t unused_bits = 64 - 8 * field->size;
    return json_integer((int64_t)(load_integer(object, field) << unused_bits) >> unused_bits);
}

static int deserialize_integer(void *object, const struct snapshot_field *field, const json_t *json,
                               struct error *)
{
    return store_integer(object, field, json_integer_value(json));
}

static json_t *serialize_json_bool(const void *object, const struct snapshot_field *field)
{
    return json_boolean(load_integer(object, field));
}

static int deserialize_bool(void *object, const struct snapshot_field *field, const json_t *json,
                            struct error *)
{
    return store_integer(object, field, json_is_true(json) || json_integer_value(json) != 0);
}

static json_t *serialize_enum(const void *object, const struct snapshot_field *field)
{
    const int *enumerators = field->argument;
    for (size_t index = 0; index < field->enumerator_count; index++)
        if ((uint64_t)enumerators[index] == load_integer(object, field))
            return json_integer((json_int_t)index);
    return nullptr;
}

static int deserialize_enum(void *object, const struct snapshot_field *field, const json_t *json,
                            struct error *err)
{
    const int *enumerators = field->argument;
    json_int_t index = json_integer_value(json);
    if (index < 0 || (size_t)index >= field->enumerator_count)
        return error_set(err, EINVAL, "unknown enum value %lld", index);
    return store_integer(object, field, enumerators[index]);
}

const struct snapshot_codec snapshot_signed_codec = { serialize_signed, deserialize_integer, true };
const struct snapshot_codec snapshot_unsigned_codec = { serialize_unsigned, deserialize_integer, true };
const struct snapshot_codec snapshot_bool_codec = { serialize_unsigned, deserialize_bool, true };
const struct snapshot_codec snapshot_json_bool_codec = { serialize_json_bool, deserialize_bool };
const struct snapshot_codec snapshot_enum_codec = { serialize_enum, deserialize_enum, true };

static json_t *serialize_counter_field(const void *object, const struct snapshot_field *field)
{
    return serialize_counters(get_member(object, field), field->size);
}

static int deserialize_counter_field(void *object, const struct snapshot_field *field, const json_t *json,
                                     struct error *)
{
    deserialize_counters(get_member(object, field), field->size, json);
    return 0;
}

const struct snapshot_codec snapshot_counters_codec = { serialize_counter_field, deserialize_counter_field };

/* ---- Descriptors */

static int restore_fd(int *fd, bool is_required, const json_t *json, struct error *err)
{
    *fd = deserialize_fd(json);
    return *fd < 0 && is_required ? error_set(err, EBADF, "the descriptor was not inherited") : 0;
}

static json_t *serialize_fd_field(const void *object, const struct snapshot_field *field)
{
    return serialize_fd(*(const int *)get_member(object, field));
}

static int deserialize_fd_field(void *object, const struct snapshot_field *field, const json_t *json,
                                struct error *err)
{
    return restore_fd(get_member(object, field), field->is_required, json, err);
}

static json_t *serialize_fd_array(const void *object, const struct snapshot_field *field)
{
    return serialize_fds(get_member(object, field), field->size / sizeof(int));
}

static int deserialize_fd_array(void *object, const struct snapshot_field *field, const json_t *json,
                                struct error *err)
{
    int *fds = get_member(object, field);
    for (size_t i = 0; i < field->size / sizeof *fds; i++)
        if (restore_fd(&fds[i], field->is_required, json_array_get(json, i), err) < 0)
            return -err->code;
    return 0;
}

const struct snapshot_codec snapshot_fd_codec = { serialize_fd_field, deserialize_fd_field };
const struct snapshot_codec snapshot_fd_array_codec = { serialize_fd_array, deserialize_fd_array };

/* ---- Strings, addresses and JSON values */

static int read_bytes(const json_t *json, struct buffer *bytes, size_t max_size, struct error *err)
{
    if (json && !json_to_bytes(json, bytes))
        return error_set(err, EINVAL, "expected a string");
    if (bytes->has_failed)
        return error_no_memory(err);
    return bytes->length > max_size ? error_set(err, EINVAL, "longer than %zu bytes", max_size) : 0;
}

static json_t *serialize_string(const void *object, const struct snapshot_field *field)
{
    const char *text = *(char **)get_member(object, field);
    return text ? json_from_bytes(text, strlen(text)) : json_null();
}

static int deserialize_string(void *object, const struct snapshot_field *field, const json_t *json,
                              struct error *err)
{
    char **text = get_member(object, field);
    AUTO_BUFFER struct buffer bytes = {};
    if (read_bytes(json, &bytes, SIZE_MAX, err) < 0)
        return -err->code;
    free(*text);
    *text = json ? strdup(buffer_get_text(&bytes)) : nullptr;
    return json && !*text ? error_no_memory(err) : 0;
}

static json_t *serialize_char_array(const void *object, const struct snapshot_field *field)
{
    const char *text = get_member(object, field);
    return json_from_bytes(text, strnlen(text, field->size));
}

static int deserialize_char_array(void *object, const struct snapshot_field *field, const json_t *json,
                                  struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {};
    if (read_bytes(json, &bytes, field->size - 1, err) < 0)
        return -err->code;
    memcpy(get_member(object, field), buffer_get_text(&bytes), bytes.length + 1);
    return 0;
}

static json_t *serialize_address(const void *object, const struct snapshot_field *field)
{
    const struct address *address = get_member(object, field);
    return json_from_bytes(address, address->length);
}

static int deserialize_address(void *object, const struct snapshot_field *field, const json_t *json,
                               struct error *err)
{
    struct address *address = get_member(object, field);
    AUTO_BUFFER struct buffer bytes = {};
    if (read_bytes(json, &bytes, sizeof address->local, err) < 0)
        return -err->code;
    if (bytes.length == 0 && field->is_required)
        return error_set(err, EINVAL, "the address is empty");
    *address = (struct address){ .length = (socklen_t)bytes.length };
    memcpy(address, buffer_get_text(&bytes), bytes.length);
    return 0;
}

static json_t *serialize_json(const void *object, const struct snapshot_field *field)
{
    return json_incref(*(json_t **)get_member(object, field)) ?: json_null();
}

static int deserialize_json(void *object, const struct snapshot_field *field, const json_t *json,
                            struct error *)
{
    json_t **value = get_member(object, field);
    json_decref(*value);
    *value = json_incref((json_t *)json);
    return 0;
}

const struct snapshot_codec snapshot_string_codec = { serialize_string, deserialize_string, true };
const struct snapshot_codec snapshot_char_array_codec = { serialize_char_array, deserialize_char_array };
const struct snapshot_codec snapshot_address_codec = { serialize_address, deserialize_address };
const struct snapshot_codec snapshot_json_codec = { serialize_json, deserialize_json, true };

/* ---- Objects and lists */

json_t *serialize_field(const void *object, const struct snapshot_field *field)
{
    return field->codec->serialize(object, field);
}

int deserialize_field(void *object, const struct snapshot_field *field, const json_t *json, struct error *err)
{
    if (json_is_null(json))
        json = nullptr;
    if (!json && field->is_required)
        return error_set(err, EINVAL, "the value is missing");
    return field->codec->deserialize(object, field, json, err);
}

static bool is_omitted(const struct snapshot_field *field, const json_t *value)
{
    bool is_zero = json_is_null(value) || (json_is_integer(value) && json_integer_value(value) == 0);
    return is_zero && field->codec->omits_zero && !field->is_required;
}

/* Most members are 0, and this saves allocating a value only to omit it. An enum's 0 may be stored as another
 * number. */
static bool is_omitted_zero(const void *object, const struct snapshot_field *field)
{
    return field->codec->omits_zero && field->codec != &snapshot_enum_codec && !field->is_required &&
           load_integer(object, field) == 0;
}

json_t *serialize_object(const void *object, const struct snapshot_schema *schema)
{
    json_t *json = json_object();
    for (const struct snapshot_field *field = schema->fields; field < schema->fields + schema->field_count;
         field++) {
        if ((field->skips_checkpoint && serialize_is_checkpoint()) || is_omitted_zero(object, field))
            continue;
        json_t *value = serialize_field(object, field);
        if (is_omitted(field, value))
            json_decref(value);
        else
            serialize_set(json, field->key, value);
    }
    return json;
}

static int restore_object(void *object, void *parent, const struct snapshot_schema *schema,
                          const json_t *json, struct error *err)
{
    for (const struct snapshot_field *field = schema->fields; field < schema->fields + schema->field_count;
         field++)
        if (deserialize_field(object, field, json_object_get(json, field->key), err) < 0)
            return error_wrap(err, "%s%s\"%s\"", schema->name ?: "", schema->name ? " " : "", field->key);
    return schema->on_restored ? schema->on_restored(object, parent, err) : 0;
}

int deserialize_object(void *object, const struct snapshot_schema *schema, const json_t *json,
                       struct error *err)
{
    return restore_object(object, nullptr, schema, json, err);
}

static json_t *serialize_nested(const void *object, const struct snapshot_field *field)
{
    return serialize_object(get_member(object, field), field->argument);
}

static int deserialize_nested(void *object, const struct snapshot_field *field, const json_t *json,
                              struct error *err)
{
    return restore_object(get_member(object, field), object, field->argument, json, err);
}

/* List pointers have their own struct types, so they are copied as bytes to respect strict aliasing. */
static char *load_pointer(const void *location)
{
    char *pointer;
    memcpy((void *)&pointer, location, sizeof pointer);
    return pointer;
}

static json_t *serialize_list(const void *object, const struct snapshot_field *field)
{
    json_t *array = json_array();
    for (const char *element = load_pointer(get_member(object, field)); element;
         element = load_pointer(element + field->next_offset))
        serialize_append(array, serialize_object(element, field->argument));
    return array;
}

static void *append_element(void *object, const struct snapshot_field *field, struct error *err)
{
    char *link = get_member(object, field);
    while (load_pointer(link))
        link = load_pointer(link) + field->next_offset;
    void *element = calloc(1, field->element_size);
    if (!element)
        error_no_memory(err);
    memcpy(link, (void *)&element, sizeof element);
    return element;
}

static int deserialize_list(void *object, const struct snapshot_field *field, const json_t *json,
                            struct error *err)
{
    const struct snapshot_schema *schema = field->argument;
    for (size_t i = 0; i < json_array_size(json); i++) {
        const json_t *item = json_array_get(json, i);
        void *element =
            schema->create ? schema->create(object, item, err) : append_element(object, field, err);
        if (!element || restore_object(element, object, schema, item, err) < 0)
            return -err->code;
    }
    return 0;
}

static json_t *serialize_custom(const void *object, const struct snapshot_field *field)
{
    return field->serialize(object);
}

static int deserialize_custom(void *object, const struct snapshot_field *field, const json_t *json,
                              struct error *err)
{
    return field->deserialize(object, json, err);
}

const struct snapshot_codec snapshot_object_codec = { serialize_nested, deserialize_nested };
const struct snapshot_codec snapshot_list_codec = { serialize_list, deserialize_list };
const struct snapshot_codec snapshot_custom_codec = { serialize_custom, deserialize_custom };
