/* Formats log lines for a file, a console or the systemd journal. */
#pragma once

#include "common/buffer.h"

/* The logger splits a longer line into lines of this length. */
constexpr int MAX_LOG_LINE_BYTES = 4 << 20;

#define DEFAULT_DATE_FORMAT "YYYY-MM-DDTHH:mm:ss"

enum log_layout {
    LOG_LAYOUT_TEXT,
    LOG_LAYOUT_JSON,
    LOG_LAYOUT_JOURNAL, /* an entry is KEY=VALUE lines, of which the message is the last */
};

struct line_style {
    enum log_layout layout;
    const char *app; /* nullptr for the primary, whose lines begin with a <priority> */
    int slot, process_id;
    bool is_error;
    const char *date_format; /* or nullptr */
    bool has_prefix;         /* text lines begin with the app's name and slot */
    bool is_terminal;
};

/* Appends `epoch_ms` as local time. `format` uses day.js tokens; text in [brackets] is literal. */
void format_date(const char *format, int64_t epoch_ms, struct buffer *output);
/* Appends arbitrary bytes as a quoted JSON string that is safe to print on a terminal. */
void format_json_string(const char *text, size_t size, struct buffer *output);
/* Appends `lines` formatted by `style`. Each line must end in a newline. */
void format_lines(const struct line_style *style, int64_t epoch_ms, const char *lines, size_t size,
                  struct buffer *output);
/* Appends one line without its color sequences or a trailing CR, and with other control characters
 * escaped. */
void format_for_terminal(const char *text, size_t size, struct buffer *output);
/* Returns true if format_lines copies its input unchanged for `style`. */
bool line_style_is_verbatim(const struct line_style *style);

/* Returns the size of the first entry in the output of format_lines for LOG_LAYOUT_JOURNAL. */
size_t get_journal_entry_size(const char *entries);
size_t count_lines(const char *bytes, size_t size);
