/* `drover logs`: prints, searches and follows log files. */
#include <poll.h>
#include <string.h>
#include <sys/resource.h>

#include "supervisor/base/log_format.h"
#include "supervisor/base/terminal.h"
#include "supervisor/client/line_filter.h"
#include "supervisor/client/log_cursor.h"
#include "supervisor/client/log_follower.h"
#include "supervisor/client/log_list.h"
#include "supervisor/client/time_argument.h"
#include "supervisor/tools/tools.h"

constexpr int DEFAULT_LINE_COUNT = 15;
constexpr size_t UNLIMITED_LINE_COUNT = SIZE_MAX;
constexpr int POLL_INTERVAL_MS = 50;
constexpr int RELIST_INTERVAL_US = 2000000;

struct log_view {
    char **targets;
    int target_count;
    size_t line_count;
    bool show_stdout, show_stderr, is_raw, is_json, is_terminal;
    bool is_search, should_follow;
    int64_t since_ms, until_ms;
    struct line_filter filter;
    const char *date_format;
    int label_width;
    struct followed_file *files;
};

struct followed_file {
    struct followed_file *next;
    struct log_follower follower;
    struct log_cursor cursor;
    const struct log_view *view;
    json_t *file;
    const char *app; /* nullptr if several apps write to the file */
    char label[96];
    bool needs_heading;
    struct buffer text, json_suffix;
};

struct search_result {
    struct search_result *next;
    struct followed_file *followed;
    int64_t time_ms;
    size_t size;
    char line[];
};

/* The last results of a search with --lines, oldest first. */
struct result_queue {
    struct search_result *first, *last;
    size_t count;
};

static bool has_type(const json_t *file, const char *type)
{
    return strcmp(json_get_string(file, "type"), type) == 0;
}

static void flush_text(struct buffer *text)
{
    fwrite(buffer_get_text(text), 1, text->length, stdout);
    buffer_consume(text, text->length);
}

/* The JSON members after the message are the same for every line of a file, so they are built once. */
static void build_json_suffix(struct followed_file *followed)
{
    buffer_printf(&followed->json_suffix, ",\"type\":\"%s\"", json_get_string(followed->file, "type"));
    if (json_get_integer(followed->file, "id") != NO_ID)
        buffer_printf(&followed->json_suffix, ",\"process_id\":%lld", json_get_integer(followed->file, "id"));
    if (followed->app) {
        buffer_puts(&followed->json_suffix, ",\"app_name\":");
        format_json_string(followed->app, strlen(followed->app), &followed->json_suffix);
    }
    buffer_puts(&followed->json_suffix, "}\n");
}

static void print_json(struct followed_file *followed, const char *line, size_t size, int64_t time_ms)
{
    struct buffer *text = &followed->text;
    buffer_puts(text, "{\"message\":");
    format_json_string(line, size, text);
    if (followed->view->date_format) {
        AUTO_BUFFER struct buffer date = {};
        format_date(followed->view->date_format, time_ms, &date);
        buffer_puts(text, ",\"timestamp\":");
        format_json_string(buffer_get_text(&date), date.length, text);
    }
    if (followed->view->is_search)
        buffer_printf(text, ",\"time\":%lld", (long long)time_ms);
    if (followed->json_suffix.length == 0)
        build_json_suffix(followed);
    buffer_append(text, followed->json_suffix.data, followed->json_suffix.length);
    flush_text(text);
}

static void print_line(struct followed_file *followed, const char *line, size_t size, int64_t time_ms)
{
    const struct log_view *view = followed->view;
    if (view->is_json) {
        print_json(followed, line, size, time_ms);
        return;
    }
    if (followed->needs_heading)
        terminal_print_styled(stdout, STYLE_DIM, "%s, last %zu lines:\n", followed->follower.path,
                              view->line_count);
    followed->needs_heading = false;
    enum text_style style = has_type(followed->file, "err")      ? STYLE_RED
                            : has_type(followed->file, "drover") ? STYLE_CYAN
                                                                 : STYLE_GREEN;
    if (!view->is_raw)
        terminal_print_styled(stdout, style, "%-*s | ", view->label_width, followed->label);

    struct buffer *text = &followed->text;
    if (view->date_format) {
        format_date(view->date_format, time_ms, text);
        buffer_puts(text, ": ");
    }
    /* A pipe often leads to a terminal, so only --raw disables escaping. */
    if (view->is_raw && !view->is_terminal)
        buffer_append(text, line, size);
    else
        format_for_terminal(line, size, text);
    buffer_puts(text, "\n");
    flush_text(text);
}

