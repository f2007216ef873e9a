/* Extensions to jansson: binary-safe strings, typed member access, and memfd I/O. */
#pragma once

#include <jansson.h>

#include "common/buffer.h"

#define AUTO_JSON __attribute__((cleanup(json_decrefp), unused))

/* Encodes bytes losslessly: as a string if they are UTF-8, otherwise as {"hex": "..."}. */
json_t *json_from_bytes(const void *bytes, size_t size);
/* Decodes a json_from_bytes value and appends it to `bytes`. Returns false if `json` has neither form. */
bool json_to_bytes(const json_t *json, struct buffer *bytes);
/* Returns a string for display, with invalid UTF-8 replaced by U+FFFD. A nullptr `text` gives JSON null. */
json_t *json_from_text(const char *text);
/* Like json_from_text, for `size` bytes. NUL bytes also become U+FFFD. */
json_t *json_from_sized_text(const char *text, size_t size);

/* Each returns the member `key`, or nullptr, 0 or false if it is absent or has another type. */
const char *json_get_string(const json_t *object, const char *key);
json_int_t json_get_integer(const json_t *object, const char *key);
bool json_get_bool(const json_t *object, const char *key);

/* Appends the compact serialization of `json` to `text`. */
void json_print(const json_t *json, struct buffer *text);
/* Returns a memfd that contains the serialized `json`, at offset 0; or a negative errno. */
int json_to_memfd(const json_t *json, struct error *err);
/* Parses the contents of `fd` from offset 0, up to `limit` bytes. Returns nullptr on failure. */
json_t *json_from_memfd(int fd, size_t limit, struct error *err);
