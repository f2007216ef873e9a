/* `drover top`: a live ncurses view of workers and events. */
#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <string.h>

#include "supervisor/base/install_path.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/status.h"
#include "supervisor/client/format.h"
#include "supervisor/client/table.h"
#include "supervisor/config/text.h"
#include "supervisor/tools/events.h"
#include "supervisor/tools/tools.h"

constexpr int SAMPLE_INTERVAL_MS = 1000;
constexpr int HISTORY_LENGTH = 40;
constexpr int MIN_SPARKLINE_WIDTH = 10;
constexpr int FIXED_COLUMNS_WIDTH = 76;
constexpr int MAX_EVENTS = 100;
constexpr int EVENT_ROWS = 5;

enum series { SERIES_RATE, SERIES_LAG, SERIES_CPU, SERIES_MEMORY, SERIES_COUNT };

/* A full bar represents the highest value shown, but at least this value, so that noise stays flat. */
static const double min_scale[SERIES_COUNT] = { 1, 20000, 100, 1 };

/* Without headroom, constant memory usage would be drawn as a solid block. */
constexpr double MEMORY_HEADROOM = 1.5;

/* One worker's recent samples, with the newest last. */
struct worker_series {
    struct worker_series *next;
    json_int_t pid, requests;
    int64_t sampled_us;
    int sample_count;
    double values[SERIES_COUNT][HISTORY_LENGTH];
};

struct top {
    const struct invocation *invocation;
    struct selection selection;
    struct error sample_error; /* code is 0 if the last sample succeeded */
    struct worker_series *series_list;
    json_t *events;
    pid_t pid;
    int scroll_offset;
    bool has_unicode;
};

static const struct column columns[] = {
    { "name", .is_truncatable = true },
    { "slot", .is_right_aligned = true },
    { "pid", .is_right_aligned = true, .drop_priority = 4 },
    { "state" },
    { "conns", .is_right_aligned = true, .drop_priority = 3 },
    { "req/s", .is_right_aligned = true },
    { "traffic", .drop_priority = 1 },
    { "lag", .is_right_aligned = true },
    { "", .drop_priority = 6 },
    { "busy", .is_right_aligned = true, .drop_priority = 2 },
    { "cpu", .is_right_aligned = true },
    { "", .drop_priority = 5 },
    { "memory", .is_right_aligned = true },
    { "", .drop_priority = 7 },
};

static struct worker_series *find_worker_series(struct worker_series *series_list, const json_t *worker)
{
    FOR_EACH (history, series_list)
        if (history->pid == json_get_integer(worker, "pid"))
            return history;
    return nullptr;
}

static void append_sample(struct worker_series *history, const json_t *worker)
{
    int64_t now_us = clock_get_usec(CLOCK_MONOTONIC);
    json_int_t requests = json_get_integer(worker, "requests");
    double seconds = (double)(now_us - history->sampled_us) / 1e6;
    double latest[SERIES_COUNT] = {
        [SERIES_RATE] = history->sample_count ? (double)MAX(requests - history->requests, 0) / seconds : 0,
        [SERIES_LAG] = get_number_member(worker, "lag_us"),
        [SERIES_CPU] = get_number_member(worker, "cpu_percent"),
        [SERIES_MEMORY] = get_number_member(worker, "rss_bytes"),
    };
    for (int series = 0; series < SERIES_COUNT; series++) {
        memmove(history->values[series], history->values[series] + 1, (HISTORY_LENGTH - 1) * sizeof(double));
        history->values[series][HISTORY_LENGTH - 1] = MIN(latest[series], 1e18);
    }
    history->pid = json_get_integer(worker, "pid");
    history->requests = requests;
    history->sampled_us = now_us;
    history->sample_count = MIN(history->sample_count + 1, HISTORY_LENGTH);
}

static void free_series_list(struct worker_series *history)
{
    for (struct worker_series *next; history; history = next) {
        next = history->next;
        free(history);
    }
}

static void update_series_list(struct top *top)
{
    struct worker_series *old = top->series_list;
    top->series_list = nullptr;
    size_t i, j;
    const json_t *app, *worker;
    json_array_foreach (top->selection.apps, i, app) {
        json_array_foreach (json_object_get(app, "workers"), j, worker) {
            struct worker_series *history = find_worker_series(old, worker);
            if (history)
                LIST_UNLINK(old, history);
            else if (!json_get_integer(worker, "pid") || !(history = calloc(1, sizeof *history)))
                continue;
            append_sample(history, worker);
            history->next = top->series_list;
            top->series_list = history;
        }
    }
    free_series_list(old);
}

static void store_event(void *events, const json_t *event)
{
    json_array_append(events, (json_t *)event);
    if (json_array_size(events) > MAX_EVENTS)
        json_array_remove(events, 0);
}

