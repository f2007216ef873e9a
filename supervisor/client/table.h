/* Renders tables of untrusted text that fit the terminal width. */
#pragma once

#include "supervisor/base/terminal.h"

constexpr int TABLE_MAX_COLUMNS = 20;

struct column {
    const char *title;
    bool is_right_aligned;
    int drop_priority;   /* if the table is too wide, the highest is dropped first; 0: never */
    bool is_truncatable; /* truncated if dropping columns is not enough */
};

/* Initialize `columns` and `column_count`, then add cells row by row. */
struct table {
    const struct column *columns;
    size_t column_count;
    struct buffer cells, text;
};

PRINTF_LIKE(3) void table_add_cell(struct table *table, enum text_style style, const char *format, ...);
/* These add an empty cell if `has_value` is false. `number` is rounded to an integer. */
void table_add_cell_if(struct table *table, bool has_value, const char *text);
void table_add_number(struct table *table, bool has_value, double number, const char *unit);

/* Receives the rendered table in fragments, including padding and newlines. */
typedef void table_writer(enum text_style style, const char *text, int length);
/* Renders the table through `write_text`, and frees its cells. A `width` of 0 means unlimited. */
void table_render(struct table *table, int width, table_writer *write_text);
/* Renders the table to stdout. */
void table_print(struct table *table);

/* Returns how many bytes of the escaped `text` fit in `columns`, and sets *width to their display width. */
size_t text_fit_to_width(const char *text, int columns, int *width);
