#include "supervisor/lab/html_page.h"

#include <string.h>

#include "supervisor/base/string_list.h"
#include "supervisor/base/terminal.h"

static const char stylesheet[] = {
#embed "html_page.css" suffix(, 0)
};

void markup_append_text(struct buffer *out, const char *text)
{
    /* XML cannot represent most control characters, U+FFFE or U+FFFF. */
    AUTO_BUFFER struct buffer escaped = {};
    terminal_escape(&escaped, text, strlen(text), true);
    out->has_failed |= escaped.has_failed;
    for (const char *cursor = buffer_get_text(&escaped); *cursor; cursor++) {
        if (text_starts_with(cursor, "\xef\xbf\xbe") || text_starts_with(cursor, "\xef\xbf\xbf")) {
            buffer_puts(out, "&#65533;");
            cursor += 2;
        } else if (strchr("<>&\"'", *cursor)) {
            buffer_printf(out, "&#%d;", *cursor);
        } else {
            buffer_append(out, cursor, 1);
        }
    }
}

void page_append_paragraphs(struct buffer *out, const json_t *messages, const char *class)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        buffer_printf(out, "<p class=\"%s\">", class);
        markup_append_text(out, json_string_value(json_array_get(messages, i)));
        buffer_puts(out, "</p>\n");
    }
}

void page_begin(struct buffer *out, const char *command, const json_t *report)
{
    buffer_printf(out,
                  "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                  "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
                  "'unsafe-inline'\">\n<meta name=\"viewport\" content=\"width=device-width\">\n"
                  "<style>%s</style>\n<title>drover %s ",
                  stylesheet, command);
    markup_append_text(out, get_text_member(report, "app"));
    buffer_printf(out, "</title>\n<body>\n<h1><span>drover %s</span> ", command);
    markup_append_text(out, get_text_member(report, "app"));
    buffer_puts(out, "</h1>\n");
}

void page_end(struct buffer *out, const json_t *report)
{
    buffer_printf(out, "<footer>drover %s, %s</footer>\n</body>\n</html>\n", DROVER_VERSION,
                  format_time(json_get_integer(report, "started")).text);
}