static void on_followed_line(struct log_follower *follower, const char *line, size_t size)
{
    struct followed_file *followed = CONTAINER_OF(follower, struct followed_file, follower);
    if (line_filter_matches(&followed->view->filter, line, size))
        print_line(followed, line, size, clock_get_usec(CLOCK_REALTIME) / 1000);
}

/* A combined log is shown only if the app has no separate file for a requested stream. */
static bool should_show_file(const struct log_view *view, const json_t *files, const json_t *file)
{
    if (!has_type(file, "all"))
        return view->show_stdout == view->show_stderr || has_type(file, view->show_stdout ? "out" : "err");
    bool has_out = false, has_err = false;
    size_t index;
    const json_t *other;
    json_array_foreach (files, index, other) {
        bool same_app = json_equal(json_object_get(other, "app"), json_object_get(file, "app"));
        has_out |= same_app && has_type(other, "out");
        has_err |= same_app && has_type(other, "err");
    }
    return view->show_stdout == view->show_stderr ? !has_out || !has_err
                                                  : !(view->show_stdout ? has_out : has_err);
}

/* Appends the `files` that are not followed yet to view->files. Returns the first new entry, or nullptr. */
static struct followed_file *add_files(struct log_view *view, const json_t *files)
{
    struct followed_file *first = nullptr;
    size_t index;
    json_t *file;
    json_array_foreach (files, index, file) {
        bool is_followed = false;
        FOR_EACH (followed, view->files)
            is_followed |= strcmp(followed->follower.path, json_get_string(file, "path")) == 0;
        struct followed_file *followed =
            is_followed || !should_show_file(view, files, file) ? nullptr : malloc(sizeof *followed);
        if (!followed)
            continue;
        *followed = (struct followed_file){
            .follower = { json_get_string(file, "path"), on_followed_line, -1 },
            .view = view,
            .file = json_incref(file),
            .app = json_get_bool(file, "shared") ? nullptr : json_get_string(file, "app"),
        };
        int id = (int)json_get_integer(file, "id"),
            prefix_length = id == NO_ID ? 0 : sprintf(followed->label, "%d|", id);
        snprintf(followed->label + prefix_length, sizeof followed->label - (size_t)prefix_length, "%s",
                 followed->app ? followed->app : basename(followed->follower.path));
        view->label_width = MAX(view->label_width, (int)strlen(followed->label));
        LIST_ADD_LAST(view->files, followed);
        first = first ? first : followed;
    }
    return first;
}

static void remove_first_result(struct result_queue *queue)
{
    struct search_result *result = queue->first;
    queue->first = result->next;
    queue->count--;
    free(result);
}

/* Prints the current line of `followed`, or queues it if only the last results are requested. */
static int add_result(struct result_queue *queue, struct followed_file *followed, struct error *err)
{
    const struct log_cursor *cursor = &followed->cursor;
    if (followed->view->line_count == UNLIMITED_LINE_COUNT) {
        print_line(followed, cursor->line, cursor->line_size, cursor->time_ms);
        return ferror(stdout) ? error_sys(err, "write to stdout") : 0;
    }
    struct search_result *result = malloc(sizeof *result + cursor->line_size);
    if (!result)
        return error_no_memory(err);
    *result = (struct search_result){ nullptr, followed, cursor->time_ms, cursor->line_size };
    memcpy(result->line, cursor->line, cursor->line_size);
    *(queue->first ? &queue->last->next : &queue->first) = result;
    queue->last = result;
    if (++queue->count > followed->view->line_count)
        remove_first_result(queue);
    return 0;
}

