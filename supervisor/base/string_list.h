/* String predicates, and a growable list of strings. */
#pragma once

#include <string.h>

#include "common/util.h"

static inline bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), size = strlen(suffix);
    return length >= size && strcmp(text + length - size, suffix) == 0;
}

/* Returns the VALUE of `text` if it is `name`=VALUE, otherwise nullptr. */
static inline const char *assignment_get_value(const char *text, const char *name)
{
    size_t length = strlen(name);
    return strncmp(text, name, length) == 0 && text[length] == '=' ? text + length + 1 : nullptr;
}

/* Owns its items. A zeroed list is empty. */
struct string_list {
    char **items; /* nullptr-terminated when count > 0 */
    size_t count;
};

/* Each appends a copy, and returns false if allocation fails. */
bool string_list_add(struct string_list *list, const char *text);
bool string_list_add_bytes(struct string_list *list, const char *bytes, size_t size);
void string_list_remove(struct string_list *list, size_t index);
/* Frees the items. The list remains usable. */
void string_list_free(struct string_list *list);
/* Returns the value of `name` in a list of NAME=VALUE items, or nullptr. */
const char *string_list_get_value(const struct string_list *list, const char *name);

/* Returns whether `word` is one of the space-separated `words`. */
bool is_word_in_list(const char *word, const char *words);

#define AUTO_STRING_LIST __attribute__((cleanup(string_list_free)))
