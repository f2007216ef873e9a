#include "supervisor/base/string_list.h"

#include <string.h>

bool string_list_add_bytes(struct string_list *list, const char *bytes, size_t size)
{
    /* The capacity is implied by `count`: it doubles whenever `count` reaches a power of two. */
    if (powerof2(list->count)) {
        char **items = reallocarray(list->items, list->count * 2 + 2, sizeof *items);
        if (!items)
            return false;
        list->items = items;
    }
    list->items[list->count] = strndup(bytes, size);
    if (!list->items[list->count])
        return false;
    list->items[++list->count] = nullptr;
    return true;
}

bool string_list_add(struct string_list *list, const char *text)
{
    return string_list_add_bytes(list, text, strlen(text));
}

void string_list_remove(struct string_list *list, size_t index)
{
    free(list->items[index]);
    memmove(list->items + index, list->items + index + 1, (list->count-- - index) * sizeof *list->items);
}

void string_list_free(struct string_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct string_list){};
}

const char *string_list_get_value(const struct string_list *list, const char *name)
{
    const char *value = nullptr;
    for (size_t i = 0; !value && i < list->count; i++)
        value = assignment_get_value(list->items[i], name);
    return value;
}

bool is_word_in_list(const char *word, const char *words)
{
    size_t length = strlen(word);
    for (const char *match = words; length > 0 && (match = strstr(match, word)); match++)
        if ((match == words || match[-1] == ' ') && strcspn(match, " ") == length)
            return true;
    return false;
}
