/* String functions for the CLI, which exit the process if allocation fails. The caller frees each returned
 * char *. */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/base/string_list.h"

/* Returns `pointer`, or exits with an out-of-memory message if it is nullptr. */
__attribute__((returns_nonnull)) void *exit_if_null(void *pointer);
char *text_copy(const char *text);
PRINTF_LIKE(1) char *text_printf(const char *format, ...);
/* Frees *text and stores `replacement` in it. */
void text_replace(char **text, char *replacement);
/* Returns the contents of `buffer`, which becomes empty. */
char *text_take(struct buffer *buffer);
/* Decodes the json_from_bytes value `key` of `object`. Returns nullptr if it is absent. */
char *json_copy_bytes_member(const json_t *object, const char *key);
/* Removes trailing whitespace in place, and returns a pointer past the leading whitespace. */
char *text_trim(char *text);

void string_list_push(struct string_list *list, const char *text);
PRINTF_LIKE(2) void string_list_pushf(struct string_list *list, const char *format, ...);
/* Appends the items of `other`, starting at `first_index`. */
void string_list_extend(struct string_list *list, const struct string_list *other, size_t first_index);