static int take_sample(struct top *top, struct error *err)
{
    struct selection *selection = &top->selection;
    if (selection_open(selection, BRIEF_REPORT, top->invocation->argv, top->invocation->argc, err) < 0 ||
        selection_require_primary(selection, err) < 0)
        return -err->code;
    update_series_list(top);
    if (top->pid != selection->client.pid)
        json_array_clear(top->events);
    top->pid = selection->client.pid;
    json_int_t seq = json_get_integer(json_array_get(top->events, json_array_size(top->events) - 1), "seq");
    return client_request(&selection->client, json_pack("{ss sI}", "do", "events", "after", seq), store_event,
                          top->events, nullptr, err);
}

static void draw_text(enum text_style style, const char *text, int length)
{
    attr_t attributes = style == STYLE_BOLD ? A_BOLD : style == STYLE_DIM ? A_DIM : (attr_t)COLOR_PAIR(style);
    attrset(terminal_has_color(stdout) ? attributes : A_NORMAL);
    addnstr(text, length);
}

/* Draws the first line of `text`, escaped, at the cursor, truncated to the screen width. */
static void draw_untrusted_text(enum text_style style, const char *text)
{
    AUTO_BUFFER struct buffer escaped = {};
    terminal_escape(&escaped, text, strcspn(text, "\n"), false);
    int width;
    draw_text(style, buffer_get_text(&escaped),
              (int)text_fit_to_width(buffer_get_text(&escaped), COLS - 1 - getcurx(stdscr), &width));
}

/* `history` may be nullptr. */
static void add_sparkline(const struct top *top, struct table *table, const struct worker_series *history,
                          enum series series)
{
    static const char *const bars[2][8] = { { "_", ".", ":", "-", "=", "+", "*", "#" },
                                            { "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" } };
    int length =
        MIN(MAX((COLS - FIXED_COLUMNS_WIDTH) / SERIES_COUNT - 2, MIN_SPARKLINE_WIDTH), HISTORY_LENGTH);
    double scale = min_scale[series];
    for (int i = HISTORY_LENGTH - length; history && i < HISTORY_LENGTH; i++)
        scale = MAX(scale, history->values[series][i] * (series == SERIES_MEMORY ? MEMORY_HEADROOM : 1));
    AUTO_BUFFER struct buffer line = {};
    for (int i = HISTORY_LENGTH - length; history && i < HISTORY_LENGTH; i++)
        buffer_puts(&line, i < HISTORY_LENGTH - history->sample_count
                               ? " "
                               : bars[top->has_unicode][(int)(history->values[series][i] / scale * 7 + 0.5)]);
    table_add_cell(table, STYLE_CYAN, "%s", buffer_get_text(&line));
}

/* `worker` is nullptr for an app without workers. */
static void add_row(const struct top *top, struct table *table, const json_t *app, const json_t *worker)
{
    const struct worker_series *history = find_worker_series(top->series_list, worker);
    const struct worker_series *loop_history = status_has_loop_metrics(app, worker) ? history : nullptr;
    const char *state = get_text_member(worker ? worker : app, "state");
    table_add_cell(table, STYLE_NONE, "%s", get_text_member(app, "name"));
    table_add_number(table, worker != nullptr, get_number_member(worker, "slot"), "");
    table_add_number(table, history != nullptr, get_number_member(worker, "pid"), "");
    table_add_cell(table, status_get_style(state), "%-8s", state);
    table_add_cell_if(table, loop_history != nullptr,
                      format_count(json_get_integer(worker, "connections")).text);
    table_add_cell_if(
        table, loop_history != nullptr,
        format_count(loop_history ? (int64_t)loop_history->values[SERIES_RATE][HISTORY_LENGTH - 1] : 0).text);
    add_sparkline(top, table, loop_history, SERIES_RATE);
    table_add_cell_if(table, loop_history != nullptr,
                      format_latency(json_get_integer(worker, "lag_us")).text);
    add_sparkline(top, table, loop_history, SERIES_LAG);
    table_add_number(table, loop_history != nullptr, 100 * get_number_member(worker, "utilisation"), "%");
    table_add_number(table, history != nullptr, get_number_member(worker, "cpu_percent"), "%");
    add_sparkline(top, table, history, SERIES_CPU);
    table_add_cell_if(table, history != nullptr, format_bytes(json_get_integer(worker, "rss_bytes")).text);
    add_sparkline(top, table, history, SERIES_MEMORY);
}

static size_t count_rows(const json_t *app)
{
    return MAX(json_array_size(json_object_get(app, "workers")), 1);
}

/* Returns the number of rows that did not fit in `max_rows`. */
static int draw_workers(struct top *top, int max_rows)
{
    int total = 0, row = 0;
    size_t i;
    const json_t *app;
    json_array_foreach (top->selection.apps, i, app)
        total += (int)count_rows(app);
    top->scroll_offset = MAX(MIN(top->scroll_offset, total - max_rows), 0);
    struct table table = { columns, countof(columns) };
    json_array_foreach (top->selection.apps, i, app)
        for (size_t j = 0; j < count_rows(app); j++, row++)
            if (row >= top->scroll_offset && row < top->scroll_offset + max_rows)
                add_row(top, &table, app, json_array_get(json_object_get(app, "workers"), j));
    table_render(&table, COLS - 1, draw_text);
    return MAX(total - max_rows, 0);
}

