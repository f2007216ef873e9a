/* Detects the runtime of a command. The fallback is RUNTIME_PLAIN, which supports every program. */
#pragma once

#include "supervisor/config/config.h"
#include "supervisor/config/environment.h"

enum runtime runtime_detect_from_words(const struct lookup_context *lookup, char *const *words, size_t count);
enum runtime runtime_detect_from_line(const struct lookup_context *lookup, const char *text);

/* Returns whether `word` is the Node executable: node, nodejs, or node with a version suffix. */
bool is_node_program(const char *word);
/* Appends the words of the file's #! line, without a leading env. Returns false if there is no such line. */
bool read_shebang_words(const char *path, struct string_list *words);
