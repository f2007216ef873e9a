#include "supervisor/client/table.h"

#include <limits.h>
#include <locale.h>
#include <stdarg.h>
#include <string.h>
#include <wchar.h>

constexpr int COLUMN_GAP = 2;
constexpr int MAX_CELL_SIZE = 1024;
constexpr int PREFERRED_TRUNCATED_WIDTH = 24;
constexpr int MIN_TRUNCATED_WIDTH = 6;

struct cell {
    size_t offset;
    enum text_style style;
};

/* Returns the display width of the multibyte character at `text`, and sets *length to its size. The locale
 * is loaded lazily, because loading it takes longer than the rest of `status`. */
static int get_character_width(const char *text, size_t *length)
{
    static locale_t utf8;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    locale_t previous_locale = uselocale(utf8);
    wchar_t character;
    int size = mbtowc(&character, text, MB_LEN_MAX);
    int width = size > 0 ? wcwidth(character) : 1;
    uselocale(previous_locale);
    *length = size > 0 ? (size_t)size : 1;
    return width < 0 ? 1 : width;
}

size_t text_fit_to_width(const char *text, int columns, int *width)
{
    size_t offset = 0;
    for (*width = 0; text[offset];) {
        size_t length = 1;
        int character_width = text[offset] & 0x80 ? get_character_width(text + offset, &length) : 1;
        if (*width + character_width > columns)
            break;
        *width += character_width;
        offset += length;
    }
    return offset;
}

void table_add_cell(struct table *table, enum text_style style, const char *format, ...)
{
    char text[MAX_CELL_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct cell cell = { table->text.length, style };
    terminal_escape(&table->text, text, strlen(text), false);
    buffer_append(&table->text, "", 1);
    if (!table->text.has_failed)
        buffer_append(&table->cells, &cell, sizeof cell);
}

void table_add_cell_if(struct table *table, bool has_value, const char *text)
{
    table_add_cell(table, STYLE_NONE, "%s", has_value ? text : "");
}

void table_add_number(struct table *table, bool has_value, double number, const char *unit)
{
    if (has_value)
        table_add_cell(table, STYLE_NONE, "%.0f%s", number, unit);
    else
        table_add_cell_if(table, false, nullptr);
}

static int get_total_width(const struct table *table, const int *widths)
{
    int total = -COLUMN_GAP;
    for (size_t i = 0; i < table->column_count; i++)
        total += widths[i] ? widths[i] + COLUMN_GAP : 0;
    return total;
}

static void truncate_columns(const struct table *table, int *widths, int max_width, int min_width)
{
    for (size_t i = 0; i < table->column_count; i++) {
        int excess = get_total_width(table, widths) - max_width;
        if (table->columns[i].is_truncatable && excess > 0 && widths[i] > min_width)
            widths[i] = MAX(widths[i] - excess, min_width);
    }
}

/* Reduces `widths` to fit `max_width`. A width of 0 hides the column. */
static void fit_columns(const struct table *table, int *widths, int max_width)
{
    truncate_columns(table, widths, max_width, PREFERRED_TRUNCATED_WIDTH);
    for (int priority = TABLE_MAX_COLUMNS; priority > 0; priority--)
        for (size_t i = 0; i < table->column_count; i++)
            if (table->columns[i].drop_priority == priority && get_total_width(table, widths) > max_width)
                widths[i] = 0;
    truncate_columns(table, widths, max_width, MIN_TRUNCATED_WIDTH);
}

/* *pending_padding is written only before a non-empty cell, so that rows have no trailing spaces. */
static void render_cell(table_writer *write_text, const char *text, enum text_style style, int column_width,
                        bool is_right_aligned, int *pending_padding)
{
    int width;
    size_t length = text_fit_to_width(text, column_width, &width);
    bool is_truncated = text[length] != '\0';
    if (is_truncated)
        length = text_fit_to_width(text, column_width - 1, &width);
    int padding = column_width - width - is_truncated;
    *pending_padding += is_right_aligned ? padding : 0;
    if (*text) {
        static const char spaces[] = "                ";
        for (int chunk_size; *pending_padding > 0; *pending_padding -= chunk_size)
            write_text(STYLE_NONE, spaces, chunk_size = MIN(*pending_padding, (int)sizeof spaces - 1));
        write_text(style, text, (int)length);
        if (is_truncated)
            write_text(style, "~", 1);
    }
    *pending_padding += COLUMN_GAP + (is_right_aligned ? 0 : padding);
}

/* Renders the header row if `cells` is nullptr. */
static void render_row(const struct table *table, table_writer *write_text, const struct cell *cells,
                       const int *widths)
{
    int pending_padding = 0;
    for (size_t i = 0; i < table->column_count; i++)
        if (widths[i])
            render_cell(write_text, cells ? table->text.data + cells[i].offset : table->columns[i].title,
                        cells ? cells[i].style : STYLE_BOLD, widths[i], table->columns[i].is_right_aligned,
                        &pending_padding);
    write_text(STYLE_NONE, "\n", 1);
}

void table_render(struct table *table, int width, table_writer *write_text)
{
    const struct cell *cells = (const struct cell *)(void *)table->cells.data;
    size_t columns = table->column_count, count = table->cells.length / sizeof *cells;
    int widths[TABLE_MAX_COLUMNS] = {};
    /* A column that is empty in every row is omitted. */
    for (size_t i = 0; i < count; i++) {
        int cell_width, *column = &widths[i % columns];
        text_fit_to_width(table->text.data + cells[i].offset, INT_MAX, &cell_width);
        if (cell_width)
            *column = MAX(MAX(*column, cell_width), (int)strlen(table->columns[i % columns].title));
    }
    if (width)
        fit_columns(table, widths, width);
    render_row(table, write_text, nullptr, widths);
    for (size_t i = 0; i + columns <= count; i += columns)
        render_row(table, write_text, cells + i, widths);
    buffer_free(&table->cells);
    buffer_free(&table->text);
}

static void write_to_stdout(enum text_style style, const char *text, int length)
{
    if (style != STYLE_NONE && terminal_has_color(stdout))
        terminal_print_styled(stdout, style, "%.*s", length, text);
    else
        fwrite(text, 1, (size_t)length, stdout);
}

void table_print(struct table *table)
{
    table_render(table, terminal_get_width(), write_to_stdout);
}