/* Advances to the first matching line at or after the current one. */
static void skip_to_match(struct followed_file *followed)
{
    struct log_cursor *cursor = &followed->cursor;
    while (cursor->line && !line_filter_matches(&followed->view->filter, cursor->line, cursor->line_size))
        log_cursor_advance(cursor);
}

static struct followed_file *find_earliest_file(struct followed_file *files)
{
    struct followed_file *earliest = nullptr;
    FOR_EACH (followed, files)
        if (followed->cursor.line && (!earliest || followed->cursor.time_ms < earliest->cursor.time_ms))
            earliest = followed;
    return earliest;
}

static int print_merged_results(struct followed_file *files, struct error *err)
{
    struct result_queue queue = {};
    int result = 0;
    for (struct followed_file *earliest; result == 0 && (earliest = find_earliest_file(files));) {
        struct log_cursor *cursor = &earliest->cursor;
        for (int64_t time_ms = cursor->time_ms; result == 0 && cursor->line && cursor->time_ms == time_ms;) {
            result = add_result(&queue, earliest, err);
            log_cursor_advance(cursor);
            skip_to_match(earliest);
        }
    }
    for (; queue.first; remove_first_result(&queue))
        print_line(queue.first->followed, queue.first->line, queue.first->size, queue.first->time_ms);
    return result;
}

/* Prints the matching lines of `files`, and positions each follower after them. A file that cannot be read
 * fails the search, but does not end it. */
static int search_files(const struct log_view *view, struct followed_file *files, struct error *err)
{
    /* Every segment stays open, so that a rotation during the search does not affect it. */
    struct rlimit fd_limit;
    if (getrlimit(RLIMIT_NOFILE, &fd_limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ fd_limit.rlim_max, fd_limit.rlim_max });
    int result = 0;
    FOR_EACH (followed, files) {
        if (log_cursor_open(&followed->cursor, followed->follower.path,
                            view->line_count ? view->since_ms : NEVER, view->until_ms, view->should_follow,
                            err) < 0)
            result = -err->code;
        skip_to_match(followed);
    }
    if (print_merged_results(files, err) < 0)
        result = -err->code;
    fflush(stdout);
    FOR_EACH (followed, files) {
        const char *path = followed->follower.path;
        if (followed->cursor.has_undated_lines && (view->since_ms > 0 || view->until_ms != NEVER))
            terminal_printf(stderr,
                            "drover: some lines of %s are not indexed, and may be outside the time range\n",
                            path);
        if (followed->cursor.has_read_error)
            result =
                error_set(err, EIO, "%s or a rotated copy is corrupt or unreadable: lines are missing", path);
        followed->follower.fd = log_cursor_take_file(&followed->cursor, &followed->follower.offset);
        log_cursor_close(&followed->cursor);
    }
    return result;
}

static int follow_new_files(struct log_view *view, struct error *err)
{
    AUTO_JSON json_t *files = nullptr;
    if (log_list_files(view->targets, view->target_count,
                       view->is_search ? LOG_SCOPE_ALL : LOG_SCOPE_DELETED_TARGETS, &files, err) < 0)
        return -err->code;
    struct followed_file *new_files = add_files(view, files);
    if (view->is_search)
        return search_files(view, new_files, err);
    int result = 0;
    FOR_EACH (followed, new_files) {
        followed->needs_heading = !view->is_raw;
        if (log_follower_start(&followed->follower, view->line_count, err) < 0)
            result = -err->code;
        followed->needs_heading = false;
    }
    return result;
}

/* Returns when stdout is closed. */
static void follow_files(struct log_view *view)
{
    int64_t last_list_us = clock_get_usec(CLOCK_MONOTONIC);
    for (bool has_more_data = false; fflush(stdout) == 0;) {
        if (poll(&(struct pollfd){ .fd = STDOUT_FILENO }, 1, has_more_data ? 0 : POLL_INTERVAL_MS) > 0)
            return;
        has_more_data = false;
        FOR_EACH (followed, view->files)
            has_more_data |= log_follower_poll(&followed->follower);
        if (clock_get_usec(CLOCK_MONOTONIC) - last_list_us > RELIST_INTERVAL_US) {
            struct error ignored; /* the primary or the app may be restarting */
            follow_new_files(view, &ignored);
            last_list_us = clock_get_usec(CLOCK_MONOTONIC);
        }
    }
}

