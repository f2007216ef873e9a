/* Terminal output with escaping and colors. App names, log lines and responses are untrusted, so they must
 * reach a terminal only through these functions. */
#pragma once

#include <stdio.h>

#include "supervisor/base/json.h"

enum text_style { STYLE_NONE, STYLE_BOLD, STYLE_DIM, STYLE_RED, STYLE_GREEN, STYLE_YELLOW, STYLE_CYAN };

/* Appends `bytes` to `out`, with control characters and invalid UTF-8 escaped as \xNN. Newlines and tabs
 * are kept if `multiline` is true. */
void terminal_escape(struct buffer *out, const char *bytes, size_t size, bool multiline);
/* Like fprintf, but escapes the whole output except for newlines and tabs. */
PRINTF_LIKE(2) void terminal_printf(FILE *stream, const char *format, ...);
/* Like terminal_printf, and applies `style` if terminal_has_color(stream). */
PRINTF_LIKE(3) void terminal_print_styled(FILE *stream, enum text_style style, const char *format, ...);
/* Returns true if `stream` is a terminal, TERM is not "dumb", and neither NO_COLOR nor --no-color is set. */
bool terminal_has_color(FILE *stream);
void terminal_disable_color(void);
/* Returns the width of stdout in columns, or 0 if it is not a terminal. */
int terminal_get_width(void);
/* Prints `json` and a newline to stdout: indented on a terminal, otherwise on one line. */
void terminal_print_json(const json_t *json);
/* Prints a progress message and a newline to stdout, unless --silent was given. */
PRINTF_LIKE(1) void terminal_print_progress(const char *format, ...);
void terminal_set_silent(void);
bool terminal_is_silent(void);
