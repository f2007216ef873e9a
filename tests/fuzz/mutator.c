/* A custom mutator. Most byte mutations of a JSON line only break its syntax, so half of the mutations
 * change its parsed tree instead. */
#include <string.h>

#include "tests/fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t limit);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t limit, unsigned seed);

static unsigned random_state;

static size_t get_random_below(size_t count)
{
    return (size_t)rand_r(&random_state) % count;
}

static const char *get_random_key(json_t *object)
{
    void *iterator = json_object_iter(object);
    for (size_t skip = get_random_below(json_object_size(object)); skip > 0; skip--)
        iterator = json_object_iter_next(object, iterator);
    return json_object_iter_key(iterator);
}

static json_t *mutate_value(const json_t *original)
{
    static const json_int_t boundary_values[] = { 0,    1,     2,         3,         -1,        255,
                                                  4096, 65536, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN };
    static const char *const literals[] = { "null", "true", "false", "[]", "{}", "\"\"", "0.5", "[0]", "1" };
    char text[256];
    if (json_is_integer(original) && get_random_below(8))
        return json_integer(get_random_below(2) ? boundary_values[get_random_below(countof(boundary_values))]
                                                : json_integer_value(original) ^ 1 << get_random_below(4));
    if (!json_is_string(original) || json_string_length(original) > sizeof text || !get_random_below(8))
        return json_loads(literals[get_random_below(countof(literals))], JSON_DECODE_ANY, nullptr);
    memcpy(text, json_string_value(original), json_string_length(original));
    return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, json_string_length(original), sizeof text));
}

/* Returns false if `json` has no children. */
static bool mutate_child(json_t *json)
{
    size_t count = json_array_size(json) + json_object_size(json);
    if (count == 0)
        return false;
    size_t index = get_random_below(count);
    const char *key = json_is_object(json) ? get_random_key(json) : nullptr;
    json_t *child = key ? json_object_get(json, key) : json_array_get(json, index);
    if (get_random_below(8) && mutate_child(child))
        return true;
    if (!get_random_below(5))
        return (key ? json_object_del(json, key) : json_array_remove(json, index)) == 0;
    if (!key && get_random_below(2))
        return json_array_append_new(json, json_deep_copy(child)) == 0;
    json_t *replacement = mutate_value(child);
    return (key ? json_object_set_new(json, key, replacement)
                : json_array_set_new(json, index, replacement)) == 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t limit, unsigned seed)
{
    random_state = seed;
    if (size == 0 || get_random_below(2))
        return LLVMFuzzerMutate(bytes, size, limit);
    const uint8_t *newline = memrchr(bytes, '\n', get_random_below(size));
    size_t start = newline ? (size_t)(newline + 1 - bytes) : 0;
    while (start < size && bytes[start] != '{' && bytes[start] != '[')
        start++;
    json_error_t end;
    AUTO_JSON json_t *json = json_loadb((char *)bytes + start, size - start, JSON_DISABLE_EOF_CHECK, &end);
    AUTO_BUFFER struct buffer mutated = {};
    if (mutate_child(json)) {
        json_print(json, &mutated);
        buffer_append(&mutated, bytes + start + end.position, size - start - (size_t)end.position);
    }
    if (mutated.length == 0 || start + mutated.length > limit)
        return LLVMFuzzerMutate(bytes, size, limit);
    memcpy(bytes + start, mutated.data, mutated.length);
    return start + mutated.length;
}
