/* `drover events`: prints the stored events and the primary's, and follows new ones. */
#include "supervisor/tools/events.h"

#include <string.h>

#include "supervisor/client/format.h"
#include "supervisor/tools/history_request.h"
#include "supervisor/tools/tools.h"

constexpr int DEFAULT_EVENT_COUNT = 256;

struct event_stream {
    const struct history_request *request;
    json_t *collected; /* nullptr: print each event on arrival */
    bool is_json;
    json_int_t last_seq;
};

enum text_style event_get_style(const json_t *event)
{
    static const char *const error_kinds[] = { "crash", "errored",  "rollback", "stall",
                                               "hang",  "log_loss", "kill",     "history" };
    for (size_t i = 0; i < countof(error_kinds); i++)
        if (strcmp(error_kinds[i], get_text_member(event, "kind")) == 0)
            return STYLE_RED;
    return STYLE_NONE;
}

void event_format_description(const json_t *event, struct buffer *text)
{
    const json_t *slot = json_object_get(event, "slot");
    const char *app = get_text_member(event, "app");
    buffer_puts(text, app);
    if (json_is_integer(slot) && json_integer_value(slot) >= 0)
        buffer_printf(text, "[%lld]", json_integer_value(slot));
    buffer_printf(text, "%s%s", *app ? ": " : "", get_text_member(event, "text"));
}

/* Continuation lines are indented, so that a worker's stderr cannot be mistaken for an event. */
static void print_event(const json_t *event)
{
    AUTO_BUFFER struct buffer text = {};
    event_format_description(event, &text);
    terminal_print_styled(stdout, STYLE_DIM, "%s  ", format_time(json_get_integer(event, "time")).text);
    terminal_print_styled(stdout, event_get_style(event), "%-8s", get_text_member(event, "kind"));
    for (const char *line = buffer_get_text(&text), *indent = "  "; *line; indent = "    ") {
        int length = (int)strcspn(line, "\n");
        terminal_printf(stdout, "%s%.*s\n", indent, length, line);
        line += length + (line[length] != '\0');
    }
}

static void output_event(const struct event_stream *stream, const json_t *event)
{
    if (stream->is_json)
        terminal_print_json(event);
    else
        print_event(event);
}

static void on_event(void *context, const json_t *event)
{
    struct event_stream *stream = context;
    const struct history_filter *filter = &stream->request->filter;
    json_int_t seq = json_get_integer(event, "seq"), time_ms = json_get_integer(event, "time");
    if (stream->last_seq && seq > stream->last_seq + 1)
        fprintf(stderr, "drover: %lld events were missed\n", seq - stream->last_seq - 1);
    stream->last_seq = seq;
    if (!history_request_selects_app(stream->request, event) || time_ms < filter->since_ms ||
        time_ms >= (filter->until_ms ?: NEVER))
        return;
    if (stream->collected)
        json_array_append(stream->collected, (json_t *)event);
    else
        output_event(stream, event);
    fflush(stdout);
}

static int request_events(struct client *client, struct event_stream *stream, bool follow, struct error *err)
{
    json_t *message = json_pack("{ss sI sb}", "do", "events", "after", stream->last_seq, "follow", follow);
    return client_request(client, message, on_event, stream, nullptr, err);
}

/* Sets *events to the stored events that are not among `recent`, followed by `recent`. */
static int merge_stored_events(struct history_request *request, json_t *recent, json_t **events,
                               struct error *err)
{
    if (history_request_open_store(request, err) < 0 ||
        history_query_events(&request->store, &request->filter, events, err) < 0)
        return -err->code;
    history_request_filter_rows(request, *events);
    size_t j;
    const json_t *event;
    json_array_foreach (recent, j, event)
        for (size_t i = json_array_size(*events); i-- > 0;) {
            const json_t *stored = json_array_get(*events, i);
            if (json_get_integer(stored, "time") < json_get_integer(event, "time"))
                break;
            if (json_get_integer(stored, "time") == json_get_integer(event, "time") &&
                json_get_integer(stored, "seq") == json_get_integer(event, "seq"))
                json_array_remove(*events, i);
        }
    return json_array_extend(*events, recent) < 0 ? error_no_memory(err) : 0;
}

/* The primary keeps its last events in memory, and they are shown even if the history is unusable. */
static int get_past_events(struct history_request *request, struct event_stream *stream, bool has_since,
                           json_t **events, struct error *err)
{
    struct client *client = &request->selection.client;
    AUTO_JSON json_t *recent = stream->collected = json_array();
    if (client->fd >= 0 && request_events(client, stream, false, err) < 0)
        return -err->code;
    stream->collected = nullptr;
    /* Only an event that has left the primary's memory needs to be written first. */
    if (json_get_integer(json_array_get(recent, 0), "seq") != 1)
        history_flush(client);
    if (!has_since && json_object_size(request->names) <= 1)
        request->filter.limit = DEFAULT_EVENT_COUNT;
    if (merge_stored_events(request, recent, events, err) < 0) {
        if (client->fd < 0 || has_since)
            return -err->code;
        terminal_printf(stderr, "drover: earlier events are missing: %s\n", err->text);
        json_decref(*events);
        *events = json_incref(recent);
    }
    while (!has_since && json_array_size(*events) > DEFAULT_EVENT_COUNT)
        json_array_remove(*events, 0);
    return 0;
}

static int follow_events(struct client *client, struct event_stream *stream, struct error *err)
{
    for (pid_t pid = client->pid;;) {
        int result = request_events(client, stream, true, err);
        if (result != -ECONNRESET)
            return result;
        /* An upgrade closes the connection, but keeps the pid and the event history. */
        if (client_connect(client, &client->paths, err) < 0 || client->pid != pid)
            return 0;
    }
}

int tool_run_events(const struct invocation *invocation, struct error *err)
{
    AUTO_HISTORY_REQUEST struct history_request request = HISTORY_REQUEST_INIT;
    AUTO_JSON json_t *events = nullptr;
    struct event_stream stream = { &request, .is_json = invocation_get_flag(invocation, "json") };
    bool follow = invocation_get_flag(invocation, "follow"),
         has_since = invocation_get_flag(invocation, "since");
    if (history_request_parse(&request, invocation, err) < 0 ||
        (follow && selection_require_primary(&request.selection, err) < 0) ||
        get_past_events(&request, &stream, has_since, &events, err) < 0)
        return -err->code;
    history_store_close(&request.store);
    if (stream.is_json && !follow) {
        terminal_print_json(events);
        return 0;
    }
    for (size_t i = 0; i < json_array_size(events); i++)
        output_event(&stream, json_array_get(events, i));
    fflush(stdout);
    return follow ? follow_events(&request.selection.client, &stream, err) : 0;
}
