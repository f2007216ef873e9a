/* `drover status` and `list`, and the status table that other commands print. */
#include <string.h>

#include "supervisor/cli/commands.h"
#include "supervisor/cli/status.h"
#include "supervisor/cli/status_order.h"
#include "supervisor/client/format.h"
#include "supervisor/client/saved_apps.h"
#include "supervisor/client/table.h"
#include "supervisor/config/text.h"

static const struct column columns[] = {
    { "id", .is_right_aligned = true, .drop_priority = 1 },
    { "name", .is_truncatable = true },
    { "status" },
    { "slot", .is_right_aligned = true, .drop_priority = 7 },
    { "worker", .drop_priority = 2 },
    { "pid", .is_right_aligned = true, .drop_priority = 3 },
    { "uptime", .is_right_aligned = true, .drop_priority = 4 },
    { "restarts", .is_right_aligned = true, .drop_priority = 3 },
    { "crashes", .is_right_aligned = true, .drop_priority = 4 },
    { "cpu", .is_right_aligned = true, .drop_priority = 5 },
    { "memory", .is_right_aligned = true, .drop_priority = 4 },
    { "conns", .is_right_aligned = true, .drop_priority = 9 },
    { "requests", .is_right_aligned = true, .drop_priority = 8 },
    { "lag", .is_right_aligned = true, .drop_priority = 11 },
    { "busy", .is_right_aligned = true, .drop_priority = 12 },
    { "listen", .drop_priority = 10 },
    { "note", .drop_priority = 6 },
};

enum text_style status_get_style(const char *state)
{
    static const struct {
        const char *state;
        enum text_style style;
    } state_styles[] = {
        { "online", STYLE_GREEN }, { "serving", STYLE_GREEN }, { "spare", STYLE_CYAN },
        { "stopped", STYLE_DIM },  { "errored", STYLE_RED },   { "degraded", STYLE_RED },
        { "stalled", STYLE_RED },  { "backoff", STYLE_RED },   { "unhealthy", STYLE_RED },
    };
    for (size_t i = 0; i < countof(state_styles); i++)
        if (strcmp(state_styles[i].state, state) == 0)
            return state_styles[i].style;
    return STYLE_YELLOW;
}

bool status_has_loop_metrics(const json_t *app, const json_t *worker)
{
    return json_get_integer(worker, "pid") && strcmp(get_text_member(app, "runtime"), "plain") != 0;
}

static void append_note(struct buffer *notes, const char *note)
{
    buffer_printf(notes, "%s%s", notes->length ? "," : "", note);
}

static void append_notes(struct buffer *notes, const json_t *app)
{
    const json_t *problem;
    size_t i;
    json_array_foreach (json_object_get(app, "problems"), i, problem)
        append_note(notes, json_string_value(problem));
    if (json_is_false(json_object_get(app, "saved")))
        append_note(notes, "unsaved");
    if (json_get_string(app, "tracing_error"))
        append_note(notes, "untraceable");
}

static void add_row_cells(struct table *table, const struct status_row *row)
{
    const json_t *app = row->app, *worker = row->worker;
    bool is_first_row = row->is_first_row;
    bool is_running = json_get_integer(worker, "pid") != 0,
         has_loop_metrics = status_has_loop_metrics(app, worker);
    const json_t *id = status_row_get_id(row);
    const json_t *listeners = json_object_get(app, "listeners");
    table_add_number(table, id != nullptr, json_number_value(id), "");
    table_add_cell(table, STYLE_CYAN, "%s", get_text_member(app, "name"));
    table_add_cell(table, status_get_style(get_text_member(app, "state")), "%s",
                   get_text_member(app, "state"));
    table_add_number(table, worker != nullptr, get_number_member(worker, "slot"), "");
    if (!worker && json_get_integer(json_object_get(app, "job"), "next_run"))
        table_add_cell(table, STYLE_DIM, "scheduled");
    else
        table_add_cell(table, status_get_style(get_text_member(worker, "state")), "%s",
                       get_text_member(worker, "state"));
    table_add_number(table, is_running, get_number_member(worker, "pid"), "");
    table_add_cell_if(table, is_running, format_duration(json_get_integer(worker, "uptime_ms")).text);
    bool has_counters = !worker || json_object_get(worker, "restarts");
    table_add_number(table, has_counters, get_number_member(worker ? worker : app, "restarts"), "");
    table_add_number(table, has_counters, get_number_member(worker ? worker : app, "crashes"), "");
    table_add_number(table, is_running, get_number_member(worker, "cpu_percent"), "%");
    table_add_cell_if(table, is_running, format_bytes(json_get_integer(worker, "rss_bytes")).text);
    table_add_cell_if(table, has_loop_metrics, format_count(json_get_integer(worker, "connections")).text);
    table_add_cell_if(table, has_loop_metrics, format_count(json_get_integer(worker, "requests")).text);
    table_add_cell_if(table, has_loop_metrics, format_latency(json_get_integer(worker, "lag_us")).text);
    table_add_number(table, has_loop_metrics, 100 * get_number_member(worker, "utilisation"), "%");
    table_add_cell(table, STYLE_NONE, "%s%s",
                   is_first_row ? get_text_member(json_array_get(listeners, 0), "bound") : "",
                   is_first_row && json_array_size(listeners) > 1 ? ",..." : "");
    AUTO_BUFFER struct buffer notes = {};
    if (is_first_row)
        append_notes(&notes, app);
    table_add_cell(table, STYLE_YELLOW, "%s", buffer_get_text(&notes));
}