static void draw_events(const struct top *top, int row)
{
    move(row++, 0);
    draw_untrusted_text(STYLE_BOLD, "recent events");
    for (size_t i = json_array_size(top->events); i-- > 0 && row < LINES - 1; row++) {
        const json_t *event = json_array_get(top->events, i);
        AUTO_BUFFER struct buffer text = {};
        buffer_printf(&text, "  %-8s  ", get_text_member(event, "kind"));
        event_format_description(event, &text);
        move(row, 0);
        draw_untrusted_text(STYLE_DIM,
                            format_time(json_get_integer(event, "time")).text + strlen("YYYY-MM-DD "));
        draw_untrusted_text(event_get_style(event), buffer_get_text(&text));
    }
}

static void draw_screen(struct top *top)
{
    erase();
    const json_t *primary_report = json_object_get(top->selection.report, "primary");
    msec_t uptime = clock_get_usec(CLOCK_REALTIME) / 1000 - json_get_integer(primary_report, "started");
    char line[128];
    snprintf(line, sizeof line, "drover %s   pid %d   up %s   memory %s",
             get_text_member(primary_report, "version"), top->pid, format_duration(uptime).text,
             format_bytes(json_get_integer(primary_report, "rss_bytes")).text);
    draw_untrusted_text(top->sample_error.code ? STYLE_RED : STYLE_BOLD,
                        top->sample_error.code ? top->sample_error.text : line);
    move(2, 0);
    /* The title, two headings, two blank lines and the key help take one line each. */
    int hidden_count = draw_workers(top, MAX(LINES - 6 - EVENT_ROWS, 1));
    if (getcury(stdscr) + 2 < LINES)
        draw_events(top, getcury(stdscr) + 1);
    snprintf(line, sizeof line, "q quits; arrows scroll to %d more", hidden_count);
    move(LINES - 1, 0);
    draw_untrusted_text(STYLE_DIM, hidden_count ? line : "q quits");
    refresh();
}

static void run_input_loop(struct top *top)
{
    for (msec_t next_sample_ms = clock_get_usec(CLOCK_MONOTONIC) / 1000 + SAMPLE_INTERVAL_MS;;) {
        draw_screen(top);
        timeout((int)MAX(next_sample_ms - clock_get_usec(CLOCK_MONOTONIC) / 1000, 0));
        int key = getch();
        if (key == 'q' || (key == ERR && !isatty(STDIN_FILENO)))
            return;
        top->scroll_offset += (key == KEY_DOWN || key == 'j') - (key == KEY_UP || key == 'k') +
                              LINES / 2 * ((key == KEY_NPAGE) - (key == KEY_PPAGE));
        msec_t now = clock_get_usec(CLOCK_MONOTONIC) / 1000;
        if (now < next_sample_ms)
            continue;
        next_sample_ms = now + SAMPLE_INTERVAL_MS;
        if (take_sample(top, &top->sample_error) == 0)
            top->sample_error.code = 0;
        else
            client_close(&top->selection.client);
    }
}

static int run_in_terminal(struct top *top, struct error *err)
{
    static const short palette[] = { [STYLE_RED] = COLOR_RED,
                                     [STYLE_GREEN] = COLOR_GREEN,
                                     [STYLE_YELLOW] = COLOR_YELLOW,
                                     [STYLE_CYAN] = COLOR_CYAN };
    setlocale(LC_CTYPE, "");
    top->has_unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    /* The tarball and the npm packages have entries for a host without any. The empty element is ncurses'
     * default search path. */
    AUTO_FREE char *search_path =
        text_printf("%s::%s", getenv("TERMINFO_DIRS") ?: "", install_path_get("terminfo").text);
    setenv("TERMINFO_DIRS", search_path, 1);
    SCREEN *screen = newterm(nullptr, stdout, stdin);
    if (!screen)
        return error_set(err, ENOTTY, "this terminal's TERM is unknown here: try TERM=xterm");
    cbreak();
    noecho();
    keypad(stdscr, true);
    curs_set(0);
    if (terminal_has_color(stdout) && start_color() == OK && use_default_colors() == OK)
        for (int style = STYLE_RED; style <= STYLE_CYAN; style++)
            init_pair((short)style, palette[style], -1);
    run_input_loop(top);
    endwin();
    delscreen(screen);
    return 0;
}

int tool_run_top(const struct invocation *invocation, struct error *err)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return error_set(err, ENOTTY, "top needs a terminal: scripts can use `drover status --json`");
    AUTO_JSON json_t *events = json_array();
    struct top top = { .invocation = invocation, .selection = SELECTION_INIT, .events = events };
    int result = take_sample(&top, err);
    if (result == 0)
        result = run_in_terminal(&top, err);
    free_series_list(top.series_list);
    selection_close(&top.selection);
    return result;
}
