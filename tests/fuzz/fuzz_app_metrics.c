/* Fuzzes app metrics reports. Each line is a report, alternately from two workers. An empty line is a
 * worker's exit. */
#include <ctype.h>
#include <string.h>

#include "supervisor/metrics/app_metrics.h"
#include "tests/fuzz/fuzz.h"

void fuzz_set_up(void)
{
}

static const char *skip_name(const char *cursor)
{
    REQUIRE(isalpha((unsigned char)*cursor) || *cursor == '_' || *cursor == ':');
    while (isalnum((unsigned char)*cursor) || *cursor == '_' || *cursor == ':')
        cursor++;
    return cursor;
}

static const char *skip_label(const char *cursor)
{
    cursor = skip_name(cursor);
    REQUIRE(cursor[0] == '=' && cursor[1] == '"');
    for (cursor += 2; *cursor != '"'; cursor++) {
        REQUIRE(*cursor && *cursor != '\n');
        if (*cursor == '\\' && *++cursor)
            REQUIRE(strchr("\\\"n", *cursor));
    }
    return cursor + 1;
}

/* Prometheus rejects the whole scrape if one line is invalid. */
static void check_exposition(const struct buffer *text)
{
    AUTO_JSON json_t *utf8 = json_stringn(buffer_get_text(text), text->length);
    REQUIRE(utf8 && strlen(buffer_get_text(text)) == text->length);
    for (const char *cursor = buffer_get_text(text); *cursor; cursor = strchr(cursor, '\n') + 1) {
        if (strncmp(cursor, "# HELP ", 7) == 0 || strncmp(cursor, "# TYPE ", 7) == 0)
            continue;
        cursor = skip_name(cursor);
        REQUIRE(*cursor == '{');
        do
            cursor = skip_label(cursor + 1);
        while (*cursor == ',');
        REQUIRE(cursor[0] == '}' && cursor[1] == ' ');
        char *end;
        strtod(cursor + 2, &end);
        REQUIRE(end > cursor + 2 && *end == '\n');
    }
}

static void free_metrics(struct app *app)
{
    FOR_EACH (model, app->model.workers)
        app_metrics_remove_worker(worker_from_model(model));
    app_metrics_free(app);
}

void fuzz_run_input(const char *bytes, size_t size)
{
    struct app app = { .name = "web" };
    struct worker workers[2] = { { .app = &app, .id = 1 }, { .app = &app, .id = 2 } };
    app.model.workers = &workers[0].model;
    workers[0].model.next = &workers[1].model;

    struct byte_span remaining = { bytes, size }, line;
    for (size_t line_index = 0; byte_span_next_token(&remaining, '\n', &line); line_index++) {
        if (line.size > 0)
            app_metrics_receive_report(&workers[line_index % 2], line.bytes, line.size);
        else
            app_metrics_remove_worker(&workers[line_index % 2]);
    }
    AUTO_BUFFER struct buffer before = {}, after = {};
    app_metrics_print(&app, &before);
    check_exposition(&before);

    AUTO_JSON json_t *serialized = app_metrics_serialize(&app);
    REQUIRE(serialized);
    free_metrics(&app);
    app_metrics_deserialize(&app, serialized);
    app_metrics_print(&app, &after);
    check_exposition(&after);
    free_metrics(&app);
}