/* Appends a struct status_row, which holds a reference to `worker`. */
static void add_row(struct buffer *rows, const json_t *app, json_t *worker, bool is_first_row)
{
    buffer_append(rows, &(struct status_row){ app, json_incref(worker), is_first_row },
                  sizeof(struct status_row));
    exit_if_null(rows->has_failed ? nullptr : rows);
}

/* Adds rows for slots that were stopped by id, or whose workers are not respawned. */
static void add_empty_slots(struct buffer *rows, const json_t *app, int first_slot, int end_slot)
{
    for (int slot = first_slot;
         slot < end_slot && is_word_in_list(get_text_member(app, "state"), "online unhealthy degraded");
         slot++) {
        AUTO_JSON json_t *placeholder =
            json_pack("{si sO* ss}", "slot", slot, "id", json_array_get(json_object_get(app, "ids"), slot),
                      "state", "stopped");
        if (targets_has_slot(app, slot))
            add_row(rows, app, placeholder, false);
    }
}

static void add_app_rows(struct buffer *rows, const json_t *app)
{
    json_t *workers = json_object_get(app, "workers"), *worker;
    int next_slot = 0, count = (int)json_get_integer(app, "count");
    size_t i;
    json_array_foreach (workers, i, worker) {
        int slot = (int)json_get_integer(worker, "slot");
        add_empty_slots(rows, app, next_slot, MIN(slot, count));
        next_slot = slot + 1;
        if (targets_has_slot(app, slot))
            add_row(rows, app, worker, i == 0);
    }
    if (json_array_size(workers) == 0)
        add_row(rows, app, nullptr, true);
    else
        add_empty_slots(rows, app, next_slot, count);
}

/* Returns the saved apps' digests by name, or nullptr if they are unknown or the primary saves nothing. */
static json_t *read_saved_digests(const struct selection *selection)
{
    const json_t *primary_report = json_object_get(selection->report, "primary");
    return json_is_object(primary_report) && !json_get_bool(primary_report, "foreground")
               ? saved_apps_read_digests(&selection->client.paths)
               : nullptr;
}

/* Sets "saved" on the primary and on each app in the report. Returns how many saved apps do not exist. */
static size_t mark_unsaved_apps(const struct selection *selection, const json_t *digests)
{
    size_t deleted_count = json_object_size(digests), i;
    bool has_changes = false;
    json_t *app;
    json_array_foreach (json_object_get(selection->report, "apps"), i, app) {
        const json_t *digest = json_object_get(digests, get_text_member(app, "name"));
        bool saved = json_equal(digest, json_object_get(app, "digest")) ||
                     json_equal(digest, json_object_get(app, "source_digest"));
        json_object_set_new(app, "saved", json_boolean(saved));
        has_changes |= !saved;
        deleted_count -= digest != nullptr;
    }
    json_object_set_new(json_object_get(selection->report, "primary"), "saved",
                        json_boolean(!has_changes && deleted_count == 0));
    return deleted_count;
}

