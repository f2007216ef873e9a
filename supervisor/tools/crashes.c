/* `drover crashes` and `drover stalls`. */
#include <string.h>

#include "supervisor/base/terminal.h"
#include "supervisor/client/format.h"
#include "supervisor/tools/history_request.h"
#include "supervisor/tools/tools.h"

constexpr int MAX_PRINTED_LINES = 12;
constexpr msec_t DEFAULT_STALL_RANGE_MS = 7 * HISTORY_DAY_MS;

/* Prints MAX_PRINTED_LINES nonempty lines of `text`: the last ones if `is_tail`, otherwise the first. */
static void print_lines(const char *title, const char *text, bool is_tail)
{
    int line_count = 0, index = 0;
    for (const char *line = text; *(line += strspn(line, "\n")); line += strcspn(line, "\n"))
        line_count++;
    if (line_count > 0 && title)
        terminal_print_styled(stdout, STYLE_DIM, "  %s\n", title);
    for (const char *line = text; *(line += strspn(line, "\n")); line += strcspn(line, "\n"), index++)
        if ((is_tail ? line_count - 1 - index : index) < MAX_PRINTED_LINES) {
            line += is_tail ? 0 : strspn(line, " ");
            terminal_printf(stdout, "      %.*s\n", (int)strcspn(line, "\n"), line);
        }
}

static void print_crash(const json_t *crash)
{
    terminal_print_styled(stdout, STYLE_DIM, "%s  ", format_time(json_get_integer(crash, "time")).text);
    terminal_print_styled(stdout, STYLE_BOLD, "%s[%lld]", get_text_member(crash, "app"),
                          json_get_integer(crash, "slot"));
    terminal_print_styled(stdout, STYLE_RED, ": %s\n", get_text_member(crash, "reason"));
    const char *key = json_get_integer(crash, "release") ? "release" : "generation";
    terminal_printf(stdout, "  %s %lld", key, json_get_integer(crash, key));
    if (json_get_integer(crash, "pid"))
        terminal_printf(stdout, ", pid %lld, up %s", json_get_integer(crash, "pid"),
                        format_duration(json_get_integer(crash, "uptime_ms")).text);
    if (json_get_integer(crash, "rss_bytes"))
        terminal_printf(stdout, ", memory %s", format_bytes(json_get_integer(crash, "rss_bytes")).text);
    if (json_get_integer(crash, "heap_bytes"))
        terminal_printf(stdout, ", heap %s", format_bytes(json_get_integer(crash, "heap_bytes")).text);
    if (json_get_integer(crash, "count") > 1)
        terminal_print_styled(stdout, STYLE_YELLOW, "; %lld times since %s", json_get_integer(crash, "count"),
                              format_time(json_get_integer(crash, "first_time")).text);
    terminal_printf(stdout, "\n");
    if (*get_text_member(crash, "stack"))
        print_lines(nullptr, get_text_member(crash, "stack"), false);
    else
        print_lines("The end of stderr:", get_text_member(crash, "stderr"), true);
}

static void print_stall(const json_t *stall)
{
    json_int_t count = json_get_integer(stall, "count");
    terminal_print_styled(stdout, STYLE_BOLD, "%s", get_text_member(stall, "app"));
    terminal_print_styled(stdout, STYLE_RED, ": %s\n", get_text_member(stall, "function"));
    terminal_printf(stdout, "  %.1f s in %lld stall%s, the longest %.1f s, the last at %s\n",
                    msec_to_seconds(json_get_integer(stall, "total_ms")), count, count == 1 ? "" : "s",
                    msec_to_seconds(json_get_integer(stall, "max_ms")),
                    format_time(json_get_integer(stall, "last_time")).text);
    print_lines(nullptr, get_text_member(stall, "stack"), false);
}

static int open_request(struct history_request *request, const struct invocation *invocation,
                        struct error *err)
{
    if (history_request_parse(request, invocation, err) < 0)
        return -err->code;
    history_flush(&request->selection.client);
    return history_request_open_store(request, err);
}

static void print_rows(const struct invocation *invocation, const json_t *rows,
                       void (*print_row)(const json_t *row), const char *empty_text)
{
    if (invocation_get_flag(invocation, "json")) {
        terminal_print_json(rows);
        return;
    }
    for (size_t i = 0; i < json_array_size(rows); i++) {
        terminal_printf(stdout, "%s", i > 0 ? "\n" : "");
        print_row(json_array_get(rows, i));
    }
    if (json_array_size(rows) == 0)
        terminal_print_progress("%s", empty_text);
}

int tool_run_crashes(const struct invocation *invocation, struct error *err)
{
    AUTO_HISTORY_REQUEST struct history_request request = HISTORY_REQUEST_INIT;
    AUTO_JSON json_t *crashes = nullptr;
    if (open_request(&request, invocation, err) < 0 ||
        history_query_crashes(&request.store, &request.filter, !invocation_get_flag(invocation, "all"),
                              &crashes, err) < 0)
        return -err->code;
    history_request_filter_rows(&request, crashes);
    print_rows(invocation, crashes, print_crash, "No crash is recorded.");
    return 0;
}

int tool_run_stalls(const struct invocation *invocation, struct error *err)
{
    AUTO_HISTORY_REQUEST struct history_request request = HISTORY_REQUEST_INIT;
    AUTO_JSON json_t *stalls = nullptr;
    request.filter.since_ms = clock_get_usec(CLOCK_REALTIME) / 1000 - DEFAULT_STALL_RANGE_MS;
    if (open_request(&request, invocation, err) < 0 ||
        history_query_stalls(&request.store, &request.filter, &stalls, err) < 0)
        return -err->code;
    history_request_filter_rows(&request, stalls);
    print_rows(invocation, stalls, print_stall, "No stall is recorded.");
    return 0;
}
