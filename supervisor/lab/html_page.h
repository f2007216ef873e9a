/* Builds a self-contained HTML page without scripts. All text that is not a literal must go through
 * markup_append_text. */
#pragma once

#include "supervisor/lab/report_format.h"

/* Appends the UTF-8 `text`, escaped for an HTML or XML element or attribute. */
void markup_append_text(struct buffer *out, const char *text);
/* Appends each of `messages` as a paragraph with the CSS class `class`. */
void page_append_paragraphs(struct buffer *out, const json_t *messages, const char *class);

/* Appends the start of the page, up to the heading "COMMAND APP". */
void page_begin(struct buffer *out, const char *command, const json_t *report);
void page_end(struct buffer *out, const json_t *report);
