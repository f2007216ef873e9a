/* Parses .env files, and implements the quoting rules that INI values share with them. */
#pragma once

#include "supervisor/config/text.h"

/* Appends one NAME=VALUE to `variables` per variable in the normalized `text`. `path` is used in messages. */
[[nodiscard]] int dotenv_parse(const char *text, const char *path, struct string_list *variables,
                               struct error *err);

/* Returns the quote that closes the one at `open`; nullptr if there is none or *open is not ' or ". */
const char *find_closing_quote(const char *open);
/* Copies the text between the quotes. In double quotes, \n, \r, \" and \\ are escapes; other backslashes are
 * kept. */
char *unquote_text(const char *open, const char *close);
/* Replaces no-break spaces outside quotes with ASCII spaces. Text pasted from a web page often contains
 * them. */
void replace_no_break_spaces(char *line);
/* Appends `value` in double quotes. */
void append_quoted_text(const char *value, struct buffer *text);
