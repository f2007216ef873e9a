#include "supervisor/client/javascript_json.h"

#include <string.h>

constexpr size_t ESCAPE_SIZE = sizeof "\\ud800" - 1;

/* JSON.stringify writes paired surrogates as UTF-8, so every escaped one is unpaired. */
static void replace_escaped_surrogates(char *text, size_t size)
{
    for (size_t i = 0; i + ESCAPE_SIZE <= size; i++) {
        if (text[i] != '\\')
            continue;
        i++;
        if (text[i] == 'u' && text[i + 1] == 'd' && text[i + 2] >= '8')
            memcpy(text + i + 1, (char[]){ 'f', 'f', 'f', 'd' }, 4);
    }
}

/* Reverts JSON_DECODE_INT_AS_REAL for each safe integer. Takes ownership of `value`. */
static json_t *restore_integers(json_t *value)
{
    double number = json_real_value(value);
    if (json_is_real(value) && number > -0x1p53 && number < 0x1p53 && number == (double)(json_int_t)number) {
        json_decref(value);
        return json_integer((json_int_t)number);
    }
    size_t i;
    json_t *element;
    json_array_foreach (value, i, element)
        json_array_set_new(value, i, restore_integers(json_incref(element)));
    for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member))
        json_object_iter_set_new(value, member,
                                 restore_integers(json_incref(json_object_iter_value(member))));
    return value;
}

json_t *parse_javascript_json(const char *text, size_t size)
{
    constexpr size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    json_t *value = json_loadb(text, size, flags, nullptr);
    AUTO_FREE char *copy = value ? nullptr : malloc(size + 1);
    if (!copy)
        return value;
    memcpy(copy, text, size);
    replace_escaped_surrogates(copy, size);
    return json_loadb(copy, size, flags, nullptr)
               ?: restore_integers(json_loadb(copy, size, flags | JSON_DECODE_INT_AS_REAL, nullptr));
}