static void print_table(const struct selection *selection, struct status_order order)
{
    /* A user who has never saved does not rely on `resurrect`, and gets no reminder. */
    AUTO_JSON json_t *digests = read_saved_digests(selection);
    size_t deleted_count = json_object_size(digests) > 0 ? mark_unsaved_apps(selection, digests) : 0;
    struct table table = { columns, countof(columns) };
    AUTO_BUFFER struct buffer row_buffer = {};
    for (size_t i = 0; i < json_array_size(selection->apps); i++)
        add_app_rows(&row_buffer, json_array_get(selection->apps, i));
    struct status_row *rows = (void *)row_buffer.data;
    size_t row_count = row_buffer.length / sizeof *rows;
    status_order_sort_rows(order, rows, row_count);
    for (size_t i = 0; i < row_count; i++) {
        add_row_cells(&table, &rows[i]);
        json_decref(rows[i].worker);
    }
    if (json_array_size(selection->apps) > 0)
        table_print(&table);
    else
        puts("No apps.");
    size_t i;
    const json_t *app;
    json_array_foreach (selection->apps, i, app)
        if (json_get_string(app, "overwritten"))
            terminal_print_styled(
                stdout, STYLE_RED,
                "%s: the next respawn will run the rejected code: %s.\n" OVERWRITTEN_RELEASE_REMEDY "\n",
                get_text_member(app, "name"), get_text_member(app, "overwritten"));
    /* The message contains no app name, because scripts search this output for names. */
    if (deleted_count > 0)
        terminal_print_styled(stdout, STYLE_DIM,
                              "The saved list has %zu more app%s: `drover save` records unsaved deletions.\n",
                              deleted_count, deleted_count == 1 ? "" : "s");
}

void status_print(const struct selection *selection)
{
    print_table(selection, (struct status_order){});
}

static bool is_refresh_disabled;

void status_disable_refresh(void)
{
    is_refresh_disabled = true;
}

void status_refresh_and_print(struct selection *selection)
{
    struct error ignored;
    if (!is_refresh_disabled && !terminal_is_silent() &&
        selection_open(selection, BRIEF_REPORT, nullptr, 0, &ignored) == 0)
        status_print(selection);
}

static int show_status(const struct invocation *invocation, bool needs_primary, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    const char *sort = invocation_get_flag(invocation, "sort");
    struct status_order order = {};
    if ((sort && status_order_parse(sort, &order, err) < 0) ||
        selection_open(&selection, BRIEF_REPORT, invocation->argv, invocation->argc, err) < 0 ||
        (needs_primary && selection_require_primary(&selection, err) < 0))
        return -err->code;
    if (invocation_get_flag(invocation, "json")) {
        AUTO_JSON json_t *digests = read_saved_digests(&selection);
        if (digests)
            mark_unsaved_apps(&selection, digests);
        json_object_set(selection.report, "apps", selection.apps);
        terminal_print_json(selection.report);
    } else {
        print_table(&selection, order);
    }
    return 0;
}

static int run_status(const struct invocation *invocation, struct error *err)
{
    return show_status(invocation, true, err);
}

static int run_list(const struct invocation *invocation, struct error *err)
{
    return show_status(invocation, false, err);
}

static const struct command_flag status_flags[] = {
    JSON_FLAG,
    { "sort", .value_name = "FIELD[:desc]",
      .help = "Sort the table by id, name, namespace, status, pid, cpu, memory or uptime (oldest first)." },
    {},
};

const struct command command_status = {
    .name = "status",
    .usage = "[APP...]",
    .help = "Show each app and worker.",
    .description =
        "An app is unhealthy instead of online while `note` shows stalled, crash_loop, failed_slot or "
        "unserved_port. `restarts` counts every replacement of a worker, reloads included, and `crashes` the "
        "workers that failed. "
        "A worker is starting, serving, stalled, spare, draining or in backoff. `cpu` is the share of "
        "one core since the previous report; `lag` and `busy` measure the event loop, which a plain "
        "program does not report. Some columns are omitted on a narrow terminal. Fails if no primary is "
        "running.",
    .max_args = -1,
    .flags = status_flags,
    .run = run_status,
};

const struct command command_list = {
    .name = "list",
    .aliases = "ls l ps",
    .usage = "[APP...]",
    .help = "Like status, but prints an empty list if no primary is running.",
    .max_args = -1,
    .flags = status_flags,
    .run = run_list,
};