static void log_view_deinit(struct log_view *view)
{
    while (view->files) {
        struct followed_file *followed = view->files;
        view->files = followed->next;
        log_follower_stop(&followed->follower);
        buffer_free(&followed->text);
        buffer_free(&followed->json_suffix);
        json_decref(followed->file);
        free(followed);
    }
    line_filter_deinit(&view->filter);
}

static int parse_search_flags(const struct invocation *invocation, struct log_view *view, struct error *err)
{
    const char *pattern = invocation_get_flag(invocation, "grep"),
               *since = invocation_get_flag(invocation, "since"),
               *until = invocation_get_flag(invocation, "until");
    view->until_ms = NEVER;
    if (time_argument_parse_flag(invocation, "since", &view->since_ms, err) < 0 ||
        time_argument_parse_flag(invocation, "until", &view->until_ms, err) < 0 ||
        (pattern &&
         line_filter_init(&view->filter, pattern, invocation_get_flag(invocation, "ignore-case"), err) < 0))
        return -err->code;
    if (view->since_ms > view->until_ms)
        return error_set(err, EUSAGE, "--since %s is later than --until %s", since, until);
    if (until && invocation_get_flag(invocation, "follow"))
        return error_set(err, EUSAGE, "--until cannot be combined with --follow");
    view->is_search = pattern || since || until;
    view->should_follow = !invocation_get_flag(invocation, "nostream") &&
                          (invocation_get_flag(invocation, "follow") || (!since && !until));
    if (view->is_search && !invocation_get_flag(invocation, "lines") && (since || !view->should_follow))
        view->line_count = UNLIMITED_LINE_COUNT;
    if (view->is_search && !view->date_format && !view->is_raw && !view->is_json)
        view->date_format = DEFAULT_DATE_FORMAT;
    return 0;
}

static int parse_flags(const struct invocation *invocation, struct log_view *view, struct error *err)
{
    if (invocation_get_flag(invocation, "format") || invocation_get_flag(invocation, "highlight"))
        return error_set(err, EUSAGE, "--format and --highlight are not supported: use --json, or --grep");
    const char *lines = invocation_get_flag(invocation, "lines"),
               *timestamp = invocation_get_flag(invocation, "timestamp");
    char *end = nullptr;
    long count = lines ? strtol(lines, &end, 10) : DEFAULT_LINE_COUNT;
    if (count < 0 || (lines && (end == lines || *end)))
        return error_set(err, EUSAGE, "--lines: \"%s\" is not a number of lines", lines);
    *view = (struct log_view){
        .targets = invocation->argv,
        .line_count = (size_t)count,
        .show_stdout = invocation_get_flag(invocation, "out"),
        .show_stderr = invocation_get_flag(invocation, "err"),
        .is_raw = invocation_get_flag(invocation, "raw"),
        .is_json = invocation_get_flag(invocation, "json"),
        .is_terminal = isatty(STDOUT_FILENO),
        .date_format = timestamp && strcmp(timestamp, "true") == 0 ? DEFAULT_DATE_FORMAT : timestamp,
    };
    /* PM2 accepts the date format as a separate argument. */
    for (int i = 0; i < invocation->argc; i++) {
        if (timestamp && (strstr(invocation->argv[i], "YY") || strstr(invocation->argv[i], "HH") ||
                          strstr(invocation->argv[i], ":ss")))
            view->date_format = invocation->argv[i];
        else
            view->targets[view->target_count++] = invocation->argv[i];
    }
    return parse_search_flags(invocation, view, err);
}

int tool_run_logs(const struct invocation *invocation, struct error *err)
{
    __attribute__((cleanup(log_view_deinit))) struct log_view view = {};
    if (parse_flags(invocation, &view, err) < 0 || follow_new_files(&view, err) < 0)
        return -err->code;
    if (!view.files)
        terminal_printf(
            stderr, "drover: there are no log files: `drover run` writes to its stdout, or the journal\n");
    else if (view.should_follow)
        follow_files(&view);
    return 0;
}
